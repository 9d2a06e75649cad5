// Trains a network that takes one of two branches in each step, and exports it with both.
#include "support.hpp"

using namespace engine;

namespace {

struct Routed : nn::CellOf<Routed> {
  nn::Dense& trunk = child<nn::Dense>("trunk", 2, 32);
  nn::CellList& heads = child<nn::CellList>("heads", nn::Dense(32, 1), nn::Dense(32, 1));

  Tensor construct(const Tensor& x, const Tensor& task) {
    return call(switch_layer(task, heads), relu(trunk(x)));
  }
};

/// Task 0 is the larger of two numbers, and task 1 the smaller.
Tensors with_task(const Tensors& batch, Generator& random) {
  const Tensor task = random.uniform({}, 0, 2, DType::int32);
  return {batch[0], task, where(task == 0, amax(batch[0], {1}), amin(batch[0], {1}))};
}

void run(const std::vector<std::filesystem::path>& paths) {
  seed_random(1);
  Routed net;
  const train::Dataset data =
      train::Dataset({Generator(1).normal({1024, 2})}).shuffle(1).batch(32).map(with_task);
  train::Model model(net, nn::MSELoss(),
                     optim::Adam(net.trainable_params(), optim::cosine_decay(0.02, 30 * data.size()),
                                 {.skip_unused = true}));
  model.train(30, data);
  std::cout << "loss " << model.eval(data).at("loss") << '\n';

  save(trace(net, {{"x", {DType::float32, {"batch", 2}}}, {"task", {DType::int32, {}}}}), paths[0]);
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "OUTPUT_MODEL", run); }
