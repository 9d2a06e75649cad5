// Weights in few bits, as floats: a K block at a time for the ordinary tiles, or on the way for a single row.
#if defined(ENGINE_SIMD_COMPACT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_COMPACT_INL
#undef ENGINE_SIMD_COMPACT_INL
#else
#define ENGINE_SIMD_COMPACT_INL
#endif

#include "simd/isa/convert-inl.hpp"
#include "simd/isa/low_precision.hpp"
#include "simd/isa/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

HWY_INLINE void prefetch_bytes(const void* at, Index ahead, Index bytes) {
  for (Index i = 0; i < bytes; i += 64) __builtin_prefetch(static_cast<const char*>(at) + ahead + i);
}

/// Calls `visit(k, v, weights)` for each vector of so many steps of a panel's depth. It fetches `ahead`,
/// since the CPU's own prefetcher stops at each page.
template <WeightType Type, Index Vectors, class Visit>
HWY_INLINE void decode_panel(const void* panel, Index depth, Index group, Index ahead, const Visit& visit) {
  if constexpr (Type <= WeightType::bfloat16) {
    const auto* halves =
        static_cast<const std::conditional_t<Type == WeightType::float16, Float16, BFloat16>*>(panel);
    for (Index k = 0; k < depth; ++k, halves += Vectors * lanes) {
      prefetch_bytes(halves, ahead, 2 * Vectors * lanes);
      ENGINE_EACH(v, Vectors) visit(k, v, load_as(halves + v * lanes));
    }
  } else {
    constexpr Index bits = Type == WeightType::uint8 ? 8 : 4;
    constexpr Index per_word = 32 / bits;
    const Index vector_bytes = (group_header_bytes + group * bits / 8) * lanes;
    const auto* at = static_cast<const std::uint8_t*>(panel);
    const auto load_words = [&](const std::uint8_t* from) HWY_ATTR {
      return hn::LoadU(du, reinterpret_cast<const std::uint32_t*>(from));
    };
    for (Index first = 0; first < depth; first += group, at += Vectors * vector_bytes) {
      prefetch_bytes(at, ahead, Vectors * vector_bytes);
      Vector scales[Vectors];
      Vector offsets[Vectors];
      ENGINE_EACH(v, Vectors) scales[v] = hn::BitCast(d, load_words(at + v * vector_bytes));
      ENGINE_EACH(v, Vectors) offsets[v] = load_as(at + v * vector_bytes + 4 * lanes) * scales[v];
      const std::uint8_t* levels = at + group_header_bytes * lanes;
      for (Index k = first; k < first + group; k += per_word, levels += 4 * lanes) {
        Words words[Vectors];
        ENGINE_EACH(v, Vectors) words[v] = load_words(levels + v * vector_bytes);
#pragma GCC unroll 8
        for (Index i = 0; i < per_word; ++i) {
          ENGINE_EACH(v, Vectors) {
            const Words level = i + 1 < per_word ? hn::And(words[v], hn::Set(du, (1 << bits) - 1)) : words[v];
            visit(k + i, v, hn::MulSub(hn::ConvertTo(d, hn::BitCast(di, level)), scales[v], offsets[v]));
            words[v] = hn::ShiftRight<bits>(words[v]);
          }
        }
      }
    }
  }
}

template <WeightType Type, Index Vectors>
void unpack_panel(const void* panel, Index depth, Index group, float* into) {
  decode_panel<Type, Vectors>(panel, depth, group, 2048, [into](Index k, Index v, Vector weights) HWY_ATTR {
    hn::Store(weights, d, into + (k * Vectors + v) * lanes);
  });
}

template <WeightType Type, Index Vectors>
void multiply_compact_rows(const Tile& tile) {
  constexpr bool is_half = Type <= WeightType::bfloat16;
  const Index step = is_half ? std::max<Index>(128 / (Vectors * lanes), 1) : tile.levels.group;
  const Index step_bytes =
      Vectors * lanes *
      (is_half ? 2 * step : group_header_bytes + step / (Type == WeightType::uint4 ? 2 : 1));
  const Index steps = detail::ceil_div(tile.depth, step);
  const Streams streams(steps, step_bytes);
  for (Index row = 0; row < tile.repeats; ++row) {
    Vector sums[Vectors];
    ENGINE_EACH(v, Vectors) sums[v] = hn::Zero(d);
    for (Index turn = 0; turn < streams.length; ++turn) {
      for (Index i = turn; i < steps; i += streams.length) {
        const float* a = tile.a[0] + *tile.segment_offsets + row * tile.a_advance + i * step;
        decode_panel<Type, Vectors>(reinterpret_cast<const std::byte*>(tile.b) + i * step_bytes,
                                    std::min(step, tile.depth - i * step), step, streams.ahead(turn),
                                    [&](Index k, Index v, Vector weights)
                                        HWY_ATTR { sums[v] = hn::MulAdd(splat(a[k]), weights, sums[v]); });
      }
    }
    store_tile<1, Vectors>(tile, row, sums);
  }
}

HWY_INLINE Vector splat_number(const StoredLevels::Numbers& numbers, Index row, Index block) {
  const Index at = row * numbers.row_stride + block * numbers.block_stride;
  if (numbers.dtype == DType::float32) return splat(static_cast<const float*>(numbers.first)[at]);
  if (numbers.dtype == DType::uint8) return splat(static_cast<const std::uint8_t*>(numbers.first)[at]);
  if (numbers.dtype == DType::int8) return splat(static_cast<const std::int8_t*>(numbers.first)[at]);
  const Float16 half = static_cast<const Float16*>(numbers.first)[at];
  if constexpr (!has_float16) return splat(convert<float>(half));
  return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(),
                                      hn::Set(hn::Rebind<std::uint16_t, Floats>(), half.bits)));
}

HWY_INLINE Words load_levels(const std::uint8_t* row, Index column, bool is_packed) {
  if (!is_packed) return hn::PromoteTo(du, hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), row + column));
  std::array<std::uint32_t, 2> words{};
  std::memcpy(words.data(), row + column / 2, (lanes + 1) / 2);
  const Words both = hn::IfThenElse(hn::FirstN(du, 8), hn::Set(du, words[0]), hn::Set(du, words[1]));
  return hn::And(both >> hn::ShiftLeft<2>(hn::And(hn::Iota(du, lanes == 1 ? column % 2 : 0), hn::Set(du, 7))),
                 hn::Set(du, 15));
}

inline void expand_levels(const StoredLevels& given, float* into) {
  constexpr Index rows_ahead = 16;
  const StoredLevels levels = given;
  const Index first_block = levels.first_column / levels.block_size;
  const Index first_byte = levels.first_column / (levels.is_packed ? 2 : 1);
  const Index scale_bytes = size_of(levels.scales.dtype);
  for (Index row = 0; row < levels.rows; ++row) {
    const std::uint8_t* const bytes = levels.bytes + row * levels.row_stride;
    prefetch_bytes(bytes + first_byte, rows_ahead * levels.row_stride, 128);
    prefetch_bytes(levels.scales.first,
                   ((row + rows_ahead) * levels.scales.row_stride + first_block) * scale_bytes, 1);
    for (Index block = first_block, column = levels.first_column, end = column + levels.columns; column < end;
         ++block) {
      const Vector scale = splat_number(levels.scales, row, block);
      const Vector zero_point = splat_number(levels.zero_points, row, block) + splat(levels.flip);
      for (const Index last = std::min(end, (block + 1) * levels.block_size); column < last;
           column += lanes, into += lanes) {
        const Words each = hn::Xor(load_levels(bytes, column, levels.is_packed), hn::Set(du, levels.flip));
        Whole::store((hn::ConvertTo(d, hn::BitCast(di, each)) - zero_point) * scale, into);
      }
    }
  }
}

template <WeightType Type, Index... V>
CompactKernels compact_kernels(std::integer_sequence<Index, V...> /*vectors*/) {
  const TileKernel::Tiles tiles{{{multiply_compact_rows<Type, V + 1>...}}};
  return {{unpack_panel<Type, V + 1>...},
          {.lanes = lanes,
           .tile_vectors = tile_vectors,
           .tile_rows = {1, 1, 1, 1},
           .tiles = tiles,
           .dense_tiles = tiles}};
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
