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
  const Index tap_stride = row.x->dilation * row.image_pitch;
  for (Index ky = ys.begin; ky < ys.end; ++ky) {
    Index at =
        (row.y->source(row.row, ky) * row.x->input + row.x->source(position, xs.begin)) * row.image_pitch +
        channel;
    Index weight = (ky * row.x->kernel + xs.begin) * row.pitch + channel;
    for (Index kx = xs.begin; kx < xs.end; ++kx, at += tap_stride, weight += row.pitch) {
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
    access.store(sums[v], row.output + position * row.pitch + column);
  }
}

inline constexpr Index strip_positions = 8;

/// A strip of neighbouring outputs for one vector of channels. Each input is loaded once for all that it
/// reaches.
template <WindowKind Kind, Index Kernel, Index Stride>
HWY_INLINE void slide_strip(const WindowRow& row, const Taps& ys, Index position, Index channel) {
  Vector sums[strip_positions];
#pragma GCC unroll 32
  for (Vector& sum : sums) sum = splat(Kind == WindowKind::max ? -infinity : 0);
  const Index first = row.x->source(position, 0);
  for (Index ky = ys.begin; ky < ys.end; ++ky) {
    [[maybe_unused]] Vector weights[Kernel];
#pragma GCC unroll 32
    for (Index kx = 0; kx < Kernel; ++kx) {
      if constexpr (Kind == WindowKind::depthwise)
        weights[kx] = Whole::load(row.weights + (ky * Kernel + kx) * row.pitch + channel);
    }
    Index at = (row.y->source(row.row, ky) * row.x->input + first) * row.image_pitch + channel;
#pragma GCC unroll 32
    for (Index i = 0; i < (strip_positions - 1) * Stride + Kernel; ++i) {
      if (static_cast<std::uint64_t>(first + i) < static_cast<std::uint64_t>(row.x->input)) {
        const Vector value = Whole::load(row.image + at);
#pragma GCC unroll 32
        for (Index p = 0; p < strip_positions; ++p) {
          const Index kx = i - p * Stride;
          if (kx < 0 || kx >= Kernel) continue;
          if constexpr (Kind == WindowKind::depthwise) sums[p] = hn::MulAdd(value, weights[kx], sums[p]);
          if constexpr (Kind == WindowKind::max) sums[p] = larger(sums[p], value);
        }
      }
      at += row.image_pitch;
    }
  }
#pragma GCC unroll 32
  for (Index p = 0; p < strip_positions; ++p) {
    if (position + p >= row.x->output) break;
    Whole::store(Kind == WindowKind::depthwise ? finished(sums[p], row.finish, position + p, channel, Whole())
                                               : sums[p],
                 row.output + (position + p) * row.pitch + channel);
  }
}

template <WindowKind Kind, Index Kernel, Index Stride>
HWY_NOINLINE void slide_strips(const WindowRow& row) {
  const Taps ys(*row.y, row.row);
  // Copies, which the stores cannot be thought to change.
  const detail::WindowAxis y = *row.y;
  const detail::WindowAxis x = *row.x;
  WindowRow own = row;
  own.y = &y;
  own.x = &x;
  for (Index position = 0; position < x.output; position += strip_positions) {
    // The last vector may overlap its neighbour, and compute some channels twice.
    for (Index channel = 0; channel < own.channels; channel += lanes)
      slide_strip<Kind, Kernel, Stride>(own, ys, position, std::min(channel, own.channels - lanes));
  }
}

/// False unless the window is one of these widths, in steps of 1 or 2.
template <WindowKind Kind, Index... Kernels>
bool slides_strips(const WindowRow& row) {
  if (row.x->dilation != 1 || row.x->stride > 2 || row.channels < lanes) return false;
  return (
      (row.x->kernel == Kernels &&
       ((row.x->stride == 1 ? slide_strips<Kind, Kernels, 1> : slide_strips<Kind, Kernels, 2>)(row), true)) ||
      ...);
}

template <WindowKind Kind>
void slide_window(const WindowRow& given) {
  if constexpr (Kind == WindowKind::depthwise) {
    if (slides_strips<Kind, 3, 5, 7>(given)) return;
  } else if constexpr (Kind == WindowKind::max) {
    if (slides_strips<Kind, 2, 3>(given)) return;
  }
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

/// Windows of 2x2 that tile the image write each gradient once, so nothing needs clearing.
inline void spread_tiled_max(const WindowGradientRow& given) {
  const WindowGradientRow row = given;
  const Index line = row.x->input * row.channels;
  const std::array<Index, 4> taps{0, row.channels, line, line + row.channels};
  for (Index position = 0, positions = row.x->output; position < positions; ++position) {
    for_each_vector(row.channels, [&](Index channel, auto access) {
      const Index at = 2 * (row.row * line + position * row.channels) + channel;
      const auto value = [&](Index tap) { return access.load(row.image + at + taps[tap]); };
      const std::array<Vector, 4> values{value(0), value(1), value(2), value(3)};
      const Vector largest = larger(larger(values[0], values[1]), larger(values[2], values[3]));
      Vector dy = access.load(row.dy + position * row.channels + channel);
#pragma GCC unroll 4
      for (Index tap = 0; tap < 4; ++tap) {
        const auto wins = hn::Or(hn::Eq(values[tap], largest), hn::IsNaN(values[tap]));
        access.store(hn::IfThenElseZero(wins, dy), row.gradient + at + taps[tap]);
        dy = hn::IfThenZeroElse(wins, dy);
      }
    });
  }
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
