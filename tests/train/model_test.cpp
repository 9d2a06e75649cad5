#include <sstream>
#include <thread>

#include "support/testing.hpp"

namespace {

using T = const Tensor&;
using train::Dataset;
using train::RunContext;

struct Diary : train::Callback {
  void begin(RunContext& /*run*/) override { text += "<"; }
  void epoch_begin(RunContext& run) override { text += "[" + std::to_string(run.epoch); }
  void step_begin(RunContext& /*run*/) override { text += "("; }
  void step_end(RunContext& run) override {
    text += std::to_string(run.step) + ")";
    if (run.step == last_step) run.request_stop();
  }
  void epoch_end(RunContext& /*run*/) override { text += "]"; }
  void end(RunContext& /*run*/) override { text += ">"; }

  std::string text;
  std::int64_t last_step = 0;
};

/// Fits `y = w * x` from w = 0.
struct Regression {
  nn::Dense net{1, 1, {.has_bias = false, .weight_init = init::zeros()}};
  train::Model model{
      net, nn::MSELoss(), optim::SGD(net.trainable_params(), 0.01), {.metrics = {{"mae", train::MAE()}}}};
  Dataset data = Dataset({values({1, 2, 3}, {3, 1}), values({2, 4, 6})}).batch(2);
};

struct SwitchNet : nn::CellOf<SwitchNet> {
  nn::Conv2d& conv = child<nn::Conv2d>("conv", 3, 12, 2);
  nn::CellList& acts = child<nn::CellList>("acts", nn::ReLU(), nn::ReLU6());
  Tensor construct(T x, T which) { return mean(call(switch_layer(which, acts), conv(x)), {2, 3}); }
};

}  // namespace

TEST_CASE("callbacks nest, steps count across epochs, and a stop acts after its step") {
  const auto diary_of = [](train::TrainOptions options, std::int64_t last_step = 0) {
    Regression fit;
    Diary diary;
    diary.last_step = last_step;
    options.callbacks = {diary};
    fit.model.train(2, fit.data, options);
    return diary.text;
  };
  CHECK(diary_of({}) == "<[1(1)(2)][2(3)(4)]>");
  CHECK(diary_of({}, 3) == "<[1(1)(2)][2(3)]>");
  CHECK(diary_of({.initial_epoch = 1}) == "<[2(3)(4)]>");
  CHECK(diary_of({.dataset_sink_mode = true}) == "<[1(2)][2(4)]>");
  CHECK(diary_of({.dataset_sink_mode = true, .sink_size = 3}) == "<[1(3)][2(6)]>");
  CHECK_FAILS(ValueError, "sink_size", diary_of({.sink_size = 3}));
}

TEST_CASE("train, eval and predict set the phase, and a short last batch counts by its rows") {
  Regression fit;
  const std::map<std::string, double> before = fit.model.eval(fit.data);
  CHECK(before.at("mae") == 4);
  CHECK(before.at("loss") == doctest::Approx(56.0 / 3));
  std::ostringstream log;
  fit.model.train(1, fit.data, {.callbacks = {train::LossMonitor(log, 2)}});
  CHECK(fit.net.training());
  // w = 0.01 * 10, and then 0.1 + 0.01 * 2 * 3 * 5.7.
  CHECK(log.str() == "epoch: 1 step: 2, loss is 32.49\n");
  CHECK_CLOSE(fit.model.predict(ones({1, 1})), full({1, 1}, 0.442));
  CHECK_FALSE(fit.net.training());

  log.str("");
  fit.model.train(1, fit.data, {.callbacks = {train::LossMonitor(log, 5)}, .validation = fit.data});
  CHECK(contains(log.str(), "epoch: 1 validation, loss is "));
  CHECK_FAILS(ValueError, "data and then a label", fit.model.train(1, Dataset({ones({2, 1})})));
  CHECK_FAILS(ValueError, "no batches", fit.model.train(1, fit.data.batch(4, true)));
  CHECK_FAILS(ValueError, "without an optimizer", train::Model(fit.net).train(1, fit.data));
}

TEST_CASE("sink mode reads on another thread, trains to the same bits, and passes errors on") {
  skip_without_threads();
  std::thread::id reader;
  const auto row = [&](std::int64_t i) {
    reader = std::this_thread::get_id();
    if (i == 7) throw FileError("row 7 is lost");
    return Tensors{values({0.3 * static_cast<double>(i)}), number(1)};
  };
  const Dataset data = Dataset(7, row).shuffle(1).batch(2);
  Regression plain;
  plain.model.train(3, data);
  CHECK(reader == std::this_thread::get_id());
  Regression sunk;
  sunk.model.train(4, data, {.dataset_sink_mode = true, .sink_size = 3});
  CHECK(reader != std::this_thread::get_id());
  CHECK_SAME(sunk.net.weight, plain.net.weight);
  CHECK_FAILS(FileError, "row 7 is lost", sunk.model.train(1, Dataset(8, row), {.dataset_sink_mode = true}));
}

TEST_CASE("Accuracy takes class numbers, one-hot labels or one logit") {
  const auto accuracy = [](T scores, T labels, int top = 1) {
    train::Accuracy metric(top);
    metric.update(scores, labels);
    return metric.eval();
  };
  const Tensor scores = values({1, 2, 3, 3, 3, 1, 2, 1, 3, not_a_number, 0, 0}, {4, 3});
  const Tensor classes = Tensor::from({2, 1, 1, 0});
  CHECK(accuracy(scores, classes) == 0.25);
  CHECK(accuracy(scores, classes, 2) == 0.5);
  CHECK(accuracy(scores, cast(unsqueeze(classes, {1}) == arange(3), DType::float32)) == 0.25);
  CHECK(accuracy(values({1, -1}, {2, 1}), values({1, 1})) == 0.5);
}

TEST_CASE("a switch_layer network trains under O2 with a dynamic scale, and reloads from its checkpoint") {
  Generator random(1);
  const Tensor x = random.normal({32, 3, 2, 2}) * 8;  // large enough for ReLU6 to differ from ReLU
  const Tensor labels = cast(random.uniform({32, 1}, 0, 12, DType::int64) == arange(12), DType::float32);
  const Tensor probe = random.normal({128, 3, 2, 2});
  const std::vector rates{0.01, 0.008, 0.006, 0.004};
  Tensors trained;
  for (const int which : {0, 1}) {
    const Dataset data = Dataset({x, index_of(which), labels}).batch(32);
    const auto train_with = [&](const train::ModelOptions& options, std::int64_t updates) {
      const TemporaryFolder folder;
      seed_random(2);
      SwitchNet net;
      train::Model model(net, nn::SoftmaxCrossEntropyWithLogits({.reduction = nn::Reduction::mean}),
                         optim::Momentum(net.trainable_params(), rates, 0.9), options);
      train::ModelCheckpoint checkpoints(folder / "");
      // The default scale starts so high that the first steps overflow and are skipped.
      do {
        model.train(1, data, {.callbacks = {checkpoints}});
      } while (model.optimizer().global_step().item<int>() < updates);

      SwitchNet loaded;
      CHECK(train::load_checkpoint(loaded, checkpoints.latest()).is_complete());
      CHECK_SAME(loaded.conv.weight, net.conv.weight);
      return train::Model(loaded).predict(probe, index_of(which));
    };
    const Tensor untrained = train_with({.amp = Amp::O2}, 0);
    trained.push_back(train_with({.amp = Amp::O2}, 4));
    CHECK(amax(abs(trained.back() - untrained)).item<double>() > 0.02);
    CHECK_CLOSE(trained.back(), train_with({}, 4), 1e-3);
    CHECK_CLOSE(trained.back(),
                train_with({.amp = Amp::O2, .loss_scale_manager = train::DynamicLossScaleManager(128)}, 4),
                1e-3);
  }
  CHECK(amax(abs(trained[0] - trained[1])).item<double>() > 0.005);
}
