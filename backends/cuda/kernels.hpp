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
Prepared prepare_pooling(KernelRequest& request);
Prepared prepare_matmul(KernelRequest& request);
Prepared prepare_convolution(KernelRequest& request);
Prepared prepare_batch_norm(KernelRequest& request);
Prepared prepare_collective(KernelRequest& request);
Prepared prepare_begin_sum(KernelRequest& request);
Prepared prepare_finish_sums(KernelRequest& request);

/// Pooling by cuDNN, if it has such windows.
Prepared prepare_library_pooling(KernelRequest& request);

/// An elementwise kernel call. `steps` are statements, and `result` an expression, in which the inputs are
/// v0, v1...
KernelCall map_call(Gpu& gpu, const Ints& sizes, const std::vector<Strided>& inputs, const Strided& output,
                    const std::string& result, const std::string& steps = {});
KernelCall copy_call(Gpu& gpu, const Ints& sizes, std::int64_t element_size, Pointer from,
                     const Ints& from_strides, Pointer to, const Ints& to_strides);
KernelCall zero_call(Gpu& gpu, Pointer to, std::int64_t count, std::int64_t element_size);

inline std::int64_t bytes_in(const Operand& operand) { return operand.count() * size_of(operand.dtype); }
/// The dtype that stands for all of its size, where only bits move.
DType bits_of_size(std::int64_t element_size);

/// A reduction of the `axes` of a shape, by one of the reducers in device/reduce.cuh.
struct Reduction {
  /// Adds its one or two kernel calls, from `stage` on, and returns the scratch bytes that they need at
  /// `scratch`.
  std::int64_t add_calls(Gpu& gpu, KernelCalls& calls, int stage, Pointer scratch) const;

  std::string reducer;
  Ints sizes;
  Ints axes;
  std::vector<Strided> inputs;   // the largest last
  std::vector<Pointer> results;  // row-major
};

}  // namespace engine::cuda
