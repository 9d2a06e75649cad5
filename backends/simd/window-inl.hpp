// Depthwise convolution and pooling, with the channels in the vector lanes.
#if defined(ENGINE_SIMD_WINDOW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_WINDOW_INL
#undef ENGINE_SIMD_WINDOW_INL
#else
#define ENGINE_SIMD_WINDOW_INL
#endif

#include "simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

enum class WindowKind : std::uint8_t { depthwise, max, average };

using detail::Taps;

template <WindowKind Kind, Index Vectors, class Access>
HWY_INLINE void slide_channels(const WindowRow& row, const Taps& ys, const Taps& xs, Index position,
                               Index channel, Access access) {
  Vector sums[Vectors];
#pragma GCC unroll 4
  for (Index v = 0; v < Vectors; ++v) sums[v] = splat(Kind == WindowKind::max ? -infinity : 0);
  const Index tap_stride = row.x->dilation * row.channels;
  for (Index ky = ys.begin; ky < ys.end; ++ky) {
    Index at =
        (row.y->source(row.row, ky) * row.x->input + row.x->source(position, xs.begin)) * row.channels +
        channel;
    Index weight = (ky * row.x->kernel + xs.begin) * row.channels + channel;
    for (Index kx = xs.begin; kx < xs.end; ++kx, at += tap_stride, weight += row.channels) {
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v) {
        const Vector value = access.load(row.image + at + v * lanes);
        if constexpr (Kind == WindowKind::depthwise) {
          sums[v] = hn::MulAdd(value, access.load(row.weights + weight + v * lanes), sums[v]);
        } else {
          sums[v] = Kind == WindowKind::max ? larger(sums[v], value) : sums[v] + value;
        }
      }
    }
  }
  const Index count = row.counts_padding ? ys.padded * xs.padded : (ys.end - ys.begin) * (xs.end - xs.begin);
#pragma GCC unroll 4
  for (Index v = 0; v < Vectors; ++v) {
    const Index column = channel + v * lanes;
    if constexpr (Kind == WindowKind::average) sums[v] = sums[v] / splat(static_cast<float>(count));
    if constexpr (Kind == WindowKind::depthwise)
      sums[v] = finished(sums[v], row.finish, position, column, access);
    access.store(sums[v], row.output + position * row.channels + column);
  }
}

template <WindowKind Kind>
void slide_window(const WindowRow& given) {
  // Copies, which the stores cannot be thought to change.
  const detail::WindowAxis y = *given.y;
  const detail::WindowAxis x = *given.x;
  WindowRow row = given;
  row.y = &y;
  row.x = &x;

  const Taps ys(y, row.row);
  for (Index position = 0; position < x.output; ++position) {
    const Taps xs(x, position);
    Index channel = 0;
    for (; channel + 4 * lanes <= row.channels; channel += 4 * lanes)
      slide_channels<Kind, 4>(row, ys, xs, position, channel, Whole());
    for (; channel + 2 * lanes <= row.channels; channel += 2 * lanes)
      slide_channels<Kind, 2>(row, ys, xs, position, channel, Whole());
    for_each_vector(row.channels - channel, [&](Index i, auto access) {
      slide_channels<Kind, 1>(row, ys, xs, position, channel + i, access);
    });
  }
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
