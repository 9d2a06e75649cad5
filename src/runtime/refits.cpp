#include "runtime/refits.hpp"

#include "runtime/executable.hpp"
#include "trace/provenance.hpp"

namespace engine::detail {

std::shared_ptr<const Executable> Refits::for_types(std::span<const TensorType> inputs) {
  if (!needs_refitting(graph_, inputs)) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto make = [&] {
    const Graph graph = refitted(graph_, inputs);
    return Refit{graph, std::make_shared<const Executable>(graph, options_)};
  };
  return by_types_.get([&](const Refit& refit) { return suits(refit.graph, inputs); }, make).executable;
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
  by_types_.clear();
  by_names_.clear();
}

RunState& RunState::suited_to(std::span<const Tensor> inputs) {
  if (!executable_->refits || !std::ranges::all_of(inputs, &Tensor::defined)) return *this;
  if (!std::ranges::equal(inputs, last_types_, {}, &Tensor::type)) {
    TensorTypes types = types_of(inputs);
    const std::shared_ptr<const Executable> refit = executable_->refits->for_types(types);
    if (refit && !(refitted_ && refitted_->executable_ == refit))
      refitted_ = std::make_unique<RunState>(refit, native_stream_, draws_);
    is_refitted_ = refit != nullptr;
    last_types_ = std::move(types);
  }
  return is_refitted_ ? *refitted_ : *this;
}

}  // namespace engine::detail
