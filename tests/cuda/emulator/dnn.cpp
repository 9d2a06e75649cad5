// cuDNN's convolution, pooling and batch norm, as its manual defines them.
#include <cudnn.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "cuda/emulator/device.hpp"

using namespace emulator;
using engine::DType;
using Numbers = std::vector<int>;

struct cudnnContext {
  ~cudnnContext() { wait_for_device(); }

  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  std::int64_t at(const Numbers& index) const {
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < index.size(); ++i) offset += std::int64_t{index[i]} * strides[i];
    return offset;
  }

  Array in(const void* address) const {
    Numbers last = sizes;
    for (int& each : last) --each;
    const Array array{address, dtype};
    require(array.holds(at(last) + 1) && is_aligned(address, 16),
            "a tensor is in device memory, and aligned");
    return array;
  }

  DType dtype;
  Numbers sizes;
  Numbers strides;
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct Sliding {
  /// Calls `visit(tap, source)` for the spatial position of each tap in the kernel and in the input.
  template <class Visit>
  void for_each_tap(const Numbers& kernel, const Numbers& input, const Numbers& output,
                    const Visit& visit) const;
  void require_sizes(const Numbers& kernel, const Numbers& input, const Numbers& output) const {
    require(input.size() == pads.size() + 2 && input[0] == output[0], "the tensors fit the window");
    for (std::size_t i = 0; i < pads.size(); ++i) {
      const int travel = input[2 + i] + 2 * pads[i] - ((kernel[2 + i] - 1) * dilations[i] + 1);
      require(pads[i] >= 0 && travel >= 0 && output[2 + i] == 1 + travel / strides[i],
              "the output has the documented size");
    }
  }

  Numbers pads;
  Numbers strides;
  Numbers dilations;
};

struct cudnnConvolutionStruct : Sliding {
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

struct cudnnPoolingStruct : Sliding {
  cudnnPoolingMode_t mode;
  Numbers kernel;
};

namespace {

constexpr std::size_t needed_workspace = 1000;

DType dtype_for(cudnnDataType_t type) {
  return std::map<cudnnDataType_t, DType>{{CUDNN_DATA_HALF, DType::float16},
                                          {CUDNN_DATA_BFLOAT16, DType::bfloat16},
                                          {CUDNN_DATA_FLOAT, DType::float32},
                                          {CUDNN_DATA_DOUBLE, DType::float64}}
      .at(type);
}

/// Steps through the axes from `first` on. Returns false after the last position.
bool advance(Numbers& index, const Numbers& sizes, std::size_t first = 0) {
  for (std::size_t axis = index.size(); axis-- > first; index[axis] = 0) {
    if (++index[axis] < sizes[axis]) return true;
  }
  return false;
}

template <class Visit>
void for_each_index(const Numbers& sizes, const Visit& visit) {
  Numbers index(sizes.size());
  do visit(index);
  while (advance(index, sizes));
}

// The three kinds of convolution number their algorithms alike this far. 1 sums directly, and 4 does not.
constexpr int direct_algorithm = 1;
constexpr int transforming_algorithm = 4;

/// Before the only one that is fit for use, it ranks one with each flaw.
template <class Performance>
cudnnStatus_t rank(const cudnnConvolutionStruct& window, int* count, Performance* ranked) {
  const auto add = [&](int algorithm, cudnnMathType_t math) -> Performance& {
    Performance& next = ranked[(*count)++];
    next.algo = static_cast<decltype(Performance::algo)>(algorithm);
    next.status = CUDNN_STATUS_SUCCESS;
    next.determinism = CUDNN_DETERMINISTIC;
    next.mathType = math;
    return next;
  };
  *count = 0;
  add(0, window.math).determinism = CUDNN_NON_DETERMINISTIC;
  add(0, window.math).status = CUDNN_STATUS_NOT_SUPPORTED;
  add(transforming_algorithm, window.math);
  add(0, CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION);
  if (machine.has_direct_convolutions) add(direct_algorithm, CUDNN_DEFAULT_MATH);
  return CUDNN_STATUS_SUCCESS;
}

struct Argument {
  cudnnTensorStruct tensor;
  const void* address;
};

/// Each of x, w and y is a sum of products of the other two.
cudnnStatus_t convolve(cudnnHandle_t handle, const cudnnConvolutionStruct& window,
                       const std::array<Argument, 3>& all, std::size_t result, const void* alpha_at,
                       const void* beta_at, int algorithm, void* workspace, std::size_t workspace_bytes) {
  const auto& [x, w, y] = all;
  window.require_sizes(w.tensor.sizes, x.tensor.sizes, y.tensor.sizes);
  require(x.tensor.sizes[1] == w.tensor.sizes[1] * window.groups && y.tensor.sizes[1] == w.tensor.sizes[0],
          "the channels agree");
  require(algorithm == direct_algorithm,
          "the algorithm is supported and deterministic, and keeps its digits");
  require(window.math == CUDNN_DEFAULT_MATH || window.math == CUDNN_FMA_MATH,
          "an algorithm is not run on tensor cores unless it was ranked so");
  if (x.tensor.sizes[0] > max_grid_side) return CUDNN_STATUS_NOT_SUPPORTED;
  require(workspace_bytes >= needed_workspace && is_on_device(workspace, workspace_bytes),
          "the workspace is there");
  const std::array arrays{x.tensor.in(x.address), w.tensor.in(w.address), y.tensor.in(y.address)};
  const bool uses_tf32 = x.tensor.dtype == DType::float32 && window.math != CUDNN_FMA_MATH;

  launch(handle->stream, [=, alpha = arrays[0].factor(alpha_at), beta = arrays[0].factor(beta_at)] {
    const Numbers& filter = all[1].tensor.sizes;
    std::vector<double> sums(std::ranges::max(all[result].tensor.strides) *
                             std::int64_t{all[result].tensor.sizes[0]});
    for_each_index(all[2].tensor.sizes, [&](const Numbers& output) {
      window.for_each_tap(
          filter, all[0].tensor.sizes, output, [&](const Numbers& tap, const Numbers& source) {
            std::array at{all[0].tensor.at(source), all[1].tensor.at(tap), all[2].tensor.at(output)};
            const std::int64_t group = output[1] / (filter[0] / window.groups);
            at[0] += (group * filter[1] - output[1]) * all[0].tensor.strides[1];
            at[1] += std::int64_t{output[1]} * all[1].tensor.strides[0];
            const auto read = [&](std::size_t i) {
              return uses_tf32 ? as_tf32(arrays[i][at[i]]) : arrays[i][at[i]];
            };
            for (int channel = 0; channel < filter[1]; ++channel) {
              sums[at[result]] += read((result + 1) % 3) * read((result + 2) % 3);
              at[0] += all[0].tensor.strides[1];
              at[1] += all[1].tensor.strides[1];
            }
          });
    });
    for_each_index(all[result].tensor.sizes, [&](const Numbers& index) {
      const std::int64_t at = all[result].tensor.at(index);
      arrays[result].blend(at, alpha * sums[at], beta);
    });
  });
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

template <class Visit>
void Sliding::for_each_tap(const Numbers& kernel, const Numbers& input, const Numbers& output,
                           const Visit& visit) const {
  Numbers tap(kernel.size());
  Numbers source = output;
  do {
    bool is_inside = true;
    for (std::size_t i = 0; i < pads.size(); ++i) {
      source[2 + i] = output[2 + i] * strides[i] - pads[i] + tap[2 + i] * dilations[i];
      is_inside &= source[2 + i] >= 0 && source[2 + i] < input[2 + i];
    }
    if (is_inside) visit(tap, source);
  } while (advance(tap, kernel, 2));
}

// ---- Descriptors

#define CREATE_AND_DESTROY(Name, Struct)                  \
  cudnnStatus_t cudnnCreate##Name(struct Struct** made) { \
    *made = new struct Struct();                          \
    return CUDNN_STATUS_SUCCESS;                          \
  }                                                       \
  cudnnStatus_t cudnnDestroy##Name(struct Struct* made) { \
    delete made;                                          \
    return CUDNN_STATUS_SUCCESS;                          \
  }

CREATE_AND_DESTROY(, cudnnContext)
CREATE_AND_DESTROY(TensorDescriptor, cudnnTensorStruct)
CREATE_AND_DESTROY(FilterDescriptor, cudnnFilterStruct)
CREATE_AND_DESTROY(ConvolutionDescriptor, cudnnConvolutionStruct)
CREATE_AND_DESTROY(PoolingDescriptor, cudnnPoolingStruct)

const char* cudnnGetErrorString(cudnnStatus_t) { return "an emulated error"; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, int rank,
                                         const int* sizes, const int* strides) {
  *tensor = {dtype_for(type), {sizes, sizes + rank}, {strides, strides + rank}};
  require(rank >= 4 && rank <= CUDNN_DIM_MAX && std::ranges::min(tensor->sizes) > 0 &&
              std::ranges::min(tensor->strides) > 0,
          "a tensor has at least 4 axes, with positive sizes and strides");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int* sizes) {
  const bool is_channels_last = format == CUDNN_TENSOR_NHWC;
  Numbers strides(rank, 1);
  int step = is_channels_last ? sizes[1] : 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (axis != 1 || !is_channels_last) strides[axis] = std::exchange(step, step * sizes[axis]);
  }
  return cudnnSetTensorNdDescriptor(filter, type, rank, sizes, strides.data());
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t window, int rank, const int* pads,
                                              const int* strides, const int* dilations,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t computed) {
  require(mode == CUDNN_CROSS_CORRELATION && size_of(dtype_for(computed)) >= 4,
          "the emulator has this kind of convolution");
  *window = {{{pads, pads + rank}, {strides, strides + rank}, {dilations, dilations + rank}}};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t window, int groups) {
  window->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t window, cudnnMathType_t math) {
  window->math = math;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetPoolingNdDescriptor(cudnnPoolingDescriptor_t window, cudnnPoolingMode_t mode,
                                          cudnnNanPropagation_t, int rank, const int* kernel, const int* pads,
                                          const int* strides) {
  require(mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING ||
              mode == CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
          "cuDNN takes no maximum, since it has other rules for NaN and infinity");
  *window = {{{pads, pads + rank}, {strides, strides + rank}, Numbers(rank, 1)}, mode, {1, 1}};
  window->kernel.insert(window->kernel.end(), kernel, kernel + rank);
  return CUDNN_STATUS_SUCCESS;
}

// ---- Convolution

#define ALGORITHMS(Name, Short, First, Second, Result)                                                     \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                                   \
      cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t window, Result, int, int* count,          \
      cudnnConvolution##Short##AlgoPerf_t* ranked) {                                                       \
    return rank(*window, count, ranked);                                                                   \
  }                                                                                                        \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                                  \
      cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Result, cudnnConvolution##Short##Algo_t, \
      std::size_t* bytes) {                                                                                \
    *bytes = needed_workspace;                                                                             \
    return CUDNN_STATUS_SUCCESS;                                                                           \
  }

ALGORITHMS(Forward, Fwd, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t)
ALGORITHMS(BackwardData, BwdData, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t)
ALGORITHMS(BackwardFilter, BwdFilter, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
           cudnnFilterDescriptor_t)

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x,
                                      const void* x_at, cudnnFilterDescriptor_t w, const void* w_at,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace, std::size_t bytes,
                                      const void* beta, cudnnTensorDescriptor_t y, void* y_at) {
  return convolve(handle, *window, {{{*x, x_at}, {*w, w_at}, {*y, y_at}}}, 2, alpha, beta, algorithm,
                  workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, cudnnFilterDescriptor_t w,
                                           const void* w_at, cudnnTensorDescriptor_t y, const void* y_at,
                                           cudnnConvolutionDescriptor_t window,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           std::size_t bytes, const void* beta, cudnnTensorDescriptor_t x,
                                           void* x_at) {
  return convolve(handle, *window, {{{*x, x_at}, {*w, w_at}, {*y, y_at}}}, 0, alpha, beta, algorithm,
                  workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x, const void* x_at,
                                             cudnnTensorDescriptor_t y, const void* y_at,
                                             cudnnConvolutionDescriptor_t window,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace,
                                             std::size_t bytes, const void* beta, cudnnFilterDescriptor_t w,
                                             void* w_at) {
  return convolve(handle, *window, {{{*x, x_at}, {*w, w_at}, {*y, y_at}}}, 1, alpha, beta, algorithm,
                  workspace, bytes);
}

// ---- Pooling and batch norm

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t pooling,
                                  const void* alpha_at, cudnnTensorDescriptor_t x, const void* x_at,
                                  const void* beta_at, cudnnTensorDescriptor_t y, void* y_at) {
  pooling->require_sizes(pooling->kernel, x->sizes, y->sizes);
  if (x->sizes[0] > max_grid_side) return CUDNN_STATUS_NOT_SUPPORTED;
  const Array input = x->in(x_at);
  launch(handle->stream, [input, output = y->in(y_at), window = *pooling, from = *x, to = *y,
                          alpha = input.factor(alpha_at), beta = input.factor(beta_at)] {
    for_each_index(to.sizes, [&](const Numbers& index) {
      double sum = 0;
      int inside = 0;
      window.for_each_tap(window.kernel, from.sizes, index,
                          [&](const Numbers& /*tap*/, const Numbers& source) {
                            sum += input[from.at(source)];
                            ++inside;
                          });
      int taps = 1;
      for (const int size : window.kernel) taps *= size;
      const int counted = window.mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING ? taps : inside;
      output.blend(to.at(index), alpha * sum / counted, beta);
    });
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void* alpha_at, const void* beta_at,
    cudnnTensorDescriptor_t x, const void* x_at, cudnnTensorDescriptor_t y, void* y_at,
    cudnnTensorDescriptor_t statistics, const void* scale_at, const void* bias_at, const void* mean_at,
    const void* variance_at, double epsilon) {
  require(mode == CUDNN_BATCHNORM_SPATIAL && statistics->sizes == Numbers{1, x->sizes[1], 1, 1} &&
              size_of(statistics->dtype) == std::max<std::int64_t>(size_of(x->dtype), 4),
          "the statistics are per channel, and float for a half type");
  if (x->sizes[0] > max_grid_side) return CUDNN_STATUS_NOT_SUPPORTED;
  const Array input = x->in(x_at);
  launch(handle->stream, [=, output = y->in(y_at), from = *x, to = *y, scale = statistics->in(scale_at),
                          bias = statistics->in(bias_at), mean = statistics->in(mean_at),
                          variance = statistics->in(variance_at), alpha = input.factor(alpha_at),
                          beta = input.factor(beta_at)] {
    for_each_index(from.sizes, [&](const Numbers& index) {
      const int channel = index[1];
      const double normal = (input[from.at(index)] - mean[channel]) / std::sqrt(epsilon + variance[channel]);
      output.blend(to.at(index), alpha * (bias[channel] + scale[channel] * normal), beta);
    });
  });
  return CUDNN_STATUS_SUCCESS;
}
