#include "dist/ranks.hpp"

namespace {

/// Each four rows take the branch that the first of them names.
struct Routed : nn::CellOf<Routed> {
  nn::Conv2d& conv = child<nn::Conv2d>("conv", 3, 12, 2);
  nn::CellList& activations = child<nn::CellList>("activations", nn::ReLU(), nn::ReLU6());

  Tensor construct(const Tensor& x, const Tensor& which) {
    Tensors blocks;
    for (std::int64_t row = 0; row < x.dim(0).value(); row += 4)
      blocks.push_back(
          mean(call(activations[select(which, 0, row)], conv(slice(x, 0, row, row + 4)) * 8), {2, 3}));
    return concat(blocks);
  }
};

void train_routed(const train::Dataset& data, bool is_parallel, std::optional<double> scale,
                  std::int64_t epochs, const std::filesystem::path& checkpoint) {
  Routed net = seeded<Routed>();
  if (is_parallel) net.set_parallel(data_parallel);
  std::vector<double> rates;
  for (std::int64_t step = 0; step < epochs * data.size(); ++step)
    rates.push_back(0.02 / static_cast<double>(step + 1));
  train::ModelOptions options{.amp = Amp::O2};
  if (scale) options.loss_scale_manager = train::DynamicLossScaleManager(*scale);
  train::Model model(net, nn::SoftmaxCrossEntropyWithLogits({false, nn::Reduction::mean}),
                     optim::Momentum(net.trainable_params(), rates, 0.9), options);
  model.train(epochs, data);
  model.save_checkpoint(checkpoint);
}

struct Scaled : nn::CellOf<Scaled> {
  Parameter a = parameter("a", number(1));
  Parameter b = parameter("b", number(1));
  Parameter c = parameter("c", number(1));

  Tensor construct(const Tensor& x, const Tensor& which) {
    const auto times = [](const Parameter& weight) -> Function {
      return [weight](const Tensor& y) { return weight * y; };
    };
    return call(switch_layer(which, {times(a), times(b), times(c)}), x);
  }
};

struct Mixture : nn::CellOf<Mixture> {
  nn::Dense& router = child<nn::Dense>("router", 6, 4);
  nn::CellList& experts =
      child<nn::CellList>("experts", nn::Dense(6, 3), nn::Dense(6, 3), nn::Dense(6, 3), nn::Dense(6, 3));

  Tensor construct(const Tensor& x) {
    const auto [shares, chosen] = top_k(softmax(router(x)), 2);
    return call(switch_layer(chosen, shares, experts), x);
  }
};

struct Normalized : nn::CellOf<Normalized> {
  nn::Dense& first = child("first", nn::Dense(6, 5, {.has_bias = false}));
  nn::BatchNorm& norm = child("norm", nn::BatchNorm(5, {.sync = true}));
  nn::Dense& head = child<nn::Dense>("head", 5, 3);
  Tensor construct(const Tensor& x) { return head(tanh(norm(first(x)))); }
};

}  // namespace

TEST_CASE("four rows on each rank train as the whole batch does on one" * doctest::test_suite("acceptance")) {
  Generator random(11);
  const Tensor x = random.normal({32, 3, 2, 2});
  const Tensor labels =
      cast(unsqueeze(random.uniform({32}, 0, 12, DType::int64), {1}) == arange(12), DType::float32);
  const Tensor probe = random.normal({128, 3, 2, 2});
  const Tensor alternating = cast(floor_div(arange(32), 4) % 2, DType::int32);
  const auto own_file = shared_file("alone" + std::to_string(dist::rank()) + ".ckpt");

  for (const Tensor& which : {zeros({32}, DType::int32), ones({32}, DType::int32), alternating}) {
    const auto predictions = [&](const std::filesystem::path& checkpoint) {
      Routed net = seeded<Routed>();
      if (!checkpoint.empty()) REQUIRE(train::load_checkpoint(net, checkpoint).is_complete());
      return net(probe, concat({which, which, which, which}));
    };
    const train::Dataset data = train::Dataset({x, which, labels}).batch(4 * dist::size());
    // The default scale overflows in all the steps of one epoch. So also start lower, and go on for longer.
    using Run = std::tuple<std::optional<double>, std::int64_t, bool>;
    for (const auto& [scale, epochs, moves] :
         {Run{{}, 1, false}, Run{64, 1, true}, Run{{}, 16 / data.size(), true}}) {
      train_routed(data, false, scale, epochs, own_file);
      train_routed(own_rows(data), true, scale, epochs, shared_file("shared.ckpt"));
      const Tensor alone = predictions(own_file);
      const Tensor shared = predictions(shared_file("shared.ckpt"));
      CHECK_EQ(amax(abs(alone - predictions({}))).item<double>() > 0.05, moves);
      CHECK_EQ(amax(abs(shared - predictions({}))).item<double>() > 0.05, moves);
      CHECK_CLOSE(shared, alone, 1e-3);
      dist::barrier();
    }
  }
}

TEST_SUITE("data parallel") {
  TEST_CASE("uneven blocks, and a last batch with fewer rows than ranks, count by their rows") {
    const train::Dataset data = table(15).shuffle(5).batch(7);
    for (const train::StepOptions& step :
         {train::StepOptions{.clip_norm = 0.5}, train::StepOptions{.accumulation_steps = 4}}) {
      Mlp alone = seeded<Mlp>();
      Mlp shared = seeded<Mlp>();
      CHECK_CLOSE(outcome_of_training(shared.set_parallel(data_parallel), own_rows(data), {.step = step}),
                  outcome_of_training(alone, data, {.step = step}), 1e-5);
    }
  }

  TEST_CASE("ranks that route their rows to different experts train as one does") {
    const train::Dataset data = table(16).shuffle(5).batch(4);
    Mixture alone = seeded<Mixture>();
    Mixture shared = seeded<Mixture>();
    CHECK_CLOSE(outcome_of_training(shared.set_parallel(data_parallel), own_rows(data)),
                outcome_of_training(alone, data), 1e-5);
  }

  TEST_CASE("each form of loss gives one rank's result, with ignored labels too") {
    Generator random(3);
    const Tensor x = random.normal({15, 6});
    const Tensor labels = values({-100, -100, -100, -100, 0, 1, 2, 1, -100, 0, 2, 2, 1, 0, 1}, DType::int64);
    const train::Dataset data = train::Dataset({x, labels}).batch(7);
    const auto cross_entropy = [](nn::Reduction reduction) {
      return nn::SoftmaxCrossEntropyWithLogits({true, reduction});
    };
    const auto own_loss = [&](const Function& finish) {
      return nn::Lambda([=](const Tensor& y, const Tensor&) { return finish(sum(square(y), {1})); });
    };
    for (const Held<nn::Cell>& loss : std::vector<Held<nn::Cell>>{
             cross_entropy(nn::Reduction::none), cross_entropy(nn::Reduction::mean),
             cross_entropy(nn::Reduction::sum), own_loss([](const Tensor& rows) { return rows; }),
             own_loss([](const Tensor& rows) { return mean(rows); })}) {
      const auto outcome = [&](bool is_parallel) {
        Mlp net = seeded<Mlp>();
        if (is_parallel) net.set_parallel(data_parallel);
        train::Model model(net, loss, optim::SGD(net.trainable_params(), 0.05),
                           {.metrics = {{"accuracy", train::Accuracy()}}});
        Losses losses;
        model.train(1, is_parallel ? own_rows(data) : data, {.callbacks = {losses}});
        for (const auto& [name, value] : model.eval(is_parallel ? own_rows(data) : data))
          losses.all.push_back(value);
        Tensors all = weights_of(net);
        all.push_back(values(losses.all));
        return all;
      };
      CHECK_CLOSE(outcome(true), outcome(false), 1e-5);
    }
  }

  TEST_CASE("a NaN gradient on one rank is an error on all, and changes no weight") {
    Scaled net;
    net.set_parallel(data_parallel);
    train::TrainOneStepCell step(net, optim::SGD(net.trainable_params(), 0.1));
    CHECK_FAILS(RuntimeError, "not finite", step(number(dist::rank() == 1 ? not_a_number : 2), index_of(0)));
    step(number(2), index_of(0));
    CHECK_CLOSE(net.a, number(0.8));
  }

  TEST_CASE("ranks take different branches, and a weight that none uses is left alone") {
    for (const bool skips : {false, true}) {
      for (const bool averages : {false, true}) {
        Scaled net;
        net.set_parallel({.mode = dist::Mode::data_parallel, .gradients_mean = averages});
        train::TrainOneStepCell step(
            net, optim::SGD(net.trainable_params(), 0.1, {.weight_decay = 0.5, .skip_unused = skips}));
        step(number(2), index_of(dist::rank() == 0 ? 0 : 1));
        const double share = averages ? 1.0 / dist::size() : 1;
        CHECK_CLOSE(stack({net.a, net.b, net.c}),
                    values({0.95 - 0.2 * share, 0.95 - 0.2 * share * (dist::size() - 1), skips ? 1 : 0.95}));
      }
    }
  }

  TEST_CASE("ranks loop different numbers of times, or not at all") {
    struct Power : nn::CellOf<Power> {
      Parameter base = parameter("base", number(2));
      Tensor construct(const Tensor& times) {
        return while_loop([&](const Tensor& i, const Tensor&) { return i < times; },
                          [&](const Tensor& i, const Tensor& y) { return std::tuple(i + 1, y * base); },
                          index_of(0), number(1))[1];
      }
    } net;
    net.set_parallel({.mode = dist::Mode::data_parallel});
    train::TrainOneStepCell(
        net, optim::SGD(net.trainable_params(), 1.0, {.skip_unused = true}))(index_of(dist::rank()));
    double slope = 0;
    for (int power = 1; power < dist::size(); ++power) slope += power * std::pow(2, power - 1);
    CHECK_CLOSE(net.base, number(2 - slope));
  }

  TEST_CASE("an overflow on one rank makes all skip the step and lower the scale") {
    Scaled net;
    net.set_parallel(data_parallel);
    const train::DynamicLossScaleManager scale(8);
    train::TrainOneStepWithLossScaleCell step(net, optim::SGD(net.trainable_params(), 0.1), scale);
    CHECK(std::get<1>(step(number(dist::rank() == 1 ? inf : 2), index_of(0))).item<bool>());
    CHECK_SAME(stack({net.a, scale.scale()}), values({1, 4}));
    CHECK_FALSE(std::get<1>(step(number(2), index_of(0))).item<bool>());
    CHECK_CLOSE(net.a, number(0.8));
  }

  TEST_CASE("a synchronised BatchNorm sees the whole batch") {
    struct Plain : Normalized {
      Plain() { insert_child_to_cell("norm", nn::BatchNorm(5)); }
    };
    const train::Dataset data = table(16).batch(7);
    Plain alone = seeded<Plain>();
    Normalized shared = seeded<Normalized>();
    CHECK_CLOSE(outcome_of_training(shared.set_parallel(data_parallel), own_rows(data)),
                outcome_of_training(alone, data), 1e-4);
  }

  TEST_CASE("ranks start from rank 0's weights, or hear that theirs differ") {
    seed_random(7 + dist::rank());
    Mlp shared;
    shared.set_parallel(data_parallel);
    train::TrainOneStepCell step(train::WithLossCell(shared, mean_cross_entropy()),
                                 optim::SGD(shared.trainable_params()));
    CHECK_FAILS(RuntimeError, "parameter_broadcast", step(ones({2, 6}), arange(2)));
    CHECK_FAILS(RuntimeError, "parameter_broadcast", step(ones({2, 6}), arange(2)));

    Mlp alone = seeded<Mlp>();
    shared.set_parallel(
        {.mode = dist::Mode::data_parallel, .gradients_mean = true, .parameter_broadcast = true});
    CHECK_CLOSE(outcome_of_training(shared, own_rows(table(12).batch(6))),
                outcome_of_training(alone, table(12).batch(6)), 1e-5);
  }

  TEST_CASE("ranks that disagree about the model hear where") {
    for (const bool broadcasts : {false, true}) {
      nn::Dense net(4, dist::rank() == 1 ? 3 : 2);
      net.set_parallel({.mode = dist::Mode::data_parallel, .parameter_broadcast = broadcasts});
      train::TrainOneStepCell step(net, optim::SGD(net.trainable_params()));
      CHECK_FAILS(RuntimeError, "rank 1 has the weight 'weight' of float32[3, 4]", step(ones({1, 4})));
    }
    CHECK_FAILS(RuntimeError, "full_batch",
                nn::ReLU().set_parallel({.mode = dist::Mode::data_parallel, .full_batch = true}));
  }

  TEST_CASE("sums begin during the backward pass, in the buckets that set_comm_fusion names") {
    const Tensors batch{ones({2, 6}), arange(2)};
    const auto plan_with = [&](const std::function<void(Mlp&)>& fuse) {
      Mlp net = seeded<Mlp>();
      fuse(net);
      net.set_parallel(data_parallel);
      train::TrainOneStepCell step(train::WithLossCell(net, mean_cross_entropy()),
                                   optim::SGD(net.trainable_params()));
      return plan_text(step.compile(batch[0], batch[1]), batch);
    };
    CHECK_EQ(occurrences(plan_with([](Mlp&) {}), "begin_sum"), 1);
    CHECK_EQ(occurrences(plan_with([](Mlp& net) { net.set_comm_fusion(0); }), "begin_sum"), 6);
    const std::string plan = plan_with([](Mlp& net) {
      net.set_comm_fusion(2);
      net.head.set_comm_fusion(1);
    });
    CHECK_EQ(occurrences(plan, "begin_sum"), 2);
    CHECK_GE(
        occurrences(plan.substr(plan.find("begin_sum"), plan.rfind("begin_sum") - plan.find("begin_sum")),
                    "matmul"),
        3);
    CHECK_FAILS(ValueError, "negative", Mlp().set_comm_fusion(-1));
  }

  TEST_CASE("a layerwise parameter stays its rank's own, in clipping and checkpoints too") {
    const auto make = [](double weight) {
      nn::Dense net(1, 1, {.has_bias = false});
      assign(net.weight, weight);
      dist::set_layerwise_parallel(net.weight);
      net.set_parallel({.mode = dist::Mode::data_parallel, .parameter_broadcast = true});
      return net;
    };
    nn::Dense net = make(dist::rank());
    train::TrainOneStepCell(net, optim::SGD(net.trainable_params(), 1.0), 1,
                            {.clip_norm = 1})(full({1, 1}, 3));
    const Tensor expected = full({1, 1}, dist::rank() - 1 / std::sqrt(dist::size()));
    CHECK_CLOSE(net.weight, expected);
    train::save_checkpoint(net, shared_file("layerwise.safetensors"));
    CHECK_EQ(load_tensors(shared_file("layerwise.safetensors")).at("weight").dim(0), dist::size());
    const nn::Dense loaded = make(0);
    CHECK(train::load_checkpoint(loaded, shared_file("layerwise.safetensors")).is_complete());
    CHECK_CLOSE(loaded.weight, expected);
  }

  TEST_CASE("one rank's request stops all, and resuming restores each rank's random stream") {
    struct Dropping : Mlp {
      Dropping() {
        second.register_forward_hook(
            [](const std::string&, const Values&, const Value& y) { return Value(dropout(y, 0.5)); });
      }
    };
    struct Stop : train::Callback {
      void step_end(train::RunContext& run) override {
        run.is_stop_requested = run.step == 3 && dist::rank() == 1;
      }
    };
    const auto weights_after = [](bool stops, bool resumes) {
      Dropping net = seeded<Dropping>();
      seed_random(resumes ? 0 : 100 + dist::rank());
      train::Model model(net.set_parallel(data_parallel), mean_cross_entropy(),
                         optim::Adam(net.trainable_params()));
      if (resumes) model.resume(shared_file("stopped.safetensors"));
      model.train(2, own_rows(table(24).shuffle(1).batch(6)),
                  stops ? train::TrainOptions{.callbacks = {Stop()}} : train::TrainOptions());
      CHECK_EQ(model.progress().steps, stops ? 3 : 8);
      if (stops) model.save_checkpoint(shared_file("stopped.safetensors"));
      return weights_of(net);
    };
    weights_after(true, false);
    CHECK_SAME(weights_after(false, true), weights_after(false, false));
  }

  TEST_CASE("a failed save is an error on every rank") {
    Mlp net = seeded<Mlp>();
    const train::Model model(net.set_parallel(data_parallel));
    CHECK_FAILS(Error, "must end in", model.save_checkpoint(shared_file("model.txt")));
    dist::barrier();
  }
}
