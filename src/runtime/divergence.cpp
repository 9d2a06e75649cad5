// Making every value an output tests each kernel, but prevents fusion. So the graph is also cut short, by
// bisection, with only the values that cross the cut as outputs.
#include "engine/runtime/divergence.hpp"

#include <cmath>
#include <unordered_set>

#include "core/fail.hpp"
#include "core/random.hpp"
#include "ir/control_ops.hpp"
#include "passes/fetch.hpp"
#include "runtime/pipeline.hpp"
#include "trace/provenance.hpp"

namespace engine {
namespace detail {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

double error_of(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type()) return infinity;
  if (is_unsigned(actual.dtype()))
    return actual.to_vector<std::uint64_t>() == expected.to_vector<std::uint64_t>() ? 0 : infinity;
  if (!is_floating(actual.dtype()))
    return actual.to_vector<std::int64_t>() == expected.to_vector<std::int64_t>() ? 0 : infinity;
  const std::vector<double> given = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double difference = 0;
  double magnitude = 0;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (std::isfinite(given[i]) && std::isfinite(wanted[i])) {
      difference = std::max(difference, std::abs(given[i] - wanted[i]));
      magnitude = std::max(magnitude, std::abs(wanted[i]));
    } else if (given[i] != wanted[i] && !(std::isnan(given[i]) && std::isnan(wanted[i]))) {
      return infinity;
    }
  }
  return magnitude == 0 ? difference : difference / magnitude;
}

void remove_output_effects(Block& block) {
  std::erase_if(block.nodes, [](const Node& node) { return node.is(op::print) || node.is(op::tensordump); });
  for (Node& node : block.nodes) {
    if (node.is(op::assign))
      fail("a graph that assigns gives other results in each run, so it cannot be compared");
    for (Block& nested : node.blocks) remove_output_effects(nested);
  }
}

class Search {
 public:
  Search(const Graph& graph, const Tensors& inputs, const CompileOptions& options,
         const CompileOptions& expected, double tolerance)
      : ir_(lower(GraphAccess::ir(graph))),
        inputs_(inputs),
        options_(options),
        expected_(expected),
        tolerance_(tolerance) {
    remove_output_effects(ir_.main);
    note_uninitialized(ir_.main);
  }

  std::optional<Divergence> run() {
    const std::vector<Node>& nodes = ir_.main.nodes;
    std::vector<const Node*> all;
    for (const Node& node : nodes) all.push_back(&node);
    std::optional<Found> found = first_wrong(all);
    const std::size_t end = found ? found->node - nodes.data() : nodes.size();
    if (double error = error_at_cut(end); error > tolerance_) {
      std::size_t right = 0;
      std::size_t wrong = end;
      while (wrong - right > 1) {
        const std::size_t cut = (right + wrong) / 2;
        const double there = error_at_cut(cut);
        (there > tolerance_ ? wrong : right) = cut;
        if (there > tolerance_) error = there;
      }
      found = {&nodes[wrong - 1], error};
    }
    if (!found) return std::nullopt;
    std::vector<const Node*> nested;
    list_nested(*found->node, nested);
    if (!nested.empty()) found = first_wrong(nested).value_or(*found);
    return Divergence{describe_node(ir_, *found->node), found->error};
  }

 private:
  struct Found {
    const Node* node;
    double error;
  };

  /// In the order in which they finish.
  static void list_nested(const Node& outer, std::vector<const Node*>& list) {
    for (const Block& block : outer.blocks) {
      for (const Node& node : block.nodes) {
        list_nested(node, list);
        list.push_back(&node);
      }
    }
  }

  void note_uninitialized(const Block& block) {
    for (const Node& node : block.nodes) {
      if (node.is(op::uninitialized)) unset_.insert(node.outputs[0]);
      for (const Block& nested : node.blocks) {
        note_uninitialized(nested);
        for (std::size_t i = 0; node.is(op::branch) && i < node.outputs.size(); ++i) {
          if (unset_.contains(nested.results[i])) unset_.insert(node.outputs[i]);
        }
      }
    }
  }

  std::vector<double> errors(Ir ir, ValueIds values) const {
    ir.output_names.clear();
    while (ir.output_names.size() < values.size())
      ir.output_names.push_back(std::to_string(ir.output_names.size()));
    ir.main.results = std::move(values);
    const Graph graph = GraphAccess::make(std::move(ir));
    const auto run_with = [&](const CompileOptions& options) {
      random_state() = random_start_;
      return compile(graph, options).run(inputs_);
    };
    const Tensors wanted = run_with(expected_);
    std::vector<double> all;
    for (const Tensor& given : run_with(options_)) all.push_back(error_of(given, wanted[all.size()]));
    return all;
  }

  std::optional<Found> first_wrong(const std::vector<const Node*>& nodes) const {
    Ir ir = ir_;
    ValueIds values;
    std::vector<const Node*> owners;
    for (const Node* node : nodes) {
      for (const ValueId output : node->outputs) {
        const bool is_in_main = nodes[0] == ir_.main.nodes.data();
        const std::optional<ValueId> value = is_in_main ? output : bring_out(ir, {output});
        if (!value || unset_.contains(output)) continue;
        values.push_back(*value);
        owners.push_back(node);
      }
    }
    const std::vector<double> all = errors(std::move(ir), values);
    const auto wrong = std::ranges::find_if(all, [&](double error) { return error > tolerance_; });
    if (wrong == all.end()) return std::nullopt;
    return Found{owners[wrong - all.begin()], *wrong};
  }

  double error_at_cut(std::size_t cut) const {
    if (cut == 0) return 0;
    Ir ir = ir_;
    const ValueIds used = free_values(ir, std::span(ir.main.nodes).subspan(cut));
    std::unordered_set<ValueId> needed(used.begin(), used.end());
    needed.insert(ir.main.results.begin(), ir.main.results.end());
    ir.main.nodes.resize(cut);
    ValueIds crossing;
    for (const Node& node : ir.main.nodes)
      std::ranges::copy_if(node.outputs, std::back_inserter(crossing),
                           [&](ValueId value) { return needed.contains(value) && !unset_.contains(value); });
    return crossing.empty() ? 0 : std::ranges::max(errors(std::move(ir), crossing));
  }

  Ir ir_;
  const Tensors& inputs_;
  const CompileOptions& options_;
  const CompileOptions& expected_;
  double tolerance_;
  std::uint64_t random_start_ = random_state();
  std::unordered_set<ValueId> unset_;  // placeholders for what another arm computes
};

}  // namespace
}  // namespace detail

std::optional<Divergence> find_divergence(const Graph& graph, const Tensors& inputs,
                                          const CompileOptions& options, const CompileOptions& expected,
                                          double tolerance) {
  if (!(tolerance >= 0)) detail::fail("the tolerance must be 0 or more, got {}", tolerance);
  const auto types = detail::types_of(inputs);
  const Graph fitted = detail::needs_refitting(graph, types) ? detail::refitted(graph, types) : graph;
  return detail::Search(fitted, inputs, options, expected, tolerance).run();
}

}  // namespace engine
