#include "graph/recorder.hpp"

#include <atomic>

#include "core/fail.hpp"
#include "core/tensor_access.hpp"

namespace engine::detail {
namespace {

thread_local Recorder* current_recorder = nullptr;
std::atomic<std::uint64_t> last_recording{0};

}  // namespace

Recorder::Recorder(Ir& ir) : ir_(ir), id_(++last_recording) {}

Recorder* Recorder::current() { return current_recorder; }

Tensors Recorder::record(const Op& op, std::span<const Tensor> inputs, Attributes attributes) {
  const TensorTypes types = infer_types(op, types_of(inputs), attributes);
  Node node{.op = &op, .attributes = std::move(attributes)};
  for (const Tensor& input : inputs) node.inputs.push_back(value_of(input));
  for (const TensorType& type : types) node.outputs.push_back(ir_.add_value({{type}}));
  const ValueIds ids = node.outputs;
  append(std::move(node));

  Tensors outputs;
  for (const ValueId id : ids) outputs.push_back(tensor(id));
  if (op.view && outputs[0].is_traced())
    TensorAccess::impl(outputs[0]).storage = TensorAccess::impl(inputs[0]).storage;
  return outputs;
}

ValueId Recorder::value_of(const Tensor& tensor) {
  const TensorImpl& impl = TensorAccess::impl(tensor);
  if (tensor.is_traced()) {
    require_own(impl.recording);
    return impl.value;
  }
  const auto known = constants_.find(&impl);
  if (known != constants_.end()) return known->second;
  return constants_[&impl] = ir_.add_value({.type = {tensor.type()}, .constant = tensor});
}

Tensor Recorder::tensor(ValueId value) const {
  const ValueInfo& info = ir_.values[value];
  if (info.constant.defined()) return info.constant;
  // The storage is only a token, by which an in-place operator sees whether the tensor has aliases.
  return TensorAccess::make({info.type.tensor, {}, nullptr, std::make_shared<char>(), id_, value});
}

void Recorder::require_own(std::uint64_t recording) const {
  if (recording != id_)
    fail<RuntimeError>("a traced value is used outside the trace that made it; pass it as an argument");
}

RecorderScope::RecorderScope(Recorder* recorder) : outer_(std::exchange(current_recorder, recorder)) {}
RecorderScope::~RecorderScope() { current_recorder = outer_; }

}  // namespace engine::detail
