#include "trace/variables.hpp"

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "ir/control_ops.hpp"
#include "trace/eager.hpp"
#include "trace/tape.hpp"
#include "trace/tracer.hpp"

namespace engine::detail {

void overwrite(const Tensor& target, const Tensor& value) {
  Recorder* recorder = Recorder::current();
  if (recorder == nullptr) return target.copy_from(value);
  if (is_variable(target)) {
    recorder->record(builtin(op::assign), Tensors{target, value}, {});
  } else {
    dynamic_cast<Tracer&>(*recorder).overwrite(target, value);
  }
}

void apply_in_place(const Op& op, std::span<const Tensor> inputs) {
  const Tensor& target = inputs[0];
  require_write_access(target);
  const auto is_apart = [&](const Tensor& other) {
    return !Extent(target.type(), target.strides())
                .overlaps(target.data(), Extent(other.type(), other.strides()), other.data());
  };
  const Mode& now = mode();
  const bool is_unobserved = now.recorder == nullptr && now.tapes == nullptr && !Tape::any_lives();
  if (!is_unobserved || !target.is_contiguous() || !std::ranges::all_of(inputs.subspan(1), is_apart))
    return overwrite(target, engine::apply(op, inputs)[0]);
  const Tensor result = evaluate(op, inputs, {}, true)[0];
  if (result.data() != target.data()) overwrite(target, result);
}

Tensor barrier(const Tensor& x) { return apply_one(builtin(op::barrier), {x}); }

}  // namespace engine::detail
