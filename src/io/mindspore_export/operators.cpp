// The MindSpore operators for each of ours. lowering.cpp has brought each into the form that is written here.
#include "core/fail.hpp"
#include "io/mindspore_export/writer.hpp"
#include "ops/window.hpp"

namespace engine::detail::mindir_export {
namespace {

using E = const Export&;
using Exporter = Exporters::mapped_type;

constexpr std::int64_t zero = 0;

/// The node's inputs, and then these.
Exporter plain(const char* op, std::vector<Argument> options = {}) {
  return [op, options = std::move(options)](E e) {
    std::vector<Argument> inputs;
    for (std::size_t i = 0; i < e.node.inputs.size(); ++i) inputs.emplace_back(e.x(i));
    inputs.insert(inputs.end(), options.begin(), options.end());
    return e.out.add(op, inputs);
  };
}

std::int64_t axis_of(E e) { return static_cast<std::int64_t>(e.type().shape.axis(e.attribute(attr::axis))); }
Name reshaped(E e, const Name& x, const Shape& shape) {
  return e.out.add("Reshape", {x, e.out.sizes(shape)});
}

Exporter reduction(const char* op) {
  return [op](E e) {
    std::vector<Argument> inputs{e.x(), e.attribute(attr::axes), e.attribute(attr::keep_dims)};
    if (e.node.is(op::sum)) inputs.emplace_back(false);  // no axes means all
    return e.out.add(op, inputs);
  };
}

Exporter position(const char* op) {
  return [op](E e) {
    return reshaped(e, e.out.add(op, {e.x(), axis_of(e), DType::int64}), e.result().shape);
  };
}

Exporter running(const char* op) {
  return [op](E e) { return e.out.add(op, {e.x(), axis_of(e), false, false}); };
}

Name write_slice(E e) {
  const std::int64_t axis = axis_of(e);
  const std::int64_t step = e.attribute(attr::step);
  // A bit of a mask leaves that end of that axis open.
  const auto bound = [&](const Dim& given, bool is_at_start) {
    const bool is_open = given == (is_at_start ? INT64_MIN : INT64_MAX);
    Shape bounds(axis + 1, 0);
    bounds[axis] = is_open             ? 0
                   : given.is_static() ? std::clamp<std::int64_t>(given.value(), INT32_MIN, INT32_MAX)
                                       : given;
    return std::pair(e.out.sizes(bounds), (std::int64_t{is_open ? 2 : 1} << axis) - 1);
  };
  const auto [begin, begin_mask] = bound(e.attribute(attr::start), step > 0);
  const auto [end, end_mask] = bound(e.attribute(attr::stop), step < 0);
  Ints steps(axis + 1, 1);
  steps[axis] = step;
  return e.out.add("StridedSlice", {e.x(), begin, end, steps, begin_mask, end_mask, zero, zero, zero});
}

Name write_transpose(E e) {
  Ints order = e.attribute(attr::order);
  for (std::int64_t& axis : order) axis += axis < 0 ? std::ssize(order) : 0;
  return order.empty() ? e.x() : e.out.add("Transpose", {e.x(), order});
}

Name write_concat(E e) { return e.out.add("Concat", {plain("MakeTuple")(e), axis_of(e)}); }

Name write_arange(E e) {
  const Dim& count = e.attribute(attr::count);
  const std::int64_t most =
      count.is_static() ? std::max<std::int64_t>(count.value(), 1) : std::int64_t{1} << 24;
  return e.out.add("Cast",
                   {e.out.add("Range", {zero, e.out.size(count), std::int64_t{1}, most}), e.result().dtype});
}

Name write_sizes(E e) {
  const Shape& sizes = e.attribute(attr::sizes);
  if (!sizes.is_static()) return e.out.add("TupleToTensor", {e.out.sizes(sizes), DType::int64});
  return e.out.add("Identity", {Tensor::from(std::span<const std::int64_t>(sizes.sizes()), {sizes.size()})});
}

Name write_top_indices(E e) {
  const std::int64_t axis = axis_of(e);
  const Name sorted =
      e.out.add("Sort", {e.x()}, {{"axis", axis}, {"descending", e.attribute(attr::largest)}});
  const Name first = e.out.add(
      "Slice", {e.out.item(sorted, 1), Ints(e.result().shape.size(), 0), e.out.sizes(e.result().shape)});
  return e.out.add("Cast", {first, DType::int64});
}

/// Only Gather and GatherD count a negative index from the end themselves.
Name from_start(E e, const Name& given, const Shape& sizes) {
  const Name indices = e.out.add("Cast", {given, DType::int64});
  const Name lengths = e.out.add("TupleToTensor", {e.out.sizes(sizes), DType::int64});
  return e.out.add("Select", {e.out.add("Less", {indices, Tensor::scalar(zero)}),
                              e.out.add("Add", {indices, lengths}), indices});
}

Name write_gather_nd(E e) {
  if (e.attribute(attr::batch_axes) != 0) fail<UnsupportedError>("batch axes cannot be written as MindIR");
  const Shape& shape = e.type().shape;
  return e.out.add(
      "GatherNd",
      {e.x(), from_start(e, e.x(1), {shape.begin(), shape.begin() + e.type(1).shape.back().value()})});
}

Name write_scatter(E e) {
  const std::string& combine = e.attribute(attr::combine);
  if (combine != "replace" && combine != "add")
    fail<UnsupportedError>("'{}' cannot be written as MindIR", combine);
  const Name rows = from_start(e, reshaped(e, e.x(1), {e.type(1).shape[0], 1}), {e.type().shape[0]});
  return e.out.add(combine == "add" ? "TensorScatterAdd" : "TensorScatterUpdate", {e.x(), rows, e.x(2)});
}

/// Nothing reads the result, but an index out of range fails the run.
Name write_ensure(E e) {
  const Name failed = e.out.add("Cast", {e.out.add("LogicalNot", {e.x()}), DType::int64});
  const Name count = e.out.add("ReduceSum", {failed, Ints{}, false, false});
  e.out.keep(e.out.add("Gather", {Tensor::from({zero}), count, zero, zero}));
  return {};
}

Name write_batch_norm(E e) {
  constexpr double momentum = 0.1;  // unused, since it does not train
  return e.out.item(plain("BatchNorm", {false, e.attribute(attr::epsilon), momentum, zero})(e), 0);
}

Name write_layer_norm(E e) {
  return e.out.item(plain("LayerNorm", {axis_of(e), axis_of(e), e.attribute(attr::epsilon)})(e), 0);
}

// ---- Windows

/// With 1 for the batch and the channels.
Ints for_all_axes(const Ints& given, std::size_t rank) {
  Ints all{1, 1};
  while (all.size() < rank) all.push_back(given[(all.size() - 2) % given.size()]);
  return all;
}

Writer::Options conv_options(E e, const Shape& input, std::int64_t out_channels) {
  const Ints kernel = spatial(e.type(1).shape).sizes();
  Ints pads;
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    const SymbolicAxis axis(input[2 + i], kernel[i], e.node.attributes, kernel.size(), i);
    for (const Dim& amount : {axis.before, axis.after}) pads.push_back(amount.value());
  }
  const bool is_volume = kernel.size() == 3;
  const std::int64_t groups = e.attribute(attr::groups);
  Writer::Options options{{"kernel_size", kernel},
                          {"out_channel", out_channels},
                          {"mode", std::int64_t{1}},
                          {"pad_mode", "pad"},
                          {"pad", pads},
                          {"pad_list", pads},
                          {"group", groups},
                          {"groups", groups},
                          {"format", is_volume ? "NCDHW" : "NCHW"}};
  options.emplace_back(is_volume ? "strides" : "stride",
                       for_all_axes(e.attribute(attr::strides), input.size()));
  options.emplace_back(is_volume ? "dilations" : "dilation",
                       for_all_axes(e.attribute(attr::dilations), input.size()));
  return options;
}

Name write_conv(E e) {
  return e.out.add(e.type().shape.size() == 5 ? "Conv3D" : "Conv2D", {e.x(), e.x(1)},
                   conv_options(e, e.type().shape, e.type(1).shape[0].value()));
}

Name write_conv_transpose(E e) {
  if (e.type().shape.size() != 4)
    fail<UnsupportedError>("only one or two spatial axes can be written as MindIR");
  return e.out.add("Conv2DTranspose", {e.x(), e.x(1), e.out.sizes(e.result().shape)},
                   conv_options(e, e.result().shape, e.type(1).shape[0].value()));
}

Name write_max_pool(E e) {
  return e.out.add("MaxPool", {e.x()},
                   {{"kernel_size", for_all_axes(e.attribute(attr::kernel), 4)},
                    {"strides", for_all_axes(e.attribute(attr::strides), 4)},
                    {"pad_mode", "VALID"},
                    {"format", "NCHW"}});
}

Name write_avg_pool(E e) {
  constexpr std::int64_t valid = 2;
  return e.out.add("AvgPool", {e.x(), e.attribute(attr::kernel), e.attribute(attr::strides), valid, zero});
}

}  // namespace

bool is_function_primitive(std::string_view op) {
  static const std::set<std::string_view> others{
      "BitwiseAnd",    "BitwiseOr",   "BitwiseXor",   "Conv2D",     "Conv2DTranspose",
      "Conv3D",        "Depend",      "IsNan",        "Load",       "MakeTuple",
      "MaxPool",       "Mod",         "ScalarMax",    "ScalarMin",  "Slice",
      "Softplus",      "Sort",        "StopGradient", "Switch",     "TensorScatterUpdate",
      "TensorToTuple", "TruncateDiv", "TupleGetItem", "UpdateState"};
  return !others.contains(op);
}

const Exporters& exporters() {
  static const Exporters table{
      {op::abs, plain("Abs")},
      {op::acos, plain("ACos")},
      {op::acosh, plain("Acosh")},
      {op::add, plain("Add")},
      {op::amax, reduction("ReduceMax")},
      {op::amin, reduction("ReduceMin")},
      {op::arange, write_arange},
      {op::argmax, position("Argmax")},
      {op::argmin, position("Argmin")},
      {op::asin, plain("Asin")},
      {op::asinh, plain("Asinh")},
      {op::atan, plain("Atan")},
      {op::atan2, plain("Atan2")},
      {op::atanh, plain("Atanh")},
      {op::avg_pool, write_avg_pool},
      {op::barrier, plain("Identity")},
      {op::batch_norm, write_batch_norm},
      {op::bitwise_and, plain("BitwiseAnd")},
      {op::bitwise_or, plain("BitwiseOr")},
      {op::bitwise_xor, plain("BitwiseXor")},
      {op::broadcast_to,
       [](E e) {
         return e.out.add("BroadcastTo", {e.x(), e.out.sizes(e.result().shape)});
       }},
      {op::cast,
       [](E e) {
         return e.out.add("Cast", {e.x(), e.result().dtype});
       }},
      {op::ceil, plain("Ceil")},
      {op::concat, write_concat},
      {op::conv, write_conv},
      {op::conv_transpose, write_conv_transpose},
      {op::cos, plain("Cos")},
      {op::cosh, plain("Cosh")},
      {op::cumprod, running("CumProd")},
      {op::cumsum, running("CumSum")},
      {op::div, plain("Div")},
      {op::ensure, write_ensure},
      {op::equal, plain("Equal")},
      {op::erf, plain("Erf")},
      {op::exp, plain("Exp")},
      {op::expm1, plain("Expm1")},
      {op::floor, plain("Floor")},
      {op::floor_div, plain("FloorDiv")},
      {op::fmod, plain("Mod")},
      {op::gather,
       [](E e) {
         return e.out.add("Gather", {e.x(), e.x(1), axis_of(e), zero});
       }},
      {op::gather_elements,
       [](E e) {
         return e.out.add("GatherD", {e.x(), axis_of(e), e.x(1)});
       }},
      {op::gather_nd, write_gather_nd},
      {op::gelu_tanh, plain("GeLU")},
      {op::greater, plain("Greater")},
      {op::greater_equal, plain("GreaterEqual")},
      {op::is_finite, plain("IsFinite")},
      {op::is_nan, plain("IsNan")},
      {op::layer_norm, write_layer_norm},
      {op::less, plain("Less")},
      {op::less_equal, plain("LessEqual")},
      {op::log, plain("Log")},
      {op::log1p, plain("Log1p")},
      {op::log_softmax,
       [](E e) {
         return e.out.add("LogSoftmax", {e.x(), axis_of(e)});
       }},
      {op::logical_and, plain("LogicalAnd")},
      {op::logical_not, plain("LogicalNot")},
      {op::logical_or, plain("LogicalOr")},
      {op::matmul, plain("MatMulExt")},
      {op::max_pool, write_max_pool},
      {op::maximum, plain("Maximum")},
      {op::mean, reduction("ReduceMean")},
      {op::minimum, plain("Minimum")},
      {op::mod, plain("FloorMod")},
      {op::mul, plain("Mul")},
      {op::neg, plain("Neg")},
      {op::not_equal, plain("NotEqual")},
      {op::pow, plain("Pow")},
      {op::prod, reduction("ReduceProd")},
      {op::relu, plain("ReLU")},
      {op::relu6, plain("ReLU6")},
      {op::reshape,
       [](E e) {
         return reshaped(e, e.x(), e.result().shape.has_rank() ? e.result().shape : e.attribute(attr::shape));
       }},
      {op::round, plain("Round", {zero})},
      {op::scatter, write_scatter},
      {op::sigmoid, plain("Sigmoid")},
      {op::sign, plain("Sign")},
      {op::silu, plain("SiLU")},
      {op::sin, plain("Sin")},
      {op::sinh, plain("Sinh")},
      {op::sizes_as_tensor, write_sizes},
      {op::slice, write_slice},
      {op::softmax,
       [](E e) {
         return e.out.add("Softmax", {e.x(), Ints{axis_of(e)}});
       }},
      {op::softplus, plain("Softplus")},
      {op::sqrt, plain("Sqrt")},
      {op::stop_gradient, plain("StopGradient")},
      {op::sub, plain("Sub")},
      {op::sum, reduction("ReduceSum")},
      {op::tan, plain("Tan")},
      {op::tanh, plain("Tanh")},
      {op::top_indices, write_top_indices},
      {op::transpose, write_transpose},
      {op::trunc_div, plain("TruncateDiv")},
      {op::where, plain("Select")},
  };
  return table;
}

}  // namespace engine::detail::mindir_export
