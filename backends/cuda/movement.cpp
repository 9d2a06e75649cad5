// Copies, and tensors that are made from nothing.
#include "core/integers.hpp"
#include "core/random.hpp"
#include "core/run_context.hpp"
#include "cuda/kernels.hpp"
#include "cuda/stream.hpp"
#include "engine/ops/registry.hpp"
#include "ops/layout.hpp"
#include "ops/packing.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

KernelCall creation_call(const KernelRequest& request, const std::string& formula) {
  const Operand& output = request.outputs[0];
  return Map{{output.count()}, {}, {{Pointer::output(), output.dtype, {1}}}, {formula}}.call(
      Gpu::of(request));
}

/// `rows` is the axis of the walk that is fastest in the source.
KernelCall transpose_call(Gpu& gpu, const Walk& walk, std::size_t rows, DType bits, Pointer from,
                          Pointer to) {
  Ints counts = walk.sizes;
  std::vector strides{Ints(counts.size(), 0), Ints(counts.size(), 0), walk.strides[0], walk.strides[1]};
  strides[0][rows] = strides[1].back() = 1;
  for (const std::size_t axis : {rows, counts.size() - 1}) {
    counts[axis] = ceil_div(counts[axis], transpose_tile);
    for (Ints& each : strides) each[axis] *= transpose_tile;
  }
  const Space tiles(counts, strides);
  return {
      gpu, fmt::format("Transpose<{}, {}>", bits, tiles.type()),
      Fields(tiles, walk.sizes[rows], walk.columns(), walk.column_stride(0), walk.strides[1][rows], from, to),
      tiles.count()};
}

}  // namespace

DType bits_of_size(std::int64_t element_size) {
  return element_size == 1   ? DType::uint8
         : element_size == 2 ? DType::uint16
         : element_size == 4 ? DType::uint32
                             : DType::uint64;
}

KernelCall copy_call(Gpu& gpu, const Ints& sizes, std::int64_t element_size, Pointer from,
                     const Ints& from_strides, Pointer to, const Ints& to_strides) {
  const DType bits = bits_of_size(element_size);
  const Walk walk(sizes, {from_strides, to_strides});
  const std::size_t rows = std::ranges::find(walk.strides[0], 1) - walk.strides[0].begin();
  // With shorter sides, most of a tile's threads would be idle.
  if (rows + 1 < walk.sizes.size() && walk.column_stride(0) != 0 && walk.column_stride(1) == 1 &&
      std::min(walk.sizes[rows], walk.columns()) >= transpose_tile / 4)
    return transpose_call(gpu, walk, rows, bits, from, to);
  return Map{sizes, {{from, bits, from_strides}}, {{to, bits, to_strides}}, {"v0"}}.call(gpu);
}

KernelCall zero_call(Gpu& gpu, Pointer to, std::int64_t count, std::int64_t element_size) {
  return Map{{count}, {}, {{to, bits_of_size(element_size), {1}}}, {"0"}}.call(gpu);
}

Prepared prepare_assembly(KernelRequest& request) {
  const std::int64_t size = size_of(request.outputs[0].dtype);
  KernelCalls calls;
  for (const AssemblyPart& part : assembly_parts(request)) {
    calls.push_back(copy_call(Gpu::of(request), part.sizes, size, Pointer::input(part.input),
                              part.from_strides, Pointer::output() + part.offset * size, part.to_strides));
  }
  return kernel_of(calls);
}

Prepared prepare_unslice(KernelRequest& request) {
  follow_input_layout(request);
  const Operand& input = request.inputs[0];
  const Operand& output = request.outputs[0];
  const std::int64_t size = size_of(output.dtype);
  const ViewLayout part = builtin(op::slice).view(output, input.sizes, request.steps[0].attributes).value();
  Gpu& gpu = Gpu::of(request);
  return kernel_of(in_turn({zero_call(gpu, Pointer::output(), output.count(), size),
                            copy_call(gpu, input.sizes, size, Pointer::input(0), input.strides,
                                      Pointer::output() + part.offset * size, part.strides)}));
}

Prepared prepare_bit_cast(KernelRequest& request) {
  const Operand& input = request.inputs[0];
  return kernel_of({copy_call(Gpu::of(request), input.sizes, size_of(input.dtype), Pointer::input(0),
                              input.strides, Pointer::output(), request.outputs[0].strides)});
}

Prepared prepare_unpack(KernelRequest& request) {
  const PackedFormat& format = packed_format(request.attribute(attr::format));
  const bool are_floats = format.dtype == DType::float32;
  std::vector<std::int64_t> numbers;  // floats by their bits, since infinity and NaN have no literal
  for (unsigned code = 0; code < 1U << format.bits; ++code) {
    const float value = format.value(code);
    numbers.push_back(are_floats ? std::bit_cast<std::uint32_t>(value) : static_cast<std::int64_t>(value));
  }
  const DType dtype = are_floats ? DType::uint32 : format.dtype;
  request.inputs[0].require_contiguous();
  Map map{{request.inputs[0].count()}, {{Pointer::input(0), DType::uint8, {1}}}, {}, {}};
  map.definitions = fmt::format("__device__ const {} numbers[] = {{{}}};\n", dtype, join(numbers));
  for (std::int64_t i = 0; i < format.per_byte(); ++i) {
    map.outputs.push_back({Pointer::output() + i * size_of(dtype), dtype, {format.per_byte()}});
    map.results.push_back(fmt::format("numbers[v0 >> {} & {}]", i * format.bits, numbers.size() - 1));
  }
  return kernel_of({map.call(Gpu::of(request))});
}

Prepared prepare_arange(KernelRequest& request) { return kernel_of({creation_call(request, "position")}); }

/// It draws the numbers that the CPU would, from the same stream.
Prepared prepare_random(KernelRequest& request) {
  const KernelCall call = creation_call(
      request, request.op().id == op::random_normal
                   ? "normal_number(setting, position)"
                   : fmt::format("uniform_number<{}>(setting, position)", request.outputs[0].dtype));
  return Kernel{[call, count = request.outputs[0].count(),
                 seed = request.attribute(attr::seed)](const KernelArgs& args) {
    const std::uint64_t state = args.context->reserve_draws(seed, count);
    GpuStream::of(args).launch(call, state, args);
  }};
}

Prepared prepare_ensure(KernelRequest& request) {
  Operand& conditions = request.inputs[0];
  conditions.require_contiguous();
  const auto message = std::make_shared<const std::string>(request.attribute(attr::message));
  const KernelCall call(
      Gpu::of(request), "Ensure",
      Fields(conditions.count(), Pointer::input(0), std::bit_cast<std::int64_t>(message.get())),
      blocks_for(conditions.count()));
  return Kernel{.run =
                    [call, message](const KernelArgs& args) {
                      GpuStream::of(args).launch({&call, 1}, args);
                    },
                .launch = Launch::guarded};
}

}  // namespace engine::cuda
