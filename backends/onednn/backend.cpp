#include "engine/graph/backend.hpp"

#include <fmt/core.h>

#include "core/strides.hpp"
#include "engine/graph/op.hpp"
#include "onednn/kernels.hpp"
#include "onednn/threads.hpp"

namespace engine::onednn {

using namespace detail;

namespace {

bool has_instructions(dnnl::cpu_isa isa) {
  const auto needed = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

/// Without the instructions, oneDNN emulates them more slowly than it computes float32.
bool has_bfloat16() { return has_instructions(dnnl::cpu_isa::avx512_core_bf16); }

bool multiplies_levels(const KernelRequest& request) {
  return request.op().id == op::integer_matmul || request.op().id == op::integer_conv;
}

/// Whether each result sums enough products, and there are enough rows, to repay converting the operands.
bool is_large_product(const KernelRequest& request) {
  const std::int64_t least_depth = multiplies_levels(request) ? 256 : 64;  // its requantisation is slow
  constexpr std::int64_t least_rows = 16;
  const op::Id id = request.op().id;
  const bool is_conv = id == op::conv || id == op::integer_conv;
  if (!is_conv && id != op::matmul && id != op::integer_matmul) return false;
  const Operand& weight = request.inputs[1];
  const std::int64_t columns = is_conv ? weight.sizes[0] : weight.sizes.back();
  const std::int64_t depth = is_conv ? weight.count() / columns : request.inputs[0].sizes.back();
  return depth >= least_depth && request.outputs[0].count() >= least_rows * columns;
}

/// A call of oneDNN costs as much as a small operator on a plain loop.
bool repays_a_call(const KernelRequest& request) {
  constexpr std::int64_t least_elements = 1024;
  return !request.inputs.empty() && !request.outputs.empty() &&
         std::max(request.inputs[0].count(), request.outputs[0].count()) >= least_elements;
}

/// What it has faster instructions for than the simd backend has.
bool is_faster_than_simd(const KernelRequest& request) {
  if (!repays_a_call(request)) return false;
  if (multiplies_levels(request))
    return has_instructions(dnnl::cpu_isa::avx512_core_amx) && is_large_product(request);
  const DType dtype = request.inputs[0].dtype;
  if (dtype == DType::bfloat16) return request.op().kind == OpKind::contraction && has_bfloat16();
  return dtype == DType::float32 && request.precision == DType::bfloat16 && has_bfloat16() &&
         is_large_product(request);
}

/// The simd backend takes the parts of what it declines in float32, except windows over three axes.
bool is_gain_beside_simd(const KernelRequest& request) {
  const Operand& x = request.inputs[0];
  const bool has_window = request.steps[0].attributes.has(attr::strides);
  return repays_a_call(request) &&
         (x.dtype == DType::bfloat16 || is_faster_than_simd(request) || (has_window && x.sizes.size() == 5));
}

std::optional<Kernel> prepare_primitives(KernelRequest& request) {
  static constexpr std::pair<op::Id, void (*)(Recipe&)> table[] = {
      {op::matmul, add_matmul},
      {op::integer_matmul, add_matmul},
      {op::integer_conv, add_conv},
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
  const auto entry = std::ranges::find(table, request.op().id, [](const auto& row) { return row.first; });
  const bool is_beside_simd = std::ranges::count(request.backends, "simd", &Backend::name) > 0;
  if (entry == std::end(table) || (is_beside_simd && !is_gain_beside_simd(request))) return std::nullopt;
  const DType dtype = request.inputs[0].dtype;
  // Without VNNI its sums of bytes saturate.
  const bool is_supported = multiplies_levels(request)
                                ? has_instructions(dnnl::cpu_isa::avx512_core_vnni)
                                : dtype == DType::float32 || (dtype == DType::bfloat16 && has_bfloat16());
  if (!is_supported) return std::nullopt;
  try {
    const ThreadCount count(request.threads);
    Recipe recipe(request, dtype == DType::float32 && is_faster_than_simd(request) ? DType::bfloat16 : dtype);
    entry->second(recipe);
    if (is_beside_simd && multiplies_levels(request) && !recipe.uses_amx()) return std::nullopt;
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
  return {.name = "onednn",
          .description = fmt::format("oneDNN {}.{}, in float32{}", version.major, version.minor,
                                     engine::onednn::has_bfloat16() ? " and bfloat16" : ""),
          .priority = 50,
          .prepare = engine::onednn::prepare,
          .goes_first = engine::onednn::is_faster_than_simd,
          .prefers_bfloat16 = engine::onednn::has_bfloat16()};
}
