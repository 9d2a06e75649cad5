#include "trace/variables.hpp"

#include <numeric>
#include "core/fail.hpp"
#include "core/strides.hpp"
#include "core/tensor_access.hpp"
#include "ir/control_ops.hpp"
#include "trace/eager.hpp"
#include "trace/tracer.hpp"

namespace engine::detail {
namespace {

Op pinned_identity(std::string name) {
  Op op = identity_record(std::move(name), {});
  op.is_pinned = true;
  return op;
}

}  // namespace

Op identity_record(std::string name, std::string summary) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .kind = OpKind::view,
          .precision = Precision::unchanged,
          .dtypes = [](const OpCall& call) { return DTypes{call.dtype()}; },
          .shapes = [](const OpCall& call) { return Shapes{call.shape()}; },
          .view = [](const Operand& input, const Ints&,
                     const Attributes&) { return std::optional(ViewLayout{input.strides}); },
          .gradient = [](const GradientCall& call) { return Tensors{call.dy()}; },
          .batch = [](const BatchCall& call) { return engine::apply(call.op, call.inputs); },
          .split =
              [](const SplitCall& call) {
                Ints labels(call.shape().size());
                std::iota(labels.begin(), labels.end(), 0);
                return Splitting{{labels, labels}};
              }};
}

Op read_op() {
  Op op = pinned_identity("read");
  op.kind = OpKind::general;
  op.view = nullptr;  // the planner knows it
  return op;
}

Op barrier_op() { return pinned_identity("barrier"); }

Op assign_op() {
  return {.name = "assign",
          .inputs = 2,
          .has_effect = true,
          .precision = Precision::unchanged,
          .dtypes = [](const OpCall&) { return DTypes(); },
          .shapes =
              [](const OpCall& call) {
                const bool known = call.shape(0).is_static() && call.shape(1).is_static();
                if (call.dtype(0) != call.dtype(1) || (known && call.shape(0) != call.shape(1))) {
                  fail("the value must have the target's type");
                }
                return Shapes();
              }};
}

void overwrite(const Tensor& target, const Tensor& value) {
  Recorder* recorder = Recorder::current();
  if (recorder == nullptr) return target.copy_from(value);
  if (is_variable(target)) {
    recorder->record(control_ops().assign, Tensors{target, value}, {});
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
  const bool is_unobserved = now.recorder == nullptr && now.tapes == nullptr && copy_observer() == nullptr;
  if (!is_unobserved || !target.is_contiguous() || !std::ranges::all_of(inputs.subspan(1), is_apart))
    return overwrite(target, engine::apply(op, inputs)[0]);
  const Tensor result = evaluate(op, inputs, {}, true)[0];
  if (result.data() != target.data()) overwrite(target, result);
}

Tensor barrier(const Tensor& x) { return apply_one(control_ops().barrier, {x}); }

}  // namespace engine::detail
