#include "engine/graph/backend.hpp"

#include "cuda/kernels.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

struct Family {
  Prepared (*prepare)(KernelRequest&);
  std::vector<op::Id> ops;
  bool takes_empty = false;
  bool takes_groups = false;
};

const std::vector<Family>& families() {
  static const auto* const all = new std::vector<Family>{
      {prepare_assembly, {op::copy, op::concat, op::pad, op::interleave}, true},
      {prepare_unslice, {op::unslice}},
      {prepare_bit_cast, {op::bit_cast}},
      {prepare_arange, {op::arange}},
      {prepare_random, {op::random_uniform, op::random_normal}},
      {prepare_ensure, {op::ensure}},
      {prepare_reduction,
       {op::sum, op::prod, op::mean, op::amax, op::amin, op::argmax, op::argmin, op::sum_of_squares},
       true},
      {prepare_moments, {op::channel_moments, op::image_moments}},
      {prepare_channel_sums, {op::channel_sums}},
      {prepare_softmax, {op::softmax, op::log_softmax}},
      {prepare_rms_norm, {op::rms_norm}},
      {prepare_layer_norm, {op::layer_norm}},
      {prepare_layer_norm_gradient, {op::layer_norm_gradient}},
      {prepare_gather, {op::gather, op::gather_elements, op::gather_nd}},
      {prepare_scatter_add, {op::scatter_add, op::scatter_add_elements, op::scatter_add_nd}},
      {prepare_scatter, {op::scatter}},
      {prepare_pooling,
       {op::max_pool, op::max_pool_gradient, op::max_pool_select, op::avg_pool, op::avg_pool_gradient}},
      {prepare_matmul, {op::matmul}, false, true},
      {prepare_convolution, {op::conv, op::conv_transpose, op::conv_weight_gradient}},
      {prepare_batch_norm, {op::batch_norm}},
      {prepare_collective,
       {op::all_reduce, op::all_gather, op::reduce_scatter, op::all_to_all, op::broadcast}},
      {prepare_begin_sum, {op::begin_sum}, true},
      {prepare_finish_sums, {op::finish_sums}, true},
  };
  return *all;
}

Prepared prepare(KernelRequest& request) {
  if (request.op().kind == OpKind::elementwise) return prepare_chain(request);
  const auto is_empty = [](const Operand& operand) { return operand.count() == 0; };
  const bool has_empty =
      std::ranges::any_of(request.inputs, is_empty) || std::ranges::any_of(request.outputs, is_empty);
  for (const Family& family : families()) {
    if (std::ranges::count(family.ops, request.op().id) == 0) continue;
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
