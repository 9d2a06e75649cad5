// The attributes of the built-in operators. Each has one type, whichever operator it belongs to.
#pragma once

#include "engine/graph/attributes.hpp"

namespace engine::detail::attr {

inline constexpr AttributeKey<Shape> after{"after"};
inline constexpr AttributeKey<bool> always{"always"};
inline constexpr AttributeKey<Ints> axes{"axes"};
inline constexpr AttributeKey<std::int64_t> axis{"axis"};
inline constexpr AttributeKey<std::int64_t> batch_axes{"batch_axes"};
inline constexpr AttributeKey<Shape> before{"before"};
inline constexpr AttributeKey<std::int64_t> block_size{"block_size"};
inline constexpr AttributeKey<Ints> bodies{"bodies"};
inline constexpr AttributeKey<bool> cached{"cached"};
inline constexpr AttributeKey<bool> causal{"causal"};
inline constexpr AttributeKey<bool> ceil_mode{"ceil_mode"};
inline constexpr AttributeKey<bool> centred{"centred"};
inline constexpr AttributeKey<Ints> closures{"closures"};
inline constexpr AttributeKey<std::string> combine{"combine"};
inline constexpr AttributeKey<bool> confined{"confined"};
inline constexpr AttributeKey<Dim> count{"count"};
inline constexpr AttributeKey<bool> count_padding{"count_padding"};
inline constexpr AttributeKey<Ints> cuts{"cuts"};
inline constexpr AttributeKey<std::int64_t> depth{"depth"};
inline constexpr AttributeKey<Ints> dilations{"dilations"};
inline constexpr AttributeKey<DType> dtype{"dtype"};
inline constexpr AttributeKey<double> epsilon{"epsilon"};
inline constexpr AttributeKey<std::string> file_name{"file_name"};
inline constexpr AttributeKey<bool> flat_at_bounds{"flat_at_bounds"};
inline constexpr AttributeKey<std::string> folder{"folder"};
inline constexpr AttributeKey<std::string> format{"format"};
inline constexpr AttributeKey<std::int64_t> groups{"groups"};
/// On a weight's `dequantize`: a product with it may round its other operand to int8, block by block.
inline constexpr AttributeKey<bool> int8_products{"int8_products"};
inline constexpr AttributeKey<bool> interleaved{"interleaved"};
inline constexpr AttributeKey<bool> inverse{"inverse"};
inline constexpr AttributeKey<bool> is_hint{"is_hint"};
inline constexpr AttributeKey<bool> is_one_grid{"is_one_grid"};
inline constexpr AttributeKey<Dim> k{"k"};
inline constexpr AttributeKey<bool> keep_dims{"keep_dims"};
inline constexpr AttributeKey<Ints> kernel{"kernel"};
inline constexpr AttributeKey<std::string> label{"label"};
inline constexpr AttributeKey<bool> largest{"largest"};
inline constexpr AttributeKey<bool> may_overhang{"may_overhang"};
inline constexpr AttributeKey<std::string> message{"message"};
inline constexpr AttributeKey<std::string> mode{"mode"};
inline constexpr AttributeKey<double> momentum{"momentum"};
inline constexpr AttributeKey<std::string> node{"node"};
inline constexpr AttributeKey<Ints> order{"order"};
inline constexpr AttributeKey<std::int64_t> outputs{"outputs"};
inline constexpr AttributeKey<std::int64_t> owner{"owner"};
inline constexpr AttributeKey<std::string> pad_mode{"pad_mode"};
inline constexpr AttributeKey<Ints> pads{"pads"};
inline constexpr AttributeKey<std::int64_t> peer{"peer"};
inline constexpr AttributeKey<Ints> ranks{"ranks"};
inline constexpr AttributeKey<double> ratio{"ratio"};
inline constexpr AttributeKey<bool> recompute{"recompute"};
inline constexpr AttributeKey<bool> reports_use{"reports_use"};
inline constexpr AttributeKey<std::int64_t> results{"results"};
inline constexpr AttributeKey<bool> reverse{"reverse"};
inline constexpr AttributeKey<double> scale{"scale"};
inline constexpr AttributeKey<std::int64_t> seed{"seed"};
inline constexpr AttributeKey<Shape> shape{"shape"};
inline constexpr AttributeKey<Dim> size{"size"};
inline constexpr AttributeKey<Shape> sizes{"sizes"};
inline constexpr AttributeKey<Ints> slices{"slices"};
inline constexpr AttributeKey<Dim> start{"start"};
inline constexpr AttributeKey<std::int64_t> step{"step"};
inline constexpr AttributeKey<Ints> steps{"steps"};
inline constexpr AttributeKey<Dim> stop{"stop"};
inline constexpr AttributeKey<Ints> strides{"strides"};
inline constexpr AttributeKey<Strings> texts{"texts"};
inline constexpr AttributeKey<bool> training{"training"};
inline constexpr AttributeKey<std::int64_t> window{"window"};
inline constexpr AttributeKey<std::string> zeros_for{"zeros_for"};

}  // namespace engine::detail::attr
