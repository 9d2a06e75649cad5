#pragma once

#include <string_view>
#include <vector>

#include "engine/graph/op.hpp"

namespace engine {

/// Throws UnsupportedError if there is no such operator. The reference stays valid.
const Op& find_op(std::string_view name);

/// Adds a host program's operator, which graph files can then name.
const Op& register_op(Op op);

/// Sorted by name.
std::vector<const Op*> registered_ops();

}  // namespace engine
