#include "io/onnx/pytorch.hpp"

#include <set>
#include <span>
#include <unordered_set>

#include "core/tensor_detail.hpp"
#include "core/text.hpp"

namespace engine::detail::onnx {
namespace {

using Text = std::string_view;

Text entry(const StringMap& metadata, Text key) { return metadata.contains(key) ? metadata.at(key) : Text(); }

std::vector<Text> split_at(Text text, char separator) {
  std::vector<Text> parts;
  for (std::size_t end = 0; (end = text.find(separator)) != Text::npos; text.remove_prefix(end + 1))
    parts.push_back(text.substr(0, end));
  parts.push_back(text);
  return parts;
}

/// What stands between single quotes.
std::vector<Text> quoted_in(Text text) {
  const std::vector<Text> parts = split_at(text, '\'');
  std::vector<Text> quoted;
  for (std::size_t i = 1; i + 1 < parts.size(); i += 2) quoted.push_back(parts[i]);
  return quoted;
}

/// The floating weights, by their position.
std::unordered_map<Text, std::size_t> floats_of(const GraphProto& graph) {
  std::unordered_map<Text, std::size_t> positions;
  for (std::size_t i = 0; i < graph.weights.size(); ++i) {
    if (is_floating(graph.weights[i].tensor.dtype())) positions[graph.weights[i].name] = i;
  }
  return positions;
}

/// Another weight in the same memory.
Weight twin_of(const Weight& weight, Text name) {
  const Tensor same = view_of(weight.tensor, weight.tensor.shape(), weight.tensor.strides());
  return {{name, same, weight.format, weight.sizes}, weight.trains};
}

// ---- The TorchScript exporter, which puts an Identity in the place of each repeated weight

/// A node's name starts with its module's path, which gains `_1`, `_2` and so on in further calls.
std::string without_call_numbers(Text path) {
  std::string plain;
  for (const Text module : split_at(path, '/')) {
    const std::size_t last = module.find_last_not_of("0123456789");
    const bool is_numbered = last != Text::npos && last + 1 < module.size() && module[last] == '_';
    plain.append(is_numbered ? module.substr(0, last) : module).append("/");
  }
  return plain;
}

void separate_identities(GraphProto& graph) {
  std::unordered_map<Text, std::size_t> floats = floats_of(graph);
  std::erase_if(floats, [&](const auto& weight) { return graph.weights[weight.second].trains.has_value(); });
  std::unordered_map<Text, std::size_t> other_uses = count_uses(graph);
  std::unordered_map<Text, NodeProto*> identities;  // of weights, by their output
  for (NodeProto& node : graph.nodes) {
    if (node.op_type == "Identity" && is_default_domain(node.domain) && node.inputs.size() == 1 &&
        node.outputs.size() == 1 && !node.outputs[0].empty() && floats.contains(node.inputs[0])) {
      identities[node.outputs[0]] = &node;
      --other_uses[node.inputs[0]];
    }
  }
  for (const ValueInfoProto& output : graph.outputs) identities.erase(output.name);
  // An Identity through which alone a weight is read only renames it.
  std::erase_if(identities,
                [&](const auto& identity) { return other_uses[identity.second->inputs[0]] == 0; });
  if (identities.empty()) return;

  // A module that is called twice has its transposed weight twice, and those two are one parameter.
  std::map<std::pair<Text, std::string>, Text> by_module;
  for (const NodeProto& node : graph.nodes) {
    if (!node.name.starts_with('/') || node.op_type == "Identity") continue;
    const Text path = node.name.substr(0, node.name.rfind('/'));
    for (const Text input : node.inputs) {
      const auto identity = identities.find(input);
      const Text stored = identity == identities.end() ? input : identity->second->inputs[0];
      if (!floats.contains(stored)) continue;
      const auto first_call = by_module.find({stored, without_call_numbers(path)});
      if (first_call != by_module.end() && first_call->first.second != fmt::format("{}/", path) &&
          first_call->second != input && identity != identities.end() && input.starts_with("onnx::")) {
        identity->second->inputs[0] = first_call->second;
        identities.erase(identity);
      }
      by_module.emplace(std::pair(stored, fmt::format("{}/", path)), input);
    }
  }
  std::erase_if(graph.nodes, [&](const NodeProto& node) {
    if (node.op_type != "Identity" || node.outputs.size() != 1 || !identities.contains(node.outputs[0]))
      return false;
    const auto stored = node.inputs.size() == 1 ? floats.find(node.inputs[0]) : floats.end();
    if (stored != floats.end())
      graph.weights.push_back(twin_of(graph.weights[stored->second], node.outputs[0]));
    return stored != floats.end();
  });
}

// ---- The dynamo exporter, which leaves only metadata

class ExportedProgram {
 public:
  explicit ExportedProgram(Model& model) : model_(model), graph_(model.graph), floats_(floats_of(graph_)) {
    read_signature();
    std::unordered_map<Text, StringMap> metadata;
    for (const ValueInfoProto& value : graph_.value_infos) metadata[value.name] = value.metadata;
    for (const auto& [name, position] : floats_) read_origin(graph_.weights[position], metadata[name]);
  }

  /// Each call of the program became a run of nodes, which all quote it.
  void separate_weights() {
    if (arguments_.empty()) return;
    const auto call_of = [](const NodeProto& node) { return entry(node.metadata, "pkg.torch.onnx.fx_node"); };
    for (auto first = graph_.nodes.begin(); first != graph_.nodes.end();) {
      const Text call = call_of(*first);
      const auto end =
          std::find_if(first, graph_.nodes.end(), [&](const auto& node) { return call_of(node) != call; });
      if (!call.empty()) find_stand_ins({first, end}, stored_arguments(call));
      first = end;
    }
    UniqueNames unique(graph_);
    std::map<std::pair<Text, std::string>, Text> twins;
    for (const auto& [input, role, wanted] : stand_ins_) {
      Text& name = twins[{*input, role}];
      // Nothing else may read it, as when a batch norm has been folded into a convolution.
      if (name.empty() && claimed_.insert(*input).second) name = *input;
      if (name.empty()) {
        name = model_.keep(unique(wanted.path));
        graph_.weights.push_back(twin_of(graph_.weights[floats_.at(*input)], name));
        graph_.weights.back().trains = wanted.is_parameter;
      }
      *input = name;
    }
  }

 private:
  /// A parameter, buffer or constant of the program.
  struct Stored {
    Text path;
    bool is_parameter;
  };

  /// A node's input that should be another weight, which is the same for all with this role.
  struct StandIn {
    Text* input;
    std::string role;
    Stored wanted;
  };

  /// It has lines such as `p_fc_weight: PARAMETER target='fc.weight'`.
  void read_signature() {
    for (const Text line :
         split_at(entry(graph_.metadata, "pkg.torch.export.ExportedProgram.graph_signature"), '\n')) {
      const std::vector<Text> paths = quoted_in(line);
      const std::size_t colon = line.find(": ");
      if (paths.size() != 1 || colon == Text::npos) continue;
      const bool is_parameter = line.substr(colon).starts_with(": PARAMETER");
      arguments_[line.substr(0, colon)] = {paths[0], is_parameter};
      is_parameter_.emplace(paths[0], is_parameter);
    }
  }

  void read_origin(Weight& weight, const StringMap& metadata) {
    std::vector<Text> sources = quoted_in(entry(metadata, "pkg.onnxscript.optimizer.folded_from"));
    const bool is_folded = !sources.empty();
    sources.push_back(weight.name);
    std::erase_if(sources, [&](Text source) { return !is_parameter_.contains(source); });
    if (const Text kind = entry(metadata, "pkg.torch.export.graph_signature.InputSpec.kind"); !kind.empty()) {
      weight.trains = kind == "PARAMETER";
    } else if (!arguments_.empty() && (is_folded || !sources.empty() || weight.tensor.rank() == 0)) {
      weight.trains = std::ranges::any_of(sources, [&](Text source) { return is_parameter_.at(source); });
    }
    if (!sources.empty()) sources_[weight.name] = {sources.begin(), sources.end()};
  }

  std::vector<Stored> stored_arguments(Text call) const {
    std::vector<Stored> stored;
    for (const Text rest : split_at(call, '%')) {
      const auto found = arguments_.find({rest.begin(), std::ranges::find_if_not(rest, is_word_character)});
      if (found != arguments_.end()) stored.push_back(found->second);
    }
    return stored;
  }

  /// A weight that comes from none of the call's arguments stands in for one that no weight comes from.
  void find_stand_ins(std::span<NodeProto> nodes, const std::vector<Stored>& arguments) {
    std::vector<Stored> missing = arguments;
    std::vector<Text*> others;
    for (NodeProto& node : nodes) {
      std::unordered_set<Text> seen;
      for (Text& input : node.inputs) {
        const auto sources = sources_.find(input);
        if (sources == sources_.end()) continue;
        const auto is_source = [&](const Stored& argument) {
          return sources->second.contains(argument.path);
        };
        if (seen.insert(input).second && std::ranges::any_of(arguments, is_source)) {
          claimed_.insert(input);
        } else {
          others.push_back(&input);
        }
        std::erase_if(missing, is_source);
      }
    }
    const bool are_paired = missing.size() == others.size();
    for (std::size_t i = 0; i < others.size(); ++i) {
      const Text name = *others[i];
      // A folded weight may be transposed, and must not pass for a parameter.
      const bool is_unfolded = is_parameter_.contains(name);
      if (are_paired) {
        stand_ins_.push_back({others[i],
                              std::string(missing[i].path),
                              {is_unfolded ? missing[i].path : name, missing[i].is_parameter}});
      } else if (!missing.empty()) {
        stand_ins_.push_back({others[i],
                              fmt::format("{} {}", i, join(missing, std::mem_fn(&Stored::path))),
                              {name, std::ranges::any_of(missing, &Stored::is_parameter)}});
      } else if (arguments.empty() && is_unfolded && graph_.weights[floats_.at(name)].tensor.rank() == 0) {
        stand_ins_.push_back({others[i], "a number of the formula", {name, false}});
      }
    }
  }

  Model& model_;
  GraphProto& graph_;
  std::unordered_map<Text, std::size_t> floats_;
  std::unordered_map<Text, Stored> arguments_;        // by their name in the program
  std::unordered_map<Text, bool> is_parameter_;       // by their path
  std::unordered_map<Text, std::set<Text>> sources_;  // by weight, the paths that it was made from
  std::unordered_set<Text> claimed_;                  // the weights that some node reads as themselves
  std::vector<StandIn> stand_ins_;
};

}  // namespace

void restore_parameters(Model& model) {
  ExportedProgram(model).separate_weights();
  separate_identities(model.graph);
}

}  // namespace engine::detail::onnx
