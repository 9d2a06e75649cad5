// The steps of attention and of recurrent layers that lie between their products.
#if defined(ENGINE_SIMD_SEQUENCE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_SEQUENCE_INL
#undef ENGINE_SIMD_SEQUENCE_INL
#else
#define ENGINE_SIMD_SEQUENCE_INL
#endif

#include <numbers>

#include "simd/isa/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

/// The lanes' peaks among the first `count` of `masked(i, access)`. The rest of the last vector becomes
/// -infinity.
template <class Masked>
HWY_INLINE Vector peaks_of_row(float* line, Index count, Vector peaks, const Masked& masked) {
  Vector others = peaks;  // so that the comparisons overlap
  for_each_vector(count, [&](Index i, auto access) {
    const Vector score = access.or_else(masked(i, access), splat(-infinity));
    Whole::store(score, line + i);
    peaks = std::exchange(others, at_least(peaks, score));
  });
  return hn::Max(peaks, others);
}

HWY_INLINE Vector mask_row(const Scores& scores, Index row, float earlier_peak) {
  float* const line = scores.values + row * scores.pitch;
  const auto peaks_of = [&](const auto& masked) HWY_ATTR {
    return peaks_of_row(line, scores.seen_by(row), splat(earlier_peak), masked);
  };
  const auto scaled = [&](Index i) HWY_ATTR { return Whole::load(line + i) * splat(scores.scale); };
  if (scores.addends != nullptr) {
    const float* const addends = scores.addends + row * scores.mask_stride;
    return peaks_of([&](Index i, auto access) HWY_ATTR { return scaled(i) + access.load(addends + i); });
  }
  if (scores.keeps == nullptr) return peaks_of([&](Index i, auto) HWY_ATTR { return Whole::load(line + i); });
  const std::uint8_t* const keeps = scores.keeps + row * scores.mask_stride;
  return peaks_of([&](Index i, auto) HWY_ATTR {
    const Vector kept = i + lanes <= scores.keys ? load_as(keeps + i) : load_as(keeps + i, scores.keys - i);
    return hn::IfThenElse(hn::Eq(kept, hn::Zero(d)), splat(-infinity), scaled(i));
  });
}

/// A short row is one long chain of dependent steps. So all the rows find their peaks before any takes its
/// exponentials.
inline void weigh_scores(const Scores& given, RunningSoftmax* running, float* shrinkages) {
  const Scores scores = given;  // which the stores cannot be thought to change
  const bool is_masked = scores.addends != nullptr || scores.keeps != nullptr;
  const Vector factor = splat((is_masked ? 1 : scores.scale) * std::numbers::log2e_v<float>);
  for (Index row = 0; row < scores.rows; ++row) {
    const float earlier = running[row].peak;
    const Vector peaks = mask_row(scores, row, earlier);
    const Vector peak = hn::MaxOfLanes(d, peaks);
    shrinkages[row] =
        earlier == -infinity ? 0 : hn::GetLane(two_to_negative((splat(earlier) - peak) * factor));
    // On emulated vectors MaxOfLanes never gives less than the lowest finite float.
    running[row].peak = hn::AllTrue(d, hn::Eq(peaks, splat(-infinity))) ? -infinity : hn::GetLane(peak);
  }
  for (Index row = 0; row < scores.rows; ++row) {
    float* const line = scores.values + row * scores.pitch;
    const Vector peak = splat(running[row].peak == -infinity ? 0 : running[row].peak);
    Vector total = hn::Zero(d);
    Index i = 0;
    for (const Index seen = scores.seen_by(row); i < seen; i += lanes) {
      const Vector weight = two_to_negative((Whole::load(line + i) - peak) * factor);
      Whole::store(weight, line + i);
      total = total + weight;
    }
    for (; i < scores.keys; i += lanes) Whole::store(hn::Zero(d), line + i);
    running[row].total = running[row].total * shrinkages[row] + sum_of_lanes(total);
  }
}

inline void score_gradient(float* weights, float normalizer, float* slopes, float scale, Index count) {
  Vector sums = hn::Zero(d);
  for_each_vector(count, [&](Index i, auto access) {
    const Vector weight = access.load(weights + i) * splat(normalizer);
    access.store(weight, weights + i);
    sums = hn::MulAdd(weight, access.load(slopes + i), sums);
  });
  const Vector mean = hn::SumOfLanes(d, sums);
  for_each_vector(count, [&](Index i, auto access) {
    access.store(access.load(weights + i) * (access.load(slopes + i) - mean) * splat(scale), slopes + i);
  });
}

inline void scale_row(const float* in, float factor, const float* addends, float* out, Index count) {
  for_each_vector(count, [&](Index i, auto access) {
    const Vector scaled = access.load(in + i) * splat(factor);
    access.store(addends != nullptr ? scaled + access.load(addends + i) : scaled, out + i);
  });
}

inline void rotate_halves(const float* x, const float* cosines, const float* sines, float* y, Index count) {
  const Index half = count / 2;
  for_each_vector(half, [&](Index i, auto access) {
    const Vector a = access.load(x + i);
    const Vector b = access.load(x + half + i);
    access.store(hn::NegMulAdd(b, access.load(sines + i), a * access.load(cosines + i)), y + i);
    access.store(hn::MulAdd(a, access.load(sines + half + i), b * access.load(cosines + half + i)),
                 y + half + i);
  });
}

inline void rotate_neighbours(const float* x, const float* cosines, const float* sines, float* y,
                              Index count) {
#if HWY_TARGET == HWY_SCALAR
  for (Index i = 0; i < count; ++i) y[i] = x[i] * cosines[i] + (i % 2 == 0 ? -x[i + 1] : x[i - 1]) * sines[i];
#else
  for_each_vector(count, [&](Index i, auto access) {
    const Vector pairs = access.load(x + i);
    const Vector swapped = hn::Reverse2(d, pairs);
    access.store(hn::MulAdd(hn::OddEven(swapped, hn::Neg(swapped)), access.load(sines + i),
                            pairs * access.load(cosines + i)),
                 y + i);
  });
#endif
}

inline void lstm_cell(const float* from_input, const float* from_hidden, Index size, float* h, float* c) {
  for_each_vector(size, [&](Index i, auto access) {
    const auto gate = [&](Index which) {
      return access.load(from_input + which * size + i) + access.load(from_hidden + which * size + i);
    };
    const Vector state = hn::MulAdd(sigmoid(gate(1)), access.load(c + i), sigmoid(gate(0)) * tanh(gate(2)));
    access.store(state, c + i);
    access.store(sigmoid(gate(3)) * tanh(state), h + i);
  });
}

inline void gru_cell(const float* from_input, const float* from_hidden, Index size, float* h, float* /*c*/) {
  for_each_vector(size, [&](Index i, auto access) {
    const auto gate = [&](Index which) {
      return sigmoid(access.load(from_input + which * size + i) +
                     access.load(from_hidden + which * size + i));
    };
    const Vector fresh = tanh(
        hn::MulAdd(gate(0), access.load(from_hidden + 2 * size + i), access.load(from_input + 2 * size + i)));
    access.store(hn::MulAdd(gate(1), access.load(h + i) - fresh, fresh), h + i);
  });
}

inline void lstm_cell_gradient(const CellGradient& step) {
  const Vector one = splat(1);
  for_each_vector(step.size, [&](Index i, auto access) {
    const auto gate = [&](Index which) {
      const Index at = which * step.size + i;
      return access.load(step.from_input + at) + access.load(step.from_hidden + at);
    };
    const Vector input = sigmoid(gate(0));
    const Vector forget = sigmoid(gate(1));
    const Vector fresh = tanh(gate(2));
    const Vector output = sigmoid(gate(3));
    const Vector kept = forget * access.load(step.before + i);
    const Vector squashed = tanh(hn::MulAdd(input, fresh, kept));
    const Vector dh = (access.load(step.dh + i) + access.load(step.dy + i)) * output;
    const Vector dc = hn::MulAdd(dh, hn::NegMulAdd(squashed, squashed, one), access.load(step.dc + i));
    access.store(dc * input * fresh * (one - input), step.d_input + i);
    access.store(dc * kept * (one - forget), step.d_input + step.size + i);
    access.store(dc * input * hn::NegMulAdd(fresh, fresh, one), step.d_input + 2 * step.size + i);
    access.store(dh * squashed * (one - output), step.d_input + 3 * step.size + i);
    access.store(dc * forget, step.dc + i);
    access.store(splat(0), step.dh + i);
  });
}

inline void gru_cell_gradient(const CellGradient& step) {
  const Vector one = splat(1);
  for_each_vector(step.size, [&](Index i, auto access) {
    const auto part = [&](const float* gates, Index which) {
      return access.load(gates + which * step.size + i);
    };
    const auto give = [&](Index which, Vector of_input, Vector of_hidden) {
      access.store(of_input, step.d_input + which * step.size + i);
      access.store(of_hidden, step.d_hidden + which * step.size + i);
    };
    const Vector reset = sigmoid(part(step.from_input, 0) + part(step.from_hidden, 0));
    const Vector update = sigmoid(part(step.from_input, 1) + part(step.from_hidden, 1));
    const Vector passed = reset * part(step.from_hidden, 2);
    const Vector fresh = tanh(part(step.from_input, 2) + passed);
    const Vector dh = access.load(step.dh + i) + access.load(step.dy + i);
    const Vector renewed = dh * (one - update);
    const Vector d_fresh = renewed * hn::NegMulAdd(fresh, fresh, one);
    const Vector d_reset = d_fresh * passed * (one - reset);
    const Vector d_update = renewed * update * (access.load(step.before + i) - fresh);
    give(0, d_reset, d_reset);
    give(1, d_update, d_update);
    give(2, d_fresh, d_fresh * reset);
    access.store(dh * update, step.dh + i);
  });
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
