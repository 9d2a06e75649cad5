// One kernel for all reductions. A `Reducer` makes a state of each element, joins two, and stores the last.
#pragma once

#include "threads.cuh"

namespace engine::cuda {

/// With several `parts`, each block leaves a partial state, and a second kernel call of this type joins
/// those.
template <class Reducer, class Kept, class Reduced>
struct Reduce {
  using State = typename Reducer::State;
  static constexpr int inputs = Reducer::inputs;
  static_assert(sizeof(State) <= 24);

  __device__ void run(const Thread& thread) const {
    const int64 group = parts.quotient(thread.block);
    const int64 part = thread.block - group * parts.value;
    const int64 result = group * lane_groups.per_block() + lane_groups.group_of(thread);
    const int lane = lane_groups.lane_of(thread);
    const bool exists = result < kept.count.in(thread);
    const int64 length = reduced.count.in(thread);
    const auto start = kept.at(exists ? result : 0);
    State state = Reducer::none();
    if (exists) {
      state = partials_to_join > 0 ? joined_partials(result, lane)
                                   : joined_elements(start, part * lane_groups.lanes + lane, length);
    }
    state =
        lane_groups.join(thread, state, [](const State& a, const State& b) { return Reducer::join(a, b); });
    if (lane != 0 || !exists) return;
    if (parts.value > 1) {
      partials[result * parts.value + part] = state;
    } else {
      Reducer::finish(state, length, results, start[inputs]);
    }
  }

  HOST_DEVICE State joined_elements(const Offsets<inputs + 1>& start, int64 first, int64 length) const {
    State state = Reducer::none();
#pragma unroll 4
    for (int64 i = first; i < length; i += parts.value * lane_groups.lanes) {
      Offsets<inputs> offsets = reduced.at(i);
#pragma unroll
      for (int input = 0; input < inputs; ++input) offsets.of[input] += start[input];
      state = Reducer::join(state, Reducer::of(operands, offsets.of, i));
    }
    return state;
  }

  HOST_DEVICE State joined_partials(int64 result, int lane) const {
    State state = Reducer::none();
    for (int64 i = lane; i < partials_to_join; i += lane_groups.lanes)
      state = Reducer::join(state, partials[result * partials_to_join + i]);
    return state;
  }

  Kept kept;  // in the inputs and the results
  Reduced reduced;
  const void* operands[inputs];
  void* results[2];
  State* partials;
  LaneGroups lane_groups;
  Divisor parts;
  int64 partials_to_join;
};

template <class T>
struct Sum {
  static constexpr int inputs = 1;
  using State = decltype(wrapping(Computed<T>()));

  static HOST_DEVICE State none() { return 0; }
  static HOST_DEVICE State of(const void* const* in, const int64* at, int64) {
    return wrapping(load<T>(in[0], at[0]));
  }
  static HOST_DEVICE State join(State a, State b) { return a + b; }
  static HOST_DEVICE void finish(State state, int64, void* const* out, int64 at) {
    store<T>(out[0], at, state);
  }
};

template <class T>
struct Mean : Sum<T> {
  static HOST_DEVICE void finish(Computed<T> sum, int64 count, void* const* out, int64 at) {
    store<T>(out[0], at, sum / static_cast<Computed<T>>(count));
  }
};

template <class T>
struct SumOfSquares : Sum<T> {
  static HOST_DEVICE Computed<T> of(const void* const* in, const int64* at, int64) {
    return load<T>(in[0], at[0]) * load<T>(in[0], at[0]);
  }
};

template <class T>
struct SumOfProducts : Sum<T> {
  static constexpr int inputs = 2;

  static HOST_DEVICE Computed<T> of(const void* const* in, const int64* at, int64) {
    return load<T>(in[0], at[0]) * load<T>(in[1], at[1]);
  }
};

template <class T>
struct Product : Sum<T> {
  using State = typename Sum<T>::State;

  static HOST_DEVICE State none() { return 1; }
  static HOST_DEVICE State join(State a, State b) { return a * b; }
};

template <class T, bool Largest>
struct Extreme {
  static constexpr int inputs = 1;
  using State = Computed<T>;

  static HOST_DEVICE State none() { return Largest ? lowest<State>() : highest<State>(); }
  static HOST_DEVICE State of(const void* const* in, const int64* at, int64) { return load<T>(in[0], at[0]); }
  static HOST_DEVICE State join(State a, State b) { return Largest ? larger(a, b) : smaller(a, b); }
  static HOST_DEVICE void finish(State state, int64, void* const* out, int64 at) {
    store<T>(out[0], at, state);
  }
};

/// The first NaN, or else the first extreme element.
template <class T, bool Largest>
struct PositionOfExtreme {
  static constexpr int inputs = 1;
  struct State {
    Computed<T> value;
    int64 position;
  };

  static HOST_DEVICE State none() { return {Extreme<T, Largest>::none(), highest<int64>()}; }
  static HOST_DEVICE State of(const void* const* in, const int64* at, int64 i) {
    return {load<T>(in[0], at[0]), i};
  }
  static HOST_DEVICE bool beats(Computed<T> a, Computed<T> b) {
    return b == b && (a != a || (Largest ? a > b : a < b));
  }
  static HOST_DEVICE State join(const State& a, const State& b) {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position) ? a : b;
  }
  static HOST_DEVICE void finish(const State& state, int64, void* const* out, int64 at) {
    store<int64>(out[0], at, state.position);
  }
};

/// The mean and the biased variance, joined as Chan, Golub and LeVeque do, which does not cancel.
template <class T>
struct Moments {
  static constexpr int inputs = 1;
  using Real = Computed<T>;
  struct State {
    Real count, mean, squares;
  };

  static HOST_DEVICE State none() { return {0, 0, 0}; }
  static HOST_DEVICE State of(const void* const* in, const int64* at, int64) {
    return {1, load<T>(in[0], at[0]), 0};
  }
  static HOST_DEVICE State join(const State& a, const State& b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const Real gap = b.mean - a.mean;
    const Real shift = gap * (b.count / (a.count + b.count));
    return {a.count + b.count, a.mean + shift, a.squares + b.squares + gap * shift * a.count};
  }
  static HOST_DEVICE void finish(const State& state, int64, void* const* out, int64 at) {
    store<Real>(out[0], at, state.mean);
    store<Real>(out[1], at, state.squares / state.count);
  }
};

/// The sums of dy and of dy * (x - mean) * scale, from the inputs [scale,] mean, x and dy.
template <class Real, class Centre, class X, class Dy, bool Scales>
struct CentredSums {
  static constexpr int inputs = Scales ? 4 : 3;
  struct State {
    Real plain, centred;
  };

  static HOST_DEVICE State none() { return {0, 0}; }
  static HOST_DEVICE State of(const void* const* in, const int64* at, int64) {
    constexpr int first = Scales ? 1 : 0;
    const Real dy = load<Dy>(in[first + 2], at[first + 2]);
    const Real centred =
        static_cast<Real>(load<X>(in[first + 1], at[first + 1])) - load<Centre>(in[first], at[first]);
    return {dy, dy * (Scales ? centred * load<Real>(in[0], at[0]) : centred)};
  }
  static HOST_DEVICE State join(const State& a, const State& b) {
    return {a.plain + b.plain, a.centred + b.centred};
  }
  static HOST_DEVICE void finish(const State& state, int64, void* const* out, int64 at) {
    store<Real>(out[0], at, state.plain);
    store<Real>(out[1], at, state.centred);
  }
};

}  // namespace engine::cuda
