// Trains a small mixture of experts on Fashion-MNIST. Each image goes to 2 of 8 experts, and each expert runs
// once in a step, on its own images.
#include "support.hpp"

using namespace engine;

namespace {

constexpr int width = 128;
constexpr int expert_count = 8;

struct Mixture : nn::CellOf<Mixture> {
  nn::Dense& embed = child<nn::Dense>("embed", 28 * 28, width);
  nn::Dense& router = child<nn::Dense>("router", width, expert_count);
  nn::CellList& experts = child<nn::CellList>("experts");
  nn::Dense& head = child<nn::Dense>("head", width, 10);

  Mixture() {
    while (experts.size() < expert_count)
      experts.append(
          nn::SequentialCell(nn::Dense(width, 2 * width), nn::GELU(), nn::Dense(2 * width, width)));
  }

  /// The classes' logits, and the router's probabilities.
  std::pair<Tensor, Tensor> construct(const Tensor& images) {
    const Tensor x = relu(embed(flatten(images, 1)));
    const Tensor shares = softmax(router(x));
    const Top best = top_k(shares, 2);
    const Tensor mixed = switch_layer(best.indices, best.values / sum(best.values, {1}, true), experts)(x);
    return {head(x + mixed), shares};
  }
};

/// The share of all choices that goes to each expert.
Tensor loads(const Tensor& shares) { return mean(one_hot(top_k(shares, 2).indices, expert_count), {0, 1}); }

/// Without the second term, a few experts would get all the images.
struct BalancedLoss : nn::CellOf<BalancedLoss> {
  nn::CrossEntropyLoss& cross_entropy = child<nn::CrossEntropyLoss>("cross_entropy");

  Tensor construct(const std::pair<Tensor, Tensor>& outputs, const Tensor& labels) {
    const auto& [logits, shares] = outputs;
    return cross_entropy(logits, labels) + 0.05 * expert_count * sum(loads(shares) * mean(shares, {0}));
  }
};

void run(const std::vector<std::filesystem::path>& paths) {
  constexpr int epochs = 5;
  seed_random(1);
  const train::Dataset training = fashion_mnist(paths[0], "train").shuffle(1).batch(128);
  const train::Dataset test = fashion_mnist(paths[0], "t10k").batch(1000);

  Mixture net;
  train::Model model(
      net, BalancedLoss(),
      optim::AdamW(net.trainable_params(), optim::cosine_decay(2e-3, epochs * training.size())),
      {.metrics = {{"accuracy", train::Accuracy()}}});
  model.train(epochs, training,
              {.callbacks = {train::LossMonitor(std::cout, training.size())}, .validation = test});
  std::cout << "the experts' loads: " << loads(net(test.epoch()[0][0]).second) << '\n';
  require_accuracy(model.eval(test).at("accuracy"), 0.87);
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "FASHION_MNIST_FOLDER", run); }
