#include "engine/graph/backend.hpp"

#include "cuda/kernels.hpp"

namespace engine::cuda {
namespace {

struct Family {
  Prepared (*prepare)(KernelRequest&);
  std::vector<std::string_view> ops;
  bool takes_empty = false;
  bool takes_groups = false;
};

const std::vector<Family>& families() {
  static const auto* const all = new std::vector<Family>{
      {prepare_assembly, {"copy", "concat", "pad", "interleave"}, true},
      {prepare_unslice, {"unslice"}},
      {prepare_bit_cast, {"bit_cast"}},
      {prepare_arange, {"arange"}},
      {prepare_random, {"random_uniform", "random_normal"}},
      {prepare_ensure, {"ensure"}},
      {prepare_reduction,
       {"sum", "prod", "mean", "amax", "amin", "argmax", "argmin", "sum_of_squares"},
       true},
      {prepare_moments, {"channel_moments", "image_moments"}},
      {prepare_channel_sums, {"channel_sums"}},
      {prepare_softmax, {"softmax", "log_softmax"}},
      {prepare_rms_norm, {"rms_norm"}},
      {prepare_layer_norm, {"layer_norm"}},
      {prepare_layer_norm_gradient, {"layer_norm_gradient"}},
      {prepare_gather, {"gather", "gather_elements", "gather_nd"}},
      {prepare_scatter_add, {"scatter_add", "scatter_add_elements", "scatter_add_nd"}},
      {prepare_scatter, {"scatter"}},
      {prepare_pooling,
       {"max_pool", "max_pool_gradient", "max_pool_select", "avg_pool", "avg_pool_gradient"}},
      {prepare_matmul, {"matmul"}, false, true},
      {prepare_convolution, {"conv", "conv_transpose", "conv_weight_gradient"}},
      {prepare_batch_norm, {"batch_norm"}},
      {prepare_collective, {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"}},
      {prepare_begin_sum, {"begin_sum"}, true},
      {prepare_finish_sums, {"finish_sums"}, true},
  };
  return *all;
}

Prepared prepare(KernelRequest& request) {
  if (request.op().kind == OpKind::elementwise) return prepare_chain(request);
  const auto is_empty = [](const Operand& operand) { return operand.count() == 0; };
  const bool has_empty =
      std::ranges::any_of(request.inputs, is_empty) || std::ranges::any_of(request.outputs, is_empty);
  for (const Family& family : families()) {
    if (std::ranges::count(family.ops, request.op().name) == 0) continue;
    if ((has_empty && !family.takes_empty) || (request.steps.size() > 1 && !family.takes_groups)) break;
    return family.prepare(request);
  }
  return std::nullopt;
}

}  // namespace
}  // namespace engine::cuda

engine::Backend engine_cuda_backend() {
  return {.name = "cuda",
          .description = "NVIDIA GPUs, with cuBLASLt, cuDNN, NCCL and kernels that NVRTC compiles",
          .open_device = engine::cuda::Gpu::open,
          .prepare_on_device = engine::cuda::prepare};
}
