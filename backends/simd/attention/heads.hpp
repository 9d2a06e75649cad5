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

  /// Turns the products of a head's queries from `first_row` on with keys from `first_key` on into weights.
  /// Of `scores`, only the memory and its sizes are given.
  void weigh(const KernelArgs& args, Index head, Index first_row, Index first_key, Scores scores,
             RunningSoftmax* running, float* shrinkages) const {
    scores.seen = causal_ ? first_row + 1 - first_key : scores.keys;
    scores.is_causal = causal_;
    scores.scale = scale;
    const Index step = mask_ ? column_stride(*mask_) : 0;
    const Index at = mask_ ? offset(*mask_, head, first_row) + first_key * step : 0;
    scores.mask_stride = mask_ ? row_stride(*mask_) : 0;
    if (step == 1 && has_bool_mask_) {
      scores.keeps = args.input<std::uint8_t>(*mask_) + at;
    } else if (step == 1) {
      scores.addends = args.input<float>(*mask_) + at;
    } else if (mask_ || scale <= 0) {
      mask_one_by_one(args, at, step, scores);
      scores.scale = 1;
    }
    kernels_->weigh_scores(scores, running, shrinkages);
  }

  Index keys;
  Index depth;
  float scale;

 private:
  void mask_one_by_one(const KernelArgs& args, Index at, Index step, const Scores& scores) const {
    for (Index row = 0; row < scores.rows; ++row, at += scores.mask_stride) {
      float* line = scores.values + row * scores.pitch;
      for (Index i = 0, seen = scores.seen_by(row); i < seen; ++i) {
        line[i] *= scale;
        if (mask_ && !has_bool_mask_) line[i] += args.input<float>(*mask_)[at + i * step];
        if (mask_ && has_bool_mask_ && args.input<std::uint8_t>(*mask_)[at + i * step] == 0)
          line[i] = -HUGE_VALF;
      }
    }
  }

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
