// Just enough of onnx.proto to write test models. Each function returns an encoded message.
#pragma once

#include <protozero/pbf_writer.hpp>

#include "io/bytes.hpp"
#include "support/testing.hpp"

namespace onnx_writer {

using Texts = std::vector<std::string>;

inline std::string field(std::uint32_t number, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(number, bytes);
  return message;
}

inline std::string integer(std::uint32_t number, std::int64_t value) {
  std::string message;
  protozero::pbf_writer(message).add_int64(number, value);
  return message;
}

inline std::string fields(std::uint32_t number, const Texts& items) {
  std::string message;
  for (const std::string& item : items) message += field(number, item);
  return message;
}

inline std::string integers(std::uint32_t number, const Ints& items) {
  std::string message;
  for (const std::int64_t item : items) message += integer(number, item);
  return message;
}

inline std::int64_t type_code(DType dtype) {
  return std::map<DType, int>{{DType::float32, 1},  {DType::uint8, 2},   {DType::int8, 3},
                              {DType::int32, 6},    {DType::int64, 7},   {DType::boolean, 9},
                              {DType::float16, 10}, {DType::float64, 11}}
      .at(dtype);
}

inline std::string tensor_header(const std::string& name, const TensorType& type) {
  return integers(1, type.shape.sizes()) + integer(2, type_code(type.dtype)) + field(8, name);
}

inline std::string tensor(const std::string& name, const Tensor& data) {
  return tensor_header(name, data.type()) + field(9, std::string(detail::bytes_of(data)));
}

inline std::string int64s(const std::string& name, const std::vector<std::int64_t>& data) {
  return tensor(name, Tensor::from(data, {data.size()}));
}

/// A size is a number or a name.
inline std::string input(const std::string& name, DType dtype, const Texts& shape) {
  std::string dimensions;
  for (const std::string& size : shape)
    dimensions += field(1, std::isdigit(size[0]) != 0 ? integer(1, std::stoll(size)) : field(2, size));
  return field(1, name) + field(2, field(1, integer(1, type_code(dtype)) + field(2, dimensions)));
}

inline std::string int_attribute(const std::string& name, std::int64_t value) {
  return field(1, name) + integer(3, value);
}
inline std::string float_attribute(const std::string& name, float value) {
  std::string message = field(1, name);
  protozero::pbf_writer(message).add_float(2, value);
  return message;
}
inline std::string ints_attribute(const std::string& name, const Ints& value) {
  return field(1, name) + integers(8, value);
}
inline std::string floats_attribute(const std::string& name, const std::vector<float>& value) {
  std::string message = field(1, name);
  for (const float item : value) protozero::pbf_writer(message).add_float(7, item);
  return message;
}
inline std::string texts_attribute(const std::string& name, const Texts& value) {
  return field(1, name) + fields(9, value);
}
inline std::string text_attribute(const std::string& name, const std::string& value) {
  return field(1, name) + field(4, value);
}
inline std::string graph_attribute(const std::string& name, const std::string& value) {
  return field(1, name) + field(6, value);
}

inline std::string node(const std::string& op, const Texts& inputs, const Texts& outputs,
                        const Texts& attributes = {}) {
  return fields(1, inputs) + fields(2, outputs) + field(4, op) + fields(5, attributes);
}

inline std::string graph(const Texts& inputs, const Texts& initializers, const Texts& nodes,
                         const Texts& outputs) {
  std::string message = fields(1, nodes) + fields(5, initializers) + fields(11, inputs);
  for (const std::string& output : outputs) message += field(12, field(1, output));
  return message;
}

inline std::string model(const std::string& main_graph, std::int64_t opset = 18) {
  return field(7, main_graph) + field(8, integer(2, opset));
}

/// An entry of `metadata_props`, which is this field of its message.
inline std::string metadata(std::uint32_t number, const std::string& key, const std::string& value) {
  return field(number, field(1, key) + field(2, value));
}

inline Graph load_graph(const std::string& main_graph, const LoadOptions& options = {}) {
  return load(TemporaryFolder().write("model.onnx", model(main_graph)), options);
}

}  // namespace onnx_writer
