// Elementwise functions that are compositions of the operators.
#include <numbers>

#include "engine/ops/activation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/parameter.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/families.hpp"
#include "ops/formulas.hpp"
#include "trace/mode.hpp"

namespace engine {

using namespace detail;

namespace {

/// Both in the floating dtype in which they meet.
std::pair<Tensor, Tensor> as_reals(const TensorLike& a, const TensorLike& b) {
  const DType common = promoted_dtype(a, b);
  const DType dtype = is_floating(common) ? common : DType::float32;
  return {a.as(dtype), b.as(dtype)};
}

Tensor in_base(const Tensor& x, double log_of_base) {
  const Tensor real = as_floating(x);
  // In float32 the logarithm of a power of the base would not be whole.
  return cast(log(cast(real, DType::float64)) / log_of_base, real.dtype());
}

bool are_masks(const TensorLike& a, const TensorLike& b) {
  return a.tensor().dtype() == DType::boolean && b.tensor().dtype() == DType::boolean;
}

}  // namespace

Tensor rsqrt(const Located<Tensor>& x) { return 1 / sqrt(x); }
Tensor log2(const Located<Tensor>& x) { return in_base(x, std::numbers::ln2); }
Tensor log10(const Located<Tensor>& x) { return in_base(x, std::numbers::ln10); }
Tensor trunc(const Located<Tensor>& x) { return trunc_div(x, 1); }

Tensor atan2(const Located<TensorLike>& y, const TensorLike& x) {
  const auto [rise, run] = as_reals(y, x);
  return apply_one(builtin(op::atan2), {rise, run});
}

Tensor hypot(const Located<TensorLike>& a, const TensorLike& b) {
  const auto [x, y] = as_reals(a, b);
  const Tensor larger = stop_gradient(maximum(abs(x), abs(y)));
  const Tensor scale = where(is_finite(larger) & (larger > 0), larger, 1);
  return scale * norm_from_powers(square(x / scale) + square(y / scale), 2);
}

Tensor logaddexp(const Located<TensorLike>& a, const TensorLike& b) {
  const auto [x, y] = as_reals(a, b);
  const Tensor are_finite = is_finite(x) & is_finite(y);
  const Tensor is_first = x > y;
  // A tie goes through one of the two, which gives each half of the gradient.
  const Tensor larger = where(are_finite, where(is_first, x, y), 0);
  const Tensor smaller = where(are_finite, where(is_first, y, x), 0);
  return where(are_finite, larger + softplus(smaller - larger), maximum(x, y));
}

Tensor copysign(const Located<TensorLike>& a, const TensorLike& b) {
  const auto [magnitude, sign] = as_reals(a, b);
  return where((sign < 0) | (1 / sign < 0), -abs(magnitude), abs(magnitude));
}

Tensor bitwise_not(const Located<Tensor>& x) { return bitwise_xor(x, cast(Tensor::scalar(-1), x.dtype())); }

Tensor is_inf(const Located<Tensor>& x) { return abs(as_floating(x)) == HUGE_VAL; }

Tensor is_close(const Located<TensorLike>& a, const TensorLike& b, const CloseOptions& options) {
  if (!(options.rtol >= 0 && options.atol >= 0))
    fail("is_close: rtol and atol cannot be negative, got {} and {}", options.rtol, options.atol);
  const ExactScope exact;
  const DType common = promoted_dtype(a, b);
  const Tensor x = cast(a.as(common), DType::float64);
  const Tensor y = cast(b.as(common), DType::float64);
  const Tensor distance = abs(x - y);
  const Tensor close = (x == y) | (is_finite(distance) & (distance <= options.atol + options.rtol * abs(y)));
  return options.equal_nan ? close | (is_nan(x) & is_nan(y)) : close;
}

bool allclose(const Located<TensorLike>& a, const TensorLike& b, const CloseOptions& options) {
  return all(is_close(a, b, options)).item<bool>();
}

Tensor masked_fill(const Located<Tensor>& x, const Tensor& mask, const TensorLike& value) {
  require_broadcasts_to(mask.shape(), x.shape(), "masked_fill: the mask");
  require_broadcasts_to(value.tensor().shape(), x.shape(), "masked_fill: the value");
  return where(mask, value.as(x.dtype()), x);
}

Tensor operator&(const Located<TensorLike>& a, const TensorLike& b) {
  return are_masks(a, b) ? logical_and(a, b) : bitwise_and(a, b);
}
Tensor operator|(const Located<TensorLike>& a, const TensorLike& b) {
  return are_masks(a, b) ? logical_or(a, b) : bitwise_or(a, b);
}
Tensor operator^(const Located<TensorLike>& a, const TensorLike& b) {
  return are_masks(a, b) ? logical_xor(a, b) : bitwise_xor(a, b);
}
Tensor operator~(const Located<Tensor>& x) {
  return x.dtype() == DType::boolean ? logical_not(x) : bitwise_not(x);
}

}  // namespace engine
