#include "engine/nn/losses.hpp"

#include "engine/ops/activation.hpp"
#include "engine/ops/clip.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "nn/labels.hpp"
#include "ops/families.hpp"
#include "ops/shaping.hpp"
#include "trace/mode.hpp"
#include "trace/recorder.hpp"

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

Labels detail::class_numbers(const Tensor& scores, const Tensor& labels, std::int64_t ignored) {
  if (!is_integer(labels.dtype()))
    fail<TypeError>("labels that number the classes must be integers, got {}", labels.type());
  Shape shape = scores.shape();
  shape[shape.axis(-1)] = 1;
  const Tensor numbers = cast(labels.rank() < scores.rank() ? unsqueeze(labels, {-1}) : labels, DType::int64);
  if (!std::ranges::equal(numbers.shape(), shape, std::not_fn(differ)))
    fail("expected one label per row of {}, got {}", scores.type(), labels.type());
  const Tensor is_counted = numbers != ignored;
  const Tensor classes = where(is_counted, numbers, 0);
  // It would count from the end.
  ensure(classes >= 0,
         fmt::format("a label is negative; classes are numbered from 0, and {} stands for none", ignored));
  return {classes, is_counted};
}

Tensor detail::with_classes_last(const Tensor& x, const Tensor& scores, std::int64_t axis) {
  return x.rank() == scores.rank() && x.rank() > 1 ? move_axis(x, axis, -1) : x;
}

Tensor detail::reduced(const Tensor& losses, nn::Reduction reduction) {
  return reduction == nn::Reduction::mean  ? mean(losses)
         : reduction == nn::Reduction::sum ? sum(losses)
                                           : losses;
}

Labels detail::binary_labels(const Tensor& scores, const Tensor& labels, std::int64_t ignored) {
  const Tensor given = label_like(scores, labels);
  const Tensor is_counted = given != ignored;
  const Tensor values = where(is_counted, given, 0);
  ensure(~((values < 0) | (values > 1)),
         fmt::format("a binary label must lie between 0 and 1, or be {} for none", ignored));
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
  look_for(std::type_identity<nn::HuberLoss>(), {});
  look_for(std::type_identity<nn::KLDivLoss>(), {});
  look_for(std::type_identity<nn::CTCLoss>(), {});
  if (logits) ignored = nn::ignored_label;
  if (const auto* found = loss ? dynamic_cast<const nn::ClassLoss*>(&*loss) : nullptr) {
    reduction = found->options().reduction;
    if (dynamic_cast<const nn::CrossEntropyLoss*>(found) != nullptr) logits = nn::LogitKind::classes;
    class_axis = found->options().axis;
    ignored = found->options().ignore_index;
    class_weights = found->options().weight;
  }
}

double LossTraits::counted_share(const Tensor& labels) const {
  if (!ignored || (logits != nn::LogitKind::binary && is_floating(labels.dtype())) || labels.count() == 0)
    return 1;
  const std::vector<double> weights =
      class_weights.defined() ? class_weights.to_vector<double>() : std::vector<double>();
  double total = 0;
  for (const double label : labels.to_vector<double>()) {
    const bool has_weight = label >= 0 && label < static_cast<double>(weights.size());
    if (label != static_cast<double>(*ignored))
      total += has_weight ? weights[static_cast<std::size_t>(label)] : 1;
  }
  return total / static_cast<double>(labels.count());
}

namespace nn {
namespace {

/// A mean divides by the sum of the `shares`. That of no losses is zero, so a batch without labels does no
/// harm.
Tensor counted_losses(const Tensor& losses, const Tensor& is_counted, Reduction reduction,
                      const TensorLike& shares = 1) {
  const Tensor counted = where(is_counted, losses, 0);
  if (reduction != Reduction::mean) return reduced(counted, reduction);
  const Tensor total = sum(where(broadcast_to(is_counted, counted.shape()), shares.as(counted.dtype()), 0));
  return sum(counted) / where(total == 0, 1, total);
}

/// The product, in which zero times infinity is zero.
Tensor weighted(const Tensor& loss, const Tensor& weight) {
  return where(logical_and(weight == 0, loss == std::numeric_limits<double>::infinity()), 0, loss) * weight;
}

// These two take the logarithms of the predicted probabilities, with the classes last.

Tensor loss_of_probabilities(const Tensor& logarithms, const Tensor& labels,
                             const ClassLossOptions& options) {
  Tensor shares = cast(labels, logarithms.dtype());
  ensure(~(shares < 0), "a class has a negative weight in the labels");
  if (const double spread = options.label_smoothing; spread > 0)
    shares = shares * (1 - spread) + spread / as_scalar(shares.dim(-1), shares.dtype());
  if (options.weight.defined()) shares = shares * cast(options.weight, shares.dtype());
  return reduced(sum(weighted(-logarithms, shares), {-1}), options.reduction);
}

Tensor loss_of_classes(const Tensor& logarithms, const Tensor& labels, const ClassLossOptions& options) {
  const auto [classes, is_counted] = class_numbers(logarithms, labels, options.ignore_index);
  const Tensor weights = options.weight.defined() ? cast(options.weight, logarithms.dtype()) : Tensor();
  const Tensor own = weights.defined() ? gather(weights, squeeze(classes, {-1})) : Tensor();
  Tensor losses = -squeeze(gather_elements(logarithms, classes, -1), {-1});
  if (weights.defined()) losses = weighted(losses, own);
  if (const double spread = options.label_smoothing; spread > 0) {
    const Tensor of_all =
        weights.defined() ? mean(weighted(-logarithms, weights), {-1}) : -mean(logarithms, {-1});
    losses = losses * (1 - spread) + of_all * spread;
  }
  return counted_losses(losses, squeeze(is_counted, {-1}), options.reduction,
                        own.defined() ? own : TensorLike(1));
}

}  // namespace

Tensor SoftmaxCrossEntropyWithLogits::construct(const Tensor& logits, const Tensor& labels) const {
  const ExactScope exact;
  if (!options_.sparse && !std::ranges::equal(labels.shape(), logits.shape(), std::not_fn(differ)))
    fail("the labels must have the shape of the logits, {}, got {}; for class numbers set `sparse`",
         logits.shape(), labels.type());
  return (options_.sparse ? loss_of_classes : loss_of_probabilities)(log_softmax(widened(logits)), labels,
                                                                     {.reduction = options_.reduction});
}

ClassLoss::ClassLoss(bool takes_logits, ClassLossOptions options)
    : takes_logits_(takes_logits), options_(std::move(options)) {
  if (!(options_.label_smoothing >= 0 && options_.label_smoothing <= 1))
    fail("label_smoothing must be in [0, 1], got {}", options_.label_smoothing);
  const RecorderScope eager(nullptr);
  if (const Tensor& weight = options_.weight;
      weight.defined() && (weight.rank() != 1 || (!weight.is_traced() && !all(weight >= 0).item<bool>())))
    fail("the classes' weights must be a vector without negative numbers, got {}", weight.type());
}

Tensor ClassLoss::construct(const Tensor& scores, const Tensor& labels) const {
  const ExactScope exact;
  const auto describe = [&] {
    return fmt::format("with the classes on axis {} of {}", options_.axis, scores.type());
  };
  return with_context(
      [&] {
        const Tensor rows = with_classes_last(widened(scores), scores, options_.axis);
        if (options_.weight.defined() && differ(options_.weight.dim(0), rows.dim(-1)))
          fail("expected a weight for each class, got {}", options_.weight.type());
        if (is_floating(labels.dtype()) &&
            !std::ranges::equal(labels.shape(), scores.shape(), std::not_fn(differ)))
          fail("the labels must be integers, or probabilities of that shape; got {}", labels.type());
        return (is_floating(labels.dtype()) ? loss_of_probabilities : loss_of_classes)(
            takes_logits_ ? log_softmax(rows) : rows, with_classes_last(labels, scores, options_.axis),
            options_);
      },
      describe);
}

Tensor KLDivLoss::construct(const Tensor& prediction, const Tensor& label) const {
  const ExactScope exact;
  const Tensor given = label_like(prediction, label);
  if (!options_.log_target)
    ensure(~(given < 0), "KLDivLoss: a label is negative; for logarithms set `log_target`");
  const Tensor share = options_.log_target ? exp(given) : given;
  // A class without a share adds nothing, even if its prediction is minus infinity.
  const Tensor is_absent = share == 0;
  const Tensor gap = (options_.log_target ? given : log(where(is_absent, 1, given))) - prediction;
  const Tensor losses = share * where(is_absent, 0, gap);
  if (options_.reduction != Reduction::mean) return reduced(losses, options_.reduction);
  return sum(losses) / as_scalar(losses.rank() > 1 ? losses.dim(0) : 1, losses.dtype());
}

HuberLoss::HuberLoss(Reduction reduction, double delta) : reduction_(reduction), delta_(delta) {
  if (!(delta > 0)) fail("HuberLoss: delta must be positive, got {}", delta);
}

Tensor HuberLoss::construct(const Tensor& prediction, const Tensor& label) const {
  const ExactScope exact;
  const Tensor error = prediction - label_like(prediction, label);
  const Tensor limited = clamp(error, -delta_, delta_);
  return reduced(limited * (error - limited / 2), reduction_);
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
  return counted_losses(options_.weight.defined() ? weighted(losses, options_.weight) : losses, is_counted,
                        options_.reduction);
}

}  // namespace nn
}  // namespace engine
