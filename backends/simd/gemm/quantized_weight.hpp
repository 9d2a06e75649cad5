#pragma once

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "simd/fusions.hpp"
#include "simd/isa/low_precision.hpp"

namespace engine::simd {

/// The constant inputs of `quantized_matmul`, as rows of unsigned levels in blocks.
class QuantizedWeight {
 public:
  explicit QuantizedWeight(const KernelRequest& request)
      : rows(request.inputs[2].sizes[0]),
        block_size(request.attribute(detail::attr::block_size)),
        is_packed_(request.attribute(detail::bits_key) == 4),
        is_packed_along_rows_(!is_packed_ || request.attribute(detail::attr::axis) == 1),
        flip_(request.inputs[1].dtype == DType::int8 ? (is_packed_ ? 8 : 128) : 0),
        bytes_(request.inputs[1].constant),
        scales_(request.inputs[2].constant),
        zero_points_(request.inputs[3].constant) {}

  Index length() const { return bytes_.count() * (is_packed_ ? 2 : 1) / rows; }
  bool has_whole_zero_points() const { return is_integer(zero_points_.dtype); }
  bool has_one_zero_point() const { return zero_points_.across == 0 && zero_points_.along == 0; }

  float scale(Index row, Index block) const { return scales_.number(row, block); }
  float zero_point(Index row, Index block) const {
    return zero_points_.number(row, block) + static_cast<float>(flip_);
  }

  /// `first` and `count` are even.
  void read_levels(Index row, Index first, Index count, std::uint8_t* __restrict into) const {
    // The usual step is spelled out, so that its loops are vectorised.
    bytes_.along == 1 ? read_levels(row, first, count, into, std::integral_constant<Index, 1>())
                      : read_levels(row, first, count, into, bytes_.along);
  }

  /// Whether `expand_levels` can read it.
  bool has_whole_vectors(Index lanes) const {
    const auto is_readable = [](DType dtype) { return dtype != DType::bfloat16 && dtype != DType::float64; };
    return is_packed_along_rows_ && bytes_.along == 1 && block_size % lanes == 0 &&
           is_readable(scales_.dtype) && is_readable(zero_points_.dtype);
  }
  StoredLevels part(Index first_row, Index count, Index first_column, Index columns) const {
    return {bytes_.at<std::uint8_t>(first_row, 0),
            bytes_.across,
            is_packed_,
            flip_,
            block_size,
            scales_.from(first_row),
            zero_points_.from(first_row),
            count,
            first_column,
            columns};
  }

  /// Lets the pages of a mapped file go, once these rows are prepacked.
  void release(Index first_row, Index count) const {
    if (is_packed_along_rows_) bytes_.release(first_row, count);
    scales_.release(first_row, count);
    zero_points_.release(first_row, count);
  }

  std::string identity() const {
    return fmt::format("packed {} {}, blocks of {}, scales {} {}, zero points {} {}", is_packed_,
                       is_packed_along_rows_, block_size, scales_.data(), scales_.strides(),
                       zero_points_.data(), zero_points_.strides());
  }

  Index rows;
  Index block_size;

 private:
  struct Matrix : Tensor {
    explicit Matrix(const Tensor& matrix)
        : Tensor(matrix),
          dtype(matrix.dtype()),
          first(matrix.data()),
          across(dim(0) == 1 ? 0 : strides()[0]),
          along(dim(1) == 1 ? 0 : strides()[1]) {}

    template <class T>
    const T* at(Index row, Index column) const {
      return static_cast<const T*>(first) + row * across + column * along;
    }
    float number(Index row, Index column) const {
      return dispatch(dtype, [&]<class T>() { return convert<float>(*at<T>(row, column)); });
    }
    StoredLevels::Numbers from(Index row) const {
      return {static_cast<const std::byte*>(first) + row * across * size_of(dtype), dtype, across, along};
    }
    void release(Index first_row, Index count) const {
      if (along == 1)
        detail::release_mapped_pages(detail::view_of(*this, {count, dim(1)}, strides(), first_row * across));
    }

    DType dtype;
    const void* first;
    Index across;
    Index along;
  };

  void read_levels(Index row, Index first, Index count, std::uint8_t* __restrict into, auto step) const {
    const std::uint8_t flip = flip_;
    if (!is_packed_along_rows_) {
      const auto* from = bytes_.at<std::uint8_t>(row / 2, first);
      for (Index i = 0; i < count; ++i) into[i] = (from[i * step] >> (row % 2 * 4) & 15) ^ flip;
    } else if (!is_packed_) {
      const auto* from = bytes_.at<std::uint8_t>(row, first);
      for (Index i = 0; i < count; ++i) into[i] = from[i * step] ^ flip;
    } else {
      const auto* from = bytes_.at<std::uint8_t>(row, first / 2);
      for (Index i = 0; i < count / 2; ++i) {
        into[2 * i] = (from[i * step] & 15) ^ flip;
        into[2 * i + 1] = (from[i * step] >> 4) ^ flip;
      }
    }
  }

  bool is_packed_;
  bool is_packed_along_rows_;
  std::uint8_t flip_;
  Matrix bytes_;
  Matrix scales_;
  Matrix zero_points_;
};

}  // namespace engine::simd
