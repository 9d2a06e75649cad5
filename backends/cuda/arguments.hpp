// The arguments of cuBLAS and cuDNN, worked out without calling either.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ops/layout.hpp"
#include "ops/window.hpp"

namespace engine::cuda {

/// The libraries' kernels count matrices, images or channels along an axis of the grid that ends here.
inline constexpr std::int64_t max_library_batch = 65535;

/// A column-major matrix as it is stored, and those after it in a batch.
struct BlasMatrix {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int64_t batch_stride;
  bool is_transposed = false;
};

/// A row-major product is the column-major one of the same memory with the factors swapped: `first` is the
/// right factor.
struct Gemm {
  BlasMatrix first;
  BlasMatrix second;
  BlasMatrix result;
  std::int64_t batches;
  /// The batch axes that one call cannot cover, and their strides in the three matrices.
  Ints call_sizes;
  std::array<Ints, 3> call_strides;
};

/// For a row-major result. Nothing if cuBLAS cannot describe a factor.
std::optional<Gemm> gemm_for(const detail::MatmulLayout& layout);

/// The largest power of two, up to 256, that divides the address.
std::uint32_t alignment_of(const void* address);

/// The address of 0 or 1, as both libraries take the factors for tensors of this dtype.
const void* factor(bool is_one, DType dtype);

/// cuDNN takes ints, and at least two spatial axes.
using DnnInts = std::vector<int>;

struct DnnTensor {
  DnnInts sizes;
  DnnInts strides;
};

/// Gap-free. Nothing if it has 2^31 elements or more.
std::optional<DnnTensor> dnn_tensor(const Ints& sizes, bool is_channels_last);

struct DnnWindow {
  DnnInts kernel;
  DnnInts pads;  // on both sides
  DnnInts strides;
  DnnInts dilations;
  /// Per axis of the window that was given: the zeros to write out around the input, where the sides differ.
  Ints before;
  Ints after;

  bool needs_padded_copy() const;
};

DnnWindow dnn_window(const detail::Window& window);

/// Whether cuDNN's pooling has these windows, and counts their padding as we do.
bool is_dnn_pooling(const detail::Window& window);

}  // namespace engine::cuda
