#include "cuda/stream.hpp"

#include <cstring>

#include "core/integers.hpp"
#include "core/scope_exit.hpp"
#include "cuda/arguments.hpp"
#include "cuda/kernels.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

constexpr std::int64_t staging_bytes = 8 << 20;
/// While one piece travels, the CPU stages the next.
constexpr std::int64_t piece_bytes = 1 << 20;

std::shared_ptr<void> pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped));
  return {memory, cudaFreeHost};
}

}  // namespace

GpuStream::GpuStream(Gpu& owner)
    : gpu(owner),
      own_(new_stream()),
      current_(own_.get()),
      status_(gpu.allocate(sizeof(Status))),
      failure_(pinned(sizeof(Failure))) {
  failure() = {};
  check(cudaMemsetAsync(status_.get(), 0, sizeof(Status), own_.get()));
  check(cudaStreamSynchronize(own_.get()));
}

cudaStream_t GpuStream::native() {
  gpu.select();
  return current_;
}

cudnnHandle_t GpuStream::dnn() {
  gpu.select();
  if (!dnn_) dnn_ = owned(cudnnDestroy, cudnnCreate);
  check(cudnnSetStream(dnn_.get(), current_));
  return dnn_.get();
}

// ---- Copies

std::byte* GpuStream::stage(std::int64_t bytes) {
  gpu.select();
  if (!staging_) staging_ = pinned(staging_bytes);
  if (staged_ + bytes > staging_bytes) wait();
  return static_cast<std::byte*>(staging_.get()) +
         std::exchange(staged_, staged_ + round_up(bytes, Gpu::alignment));
}

void GpuStream::upload(const void* from, void* to, std::int64_t bytes) {
  for (std::int64_t done = 0; done < bytes; done += piece_bytes) {
    const std::int64_t size = std::min(piece_bytes, bytes - done);
    const void* piece = std::memcpy(stage(size), static_cast<const std::byte*>(from) + done, size);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, piece, size, cudaMemcpyHostToDevice, current_));
  }
}

void GpuStream::download(const void* from, void* to, std::int64_t bytes) {
  for (std::int64_t done = 0; done < bytes; done += staging_bytes) {
    const std::int64_t size = std::min(staging_bytes, bytes - done);
    std::byte* piece = stage(size);
    check(cudaMemcpyAsync(piece, static_cast<const std::byte*>(from) + done, size, cudaMemcpyDeviceToHost,
                          current_));
    wait();
    std::memcpy(static_cast<std::byte*>(to) + done, piece, size);
  }
}

void GpuStream::copy(const Ints& sizes, std::int64_t element_size, const void* from, const Ints& from_strides,
                     void* to, const Ints& to_strides) {
  const KernelCall call =
      copy_call(gpu, sizes, element_size, Pointer::input(0), from_strides, Pointer::output(), to_strides);
  void* source = const_cast<void*>(from);
  launch({&call, 1}, {&source, &to});
}

// ---- Launches

std::int64_t* GpuStream::enqueue(const KernelCall& call, const KernelArgs& args) {
  const auto has_room = [&](const Batch& batch) {
    return batch.function == call.function && batch.stage == call.stage &&
           batch.calls < calls_per_batch(call.fields.bytes()) &&
           batch.argument.header.ends[batch.calls - 1] + call.blocks <= INT32_MAX;
  };
  const auto found = std::ranges::find_if(batches_, has_room);
  Batch& batch =
      found != batches_.end()
          ? *found
          : batches_.emplace_back(call, BatchHeader{static_cast<Status*>(status_.get()), &failure(), {}});
  std::int64_t* words = batch.argument.words.data() + batch.calls * std::ssize(call.fields.words);
  std::ranges::copy(call.fields.words, words);
  for (const auto& [word, pointer] : call.fields.pointers)
    words[word] = std::bit_cast<std::int64_t>(pointer.in(args));
  unsigned* ends = batch.argument.header.ends;
  ends[batch.calls] = static_cast<unsigned>(call.blocks) + (batch.calls == 0 ? 0 : ends[batch.calls - 1]);
  ++batch.calls;
  return words;
}

void GpuStream::flush() {
  const ScopeExit forget([this] { batches_.clear(); });
  gpu.select();
  for (std::size_t launched = 0, stage = 0; launched < batches_.size(); ++stage) {
    for (Batch& batch : batches_) {
      if (std::cmp_not_equal(batch.stage, stage)) continue;
      void* argument = &batch.argument;
      check(cudaLaunchKernel(gpu.kernels.load(*batch.function),
                             dim3(batch.argument.header.ends[batch.calls - 1]), dim3(block_size), &argument,
                             0, current_));
      ++launched;
    }
  }
}

void GpuStream::launch(std::span<const KernelCall> calls, const KernelArgs& args) {
  for (const KernelCall& call : calls) {
    if (call.blocks > 0) enqueue(call, args);
  }
  if (!is_together_) flush();
}

void GpuStream::launch(const KernelCall& call, std::uint64_t setting, const KernelArgs& args) {
  enqueue(call, args)[0] = static_cast<std::int64_t>(setting);
  flush();
}

void GpuStream::together(const Work& launch) {
  is_together_ = true;
  const ScopeExit end([this] { is_together_ = false; });
  launch();
  flush();
}

void GpuStream::guard(const void* condition) {
  if (!guard_) guard_.emplace(gpu, "Guard", Fields(Pointer::input(0)), 1);
  void* address = const_cast<void*>(condition);
  launch({&*guard_, 1}, {&address});
}

Stream::Work GpuStream::record(const Work& launch) {
  // On our own stream, since the host's may be one that cannot be captured.
  gpu.select();
  const ScopeExit restore([this, outer = std::exchange(current_, own_.get())] { current_ = outer; });
  cudaGraph_t graph = nullptr;
  const ScopeExit destroy([&] {
    if (graph != nullptr) cudaGraphDestroy(graph);
  });
  try {
    check(cudaStreamBeginCapture(current_, cudaStreamCaptureModeRelaxed));
    {
      const ScopeExit end([&] { cudaStreamEndCapture(current_, &graph); });
      launch();
    }
    if (graph == nullptr) check(cudaErrorStreamCaptureInvalidated);
    return [this, ready = owned(cudaGraphExecDestroy, cudaGraphInstantiateWithFlags, graph, 0ULL)] {
      check(cudaGraphLaunch(ready.get(), native()));
    };
  } catch (const Error&) {
    // Nothing has run. If the capture was not the cause, plain launches meet the error again.
    batches_.clear();
    cudaGetLastError();
    return {};
  }
}

// ---- Waiting

void GpuStream::wait() {
  check(cudaStreamSynchronize(native()));
  staged_ = 0;
  const Failure found = failure();
  if (found.kind == Failure::none) return;
  abandon();
  if (found.kind == Failure::index)
    fail<IndexError>("the index {} is out of range [{}, {})", found.value, found.low, found.high);
  if (found.kind == Failure::zero_divisor) fail("an integer is divided by zero");
  if (found.kind == Failure::negative_size)
    fail("a size that is computed from data cannot be negative, got {}", found.value);
  throw RuntimeError(*std::bit_cast<const std::string*>(found.value));
}

void GpuStream::finish_background() {
  while (!background_.empty()) {
    const Work finish = std::move(background_.back());
    background_.pop_back();
    finish();
  }
}

void GpuStream::abandon() noexcept {
  batches_.clear();
  cudaSetDevice(gpu.number);
  while (!background_.empty()) {
    try {
      finish_background();
    } catch (const std::exception&) {
      // The error that ends the run is another.
    }
  }
  cudaMemsetAsync(status_.get(), 0, sizeof(Status), current_);
  cudaStreamSynchronize(current_);
  cudaGetLastError();
  failure() = {};
  staged_ = 0;
}

Aligned::Aligned(GpuStream& stream, void* address, std::int64_t bytes, bool is_result)
    : stream_(stream.native()), address_(address), bytes_(bytes) {
  if (alignment_of(address) >= 16) return;
  copy_ = stream.gpu.allocate_on(stream_, bytes);
  if (!is_result) check(cudaMemcpyAsync(copy_.get(), address, bytes, cudaMemcpyDeviceToDevice, stream_));
}

void Aligned::deliver() const {
  if (copy_) check(cudaMemcpyAsync(address_, copy_.get(), bytes_, cudaMemcpyDeviceToDevice, stream_));
}

}  // namespace engine::cuda
