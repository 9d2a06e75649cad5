// side_by_side LIBONNXRUNTIME MODEL.onnx INPUTS.npz THREADS MODE [FLOAT32.onnx]
// The mode "rounds" answers lines: "error" with the engine's and ONNX Runtime's relative errors, and "engine
// SECONDS" or "peer SECONDS" with that side's milliseconds. The modes "engine" and "peer" print that side's
// milliseconds from opening the file to the first result, and its peak MB. "engine-widths" and "peer-widths"
// print the mean milliseconds of runs that each cut the input's last axis to a size that is new.
// The errors are against ONNX Runtime, or against the FLOAT32 model that a quantised one was made from. Both
// sides write into buffers that exist already. The peer's library is named at run time, so that the one from
// its makers' Python wheel can be measured.
#define ORT_API_MANUAL_INIT
#include <dlfcn.h>
#include <fmt/format.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <engine/engine.hpp>
#include <iostream>
#include "memory.hpp"

namespace {

using namespace engine;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// The median time of one call, in milliseconds.
template <class Run>
double time_calls(const Run& run, double seconds) {
  const auto time_batch = [&](std::int64_t calls) {
    const auto start = Clock::now();
    for (std::int64_t i = 0; i < calls; ++i) run();
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count() /
           static_cast<double>(calls);
  };
  // Short calls are timed in batches, so that reading the clock does not count.
  std::vector<double> times{time_batch(1)};
  const auto batch = std::max<std::int64_t>(static_cast<std::int64_t>(0.2 / times[0]), 1);
  for (const auto end = Clock::now() + seconds * 1s; times.size() < 3 || Clock::now() < end;)
    times.push_back(time_batch(batch));
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// ONNX's numbers for the dtypes.
constexpr std::array type_codes{9, 3, 5, 6, 7, 2, 4, 12, 13, 10, 16, 1, 11};

Ort::Value share(const Tensor& tensor) {
  const Ints sizes = tensor.shape().sizes();
  return Ort::Value::CreateTensor(
      Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault), tensor.data(),
      tensor.count() * size_of(tensor.dtype()), sizes.data(), sizes.size(),
      static_cast<ONNXTensorElementDataType>(type_codes.at(static_cast<std::size_t>(tensor.dtype()))));
}

/// Undefined for maps and texts.
Tensor copy_of(Ort::Value& value) {
  if (!value.IsTensor()) return {};
  const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  const auto code = std::ranges::find(type_codes, type.GetElementType());
  if (code == type_codes.end()) return {};
  Tensor copy = Tensor::empty(Ints(type.GetShape()), static_cast<DType>(code - type_codes.begin()));
  std::copy_n(value.GetTensorData<std::byte>(), copy.count() * size_of(copy.dtype()),
              static_cast<std::byte*>(copy.data()));
  return copy;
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
    unbind_results();
  }

  /// The next run allocates them, and later runs reuse them.
  void unbind_results() {
    for (const std::string& name : session.GetOutputNames())
      binding.BindOutput(name.c_str(), Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
  }

  void run() {
    session.Run(options, binding);
    if (allocates) unbind_results();
  }

  Ort::Env environment{ORT_LOGGING_LEVEL_ERROR};
  Ort::RunOptions options;
  Ort::Session session;
  Ort::IoBinding binding;
  bool allocates = false;
};

/// The largest relative L2 error, or infinity if a type differs.
double error_of(const Tensors& results, const Tensors& expected) {
  double error = 0;
  for (std::size_t i = 0; i < expected.size() && !std::isnan(error); ++i) {
    if (!expected[i].defined()) continue;
    if (results[i].type() != expected[i].type()) return INFINITY;
    const Tensor given = cast(results[i], DType::float64);
    const Tensor wanted = cast(expected[i], DType::float64);
    const Tensor agrees = logical_or(given == wanted, logical_and(is_nan(given), is_nan(wanted)));
    const Tensor size = maximum(sum(square(where(is_finite(wanted), wanted, 0))), 1e-60);
    const auto relative = sqrt(sum(square(where(agrees, 0, given - wanted))) / size).item<double>();
    error = relative <= error ? error : relative;
  }
  return error;
}

void serve_rounds(const std::string& path, const NamedTensors& inputs, int threads,
                  const std::string& original) {
  Ours ours(path, inputs, threads);
  ours.run();
  Peer peer(path, inputs, threads);
  peer.run();
  Tensors theirs;
  for (Ort::Value& output : peer.binding.GetOutputValues()) theirs.push_back(copy_of(output));
  try {
    peer.run();
  } catch (const Ort::Exception&) {  // it refuses a buffer whose shape the file has declared wrongly
    peer.allocates = true;
    peer.unbind_results();
  }

  const Tensors expected = original.empty() ? theirs : compile(load(original)).run(ours.inputs);
  const std::string errors = fmt::format("{} {}", error_of(ours.outputs, expected),
                                         original.empty() ? 0 : error_of(theirs, expected));
  for (std::string word; std::cin >> word;) {
    double seconds = 0;
    if (word != "error") std::cin >> seconds;
    std::cout << (word == "error"  ? errors
                  : word == "peer" ? fmt::to_string(time_calls([&] { peer.run(); }, seconds))
                                   : fmt::to_string(time_calls([&] { ours.run(); }, seconds)))
              << std::endl;
  }
}

void start_up(const std::string& path, const NamedTensors& inputs, int threads, bool is_peer) {
  const auto start = Clock::now();
  std::optional<Peer> peer;
  std::optional<Ours> ours;
  is_peer ? peer.emplace(path, inputs, threads).run() : ours.emplace(path, inputs, threads).run();
  std::cout << std::chrono::duration<double, std::milli>(Clock::now() - start).count() << ' '
            << megabytes("VmHWM:") << '\n';
}

void run_new_widths(const std::string& path, const NamedTensors& inputs, int threads, bool is_peer) {
  std::optional<Peer> peer;
  std::optional<Ours> ours;
  is_peer ? peer.emplace(path, inputs, threads).run() : ours.emplace(path, inputs, threads).run();
  const auto& [name, whole] = *inputs.begin();
  Tensors cuts;
  for (std::int64_t cut = 4; cut < whole.shape().sizes().back() * 3 / 4; cut += 4)
    cuts.push_back(slice(whole, -1, 0, -cut).clone());
  const auto start = Clock::now();
  for (const Tensor& input : cuts) {
    if (is_peer) {
      peer->binding.BindInput(name.c_str(), share(input));
      peer->unbind_results();
      peer->run();
    } else {
      ours->inputs = {input};
      ours->outputs = Tensors(ours->outputs.size());
      ours->run();
    }
  }
  std::cout << (Clock::now() - start) / 1.0ms / static_cast<double>(cuts.size()) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 6 && argc != 7)
      throw ValueError(
          "usage: side_by_side LIBONNXRUNTIME MODEL.onnx INPUTS.npz THREADS MODE [FLOAT32.onnx]");
    const std::string mode = argv[5];
    if (!mode.starts_with("engine")) load_peer(argv[1]);
    const NamedTensors inputs = load_tensors(argv[3]);
    const int threads = std::stoi(argv[4]);
    if (mode == "rounds") {
      serve_rounds(argv[2], inputs, threads, argc == 7 ? argv[6] : "");
    } else {
      (mode.ends_with("-widths") ? run_new_widths : start_up)(argv[2], inputs, threads,
                                                              mode.starts_with("peer"));
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "side_by_side: %s\n", error.what());
    return 1;
  }
}
