// Writes the graph after function values are removed, with each branch as a switch over functions that are
// used once. So a file holds only what a person could have written, and nothing of the passes.
#include <set>
#include <unordered_map>

#include "io/formats.hpp"
#include "io/json/values.hpp"
#include "ir/control_ops.hpp"
#include "ir/ir_text.hpp"
#include "runtime/pipeline.hpp"
#include "trace/provenance.hpp"

namespace engine::detail {
namespace {

/// One item per line, between the two characters of `brackets`.
std::string lines(const Strings& items, std::string_view brackets, std::size_t indent) {
  if (items.empty()) return std::string(brackets);
  const std::string margin = fmt::format("\n{:{}}", "", indent);
  return fmt::format("{}{}  {}{}{}", brackets[0], margin, fmt::join(items, fmt::format(",{}  ", margin)),
                     margin, brackets[1]);
}

std::string node_text(std::string_view op, const Strings& inputs, const Strings& outputs,
                      const Strings& attributes = {}) {
  std::string text =
      fmt::format(R"({{"op": "{}", "inputs": [{}], "outputs": [{}])", op, join(inputs), join(outputs));
  if (!attributes.empty()) text += fmt::format(R"(, "attributes": {{{}}})", join(attributes));
  return text += '}';
}

/// A member of the document that is an object, unless that would be empty.
template <class Map, class Write>
void add_object(Strings& members, std::string_view key, const Map& map, const Write& write) {
  Strings items;
  for (const auto& [name, value] : map)
    items.push_back(fmt::format("{}: {}", json_string(name), write(value)));
  if (!items.empty()) members.push_back(fmt::format("\"{}\": {}", key, lines(items, "{}", 2)));
}

class GraphWriter {
 public:
  GraphWriter(const Graph& graph, bool embed_weights)
      : ir_(as_stored(GraphAccess::ir(without_hints(graph)))),
        provenance_(provenance_of(graph)),
        embed_weights_(embed_weights) {
    for_each_node(ir_.main, [&](const Node& node) { node.attributes.collect_symbols(used_symbols_); });
  }

  GraphDocument write() {
    Body main{1};
    Strings inputs;
    for (const ValueId input : ir_.main.parameters) {
      Shape shape = ir_.type(input).shape;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (!shape[axis].symbol().starts_with('_')) continue;
        name_size(main, std::string(shape[axis].symbol()), input, axis);
        shape[axis] = -1;
      }
      inputs.push_back(fmt::format(R"({{"name": {}, "dtype": "{}", "shape": {}}})", name(input),
                                   ir_.type(input).dtype, shape.has_rank() ? write_shape(shape) : "null"));
    }
    write_nodes(main, ir_.main);
    Strings outputs;
    for (std::size_t i = 0; i < ir_.output_names.size(); ++i) {
      const std::string port = json_string(ir_.output_names[i]);
      const std::string& value = name(ir_.main.results[i]);
      outputs.push_back(port == value ? port : fmt::format(R"({{"name": {}, "value": {}}})", port, value));
    }
    Strings members{fmt::format("\"version\": {}", graph_format_version),
                    "\"inputs\": " + lines(inputs, "[]", 2),
                    "\"constants\": " + lines(constants_, "{}", 2),
                    "\"frozen\": " + lines(frozen_, "[]", 2),
                    "\"functions\": " + lines(main.functions, "{}", 2),
                    "\"nodes\": " + lines(main.nodes, "[]", 2),
                    "\"outputs\": " + lines(outputs, "[]", 2)};
    add_object(members, "axis_names", provenance_.axis_names,
               [](const Strings& axes) { return fmt::format("[{}]", join(axes, json_string)); });
    add_object(members, "metadata", provenance_.metadata, json_string);
    add_object(members, "properties", provenance_.properties, json_string);
    document_.text = lines(members, "{}", 0) + "\n";
    return std::move(document_);
  }

 private:
  struct Body {
    std::size_t depth;
    Strings functions{};
    Strings nodes{};
  };

  /// A name that starts with '%' is only a label; the reader does not keep it.
  std::string unused_name(std::string wanted = {}) {
    while (wanted.empty() || !taken_.insert(wanted).second) wanted = fmt::format("%{}", next_label_++);
    return wanted;
  }

  std::string add_constant(const std::string& wanted, const Tensor& tensor) {
    const std::string chosen = unused_name(wanted);
    if (embed_weights_ || (wanted.empty() && tensor.count() <= 8)) {
      constants_.push_back(fmt::format("{}: {}", json_string(chosen), write_tensor(tensor)));
    } else {
      document_.tensors[chosen] = tensor;
    }
    return json_string(chosen);
  }

  /// As JSON text.
  const std::string& name(ValueId value) {
    std::string& text = names_[value];
    const ValueInfo& info = ir_.values[value];
    if (!text.empty()) return text;
    text = info.constant.defined() ? add_constant(info.name, info.constant)
                                   : json_string(unused_name(info.name));
    if (info.is_frozen && !text.starts_with("\"%")) frozen_.push_back(text);
    return text;
  }

  Strings names(const ValueIds& values) {
    Strings all;
    for (const ValueId value : values) all.push_back(name(value));
    return all;
  }

  void name_size(Body& body, const std::string& symbol, ValueId value, std::size_t axis) {
    if (!used_symbols_.contains(symbol)) return;
    body.nodes.push_back(node_text("size_of", {name(value)}, {},
                                   {fmt::format(R"("axis": {}, "symbol": "{}")", axis, symbol)}));
  }

  std::string write_function(Body& outer, const Block& block,
                             const std::vector<LateSize>& parameter_sizes = {}) {
    Body body{outer.depth + 2};
    const std::string parameters = join(names(block.parameters));
    for (const LateSize& size : parameter_sizes)
      name_size(body, size.symbol, block.parameters[size.output], size.axis);
    write_nodes(body, block);
    const std::size_t indent = 2 * body.depth;
    Strings members{fmt::format("\"parameters\": [{}]", parameters)};
    if (!body.functions.empty()) members.push_back("\"functions\": " + lines(body.functions, "{}", indent));
    members.push_back("\"nodes\": " + lines(body.nodes, "[]", indent));
    members.push_back(fmt::format("\"results\": [{}]", join(names(block.results))));
    std::string label = json_string(unused_name());
    outer.functions.push_back(fmt::format("{}: {}", label, lines(members, "{}", indent - 2)));
    return label;
  }

  void write_nodes(Body& body, const Block& block) {
    for (const Node& node : block.nodes) {
      if (node.is(op::assign)) {
        fail<UnsupportedError>(
            "a graph that changes {} in place cannot be saved; {}", value_text(ir_, node.inputs[0]),
            ir_.values[node.inputs[0]].constant.defined() ? "trace a cell with set_train(false)"
                                                          : "return the new value instead");
      }
      if (node.is(op::merge)) fail<UnsupportedError>("a second derivative of a loop cannot be saved");
      if (node.is(op::barrier)) {
        names_[node.outputs[0]] = name(node.inputs[0]);
        continue;
      }
      const std::vector<LateSize> sizes = late_sizes(ir_, node);
      if (node.is(op::branch)) {
        write_branch(body, node);
      } else if (node.is(op::while_loop)) {
        Strings inputs = names(node.inputs);
        inputs.insert(inputs.begin(), {write_function(body, node.blocks[0], sizes),
                                       write_function(body, node.blocks[1], sizes)});
        body.nodes.push_back(node_text("while_loop", inputs, names(node.outputs)));
      } else if (node.is(op::uninitialized)) {
        const TensorType& type = ir_.type(node.outputs[0]);
        body.nodes.push_back(node_text("broadcast_to", {add_constant({}, read_number(0, type.dtype))},
                                       names(node.outputs), {"\"shape\": " + write_shape(type.shape)}));
      } else {
        write_operator(body, node);
      }
      for (const LateSize& size : sizes) name_size(body, size.symbol, node.outputs[size.output], size.axis);
    }
  }

  void write_branch(Body& body, const Node& node) {
    Strings inputs = names(node.inputs);
    for (const Block& arm : node.blocks) inputs.push_back(write_function(body, arm));
    const bool is_switch = ir_.type(node.inputs[0]).dtype == DType::boolean;
    if (is_switch) std::swap(inputs[1], inputs[2]);  // the arm for true comes first
    const std::string chosen = json_string(unused_name());
    body.nodes.push_back(node_text(is_switch ? "switch" : "switch_layer", inputs, {chosen}));
    body.nodes.push_back(node_text("call", {chosen}, names(node.outputs)));
  }

  void write_operator(Body& body, const Node& node) {
    Strings attributes;
    for (const AttributeSpec& spec : node.op->attributes) {
      const std::string value = write_attribute(*node.attributes.find(spec.name));
      if (spec.required || value != write_attribute(spec.value))
        attributes.push_back(fmt::format("{}: {}", json_string(spec.name), value));
    }
    const Strings inputs = names(node.inputs);
    body.nodes.push_back(node_text(node.op->name, inputs, names(node.outputs), attributes));
  }

  Ir ir_;
  const Provenance& provenance_;
  bool embed_weights_;
  std::set<std::string> used_symbols_;
  std::unordered_map<ValueId, std::string> names_;
  std::set<std::string> taken_;
  std::size_t next_label_ = 0;
  Strings constants_;
  Strings frozen_;
  GraphDocument document_;
};

}  // namespace

GraphDocument write_graph_json(const Graph& graph, bool embed_weights) {
  return GraphWriter(graph, embed_weights).write();
}

}  // namespace engine::detail
