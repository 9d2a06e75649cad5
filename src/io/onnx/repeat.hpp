#pragma once

// Loops that collect a row in each step.

#include <functional>

#include "io/onnx/item.hpp"

namespace engine::detail::onnx {

struct LoopStep {
  Tensors state;
  Tensors rows{};
  /// A bool; undefined means true.
  Tensor goes_on{};
};

struct LoopResult {
  Tensors state;
  std::vector<Sequence> rows;
};

struct LoopLimit {
  /// An integer; undefined means none.
  Tensor steps;
  /// Its value, if that is known.
  std::optional<Dim> known_steps{};
  /// A bool; undefined means true.
  Tensor starts{};
};

using LoopBody = std::function<LoopStep(const Tensor& counter, const Tensors& state)>;
LoopResult repeat(const LoopLimit& limit, const Tensors& state, std::size_t rows, const LoopBody& body);

/// One step per row of the sequences, of which the body gets that row.
using ScanBody = std::function<LoopStep(const Tensors& state, const Tensors& rows)>;
LoopResult scan(const Tensors& state, const Tensors& sequences, std::size_t rows, const ScanBody& body);

}  // namespace engine::detail::onnx
