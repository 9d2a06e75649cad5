// What the calls of cuDNN share.
#pragma once

#include "cuda/arguments.hpp"
#include "cuda/stream.hpp"

namespace engine::cuda {

cudnnDataType_t dnn_type(DType dtype);

using TensorDescriptor = std::shared_ptr<cudnnTensorStruct>;
TensorDescriptor describe(const DnnTensor& tensor, DType dtype);

}  // namespace engine::cuda
