// The callbacks that watch a figure or keep weights, and the metrics of classes.
#include <cmath>

#include "support/testing.hpp"

namespace {

/// Each epoch is one step of SGD that moves the weight from 0 by `rate` towards 100.
struct Walk {
  explicit Walk(double rate = 1) : model(net, nn::L1Loss(), optim::SGD(net.trainable_params(), rate)) {}

  void train(std::int64_t epochs, const std::vector<Held<train::Callback>>& callbacks, double best) {
    model.train(epochs, towards(100), {.callbacks = callbacks, .validation = towards(best)});
  }
  static train::Dataset towards(double label) {
    return train::Dataset({ones({1, 1}), full({1, 1}, label)}).batch(1);
  }
  double weight() const { return net.weight.item<double>(); }

  nn::Dense net{1, 1, {.has_bias = false, .weight_init = init::zeros()}};
  train::Model model;
};

}  // namespace

TEST_CASE("early stopping ends the run with the best epoch's weights, also after a resume") {
  const TemporaryFolder folder;
  Walk walk;
  train::EarlyStopping stop({.patience = 2});
  walk.train(20, {stop, train::ModelCheckpoint(folder / "")}, 3);
  CHECK(walk.model.progress().epochs == 5);
  CHECK(stop.best_epoch() == 3);
  CHECK(walk.weight() == 3);

  Walk resumed;
  resumed.model.resume(folder / "CKP-4_1.safetensors");
  resumed.train(20, {train::EarlyStopping({.patience = 2})}, 3);
  CHECK(resumed.model.progress().epochs == 5);
  CHECK(resumed.weight() == 3);
  CHECK_FAILS(Error, "f1", Walk().train(1, {train::EarlyStopping({.monitor = "f1"})}, 3));
}

TEST_CASE("a plateau lowers the rate") {
  Walk walk;
  walk.train(6, {train::ReduceLROnPlateau({.factor = 0.5, .patience = 1, .min_lr = 0.3})}, 1);
  CHECK(walk.weight() == doctest::Approx(1 + 1 + 1 + 0.5 + 0.5 + 0.3));
}

TEST_CASE("weight averaging leaves the mean of the steps") {
  Walk plain;
  plain.train(5, {train::WeightAveraging({.start_epoch = 2})}, 0);
  CHECK(plain.weight() == doctest::Approx((2 + 3 + 4 + 5) / 4.0));
  Walk decaying;
  decaying.train(3, {train::WeightAveraging({.decay = 0.5})}, 0);
  CHECK(decaying.weight() == doctest::Approx(1.5 * 0.5 + 3 * 0.5));
}

TEST_CASE("precision, recall, F1 and AUC of one logit") {
  const auto figure = [](train::Metric&& metric) {
    metric.update(values({2, 1, -1, 1, -3, 9}, {6, 1}), values({1, 0, 1, 1, 1, -100}, DType::int64));
    return doctest::Approx(metric.eval());
  };
  CHECK(figure(train::Precision()) == 2.0 / 3);
  CHECK(figure(train::Recall()) == 0.5);
  CHECK(figure(train::F1()) == 4.0 / 7);
  CHECK(figure(train::AUC()) == 1.5 / 4);
}

TEST_CASE("RMSProp and Adagrad take their formulas' steps") {
  const Parameter first(values({1}), "w");
  const Parameter second(values({1}), "w");
  optim::RMSProp rms(Parameters{first}, 0.1, {.alpha = 0.75});
  optim::Adagrad adagrad(Parameters{second}, 0.1);
  for (const double gradient : {3, 4}) {
    rms(Tensors{values({gradient})});
    adagrad(Tensors{values({gradient})});
  }
  CHECK_CLOSE(first, values({1 - 0.1 * 3 / 1.5 - 0.1 * 4 / std::sqrt(0.75 * 2.25 + 4)}));
  CHECK_CLOSE(second, values({1 - 0.1 - 0.1 * 4 / 5}));
}
