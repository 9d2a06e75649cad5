#include "engine/graph/backend.hpp"

#include <fmt/core.h>

#include "core/strides.hpp"
#include "engine/graph/op.hpp"
#include "onednn/kernels.hpp"
#include "onednn/threads.hpp"

namespace engine::onednn {

using namespace detail;

namespace {

/// Without the instructions, oneDNN emulates them more slowly than it computes float32.
bool has_bfloat16() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

/// The simd backend takes the parts of what it declines in float32, except windows over three axes. And a
/// call of oneDNN costs as much as a small operator on a plain loop.
bool is_gain_beside_simd(const KernelRequest& request) {
  constexpr std::int64_t least_elements = 1024;
  const Operand& x = request.inputs[0];
  const bool has_window = request.steps[0].attributes.has(attr::strides);
  return std::max(x.count(), request.outputs[0].count()) >= least_elements &&
         (x.dtype == DType::bfloat16 || (has_window && x.sizes.size() == 5));
}

std::optional<Kernel> prepare_primitives(KernelRequest& request) {
  static constexpr std::pair<op::Id, void (*)(Recipe&)> table[] = {
      {op::matmul, add_matmul},
      {op::conv, add_conv},
      {op::conv_transpose, add_conv_transpose},
      {op::conv_weight_gradient, add_conv_weight_gradient},
      {op::max_pool, add_pool},
      {op::avg_pool, add_pool},
      {op::max_pool_gradient, add_pool_gradient},
      {op::avg_pool_gradient, add_pool_gradient},

      {op::layer_norm, add_layer_norm},
      {op::layer_norm_gradient, add_layer_norm_gradient},
      {op::batch_norm, add_batch_norm},
      {op::channel_moments, add_channel_moments},
      {op::channel_sums, add_channel_sums},
  };
  const auto* entry = std::ranges::find(table, request.op().id, [](const auto& row) { return row.first; });
  const bool is_beside_simd = std::ranges::count(request.backends, "simd", &Backend::name) > 0;
  if (entry == std::end(table) || (is_beside_simd && !is_gain_beside_simd(request))) return std::nullopt;
  const DType dtype = request.inputs[0].dtype;
  if (dtype != DType::float32 && (dtype != DType::bfloat16 || !has_bfloat16())) return std::nullopt;
  try {
    const ThreadCount count(request.threads);
    Recipe recipe(request);
    entry->second(recipe);
    return recipe.kernel();
  } catch (const Declined&) {
    return std::nullopt;
  } catch (const dnnl::error&) {
    return std::nullopt;  // its way to refuse a rank or a window
  }
}

std::optional<Kernel> prepare(KernelRequest& request) { return for_any_caller(request, prepare_primitives); }

}  // namespace
}  // namespace engine::onednn

engine::Backend engine_onednn_backend() {
  const dnnl::version_t& version = *dnnl::version();
  return {"onednn",
          fmt::format("oneDNN {}.{}, in float32{}", version.major, version.minor,
                      engine::onednn::has_bfloat16() ? " and bfloat16" : ""),
          50, engine::onednn::prepare};
}
