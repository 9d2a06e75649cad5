#include "engine/nn/losses.hpp"

#include "engine/ops/activation.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "graph/mode.hpp"
#include "nn/labels.hpp"
#include "ops/families.hpp"

namespace engine {

using namespace detail;

Tensor detail::label_like(const Tensor& prediction, const Tensor& label) {
  const bool lacks_last_axis =
      prediction.rank() == label.rank() + 1 && label.rank() > 0 && prediction.dim(-1) == 1;
  const Tensor fitted = lacks_last_axis ? unsqueeze(label, {-1}) : label;
  require_broadcasts_to(fitted.shape(), prediction.shape(), "the label");
  return cast(fitted, promote(prediction.dtype(), DType::float32));
}

Tensor detail::class_numbers(const Tensor& scores, const Tensor& labels) {
  if (!is_integer(labels.dtype()))
    fail<TypeError>("labels that number the classes must be integers, got {}", labels.type());
  Shape shape = scores.shape();
  shape[shape.axis(-1)] = 1;
  const Tensor numbers = labels.rank() < scores.rank() ? unsqueeze(labels, {-1}) : labels;
  if (!std::ranges::equal(numbers.shape(), shape, std::not_fn(differ)))
    fail("expected one label per row of {}, got {}", scores.type(), labels.type());
  return cast(numbers, DType::int64);
}

namespace nn {
namespace {

Tensor reduced(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::mean ? mean(losses) : reduction == Reduction::sum ? sum(losses) : losses;
}

}  // namespace

Tensor SoftmaxCrossEntropyWithLogits::construct(const Tensor& logits, const Tensor& labels) const {
  const ExactScope exact;
  const Tensor logarithms = log_softmax(widened(logits));
  if (!options_.sparse) {
    if (!std::ranges::equal(labels.shape(), logits.shape(), std::not_fn(differ)))
      fail("the labels must have the shape of the logits, {}, got {}; for class numbers set `sparse`",
           logits.shape(), labels.type());
    return reduced(-sum(logarithms * cast(labels, logarithms.dtype()), {-1}), options_.reduction);
  }
  const Tensor numbers = class_numbers(logits, labels);
  ensure(numbers >= 0, "a label is negative; classes are numbered from 0");  // it would count from the end
  return reduced(-squeeze(gather_elements(logarithms, numbers, -1), {-1}), options_.reduction);
}

Tensor MSELoss::construct(const Tensor& prediction, const Tensor& label) const {
  const ExactScope exact;
  return reduced(square(prediction - label_like(prediction, label)), reduction_);
}

Tensor L1Loss::construct(const Tensor& prediction, const Tensor& label) const {
  const ExactScope exact;
  return reduced(abs(prediction - label_like(prediction, label)), reduction_);
}

Tensor BCEWithLogitsLoss::construct(const Tensor& logits, const Tensor& labels) const {
  const ExactScope exact;
  const Tensor x = widened(logits);
  const Tensor y = label_like(logits, labels);
  const Tensor positive = options_.pos_weight.defined() ? y * options_.pos_weight : y;
  const Tensor losses = positive * softplus(-x) + (1 - y) * softplus(x);
  return reduced(options_.weight.defined() ? losses * options_.weight : losses, options_.reduction);
}

}  // namespace nn
}  // namespace engine
