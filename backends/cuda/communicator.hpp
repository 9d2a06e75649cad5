#pragma once

#include <functional>

#include "cuda/gpu.hpp"
#include "kernel/transport.hpp"

namespace engine::cuda {

/// NCCL for one group of ranks, with a stream of its own. No call waits longer than its `timeout`. After a
/// RuntimeError nothing is under way, and all later calls fail.
class Communicator {
 public:
  using Seconds = std::chrono::duration<double>;

  Communicator(const Gpu& gpu, const ncclUniqueId& id, Ints ranks, int rank, Seconds timeout);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() { abort(); }

  /// The input must be ready. Both it and the output are in use until `finish`.
  void start(const detail::Exchange& exchange, const void* input, void* output, Seconds timeout);
  void finish(Seconds timeout);

 private:
  int position_of(int rank) const;
  ncclResult_t queue(const detail::Exchange& exchange, const void* input, void* output) const;
  /// Makes a call, and waits until NCCL has done its part of it and, if `waits_for_gpu`, the GPU has too.
  void complete(const std::function<ncclResult_t()>& call, bool waits_for_gpu, Seconds timeout);
  void abort() noexcept;

  const Gpu& gpu_;
  Ints ranks_;
  std::shared_ptr<CUstream_st> stream_;
  ncclComm_t handle_ = nullptr;
  std::string failure_;
};

}  // namespace engine::cuda
