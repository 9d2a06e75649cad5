// Copies, transposes and the packing of panels.
#if defined(ENGINE_SIMD_COPY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_COPY_INL
#undef ENGINE_SIMD_COPY_INL
#else
#define ENGINE_SIMD_COPY_INL
#endif

#include <utility>

#include "simd/isa/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
/// Four values from every fourth row.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* from, Index stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, from + hn::MaxLanes(half) * stride, stride),
                       load_quads(half, from, stride));
  }
}

/// Transposes as many rows at a time as the tag has lanes, from `row` on, and returns the first that is left.
template <class Tag>
HWY_INLINE Index transpose_blocks(Tag tag, const float* from, Index from_stride, Index row, Index rows,
                                  Index columns, float* to, Index to_stride) {
  for (constexpr Index height = hn::MaxLanes(Tag()); row + height <= rows; row += height) {
    for (Index k = 0; k + 4 <= columns; k += 4) {
      const auto quads = [&](Index i) {
        return load_quads(tag, from + (row + i) * from_stride + k, from_stride);
      };
      const auto low_even = hn::InterleaveLower(tag, quads(0), quads(2));
      const auto low_odd = hn::InterleaveLower(tag, quads(1), quads(3));
      const auto high_even = hn::InterleaveUpper(tag, quads(0), quads(2));
      const auto high_odd = hn::InterleaveUpper(tag, quads(1), quads(3));
      float* out = to + k * to_stride + row;
      hn::StoreU(hn::InterleaveLower(tag, low_even, low_odd), tag, out);
      hn::StoreU(hn::InterleaveUpper(tag, low_even, low_odd), tag, out + to_stride);
      hn::StoreU(hn::InterleaveLower(tag, high_even, high_odd), tag, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(tag, high_even, high_odd), tag, out + 3 * to_stride);
    }
  }
  return row;
}
#endif

inline void transpose(const float* from, Index from_stride, Index rows, Index columns, float* to,
                      Index to_stride) {
  Index rows_done = 0;
  Index columns_done = 0;
#if HWY_TARGET != HWY_SCALAR
  if (rows == 2 && to_stride == 2) {  // as when channels are shuffled
    for (rows_done = 2; columns_done + lanes <= columns; columns_done += lanes)
      hn::StoreInterleaved2(Whole::load(from + columns_done), Whole::load(from + from_stride + columns_done),
                            d, to + 2 * columns_done);
  } else if (rows == 3 && to_stride == 3) {  // as for a picture's colours
    for (rows_done = 3; columns_done + lanes <= columns; columns_done += lanes)
      hn::StoreInterleaved3(Whole::load(from + columns_done), Whole::load(from + from_stride + columns_done),
                            Whole::load(from + 2 * from_stride + columns_done), d, to + 3 * columns_done);
  } else {
    // With rows that lie a multiple of a page apart, a whole vector's would not fit one cache set.
    if (from_stride % 512 != 0)
      rows_done = transpose_blocks(d, from, from_stride, 0, rows, columns, to, to_stride);
    rows_done = transpose_blocks(hn::CappedTag<float, 8>(), from, from_stride, rows_done, rows, columns, to,
                                 to_stride);
    rows_done = transpose_blocks(hn::FixedTag<float, 4>(), from, from_stride, rows_done, rows, columns, to,
                                 to_stride);
    columns_done = columns - columns % 4;
  }
#endif
  for (Index k = rows_done == rows ? columns_done : 0; k < columns; ++k) {
    for (Index i = k < columns_done ? rows_done : 0; i < rows; ++i)
      to[k * to_stride + i] = from[i * from_stride + k];
  }
}

inline void pack(const float* b, Index depth_stride, Index column_stride, Index depth, Index columns,
                 Index width, float* panel) {
  if (column_stride == 1) {
    constexpr Index rows_ahead = 16;  // the hardware does not prefetch across pages, and a row may be one
    for (Index k = 0; k < depth; ++k) {
      for_each_vector(columns, [&](Index i, auto access) {
        __builtin_prefetch(b + (k + rows_ahead) * depth_stride + i);
        hn::Store(access.load(b + k * depth_stride + i), d, panel + k * width + i);
      });
    }
    return;
  }
  if (columns < width) {
    for (Index k = 1; k <= depth; ++k) hn::Store(hn::Zero(d), d, panel + k * width - lanes);
  }
  if (depth_stride == 1) return transpose(b, column_stride, columns, depth, panel, width);
  for (Index k = 0; k < depth; ++k) {
    for (Index i = 0; i < columns; ++i) panel[k * width + i] = b[k * depth_stride + i * column_stride];
  }
}

inline bool copy_tile(const detail::CopyTile& tile) {
  const auto* from = static_cast<const float*>(tile.from);
  auto* to = static_cast<float*>(tile.to);
  if (tile.to_column != 1) return false;
  if (tile.from_row == 1 && tile.from_column > 1) {
    transpose(from, tile.from_column, tile.columns, tile.rows, to, tile.to_row);
    return true;
  }
  if (tile.from_column != 0 && tile.from_column != 1) return false;
  const bool repeats = tile.from_column == 0;
  for (Index row = 0; row < tile.rows; ++row, from += tile.from_row, to += tile.to_row)
    for_each_vector(tile.columns, [&](Index i, auto access) {
      access.store(repeats ? splat(*from) : access.load(from + i), to + i);
    });
  return true;
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
