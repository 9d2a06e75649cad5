// Nodes that a converter of the host's takes.
#include "io/onnx/importer.hpp"

namespace engine::detail::onnx {

Items Importer::convert_by_host(const Call& call, const std::function<Tensors(const OnnxNode&)>& converter) {
  OnnxNode node{.inputs = {}, .attributes = {}, .tensors = {}, .outputs = call.output_count()};
  for (std::size_t i = 0; i < call.input_count(); ++i) node.inputs.push_back(call.optional_input(i));
  for (const auto& [name, given] : call.attributes_) {
    using enum AttributeKind;
    switch (given->kinds.empty() ? integer : given->kinds[0]) {
      case integer: node.attributes.set(name, given->integer); break;
      case real: node.attributes.set(name, double{given->real}); break;
      case text: node.attributes.set(name, std::string(given->text)); break;
      case integers: node.attributes.set(name, Ints(given->integers)); break;
      case texts: node.attributes.set(name, Strings(given->texts.begin(), given->texts.end())); break;
      case reals: node.tensors.emplace(name, as_vector(given->reals)); break;
      case tensor: node.tensors.emplace(name, model_.decoded(given->tensor).value()); break;
      default: unsupported("the type of its attribute '{}', in a converter of your own,", name);
    }
  }
  return Outputs(converter(node)).items;
}

}  // namespace engine::detail::onnx
