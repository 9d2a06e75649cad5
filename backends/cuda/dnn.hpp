// What the calls of cuDNN share.
#pragma once

#include "cuda/arguments.hpp"
#include "cuda/stream.hpp"

namespace engine::cuda {

cudnnDataType_t dnn_type(DType dtype);

using TensorDescriptor = std::shared_ptr<cudnnTensorStruct>;
TensorDescriptor describe(const DnnTensor& tensor, DType dtype);

/// cuDNN's kernels may need 16-byte alignment, which a view can lack. Then this is a copy.
class Aligned {
 public:
  Aligned(GpuStream& stream, void* address, std::int64_t bytes, bool is_result = false);

  void* get() const { return copy_ ? copy_.get() : address_; }
  /// Puts a result where it belongs.
  void deliver() const;

 private:
  cudaStream_t stream_;
  void* address_;
  std::int64_t bytes_;
  std::shared_ptr<void> copy_;
};

}  // namespace engine::cuda
