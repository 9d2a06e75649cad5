#include "io/mindspore/importer.hpp"

#include "core/scope_exit.hpp"
#include "core/symbols.hpp"
#include "core/text.hpp"
#include "engine/ops/elementwise.hpp"
#include "io/formats.hpp"
#include "io/trainable.hpp"

namespace engine::detail {
namespace mindir {
namespace {

constexpr std::size_t max_call_depth = 512;

const Converters& converters() {
  static const Converters all = [] {
    Converters table;
    for (const auto family : {elementwise_converters, indexing_converters, layer_converters,
                              python_converters, reduction_converters, shape_converters, window_converters}) {
      table.merge(family());
    }
    return table;
  }();
  return all;
}

void require_known_operators(const ModelProto& model) {
  std::set<std::string_view> missing;
  const auto search = [&](const GraphProto& graph) {
    for (const NodeProto& node : graph.nodes) {
      if (node.primitive && !converters().contains(node.primitive->op_type))
        missing.insert(node.primitive->op_type);
    }
  };
  search(model.main);
  for (const auto& [name, function] : model.functions) search(function);
  if (!missing.empty()) fail<UnsupportedError>("unsupported operators: {}", join(missing));
}

/// Without the graph's name in front.
std::string short_name(std::string_view name) { return std::string(name.substr(name.find(':') + 1)); }

/// MindSpore's own inference settles the dtype, and guards against an operator that we misread.
Tensor conform(const Tensor& result, const TensorType& declared) {
  const Shape& shape = result.shape();
  if (shape.size() == declared.shape.size()) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (declared.shape[axis].value() >= 0 && differ(shape[axis], declared.shape[axis]))
        fail<FileError>("the file gives the result the shape {}, but its inputs give {}", declared.shape,
                        shape);
    }
  }
  return cast(result, declared.dtype);
}

}  // namespace

Graph Importer::run() {
  require_known_operators(model_);
  for (const auto& [name, weight] : model_.weights) {
    tracer_.name(short_name(name), weight);
    updates_.protect(weight);
  }
  Items inputs;
  for (const InputProto& input : model_.main.inputs) {
    with_context([&] { inputs.emplace_back(declare_input(input)); },
                 [&] { return fmt::format("input '{}'", short_name(input.name)); });
  }
  Tensors outputs;
  declare_outputs(updates_.current(call(Closure{&model_.main, Items()}, inputs, nullptr)), outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    tracer_.output(outputs.size() == 1 ? "output" : fmt::format("output{}", i), outputs[i]);
  Ir ir = tracer_.finish();
  freeze_buffers(ir, Numbers::apart_from_weights);
  return GraphAccess::make(std::move(ir));
}

Tensor Importer::declare_input(const InputProto& input) {
  if (!input.type) unsupported("an input that is not a tensor or a number");
  const std::string name = short_name(input.name);
  const bool can_name_symbols =
      !name.empty() && name[0] != '_' && !is_digit(name[0]) && std::ranges::all_of(name, is_word_character);
  TensorType type = *input.type;
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
    if (type.shape[axis] == -1 && can_name_symbols)
      type.shape[axis] = make_symbol(fmt::format("{}_{}", name, axis));
  }
  return tracer_.input(name, type);
}

void Importer::declare_outputs(const Item& result, Tensors& outputs) {
  if (result.is<Never>()) fail("the model raises an exception, or loops for ever, whatever its inputs are");
  if (result.is<Tuple>()) {
    for (const Item& item : result.items()) declare_outputs(item, outputs);
  } else if (!result.is<None>()) {
    outputs.push_back(result.tensor());
  }
}

Item Importer::recall(const Item& item) {
  if (const auto* tensor = item.get_if<Tensor>()) {
    const auto found = elements_.find(tracer_.id_of(*tensor));
    return found != elements_.end() ? tuple_of(found->second) : item;
  }
  return item;
}

Item Importer::lookup(Frame& frame, std::string_view name) {
  if (const auto found = frame.find(name); found != frame.end()) return updates_.current(found->second);
  if (model_.constants.contains(name)) {
    // Each call has its own handle of a tensor, which it may change in place.
    const Item& constant = model_.constants.at(name);
    return frame[name] = constant.is<Tensor>() ? new_handle(constant.tensor()) : constant;
  }
  if (model_.weights.contains(name)) return model_.weights.at(name);
  const GraphProto* function = model_.function_named(name);
  if (function == nullptr)
    fail<FileError>("'{}' is not an input, a weight, a function or an earlier node", name);
  Items captured;
  for (const std::string_view outer : call_graph_.captures(*function)) {
    if (!frame.contains(outer)) fail<FileError>("'{}' captures '{}' before that is computed", name, outer);
    captured.push_back(frame.at(outer));
  }
  Item closure = Closure{function, captured};
  budget_.spend_on(closure);
  return closure;
}

Item Importer::run_body(const Closure& closure, const Loop* loop) {
  const GraphProto& function = *closure.function;
  const std::set<std::string_view>& captures = call_graph_.captures(function);
  const Items& arguments = closure.bound.items();
  if (arguments.size() != captures.size() + function.inputs.size()) {
    fail<FileError>("the function '{}' takes {} arguments, but is given {}", function.name,
                    function.inputs.size(), arguments.size() - captures.size());
  }
  if (depth_ == max_call_depth) fail("calls nest deeper than {}", max_call_depth);
  ++depth_;
  const ScopeExit leave([this] { --depth_; });

  Frame frame;
  for (const std::string_view name : captures) frame.emplace(name, arguments[frame.size()]);
  for (const InputProto& input : function.inputs) frame.emplace(input.name, arguments[frame.size()]);
  for (const NodeProto& node : function.nodes) {
    const Item& result = frame[node.output] =
        run_node(node, frame, &node == call_graph_.tail(function) ? loop : nullptr);
    if (result.is<Never>()) return result;
  }
  Item output = lookup(frame, function.output);
  budget_.spend_on(output);
  return output;
}

Item Importer::run_node(const NodeProto& node, Frame& frame, const Loop* loop) {
  budget_.spend(1);
  Items inputs;
  // UpdateState names tensors without reading them, even ones that have been overwritten.
  if (!node.primitive || node.primitive->op_type != "UpdateState") {
    for (const std::string_view name : node.inputs)
      budget_.spend_on(inputs.emplace_back(lookup(frame, name)));
  }
  if (!node.primitive) return call(lookup(frame, node.callee), inputs, loop);

  const auto convert = [&]() -> Item {
    Call call(*this, *node.primitive, std::move(inputs));
    const Item result = converters().at(node.primitive->op_type)(call);
    call.require_all_consumed();
    budget_.spend_on(result);
    return node.type && result.is<Tensor>() ? conform(result.tensor(), *node.type) : result;
  };
  return with_context(convert, [&] {
    return fmt::format("{} node '{}'", node.primitive->op_type,
                       node.scope.empty() ? node.output : node.scope);
  });
}

}  // namespace mindir

Graph read_mindir(const std::filesystem::path& path, const LoadOptions& /*options*/) {
  return mindir::Importer(path).run();
}

}  // namespace engine::detail
