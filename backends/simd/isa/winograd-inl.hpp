// Winograd's transforms, with the channels in the vector lanes. Each is a one-dimensional rule, applied to
// the columns and then to the rows.
#if defined(ENGINE_SIMD_WINOGRAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_WINOGRAD_INL
#undef ENGINE_SIMD_WINOGRAD_INL
#else
#define ENGINE_SIMD_WINOGRAD_INL
#endif

#include "simd/isa/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

template <Index M>
struct Winograd;

/// Interpolates at 0, 1, -1 and infinity.
template <>
struct Winograd<2> {
  static HWY_INLINE std::array<Vector, 4> weights(const std::array<Vector, 3>& g) {
    return {g[0], (g[0] + g[2] + g[1]) * splat(0.5F), (g[0] + g[2] - g[1]) * splat(0.5F), g[2]};
  }
  static HWY_INLINE std::array<Vector, 4> input(const std::array<Vector, 4>& x) {
    return {x[0] - x[2], x[2] + x[1], x[2] - x[1], x[3] - x[1]};
  }
  static HWY_INLINE std::array<Vector, 2> output(const std::array<Vector, 4>& m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] + m[3]};
  }
};

/// Interpolates at 0, +-a, +-b and infinity. With b = sqrt(2) = 1 / a it loses fewer digits than with the
/// customary 1 and 2.
template <>
struct Winograd<4> {
  static constexpr float a = 0.707106781F;
  static constexpr float b = 1.414213562F;

  static HWY_INLINE Vector plus_scaled(Vector x, float factor, Vector y) {
    return hn::MulAdd(splat(factor), y, x);
  }

  static HWY_INLINE std::array<Vector, 6> weights(const std::array<Vector, 3>& g) {
    const Vector even_a = plus_scaled(g[0], 0.5F, g[2]);
    const Vector even_b = plus_scaled(g[0], 2, g[2]);
    return {g[0],
            plus_scaled(even_a, a, g[1]) * splat(-1 / 1.5F),
            plus_scaled(even_a, -a, g[1]) * splat(-1 / 1.5F),
            plus_scaled(even_b, b, g[1]) * splat(1 / 6.0F),
            plus_scaled(even_b, -b, g[1]) * splat(1 / 6.0F),
            g[2]};
  }
  static HWY_INLINE std::array<Vector, 6> input(const std::array<Vector, 6>& x) {
    const Vector even_a = plus_scaled(x[4], -2, x[2]);
    const Vector odd_a = plus_scaled(x[3], -2, x[1]);
    const Vector even_b = plus_scaled(x[4], -0.5F, x[2]);
    const Vector odd_b = plus_scaled(x[3], -0.5F, x[1]);
    return {plus_scaled(x[0] + x[4], -2.5F, x[2]), plus_scaled(even_a, a, odd_a),
            plus_scaled(even_a, -a, odd_a),        plus_scaled(even_b, b, odd_b),
            plus_scaled(even_b, -b, odd_b),        plus_scaled(x[1] + x[5], -2.5F, x[3])};
  }
  static HWY_INLINE std::array<Vector, 4> output(const std::array<Vector, 6>& m) {
    const Vector even_a = m[1] + m[2];
    const Vector odd_a = m[1] - m[2];
    const Vector even_b = m[3] + m[4];
    const Vector odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, plus_scaled(odd_a * splat(a), b, odd_b),
            plus_scaled(even_a * splat(0.5F), 2, even_b),
            plus_scaled(plus_scaled(m[5], a / 2, odd_a), 2 * b, odd_b)};
  }

  // The transposes of `output` and `weights`.
  static HWY_INLINE std::array<Vector, 6> output_gradient(const std::array<Vector, 4>& y) {
    const Vector even_a = plus_scaled(y[0], 0.5F, y[2]);
    const Vector odd_a = plus_scaled(y[1], 0.5F, y[3]);
    const Vector even_b = plus_scaled(y[0], 2, y[2]);
    const Vector odd_b = plus_scaled(y[1], 2, y[3]);
    return {y[0],
            plus_scaled(even_a, a, odd_a),
            plus_scaled(even_a, -a, odd_a),
            plus_scaled(even_b, b, odd_b),
            plus_scaled(even_b, -b, odd_b),
            y[3]};
  }
  static HWY_INLINE std::array<Vector, 3> weight_gradient(const std::array<Vector, 6>& u) {
    const Vector even_a = (u[1] + u[2]) * splat(-1 / 1.5F);
    const Vector even_b = (u[3] + u[4]) * splat(1 / 6.0F);
    return {u[0] + even_a + even_b, plus_scaled((u[1] - u[2]) * splat(-a / 1.5F), b / 6, u[3] - u[4]),
            plus_scaled(plus_scaled(u[5], 0.5F, even_a), 2, even_b)};
  }
};

/// Takes From x From values from `load(y, x)` through `Rule` in both directions, to `store(y, x, value)`.
template <std::size_t From, std::size_t To, auto Rule, class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  // With NEON, the default constructor of a std::array of vectors does not compile.
  Vector columns[From][To];
  std::array<Vector, From> line{};
#pragma GCC unroll 6
  for (std::size_t x = 0; x < From; ++x) {
#pragma GCC unroll 6
    for (std::size_t y = 0; y < From; ++y) line[y] = load(y, x);
    const std::array<Vector, To> column = Rule(line);
#pragma GCC unroll 6
    for (std::size_t y = 0; y < To; ++y) columns[x][y] = column[y];
  }
#pragma GCC unroll 6
  for (std::size_t y = 0; y < To; ++y) {
#pragma GCC unroll 6
    for (std::size_t x = 0; x < From; ++x) line[x] = columns[x][y];
    const std::array<Vector, To> row = Rule(line);
#pragma GCC unroll 6
    for (std::size_t x = 0; x < To; ++x) store(y, x, row[x]);
  }
}

/// From From x From rows of `width` to To x To of them.
template <Index From, Index To, auto Rule>
void transform_rows(const float* in, Index in_stride, Index width, float* out, Index out_stride) {
  for (Index i = 0; i < width; i += lanes) {
    transform_square<From, To, Rule>(
        [&](Index y, Index x) { return hn::Load(d, in + (y * From + x) * in_stride + i); },
        [&](Index y, Index x, Vector value) { hn::Store(value, d, out + (y * To + x) * out_stride + i); });
  }
}

/// Whole vectors are stored, with zeros after the channels.
template <Index From, Index To, auto Rule>
void transform_pixels(const float* const* pixels, Index channels, float* out, Index out_stride,
                      Index prefetch_distance) {
  for_each_vector(channels, [&](Index i, auto access) {
    transform_square<From, To, Rule>(
        [&](Index y, Index x) {
          const float* from = pixels[y * From + x] + i;
          if (x < To - 2) __builtin_prefetch(from + prefetch_distance);
          return access.load(from);
        },
        [&](Index y, Index x, Vector value) { hn::Store(value, d, out + (y * To + x) * out_stride + i); });
  });
}

template <Index M, Index N = M + 2>
void transform_output(const float* in, Index in_stride, Index channels, Index height, Index width, Index line,
                      const Finish& given, float* out, Index pixel_stride) {
  const Finish finish = given;  // a copy, which the stores cannot be thought to change
  for_each_vector(channels, [&](Index i, auto access) {
    Vector sums[M * M];
    transform_square<N, M, Winograd<M>::output>(
        [&](Index y, Index x) { return hn::Load(d, in + (y * N + x) * in_stride + i); },
        [&](Index y, Index x, Vector value) { sums[y * M + x] = value; });
    for (Index y = 0; y < height; ++y) {
      for (Index x = 0; x < width; ++x) {
        access.store(finished(sums[y * M + x], finish, y * line + x, i, access),
                     out + (y * line + x) * pixel_stride + i);
      }
    }
  });
}

/// As integers, magnitudes keep their order and NaN is the largest.
inline float largest_magnitude(std::span<const float* const> rows, Index count) {
  const hn::RebindToSigned<Floats> bits;
  auto largest = hn::Zero(bits);
  for (const float* row : rows) {
    for_each_vector(count, [&](Index i, auto access) {
      largest = hn::Max(largest, hn::BitCast(bits, hn::Abs(access.load(row + i))));
    });
  }
  return hn::GetLane(hn::BitCast(d, hn::MaxOfLanes(bits, largest)));
}

template <Index M>
WinogradTransforms winograd_transforms() {
  return {transform_rows<3, M + 2, Winograd<M>::weights>, transform_pixels<M + 2, M + 2, Winograd<M>::input>,
          transform_output<M>};
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
