// Attention with a running softmax, which stores no scores. A warp has one query and goes through the keys 32
// at a time: each lane scores one of them, and then sums its own columns of all their values.
#pragma once

#include "products.cuh"

namespace engine::cuda {

/// Which queries get zeros, and not NaN.
enum class ZerosFor { masked, nan, none };

struct NoMask {};

/// With several `parts`, each warp takes its share of the keys and leaves a partial result, and a second
/// kernel call of this type joins those. `Columns` is the number of a lane's columns.
template <class T, class Cached, class Mask, ZerosFor Zeros, int Columns, class Queries>
struct Attention {
  using Real = Computed<T>;
  enum Operand { query, key, value, mask, row, result };

  /// One lane's share of a weighted sum. The weights are relative to `peak`.
  struct Partial {
    HOST_DEVICE Real weight_of(Real score) const { return score == lowest<Real>() ? 0 : exp(score - peak); }

    HOST_DEVICE void raise_peak(Real score) {
      const Real old = peak;
      peak = larger(peak, score);
      const Real shrinkage = weight_of(old);
      total *= shrinkage;
#pragma unroll
      for (Real& sum : sums) sum *= shrinkage;
    }

    Real peak, total, sums[Columns];
  };

  __device__ void run(const Thread& thread) const {
    const int64 warp = thread.number() / warp_size;
    const int64 number = parts.quotient(warp);
    if (number >= queries.count.most) return;
    const Offsets<6> at = queries.at(number);
    const int lane = thread.index % warp_size;
    Partial sum{lowest<Real>(), 0, {}};
    if (partials_to_join > 0) {
      for (int64 i = 0; i < partials_to_join; ++i)
        add_partial(partials[(number * partials_to_join + i) * warp_size + lane], sum);
    } else {
      add_keys(thread, at, warp - number * parts.value, sum);
    }
    if (parts.value > 1) {
      partials[thread.number()] = sum;
      return;
    }
    const bool is_zero = sum.total == 0 ? Zeros != ZerosFor::none || keys.in(thread) == 0
                                        : Zeros == ZerosFor::nan && sum.total != sum.total;
#pragma unroll
    for (int i = 0; i < Columns; ++i) {
      const int column = i * warp_size + lane;
      if (column < value_depth) store<T>(y, at[result] + column, is_zero ? 0 : sum.sums[i] / sum.total);
    }
  }

  __device__ void add_keys(const Thread& thread, const Offsets<6>& at, int64 part, Partial& sum) const {
    const LaneGroups warps{warp_size, 1};
    const int lane = thread.index % warp_size;
    const int64 length = keys.in(thread);
    const int64 own_key = at[row] + (is_cached != 0 ? length - rows : 0);
    const int64 begin = window > 0 ? larger<int64>(own_key + 1 - window, 0) : 0;
    const int64 end = is_causal != 0 ? smaller(own_key + 1, length) : length;
    const Matrix<Cached> values{v.elements + at[value], v.row_step, v.column_step};
    for (int64 first = begin + part * warp_size; first < end; first += parts.value * warp_size) {
      const Real score = first + lane < end ? score_of(at, first + lane) : lowest<Real>();
      sum.raise_peak(warps.join(thread, score, [](Real a, Real b) { return larger(a, b); }));
      const Real own_weight = sum.weight_of(score);
      for (int other = 0; other < warp_size && first + other < end; ++other) {
        const Real weight = from_lane(own_weight, other);
        sum.total += weight;
#pragma unroll
        for (int i = 0; i < Columns; ++i) {
          const int column = i * warp_size + lane;
          if (column < value_depth) sum.sums[i] = fma(weight, values.at(first + other, column), sum.sums[i]);
        }
      }
    }
  }

  HOST_DEVICE Real score_of(const Offsets<6>& at, int64 number) const {
    const Matrix<T> own{q.elements + at[query], 0, q.column_step};
    const Matrix<Cached> all{k.elements + at[key], k.row_step, k.column_step};
    Real score = 0;
    for (int64 column = 0; column < depth; column += depth_run) {
      const auto count = static_cast<int>(smaller<int64>(depth - column, depth_run));
      const auto a = own.run(0, column, count);
      const auto b = all.run(number, column, count);
#pragma unroll
      for (int i = 0; i < depth_run; ++i) {
        if (i < count) score = fma(a[i], b[i], score);
      }
    }
    score *= static_cast<Real>(scale);
    if constexpr (is_same<Mask, bool>) {
      if (!masks[at[mask] + number * mask_step]) score = lowest<Real>();
    } else if constexpr (!is_same<Mask, NoMask>) {
      score += widen(masks[at[mask] + number * mask_step]);
    }
    return score;
  }

  static HOST_DEVICE void add_partial(const Partial& part, Partial& sum) {
    sum.raise_peak(part.peak);
    const Real weight = sum.weight_of(part.peak);
    sum.total += weight * part.total;
#pragma unroll
    for (int i = 0; i < Columns; ++i) sum.sums[i] += weight * part.sums[i];
  }

  Queries queries;
  Count keys;
  int64 rows, depth, value_depth;
  double scale;
  int64 is_causal, is_cached, window;
  Matrix<T> q;
  Matrix<Cached> k, v;
  const Mask* masks;
  int64 mask_step;
  void* y;
  Partial* partials;
  Divisor parts;
  int64 partials_to_join;
};

}  // namespace engine::cuda
