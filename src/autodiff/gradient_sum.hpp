#pragma once

#include <map>

#include "ops/gradients.hpp"

namespace engine::detail {

/// A gradient that may be missing in a run, when only a branch not taken would have given it.
struct Contribution {
  Tensor value;
  /// A bool scalar: where it is false, `value` holds nothing and stands for zeros. Undefined means true.
  Tensor is_present{};

  Tensor or_zeros() const;
};

/// The contributions to one value's gradient.
class GradientSum {
 public:
  explicit GradientSum(TensorType type) : type_(std::move(type)) {}

  void add(const Contribution& term);
  /// The gradient of a slice. Slices that do not overlap are joined once, not each padded and added, so that
  /// cutting a tensor into n steps does not cost n times its size.
  void add_slice(const SlicedRange& range, const Tensor& term);

  Contribution total();

 private:
  void join_slices();

  TensorType type_;
  std::optional<Contribution> sum_;
  std::size_t axis_ = 0;
  std::map<std::int64_t, Tensor> slices_;  // by start
};

}  // namespace engine::detail
