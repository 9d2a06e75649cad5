#pragma once

#include <optional>
#include <vector>

#include "core/strides.hpp"
#include "simd/microkernels.hpp"

namespace engine::simd {

/// Part of one plane of a walk.
struct Region {
  Index plane = 0;
  Index row = 0;
  Index rows = 0;
  Index column = 0;
  Index columns = 0;
};

/// Elementwise steps as a short program that runs over blocks small enough for the first-level cache, so
/// that each input is read from memory once and only the last result is written.
class Chain {
 public:
  /// Compiles the steps from `first_step` on. The result of the step before them is already in the output.
  /// The walk covers every input and then the output.
  static std::optional<Chain> compile(const KernelRequest& request, std::size_t first_step,
                                      const detail::Walk& walk);

  void run(const KernelArgs& args, const Region& region) const;

 private:
  class Compiler;

  static constexpr Index block_floats = 512;
  static constexpr Index max_columns = 256;
  static constexpr std::size_t max_registers = 16;
  static constexpr std::size_t max_operands = 64;

  struct Place {
    enum class Kind : std::uint8_t { operand, number, temporary };
    Kind kind = Kind::temporary;
    std::size_t index = 0;
  };

  struct Instruction {
    enum class Kind : std::uint8_t { vector, scalar, gather_floats, gather_bools, scatter_bools };
    Kind kind = Kind::vector;
    SmallVector<Place, 3> inputs{};
    Place output{};
    BlockFunction vector = nullptr;
    RowKernel scalar = nullptr;  // the operator's own loop, where there is no vector form
  };

  void execute(const Instruction& instruction, const Block& block) const;

  detail::Walk walk_;
  Ints element_sizes_;
  SmallVector<std::size_t> used_operands_;
  std::vector<Instruction> instructions_;
  std::vector<float> numbers_;  // a row of each constant scalar
  Index number_stride_ = 0;
};

}  // namespace engine::simd
