#pragma once

#include <string>

#include "engine/core/dim.hpp"

namespace engine::detail {

/// The symbol of this name, which must be one that `Dim::parse` reads back.
Dim make_symbol(std::string name);

}  // namespace engine::detail
