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
  std::string input;
  std::string output;
  /// For state that grows along a symbolic axis: the length to make room for. It starts empty. Other state
  /// starts as zeros.
  std::int64_t max_length = 0;
};

struct CompileOptions {
  ENGINE_RESOURCE_OPTIONS
  /// Without it, each node runs as it was recorded.
  bool optimize = true;
  /// How many input shapes keep their plan. The one unused for longest makes room for a new one.
  std::size_t max_plans = 32;
  /// Without it, an optimised graph is simplified but its operators are not grouped.
  bool fuse = true;
  /// Copies the parameters that the graph only reads, now. They can then be folded and packed once.
  bool freeze_parameters = false;
  /// Runs there, and copies the inputs that are on the CPU. By default a graph runs where its inputs and
  /// parameters are.
  Device device{};
  ENGINE_NUMERIC_OPTIONS
  /// With any, only a Session can run the graph.
  std::vector<State> state{};
};

/// One line of a plan.
struct PlanStep {
  std::size_t depth = 0;  // of branches and loops around it
  std::string backend{};  // empty for control flow
  std::string description{};
  std::string op{};  // the first of a fused group, or "copy", "upload" or "download"
  double flops = 0;
  double bytes = 0;       // of its inputs and outputs
  double bytes_sent = 0;  // to other ranks
  std::string origin{};   // such as the program's file and line, or what it is the gradient of
};

/// One step of one run.
struct TimedStep {
  PlanStep step;
  double start_seconds = 0;  // since the run began
  double seconds = 0;
};

struct PlanReport {
  std::vector<PlanStep> steps;
  std::int64_t arena_bytes = 0;
  std::int64_t device_arena_bytes = 0;
};

/// An optimised graph, ready to run. It is immutable and cheap to copy, and any number of threads may run it
/// at once, unless it assigns to parameters. Kernels are prepared when a combination of input shapes is first
/// seen.
class CompiledGraph {
 public:
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  /// Results are new, row-major tensors, on the device that ran the graph.
  Tensors run(const Tensors& inputs) const;
  NamedTensors run_named(const NamedTensors& inputs) const;
  /// The tensors in the order of `inputs()`. Throws if a name is unknown or missing.
  Tensors order_inputs(const NamedTensors& inputs) const;

  /// Which backend takes what for inputs like these. Nothing is run, so what follows a shape that depends on
  /// data is not listed.
  PlanReport plan(const Tensors& inputs) const;
  /// The graph after the passes.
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

CompiledGraph compile(const Graph& graph, const CompileOptions& options = {});

/// One caller's working memory for a compiled graph. Use it from one thread at a time.
class Session {
 public:
  /// On a device its work goes to `stream`, such as a cudaStream_t, or else to a stream of its own. A run
  /// returns when it is done.
  explicit Session(const CompiledGraph& graph, void* stream = nullptr);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  /// Writes the results into `outputs`, which must be contiguous, have the results' types and overlap nothing
  /// else. An undefined one is allocated; one on another device gets a copy. With the previous run's shapes,
  /// and none that depends on data, this allocates nothing and takes no lock.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  /// The same, with the time of each kernel in the order in which they ran.
  std::vector<TimedStep> profile(std::span<const Tensor> inputs, std::span<Tensor> outputs);

  /// A view of the state with this input name. The next run changes it.
  Tensor state(std::string_view name) const;
  /// Copies `value` into the state. A slice from the start of the state itself cuts it short at no cost.
  void set_state(std::string_view name, const Tensor& value);
  /// Makes all state what it was before the first run.
  void reset_state();

  /// Frees its working memory, and lets go of its plan. Its state stays.
  void trim();

 private:
  std::unique_ptr<detail::RunState> state_;
};

}  // namespace engine
