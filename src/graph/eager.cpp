#include "graph/eager.hpp"

#include "core/fail.hpp"
#include "core/tensor_access.hpp"
#include "engine/core/parallel.hpp"
#include "graph/inference.hpp"
#include "graph/recorder.hpp"
#include "graph/selection.hpp"

namespace engine {
namespace detail {
namespace {

thread_local const ExecutionOptions* eager_options = nullptr;

Operand operand_of(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape().sizes(), tensor.strides(), {}};
}

Tensor evaluate_view(const Op& op, const Tensor& input, const Shape& shape, const Attributes& attributes) {
  const std::optional<ViewLayout> layout = view_layout(op, operand_of(input), shape, attributes);
  if (!layout) return evaluate_view(op, unobserved_clone(input), shape, attributes);
  return view_of(input, shape, layout->strides, layout->offset);
}

Tensors run_kernel(const Kernel& kernel, const KernelRequest& request, std::span<const Tensor> inputs,
                   const TensorTypes& types) {
  SmallVector<Tensor> converted;
  SmallVector<void*> pointers;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    converted.push_back(with_strides(inputs[i], request.inputs[i].strides, request.threads));
    pointers.push_back(converted.back().data());
  }
  Tensors outputs;
  for (std::size_t i = 0; i < types.size(); ++i) {
    pointers.push_back(outputs.emplace_back(empty_strided(types[i], request.outputs[i].strides)).data());
  }
  const std::shared_ptr<void> scratch = kernel.scratch_bytes > 0 ? allocate(kernel.scratch_bytes) : nullptr;
  if (kernel.run) kernel.run({pointers.data(), pointers.data() + inputs.size(), scratch.get()});
  return outputs;
}

}  // namespace

Tensors evaluate(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes) {
  const TensorTypes input_types = types_of(inputs);
  const TensorTypes types = infer_types(op, input_types, attributes);
  if (op.view) return {evaluate_view(op, inputs[0], types[0].shape, attributes)};

  KernelRequest request;
  request.threads = eager_options ? eager_options->threads : available_threads();
  Step& step =
      request.steps.emplace_back(Step{&op, attributes, {}, types.empty() ? DType{} : types[0].dtype});
  request.inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    step.inputs.push_back(request.inputs.size());
    request.inputs.push_back(operand_of(input));
  }
  for (const TensorType& type : types) {
    request.outputs.emplace_back(Operand{type.dtype, type.shape.sizes(), {}, {}}).require_contiguous();
  }

  const auto compute = [&] {
    const auto selected = select_kernel(request, eager_options ? eager_options->backend : std::string_view());
    if (selected) return run_kernel(selected->kernel, request, inputs, types);
    const RecorderScope eager(nullptr);
    return op.decompose({inputs.begin(), inputs.end()}, attributes);
  };
  Tensors outputs = with_context(compute, [&] { return describe_call(op, input_types); });
  for (Tensor& output : outputs) {
    if (!output.is_contiguous()) output = unobserved_clone(output);
  }
  return outputs;
}

}  // namespace detail

EagerScope::EagerScope(const ExecutionOptions& options)
    : options_(detail::resolve(options)), outer_(std::exchange(detail::eager_options, &options_)) {}

EagerScope::~EagerScope() { detail::eager_options = outer_; }

}  // namespace engine
