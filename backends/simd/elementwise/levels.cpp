// Sums, products and means of 8-bit levels that no integer product has taken into its epilogue.
#include <cmath>

#include "engine/ops/elementwise.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/quantization.hpp"
#include "simd/fusions.hpp"
#include "simd/gemm/epilogue.hpp"
#include "simd/isa/low_precision.hpp"
#include "simd/isa/wide_kernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

/// Takes the steps dequantize, dequantize, add or mul, and quantize. With its scales folded into one formula,
/// the result may differ by one level from theirs where it lies halfway between two.
std::optional<Kernel> prepare_combined_levels(KernelRequest& request) {
  const std::vector<Step>& steps = request.steps;
  const std::size_t first = request.inputs.size();  // the first step's result
  if (steps.size() != 4 || request.outputs.size() != 1 || steps[0].op->id != op::dequantize ||
      steps[1].op->id != op::dequantize || (steps[2].op->id != op::add && steps[2].op->id != op::mul) ||
      steps[3].op->id != op::quantize || steps[2].dtype != DType::float32 ||
      !std::ranges::is_permutation(steps[2].inputs, std::array{first, first + 1}) ||
      steps[3].inputs[0] != first + 2 || steps[1].inputs[0] >= first)
    return std::nullopt;
  const std::array operands{steps[0].inputs[0], steps[1].inputs[0]};
  Operand& output = request.outputs[0];
  for (const std::size_t operand : operands) {
    const Operand& levels = request.inputs[operand];
    if (!is_bytes(levels.dtype) || levels.dtype != output.dtype || levels.sizes != output.sizes)
      return std::nullopt;
  }

  const auto scale = [&](std::size_t step) { return constant_number(request, steps[step].inputs[1]); };
  const auto zero_point = [&](std::size_t step) { return constant_number(request, steps[step].inputs[2]); };
  const bool adds = steps[2].op->id == op::add;
  const LevelCombination plan{.is_signed = output.dtype == DType::int8,
                              .zero_points = {zero_point(0), zero_point(1), zero_point(3)},
                              .of_a = adds ? scale(0) / scale(3) : 0,
                              .of_b = adds ? scale(1) / scale(3) : 0,
                              .of_product = adds ? 0 : scale(0) * scale(1) / scale(3)};
  // This also turns away what is no constant, and so NaN.
  if (!(std::abs(plan.of_a) + std::abs(plan.of_b) + std::abs(plan.of_product) < 1e20F) ||
      std::isnan(zero_point(0) + zero_point(1) + zero_point(3)))
    return std::nullopt;

  const Ints order = memory_order(request.inputs[operands[0]].strides);
  for (const std::size_t operand : operands) request.inputs[operand].require_order(order);
  output.require_order(order);
  const auto run = [=, count = output.count(), threads = threads_for(output.count(), request.threads),
                    combine = low_precision_kernels().combine_levels](const KernelArgs& args) {
    parallel_ranges(threads, count, [&](Index begin, Index end) {
      combine(plan, args.input<std::uint8_t>(operands[0]) + begin,
              args.input<std::uint8_t>(operands[1]) + begin, args.output<std::uint8_t>() + begin,
              end - begin);
    });
  };
  return Kernel{run, 0, true};
}

const Op& mean_of_levels_op() {
  static const Op* const fused =
      new Op{.name = "mean_of_levels",
             .attributes = builtin(op::mean).attributes,
             .kind = OpKind::reduction,
             .dtypes = [](const OpCall&) { return DTypes{DType::float32}; },
             .shapes = builtin(op::mean).shapes,
             .decompose =
                 [](const Tensors& x, const Attributes& attributes) {
                   return Tensors{apply_one(builtin(op::mean), {cast(x[0], DType::float32)}, attributes)};
                 }};
  return *fused;
}

bool average_before_dequantizing(Rewriter& rewriter, Node& node) {
  const Node* source = node.is(op::mean) ? rewriter.producer(node.inputs[0], op::dequantize) : nullptr;
  if (source == nullptr || rewriter.uses(node.inputs[0]) != 1) return false;
  const Tensors given = rewriter.tensors(source->inputs);
  const auto is_scalar = [](const Tensor& x) { return x.shape().has_rank() && x.shape().empty(); };
  if (!is_bytes(given[0].dtype()) || given[1].dtype() != DType::float32 || !is_scalar(given[1]) ||
      !is_scalar(given[2]))
    return false;
  const Tensor level = apply_one(mean_of_levels_op(), {given[0]}, node.attributes);
  return rewriter.replace(node, (level - cast(given[2], DType::float32)) * given[1]);
}

std::optional<Kernel> prepare_mean_of_levels(KernelRequest& request) {
  const Operand& levels = request.inputs[0];
  if (levels.count() / request.outputs[0].count() > INT32_MAX / 255) return std::nullopt;
  return line_kernel(
      request, levels.dtype == DType::int8 ? wide_kernels().mean_of_int8 : wide_kernels().mean_of_uint8);
}

}  // namespace engine::simd
