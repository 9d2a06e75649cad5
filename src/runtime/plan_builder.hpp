#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "runtime/arena.hpp"
#include "runtime/plan.hpp"

namespace engine::detail {

/// A tensor in the memory of a plan.
struct Placed {
  TensorType type;
  Ints strides;
  Device device;
  std::size_t buffer = 0;
  std::int64_t byte_offset = 0;
  Tensor constant{};  // the value, if it never changes and is on the CPU
  bool is_uninitialized = false;

  Operand operand() const { return {type.dtype, type.shape.sizes(), strides, constant}; }
};

using PlacedValues = std::vector<Placed>;

/// What a call reads and writes, for the profile.
double bytes_touched(const Op& op, const PlacedValues& inputs, const PlacedValues& outputs);

/// Assembles a plan's instructions and buffers, and finally gives each buffer its place in the arena.
class PlanBuilder {
 public:
  PlanBuilder(const CompileOptions& options, Device device, WeightCache& weights, BoundedSizes bounded)
      : options_(options), weights_(weights) {
    plan_.device = device;
    plan_.bounded = std::move(bounded);
  }

  Device device() const { return plan_.device; }

  BoundedSizes& bounded_sizes() { return plan_.bounded; }

  Placed input(const Slot& slot);
  Placed constant(const Tensor& tensor);
  /// Gap-free memory in the arena; no strides means row-major.
  Placed temporary(const TensorType& type, Device device, const Ints& strides);
  /// The same for a result of the open branch, which belongs to the block around it.
  Placed outer_temporary(const TensorType& type, Device device, const Ints& strides);
  /// It is row-major, unless it may keep a layout without gaps.
  void output(const Placed& value, bool keeps_layout);

  /// What `make` gave for this key earlier, if that is still in scope.
  Placed shared(const std::string& key, const std::function<Placed()>& make);
  /// `value`, or a copy of it on the other side, which later calls share.
  Placed moved(const Placed& value, Device to);
  /// Always a new copy.
  Placed transfer(Placed value, Device to);

  /// Its scratch memory is on `device`.
  void kernel(Kernel kernel, Device device, const PlacedValues& inputs, const PlacedValues& outputs,
              PlanStep step);
  /// On the CPU, a run skips the copy if one of the `bounded` axes is empty.
  void copy(Placed from, const Placed& to, std::span<const BoundedAxis> bounded = {});
  /// Gets a result of the open block into `to`: by computing it there if that is possible, else by a copy.
  void deliver(Placed result, const Placed& to, std::span<const BoundedAxis> bounded = {});

  /// A copy of a variable, and a copy into one. `finish` drops each that it can.
  Placed read(const Placed& variable);
  void write(Placed value, const Placed& variable);

  /// Ends the body of the open loop, whose first instruction is `start`.
  void advance_state(PlacedValues next, const PlacedValues& state, std::uint32_t start);

  /// The number that the next instruction gets.
  std::uint32_t position() const { return static_cast<std::uint32_t>(plan_.instructions.size()); }
  /// Adds a jump or branch, whose targets are added later.
  std::uint32_t control(Instruction::Kind kind, const Placed* operand, std::string description,
                        std::string origin = {});
  /// Gives a bounded symbol the value of an int64 scalar.
  void measure(const Placed& size, std::size_t symbol, std::string origin);
  void add_target(std::uint32_t instruction, std::uint32_t target) {
    plan_.instructions[instruction].targets.push_back(target);
  }
  /// Forgets the instructions from `position` on.
  void roll_back(std::uint32_t position);
  /// Has `finish` leave out the instructions from `first` up to `end`.
  void drop(std::uint32_t first, std::uint32_t end);
  /// Whether the instructions from `first` on do nothing under a guard that is shut.
  bool can_be_guarded(std::uint32_t first) const;

  /// While it lives, instructions belong to an arm of a branch or to a loop.
  class Nested {
   public:
    Nested(PlanBuilder& builder, bool repeats);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested();

   private:
    PlanBuilder& builder_;
  };

  Plan finish();

 private:
  struct Buffer {
    Address address;
    std::int64_t bytes = 0;
    std::size_t scope = 0;
    std::optional<std::size_t> merged_into{};
    bool is_written_after_errors = false;  // by work that goes on when a device's kernels have stopped
  };
  /// The instructions of an arm or a loop.
  struct Scope {
    std::size_t parent = 0;
    std::size_t depth = 0;
    bool repeats = false;
    std::size_t first = 0;
    std::size_t end = 0;
  };
  struct Use {
    std::size_t buffer;
    std::int64_t byte_offset;
    std::size_t instruction;
    std::size_t scope;
    std::uint64_t aliases = 0;  // a bit for each output that may take this input's memory
  };

  /// A copy between a variable and a temporary.
  struct VariableCopy {
    std::size_t instruction;
    std::size_t variable;
    std::size_t temporary;
    bool is_write;
    bool can_share;  // the temporary could be the variable's memory, if only nothing else needs that
  };

  /// The instructions from a buffer's first use to its last.
  struct Span {
    std::size_t first = SIZE_MAX;
    std::size_t last = 0;
    std::uint64_t written_as = 0;   // the bit of the first one's output
    std::uint64_t aliases = ~0ULL;  // the outputs of the last one that may overwrite it

    /// Whether `later` can have the same memory.
    bool ends_before(const Span& later) const {
      return last < later.first || (last == later.first && (aliases & later.written_as) != 0);
    }
  };
  /// By buffer.
  using Spans = std::unordered_map<std::size_t, Span>;

  bool is_whole_temporary(const Placed& value, const Placed& like) const;
  /// Over the instructions from `start` on.
  Spans spans(std::uint32_t start = 0) const;
  /// The input whose memory the kernel that writes `result` could take, since nothing reads it later. It is
  /// `origin`, or else a temporary of the scope.
  std::optional<std::size_t> in_place_source(const Spans& spans, std::size_t result, std::size_t scope,
                                             std::optional<std::size_t> origin) const;
  /// The buffers through which kernels that work in place lead from `origin` to `result`, the last first.
  /// Empty if there is no such chain.
  std::vector<std::size_t> in_place_chain(const Spans& spans, std::size_t origin, std::size_t result) const;
  /// Lets temporaries be the variables that they are copied from or to, and drops those copies.
  void share_variables();
  void finish_outputs_in_place();
  void remove_dropped();
  std::vector<std::size_t> wave_numbers() const;
  void form_waves();
  void mark_captures();
  ArenaLayout lay_out(Address::Space arena, const Spans& spans) const;

  Placed uploaded_constant(const Placed& value);
  bool is_open(std::size_t scope) const;

  std::size_t add_buffer(Address address, std::int64_t bytes);
  std::size_t add_temporary(Device device, std::int64_t bytes);
  std::size_t resolve(std::size_t buffer) const;
  std::uint32_t use(std::size_t buffer, std::int64_t byte_offset);
  void add(Instruction instruction, PlanStep step);

  const CompileOptions& options_;
  WeightCache& weights_;
  Plan plan_;
  std::vector<bool> is_dropped_;  // by instruction
  std::map<std::string, Placed> shared_;
  std::vector<Buffer> buffers_;
  std::vector<Use> uses_;  // one per operand
  std::vector<VariableCopy> variable_copies_;
  std::vector<Scope> scopes_{1};
  std::size_t scope_ = 0;
};

}  // namespace engine::detail
