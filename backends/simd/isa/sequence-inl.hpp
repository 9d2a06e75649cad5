// The steps of attention and of recurrent layers that lie between their products.
#if defined(ENGINE_SIMD_SEQUENCE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_SEQUENCE_INL
#undef ENGINE_SIMD_SEQUENCE_INL
#else
#define ENGINE_SIMD_SEQUENCE_INL
#endif

#include <numbers>

#include "simd/isa/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

inline float weigh_scores(float* scores, Index count, float scale, RunningSoftmax& running) {
  Vector peaks = splat(running.peak);
  for_each_vector(count, [&](Index i, auto access) {
    peaks = at_least(peaks, access.or_else(access.load(scores + i), peaks));
  });
  // On emulated vectors MaxOfLanes never gives less than the lowest finite float.
  const bool sees_nothing = hn::AllTrue(d, hn::Eq(peaks, splat(-infinity)));
  const Vector peak = sees_nothing ? hn::Zero(d) : hn::MaxOfLanes(d, peaks);
  const Vector factor = splat(scale * std::numbers::log2e_v<float>);
  Vector total = hn::Zero(d);
  for_each_vector(count, [&](Index i, auto access) {
    const Vector weight = two_to_negative((access.load(scores + i) - peak) * factor);
    access.store(weight, scores + i);
    total = total + access.or_else(weight, hn::Zero(d));
  });
  const float shrinkage =
      running.peak == -infinity ? 0 : hn::GetLane(two_to_negative((splat(running.peak) - peak) * factor));
  running = {sees_nothing ? -infinity : hn::GetLane(peak), running.total * shrinkage + sum_of_lanes(total)};
  return shrinkage;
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

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
