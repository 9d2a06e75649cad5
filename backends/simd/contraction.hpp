#pragma once

#include "simd/epilogue.hpp"
#include "simd/gemm.hpp"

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

  /// `constant_b` gives B's memory if it is a constant, laid out as `shape` and `batch` say.
  Contraction(const KernelRequest& request, GemmShape shape, Batch batch, Epilogue epilogue,
              const std::function<Tensor()>& constant_b);

  Index scratch_bytes() const {
    return packed_.defined() ? 0 : threads_ * gemm_.scratch_floats() * Index{sizeof(float)};
  }
  void run(const KernelArgs& args, const float* a) const;

 private:
  void schedule(int threads);
  void pack(const KernelRequest& request, const std::function<Tensor()>& constant_b);
  void run_block(const KernelArgs& args, const float* a, Index batch, Index block, Index panel,
                 int worker) const;

  Gemm gemm_;
  Batch batch_;
  Epilogue epilogue_;
  Tensor packed_;
  const float* packed_data_ = nullptr;
  Index batches_;
  Index block_rows_ = 0;
  Index blocks_ = 0;
  bool panels_outermost_ = false;
  int threads_ = 1;
};

}  // namespace engine::simd
