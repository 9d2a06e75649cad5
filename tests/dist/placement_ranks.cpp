#include "dist/ranks.hpp"

namespace {

/// The bytes that a layer of 1 MB and its Adam state take on this rank after a step, in MB.
double megabytes_kept(const std::function<void(nn::Cell&)>& arrange) {
  const std::size_t before = bytes_in_use();
  seed_random(7);
  nn::Dense net(512, 512);  // on the CPU, whose memory is what is counted
  arrange(net);
  optim::Adam optimizer(net.trainable_params());
  train::TrainOneStepCell(net, optimizer)(ones({1, 512}));
  return std::round(static_cast<double>(bytes_in_use() - before) / (1 << 20));
}

/// The same training in several arrangements, by a number.
void arrange(Mlp& net, int way) {
  if (way == 0) net.set_parallel(data_parallel);
  if (way == 1) net.shard({}, {{"first.weight", {dist::size(), 1}}, {"second.weight", {1, dist::size()}}});
  if (way == 2) net.second.place(dist::size() - 1);
  if (way == 3) net.set_parallel(data_parallel).set_param_ps({.server = dist::size() - 1});
}

constexpr int ways = 4;

Tensors train_until(std::int64_t epochs, int way, const std::filesystem::path& from,
                    const std::filesystem::path& to) {
  Mlp net = seeded<Mlp>();
  arrange(net, way);
  train::Model model(net, mean_cross_entropy(), optim::Adam(net.trainable_params(), 0.01, {.eps = 1e-3}));
  const train::Dataset data = table(20).shuffle(2).batch(8);
  if (!from.empty()) {
    model.predict(ones({1, 6}));  // so that the values must reach parameters that are in pieces already
    CHECK_EQ(to_string(model.resume(from)), "");
  }
  model.train(epochs, way == 0 || way == 3 ? own_rows(data) : data);
  if (!to.empty()) model.save_checkpoint(to);
  return weights_of(net);
}

std::filesystem::path checkpoint_of(int way) {
  return shared_file("way" + std::to_string(way) + (way % 2 == 0 ? ".ckpt" : ".safetensors"));
}

}  // namespace

TEST_SUITE("placement") {
  TEST_CASE("placed cells run on their ranks alone, and train as on one") {
    const int last = dist::size() - 1;
    Mlp alone = seeded<Mlp>();
    Mlp net = seeded<Mlp>();
    net.first.place(0);
    net.second.place(last);
    CHECK_CLOSE(outcome_of_training(net, table(20).batch(8)), outcome_of_training(alone, table(20).batch(8)),
                1e-5);

    CHECK(net.parameter_layout_dict().at("second.weight").owner == last);
    CHECK_FALSE(net.parameter_layout_dict().contains("head.weight"));

    net.head.place(last);
    const Tensors batch{ones({5, 6}), arange(5) % 3};
    train::TrainOneStepCell step(train::WithLossCell(net, mean_cross_entropy()),
                                 optim::SGD(net.trainable_params()));
    const std::string plan = plan_text(step.compile(batch[0], batch[1]), batch);
    CAPTURE(plan);
    const bool takes_part = dist::rank() == 0 || dist::rank() == last;
    CHECK_EQ(contains(plan, "matmul(float32[5, 6], float32[6, 24])"), dist::rank() == 0);
    CHECK_EQ(contains(plan, "matmul(float32[5, 24], float32[24, 12])"), dist::rank() == last);
    CHECK_EQ(occurrences(plan, "send(float32[5, 24])"),
             takes_part ? 1 : 0);  // forward from one, backward from the other
    CHECK_EQ(occurrences(plan, "receive("), takes_part ? 1 : 0);
    CHECK_FAILS(ValueError, "there is no rank", net.place(dist::size()));
  }

  TEST_CASE("placed cells in a branch and a loop") {
    struct Experts : nn::CellOf<Experts> {
      nn::CellList& experts = child<nn::CellList>("experts", nn::Dense(6, 6), nn::Dense(6, 6));
      Tensor construct(const Tensor& x) {
        const auto step = [&](const Tensor& i, const Tensor& y) {
          return std::tuple(i + 1, tanh(call(experts[i % 2], y)));
        };
        return while_loop([](const Tensor& i, const Tensor&) { return i < 3; }, step, index_of(0), x)[1];
      }
    };
    Experts alone = seeded<Experts>();
    Experts net = seeded<Experts>();
    for (const int rank : {0, 1}) net.experts[rank].place(rank);
    CHECK_CLOSE(outcome_of_training(net, table(8).batch(4)), outcome_of_training(alone, table(8).batch(4)),
                1e-5);
  }

  TEST_CASE("a parameter server trains as data parallelism does") {
    const train::Dataset data = table(15).batch(7);
    Mlp alone = seeded<Mlp>();
    Mlp net = seeded<Mlp>();
    net.set_parallel(data_parallel);
    net.first.set_param_ps();
    net.head.set_param_ps({.server = 1});
    net.set_param_ps({.recurse = false});
    const train::ModelOptions options{.loss_scale_manager = train::DynamicLossScaleManager(4),
                                      .step = {.clip_norm = 0.5}};
    CHECK_CLOSE(outcome_of_training(net, own_rows(data), options), outcome_of_training(alone, data), 1e-5);
    CHECK_FALSE(net.first.weight.has_data());
    CHECK(net.second.weight.has_data());
  }

  TEST_CASE("ranks take different branches to served weights") {
    struct Experts : nn::CellOf<Experts> {
      nn::CellList& experts =
          child<nn::CellList>("experts", nn::Dense(2, 1), nn::Dense(2, 1), nn::Dense(2, 1));
      Tensor construct(const Tensor& x, const Tensor& which) { return square(call(experts[which], x)); }
    };
    const auto trained = [](bool is_served) {
      Experts net = seeded<Experts>();
      net.set_parallel(data_parallel);
      if (is_served) net.set_param_ps();
      train::TrainOneStepCell step(
          net, optim::SGD(net.trainable_params(), 0.1, {.momentum = 0.9, .skip_unused = true}));
      for (int i = 0; i < 3; ++i) step(ones({1, 2}), index_of((dist::rank() + i) % 3));
      return weights_of(net);
    };
    CHECK_SAME(trained(true), trained(false));
  }

  TEST_CASE("only the owner, or the server, keeps a weight and its optimizer state") {
    CHECK_EQ(megabytes_kept([](nn::Cell&) {}), 3);
    CHECK_EQ(megabytes_kept([](nn::Cell& net) { net.place(1); }), dist::rank() == 1 ? 3 : 0);
    CHECK_EQ(megabytes_kept([](nn::Cell& net) { net.set_parallel(data_parallel).set_param_ps(); }),
             dist::rank() == 0 ? 3 : 0);
  }
}

TEST_CASE("a checkpoint of each arrangement" * doctest::test_suite("save")) {
  for (int way = 0; way < ways; ++way) {
    train_until(1, way, {}, checkpoint_of(way));
    CHECK_EQ(load_tensors(checkpoint_of(way)).at("moment2.first.weight").shape(), Shape{24, 6});
  }
}

TEST_CASE("each arrangement goes on from each checkpoint" * doctest::test_suite("resume")) {
  const Tensors unbroken = train_until(2, -1, {}, {});
  for (int saved = 0; saved < ways; ++saved) {
    for (int way = -1; way < ways; ++way)
      CHECK_CLOSE(train_until(2, way, checkpoint_of(saved), {}), unbroken, 1e-5);
  }
}
