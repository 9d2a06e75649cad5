#include "cuda/compiler.hpp"

#include <nvrtc.h>

#include <span>

#include "core/integers.hpp"
#include "core/scope_exit.hpp"
#include "cuda/errors.hpp"
#include "engine/core/parallel.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

std::string source_of(std::span<KernelFunction* const> functions) {
  std::string source;
  for (const Header& header : device_headers()) source += fmt::format("#include \"{}\"\n", header.name);
  source += "using namespace engine::cuda;\n";
  for (const KernelFunction* function : functions) source += function->source;
  return source;
}

}  // namespace

std::string compile_for(int architecture, const std::string& source) {
  std::vector<const char*> texts;
  std::vector<const char*> names;
  for (const Header& header : device_headers()) {
    texts.push_back(header.text);
    names.push_back(header.name);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", static_cast<int>(names.size()),
                           texts.data(), names.data()));
  const ScopeExit destroy([&] { nvrtcDestroyProgram(&program); });
  const auto read = [&](auto get_size, auto get) {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  };
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options{target.c_str(), "--std=c++17", "--device-int128"};
  if (const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());
      result != NVRTC_SUCCESS) {
    fail<RuntimeError>("NVRTC cannot compile for sm_{}: {}: {}", architecture, nvrtcGetErrorString(result),
                       read(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  return read(nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

KernelFunction& KernelCache::find(const std::string& type, const std::string& prelude,
                                  std::size_t call_bytes) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = functions_.try_emplace(prelude + type);
  KernelFunction& function = entry->second;
  if (!is_new) return function;
  function.name = fmt::format("{}_{}", type.substr(0, type.find('<')), functions_.size());
  function.source = fmt::format(R"(
namespace for_{0} {{
{1}using KernelCall = {2};
static_assert(sizeof(KernelCall) == {3});
}}
extern "C" __global__ void __launch_bounds__(block_size) {0}(const Batch<for_{0}::KernelCall> __grid_constant__ batch) {{
  run(batch);
}}
)",
                                function.name, prelude, type, call_bytes);
  waiting_.push_back(&function);
  return function;
}

cudaKernel_t KernelCache::load(KernelFunction& function) {
  if (cudaKernel_t loaded = function.loaded) return loaded;
  const std::scoped_lock lock(mutex_);
  if (cudaKernel_t loaded = function.loaded) return loaded;

  constexpr std::int64_t min_per_thread = 4;
  const std::int64_t count = std::ssize(waiting_);
  const auto files =
      static_cast<int>(std::min<std::int64_t>(available_threads(), ceil_div(count, min_per_thread)));
  const auto share = [&](std::int64_t file) {
    return std::span(waiting_.begin() + count * file / files, waiting_.begin() + count * (file + 1) / files);
  };
  std::vector<std::string> images(files);
  parallel_for(files, files, [&](std::int64_t file, int) {
    images[file] = compile_for(architecture_, source_of(share(file)));
  });
  for (int file = 0; file < files; ++file) {
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, images[file].data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    for (KernelFunction* each : share(file)) {
      cudaKernel_t kernel = nullptr;
      check(cudaLibraryGetKernel(&kernel, library, each->name.c_str()));
      each->loaded = kernel;
    }
  }
  waiting_.clear();
  return function.loaded;
}

std::string KernelCache::source() {
  const std::scoped_lock lock(mutex_);
  std::vector<KernelFunction*> all;
  for (auto& [key, function] : functions_) all.push_back(&function);
  return source_of(all);
}

}  // namespace engine::cuda
