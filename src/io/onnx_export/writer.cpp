#include "io/onnx_export/writer.hpp"

#include "core/fail.hpp"
#include "core/symbols.hpp"
#include "core/tensor_detail.hpp"
#include "io/bytes.hpp"
#include "io/external_data.hpp"
#include "io/formats.hpp"
#include "io/onnx/proto.hpp"
#include "ir/control_ops.hpp"
#include "ir/stacks.hpp"
#include "runtime/pipeline.hpp"
#include "trace/provenance.hpp"

namespace engine::detail {
namespace onnx_export {
namespace {

/// Protobuf ends at 2 GiB.
constexpr std::int64_t max_embedded_bytes = 1900 << 20;

std::int64_t ir_version_of(std::int64_t opset) {
  return std::map<std::int64_t, std::int64_t>{{20, 9}, {21, 10}, {22, 10}, {26, 13}}.at(opset);
}

/// If this part of a loop's state is a stack, the dtype of what is on it. It becomes an ONNX sequence.
std::optional<DType> stacked_dtype(const Ir& ir, const Node& loop, std::size_t state) {
  for (const Node& node : loop.blocks[1].nodes) {
    if (node.inputs.empty() || node.inputs[0] != loop.blocks[1].parameters[state]) continue;
    if (node.is(op::push)) return ir.type(node.inputs[1]).dtype;
    if (node.is(op::pop)) return ir.type(node.outputs[1]).dtype;
  }
  return std::nullopt;
}

void require_exportable(const Ir& ir) {
  std::set<std::string> missing;
  for_each_node(ir.main, [&](const Node& node) {
    if (!node.is(op::branch) && !node.is(op::while_loop) && !node.is(op::measure) &&
        !exporters().contains(node.op->id))
      missing.insert(node.op->name);
  });
  if (missing.contains(builtin(op::assign).name))
    fail<UnsupportedError>(
        "a graph that changes a tensor in place cannot be saved; trace a cell with set_train(false)");
  if (!missing.empty()) fail<UnsupportedError>("ONNX has nothing for these operators: {}", join(missing));
}

}  // namespace

Writer::Writer(const Ir& ir, const Graph& source) : ir_(ir), source_(source) {
  for (const Strings* ports : {&ir.input_names, &ir.output_names})
    taken_.insert(ports->begin(), ports->end());
  for_each_node(ir.main, [&](const Node& node) {
    for (const ValueId output : node.outputs) producers_[output] = &node;
  });
}

// ---- Values

const Node* Writer::producer(ValueId value, op::Id id) const {
  const auto found = producers_.find(value);
  return found != producers_.end() && found->second->is(id) ? found->second : nullptr;
}

Name Writer::unused_name(Name wanted) {
  for (std::size_t number = taken_.size(); wanted.empty() || !taken_.insert(wanted).second; ++number)
    wanted = fmt::format("v{}", number);
  return wanted;
}

Name Writer::name_of(ValueId value) {
  Name& name = names_[value];
  if (!name.empty()) return name;
  const ValueInfo& info = ir_.values[value];
  if (info.name.empty()) return name = constant(info.constant);
  return name = initializer(info.name, info.constant, !info.is_frozen);
}

Name Writer::initializer(const Name& wanted, const Tensor& tensor, bool trains) {
  Name name = unused_name(wanted);
  initializers_.emplace_back(tensor_header(name, onnx::code_of(tensor.dtype()), tensor.shape()), tensor);
  if (is_floating(tensor.dtype()))
    weight_infos_.add(
        13, value_info(name, tensor.type()).add(4, entry(onnx::trainable_key, trains ? "true" : "false")));
  return name;
}

Name Writer::packed(ValueId bytes, const PackedFormat& format, const Shape& shape) {
  Name name = unused_name(ir_.values[bytes].name);
  initializers_.emplace_back(tensor_header(name, onnx::code_of(format), shape), ir_.values[bytes].constant);
  return name;
}

/// A Constant node, since an initializer would become a weight to train.
Name Writer::constant(const Tensor& tensor) {
  const Tensor dense = dense_on_cpu(tensor);
  if (dense.count() > 1 << 20) return initializer({}, dense, false);
  Name& name = constants_[fmt::format("{}{}", dense.type(), bytes_of(dense))];
  if (!name.empty()) return name;
  name = unused_name();
  const Message value =
      Message()
          .add(1, "value")
          .add(20, 4)
          .add(5, tensor_header({}, onnx::code_of(dense.dtype()), dense.shape()).add(9, bytes_of(dense)));
  constant_nodes_.add(1, Message().add(2, name).add(4, "Constant").add(5, value));
  return name;
}

Name Writer::integers(const Ints& values) {
  return constant(Tensor::from(std::span<const std::int64_t>(values), {values.size()}));
}

Name Writer::zeros(const TensorType& type) {
  return add("Expand", {constant(cast_on_cpu(Tensor::scalar(0), type.dtype)), sizes(type.shape)});
}

Name Writer::sizes(const Shape& shape) {
  if (shape.is_static()) return integers(shape.sizes());
  Names parts;
  for (const Dim& dim : shape) parts.push_back(size(dim));
  return parts.size() == 1 ? parts[0] : add("Concat", parts, {{"axis", 0}});
}

Name Writer::size(const Dim& dim) {
  if (dim.is_static()) return integers({dim.value()});
  const std::string text = to_string(dim);
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->sizes.find(text); found != scope->sizes.end()) return found->second;
  }
  if (const auto found = input_axes_.find(text); found != input_axes_.end())
    return bind_size(text, found->second.first, found->second.second);
  if (!dim.symbol().empty())
    fail<UnsupportedError>("the size '{}' is used outside the branch that finds it", dim);

  using enum DimOperation::Kind;
  const auto [kind, operands] = take_apart(dim);
  Name a = size(operands[0]);
  for (const Dim& operand : std::span(operands).subspan(1)) {
    const Name b = size(operand);
    if (kind == quotient && !operands[0].is_nonnegative())
      a = add("Sub", {a, add("Mod", {a, b})});  // Div rounds towards zero
    // A real broadcast, which shape inference understands as one.
    a = kind == broadcast
            ? add("Shape", {add("Expand", {add("Expand", {constant(Tensor::scalar(false)), a}), b})})
            : add(kind == sum        ? "Add"
                  : kind == product  ? "Mul"
                  : kind == quotient ? "Div"
                  : kind == min      ? "Min"
                                     : "Max",
                  {a, b});
  }
  return scopes_.back().sizes[text] = a;
}

Name Writer::bind_size(std::string_view symbol, const Name& tensor, std::size_t axis) {
  return scopes_.back().sizes[std::string(symbol)] =
             add("Shape", {tensor}, {{"start", axis}, {"end", axis + 1}});
}

/// `values` are the node's outputs or, for a loop, its state.
void Writer::bind(const Node& node, const ValueIds& values, const Names& names) {
  for (std::size_t i = 0; i < values.size(); ++i) names_[values[i]] = names[i];
  for (const LateSize& late : late_sizes(ir_, node)) bind_size(late.symbol, names[late.output], late.axis);
}

// ---- Nodes

void Writer::write_node(std::string_view op, const Names& inputs, const Names& outputs,
                        const NodeAttributes& attributes, std::string_view mark) {
  Message node;
  for (const Name& input : inputs) node.add(1, input);
  for (const Name& output : outputs) node.add(2, output);
  node.add(4, op);
  for (const Message& attribute : attributes) node.add(5, attribute);
  if (!mark.empty()) node.add(9, entry(mark, "true"));
  scopes_.back().graph.add(1, node);
}

Names Writer::add(std::string_view op, const Names& inputs, const NodeAttributes& attributes,
                  std::size_t outputs) {
  Names names;
  while (names.size() < outputs) names.push_back(unused_name());
  write_node(op, inputs, names, attributes);
  return names;
}

Names Writer::write_block(const Block& block) {
  for (const Node& node : block.nodes) {
    if (node.is(op::measure)) {
      const Name all = add("Reshape", {name_of(node.inputs[0]), size(-1)});
      for (const LateSize& late : late_sizes(ir_, node))
        scopes_.back().sizes[late.symbol] = add("Gather", {all, size(late.output)});
    } else {
      bind(node, node.outputs,
           with_context([&] { return write_operator(node); }, [&] { return node.op->name; }));
    }
  }
  Names results;
  for (const ValueId result : block.results) results.push_back(name_of(result));
  return results;
}

Names Writer::write_operator(const Node& node) {
  if (node.is(op::branch)) return write_branch(node);
  return node.is(op::while_loop) ? write_loop(node) : exporters().at(node.op->id)({*this, node});
}

// ---- Control flow

Message Writer::subgraph(const std::function<void()>& write) {
  scopes_.emplace_back().graph.add(2, unused_name());
  write();
  Message graph = std::move(scopes_.back().graph);
  scopes_.pop_back();
  return graph;
}

/// A subgraph's output must come from one of its own nodes.
void Writer::add_result(const Name& value, DType dtype, bool is_sequence) {
  const Name result = add("Identity", {value});
  scopes_.back().graph.add(12, value_info(result, {dtype, Shape::unranked()}, {}, is_sequence));
}

/// A binary search by If.
Names Writer::write_arms(const Node& branch, const Name& index, std::size_t first, std::size_t end) {
  if (end - first == 1) return write_block(branch.blocks[first]);
  const auto half = [&](std::size_t from, std::size_t to) {
    return subgraph([&] {
      const Names results = write_arms(branch, index, from, to);
      for (std::size_t i = 0; i < results.size(); ++i)
        add_result(results[i], ir_.type(branch.outputs[i]).dtype);
      if (results.empty())
        add_result(size(0), DType::int64);  // its arms only check, but an If needs an output
    });
  };
  const std::size_t middle = (first + end) / 2;
  const bool is_bool = ir_.type(branch.inputs[0]).dtype == DType::boolean;
  const Name is_upper = is_bool ? index : add("GreaterOrEqual", {index, size(middle)});
  Names results =
      add("If", {is_upper}, {{"then_branch", half(middle, end)}, {"else_branch", half(first, middle)}},
          std::max<std::size_t>(branch.outputs.size(), 1));
  results.resize(branch.outputs.size());
  return results;
}

Names Writer::write_branch(const Node& node) {
  Name index = name_of(node.inputs[0]);
  if (ir_.type(node.inputs[0]).dtype != DType::boolean) {
    // Gather counts a negative index from the end, and refuses one out of range.
    Ints arms;
    while (arms.size() < node.blocks.size()) arms.push_back(std::ssize(arms));
    index = add("Gather", {integers(arms), index});
  }
  return write_arms(node, index, 0, node.blocks.size());
}

/// ONNX's body computes the next condition, so the condition is written before the loop and in it.
Names Writer::write_loop(const Node& node) {
  if (node.outputs.empty()) return {};  // a Loop needs one
  const auto goes_on = [&](const Names& state) {
    bind(node, node.blocks[0].parameters, state);
    return add("Reshape", {cast(write_block(node.blocks[0])[0], DType::boolean), integers({})});
  };
  std::vector<std::optional<DType>> stacked;
  Names inputs;
  for (const ValueId input : node.inputs) {
    const std::optional<DType> dtype = stacked.emplace_back(stacked_dtype(ir_, node, stacked.size()));
    inputs.push_back(dtype && ir_.values[input].constant.defined()
                         ? add("SequenceEmpty", {}, {{"dtype", *dtype}})
                         : name_of(input));
  }
  const auto dtype_of = [&](std::size_t i) { return stacked[i].value_or(ir_.type(node.outputs[i]).dtype); };
  // The sizes of one state must not be taken for those of the next.
  const auto in_own_sizes = [&](const auto& write) {
    const auto outer = scopes_.back().sizes;
    auto result = write();
    scopes_.back().sizes = outer;
    return result;
  };
  const Name starts = in_own_sizes([&] { return goes_on(inputs); });
  const Message body = subgraph([&] {
    for (const DType dtype : {DType::int64, DType::boolean})
      scopes_.back().graph.add(11, value_info(unused_name(), {dtype, {}}));
    Names state;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Shape shape = stacked[i] ? Shape::unranked() : ir_.type(node.outputs[i]).shape;
      scopes_.back().graph.add(11, value_info(state.emplace_back(unused_name()), {dtype_of(i), shape}, {},
                                              stacked[i].has_value()));
    }
    const Names next = in_own_sizes([&] {
      bind(node, node.blocks[1].parameters, state);
      return write_block(node.blocks[1]);
    });
    add_result(goes_on(next), DType::boolean);
    for (std::size_t i = 0; i < next.size(); ++i) add_result(next[i], dtype_of(i), stacked[i].has_value());
  });
  inputs.insert(inputs.begin(), {"", starts});
  return add("Loop", inputs, {{"body", body}}, node.outputs.size());
}

// ---- The model

/// An axis has the name that it was read with, or else that of its symbol.
Message Writer::ports(std::uint32_t field, const std::vector<Port>& all) {
  const AxisNames& read = provenance_of(source_).axis_names;
  Message message;
  for (const auto& [port, type] : all) {
    const auto found = read.find(port);
    Strings names = found != read.end() && found->second.size() == type.shape.size()
                        ? found->second
                        : Strings(type.shape.size());
    for (std::size_t axis = 0; axis < names.size(); ++axis) {
      const std::string symbol(type.shape[axis].symbol());
      if (symbol.empty() || symbol[0] == '_') continue;
      const std::string& known =
          axis_names_.try_emplace(symbol, names[axis].empty() ? symbol : names[axis]).first->second;
      if (names[axis].empty()) names[axis] = known;
    }
    message.add(field, value_info(port, type, names));
  }
  return message;
}

Message Writer::main_graph() {
  Message& graph = scopes_[0].graph.add(2, "main");
  for (std::size_t i = 0; i < ir_.input_names.size(); ++i) {
    const Name& name = names_[ir_.main.parameters[i]] = ir_.input_names[i];
    const Shape& shape = ir_.type(ir_.main.parameters[i]).shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!shape[axis].symbol().empty())
        input_axes_.try_emplace(std::string(shape[axis].symbol()), name, axis);
    }
  }
  const Names results = write_block(ir_.main);
  const std::set<std::string_view> inputs(ir_.input_names.begin(), ir_.input_names.end());
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Name& name = ir_.output_names[i];
    if (results[i] == name) continue;
    if (inputs.contains(name))
      fail<UnsupportedError>("in ONNX an input and an output cannot both be named '{}'", name);
    write_node("Identity", {results[i]}, {name});
  }
  graph.bytes += ports(11, source_.inputs()).bytes;
  graph.bytes += ports(12, source_.outputs()).bytes;
  return {constant_nodes_.bytes + graph.bytes + weight_infos_.bytes};
}

Message Writer::model(const Message& graph) const {
  Message message;
  message.add(1, ir_version_of(opset_)).add(2, "engine");
  const Provenance& provenance = provenance_of(source_);
  for (const auto& [key, text] : provenance.properties) {
    if (key == "domain") message.add(4, text);
    if (key == "model_version") message.add(5, std::int64_t{std::strtoll(text.c_str(), nullptr, 10)});
    if (key == "doc_string") message.add(6, text);
  }
  message.add(7, graph).add(8, Message().add(2, opset_));
  for (const auto& [key, text] : provenance.metadata) message.add(14, entry(key, text));
  return message;
}

void Writer::save(const std::filesystem::path& path) {
  const Message nodes = main_graph();
  std::int64_t total = std::ssize(nodes.bytes);
  for (const auto& [header, tensor] : initializers_) total += byte_size(tensor.type());
  const auto is_external = [&](const Tensor& tensor) {
    return total > max_embedded_bytes && byte_size(tensor.type()) >= 1024;
  };
  const auto encode = [&](const std::string& location) {
    Message graph = nodes;
    std::int64_t offset = 0;
    for (auto [header, tensor] : initializers_) {
      if (!is_external(tensor)) {
        graph.add(5, header.add(9, bytes_of(dense_on_cpu(tensor))));
        continue;
      }
      header.add(13, entry("location", location))
          .add(13, entry("offset", fmt::to_string(offset)))
          .add(13, entry("length", fmt::to_string(byte_size(tensor.type()))));
      offset += byte_size(tensor.type());
      graph.add(5, header.add(14, 1));
    }
    return model(graph).bytes;
  };
  Tensors external;
  for (const auto& [header, tensor] : initializers_) {
    if (is_external(tensor)) external.push_back(tensor);
  }
  if (!external.empty()) return save_with_external_data(path, external, encode);
  AtomicFile file(path);
  file.write(encode(""));
  file.commit();
}

}  // namespace onnx_export

void write_onnx(const std::filesystem::path& path, const Graph& graph) {
  Ir ir = as_stored(GraphAccess::ir(without_hints(graph)));
  onnx_export::lower_for_onnx(ir);
  onnx_export::require_exportable(ir);
  onnx_export::Writer(ir, graph).save(path);
}

}  // namespace engine::detail
