#include "io/onnx/importer.hpp"

#include "core/scope_exit.hpp"
#include "engine/graph/control.hpp"
#include "engine/io/inspect.hpp"
#include "engine/ops/debug.hpp"
#include "io/formats.hpp"
#include "io/onnx/labels.hpp"
#include "io/trainable.hpp"
#include "ir/control_ops.hpp"

namespace engine::detail::onnx {
namespace {

constexpr std::pair<const char*, Converters (*)()> families[] = {
    {"attention", attention_converters},
    {"attention, from ONNX Runtime", fused_attention_converters},
    {"classical models", classical_converters},
    {"classical preprocessing", encoder_converters},
    {"control flow", control_converters},
    {"elementwise", elementwise_converters},
    {"fused layers, from ONNX Runtime", fused_layer_converters},
    {"indexing", indexing_converters},
    {"losses", loss_converters},
    {"normalisation", normalization_converters},
    {"packing", packing_converters},
    {"products", product_converters},
    {"quantisation", quantization_converters},
    {"quantisation, from ONNX Runtime", quantized_layer_converters},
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

/// The operators that move numbers of a packed format. Any other that takes them converts them.
bool keeps_element_type(std::string_view op_type) {
  return std::ranges::count(std::array{"Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape",
                                       "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"},
                            op_type) > 0;
}

bool encodes_text(const NodeProto& node) {
  return std::ranges::count(std::array{"CategoryMapper", "LabelEncoder", "OneHotEncoder", "Shape"},
                            node.op_type) > 0;
}

bool moves_text(const NodeProto& node) {
  return keeps_element_type(node.op_type) || node.op_type == "Where" || node.op_type == "GatherElements" ||
         node.op_type == "ArrayFeatureExtractor";
}

/// Splitting into cases may multiply the work, but only so far.
std::size_t step_budget(const ModelProto& model) { return 16 * model.graph.nodes.size() + 20'000; }

}  // namespace

const Converters& converters() {
  static const Converters all = [] {
    Converters table;
    for (const auto& [name, family] : families) table.merge(family());
    return table;
  }();
  return all;
}

Importer::Importer(Model& model, const LoadOptions& options)
    : model_(model), options_(options), frames_{{model.opset}}, cases_(tracer_, step_budget(model)) {}

Ir Importer::run(const std::vector<Port>& inputs) {
  const GraphProto& graph = model_.graph;
  std::unordered_map<std::string_view, std::int64_t> codes;
  for (const ValueInfoProto& input : graph.inputs) codes[input.name] = input.type.element_type.value_or(0);
  Labels texts;
  for (const Port& input : inputs) {
    const Tensor tensor = tracer_.input(input.name, input.type);
    const std::int64_t code = codes.at(input.name);
    if (code == string_code && !texts) texts = known_texts(model_);
    if (code == string_code && texts->empty())
      unsupported("a string input, '{}', that no encoder reads", input.name);
    if (code == string_code) labels_.insert(labels_entry(input.name, *texts));
    define(input.name, code == string_code ? Item(tensor, texts) : Item(tensor, element_type(code).format));
  }
  input_symbols_ = tracer_.ir().fresh_symbols;
  define_weights(graph);
  const Items results = convert_nodes(graph);
  // An output that is listed twice keeps both its places.
  std::optional<UniqueNames> unique;
  std::set<std::string_view> listed;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::string_view name = graph.outputs[i].name;
    if (results[i].sequence || results[i].is_present.defined())
      unsupported("a sequence or optional as the output '{}' of the model", name);
    const bool is_repeated = !listed.insert(name).second;
    if (is_repeated && !unique) unique.emplace(graph);
    if (results[i].labels) labels_.insert(labels_entry(std::string(name), *results[i].labels));
    tracer_.output(is_repeated ? (*unique)(name) : std::string(name), results[i].tensor);
  }
  Ir ir = tracer_.finish();
  for (const std::string& weight : folder_.built_in()) declared_trainable_[weight] = false;
  freeze_buffers(ir, Numbers::among_weights, declared_trainable_);
  return ir;
}

void Importer::note_assumptions(Provenance& provenance) const {
  for (const auto& [text, size] : assumed_zero_) provenance.assumed_zero.push_back(size);
  for (const auto& [key, value] : labels_) provenance.metadata[key] = value;
  provenance.built_in_weights = folder_.built_in();
}

Decoded Importer::densified(std::string_view message) {
  const SparseTensorProto sparse = parse_sparse_tensor(message);
  const Decoded& stored = model_.decoded(sparse.values);
  const Tensor values = stored.value();
  const Tensor indices = model_.decoded(sparse.indices).value();
  if (stored.format != nullptr) unsupported("a sparse tensor of {}", stored.format->name);
  const Tensor empty = zeros(Ints(sparse.sizes), values.dtype());
  return {stored.name, indices.rank() == 1
                           ? reshape(scatter_elements(flatten(empty), indices, values), empty.shape())
                           : scatter_nd(empty, indices, values)};
}

void Importer::define_weights(const GraphProto& graph) {
  const auto& scope = frames_.back().scopes.back();
  for (const Weight& weight : graph.weights) {
    if (scope.contains(weight.name)) continue;  // it is the default of an input that is given
    tracer_.name(weight.label, weight.tensor);
    define(weight.name, weight);
    if (weight.trains) declared_trainable_[weight.label] = *weight.trains;
  }
  for (const std::string_view message : graph.sparse_initializers) {
    const Decoded dense = densified(message);
    if (!scope.contains(dense.name)) define(dense.name, dense.tensor);
  }
}

Items Importer::in_own_scope(const std::function<Items()>& convert) {
  frames_.back().scopes.emplace_back();
  const ScopeExit close([this] { frames_.back().scopes.pop_back(); });
  return convert();
}

Items Importer::convert_nodes(const GraphProto& graph) {
  if (cases_.depth() >= max_nesting)
    fail<FileError>("functions and subgraphs nest deeper than {}", max_nesting);
  const auto step = [&](std::size_t i) {
    const NodeProto& node = graph.nodes[i];
    const std::string_view name = node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
    with_context([&] { convert_node(node); },
                 [&] { return fmt::format("{} node '{}'", node.op_type, name); });
  };
  const auto results = [&] {
    Items items;
    for (const ValueInfoProto& output : graph.outputs) {
      if (!items.emplace_back(lookup(output.name)).is_given())
        fail<FileError>("a subgraph returns an input that was left out");
    }
    return items;
  };
  return cases_.run({graph.nodes.size(), step, results, std::bind_front(&Importer::in_own_scope, this)});
}

Items Importer::convert_subgraph(const GraphProto& graph, const Items& arguments) {
  if (arguments.size() > graph.inputs.size())
    fail<FileError>("a subgraph with {} inputs is given {}", graph.inputs.size(), arguments.size());
  return in_own_scope([&] {
    for (std::size_t i = 0; i < arguments.size(); ++i) define(graph.inputs[i].name, arguments[i]);
    define_weights(graph);
    return convert_nodes(graph);
  });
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
  if (const auto own = options_.converters.find(converter_name(node)); own != options_.converters.end())
    return convert_by_host(call, own->second);
  if (const FunctionProto* function = model_.function_for(node)) return convert_function(*function, call);
  const bool has_text = std::ranges::any_of(inputs, [](const Item& input) { return bool(input.labels); });
  if (has_text && node.op_type == "Cast" && call.integer("to", 0) == string_code) return inputs;
  if (has_text && !moves_text(node) && !encodes_text(node)) unsupported("this operator on text");
  const Labels labels = has_text && moves_text(node) ? unify_labels(call.inputs_) : nullptr;
  try {
    Items outputs = converters().at(converter_name(node))(call).items;
    if (!inputs.empty() && keeps_element_type(node.op_type)) {
      for (Item& output : outputs) output.format = inputs[0].format;
    }
    for (Item& output : outputs) output.labels = labels ? labels : output.labels;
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
  if (cases_.steps() > max_values)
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
    if (tensor.defined()) name_value(node.outputs[i], tensor);
  }
}

void Importer::define(std::string_view name, const Item& item) {
  if (!frames_.back().scopes.back().emplace(name, item).second)
    fail<FileError>("the name '{}' is defined twice", name);
}

void Importer::name_value(std::string_view name, const Tensor& tensor) {
  const bool is_main = cases_.depth() == 1;
  if (is_main && !cases_.is_split()) tracer_.alias(std::string(name), tensor);
  // In a case a value is fetched by its label, so one that cannot take it gets a stand-in, which is dead
  // code.
  const bool needs_stand_in =
      is_main && cases_.is_split() &&
      (!tensor.is_traced() || !tracer_.ir().values[tracer_.id_of(tensor)].name.empty());
  const Tensor labelled = needs_stand_in ? apply_one(builtin(op::barrier), {tensor}) : tensor;
  if (labelled.is_traced()) tracer_.label(std::string(name), labelled);
}

void Importer::freeze(const Tensor& weight) {
  tracer_.ir().values[tracer_.id_of(weight)].is_frozen = !weight.is_traced();
}

Item Importer::lookup(std::string_view name) const {
  const auto& scopes = frames_.back().scopes;
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (const auto found = scope->find(name); found != scope->end()) return found->second;
  }
  fail<FileError>("'{}' is not an input, an initializer or the output of a node that can run first", name);
}

Tensor Importer::pin(std::string_view name, const Tensor& tensor) {
  const Strings& names = tracer_.ir().input_names;
  const auto found =
      std::ranges::find(names, tensor.is_traced() ? tracer_.ir().values[tracer_.id_of(tensor)].name : "");
  if (found == names.end()) unsupported("a rank, axis or mode that is computed from data ('{}')", name);
  Tensor value = options_.input_value(*found, found - names.begin());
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

}  // namespace engine::detail::onnx

std::map<std::string, std::vector<std::string>> engine::onnx_operators() {
  std::map<std::string, std::vector<std::string>> all;
  for (const auto& [family, converters] : detail::onnx::families) {
    for (const auto& [name, converter] : converters()) all[family].emplace_back(name);
  }
  return all;
}
