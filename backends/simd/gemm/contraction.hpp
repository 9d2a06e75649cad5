#pragma once

#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/schedule.hpp"

namespace engine::simd {

struct Batch {
  Ints sizes;
  Ints a_strides;
  Ints b_strides;
};

/// Packs one panel of one matrix of B.
using PanelPacker = std::function<void(const Gemm& gemm, const float* b, Index panel, float* packed)>;

/// How a product's operands get into the form that its tiles read.
struct Packing {
  /// Without it, B is the strided matrix that the shape describes.
  PanelPacker panels{};
  /// Or B's only matrix, in panels of the shape's format.
  std::function<Tensor(const Gemm& gemm)> prepack{};
  /// Converts a block of A's rows, which lie `row_stride` apart, to the rows that the shape describes.
  std::function<void(const float* a, Index rows, Index depth, float* into)> rows{};
  Index row_stride = 0;
};

/// A batch of matrix products with float32 sums and an epilogue: what matmul and convolution come down to. B
/// is the request's second input, and is packed once if it is constant.
class Contraction {
 public:
  /// A B that is not constant is packed at the start of each run, or on the way if it has no packer and the
  /// rows form one block or long ones.
  Contraction(const KernelRequest& request, GemmShape shape, Batch batch, Epilogue epilogue,
              Packing packing = {});

  Index scratch_bytes() const;
  void run(const KernelArgs& args, const float* a) const;

 private:
  void pack(const float* b, float* packed, int threads) const;
  void run_task(const KernelArgs& args, const float* a, const float* packed,
                const Schedule::Task& task) const;
  Index split_floats() const;
  void add_partial_sums(const KernelArgs& args) const;

  Packing packing_;
  Gemm gemm_;
  Batch batch_;
  Epilogue epilogue_;
  Schedule::Traits traits_;
  Schedule schedule_;
  Ints matrices_;  // the batch's sizes, with 1 where entries share a matrix of B
  Ints packed_strides_;
  Tensor packed_;
  const float* packed_data_ = nullptr;
  Index shared_floats_ = 0;  // of the scratch memory; each worker's own follows
  Index partial_sums_ = 0;   // where they start in the shared part
  Index panel_floats_ = 0;   // of a worker's, for B on the way; its block of A follows
  Index worker_floats_ = 0;
  bool is_one_strip_ = false;
};

/// Its A is the request's first input.
Kernel as_kernel(Contraction contraction);

}  // namespace engine::simd
