#include "core/strides.hpp"

#include <cstdlib>
#include <cstring>
#include <numeric>

#include "core/integers.hpp"
#include "core/tiling.hpp"
#include "engine/core/parallel.hpp"

namespace engine::detail {
namespace {

template <std::int64_t Size>
void copy_elements(const CopyTile tile) {
  const auto* from = static_cast<const std::byte*>(tile.from);
  auto* to = static_cast<std::byte*>(tile.to);
  const auto copy_line = [](const std::byte* in, std::int64_t in_step, std::byte* out, std::int64_t out_step,
                            std::int64_t count) {
    if (in_step == 1 && out_step == 1) return void(std::memcpy(out, in, count * Size));
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i)
      std::memcpy(out + i * out_step * Size, in + i * in_step * Size, Size);
  };
  if (tile.columns < 8 && tile.rows > tile.columns) {
    for (std::int64_t c = 0; c < tile.columns; ++c)
      copy_line(from + c * tile.from_column * Size, tile.from_row, to + c * tile.to_column * Size,
                tile.to_row, tile.rows);
  } else {
    for (std::int64_t r = 0; r < tile.rows; ++r)
      copy_line(from + r * tile.from_row * Size, tile.from_column, to + r * tile.to_row * Size,
                tile.to_column, tile.columns);
  }
}

}  // namespace

std::int64_t product(std::span<const std::int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, checked_multiply);
}

Ints contiguous_strides(const Ints& sizes) {
  Ints order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  return strides_in_order(sizes, order);
}

Ints strides_in_order(const Ints& sizes, const Ints& order) {
  Ints strides(sizes.size());
  std::int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride = checked_multiply(stride, std::max<std::int64_t>(sizes[order[i]], 1));
  }
  return strides;
}

Ints memory_order(const Ints& strides) {
  Ints order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::int64_t a, std::int64_t b) {
    return std::pair(std::abs(strides[b]), a) < std::pair(std::abs(strides[a]), b);
  });
  return order;
}

bool same_layout(const Ints& sizes, const Ints& a, const Ints& b) {
  bool same = true;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return true;
    same = same && (sizes[axis] == 1 || a[axis] == b[axis]);
  }
  return same;
}

bool is_dense(const Ints& sizes, const Ints& strides) {
  return same_layout(sizes, strides, strides_in_order(sizes, memory_order(strides)));
}

Ints broadcast_strides(const Ints& sizes, const Ints& strides, std::size_t rank) {
  Ints result(rank, 0);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != 1) result[rank - sizes.size() + axis] = strides[axis];
  }
  return result;
}

std::optional<Ints> reshaped_strides(const Ints& sizes, const Ints& strides, const Ints& new_sizes) {
  if (product(sizes) == 0) return contiguous_strides(new_sizes);
  // From the fastest axis on, old axes merge into an evenly spaced run, from which new axes are cut.
  Ints result(new_sizes.size());
  std::size_t old_axis = sizes.size();
  std::int64_t run_size = 1;
  std::int64_t run_stride = 1;
  for (std::size_t axis = new_sizes.size(); axis-- > 0;) {
    while (run_size % new_sizes[axis] != 0) {
      if (sizes[--old_axis] == 1) continue;
      if (run_size == 1) run_stride = strides[old_axis];
      if (strides[old_axis] != run_stride * run_size) return std::nullopt;
      run_size *= sizes[old_axis];
    }
    result[axis] = run_stride;
    run_stride *= new_sizes[axis];
    run_size /= new_sizes[axis];
  }
  return result;
}

Walk::Walk(const Ints& shape, const std::vector<Ints>& operand_strides) : strides(operand_strides.size()) {
  for (const std::int64_t axis : memory_order(operand_strides.back())) {
    if (shape[axis] == 1) continue;
    bool merges = !sizes.empty();
    for (std::size_t i = 0; merges && i < strides.size(); ++i) {
      merges = strides[i].back() == operand_strides[i][axis] * shape[axis];
    }
    if (!merges) {
      sizes.push_back(1);
      for (Ints& operand : strides) operand.push_back(0);
    }
    sizes.back() *= shape[axis];
    for (std::size_t i = 0; i < strides.size(); ++i) strides[i].back() = operand_strides[i][axis];
  }
  while (sizes.size() < 2) {
    for (Ints& operand : strides) operand.insert(0, sizes.empty() ? 1 : 0);
    sizes.insert(0, 1);
  }
}

void copy_tile(const CopyTile& tile, TileCopier copier) {
  if (copier != nullptr && copier(tile)) return;
  switch (tile.element_size) {
    case 1: return copy_elements<1>(tile);
    case 2: return copy_elements<2>(tile);
    case 4: return copy_elements<4>(tile);
    default: return copy_elements<8>(tile);
  }
}

StridedCopy::StridedCopy(const Ints& sizes, const Ints& from, const Ints& to, std::int64_t element_size,
                         TileCopier copier)
    : walk_(sizes, {from, to}), element_size_(element_size), copier_(copier) {
  // Making the source's fastest axis the rows turns any permutation into tiled 2-D transposes.
  const std::size_t row_axis = walk_.sizes.size() - 2;
  const auto make_rows = [&](std::size_t axis) {
    std::swap(walk_.sizes[axis], walk_.sizes[row_axis]);
    for (Ints& operand : walk_.strides) std::swap(operand[axis], operand[row_axis]);
  };
  for (std::size_t axis = 0; axis < row_axis && walk_.row_stride(0) != 1; ++axis) {
    if (walk_.strides[0][axis] == 1) make_rows(axis);
  }
  // Small tiles would be all overhead.
  if (row_axis > 0 && walk_.rows() * walk_.columns() <= (walk_.row_stride(0) == 1 ? 16 : 512) &&
      walk_.sizes[row_axis - 1] > walk_.rows())
    make_rows(row_axis - 1);
}

void StridedCopy::operator()(const void* from, void* to, int threads) const {
  const std::int64_t rows = walk_.rows();
  const std::int64_t columns = walk_.columns();
  const std::int64_t planes = walk_.planes();
  if (planes * rows * columns == 0) return;
  const bool transposes = walk_.row_stride(0) == 1 && std::abs(walk_.column_stride(0)) > 1;
  const std::int64_t side = element_size_ < 4 || (transposes && element_size_ == 4) ? 64 : 32;
  const std::int64_t tile_rows = std::max(side, 2 * side * side / columns / side * side);
  const std::int64_t tile_columns = transposes ? std::max(side, side * side / rows / side * side)
                                    : walk_.column_stride(0) == 1 && walk_.column_stride(1) == 1 ? 16384
                                                                                                 : 1024;
  Tiling tiling(walk_, tile_rows, tile_columns);
  const std::size_t rank = walk_.sizes.size();
  if (rank > 2 && !transposes && std::abs(walk_.strides[1][rank - 3]) < std::abs(walk_.row_stride(1)))
    tiling.together = walk_.sizes[rank - 3];

  const auto copy = [&](const Tiling::Tile& tile) {
    copy_tile(
        {static_cast<const std::byte*>(from) + tile.offset(walk_, 0) * element_size_, walk_.row_stride(0),
         walk_.column_stride(0), static_cast<std::byte*>(to) + tile.offset(walk_, 1) * element_size_,
         walk_.row_stride(1), walk_.column_stride(1), tile.rows, tile.columns, element_size_},
        copier_);
  };
  parallel_ranges(threads_for(planes * rows * columns, threads), tiling.count(),
                  [&](std::int64_t begin, std::int64_t end) { tiling.for_each(begin, end, copy); });
}

}  // namespace engine::detail
