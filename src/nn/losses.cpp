#include "engine/nn/losses.hpp"

#include "engine/ops/activation.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "nn/labels.hpp"
#include "ops/families.hpp"
#include "trace/mode.hpp"

namespace engine {

using namespace detail;

Tensor detail::label_like(const Tensor& prediction, const Tensor& label) {
  const auto trimmed = [](const Shape& shape) {
    const auto* end = shape.end();
    while (end != shape.begin() && end[-1] == 1) --end;
    return Shape(shape.begin(), end);
  };
  const DType dtype = promote(prediction.dtype(), DType::float32);
  if (label.rank() > 0 && label.rank() != prediction.rank()) {
    if (std::ranges::equal(trimmed(label.shape()), trimmed(prediction.shape()), std::not_fn(differ)))
      return cast(reshape(label, prediction.shape()), dtype);
    if (prediction.rank() > 0 && label.dim(0) != 1 && label.dim(0) == prediction.dim(0))
      fail(
          "the label is {} and the prediction {}, so their rows would not line up; give the label as many "
          "axes",
          label.type(), prediction.type());
  }
  require_broadcasts_to(label.shape(), prediction.shape(), "the label");
  return cast(label, dtype);
}

Labels detail::class_numbers(const Tensor& scores, const Tensor& labels) {
  if (!is_integer(labels.dtype()))
    fail<TypeError>("labels that number the classes must be integers, got {}", labels.type());
  Shape shape = scores.shape();
  shape[shape.axis(-1)] = 1;
  const Tensor numbers = cast(labels.rank() < scores.rank() ? unsqueeze(labels, {-1}) : labels, DType::int64);
  if (!std::ranges::equal(numbers.shape(), shape, std::not_fn(differ)))
    fail("expected one label per row of {}, got {}", scores.type(), labels.type());
  const Tensor is_counted = numbers != nn::ignored_label;
  const Tensor classes = where(is_counted, numbers, 0);
  // It would count from the end.
  ensure(classes >= 0, "a label is negative; classes are numbered from 0, and -100 stands for none");
  return {classes, is_counted};
}

Labels detail::binary_labels(const Tensor& scores, const Tensor& labels) {
  const Tensor given = label_like(scores, labels);
  const Tensor is_counted = given != nn::ignored_label;
  const Tensor values = where(is_counted, given, 0);
  ensure(logical_not(logical_or(values<0, values> 1)),
         "a binary label must lie between 0 and 1, or be -100 for none");
  return {values, is_counted};
}

LossTraits::LossTraits(const Held<nn::Cell>& loss) {
  const auto look_for = [&]<class Loss>(std::type_identity<Loss>, std::optional<nn::LogitKind> kind) {
    if (const auto* found = loss ? dynamic_cast<const Loss*>(&*loss) : nullptr) {
      reduction = found->reduction();
      logits = kind;
    }
  };
  look_for(std::type_identity<nn::SoftmaxCrossEntropyWithLogits>(), nn::LogitKind::classes);
  look_for(std::type_identity<nn::BCEWithLogitsLoss>(), nn::LogitKind::binary);
  look_for(std::type_identity<nn::MSELoss>(), {});
  look_for(std::type_identity<nn::L1Loss>(), {});
}

double LossTraits::counted_share(const Tensor& labels) const {
  if (!logits || (logits == nn::LogitKind::classes && is_floating(labels.dtype())) || labels.count() == 0)
    return 1;
  const std::vector<float> all = labels.to_vector<float>();
  const auto ignored = std::ranges::count(all, static_cast<float>(nn::ignored_label));
  return static_cast<double>(labels.count() - ignored) / static_cast<double>(labels.count());
}

namespace nn {
namespace {

Tensor reduced(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::mean ? mean(losses) : reduction == Reduction::sum ? sum(losses) : losses;
}

/// The mean of no losses is zero, so that a batch without labels does no harm.
Tensor reduced(const Tensor& losses, const Tensor& is_counted, Reduction reduction) {
  const Tensor counted = where(is_counted, losses, 0);
  if (reduction != Reduction::mean) return reduced(counted, reduction);
  return sum(counted) / maximum(sum(cast(broadcast_to(is_counted, counted.shape()), counted.dtype())), 1);
}

/// The product, in which zero times infinity is zero.
Tensor weighted(const Tensor& loss, const Tensor& weight) {
  return where(logical_and(weight == 0, loss == std::numeric_limits<double>::infinity()), 0, loss) * weight;
}

}  // namespace

Tensor SoftmaxCrossEntropyWithLogits::construct(const Tensor& logits, const Tensor& labels) const {
  const ExactScope exact;
  const Tensor logarithms = log_softmax(widened(logits));
  if (!options_.sparse) {
    if (!std::ranges::equal(labels.shape(), logits.shape(), std::not_fn(differ)))
      fail("the labels must have the shape of the logits, {}, got {}; for class numbers set `sparse`",
           logits.shape(), labels.type());
    const Tensor weights = cast(labels, logarithms.dtype());
    ensure(logical_not(weights < 0), "a class has a negative weight in the labels");
    return reduced(sum(weighted(-logarithms, weights), {-1}), options_.reduction);
  }
  const auto [classes, is_counted] = class_numbers(logits, labels);
  return reduced(-squeeze(gather_elements(logarithms, classes, -1), {-1}), squeeze(is_counted, {-1}),
                 options_.reduction);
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
  const auto [y, is_counted] = binary_labels(logits, labels);
  const Tensor positive = options_.pos_weight.defined() ? y * options_.pos_weight : y;
  const Tensor losses = weighted(softplus(-x), positive) + weighted(softplus(x), 1 - y);
  return reduced(options_.weight.defined() ? weighted(losses, options_.weight) : losses, is_counted,
                 options_.reduction);
}

}  // namespace nn
}  // namespace engine
