// Kernels that pass over contiguous rows several times. After the first pass a row is in the cache.
#pragma once

#include "threads.cuh"

namespace engine::cuda {

/// One thread's share of a row, which is empty beyond the last row. `visit` gets a column.
struct Row {
  template <class Visit>
  HOST_DEVICE void for_each(const Visit& visit) const {
    for (int64 column = lane_groups.lane_of(thread); column < length; column += lane_groups.lanes)
      visit(column);
  }

  template <class T, class Term, class Combine>
  __device__ T fold(T total, const Term& term, const Combine& combine) const {
    for_each([&](int64 column) { total = combine(total, term(column)); });
    return lane_groups.join(thread, total, combine);
  }

  template <class T, class Term>
  __device__ T sum(const Term& term) const {
    return fold(T{0}, term, [](T a, T b) { return a + b; });
  }

  template <class T, class Term>
  __device__ T mean(const Term& term) const {
    return sum<T>(term) / static_cast<T>(length);
  }

  const Thread& thread;
  const LaneGroups& lane_groups;
  int64 number;
  int64 start;
  int64 length;
};

template <class Body>
struct Rows {
  __device__ void run(const Thread& thread) const {
    const int64 row = thread.block * lane_groups.per_block() + lane_groups.group_of(thread);
    body.run({thread, lane_groups, row, row * length, row < rows.in(thread) ? length : 0});
  }

  Count rows;
  int64 length;
  LaneGroups lane_groups;
  Body body;
};

template <class T, bool Logarithm>
struct Softmax {
  using Real = Computed<T>;

  __device__ void run(const Row& row) const {
    const auto value = [&](int64 i) { return load<T>(x, row.start + i); };
    const Real peak = row.fold(lowest<Real>(), value, [](Real a, Real b) { return larger(a, b); });
    const Real total = row.sum<Real>([&](int64 i) { return exp(value(i) - peak); });
    const Real norm = Logarithm ? log(total) : 1 / total;
    row.for_each([&](int64 i) {
      store<T>(y, row.start + i, Logarithm ? value(i) - peak - norm : exp(value(i) - peak) * norm);
    });
  }

  const void* x;
  void* y;
};

/// A row with mean 0 and variance 1 or, unless it `Centres`, with a mean square of 1.
template <class T, class Real, bool Centres = true>
struct Standardized {
  __device__ Standardized(const Row& row, const void* elements, double epsilon)
      : x(elements), start(row.start) {
    if constexpr (Centres) mean = row.mean<Real>([&](int64 i) { return centred(i); });
    const Real variance = row.mean<Real>([&](int64 i) { return centred(i) * centred(i); });
    scale = 1 / sqrt(variance + static_cast<Real>(epsilon));
  }

  HOST_DEVICE Real centred(int64 i) const { return load<T>(x, start + i) - mean; }
  HOST_DEVICE Real operator[](int64 i) const { return centred(i) * scale; }

  const void* x;
  int64 start;
  Real mean = 0;
  Real scale;
};

template <class T>
struct RmsNorm {
  __device__ void run(const Row& row) const {
    const Standardized<T, Computed<T>, false> unit(row, x, epsilon);
    row.for_each([&](int64 i) { store<T>(y, row.start + i, unit[i]); });
  }

  const void* x;
  void* y;
  double epsilon;
};

template <class T, class Gamma, class Beta>
struct LayerNorm {
  __device__ void run(const Row& row) const {
    const Standardized<T, Computed<T>> unit(row, x, epsilon);
    row.for_each(
        [&](int64 i) { store<T>(y, row.start + i, unit[i] * load<Gamma>(gamma, i) + load<Beta>(beta, i)); });
  }

  const void *x, *gamma, *beta;
  void* y;
  double epsilon;
};

/// The gradient of x. It leaves each row's statistics for the sums that give the other two.
template <class Real, class T, class Gamma, class Dy>
struct LayerNormGradient {
  __device__ void run(const Row& row) const {
    const Standardized<T, Real> unit(row, x, epsilon);
    const auto slope = [&](int64 i) {
      return static_cast<Real>(load<Dy>(dy, row.start + i)) * load<Gamma>(gamma, i);
    };
    const Real shift = row.mean<Real>(slope);
    const Real projection = row.mean<Real>([&](int64 i) { return slope(i) * unit[i]; });
    row.for_each([&](int64 i) {
      dx[row.start + i] = (slope(i) - shift - unit[i] * projection) * unit.scale;
      if (i > 0) return;
      means[row.number] = unit.mean;
      scales[row.number] = unit.scale;
    });
  }

  const void *x, *gamma, *dy;
  Real *dx, *means, *scales;
  double epsilon;
};

}  // namespace engine::cuda
