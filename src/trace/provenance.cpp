#include "trace/provenance.hpp"

#include "core/fail.hpp"
#include "core/symbols.hpp"
#include "core/text.hpp"
#include "ir/control_ops.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail {
namespace {

/// What exporters write for "any size".
bool is_placeholder(std::string_view name) {
  return name == "-1" || name == "None" || std::ranges::none_of(name, [](char c) {
           return is_word_character(c) || static_cast<unsigned char>(c) > 127;
         });
}

/// Turns any text into a symbol that no other text has.
class SymbolNames {
 public:
  void reserve(const Dim& size) { size.collect_symbols(taken_); }

  Dim operator()(std::string text) {
    std::ranges::replace_if(text, std::not_fn(is_word_character), '_');
    if (text[0] == '_' || is_digit(text[0])) text.insert(0, 1, 'n');
    std::string symbol = text;
    while (!taken_.insert(symbol).second) symbol = fmt::format("{}_{}", text, ++repeats_[text] + 1);
    return make_symbol(symbol);
  }

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
};

/// Calls `visit(declared, given)` for each axis. False, at once, if it says so or the ranks differ.
template <class Visit>
bool all_axes(const Ir& ir, std::span<const TensorType> inputs, const Visit& visit) {
  if (inputs.size() != ir.main.parameters.size()) return false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& declared = ir.type(ir.main.parameters[i]).shape;
    if (declared.has_rank() && !std::ranges::equal(declared, inputs[i].shape, visit)) return false;
  }
  return true;
}

/// Axes keep a common symbol where they came with a common size, so that one graph serves many sizes. An
/// empty axis is fixed, since the further guesses are about those.
std::vector<Port> regrouped(const Graph& graph, std::span<const TensorType> inputs) {
  std::vector<Port> ports = graph.inputs();
  SymbolNames fresh;
  std::map<std::pair<std::string, std::string>, Dim> groups;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    Shape& shape = ports[i].type.shape = declarable(ports[i].type).shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Dim& given = inputs[i].shape[axis];
      if (given == 0 && !provenance_of(graph).assumed_zero.empty()) shape[axis] = 0;
      if (shape[axis].is_static()) continue;
      const auto [group, is_new] = groups.try_emplace({to_string(shape[axis]), to_string(given)});
      if (is_new) group->second = fresh(group->first.first);
      shape[axis] = group->second;
    }
  }
  return ports;
}

std::size_t count_measures(const Graph& graph) {
  std::size_t count = 0;
  for_each_node(GraphAccess::ir(graph).main,
                [&](const Node& node) { count += node.is(op::measure) ? 1 : 0; });
  return count;
}

/// With what has been done to the graph since it was read.
Graph read_again(const Graph& graph, const std::vector<Port>& inputs) {
  const RecorderScope eager(nullptr);
  const Ir& old = GraphAccess::ir(graph);
  const Graph fresh = provenance_of(graph).read_again(inputs);
  const auto added = old.output_names.begin() + std::ssize(GraphAccess::ir(fresh).output_names);
  Ir ir = GraphAccess::ir(fresh.with_outputs({added, old.output_names.end()}));
  for (ValueInfo& value : ir.values) {
    const auto found = value.constant.defined() ? old.named_values.find(value.name) : old.named_values.end();
    if (found != old.named_values.end() && old.values[found->second].constant.defined())
      value = old.values[found->second];
  }
  Provenance provenance = provenance_of(graph);
  provenance.optional_inputs = fresh.optional_inputs();
  provenance.built_in_weights = provenance_of(fresh).built_in_weights;
  provenance.assumed_zero = provenance_of(fresh).assumed_zero;
  return with_provenance(std::move(ir), std::move(provenance));
}

}  // namespace

const Provenance& provenance_of(const Graph& graph) {
  static const auto* const none = new Provenance;
  const std::shared_ptr<const Provenance>& own = GraphAccess::ir(graph).provenance;
  return own ? *own : *none;
}

Graph with_provenance(Ir ir, Provenance provenance) {
  ir.provenance = std::make_shared<const Provenance>(std::move(provenance));
  return GraphAccess::make(std::move(ir));
}

bool apply_axis_names(std::vector<Port>& inputs, const AxisNames& names) {
  SymbolNames fresh;
  for (const Port& input : inputs) {
    for (const Dim& size : input.type.shape) fresh.reserve(size);
  }
  std::map<std::string_view, Dim> symbols;
  bool is_any_shared = false;
  for (auto& [input, type] : inputs) {
    const auto found = names.find(input);
    if (found == names.end()) continue;
    if (found->second.size() != type.shape.size())
      fail<FileError>("the input '{}' has {} axes, and names for {}", input, type.shape.size(),
                      found->second.size());
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
      const std::string& name = found->second[axis];
      if (type.shape[axis] != -1 || is_placeholder(name)) continue;
      const auto [symbol, is_new] = symbols.try_emplace(name);
      if (is_new) symbol->second = fresh(name);
      is_any_shared = is_any_shared || !is_new;
      type.shape[axis] = symbol->second;
    }
  }
  return is_any_shared;
}

bool suits(const Graph& graph, std::span<const TensorType> inputs) {
  Bindings sizes;
  const auto agrees = [&](const Dim& declared, const Dim& given) {
    if (declared.symbol().empty()) return !differ(declared, given);
    return !differ(sizes.emplace(declared.symbol(), given).first->second, given);
  };
  if (!all_axes(GraphAccess::ir(graph), inputs, agrees)) return false;
  try {
    return std::ranges::none_of(provenance_of(graph).assumed_zero,
                                [&](const Dim& size) { return differ(size.substitute(sizes), 0); });
  } catch (const ValueError&) {
    return false;  // such as a division by an empty axis
  }
}

bool needs_refitting(const Graph& graph, std::span<const TensorType> inputs) {
  const auto is_allowed = [](const Dim& declared, const Dim& given) { return !differ(declared, given); };
  return provenance_of(graph).read_again && all_axes(GraphAccess::ir(graph), inputs, is_allowed) &&
         !suits(graph, inputs);
}

Graph refitted(const Graph& graph, std::span<const TensorType> inputs) {
  std::vector<Port> ports = regrouped(graph, inputs);
  Graph regrouped_graph = read_again(graph, ports);
  if (suits(regrouped_graph, inputs)) return regrouped_graph;
  for (std::size_t i = 0; i < ports.size(); ++i) ports[i].type.shape = declarable(inputs[i]).shape;
  return read_again(graph, ports);  // fixed sizes leave nothing to guess
}

Graph without_hints(const Graph& graph) {
  if (!provenance_of(graph).read_again) return graph;
  std::vector<Port> ports = graph.inputs();
  std::set<std::string> symbols;
  bool is_any_shared = false;
  for (Port& port : ports) {
    for (Dim& size : port.type.shape) {
      if (size.is_static()) continue;
      is_any_shared = !symbols.insert(to_string(size)).second || is_any_shared;
      size = -1;
    }
  }
  if (!is_any_shared) return graph;
  // Where shape arithmetic folds only with the hints, they become requirements.
  try {
    const Graph general = read_again(graph, ports);
    return count_measures(general) > count_measures(graph) ? graph : general;
  } catch (const Error&) {
    return graph;
  }
}

}  // namespace detail

using namespace detail;

std::vector<Port> Graph::optional_inputs() const { return provenance_of(*this).optional_inputs; }

Graph Graph::with_inputs(const std::vector<std::string>& names) const {
  if (names.empty()) return *this;
  std::vector<Port> ports = inputs();
  for (Port& port : ports) port.type = declarable(port.type);
  std::map<std::string_view, const Port*> optional;
  for (const Port& port : provenance_of(*this).optional_inputs) optional[port.name] = &port;
  for (const std::string& name : names) {
    const auto found = optional.find(name);
    if (found == optional.end()) fail("the graph has no optional input named '{}'", name);
    ports.push_back(*found->second);
  }
  return read_again(*this, ports);
}

std::map<std::string, std::string> Graph::metadata() const { return provenance_of(*this).metadata; }

Graph Graph::with_metadata(std::map<std::string, std::string> metadata) const {
  Provenance provenance = provenance_of(*this);
  provenance.metadata = std::move(metadata);
  return with_provenance(*ir_, std::move(provenance));
}

}  // namespace engine
