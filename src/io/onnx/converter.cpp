#include "io/onnx/importer.hpp"

namespace engine::detail::onnx {

std::int64_t Call::opset() const { return importer_.model_.opset; }

const Tensor& Call::input(std::size_t i) const {
  if (!has_input(i)) fail<FileError>("its input {} is missing", i);
  return inputs_[i];
}

void Call::freeze(std::size_t i) const { importer_.freeze(input(i)); }

Tensors Call::inputs() const {
  for (std::size_t i = 0; i == 0 || i < inputs_.size(); ++i) input(i);
  return inputs_;
}

Tensor Call::constant(std::size_t i) const {
  return input(i).is_traced() ? importer_.pin_input(node_.inputs[i], input(i)) : input(i);
}

Shape Call::dims(std::size_t i) const {
  const std::optional<Shape> known = importer_.folder_.elements(input(i));
  return known ? *known : Shape(integers(i));
}

Ints Call::integers(std::size_t i) const { return constant(i).to_vector<std::int64_t>(); }

std::optional<Shape> Call::list(std::size_t i, std::string_view name) {
  if (has_input(i)) return dims(i);
  const AttributeProto* found = attribute(name);
  return found ? std::optional<Shape>(Ints(found->integers)) : std::nullopt;
}

const AttributeProto* Call::attribute(std::string_view name) {
  const auto found = std::ranges::find(node_.attributes, name, &AttributeProto::name);
  if (found == node_.attributes.end()) return nullptr;
  consumed_.insert(found->name);
  return &*found;
}

const AttributeProto& Call::required(std::string_view name) {
  const AttributeProto* found = attribute(name);
  if (found == nullptr) fail<FileError>("its attribute '{}' is missing", name);
  return *found;
}

std::int64_t Call::integer(std::string_view name, std::int64_t otherwise) {
  return attribute(name) ? required(name).integer : otherwise;
}
double Call::real(std::string_view name, double otherwise) {
  return attribute(name) ? required(name).real : otherwise;
}
std::string_view Call::text(std::string_view name, std::string_view otherwise) {
  return attribute(name) ? required(name).text : otherwise;
}
Ints Call::integers(std::string_view name, const Ints& otherwise) {
  return attribute(name) ? Ints(required(name).integers) : otherwise;
}
Tensor Call::tensor(std::string_view name) { return importer_.decoder_.decode(required(name).tensor).second; }

Tensors Call::subgraph(std::string_view name) {
  const std::vector<GraphProto>& graphs = required(name).graphs;
  if (graphs.size() != 1) fail<FileError>("its attribute '{}' is not a graph", name);
  return importer_.convert_subgraph(graphs[0]);
}

void Call::require_all_attributes_consumed() const {
  for (const AttributeProto& given : node_.attributes) {
    if (!consumed_.contains(given.name)) unsupported("its attribute '{}'", given.name);
  }
}

}  // namespace engine::detail::onnx
