// Serves the model that routed.cpp wrote from two threads, which share one copy of its weights. Each works on
// the host's own buffers, under a deadline.
#include <future>

#include "support.hpp"

using namespace engine;

namespace {

float answer(const CompiledGraph& model, std::array<float, 2> numbers, int task) {
  Session session(model);  // a real worker keeps it between requests
  std::array<float, 1> result{};
  const Tensors inputs{TensorOf<float>::wrap(numbers, {1, 2}), Tensor::scalar(task)};
  Tensors outputs{TensorOf<float>::wrap(result, {1, 1})};
  const CancelScope deadline(std::chrono::seconds(10));
  session.run(inputs, outputs);
  return result[0];
}

void run(const std::vector<std::filesystem::path>& paths) {
  set_memory_limit(64 << 20);
  const CompiledGraph model = compile(load(paths[0]), {.threads = 1});
  std::vector<std::future<float>> answers;
  for (const int task : {0, 1})
    answers.push_back(std::async(std::launch::async, answer, model, std::array{1.F, -0.5F}, task));
  for (std::future<float>& each : answers) std::cout << each.get() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "MODEL", run); }
