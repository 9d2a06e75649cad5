// Rotary position embedding.
#include "engine/ops/rotary.hpp"

#include <cmath>
#include <numbers>

#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/shaping.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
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

/// How much of a pair's frequency is divided by the factor, from 0 to 1.
double slowed_share(const RotaryOptions& options, double pair, double width) {
  if (options.scaling <= RotaryScaling::linear) return options.scaling == RotaryScaling::linear ? 1 : 0;
  const bool is_yarn = options.scaling == RotaryScaling::yarn;
  const double slow = options.slow_turns;
  const double fast = options.fast_turns != 0 ? options.fast_turns : is_yarn ? 32 : 4;
  if (options.original_length < 1 || !(slow > 0 && slow < fast))
    fail("this rotary scaling needs an original length, and fewer slow turns than fast ones");
  const double most_turns = static_cast<double>(options.original_length) / (2 * std::numbers::pi);
  if (!is_yarn)
    return std::clamp((fast - most_turns * std::pow(options.base, -2 * pair / width)) / (fast - slow), 0.0,
                      1.0);
  const auto pair_with = [&](double turns) {
    return width / 2 * std::log(most_turns / turns) / std::log(options.base);
  };
  const double first = std::max(std::floor(pair_with(fast)), 0.0);
  const double last = std::min(std::ceil(pair_with(slow)), width - 1);
  return std::clamp((pair - first) / (last == first ? 1e-3 : last - first), 0.0, 1.0);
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

}  // namespace detail

using namespace detail;

std::vector<float> rotary_frequencies(std::int64_t width, const RotaryOptions& options) {
  if (width < 2 || width % 2 != 0) fail("a rotary embedding needs a positive, even width, got {}", width);
  if (!(options.base > 1 && options.factor > 0))
    fail("a rotary embedding needs a base above 1 and a positive factor, got {} and {}", options.base,
         options.factor);
  if (!options.divisors.empty() && std::ssize(options.divisors) != width / 2)
    fail("{} rotary divisors do not fit {} pairs", options.divisors.size(), width / 2);
  std::vector<float> frequencies(width / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const auto pair = static_cast<double>(i);
    const double slowed = slowed_share(options, pair, static_cast<double>(width));
    frequencies[i] = static_cast<float>(std::pow(options.base, -2 * pair / static_cast<double>(width)) *
                                        (1 - slowed + slowed / options.factor) /
                                        (options.divisors.empty() ? 1 : options.divisors[i]));
  }
  return frequencies;
}

RotaryEmbedding::RotaryEmbedding(const Tensor& positions, std::int64_t width, const RotaryOptions& options)
    : interleaved_(options.interleaved) {
  const ExactScope exact;
  const Tensor angles = unsqueeze(cast(positions, DType::float32), {-1}) *
                        Tensor::from(rotary_frequencies(width, options), {width / 2});
  const double magnitude = options.magnitude != 0 ? options.magnitude
                           : options.scaling == RotaryScaling::yarn
                               ? 1 + 0.1 * std::log(std::max(options.factor, 1.0))
                               : 1;
  const auto for_both = [&](const Tensor& factors) {
    return interleaved_ ? repeat_interleave(factors, 2, -1) : concat({factors, factors}, -1);
  };
  cosines_ = for_both(cos(angles) * magnitude);
  sines_ = for_both(sin(angles) * magnitude);
}

Tensor RotaryEmbedding::operator()(const Located<Tensor>& x) const {
  return apply_one(builtin(op::rotary), {x, cast(cosines_, x.dtype()), cast(sines_, x.dtype())},
                   {attr::interleaved(interleaved_)});
}

}  // namespace engine
