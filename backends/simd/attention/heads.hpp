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
        causal_(request.attribute(detail::attr::causal)),
        cached_(request.attribute(detail::attr::cached)),
        window_(request.attribute(detail::attr::window)) {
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

  bool is_causal() const { return causal_; }
  /// The first of the keys that a query may see, and their end, if there are `length` in all.
  Index first_seen(Index row, Index length) const {
    return window_ > 0 ? std::clamp<Index>(own_key(row, length) + 1 - window_, 0, length) : 0;
  }
  Index end_seen(Index row, Index length) const {
    return causal_ ? std::clamp<Index>(own_key(row, length) + 1, 0, length) : length;
  }
  /// What a running softmax's peak has yet to be multiplied by.
  float peak_scale() const { return !mask_ && scale > 0 ? scale : 1; }

  /// Where a block of scores lies among all of them.
  struct Corner {
    Index head;
    Index row;
    Index key;
    Index length;  // the number of keys in this run
  };

  /// Turns the products of queries and keys into weights. Of `scores`, only the memory and its sizes are
  /// given.
  void weigh(const KernelArgs& args, const Corner& corner, Scores scores, RunningSoftmax* running,
             float* shrinkages) const {
    const auto [head, first_row, first_key, length] = corner;
    scores.seen = causal_ ? own_key(first_row, length) + 1 - first_key : scores.keys;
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
    // With a mask in whole rows, the scale is yet to come, and may be negative.
    const float hidden = scores.scale > 0 ? -HUGE_VALF : HUGE_VALF;
    for (Index row = 0; window_ > 0 && row < scores.rows; ++row)
      std::fill_n(scores.values + row * scores.pitch,
                  std::clamp<Index>(first_seen(first_row + row, length) - first_key, 0, scores.keys), hidden);
    kernels_->weigh_scores(scores, running, shrinkages);
  }

  Index keys;
  Index depth;
  float scale;

 private:
  Index own_key(Index row, Index length) const { return cached_ ? row + length - rows() : row; }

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
  bool cached_;
  Index window_;
};

/// Heads that were cut from one projection come out side by side, so that joining them moves nothing.
inline void lay_out_like(Operand& output, const Operand& input) {
  const Ints order = detail::memory_order(input.strides);
  if (order.size() == output.sizes.size() && order.back() == std::ssize(order) - 1)
    output.require_order(order);
}

}  // namespace engine::simd
