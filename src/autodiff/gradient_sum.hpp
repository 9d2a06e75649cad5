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
  /// The gradient of a gather. All of them along one axis are scattered at once, for the same reason.
  void add_gathered(std::size_t axis, const Tensor& indices, const Tensor& term);

  Contribution total();
  /// `earlier + total()`, at the cost of only the gathered rows if there is nothing else. Whether it is
  /// present is said of `total()`.
  Contribution added_to(const Tensor& earlier);

 private:
  struct Gathered {
    Tensors indices;
    Tensors terms;
  };

  void join_slices();
  /// The indices and the term of one gather that reads what all of these do.
  std::pair<Tensor, Tensor> joined(std::size_t axis, Gathered gathered) const;

  TensorType type_;
  std::optional<Contribution> sum_;
  std::size_t axis_ = 0;
  std::map<std::int64_t, Tensor> slices_;     // by start
  std::map<std::size_t, Gathered> gathered_;  // by axis
};

}  // namespace engine::detail
