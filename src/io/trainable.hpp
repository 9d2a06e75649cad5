#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// Where a format keeps the numbers of a formula, such as an epsilon.
enum class Numbers : std::uint8_t { apart_from_weights, among_weights };

/// Freezes the weights of an imported model that are not parameters. `declared` is what the file says of
/// some, by name. The others are judged by their use, as docs/reference/onnx.md describes. A frozen one stays
/// so.
void freeze_buffers(Ir& ir, Numbers numbers, const std::map<std::string, bool>& declared = {});

}  // namespace engine::detail
