#pragma once

#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/gemm.hpp"

namespace engine::simd {

/// A batch of matrix products with an epilogue, spread over threads: what matmul and convolution come down
/// to. B is the request's second input, and is packed once if it is constant.
class Contraction {
 public:
  struct Batch {
    Ints sizes;
    Ints a_strides;
    Ints b_strides;
  };

  /// Packs one panel of one matrix of B.
  using PanelPacker = std::function<void(const Gemm& gemm, const float* b, Index panel, float* packed)>;

  /// Without a packer, B is the strided matrix that `shape` describes. One that is not constant is packed at
  /// the start of each run, or on the way if there is no packer and the rows form one block or long ones.
  Contraction(const KernelRequest& request, GemmShape shape, Batch batch, Epilogue epilogue,
              PanelPacker packer = {});

  Index scratch_bytes() const;
  void run(const KernelArgs& args, const float* a) const;

 private:
  void schedule(int threads);
  void pack(const float* b, float* packed, int threads) const;

  /// A block of rows times a span of panels.
  struct Task {
    Index batch = 0;
    Index block = 0;
    Index span = 0;
  };
  /// `copied` is the block of A that the worker's memory holds.
  void run_task(const KernelArgs& args, const float* a, const float* packed, const Task& task, int worker,
                const float*& copied) const;

  Index transposed_stride_;  // along the depth, of an A whose blocks are copied before use; otherwise 0
  Gemm gemm_;
  Batch batch_;
  Epilogue epilogue_;
  PanelPacker packer_;  // null if B is packed on the way
  Ints matrices_;       // the batch's sizes, with 1 where entries share a matrix of B
  Ints packed_strides_;
  Tensor packed_;
  const float* packed_data_ = nullptr;
  Index batches_;
  Index block_rows_ = 0;
  Index blocks_ = 0;
  Index span_panels_ = 0;
  Index spans_ = 0;
  Index shared_floats_ = 0;  // of the scratch memory; each worker's own follows
  Index worker_floats_ = 0;
  bool panels_outermost_ = false;
  bool is_one_strip_ = false;
  int threads_ = 1;
};

}  // namespace engine::simd
