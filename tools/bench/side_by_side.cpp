// side_by_side LIBONNXRUNTIME MODEL.onnx INPUTS.npz THREADS MODE [FLOAT32.onnx]
//   rounds        checks the results, and then answers the lines "error" with the relative error, and
//   "engine"
//                 and "peer" with that side's milliseconds in one round
//   engine, peer  prints that side's milliseconds from opening the file to the first result, and its peak MB
// The engine must agree with ONNX Runtime. A quantised model's rounding makes them drift apart, so then each
// is compared with the FLOAT32 model that it was made from, and "error" gives both errors. Both write into
// buffers that exist already. The peer's library is named at run time, so that the one from its makers'
// Python wheel can be measured.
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

/// The largest relative L2 error.
double error_of(const Tensors& results, const Tensors& expected) {
  double error = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const Tensor wanted = cast(expected[i], DType::float64);
    const auto relative = sqrt(sum(square(results[i] - wanted)) / sum(square(wanted))).item<double>();
    error = relative <= error ? error : relative;
    if (std::isnan(error)) break;
  }
  return error;
}

void serve_rounds(const std::string& path, const NamedTensors& inputs, int threads,
                  const std::string& original) {
  Ours ours(path, inputs, threads);
  ours.run();
  Peer peer(path, inputs, threads);
  Tensors theirs;
  for (const Tensor& output : ours.outputs) {
    const char* name = ours.model.outputs()[theirs.size()].name.c_str();
    peer.binding.BindOutput(name, share(theirs.emplace_back(zeros(output.shape(), output.dtype()))));
  }
  peer.run();

  const Tensors expected = original.empty() ? theirs : compile(load(original)).run(ours.inputs);
  const double error = error_of(ours.outputs, expected);
  const double their_error = error_of(theirs, expected);
  if (!(error <= std::max(1e-4, 1.3 * their_error)))
    throw ValueError(fmt::format("the relative L2 error is {}, and the peer's {}", error, their_error));
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << (line == "error"  ? fmt::format("{} {}", error, their_error)
                  : line == "peer" ? fmt::to_string(time_round([&] { peer.run(); }))
                                   : fmt::to_string(time_round([&] { ours.run(); })))
              << std::endl;
  }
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
    if (argc != 6 && argc != 7)
      throw ValueError(
          "usage: side_by_side LIBONNXRUNTIME MODEL.onnx INPUTS.npz THREADS MODE [FLOAT32.onnx]");
    const std::string mode = argv[5];
    if (mode != "engine") load_peer(argv[1]);
    const NamedTensors inputs = load_tensors(argv[3]);
    mode == "rounds" ? serve_rounds(argv[2], inputs, std::stoi(argv[4]), argc == 7 ? argv[6] : "")
                     : start_up(argv[2], inputs, std::stoi(argv[4]), mode == "peer");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "side_by_side: %s\n", error.what());
    return 1;
  }
}
