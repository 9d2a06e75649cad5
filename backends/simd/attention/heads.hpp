#pragma once

#include <cmath>

#include "core/strides.hpp"
#include "engine/graph/kernel.hpp"
#include "simd/isa/microkernels.hpp"

namespace engine::simd {

/// The inputs and then the outputs of attention or its gradient, each as one matrix per head.
class Heads : public detail::Walk {
 public:
  enum Role : std::uint8_t { query, key, value };

  /// `mask` is the place of that optional input.
  Heads(const KernelRequest& request, std::size_t mask)
      : keys(request.inputs[key].sizes[request.inputs[key].sizes.size() - 2]),
        depth(request.inputs[query].sizes.back()),
        scale(static_cast<float>(request.attribute(detail::attr::scale) != 0
                                     ? request.attribute(detail::attr::scale)
                                     : 1 / std::sqrt(depth))),
        mask_(mask < request.inputs.size() ? std::optional(mask) : std::nullopt),
        has_bool_mask_(mask_ && request.inputs[mask].dtype == DType::boolean),
        causal_(request.attribute(detail::attr::causal)) {
    sizes = request.outputs[0].sizes;
    for (const Operand& input : request.inputs)
      strides.push_back(detail::broadcast_strides(input.sizes, input.strides, sizes.size()));
    for (const Operand& output : request.outputs) strides.push_back(output.strides);
  }

  Index offset(std::size_t operand, Index head, Index row) const {
    return plane_offset(operand, head) + row * row_stride(operand);
  }
  const float* input(const KernelArgs& args, std::size_t operand, Index head, Index row) const {
    return args.input<float>(operand) + offset(operand, head, row);
  }

  /// How many of `count` keys from `first_key` on a query may see.
  Index seen_by(Index row, Index first_key, Index count) const {
    return causal_ ? std::clamp<Index>(row + 1 - first_key, 0, count) : count;
  }
  /// What a running softmax's peak has yet to be multiplied by.
  float peak_scale() const { return !mask_ && scale > 0 ? scale : 1; }
  Index mask_offset(Index head) const { return mask_ ? plane_offset(*mask_, head) : 0; }

  /// Turns a query's masked products with those keys into weights, as `weigh_scores` does.
  float weigh(Index row, Index first_key, float* line, Index count, RunningSoftmax& running) const {
    return kernels_->weigh_scores(line, seen_by(row, first_key, count), peak_scale(), running);
  }

  void apply_mask(const KernelArgs& args, Index mask_offset, Index row, Index first_key, float* line,
                  Index count) const {
    const Index seen = seen_by(row, first_key, count);
    std::fill(line + seen, line + count, 0.0F);
    if (!mask_ && scale > 0) return;
    const Index stride = mask_ ? column_stride(*mask_) : 0;
    const Index at = mask_ ? mask_offset + row * row_stride(*mask_) + first_key * stride : 0;
    const bool adds_row = mask_ && stride == 1 && !has_bool_mask_;
    kernels_->scale_row(line, scale, adds_row ? args.input<float>(*mask_) + at : nullptr, line, seen);
    if (mask_ && has_bool_mask_) {
      const auto* keeps = args.input<std::uint8_t>(*mask_) + at;
      for (Index i = 0; i < seen; ++i)
        line[i] = keeps[i * stride] != 0 ? line[i] : -std::numeric_limits<float>::infinity();
    } else if (mask_ && !adds_row) {
      for (Index i = 0; i < seen; ++i) line[i] += args.input<float>(*mask_)[at + i * stride];
    }
  }

  Index keys;
  Index depth;
  float scale;

 private:
  const Microkernels* kernels_ = &microkernels();
  std::optional<std::size_t> mask_;
  bool has_bool_mask_;
  bool causal_;
};

/// Heads that were cut from one projection come out side by side, so that joining them moves nothing.
inline void lay_out_like(Operand& output, const Operand& input) {
  const Ints order = detail::memory_order(input.strides);
  if (order.size() == output.sizes.size() && order.back() == std::ssize(order) - 1)
    output.require_order(order);
}

}  // namespace engine::simd
