// Formulas for the operators, and the dtypes of operators, that ONNX does not have.
#include <cmath>
#include <numbers>

#include "io/onnx/converter.hpp"
#include "io/onnx/repeat.hpp"
#include "io/onnx_export/writer.hpp"
#include "ir/control_ops.hpp"
#include "ops/gradients.hpp"
#include "ops/window.hpp"
#include "passes/rewriter.hpp"

namespace engine::detail::onnx_export {
namespace {

using X = const Tensors&;
using A = const Attributes&;

Tensor floored_remainder(const Tensor& a, const Tensor& b) {
  const Tensor remainder = fmod(a, b);
  return where(logical_and(remainder != 0, (remainder < 0) != (b < 0)), remainder + b, remainder);
}

/// A loop along the axis, which computes as the reference kernel does.
Tensor running_products(X x, A attributes) {
  const auto axis = attributes.get(attr::axis);
  const Tensor rows =
      cast(move_axis(x[0], axis, 0), is_floating(x[0].dtype()) ? DType::float64 : x[0].dtype());
  const auto step = [](const Tensors& total, const Tensors& row) {
    const Tensor product = total[0] * row[0];
    return onnx::LoopStep{{product}, {product}};
  };
  const Tensor start = ones(with_axis(rows.shape(), 0, {}), rows.dtype());
  return cast(onnx::scan({start}, {rows}, 1, step).rows[0].stacked(axis), x[0].dtype());
}

/// Each step joins each element with one that is twice as far back.
Tensor running_log_sums(X x, A attributes) {
  const auto axis = attributes.get(attr::axis);
  const Tensor positions = arange(x[0].dim(axis));
  const auto step = [&](const Tensors& state) {
    const Tensor earlier = gather(state[1], maximum(positions - state[0], 0), axis);
    return Tensors{state[0] * 2, where(aligned_at(positions >= state[0], x[0], axis),
                                       logaddexp(earlier, state[1]), state[1])};
  };
  return loop([&](const Tensors& state) { return state[0] < as_scalar(x[0].dim(axis)); }, step,
              {as_scalar(1), x[0]})[1];
}

/// The cofactor of (i, j) is the determinant with row i replaced by the j-th unit vector.
Tensor cofactors_by_determinants(X x, A /*attributes*/) {
  const Tensor positions = arange(x[0].dim(-1));
  const Tensor is_same = unsqueeze(positions, {1}) == positions;
  return apply_one(builtin(op::det),
                   {where(unsqueeze(is_same, {1, 3}), cast(unsqueeze(is_same, {1}), x[0].dtype()),
                          unsqueeze(x[0], {-4, -3}))});
}

/// The adjoint of an operator that only reads elements: add them where it would read.
Tensor scattered(const Op& reader, Tensors inputs, const Shape& shape, const Attributes& attributes) {
  const Tensor values = std::exchange(inputs[0], reshape(arange(shape.count()), shape));
  const Tensor positions = engine::apply(reader, inputs, attributes_for(reader, attributes))[0];
  return reshape(scatter_elements(zeros({shape.count()}, values.dtype()), flatten(positions), flatten(values),
                                  0, Scatter::add),
                 shape);
}

Formula scatter_add(op::Id reader) {
  return [reader](X x, A attributes) {
    return scattered(builtin(reader), x, attributes.get(attr::shape), attributes);
  };
}

Tensor unslice(X x, A attributes) {
  return scattered(builtin(op::slice), x,
                   with_axis(x[0].shape(), attributes.get(attr::axis), {attributes.get(attr::size)}),
                   attributes);
}

/// BitShift takes only unsigned integers, and amounts within their width.
Formula shift(bool is_left) {
  return [is_left](X x, A) {
    const DType dtype = x[0].dtype();
    if (dtype == DType::uint64) return Tensor();
    const Tensor wide = cast(x[0], DType::int64);
    const Tensor fill = is_left ? as_scalar(0) : where(wide < 0, -1, 0);
    const Tensor bits = cast(bitwise_xor(wide, fill), DType::uint64);
    const Tensor amount = cast(x[1], DType::int64);
    const Tensor moved = cast(
        (is_left ? shift_left : shift_right)(bits, cast(clamp(amount, 0, 63), DType::uint64)), DType::int64);
    return cast(bitwise_xor(where(logical_and(amount >= 0, amount < 64), moved, 0), fill), dtype);
  };
}

const std::map<op::Id, Formula>& formulas() {
  static const std::map<op::Id, Formula> table{
      {op::atan2,
       [](X x, A) {
         const Tensor angle = atan(x[0] / x[1]);
         const Tensor turned = where(x[0] >= 0, angle + std::numbers::pi, angle - std::numbers::pi);
         return where(logical_and(x[0] == 0, x[1] == 0), 0, where(x[1] < 0, turned, angle));
       }},
      {op::clamp,
       [](X x, A) { return x[1].rank() + x[2].rank() == 0 ? Tensor() : minimum(maximum(x[0], x[1]), x[2]); }},
      {op::cofactors, cofactors_by_determinants},
      {op::cumprod, running_products},
      {op::elu, [](X x, A) { return where(x[0] < 0, expm1(minimum(x[0], 0)) * x[1], x[0]); }},
      {op::expm1,
       [](X x, A) { return where(abs(x[0]) < 1, 2 * tanh(x[0] / 2) / (1 - tanh(x[0] / 2)), exp(x[0]) - 1); }},
      {op::floor_div,
       [](X x, A) {
         return is_floating(x[0].dtype()) ? round((x[0] - x[0] % x[1]) / x[1])
                                          : trunc_div(x[0] - x[0] % x[1], x[1]);
       }},
      {op::is_finite, [](X x, A) { return abs(x[0]) < INFINITY; }},
      {op::leaky_relu,
       [](X x, A) {
         return x[1].rank() == 0 && !x[1].is_traced() ? Tensor() : where(x[0] < 0, x[0] * x[1], x[0]);
       }},
      {op::log1p, [](X x, A) { return where(abs(x[0]) < 0.5, 2 * atanh(x[0] / (2 + x[0])), log(1 + x[0])); }},
      {op::logcumsumexp, running_log_sums},
      {op::mod, [](X x, A) { return is_floating(x[0].dtype()) ? floored_remainder(x[0], x[1]) : Tensor(); }},
      {op::neg, [](X x, A) { return is_unsigned(x[0].dtype()) ? 0 - x[0] : Tensor(); }},
      {op::not_equal, [](X x, A) { return logical_not(x[0] == x[1]); }},
      {op::relu, [](X x, A) { return is_floating(x[0].dtype()) ? Tensor() : maximum(x[0], 0); }},
      {op::relu6, [](X x, A) { return clamp(x[0], 0, 6); }},
      {op::scatter_add, scatter_add(op::gather)},
      {op::scatter_add_elements, scatter_add(op::gather_elements)},
      {op::scatter_add_nd, scatter_add(op::gather_nd)},
      {op::shift_left, shift(true)},
      {op::shift_right, shift(false)},
      {op::silu, [](X x, A) { return x[0] * sigmoid(x[0]); }},
      {op::trunc_div,
       [](X x, A) {
         return is_floating(x[0].dtype()) ? sign(x[0] / x[1]) * floor(abs(x[0] / x[1])) : Tensor();
       }},
      {op::unslice, unslice},
  };
  return table;
}

/// ONNX does not order bools, and runtimes do not select or pad them.
bool compute_bools_as_integers(Rewriter& rewriter, Node& node) {
  const bool lacks_bool =
      node.is_any({op::amax, op::amin, op::argmax, op::argmin, op::greater, op::greater_equal, op::less,
                   op::less_equal, op::maximum, op::minimum, op::pad, op::top_indices, op::where});
  if (!lacks_bool || rewriter.ir().type(node.inputs.back()).dtype != DType::boolean) return false;
  Tensors inputs = rewriter.tensors(node.inputs);
  for (std::size_t i = node.is(op::where) ? 1 : 0; i < inputs.size(); ++i)
    inputs[i] = cast(inputs[i], DType::int32);
  return rewriter.replace(node, cast(engine::apply(*node.op, inputs, node.attributes)[0],
                                     rewriter.ir().type(node.outputs[0]).dtype));
}

}  // namespace

void lower_for_onnx(Ir& ir) {
  lower_quantization(ir);
  rewrite(ir, {applying(formulas()), compute_bools_as_integers, decomposing_all_but(exporters())});
}

}  // namespace engine::detail::onnx_export
