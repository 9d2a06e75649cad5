#pragma once

#include "simd/gemm/contraction.hpp"
#include "simd/gemm/weight_matrix.hpp"
#include "simd/isa/integer_kernels.hpp"

namespace engine::simd {

/// The products of a request that starts with `integer_matmul` or `integer_conv`.
struct IntegerProduct {
  /// Points `rows` at those from `first_row` on, which it may gather into `scratch` first.
  using RowSource = std::function<void(Index first_row, std::uint8_t* scratch, LevelRows& rows)>;
  /// What a gathering source may write beyond each row.
  static constexpr Index row_slack = 32;

  Index rows;
  Index columns;
  WeightMatrix b;
  Batch batch;
  RowSource source;
  bool gathers = false;
  /// How B's zero points lie: 0 or 1 apart for the columns, and so far for the batch's entries.
  Index zero_point_stride = 0;
  Index zero_point_batch_stride = 0;
};

/// `walk` is an `epilogue_walk` of the product's rows and columns.
std::optional<Kernel> integer_kernel(KernelRequest& request, IntegerProduct product,
                                     const detail::Walk& walk);

/// Whether A has one zero point, and B one for all or one for each position on this axis, counted from the
/// end.
bool has_plain_zero_points(const KernelRequest& request, Index b_axis);

inline std::uint8_t sign_flip(const Operand& levels) { return levels.dtype == DType::int8 ? 128 : 0; }

}  // namespace engine::simd
