#pragma once

#include <optional>
#include <vector>

#include "core/strides.hpp"
#include "engine/graph/kernel.hpp"
#include "simd/isa/microkernels.hpp"

namespace engine::simd {

/// Part of one plane of a walk.
struct Rectangle {
  Index plane = 0;
  Index row = 0;
  Index rows = 0;
  Index column = 0;
  Index columns = 0;
};

/// Elementwise steps as a short program that keeps its values in registers, so that each input is read from
/// memory once and only the outputs are written.
class Chain {
 public:
  static constexpr std::size_t max_operands = 64;

  /// Compiles the steps from `first_step` on. The result of the step before them is already in the output, or
  /// with a `sums_stride` in a block of floats of its own. The walk covers every input and then the outputs.
  static std::optional<Chain> compile(const KernelRequest& request, std::size_t first_step,
                                      const detail::Walk& walk, Index sums_stride = 0);

  void run(const KernelArgs& args, const Rectangle& area, void* sums = nullptr) const;

 private:
  class Compiler;

  detail::Walk walk_;
  Ints element_sizes_;
  std::size_t inputs_ = 0;
  std::size_t first_operand_ = 0;  // those before it belong to earlier steps
  std::vector<ChainInstruction> program_;
  decltype(Microkernels::chain) interpreter_ = microkernels().chain;
};

}  // namespace engine::simd
