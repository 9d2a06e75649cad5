#include "engine/train/metrics.hpp"

#include "core/fail.hpp"
#include "engine/ops/activation.hpp"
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
Tensor binary_hits(const Tensor& logits, const Tensor& label, std::int64_t ignored = nn::ignored_label) {
  const auto [values, is_counted] = binary_labels(logits, label, ignored);
  return counted(where(values > 0.5, logits > 0, logits <= 0), is_counted);
}

bool has_single_score(const Tensor& prediction, const Tensor& label) {
  return prediction.dim(-1) == 1 || (prediction.rank() == 1 && label.count() == prediction.count());
}

/// For class numbers or one-hot labels.
Labels classes_of(const Tensor& prediction, const Tensor& label, std::int64_t ignored) {
  return label.shape() == prediction.shape() ? Labels{argmax(label, -1, true), any(label > 0, {-1}, true)}
                                             : class_numbers(prediction, label, ignored);
}

/// Nothing for a class that is neither a label nor predicted.
std::optional<double> share_of(double part, double whole, double occurrences) {
  return occurrences == 0 ? std::nullopt : std::optional(whole == 0 ? 0 : part / whole);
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

Accuracy::Accuracy(std::int64_t top, const ClassOptions& classes) : top_(top), classes_(classes) {
  if (top < 1) fail("Accuracy: top must be at least 1, got {}", top);
}

Tensor Accuracy::terms(const Tensor& scores, const Tensor& labels) const {
  const Tensor prediction = with_classes_last(scores, scores, classes_.axis);
  const Tensor label = with_classes_last(labels, scores, classes_.axis);
  if (has_single_score(prediction, label)) return binary_hits(prediction, label, classes_.ignore_index);
  const auto [classes, is_counted] = classes_of(prediction, label, classes_.ignore_index);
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

void ClassMetric::update(const Tensor& prediction, const Tensor& given) {
  Tensor scores = cast(with_classes_last(prediction, prediction, options_.axis), DType::float64);
  const Tensor label = with_classes_last(given, prediction, options_.axis);
  const bool is_single = has_single_score(scores, label);
  Labels truth;
  Tensor predicted;
  if (is_single || options_.multi_label) {
    truth = binary_labels(scores, label, options_.ignore_index);
    truth.values = truth.values > 0.5;
    predicted = scores > 0;
  } else {
    truth = classes_of(scores, label, options_.ignore_index);
    const Tensor numbers = arange(scores.dim(-1));
    truth.values = numbers == gather(numbers, truth.values);  // the gather checks the labels
    predicted = (numbers == argmax(scores, -1, true)) & ~is_nan(scores);
    if (keeps_scores_) scores = log_softmax(scores);
  }

  const std::int64_t classes = is_single ? 1 : scores.dim(-1).value();
  if (tallies_.empty()) tallies_.resize(classes);
  if (std::ssize(tallies_) != classes)
    fail("the metric had {} classes, and now has {}", tallies_.size(), classes);
  const auto as_rows = [&](const Tensor& x) {
    return reshape(broadcast_to(x, scores.shape()), {-1, classes});
  };
  const auto add = [&](double Tally::*count, const Tensor& flags) {
    const std::vector<double> counts = sum(as_rows(flags & truth.is_counted), {0}).to_vector<double>();
    for (std::size_t i = 0; i < counts.size(); ++i) tallies_[i].*count += counts[i];
  };
  add(&Tally::hits, predicted & truth.values);
  add(&Tally::predicted, predicted);
  add(&Tally::labelled, truth.values);
  if (!keeps_scores_) return;
  const std::vector<double> values = scores.to_vector<double>();
  const std::vector<int> kinds =
      as_rows(where(truth.is_counted, cast(truth.values, DType::int32), -1)).to_vector<int>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (kinds[i] >= 0) tallies_[i % tallies_.size()].scores.emplace_back(values[i], kinds[i] == 1);
  }
}

double ClassMetric::eval() const {
  if (tallies_.empty()) fail<RuntimeError>("the metric has seen no data");
  std::span<const Tally> chosen = tallies_;
  Tally all;
  if (options_.of_class) {
    const std::int64_t first = tallies_.size() == 1 ? 1 : 0;  // a single score is that of class 1
    if (*options_.of_class < first || *options_.of_class - first >= std::ssize(tallies_))
      fail<IndexError>("the metric has no score for class {}", *options_.of_class);
    chosen = chosen.subspan(*options_.of_class - first, 1);
  } else if (options_.average == Average::micro) {
    for (const Tally& each : tallies_) {
      for (const auto count : {&Tally::hits, &Tally::predicted, &Tally::labelled}) all.*count += each.*count;
      all.scores.insert(all.scores.end(), each.scores.begin(), each.scores.end());
    }
    chosen = {&all, 1};
  }
  double total = 0;
  double weights = 0;
  for (const Tally& tally : chosen) {
    const double weight = options_.average == Average::weighted && chosen.size() > 1 ? tally.labelled : 1;
    const std::optional<double> own = figure(tally);
    total += own ? weight * *own : 0;
    weights += own ? weight : 0;
  }
  return weights > 0 ? total / weights : keeps_scores_ ? NAN : 0;
}

std::optional<double> Precision::figure(const Tally& tally) const {
  return share_of(tally.hits, tally.predicted, tally.predicted + tally.labelled);
}

std::optional<double> Recall::figure(const Tally& tally) const {
  return share_of(tally.hits, tally.labelled, tally.predicted + tally.labelled);
}

std::optional<double> F1::figure(const Tally& tally) const {
  return share_of(2 * tally.hits, tally.predicted + tally.labelled, tally.predicted + tally.labelled);
}

std::optional<double> AUC::figure(const Tally& tally) const {
  std::array<std::vector<double>, 2> sides;  // the others' scores, and the class's
  for (const auto& [score, is_own] : tally.scores) {
    if (std::isnan(score)) return NAN;
    sides[is_own ? 1 : 0].push_back(score);
  }
  if (sides[0].empty() || sides[1].empty()) return std::nullopt;
  std::ranges::sort(sides[0]);
  double wins = 0;
  for (const double score : sides[1]) {
    const auto ties = std::ranges::equal_range(sides[0], score);
    wins += static_cast<double>(ties.begin() - sides[0].begin()) + static_cast<double>(ties.size()) / 2;
  }
  return wins / static_cast<double>(sides[0].size()) / static_cast<double>(sides[1].size());
}

}  // namespace engine::train
