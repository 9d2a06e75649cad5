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

/// Adds dy at the first largest element of each channel's window, or at its first NaN.
template <class ForEachTap, class Access>
HWY_INLINE void add_at_largest(const WindowGradientRow& row, const ForEachTap& for_each_tap, Index channel,
                               Vector dy, Access access) {
  Vector largest = splat(-infinity);
  for_each_tap(
      [&](Index pixel, Index) { largest = larger(largest, access.load(row.image + pixel + channel)); });
  for_each_tap([&](Index pixel, Index) {
    const Vector value = access.load(row.image + pixel + channel);
    const auto wins = hn::Or(hn::Eq(value, largest), hn::IsNaN(value));
    float* sum = row.gradient + pixel + channel;
    access.store(access.load(sum) + hn::IfThenElseZero(wins, dy), sum);
    dy = hn::IfThenZeroElse(wins, dy);
  });
}

template <WindowKind Kind>
void spread_window(const WindowGradientRow& given) {
  const detail::WindowAxis y = *given.y;
  const detail::WindowAxis x = *given.x;
  const WindowGradientRow row = given;
  const Taps ys(y, row.row);
  for (Index position = 0; position < x.output; ++position) {
    const Taps xs(x, position);
    const auto for_each_tap = [&](const auto& visit) {
      for (Index ky = ys.begin; ky < ys.end; ++ky) {
        for (Index kx = xs.begin; kx < xs.end; ++kx)
          visit((y.source(row.row, ky) * x.input + x.source(position, kx)) * row.channels,
                (ky * x.kernel + kx) * row.channels);
      }
    };
    const Index count =
        row.counts_padding ? ys.padded * xs.padded : (ys.end - ys.begin) * (xs.end - xs.begin);
    for_each_vector(row.channels, [&](Index channel, auto access) {
      const Vector dy = access.load(row.dy + position * row.channels + channel);
      if constexpr (Kind == WindowKind::max) {
        add_at_largest(row, for_each_tap, channel, dy, access);
      } else if constexpr (Kind == WindowKind::average) {
        const Vector share = dy / splat(static_cast<float>(count));
        for_each_tap([&](Index pixel, Index) {
          access.store(access.load(row.gradient + pixel + channel) + share, row.gradient + pixel + channel);
        });
      } else {
        for_each_tap([&](Index pixel, Index tap) {
          float* sum = row.gradient + tap + channel;
          access.store(hn::MulAdd(access.load(row.image + pixel + channel), dy, access.load(sum)), sum);
        });
      }
    });
  }
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
