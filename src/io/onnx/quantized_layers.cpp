// The quantised operators of ONNX Runtime's domain, com.microsoft. Each dequantises its operands and applies
// the float operator; the passes then find the integer kernels.
#include <bit>

#include "io/onnx/attention.hpp"
#include "io/onnx/quantization.hpp"
#include "ops/quantization.hpp"

namespace engine::detail::onnx {
namespace {

Tensor with_optional_bias(const Call& call, const Tensor& product, std::size_t bias) {
  return call.has_input(bias) ? product + call[bias] : product;
}

// ---- The QLinear family

/// The inputs are so many operands and then the result's parameters.
Converter qlinear(std::string_view op_type, std::size_t operands) {
  return [=](Call& call) {
    const bool is_channels_last = call.flag("channels_last");
    Items inputs;
    for (std::size_t i = 0; i < operands; ++i) {
      const Tensor x = dequantized(call, {3 * i});
      inputs.emplace_back(is_channels_last ? move_axis(x, -1, 1) : x);
    }
    const Tensor y = call.convert_as(op_type, inputs)[0].tensor;
    return requantized(call, is_channels_last ? move_axis(y, 1, -1) : y, 3 * operands, call[0].dtype());
  };
}

Tensor convert_qlinear_softmax(Call& call) {
  const Tensor x = dequantized(call, {0});
  const std::int64_t axis = call.integer("axis", -1);
  const Tensor y = call.required("opset").integer >= 13 ? softmax(x, axis)
                                                        : reshape(softmax(flatten(x, axis), -1), x.shape());
  return requantized(call, y, 3, call[0].dtype());
}

Tensor convert_qlinear_concat(Call& call) {
  Tensors parts;
  for (std::size_t i = 2; parts.empty() || i < call.input_count(); i += 3)
    parts.push_back(dequantized(call, {i}));
  return requantized(call, concat(parts, call.required("axis").integer), 0, call[2].dtype());
}

Tensor convert_qlinear_where(Call& call) {
  return requantized(call, where(call[0], dequantized(call, {1}), dequantized(call, {4})), 7,
                     call[1].dtype());
}

// ---- Products

Tensor convert_qgemm(Call& call) {
  const bool transposes_b = call.flag("transB");
  Tensor y = matmul(dequantized(call, {0}), dequantized(call, {.levels = 3, .axis = transposes_b ? 0 : 1}),
                    {call.flag("transA"), transposes_b});
  if (call.has_input(6)) y = y + dequantized_bias(call[6], call[1], call[4]);
  if (const double alpha = call.real("alpha", 1); alpha != 1) y = y * alpha;
  return call.has_input(7) ? requantized(call, y, 7, call[0].dtype()) : y;
}

Tensor convert_dynamic_quantize_matmul(Call& call) {
  const Quantization found = dynamic_quantization(call[0]);
  return with_optional_bias(call, matmul(dequantize(quantize(call[0], found), found), dequantized(call, {1})),
                            4);
}

Tensor convert_matmul_integer_to_float(Call& call) {
  const Tensor product = matmul(dequantized(call, {0, 2, 4, -2}), dequantized(call, {1, 3, 5}));
  return with_optional_bias(call, cast(product, call[2].dtype()), 6);
}

// ---- Blocks

std::int64_t block_size_of(const Call& call, std::int64_t size, std::size_t weight) {
  if (size < 16 || !std::has_single_bit(static_cast<std::uint64_t>(size)))
    fail("the block size of '{}' must be a power of two from 16 up, got {}", call.input_name(weight), size);
  return size;
}

std::int64_t bits_of(Call& call) {
  const std::int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) unsupported("a width of {} bits", bits);
  return bits;
}

Tensor unsigned_levels(const Tensor& bytes, std::int64_t bits) {
  return bits == 8 ? bytes : unpack(bytes, packed_format(bits == 4 ? "uint4" : "uint2"));
}

Tensor middle_level(std::int64_t bits) { return TensorLike(1 << (bits - 1)).as(DType::uint8); }

Tensor convert_matmul_nbits(Call& call) {
  const Tensor& a = call[0];
  const std::int64_t depth = call.required("K").integer;
  const std::int64_t columns = call.required("N").integer;
  const std::int64_t bits = bits_of(call);
  const std::int64_t block_size = block_size_of(call, call.required("block_size").integer, 1);
  const bool may_round = call.integer("accuracy_level", 0) == 4;
  if (call.flag("weight_prepacked")) unsupported("a weight that is packed for a GPU");
  require_rank(a, 1, max_rank);
  if (depth < 1 || columns < 1 || differ(a.dim(-1), depth))
    fail("K = {} and N = {} do not fit the input '{}', {}", depth, columns, call.input_name(0), a.type());
  if (call[1].shape().count() == 0)
    return with_optional_bias(
        call, broadcast_to(TensorLike(0).as(a.dtype()), with_axis(a.shape(), -1, {columns})), 5);

  const Dim blocks = (Dim(depth) - 1) / block_size + 1;
  const Dim padded = blocks * block_size;
  const auto matrix = [&](std::size_t input, const Dim& width) {
    call.freeze(input);
    if (differ(call[input].shape().count(), width * columns)) {
      fail("'{}' must have {} rows of {} for blocks of {}, got {}", call.input_name(input), columns, width,
           block_size, call[input].type());
    }
    return reshape(call[input], {columns, width});
  };
  const auto per_level = [&](const Tensor& per_block) {
    return call.has_input(4) ? gather(per_block, with_length(call[4], 0, padded), 1)
                             : repeat_blocks(per_block, 1, block_size, padded);
  };
  Tensor zero_point = middle_level(bits);
  if (call.has_input(3)) {
    zero_point =
        per_level(is_floating(call[3].dtype())
                      ? matrix(3, blocks)
                      : slice(unsigned_levels(matrix(3, (blocks * bits + 7) / 8), bits), 1, 0, blocks));
  }
  scale_input(call, 2);
  const Tensor weight = apply_one(
      builtin(op::dequantize),
      {unsigned_levels(matrix(1, padded * bits / 8), bits), per_level(matrix(2, blocks)), zero_point},
      {attr::int8_products(may_round)});
  return with_optional_bias(call, linear(padded == depth ? a : with_length(a, -1, padded), weight), 5);
}

/// The levels of bitsandbytes are not evenly spaced, so the weight is expanded while loading.
Tensor convert_matmul_bnb4(Call& call) {
  call.ignore({"training_mode"});
  const Dim depth = call.required("K").integer;
  const Dim columns = call.required("N").integer;
  const std::int64_t block_size = block_size_of(call, call.required("block_size").integer, 1);
  const std::vector<float> normal{
      -1,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0,
      0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,  1};
  const std::vector<float> twelfths{0, 0.0625F, 8, 12, 4, 6, 2, 3};
  const bool is_normal = call.required("quant_type").integer == 1;
  const std::array stored{call.constant(1), call.constant(2)};
  Tensor weight;
  {
    const RecorderScope eager(nullptr);
    const Tensor levels =
        is_normal ? as_vector(normal) : concat({as_vector(twelfths), -as_vector(twelfths)}) / 12;
    const Tensor bytes = cast(flatten(stored[0]), DType::int32);
    const Tensor codes =
        slice(flatten(stack({shift_right(bytes, 4), bitwise_and(bytes, 15)}, 1)), 0, 0, depth * columns);
    weight = cast(reshape(gather(levels, codes) * slice(repeat_interleave(flatten(stored[1]), block_size, 0),
                                                        0, 0, depth * columns),
                          {columns, depth}),
                  call[0].dtype());
  }
  return matmul(call[0], weight, {.transpose_b = call.flag("transB", true)});
}

Tensor convert_gather_block_quantized(Call& call) {
  const bool is_bytes = call[0].dtype() == DType::uint8 && call.item(0).format == nullptr;
  const std::int64_t bits = is_floating(call[0].dtype()) ? call.integer("bits", 4) : bits_of(call);
  const Tensor levels = is_bytes ? unsigned_levels(call[0], bits) : call[0];
  const std::int64_t axis = call.integer("quantize_axis", 1);
  const std::int64_t block_size = call.integer("block_size", 128);
  const auto per_level = [&](std::size_t input, const Tensor& per_block) {
    return with_context(
        [&] {
          Tensor spread =
              block_size == 0 && is_floating(levels.dtype())
                  ? per_block
                  : repeat_blocks(per_block, axis, block_size_of(call, block_size, 0), levels.dim(axis));
          require_broadcasts_to(spread.shape(), levels.shape(), "it");
          return spread;
        },
        [&] { return fmt::format("'{}'", call.input_name(input)); });
  };
  const Tensor scale = per_level(2, scale_input(call, 2));
  Tensor zero_point = is_bytes ? middle_level(bits) : TensorLike(0).as(levels.dtype());
  if (call.has_input(3))
    zero_point =
        per_level(3, is_bytes ? slice(unsigned_levels(call[3], bits), -1, 0, call[2].dim(-1)) : call[3]);
  const Tensor table = is_floating(levels.dtype())
                           ? cast(levels * scale, scale.dtype())
                           : apply_one(builtin(op::dequantize), {levels, scale, zero_point});

  // An index out of range gives zeros.
  const auto gathered_axis = static_cast<std::int64_t>(table.shape().axis(call.integer("gather_axis", 0)));
  const Tensor size = as_scalar(table.dim(gathered_axis));
  const Tensor is_inside = logical_and(call[1] >= -size, call[1] < size);
  const Tensor rows = gather(table, where(is_inside, call[1], 0), gathered_axis);
  return where(aligned_at(is_inside, rows, gathered_axis), rows, 0);
}

// ---- Layers

Tensors convert_qattention(Call& call) {
  const Tensor product = matmul(dequantized(call, {0, 3, 6}), dequantized(call, {1, 4, 7}));
  return attend_to_projection(call, cast(product, call[2].dtype()) + call[2], 5, 8);
}

Items convert_quantized_embedding(Call& call) {
  Items inputs(8);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (call.has_input(i)) inputs[i] = i >= 2 && i < 7 ? dequantized(call, {i, i + 6, i + 11}) : call[i];
  }
  return call.convert_as("com.microsoft.EmbedLayerNormalization", inputs);
}

/// The activations keep float32, which is more exact than ONNX Runtime's int8.
Items convert_dynamic_quantize_lstm(Call& call) {
  Items inputs(8);
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = call.has_input(i) ? call.item(i) : Item();
  for (const std::size_t weight : {1, 2}) {
    require_rank(call[weight], 3, 3);
    const auto per_gate = [&](const Tensor& given) { return reshape(given, {call[weight].dim(0), 1, -1}); };
    const std::size_t scale = 6 + 2 * weight;
    inputs[weight] =
        swap_axes(apply_one(builtin(op::dequantize),
                            {call[weight], per_gate(scale_input(call, scale)), per_gate(call[scale + 1])}),
                  1, 2);
  }
  return call.convert_as("LSTM", inputs);
}

Converter as_standard(std::string_view op_type) {
  return [=](Call& call) { return converters().at(op_type)(call); };
}

}  // namespace

Converters quantized_layer_converters() {
  return {
      {"com.microsoft.DequantizeLinear", as_standard("DequantizeLinear")},
      {"com.microsoft.DynamicQuantizeLSTM", convert_dynamic_quantize_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", convert_dynamic_quantize_matmul},
      {"com.microsoft.GatherBlockQuantized", convert_gather_block_quantized},
      {"com.microsoft.MatMulBnb4", convert_matmul_bnb4},
      {"com.microsoft.MatMulIntegerToFloat", convert_matmul_integer_to_float},
      {"com.microsoft.MatMulNBits", convert_matmul_nbits},
      {"com.microsoft.QAttention", convert_qattention},
      {"com.microsoft.QEmbedLayerNormalization", convert_quantized_embedding},
      {"com.microsoft.QGemm", convert_qgemm},
      {"com.microsoft.QLinearAdd", qlinear("Add", 2)},
      {"com.microsoft.QLinearAveragePool", qlinear("AveragePool", 1)},
      {"com.microsoft.QLinearConcat", convert_qlinear_concat},
      {"com.microsoft.QLinearConv", as_standard("QLinearConv")},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear("GlobalAveragePool", 1)},
      {"com.microsoft.QLinearLeakyRelu", qlinear("LeakyRelu", 1)},
      {"com.microsoft.QLinearMul", qlinear("Mul", 2)},
      {"com.microsoft.QLinearReduceMean", qlinear("ReduceMean", 1)},
      {"com.microsoft.QLinearSigmoid", qlinear("Sigmoid", 1)},
      {"com.microsoft.QLinearSoftmax", convert_qlinear_softmax},
      {"com.microsoft.QLinearWhere", convert_qlinear_where},
      {"com.microsoft.QuantizeLinear", as_standard("QuantizeLinear")},
  };
}

}  // namespace engine::detail::onnx
