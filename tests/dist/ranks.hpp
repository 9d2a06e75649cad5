// For the tests that every rank of a job runs. jobs_test.cpp starts each suite through mpirun.
#pragma once

#include <cmath>
#include <cstdlib>

#include "support/testing.hpp"

inline constexpr dist::ParallelOptions data_parallel{.mode = dist::Mode::data_parallel,
                                                     .gradients_mean = true};

/// A file in a folder that all ranks, and the jobs of one test, share.
inline std::filesystem::path shared_file(const std::string& name) {
  const char* folder = std::getenv("ENGINE_TEST_FOLDER");
  REQUIRE(folder != nullptr);
  return std::filesystem::path(folder) / name;
}

inline Device test_device() {
  const char* name = std::getenv("ENGINE_TEST_DEVICE");
  return name != nullptr ? name : "cpu";
}

/// The same weights on each rank, and each time.
template <class Network, class... Arguments>
Network seeded(const Arguments&... arguments) {
  seed_random(7);
  Network network(arguments...);
  network.to(test_device());
  return network;
}

inline Tensors weights_of(const nn::Cell& cell) {
  Tensors all;
  for (const Parameter& each : cell.get_parameters()) all.push_back(dist::gather_parameter(each));
  return all;
}

inline std::string plan_text(const CompiledGraph& graph, const Tensors& inputs) {
  std::string text;
  for (const PlanStep& step : graph.plan(inputs).steps) text += step.description + '\n';
  return text;
}

inline train::Dataset own_rows(const train::Dataset& data) { return data.shard(dist::size(), dist::rank()); }

inline nn::SoftmaxCrossEntropyWithLogits mean_cross_entropy() {
  return nn::SoftmaxCrossEntropyWithLogits({true, nn::Reduction::mean});
}

struct Mlp : nn::CellOf<Mlp> {
  nn::Dense& first = child<nn::Dense>("first", 6, 24);
  nn::Dense& second = child<nn::Dense>("second", 24, 12);
  nn::Dense& head = child<nn::Dense>("head", 12, 3);

  Tensor construct(const Tensor& x) { return head(tanh(second(gelu(first(x))))); }
};

/// For an Mlp.
inline train::Dataset table(std::int64_t rows) {
  Generator random(3);
  const Tensor x = random.normal({rows, 6});
  return train::Dataset({x, random.uniform({rows}, 0, 3, DType::int64)});
}

struct Losses : train::Callback {
  void step_end(train::RunContext& run) override { all.push_back(run.loss); }
  std::vector<double> all;
};

/// Each loss of two epochs of clipped AdamW, the figures of `eval`, and the weights.
inline Tensors outcome_of_training(nn::Cell& network, const train::Dataset& data,
                                   train::ModelOptions options = {.step = {.clip_norm = 0.5}}) {
  options.metrics["accuracy"] = train::Accuracy();
  train::Model model(network, mean_cross_entropy(),
                     optim::AdamW(network.trainable_params(), 0.01, {.eps = 1e-3}), options);
  Losses losses;
  model.train(2, data, {.callbacks = {losses}});
  for (const auto& [name, value] : model.eval(data)) losses.all.push_back(value);
  Tensors outcome = weights_of(network);
  outcome.push_back(values(losses.all));
  return outcome;
}
