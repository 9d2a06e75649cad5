// All of our own kernels are compiled by NVRTC when they are first needed, for the GPU that will run them.
// Sizes are arguments, so a new shape seldom needs a new kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/disk_cache.hpp"

namespace engine::cuda {

struct Header {
  const char* name;
  const char* text;
};

/// The files in device/.
std::vector<Header> device_headers();

/// The machine code of a source file that includes those, for an architecture such as 80.
std::string compile_for(int architecture, const std::string& source);

struct KernelFunction {
  std::string name;
  std::string source;
  std::atomic<cudaKernel_t> loaded{nullptr};
};

/// One GPU's kernels, which stay until the process ends.
class KernelCache {
 public:
  /// They are also kept in `folder`, unless that is empty.
  KernelCache(int architecture, const std::filesystem::path& folder);

  /// The kernel that runs a type of kernel call, which may use the definitions in `prelude`. It is not
  /// compiled yet.
  KernelFunction& find(const std::string& type, const std::string& prelude, std::size_t call_bytes);
  /// Loads or compiles it if need be, along with all others that wait, since that is faster than one by one.
  cudaKernel_t load(KernelFunction& function);
  /// A source file with all that have been asked for.
  std::string source();

 private:
  bool load_from_disk(KernelFunction& function);
  void compile(const std::vector<KernelFunction*>& functions);

  int architecture_;
  DiskCache disk_;
  std::map<std::string, cudaLibrary_t> libraries_;  // by their name on disk
  std::mutex mutex_;
  std::map<std::string, KernelFunction> functions_;
  std::vector<KernelFunction*> waiting_;
};

}  // namespace engine::cuda
