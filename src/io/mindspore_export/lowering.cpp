// Formulas for the operators, and the forms of operators, that MindSpore does not have.
#include <numbers>

#include "core/strides.hpp"
#include "engine/ops/convolution.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/normalization.hpp"
#include "io/mindspore_export/writer.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/shaping.hpp"
#include "ops/window.hpp"
#include "passes/rewriter.hpp"

namespace engine::detail::mindir_export {
namespace {

using X = const Tensors&;
using A = const Attributes&;

Tensor padded_by_concat(X x, A attributes) {
  Tensor y = x[0];
  for (std::int64_t axis = 0; axis < std::ssize(y.shape()); ++axis) {
    const Dim& before = attributes.get(attr::before)[axis];
    const Dim& after = attributes.get(attr::after)[axis];
    // MindSpore broadcasts to no empty shape, so a border that may be empty is made longer and then cut.
    const std::int64_t spare = before.is_static() && after.is_static() ? 0 : 1;
    const auto border = [&](const Dim& amount) {
      return broadcast_to(reshape(x[1], {}), with_axis(y.shape(), axis, {amount + spare}));
    };
    const Shape padded = with_axis(y.shape(), axis, {before + y.dim(axis) + after});
    Tensors parts{y};
    if (before + spare != 0) parts.insert(parts.begin(), border(before));
    if (after + spare != 0) parts.push_back(border(after));
    if (parts.size() > 1) y = concat(parts, axis);
    if (spare != 0) y = reshape(slice(y, axis, 1, -1), padded);
  }
  return y;
}

/// BatchNorm takes rows or images, with all inputs of one dtype.
Tensor batch_norm_of_images(X x, A attributes) {
  const auto is_alike = [&](const Tensor& each) { return each.dtype() == x[0].dtype(); };
  if ((x[0].rank() == 2 || x[0].rank() == 4) && std::ranges::all_of(x, is_alike)) return {};
  const DType dtype = widened(x[0]).dtype();
  const Tensor images = reshape(widened(x[0]), {x[0].dim(0), x[0].dim(1), spatial(x[0].shape()).count(), 1});
  return cast(batch_norm(images, cast(x[1], dtype), cast(x[2], dtype), cast(x[3], dtype), cast(x[4], dtype),
                         attributes.get(attr::epsilon)),
              x[0].dtype());
}

Tensor layer_norm_with_whole_weights(X x, A attributes) {
  const Shape& shape = x[0].shape();
  const TensorType weight{x[0].dtype(),
                          {shape.begin() + shape.axis(attributes.get(attr::axis)), shape.end()}};
  if (x[1].type() == weight && x[2].type() == weight) return {};
  const auto whole = [&](const Tensor& given) {
    return broadcast_to(cast(given, weight.dtype), weight.shape);
  };
  return apply_one(builtin(op::layer_norm), {x[0], whole(x[1]), whole(x[2])}, attributes);
}

// ---- Windows

struct Windows {
  Windows(const Shape& input, const Shape& kernel, A attributes) : before(2, 0), after(2, 0) {
    for (std::size_t i = 0; i + 2 < input.rank(); ++i) {
      const SymbolicAxis axis(input[2 + i], kernel[i % kernel.size()], attributes, input.size() - 2, i);
      taps.push_back(kernel[i % kernel.size()].value());
      strides.push_back(axis.stride);
      dilations.push_back(axis.dilation);
      counts.push_back(axis.output);
      before.push_back(axis.before);
      after.push_back(axis.after);
    }
  }

  Ints taps;
  Ints strides;
  Ints dilations;
  Shape counts;
  Shape before;  // these two also have the batch and the channels
  Shape after;
};

/// A sequence becomes an image of one line, and padding that depends on the sizes a `pad`.
Formula convolution(op::Id id) {
  return [id](X x, A given) {
    const bool is_transposed = id == op::conv_transpose;
    const Windows windows(is_transposed ? with_spatial(1, 1, given.get(attr::sizes)) : x[0].shape(),
                          spatial(x[1].shape()), given);
    Attributes attributes = given;
    attributes.set(attr::pad_mode, std::string("pad"));
    if (!windows.before.is_static() || !windows.after.is_static()) {
      if (is_transposed)
        fail<UnsupportedError>(
            "a transposed convolution whose padding depends on the sizes cannot be written as MindIR");
      attributes.set(attr::pads, Ints{0});
      return apply_one(builtin(id), {pad(x[0], windows.before, windows.after), x[1]}, attributes);
    }
    if (x[0].rank() != 3) return Tensor();
    attributes.set(attr::pads, Ints{0, windows.before[2].value(), 0, windows.after[2].value()});
    attributes.set(attr::strides, Ints{1, windows.strides[0]});
    attributes.set(attr::dilations, Ints{1, windows.dilations[0]});
    if (is_transposed) attributes.set(attr::sizes, Shape{1, given.get(attr::sizes)[0]});
    return apply_one(builtin(id), {unsqueeze(x[0], {2}), unsqueeze(x[1], {2})}, attributes);
  };
}

/// The maximum or the sum of each window of x, which is padded already. Other than images go tap by tap.
Tensor pooled(Tensor x, const Windows& windows, bool is_max) {
  if (windows.dilations == Ints{1, 1}) {
    const PoolOptions options{.strides = windows.strides, .pad_mode = PadMode::valid};
    return is_max ? max_pool(x, windows.taps, options)
                  : avg_pool(x, windows.taps, options) * product(windows.taps);
  }
  for (std::int64_t i = 0; i < std::ssize(windows.taps); ++i) {
    const Tensor whole = x;
    for (std::int64_t tap = 0, start = 0; tap < windows.taps[i]; ++tap, start += windows.dilations[i]) {
      const Tensor taken =
          reshape(slice(whole, 2 + i, start, start + (windows.counts[i] - 1) * windows.strides[i] + 1,
                        windows.strides[i]),
                  with_axis(whole.shape(), 2 + i, {windows.counts[i]}));
      x = tap == 0 ? taken : is_max ? maximum(x, taken) : x + taken;
    }
  }
  return x;
}

Formula pooling(bool is_max) {
  return [is_max](X x, A attributes) {
    const Windows windows(x[0].shape(), attributes.get(attr::kernel), attributes);
    if (attributes.get(attr::pad_mode) == "valid" && !attributes.get(attr::ceil_mode) &&
        windows.dilations == Ints{1, 1} && attributes.get(attr::kernel).size() == 2 &&
        attributes.get(attr::strides).size() == 2)
      return Tensor();
    // The last window may reach past the padding.
    Shape reach(2, 0);
    for (std::size_t i = 0; i < windows.taps.size(); ++i) {
      const Dim end =
          (windows.counts[i] - 1) * windows.strides[i] + (windows.taps[i] - 1) * windows.dilations[i] + 1;
      reach.push_back(max(end - windows.before[2 + i] - x[0].shape()[2 + i], windows.after[2 + i]));
    }
    const Tensor lowest = cast(Tensor::scalar(is_max ? -HUGE_VAL : 0), x[0].dtype());
    Tensor total = pooled(pad(x[0], windows.before, reach, lowest), windows, is_max);
    if (is_max) return total;
    Tensor counted = pad(ones(with_spatial(1, 1, spatial(x[0].shape())), x[0].dtype()), windows.before,
                         windows.after, attributes.get(attr::count_padding) ? 1 : 0);
    for (std::int64_t axis = 2; axis < std::ssize(reach); ++axis)
      counted = with_length(counted, axis, counted.dim(axis) + reach[axis] - windows.after[axis]);
    return total / pooled(counted, windows, false);
  };
}

const std::map<op::Id, Formula>& formulas() {
  static const std::map<op::Id, Formula> table{
      {op::avg_pool, pooling(false)},
      {op::batch_norm, batch_norm_of_images},
      {op::clamp, [](X x, A) { return minimum(maximum(x[0], x[1]), x[2]); }},
      {op::conv, convolution(op::conv)},
      {op::conv_transpose, convolution(op::conv_transpose)},
      {op::elu, [](X x, A) { return where(x[0] < 0, expm1(minimum(x[0], 0)) * x[1], x[0]); }},
      {op::gelu, [](X x, A) { return x[0] * (1 + erf(x[0] / std::numbers::sqrt2)) / 2; }},
      {op::layer_norm, layer_norm_with_whole_weights},
      {op::leaky_relu, [](X x, A) { return where(x[0] < 0, x[0] * x[1], x[0]); }},
      {op::max_pool, pooling(true)},
      {op::pad, padded_by_concat},
      {op::scatter_add,
       [](X x, A attributes) {
         const Shape& shape = attributes.get(attr::shape);
         return scatter_along(zeros(shape, x[0].dtype()), x[1], x[0], shape.axis(attributes.get(attr::axis)),
                              Scatter::add);
       }},
  };
  return table;
}

/// MindSpore does not order bools.
bool order_bools_as_floats(Rewriter& rewriter, Node& node) {
  const bool orders =
      node.is_any({op::amax, op::amin, op::argmax, op::argmin, op::maximum, op::minimum, op::top_indices});
  if (!orders || rewriter.ir().type(node.inputs[0]).dtype != DType::boolean) return false;
  Tensors inputs = rewriter.tensors(node.inputs);
  for (Tensor& input : inputs) input = cast(input, DType::float32);
  return rewriter.replace(node, cast(engine::apply(*node.op, inputs, node.attributes)[0],
                                     rewriter.ir().type(node.outputs[0]).dtype));
}

}  // namespace

void lower_for_mindir(Ir& ir) {
  rewrite(ir, {applying(formulas()), order_bools_as_floats, decomposing_all_but(exporters())});
}

}  // namespace engine::detail::mindir_export
