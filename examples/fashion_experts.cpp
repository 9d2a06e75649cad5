// Trains one network with two heads on Fashion-MNIST. An input chooses in each run between the quick head and
// the careful one, and only that one computes. The model is saved, with inputs and results for both.
#include "support.hpp"

using namespace engine;

namespace {

struct Experts : nn::CellOf<Experts> {
  nn::Conv2d& conv = child("conv", nn::Conv2d(1, 16, 3));
  nn::BatchNorm& norm = child<nn::BatchNorm>("norm", 16);
  nn::CellList& heads = child<nn::CellList>(
      "heads", nn::SequentialCell(nn::Flatten(), nn::Dense(16 * 14 * 14, 10)),
      nn::SequentialCell(nn::Conv2d(16, 32, 3, {.has_bias = true}), nn::ReLU(), nn::MaxPool2d(2, 2),
                         nn::Flatten(), nn::Dense(32 * 7 * 7, 128), nn::ReLU(), nn::Dense(128, 10)));

  Tensor construct(const Tensor& image, const Tensor& head) {
    return call(switch_layer(head, heads), max_pool(relu(norm(conv(image))), {2}));
  }
};

void run(const std::vector<std::filesystem::path>& paths) {
  const auto& [data, output] = std::tie(paths[0], paths[1]);
  constexpr int epochs = 4;
  seed_random(1);
  const auto with_any_head = [](const Tensors& batch, Generator& random) {
    return Tensors{batch[0], random.uniform({}, 0, 2, DType::int32), batch[1]};
  };
  const train::Dataset training = fashion_mnist(data, "train").shuffle(1).batch(64).map(with_any_head);

  Experts net;
  train::Model model(net,
                     nn::SoftmaxCrossEntropyWithLogits({.sparse = true, .reduction = nn::Reduction::mean}),
                     optim::AdamW(net.trainable_params(), optim::cosine_decay(3e-3, epochs * training.size()),
                                  {.skip_unused = true}),
                     {.metrics = {{"accuracy", train::Accuracy()}}});
  model.train(epochs, training, {.callbacks = {train::LossMonitor(std::cout, training.size())}});

  const train::Dataset test = fashion_mnist(data, "t10k");
  const Tensor images = test.batch(8).epoch()[0][0];
  save_tensor(images, output / "images.npy");
  for (const int head : {0, 1}) {
    const Tensor which = Tensor::scalar(head);
    const auto with_this_head = [&](const Tensors& batch) { return Tensors{batch[0], which, batch[1]}; };
    const double accuracy = model.eval(test.batch(250).map(with_this_head)).at("accuracy");
    std::cout << "head " << head << ": test accuracy " << accuracy << ", first classes "
              << argmax(model.predict(images, which)) << '\n';
    require_accuracy(accuracy, 0.88);
    save_tensor(which, output / ("head" + std::to_string(head) + ".npy"));
  }

  const Graph graph =
      trace(net, {{"image", {DType::float32, {"batch", 1, 28, 28}}}, {"head", {DType::int32, {}}}});
  save(graph, output / "experts.safetensors");
  const CompiledGraph deployed = compile(graph, {.freeze_parameters = true});
  for (const int head : {0, 1})
    save_tensor(deployed.run({images, Tensor::scalar(head)})[0],
                output / ("expected" + std::to_string(head) + ".npy"));
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "FASHION_MNIST_FOLDER OUTPUT_FOLDER", run); }
