#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/graph/execution.hpp"
#include "engine/graph/graph.hpp"

namespace engine {

namespace detail {
struct Executable;
class RunState;
}  // namespace detail

/// A tensor that each Session keeps from run to run, such as a KV cache or a recurrent layer's state. The
/// graph gets it as `input` and gives its next value as `output`. The compiled graph has neither.
struct State {
  std::string input;   ///< The name of the graph's input that reads the state.
  std::string output;  ///< The name of the graph's output that is its next value.
  /// For state that grows along a symbolic axis: the length to make room for. It starts empty. Other state
  /// starts as zeros.
  std::int64_t max_length = 0;
};

/// How `compile` optimises a graph, and where and how the result runs.
struct CompileOptions {
  ENGINE_RESOURCE_OPTIONS
  /// Whether the graph is optimised. If not, each node runs as it was recorded.
  bool optimize = true;
  /// How many input shapes keep their plan. The one unused for longest makes room for a new one.
  std::size_t max_plans = 32;
  /// Whether operators are fused into groups. If not, an optimised graph is only simplified.
  bool fuse = true;
  /// Copies the parameters that the graph only reads, when it is compiled. They can then be folded and
  /// prepacked once, and later changes to them have no effect.
  bool freeze_parameters = false;
  /// The device to run on, to which inputs on the CPU are copied. By default a graph runs where its inputs
  /// and parameters are.
  Device device{};
  ENGINE_NUMERIC_OPTIONS
  /// The tensors that a Session keeps between runs. If there are any, only a Session can run the graph.
  std::vector<State> state{};
};

/// One line of a plan: a kernel, a copy or a piece of control flow.
struct PlanStep {
  std::size_t depth = 0;  ///< How many branches and loops are around it.
  std::string backend{};  ///< Which backend runs it; empty for control flow.
  std::string description{};
  std::string op{};       ///< The first operator of a fused group, or "copy", "upload" or "download".
  double flops = 0;       ///< Its arithmetic operations.
  double bytes = 0;       ///< The size of its inputs and outputs.
  double bytes_sent = 0;  ///< What it sends to other ranks.
  std::string origin{};   ///< Such as the program's file and line, or what it is the gradient of.
};

/// One step of one run with its time, from `Session::profile`.
struct TimedStep {
  PlanStep step;
  double start_seconds = 0;  ///< Since the run began.
  double seconds = 0;
};

/// What `CompiledGraph::plan` returns: the steps of a run, and the working memory that they need.
struct PlanReport {
  std::vector<PlanStep> steps;
  std::int64_t arena_bytes = 0;         ///< On the CPU.
  std::int64_t device_arena_bytes = 0;  ///< On the device that runs the graph, if that is not the CPU.
};

/// An optimised graph, ready to run. It is immutable and cheap to copy, and any number of threads may run it
/// at once, unless it assigns to parameters. Kernels are prepared when a combination of input shapes is first
/// seen.
class CompiledGraph {
 public:
  /// The inputs in the order in which `run` takes them, without those that are State.
  const std::vector<Port>& inputs() const;
  /// The outputs in the order in which `run` returns them, without those that are State.
  const std::vector<Port>& outputs() const;

  /// Runs the graph on one tensor per input. The results are new and row-major, on the device that ran it.
  Tensors run(const Tensors& inputs) const;
  /// Runs the graph with inputs and results by name. It also takes the graph's optional inputs.
  NamedTensors run_named(const NamedTensors& inputs) const;
  /// The tensors in the order of `inputs()`. Throws if a name is unknown or missing.
  Tensors order_inputs(const NamedTensors& inputs) const;

  /// Which backend takes what for inputs like these. Nothing is run, so what follows a shape that depends on
  /// data is not listed.
  PlanReport plan(const Tensors& inputs) const;
  /// The optimised graph as text, one line per node.
  std::string optimized_text() const;

  /// Frees the plans, the packed weights and the working memory that no run or Session is using. The next run
  /// makes them again.
  void trim() const;

 private:
  friend class Session;
  friend CompiledGraph compile(const Graph& graph, const CompileOptions& options);
  struct Shared;
  explicit CompiledGraph(std::shared_ptr<Shared> shared) : shared_(std::move(shared)) {}

  std::shared_ptr<Shared> shared_;
};

/// Optimises a graph for running. Kernels are chosen and prepared later, when input shapes are first seen.
CompiledGraph compile(const Graph& graph, const CompileOptions& options = {});

/// One caller's working memory for a compiled graph. Use it from one thread at a time.
class Session {
 public:
  /// A session for this graph. On a device its work goes to `stream`, such as a cudaStream_t, or else to a
  /// stream of its own. A run returns when it is done.
  explicit Session(const CompiledGraph& graph, void* stream = nullptr);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  /// Runs the graph and writes the results into `outputs`, which must be contiguous, have the results' types
  /// and overlap nothing else. An undefined one is allocated; one on another device gets a copy. With the
  /// previous run's shapes, and none that depends on data, this allocates nothing and takes no lock.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  /// Runs the graph as `run` does, and returns the time of each kernel in the order in which they ran.
  std::vector<TimedStep> profile(std::span<const Tensor> inputs, std::span<Tensor> outputs);

  /// A view of the state with this input name. The next run changes it.
  Tensor state(std::string_view name) const;
  /// Copies `value` into the state. A slice from the start of the state itself cuts it short at no cost.
  void set_state(std::string_view name, const Tensor& value);
  /// Makes all state what it was before the first run.
  void reset_state();

  /// Frees the session's working memory, and lets go of its plan. Its state stays.
  void trim();

 private:
  std::unique_ptr<detail::RunState> state_;
};

}  // namespace engine
