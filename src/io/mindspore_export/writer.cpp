#include "io/mindspore_export/writer.hpp"

#include "core/fail.hpp"
#include "core/symbols.hpp"
#include "core/tensor_detail.hpp"
#include "io/formats.hpp"
#include "io/mindspore/codes.hpp"
#include "ir/control_ops.hpp"
#include "runtime/pipeline.hpp"
#include "trace/provenance.hpp"

namespace engine::detail {
namespace mindir_export {
namespace {

using namespace mindir;

/// Protobuf ends at 2 GiB.
constexpr std::size_t max_model_bytes = 2000 << 20;
constexpr const char* main_name = "main";

const DTypeCodes& codes_of(DType dtype) { return *std::ranges::find(dtype_codes, dtype, &DTypeCodes::dtype); }

Message tensor_header(const TensorType& type) {
  Message tensor;
  if (!type.shape.has_rank()) tensor.add(1, -2);
  for (const Dim& size : type.shape) tensor.add(1, size.is_static() ? size.value() : -1);
  return tensor.add(2, codes_of(type.dtype).element);
}

Message tensor_message(const Tensor& tensor) {
  return tensor_header(tensor.type()).add(9, bytes_of(dense_on_cpu(tensor)));
}

Message named(std::string_view name, const Message& literal) {
  return {Message().add(1, name).bytes + literal.bytes};
}

void require_exportable(const Ir& ir) {
  std::set<std::string> missing;
  for_each_node(ir.main, [&](const Node& node) {
    if (!node.is_any({op::branch, op::while_loop, op::measure}) && !exporters().contains(node.op->id))
      missing.insert(node.op->name);
  });
  if (missing.contains(builtin(op::assign).name))
    fail<UnsupportedError>(
        "a graph that changes a tensor in place cannot be saved; trace a cell with set_train(false)");
  if (!missing.empty())
    fail<UnsupportedError>("these operators cannot be written as MindIR: {}", join(missing));
}

}  // namespace

Literal::Literal(bool flag) { add(3, flag ? 1 : 0).add(16, bool_type); }
Literal::Literal(std::int64_t integer) { add(3, integer).add(16, integer_type); }
Literal::Literal(double real) { add_float(2, real).add(16, float_type); }
Literal::Literal(const char* text) { add(5, text).add(16, text_type); }
Literal::Literal(DType dtype) : Literal(codes_of(dtype).operand) {}
Literal::Literal(const Tensor& tensor) { add(12, tensor_message(tensor)).add(16, tensors_type); }

Literal::Literal(const Ints& tuple) {
  for (const std::int64_t each : tuple) add(17, Message().add(10, each).add(16, integer_type));
  add(16, tuple_type);
}

// ---- Nodes and values

Name Writer::call(const Name& callee, const Names& inputs, const Message& more) {
  Name name = fresh("value");
  owners_[name] = open_.back().function;
  functions_[open_.back().function].calls.push_back({name, callee, inputs, more});
  return name;
}

Name Writer::constant(const Message& literal) {
  return call({}, {}, Message().add(5, named("value", literal)));
}

Name Writer::add(std::string_view op, const std::vector<Argument>& inputs, const Options& attributes) {
  Message primitive;
  primitive.add(2, op);
  for (const auto& [key, literal] : attributes) primitive.add(3, named(key, literal));
  primitive.add(5, is_function_primitive(op) ? 2 : 1);
  Name& name = primitive_names_[primitive.bytes];
  if (name.empty()) primitives_.add(12, named(name = fresh(op), primitive));
  Names names;
  for (const Argument& input : inputs) names.push_back(input.literal ? constant(*input.literal) : input.name);
  return call(name, names);
}

Name Writer::name_of(ValueId value) {
  const auto found = names_.find(value);
  return found != names_.end() ? found->second : constant(Literal(ir_.values[value].constant));
}

Name Writer::size(const Dim& dim) {
  if (dim.is_static()) return constant(Literal(dim.value()));
  const std::string text = to_string(dim);
  for (auto scope = open_.rbegin(); scope != open_.rend(); ++scope) {
    if (const auto found = scope->sizes.find(text); found != scope->sizes.end()) return found->second;
  }
  if (!dim.symbol().empty())
    fail<UnsupportedError>("the size '{}' is used outside the branch that finds it", dim);

  using enum DimOperation::Kind;
  const auto [kind, operands] = take_apart(dim);
  Name a = size(operands[0]);
  for (const Dim& operand : std::span(operands).subspan(1)) {
    const Name b = size(operand);
    const char* op = kind == sum        ? "ScalarAdd"
                     : kind == product  ? "ScalarMul"
                     : kind == quotient ? "ScalarFloorDiv"
                     : kind == min      ? "ScalarMin"
                                        : "ScalarMax";
    // 0 against 1 broadcasts to 0.
    a = kind != broadcast ? add(op, {a, b}) : add("ScalarMin", {add(op, {a, b}), add("ScalarMul", {a, b})});
  }
  return open_.back().sizes[text] = a;
}

Name Writer::sizes(const Shape& shape) {
  if (shape.is_static()) return constant(Literal(shape.sizes()));
  std::vector<Argument> parts;
  for (const Dim& dim : shape) parts.emplace_back(size(dim));
  return add("MakeTuple", parts);
}

/// `values` are the node's outputs or, for a loop, its state.
void Writer::bind(const Node& node, const ValueIds& values, const Names& names) {
  for (std::size_t i = 0; i < values.size(); ++i) names_[values[i]] = names[i];
  for (const LateSize& late : late_sizes(ir_, node))
    open_.back().sizes[late.symbol] =
        item(add("Shape", {names[late.output]}), static_cast<std::int64_t>(late.axis));
}

Names Writer::write_block(const Block& block) {
  for (const Node& node : block.nodes) {
    if (!node.is(op::measure)) {
      bind(node, node.outputs,
           with_context([&] { return write_operator(node); }, [&] { return node.op->name; }));
      continue;
    }
    const Name all = add("TensorToTuple", {add("Reshape", {name_of(node.inputs[0]), Ints{-1}})});
    for (const LateSize& late : late_sizes(ir_, node))
      open_.back().sizes[late.symbol] = item(all, static_cast<std::int64_t>(late.output));
  }
  Names results;
  for (const ValueId result : block.results) results.push_back(name_of(result));
  return results;
}

Names Writer::write_operator(const Node& node) {
  if (node.is(op::branch)) return write_branch(node);
  return node.is(op::while_loop) ? write_loop(node) : Names{exporters().at(node.op->id)({*this, node})};
}

// ---- Control flow

Name Writer::function(const Name& name, const Names& parameters, const std::function<Name()>& body) {
  open_.push_back({functions_.size()});
  function_numbers_[name] = functions_.size();
  for (const Name& parameter : parameters) owners_[parameter] = functions_.size();
  Subgraph& written = functions_.emplace_back(Subgraph{name, parameters});
  Name result = body();
  for (const Name& kept : open_.back().kept)
    result = add("Depend", {result, kept}, {{"side_effect_propagate", std::int64_t{1}}});
  written.result = result;
  open_.pop_back();
  return name;
}

/// Even one value is a tuple: MindSpore would replace an arm of one operator by that, and not differentiate
/// it.
Name Writer::pack(const Names& values) {
  return values.empty() ? constant(Literal(Tensor::scalar(false)))
                        : add("MakeTuple", {values.begin(), values.end()});
}

Names Writer::unpack(const Name& packed, std::size_t count) {
  if (count == 0) keep(packed);
  Names values;
  while (values.size() < count) values.push_back(item(packed, std::ssize(values)));
  return values;
}

Name Writer::choose(const Name& condition, const std::function<Name()>& if_true,
                    const std::function<Name()>& if_false) {
  const Name flag = add("Reshape", {add("Cast", {condition, DType::boolean}), Ints{}});
  const Names arms{function(fresh("arm"), {}, if_true), function(fresh("arm"), {}, if_false)};
  for (const std::size_t i : {0, 1}) functions_[function_numbers_.at(arms[i])].other_arm = arms[1 - i];
  const Name chosen = add("Switch", {flag, arms[0], arms[1]});
  function_numbers_[chosen] = function_numbers_.at(arms[0]);
  return call(chosen, {});
}

/// A binary search by Switch. MindSpore has a SwitchLayer too, but cannot differentiate one that it has
/// loaded.
Name Writer::write_arms(const Node& branch, const Name& index, std::size_t first, std::size_t end) {
  if (end - first == 1) return pack(write_block(branch.blocks[first]));
  const std::size_t middle = (first + end) / 2;
  return choose(
      add("GreaterEqual", {index, Tensor::scalar(static_cast<std::int32_t>(middle))}),
      [&] { return write_arms(branch, index, middle, end); },
      [&] { return write_arms(branch, index, first, middle); });
}

Names Writer::write_branch(const Node& node) {
  std::vector<std::int32_t> arms;
  while (arms.size() < node.blocks.size()) arms.push_back(static_cast<std::int32_t>(arms.size()));
  // Gather counts a negative index from the end, and refuses one out of range.
  const Name given = add("Cast", {name_of(node.inputs[0]), DType::int32});
  const Name index =
      add("Gather", {Tensor::from(arms, {arms.size()}), given, std::int64_t{0}, std::int64_t{0}});
  return unpack(write_arms(node, index, 0, node.blocks.size()), node.outputs.size());
}

/// A function that tests its state, and then returns it or calls itself with the next.
Names Writer::write_loop(const Node& node) {
  const Name header = fresh("loop");
  Names initial;
  Names state;
  for (const ValueId input : node.inputs) {
    initial.push_back(name_of(input));
    state.push_back(fresh("state"));
  }
  function(header, state, [&] {
    // Without these MindSpore would unroll a loop whose counter starts as a constant.
    for (const char* flag : {"ignore_value", "is_while_header"}) graph().add(8, named(flag, Literal(true)));
    for (const Block& block : node.blocks) bind(node, block.parameters, state);
    return choose(
        write_block(node.blocks[0])[0], [&] { return call(header, write_block(node.blocks[1])); },
        [&] { return pack(state); });
  });
  return unpack(call(header, initial), node.outputs.size());
}

// ---- The model

Name Writer::write_main() {
  for (std::size_t i = 0; i < ir_.input_names.size(); ++i) {
    const TensorType& type = ir_.type(ir_.main.parameters[i]);
    const Name& name = names_[ir_.main.parameters[i]] = Name(main_name) + ':' + ir_.input_names[i];
    owners_[name] = 0;
    graph().add(5, Message().add(1, name).add(2, tensor_header(type)));
    for (std::int64_t axis = 0; axis < std::ssize(type.shape); ++axis) {
      const std::string symbol(type.shape[axis].symbol());
      if (!symbol.empty() && !open_[0].sizes.contains(symbol))
        open_[0].sizes[symbol] = item(add("Shape", {name}), axis);
    }
  }
  std::set<ValueId> used(ir_.main.results.begin(), ir_.main.results.end());
  for (const Node& each : ir_.main.nodes) for_each_use(each, [&](ValueId value) { used.insert(value); });
  const Name token = constant(Message().add(16, state_token_type));
  std::vector<Argument> loads;
  for (const ValueId value : used) {
    const ValueInfo& info = ir_.values[value];
    if (!info.constant.defined() || info.name.empty()) continue;
    const Name weight = Name(main_name) + ':' + info.name;
    graph().add(3, tensor_message(info.constant).add(7, weight).add(13, info.name));
    loads.emplace_back(names_[value] = add("Load", {weight, token}));
  }
  const Names results = write_block(ir_.main);
  Name result = results.size() == 1 ? results[0] : pack(results);
  if (!loads.empty()) keep(add("UpdateState", {token, add("MakeTuple", loads)}));
  return result;
}

const Writer::Subgraph* Writer::function_named(const Name& name) const {
  const auto found = function_numbers_.find(name);
  return found != function_numbers_.end() ? &functions_[found->second] : nullptr;
}

/// Lambda lifting, since a function that MindSpore has loaded cannot read outer values. They are passed in
/// the call, as it cannot differentiate a Partial.
void Writer::find_captures() {
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (std::size_t i = functions_.size() - 1; i > 0; --i) {
      Subgraph& function = functions_[i];
      const auto need = [&](const Name& value) {
        const auto owner = owners_.find(value);
        if (owner != owners_.end() && owner->second != i) has_grown |= function.captured.insert(value).second;
      };
      const auto need_captured_by = [&](const Name& name) {
        if (const Subgraph* other = function_named(name)) std::ranges::for_each(other->captured, need);
      };
      for (const Call& each : function.calls) {
        need_captured_by(each.callee);
        std::ranges::for_each(each.inputs, need);
      }
      need(function.result);
      need_captured_by(function.other_arm);
    }
  }
}

Message Writer::encoded(const Subgraph& function) const {
  const auto local = [&](const Name& name) {
    return function.captured.contains(name) ? function.name + '/' + name : name;
  };
  Message graph;
  for (const Call& each : function.calls) {
    Message node;
    if (const Subgraph* callee = function_named(each.callee)) {
      for (const Name& value : callee->captured) node.add(1, local(value));
    }
    for (const Name& input : each.inputs) node.add(1, local(input));
    node.add(2, each.result).add(3, each.result);
    node.add(4, each.callee.empty() ? "Constant" : std::string(reference_prefix) + each.callee);
    graph.add(1, node.bytes + each.more.bytes);
  }
  for (const Name& value : function.captured) graph.add(5, Message().add(1, local(value)));
  for (const Name& parameter : function.parameters) graph.add(5, Message().add(1, parameter));
  graph.add(2, function.name).add(6, Message().add(1, local(function.result))).bytes += function.more.bytes;
  return graph;
}

std::string Writer::model() {
  function(main_name, {}, [&] { return write_main(); });
  find_captures();
  Message message;
  message.add(1, "1.1")
      .add(2, "engine")
      .add(5, "2.10.0");  // the last is the MindSpore whose operators these are
  for (const Subgraph& each : functions_) message.add(each.name == main_name ? 7 : 8, encoded(each));
  message.add(10, 1).bytes += primitives_.bytes;
  return std::move(message.add(13, 3).bytes);
}

}  // namespace mindir_export

void write_mindir(const std::filesystem::path& path, const Graph& graph) {
  std::size_t bytes = 0;
  for (const auto& [name, weight] : graph.weights()) bytes += byte_size(weight.type());
  if (bytes > mindir_export::max_model_bytes)
    fail<UnsupportedError>("MindIR is written only for weights of up to 2,000 MiB, and these have {} bytes",
                           bytes);
  Ir ir = as_stored(GraphAccess::ir(without_hints(graph)));
  mindir_export::lower_for_mindir(ir);
  mindir_export::require_exportable(ir);
  AtomicFile file(path);
  file.write(mindir_export::Writer(ir).model());
  file.commit();
}

}  // namespace engine::detail
