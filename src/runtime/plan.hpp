#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <chrono>
#include "core/tensor_access.hpp"
#include "engine/graph/kernel.hpp"
#include "engine/runtime/compiled_graph.hpp"

namespace engine::detail {

/// The type and layout of one of a plan's inputs or outputs.
struct Slot {
  Slot(TensorType slot_type, Ints slot_strides)
      : type(std::move(slot_type)), strides(std::move(slot_strides)), extent(type, strides) {}

  bool fits(const Tensor& tensor) const { return tensor.type() == type && tensor.strides() == strides; }

  TensorType type;
  Ints strides;
  Extent extent;
};

/// Where an operand lies.
struct Address {
  enum class Space : std::uint8_t { arena, constant, input, output };

  bool is_external() const { return space == Space::input || space == Space::output; }

  Space space = Space::arena;
  std::size_t index = 0;  // of the constant, input or output
  std::int64_t offset = 0;
};

struct Instruction {
  enum class Kind : std::uint8_t {
    kernel,
    jump,         // to targets[0]
    jump_unless,  // to targets[0], if the operand is zero
    branch,       // to the target that the operand selects
  };

  Kind kind = Kind::kernel;
  DType dtype = DType::boolean;  // of the operand of a jump or branch
  std::uint32_t first_operand = 0;
  std::uint32_t first_output = 0;
  std::uint32_t scratch = 0;  // the last operand
  /// The operands in the caller's tensors. Their addresses are looked up only if the instruction runs.
  SmallVector<std::uint32_t, 2> external_operands{};
  std::function<void(const KernelArgs&)> run{};
  std::vector<std::uint32_t> targets{};
};

/// A stretch of graph for one set of concrete shapes: a flat list of prepared kernels and jumps, with every
/// intermediate at a fixed offset in one arena.
struct Plan {
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Instruction> instructions;
  std::vector<Address> operands;
  Tensors constants;  // and variables
  std::int64_t arena_bytes = 0;
  std::vector<PlanStep> steps;  // one per instruction

  bool fits(std::span<const Tensor> tensors) const {
    return std::ranges::equal(inputs, tensors,
                              [](const Slot& slot, const Tensor& tensor) { return slot.fits(tensor); });
  }
};

/// When the kernels of a profiled run began and ended.
struct Timeline {
  using Clock = std::chrono::steady_clock;
  struct Event {
    std::shared_ptr<const Plan> plan;
    std::size_t instruction;
    Clock::time_point start;
    Clock::time_point end;
  };
  std::vector<Event> events;
};

/// One caller's memory for running plans.
class Frame {
 public:
  const Plan* plan() const { return plan_.get(); }
  void bind(std::shared_ptr<const Plan> plan);
  /// The tensors must fit the plan's slots.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Timeline* timeline);

 private:
  void locate_operands();
  void run_timed(const Instruction& instruction, const KernelArgs& args, Timeline& timeline) const;

  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<void> arena_;
  std::int64_t arena_bytes_ = 0;
  std::uint64_t relocations_ = 0;  // of variables, when the operands were located
  std::vector<void*> pointers_;    // one per operand
};

}  // namespace engine::detail
