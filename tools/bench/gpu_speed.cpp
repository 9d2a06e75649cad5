// Usage: gpu_speed kernels SIDE, or gpu_speed MODEL INPUTS [tf32]
// The first prints a table of square products against bare cuBLAS, and of passes over SIDE^2 floats against a
// copy. The second answers "norm" with that of the first output, and "time S" with the median milliseconds of
// S seconds of runs. Each side is timed from the host, until its result is there.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <engine/engine.hpp>
#include <iostream>

#include "timing.hpp"

using namespace engine;

namespace {

using Call = std::function<void()>;

void check(int status) {
  if (status != 0) throw RuntimeError(fmt::format("a call to CUDA or cuBLAS failed with status {}", status));
}

Call running(const CompiledGraph& graph, const Tensors& inputs) {
  return [session = std::make_shared<Session>(graph), inputs,
          outputs = Tensors(graph.outputs().size())]() mutable { session->run(inputs, outputs); };
}

Call running(const Function& function, const Tensors& inputs, bool allow_tf32 = false) {
  std::vector<Port> ports;
  for (const Tensor& input : inputs) ports.push_back({std::to_string(ports.size()), input.type()});
  return running(compile(trace(function, ports), {.allow_tf32 = allow_tf32}), inputs);
}

/// `work` is how many times the peer's work ours is.
void print_row(const std::string& name, const Call& ours, const Call& peer, double work, int target) {
  ours();
  peer();
  std::array<double, 5> shares{};
  for (double& share : shares)
    share = 100 * work * median_milliseconds(0.2, peer) / median_milliseconds(0.2, ours);
  std::ranges::sort(shares);
  fmt::print("| {} | {}% | {:.0f}% ({:.0f}-{:.0f}) |\n", name, target, shares[2], shares.front(),
             shares.back());
  std::fflush(stdout);
}

void compare_products(int side, cudaStream_t stream) {
  cublasHandle_t blas = nullptr;
  check(cublasCreate(&blas));
  check(cublasSetStream(blas, stream));
  for (const auto& [dtype, type, allow_tf32] :
       {std::tuple(DType::float32, CUDA_R_32F, false), std::tuple(DType::float32, CUDA_R_32F, true),
        std::tuple(DType::float16, CUDA_R_16F, false), std::tuple(DType::bfloat16, CUDA_R_16BF, false)}) {
    const Tensor a = cast(Generator(1).normal({side, side}).to("cuda"), dtype);
    const Tensor b = a.clone();
    const Tensor c = a.clone();
    const auto bare = [&, type = type,
                       compute = allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F] {
      const float one = 1;
      const float zero = 0;
      check(cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, b.data(), type, side,
                         a.data(), type, side, &zero, c.data(), type, side, compute, CUBLAS_GEMM_DEFAULT));
      check(cudaStreamSynchronize(stream));
    };
    print_row(fmt::format("matmul in {}, against cuBLAS", allow_tf32 ? "TF32" : to_string(dtype)),
              running([](const Tensor& x, const Tensor& y) { return matmul(x, y); }, {a, b}, allow_tf32),
              bare, 1, 95);
  }
  check(cublasDestroy(blas));
}

void compare_passes(std::int64_t count, cudaStream_t stream) {
  const Tensor x = Generator(1).normal({count}).to("cuda");
  Tensor y = x.clone();
  const auto copy = [&] {
    check(cudaMemcpyAsync(y.data(), x.data(), count * sizeof(float), cudaMemcpyDeviceToDevice, stream));
    check(cudaStreamSynchronize(stream));
  };
  print_row("an elementwise chain, against a copy",
            running([](const Tensor& a) { return relu(a * 2 + 1) * sigmoid(a); }, {x}), copy, 1, 80);
  print_row(
      "clamp_, against a copy", [&] { clamp_(y, -1, 1); }, copy, 1, 80);
  print_row("clip_by_global_norm, which reads twice, against a copy",
            running([](const Tensor& a) { return clip_by_global_norm({a}, 1); }, {x}), copy, 1.5, 80);
}

void serve(const std::filesystem::path& model_file, const std::filesystem::path& inputs_file,
           bool allow_tf32) {
  const CompiledGraph model = compile(load(model_file), {.device = "cuda", .allow_tf32 = allow_tf32});
  Tensors inputs = model.order_inputs(load_tensors(inputs_file));
  for (Tensor& input : inputs) input = input.to("cuda");
  const Call run = running(model, inputs);
  for (std::string command; std::cin >> command; std::cout << std::endl) {
    if (command == "norm") {
      const Tensor result = cast(model.run(inputs)[0], DType::float32);
      std::cout << sqrt(sum(result * result)).item<double>();
    } else if (double seconds = 0; std::cin >> seconds) {
      std::cout << median_milliseconds(seconds, run);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const bool allow_tf32 = argc == 4 && argv[3] == std::string("tf32");
    if (argc != 3 && !allow_tf32)
      throw ValueError("usage: gpu_speed kernels SIDE, or gpu_speed MODEL INPUTS [tf32]");
    if (argv[1] != std::string("kernels")) {
      serve(argv[1], argv[2], allow_tf32);
      return 0;
    }
    const int side = std::stoi(argv[2]);
    const Device gpu("cuda");  // fails with the reason if there is none
    fmt::print("| {0} x {0} on {1} | target | measured |\n|---|---|---|\n", side, to_string(gpu));
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    compare_products(side, stream);
    compare_passes(std::int64_t{side} * side, stream);
    check(cudaStreamDestroy(stream));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
