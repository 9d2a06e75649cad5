// A network that ends in a sigmoid or a softmax, under a loss that takes logits.
#include <cmath>

#include "support/testing.hpp"

namespace {

using T = const Tensor&;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// The network gives class 1 the logit `z` against class 0, and the label is 1.
void check_loss(const Function& network, bool is_binary, double z, double tolerance = 1e-6) {
  train::WithLossCell loss(nn::Lambda(network),
                           is_binary ? Held<nn::Cell>(nn::BCEWithLogitsLoss())
                                     : nn::SoftmaxCrossEntropyWithLogits({true, nn::Reduction::mean}));
  const Tensors inputs{full({1, 1}, z), Tensor::from({1})};
  const Tensor expected = number(-std::log(logistic(z)));
  check_every_way(loss, inputs, {expected}, tolerance);
  check_every_way(value_and_grad(loss), inputs, {expected, full({1, 1}, -logistic(-z))}, tolerance);
}

Tensor two_classes(T z) { return concat({zeros({1, 1}), z}, 1); }

}  // namespace

TEST_CASE("a last activation is applied once, even where it is saturated") {
  for (const double z : {1.0, -200.0}) {
    CAPTURE(z);
    check_loss([](T x) { return sigmoid(x); }, true, z);
    check_loss([](T x) { return cast(flatten(sigmoid(x)), DType::float64); }, true, z);
    check_loss([](T x) { return softmax(two_classes(x)); }, false, z);
    check_loss([](T x) { return transpose(softmax(transpose(two_classes(x)), 0)); }, false, z);
    check_loss([](T x) { return gather(softmax(two_classes(x)), index_of(1), 1); }, true, z);
    check_loss([](T x) { return sigmoid(concat({-x, x}, 1)); }, false, z);
  }
}

TEST_CASE("logits and their logarithms stay as they are") {
  check_loss([](T x) { return x; }, true, 4);
  check_loss([](T x) { return log_softmax(two_classes(x)); }, false, 4);
  check_loss([](T x) { return sigmoid(x * 0) * 2 * x; }, true, 4);
}

TEST_CASE("a last activation is seen within branches and under vmap") {
  const Function head = [](T x) { return sigmoid(x); };
  check_loss([&](T x) { return call(switch_(sum(x) > 0, head, head), x); }, true, 4, 1e-5);
  check_loss([&](T x) { return vmap(head)(x); }, true, 4, 1e-5);
  check_loss([](T x) { return concat({sigmoid(-x), sigmoid(x)}, 1); }, false, 4, 1e-5);
}

TEST_CASE("a softmax along another axis than the loss's is refused") {
  train::WithLossCell loss(nn::Softmax(1), nn::SoftmaxCrossEntropyWithLogits());
  CHECK_FAILS(ValueError, "classes on axis 1", loss(ones({1, 2, 2}), ones({1, 2, 2})));
}

TEST_CASE("a model with a last sigmoid trains and evaluates on logits, and predicts probabilities") {
  nn::Dense dense(1, 1, {.has_bias = false, .weight_init = init::constant(4)});
  train::Model model(nn::SequentialCell(dense, nn::Sigmoid()), nn::BCEWithLogitsLoss(),
                     optim::SGD({dense.weight}, 1),
                     {.metrics = {{"accuracy", train::Accuracy()}, {"mae", train::MAE()}}});
  const train::Dataset data = train::Dataset({values({1, -1}, {2, 1}), values({1, 0})}).batch(2);
  const auto figures = model.eval(data);
  CHECK_CLOSE(values({figures.at("loss"), figures.at("accuracy"), figures.at("mae")}),
              values({-std::log(logistic(4)), 1, logistic(-4)}));
  model.train(1, data);
  CHECK_CLOSE(model.predict(ones({1, 1})), full({1, 1}, logistic(4 + logistic(-4))));
  CHECK_CLOSE(dense.weight, full({1, 1}, 4 + logistic(-4)));
}
