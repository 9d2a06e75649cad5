// The dtypes under their own names, and arithmetic that is defined as the reference kernels define it.
#pragma once

#include "kernel_call.cuh"

namespace engine::cuda {

using int8 = signed char;
using int16 = short;
using int32 = int;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using float32 = float;
using float64 = double;

struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};

template <class A, class B>
inline constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;
template <class T>
inline constexpr bool is_half = is_same<T, float16> || is_same<T, bfloat16>;
template <class T>
inline constexpr bool is_real = is_same<T, float> || is_same<T, double>;
template <class T>
inline constexpr bool is_signed = static_cast<T>(-1) < static_cast<T>(0);

template <class To, class From>
HOST_DEVICE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
HOST_DEVICE T widen(T x) {
  return x;
}
HOST_DEVICE inline float widen(bfloat16 x) { return bit_cast<float>(uint32{x.bits} << 16); }
HOST_DEVICE inline float widen(float16 x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  return bit_cast<_Float16>(x);
#endif
}

HOST_DEVICE inline bfloat16 narrow(float x, bfloat16 /*to*/) {
  const auto bits = bit_cast<uint32>(x);
  return {static_cast<uint16>(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
HOST_DEVICE inline float16 narrow(float x, float16 to) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
  return to;
#else
  return bit_cast<decltype(to)>(static_cast<_Float16>(x));
#endif
}

/// The type in which arithmetic on T is done.
template <class T>
using Computed = decltype(widen(T()));

template <class T>
HOST_DEVICE T highest() {
  if constexpr (is_real<T>) {
    return bit_cast<float>(0x7f800000);
  } else {
    return static_cast<T>(~0UL >> (is_signed<T> ? 65 - 8 * sizeof(T) : 0));
  }
}

template <class T>
HOST_DEVICE T lowest() {
  if constexpr (is_signed<T>) {
    return static_cast<T>(-highest<T>() - (is_real<T> ? 0 : 1));
  } else {
    return 0;
  }
}

/// Floats saturate at an integer type's range and NaN becomes 0; integers wrap.
template <class To, class From>
HOST_DEVICE To convert(From x) {
  if constexpr (is_half<From>) {
    return convert<To>(widen(x));
  } else if constexpr (is_half<To>) {
    return narrow(static_cast<float>(x), To());
  } else if constexpr (is_real<From> && !is_real<To> && !is_same<To, bool>) {
    if (x >= static_cast<From>(highest<To>())) return highest<To>();
    if (x > static_cast<From>(lowest<To>())) return static_cast<To>(x);
    return x < 0 ? lowest<To>() : To{0};
  } else {
    return static_cast<To>(x);
  }
}

template <class T>
HOST_DEVICE Computed<T> load(const void* memory, int64 offset) {
  return widen(static_cast<const T*>(memory)[offset]);
}

template <class T, class Value>
HOST_DEVICE void store(void* memory, int64 offset, Value value) {
  static_cast<T*>(memory)[offset] = convert<T>(value);
}

/// Neighbours that a thread moves with one instruction.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Run {
  static HOST_DEVICE bool is_whole(const T* first, int64 step, int count) {
    return step == 1 && count == Width && reinterpret_cast<uint64>(first) % alignof(Run) == 0;
  }

  /// After `count` elements the first is repeated, which can cause no error that it has not caused itself.
  static HOST_DEVICE Run read(const T* first, int64 step, int count) {
    if (is_whole(first, step, count)) return *reinterpret_cast<const Run*>(first);
    Run run;
#pragma unroll
    for (int i = 0; i < Width; ++i) run.of[i] = first[i < count ? i * step : 0];
    return run;
  }

  HOST_DEVICE void write(T* first, int64 step, int count) const {
    if (is_whole(first, step, count)) {
      *reinterpret_cast<Run*>(first) = *this;
      return;
    }
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (i < count) first[i * step] = of[i];
    }
  }

  HOST_DEVICE Computed<T> operator[](int i) const { return widen(of[i]); }

  T of[Width];
};

/// Integers compute in uint64, where overflow wraps around.
template <class T>
HOST_DEVICE auto wrapping(T x) {
  if constexpr (is_real<T>) {
    return x;
  } else {
    return static_cast<uint64>(x);
  }
}

template <class T>
HOST_DEVICE bool is_negative(T x) {
  if constexpr (is_signed<T>) {
    return x < 0;
  } else {
    return false;
  }
}

/// Both pass NaN on.
template <class T>
HOST_DEVICE T larger(T a, T b) {
  return a < b || b != b ? b : a;
}
template <class T>
HOST_DEVICE T smaller(T a, T b) {
  return b < a || b != b ? b : a;
}

}  // namespace engine::cuda
