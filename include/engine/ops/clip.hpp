#pragma once

#include <optional>

#include "engine/ops/tensor_like.hpp"

namespace engine {

/// A limit for clipping: a number, a tensor that broadcasts to the clipped one, or `{}` for none. It is cast
/// to the clipped tensor's dtype.
using Bound = std::optional<TensorLike>;

/// `minimum(maximum(x, min), max)`, so `min > max` gives max. NaN stays NaN. One bound may be `{}`.
Tensor clamp(const Located<Tensor>& x, const Bound& min, const Bound& max = {});
/// NumPy's name for `clamp`.
Tensor clip(const Located<Tensor>& x, const Bound& min, const Bound& max = {});
/// Clamps the elements of `x` in place, and returns it.
Tensor clamp_(const Located<Tensor>& x, const Bound& min, const Bound& max = {});

/// `clamp` composed of `maximum` and `minimum`, so an element at a bound gets half the gradient.
Tensor clip_by_value(const Located<Tensor>& x, const Bound& min, const Bound& max = {});
/// Limits each tensor of a list to [min, max].
Tensors clip_by_value(const Tensors& xs, const Bound& min, const Bound& max = {});

/// The options of `clip_by_norm`.
struct NormClipOptions {
  /// The p of the norm: any number but 0, or +infinity.
  double norm_type = 2;
  /// Throws RuntimeError if the norm is not finite. Otherwise NaN changes nothing and infinity scales by 0.
  bool error_if_nonfinite = false;
};

/// Scales x by `max_norm / (N + 1e-6)` if that is below 1, where N is the norm of all its elements.
Tensor clip_by_norm(const Located<Tensor>& x, double max_norm, const NormClipOptions& options = {});
/// Scales every tensor by `max_norm / (N + 1e-6)` if that is below 1, where N is their joint norm.
Tensors clip_by_norm(const Tensors& xs, double max_norm, const NormClipOptions& options = {});

/// Scales every tensor by `clip_norm / G` if their joint Euclidean norm G is at least `clip_norm`.
Tensors clip_by_global_norm(const Tensors& xs, double clip_norm = 1);

}  // namespace engine
