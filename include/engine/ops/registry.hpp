#pragma once

#include <string_view>
#include <vector>

#include "engine/graph/op.hpp"

namespace engine {

/// The operator with this name, for `apply`. Throws UnsupportedError if there is none. It is never freed.
const Op& find_op(std::string_view name);

/// Adds a host program's operator, which graph files can then name. Throws ValueError if the name is taken.
const Op& register_op(Op op);

/// The library's operators and the host's, sorted by name.
std::vector<const Op*> registered_ops();

}  // namespace engine
