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

/// A multiply-add that rounds once would differ from the CPU's two operators. Products ask for it by name.
constexpr std::array common_options{"--std=c++17", "--device-int128", "--fmad=false"};

/// All that the machine code depends on, besides a kernel's own source.
std::string toolchain_for(int architecture) {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  std::string all = fmt::format("{}.{} {} {}", major, minor, architecture, join(common_options));
  for (const Header& header : device_headers()) all += header.text;
  return all;
}

cudaLibrary_t load_library(const std::string& image) {
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  return library;
}

void find_in(cudaLibrary_t library, KernelFunction& function) {
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, function.name.c_str()));
  function.loaded = kernel;
}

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
  std::vector<const char*> options(common_options.begin(), common_options.end());
  options.push_back(target.c_str());
  if (const nvrtcResult result =
          nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
      result != NVRTC_SUCCESS) {
    fail<RuntimeError>("NVRTC cannot compile for sm_{}: {}: {}", architecture, nvrtcGetErrorString(result),
                       read(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  return read(nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

KernelCache::KernelCache(int architecture, const std::filesystem::path& folder)
    : architecture_(architecture), disk_(folder, toolchain_for(architecture)) {}

KernelFunction& KernelCache::find(const std::string& type, const std::string& prelude,
                                  std::size_t call_bytes) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = functions_.try_emplace(prelude + type);
  KernelFunction& function = entry->second;
  if (!is_new) return function;
  function.name = fmt::format("{}_{}", type.substr(0, type.find('<')), digest(entry->first));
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
  std::vector<KernelFunction*> missing = std::exchange(waiting_, {});
  if (std::ranges::count(missing, &function) == 0) missing.push_back(&function);
  std::erase_if(missing,
                [&](KernelFunction* each) { return each->loaded != nullptr || load_from_disk(*each); });
  try {
    compile(missing);
  } catch (const RuntimeError&) {
    if (function.loaded == nullptr) compile({&function});  // the fault may be another's
  }
  return function.loaded;
}

bool KernelCache::load_from_disk(KernelFunction& function) {
  const std::string name = disk_.image_with(function.source);
  if (name.empty()) return false;
  try {
    if (!libraries_.contains(name)) libraries_.emplace(name, load_library(disk_.read(name)));
    find_in(libraries_[name], function);
    return true;
  } catch (const Error&) {
    return false;  // it is compiled again, and replaced
  }
}

void KernelCache::compile(const std::vector<KernelFunction*>& functions) {
  if (functions.empty()) return;
  constexpr std::int64_t min_per_thread = 4;
  const std::int64_t count = std::ssize(functions);
  const auto files =
      static_cast<int>(std::min<std::int64_t>(available_threads(), ceil_div(count, min_per_thread)));
  const auto share = [&](std::int64_t file) {
    return std::span(functions.begin() + count * file / files,
                     functions.begin() + count * (file + 1) / files);
  };
  std::vector<std::string> images(files);
  parallel_for(files, files, [&](std::int64_t file, int) {
    images[file] = compile_for(architecture_, source_of(share(file)));
  });
  for (int file = 0; file < files; ++file) {
    cudaLibrary_t library = load_library(images[file]);
    std::vector<std::string_view> sources;
    for (KernelFunction* each : share(file)) {
      find_in(library, *each);
      sources.push_back(each->source);
    }
    disk_.store(images[file], sources);
  }
}

std::string KernelCache::source() {
  const std::scoped_lock lock(mutex_);
  std::vector<KernelFunction*> all;
  for (auto& [key, function] : functions_) all.push_back(&function);
  return source_of(all);
}

}  // namespace engine::cuda
