#include <fmt/format.h>

#include <engine/graph/backend.hpp>
#include <engine/ops/registry.hpp>

#include "inputs.hpp"

namespace enginectl {
namespace {

using namespace engine;

void print_ports(const Graph& graph, std::string_view title, const std::vector<Port>& ports) {
  fmt::print("{}\n", title);
  for (const Port& port : ports) {
    fmt::print("  {:<24} {}\n", printable(port.name), to_string(port.type));
    constexpr std::size_t most_shown = 20;
    const Strings labels = labels_of(graph, port.name);
    for (std::size_t i = 0; i < std::min(labels.size(), most_shown); ++i)
      fmt::print("    {}: {}\n", i, printable(labels[i]));
    if (labels.size() > most_shown) fmt::print("    and {} more labels\n", labels.size() - most_shown);
  }
}

void print_summary(const Graph& graph) {
  print_ports(graph, "inputs", graph.inputs());
  if (!graph.optional_inputs().empty()) print_ports(graph, "optional inputs", graph.optional_inputs());
  print_ports(graph, "outputs", graph.outputs());
  const GraphSummary summary = summarize(graph);
  fmt::print("operators\n");
  for (const auto& [name, count] : summary.operators) fmt::print("  {:<24} {}\n", name, count);

  const NamedTensors weights = graph.weights();
  std::int64_t elements = 0;
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : weights) {
    elements += tensor.count();
    bytes += tensor.count() * size_of(tensor.dtype());
  }
  fmt::print("weights\n  {} tensors, {} elements, {:.2f} MB\n", weights.size(), elements,
             static_cast<double>(bytes) / 1e6);

  std::set<std::string> symbols;
  summary.flops.collect_symbols(symbols);
  Bindings ones;
  for (const std::string& symbol : symbols) ones[symbol] = 1;
  const std::string formula = to_string(summary.flops);
  fmt::print("FLOPs\n  {}\n", formula.size() <= 200
                                  ? formula
                                  : to_string(summary.flops.substitute(ones)) + " with every symbol 1");
}

void print_plan(const PlanReport& plan) {
  for (const PlanStep& step : plan.steps)
    fmt::print("{:<10} {:{}}{}\n", step.backend, "", 2 * step.depth, printable(step.description));
  fmt::print("arena: {} bytes\n", plan.arena_bytes);
  if (plan.device_arena_bytes > 0) fmt::print("arena on the device: {} bytes\n", plan.device_arena_bytes);
  double sent = 0;
  for (const PlanStep& step : plan.steps) sent += step.bytes_sent;
  if (dist::size() > 1) fmt::print("rank 0 of {} sends {:.0f} bytes in these steps\n", dist::size(), sent);
}

/// The graph with the plan for its weights, for inputs like these.
Graph sharded(const Graph& graph, const NamedTensors& inputs, const std::vector<std::string>& shards) {
  nn::GraphCell cell(graph);
  cell.set_phase_of_graph();
  shard_weights(cell, shards);
  std::vector<Port> ports = graph.inputs();
  for (Port& port : ports) port.type = inputs.at(port.name).type();
  return trace(cell, ports);
}

std::string_view kind_name(const Op& op) {
  switch (op.kind) {
    case OpKind::elementwise: return "elementwise";
    case OpKind::reduction: return "reduction";
    case OpKind::contraction: return "contraction";
    case OpKind::view: return "view";
    default: return op.has_effect ? "effect" : "general";
  }
}

}  // namespace

int inspect(const ModelArguments& arguments, View view) {
  const NamedTensors inputs = read_inputs(arguments);
  std::optional<Graph> graph;
  try {
    graph = load_model(arguments, inputs);
  } catch (const UnsupportedError& error) {
    if (view != View::summary) throw;
    fmt::print("{}\n", printable(error.what()));  // here that is the answer
    return 1;
  }
  if (view != View::plan && !arguments.shards.empty()) throw UsageError("--shard needs --plan");
  if (view == View::summary) print_summary(*graph);
  if (view == View::dot) fmt::print("{}", to_dot(*graph));
  if (view == View::text) fmt::print("{}", to_string(*graph));
  if (view == View::plan) {
    const NamedTensors all = with_made_up_inputs(*graph, inputs, arguments.sizes);
    const CompiledGraph model = compile(
        arguments.shards.empty() ? *graph : sharded(*graph, all, arguments.shards), arguments.compile);
    const PlanReport plan = model.plan(model.order_inputs(all));
    if (dist::rank() == 0) print_plan(plan);
  }
  return 0;
}

int list_backends() {
  for (const Backend& backend : linked_backends())
    fmt::print("{:<10} {}\n", backend.name, backend.description);
  fmt::print("{:<10} {}\n", "reference", "each operator's own plain kernel, for whatever the others decline");
  return 0;
}

int list_ops() {
  fmt::print("{:<16} {:<12} {:<7} {}\n", "operator", "kind", "inputs", "meaning {attributes}");
  for (const Op* op : registered_ops()) {
    const auto [least, most] = op->inputs;
    const std::string inputs = fmt::format("{}{}", least,
                                           most == least        ? ""
                                           : most == Arity::any ? "+"
                                                                : fmt::format("-{}", most));
    std::string attributes;
    for (const AttributeSpec& spec : op->attributes) {
      attributes += attributes.empty() ? " {" : ", ";
      attributes += spec.required ? spec.name : to_string(Attributes{{spec.name, spec.value}});
    }
    fmt::print("{:<16} {:<12} {:<7} {}{}{}\n", op->name, kind_name(*op), inputs, op->summary, attributes,
               attributes.empty() ? "" : "}");
  }
  return 0;
}

int list_onnx_ops() {
  fmt::print("| family | operators |\n|---|---|\n");
  for (const auto& [family, names] : onnx_operators())
    fmt::print("| {} | {} |\n", family, fmt::join(names, ", "));
  return 0;
}

}  // namespace enginectl
