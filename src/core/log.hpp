#pragma once

#include <string_view>

#include "engine/core/host.hpp"

namespace engine::detail {

/// To the host's sink, or else to standard output.
void log_line(std::string_view line);

}  // namespace engine::detail
