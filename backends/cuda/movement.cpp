// Copies, and tensors that are made from nothing.
#include "core/random.hpp"
#include "core/run_context.hpp"
#include "cuda/kernels.hpp"
#include "cuda/stream.hpp"
#include "engine/ops/registry.hpp"
#include "ops/layout.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// `formula` may read an element's number as offsets[0].
KernelCall creation_call(const KernelRequest& request, const std::string& formula) {
  const Operand& output = request.outputs[0];
  return map_call(Gpu::of(request), {output.count()}, {}, {Pointer::output(), output.dtype, {1}}, formula);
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
  return map_call(gpu, sizes, {{from, bits, from_strides}}, {to, bits, to_strides}, "v0");
}

KernelCall zero_call(Gpu& gpu, Pointer to, std::int64_t count, std::int64_t element_size) {
  return map_call(gpu, {count}, {}, {to, bits_of_size(element_size), {1}}, "0");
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
  return kernel_of({zero_call(gpu, Pointer::output(), output.count(), size),
                    copy_call(gpu, input.sizes, size, Pointer::input(0), input.strides,
                              Pointer::output() + part.offset * size, part.strides)
                        .at_stage(1)});
}

Prepared prepare_bit_cast(KernelRequest& request) {
  const Operand& input = request.inputs[0];
  return kernel_of({copy_call(Gpu::of(request), input.sizes, size_of(input.dtype), Pointer::input(0),
                              input.strides, Pointer::output(), request.outputs[0].strides)});
}

Prepared prepare_arange(KernelRequest& request) { return kernel_of({creation_call(request, "offsets[0]")}); }

/// It draws the numbers that the CPU would, from the same stream.
Prepared prepare_random(KernelRequest& request) {
  const KernelCall call = creation_call(request, request.op().id == op::random_normal
                                                     ? "normal_number(setting, offsets[0])"
                                                     : "uniform_number<Result>(setting, offsets[0])");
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
