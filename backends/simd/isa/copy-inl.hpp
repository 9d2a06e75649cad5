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
  // With rows that lie a multiple of a page apart, a whole vector's would not fit one cache set.
  if (from_stride % 512 != 0)
    rows_done = transpose_blocks(d, from, from_stride, 0, rows, columns, to, to_stride);
  rows_done =
      transpose_blocks(hn::CappedTag<float, 8>(), from, from_stride, rows_done, rows, columns, to, to_stride);
  rows_done =
      transpose_blocks(hn::FixedTag<float, 4>(), from, from_stride, rows_done, rows, columns, to, to_stride);
  columns_done = columns - columns % 4;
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

#if HWY_TARGET != HWY_SCALAR
/// From two to four long lines to one in which they take turns, as a picture's colours do.
template <class Tag, class T>
HWY_INLINE bool interleave(Tag tag, const T* from, Index stride, Index lines, Index count, T* to) {
  return in_overlapping_steps(count, hn::MaxLanes(tag), [=](Index i) HWY_ATTR {
    const auto line = [&](Index number) HWY_ATTR { return hn::LoadU(tag, from + number * stride + i); };
    if (lines == 2) hn::StoreInterleaved2(line(0), line(1), tag, to + 2 * i);
    if (lines == 3) hn::StoreInterleaved3(line(0), line(1), line(2), tag, to + 3 * i);
    if (lines == 4) hn::StoreInterleaved4(line(0), line(1), line(2), line(3), tag, to + 4 * i);
  });
}

template <class Tag, class T>
HWY_INLINE bool deinterleave(Tag tag, const T* from, Index lines, Index count, T* to, Index stride) {
  return in_overlapping_steps(count, hn::MaxLanes(tag), [=](Index i) HWY_ATTR {
    hn::Vec<Tag> parts[4] = {hn::Zero(tag), hn::Zero(tag), hn::Zero(tag), hn::Zero(tag)};
    if (lines == 2) hn::LoadInterleaved2(tag, from + 2 * i, parts[0], parts[1]);
    if (lines == 3) hn::LoadInterleaved3(tag, from + 3 * i, parts[0], parts[1], parts[2]);
    if (lines == 4) hn::LoadInterleaved4(tag, from + 4 * i, parts[0], parts[1], parts[2], parts[3]);
#pragma GCC unroll 4
    for (Index line = 0; line < 4; ++line) {
      if (line < lines) hn::StoreU(parts[line], tag, to + line * stride + i);
    }
  });
}

/// In squares of 16 bytes a side. Each round of perfect shuffles moves one bit of the column into the row.
template <class T>
HWY_INLINE bool transpose_squares(const T* from, Index from_stride, Index rows, Index columns, T* to,
                                  Index to_stride) {
  static constexpr Index side = 16 / sizeof(T);
  const hn::FixedTag<T, side> tag;
  return columns >= side && in_overlapping_steps(rows, side, [=](Index row) HWY_ATTR {
           in_overlapping_steps(columns, side, [=](Index column) HWY_ATTR {
             hn::Vec<decltype(tag)> lines[2][side];
#pragma GCC unroll 16
             for (Index i = 0; i < side; ++i)
               lines[0][i] = hn::LoadU(tag, from + (row + i) * from_stride + column);
             Index now = 0;
#pragma GCC unroll 4
             for (Index round = 1; round < side; round *= 2, now = 1 - now) {
#pragma GCC unroll 8
               for (Index i = 0; i < side / 2; ++i) {
                 lines[1 - now][2 * i] = hn::InterleaveLower(tag, lines[now][i], lines[now][i + side / 2]);
                 lines[1 - now][2 * i + 1] =
                     hn::InterleaveUpper(tag, lines[now][i], lines[now][i + side / 2]);
               }
             }
#pragma GCC unroll 16
             for (Index i = 0; i < side; ++i)
               hn::StoreU(lines[now][i], tag, to + (column + i) * to_stride + row);
           });
         });
}

template <class T>
bool copy_elements(const detail::CopyTile tile) {
  const hn::ScalableTag<T> tag;
  const hn::CappedTag<T, 32 / sizeof(T)> narrow;
  const auto* from = static_cast<const T*>(tile.from);
  auto* to = static_cast<T*>(tile.to);
  if (tile.to_column != 1) return false;
  if (tile.from_row == 1 && tile.from_column != 1 && tile.rows > 1) {
    if (tile.columns > 1 && tile.columns <= 4 && tile.to_row == tile.columns)
      return interleave(narrow, from, tile.from_column, tile.columns, tile.rows, to);
    if (tile.rows <= 4 && tile.from_column == tile.rows)
      return deinterleave(narrow, from, tile.rows, tile.columns, to, tile.to_row);
    if (tile.from_column != 0) {
      if constexpr (std::is_same_v<T, float>) {
        transpose(from, tile.from_column, tile.columns, tile.rows, to, tile.to_row);
        return true;
      } else {
        return transpose_squares(from, tile.from_column, tile.columns, tile.rows, to, tile.to_row);
      }
    }
  }
  if (tile.from_column != 0 && tile.from_column != 1) return false;
  const bool repeats = tile.from_column == 0;
  if (tile.columns < static_cast<Index>(hn::MaxLanes(tag))) {
    if constexpr (std::is_same_v<T, float> && has_masked_access) {
      const Partial access{tile.columns};
      for (Index row = 0; row < tile.rows; ++row, from += tile.from_row, to += tile.to_row)
        access.store(repeats ? splat(*from) : access.load(from), to);
      return true;
    }
    return false;
  }
  if (!repeats && tile.columns * sizeof(T) > 4096) return false;  // memcpy need not read what it overwrites
  constexpr Index width = hn::MaxLanes(tag);
  for (Index row = 0; row < tile.rows; ++row, from += tile.from_row, to += tile.to_row) {
    const auto copy_at = [=, first = hn::Set(tag, *from)](Index i) HWY_ATTR {
      hn::StoreU(repeats ? first : hn::LoadU(tag, from + i), tag, to + i);
    };
    // A store across two cache lines takes twice as long, so all but the first and the last are aligned.
    copy_at(0);
    const auto aligned = static_cast<Index>(width - reinterpret_cast<std::uintptr_t>(to) / sizeof(T) % width);
    for (Index i = aligned; i + width < tile.columns; i += width) copy_at(i);
    copy_at(tile.columns - width);
  }
  return true;
}

inline bool copy_tile(const detail::CopyTile& tile) {
  switch (tile.element_size) {
    case 1: return copy_elements<std::uint8_t>(tile);
    case 2: return copy_elements<std::uint16_t>(tile);
    case 4: return copy_elements<float>(tile);
    default: return copy_elements<std::uint64_t>(tile);
  }
}
#else
inline bool copy_tile(const detail::CopyTile& /*tile*/) { return false; }
#endif

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
