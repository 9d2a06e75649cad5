#include <cmath>

#include <bit>
#include <cstring>
#include "core/strides.hpp"
#include "engine/core/parallel.hpp"
#include "onednn/kernels.hpp"

namespace engine::onednn {

using namespace detail;

namespace {

float number_at(const KernelRequest& request, std::size_t input) {
  if (input >= request.inputs.size() || !request.inputs[input].constant.defined() ||
      request.inputs[input].count() != 1)
    throw Declined();
  const auto number = request.inputs[input].constant.item<float>();
  if (std::isnan(number)) throw Declined();
  return number;
}

/// The bounds are numbers of the output's dtype.
template <class Bits>
std::function<void(const KernelArgs&)> clamping(const KernelRequest& request, float low, float high) {
  const std::int64_t count = request.outputs[0].count();
  return [=, threads = request.threads](const KernelArgs& args) {
    void* output = args.outputs[0];
    // On OpenMP's threads, which are awake and have the values in their caches.
#pragma omp parallel for simd num_threads(threads_for(count, threads))
    for (std::int64_t i = 0; i < count; ++i) {
      const float clamped = std::min(std::max(load_float<Bits>(output, i), low), high);
      const Bits bits = std::bit_cast<std::uint32_t>(clamped) >> (32 - 8 * sizeof(Bits));
      std::memcpy(static_cast<Bits*>(output) + i, &bits, sizeof bits);
    }
  };
}

/// oneDNN's own relu and clip turn NaN into a bound.
bool add_clamp(Recipe& recipe, const Step& step) {
  const KernelRequest& request = recipe.request();
  const op::Id id = step.op->id;
  if (id != op::relu && id != op::relu6 && id != op::clamp) return false;
  const float low = id == op::clamp ? number_at(request, step.inputs[1]) : 0;
  const float high = id == op::clamp ? number_at(request, step.inputs[2]) : id == op::relu6 ? 6 : INFINITY;
  recipe.finish_with(
      (step.dtype == DType::float32 ? clamping<std::uint32_t> : clamping<std::uint16_t>)(request, low, high));
  return true;
}

}  // namespace

PostOps::PostOps(Recipe& recipe, std::size_t bias_axis) {
  using enum dnnl::algorithm;
  static const std::map<op::Id, dnnl::algorithm> activations{{op::gelu, eltwise_gelu_erf},
                                                             {op::gelu_tanh, eltwise_gelu_tanh},
                                                             {op::leaky_relu, eltwise_relu},
                                                             {op::silu, eltwise_swish}};
  KernelRequest& request = recipe.request();
  const Operand& output = request.outputs[0];
  dnnl::post_ops steps;
  for (std::size_t i = 1; i < request.steps.size(); ++i) {
    const Step& step = request.steps[i];
    const op::Id id = step.op->id;
    const std::size_t sums = request.inputs.size() + i - 1;
    if (step.dtype != output.dtype || std::ranges::count(step.inputs, sums) != 1) throw Declined();
    if (i == 1 && id == op::cast && request.op().id == op::integer_matmul) continue;
    if (id != op::add && id != op::mul) {
      if (i + 1 == request.steps.size() && add_clamp(recipe, step)) break;
      const float alpha = id == op::leaky_relu ? number_at(request, step.inputs[1]) : 1;
      if (!activations.contains(id) || alpha == 0) throw Declined();
      append_activation(steps, activations.at(id), alpha);
      continue;
    }

    const std::size_t other = step.inputs[step.inputs[0] == sums ? 1 : 0];
    if (other >= request.inputs.size()) throw Declined();
    Operand& operand = request.inputs[other];
    Ints sizes = operand.sizes;
    while (sizes.size() < output.sizes.size()) sizes.insert(0, 1);
    operand.require_contiguous();
    if (i == 1 && id == op::add && operand.count() == sizes[bias_axis] &&
        operand.count() == output.sizes[bias_axis]) {
      bias = other;
      continue;
    }
    // Other ways to broadcast have no fast code in most of its kernels.
    if (operand.sizes == output.sizes) {
      operand.strides = output.strides;
    } else if (operand.count() != sizes[bias_axis] && operand.count() != 1) {
      throw Declined();
    }
    const Layout layout = layout_of(
        operand.dtype, sizes, operand.sizes == output.sizes ? output.strides : contiguous_strides(sizes));
    arguments.emplace_back(DNNL_ARG_ATTR_MULTIPLE_POST_OP(steps.len()) | DNNL_ARG_SRC_1,
                           Buffer{layout, Buffer::Kind::input, other});
    steps.append_binary(id == op::add ? binary_add : binary_mul, layout);
  }
  attributes.set_post_ops(steps);
}

}  // namespace engine::onednn
