#pragma once

#include <array>
#include <span>

#include "cuda/kernel_call.hpp"

namespace engine::cuda {

class GpuStream final : public Stream {
 public:
  explicit GpuStream(Gpu& owner);
  static GpuStream& of(const KernelArgs& args) { return static_cast<GpuStream&>(*args.stream); }

  void use(void* native) override {
    current_ = native != nullptr ? static_cast<cudaStream_t>(native) : own_.get();
  }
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

  /// Notes how to wait for work that goes on elsewhere, with memory of this stream's run.
  void add_background(Work finish) { background_.push_back(std::move(finish)); }
  void finish_background();

  Gpu& gpu;

 private:
  struct Batch {
    /// Clearing the words would cost as much as a launch.
    Batch(const KernelCall& call, const BatchHeader& header) : function(call.function), stage(call.stage) {
      argument.header = header;
    }

    KernelFunction* function;
    int stage;
    std::int64_t calls = 0;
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
  std::vector<Work> background_;
  std::shared_ptr<cudnnContext> dnn_;
  std::shared_ptr<void> status_;
  std::shared_ptr<void> failure_;
  std::shared_ptr<void> staging_;
  std::int64_t staged_ = 0;
  std::optional<KernelCall> guard_;
  std::vector<Batch> batches_;
  bool is_together_ = false;
};

/// The libraries' kernels may need 16-byte alignment, which a view can lack. Then this is a copy.
class Aligned {
 public:
  Aligned(GpuStream& stream, void* address, std::int64_t bytes, bool is_result = false);

  void* get() const { return copy_ ? copy_.get() : address_; }
  /// Puts a result where it belongs.
  void deliver() const;

 private:
  cudaStream_t stream_;
  void* address_;
  std::int64_t bytes_;
  std::shared_ptr<void> copy_;
};

}  // namespace engine::cuda
