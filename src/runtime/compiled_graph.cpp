#include "engine/runtime/compiled_graph.hpp"

#include <unordered_set>

#include "core/fail.hpp"
#include "ir/ir_text.hpp"
#include "runtime/executable.hpp"

namespace engine {

using namespace detail;

struct CompiledGraph::Shared {
  std::shared_ptr<const Executable> executable;
  std::mutex mutex;
  std::vector<std::unique_ptr<RunState>>
      idle;  // lets `run` keep its memory warm without the caller holding a session
  std::shared_ptr<DrawCount> draws = std::make_shared<DrawCount>();  // one for all of those
};

CompiledGraph compile(const Graph& graph, const CompileOptions& options) {
  auto shared = std::make_shared<CompiledGraph::Shared>();
  shared->executable = std::make_shared<const Executable>(graph, options);
  return CompiledGraph(std::move(shared));
}

const std::vector<Port>& CompiledGraph::inputs() const { return shared_->executable->inputs; }
const std::vector<Port>& CompiledGraph::outputs() const { return shared_->executable->outputs; }

Tensors CompiledGraph::run(const Tensors& tensors) const {
  if (!shared_->executable->state.slots.empty())
    fail("a graph that is compiled with state runs only in a Session");
  std::unique_lock lock(shared_->mutex);
  if (shared_->idle.empty())
    shared_->idle.push_back(std::make_unique<RunState>(shared_->executable, nullptr, shared_->draws));
  std::unique_ptr<RunState> session = std::move(shared_->idle.back());
  shared_->idle.pop_back();
  lock.unlock();

  Tensors results(outputs().size());
  session->suited_to(tensors).run(tensors, results);
  lock.lock();
  shared_->idle.push_back(std::move(session));
  return results;
}

NamedTensors CompiledGraph::run_named(const NamedTensors& tensors) const {
  Refits* refits = shared_->executable->refits.get();
  if (const auto wider = refits != nullptr ? refits->for_names(tensors) : std::nullopt)
    return wider->run_named(tensors);
  const Tensors results = run(order_inputs(tensors));
  NamedTensors named;
  for (std::size_t i = 0; i < results.size(); ++i) named[outputs()[i].name] = results[i];
  return named;
}

Tensors CompiledGraph::order_inputs(const NamedTensors& tensors) const {
  const auto expected = [&] {
    return inputs().empty() ? "no inputs" : join(inputs(), [](const Port& port) {
      return fmt::format("'{}' {}", port.name, port.type);
    });
  };
  std::unordered_set<std::string_view> names;
  for (const Port& port : inputs()) names.insert(port.name);
  for (const auto& [name, tensor] : tensors) {
    if (!names.contains(name)) fail("there is no input named '{}'; expected {}", name, expected());
  }
  Tensors ordered;
  for (const Port& port : inputs()) {
    const auto found = tensors.find(port.name);
    if (found == tensors.end()) {
      fail("the input '{}' is missing; expected {}, got {}", port.name, expected(),
           tensors.empty() ? "none" : join(tensors, [](const auto& entry) {
             return fmt::format("'{}'", entry.first);
           }));
    }
    ordered.push_back(found->second);
  }
  return ordered;
}

PlanReport CompiledGraph::plan(const Tensors& tensors) const {
  return RunState(shared_->executable).suited_to(tensors).report(tensors);
}

std::string CompiledGraph::optimized_text() const { return to_text(shared_->executable->ir); }

void CompiledGraph::trim() const {
  const std::scoped_lock lock(shared_->mutex);
  shared_->idle.clear();
  if (shared_->executable->refits) shared_->executable->refits->clear();
  for (PlanCache& plans : shared_->executable->segments) plans.clear();
  shared_->executable->weights.release_unused();
}

Session::Session(const CompiledGraph& graph, void* stream)
    : state_(std::make_unique<RunState>(graph.shared_->executable, stream)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

void Session::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  state_->suited_to(inputs).run(inputs, outputs);
}

std::vector<TimedStep> Session::profile(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  return state_->suited_to(inputs).profile(inputs, outputs);
}

Tensor Session::state(std::string_view name) const { return state_->state().get(name); }
void Session::set_state(std::string_view name, const Tensor& value) { state_->state().set(name, value); }
void Session::reset_state() { state_->state().reset(); }

void Session::trim() { state_->trim(); }

}  // namespace engine
