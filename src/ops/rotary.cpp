// Rotary position embedding.
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/splitting.hpp"

namespace engine::detail {
namespace {

Shapes rotary_shape(const OpCall& call) {
  const Shape& shape = call.shape();
  if (shape.empty() || differ(shape.back() / 2 * 2, shape.back())) fail("the last axis of x must hold pairs");
  for (const TensorType& factors : call.inputs.subspan(1)) {
    require_broadcasts_to(factors.shape, shape, "the cosines or sines");
    if (factors.shape.empty() || differ(factors.shape.back(), shape.back()))
      fail("each element of a row needs its cosine and sine");
  }
  return same_shape(call);
}

/// Each pair (a, b) as (-b, a). Its elements are neighbours, or half a row apart.
Tensor quarter_turned(const Tensor& x, bool is_interleaved) {
  const Dim half = x.dim(-1) / 2;
  if (!is_interleaved) return concat({-slice(x, -1, half), slice(x, -1, 0, half)}, -1);
  return reshape(stack({-slice(x, -1, 1, {}, 2), slice(x, -1, 0, {}, 2)}, -1), x.shape());
}

Tensors rotary_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const Tensor x = widened(inputs[0]);
  return {cast(x * inputs[1] + quarter_turned(x, attributes.get(attr::interleaved)) * inputs[2],
               inputs[0].dtype())};
}

}  // namespace

Ops rotary_ops() {
  return {{.name = "rotary",
           .summary = "x * cosines + (x with each pair turned by a quarter) * sines",
           .inputs = 3,
           .attributes = {defaulted(attr::interleaved, false)},
           .dtypes = same_dtype<Accepts::floats>,
           .shapes = rotary_shape,
           .decompose = rotary_by_parts,
           .flops_per_element = [](const OpCall&) { return Dim(3); },
           .batch = batch_broadcasting_to_first,
           .split = [](const SplitCall& call) { return split_broadcasting(call, 1); }}};
}

}  // namespace engine::detail
