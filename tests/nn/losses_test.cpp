// How losses and metrics read labels: masked classes, ignored labels, and shapes.
#include <cmath>

#include "support/onnx_writer.hpp"

namespace {

using T = const Tensor&;
using nn::Reduction;

double metric_of(train::Metric&& metric, T scores, T labels) {
  metric.update(scores, labels);
  return metric.eval();
}

}  // namespace

TEST_CASE("a class with the label 0 may have a logit of -inf") {
  const Tensor logits = values({0, std::log(3.0), -inf}, {1, 3});
  for (const bool is_sparse : {false, true}) {
    nn::SoftmaxCrossEntropyWithLogits loss({is_sparse, Reduction::mean});
    check_every_way(value_and_grad(loss), {logits, is_sparse ? Tensor::from({0}) : values({1, 0, 0}, {1, 3})},
                    {number(std::log(4.0)), values({-0.75, 0.75, 0}, {1, 3})});
  }
  CHECK_SAME(nn::SoftmaxCrossEntropyWithLogits()(logits, values({0, 0, 1}, {1, 3})), values({inf}));

  nn::BCEWithLogitsLoss bce({.reduction = Reduction::sum, .weight = values({1, 1, 0, 1})});
  check_every_way(value_and_grad(bce), {values({-inf, inf, inf, 0}), values({0, 1, 0, 1})},
                  {number(std::log(2.0)), values({0, 0, 0, -0.5})});
}

TEST_CASE("a label of -100 is left out of the loss and of its mean") {
  const Tensor logits = log(values({2, 1, 1, 9, 9, 9, 1, 2, 1, 3, 4, 1}, {4, 3}));
  const Tensor labels = Tensor::from({0, -100, 2, 1});
  const double two = std::log(2.0);
  const auto loss = [](Reduction reduction) { return nn::SoftmaxCrossEntropyWithLogits({true, reduction}); };
  CHECK_CLOSE(loss(Reduction::none)(logits, labels), values({two, 0, 2 * two, two}));
  CHECK_CLOSE(loss(Reduction::sum)(logits, labels), number(4 * two));
  auto mean_loss = loss(Reduction::mean);
  check_every_way(value_and_grad(mean_loss), {logits, labels},
                  {number(4 * two / 3),
                   values({-0.5, 0.25, 0.25, 0, 0, 0, 0.25, 0.5, -0.75, 0.375, -0.5, 0.125}, {4, 3}) / 3});
  check_every_way(value_and_grad(mean_loss), {logits, labels * 0 - 100}, {number(0), zeros({4, 3})});
  CHECK_FAILS(RuntimeError, "negative", mean_loss(logits, labels - 1));
  CHECK_FAILS(RuntimeError, "negative", nn::SoftmaxCrossEntropyWithLogits()(logits, full({4, 3}, -100)));

  nn::BCEWithLogitsLoss bce;
  check_every_way(value_and_grad(bce), {zeros({3}), values({1, -100, 0})},
                  {number(two), values({-0.25, 0, 0.25})});
  for (const double label : {-1.0, 2.0})
    CHECK_FAILS(RuntimeError, "between 0 and 1", bce(zeros({1}), values({label})));

  CHECK(metric_of(train::Accuracy(), logits, labels) == 2.0 / 3);
  CHECK(metric_of(train::Accuracy(), values({1, 1, 1}, {3, 1}), Tensor::from({1, -100, 0})) == 0.5);

  // However the rows fall into batches.
  for (const Reduction reduction : {Reduction::none, Reduction::mean}) {
    for (const int batch : {1, 2, 3}) {
      train::Model model(nn::Lambda([](T x) { return x; }), loss(reduction), {},
                         {.metrics = {{"accuracy", train::Accuracy()}}});
      const auto figures = model.eval(train::Dataset({logits, labels}).batch(batch));
      CHECK_CLOSE(values({figures.at("loss"), figures.at("accuracy")}), values({4 * two / 3, 2.0 / 3}));
    }
  }
}

TEST_CASE("a negative label of an ONNX loss does not count from the end") {
  namespace onnx = onnx_writer;
  const TemporaryFolder folder;
  const Graph graph = load(folder.write(
      "loss.onnx",
      onnx::model(onnx::graph(
          {onnx::input("x", DType::float32, {"1", "200"}), onnx::input("label", DType::int64, {"1"})}, {},
          {onnx::node("SoftmaxCrossEntropyLoss", {"x", "label"}, {"y"})}, {"y"}))));
  CHECK_FAILS(RuntimeError, "ignore_index",
              compile(graph).run({zeros({1, 200}), values({-100}, DType::int64)}));
}

TEST_CASE("a negative id of an Embedding does not count from the end") {
  CHECK_FAILS(RuntimeError, "negative", nn::Embedding(200, 2)(Tensor::from({-100})));
}

TEST_CASE("a label's rows meet the prediction's rows, or the loss refuses") {
  CHECK_SAME(nn::MSELoss()(number(3), values({1})), number(4));  // a last batch of one row, squeezed
  const Tensor rows = values({1, 2});
  for (const Shape& shape : {Shape{2}, Shape{2, 1}, Shape{2, 1, 1}}) {
    CHECK_SAME(nn::MSELoss()(reshape(rows, shape), rows), number(0));
    CHECK_SAME(nn::L1Loss()(rows, reshape(rows, shape)), number(0));
  }
  CHECK_FAILS(ValueError, "would not line up", nn::MSELoss()(ones({2, 2}), rows));
  CHECK_FAILS(ValueError, "would not line up", nn::MSELoss()(ones({2, 2, 3}), ones({2, 3})));
  CHECK_SAME(nn::MSELoss()(ones({3, 2}), rows), number(0.5));
}

TEST_CASE("accuracy takes a vector of scores as one logit for each row, and BinaryAccuracy any") {
  CHECK(metric_of(train::Accuracy(), values({3, 1, -1, 2}), values({1, 1, 1, 1})) == 0.75);
  CHECK(metric_of(train::BinaryAccuracy(), values({3, 1, -1, not_a_number}, {2, 2}),
                  values({1, 1, 0, 0}, {2, 2})) == 0.75);
}

TEST_CASE("cross entropy with weights, smoothing, an ignored label and a class axis") {
  const Tensor scores = log(values({0.5, 0.25, 0.9, 0.5, 0.75, 0.1}, {1, 2, 3}));
  const Tensor labels = values({0, 1, -100}, {1, 3}, DType::int64);
  CHECK_CLOSE(nn::CrossEntropyLoss({.weight = values({1, 3})})(scores, labels),
              -(log(number(0.5)) + 3 * log(number(0.75))) / 4);
  CHECK_CLOSE(nn::NLLLoss({.reduction = nn::Reduction::sum, .label_smoothing = 0.5})(scores, labels),
              -(log(number(0.5)) + 0.75 * log(number(0.75)) + 0.25 * log(number(0.25))));
}

TEST_CASE("Huber, KL and CTC") {
  CHECK_CLOSE(nn::HuberLoss(nn::Reduction::none, 2)(values({1, 5}), zeros({2})), values({0.5, 8}));
  CHECK_CLOSE(nn::KLDivLoss()(log(values({0.5, 0.5, 0}, {1, 3})), values({1, 0, 0}, {1, 3})), log(number(2)));
  // Of the four paths of two steps, all but two blanks spell the class once.
  const Function ctc = [](const Tensor& x, const Tensor& targets) { return nn::CTCLoss()(log(x), targets); };
  check_every_way(ctc, {values({0.5, 0.5, 0.2, 0.8}, {2, 1, 2}), values({1, -1}, {1, 2}, DType::int64)},
                  {-log(number(0.9))});
}
