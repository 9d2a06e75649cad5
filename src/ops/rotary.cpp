// Rotary position embedding.
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/shaping.hpp"
#include "ops/splitting.hpp"

namespace engine::detail {
namespace {

Shapes rotary_shape(const OpCall& call) {
  Shape turned = call.shape();
  if (turned.empty() || call.shape(1).empty()) fail("x and the cosines need an axis");
  const Dim& width = turned.back() = call.shape(1).back();
  if (differ(width / 2 * 2, width)) fail("the last axis of the cosines must hold pairs");
  if ((width - call.shape().back() - 1).is_nonnegative()) fail("a row of x is shorter than the cosines");
  for (const TensorType& factors : call.inputs.subspan(1)) {
    require_broadcasts_to(factors.shape, turned, "the cosines or sines");
    if (factors.shape.empty() || differ(factors.shape.back(), width))
      fail("each element that is turned needs its cosine and sine");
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
  const Dim& width = inputs[1].dim(-1);
  const bool is_whole = width == inputs[0].dim(-1);
  const Tensor x = widened(is_whole ? inputs[0] : slice(inputs[0], -1, 0, width));
  const Tensor y = cast(x * inputs[1] + quarter_turned(x, attributes.get(attr::interleaved)) * inputs[2],
                        inputs[0].dtype());
  return {is_whole ? y : concat({y, slice(inputs[0], -1, width)}, -1)};
}

/// x's gradient is dy turned the other way.
Tensors rotary_gradient(G g) {
  const bool is_interleaved = g.attribute(attr::interleaved);
  const Dim& width = g.x(1).dim(-1);
  const Tensor exchanged =
      is_interleaved
          ? reshape(flip(reshape(g.x(2), with_axis(g.x(2).shape(), -1, {width / 2, 2})), -1), g.x(2).shape())
          : concat({slice(g.x(2), -1, width / 2), slice(g.x(2), -1, 0, width / 2)}, -1);
  const Tensor x = slice(g.x(), -1, 0, width);
  const Tensor dy = slice(g.dy(), -1, 0, width);
  return {apply_one(builtin(op::rotary), {g.dy(), g.x(1), -reshape(exchanged, g.x(2).shape())}, g.attributes),
          g.wanted[1] ? sum_to(dy * x, g.x(1).shape()) : Tensor(),
          g.wanted[2] ? sum_to(dy * quarter_turned(x, is_interleaved), g.x(2).shape()) : Tensor()};
}

}  // namespace

Ops rotary_ops() {
  return {{.name = "rotary",
           .summary = "x * cosines + (x with each pair turned by a quarter) * sines, as far along each row "
                      "as those reach",
           .inputs = 3,
           .attributes = {defaulted(attr::interleaved, false)},
           .dtypes = same_dtype<Accepts::floats>,
           .shapes = rotary_shape,
           .decompose = rotary_by_parts,
           .flops_per_element = [](const OpCall&) { return Dim(3); },
           .gradient = rotary_gradient,
           .batch = batch_broadcasting_to_first,
           .split = [](const SplitCall& call) { return split_broadcasting(call, 1); }}};
}

}  // namespace engine::detail
