#include "io/onnx_export/messages.hpp"

#include "io/onnx/proto.hpp"

namespace engine::detail::onnx_export {

NodeAttribute::NodeAttribute(std::string_view name, double value) : NodeAttribute(name, Kind::real) {
  add_float(2, value);
}

NodeAttribute::NodeAttribute(std::string_view name, DType dtype)
    : NodeAttribute(name, onnx::code_of(dtype)) {}

NodeAttribute::NodeAttribute(std::string_view name, const Ints& values)
    : NodeAttribute(name, Kind::integers) {
  for (const std::int64_t value : values) add(8, value);
}

Message tensor_header(const std::string& name, std::int64_t element_type, const Shape& shape) {
  Message tensor;
  for (const std::int64_t size : shape.sizes()) tensor.add(1, size);
  return tensor.add(2, element_type).add(8, name);
}

Message value_info(const std::string& name, const TensorType& type, const Strings& axis_names,
                   bool is_sequence) {
  Message shape;
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
    const Dim& size = type.shape[axis];
    Message dimension;
    if (size.is_static()) dimension.add(1, size.value());
    if (!size.is_static() && axis < axis_names.size() && !axis_names[axis].empty())
      dimension.add(2, axis_names[axis]);
    shape.add(1, dimension);
  }
  Message tensor;
  tensor.add(1, onnx::code_of(type.dtype));
  if (type.shape.has_rank()) tensor.add(2, shape);
  const Message plain = Message().add(1, tensor);
  return Message().add(1, name).add(2, is_sequence ? Message().add(4, Message().add(1, plain)) : plain);
}

}  // namespace engine::detail::onnx_export
