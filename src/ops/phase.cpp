#include "ops/phase.hpp"

#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/normalization.hpp"
#include "ops/families.hpp"
#include "trace/mode.hpp"

namespace engine::detail {
namespace {

DTypes dropout_dtypes(const OpCall& call) {
  const auto ratio = call.attribute(attr::ratio);
  if (!(ratio >= 0 && ratio < 1)) fail("the ratio must be in [0, 1), got {}", ratio);
  return {common_dtype(call.inputs, Accepts::floats), DType::boolean};
}

Tensors dropout_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& x = inputs[0];
  if (!attributes.get(attr::training)) return {x, ones(x.shape(), DType::boolean)};
  const ExactScope exact;
  const auto ratio = attributes.get(attr::ratio);
  const Attributes draw{attr::shape(x.shape()), attr::seed(attributes.get(attr::seed))};
  const Tensor is_kept = apply_one(builtin(op::random_uniform), {}, draw) >= ratio;
  return {where(is_kept, x * (1 / (1 - ratio)), 0), is_kept};
}

DTypes running_batch_norm_dtypes(const OpCall& call) {
  return {builtin(op::batch_norm).dtypes(call)[0], call.dtype(3), call.dtype(4)};
}

Shapes running_batch_norm_shapes(const OpCall& call) {
  return {builtin(op::batch_norm).shapes(call)[0], call.shape(3), call.shape(4)};
}

Tensors running_batch_norm_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const bool trains = attributes.get(attr::training);
  const Moments running{inputs[3], inputs[4]};
  const Moments used = trains ? channel_moments(inputs[0]) : running;
  const Tensor y =
      batch_norm(inputs[0], inputs[1], inputs[2], used.mean, used.variance, attributes.get(attr::epsilon));
  if (!trains) return {y, running.mean, running.variance};
  const ExactScope exact;
  const auto moved = [kept = attributes.get(attr::momentum)](const Tensor& from, const Tensor& to) {
    return cast(widened(from) * kept + to * (1 - kept), from.dtype());
  };
  return {y, moved(running.mean, used.mean), moved(running.variance, used.variance)};
}

}  // namespace

Ops phase_ops() {
  return {
      {.name = "dropout",
       .summary = "in training, x with random elements zeroed and the others scaled up; and which are kept",
       .attributes = {defaulted(attr::ratio, 0.5), defaulted(attr::seed, -1),
                      defaulted(attr::training, true)},
       .has_effect = true,
       .dtypes = dropout_dtypes,
       .shapes = [](const OpCall& call) { return Shapes(2, call.shape()); },
       .decompose = dropout_by_parts},
      {.name = "running_batch_norm",
       .summary = "batch_norm, in training with the batch's statistics; and the next mean and variance",
       .inputs = 5,
       .attributes = {defaulted(attr::epsilon, 1e-5), defaulted(attr::momentum, 0.9),
                      defaulted(attr::training, true)},
       .has_effect = true,
       .dtypes = running_batch_norm_dtypes,
       .shapes = running_batch_norm_shapes,
       .decompose = running_batch_norm_by_parts}};
}

bool follows_phase(const Op& op) {
  return &op == &builtin(op::dropout) || &op == &builtin(op::running_batch_norm);
}

}  // namespace engine::detail
