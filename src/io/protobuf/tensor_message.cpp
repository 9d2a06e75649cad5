#include "io/protobuf/tensor_message.hpp"

#include "core/tensor_text.hpp"
#include "io/bytes.hpp"
#include "io/protobuf/wire.hpp"

namespace engine::detail {

TensorMessage TensorMessage::of(const Tensor& tensor) {
  const Ints sizes = tensor.shape().sizes();
  return {{sizes.begin(), sizes.end()}, capitalized_name(tensor.dtype()), bytes_of(tensor)};
}

TensorMessage TensorMessage::parse(std::string_view message) {
  TensorMessage tensor;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) fields.append_to(tensor.dims);
    if (fields.number() == 2) tensor.type = fields.bytes();
    if (fields.number() == 3) tensor.content = fields.bytes();
  }
  return tensor;
}

void TensorMessage::write(protozero::pbf_writer& parent, std::uint32_t field) const {
  protozero::pbf_writer fields(parent, field);
  for (const std::int64_t size : dims) fields.add_int64(1, size);
  fields.add_string(2, type);
  fields.add_bytes(3, content.data(), content.size());
}

TensorType TensorMessage::tensor_type() const {
  const bool is_scalar = dims.size() == 1 && dims[0] == 0 && !content.empty();  // as older writers mark one
  return {parse_dtype(type), is_scalar ? Ints() : Ints(dims)};
}

}  // namespace engine::detail
