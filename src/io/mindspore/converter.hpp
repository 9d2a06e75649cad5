#pragma once

#include <functional>
#include <set>

#include "engine/ops/tensor_like.hpp"
#include "io/mindspore/proto.hpp"

namespace engine::detail::mindir {

class Importer;

/// One node, as its converter sees it. An input or attribute that the converter never asks for makes the node
/// unsupported, so none can be ignored by accident.
class Call {
 public:
  Call(Importer& importer, const Primitive& primitive, Items inputs);

  Importer& importer() const { return importer_; }

  /// None if there are not so many.
  Item input(std::size_t i);
  /// The inputs from `first` on, tokens included.
  Items inputs(std::size_t first = 0);
  /// Under a handle of its own, so that an operator which returns it does not make an alias of the input.
  Tensor operator[](std::size_t i);
  /// Undefined for None.
  Tensor optional_tensor(std::size_t i);
  /// A tuple of them.
  Tensors tensors(std::size_t i);
  /// A tensor, or a number that adapts to the other operand.
  TensorLike operand(std::size_t i);

  /// An option that newer files pass as input `i`, and older ones as an attribute.
  Item option(std::size_t i, std::string_view name, const Item& otherwise = None());
  Item attribute(std::string_view name, const Item& otherwise = None());
  std::int64_t integer(std::size_t i, std::string_view name, std::int64_t otherwise) {
    return option(i, name, Dim(otherwise)).integer();
  }
  bool flag(std::size_t i, std::string_view name) { return integer(i, name, 0) != 0; }
  /// Refuses every layout but batch, channels, then positions.
  void require_channels_first(std::size_t i = no_input);

  /// If this input is a weight, training leaves it alone.
  void freeze(std::size_t i);

  /// For attributes that cannot change a result.
  void ignore(std::initializer_list<std::string_view> names) { consumed_attributes_.insert(names); }
  void require_all_consumed() const;

  static constexpr std::size_t no_input = -1;

 private:
  Importer& importer_;
  const Primitive& primitive_;
  Items inputs_;
  std::vector<bool> consumed_inputs_;
  std::set<std::string_view> consumed_attributes_;
};

using Converter = std::function<Item(Call&)>;
using Converters = std::map<std::string_view, Converter>;

// One per source file.
Converters elementwise_converters();
Converters indexing_converters();
Converters layer_converters();
Converters python_converters();
Converters reduction_converters();
Converters shape_converters();
Converters window_converters();

/// For the variant of an operator whose result shares its input's memory.
Converter as_view(const Converter& converter);

/// A closure with more arguments, or a choice of such.
Item with_arguments(const Item& callee, const Items& arguments);

/// `values` along one axis of a tensor of this rank.
Tensor along_axis(const Tensor& values, std::size_t axis, std::size_t rank);

}  // namespace engine::detail::mindir
