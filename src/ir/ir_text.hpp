#pragma once

#include <string>
#include <string_view>

#include "ir/ir.hpp"

namespace engine::detail {

/// In double quotes, with quotes, backslashes and control characters escaped.
std::string quote(std::string_view text);

/// `%name` or `%12`; a small unnamed constant is shown by its value.
std::string value_text(const Ir& ir, ValueId value);

std::string to_text(const Ir& ir);

}  // namespace engine::detail
