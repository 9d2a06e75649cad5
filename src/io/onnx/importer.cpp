#include "io/onnx/importer.hpp"

#include "core/protobuf.hpp"
#include "core/scope_exit.hpp"
#include "core/symbols.hpp"
#include "core/text.hpp"
#include "engine/graph/control.hpp"
#include "engine/io/inspect.hpp"
#include "engine/ops/debug.hpp"
#include "io/formats.hpp"

namespace engine::detail {
namespace onnx {
namespace {

constexpr std::pair<const char*, Converters (*)()> families[] = {
    {"attention", attention_converters},
    {"control flow", control_converters},
    {"elementwise", elementwise_converters},
    {"indexing", indexing_converters},
    {"losses", loss_converters},
    {"normalisation", normalization_converters},
    {"products", product_converters},
    {"quantisation", quantization_converters},
    {"recurrent", recurrent_converters},
    {"reductions", reduction_converters},
    {"resampling", resampling_converters},
    {"selection", selection_converters},
    {"sequences and optionals", sequence_converters},
    {"shapes", shape_converters},
    {"signals", signal_converters},
    {"constants and chance", source_converters},
    {"convolution and pooling", window_converters},
};

const Converters& converters() {
  static const Converters all = [] {
    Converters table;
    for (const auto& [name, family] : families) table.merge(family());
    return table;
  }();
  return all;
}

}  // namespace

Importer::Importer(const std::filesystem::path& path, const LoadOptions& options)
    : options_(options), decoder_(path), model_(parse_model(decoder_.bytes())), frames_{{model_.opset}} {}

Graph Importer::run() {
  const GraphProto& graph = model_.graph;
  std::set<std::string> missing;
  std::vector<const FunctionProto*> called;
  find_missing_operators(graph, missing, called);
  for (std::size_t i = 0; i < called.size(); ++i) find_missing_operators(called[i]->body, missing, called);
  if (!missing.empty()) fail<UnsupportedError>("unsupported operators: {}", join(missing));
  if (model_.opset == 0 && called.empty()) fail<FileError>("the model names no opset; it may be cut short");

  read_initializers(graph);
  for (const ValueInfoProto& input : graph.inputs) {
    // Older exporters list the weights among the inputs too.
    if (frames_[0].scopes[0].contains(input.name)) continue;
    with_context([&] { declare_input(input); }, [&] { return fmt::format("input '{}'", input.name); });
  }
  const Items results = convert_nodes(graph);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].sequence || results[i].is_present.defined())
      unsupported("a sequence or optional as the output '{}' of the model", graph.outputs[i].name);
    tracer_.output(std::string(graph.outputs[i].name), results[i].tensor);
  }
  return GraphAccess::make(tracer_.finish());
}

const FunctionProto* Importer::function_for(const NodeProto& node) const {
  const auto found = model_.functions.find({node.domain, node.op_type, node.overload});
  return found == model_.functions.end() ? nullptr : &found->second;
}

void Importer::find_missing_operators(const GraphProto& graph, std::set<std::string>& missing,
                                      std::vector<const FunctionProto*>& called) const {
  for (const NodeProto& node : graph.nodes) {
    if (const FunctionProto* function = function_for(node)) {
      if (std::ranges::count(called, function) == 0) called.push_back(function);
    } else if (!is_default_domain(node.domain)) {
      missing.insert(fmt::format("{}.{}", node.domain, node.op_type));
    } else if (!converters().contains(node.op_type)) {
      missing.emplace(node.op_type);
    }
    for (const AttributeProto& attribute : node.attributes) {
      for (const GraphProto& nested : attribute.graphs) find_missing_operators(nested, missing, called);
    }
  }
}

void Importer::declare_input(const ValueInfoProto& input) {
  if (!input.type.element_type || input.type.is_sequence)
    unsupported("a sequence, map, optional or sparse input");
  const std::string name(input.name);
  TensorType type{dtype_from_code(*input.type.element_type), {}};
  if (input.type.shape) {
    for (const auto& [size, symbol] : *input.type.shape)
      type.shape.push_back(size >= 0 ? Dim(size) : symbol_for(symbol));
  } else {
    const Tensor known = ask_for_input(name, tracer_.ir().input_names.size());
    type.shape = known.defined() ? Shape(known.rank(), -1) : Shape::unranked();
  }
  define(input.name, tracer_.input(name, type));
}

/// ONNX allows any text as the name of a size.
Dim Importer::symbol_for(std::string_view name) {
  if (name.empty() || name == "?" || name == "None") return -1;  // what exporters write for "any size"
  if (!symbols_.contains(name)) {
    std::string symbol(name);
    std::ranges::replace_if(symbol, std::not_fn(is_word_character), '_');
    if (symbol[0] == '_' || is_digit(symbol[0])) symbol.insert(0, 1, 'n');
    while (std::ranges::any_of(symbols_, [&](const auto& entry) { return entry.second == symbol; }))
      symbol += '_';
    symbols_[name] = symbol;
  }
  return make_symbol(symbols_[name]);
}

const Importer::NamedTensor& Importer::decoded(std::string_view message) {
  const auto found = decoded_.find(message.data());
  return found != decoded_.end() ? found->second
                                 : decoded_.emplace(message.data(), decoder_.decode(message)).first->second;
}

Importer::NamedTensor Importer::densified(std::string_view message) {
  const SparseTensorProto sparse = parse_sparse_tensor(message);
  const auto& [name, values] = decoded(sparse.values);
  const Tensor& indices = decoded(sparse.indices).second;
  const Tensor empty = zeros(Ints(sparse.sizes), values.dtype());
  return {name, indices.rank() == 1
                    ? reshape(scatter_elements(flatten(empty), indices, values), empty.shape())
                    : scatter_nd(empty, indices, values)};
}

void Importer::read_initializers(const GraphProto& graph) {
  for (const std::string_view message : graph.initializers) {
    const bool is_new = !decoded_.contains(message.data());
    const auto& [name, tensor] = decoded(message);
    define(name, tensor);
    if (is_new) name_value(name, tensor, true);
  }
  for (const std::string_view message : graph.sparse_initializers) {
    const auto [name, tensor] = densified(message);
    define(name, tensor);
  }
}

Items Importer::convert_nodes(const GraphProto& graph) {
  const ScopeExit leave([this] { --depth_; });
  if (++depth_ > max_nesting) fail<FileError>("functions and subgraphs nest deeper than {}", max_nesting);
  for (const NodeProto& node : graph.nodes) {
    with_context([&] { convert_node(node); },
                 [&] {
                   return fmt::format(
                       "{} node '{}'", node.op_type,
                       node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
                 });
  }
  Items results;
  for (const ValueInfoProto& output : graph.outputs) results.push_back(lookup(output.name));
  return results;
}

Items Importer::convert_subgraph(const GraphProto& graph, const Items& arguments) {
  frames_.back().scopes.emplace_back();
  const ScopeExit close([this] { frames_.back().scopes.pop_back(); });
  if (arguments.size() > graph.inputs.size())
    fail<FileError>("a subgraph with {} inputs is given {}", graph.inputs.size(), arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) define(graph.inputs[i].name, arguments[i]);
  read_initializers(graph);
  Items results = convert_nodes(graph);
  if (!std::ranges::all_of(results, &Item::is_given))
    fail<FileError>("a subgraph returns an input that was left out");
  return results;
}

Items Importer::convert_function(const FunctionProto& function, const Call& call) {
  Frame& frame =
      frames_.emplace_back(Frame{function.opset != 0 ? function.opset : model_.opset, call.attributes_});
  const ScopeExit leave([this] { frames_.pop_back(); });
  for (const AttributeProto& fallback : function.defaults) frame.attributes.emplace(fallback.name, &fallback);
  Items arguments = call.inputs_;
  arguments.resize(std::max(arguments.size(), function.body.inputs.size()));
  return convert_subgraph(function.body, arguments);
}

Items Importer::convert_call(const NodeProto& node, const Items& inputs) {
  Call call(*this, node, inputs);
  if (const FunctionProto* function = function_for(node)) return convert_function(*function, call);
  try {
    Items outputs = converters().at(node.op_type)(call).items;
    call.require_all_attributes_consumed();
    return outputs;
  } catch (const ValueError&) {
    const auto lacks_rank = [](const Item& input) {
      return input.tensor.defined() && !input.tensor.shape().has_rank();
    };
    if (std::ranges::any_of(inputs, lacks_rank))
      unsupported("this operator on an input whose rank depends on data");
    throw;
  }
}

void Importer::convert_node(const NodeProto& node) {
  if (++nodes_converted_ > max_values)
    fail<FileError>("the model has more than {} nodes, with every function inlined", max_values);
  Items inputs;
  for (const std::string_view name : node.inputs) inputs.push_back(name.empty() ? Item() : lookup(name));
  const std::size_t first_new = tracer_.open_nodes().size();
  Items outputs = convert_call(node, inputs);
  for (const Node& recorded : std::span(tracer_.open_nodes()).subspan(first_new)) folder_.observe(recorded);

  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= outputs.size() || !outputs[i].is_given()) unsupported("its output {}", i);
    Tensor& tensor = outputs[i].tensor;
    if (tensor.defined()) tensor = folder_.folded(tensor);
    define(node.outputs[i], outputs[i]);
    if (tensor.defined() && depth_ == 1) name_value(node.outputs[i], tensor, false);
    if (tensor.defined() && depth_ > 1 && tensor.is_traced())
      tracer_.label(std::string(node.outputs[i]), tensor);
  }
}

void Importer::define(std::string_view name, const Item& item) {
  if (!frames_.back().scopes.back().emplace(name, item).second)
    fail<FileError>("the name '{}' is defined twice", name);
}

void Importer::name_value(std::string_view name, const Tensor& tensor, bool is_weight) {
  // Sibling subgraphs may give their weights the same names.
  std::string unique(name);
  while (tracer_.ir().named_values.contains(unique)) unique += fmt::format(".{}", tracer_.ir().values.size());
  if (!is_weight && !tensor.is_traced()) return tracer_.alias(unique, tensor);
  tracer_.name(unique, tensor);
  // Exporters store the numbers in a formula as initializers too.
  if (is_weight && tensor.rank() == 0) freeze(tensor);
}

void Importer::freeze(const Tensor& weight) {
  tracer_.ir().values[tracer_.id_of(weight)].is_frozen = !weight.is_traced();
}

Item Importer::lookup(std::string_view name) const {
  const auto& scopes = frames_.back().scopes;
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (const auto found = scope->find(name); found != scope->end()) return found->second;
  }
  fail<FileError>("'{}' is not an input, an initializer or the output of an earlier node", name);
}

Tensor Importer::ask_for_input(const std::string& name, std::size_t position) const {
  const RecorderScope eager(nullptr);
  return options_.input_value ? options_.input_value(name, position) : Tensor();
}

Tensor Importer::pin(std::string_view name, const Tensor& tensor) {
  const Strings& names = tracer_.ir().input_names;
  const auto found =
      std::ranges::find(names, tensor.is_traced() ? tracer_.ir().values[tracer_.id_of(tensor)].name : "");
  if (found == names.end()) unsupported("a rank, axis or mode that is computed from data ('{}')", name);
  Tensor value = ask_for_input(*found, found - names.begin());
  if (!value.defined()) {
    fail<UnsupportedError>(
        "the value of the input '{}' is needed to build the graph; give it with -i, or through "
        "LoadOptions::input_value",
        *found);
  }
  if (value.dtype() != tensor.dtype())
    fail<TypeError>("input '{}': expected {}, got {}; the dtype differs", *found, tensor.type(),
                    value.type());
  const std::string message =
      fmt::format("the input '{}' must keep the value that it had when the model was loaded", *found);
  if (!tensor.shape().is_static())
    ensure(sizes_as_tensor(tensor.shape()) == sizes_as_tensor(value.shape()), message);
  ensure(tensor == value, message);
  return value;
}

}  // namespace onnx

Graph read_onnx(const std::filesystem::path& path, const LoadOptions& options) {
  return parse_protobuf("an ONNX model", [&] { return onnx::Importer(path, options).run(); });
}

}  // namespace engine::detail

std::map<std::string, std::vector<std::string>> engine::onnx_operators() {
  std::map<std::string, std::vector<std::string>> all;
  for (const auto& [family, converters] : detail::onnx::families) {
    for (const auto& [name, converter] : converters()) all[family].emplace_back(name);
  }
  return all;
}
