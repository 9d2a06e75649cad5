#pragma once

#include <string>

#include "engine/core/call_site.hpp"

namespace engine::detail {

/// `main.cpp:12` for the program's innermost call on this thread, or nothing.
std::string call_site_text();

}  // namespace engine::detail
