// Imports the model that routed.cpp wrote, and teaches its first head the mean of two numbers. The trunk is
// frozen and the second head never runs, so the other task stays as it was.
#include "support.hpp"

using namespace engine;

namespace {

void run(const std::vector<std::filesystem::path>& paths) {
  nn::GraphCell net(load(paths[0]));
  for (const Parameter& weight : net.trainable_params())
    weight.set_requires_grad(!weight.name().starts_with("trunk."));

  const Tensor x = Generator(2).normal({1024, 2});
  const train::Dataset data = train::Dataset({x, Tensor::scalar(0), mean(x, {1})}).batch(32);
  train::Model model(net, nn::MSELoss(), optim::Adam(net.trainable_params(), 0.01));
  model.train(30, data);
  std::cout << "loss " << model.eval(data).at("loss") << '\n';
  save(net.graph(), paths[1]);
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "MODEL OUTPUT_MODEL", run); }
