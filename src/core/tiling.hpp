#pragma once

#include <algorithm>
#include <tuple>

#include "core/integers.hpp"
#include "core/strides.hpp"

namespace engine::detail {

/// Cuts the planes of a walk into numbered tiles, of which threads take ranges.
struct Tiling {
  struct Tile {
    /// In elements.
    std::int64_t offset(const Walk& walk, std::size_t operand) const {
      return walk.plane_offset(operand, plane) + row * walk.row_stride(operand) +
             column * walk.column_stride(operand);
    }

    std::int64_t plane;
    std::int64_t row;
    std::int64_t rows;
    std::int64_t column;
    std::int64_t columns;
  };

  Tiling(const Walk& walk, std::int64_t tile_height, std::int64_t tile_width)
      : planes(walk.planes()),
        rows(walk.rows()),
        columns(walk.columns()),
        height(tile_height),
        width(tile_width) {}

  std::int64_t count() const { return planes / together * ceil_div(rows, height) * ceil_div(columns, width); }

  template <class Visit>
  void for_each(std::int64_t begin, std::int64_t end, const Visit& visit) const {
    const std::int64_t down = ceil_div(rows, height);
    const std::int64_t across = ceil_div(columns, width);
    std::int64_t plane = begin / (down * across) * together;
    std::int64_t row = begin / across % down * height;
    std::int64_t column = begin % across * width;
    for (; begin < end; ++begin) {
      for (std::int64_t i = 0; i < together; ++i)
        visit(Tile{plane + i, row, std::min(height, rows - row), column, std::min(width, columns - column)});
      if (column += width; column >= columns) std::tie(row, column) = std::pair(row + height, 0);
      if (row >= rows) std::tie(plane, row) = std::pair(plane + together, 0);
    }
  }

  std::int64_t planes;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t height;
  std::int64_t width;
  /// Planes whose rows alternate in memory take each tile one after another, under one number.
  std::int64_t together = 1;
};

}  // namespace engine::detail
