// side_by_side LIBONNXRUNTIME MODEL.onnx INPUTS.npz THREADS ROUNDS
// Checks that the engine and ONNX Runtime agree, then times them in alternating rounds and prints JSON.
// Both write into buffers that exist already. The peer's library is named at run time, so that the one from
// its makers' Python wheel can be measured.
#define ORT_API_MANUAL_INIT
#include <dlfcn.h>
#include <fmt/format.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <engine/engine.hpp>
#include <thread>

namespace {

using namespace engine;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// The median time of one call, in milliseconds.
template <class Run>
double time_round(const Run& run) {
  std::this_thread::sleep_for(300ms);  // the other side's workers stop spinning
  std::int64_t warm_runs = 0;
  for (const auto end = Clock::now() + 100ms; Clock::now() < end; ++warm_runs) run();

  // Calls are timed in batches of about a millisecond, so that reading the clock does not count.
  const std::int64_t batch = std::max<std::int64_t>(warm_runs / 100, 1);
  std::vector<double> times;
  for (const auto end = Clock::now() + 400ms; times.size() < 5 || Clock::now() < end;) {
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

/// Returns its version.
const char* load_peer(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  if (handle == nullptr) throw FileError(dlerror());
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(handle, "OrtGetApiBase"))();
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  return base->GetVersionString();
}

void compare(const std::string& library, const std::string& path, const std::string& input_file, int threads,
             int rounds) {
  const CompiledGraph model = compile(load(path), {.threads = threads});
  const Tensors inputs = model.order_inputs(load_tensors(input_file));
  Tensors outputs(model.outputs().size());
  Session session(model);
  const auto run_ours = [&] { session.run(inputs, outputs); };
  run_ours();

  const char* version = load_peer(library);
  const Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads).SetInterOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  Ort::Session peer(environment, path.c_str(), options);
  Ort::IoBinding binding(peer);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    binding.BindInput(model.inputs()[i].name.c_str(), share(inputs[i]));
  Tensors expected;
  for (const Tensor& output : outputs) {
    const char* name = model.outputs()[expected.size()].name.c_str();
    binding.BindOutput(name, share(expected.emplace_back(zeros(output.shape(), output.dtype()))));
  }
  const Ort::RunOptions run_options;
  const auto run_peer = [&] { peer.Run(run_options, binding); };
  run_peer();

  double error = 0;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor wanted = cast(expected[i], DType::float64);
    const auto relative = sqrt(sum(square(outputs[i] - wanted)) / sum(square(wanted))).item<double>();
    if (!(relative <= 1e-4))
      throw ValueError(
          fmt::format("output {} differs from the peer's by {} in relative L2 error", i, relative));
    error = std::max(error, relative);
  }

  std::vector<double> ours;
  std::vector<double> theirs;
  for (int round = 0; round < rounds; ++round) {
    theirs.push_back(time_round(run_peer));
    ours.push_back(time_round(run_ours));
  }
  fmt::print(R"({{"peer_version": "{}", "error": {}, "ours_ms": [{}], "peer_ms": [{}]}})"
             "\n",
             version, error, fmt::join(ours, ", "), fmt::join(theirs, ", "));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 6)
      throw ValueError("usage: side_by_side LIBONNXRUNTIME MODEL.onnx INPUTS.npz THREADS ROUNDS");
    compare(argv[1], argv[2], argv[3], std::stoi(argv[4]), std::stoi(argv[5]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "side_by_side: %s\n", error.what());
    return 1;
  }
}
