#pragma once

#include <functional>
#include <set>

#include "engine/graph/attributes.hpp"
#include "engine/ops/activation.hpp"
#include "engine/ops/clip.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "io/onnx/cases.hpp"
#include "io/onnx/item.hpp"
#include "io/onnx/proto.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/shaping.hpp"

namespace engine::detail::onnx {

class Importer;

/// One ONNX node, as its converter sees it. An attribute that the converter never asks for makes the node
/// unsupported, so none can be ignored by accident.
class Call {
 public:
  Call(Importer& importer, const NodeProto& node, Items inputs);

  std::int64_t opset() const;
  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(std::size_t i) const { return i < output_count() && !node_.outputs[i].empty(); }

  bool has_input(std::size_t i) const { return i < inputs_.size() && inputs_[i].is_given(); }
  const Item& item(std::size_t i) const;
  std::string_view input_name(std::size_t i) const { return node_.inputs[i]; }
  const Sequence& sequence(std::size_t i) const;
  const Tensor& operator[](std::size_t i) const { return item(i).as_tensor(); }
  /// Undefined if it is left out.
  Tensor optional_input(std::size_t i) const { return has_input(i) ? (*this)[i] : Tensor(); }
  /// One or more.
  Tensors inputs() const;

  /// Throws if any of these inputs is given.
  void refuse_inputs(std::size_t first, std::size_t end = SIZE_MAX) const;

  /// The value of an input, or an undefined tensor if it depends on data or on symbolic sizes.
  Tensor known(std::size_t i) const;
  /// The value of an input that is needed while the graph is built.
  Tensor constant(std::size_t i) const;
  Ints integers(std::size_t i) const { return constant(i).to_vector<std::int64_t>(); }
  /// The elements of an integer input, with `unknown_element()` for those that depend on data.
  Shape elements(std::size_t i) const;
  /// The same with new symbols for those.
  Shape sizes(std::size_t i) const;

  Dim size(std::size_t i) const;
  /// A list that newer opsets pass as an input, and older ones as an attribute.
  std::optional<Ints> list(std::size_t i, std::string_view name);

  /// A bool input of one element.
  Condition condition(std::size_t i) const;
  Cases& cases() const;
  /// Records the guess that a size is 0; see trace/provenance.hpp. False, and no guess, if it depends on
  /// data.
  bool assume_zero(const Dim& size) const;
  /// Its symbols that only a run gives a value.
  std::set<std::string> late_symbols(const Dim& size) const;

  /// Null if it is absent. Throws if it has the wrong type.
  const AttributeProto* attribute(std::string_view name);
  const AttributeProto& required(std::string_view name);
  std::int64_t integer(std::string_view name, std::int64_t otherwise);
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, double otherwise);
  /// One of these, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  Ints integers(std::string_view name, const Ints& otherwise);
  /// A list of floats, or an undefined tensor.
  Tensor reals(std::string_view name);
  DType dtype(std::string_view name, DType otherwise);
  /// A dense or a sparse one.
  Item tensor(std::string_view name);
  const GraphProto& graph(std::string_view name);
  /// Records the nodes of a subgraph, and returns its outputs.
  Items run(const GraphProto& subgraph, const Items& arguments = {}) const;
  /// What a standard operator gives for other inputs, with this node's attributes.
  Items convert_as(std::string_view op_type, Items inputs);
  bool has_metadata(std::string_view key) const { return node_.metadata.contains(key); }

  /// If this input is a weight, training leaves it alone.
  void freeze(std::size_t i) const;
  /// See `LoadOptions::refuse_changed_meanings`.
  void note_changed_meaning(std::string_view what) const;
  /// For attributes that cannot change a result.
  void ignore(std::initializer_list<std::string_view> names) { consumed_.insert(names); }
  void require_all_attributes_consumed() const;

 private:
  friend class Importer;

  Importer& importer_;
  const NodeProto& node_;
  Items inputs_;
  std::map<std::string_view, const AttributeProto*> attributes_;
  std::set<std::string_view> consumed_;
};

/// One result or several.
struct Outputs {
  Outputs(Tensor tensor) : items{std::move(tensor)} {}
  Outputs(const Tensors& all) : items(all.begin(), all.end()) {}
  Outputs(Sequence sequence) : items{std::move(sequence)} {}
  Outputs(Item item) : items{std::move(item)} {}
  Outputs(Items all) : items(std::move(all)) {}
  Items items;
};

using Converter = std::function<Outputs(Call&)>;
using Converters = std::map<std::string_view, Converter>;

/// Every operator that is imported, by its `converter_name`.
const Converters& converters();
/// The operator's name, after its domain unless that is the default one.
std::string converter_name(const NodeProto& node);

// One per source file.
Converters attention_converters();
Converters classical_converters();
Converters control_converters();
Converters elementwise_converters();
Converters encoder_converters();
Converters fused_attention_converters();
Converters fused_layer_converters();
Converters indexing_converters();
Converters loss_converters();
Converters normalization_converters();
Converters packing_converters();
Converters product_converters();
Converters quantization_converters();
Converters quantized_layer_converters();
Converters recurrent_converters();
Converters reduction_converters();
Converters resampling_converters();
Converters selection_converters();
Converters sequence_converters();
Converters shape_converters();
Converters signal_converters();
Converters source_converters();
Converters window_converters();

Tensor convert_resize(Call& call);

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<const Args&...> what, const Args&... args) {
  fail<UnsupportedError>("{} is not supported", fmt::vformat(what, fmt::make_format_args(args...)));
}

// ---- What several families share

/// Stands for an element that only a run can know.
const Dim& unknown_element();
/// Whether it has a symbol that was invented after the first `count`.
bool has_symbol_after(const Dim& size, int count);
/// 1 or 0.
Dim is_equal(const Dim& a, const Dim& b);
void require_rank(const Tensor& x, std::size_t least, std::size_t most);

/// The table's entry for each index. Its last entry is for all the indices outside it.
Tensor translated(const Tensor& indices, const std::vector<std::int64_t>& table);
/// For each element of x, the position of the last of the constant keys that equals it, or else their number.
/// With `values`, which has one more element than the keys, it is the value at that position.
Tensor find_in(const Tensor& keys, const Tensor& x, const Tensor& values = {});
template <class T>
Tensor as_vector(const std::vector<T>& values) {
  return Tensor::from(values, {values.size()});
}

}  // namespace engine::detail::onnx
