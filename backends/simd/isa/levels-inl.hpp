// From integer sums to values or levels, and the other loops over levels that are no products.
#if defined(ENGINE_SIMD_LEVELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_LEVELS_INL
#undef ENGINE_SIMD_LEVELS_INL
#else
#define ENGINE_SIMD_LEVELS_INL
#endif

#include "simd/isa/convert-inl.hpp"
#include "simd/isa/low_precision.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

#define ENGINE_EACH_VECTOR _Pragma("GCC unroll 4") for (Index v = 0; v < Vectors; ++v)

/// The commonest plans have loops of their own, without the tests for what they lack.
enum class Route : std::uint8_t {
  to_bytes,       // one stage, without row sums, to levels
  with_residual,  // the same with a second stage and a residual of levels
  any,
};

/// Some vectors of columns, for all the rows. Only a single vector may be partial.
template <Index Vectors, Route R>
class ColumnRequantizer {
 public:
  HWY_INLINE ColumnRequantizer(const Requantization& plan, const IntegerSums& sums,
                               const RequantizedOperands& operands, Index column)
      : plan_(plan),
        sums_(sums),
        operands_(operands),
        column_(column),
        count_(std::min(Vectors * lanes, sums.columns - column)) {
    ENGINE_EACH_VECTOR {
      const Vector scale = operands.scale == nullptr    ? splat(1)
                           : operands.scale_stride == 0 ? splat(*operands.scale)
                                                        : load(operands.scale + column, v);
      factors_[v] = scale * splat(plan.first.factor);
      addends_[v] =
          operands.bias != nullptr ? load(operands.bias + column, v) * splat(plan.first.factor) : splat(0);
    }
  }

  HWY_INLINE void run_row(Index row) const {
    Vector x[Vectors];
    load_sums(row, x);
    if (R == Route::any && plan_.dtype == DType::int32) return store_words(row, x);
    if (!sums_.are_floats) {
      ENGINE_EACH_VECTOR x[v] = hn::ConvertTo(d, hn::BitCast(di, x[v]));
    }
    ENGINE_EACH_VECTOR x[v] = hn::MulAdd(x[v], factors_[v], addends_[v]);
    limit(plan_.first, x);
    if (R == Route::any ? plan_.second.has_value() : R == Route::with_residual) second_stage(row, x);
    if (R == Route::any && plan_.dtype == DType::float32) return store_words(row, x);
    plan_.dtype == DType::uint8 ? store_bytes<std::uint8_t>(row, x) : store_bytes<std::int8_t>(row, x);
  }

 private:
  HWY_INLINE bool is_partial() const { return Vectors == 1 && count_ < lanes; }

  template <class T>
  HWY_INLINE Vector load(const T* from, Index v) const {
    return is_partial() ? load_as(from, count_) : load_as(from + v * lanes);
  }

  template <class T>
  static HWY_INLINE void prefetch(const T* first) {
    for (Index i = 0; i < Vectors * lanes; i += 64 / sizeof(T)) __builtin_prefetch(first + i, 0, 2);
  }

  /// Their bits.
  HWY_INLINE void load_sums(Index row, Vector* x) const {
    const auto add_product = [&](std::int32_t factor, const std::int32_t* terms) HWY_ATTR {
      ENGINE_EACH_VECTOR x[v] = hn::BitCast(
          d, hn::BitCast(di, x[v]) + hn::Set(di, factor) * hn::LoadU(di, terms + column_ + v * lanes));
    };
    ENGINE_EACH_VECTOR x[v] =
        Whole::load(static_cast<const float*>(sums_.sums) + row * sums_.stride + column_ + v * lanes);
    if (sums_.column_factor != 0) add_product(sums_.column_factor, sums_.column_sums);
    if (R == Route::any && sums_.row_sums != nullptr) add_product(sums_.row_sums[row], sums_.row_factors);
  }

  static HWY_INLINE void limit(const Requantization::Stage& stage, Vector* x) {
    ENGINE_EACH_VECTOR x[v] = at_most(at_least(x[v], splat(stage.low)), splat(stage.high));
  }

  template <class T>
  HWY_INLINE void add_residual(Index row, Vector* x) const {
    const T* from = static_cast<const T*>(operands_.residual) + row * operands_.residual_stride + column_;
    prefetch(from + operands_.residual_ahead);
    ENGINE_EACH_VECTOR x[v] = hn::MulAdd(load(from, v), splat(plan_.residual_factor), x[v]);
  }

  HWY_INLINE void second_stage(Index row, Vector* x) const {
    if (plan_.rounds_first) {
      ENGINE_EACH_VECTOR x[v] = hn::Round(x[v]);
    }
    ENGINE_EACH_VECTOR x[v] = hn::MulAdd(x[v], splat(plan_.second->factor), splat(plan_.residual_offset));
    if (plan_.residual_dtype == DType::uint8) {
      add_residual<std::uint8_t>(row, x);
    } else if (R == Route::with_residual || plan_.residual_dtype == DType::int8) {
      add_residual<std::int8_t>(row, x);
    } else if (operands_.residual != nullptr) {
      add_residual<float>(row, x);
    }
    limit(*plan_.second, x);
  }

  HWY_INLINE void store_words(Index row, const Vector* x) const {
    float* to = static_cast<float*>(operands_.output) + row * operands_.output_stride + column_;
    prefetch(to + operands_.output_ahead);
    ENGINE_EACH_VECTOR is_partial() ? store_as(x[v], to, count_) : store_as(x[v], to + v * lanes);
  }

  template <class T>
  HWY_INLINE void store_bytes(Index row, const Vector* x) const {
    T* to = static_cast<T*>(operands_.output) + row * operands_.output_stride + column_;
    prefetch(to + operands_.output_ahead);
    T padded[lanes];
    store_levels<Vectors>(x, static_cast<std::int16_t>(plan_.zero_point), is_partial() ? padded : to);
    if (is_partial()) copy_lanes(padded, count_, to);
  }

  // Copies, which no store can be thought to change.
  Requantization plan_;
  IntegerSums sums_;
  RequantizedOperands operands_;
  Index column_;
  Index count_;
  Vector factors_[Vectors];
  Vector addends_[Vectors];
};

#undef ENGINE_EACH_VECTOR

/// Takes the columns from `column` on, so many vectors at a time, and returns the first that is left.
template <Index Vectors, Route R>
HWY_NOINLINE Index requantize_columns(const Requantization& plan, const IntegerSums& sums,
                                      const RequantizedOperands& operands, Index column) {
  for (; Vectors == 1 ? column < sums.columns : column + Vectors * lanes <= sums.columns;
       column += Vectors * lanes) {
    const ColumnRequantizer<Vectors, R> requantizer(plan, sums, operands, column);
    for (Index row = 0, rows = sums.rows; row < rows; ++row) requantizer.run_row(row);
  }
  return column;
}

inline void requantize(const Requantization& plan, const IntegerSums& sums,
                       const RequantizedOperands& operands) {
  Index column = 0;
  if (size_of(plan.dtype) == 1 && sums.row_sums == nullptr) {
    if (!plan.second) {
      column = requantize_columns<4, Route::to_bytes>(plan, sums, operands, column);
      column = requantize_columns<2, Route::to_bytes>(plan, sums, operands, column);
    } else if (size_of(plan.residual_dtype) == 1) {
      column = requantize_columns<4, Route::with_residual>(plan, sums, operands, column);
    }
  }
  column = requantize_columns<4, Route::any>(plan, sums, operands, column);
  column = requantize_columns<2, Route::any>(plan, sums, operands, column);
  requantize_columns<1, Route::any>(plan, sums, operands, column);
}

inline void widen_range(const float* values, Index count, float& low, float& high) {
  constexpr Index sets = 4;
  Vector lows[sets];
  Vector highs[sets];
  std::fill_n(lows, sets, splat(low));
  std::fill_n(highs, sets, splat(high));
  auto has_nan = hn::IsNaN(splat(low));
  const auto note = [&](Index set, Vector x) HWY_ATTR {
    lows[set] = hn::Min(lows[set], x);
    highs[set] = hn::Max(highs[set], x);
    has_nan = hn::Or(has_nan, hn::IsNaN(x));
  };
  Index i = 0;
  for (; i + sets * lanes <= count; i += sets * lanes) {
#pragma GCC unroll 4
    for (Index set = 0; set < sets; ++set) note(set, Whole::load(values + i + set * lanes));
  }
  for_each_vector(count - i, [&](Index at, auto access) HWY_ATTR {
    note(0, access.or_else(access.load(values + i + at), splat(low)));
  });
  low = hn::GetLane(hn::MinOfLanes(d, hn::Min(hn::Min(lows[0], lows[1]), hn::Min(lows[2], lows[3]))));
  high = hn::GetLane(hn::MaxOfLanes(d, hn::Max(hn::Max(highs[0], highs[1]), hn::Max(highs[2], highs[3]))));
  if (!hn::AllFalse(d, has_nan)) low = high = not_a_number;
}

/// Takes the channels from `channel` on in vectors of this tag, and returns the first that is left.
template <class Tag>
HWY_INLINE Index pool_channels(Tag tag, const WindowRow& row, const detail::Taps& ys, Index position,
                               Index channel, std::uint8_t* output) {
  const detail::Taps xs(*row.x, position);
  const auto flip = hn::Set(tag, static_cast<std::uint8_t>(row.levels.flip));
  for (constexpr Index count = hn::MaxLanes(Tag()); channel + count <= row.channels; channel += count) {
    auto largest = hn::Zero(tag);
    for (Index ky = ys.begin; ky < ys.end; ++ky) {
      const std::uint8_t* line =
          row.levels.image + row.y->source(row.row, ky) * row.x->input * row.image_pitch + channel;
      for (Index kx = xs.begin; kx < xs.end; ++kx)
        largest = hn::Max(
            largest, hn::Xor(hn::LoadU(tag, line + row.x->source(position, kx) * row.image_pitch), flip));
    }
    hn::StoreU(hn::Xor(largest, flip), tag, output + channel);
  }
  return channel;
}

inline void pool_levels(const WindowRow& given, std::uint8_t* output) {
  // Copies, which the stores cannot be thought to change.
  const detail::WindowAxis y = *given.y;
  const detail::WindowAxis x = *given.x;
  WindowRow row = given;
  row.y = &y;
  row.x = &x;
  const detail::Taps ys(y, row.row);
  for (Index position = 0; position < x.output; ++position, output += row.pitch) {
    Index channel = pool_channels(hn::ScalableTag<std::uint8_t>(), row, ys, position, 0, output);
    if (channel == row.channels) continue;
    channel = pool_channels(hn::CappedTag<std::uint8_t, 8>(), row, ys, position, channel, output);
    pool_channels(hn::CappedTag<std::uint8_t, 1>(), row, ys, position, channel, output);
  }
}

template <class T>
HWY_INLINE void combine_as(const LevelCombination plan, const T* a, const T* b, T* y, Index count) {
  const Vector low = splat(std::numeric_limits<T>::min() - plan.zero_points[2]);
  const Vector high = splat(std::numeric_limits<T>::max() - plan.zero_points[2]);
  const auto combined = [&](Vector left, Vector right) HWY_ATTR {
    right = right - splat(plan.zero_points[1]);
    const Vector slope = hn::MulAdd(right, splat(plan.of_product), splat(plan.of_a));
    return hn::Min(
        hn::Max(hn::MulAdd(left - splat(plan.zero_points[0]), slope, right * splat(plan.of_b)), low), high);
  };
  Index i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    Vector x[4];
#pragma GCC unroll 4
    for (Index v = 0; v < 4; ++v) x[v] = combined(load_as(a + i + v * lanes), load_as(b + i + v * lanes));
    store_levels<4>(x, static_cast<std::int16_t>(plan.zero_points[2]), y + i);
  }
  for (; i < count; i += lanes) {
    const Index used = std::min(lanes, count - i);
    store_as(hn::Round(combined(load_as(a + i, used), load_as(b + i, used))) + splat(plan.zero_points[2]),
             y + i, used);
  }
}

inline void combine_levels(const LevelCombination& plan, const std::uint8_t* a, const std::uint8_t* b,
                           std::uint8_t* y, Index count) {
  if (!plan.is_signed) return combine_as(plan, a, b, y, count);
  combine_as(plan, reinterpret_cast<const std::int8_t*>(a), reinterpret_cast<const std::int8_t*>(b),
             reinterpret_cast<std::int8_t*>(y), count);
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
