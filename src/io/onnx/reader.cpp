// From a file to a graph: its signature, and what it takes to trace it again for other inputs.
#include <mutex>
#include <unordered_set>

#include "io/formats.hpp"
#include "io/onnx/importer.hpp"
#include "io/protobuf/wire.hpp"

namespace engine::detail {
namespace onnx {
namespace {

/// ONNX Runtime can save a model in forms that only it can run.
void refuse_private_forms(const NodeProto& node) {
  if (node.domain == "com.microsoft.nchwc") {
    fail<UnsupportedError>(
        "ONNX Runtime has laid this model out for one kind of CPU (com.microsoft.nchwc); load the original, "
        "or save it with ORT_ENABLE_EXTENDED");
  }
  if (converter_name(node) == "com.microsoft.EPContext")
    fail<UnsupportedError>(
        "this model only wraps code that was compiled for an accelerator (EPContext); load the original");
}

void require_known_operators(const Model& model, const LoadOptions& options) {
  std::set<std::string> missing;
  std::set<const FunctionProto*> called;
  for (std::vector open{&model.graph}; !open.empty();) {
    const GraphProto& graph = *open.back();
    open.pop_back();
    for (const NodeProto& node : graph.nodes) {
      if (options.converters.contains(converter_name(node))) continue;
      if (const FunctionProto* function = model.function_for(node)) {
        if (called.insert(function).second) open.push_back(&function->body);
      } else if (!converters().contains(converter_name(node))) {
        refuse_private_forms(node);
        missing.insert(converter_name(node));
      }
      for (const AttributeProto& attribute : node.attributes) {
        for (const GraphProto& nested : attribute.graphs) open.push_back(&nested);
      }
    }
  }
  if (!missing.empty()) fail<UnsupportedError>("unsupported operators: {}", join(missing));
  const auto is_standard = [](const NodeProto& node) { return is_default_domain(node.domain); };
  if (model.opset == 0 && called.empty() &&
      (model.graph.nodes.empty() || std::ranges::any_of(model.graph.nodes, is_standard)))
    fail<FileError>("the model names no opset; it may be cut short");
}

/// With -1 for each size that is not a number.
TensorType declared_type(const TypeProto& declared) {
  if (!declared.element_type || declared.is_sequence)
    unsupported("a sequence, map, optional or sparse input");
  TensorType type{
      declared.element_type == string_code ? DType::int64 : element_type(*declared.element_type).dtype,
      declared.shape ? Shape() : Shape::unranked()};
  for (const DimensionProto& axis : declared.shape.value_or(std::vector<DimensionProto>()))
    type.shape.push_back(std::max<std::int64_t>(axis.size, -1));
  return type;
}

AxisNames axis_names_of(const GraphProto& graph) {
  AxisNames all;
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const ValueInfoProto& port : *ports) {
      Strings names;
      for (const DimensionProto& axis : port.type.shape.value_or(std::vector<DimensionProto>()))
        names.emplace_back(axis.symbol);
      if (!std::ranges::all_of(names, &std::string::empty)) all.emplace(port.name, std::move(names));
    }
  }
  return all;
}

class Reader : public std::enable_shared_from_this<Reader> {
 public:
  Reader(const std::filesystem::path& path, LoadOptions options)
      : model_(path), options_(std::move(options)) {
    require_known_operators(model_, options_);
    model_.prepare();
  }

  Graph read() {
    Provenance provenance{.metadata = {model_.metadata.begin(), model_.metadata.end()},
                          .properties = model_.properties,
                          .axis_names = axis_names_of(model_.graph)};
    std::vector<Port> inputs = read_signature();
    const bool shares_symbols = apply_axis_names(inputs, provenance.axis_names);
    Ir ir = trace(inputs, provenance);
    options_.input_value = nullptr;  // it need not outlive `load`
    if (shares_symbols || !provenance.assumed_zero.empty() || !provenance.optional_inputs.empty())
      provenance.read_again = std::bind_front(&Reader::read_again, shared_from_this());
    return with_provenance(std::move(ir), std::move(provenance));
  }

 private:
  Graph read_again(const std::vector<Port>& inputs) {
    const std::scoped_lock lock(mutex_);
    Provenance provenance;
    Ir ir = parse_protobuf("an ONNX model", [&] { return trace(inputs, provenance); });
    return with_provenance(std::move(ir), std::move(provenance));
  }

  Ir trace(const std::vector<Port>& inputs, Provenance& provenance) {
    LoadOptions options = options_;
    options.input_value = std::bind_front(&Reader::value_of, this);
    Importer importer(model_, options);
    Ir ir = importer.run(inputs);
    importer.note_assumptions(provenance);
    const std::unordered_set<std::string_view> given(ir.input_names.begin(), ir.input_names.end());
    std::ranges::copy_if(optional_inputs_, std::back_inserter(provenance.optional_inputs),
                         [&](const Port& input) { return !given.contains(input.name); });
    return ir;
  }

  /// The inputs that must be given. The others have an initializer.
  std::vector<Port> read_signature() {
    std::unordered_map<std::string_view, Tensor> defaults;
    for (const Weight& weight : model_.graph.weights)
      defaults.emplace(weight.name, weight.format == nullptr && !weight.labels ? weight.tensor : Tensor());
    for (const std::string_view message : model_.graph.sparse_initializers)
      defaults.emplace(model_.decoded(parse_sparse_tensor(message).values).name, Tensor());
    std::vector<Port> inputs;
    for (const ValueInfoProto& input : model_.graph.inputs) {
      const std::string name(input.name);
      const auto fallback = defaults.find(input.name);
      // Up to version 3 of the format, every weight had to be listed as an input.
      const bool is_weight = model_.ir_version >= 1 && model_.ir_version <= 3;
      if (fallback != defaults.end() &&
          (is_weight || !fallback->second.defined() || !input.type.element_type))
        continue;
      TensorType type = with_context([&] { return declared_type(input.type); },
                                     [&] { return fmt::format("input '{}'", name); });
      if (fallback != defaults.end()) input_values_[name] = fallback->second;
      if (const Tensor known = type.shape.has_rank() ? Tensor() : value_of(name, inputs.size());
          known.defined())
        type.shape = Shape(known.rank(), -1);
      (fallback != defaults.end() ? optional_inputs_ : inputs).push_back({name, type});
    }
    return inputs;
  }

  Tensor value_of(const std::string& input, std::size_t position) {
    const RecorderScope eager(nullptr);
    Tensor& value = input_values_[input];
    if (!value.defined() && options_.input_value) value = options_.input_value(input, position);
    return value;
  }

  Model model_;
  LoadOptions options_;
  std::vector<Port> optional_inputs_;
  NamedTensors input_values_;  // those that building the graph may need
  std::mutex mutex_;
};

}  // namespace
}  // namespace onnx

Graph read_onnx(const std::filesystem::path& path, const LoadOptions& options) {
  return parse_protobuf("an ONNX model",
                        [&] { return std::make_shared<onnx::Reader>(path, options)->read(); });
}

}  // namespace engine::detail
