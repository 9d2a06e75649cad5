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

#define ENGINE_EACH_VECTOR _Pragma("GCC unroll 4") for (Index v = 0; v < Vectors; ++v)

/// A weight streams from memory, and the CPU's own prefetcher stops at each page.
HWY_INLINE void prefetch_ahead(const void* at, Index bytes) {
  for (Index i = 0; i < bytes; i += 64) __builtin_prefetch(static_cast<const char*>(at) + 2048 + i);
}

/// Calls `visit(k, v, weights)` for each step of the depth and each vector of a panel.
template <WeightType Type, Index Vectors, class Visit>
HWY_INLINE void decode_panel(const void* panel, Index depth, Index group, const Visit& visit) {
  if constexpr (Type <= WeightType::bfloat16) {
    const auto* halves =
        static_cast<const std::conditional_t<Type == WeightType::float16, Float16, BFloat16>*>(panel);
    for (Index k = 0; k < depth; ++k, halves += Vectors * lanes) {
      prefetch_ahead(halves, 2 * Vectors * lanes);
      ENGINE_EACH_VECTOR visit(k, v, load_as(halves + v * lanes));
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
      prefetch_ahead(at, Vectors * vector_bytes);
      Vector scales[Vectors];
      Vector offsets[Vectors];
      ENGINE_EACH_VECTOR scales[v] = hn::BitCast(d, load_words(at + v * vector_bytes));
      ENGINE_EACH_VECTOR offsets[v] = load_as(at + v * vector_bytes + 4 * lanes) * scales[v];
      const std::uint8_t* levels = at + group_header_bytes * lanes;
      for (Index k = first; k < first + group; k += per_word, levels += 4 * lanes) {
        Words words[Vectors];
        ENGINE_EACH_VECTOR words[v] = load_words(levels + v * vector_bytes);
#pragma GCC unroll 8
        for (Index i = 0; i < per_word; ++i) {
          ENGINE_EACH_VECTOR {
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
  decode_panel<Type, Vectors>(panel, depth, group, [into](Index k, Index v, Vector weights) HWY_ATTR {
    hn::Store(weights, d, into + (k * Vectors + v) * lanes);
  });
}

template <WeightType Type, Index Vectors>
void multiply_compact_rows(const Tile& tile) {
  for (Index row = 0; row < tile.repeats; ++row) {
    Vector sums[Vectors];
    ENGINE_EACH_VECTOR sums[v] = hn::Zero(d);
    const float* a = tile.a[0] + *tile.segment_offsets + row * tile.a_advance;
    decode_panel<Type, Vectors>(tile.b, tile.depth, tile.group,
                                [&](Index k, Index v, Vector weights)
                                    HWY_ATTR { sums[v] = hn::MulAdd(splat(a[k]), weights, sums[v]); });
    store_tile<1, Vectors>(tile, row, sums);
  }
}

#undef ENGINE_EACH_VECTOR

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
