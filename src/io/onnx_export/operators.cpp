// The ONNX nodes for each operator.
#include <numeric>

#include "core/fail.hpp"
#include "io/onnx_export/writer.hpp"
#include "ops/window.hpp"

namespace engine::detail::onnx_export {
namespace {

using E = const Export&;

Exporters::mapped_type plain(const char* op, NodeAttributes attributes = {}) {
  return
      [op, attributes = std::move(attributes)](E e) { return Names{e.out.add(op, e.inputs(), attributes)}; };
}

Exporters::mapped_type along_axis(const char* op) {
  return [op](E e) { return Names{e.out.add(op, e.inputs(), {{"axis", e.attribute(attr::axis)}})}; };
}

Exporters::mapped_type reduction(const char* op) {
  return [op](E e) {
    // Runtimes mishandle a negative axis of an empty tensor.
    Ints axes = e.attribute(attr::axes);
    for (std::int64_t& axis : axes) axis += axis < 0 ? std::ssize(e.type().shape) : 0;
    return Names{e.out.add(op, {e.x(), e.out.integers(axes)}, {{"keepdims", e.attribute(attr::keep_dims)}})};
  };
}

Exporters::mapped_type position(const char* op) {
  return [op](E e) {
    return Names{e.out.add(op, {e.x()},
                           {{"axis", e.attribute(attr::axis)}, {"keepdims", e.attribute(attr::keep_dims)}})};
  };
}

Exporters::mapped_type random(const char* op) {
  return [op](E e) {
    NodeAttributes attributes;
    if (const auto seed = e.attribute(attr::seed); seed >= 0)
      attributes.emplace_back("seed", static_cast<double>(seed));
    return Names{e.out.add(op, {e.out.zeros(e.result())}, attributes)};
  };
}

Name scalar(Writer& out, std::int64_t value) { return out.constant(Tensor::scalar(value)); }
Name scalar_size(Writer& out, const Dim& size) { return out.add("Squeeze", {out.sizes({size})}); }
Name reshaped(Writer& out, const Name& x, const Shape& shape) {
  return out.add("Reshape", {x, out.sizes(shape)}, {{"allowzero", 1}});
}
Name as_dtype(E e, std::size_t input, DType dtype) {
  return e.type(input).dtype == dtype ? e.x(input) : e.out.cast(e.x(input), dtype);
}

Name sliced(Writer& out, const Name& x, std::int64_t axis, const Dim& start, const Dim& stop,
            std::int64_t step) {
  return out.add("Slice",
                 {x, out.sizes({start}), out.sizes({stop}), out.integers({axis}), out.integers({step})});
}

Names write_slice(E e) {
  return {sliced(e.out, e.x(), e.attribute(attr::axis), e.attribute(attr::start), e.attribute(attr::stop),
                 e.attribute(attr::step))};
}

Names write_transpose(E e) {
  Ints order = e.attribute(attr::order);
  for (std::int64_t& axis : order) axis += axis < 0 ? std::ssize(order) : 0;
  return {
      e.out.add("Transpose", {e.x()}, order.empty() ? NodeAttributes() : NodeAttributes{{"perm", order}})};
}

Shape joined(Shape first, const Shape& second) {
  std::ranges::copy(second, std::back_inserter(first));
  return first;
}

Names write_pad(E e) {
  return {e.out.add("Pad", {e.x(), e.out.sizes(joined(e.attribute(attr::before), e.attribute(attr::after))),
                            reshaped(e.out, e.x(1), {})})};
}

Names write_scatter(E e) {
  const auto& combine = e.attribute(attr::combine);
  const Name rows = e.out.add("Unsqueeze", {e.x(1), e.out.integers({1})});
  return {e.out.add("ScatterND", {e.x(), rows, e.x(2)},
                    {{"reduction", combine == "replace" ? "none" : combine.substr(0, 3)}})};
}

Names write_top_indices(E e) {
  const NodeAttributes attributes{{"axis", e.attribute(attr::axis)}, {"largest", e.attribute(attr::largest)}};
  return {e.out.add("TopK", {e.x(), e.out.sizes({e.attribute(attr::k)})}, attributes, 2)[1]};
}

Names write_arange(E e) {
  return {e.out.cast(
      e.out.add("Range", {scalar(e.out, 0), scalar_size(e.out, e.attribute(attr::count)), scalar(e.out, 1)}),
      e.result().dtype)};
}

/// Ours saturates, and ONNX's leaves the result open. The narrow integers are the ones that values do exceed.
Names write_cast(E e) {
  const DType dtype = e.result().dtype;
  if (!is_floating(e.type().dtype) || !is_integer(dtype) || size_of(dtype) > 2)
    return {e.out.cast(e.x(), dtype)};
  const auto values = static_cast<float>(1 << (8 * size_of(dtype)));
  const float least = is_unsigned(dtype) ? 0 : -values / 2;
  const Names inputs{as_dtype(e, 0, DType::float32), e.out.constant(Tensor::scalar(least)),
                     e.out.constant(Tensor::scalar(least + values - 1))};
  return {e.out.cast(e.out.add("Clip", inputs), dtype)};
}

Names write_bit_cast(E e) {
  e.out.require_opset(26);
  return {e.out.add("BitCast", {e.x()}, {{"to", e.result().dtype}})};
}

Names write_fft(E e) {
  const Shape& shape = e.type().shape;
  const Dim& length = shape[shape.rank() - 2];
  const bool is_inverse = e.attribute(attr::inverse);
  Name y =
      e.out.add("DFT", {reshaped(e.out, e.x(), {Shape(shape.begin(), shape.end() - 2).count(), length, 2})},
                {{"inverse", is_inverse}});
  if (is_inverse) y = e.out.add("Mul", {y, e.out.cast(e.out.sizes({length}), e.type().dtype)});
  return {reshaped(e.out, y, shape)};
}

Names write_suppression(E e) {
  Names inputs;
  for (std::size_t i = 0; i < e.node.inputs.size(); ++i) inputs.push_back(as_dtype(e, i, DType::float32));
  inputs.insert(inputs.begin() + 2, e.out.sizes({e.attribute(attr::k)}));
  const Name rows =
      e.out.add("NonMaxSuppression", inputs, {{"center_point_box", e.attribute(attr::centred)}});
  const Name count = e.out.add("Shape", {rows}, {{"end", 1}});
  const Name missing = e.out.add("Sub", {e.out.sizes({e.result().shape[0]}), count});
  return {e.out.add("Pad", {rows, e.out.add("Concat", {e.out.integers({0, 0}), missing, e.out.integers({0})},
                                            {{"axis", 0}})}),
          e.out.add("Squeeze", {count})};
}

// ---- Normalisation

Names write_batch_norm(E e) {
  Names inputs;
  for (std::size_t i = 0; i < e.node.inputs.size(); ++i) inputs.push_back(as_dtype(e, i, e.type().dtype));
  return {e.out.add("BatchNormalization", inputs, {{"epsilon", e.attribute(attr::epsilon)}})};
}

Names write_running_batch_norm(E e) {
  if (!e.attribute(attr::training)) return {write_batch_norm(e)[0], e.x(3), e.x(4)};
  return e.out.add("BatchNormalization", e.inputs(),
                   {{"epsilon", e.attribute(attr::epsilon)},
                    {"momentum", e.attribute(attr::momentum)},
                    {"training_mode", 1}},
                   3);
}

/// Nothing reads the result, but an index out of range fails the run.
Names write_ensure(E e) {
  const Name failures = e.out.add("ReduceSum", {e.out.cast(e.out.add("Not", {e.x()}), DType::int64)});
  e.out.add("Gather", {e.out.integers({0}), failures});
  return {};
}

Names write_dropout(E e) {
  NodeAttributes attributes;
  if (const auto seed = e.attribute(attr::seed); seed >= 0) attributes.emplace_back("seed", seed);
  return e.out.add("Dropout",
                   {e.x(), e.out.constant(Tensor::scalar(static_cast<float>(e.attribute(attr::ratio)))),
                    e.out.constant(Tensor::scalar(e.attribute(attr::training)))},
                   attributes, 2);
}

Names write_layer_norm(E e) {
  const auto axis = e.attribute(attr::axis);
  const Shape normalized(e.type().shape.begin() + e.type().shape.axis(axis), e.type().shape.end());
  const auto parameter = [&](std::size_t input) {
    const Name given = as_dtype(e, input, e.type().dtype);
    return e.type(input).shape == normalized ? given : e.out.add("Expand", {given, e.out.sizes(normalized)});
  };
  return {e.out.add("LayerNormalization", {e.x(), parameter(1), parameter(2)},
                    {{"axis", axis}, {"epsilon", e.attribute(attr::epsilon)}})};
}

// ---- Windows

/// With an entry per axis.
struct Geometry {
  Geometry(E e, const Shape& input, const Shape& kernel) {
    for (std::size_t i = 0; i + 2 < input.rank(); ++i) {
      const SymbolicAxis axis(input[2 + i], kernel[i % kernel.size()], e.node.attributes, input.size() - 2,
                              i);
      taps.push_back(kernel[i % kernel.size()]);
      strides.push_back(axis.stride);
      dilations.push_back(axis.dilation);
      before.push_back(axis.before);
      after.push_back(axis.after);
    }
  }

  bool has_fixed_pads() const { return before.is_static() && after.is_static(); }
  NodeAttributes attributes() const {
    NodeAttributes all{{"strides", strides}};
    // ONNX Runtime fails on a quantised AveragePool that has any.
    if (std::ranges::count(dilations, 1) != std::ssize(dilations)) all.emplace_back("dilations", dilations);
    if (has_fixed_pads()) all.emplace_back("pads", joined(before, after).sizes());
    return all;
  }
  Name padded(Writer& out, const Name& x) const {
    return out.add("Pad", {x, out.sizes(joined(with_spatial(0, 0, before), with_spatial(0, 0, after)))});
  }

  Shape taps;
  Ints strides;
  Ints dilations;
  Shape before;
  Shape after;
};

Names write_conv(E e) {
  const Geometry geometry(e, e.type().shape, spatial(e.type(1).shape));
  NodeAttributes attributes = geometry.attributes();
  attributes.emplace_back("group", e.attribute(attr::groups));
  return {e.out.add("Conv", {geometry.has_fixed_pads() ? e.x() : geometry.padded(e.out, e.x()), e.x(1)},
                    attributes)};
}

/// ONNX wants a vector where ours has further axes of size 1.
Name zero_points(E e, std::size_t input) {
  return e.type(input).shape.size() <= 1 ? e.x(input)
                                         : reshaped(e.out, e.x(input), {e.type(input).shape.count()});
}

Names write_integer_conv(E e) {
  const Geometry geometry(e, e.type().shape, spatial(e.type(1).shape));
  NodeAttributes attributes = geometry.attributes();
  attributes.emplace_back("group", e.attribute(attr::groups));
  if (!geometry.has_fixed_pads())
    attributes.emplace_back("auto_pad", e.attribute(attr::pad_mode) == "same" ? "SAME_UPPER" : "SAME_LOWER");
  return {e.out.add("ConvInteger", {e.x(), e.x(1), zero_points(e, 2), zero_points(e, 3)}, attributes)};
}

Names write_integer_matmul(E e) {
  const auto zero = [&](std::size_t side) {
    return e.type(side).shape.size() > 2 ? e.x(side + 2) : zero_points(e, side + 2);
  };
  return {e.out.add("MatMulInteger", {e.x(), e.x(1), zero(0), zero(1)})};
}

Names write_conv_transpose(E e) {
  Geometry geometry(e, e.result().shape, spatial(e.type(1).shape));
  for (std::size_t i = 0; i < geometry.taps.size(); ++i) {
    const Dim whole = (e.type().shape[2 + i] - 1) * geometry.strides[i] +
                      (geometry.taps[i] - 1) * geometry.dilations[i] + 1;
    geometry.after[i] = whole - geometry.before[i] - e.result().shape[2 + i];
  }
  const bool is_fixed = geometry.has_fixed_pads();
  Ints added(geometry.taps.size());
  for (std::size_t i = 0; i < added.size(); ++i) {
    if (is_fixed) added[i] = max(-geometry.after[i], 0).value();
    geometry.before[i] = is_fixed ? geometry.before[i] : -geometry.before[i];
    geometry.after[i] = is_fixed ? max(geometry.after[i], 0) : -geometry.after[i];
  }
  NodeAttributes attributes = geometry.attributes();
  attributes.insert(attributes.end(), {{"group", e.attribute(attr::groups)}, {"output_padding", added}});
  const Name y = e.out.add("ConvTranspose", e.inputs(), attributes);
  return {is_fixed ? y : geometry.padded(e.out, y)};
}

NodeAttributes pool_attributes(E e) {
  const Geometry geometry(e, e.type().shape, e.attribute(attr::kernel));
  const auto& mode = e.attribute(attr::pad_mode);
  // Earlier opsets count a last window that starts in the padding.
  if (e.attribute(attr::ceil_mode)) e.out.require_opset(22);
  NodeAttributes attributes = geometry.attributes();
  attributes.insert(attributes.end(),
                    {{"kernel_shape", geometry.taps.sizes()},
                     {"ceil_mode", e.attribute(attr::ceil_mode) && !mode.starts_with("same")}});
  if (!geometry.has_fixed_pads())
    attributes.emplace_back("auto_pad", mode == "same" ? "SAME_UPPER" : "SAME_LOWER");
  return attributes;
}

Names write_avg_pool(E e) {
  NodeAttributes attributes = pool_attributes(e);
  attributes.emplace_back("count_include_pad", e.attribute(attr::count_padding));
  return {e.out.add("AveragePool", {e.x()}, attributes)};
}

Names write_max_pool_select(E e) {
  const Name winners = e.out.add("MaxPool", {e.x()}, pool_attributes(e), 2)[1];
  return {e.out.add("Gather", {reshaped(e.out, e.x(1), {-1}), winners})};
}

// ---- Recurrent layers

/// The operators take a projected input. ONNX wants the projection too, so it is looked up, or else an
/// identity.
struct Projection {
  explicit Projection(E e) : x(e.x()) {
    const Dim& width = e.type().shape.back();
    const Node* sum = e.out.producer(e.node.inputs[0], op::add);
    const Node* product = e.out.producer(sum != nullptr ? sum->inputs[0] : e.node.inputs[0], op::matmul);
    const auto rank_of = [&](const Node* node, std::size_t input) {
      return e.out.ir().type(node->inputs[input]).shape.size();
    };
    const bool is_found = product != nullptr && rank_of(product, 0) == 3 && rank_of(product, 1) == 2 &&
                          (sum == nullptr || e.out.ir().type(sum->inputs[1]).shape == Shape{width});
    if (is_found) x = e.out.name_of(product->inputs[0]);
    weight = is_found ? e.out.add("Transpose", {e.out.name_of(product->inputs[1])})
                      : e.out.add("EyeLike", {e.out.zeros({e.type().dtype, {width, width}})});
    bias =
        is_found && sum != nullptr ? e.out.name_of(sum->inputs[1]) : e.out.zeros({e.type().dtype, {width}});
  }

  Name x;
  Name weight;
  Name bias;
};

/// `order` lists our gates in ONNX's order.
Exporters::mapped_type recurrent(const char* op, Ints order, std::size_t states) {
  return [op, order = std::move(order), states](E e) {
    Writer& out = e.out;
    const std::int64_t hidden = e.type(1).shape.back().value();
    Ints rows;
    for (const std::int64_t gate : order) {
      for (std::int64_t row = 0; row < hidden; ++row) rows.push_back(gate * hidden + row);
    }
    const auto with_direction = [&](const Name& x) { return out.add("Unsqueeze", {x, out.integers({0})}); };
    const auto reordered = [&](const Name& x) {
      return with_direction(out.add("Gather", {x, out.integers(rows)}));
    };
    const Projection projection(e);
    Names inputs{projection.x, reordered(projection.weight), reordered(e.x(1)),
                 out.add("Concat", {reordered(projection.bias), reordered(e.x(2))}, {{"axis", 1}}),
                 e.node.inputs.size() > 3 + states ? as_dtype(e, 3 + states, DType::int32) : ""};
    for (std::size_t state = 0; state < states; ++state) inputs.push_back(with_direction(e.x(3 + state)));
    NodeAttributes attributes{{"hidden_size", hidden},
                              {"direction", e.attribute(attr::reverse) ? "reverse" : "forward"}};
    if (states == 1) attributes.emplace_back("linear_before_reset", 1);
    Names outputs = out.add(op, inputs, attributes, 1 + states);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = out.add("Squeeze", {outputs[i], out.integers({i == 0 ? 1 : 0})});
      if (i == 0 || inputs[4].empty()) continue;
      // A sequence of no steps keeps its state, where runtimes give zeros.
      const Name has_steps = out.add(
          "Greater", {out.add("Unsqueeze", {inputs[4], out.integers({1})}), out.constant(Tensor::scalar(0))});
      outputs[i] = out.add("Where", {has_steps, outputs[i], e.x(2 + i)});
    }
    return outputs;
  };
}

// ---- Stacks, as sequences with the top at the end

Names write_push_rows(E e) {
  return {e.out.add("SplitToSequence", {sliced(e.out, e.x(), 0, -1, INT64_MIN, -1)}, {{"keepdims", 0}})};
}

/// A spare row keeps the sequence from being empty, which could not be joined.
Names write_pop_rows(E e) {
  const Name spare = e.out.zeros({e.result().dtype, {e.result().shape.begin() + 1, e.result().shape.end()}});
  const Name rows =
      e.out.add("ConcatFromSequence", {e.out.add("SequenceInsert", {e.x(), spare, scalar(e.out, 0)})},
                {{"axis", 0}, {"new_axis", 1}});
  return {sliced(e.out, rows, 0, -1, 0, -1)};
}

}  // namespace

const Exporters& exporters() {
  static const Exporters table{
      {op::abs, plain("Abs")},
      {op::acos, plain("Acos")},
      {op::acosh, plain("Acosh")},
      {op::add, plain("Add")},
      {op::amax, reduction("ReduceMax")},
      {op::amin, reduction("ReduceMin")},
      {op::arange, write_arange},
      {op::argmax, position("ArgMax")},
      {op::argmin, position("ArgMin")},
      {op::asin, plain("Asin")},
      {op::asinh, plain("Asinh")},
      {op::atan, plain("Atan")},
      {op::atanh, plain("Atanh")},
      {op::avg_pool, write_avg_pool},
      {op::barrier, plain("Identity")},
      {op::batch_norm, write_batch_norm},
      {op::bit_cast, write_bit_cast},
      {op::bitwise_and, plain("BitwiseAnd")},
      {op::bitwise_or, plain("BitwiseOr")},
      {op::bitwise_xor, plain("BitwiseXor")},
      {op::broadcast_to,
       [](E e) {
         return Names{e.out.add("Expand", {e.x(), e.out.sizes(e.attribute(attr::shape))})};
       }},
      {op::cast, write_cast},
      {op::ceil, plain("Ceil")},
      {op::clamp, plain("Clip")},
      {op::concat, along_axis("Concat")},
      {op::conv, write_conv},
      {op::conv_transpose, write_conv_transpose},
      {op::cos, plain("Cos")},
      {op::cosh, plain("Cosh")},
      {op::cumsum,
       [](E e) {
         return Names{e.out.add("CumSum", {e.x(), scalar(e.out, e.attribute(attr::axis))})};
       }},
      {op::dequantize, write_dequantize},
      {op::det, plain("Det")},
      {op::div, plain("Div")},
      {op::dropout, write_dropout},
      {op::dynamic_quantization, write_dynamic_quantization},
      {op::ensure, write_ensure},
      {op::equal, plain("Equal")},
      {op::erf, plain("Erf")},
      {op::exp, plain("Exp")},
      {op::fft, write_fft},
      {op::floor, plain("Floor")},
      {op::fmod, plain("Mod", {{"fmod", 1}})},
      {op::gather, along_axis("Gather")},
      {op::gather_elements, along_axis("GatherElements")},
      {op::gather_nd,
       [](E e) {
         return Names{e.out.add("GatherND", {e.x(), as_dtype(e, 1, DType::int64)},
                                {{"batch_dims", e.attribute(attr::batch_axes)}})};
       }},
      {op::gelu, plain("Gelu")},
      {op::gelu_tanh, plain("Gelu", {{"approximate", "tanh"}})},
      {op::greater, plain("Greater")},
      {op::greater_equal, plain("GreaterOrEqual")},
      {op::gru, recurrent("GRU", {1, 0, 2}, 1)},
      {op::integer_conv, write_integer_conv},
      {op::integer_matmul, write_integer_matmul},
      {op::is_nan, plain("IsNaN")},
      {op::layer_norm, write_layer_norm},
      {op::leaky_relu,
       [](E e) {
         return Names{e.out.add("LeakyRelu", {e.x()},
                                {{"alpha", e.out.ir().values[e.node.inputs[1]].constant.item<double>()}})};
       }},
      {op::less, plain("Less")},
      {op::less_equal, plain("LessOrEqual")},
      {op::log, plain("Log")},
      {op::log_softmax, along_axis("LogSoftmax")},
      {op::logical_and, plain("And")},
      {op::logical_not, plain("Not")},
      {op::logical_or, plain("Or")},
      {op::lstm, recurrent("LSTM", {0, 3, 1, 2}, 2)},
      {op::matmul, plain("MatMul")},
      {op::max_pool, [](E e) { return Names{e.out.add("MaxPool", {e.x()}, pool_attributes(e))}; }},
      {op::max_pool_select, write_max_pool_select},
      {op::maximum, plain("Max")},
      {op::mean, reduction("ReduceMean")},
      {op::minimum, plain("Min")},
      {op::mod, plain("Mod")},
      {op::mul, plain("Mul")},
      {op::neg, plain("Neg")},
      {op::non_max_suppression, write_suppression},
      {op::pad, write_pad},
      {op::pop,
       [](E e) {
         return Names{e.out.add("SequenceErase", {e.x()}),
                      e.out.add("SequenceAt", {e.x(), scalar(e.out, -1)})};
       }},
      {op::pop_rows, write_pop_rows},
      {op::pow, plain("Pow")},
      {op::prod, reduction("ReduceProd")},
      {op::push, plain("SequenceInsert")},
      {op::push_rows, write_push_rows},
      {op::quantize, write_quantize},
      {op::random_normal, random("RandomNormalLike")},
      {op::random_uniform, random("RandomUniformLike")},
      {op::relu, plain("Relu")},
      {op::reshape,
       [](E e) {
         return Names{reshaped(e.out, e.x(),
                               e.result().shape.has_rank() ? e.result().shape : e.attribute(attr::shape))};
       }},
      {op::round, plain("Round")},
      {op::running_batch_norm, write_running_batch_norm},
      {op::scatter, write_scatter},
      {op::shift_left, plain("BitShift", {{"direction", "LEFT"}})},
      {op::shift_right, plain("BitShift", {{"direction", "RIGHT"}})},
      {op::sigmoid, plain("Sigmoid")},
      {op::sign, plain("Sign")},
      {op::sin, plain("Sin")},
      {op::sinh, plain("Sinh")},
      {op::sizes_as_tensor, [](E e) { return Names{e.out.sizes(e.attribute(attr::sizes))}; }},
      {op::slice, write_slice},
      {op::softmax, along_axis("Softmax")},
      {op::softplus, plain("Softplus")},
      {op::sqrt, plain("Sqrt")},
      {op::stop_gradient, plain("Identity")},
      {op::sub, plain("Sub")},
      {op::sum, reduction("ReduceSum")},
      {op::tan, plain("Tan")},
      {op::tanh, plain("Tanh")},
      {op::top_indices, write_top_indices},
      {op::transpose, write_transpose},
      {op::trunc_div, plain("Div")},
      {op::uninitialized, [](E e) { return Names{e.out.zeros(e.result())}; }},
      {op::where, plain("Where")},
  };
  return table;
}

}  // namespace engine::detail::onnx_export
