#pragma once

#include <functional>
#include <set>

#include "engine/graph/attributes.hpp"
#include "io/onnx/proto.hpp"

namespace engine::detail::onnx {

class Importer;

/// One ONNX node, as its converter sees it. An attribute that the converter never asks for makes the node
/// unsupported, so none can be ignored by accident.
class Call {
 public:
  Call(Importer& importer, const NodeProto& node, Tensors inputs)
      : importer_(importer), node_(node), inputs_(std::move(inputs)) {}

  std::int64_t opset() const;
  std::size_t output_count() const { return node_.outputs.size(); }

  bool has_input(std::size_t i) const { return i < inputs_.size() && inputs_[i].defined(); }
  const Tensor& input(std::size_t i) const;
  const Tensor& operator[](std::size_t i) const { return input(i); }
  /// Undefined if it is left out.
  Tensor optional_input(std::size_t i) const { return has_input(i) ? inputs_[i] : Tensor(); }
  /// One or more.
  Tensors inputs() const;

  /// The value of an input that is needed while the graph is built. Only `dims` may be symbolic.
  Tensor constant(std::size_t i) const;
  Shape dims(std::size_t i) const;
  Ints integers(std::size_t i) const;
  /// A list that newer opsets pass as an input, and older ones as an attribute.
  std::optional<Shape> list(std::size_t i, std::string_view name);

  const AttributeProto* attribute(std::string_view name);
  const AttributeProto& required(std::string_view name);
  std::int64_t integer(std::string_view name, std::int64_t otherwise);
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, double otherwise);
  std::string_view text(std::string_view name, std::string_view otherwise);
  Ints integers(std::string_view name, const Ints& otherwise);
  Tensor tensor(std::string_view name);
  /// Records the nodes of a subgraph that has no inputs, and returns its outputs.
  Tensors subgraph(std::string_view name);

  /// If this input is a weight, training leaves it alone.
  void freeze(std::size_t i) const;

  /// For attributes that cannot change a result.
  void ignore(std::initializer_list<std::string_view> names) { consumed_.insert(names); }
  void require_all_attributes_consumed() const;

 private:
  Importer& importer_;
  const NodeProto& node_;
  Tensors inputs_;
  std::set<std::string_view> consumed_;
};

/// One tensor or several.
struct Outputs {
  Outputs(Tensor tensor) : tensors{std::move(tensor)} {}
  Outputs(Tensors all) : tensors(std::move(all)) {}

  Tensors tensors;
};

using Converter = std::function<Outputs(Call&)>;
using Converters = std::map<std::string_view, Converter>;

// One per source file.
Converters elementwise_converters();
Converters layer_converters();
Converters reduction_converters();
Converters shape_converters();
Converters source_converters();

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<const Args&...> what, const Args&... args) {
  fail<UnsupportedError>("{} is not supported", fmt::vformat(what, fmt::make_format_args(args...)));
}

}  // namespace engine::detail::onnx
