// The statistics and gradients of normalisation. Blocks of rows are summed apart and then added in order, so
// long sums stay accurate and do not depend on which thread took what.
#include <cmath>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/elementwise/chain.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// A matrix cut into blocks of rows, each of which gives two sums per column.
struct RowBlocks {
  RowBlocks(const KernelRequest& request, Index width, Index rows_per_block, Index matrices = 1)
      : columns(width),
        rows(request.inputs[0].count() / width / matrices),
        block_rows(rows_per_block),
        blocks(ceil_div(rows, block_rows)),
        threads(threads_for(rows * columns * 2, request.threads)) {}

  Index scratch_bytes() const { return 2 * blocks * columns * Index{sizeof(float)}; }
  float* sums(const KernelArgs& args, Index block) const {
    return static_cast<float*>(args.scratch) + 2 * block * columns;
  }
  Index offset(Index block) const { return block * block_rows * columns; }
  Index rows_of(Index block) const { return std::min(block_rows, rows - block * block_rows); }

  template <class Body>
  void for_each(const Body& body) const {
    parallel_ranges(threads, blocks, [&](Index begin, Index end) {
      for (Index block = begin; block < end; ++block) body(block);
    });
  }

  void add_up(const KernelArgs& args, std::size_t first_output) const {
    for (Index which = 0; which < 2; ++which)
      kernels->reduce(Combine::sum, sums(args, 0) + which * columns, blocks, 2 * columns, columns, 1,
                      args.output<float>(first_output + which));
  }

  const Microkernels* kernels = &microkernels();
  Index columns;
  Index rows;
  Index block_rows;
  Index blocks;
  int threads;
};

RowBlocks channel_blocks(KernelRequest& request, Index images = 1) {
  const Ints& sizes = request.inputs[0].sizes;
  for (Operand& input : request.inputs)
    input.require_order(order_with_last(input.sizes.size(), {input.sizes.size() > 1 ? 1 : 0}));
  return {request, sizes[1], 256, images};
}

/// The mean and variance from the blocks' sums, taken about the very first row and in double.
std::pair<float, float> joined_moments(const RowBlocks& matrix, const KernelArgs& args, const float* x,
                                       Index channel) {
  double total = 0;
  double squares = 0;
  for (Index block = 0; block < matrix.blocks; ++block) {
    const double shift = static_cast<double>(x[matrix.offset(block) + channel]) - x[channel];
    const double sum = matrix.sums(args, block)[channel];
    const double shifts = shift * static_cast<double>(matrix.rows_of(block));
    total += sum + shifts;
    squares += matrix.sums(args, block)[matrix.columns + channel] + shift * (2 * sum + shifts);
  }
  const double mean = total / static_cast<double>(matrix.rows);
  return {static_cast<float>(x[channel] + mean),
          static_cast<float>(std::max(squares / static_cast<double>(matrix.rows) - mean * mean, 0.0))};
}

}  // namespace

/// Each block is centred on its own first row, which keeps the squares from cancelling in a single pass.
std::optional<Kernel> prepare_channel_moments(KernelRequest& request) {
  const Index images = request.outputs[0].count() / request.inputs[0].sizes[1];
  const RowBlocks matrix = channel_blocks(request, images);
  const auto run = [=](const KernelArgs& args) {
    for (Index image = 0; image < images; ++image) {
      const float* x = args.input<float>(0) + image * matrix.rows * matrix.columns;
      matrix.for_each([&](Index block) {
        const float* first = x + matrix.offset(block);
        matrix.kernels->centred_sums(nullptr, first, first, matrix.rows_of(block), matrix.columns,
                                     matrix.sums(args, block));
      });
      for (Index channel = 0, at = image * matrix.columns; channel < matrix.columns; ++channel, ++at)
        std::tie(args.output<float>(0)[at], args.output<float>(1)[at]) =
            joined_moments(matrix, args, x, channel);
    }
  };
  return Kernel{run, matrix.scratch_bytes()};
}

/// Planes are taken as they come.
std::optional<Kernel> prepare_image_moments(KernelRequest& request) {
  Operand& input = request.inputs[0];
  const Index planes = request.outputs[0].count();
  const Index length = input.count() / planes;
  if (input.sizes[1] * 2 <= microkernels().lanes) input.require_contiguous();
  if (!same_layout(input.sizes, input.strides, contiguous_strides(input.sizes)))
    return prepare_channel_moments(request);
  return Kernel{[=, moments = microkernels().moments,
                 threads = threads_for(input.count(), request.threads)](const KernelArgs& args) {
    parallel_ranges(threads, planes, [&](Index begin, Index end) {
      for (Index plane = begin; plane < end; ++plane) {
        const RowMoments found = moments(args.input<float>(0) + plane * length, length);
        args.output<float>(0)[plane] = found.mean;
        args.output<float>(1)[plane] = found.variance;
      }
    });
  }};
}

/// The statistics, and then one chain of `(x - mean) * scale + beta` and the group's other steps.
std::optional<Kernel> prepare_batch_norm_with_moments(KernelRequest& request) {
  const std::size_t inputs = request.inputs.size();
  KernelRequest statistics{{}, {request.inputs[0]}, {request.outputs[1]}, request.threads};
  const Kernel moments = prepare_channel_moments(statistics).value();

  // The scale takes the place of gamma, and the mean is a further input.
  const Index channels = request.outputs[1].count();
  Operand per_channel{DType::float32, Ints(request.inputs[0].sizes.size() - 1, 1), {}, {}};
  per_channel.sizes[0] = channels;
  per_channel.require_contiguous();
  KernelRequest rest{{{&builtin(op::sub), {}, {0, inputs}},
                      {&builtin(op::mul), {}, {inputs + 1, 1}},
                      {&builtin(op::add), {}, {inputs + 2, 2}}},
                     request.inputs,
                     {request.outputs[0]},
                     request.threads};
  rest.inputs.push_back(per_channel);
  rest.inputs[0] = statistics.inputs[0];
  rest.inputs[1] = rest.inputs[2] = per_channel;
  for (const Step& step : std::span(request.steps).subspan(1)) {
    for (std::size_t& input : rest.steps.emplace_back(step).inputs) input += input < inputs ? 0 : 3;
  }
  const std::optional<Kernel> chain = prepare_chain(rest);
  if (!chain) return std::nullopt;
  for (std::size_t i = 0; i < inputs; ++i)
    request.inputs[i].strides = i == 1 || i == 2 ? Ints{1} : rest.inputs[i].strides;
  request.outputs[0].strides = rest.outputs[0].strides;

  const auto run = [=,
                    epsilon = static_cast<float>(request.attribute(attr::epsilon))](const KernelArgs& args) {
    moments.run({args.inputs, args.outputs + 1, args.scratch});
    auto* scale = static_cast<float*>(args.scratch);
    for (Index i = 0; i < channels; ++i)
      scale[i] = args.input<float>(1)[i] / std::sqrt(args.output<float>(2)[i] + epsilon);
    std::array<void*, Chain::max_operands> operands;
    std::copy_n(args.inputs, inputs, operands.begin());
    operands[1] = scale;
    operands[inputs] = args.outputs[1];
    chain->run({operands.data(), args.outputs});
  };
  return Kernel{run, moments.scratch_bytes};
}

std::optional<Kernel> prepare_channel_sums(KernelRequest& request) {
  const RowBlocks matrix = channel_blocks(request);
  const auto run = [matrix](const KernelArgs& args) {
    matrix.for_each([&](Index block) {
      const Index offset = matrix.offset(block);
      matrix.kernels->centred_sums(args.input<float>(0) + offset, args.input<float>(1) + offset,
                                   args.input<float>(2), matrix.rows_of(block), matrix.columns,
                                   matrix.sums(args, block));
    });
    matrix.add_up(args, 0);
  };
  return Kernel{run, matrix.scratch_bytes()};
}

std::optional<Kernel> prepare_layer_norm_gradient(KernelRequest& request) {
  const Index length = request.outputs[1].count();
  if (request.inputs[1].count() != length) return std::nullopt;
  for (Operand& input : request.inputs) input.require_contiguous();
  const RowBlocks matrix(request, length, 32);
  const auto run = [matrix, length,
                    epsilon = static_cast<float>(request.attribute(attr::epsilon))](const KernelArgs& args) {
    matrix.for_each([&](Index block) {
      float* sums = matrix.sums(args, block);
      std::fill_n(sums, 2 * length, 0.0F);
      for (Index row = 0, at = matrix.offset(block); row < matrix.rows_of(block); ++row, at += length)
        matrix.kernels->layer_norm_gradient(args.input<float>(0) + at, args.input<float>(1),
                                            args.input<float>(2) + at, length, epsilon,
                                            args.output<float>() + at, sums, sums + length);
    });
    matrix.add_up(args, 1);
  };
  return Kernel{run, matrix.scratch_bytes()};
}

}  // namespace engine::simd
