#include "engine/train/metrics.hpp"

#include "core/fail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "nn/labels.hpp"

namespace engine::train {

using namespace detail;

namespace {

Tensor counted(const Tensor& terms, const Tensor& is_counted) {
  return gather(flatten(terms), flat_nonzero(flatten(broadcast_to(is_counted, terms.shape()))));
}

/// NaN is never right.
Tensor binary_hits(const Tensor& logits, const Tensor& label) {
  const auto [values, is_counted] = binary_labels(logits, label);
  return counted(where(values > 0.5, logits > 0, logits <= 0), is_counted);
}

}  // namespace

void MeanMetric::clear() {
  total_ = 0;
  count_ = 0;
}

void MeanMetric::update(const Tensor& prediction, const Tensor& label) {
  const Tensor all = terms(prediction, label);
  total_ += sum(cast(all, DType::float64)).item<double>();
  count_ += all.count();
}

double MeanMetric::eval() const {
  if (count_ == 0) fail<RuntimeError>("the metric has seen no data");
  return total_ / static_cast<double>(count_);
}

Accuracy::Accuracy(std::int64_t top) : top_(top) {
  if (top < 1) fail("Accuracy: top must be at least 1, got {}", top);
}

Tensor Accuracy::terms(const Tensor& prediction, const Tensor& label) const {
  const bool is_like_prediction = label.shape() == prediction.shape();
  if (prediction.dim(-1) == 1 || (prediction.rank() == 1 && label.count() == prediction.count()))
    return binary_hits(prediction, label);
  const auto [classes, is_counted] = is_like_prediction
                                         ? Labels{argmax(label, -1, true), any(label > 0, {-1}, true)}
                                         : class_numbers(prediction, label);
  const Tensor own = gather_elements(prediction, classes, -1);
  // Written so that NaN is never right.
  const Tensor is_behind = where(arange(prediction.dim(-1)) < classes, prediction < own, prediction <= own);
  return counted(sum(is_behind, {-1}, true) > std::max<std::int64_t>(prediction.dim(-1).value() - top_, 0),
                 is_counted);
}

Tensor BinaryAccuracy::terms(const Tensor& prediction, const Tensor& label) const {
  return binary_hits(prediction, label);
}

Tensor MAE::terms(const Tensor& prediction, const Tensor& label) const {
  return abs(prediction - label_like(prediction, label));
}
Tensor MSE::terms(const Tensor& prediction, const Tensor& label) const {
  return square(prediction - label_like(prediction, label));
}

}  // namespace engine::train
