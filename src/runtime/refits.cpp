#include "runtime/refits.hpp"

#include "runtime/executable.hpp"
#include "trace/provenance.hpp"

namespace engine::detail {

std::shared_ptr<const Executable> Refits::for_inputs(std::span<const TensorType> inputs, Device device) {
  const bool reads_again = needs_refitting(graph_, inputs);
  if (!reads_again && device.is_cpu()) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto fits = [&](const Refit& refit) {
    return refit.device == device &&
           (refit.graph ? reads_again && suits(*refit.graph, inputs) : !reads_again);
  };
  const auto make = [&] {
    const std::optional<Graph> graph = reads_again ? std::optional(refitted(graph_, inputs)) : std::nullopt;
    CompileOptions options = options_;
    if (!device.is_cpu()) options.device = device;
    return Refit{graph, device, std::make_shared<const Executable>(graph.value_or(graph_), options)};
  };
  return by_inputs_.get(fits, make).executable;
}

std::optional<CompiledGraph> Refits::for_names(const NamedTensors& inputs) {
  Strings names;
  for (const Port& port : provenance_of(graph_).optional_inputs) {
    if (inputs.contains(port.name)) names.push_back(port.name);
  }
  if (names.empty()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  const auto make = [&] { return std::pair(names, compile(graph_.with_inputs(names), options_)); };
  return by_names_.get([&](const auto& entry) { return entry.first == names; }, make).second;
}

void Refits::clear() {
  const std::scoped_lock lock(mutex_);
  by_inputs_.clear();
  by_names_.clear();
}

RunState& RunState::suited_to(std::span<const Tensor> inputs) {
  if (!executable_->refits || !std::ranges::all_of(inputs, &Tensor::defined)) return *this;
  const Device device = executable_->follows_inputs ? device_of(inputs, {}) : Device();
  if (device != last_device_ || !std::ranges::equal(inputs, last_types_, {}, &Tensor::type)) {
    TensorTypes types = types_of(inputs);
    const std::shared_ptr<const Executable> refit = executable_->refits->for_inputs(types, device);
    if (refit && !(refitted_ && refitted_->executable_ == refit))
      refitted_ = std::make_unique<RunState>(refit, native_stream_, draws_);
    is_refitted_ = refit != nullptr;
    last_types_ = std::move(types);
    last_device_ = device;
  }
  return is_refitted_ ? *refitted_ : *this;
}

}  // namespace engine::detail
