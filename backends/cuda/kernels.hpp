#pragma once

#include <optional>

#include "cuda/kernel_call.hpp"
#include "ir/operators.hpp"

namespace engine::cuda {

using Prepared = std::optional<Kernel>;

// Each is given only the operators that the table in backend.cpp names for it.
Prepared prepare_chain(KernelRequest& request);
Prepared prepare_assembly(KernelRequest& request);
Prepared prepare_unslice(KernelRequest& request);
Prepared prepare_bit_cast(KernelRequest& request);
Prepared prepare_unpack(KernelRequest& request);
Prepared prepare_arange(KernelRequest& request);
Prepared prepare_random(KernelRequest& request);
Prepared prepare_ensure(KernelRequest& request);
Prepared prepare_reduction(KernelRequest& request);
Prepared prepare_moments(KernelRequest& request);
Prepared prepare_channel_sums(KernelRequest& request);
Prepared prepare_softmax(KernelRequest& request);
Prepared prepare_rms_norm(KernelRequest& request);
Prepared prepare_layer_norm(KernelRequest& request);
Prepared prepare_layer_norm_gradient(KernelRequest& request);
Prepared prepare_gather(KernelRequest& request);
Prepared prepare_scatter_add(KernelRequest& request);
Prepared prepare_scatter(KernelRequest& request);
Prepared prepare_dispatch_rows(KernelRequest& request);
Prepared prepare_collect_rows(KernelRequest& request);
Prepared prepare_top_indices(KernelRequest& request);
Prepared prepare_pooling(KernelRequest& request);
Prepared prepare_matmul(KernelRequest& request);
Prepared prepare_own_product(KernelRequest& request);
Prepared prepare_attention(KernelRequest& request);
Prepared prepare_convolution(KernelRequest& request);
Prepared prepare_batch_norm(KernelRequest& request);
Prepared prepare_collective(KernelRequest& request);
Prepared prepare_begin_sum(KernelRequest& request);
Prepared prepare_finish_sums(KernelRequest& request);

/// Pooling by cuDNN, if it has such windows.
Prepared prepare_library_pooling(KernelRequest& request);
/// For any convolution, or gradient of one, that cuDNN does not take.
Kernel direct_convolution(KernelRequest& request);

/// An elementwise kernel call. In its source the inputs are v0, v1..., and `position` is the element's
/// number.
struct Map {
  KernelCall call(Gpu& gpu) const;

  Ints sizes;
  std::vector<Strided> inputs;
  std::vector<Strided> outputs;
  std::vector<std::string> results;  // an expression for each output
  std::string steps{};               // statements before those
  std::string definitions{};
  std::int64_t setting = 0;              // a number that the source can name
  std::optional<BoundedSize> bounded{};  // of the last output's slowest axis
};

KernelCall copy_call(Gpu& gpu, const Ints& sizes, std::int64_t element_size, Pointer from,
                     const Ints& from_strides, Pointer to, const Ints& to_strides);
KernelCall zero_call(Gpu& gpu, Pointer to, std::int64_t count, std::int64_t element_size);

inline std::int64_t bytes_in(const Operand& operand) { return operand.count() * size_of(operand.dtype); }
/// The dtype that stands for all of its size, where only bits move.
DType bits_of_size(std::int64_t element_size);

/// Sorts each row of a matrix of `Ranked` entries, which lies at the start of the scratch memory.
struct Sort {
  /// Adds its stages, and returns where they leave the entries.
  Pointer add_calls(Gpu& gpu, KernelCalls& calls) const;
  std::int64_t scratch_bytes() const { return 2 * rows * length * std::int64_t{sizeof(Ranked)}; }

  std::int64_t rows;
  std::int64_t length;
};

/// A reduction of the `axes` of a shape, by one of the reducers in device/reduce.cuh.
struct Reduction {
  /// Adds its one or two stages, and returns the scratch bytes that they need at `scratch`.
  std::int64_t add_calls(Gpu& gpu, KernelCalls& calls, Pointer scratch) const;

  std::string reducer;
  Ints sizes;
  Ints axes;
  std::vector<Strided> inputs;           // the largest last
  std::vector<Pointer> results;          // row-major
  std::optional<BoundedSize> bounded{};  // of the first axis, which is the slowest
};

}  // namespace engine::cuda
