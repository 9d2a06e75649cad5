#include "trace/eager.hpp"

#include <atomic>

#include "core/fail.hpp"
#include "core/run_context.hpp"
#include "core/streams.hpp"
#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "core/thread_context.hpp"
#include "engine/core/parallel.hpp"
#include "ir/control_ops.hpp"
#include "ir/inference.hpp"
#include "ir/stacks.hpp"
#include "kernel/selection.hpp"
#include "trace/finite.hpp"
#include "trace/recorder.hpp"

namespace engine {
namespace detail {
namespace {

Operand operand_of(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape().sizes(), tensor.strides(), {}};
}

Tensor evaluate_view(const Op& op, const Tensor& input, const Shape& shape, const Attributes& attributes) {
  const std::optional<ViewLayout> layout = view_layout(op, operand_of(input), shape, attributes);
  if (!layout) return evaluate_view(op, unobserved_clone(input), shape, attributes);
  return view_of(input, shape, layout->strides, layout->offset);
}

/// For inputs of one dtype. Inference would take longer than a small call, so its answers are kept.
DType result_dtype(const Op& op, std::span<const Tensor> inputs) {
  const auto infer = [&] { return infer_types(op, types_of(inputs), {})[0].dtype; };
  if (op.id == op::hosts || op.id >= op::count) return infer();
  constexpr std::size_t dtype_count = static_cast<std::size_t>(DType::float64) + 1;
  static std::array<std::array<std::atomic<std::optional<DType>>, dtype_count>, op::count> answers;
  auto& answer = answers[op.id][static_cast<std::size_t>(inputs[0].dtype())];
  if (!answer.load()) answer = infer();
  return *answer.load();
}

/// Preparing a kernel takes longer than an elementwise operator's own loop over a few elements.
Tensor evaluate_directly(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes) {
  constexpr std::size_t max_inputs = 3;
  constexpr std::int64_t max_count = 64;
  if (op.row_kernel == nullptr || inputs.size() != op.inputs.least || inputs.size() > max_inputs ||
      !attributes.empty() || thread_context().eager_options != nullptr)
    return {};
  const TensorType& type = inputs[0].type();
  const std::int64_t count = inputs[0].count();
  if (count > max_count || !is_floating(type.dtype) || !inputs[0].device().is_cpu()) return {};
  std::array<void*, max_inputs + 1> operands{inputs[0].data()};
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i].type() != type || inputs[i].strides() != inputs[0].strides() ||
        !inputs[i].device().is_cpu())
      return {};
    operands[i] = inputs[i].data();
  }
  if (!inputs[0].is_contiguous()) return {};
  const DType dtype = result_dtype(op, inputs);
  std::shared_ptr<void> storage = allocate(count * size_of(dtype));
  void* data = operands[inputs.size()] = storage.get();
  op.row_kernel(type.dtype, dtype)(operands.data(), count);
  return tensor_over(dtype, type.shape, inputs[0].strides(), data, std::move(storage), {});
}

Tensors run_kernel(const Kernel& kernel, const KernelRequest& request, std::span<const Tensor> inputs,
                   const TensorTypes& types, bool may_overwrite_first) {
  SmallVector<Tensor> converted;
  SmallVector<void*> pointers;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    converted.push_back(
        with_strides(on_device(inputs[i], request.device), request.inputs[i].strides, request.threads));
    pointers.push_back(converted.back().data());
  }
  Tensors outputs;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Operand& output = request.outputs[i];
    const bool overwrites = may_overwrite_first && i == 0 && kernel.may_alias(0, 0) &&
                            inputs[0].type() == types[i] && inputs[0].device() == request.device &&
                            same_layout(output.sizes, inputs[0].strides(), output.strides);
    pointers.push_back(
        outputs.emplace_back(overwrites ? inputs[0] : empty_strided(types[i], output.strides, request.device))
            .data());
  }
  if (!kernel.run) return outputs;
  const std::shared_ptr<void> scratch =
      kernel.scratch_bytes > 0 ? allocate(kernel.scratch_bytes, request.device) : nullptr;
  static DrawCount draws;
  const std::shared_ptr<Stacks> stacks = op::uses_stack(request.op().id) ? Stacks::eager() : nullptr;
  const RunContext context{stacks.get(), &draws, thread_context().print_file};
  const auto run = [&](Stream* stream) {
    kernel.run({pointers.data(), pointers.data() + inputs.size(), scratch.get(), stream, nullptr, &context});
  };
  if (request.device.is_cpu()) {
    run(nullptr);
  } else {
    BorrowedStream(request.device).run([&](Stream& stream) { run(&stream); });
  }
  return outputs;
}

/// The parts of a decomposition may pass through infinity, so only the whole is checked.
Tensors evaluate_checked(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes) {
  ExecutionOptions options = *thread_context().eager_options;
  options.check_finite = false;
  const EagerScope unchecked(options);
  Tensors outputs = evaluate(op, inputs, attributes);
  with_context([&] { require_finite(inputs, outputs); }, [&] { return describe_call(op, types_of(inputs)); });
  return outputs;
}

}  // namespace

Tensors evaluate(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes,
                 bool may_overwrite_first) {
  if (Tensor small = evaluate_directly(op, inputs, attributes); small.defined()) return {std::move(small)};
  const ExecutionOptions* eager_options = thread_context().eager_options;
  if (eager_options != nullptr && eager_options->check_finite && !op.view && !op::is_control(op.id))
    return evaluate_checked(op, inputs, attributes);
  const TensorTypes input_types = types_of(inputs);
  const TensorTypes types = infer_types(op, input_types, attributes);
  if (op.view) return {evaluate_view(op, inputs[0], types[0].shape, attributes)};

  KernelRequest request;
  request.threads = eager_options ? eager_options->threads : available_threads();
  request.allow_tf32 = eager_options != nullptr && eager_options->allow_tf32;
  if (eager_options != nullptr) request.precision = eager_options->precision;
  Step& step =
      request.steps.emplace_back(Step{&op, attributes, {}, types.empty() ? DType{} : types[0].dtype});
  request.inputs.reserve(inputs.size());
  SmallVector<Device> homes;
  for (const Tensor& input : inputs) {
    step.inputs.push_back(request.inputs.size());
    request.inputs.push_back(operand_of(input));
    homes.push_back(input.device());
    request.device = joint_device(request.device, input.device());
  }
  for (const TensorType& type : types) {
    request.outputs.emplace_back(Operand{type.dtype, type.shape.sizes(), {}, {}}).require_contiguous();
  }

  const Device device = request.device;
  const auto compute = [&] {
    const std::string_view backend = eager_options ? eager_options->backend : std::string_view();
    const Decomposition parts =
        device.is_cpu() ? preferred_parts(op, {input_types, attributes}, backend) : nullptr;
    const auto selected = parts != nullptr ? std::nullopt : select_kernel(request, backend, homes);
    if (selected) return run_kernel(selected->kernel, request, inputs, types, may_overwrite_first);
    const RecorderScope eager(nullptr);
    const Tensors given(inputs.begin(), inputs.end());
    return parts != nullptr ? parts(given, attributes) : op.decompose(given, attributes);
  };
  Tensors outputs = with_context(compute, [&] { return describe_call(op, input_types); });
  for (Tensor& output : outputs) {
    if (output.device() != device) output = on_device(output, device);
    if (!output.is_contiguous()) output = unobserved_clone(output);
  }
  return outputs;
}

}  // namespace detail

EagerScope::EagerScope(const ExecutionOptions& options)
    : options_(detail::resolve(options)),
      outer_(std::exchange(detail::thread_context().eager_options, &options_)) {}

EagerScope::~EagerScope() { detail::thread_context().eager_options = outer_; }

}  // namespace engine
