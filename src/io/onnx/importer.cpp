#include "io/onnx/importer.hpp"

#include "core/protobuf.hpp"
#include "core/scope_exit.hpp"
#include "core/symbols.hpp"
#include "core/text.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "io/formats.hpp"

namespace engine::detail {
namespace onnx {
namespace {

const Converters& converters() {
  static const Converters all = [] {
    Converters table;
    for (const auto family : {elementwise_converters, layer_converters, reduction_converters,
                              shape_converters, source_converters}) {
      table.merge(family());
    }
    return table;
  }();
  return all;
}

void find_missing_operators(const GraphProto& graph, std::set<std::string>& missing) {
  for (const NodeProto& node : graph.nodes) {
    if (!is_default_domain(node.domain)) {
      missing.insert(fmt::format("{}.{}", node.domain, node.op_type));
    } else if (!converters().contains(node.op_type)) {
      missing.emplace(node.op_type);
    }
    for (const AttributeProto& attribute : node.attributes) {
      for (const GraphProto& nested : attribute.graphs) find_missing_operators(nested, missing);
    }
  }
}

}  // namespace

Importer::Importer(const std::filesystem::path& path, const LoadOptions& options)
    : options_(options), decoder_(path), model_(parse_model(decoder_.bytes())) {}

Graph Importer::run() {
  const GraphProto& graph = model_.graph;
  std::set<std::string> missing;
  find_missing_operators(graph, missing);
  if (!missing.empty()) fail<UnsupportedError>("unsupported operators: {}", join(missing));
  if (model_.opset == 0) fail<FileError>("the model names no opset; it may be cut short");

  read_initializers(graph);
  for (const ValueInfoProto& input : graph.inputs) {
    // Older exporters list the weights among the inputs too.
    if (scopes_[0].contains(input.name)) continue;
    with_context([&] { declare_input(input); }, [&] { return fmt::format("input '{}'", input.name); });
  }
  const Tensors results = convert_nodes(graph);
  for (std::size_t i = 0; i < results.size(); ++i)
    tracer_.output(std::string(graph.outputs[i].name), results[i]);
  return GraphAccess::make(tracer_.finish());
}

void Importer::declare_input(const ValueInfoProto& input) {
  if (!input.element_type) unsupported("a sequence, map, optional or sparse input");
  const std::string name(input.name);
  TensorType type{dtype_from_code(*input.element_type), {}};
  if (input.shape) {
    for (const auto& [size, symbol] : *input.shape)
      type.shape.push_back(size >= 0 ? Dim(size) : symbol_for(symbol));
  } else {
    const Tensor known = ask_for_input(name, tracer_.ir().input_names.size());
    type.shape = known.defined() ? Shape(known.rank(), -1) : Shape::unranked();
  }
  scopes_[0][input.name] = tracer_.input(name, type);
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

void Importer::read_initializers(const GraphProto& graph) {
  if (graph.has_sparse_initializers) unsupported("a sparse initializer");
  for (const std::string_view message : graph.initializers) {
    const auto [name, tensor] = decoder_.decode(message);
    define(name, tensor, true);
  }
}

Tensors Importer::convert_nodes(const GraphProto& graph) {
  for (const NodeProto& node : graph.nodes) {
    with_context([&] { convert_node(node); },
                 [&] {
                   return fmt::format(
                       "{} node '{}'", node.op_type,
                       node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
                 });
  }
  Tensors results;
  for (const ValueInfoProto& output : graph.outputs) results.push_back(lookup(output.name));
  return results;
}

Tensors Importer::convert_subgraph(const GraphProto& graph) {
  scopes_.emplace_back();
  const ScopeExit close([this] { scopes_.pop_back(); });
  read_initializers(graph);
  return convert_nodes(graph);
}

void Importer::convert_node(const NodeProto& node) {
  Tensors inputs;
  for (const std::string_view name : node.inputs) inputs.push_back(name.empty() ? Tensor() : lookup(name));
  const std::size_t first_new = tracer_.open_nodes().size();
  Call call(*this, node, std::move(inputs));
  const Tensors outputs = converters().at(node.op_type)(call).tensors;
  call.require_all_attributes_consumed();
  for (const Node& recorded : std::span(tracer_.open_nodes()).subspan(first_new)) folder_.observe(recorded);

  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= outputs.size()) unsupported("its output {}", i);
    define(node.outputs[i], folder_.folded(outputs[i]));
  }
}

void Importer::define(std::string_view name, const Tensor& tensor, bool is_weight) {
  if (!scopes_.back().emplace(name, tensor).second) fail<FileError>("the name '{}' is defined twice", name);
  // Values inside subgraphs cannot be fetched, and siblings may give their weights the same names.
  std::string unique(name);
  if (scopes_.size() > 1 && !is_weight) return;
  while (tracer_.ir().named_values.contains(unique)) unique += fmt::format(".{}", tracer_.ir().values.size());
  if (is_weight || tensor.is_traced()) {
    tracer_.name(unique, tensor);
    // Exporters store the numbers in a formula as initializers too.
    if (is_weight && tensor.rank() == 0) freeze(tensor);
  } else {
    tracer_.alias(unique, tensor);
  }
}

void Importer::freeze(const Tensor& weight) {
  tracer_.ir().values[tracer_.id_of(weight)].is_frozen = !weight.is_traced();
}

Tensor Importer::lookup(std::string_view name) const {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->find(name); found != scope->end()) return found->second;
  }
  fail<FileError>("'{}' is not an input, an initializer or the output of an earlier node", name);
}

Tensor Importer::ask_for_input(const std::string& name, std::size_t position) const {
  const RecorderScope eager(nullptr);
  return options_.input_value ? options_.input_value(name, position) : Tensor();
}

Tensor Importer::pin_input(std::string_view name, const Tensor& input) {
  const Strings& names = tracer_.ir().input_names;
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) unsupported("a shape, axis or count that is computed from data ('{}')", name);
  Tensor value = ask_for_input(*found, found - names.begin());
  if (!value.defined()) {
    fail<UnsupportedError>(
        "the value of the input '{}' is needed to build the graph; give it with -i, or through "
        "LoadOptions::input_value",
        name);
  }
  if (value.dtype() != input.dtype())
    fail<TypeError>("input '{}': expected {}, got {}; the dtype differs", name, input.type(), value.type());
  ensure(input == value,
         fmt::format("the input '{}' must keep the value that it had when the model was loaded", name));
  return value;
}

}  // namespace onnx

Graph read_onnx(const std::filesystem::path& path, const LoadOptions& options) {
  return parse_protobuf("an ONNX model", [&] { return onnx::Importer(path, options).run(); });
}

}  // namespace engine::detail
