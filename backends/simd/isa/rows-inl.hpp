// Softmax, layer normalisation, reductions and weighted sums of rows.
#if defined(ENGINE_SIMD_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_ROWS_INL
#undef ENGINE_SIMD_ROWS_INL
#else
#define ENGINE_SIMD_ROWS_INL
#endif

#include <cmath>

#include "simd/isa/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

/// The sum of `term(i, access)` over a row. Blocks are added in double, so that long rows lose no precision.
template <class Term>
HWY_INLINE double sum_over(Index count, const Term& term) {
  constexpr Index block = 128 * lanes;
  double total = 0;
  for (Index start = 0; start < count; start += block) {
    Vector sum = hn::Zero(d);
    Vector other = hn::Zero(d);  // two sums, so that the additions overlap
    Index i = start;
    const Index end = std::min(start + block, count);
    for (; i + 2 * lanes <= end; i += 2 * lanes) {
      sum = sum + term(i, Whole());
      other = other + term(i + lanes, Whole());
    }
    for_each_vector(end - i, [&](Index rest, auto access) {
      sum = sum + access.or_else(term(i + rest, access), hn::Zero(d));
    });
    total += sum_of_lanes(sum + other);
  }
  return total;
}

/// The largest of `sign` times the values, or NaN if there is one.
HWY_INLINE float peak_of(const float* in, Index count, float sign) {
  Vector peak = splat(-infinity);
  auto any_nan = hn::FirstN(d, 0);
  for_each_vector(count, [&](Index i, auto access) {
    const Vector value = access.load(in + i) * splat(sign);
    peak = hn::Max(peak, access.or_else(value, peak));
    any_nan = hn::Or(any_nan, hn::IsNaN(value));
  });
  if (!hn::AllFalse(d, any_nan)) return not_a_number;
  // On emulated vectors MaxOfLanes never gives less than the lowest finite float.
  return hn::AllTrue(d, hn::Eq(peak, splat(-infinity))) ? -infinity : hn::GetLane(hn::MaxOfLanes(d, peak));
}

inline void softmax(const float* in, float* out, Index count) {
  const float peak = peak_of(in, count, 1);
  const double total = sum_over(count, [&](Index i, auto access) {
    const Vector e = exp_of_negative(access.load(in + i) - splat(peak));
    access.store(e, out + i);
    return e;
  });
  const Vector factor = splat(1 / static_cast<float>(total));
  for_each_vector(count, [&](Index i, auto access) { access.store(access.load(out + i) * factor, out + i); });
}

/// The sum of exp(x - peak) less 1. The peak's own term is kept apart: beside that 1, a confident row's other
/// terms would be rounded away.
HWY_INLINE float excess_over_peak(const float* in, Index count, Vector peak) {
  Vector peaks = hn::Zero(d);
  const double others = sum_over(count, [&](Index i, auto access) {
    const Vector shifted = access.or_else(access.load(in + i) - peak, splat(-1));
    const auto is_peak = hn::Eq(shifted, hn::Zero(d));
    peaks = peaks + hn::IfThenElseZero(is_peak, splat(1));
    return hn::IfThenZeroElse(is_peak, exp_of_negative(shifted));
  });
  return static_cast<float>(others + (sum_of_lanes(peaks) - 1));
}

HWY_INLINE Vector log_of_one_plus(Vector x) {
  const Vector total = x + splat(1);  // the quotient below undoes its rounding
  return hn::IfThenElse(hn::Eq(total, splat(1)), x, log(total) * (x / (total - splat(1))));
}

/// A short row is one long chain of dependent steps. So several rows take each step together, and share the
/// logarithm.
inline void log_softmax(const float* in, float* out, Index rows, Index count) {
  const Index together = count <= 256 ? lanes : 1;
  for (; rows > 0; rows -= together, in += together * count, out += together * count) {
    const Index block = std::min(rows, together);
    HWY_ALIGN float peaks[lanes] = {};
    HWY_ALIGN float logs[lanes] = {};
    for (Index row = 0; row < block; ++row) peaks[row] = peak_of(in + row * count, count, 1);
    for (Index row = 0; row < block; ++row)
      logs[row] = excess_over_peak(in + row * count, count, splat(peaks[row]));
    hn::Store(log_of_one_plus(hn::Load(d, logs)), d, logs);
    for (Index row = 0; row < block; ++row) {
      for_each_vector(count, [&](Index i, auto access) {
        const Index at = row * count + i;
        access.store(access.load(in + at) - splat(peaks[row]) - splat(logs[row]), out + at);
      });
    }
  }
}

/// The same two for `columns` lines side by side, whose elements are `stride` apart.
inline void softmax_columns(const float* in, float* out, Index count, Index stride, Index columns,
                            bool is_logarithm) {
  for_each_vector(columns, [&](Index first, auto access) {
    const auto for_each = [&](const auto& body) {
      for (Index at = first; at < first + count * stride; at += stride) body(access.load(in + at), out + at);
    };
    Vector peak = splat(-infinity);
    for_each([&](Vector x, float*) { peak = larger(peak, x); });
    Vector others = hn::Zero(d);
    Vector further_peaks = splat(-1);
    for_each([&](Vector x, float* y) {
      const Vector e = exp_of_negative(x - peak);
      const auto is_peak = hn::Eq(x - peak, hn::Zero(d));
      others = others + hn::IfThenZeroElse(is_peak, e);
      further_peaks = further_peaks + hn::IfThenElseZero(is_peak, splat(1));
      if (!is_logarithm) access.store(e, y);
    });
    const Vector excess = others + further_peaks;
    if (is_logarithm)
      return for_each(
          [&, logs = log_of_one_plus(excess)](Vector x, float* y) { access.store(x - peak - logs, y); });
    for_each([&, factor = splat(1) / (excess + splat(1))](Vector, float* y) {
      access.store(access.load(y) * factor, y);
    });
  });
}

template <class Term>
HWY_INLINE Vector mean_over(Index count, const Term& term) {
  return splat(static_cast<float>(sum_over(count, term) / static_cast<double>(count)));
}

HWY_INLINE RowMoments moments(const float* in, Index count) {
  const Vector mean = mean_over(count, [&](Index i, auto access) { return access.load(in + i); });
  const Vector variance = mean_over(count, [&](Index i, auto access) {
    const Vector centred = access.load(in + i) - mean;
    return centred * centred;
  });
  return {hn::GetLane(mean), hn::GetLane(variance)};
}

/// Gives a row mean 0 and variance 1.
struct Standardizer {
  HWY_INLINE Standardizer(const float* in, Index count, float epsilon) {
    const RowMoments row = moments(in, count);
    mean = splat(row.mean);
    scale = splat(1 / std::sqrt(row.variance + epsilon));
  }

  HWY_INLINE Vector operator()(Vector x) const { return (x - mean) * scale; }

  Vector mean;
  Vector scale;
};

inline void layer_norm(const float* in, const float* gamma, const float* beta, float* out, Index count,
                       float epsilon) {
  const Standardizer standard(in, count, epsilon);
  for_each_vector(count, [&](Index i, auto access) {
    access.store(hn::MulAdd(standard(access.load(in + i)), access.load(gamma + i), access.load(beta + i)),
                 out + i);
  });
}

inline double sum_of_squares(const float* in, Index count) {
  return sum_over(count, [&](Index i, auto access) { return access.load(in + i) * access.load(in + i); });
}

inline void rms_norm(const float* in, float* out, Index count, float epsilon) {
  const Vector scale = splat(
      1 / std::sqrt(static_cast<float>(sum_of_squares(in, count) / static_cast<double>(count)) + epsilon));
  for_each_vector(count, [&](Index i, auto access) { access.store(access.load(in + i) * scale, out + i); });
}

inline void layer_norm_gradient(const float* x, const float* gamma, const float* dy, Index count,
                                float epsilon, float* dx, float* d_gamma, float* d_beta) {
  const Standardizer standard(x, count, epsilon);
  const auto scaled = [&](Index i, auto access) { return access.load(dy + i) * access.load(gamma + i); };
  const Vector offset = mean_over(count, scaled);
  const Vector slope = mean_over(
      count, [&](Index i, auto access) { return scaled(i, access) * standard(access.load(x + i)); });
  for_each_vector(count, [&](Index i, auto access) {
    const Vector value = standard(access.load(x + i));
    access.store(hn::NegMulAdd(value, slope, scaled(i, access) - offset) * standard.scale, dx + i);
    access.store(hn::MulAdd(access.load(dy + i), value, access.load(d_gamma + i)), d_gamma + i);
    access.store(access.load(dy + i) + access.load(d_beta + i), d_beta + i);
  });
}

inline void centred_sums(const float* a, const float* x, const float* centre, Index rows, Index columns,
                         float* sums) {
  std::fill_n(sums, 2 * columns, 0.0F);
  // A few rows at a time, so that memory is read nearly in order and the sums mostly stay in registers.
  for (Index first = 0; first < rows; first += 8) {
    const Index end = std::min(first + 8, rows) * columns;
    for_each_vector(columns, [&](Index i, auto access) {
      const Vector middle = access.load(centre + i);
      Vector plain = hn::Zero(d);
      Vector products = hn::Zero(d);
      for (Index at = first * columns + i; at < end; at += columns) {
        const Vector centred = access.load(x + at) - middle;
        const Vector factor = a != nullptr ? access.load(a + at) : centred;
        plain = plain + factor;
        products = hn::MulAdd(factor, centred, products);
      }
      access.store(access.load(sums + i) + plain, sums + i);
      access.store(access.load(sums + columns + i) + products, sums + columns + i);
    });
  }
}

template <Vector (*Merge)(Vector, Vector)>
HWY_INLINE void reduce_columns(const float* in, Index rows, Index stride, Index columns, float divisor,
                               float* out) {
  // Rows are merged a block at a time: the block stays in the cache, and long sums stay accurate.
  const auto block = std::max<Index>(64, static_cast<Index>(std::sqrt(rows)));
  for (Index first = 0; first < rows; first += block) {
    const Index end = std::min(rows, first + block);
    for_each_vector(columns, [&](Index i, auto access) {
      Vector merged = access.load(in + first * stride + i);
      for (Index row = first + 1; row < end; ++row)
        merged = Merge(merged, access.load(in + row * stride + i));
      if (first > 0) merged = Merge(access.load(out + i), merged);
      access.store(end == rows ? merged / splat(divisor) : merged, out + i);
    });
  }
}

HWY_INLINE Vector plus(Vector a, Vector b) { return a + b; }

inline void reduce(Combine combine, const float* in, Index rows, Index stride, Index columns, float divisor,
                   float* out) {
  if (combine == Combine::sum) {
    reduce_columns<plus>(in, rows, stride, columns, divisor, out);
  } else if (combine == Combine::max) {
    reduce_columns<larger>(in, rows, stride, columns, divisor, out);
  } else {
    reduce_columns<smaller>(in, rows, stride, columns, divisor, out);
  }
}

inline void reduce_rows(Combine combine, const float* in, Index rows, Index stride, Index columns,
                        float divisor, float* out) {
  for (Index row = 0; row < rows; ++row, in += stride) {
    const auto term = [&](Index i, auto access) { return access.load(in + i); };
    if (combine != Combine::sum) {
      out[row] = combine == Combine::max ? peak_of(in, columns, 1) : -peak_of(in, columns, -1);
    } else if (columns > 8 * lanes) {
      out[row] = static_cast<float>(sum_over(columns, term) / divisor);
    } else {
      Vector sum = hn::Zero(d);
      for_each_vector(columns, [&](Index i, auto access) { sum = sum + term(i, access); });
      out[row] = sum_of_lanes(sum) / divisor;
    }
  }
}

template <Index Vectors, class Access>
HWY_INLINE void blend_vectors(const Blend& blend, Index point, Index column, Access access) {
  Vector sums[Vectors];
#pragma GCC unroll 4
  for (Vector& sum : sums) sum = hn::Zero(d);
  for (Index term = 0; term < blend.terms; ++term) {
    const float* x = blend.x + blend.offsets[term * blend.points + point] + column;
    const Vector weight = splat(blend.weights[term * blend.weights_stride + point]);
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; ++v) sums[v] = hn::MulAdd(weight, access.load(x + v * lanes), sums[v]);
  }
#pragma GCC unroll 4
  for (Index v = 0; v < Vectors; ++v)
    access.store(sums[v], blend.y + point * blend.width + column + v * lanes);
}

inline void blend(const Blend& given) {
  const Blend own = given;  // which the stores cannot be thought to change
  for (Index point = 0; point < own.points; ++point) {
    if (own.width < lanes) blend_vectors<1>(own, point, 0, Partial{own.width});
    Index column = 0;
    for (; column + 4 * lanes <= own.width; column += 4 * lanes)
      blend_vectors<4>(own, point, column, Whole());
    for (; column + 2 * lanes <= own.width; column += 2 * lanes)
      blend_vectors<2>(own, point, column, Whole());
    for (; own.width >= lanes && column < own.width; column += lanes)
      blend_vectors<1>(own, point, std::min(column, own.width - lanes), Whole());
  }
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
