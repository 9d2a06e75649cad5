// Softmax and the norms of rows.
#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/line_loops.hpp"
#include "simd/isa/microkernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// Calls `body(args, offset)` for each row of `length` values.
template <class Body>
Kernel row_by_row(const KernelRequest& request, Index length, Body body) {
  const Index count = request.inputs[0].count();
  return strip_kernel(threads_for(count * 2, request.threads), {.outer = count / length, .length = length},
                      [=](const KernelArgs& args, const Lines&, const Strip& strip) {
                        for (Index row = 0; row < strip.width; ++row) body(args, strip.first + row * length);
                      });
}

template <bool IsLogarithm>
Tensors softmax_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const Ints axis{attributes.get(attr::axis)};
  const Tensor shifted = inputs[0] - amax(inputs[0], axis, true);
  const Tensor terms = exp(shifted);
  if (!IsLogarithm) return {terms * (1 / sum(terms, axis, true))};
  // Beside a peak's term of 1, small ones would be rounded away.
  const Tensor peaks = floor(terms);
  return {shifted - log1p(sum(terms - peaks, axis, true) + (sum(peaks, axis, true) - 1))};
}

}  // namespace

/// The parts have vector kernels for float64.
Decomposition softmax_parts(const Op& op, const OpCall& call) {
  return call.dtype() != DType::float64 ? nullptr
         : op.id == op::softmax         ? softmax_by_parts<false>
                                        : softmax_by_parts<true>;
}

std::optional<Kernel> prepare_softmax(KernelRequest& request) {
  const Microkernels* kernels = &microkernels();
  Operand& input = request.inputs[0];
  const Ints axis = sorted_axes(input.sizes, {request.attribute(attr::axis)});
  const Index length = input.sizes[axis[0]];
  // A long line is summed more exactly, and stays in the cache, as a row.
  if (length > 256) input.require_order(order_with_last(input.sizes.size(), axis));
  const Lines lines = require_lines(input, axis, kernels->lanes);
  request.outputs[0].strides = input.strides;
  const auto loop = [=, is_logarithm = request.op().id == op::log_softmax](const KernelArgs& args,
                                                                           const Lines&, const Strip& strip) {
    const float* in = args.input<float>(0) + strip.first;
    float* out = args.output<float>() + strip.first;
    if (lines.inner > 1)
      return kernels->softmax_columns(in, out, length, lines.inner, strip.width, is_logarithm);
    if (is_logarithm) return kernels->log_softmax(in, out, strip.width, length);
    for (Index row = 0; row < strip.width; ++row)
      kernels->softmax(in + row * length, out + row * length, length);
  };
  return strip_kernel(threads_for(input.count() * 2, request.threads), lines, loop);
}

std::optional<Kernel> prepare_layer_norm(KernelRequest& request) {
  const Ints& sizes = request.inputs[0].sizes;
  const Index length =
      product({sizes.begin() + Shape(sizes).axis(request.attribute(attr::axis)), sizes.end()});
  if (request.inputs[1].count() != length || request.inputs[2].count() != length) return std::nullopt;
  for (Operand& input : request.inputs) input.require_contiguous();
  const auto epsilon = static_cast<float>(request.attribute(attr::epsilon));
  const bool adds = request.op().id != op::layer_norm;  // it is add_layer_norm
  return row_by_row(request, length, [=, kernels = &microkernels()](const KernelArgs& args, Index at) {
    if (adds)
      kernels->scale_row(args.input<float>(0) + at, 1, args.input<float>(3) + at, args.output<float>(1) + at,
                         length);
    kernels->layer_norm((adds ? args.output<float>(1) : args.input<float>(0)) + at, args.input<float>(1),
                        args.input<float>(2), args.output<float>() + at, length, epsilon);
  });
}

std::optional<Kernel> prepare_rms_norm(KernelRequest& request) {
  request.inputs[0].require_contiguous();
  const Index length = request.inputs[0].sizes.back();
  const auto epsilon = static_cast<float>(request.attribute(attr::epsilon));
  return row_by_row(request, length, [=, kernels = &microkernels()](const KernelArgs& args, Index at) {
    kernels->rms_norm(args.input<float>(0) + at, args.output<float>() + at, length, epsilon);
  });
}

}  // namespace engine::simd
