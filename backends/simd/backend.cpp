#include "engine/graph/backend.hpp"

#include <algorithm>

#include <unistd.h>
#include "simd/isa/microkernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {
namespace {

std::optional<Kernel> prepare(KernelRequest& request) {
  const std::string& op = request.op().name;
  if (request.steps[0].dtype == DType::float32) {
    if (op == "gather") return prepare_gather(request);
    if (op == "lstm" || op == "gru") return prepare_recurrence(request);
  }
  const auto is_supported = [](DType dtype) { return dtype == DType::float32 || dtype == DType::boolean; };
  if (!std::ranges::all_of(request.inputs, is_supported, &Operand::dtype) ||
      !std::ranges::all_of(request.steps, is_supported, &Step::dtype)) {
    return std::nullopt;
  }
  if (request.op().kind == OpKind::elementwise) return prepare_chain(request);
  if (request.outputs.empty() || request.outputs[0].dtype != DType::float32) return std::nullopt;

  static constexpr std::pair<std::string_view, std::optional<Kernel> (*)(KernelRequest&)> table[] = {
      {"matmul", prepare_matmul},
      {"conv", prepare_conv},
      {"max_pool", prepare_pool},
      {"avg_pool", prepare_pool},
      {"softmax", prepare_softmax},
      {"log_softmax", prepare_softmax},
      {"sum", prepare_reduction},
      {"mean", prepare_reduction},
      {"amax", prepare_reduction},
      {"amin", prepare_reduction},
      {"layer_norm", prepare_layer_norm},
      {"sum_of_squares", prepare_sum_of_squares},
      {"expanded_depthwise", prepare_expanded_depthwise},
      {"rms_norm", prepare_rms_norm},
      {"attention", prepare_attention},
      {"copy", prepare_assembly},
      {"concat", prepare_assembly},
      {"pad", prepare_assembly},
      {"interleave", prepare_assembly},
      {"attention_gradient", prepare_attention_gradient},
      {"conv_weight_gradient", prepare_conv_weight_gradient},
      {"max_pool_gradient", prepare_pool_gradient},
      {"avg_pool_gradient", prepare_pool_gradient},
      {"layer_norm_gradient", prepare_layer_norm_gradient},
      {"channel_moments", prepare_channel_moments},
      {"image_moments", prepare_channel_moments},
      {"channel_sums", prepare_channel_sums},
  };
  for (const auto& [name, prepare_op] : table) {
    if (name == op) return prepare_op(request);
  }
  return std::nullopt;
}

}  // namespace

Index second_level_cache_floats() {
  static const Index floats = [] {
    Index bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<Index>(bytes, 256 << 10, 2 << 20) / Index{sizeof(float)};
  }();
  return floats;
}

}  // namespace engine::simd

engine::Backend engine_simd_backend() {
  return {"simd",
          std::string("float32 vector kernels, on Highway's target ") + engine::simd::microkernels().target,
          100, engine::simd::prepare};
}
