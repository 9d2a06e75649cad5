// Lets the host's compiler read the kernels. It includes nothing, since it is compiled hundreds of times.
#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __grid_constant__ &
#define __shared__ static
#define memcpy __builtin_memcpy

struct Index {
  unsigned x;
};

extern "C" {
Index blockIdx, threadIdx;
void (*__syncthreads)();
unsigned (*__shfl_sync)(unsigned mask, unsigned value, int lane);
}

inline unsigned atomicExch(unsigned* address, unsigned value) {
  return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}

inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }

#define UNARY(name)                                             \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                        \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }

// clang-format off
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(ceil) UNARY(cos) UNARY(cosh)
UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log) UNARY(log1p) UNARY(rint)
UNARY(round) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh) UNARY(trunc) BINARY(fmod) BINARY(pow)
BINARY(atan2)
