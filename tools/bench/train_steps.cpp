// The engine's side of the training workloads, whose weights and batches training_workloads.py writes.
// Usage: train_steps WORKLOAD FILE THREADS DEVICE AMP_LEVEL [tf32]. It answers each line of standard input
// with one of output:
//   losses N   takes a step on each of the first N batches, and prints the losses
//   time S     takes steps on the first batch for S seconds, and prints the median milliseconds
//   profile N  takes N steps, and prints a line for each of their kernels, before an empty one
// Under mpirun each rank takes data-parallel steps on the same batches, and only "time" is answered.

#include <fmt/format.h>

#include <engine/engine.hpp>
#include <iostream>
#include "timing.hpp"
#include "training_workloads.hpp"

using namespace engine;

namespace {

/// What rank 0 says holds for all.
double agreed(double value) { return dist::broadcast(Tensor::scalar(value)).item<double>(); }

double time_steps(double seconds, const std::function<void()>& step) {
  return median_milliseconds(seconds, step, [](bool goes_on) { return agreed(goes_on ? 1 : 0) != 0; });
}

void serve(const std::string& name, const std::filesystem::path& file, int threads, const Device& device,
           Amp amp, bool allow_tf32) {
  const NamedTensors tensors = load_tensors(file);
  const auto batch = [&](int number) {
    Tensors columns;
    for (std::string key; tensors.contains(key = fmt::format("batch{}.{}", number, columns.size()));)
      columns.push_back(tensors.at(key).clone().to(device));
    return columns;
  };
  const Held<nn::Cell> network = workloads::make_network(name);
  if (!name.ends_with(".onnx")) train::load_pretrained(*network, tensors, {.prefix = "weights"});
  network->to(device).set_train().set_jit_config({.threads = threads, .allow_tf32 = allow_tf32});

  if (dist::size() > 1) network->set_parallel({.mode = dist::Mode::data_parallel, .gradients_mean = true});

  train::TrainOneStepCell step =
      workloads::make_step(name, nn::MixedPrecision(network, amp, DType::bfloat16));
  const Tensors first = batch(0);
  const CompiledGraph graph = workloads::compile_step(step, first);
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
    const bool allow_tf32 = argc == 7 && argv[6] == std::string("tf32");
    if (argc != 6 && !allow_tf32)
      throw ValueError("usage: train_steps WORKLOAD FILE THREADS DEVICE AMP_LEVEL [tf32]");
    serve(argv[1], argv[2], std::stoi(argv[3]), argv[4], static_cast<Amp>(std::stoi(argv[5])), allow_tf32);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
