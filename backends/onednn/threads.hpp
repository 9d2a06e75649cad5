// A primitive divides its work between a fixed number of threads when it is created. If OpenMP then gives it
// fewer, it leaves part of the result out or waits for ever.
#pragma once

#include <optional>

#include "engine/graph/op.hpp"

namespace engine::onednn {

/// Makes parallel regions have exactly this many threads. OpenMP's settings belong to the calling thread,
/// which gets its own back.
class ThreadCount {
 public:
  explicit ThreadCount(int threads);
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount();

 private:
  int outer_threads_;
  int outer_dynamic_;
};

/// Prepares a kernel for as many of the request's threads as OpenMP will give. A caller that cannot have
/// that many gets a kernel for one thread, prepared when it is first needed.
std::optional<Kernel> for_any_caller(KernelRequest& request,
                                     std::optional<Kernel> (*prepare)(KernelRequest&));

}  // namespace engine::onednn
