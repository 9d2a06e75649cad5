// Operators that work along one axis, or one run of axes.
#include <numeric>
#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/isa/microkernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// Calls `body(args, offset, rows)` for runs of rows of `length` values.
template <class Body>
Kernel in_runs_of_rows(const KernelRequest& request, Index length, Body body) {
  const Index count = request.inputs[0].count();
  return {[=, rows = count / length,
           threads = threads_for(count * 2, request.threads)](const KernelArgs& args) {
    parallel_ranges(threads, rows, [&](Index begin, Index end) { body(args, begin * length, end - begin); });
  }};
}

/// Calls `body(args, offset)` for each row.
template <class Body>
Kernel row_by_row(const KernelRequest& request, Index length, Body body) {
  return in_runs_of_rows(request, length, [=](const KernelArgs& args, Index at, Index rows) {
    for (Index row = 0; row < rows; ++row) body(args, at + row * length);
  });
}

/// A reduction's input as [outer, reduced, inner] in memory.
struct Split {
  Index outer = 1;
  Index reduced = 1;
  Index inner = 1;
};

/// Nothing if kept axes lie between the reduced ones.
std::optional<Split> split_around(const Operand& input, const Ints& axes) {
  if (!is_dense(input.sizes, input.strides)) return std::nullopt;
  Split split;
  for (const Index axis : memory_order(input.strides)) {
    const Index size = input.sizes[axis];
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (is_reduced && size > 1 && split.inner > 1) return std::nullopt;
    (is_reduced ? split.reduced : split.reduced > 1 ? split.inner : split.outer) *= size;
  }
  return split;
}

}  // namespace

std::optional<Kernel> prepare_softmax(KernelRequest& request) {
  const Index length = require_axis_last(request);
  const Microkernels* kernels = &microkernels();
  if (request.op().id == op::log_softmax) {
    return in_runs_of_rows(request, length, [=](const KernelArgs& args, Index at, Index rows) {
      kernels->log_softmax(args.input<float>(0) + at, args.output<float>() + at, rows, length);
    });
  }
  return row_by_row(request, length, [=](const KernelArgs& args, Index at) {
    kernels->softmax(args.input<float>(0) + at, args.output<float>() + at, length);
  });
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

/// Blocks are summed apart and then in order, so the result does not depend on the threads.
std::optional<Kernel> prepare_sum_of_squares(KernelRequest& request) {
  Operand& input = request.inputs[0];
  input.require_order(memory_order(input.strides));
  static constexpr Index block = 1 << 14;
  const Index count = input.count();
  const Index blocks = ceil_div(count, block);
  const auto run = [=, kernels = &microkernels(),
                    threads = threads_for(count / 2, request.threads)](const KernelArgs& args) {
    auto* sums = static_cast<double*>(args.scratch);
    parallel_ranges(threads, blocks, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        sums[i] =
            kernels->sum_of_squares(args.input<float>(0) + i * block, std::min(block, count - i * block));
    });
    *args.output<float>() = static_cast<float>(std::accumulate(sums, sums + blocks, 0.0));
  };
  return Kernel{run, blocks * Index{sizeof(double)}};
}

std::optional<Kernel> prepare_reduction(KernelRequest& request) {
  Operand& input = request.inputs[0];
  const Ints axes = sorted_axes(input.sizes, request.attribute(attr::axes));
  std::optional<Split> found;
  while (!(found = split_around(input, axes))) input.require_order(order_with_last(input.sizes.size(), axes));
  const Split split = *found;

  // The kept axes stay in the input's order.
  const bool keep_dims = request.attribute(attr::keep_dims);
  Ints order;
  for (const Index axis : memory_order(input.strides)) {
    const Index dropped_before = std::ranges::lower_bound(axes, axis) - axes.begin();
    if (keep_dims || std::ranges::count(axes, axis) == 0)
      order.push_back(keep_dims ? axis : axis - dropped_before);
  }
  request.outputs[0].require_order(order);

  const op::Id id = request.op().id;
  const Combine combine = id == op::amax ? Combine::max : id == op::amin ? Combine::min : Combine::sum;
  const float divisor = id == op::mean ? static_cast<float>(split.reduced) : 1;
  constexpr Index strip = 256;
  const Index strips = ceil_div(split.inner, strip);
  const int threads = threads_for(input.count(), request.threads);
  return Kernel{[=, kernels = &microkernels()](const KernelArgs& args) {
    parallel_ranges(threads, split.outer * strips, [&](Index begin, Index end) {
      for (Index task = begin; task < end; ++task) {
        const Index outer = strips == 1 ? task : task / strips;
        const Index column = (task - outer * strips) * strip;
        kernels->reduce(combine, args.input<float>(0) + outer * split.reduced * split.inner + column,
                        split.reduced, split.inner, std::min(strip, split.inner - column), divisor,
                        args.output<float>() + outer * split.inner + column);
      }
    });
  }};
}

}  // namespace engine::simd
