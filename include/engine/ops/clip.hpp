#pragma once

#include <optional>

#include "engine/ops/tensor_like.hpp"

namespace engine {

/// A number, a tensor that broadcasts to the clipped one, or `{}` for no bound. It is cast to that dtype.
using Bound = std::optional<TensorLike>;

/// `minimum(maximum(x, min), max)`, so min > max gives max everywhere. NaN stays NaN.
Tensor clamp(const Located<Tensor>& x, const Bound& min, const Bound& max = {});
Tensor clip(const Located<Tensor>& x, const Bound& min, const Bound& max = {});
/// Clamps the elements of `x` in place, and returns it.
Tensor clamp_(const Located<Tensor>& x, const Bound& min, const Bound& max = {});

/// The values of `clamp`, composed of maximum and minimum.
Tensor clip_by_value(const Located<Tensor>& x, const Bound& min, const Bound& max = {});
Tensors clip_by_value(const Tensors& xs, const Bound& min, const Bound& max = {});

struct NormClipOptions {
  /// The p of the norm: any number but 0, or +infinity.
  double norm_type = 2;
  /// Throws RuntimeError for a norm that is not finite. Otherwise NaN changes nothing and infinity scales by
  /// 0.
  bool error_if_nonfinite = false;
};

/// Scales by `max_norm / (N + 1e-6)` if that is below 1, where N is the norm of all the elements.
Tensor clip_by_norm(const Located<Tensor>& x, double max_norm, const NormClipOptions& options = {});
Tensors clip_by_norm(const Tensors& xs, double max_norm, const NormClipOptions& options = {});

/// Scales by `clip_norm / G` if the Euclidean norm G of all the elements is at least `clip_norm`.
Tensors clip_by_global_norm(const Tensors& xs, double clip_norm = 1);

}  // namespace engine
