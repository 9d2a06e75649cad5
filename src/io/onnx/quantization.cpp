// The quantised operators of the default domain.
#include "io/onnx/quantization.hpp"

#include "engine/ops/parameter.hpp"
#include "io/onnx/windows.hpp"
#include "ops/quantization.hpp"
#include "ops/window.hpp"
#include "trace/mode.hpp"

namespace engine::detail::onnx {
namespace {

Tensor zero_point_input(const Call& call, std::size_t input, const Tensor& levels, std::int64_t axis) {
  if (!call.has_input(input)) return TensorLike(0).as(levels.dtype());
  if (call[input].dtype() != levels.dtype()) {
    fail<TypeError>("the zero point '{}' must be {} as the levels are, got {}", call.input_name(input),
                    levels.dtype(), call[input].dtype());
  }
  return along(call, input, call[input], levels, axis);
}

/// The scale and the zero point of QuantizeLinear or DequantizeLinear, in shapes that broadcast.
Tensors linear_parameters(Call& call, DType levels, bool divides) {
  call.freeze(2);
  const Quantization given{scale_input(call, 1, divides), call.optional_input(2), call.integer("axis", 1),
                           call.integer("block_size", 0)};
  return with_context(
      [&] { return spread_over(call[0], given, levels); },
      [&] {
        return fmt::format(
            "'{}' with the scale '{}'{}", call.input_name(0), call.input_name(1),
            call.has_input(2) ? fmt::format(" and the zero point '{}'", call.input_name(2)) : "");
      });
}

Item convert_quantize(Call& call) {
  const bool saturates = call.flag("saturate", true);
  const std::int64_t code = call.integer("output_dtype", 0);
  const ElementType type = call.has_input(2) ? ElementType{call[2].dtype(), call.item(2).format}
                           : code != 0       ? element_type(code)
                                             : ElementType{DType::uint8};
  const Tensors parameters = linear_parameters(call, type.dtype, true);
  const DType precision = call.dtype("precision", as_floating(call[1]).dtype());
  const Tensor x = cast(call[0], precision);
  const Tensor scale = cast(parameters[0], precision);
  if (type.format != nullptr && is_floating(type.dtype))
    return {round_to(x / scale + parameters[1], *type.format, saturates), type.format};
  const Tensor levels = apply_one(builtin(op::quantize), {x, scale, parameters[1]});
  if (type.format == nullptr) return levels;
  const LevelRange range(type.dtype, type.format->bits);
  return {clamp(levels, range.least, range.most), type.format};
}

Tensor convert_dequantize(Call& call) {
  const Tensors parameters = linear_parameters(call, call[0].dtype(), false);
  const Tensor scale = cast(parameters[0], call.dtype("output_dtype", call[1].dtype()));
  if (is_floating(call[0].dtype())) return cast((call[0] - parameters[1]) * scale, scale.dtype());
  return with_context(
      [&] {
        return apply_one(builtin(op::dequantize), {call[0], scale, parameters[1]},
                         {attr::int8_products(call.has_metadata(int8_products_key))});
      },
      [&] { return fmt::format("'{}'", call.input_name(0)); });
}

Tensors convert_dynamic_quantize(Call& call) {
  const Quantization found = dynamic_quantization(call[0]);
  return {quantize(call[0], found), found.scale, found.zero_point};
}

Tensor convert_matmul_integer(Call& call) {
  return integer_matmul(call[0], call[1], zero_point_input(call, 2, call[0], -2),
                        zero_point_input(call, 3, call[1], -1));
}

Tensor convert_conv_integer(Call& call) {
  return integer_conv(call[0], call[1], zero_point_input(call, 2, call[0], 1),
                      zero_point_input(call, 3, call[1], 0), conv_attributes(conv_options(call)));
}

Tensor convert_linear_matmul(Call& call) {
  if (call[7].dtype() == DType::int8) call.note_changed_meaning("whether an int8 result saturates");
  const Tensor product = matmul(dequantized(call, {.levels = 0, .axis = -2}), dequantized(call, {3}));
  return apply_one(builtin(op::quantize), {product, along(call, 6, scale_input(call, 6, true), product, -2),
                                           along(call, 7, call[7], product, -2)});
}

Tensor convert_linear_conv(Call& call) {
  const bool is_channels_last = call.flag("channels_last");
  ConvOptions options = conv_options(call);
  if (call.has_input(8)) options.bias = dequantized_bias(call[8], call[1], call[4]);
  const Tensor x = dequantized(call, {.levels = 0, .axis = 1});
  const Tensor y =
      conv(is_channels_last ? move_axis(x, -1, 1) : x, dequantized(call, {.levels = 3, .axis = 0}), options);
  return requantized(call, is_channels_last ? move_axis(y, 1, -1) : y, 6, call[0].dtype());
}

}  // namespace

Tensor scale_input(const Call& call, std::size_t input, bool divides) {
  call.freeze(input);
  const Tensor& scale = call[input];
  if (scale.is_traced() || !is_floating(scale.dtype())) return scale;
  for (const float value : scale.to_vector<float>()) {
    if (!std::isfinite(value) || (divides && value == 0)) {
      fail("the scale '{}' must be finite{}, but it holds {}", call.input_name(input),
           divides ? " and not 0" : "", value);
    }
  }
  return scale;
}

Tensor along(const Call& call, std::size_t input, const Tensor& parameter, const Tensor& x,
             std::int64_t axis) {
  if (parameter.shape().count() == 1) return parameter.rank() == 0 ? parameter : reshape(parameter, {});
  Tensor aligned = parameter.rank() == 1 ? aligned_at(parameter, x, axis) : parameter;
  require_broadcasts_to(aligned.shape(), x.shape(), fmt::format("'{}'", call.input_name(input)));
  return aligned;
}

Tensor dequantized(const Call& call, const Quantized& inputs) {
  const Tensor& levels = call[inputs.levels];
  const Tensor scale = cast(scale_input(call, inputs.scale), DType::float32);
  return apply_one(builtin(op::dequantize), {levels, along(call, inputs.scale, scale, levels, inputs.axis),
                                             zero_point_input(call, inputs.zero_point, levels, inputs.axis)});
}

Tensor requantized(const Call& call, const Tensor& x, std::size_t scale, DType otherwise) {
  for (const std::size_t input : {scale, scale + 1}) {
    if (call.has_input(input) && differ(call[input].shape().count(), 1))
      fail("'{}' must be one number, got {}", call.input_name(input), call[input].type());
  }
  return quantize(x, {scale_input(call, scale, true),
                      call.has_input(scale + 1) ? call[scale + 1] : TensorLike(0).as(otherwise)});
}

Tensor dequantized_bias(const Tensor& bias, const Tensor& a_scale, const Tensor& b_scale) {
  return cast(bias, DType::float32) * (widened(a_scale) * widened(b_scale));
}

Converters quantization_converters() {
  return {
      {"ConvInteger", convert_conv_integer},
      {"DequantizeLinear", convert_dequantize},
      {"DynamicQuantizeLinear", convert_dynamic_quantize},
      {"MatMulInteger", convert_matmul_integer},
      {"QLinearConv", convert_linear_conv},
      {"QLinearMatMul", convert_linear_matmul},
      {"QuantizeLinear", convert_quantize},
  };
}

}  // namespace engine::detail::onnx
