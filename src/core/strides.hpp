#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/core/small_vector.hpp"

namespace engine::detail {

std::int64_t product(std::span<const std::int64_t> sizes);

/// Row-major strides.
Ints contiguous_strides(const Ints& sizes);
/// Gap-free strides for axes listed from the slowest to the fastest.
Ints strides_in_order(const Ints& sizes, const Ints& order);
/// The axes from the slowest to the fastest.
Ints memory_order(const Ints& strides);
/// Whether both address the same elements. The stride of an axis of size 1 does not matter.
bool same_layout(const Ints& sizes, const Ints& a, const Ints& b);
/// Whether the elements fill a block of memory, in any order of axes.
bool is_dense(const Ints& sizes, const Ints& strides);
/// The strides that read a tensor as if it were broadcast to `rank` axes.
Ints broadcast_strides(const Ints& sizes, const Ints& strides, std::size_t rank);
/// The strides that give the same elements new sizes, if any do.
std::optional<Ints> reshaped_strides(const Ints& sizes, const Ints& strides, const Ints& new_sizes);

/// The offset of the `index`-th position, counted in row-major order over the first `axes` axes.
inline std::int64_t offset_at(std::int64_t index, const Ints& sizes, const Ints& strides, std::size_t axes) {
  std::int64_t offset = 0;
  for (std::size_t axis = axes; axis-- > 0;) {
    if (index < sizes[axis] || index == 0) return offset + index * strides[axis];
    offset += index % sizes[axis] * strides[axis];
    index /= sizes[axis];
  }
  return offset;
}

/// The coordinates of the `index`-th position, counted in row-major order.
inline Ints digits(std::int64_t index, const Ints& sizes) {
  Ints coordinates(sizes.size());
  for (std::size_t axis = sizes.size(); axis-- > 0; index /= sizes[axis])
    coordinates[axis] = index % sizes[axis];
  return coordinates;
}

/// A walk over several operands of one shape, as planes of rows and columns.
struct Walk {
  Walk() = default;
  /// Sorts the axes by the last operand's strides and merges them wherever all operands allow, so that rows
  /// are as long as they can be.
  Walk(const Ints& shape, const std::vector<Ints>& operand_strides);

  std::int64_t columns() const { return sizes.back(); }
  std::int64_t rows() const { return sizes[sizes.size() - 2]; }
  std::int64_t planes() const { return product({sizes.data(), sizes.size() - 2}); }
  std::int64_t column_stride(std::size_t operand) const { return strides[operand].back(); }
  std::int64_t row_stride(std::size_t operand) const { return strides[operand][sizes.size() - 2]; }
  std::int64_t plane_offset(std::size_t operand, std::int64_t plane) const {
    return offset_at(plane, sizes, strides[operand], sizes.size() - 2);
  }

  Ints sizes;  // at least two
  std::vector<Ints> strides;
};

/// Part of a copy. Strides are in elements.
struct CopyTile {
  const void* from;
  std::int64_t from_row;
  std::int64_t from_column;
  void* to;
  std::int64_t to_row;
  std::int64_t to_column;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t element_size;
};
/// A backend's own loop. It returns false to leave a tile to the plain one.
using TileCopier = bool (*)(const CopyTile&);
void copy_tile(const CopyTile& tile, TileCopier copier = nullptr);

/// Copies elements between two layouts of one shape. A source stride may be zero.
class StridedCopy {
 public:
  StridedCopy(const Ints& sizes, const Ints& from, const Ints& to, std::int64_t element_size,
              TileCopier copier = nullptr);
  void operator()(const void* from, void* to, int threads = 1) const;

 private:
  Walk walk_;
  std::int64_t element_size_;
  TileCopier copier_;
};

}  // namespace engine::detail
