#include "cuda/communicator.hpp"

#include <thread>

namespace engine::cuda {

using namespace detail;
using namespace std::chrono_literals;

namespace {

ncclDataType_t summed_type(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::float32 ? ncclFloat32 : ncclFloat64;
  return size_of(dtype) == 4 ? ncclUint32 : ncclUint64;  // signed sums have the same bits
}

}  // namespace

Communicator::Communicator(const Gpu& gpu, const ncclUniqueId& id, Ints ranks, int rank, Seconds timeout)
    : gpu_(gpu), ranks_(std::move(ranks)) {
  gpu.select();
  stream_ = new_stream();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;  // or else a call could wait for a peer for ever
  const auto size = static_cast<int>(ranks_.size());
  complete([&] { return ncclCommInitRankConfig(&handle_, size, id, position_of(rank), &config); }, false,
           timeout);
}

void Communicator::start(const Exchange& exchange, const void* input, void* output, Seconds timeout) {
  complete([&] { return queue(exchange, input, output); }, false, timeout);
}

void Communicator::finish(Seconds timeout) {
  complete([] { return ncclSuccess; }, true, timeout);
}

int Communicator::position_of(int rank) const {
  return static_cast<int>(std::ranges::find(ranks_, rank) - ranks_.begin());
}

ncclResult_t Communicator::queue(const Exchange& exchange, const void* input, void* output) const {
  using Kind = Exchange::Kind;
  const std::size_t count = exchange.count;
  const std::size_t bytes = count * size_of(exchange.dtype);
  cudaStream_t stream = stream_.get();
  switch (exchange.kind) {
    case Kind::all_reduce:
      return ncclAllReduce(input, output, count, summed_type(exchange.dtype), ncclSum, handle_, stream);
    case Kind::reduce_scatter:
      return ncclReduceScatter(input, output, count, summed_type(exchange.dtype), ncclSum, handle_, stream);
    case Kind::all_gather: return ncclAllGather(input, output, bytes, ncclUint8, handle_, stream);
    case Kind::broadcast:
      return ncclBroadcast(input, output, bytes, ncclUint8, position_of(exchange.peer), handle_, stream);
    default: break;
  }
  check(ncclGroupStart());
  for (int peer = 0; peer < std::ssize(ranks_); ++peer) {  // the group's end reports their errors
    ncclSend(static_cast<const std::byte*>(input) + peer * bytes, bytes, ncclUint8, peer, handle_, stream);
    ncclRecv(static_cast<std::byte*>(output) + peer * bytes, bytes, ncclUint8, peer, handle_, stream);
  }
  return ncclGroupEnd();
}

void Communicator::complete(const std::function<ncclResult_t()>& call, bool waits_for_gpu, Seconds timeout) {
  if (!failure_.empty()) throw RuntimeError(failure_);
  const auto is_done = [&] {
    // The stream is asked first, since NCCL's kernels may also end because of an error.
    const cudaError_t work = waits_for_gpu ? cudaStreamQuery(stream_.get()) : cudaSuccess;
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(handle_, &state));
    if (state != ncclInProgress) check(state);
    work == cudaErrorNotReady ? void(cudaGetLastError()) : check(work);
    return state == ncclSuccess && work == cudaSuccess;
  };
  try {
    gpu_.select();
    if (const ncclResult_t result = call(); result != ncclInProgress) check(result);
    for (const auto began = std::chrono::steady_clock::now(); !is_done();) {
      const Seconds waited = std::chrono::steady_clock::now() - began;
      if (waited > timeout)
        fail<RuntimeError>("NCCL has waited {} seconds; one of the ranks {} is stuck, or cannot be reached",
                           timeout.count(), ranks_);
      waited < 20ms ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
    }
  } catch (const RuntimeError& error) {
    failure_ = error.what();
    abort();
    throw;
  }
}

void Communicator::abort() noexcept {
  if (handle_ == nullptr) return;
  ncclCommAbort(std::exchange(handle_, nullptr));  // which ends its kernels
  cudaStreamSynchronize(stream_.get());
}

}  // namespace engine::cuda
