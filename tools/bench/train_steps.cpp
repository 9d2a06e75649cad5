// The engine's side of the training workloads, whose weights and batches training_workloads.py writes.
// Usage: train_steps WORKLOAD FILE THREADS. It then answers each line of standard input with one of output:
//   losses N   takes a step on each of the first N batches, and prints the losses
//   time S     takes steps on the first batch for S seconds, and prints the median milliseconds
//   profile N  takes N steps, and prints a line for each of their kernels, before an empty one
// Under mpirun each rank takes data-parallel steps on the same batches, and only "time" is answered.

#include <fmt/format.h>

#include <chrono>
#include <engine/engine.hpp>
#include <iostream>

using namespace engine;

namespace {

nn::Conv2d padded_conv(int in, int out, int kernel, int stride = 1) {
  return {in, out, kernel, {.stride = {stride}, .pad_mode = PadMode::pad, .padding = {kernel / 2}}};
}

struct SwitchNet : nn::CellOf<SwitchNet> {
  nn::Conv2d& conv = child("conv", nn::Conv2d(3, 12, 2, {.pad_mode = PadMode::valid}));
  nn::CellList& activations = child<nn::CellList>("activations", nn::ReLU(), nn::ReLU6());
  nn::Dense& dense = child<nn::Dense>("dense", 12, 12);

  Tensor construct(const Tensor& x, const Tensor& which) {
    return dense(flatten(call(activations[which], conv(x)), 1));
  }
};

struct BasicBlock : nn::CellOf<BasicBlock> {
  BasicBlock(int in, int out)
      : conv1(child("conv1", padded_conv(in, out, 3, out / in))),
        bn1(child<nn::BatchNorm>("bn1", out)),
        conv2(child("conv2", padded_conv(out, out, 3))),
        bn2(child<nn::BatchNorm>("bn2", out)),
        downsample(child("downsample",
                         in == out ? nn::SequentialCell()
                                   : nn::SequentialCell(padded_conv(in, out, 1, 2), nn::BatchNorm(out)))) {}

  Tensor construct(const Tensor& x) {
    const Tensor branch = bn2(conv2(relu(bn1(conv1(x)))));
    return relu(branch + downsample(x));
  }

  nn::Conv2d& conv1;
  nn::BatchNorm& bn1;
  nn::Conv2d& conv2;
  nn::BatchNorm& bn2;
  nn::SequentialCell& downsample;
};

struct ResNet18 : nn::CellOf<ResNet18> {
  ResNet18() {
    for (int stage = 0, in = 64; stage < 4; in = 64 << stage++) {
      stages.push_back(&child<nn::SequentialCell>(fmt::format("layer{}", stage + 1),
                                                  BasicBlock(in, 64 << stage),
                                                  BasicBlock(64 << stage, 64 << stage)));
    }
  }

  Tensor construct(const Tensor& image) {
    Tensor x = max_pool(relu(bn1(conv1(image))), {3}, {.strides = {2}, .pads = {1}});
    for (nn::SequentialCell* stage : stages) x = (*stage)(x);
    return fc(mean(x, {2, 3}));
  }

  nn::Conv2d& conv1 = child("conv1", padded_conv(3, 64, 7, 2));
  nn::BatchNorm& bn1 = child<nn::BatchNorm>("bn1", 64);
  nn::Dense& fc = child<nn::Dense>("fc", 512, 10);
  std::vector<nn::SequentialCell*> stages;
};

Held<nn::Cell> make_network(const std::string& name) {
  using namespace nn;
  if (name == "switch_net") return SwitchNet();
  if (name == "resnet18") return ResNet18();
  if (name == "mlp") return SequentialCell(Dense(784, 512), ReLU(), Dense(512, 512), ReLU(), Dense(512, 10));
  if (name == "cnn") {
    return SequentialCell(padded_conv(1, 32, 3), BatchNorm(32), ReLU(), MaxPool2d(2, 2),
                          padded_conv(32, 64, 3), BatchNorm(64), ReLU(), MaxPool2d(2, 2), Flatten(),
                          Dense(64 * 7 * 7, 128), ReLU(), Dense(128, 10));
  }
  if (name != "encoder") throw ValueError("there is no workload named " + name);
  const auto layer = [] {
    return TransformerEncoderLayer(
        256, 4,
        {.dim_feedforward = 1024, .dropout = 0, .activation = gelu, .batch_first = true, .norm_first = true});
  };
  return SequentialCell(Embedding(1000, 256), layer(), layer(), layer(), layer(),
                        Lambda([](const Tensor& x) { return mean(x, {1}); }), Dense(256, 10));
}

/// What rank 0 says holds for all.
double agreed(double value) { return dist::broadcast(Tensor::scalar(value)).item<double>(); }

/// The median milliseconds of the steps that fit into so many seconds.
double time_steps(double seconds, const std::function<void()>& step) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::chrono::duration<double, std::milli>> times;
  for (const auto end = Clock::now() + std::chrono::duration<double>(seconds);
       agreed(times.size() < 3 || Clock::now() < end ? 1 : 0) != 0;) {
    const Clock::time_point start = Clock::now();
    step();
    times.emplace_back(Clock::now() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2].count();
}

void serve(const std::string& name, const std::filesystem::path& file, int threads) {
  const NamedTensors tensors = load_tensors(file);
  const auto batch = [&](int number) {
    Tensors columns;
    for (std::string key; tensors.contains(key = fmt::format("batch{}.{}", number, columns.size()));)
      columns.push_back(tensors.at(key).clone());
    return columns;
  };
  const Held<nn::Cell> network = make_network(name);
  if (const train::LoadReport report = train::load_parameters(*network, tensors); !report.is_complete())
    throw ValueError(to_string(report));
  network->set_train().set_jit_config({.threads = threads});

  if (dist::size() > 1) network->set_parallel({.mode = dist::Mode::data_parallel, .gradients_mean = true});

  const Parameters weights = network->trainable_params();
  const bool uses_adam = name == "mlp" || name == "encoder";
  train::TrainOneStepCell step(
      train::WithLossCell(network, nn::SoftmaxCrossEntropyWithLogits({true, nn::Reduction::mean})),
      uses_adam ? Held<optim::Optimizer>(optim::AdamW(weights, 1e-3)) : optim::Momentum(weights, 1e-3, 0.9),
      1, {.clip_norm = name == "encoder" ? std::optional(1.0) : std::nullopt});
  const Tensors first = batch(0);
  const CompiledGraph graph =
      first.size() == 2 ? step.compile(first[0], first[1]) : step.compile(first[0], first[1], first[2]);
  Session session(graph);
  Tensors loss(1);

  const auto timed_step = [&] { session.run(first, loss); };
  if (dist::rank() > 0) {
    for (double seconds = agreed(0); seconds > 0; seconds = agreed(0)) time_steps(seconds, timed_step);
    return;
  }
  std::string command;
  for (double amount = 0; std::cin >> command >> amount; std::cout << std::endl) {
    if (command == "losses") {
      for (int number = 0; number < amount; ++number) {
        session.run(batch(number), loss);
        std::cout << fmt::format("{} ", loss[0].item<float>());
      }
      continue;
    }
    if (command == "profile") {
      for (int number = 0; number < amount; ++number) {
        for (const TimedStep& timed : session.profile(first, loss))
          std::cout << fmt::format("{} {} {} {} {}\n", 1000 * timed.seconds, timed.step.flops,
                                   timed.step.bytes, timed.step.backend, timed.step.description);
      }
      continue;
    }
    std::cout << time_steps(agreed(amount), timed_step);
  }
  agreed(0);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw ValueError("usage: train_steps WORKLOAD FILE THREADS");
    serve(argv[1], argv[2], std::stoi(argv[3]));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
