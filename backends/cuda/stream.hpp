#pragma once

#include <array>
#include <span>

#include "cuda/kernel_call.hpp"

namespace engine::cuda {

class GpuStream final : public Stream {
 public:
  GpuStream(Gpu& gpu, cudaStream_t native);
  static GpuStream& of(const KernelArgs& args) { return static_cast<GpuStream&>(*args.stream); }

  void upload(const void* from, void* to, std::int64_t bytes) override;
  void download(const void* from, void* to, std::int64_t bytes) override;
  void copy(const Ints& sizes, std::int64_t element_size, const void* from, const Ints& from_strides,
            void* to, const Ints& to_strides) override;
  void guard(const void* condition) override;
  void end_guard() override { guard(nullptr); }
  void together(const Work& launch) override;
  Work record(const Work& launch) override;
  void wait() override;
  void abandon() noexcept override;

  /// Calls of one type and stage share a launch, within `together` those of other kernels too.
  void launch(std::span<const KernelCall> calls, const KernelArgs& args);

  /// An elementwise kernel call, with another `setting`.
  void launch(const KernelCall& call, std::uint64_t setting, const KernelArgs& args);

  // For the vendor's libraries. These make the GPU current.
  cudaStream_t native();
  cudnnHandle_t dnn();
  /// A second stream, on which what is queued next follows all that this one has so far.
  cudaStream_t fork();
  /// What is queued next follows all that the second stream has.
  void join();

  Gpu& gpu;

 private:
  struct Batch {
    KernelFunction* function;
    int stage;
    std::int64_t calls;
    struct {
      BatchHeader header;
      std::array<std::int64_t, (max_batch_bytes - sizeof(BatchHeader)) / 8> words;
    } argument;
  };

  /// Returns where its fields are.
  std::int64_t* enqueue(const KernelCall& call, const KernelArgs& args);
  void flush();
  /// Pinned memory that no copy in flight uses.
  std::byte* stage(std::int64_t bytes);
  Failure& failure() const { return *static_cast<Failure*>(failure_.get()); }

  std::shared_ptr<CUstream_st> own_;
  cudaStream_t current_;
  std::shared_ptr<CUstream_st> second_;
  std::shared_ptr<CUevent_st> event_;
  std::shared_ptr<cudnnContext> dnn_;
  std::shared_ptr<void> status_;
  std::shared_ptr<void> failure_;
  std::shared_ptr<void> staging_;
  std::int64_t staged_ = 0;
  std::optional<KernelCall> guard_;
  std::vector<Batch> batches_;
  bool is_together_ = false;
};

}  // namespace engine::cuda
