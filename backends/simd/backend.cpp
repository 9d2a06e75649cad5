#include "engine/graph/backend.hpp"

#include <algorithm>

#include "platform/memory.hpp"
#include "simd/fusions.hpp"
#include "simd/isa/microkernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

std::optional<Kernel> prepare(KernelRequest& request) {
  const op::Id id = request.op().id;
  if (request.has_bounded_sizes() && id != op::attention) return std::nullopt;
  if (request.steps[0].dtype == DType::float32) {
    if (id == op::gather) return prepare_gather(request);
    if (id == op::lstm || id == op::gru) return prepare_recurrence(request);
  }
  const auto is_supported = [](DType dtype) { return dtype == DType::float32 || dtype == DType::boolean; };
  if (!std::ranges::all_of(request.inputs, is_supported, &Operand::dtype) ||
      !std::ranges::all_of(request.steps, is_supported, &Step::dtype)) {
    return std::nullopt;
  }
  if (request.op().kind == OpKind::elementwise) return prepare_chain(request);
  if (request.outputs.empty() || request.outputs[0].dtype != DType::float32) return std::nullopt;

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
      {op::attention, prepare_attention},
      {op::copy, prepare_assembly},
      {op::concat, prepare_assembly},
      {op::pad, prepare_assembly},
      {op::interleave, prepare_assembly},
      {op::attention_gradient, prepare_attention_gradient},
      {op::conv_weight_gradient, prepare_conv_weight_gradient},
      {op::max_pool_gradient, prepare_pool_gradient},
      {op::avg_pool_gradient, prepare_pool_gradient},
      {op::layer_norm_gradient, prepare_layer_norm_gradient},
      {op::channel_moments, prepare_channel_moments},
      {op::image_moments, prepare_channel_moments},
      {op::channel_sums, prepare_channel_sums},
  };
  for (const auto& [taken, prepare_op] : table) {
    if (taken == id) return prepare_op(request);
  }
  return prepare_fusion(request);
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
          .description = std::string("float32 vector kernels, on Highway's target ") +
                         engine::simd::microkernels().target,
          .priority = 100,
          .prepare = engine::simd::prepare,
          .takes_several_outputs = true,
          .takes_bounded_sizes = true,
          .fuse = engine::simd::fuse};
}
