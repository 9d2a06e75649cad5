// Small ONNX models, written as expressions.
#pragma once

#include "support/onnx_writer.hpp"

namespace onnx_writer {

/// Each member adds to the model, and returns the new value's name. The inputs are x0, x1 and so on.
class Snippet {
 public:
  explicit Snippet(const Tensors& examples) {
    for (const Tensor& example : examples) {
      Texts sizes;
      for (const Dim& size : example.shape()) sizes.push_back(to_string(size));
      add_input(example.dtype(), sizes);
    }
  }
  Snippet(DType dtype, const Texts& sizes) { add_input(dtype, sizes); }

  static std::string real(const std::string& name, float value) {
    std::string message = field(1, name);
    protozero::pbf_writer(message).add_float(2, value);
    return message;
  }

  std::string weight(const std::string& name, const Tensor& value) {
    initializers_.push_back(tensor(name, value));
    return name;
  }
  /// Of a type that has no dtype.
  std::string packed_weight(std::int64_t type_code, const Ints& sizes, const std::string& bytes) {
    std::string name = "v" + std::to_string(values_++);
    initializers_.push_back(integers(1, sizes) + integer(2, type_code) + field(8, name) + field(9, bytes));
    return name;
  }
  std::string constant(const Tensor& value) {
    return op("Constant", {}, {field(1, "value") + field(5, tensor({}, value))});
  }
  std::string constant(double value) { return constant(number(value)); }
  std::string cast_to(const std::string& value, std::int64_t type_code) {
    return op("Cast", {value}, {int_attribute("to", type_code)});
  }
  std::string op(const std::string& type, const Texts& inputs, const Texts& attributes = {}) {
    return op_with_outputs(1, type, inputs, attributes)[0];
  }
  std::string contrib_op(const std::string& type, const Texts& inputs, const Texts& attributes = {}) {
    return op_in("com.microsoft", 1, type, inputs, attributes)[0];
  }
  Texts op_in(const std::string& domain, std::size_t count, const std::string& type, const Texts& inputs,
              const Texts& attributes = {}) {
    Texts outputs = op_with_outputs(count, type, inputs, attributes);
    nodes_.back() += field(7, domain);
    return outputs;
  }
  /// An input of text, with one row of this many columns for each example.
  std::string text_input(std::int64_t columns) {
    const std::string shape = field(1, field(2, "rows")) + field(1, integer(1, columns));
    inputs_.push_back(field(1, "text") + field(2, field(1, integer(1, 8) + field(2, shape))));
    return "text";
  }
  Texts op_with_outputs(std::size_t count, const std::string& type, const Texts& inputs,
                        const Texts& attributes = {}) {
    Texts outputs;
    while (outputs.size() < count) outputs.push_back("v" + std::to_string(values_++));
    nodes_.push_back(node(type, inputs, outputs, attributes));
    return outputs;
  }

  Graph load(const Texts& outputs, const LoadOptions& options = {}) const {
    const std::string bytes = model(graph(inputs_, initializers_, nodes_, outputs), 22);
    return engine::load(TemporaryFolder().write("model.onnx", bytes), options);
  }

 private:
  void add_input(DType dtype, const Texts& sizes) {
    inputs_.push_back(input("x" + std::to_string(inputs_.size()), dtype, sizes));
  }

  Texts inputs_;
  Texts initializers_;
  Texts nodes_;
  int values_ = 0;
};

/// The graph as a function that transforms can take.
inline Function differentiable(const Graph& imported) {
  return Function::variadic([cell = std::make_shared<nn::GraphCell>(imported)](const Values& inputs) {
    return cell->invoke(inputs);
  });
}

/// The graph after it is saved under this name and loaded again.
inline Graph reloaded(const Graph& imported, const std::string& file) {
  const TemporaryFolder folder;
  save(imported, folder / file);
  return load(folder / file);
}

/// Also after it is saved and loaded again.
inline void check_results(const Graph& imported, const Tensors& inputs, const Tensors& expected,
                          double tolerance = 1e-6) {
  for (const Graph& each : {imported, reloaded(imported, "m.json"), reloaded(imported, "m.onnx")})
    check_every_way(differentiable(each), inputs, expected, tolerance);
}

}  // namespace onnx_writer
