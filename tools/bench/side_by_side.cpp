// side_by_side LIBONNXRUNTIME MODEL.onnx INPUTS.npz THREADS MODE
//   rounds        checks that the engine and ONNX Runtime agree, and then answers the lines "error" with the
//   relative
//                 error, and "engine" and "peer" with that side's milliseconds in one round
//   engine, peer  prints that side's milliseconds from opening the file to the first result, and its peak MB
// Both write into buffers that exist already. The peer's library is named at run time, so that the one from
// its makers' Python wheel can be measured.
#define ORT_API_MANUAL_INIT
#include <dlfcn.h>
#include <fmt/format.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <engine/engine.hpp>
#include <iostream>
#include <thread>
#include "memory.hpp"

namespace {

using namespace engine;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// The median time of one call, in milliseconds.
template <class Run>
double time_round(const Run& run) {
  std::this_thread::sleep_for(200ms);  // the other side's workers stop spinning
  std::int64_t warm_runs = 0;
  for (const auto end = Clock::now() + 100ms; Clock::now() < end; ++warm_runs) run();

  // Calls are timed in batches of about a millisecond, so that reading the clock does not count.
  const std::int64_t batch = std::max<std::int64_t>(warm_runs / 100, 1);
  std::vector<double> times;
  for (const auto end = Clock::now() + 300ms; times.size() < 3 || Clock::now() < end;) {
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < batch; ++i) run();
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count() /
                    static_cast<double>(batch));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Ort::Value share(const Tensor& tensor) {
  if (tensor.dtype() != DType::float32 && tensor.dtype() != DType::int64)
    throw TypeError("only float32 and int64 are compared");
  const Ints sizes = tensor.shape().sizes();
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                                  tensor.data(), tensor.count() * size_of(tensor.dtype()), sizes.data(),
                                  sizes.size(),
                                  tensor.dtype() == DType::int64 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64
                                                                 : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
}

void load_peer(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  if (handle == nullptr) throw FileError(dlerror());
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(handle, "OrtGetApiBase"))();
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
}

struct Ours {
  Ours(const std::string& path, const NamedTensors& given, int threads)
      : model(compile(load(path), {.threads = threads})),
        inputs(model.order_inputs(given)),
        outputs(model.outputs().size()),
        session(model) {}

  void run() { session.run(inputs, outputs); }

  CompiledGraph model;
  Tensors inputs;
  Tensors outputs;
  Session session;
};

Ort::SessionOptions best_options(int threads) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads).SetInterOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  return options;
}

struct Peer {
  Peer(const std::string& path, const NamedTensors& inputs, int threads)
      : session(environment, path.c_str(), best_options(threads)), binding(session) {
    for (const auto& [name, tensor] : inputs) binding.BindInput(name.c_str(), share(tensor));
  }

  void run() { session.Run(options, binding); }

  Ort::Env environment{ORT_LOGGING_LEVEL_ERROR};
  Ort::RunOptions options;
  Ort::Session session;
  Ort::IoBinding binding;
};

void serve_rounds(const std::string& path, const NamedTensors& inputs, int threads) {
  Ours ours(path, inputs, threads);
  ours.run();
  Peer peer(path, inputs, threads);
  Tensors expected;
  for (const Tensor& output : ours.outputs) {
    const char* name = ours.model.outputs()[expected.size()].name.c_str();
    peer.binding.BindOutput(name, share(expected.emplace_back(zeros(output.shape(), output.dtype()))));
  }
  peer.run();

  double error = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const Tensor wanted = cast(expected[i], DType::float64);
    const auto relative = sqrt(sum(square(ours.outputs[i] - wanted)) / sum(square(wanted))).item<double>();
    if (!(relative <= 1e-4))
      throw ValueError(
          fmt::format("output {} differs from the peer's by {} in relative L2 error", i, relative));
    error = std::max(error, relative);
  }
  for (std::string line; std::getline(std::cin, line);)
    std::cout << (line == "error"  ? error
                  : line == "peer" ? time_round([&] { peer.run(); })
                                   : time_round([&] { ours.run(); }))
              << std::endl;
}

void start_up(const std::string& path, const NamedTensors& inputs, int threads, bool is_peer) {
  const auto start = Clock::now();
  std::optional<Peer> peer;
  std::optional<Ours> ours;
  if (is_peer) {
    for (const std::string& name : peer.emplace(path, inputs, threads).session.GetOutputNames())
      peer->binding.BindOutput(name.c_str(),
                               Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
    peer->run();
  } else {
    ours.emplace(path, inputs, threads).run();
  }
  std::cout << std::chrono::duration<double, std::milli>(Clock::now() - start).count() << ' '
            << megabytes("VmHWM:") << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 6) throw ValueError("usage: side_by_side LIBONNXRUNTIME MODEL.onnx INPUTS.npz THREADS MODE");
    const std::string mode = argv[5];
    if (mode != "engine") load_peer(argv[1]);
    const NamedTensors inputs = load_tensors(argv[3]);
    mode == "rounds" ? serve_rounds(argv[2], inputs, std::stoi(argv[4]))
                     : start_up(argv[2], inputs, std::stoi(argv[4]), mode == "peer");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "side_by_side: %s\n", error.what());
    return 1;
  }
}
