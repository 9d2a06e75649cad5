#include "io/onnx/model.hpp"

#include <unordered_set>

#include "io/onnx/pytorch.hpp"

namespace engine::detail::onnx {
namespace {

using Names = std::vector<std::string_view>;

/// Calls `visit` for each graph, a graph before those nested in it.
template <class Graph, class Visit>
void for_each_graph(Graph& graph, const Visit& visit) {
  visit(graph);
  for (auto& node : graph.nodes) {
    for (auto& attribute : node.attributes) {
      for (auto& nested : attribute.graphs) for_each_graph(nested, visit);
    }
  }
}

/// Each node after those that it needs, and otherwise where it was. A cycle stays, for the importer to
/// report.
std::vector<std::size_t> running_order(const GraphProto& graph, std::vector<Names> needs) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view output : graph.nodes[i].outputs) producers.emplace(output, i);
  }
  producers.erase("");
  std::vector<std::size_t> order;
  std::vector<bool> is_seen(graph.nodes.size());
  std::vector<std::size_t> waiting;
  const auto visit = [&](std::size_t node) {
    if (!is_seen[node]) waiting.push_back(node);
    is_seen[node] = true;
  };
  for (std::size_t root = 0; root < graph.nodes.size(); ++root) {
    for (visit(root); !waiting.empty();) {
      Names& open = needs[waiting.back()];
      if (open.empty()) {
        order.push_back(waiting.back());
        waiting.pop_back();
        continue;
      }
      if (const auto producer = producers.find(open.back()); producer != producers.end())
        visit(producer->second);
      open.pop_back();
    }
  }
  return order;
}

/// Returns the names that the graph reads from those around it.
Names sort_nodes(GraphProto& graph) {
  std::vector<Names> needs;
  std::unordered_set<std::string_view> outer;
  for (NodeProto& node : graph.nodes) {
    Names& names = needs.emplace_back(node.inputs);
    for (AttributeProto& attribute : node.attributes) {
      for (GraphProto& nested : attribute.graphs)
        std::ranges::copy(sort_nodes(nested), std::back_inserter(names));
    }
    outer.insert(names.begin(), names.end());
  }
  std::vector<NodeProto> sorted;
  for (const std::size_t node : running_order(graph, std::move(needs)))
    sorted.push_back(std::move(graph.nodes[node]));
  graph.nodes = std::move(sorted);

  for (const ValueInfoProto& output : graph.outputs) outer.insert(output.name);
  for (const ValueInfoProto& input : graph.inputs) outer.erase(input.name);
  for (const Weight& weight : graph.weights) outer.erase(weight.name);
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view output : node.outputs) outer.erase(output);
  }
  Names names(outer.begin(), outer.end());
  std::ranges::sort(names);  // so that no hash function decides the order of the nodes
  return names;
}

}  // namespace

const FunctionProto* Model::function_for(const NodeProto& node) const {
  const auto found = functions.find({node.domain, node.op_type, node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

void Model::prepare() {
  std::vector<GraphProto*> roots{&graph};
  for (auto& [key, function] : functions) roots.push_back(&function.body);
  for (GraphProto* root : roots) for_each_graph(*root, [this](GraphProto& each) { read_weights(each); });
  restore_parameters(*this);

  // Sibling subgraphs may give their weights the same names.
  UniqueNames unique(graph);
  for (GraphProto* root : roots) {
    for_each_graph(*root, [&](GraphProto& each) {
      for (Weight& weight : each.weights)
        weight.label = &each == &graph ? std::string(weight.name) : unique(weight.name);
    });
    sort_nodes(*root);
  }
}

const Decoded& Model::decoded(std::string_view message) {
  const auto found = decoded_.find(message.data());
  return found != decoded_.end() ? found->second
                                 : decoded_.emplace(message.data(), decoder_.decode(message)).first->second;
}

/// Of initializers with one name the last counts, as in ONNX Runtime.
void Model::read_weights(GraphProto& owner) {
  std::unordered_map<std::string_view, std::size_t> positions;
  for (const std::string_view message : owner.initializers) {
    const Weight weight{decoder_.decode(message)};
    const auto [position, is_new] = positions.emplace(weight.name, owner.weights.size());
    (is_new ? owner.weights.emplace_back() : owner.weights[position->second]) = weight;
  }
  for (const ValueInfoProto& value : owner.value_infos) {
    const auto position = positions.find(value.name);
    if (position != positions.end() && value.metadata.contains(trainable_key))
      owner.weights[position->second].trains = value.metadata.at(trainable_key) == "true";
  }
}

UniqueNames::UniqueNames(const GraphProto& main) {
  for (const ValueInfoProto& input : main.inputs) repeats_.emplace(input.name, 0);
  for (const Weight& weight : main.weights) repeats_.emplace(weight.name, 0);
  for (const NodeProto& node : main.nodes) {
    for (const std::string_view output : node.outputs) repeats_.emplace(output, 0);
  }
}

std::string UniqueNames::operator()(std::string_view wanted) {
  std::string name(wanted);
  while (!repeats_.emplace(name, 0).second)
    name = fmt::format("{}.{}", wanted, ++repeats_[std::string(wanted)]);
  return name;
}

std::unordered_map<std::string_view, std::size_t> count_uses(const GraphProto& graph) {
  std::unordered_map<std::string_view, std::size_t> uses;
  for_each_graph(graph, [&](const GraphProto& each) {
    for (const ValueInfoProto& output : each.outputs) ++uses[output.name];
    for (const NodeProto& node : each.nodes) {
      for (const std::string_view input : node.inputs) ++uses[input];
    }
  });
  return uses;
}

}  // namespace engine::detail::onnx
