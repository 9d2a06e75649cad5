// The products that cuBLAS cannot do: with a weight in few bits, or with a size that only the GPU knows.
// Both factors are matrices whose rows run along the depth.
#pragma once

#include "threads.cuh"

namespace engine::cuda {

template <class T>
struct Matrix {
  HOST_DEVICE Computed<T> at(int64 row, int64 column) const { return widen(*address(row, column)); }
  template <int Width = depth_run>
  HOST_DEVICE Run<T, Width> run(int64 row, int64 column, int count) const {
    return Run<T, Width>::read(address(row, column), column_step, count);
  }
  HOST_DEVICE const T* address(int64 row, int64 column) const {
    return elements + row * row_step + column * column_step;
  }

  const T* elements;
  int64 row_step, column_step;
};

/// Which two levels share a byte.
enum class Pairs { none, in_row, in_column };

/// Levels, with a scale and a zero point for each block of a row.
template <class Byte, Pairs Packed, class Scale, class ZeroPoint>
struct QuantizedMatrix {
  HOST_DEVICE float at(int64 row, int64 column) const {
    const Byte byte =
        bytes.at(Packed == Pairs::in_column ? row / 2 : row, Packed == Pairs::in_row ? column / 2 : column);
    return Block(*this, row, column).value(byte, Packed == Pairs::in_row ? column : row);
  }

  /// A run lies in one block, and is whole.
  HOST_DEVICE Run<float, depth_run> run(int64 row, int64 column, int /*count*/) const {
    constexpr int per_byte = Packed == Pairs::in_row ? 2 : 1;
    const auto stored = bytes.template run<depth_run / per_byte>(Packed == Pairs::in_column ? row / 2 : row,
                                                                 column / per_byte, depth_run / per_byte);
    const Block block(*this, row, column);
    Run<float, depth_run> values;
#pragma unroll
    for (int i = 0; i < depth_run; ++i)
      values.of[i] = block.value(stored[i / per_byte], Packed == Pairs::in_row ? i : row);
    return values;
  }

  struct Block {
    HOST_DEVICE Block(const QuantizedMatrix& matrix, int64 row, int64 column) {
      const int number = matrix.block_length.quotient(static_cast<int>(column));
      scale = static_cast<float>(matrix.scales.at(row, number));
      zero_point = static_cast<float>(matrix.zero_points.at(row, number));
    }

    /// An even `place` has the low bits.
    HOST_DEVICE float value(Byte byte, int64 place) const {
      const int bits = byte >> 4 * (place & 1) & 15;
      const int level = Packed == Pairs::none ? byte : is_signed<Byte> ? (bits ^ 8) - 8 : bits;
      return (static_cast<float>(level) - zero_point) * scale;
    }

    float scale, zero_point;
  };

  Matrix<Byte> bytes;
  Matrix<Scale> scales;
  Matrix<ZeroPoint> zero_points;
  Divisor block_length;
};

template <class Stored>
struct Transposed {
  HOST_DEVICE auto at(int64 row, int64 column) const { return stored.at(column, row); }

  Stored stored;
};

/// For a few rows, where reading the weight takes all the time. A group of lanes has a column of `Rows` rows.
template <class T, class Weight, int Rows>
struct ThinProduct {
  using Real = Computed<T>;
  struct Sums {
    Real of[Rows];
  };

  __device__ void run(const Thread& thread) const {
    const int64 band = column_blocks.quotient(thread.block);
    const int64 first_row = band * Rows;
    const int64 rows_left = rows.in(thread)-first_row;
    if (rows_left <= 0) return;
    const int64 column =
        (thread.block - band * column_blocks.value) * lane_groups.per_block() + lane_groups.group_of(thread);
    const int lane = lane_groups.lane_of(thread);
    Sums sums{};
    for (int64 k = lane * depth_run; column < columns && k < depth; k += lane_groups.lanes * depth_run) {
      const auto count = static_cast<int>(smaller<int64>(depth - k, depth_run));
      const auto weights = b.run(column, k, count);
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const auto values = a.run(first_row + (row < rows_left ? row : 0), k, count);
#pragma unroll
        for (int i = 0; i < depth_run; ++i) {
          if (i < count) sums.of[row] = fma(values[i], static_cast<Real>(weights[i]), sums.of[row]);
        }
      }
    }
    sums = lane_groups.join(thread, sums, [](Sums total, const Sums& more) {
#pragma unroll
      for (int row = 0; row < Rows; ++row) total.of[row] += more.of[row];
      return total;
    });
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      if (lane == 0 && column < columns && row < rows_left)
        store<T>(y, (first_row + row) * columns + column, sums.of[row]);
    }
  }

  Count rows;
  int64 columns, depth;
  Divisor column_blocks;
  LaneGroups lane_groups;
  Matrix<T> a;
  Weight b;
  void* y;
};

/// A block computes a tile from panels in shared memory, and a thread a square of it in registers.
template <class T, class Weight>
struct TiledProduct {
  using Real = Computed<T>;
  static constexpr int square = 4;
  static constexpr int panel_depth = 16;
  static constexpr int squares = product_tile / square;
  static_assert(squares * squares == block_size);
  using Panel = Run<Real, square>[panel_depth][squares + 1];  // the spare one spreads a row over the banks

  /// Neighbouring threads read neighbouring elements. What lies beyond the matrix is 0.
  template <class Factor>
  static __device__ void fill(Panel& panel, const Thread& thread, const Factor& factor,
                              bool is_depth_adjacent, int64 first_row, int64 rows, int64 first_k,
                              int64 depth) {
#pragma unroll
    for (int i = 0; i < product_tile * panel_depth; i += block_size) {
      const int number = i + thread.index;
      const int row = is_depth_adjacent ? number / panel_depth : number % product_tile;
      const int k = is_depth_adjacent ? number % panel_depth : number / product_tile;
      panel[k][row / square].of[row % square] =
          first_row + row < rows && first_k + k < depth ? factor.at(first_row + row, first_k + k) : 0;
    }
  }

  __device__ void run(const Thread& thread) const {
    __shared__ Panel left, right;
    const int64 band = column_blocks.quotient(thread.block);
    const int64 first_row = band * product_tile;
    const int64 first_column = (thread.block - band * column_blocks.value) * product_tile;
    const int64 height = rows.in(thread);
    const int64 length = depth.in(thread);
    if (first_row >= height) return;
    const int64 own_row = first_row + thread.index / squares * square;
    const int64 own_column = first_column + thread.index % squares * square;
    const bool has_results = own_row < height && own_column < columns;
    Real sums[square][square] = {};
    for (int64 first_k = 0; first_k < length; first_k += panel_depth) {
      fill(left, thread, a, a.column_step == 1, first_row, height, first_k, length);
      fill(right, thread, b, is_depth_adjacent != 0, first_column, columns, first_k, length);
      __syncthreads();
      if (has_results) add_panels(left, right, thread, sums);
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < square * square; ++i) {
      const int64 row = own_row + i / square;
      const int64 column = own_column + i % square;
      if (row < height && column < columns) store<T>(y, row * columns + column, sums[i / square][i % square]);
    }
  }

  static __device__ void add_panels(const Panel& left, const Panel& right, const Thread& thread,
                                    Real (&sums)[square][square]) {
#pragma unroll
    for (int k = 0; k < panel_depth; ++k) {
      const Run<Real, square> down = left[k][thread.index / squares];
      const Run<Real, square> across = right[k][thread.index % squares];
#pragma unroll
      for (int i = 0; i < square * square; ++i)
        sums[i / square][i % square] =
            fma(down.of[i / square], across.of[i % square], sums[i / square][i % square]);
    }
  }

  Count rows;
  int64 columns;
  Count depth;
  Divisor column_blocks;
  int64 is_depth_adjacent;  // in b
  Matrix<T> a;
  Weight b;
  void* y;
};

}  // namespace engine::cuda
