#include "engine/nn/graph_cell.hpp"

#include "core/fail.hpp"
#include "core/scope_exit.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "dist/annotations.hpp"
#include "engine/io/model_files.hpp"
#include "engine/ops/elementwise.hpp"
#include "ir/control_ops.hpp"
#include "nn/cell_state.hpp"
#include "nn/fitting_replay.hpp"
#include "ops/phase.hpp"
#include "runtime/pipeline.hpp"
#include "trace/provenance.hpp"
#include "trace/variables.hpp"

namespace engine::nn {

using namespace detail;

namespace {

/// Replays a graph in a cell's phase, whichever it was stored in.
class PhasedReplay final : public FittingReplay {
 public:
  PhasedReplay(std::shared_ptr<const Ir> graph, bool training)
      : FittingReplay(std::move(graph)), training_(training) {}

  using FittingReplay::run;
  void run(const Node& node) override {
    if (!follows_phase(*node.op)) return FittingReplay::run(node);
    Attributes attributes = node.attributes;
    const Tensors inputs = tensors(node.inputs);
    const bool trains = training_ && (inputs.size() <= first_running_statistic ||
                                      !is_frozen(inputs[first_running_statistic]));
    attributes.set(attr::training, trains);
    const Tensors results = node.op->decompose(inputs, attributes);
    bind(node.outputs, results);
    for (std::size_t i = first_running_statistic; trains && i < inputs.size(); ++i)
      update(inputs[i], results[1 + i - first_running_statistic]);
  }

 private:
  /// An empty batch, or one that overflows, leaves the statistic as it is.
  static void update(const Tensor& statistic, const Tensor& next) {
    if (!is_variable(statistic)) fail<UnsupportedError>("running statistics must be weights to be trained");
    const ExactScope exact;
    overwrite(statistic, stop_gradient(where(is_finite(next), next, statistic)));
  }

  bool training_;
};

void set_predicting(Block& block) {
  for (Node& node : block.nodes) {
    if (follows_phase(*node.op)) node.attributes.set(attr::training, false);
    for (Block& nested : node.blocks) set_predicting(nested);
  }
}

Graph predicting(const Graph& graph) {
  Ir ir = GraphAccess::ir(graph);
  set_predicting(ir.main);
  for (FunctionBody& body : ir.bodies) set_predicting(body.block);
  Provenance provenance = provenance_of(graph);
  if (provenance.read_again) {
    provenance.read_again = [read = provenance.read_again](const std::vector<Port>& inputs) {
      return predicting(read(inputs));
    };
  }
  return with_provenance(std::move(ir), std::move(provenance));
}

}  // namespace

GraphCell::GraphCell(const Graph& graph, const NamedTensors& params_init,
                     std::optional<std::int64_t> obf_random_seed)
    : source_(graph.with_weights(params_init)) {
  if (!obf_random_seed && is_obfuscated(graph)) fail("the graph is obfuscated, so it needs obf_random_seed");
  const Graph runnable = obf_random_seed ? unlock(source_, *obf_random_seed) : source_;
  lowered_ = std::make_shared<const Ir>(as_stored(GraphAccess::ir(runnable)));
  const NamedTensors weights = source_.weights();
  for (ValueId value = 0; value < lowered_->values.size(); ++value) {
    const ValueInfo& info = lowered_->values[value];
    if (!info.constant.defined() || !weights.contains(info.name)) continue;
    const bool is_constant =
        !is_floating(info.constant.dtype()) || (info.is_frozen && info.constant.rank() == 0);
    if (!is_constant || is_variable(info.constant))
      weights_.emplace_back(value, parameter(info.name, info.constant, !info.is_frozen));
  }
  CellState& state = state_of(*this);
  for (const Port& input : runnable.inputs()) {
    state.declared_inputs.emplace_back(declarable(input.type));
    state.input_names.push_back(input.name);
  }
  state.traces_as_given = [source = source_](const TensorTypes& types) {
    return needs_refitting(source, types);
  };
  set_compiled();
}

Value GraphCell::construct(const Values& inputs) const {
  const auto tensors = Value(inputs).as<Tensors>();
  const TensorTypes types = types_of(tensors);
  const std::shared_ptr<const Ir> graph =
      needs_refitting(source_, types)
          ? std::make_shared<const Ir>(as_stored(GraphAccess::ir(refitted(source_, types))))
          : lowered_;
  std::unordered_map<std::string_view, ValueId> by_name;
  for (ValueId value = 0; value < graph->values.size(); ++value) {
    if (graph->values[value].constant.defined()) by_name.emplace(graph->values[value].name, value);
  }
  PhasedReplay replay(graph, training());
  for (const auto& [value, weight] : weights_) {
    if (const auto found = by_name.find(lowered_->values[value].name); found != by_name.end())
      replay.bind(found->second, weight);
  }
  const Tensors outputs = replay.run(tensors);
  return outputs.size() == 1 ? Value(outputs[0]) : Value(outputs);
}

Graph GraphCell::graph() const {
  NamedTensors now;
  for (const auto& [value, weight] : weights_) now[lowered_->values[value].name] = weight;
  return predicting(source_.with_weights(now));
}

GraphCell& GraphCell::set_phase_of_graph() {
  bool trains = false;
  for_each_node(lowered_->main, [&](const Node& node) {
    trains = trains || (follows_phase(*node.op) && node.attributes.get(attr::training));
  });
  set_train(trains);
  return *this;
}

void export_cell(Cell& cell, const Values& inputs, const std::filesystem::path& path,
                 const std::optional<Obfuscation>& obfuscation) {
  uniquely_named(cell.get_parameters());
  std::vector<Cell*> training;
  cell.apply([&](Cell& each) {
    if (each.training()) training.push_back(&each);
  });
  const ScopeExit restore([&] {
    for (const Cell* each : training) state_of(*each).set_training(true);
  });
  cell.set_train(false);
  const ParallelScope stand_alone({});
  const Invocation call = CellAccess::invocation(cell, inputs);
  const Graph graph = trace_call(cell, call, check_declared_inputs(state_of(cell), call));
  save(obfuscation ? obfuscate(graph, *obfuscation) : graph, path);
}

}  // namespace engine::nn
