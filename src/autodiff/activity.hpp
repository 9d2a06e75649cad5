#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// Per value: whether it depends, through these nodes and in a way that has a gradient, on one of the roots.
std::vector<bool> find_active(const Ir& ir, std::span<Node* const> nodes, const ValueIds& roots);

}  // namespace engine::detail
