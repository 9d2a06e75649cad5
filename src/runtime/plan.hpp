#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <chrono>
#include <unordered_map>
#include "core/revision.hpp"
#include "core/tensor_detail.hpp"
#include "engine/graph/kernel.hpp"
#include "engine/runtime/compiled_graph.hpp"
#include "runtime/bounded_sizes.hpp"

namespace engine::detail {

/// The type and layout of one of a plan's inputs or outputs.
struct Slot {
  Slot(TensorType slot_type, Ints slot_strides, Device slot_device)
      : type(std::move(slot_type)),
        strides(std::move(slot_strides)),
        device(slot_device),
        extent(type, strides) {}

  bool fits(const Tensor& tensor) const {
    return tensor.type() == type && tensor.strides() == strides && tensor.device() == device;
  }

  TensorType type;
  Ints strides;
  Device device;
  Extent extent;
};

/// Where an operand lies.
struct Address {
  enum class Space : std::uint8_t { arena, device_arena, constant, input, output };

  bool is_temporary() const { return space == Space::arena || space == Space::device_arena; }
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
    measure,      // makes the operand the value of the bounded `symbol`
  };

  /// Whether it goes back to the start of a loop, if it stands at this position.
  bool repeats(std::ptrdiff_t position) const {
    return kind == Kind::jump && std::cmp_less_equal(targets[0], position);
  }

  Kind kind = Kind::kernel;
  DType dtype = DType::boolean;  // of the operand of a jump or branch
  std::uint32_t first_operand = 0;
  std::uint32_t first_output = 0;
  std::uint32_t scratch = 0;  // the last operand
  /// The operands in the caller's tensors. Their addresses are looked up only if the instruction runs.
  SmallVector<std::uint32_t, 2> external_operands{};
  std::function<void(const KernelArgs&)> run{};
  std::vector<std::uint32_t> targets{};
  std::size_t symbol = 0;

  Launch launch = Launch::direct;
  /// In a device's plan: the instructions that are launched together with this one.
  struct {
    std::uint32_t first = 0;
    std::uint32_t end = 0;
  } wave{};
  /// If it is not 0, the instructions from here to there can be recorded.
  std::uint32_t capture_end = 0;
};

/// A segment of a graph for one set of concrete shapes: a flat list of prepared kernels and jumps, with every
/// intermediate at a fixed offset in one arena for the host and one for its device.
struct Plan {
  Device device;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  BoundedSizes bounded;
  std::vector<Instruction> instructions;
  std::vector<Address> operands;
  Tensors constants;  // and variables
  std::vector<Device> constant_devices;
  Watcher variables;  // which may move
  std::int64_t arena_bytes = 0;
  std::int64_t device_arena_bytes = 0;
  std::vector<PlanStep> steps;  // one per instruction

  bool has_moved_variable() const {
    return !std::ranges::equal(constants, constant_devices, {}, &Tensor::device);
  }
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
  /// The tensors must fit the plan's slots.
  struct Call {
    std::span<const Tensor> inputs;
    std::span<const Tensor> outputs;
    Stream* stream;  // the same in each call, for a plan with a device
    const RunContext* context;
    std::span<const std::int64_t> bounded;  // the values of the plan's bounded symbols
    Timeline* timeline;
    bool may_stop_anywhere;  // otherwise a CancelScope ends only loops
  };

  /// Null if there is none, or a variable has left the device that it was planned for.
  const Plan* plan() const {
    return plan_ && (located_at_ == plan_->variables.changes() || !plan_->has_moved_variable()) ? plan_.get()
                                                                                                : nullptr;
  }
  void bind(std::shared_ptr<const Plan> plan);
  /// A device may still be at work afterwards.
  void run(const Call& call);

 private:
  struct Arena {
    void reserve(std::int64_t needed, Device place);

    std::shared_ptr<void> memory;
    std::int64_t bytes = 0;
    Device device;
  };

  struct Recording {
    int plain_runs = 0;
    std::function<void()> replay;
  };

  void locate_operands();
  void* const* operands_of(const Instruction& instruction, const Call& call);
  void run_kernel(const Instruction& instruction, const Call& call);
  void run_timed(const Instruction& instruction, const Call& call);
  /// These return where to go on.
  std::uint32_t launch(std::uint32_t first, const Call& call);
  std::uint32_t launch_wave(std::uint32_t first, const Call& call);

  std::shared_ptr<const Plan> plan_;
  Arena arena_;
  Arena device_arena_;
  std::uint64_t located_at_ = 0;     // the changes to variables by the time that the operands were located
  std::vector<std::int64_t> sizes_;  // the bounded ones
  std::vector<void*> pointers_;      // one per operand
  std::unordered_map<std::uint32_t, Recording> recordings_;  // by first instruction
};

}  // namespace engine::detail
