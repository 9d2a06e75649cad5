#include <cmath>

#include <bit>
#include <cstring>
#include "core/strides.hpp"
#include "engine/core/parallel.hpp"
#include "onednn/kernels.hpp"
#include "ops/quantization.hpp"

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

using enum dnnl::algorithm;

/// Follows a product's sums through the steps of its group.
class StepTranslator {
 public:
  StepTranslator(Recipe& recipe, PostOps& post, std::size_t bias_axis)
      : recipe_(recipe), request_(recipe.request()), post_(post), bias_axis_(bias_axis) {}

  dnnl::post_ops translate() {
    std::size_t sums = request_.inputs.size();
    for (std::size_t i = 1; i < request_.steps.size(); ++i) {
      const Step& step = request_.steps[i];
      const auto uses = std::ranges::count(step.inputs, sums);
      if (uses == 0 && step.op->id == op::dequantize) continue;  // a residual, which its sum takes
      if (uses != 1) throw Declined();
      translate(step, sums, sums == request_.inputs.size(), i + 1 == request_.steps.size());
      sums = request_.inputs.size() + i;
    }
    if (sums + 1 != request_.inputs.size() + request_.steps.size()) throw Declined();
    return steps_;
  }

 private:
  void translate(const Step& step, std::size_t sums, bool is_first, bool is_last) {
    static const std::map<op::Id, dnnl::algorithm> activations{{op::gelu, eltwise_gelu_erf},
                                                               {op::gelu_tanh, eltwise_gelu_tanh},
                                                               {op::leaky_relu, eltwise_relu},
                                                               {op::silu, eltwise_swish}};
    const op::Id id = step.op->id;
    const bool has_levels = is_integer(request_.inputs[0].dtype);
    const DType output = request_.outputs[0].dtype;
    if (id != op::add && id != op::mul && step.inputs[0] != sums) throw Declined();
    if (has_levels && id == op::quantize) return quantize(step, is_last);
    if (has_levels && id == op::dequantize) return dequantize(step);
    if (step.dtype != (has_levels ? DType::float32 : output)) throw Declined();
    if (has_levels && is_first && id == op::cast) return;
    if (id == op::add || id == op::mul)
      return combine(id, step.inputs[step.inputs[0] == sums ? 1 : 0], is_first);
    if (id == op::relu || id == op::relu6 || id == op::clamp) return clamp(step, is_last);
    const float alpha = id == op::leaky_relu ? number_at(request_, step.inputs[1]) : 1;
    if (!activations.contains(id) || alpha == 0 || (id == op::leaky_relu && std::exchange(has_slope_, true)))
      throw Declined();
    append_activation(steps_, activations.at(id), alpha);
  }

  /// oneDNN's own clip turns NaN into a bound, which only levels can bear.
  void clamp(const Step& step, bool is_last) {
    const op::Id id = step.op->id;
    const float low = id == op::clamp ? number_at(request_, step.inputs[1]) : 0;
    const float high = id == op::clamp ? number_at(request_, step.inputs[2]) : id == op::relu6 ? 6 : INFINITY;
    if (is_integer(request_.outputs[0].dtype)) return limit(low, high);
    if (!is_last) throw Declined();
    recipe_.finish_with((step.dtype == DType::float32 ? clamping<std::uint32_t>
                                                      : clamping<std::uint16_t>)(request_, low, high));
  }

  float scale_of(const Step& step) const {
    const float scale = number_at(request_, step.inputs[1]);
    if (!std::isnormal(scale) || request_.inputs[step.inputs[1]].dtype != DType::float32) throw Declined();
    return scale;
  }

  void append(dnnl::algorithm kind, const Buffer& operand) {
    post_.arguments.emplace_back(DNNL_ARG_ATTR_MULTIPLE_POST_OP(steps_.len()) | DNNL_ARG_SRC_1, operand);
    steps_.append_binary(kind, operand.layout);
  }

  /// Not as an activation: version 2.6 gives all those of one kind the first one's numbers.
  void apply(dnnl::algorithm kind, float number) {
    const Ints ones(request_.outputs[0].sizes.size(), 1);
    if (kind != binary_add || number != 0)
      append(kind,
             {layout_of(DType::float32, ones, ones), Buffer::Kind::constant, 0, Tensor::scalar(number)});
  }

  void limit(float low, float high) {
    if (low > -INFINITY) apply(binary_max, low);
    if (high < INFINITY) apply(binary_min, high);
  }

  void quantize(const Step& step, bool is_last) {
    const LevelRange range(request_.inputs[step.inputs[2]].dtype);
    apply(binary_mul, 1 / scale_of(step));
    append_activation(steps_, eltwise_round, 0);
    apply(binary_add, number_at(request_, step.inputs[2]));
    if (!is_last)
      limit(static_cast<float>(range.least), static_cast<float>(range.most));  // the store saturates
  }

  void dequantize(const Step& step) {
    apply(binary_add, -number_at(request_, step.inputs[2]));
    apply(binary_mul, scale_of(step));
  }

  void combine(op::Id id, std::size_t other, bool is_first) {
    if (other < request_.inputs.size()) return combine_with_input(id, other, is_first);
    // Levels are added as they are, so the sums are brought to their scale and back.
    const Step& residual = request_.steps[other - request_.inputs.size()];
    if (id != op::add || residual.op->id != op::dequantize || residual.inputs[0] >= request_.inputs.size())
      throw Declined();
    apply(binary_mul, 1 / scale_of(residual));
    combine_with_input(id, residual.inputs[0], false);
    dequantize(residual);
  }

  void combine_with_input(op::Id id, std::size_t input, bool is_first) {
    const Operand& output = request_.outputs[0];
    Operand& operand = request_.inputs[input];
    Ints sizes = operand.sizes;
    while (sizes.size() < output.sizes.size()) sizes.insert(0, 1);
    operand.require_contiguous();
    if (is_first && id == op::add && operand.count() == sizes[bias_axis_] &&
        operand.count() == output.sizes[bias_axis_]) {
      post_.bias = input;
      return;
    }
    // Other ways to broadcast have no fast code in most of its kernels.
    if (operand.sizes == output.sizes) {
      operand.strides = output.strides;
    } else if (operand.count() != sizes[bias_axis_] && operand.count() != 1) {
      throw Declined();
    }
    const Layout layout = layout_of(
        operand.dtype, sizes, operand.sizes == output.sizes ? output.strides : contiguous_strides(sizes));
    append(id == op::add ? binary_add : binary_mul, {layout, Buffer::Kind::input, input});
  }

  Recipe& recipe_;
  KernelRequest& request_;
  PostOps& post_;
  std::size_t bias_axis_;
  dnnl::post_ops steps_;
  bool has_slope_ = false;
};

}  // namespace

PostOps::PostOps(Recipe& recipe, std::size_t bias_axis) {
  attributes.set_post_ops(StepTranslator(recipe, *this, bias_axis).translate());
}

}  // namespace engine::onednn
