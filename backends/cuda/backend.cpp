#include "engine/graph/backend.hpp"

#include "cuda/kernels.hpp"
#include "passes/compact_weights.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// What a family is offered besides single calls on ordinary operands.
enum Takes : std::uint8_t { empty = 1, groups = 2, bounded = 4 };

struct Family {
  Prepared (*prepare)(KernelRequest&);
  std::vector<op::Id> ops;
  unsigned takes = 0;
};

const std::vector<Family>& families() {
  static const auto* const all = new std::vector<Family>{
      {prepare_assembly, {op::copy, op::concat, op::pad, op::interleave}, empty},
      {prepare_unslice, {op::unslice}},
      {prepare_bit_cast, {op::bit_cast}},
      {prepare_unpack, {op::unpack}},
      {prepare_arange, {op::arange}},
      {prepare_random, {op::random_uniform, op::random_normal}},
      {prepare_ensure, {op::ensure}},
      {prepare_reduction,
       {op::sum, op::prod, op::mean, op::amax, op::amin, op::argmax, op::argmin, op::sum_of_squares},
       empty | bounded},
      {prepare_moments, {op::channel_moments, op::image_moments}},
      {prepare_channel_sums, {op::channel_sums}},
      {prepare_softmax, {op::softmax, op::log_softmax}, bounded},
      {prepare_rms_norm, {op::rms_norm}, bounded},
      {prepare_layer_norm, {op::layer_norm}, bounded},
      {prepare_layer_norm_gradient, {op::layer_norm_gradient}, bounded},
      {prepare_gather, {op::gather, op::gather_elements, op::gather_nd}},
      {prepare_scatter_add, {op::scatter_add, op::scatter_add_elements, op::scatter_add_nd}},
      {prepare_scatter, {op::scatter}},
      {prepare_dispatch_rows, {op::dispatch_rows}, bounded},
      {prepare_collect_rows, {op::collect_rows}, bounded},
      {prepare_top_indices, {op::top_indices}},
      {prepare_pooling,
       {op::max_pool, op::max_pool_gradient, op::max_pool_select, op::avg_pool, op::avg_pool_gradient}},
      {prepare_matmul, {op::matmul}, groups},
      {prepare_own_product, {op::matmul, op::hosts}, bounded},
      {prepare_attention, {op::attention}, bounded},
      {prepare_convolution, {op::conv, op::conv_transpose, op::conv_weight_gradient}},
      {prepare_batch_norm, {op::batch_norm}},
      {prepare_collective,
       {op::all_reduce, op::all_gather, op::reduce_scatter, op::all_to_all, op::broadcast}},
      {prepare_begin_sum, {op::begin_sum}, empty},
      {prepare_finish_sums, {op::finish_sums}, empty},
  };
  return *all;
}

Prepared prepare(KernelRequest& request) {
  const auto has_operand = [&](const auto& fits) {
    return std::ranges::any_of(request.inputs, fits) || std::ranges::any_of(request.outputs, fits);
  };
  if (has_operand([](const Operand& operand) { return operand.bounded.size() > 1; })) return std::nullopt;
  if (request.op().kind == OpKind::elementwise) return prepare_chain(request);
  const unsigned needs =
      (has_operand([](const Operand& operand) { return operand.count() == 0; }) ? empty : 0) |
      (request.steps.size() > 1 ? groups : 0) | (request.has_bounded_sizes() ? bounded : 0);
  for (const Family& family : families()) {
    if (std::ranges::count(family.ops, request.op().id) > 0 && (needs & ~family.takes) == 0)
      return family.prepare(request);
  }
  return std::nullopt;
}

void fuse(Ir& graph) {
  const auto read_weight = [](Rewriter& rewriter, Node& node) {
    return node.is(op::matmul) &&
           (read_half_weight(rewriter, node) || read_quantized_weight(rewriter, node, false));
  };
  if (has_operator(graph, op::dequantize) || has_operator(graph, op::cast))
    rewrite(graph, {read_weight, read_half_cache});
}

}  // namespace
}  // namespace engine::cuda

engine::Backend engine_cuda_backend() {
  return {.name = "cuda",
          .description = "NVIDIA GPUs, with cuBLASLt, cuDNN, NCCL and kernels that NVRTC compiles",
          .takes_several_outputs = true,
          .takes_bounded_sizes = true,
          .fuse = engine::cuda::fuse,
          .open_device = engine::cuda::Gpu::open,
          .prepare_on_device = engine::cuda::prepare};
}
