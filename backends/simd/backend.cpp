#include "engine/graph/backend.hpp"

#include <algorithm>

#include "core/tensor_detail.hpp"
#include "ops/layout.hpp"
#include "platform/memory.hpp"
#include "simd/fusions.hpp"
#include "simd/isa/integer_kernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

std::optional<Kernel> prepare(KernelRequest& request);

/// The loops that go along an axis are vectorised for float32, but would convert half floats one by one.
std::optional<Kernel> prepare_or_use_reference(KernelRequest& request) {
  const op::Id id = request.op().id;
  const bool goes_along_axis = id == op::argmax || id == op::argmin || id == op::cumsum || id == op::prod;
  std::optional<Kernel> kernel = prepare(request);
  return !kernel && goes_along_axis ? request.op().reference(request) : kernel;
}

std::optional<Kernel> prepare_bounded(KernelRequest& request) {
  if (request.op().kind == OpKind::elementwise) return prepare_chain(request);
  if (request.steps[0].dtype != DType::float32 || request.outputs[0].dtype != DType::float32)
    return std::nullopt;
  if (request.op().id == op::sum) return prepare_bounded_sum(request);
  if (request.op().kind != OpKind::contraction || !has_bounds_of_product(request)) return std::nullopt;
  return request.op().id == op::matmul ? prepare_matmul(request) : prepare_compact(request);
}

std::optional<Kernel> prepare(KernelRequest& request) {
  const op::Id id = request.op().id;
  if (id == op::dispatch_rows || id == op::collect_rows) return prepare_routing(request);
  if (request.has_bounded_sizes() && id != op::attention) return prepare_bounded(request);
  if (request.op().kind == OpKind::elementwise) return prepare_elementwise(request);
  if (request.outputs.empty()) return std::nullopt;
  if (id == op::copy || id == op::concat || id == op::pad || id == op::interleave)
    return assembly_kernel(request, microkernels().copy_tile);
  const DType dtype = request.steps[0].dtype;
  for (const Op* with_integers :
       {&look_up_op(), &mean_of_levels_op(), &bidirectional_op(), &sparse_gradient_op()}) {
    if (&request.op() == with_integers) return prepare_fusion(request);
  }
  if (id == op::integer_matmul) return prepare_integer_matmul(request);
  if (id == op::integer_conv) return prepare_integer_conv(request);
  if (id == op::max_pool && is_bytes(dtype)) return prepare_integer_max_pool(request);
  if (id == op::matmul && dtype != DType::float32 && size_of(dtype) >= 4) return prepare_wide_matmul(request);
  const bool reads_halves =
      is_half(dtype) || ((id == op::argmax || id == op::argmin) && is_half(request.inputs[0].dtype));
  if (reads_halves && !op::is_control(id) && request.op().precision != Precision::unchanged &&
      !request.has_bounded_sizes())
    return prepare_in_float32(request, prepare_or_use_reference);
  if (std::optional<Kernel> kernel = prepare_line_loop(request)) return kernel;
  if (dtype != DType::float32 || request.outputs[0].dtype != DType::float32) return std::nullopt;
  if (id == op::attention) return prepare_attention(request);
  if (id == op::weighted_gather) return prepare_weighted_gather(request);
  if (id == op::lstm || id == op::gru || &request.op() == &recurrence_with_gates_op())
    return prepare_recurrence(request);
  if (id == op::lstm_gradient || id == op::gru_gradient) return prepare_recurrence_gradient(request);
  if (std::optional<Kernel> kernel = prepare_compact(request)) return kernel;
  const auto is_supported = [&](std::size_t input) {
    return request.inputs[input].dtype == DType::float32 || request.inputs[input].dtype == DType::boolean;
  };
  if (!std::ranges::all_of(request.steps[0].inputs, is_supported)) return std::nullopt;

  static constexpr std::pair<op::Id, Prepare> table[] = {
      {op::matmul, prepare_matmul},
      {op::conv, prepare_conv},
      {op::max_pool, prepare_pool},
      {op::avg_pool, prepare_pool},
      {op::softmax, prepare_softmax},
      {op::log_softmax, prepare_softmax},
      {op::sum, prepare_reduction},
      {op::mean, prepare_reduction},
      {op::amax, prepare_reduction},
      {op::amin, prepare_reduction},
      {op::layer_norm, prepare_layer_norm},
      {op::sum_of_squares, prepare_sum_of_squares},
      {op::rms_norm, prepare_rms_norm},
      {op::rotary, prepare_rotary},
      {op::dynamic_quantization, prepare_dynamic_quantization},
      {op::attention_gradient, prepare_attention_gradient},
      {op::conv_weight_gradient, prepare_conv_weight_gradient},
      {op::max_pool_gradient, prepare_pool_gradient},
      {op::avg_pool_gradient, prepare_pool_gradient},
      {op::layer_norm_gradient, prepare_layer_norm_gradient},
      {op::channel_moments, prepare_channel_moments},
      {op::image_moments, prepare_image_moments},
      {op::channel_sums, prepare_channel_sums},
  };
  for (const auto& [taken, prepare_op] : table) {
    if (taken == id) return prepare_op(request);
  }
  return prepare_fusion(request);
}

Decomposition prefers_parts(const Op& op, const OpCall& call) {
  return op.id == op::softmax || op.id == op::log_softmax ? softmax_parts(op, call) : window_parts(op, call);
}

}  // namespace

Index second_level_cache_floats() {
  static const Index floats =
      std::clamp<Index>(detail::second_level_cache_bytes(), 256 << 10, 2 << 20) / Index{sizeof(float)};
  return floats;
}

}  // namespace engine::simd

engine::Backend engine_simd_backend() {
  return {.name = "simd",
          .description = std::string("vector kernels, on Highway's target ") +
                         engine::simd::microkernels().target + ", with integer products in " +
                         engine::simd::integer_kernels().name,
          .priority = 100,
          .prepare = engine::simd::prepare,
          .takes_several_outputs = true,
          .takes_bounded_sizes = true,
          .fuse = engine::simd::fuse,
          .prefers_parts = engine::simd::prefers_parts};
}
