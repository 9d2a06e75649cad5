// Products, convolution, pooling and normalisation.
#include "engine/ops/convolution.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/normalization.hpp"
#include "engine/ops/reduction.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

Ints axes_from(std::size_t first, const Tensor& x) {
  Ints axes;
  for (std::size_t axis = first; axis < x.rank(); ++axis) axes.push_back(static_cast<std::int64_t>(axis));
  return axes;
}

Tensor convert_gemm(Call& call) {
  call.ignore({"broadcast"});
  const auto scaled = [](const Tensor& x, double factor) {
    return factor == 1 ? x : cast(x * factor, x.dtype());
  };
  const Tensor product =
      scaled(matmul(call[0], call[1], {call.flag("transA"), call.flag("transB")}), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  return call.has_input(2) && beta != 0 ? product + scaled(call[2], beta) : product;
}

template <class Options>
Options window_options(Call& call) {
  Options options;
  options.strides = call.integers("strides", {1});
  options.dilations = call.integers("dilations", {1});
  const std::string_view mode = call.text("auto_pad", "NOTSET");
  const Ints pads = call.integers("pads", {0});
  if (mode == "NOTSET" || mode.empty()) {
    options.pads = pads;
  } else if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
    options.pad_mode = mode == "SAME_UPPER" ? PadMode::same : PadMode::same_lower;
  } else if (mode != "VALID") {
    unsupported("the auto_pad '{}'", mode);
  }
  return options;
}

Tensor convert_conv(Call& call) {
  call.ignore({"kernel_shape"});  // the weight has it
  auto options = window_options<ConvOptions>(call);
  options.bias = call.optional_input(2);
  options.groups = call.integer("group", 1);
  return conv(call[0], call[1], options);
}

Tensor convert_pool(Call& call, bool is_max) {
  call.ignore({"storage_order"});  // it concerns only the indices, which are not supported
  auto options = window_options<PoolOptions>(call);
  options.ceil_mode = call.flag("ceil_mode");
  const Ints kernel = call.required("kernel_shape").integers;
  return is_max ? max_pool(call[0], kernel, options)
                : avg_pool(call[0], kernel, options, call.flag("count_include_pad"));
}

Converter global_pool(Tensor (*reduce)(const Tensor&, const Ints&, bool)) {
  return [reduce](Call& call) {
    return call[0].rank() > 2 ? reduce(call[0], axes_from(2, call[0]), true) : call[0];
  };
}

Tensor convert_batch_norm(Call& call) {
  call.ignore({"momentum"});
  const bool trains = call.flag("training_mode") || (call.opset() < 7 && !call.flag("is_test"));
  if (trains || !call.flag("spatial", true))
    unsupported("normalising with the batch's own or per-position statistics");
  call.freeze(3);
  call.freeze(4);
  return batch_norm(call[0], call[1], call[2], call[3], call[4], call.real("epsilon", 1e-5));
}

Tensors convert_layer_norm(Call& call) {
  const Tensor& x = call[0];
  const std::int64_t axis = call.integer("axis", -1);
  const double epsilon = call.real("epsilon", 1e-5);
  const DType statistics_dtype = dtype_from_code(call.integer("stash_type", 1));
  Tensors outputs{layer_norm(
      x, call[1], call.has_input(2) ? call[2] : zeros(call[1].shape(), call[1].dtype()), axis, epsilon)};
  if (call.output_count() > 1) {
    const Ints axes = axes_from(x.shape().axis(axis), x);
    const Tensor wide = cast(x, statistics_dtype);
    const Tensor centre = outputs.emplace_back(mean(wide, axes, true));
    outputs.push_back(1 / sqrt(mean(square(wide - centre), axes, true) + epsilon));
  }
  return outputs;
}

Tensors convert_dropout(Call& call) {
  call.ignore({"ratio", "seed"});
  const bool trains =
      call.opset() < 7 ? !call.flag("is_test") : call.has_input(2) && call.constant(2).item<bool>();
  if (trains) unsupported("training mode");
  if (call.output_count() < 2) return {call[0]};
  return {call[0], ones(call[0].shape(), call.opset() < 10 ? call[0].dtype() : DType::boolean)};
}

}  // namespace

Converters layer_converters() {
  return {
      {"AveragePool", [](Call& call) { return convert_pool(call, false); }},
      {"BatchNormalization", convert_batch_norm},
      {"Conv", convert_conv},
      {"Dropout", convert_dropout},
      {"Gemm", convert_gemm},
      {"GlobalAveragePool", global_pool(mean)},
      {"GlobalMaxPool", global_pool(amax)},
      {"LayerNormalization", convert_layer_norm},
      {"MatMul", [](Call& call) { return matmul(call[0], call[1]); }},
      {"MaxPool", [](Call& call) { return convert_pool(call, true); }},
  };
}

}  // namespace engine::detail::onnx
