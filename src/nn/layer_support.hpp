#pragma once

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "engine/nn/init.hpp"

namespace engine::detail {

inline void require_positive(std::string_view layer, const Ints& sizes) {
  if (std::ranges::any_of(sizes, [](std::int64_t size) { return size < 1; }))
    fail("{}: sizes and counts must be positive, got {}", layer, sizes);
}

inline double checked_dropout(double p) {
  if (!(p >= 0 && p < 1)) fail("the dropout probability must be in [0, 1), got {}", p);
  return p;
}

inline Initializer given_or_within(const Initializer& given, std::int64_t fan) {
  return given ? given : init::uniform(1 / std::sqrt(static_cast<double>(fan)));
}

/// [channels, 1...], to broadcast along axis 1 of x.
inline Shape channel_shape(const Dim& channels, const Tensor& x) {
  Shape shape(std::max<std::size_t>(x.rank(), 2) - 1, 1);
  shape[0] = channels;
  return shape;
}

}  // namespace engine::detail
