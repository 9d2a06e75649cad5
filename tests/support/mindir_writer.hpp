// Just enough of mind_ir.proto to write test models.
#pragma once

#include "support/onnx_writer.hpp"

namespace mindir_writer {

using onnx_writer::field;
using onnx_writer::fields;
using onnx_writer::integer;
using onnx_writer::integers;
using onnx_writer::Texts;

inline std::string tensor_header(DType dtype, const Ints& dims) {
  return integers(1, dims) + integer(2, dtype == DType::int32 ? 6 : onnx_writer::type_code(dtype));
}

inline std::string tensor(const Tensor& data) {
  return tensor_header(data.dtype(), data.shape().sizes()) + field(9, std::string(detail::bytes_of(data)));
}

// Values of constants and attributes, in the newer encoding.

inline std::string int_value(std::int64_t value) { return integer(3, value) + integer(16, 7); }
inline std::string bool_value(bool value) { return integer(3, value ? 1 : 0) + integer(16, 9); }
inline std::string text_value(const std::string& value) { return field(5, value) + integer(16, 8); }
inline std::string tensor_value(const Tensor& value) { return field(12, tensor(value)) + integer(16, 19); }
inline std::string token_value() { return integer(16, 23); }
inline std::string float_value(float value) {
  std::string message;
  protozero::pbf_writer(message).add_float(2, value);
  return message + integer(16, 1);
}
inline std::string ints_value(const Ints& values) {
  std::string message;
  for (const std::int64_t value : values) message += field(17, integer(10, value) + integer(16, 7));
  return message + integer(16, 20);
}

using Options = std::map<std::string, std::string>;

/// A model in the newer encoding. Each member adds to the latest function, and returns the new value's name.
class Model {
 public:
  explicit Model(const Options& inputs = {}) {
    function("main", {});
    for (const auto& [name, type] : inputs) graphs_[0] += field(5, field(1, name) + field(2, type));
  }

  void function(const std::string& name, const Texts& parameters) {
    graphs_.push_back(field(2, name));
    for (const std::string& parameter : parameters) graphs_.back() += field(5, field(1, parameter));
  }
  std::string weight(const std::string& name, const std::string& encoded) {
    graphs_[0] += field(3, encoded + field(7, "main:" + name));
    return "main:" + name;
  }
  std::string constant(const std::string& value) {
    return node("Constant", {}, field(5, field(1, "value") + value));
  }
  std::string op(const std::string& op_type, const Texts& inputs, const Options& attributes = {},
                 const std::string& result_type = {}) {
    const std::string name = op_type + ":" + std::to_string(++count_);
    std::string primitive = field(1, name) + field(2, op_type);
    for (const auto& [key, value] : attributes) primitive += field(3, field(1, key) + value);
    primitives_ += field(12, primitive);
    return node(
        "REF::" + name, inputs,
        result_type.empty() ? "" : field(5, field(1, "shape") + field(12, result_type) + integer(16, 19)));
  }
  std::string call(const std::string& callee, const Texts& arguments) {
    return node("REF::" + callee, arguments);
  }
  /// Calls one of two functions, each given with its arguments.
  std::string branch(const std::string& condition, const Texts& if_true, const Texts& if_false) {
    return call(op("Switch", {condition, op("Partial", if_true), op("Partial", if_false)}), {});
  }
  void output(const std::string& value) { graphs_.back() += field(6, field(1, value)); }

  std::string bytes() const {
    return field(1, "1.1") + field(7, graphs_[0]) + fields(8, {graphs_.begin() + 1, graphs_.end()}) +
           primitives_;
  }
  Graph load() const { return engine::load(TemporaryFolder().write("model.mindir", bytes())); }

 private:
  std::string node(const std::string& op_type, const Texts& inputs, const std::string& attributes = {}) {
    std::string name = "node" + std::to_string(++count_);
    graphs_.back() += field(1, fields(1, inputs) + field(2, name) + field(4, op_type) + attributes);
    return name;
  }

  Texts graphs_;
  std::string primitives_;
  int count_ = 0;
};

}  // namespace mindir_writer
