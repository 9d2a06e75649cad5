// A graph whose shapes all follow from its inputs' is one segment, and a run is one plan. Where a branch, a
// loop or a `measure` finds sizes from data, the graph is cut there: that node is interpreted, and each
// segment around and inside it has plans of its own.
#pragma once

#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "core/lru_cache.hpp"
#include "core/run_context.hpp"
#include "core/streams.hpp"
#include "ir/control_ops.hpp"
#include "ir/stacks.hpp"
#include "runtime/direct_steps.hpp"
#include "runtime/planner.hpp"
#include "runtime/refits.hpp"
#include "runtime/session_state.hpp"

namespace engine::detail {

struct Executable;

/// The recent plans of one segment.
class PlanCache {
 public:
  PlanCache(Segment segment, std::size_t capacity);

  const Segment& segment() const { return segment_; }
  std::shared_ptr<const Plan> get(const Executable& executable, std::span<const Tensor> inputs,
                                  const Bindings& sizes, Device device, const Strings& bounded = {});
  void clear();

 private:
  struct Entry {
    Bindings sizes;
    std::shared_ptr<const Plan> plan;
  };

  Segment segment_;
  std::set<std::string> symbols_;  // those that its attributes mention
  std::mutex mutex_;
  LruCache<Entry> entries_;
};

struct Stage;
using Stages = std::vector<Stage>;

/// A segment, a node that runs unplanned, a `measure`, or a branch or loop with the stages of each of its
/// blocks.
struct Stage {
  std::size_t segment = 0;
  const Node* control = nullptr;
  const Node* unplanned = nullptr;
  std::vector<Stages> blocks{};
  std::vector<LateSize> late_sizes{};
  /// The tensors of a loop's state that it copies once, and then updates in place.
  std::vector<std::size_t> updated_state{};
};

/// The one that is not the CPU, among `device` and the tensors'.
Device device_of(std::span<const Tensor> tensors, Device device);

struct Executable {
  Executable(const Graph& graph, CompileOptions compile_options);

  bool is_one_segment() const { return main.size() == 1 && main[0].control == nullptr; }
  /// Checks the inputs against the signature, and reads the symbols' values from their shapes.
  /// `sizes` has those that are known already.
  Bindings bind_inputs(std::span<const Tensor> tensors, Bindings sizes = {}) const;

  Device device_for(std::span<const Tensor> tensors) const;

  CompileOptions options;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  StateLayout state;
  bool has_bounded_state = false;  // it grows, and the inputs' and outputs' shapes do not show by how much
  std::vector<Dim> assumed_zero;   // see Provenance; with state there are no refits
  Ir ir;
  Stages main;
  Tensors variables;  // those of other ranks too, so that an idle rank runs on the same kind of device
  ValueIds assigned;  // variables and inputs
  std::vector<std::size_t> assigned_inputs;
  std::unordered_set<const Node*> state_updates;  // see `updates_of_state`
  mutable std::deque<PlanCache> segments;
  mutable WeightCache weights;
  bool follows_inputs = false;  // it was compiled for the CPU, and is compiled again for inputs on a device
  std::unique_ptr<Refits> refits;  // null unless it does that, or the graph can be read again

 private:
  /// `changing` has the sizes that the loops around the block change.
  Stages cut_into_stages(const Block& block, const std::set<std::string>& changing);
};

/// What one caller needs to run an executable.
class RunState {
 public:
  explicit RunState(std::shared_ptr<const Executable> executable, void* native_stream = nullptr,
                    std::shared_ptr<DrawCount> draws = std::make_shared<DrawCount>());

  SessionState& state() { return state_; }

  /// This one, or that of the graph as it is refitted to these inputs.
  RunState& suited_to(std::span<const Tensor> inputs);
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  std::vector<TimedStep> profile(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  /// The plan of the first segment.
  PlanReport report(std::span<const Tensor> inputs);
  void trim();

 private:
  struct Range {
    std::int64_t begin = 0;
    std::int64_t end = INT64_MIN;
    const Port* output = nullptr;  // null for an input
  };

  /// The graph's arguments: the inputs and then the state's buffers.
  std::span<const Tensor> with_state(std::span<const Tensor> inputs);
  void run_on_arguments(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  Bindings sizes_of(std::span<const Tensor> arguments) const;
  std::shared_ptr<const Plan> plan_for(std::span<const Tensor> arguments);
  void inform_tapes(std::span<const Tensor> inputs) const;
  /// An output that shares memory with an input or another output, or null.
  const Port* overlapping_output(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                 const Plan* plan);
  void use_device(Device device);
  void run_frame(Frame& frame, std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void run_and_copy(Frame& frame, std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void run_in_stages(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  void run_segment(std::size_t segment);
  Tensor destination_for(ValueId value, const Slot& slot) const;
  void run_unplanned(const Node& node);
  void run_control(const Stage& stage);
  Tensors run_block(const Stages& stages, const Block& block, const Tensors& arguments);
  Tensors tensors(const ValueIds& values) const;
  void define(const ValueIds& values, std::span<const Tensor> tensors);
  void prepare_output(std::size_t index, const TensorType& type, Tensor& output) const;

  std::shared_ptr<const Executable> executable_;
  void* native_stream_;
  Device device_;
  std::optional<BorrowedStream> stream_;
  Tensors own_outputs_;        // on the device, for a caller whose outputs are not
  std::vector<Frame> frames_;  // one per segment
  std::vector<Tensors> segment_outputs_;
  std::vector<Range> ranges_;  // kept, so that a warm run does not allocate it
  Stacks stacks_;
  TensorTypes last_types_;  // of the inputs that `is_refitted_` holds for
  Device last_device_;
  bool is_refitted_ = false;
  std::unique_ptr<RunState> refitted_;
  std::shared_ptr<DrawCount> draws_;
  SessionState state_;
  bool tries_bounds_ = true;  // until one plan has failed to serve all the state's lengths
  Timeline* timeline_ = nullptr;
  Bindings sizes_;
  std::unordered_map<ValueId, Tensor> values_;  // between stages
  std::unordered_map<const Node*, GrowingTensor> concatenations_;
  std::span<const Tensor> destinations_;  // the caller's outputs, if segments may write into them
};

}  // namespace engine::detail
