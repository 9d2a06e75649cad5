// How kernels, reference ones and a backend's alike, read the layout of their operands.
#pragma once

#include <vector>

#include "core/strides.hpp"
#include "ir/operators.hpp"

namespace engine::detail {

/// Lays the output out like the first input that has its rank and is not broadcast, so that a layout survives
/// the operators that do not care.
void follow_input_layout(KernelRequest& request);

/// `Operand::allow_row_gaps` in the order that the output has.
void allow_row_gaps(Operand& output);

/// The inputs broadcast to the first output, and then the outputs.
Walk elementwise_walk(const KernelRequest& request);

/// An order of `rank` axes with these last, for `Operand::require_order`.
Ints order_with_last(std::size_t rank, const Ints& last);

/// The positions of `axes` in rising order; none means all. Throws if one is out of range or repeated.
Ints sorted_axes(const Shape& shape, const Ints& axes);

/// Asks for the first input and the output with the attribute "axis" fastest, and returns that axis's size.
std::int64_t require_axis_last(KernelRequest& request);

/// A tensor without gaps as it lies in memory: [leading, outer, length, inner]. The axes that an operator
/// goes along make up `length` and `leading`.
struct Lines {
  std::int64_t leading = 1;
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

/// Asks for a layout of that form, the operand's own if possible. A kernel's loop runs over `inner`, or over
/// `length` if that is 1. If it would be shorter than `shortest`, the two trade places.
Lines require_lines(Operand& input, const Ints& axes, std::int64_t shortest = 0);
/// The same for a reduction, whose result keeps the order of the other axes.
Lines require_reduced_lines(KernelRequest& request, const Ints& axes, std::int64_t shortest);
/// The same for a gather along the attribute "axis". These axes of the indices take its place in the result.
Lines require_gathered_lines(KernelRequest& request, std::int64_t index_axes);

/// A copy of an input into a part of the output. Strides and the offset count elements.
struct AssemblyPart {
  std::size_t input;
  Ints sizes;
  Ints from_strides;
  Ints to_strides;
  std::int64_t offset;
};

/// Chooses the output's layout for copy, concat, pad or interleave, and gives the copies that fill it.
std::vector<AssemblyPart> assembly_parts(KernelRequest& request);
/// The kernel of copy, concat, pad or interleave.
Kernel assembly_kernel(KernelRequest& request, TileCopier copier);

/// A matmul as a batch of [rows, depth] x [depth, columns], with vectors made matrices. Strides are in
/// elements.
struct MatmulLayout {
  explicit MatmulLayout(const KernelRequest& request);

  struct Matrix {
    Ints batch_strides;
    std::int64_t row_stride;
    std::int64_t column_stride;
  };

  std::int64_t batches() const { return product(batch_sizes); }
  std::int64_t offset(const Matrix& matrix, std::int64_t batch) const {
    return offset_at(batch, batch_sizes, matrix.batch_strides, batch_sizes.size());
  }

  Ints batch_sizes;
  std::int64_t rows, depth, columns;
  Matrix a, b;
};

}  // namespace engine::detail
