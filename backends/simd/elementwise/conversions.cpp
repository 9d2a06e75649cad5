// Kernels around the conversion of whole tensors.
#include "core/tensor_detail.hpp"
#include "engine/core/parallel.hpp"
#include "simd/isa/low_precision.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// A half operand, and where its float32 copy lies in the scratch memory.
struct WideCopy {
  std::size_t operand;
  DType dtype;
  Index count;
  Index offset;
  int threads;
};

}  // namespace

std::optional<Kernel> prepare_in_float32(KernelRequest& request, Prepare prepare) {
  constexpr std::size_t max_operands = 32;
  const std::size_t inputs = request.inputs.size();
  if (inputs + request.outputs.size() > max_operands) return std::nullopt;
  const auto operand = [inputs](KernelRequest& of, std::size_t i) -> Operand& {
    return i < inputs ? of.inputs[i] : of.outputs[i - inputs];
  };
  KernelRequest wide = request;
  for (Step& step : wide.steps) {
    if (is_half(step.dtype) && (step.op->id != op::cast || wide.steps.size() == 1))
      step.dtype = DType::float32;
  }
  for (std::size_t i = 0; i < inputs + request.outputs.size(); ++i) {
    Operand& each = operand(wide, i);
    if (!is_half(each.dtype)) continue;
    if (!is_dense(each.sizes, each.strides)) each.require_order(memory_order(each.strides));
    each = {DType::float32, each.sizes, each.strides, {}};
  }
  std::optional<Kernel> kernel = prepare(wide);
  if (!kernel) return std::nullopt;

  std::vector<WideCopy> copies;
  Index floats = round_up(ceil_div(kernel->scratch_bytes, Index{sizeof(float)}), line_floats);
  for (std::size_t i = 0; i < inputs + request.outputs.size(); ++i) {
    Operand& each = operand(request, i);
    each.strides = operand(wide, i).strides;
    if (!is_half(each.dtype)) continue;
    copies.push_back({i, each.dtype, each.count(), floats, threads_for(each.count() / 2, request.threads)});
    floats += round_up(each.count(), line_floats);
  }
  const auto run = [=, run_wide = std::move(kernel->run), outputs = request.outputs.size(),
                    kernels = &microkernels()](const KernelArgs& args) {
    std::array<void*, max_operands> pointers;
    std::copy_n(args.outputs, outputs, std::copy_n(args.inputs, inputs, pointers.begin()));
    const auto convert_all = [&](bool are_inputs) {
      for (const WideCopy& copy : copies) {
        float* const copied = static_cast<float*>(args.scratch) + copy.offset;
        pointers[copy.operand] = copied;
        if ((copy.operand < inputs) != are_inputs) continue;
        parallel_ranges(copy.threads, copy.count, [&](Index begin, Index end) {
          are_inputs
              ? kernels->widen(args.input<std::uint16_t>(copy.operand) + begin, copy.dtype, copied + begin,
                               end - begin)
              : kernels->narrow(copied + begin, args.output<std::uint16_t>(copy.operand - inputs) + begin,
                                copy.dtype, end - begin);
        });
      }
    };
    convert_all(true);
    run_wide(
        {pointers.data(), pointers.data() + inputs, args.scratch, args.stream, args.sizes, args.context});
    convert_all(false);
  };
  return Kernel{run, floats * Index{sizeof(float)}};
}

std::optional<Kernel> prepare_dynamic_quantization(KernelRequest& request) {
  Operand& x = request.inputs[0];
  x.require_order(memory_order(x.strides));
  const int threads = threads_for(x.count(), request.threads);
  const auto run = [=, count = x.count(),
                    widen_range = low_precision_kernels().widen_range](const KernelArgs& args) {
    auto* const ranges = static_cast<float*>(args.scratch);
    parallel_for(threads, threads, [&](Index part, int) {
      float* const range = ranges + 2 * part;
      const Index begin = count * part / threads;
      widen_range(args.input<float>(0) + begin, count * (part + 1) / threads - begin, range[0] = 0,
                  range[1] = 0);
    });
    float low = 0;
    float high = 0;
    widen_range(ranges, Index{2} * threads, low, high);
    const float step = (high - low) / 255;
    const float scale = *args.output<float>(0) = step == 0 ? 1 : step;
    *args.output<std::uint8_t>(1) = convert<std::uint8_t>(std::nearbyint(-low / scale));
  };
  return Kernel{run, 2 * Index{sizeof(float)} * threads};
}

}  // namespace engine::simd
