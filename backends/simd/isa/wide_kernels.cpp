#include "simd/isa/wide_kernels.hpp"

#include <cmath>
#include <cstring>

#include "engine/ops/define.hpp"
#include "ops/scalar_math.hpp"
#include "simd/isa/targets.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/isa/wide_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "simd/isa/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

/// Highway's functions hold up to a magnitude, and not for NaN. Other elements get the operator's own loop.
template <class T, class Function>
HWY_INLINE void apply_function(detail::op::Id id, T limit, const Function& function, void* const* operands,
                               Index count) {
  const hn::ScalableTag<T> tag;
  constexpr Index width = hn::MaxLanes(tag);
  const auto* in = static_cast<const T*>(operands[0]);
  auto* out = static_cast<T*>(operands[1]);
  for (Index i = 0; i < count; i += width) {
    HWY_ALIGN T given[width] = {};
    HWY_ALIGN T results[width];
    const Index used = std::min(width, count - i);
    if (used < width) std::copy_n(in + i, used, given);
    const auto x = hn::LoadU(tag, used < width ? given : in + i);
    const auto y = function(tag, x);
    if (HWY_LIKELY(used == width && hn::AllTrue(tag, hn::Le(hn::Abs(x), hn::Set(tag, limit))))) {
      hn::StoreU(y, tag, out + i);
      continue;
    }
    hn::Store(x, tag, given);
    hn::Store(y, tag, results);
    for (Index lane = 0; lane < used; ++lane) {
      if (!(std::abs(given[lane]) <= limit))
        detail::builtin(id).row_kernel(dtype_of<T>, dtype_of<T>)(
            std::array<void*, 2>{given + lane, results + lane}.data(), 1);
    }
    std::copy_n(results, used, out + i);
  }
}

#define ENGINE_FUNCTION(name, limit, formula)                                                          \
  case detail::op::name:                                                                               \
    return [](void* const* operands, Index count) HWY_ATTR {                                           \
      apply_function<T>(                                                                               \
          detail::op::name, limit, []([[maybe_unused]] auto tag, auto x) HWY_ATTR { return formula; }, \
          operands, count);                                                                            \
    };

template <class T>
RowKernel function_loop_for(detail::op::Id id) {
  // Without a fused multiply-add, large angles lose digits.
  constexpr T angles = HWY_NATIVE_FMA ? 30000 : 100;
  switch (id) {
    ENGINE_FUNCTION(sin, angles, hn::Sin(tag, x))
    ENGINE_FUNCTION(cos, angles, hn::Cos(tag, x))
    ENGINE_FUNCTION(asin, 1, hn::Asin(tag, x))
    ENGINE_FUNCTION(acos, 1, hn::Acos(tag, x))
    ENGINE_FUNCTION(atan, 0x1p60, hn::Atan(tag, x))
    ENGINE_FUNCTION(expm1, 80, hn::Expm1(tag, x))
    default: break;
  }
  if constexpr (std::is_same_v<T, double>) {
    constexpr T any = std::numeric_limits<T>::max();
    switch (id) {
      ENGINE_FUNCTION(exp, 700, hn::Exp(tag, x))
      ENGINE_FUNCTION(tanh, 40, hn::Tanh(tag, x))
      ENGINE_FUNCTION(sqrt, any, hn::Sqrt(x))
      ENGINE_FUNCTION(floor, any, hn::Floor(x))
      ENGINE_FUNCTION(ceil, any, hn::Ceil(x))
      ENGINE_FUNCTION(round, any, hn::Round(x))
      default: break;
    }
  }
  return nullptr;
}

#undef ENGINE_FUNCTION

// Highway has no vectors of float64 for WebAssembly.
RowKernel float64_function_loop([[maybe_unused]] detail::op::Id id) {
#if HWY_HAVE_FLOAT64
  return function_loop_for<double>(id);
#else
  return nullptr;
#endif
}

/// The operators' own loops are compiled for the oldest CPUs, which cannot compare, select or convert vectors
/// of 8-byte elements. These are the same loops, for the compiler to vectorise.
template <class T, class Formula>
RowKernel loop_of(Formula /*formula*/) {
  if constexpr (std::is_invocable_v<Formula, T>) {
    return [](void* const* operands, Index count) HWY_ATTR {
      const auto* in = static_cast<const T*>(operands[0]);
      auto* out = static_cast<detail::Loaded<std::invoke_result_t<Formula, T>>*>(operands[1]);
      for (Index i = 0; i < count; ++i) out[i] = Formula()(in[i]);
    };
  } else {
    return [](void* const* operands, Index count) HWY_ATTR {
      const auto* a = static_cast<const T*>(operands[0]);
      const auto* b = static_cast<const T*>(operands[1]);
      auto* out = static_cast<detail::Loaded<std::invoke_result_t<Formula, T, T>>*>(operands[2]);
      for (Index i = 0; i < count; ++i) out[i] = Formula()(a[i], b[i]);
    };
  }
}

template <class T>
void clamp_row(void* const* operands, Index count) {
  const auto* x = static_cast<const T*>(operands[0]);
  const auto* low = static_cast<const T*>(operands[1]);
  const auto* high = static_cast<const T*>(operands[2]);
  auto* out = static_cast<T*>(operands[3]);
  for (Index i = 0; i < count; ++i) out[i] = detail::smaller(detail::larger(x[i], low[i]), high[i]);
}

void select_row(void* const* operands, Index count) {
  const auto* conditions = static_cast<const std::uint8_t*>(operands[0]);
  const auto* a = static_cast<const std::uint64_t*>(operands[1]);
  const auto* b = static_cast<const std::uint64_t*>(operands[2]);
  auto* out = static_cast<std::uint64_t*>(operands[3]);
  for (Index i = 0; i < count; ++i) out[i] = b[i] ^ ((a[i] ^ b[i]) & -std::uint64_t{conditions[i]});
}

/// A quotient of int32 values is exact in float64. Zero and -1, which can fail or overflow, take the usual
/// way.
void divide_row(void* const* operands, Index count) {
  const auto* a = static_cast<const std::int32_t*>(operands[0]);
  const auto* b = static_cast<const std::int32_t*>(operands[1]);
  auto* out = static_cast<std::int32_t*>(operands[2]);
  int special = 0;
  for (Index i = 0; i < count; ++i) special |= static_cast<int>(static_cast<std::uint32_t>(b[i]) + 1 < 2);
  if (special != 0)
    return detail::builtin(detail::op::trunc_div).row_kernel(DType::int32, DType::int32)(operands, count);
  for (Index i = 0; i < count; ++i) out[i] = static_cast<std::int32_t>(static_cast<double>(a[i]) / b[i]);
}

/// Saturating takes many instructions, and AVX2 has no conversion to int64. Nearly all blocks need neither.
template <class From, class To>
void truncate_row(void* const* operands, Index count) {
  constexpr From low = std::is_signed_v<To> ? -0x1p30 : 0;
  constexpr From high = sizeof(To) >= 4 ? 0x1p30 : std::numeric_limits<To>::max();
  for (Index first = 0; first < count; first += 256) {
    const auto* in = static_cast<const From*>(operands[0]) + first;
    auto* out = static_cast<To*>(operands[1]) + first;
    const Index used = std::min<Index>(256, count - first);
    detail::BitsOf<From> strays = 0;
    for (Index i = 0; i < used; ++i) strays |= in[i] >= low && in[i] <= high ? 0 : ~detail::BitsOf<From>{0};
    if (strays == 0) {
      for (Index i = 0; i < used; ++i) out[i] = static_cast<To>(static_cast<std::int32_t>(in[i]));
    } else {
      for (Index i = 0; i < used; ++i) out[i] = convert<To>(in[i]);
    }
  }
}

template <class From>
RowKernel cast_loop(DType to) {
  return dispatch(to, []<class To>() -> RowKernel {
    // Half floats go through float32, and the other integers are rare.
    if constexpr (sizeof(To) == 2 || std::is_unsigned_v<To> != (sizeof(To) == 1)) {
      return nullptr;
    } else if constexpr (std::is_floating_point_v<From> && is_integer(dtype_of<To>)) {
      return truncate_row<From, To>;
    } else {
      return loop_of<From>([](From x) { return convert<To>(x); });
    }
  });
}

template <class T>
RowKernel wide_loop(detail::op::Id id, DType result) {
  namespace op = detail::op;
  switch (id) {
    case op::equal: return loop_of<T>(std::equal_to<T>());
    case op::not_equal: return loop_of<T>(std::not_equal_to<T>());
    case op::less: return loop_of<T>(std::less<T>());
    case op::less_equal: return loop_of<T>(std::less_equal<T>());
    case op::greater: return loop_of<T>(std::greater<T>());
    case op::greater_equal: return loop_of<T>(std::greater_equal<T>());
    case op::is_nan: return loop_of<T>([](T x) { return detail::is_nan_value(x); });
    case op::maximum: return loop_of<T>([](T a, T b) { return detail::larger(a, b); });
    case op::minimum: return loop_of<T>([](T a, T b) { return detail::smaller(a, b); });
    case op::clamp: return clamp_row<T>;
    case op::where: return select_row;
    case op::cast: return cast_loop<T>(result);
    default: return nullptr;
  }
}

/// Integers come as unsigned ones, which wrap around.
template <class T>
RowKernel arithmetic_loop(detail::op::Id id) {
  switch (id) {
    case detail::op::add: return loop_of<T>(std::plus<T>());
    case detail::op::sub: return loop_of<T>(std::minus<T>());
    case detail::op::mul: return loop_of<T>(std::multiplies<T>());
    default: return nullptr;
  }
}

RowKernel function_loop(detail::op::Id id, DType input, DType result) {
  namespace op = detail::op;
  if constexpr (lanes < 4 || HWY_TARGET == HWY_EMU128) {
    return nullptr;
  } else {
    if (input == DType::float32)
      return id == op::cast && is_integer(result) ? cast_loop<float>(result) : function_loop_for<float>(id);
    if (input == DType::uint8 && id == op::clamp) return clamp_row<std::uint8_t>;
    if (input == DType::int32 && id == op::trunc_div) return divide_row;
    const RowKernel arithmetic = input == DType::float64 ? arithmetic_loop<double>(id)
                                 : input == DType::int64 ? arithmetic_loop<std::uint64_t>(id)
                                 : input == DType::int32 ? arithmetic_loop<std::uint32_t>(id)
                                 : input == DType::uint8 ? arithmetic_loop<std::uint8_t>(id)
                                                         : nullptr;
    if (arithmetic != nullptr) return arithmetic;
    if (input == DType::float64 && id == op::abs)
      return loop_of<double>([](double x) { return std::abs(x); });
    if (input == DType::float64)
      return wide_loop<double>(id, result) != nullptr ? wide_loop<double>(id, result)
                                                      : float64_function_loop(id);
    if (input == DType::int64 && id == op::abs)
      return loop_of<std::uint64_t>([](std::uint64_t x) { return x >> 63 != 0 ? -x : x; });
    return input == DType::int64 ? wide_loop<std::int64_t>(id, result) : nullptr;
  }
}

/// A loop of line_loops.hpp, with all that it calls compiled for this target.
template <detail::StripLoop Loop>
struct Recompiled {
  static HWY_FLATTEN void value(const KernelArgs& args, const detail::Lines& lines,
                                const detail::Strip& strip) {
    Loop(args, lines, strip);
  }
};

detail::StripLoop line_loop(detail::op::Id id, DType dtype) {
  if constexpr (lanes >= 8) {
    if (dtype == DType::float32) return detail::line_loop<Recompiled, float>(id);
    if (dtype == DType::float64) return detail::line_loop<Recompiled, double>(id);
    if (dtype == DType::int32) return detail::line_loop<Recompiled, std::int32_t>(id);
    if (dtype == DType::int64) return detail::line_loop<Recompiled, std::int64_t>(id);
  }
  return nullptr;
}

/// The sums must fit.
template <class T>
struct AveragingLevels : std::plus<> {
  static constexpr std::int32_t identity = 0;
  static constexpr bool averages = true;
};

inline constexpr Index wide_tile_vectors = registers == 32 ? 4 : 2;

/// Fewer rows repeat the last one.
template <class T, Index Vectors>
HWY_NOINLINE void multiply_elements(const Tile& tile, Index rows) {
  const hn::ScalableTag<T> tag;
  constexpr Index width = hn::MaxLanes(tag);
  constexpr Index words = sizeof(T) / sizeof(float);
  for (Index repeat = 0; repeat < tile.repeats; ++repeat) {
    const T* a[max_tile_rows];
    for (Index row = 0; row < max_tile_rows; ++row)
      a[row] = reinterpret_cast<const T*>(tile.a[std::min(row, rows - 1)] + *tile.segment_offsets +
                                          repeat * tile.a_advance);
    hn::Vec<decltype(tag)> sums[max_tile_rows * Vectors];
#pragma GCC unroll 32
    for (auto& sum : sums) sum = hn::Zero(tag);
    const auto* b = reinterpret_cast<const T*>(tile.b);
    for (Index k = 0; k < tile.depth; ++k, b += tile.b_stride / words) {
#pragma GCC unroll 32
      for (Index i = 0; i < max_tile_rows * Vectors; ++i) {
        const auto left = hn::Set(tag, a[i / Vectors][k]);
        const auto right = hn::LoadU(tag, b + i % Vectors * width);
        if constexpr (std::is_floating_point_v<T>) {
          sums[i] = hn::MulAdd(left, right, sums[i]);
        } else {
          sums[i] = hn::Add(sums[i], hn::Mul(left, right));
        }
      }
    }
    HWY_ALIGN T spilled[max_tile_rows * Vectors * width];
#pragma GCC unroll 32
    for (Index i = 0; i < max_tile_rows * Vectors; ++i) hn::Store(sums[i], tag, spilled + i * width);
    for (Index row = 0; row < rows; ++row) {
      auto* c = reinterpret_cast<T*>(tile.c + (repeat * rows + row) * tile.c_stride);
      const T* sum = spilled + row * Vectors * width;
      for (Index i = 0, end = tile.columns / words; i < end; ++i)
        c[i] = tile.accumulates ? c[i] + sum[i] : sum[i];
    }
  }
}

template <class T, Index... I>
TileKernel tiles_for(std::integer_sequence<Index, I...> /*tiles*/) {
  TileKernel kernel{.lanes = hn::MaxLanes(hn::ScalableTag<T>()) * sizeof(T) / sizeof(float),
                    .tile_vectors = wide_tile_vectors,
                    .tile_rows = {}};
  kernel.tile_rows.fill(max_tile_rows);
  ((kernel.tiles[I / wide_tile_vectors][I % wide_tile_vectors] =
        [](const Tile& tile) {
          multiply_elements<T, I % wide_tile_vectors + 1>(tile, I / wide_tile_vectors + 1);
        }),
   ...);
  kernel.dense_tiles = kernel.tiles;
  return kernel;
}

const WideKernels* wide_table() {
  constexpr std::make_integer_sequence<Index, max_tile_rows * wide_tile_vectors> each_tile;
  static const WideKernels kernels {
    function_loop, line_loop, Recompiled<detail::reduce_strip<AveragingLevels, std::uint8_t, float>>::value,
        Recompiled<detail::reduce_strip<AveragingLevels, std::int8_t, float>>::value,
#if HWY_HAVE_FLOAT64
        tiles_for<double>(each_tile),
#else
        TileKernel{},
#endif
        tiles_for<std::uint32_t>(each_tile), tiles_for<std::uint64_t>(each_tile)
  };
  return &kernels;
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace engine::simd {

HWY_EXPORT(wide_table);

const WideKernels& wide_kernels() { return *HWY_DYNAMIC_DISPATCH(wide_table)(); }

}  // namespace engine::simd
#endif
