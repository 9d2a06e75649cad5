#include "engine/train/metrics.hpp"

#include "core/fail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/reduction.hpp"
#include "nn/labels.hpp"

namespace engine::train {

using namespace detail;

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
  if (prediction.dim(-1) == 1) return (prediction > 0) == (label_like(prediction, label) > 0.5);
  const Tensor classes =
      label.shape() == prediction.shape() ? argmax(label, -1, true) : class_numbers(prediction, label);
  ensure(classes >= 0, "a label is negative; classes are numbered from 0");
  const Tensor own = gather_elements(prediction, classes, -1);
  // Written so that NaN is never right.
  const Tensor is_behind = where(arange(prediction.dim(-1)) < classes, prediction < own, prediction <= own);
  return sum(is_behind, {-1}) > std::max<std::int64_t>(prediction.dim(-1).value() - top_, 0);
}

Tensor MAE::terms(const Tensor& prediction, const Tensor& label) const {
  return abs(prediction - label_like(prediction, label));
}
Tensor MSE::terms(const Tensor& prediction, const Tensor& label) const {
  return square(prediction - label_like(prediction, label));
}

}  // namespace engine::train
