#include "bench/training_workloads.hpp"
#include "cuda/suites.hpp"
#include "dist/ranks.hpp"

namespace {

using T = const Tensor&;

/// The losses of a few steps, and then the weights.
Tensors trained(const Device& device, const std::function<Held<nn::Cell>()>& make, const Tensors& batch,
                const std::string& workload, bool is_compiled) {
  seed_random(7);
  const Held<nn::Cell> network = make();
  network->to(device).set_train();
  train::TrainOneStepCell step = workloads::make_step(workload, network);
  step.set_compiled(is_compiled);
  Tensors outcome;
  for (int i = 0; i < 4; ++i) outcome.push_back(step.invoke({batch.begin(), batch.end()}).as<Tensor>());
  for (const Parameter& weight : network->get_parameters()) {
    CHECK(Tensor(weight).device() == device);
    outcome.push_back(weight);
  }
  return outcome;
}

struct Recurrent : nn::CellOf<Recurrent> {
  nn::LSTM& lstm = child<nn::LSTM>("lstm", 4, 5);
  nn::GRU& gru = child<nn::GRU>("gru", 5, 3);
  Tensor construct(T x) { return gru(lstm(x).first).first; }
};

struct Experts : nn::CellOf<Experts> {
  nn::CellList& experts = child<nn::CellList>("experts", Mlp(), Mlp(), Mlp());
  Tensor construct(T x, T which) { return call(experts[which], x); }
};

}  // namespace

TEST_SUITE("gpu training") {
  TEST_CASE("each training workload leaves nothing to the CPU") {
    const auto labels = [](int rows) { return zeros({rows}, DType::int64); };
    for (const auto& [name, batch] :
         std::map<std::string, Tensors>{{"switch_net", {zeros({32, 3, 2, 2}), index_of(0), labels(32)}},
                                        {"mlp", {zeros({128, 784}), labels(128)}},
                                        {"cnn", {zeros({64, 1, 28, 28}), labels(64)}},
                                        {"resnet18", {zeros({8, 3, 224, 224}), labels(8)}},
                                        {"encoder", {zeros({16, 64}, DType::int64), labels(16)}}}) {
      const Held<nn::Cell> network = workloads::make_network(name);
      network->to(gpu()).set_train();
      train::TrainOneStepCell step = workloads::make_step(name, network);
      const PlanReport plan = workloads::compile_step(step, batch).plan(on_gpu(batch));
      CHECK_EQ(name + left_to_cpu(plan), name);
      CHECK_EQ(count_of(plan, "download"), name == "switch_net" ? 1 : 0);
    }
  }

  TEST_CASE("so does the acceptance scenario, whose overflow check stays on the GPU") {
    workloads::SwitchNet network;
    network.to(gpu());

    train::TrainOneStepWithLossScaleCell step(
        train::WithLossCell(nn::MixedPrecision(network, Amp::O2), mean_cross_entropy()),
        optim::Momentum(network.trainable_params(), std::vector{0.1, 0.05}, 0.9),
        train::DynamicLossScaleManager());
    const Tensors batch{zeros({32, 3, 2, 2}), index_of(1), zeros({32}, DType::int64)};
    const PlanReport plan = step.compile(batch[0], batch[1], batch[2]).plan(on_gpu(batch));
    CHECK_EQ(left_to_cpu(plan), "");
    CHECK_EQ(count_of(plan, "download"), 1);
  }

  TEST_CASE("an optimizer updates a weight and its state in one kernel") {
    using Make = std::function<Held<optim::Optimizer>(const Parameters&)>;
    for (const Make& make : {Make([](const Parameters& all) { return optim::AdamW(all, 0.01); }),
                             Make([](const Parameters& all) { return optim::Momentum(all, 0.1, 0.9); })}) {
      nn::Dense layer(7, 5, {.has_bias = false});
      layer.to(gpu());
      train::TrainOneStepCell step(layer, make(layer.trainable_params()));
      const Tensors batch = on_gpu({ones({2, 7})});
      const PlanReport plan = step.compile(batch[0]).plan(batch);
      CHECK_EQ(left_to_cpu(plan), "");
      // Besides the gradient, and the check that it is finite.
      const auto passes_over_weight = [](const PlanStep& each) {
        return each.op != "matmul" && each.op != "sum_of_squares" && contains(each.description, "[5, 7]");
      };
      CHECK_EQ(std::ranges::count_if(plan.steps, passes_over_weight), 1);
    }
  }

  TEST_CASE("convolutional, recurrent and attending networks train as on the CPU") {
    using namespace nn;
    Generator random(1);
    const Tensor labels = random.uniform({4}, 0, 3, DType::int64);
    const Tensor tokens = random.uniform({4, 5}, 0, 9, DType::int64);
    const auto pooled = [] { return Lambda([](T x) { return mean(x, {1}); }); };
    const std::vector<std::pair<std::function<Held<Cell>()>, Tensor>> cases{
        {[] {
           return SequentialCell(Conv2d(2, 4, 3), BatchNorm(4), ReLU(), MaxPool2d(2, 2), Conv2d(4, 4, 2),
                                 GroupNorm(2, 4), Flatten(), Dense(36, 3));
         },
         random.normal({4, 2, 6, 6})},
        {[&] {
           return SequentialCell(
               Embedding(9, 8),
               TransformerEncoderLayer(8, 2, {.dim_feedforward = 16, .dropout = 0, .batch_first = true}),
               pooled(), Dense(8, 3));
         },
         tokens},
        {[&] { return SequentialCell(Embedding(9, 4), Recurrent(), pooled()); }, tokens}};
    for (const auto& [make, x] : cases) {
      for (const bool is_compiled : {false, true})
        CHECK_CLOSE(trained(gpu(), make, {x, labels}, "cnn", is_compiled),
                    trained("cpu", make, {x, labels}, "cnn", true), 1e-5);
    }
  }

  TEST_CASE("clipping, accumulation, unused branches and overflows decide as on the CPU") {
    const auto outcome = [](const Device& device) {
      Experts network = seeded<Experts>();
      optim::AdamW optimizer(network.trainable_params(), 0.01, {.eps = 1e-3, .skip_unused = true});
      network.to(device);  // the optimizer's state follows
      train::TrainOneStepWithLossScaleCell step(train::WithLossCell(network, mean_cross_entropy()), optimizer,
                                                train::DynamicLossScaleManager(1024, 2, 2),
                                                {.accumulation_steps = 2, .clip_norm = 0.1});
      Generator random(4);
      Tensors all;
      for (int i = 0; i < 10; ++i) {
        const Tensor x = random.normal({5, 6}) * (i == 4 ? inf : 1);
        const auto [loss, overflow, scale] =
            step(x, index_of(i / 3 % 2), random.uniform({5}, 0, 3, DType::int64));
        all.insert(all.end(), {overflow, scale});
      }
      for (const Parameter& each : step.get_parameters()) all.push_back(each);
      return all;
    };
    CHECK_CLOSE(outcome(gpu()), outcome("cpu"), 1e-5);
  }

  TEST_CASE("a model trains, and its checkpoints and exports open on either device") {
    const TemporaryFolder folder;
    Mlp here = seeded<Mlp>();
    Mlp there = seeded<Mlp>();
    there.to(gpu());
    CHECK_CLOSE(outcome_of_training(there, table(23).batch(5)), outcome_of_training(here, table(23).batch(5)),
                1e-5);

    const Tensor x = Generator(1).normal({2, 6});
    for (const char* name : {"weights.safetensors", "weights.ckpt"}) {
      train::save_checkpoint(there, folder / name);
      for (const Device& device : {gpu(), Device()}) {
        Mlp fresh;
        fresh.to(device);
        CHECK(train::load_checkpoint(fresh, folder / name).is_complete());
        CHECK(fresh(x).device() == device);
        CHECK_CLOSE(fresh(x), here(x), 1e-5);
      }
    }
    for (const char* name : {"model.onnx", "model.safetensors", "model.json"}) {
      nn::export_cell(there, {x}, folder / name);
      CHECK_CLOSE(compile(load(folder / name)).run({x})[0], here(x), 1e-5);
    }
  }
}

TEST_CASE("a bad index on one rank changes no rank's weights" * doctest::test_suite("bad index")) {
  auto network = seeded<nn::Embedding>(9, 4);
  train::TrainOneStepCell step(network.set_parallel(data_parallel),
                               optim::SGD(network.trainable_params(), 1));
  const Tensor before = Tensor(network.trainable_params()[0]).to("cpu");
  const auto step_with = [&](int index) {
    return step(full({16}, dist::rank() == 1 ? index : 0, DType::int64));
  };
  if (dist::rank() == 1) {
    CHECK_FAILS(IndexError, "9 is out of range", step_with(9));
  } else {
    CHECK_FAILS(RuntimeError, "rank 1 has failed: the index 9 is out of range", step_with(9));
  }
  CHECK_SAME(weights_of(network)[0], before);
  step_with(0);  // the ranks are still in step
  CHECK_CLOSE(weights_of(network)[0], before - where(unsqueeze(arange(9), {1}) == 0, 16, 0));
}
