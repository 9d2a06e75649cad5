// Fine-tunes a pretrained ResNet-18 on a folder of images, which has train/<class>/ and validation/<class>/.
#include "resnet18.hpp"
#include "support.hpp"

using namespace engine;

namespace {

void run(const std::vector<std::filesystem::path>& paths) {
  constexpr int epochs = 4;
  constexpr int size = 112;  // half of what it was trained on, to be quick
  seed_random(1);
  const train::Dataset training =
      train::Dataset::from_image_folder(
          paths[1] / "train",
          {vision::random_resized_crop(size, {.min_area = 0.7}), vision::random_flip(), vision::normalize()})
          .shuffle(1)
          .batch(32);
  const train::Dataset validation =
      train::Dataset::from_image_folder(
          paths[1] / "validation", {vision::resize(size), vision::center_crop(size), vision::normalize()})
          .batch(50);

  resnet::ResNet18 net;
  train::load_pretrained(net, paths[0]);
  net.replace_child("fc", nn::Dense(512, std::ssize(training.classes())));
  net.freeze("conv1").freeze("bn1").freeze("layer1");
  std::cout << net << '\n';

  const optim::Schedule rate = optim::with_warmup(optim::cosine_decay(1e-3, epochs * training.size()), 20);
  train::Model model(net, nn::CrossEntropyLoss({.label_smoothing = 0.1}),
                     optim::AdamW(net.trainable_params(), rate),
                     {.metrics = {{"accuracy", train::Accuracy()}, {"f1", train::F1()}}});
  model.train(
      epochs, training,
      {.callbacks = {train::LossMonitor(std::cout, 20), train::EarlyStopping({.monitor = "accuracy"})},
       .validation = validation});
  nn::export_cell(net, {zeros({1, 3, size, size})}, paths[2]);
  std::cout << "saved " << paths[2].string() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "WEIGHTS IMAGE_FOLDER MODEL_TO_SAVE", run); }
