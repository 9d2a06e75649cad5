// The one path of every operator call.
#include <algorithm>

#include "core/fail.hpp"
#include "trace/eager.hpp"
#include "trace/function_access.hpp"
#include "trace/recorder.hpp"
#include "trace/tape.hpp"

namespace engine {
namespace detail {
namespace {

Tensors record_or_evaluate(Recorder* recorder, const Op& op, std::span<const Tensor> inputs,
                           Attributes attributes) {
  return recorder ? recorder->record(op, inputs, std::move(attributes)) : evaluate(op, inputs, attributes);
}

/// If its parts are what will be differentiated, running them now saves running them again then.
bool is_differentiated_by_parts(const Op& op, std::span<const Tensor> inputs) {
  return !op.gradient && op.decompose &&
         std::ranges::all_of(inputs, [](const Tensor& input) { return input.shape().is_static(); });
}

}  // namespace

Value in_scope_precision(const Value& result) {
  const PrecisionPolicy* policy = mode().precision;
  return policy ? map_tensors(result, [&](const Tensor& tensor) { return policy->result(tensor); }) : result;
}

}  // namespace detail

using namespace detail;

Tensors apply(const Op& op, std::span<const Tensor> inputs, Attributes attributes) {
  const Mode now = mode();
  if (now.precision != nullptr) {
    const ExactScope exact;
    return now.precision->apply(op, inputs, attributes);
  }
  attributes = complete_attributes(op, std::move(attributes));
  if (now.differentiations > 0 && is_differentiated_by_parts(op, inputs)) {
    infer_types(op, types_of(inputs), attributes);
    return op.decompose({inputs.begin(), inputs.end()}, attributes);
  }
  if (now.tapes == nullptr) return record_or_evaluate(now.recorder, op, inputs, std::move(attributes));

  const RecorderScope unobserved(now.recorder);
  Tensors outputs = record_or_evaluate(now.recorder, op, inputs, attributes);
  for (const ActiveTape* active = now.tapes; active != nullptr; active = active->outer)
    active->tape->note(op, inputs, outputs, attributes);
  return outputs;
}

Tensor apply_one(const Op& op, std::initializer_list<Tensor> inputs, Attributes attributes,
                 const CallSite& /*site*/) {
  Tensors results = engine::apply(op, {inputs.begin(), inputs.size()}, std::move(attributes));
  if (results.size() != 1) fail<TypeError>("{} has {} results; use apply", op.name, results.size());
  return std::move(results[0]);
}

}  // namespace engine
