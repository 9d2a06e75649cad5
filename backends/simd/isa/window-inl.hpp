// Pooling, and convolution in groups that fit a vector, with the channels in the vector lanes.
#if defined(ENGINE_SIMD_WINDOW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_WINDOW_INL
#undef ENGINE_SIMD_WINDOW_INL
#else
#define ENGINE_SIMD_WINDOW_INL
#endif

#include "simd/isa/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

enum class WindowKind : std::uint8_t {
  max,
  average,
  depthwise,
  depthwise_levels,
  groups_per_vector,
  group_per_vector
};

using detail::Taps;

constexpr bool is_depthwise(WindowKind kind) {
  return kind == WindowKind::depthwise || kind == WindowKind::depthwise_levels;
}

HWY_INLINE Vector centred_levels(const WindowRow::Levels& levels, const std::uint8_t* from) {
  const Words words = hn::PromoteTo(du, hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), from));
  return hn::BitCast(d, hn::Xor(words, hn::Set(du, levels.flip))) - splat(levels.zero_point);
}

template <WindowKind Kind, class Access>
HWY_INLINE Vector load_pixel(const WindowRow& row, Index at, Access access) {
  if constexpr (Kind != WindowKind::depthwise_levels) {
    return access.load(row.image + at);
  } else if constexpr (std::is_same_v<Access, Whole>) {
    return centred_levels(row.levels, row.levels.image + at);
  } else {
    std::uint8_t padded[lanes] = {};
    copy_lanes(row.levels.image + at, access.count, padded);
    return centred_levels(row.levels, padded);
  }
}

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
    Index weight = (ky * row.x->kernel + xs.begin) * row.tap_pitch + channel;
    for (Index kx = xs.begin; kx < xs.end; ++kx, at += tap_stride, weight += row.tap_pitch) {
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v) {
        const Vector value = load_pixel<Kind>(row, at + v * lanes, access);
        if constexpr (is_depthwise(Kind)) {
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

/// The lines of the image that a row of windows meets, by their taps.
struct ImageLines {
  Index begin;
  Index end;
  Index offset;  // of the first
  Index pitch;
};

/// Gives each lane the channel that is this member of its group.
template <WindowKind Kind>
HWY_INLINE Vector load_member(const WindowRow& row, Index at, Index member) {
  if constexpr (Kind == WindowKind::group_per_vector) return splat(row.image[at + member]);
  if constexpr (Kind != WindowKind::groups_per_vector) return load_pixel<Kind>(row, at, Whole());
  const hn::RebindToSigned<Floats> integers;
  const auto firsts =
      hn::And(hn::Iota(integers, 0), hn::Set(integers, static_cast<std::int32_t>(-row.group)));
  return hn::TableLookupLanes(
      Whole::load(row.image + at),
      hn::IndicesFromVec(d, firsts + hn::Set(integers, static_cast<std::int32_t>(member))));
}

#define ENGINE_EACH_POSITION _Pragma("GCC unroll 8") for (Index p = 0; p < strip_positions; ++p)

HWY_INLINE void store_strip(const WindowRow& row, Index position, Index channel, Vector* sums) {
  const Index positions = row.x->output - position;
  const Finish& finish = row.finish;
  if (finish.residual != nullptr) {
    const float* residual = finish.residual + position * finish.residual_stride + channel;
    ENGINE_EACH_POSITION if (p < positions) sums[p] =
        sums[p] + Whole::load(residual + p * finish.residual_stride);
  }
  if (finish.clamps) {
    ENGINE_EACH_POSITION sums[p] = at_most(at_least(sums[p], splat(finish.low)), splat(finish.high));
  }
  float* output = row.output + position * row.pitch + channel;
  ENGINE_EACH_POSITION {
    if (p == positions) break;
    Whole::store(sums[p], output);
    advance(output, row.pitch);
  }
}

/// Takes `Count` taps of each line of the window, from `first_tap` on, into a strip of neighbouring outputs
/// for one vector of channels. Each input is loaded once for all that it reaches.
template <WindowKind Kind, Index Count, Index Stride>
HWY_INLINE void take_taps(const WindowRow& row, const ImageLines& ys, Index position, Index channel,
                          Index first_tap, Index width, Vector* sums) {
  const Index left = row.x->source(position, 0) + first_tap;
  const auto bits_before = [&](Index input) {
    return (std::uint32_t{1} << std::clamp<Index>(input - left, 0, 31)) - 1;
  };
  std::uint32_t inside =
      bits_before(row.x->input) & ~bits_before(0);  // a bit for each input that is no padding
  const Index first = ys.offset + left * row.image_pitch;
  for (Index member = 0; member < (Kind >= WindowKind::groups_per_vector ? row.group : 1); ++member) {
    Index line = first + channel;
    Index tap = ((member * row.y->kernel + ys.begin) * width + first_tap) * row.tap_pitch + channel;
    for (Index ky = ys.begin; ky < ys.end; ++ky, line += ys.pitch) {
      [[maybe_unused]] Vector weights[Count];
#pragma GCC unroll 32
      for (Index kx = 0; kx < Count && Kind != WindowKind::max; ++kx, advance(tap, row.tap_pitch))
        weights[kx] = Whole::load(row.weights + tap);
      tap += (width - Count) * row.tap_pitch;
      Index at = line;
      advance(inside, 0);
#pragma GCC unroll 32
      for (Index i = 0; i < (strip_positions - 1) * Stride + Count; ++i, advance(at, row.image_pitch)) {
        if (HWY_UNLIKELY((inside >> i & 1) == 0)) continue;
        const Vector value = load_member<Kind>(row, at, member);
        ENGINE_EACH_POSITION {
          const Index kx = i - p * Stride;
          if (kx < 0 || kx >= Count) continue;
          if constexpr (Kind == WindowKind::max) {
            sums[p] = larger(sums[p], value);
          } else {
            sums[p] = hn::MulAdd(value, weights[kx], sums[p]);
          }
        }
      }
    }
  }
}

/// A `Kernel` of 0 stands for any width.
template <WindowKind Kind, Index Kernel, Index Stride>
HWY_INLINE void slide_strip(const WindowRow& row, const ImageLines& ys, Index position, Index channel) {
  const Vector start = row.finish.bias != nullptr ? Whole::load(row.finish.bias + channel)
                                                  : splat(Kind == WindowKind::max ? -infinity : 0);
  Vector sums[strip_positions];
  ENGINE_EACH_POSITION sums[p] = start;
  if constexpr (Kernel > 0) {
    take_taps<Kind, Kernel, Stride>(row, ys, position, channel, 0, Kernel, sums);
  } else {
    const Index width = row.x->kernel;
    Index tap = 0;
    for (; tap + 4 <= width; tap += 4)
      take_taps<Kind, 4, Stride>(row, ys, position, channel, tap, width, sums);
    for (; tap < width; ++tap) take_taps<Kind, 1, Stride>(row, ys, position, channel, tap, width, sums);
  }
  store_strip(row, position, channel, sums);
}

#undef ENGINE_EACH_POSITION

template <WindowKind Kind, Index Kernel, Index Stride>
HWY_NOINLINE void slide_strips(const WindowRow& row, const ImageLines ys) {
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

/// Calls `slide(row, lines)`. With a dilation of n, every n-th output reads only every n-th pixel, so the row
/// is n rows without one.
template <class Slide>
HWY_INLINE void in_phases(const WindowRow& row, const Slide& slide) {
  const Taps ys(*row.y, row.row);
  const Index line = row.x->input * row.image_pitch;
  const ImageLines lines{ys.begin, ys.end, row.y->source(row.row, ys.begin) * line, row.y->dilation * line};
  const Index n = row.x->dilation;
  if (n == 1) return slide(row, lines);
  for (Index phase = 0; phase < std::min(n, row.x->output); ++phase) {
    const Index padding = detail::ceil_div(std::max<Index>(row.x->pad_before - phase, 0), n);
    const Index first = row.x->source(phase, padding);
    const detail::WindowAxis x{.input = detail::ceil_div(std::max<Index>(row.x->input - first, 0), n),
                               .output = detail::ceil_div(row.x->output - phase, n),
                               .kernel = row.x->kernel,
                               .pad_before = padding};
    WindowRow part = row;
    part.x = &x;
    part.image_pitch *= n;
    part.pitch *= n;
    part.output += phase * row.pitch;
    if (part.finish.residual != nullptr) part.finish.residual += phase * row.finish.residual_stride;
    part.finish.residual_stride *= n;
    slide(part, ImageLines{lines.begin, lines.end, lines.offset + first * row.image_pitch, lines.pitch});
  }
}

/// False unless the window is one of these widths, and takes steps of 1, or of 2 without a dilation.
template <WindowKind Kind, Index... Kernels>
bool slides_strips(const WindowRow& row) {
  const detail::WindowAxis& x = *row.x;
  if (x.stride > (x.dilation == 1 ? 2 : 1) || (x.dilation > 1 && x.output < 4 * x.dilation) ||
      row.channels < lanes)
    return false;
  return (((x.kernel == Kernels || Kernels == 0) &&
           (in_phases(row, x.stride == 1 ? slide_strips<Kind, Kernels, 1> : slide_strips<Kind, Kernels, 2>),
            true)) ||
          ...);
}

inline void slide_groups(const WindowRow& row) {
  row.group == lanes ? slides_strips<WindowKind::group_per_vector, 3>(row)
                     : slides_strips<WindowKind::groups_per_vector, 3>(row);
}

template <WindowKind Kind>
void slide_window(const WindowRow& given) {
  if constexpr (is_depthwise(Kind)) {
    if (slides_strips<Kind, 3, 5, 7, 0>(given)) return;
  } else if constexpr (Kind == WindowKind::max) {
    if (slides_strips<Kind, 2, 3, 0>(given)) return;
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
