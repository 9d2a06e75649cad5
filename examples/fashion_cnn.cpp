// Trains a small convolutional network on Fashion-MNIST with Momentum.
#include "support.hpp"

using namespace engine;

namespace {

nn::SequentialCell block(int in, int out) {
  return nn::SequentialCell(nn::Conv2d(in, out, 3), nn::BatchNorm(out), nn::ReLU(), nn::MaxPool2d(2, 2));
}

void run(const std::vector<std::filesystem::path>& paths) {
  constexpr int epochs = 5;
  seed_random(1);
  const train::Dataset training = fashion_mnist(paths[0], "train").shuffle(1).batch(64);
  const train::Dataset test = fashion_mnist(paths[0], "t10k").batch(250);

  nn::SequentialCell net(block(1, 32), block(32, 64), nn::Flatten(), nn::Dense(64 * 7 * 7, 128), nn::ReLU(),
                         nn::Dense(128, 10));
  const optim::Schedule rate = optim::with_warmup(optim::cosine_decay(0.03, epochs * training.size()), 200);
  train::Model model(net,
                     nn::SoftmaxCrossEntropyWithLogits({.sparse = true, .reduction = nn::Reduction::mean}),
                     optim::Momentum(net.trainable_params(), rate, 0.9, {.weight_decay = 5e-4}),
                     {.metrics = {{"accuracy", train::Accuracy()}}});
  model.train(epochs, training,
              {.callbacks = {train::LossMonitor(std::cout)}, .validation = test, .dataset_sink_mode = true});
  require_accuracy(model.eval(test).at("accuracy"), 0.91);
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "FASHION_MNIST_FOLDER", run); }
