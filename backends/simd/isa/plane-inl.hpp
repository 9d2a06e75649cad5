// Pooling and depthwise convolution of one channel, with neighbouring positions in the vector lanes.
#if defined(ENGINE_SIMD_PLANE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_PLANE_INL
#undef ENGINE_SIMD_PLANE_INL
#else
#define ENGINE_SIMD_PLANE_INL
#endif

#include "simd/isa/window-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

/// It may read a vector beyond the last of them.
HWY_INLINE Vector load_every(Index stride, const float* from) {
#if HWY_TARGET != HWY_SCALAR
  if (stride == 2) return hn::ConcatEven(d, Whole::load(from + lanes), Whole::load(from));
#endif
  if (stride == 1) return Whole::load(from);
  return hn::GatherIndex(d, from, hn::Iota(di, 0) * hn::Set(di, static_cast<std::int32_t>(stride)));
}

/// Writes `count` floats, in whole vectors if they are enough. The last two may overlap.
template <class Compute>
HWY_INLINE void fill_line(float* to, Index count, const Compute& compute) {
  if (!in_overlapping_steps(count, lanes,
                            [&](Index i) HWY_ATTR { Whole::store(compute(i, Whole()), to + i); }))
    Partial{count}.store(compute(0, Partial{count}), to);
}

/// The window's lines are combined first, into a line with padding, and then the neighbours in that. A few
/// rows take each step together, since a load from a line that was just stored would stall.
template <WindowKind Kind>
void pool_plane(const PlaneRows& given) {
  const PlaneRows plane = given;
  const detail::WindowAxis x = *plane.x;
  const auto combined = [](Vector a, Vector b)
                            HWY_ATTR { return Kind == WindowKind::max ? larger(a, b) : a + b; };
  for (Index row = 0; row < plane.rows; ++row) {
    const Taps ys(*plane.y, plane.first_row + row);
    const float* top = plane.image + plane.y->source(plane.first_row + row, ys.begin) * plane.image_pitch;
    const Index down = plane.y->dilation * plane.image_pitch;
    fill_line(plane.lines + row * plane.line_pitch + x.pad_before, x.input,
              [&](Index i, auto access) HWY_ATTR {
                Vector total =
                    ys.begin < ys.end ? access.load(top + i) : splat(Kind == WindowKind::max ? -infinity : 0);
                for (Index ky = 1; ky < ys.end - ys.begin; ++ky)
                  total = combined(total, access.load(top + ky * down + i));
                return total;
              });
  }
  for (Index row = 0; row < plane.rows; ++row) {
    const Taps ys(*plane.y, plane.first_row + row);
    const Vector lines = splat(static_cast<float>(plane.counts_padding ? ys.padded : ys.end - ys.begin));
    fill_line(plane.output + row * x.output, x.output, [&](Index i, auto access) HWY_ATTR {
      const float* left = plane.lines + row * plane.line_pitch + i * x.stride;
      Vector total = load_every(x.stride, left);
      for (Index kx = 1; kx < x.kernel; ++kx)
        total = combined(total, load_every(x.stride, left + kx * x.dilation));
      return Kind == WindowKind::max
                 ? total
                 : total / (lines * access.or_else(access.load(plane.weights + i), lines));
    });
  }
}

/// `lines` is the whole image, with its padding.
inline void convolve_plane(const PlaneRows& given) {
  const PlaneRows plane = given;
  const detail::WindowAxis x = *plane.x;
  const detail::WindowAxis y = *plane.y;
  constexpr Index together = plane_overreach / lanes < 4 ? plane_overreach / lanes : 4;
  for (Index row = 0; row < plane.rows; ++row) {
    for (Index first = 0; first < x.output; first += together * lanes) {
      Vector sums[together];
#pragma GCC unroll 4
      for (Vector& sum : sums) sum = hn::Zero(d);
      const float* weight = plane.weights;
      for (Index ky = 0; ky < y.kernel; ++ky) {
        const float* left = plane.lines +
                            ((plane.first_row + row) * y.stride + ky * y.dilation) * plane.line_pitch +
                            first * x.stride;
        for (Index kx = 0; kx < x.kernel; ++kx, left += x.dilation, ++weight) {
#pragma GCC unroll 4
          for (Index v = 0; v < together; ++v)
            sums[v] = hn::MulAdd(splat(*weight), load_every(x.stride, left + v * lanes * x.stride), sums[v]);
        }
      }
#pragma GCC unroll 4
      for (Index v = 0; v < together; ++v) {
        const Index left = x.output - first - v * lanes;
        float* to = plane.output + row * x.output + first + v * lanes;
        if (left > 0) left < lanes ? Partial{left}.store(sums[v], to) : Whole::store(sums[v], to);
      }
    }
  }
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
