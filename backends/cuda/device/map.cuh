// Elementwise kernels. A generated `Chain` computes a thread's elements from the functions here.
#pragma once

#include "threads.cuh"

namespace engine::cuda {

/// One thread's run of elements in each operand.
template <int Operands, int Width>
struct Runs {
  template <class T>
  HOST_DEVICE Run<T, Width> read(int i) const {
    return Run<T, Width>::read(static_cast<const T*>(operands[i]) + offsets[i], steps[i], count);
  }
  /// Of an operand that is broadcast along the run.
  template <class T>
  HOST_DEVICE Computed<T> read_one(int i) const {
    return load<T>(operands[i], offsets[i]);
  }
  template <class T>
  HOST_DEVICE void write(int i, const Run<T, Width>& run) const {
    run.write(static_cast<T*>(operands[i]) + offsets[i], steps[i], count);
  }

  void* const* operands;
  Offsets<Operands> offsets;
  const int64* steps;
  int64 position;  // of the first element, in the order of the last output's memory
  int count;
};

/// A chain reads all its inputs before it writes, so any output may be an input.
template <class Chain, class Positions>
struct Map {
  __device__ void run(const Thread& thread) const {
    const int64 columns = space.axes[0].size.value;
    const int64 row = Positions::rank == 1
                          ? 0
                          : runs_per_row.quotient(static_cast<typename Positions::Index>(thread.number()));
    const int64 column = (thread.number() - row * runs_per_row.value) * Chain::width;
    const int64 position = row * columns + column;
    const int64 left = smaller(columns - column, space.count.in(thread)-position);
    if (left <= 0) return;
    const auto count = static_cast<int>(smaller<int64>(left, Chain::width));
    Chain::run(thread, {operands, space.at(position), space.axes[0].strides, position, count}, setting);
  }

  uint64 setting;
  Positions space;
  Divisor runs_per_row;
  void* operands[Chain::operands];  // the outputs last
};

/// A copy whose sides have different fastest axes. A block turns a tile in shared memory, so that
/// neighbouring threads both read and write neighbouring elements.
template <class T, class Tiles>
struct Transpose {
  __device__ void run(const Thread& thread) const {
    __shared__ T tile[transpose_tile][transpose_tile + 1];  // a column then lies in all banks
    const Offsets<4> at = tiles.at(thread.block);           // its row, its column, and both offsets
    const int64 rows_left = rows - at[0];
    const int64 columns_left = columns - at[1];
    const int near = thread.index % transpose_tile;
    constexpr int step = block_size / transpose_tile;
#pragma unroll
    for (int i = 0, far = thread.index / transpose_tile; i < transpose_tile; i += step, far += step) {
      if (near < rows_left && far < columns_left) tile[far][near] = from[at[2] + far * from_step + near];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0, far = thread.index / transpose_tile; i < transpose_tile; i += step, far += step) {
      if (far < rows_left && near < columns_left) to[at[3] + far * to_step + near] = tile[near][far];
    }
  }

  Tiles tiles;
  int64 rows, columns;  // of the result
  int64 from_step, to_step;
  const T* from;
  T* to;
};

struct Ensure {
  __device__ void run(const Thread& thread) const {
    if (thread.number() < count && !conditions[thread.number()])
      thread.fail({Failure::ensure, message, 0, 0});
  }

  int64 count;
  const bool* conditions;
  int64 message;
};

/// A number in the type of `x`.
template <class T, class Number>
HOST_DEVICE T like(T /*x*/, Number number) {
  return static_cast<T>(number);
}

template <class T>
HOST_DEVICE T negated(T x) {
  return static_cast<T>(wrapping(T{0}) - wrapping(x));
}

/// The hardware's division overflows for a divisor of -1.
template <class T>
__device__ bool can_divide_by(const Thread& thread, T divisor) {
  if (divisor == 0) thread.fail({Failure::zero_divisor, 0, 0, 0});
  return divisor != 0 && !(is_negative(divisor) && negated(divisor) == 1);
}

template <class T>
__device__ T truncated_quotient(const Thread& thread, T a, T b) {
  if constexpr (is_real<T>) {
    return trunc(a / b);
  } else {
    return can_divide_by(thread, b) ? static_cast<T>(a / b) : negated(a);
  }
}

template <class T>
__device__ T truncated_remainder(const Thread& thread, T a, T b) {
  if constexpr (is_real<T>) {
    return fmod(a, b);
  } else {
    return can_divide_by(thread, b) ? static_cast<T>(a % b) : T{0};
  }
}

template <class T>
__device__ T floored_remainder(const Thread& thread, T a, T b) {
  const T remainder = truncated_remainder(thread, a, b);
  return remainder != 0 && is_negative(remainder) != is_negative(b) ? static_cast<T>(remainder + b)
                                                                    : remainder;
}

template <class T>
__device__ T floored_quotient(const Thread& thread, T a, T b) {
  const T remainder = truncated_remainder(thread, a, b);
  const int excess = remainder != 0 && is_negative(remainder) != is_negative(b) ? 1 : 0;
  if constexpr (is_real<T>) {
    return b == 0 ? a / b : round((a - remainder) / b) - excess;
  } else {
    return static_cast<T>(truncated_quotient(thread, a, b) - excess);
  }
}

template <class T>
HOST_DEVICE T power(T base, T exponent) {
  if constexpr (is_real<T>) {
    return pow(base, exponent);
  } else {
    if (is_negative(exponent) && base != 1 && negated(base) != 1) return 0;
    uint64 result = 1;
    for (uint64 factor = wrapping(base), bits = wrapping(exponent); bits != 0; bits >>= 1, factor *= factor) {
      if ((bits & 1) != 0) result *= factor;
    }
    return static_cast<T>(result);
  }
}

template <class T>
HOST_DEVICE T magnitude(T x) {
  if constexpr (is_real<T>) {
    return fabs(x);
  } else {
    return is_negative(x) ? negated(x) : x;
  }
}

template <class T>
HOST_DEVICE T sign(T x) {
  return x > 0 ? T{1} : is_negative(x) ? static_cast<T>(-1) : x;
}

template <class T>
HOST_DEVICE bool shifts_all_out(T amount) {
  return wrapping(amount) >= 8 * sizeof(T);
}

template <class T>
HOST_DEVICE T logistic(T x) {
  return 1 / (1 + exp(-x));
}

template <class T>
HOST_DEVICE T normal_distribution(T x) {
  return erfc(x * like(x, -0.70710678118654752440)) / 2;
}

template <class T>
HOST_DEVICE T normal_density(T x) {
  return exp(-x * x / 2) * like(x, 0.39894228040143267794);
}

template <class T>
HOST_DEVICE T gelu_by_tanh(T x) {
  return x * logistic(like(x, 1.59576912160573071176) * (x + like(x, 0.044715) * x * x * x));
}

/// The `n`th number after `state` of the CPU's generator, SplitMix64, in [0, 1).
HOST_DEVICE inline double unit_number(uint64 state, int64 n) {
  uint64 bits = state + static_cast<uint64>(n + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return static_cast<double>((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

template <class T>
HOST_DEVICE Computed<T> uniform_number(uint64 state, int64 n) {
  const Computed<T> rounded = widen(convert<T>(unit_number(state, n)));
  return rounded < 1 ? rounded : 0;
}

HOST_DEVICE inline double normal_number(uint64 state, int64 n) {
  return sqrt(-2 * log(1 - unit_number(state, 2 * n))) *
         cos(6.28318530717958647693 * unit_number(state, 2 * n + 1));
}

}  // namespace engine::cuda
