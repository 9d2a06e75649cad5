#include "autodiff/gradient_sum.hpp"

#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ir/control_ops.hpp"
#include "ir/stacks.hpp"
#include "ops/families.hpp"
#include "trace/recorder.hpp"

namespace engine::detail {

Tensor Contribution::or_zeros() const {
  if (!is_present.defined()) return value;
  return branch(is_present, 2, [&](std::size_t arm) {
    return Tensors{arm == 0 ? broadcast_zeros(value.type()) : value};
  })[0];
}

void GradientSum::add(const Contribution& term) {
  if (!sum_) {
    sum_ = term;
    return;
  }
  const Tensor a = sum_->or_zeros();
  const Tensor b = term.or_zeros();
  const bool may_lack = sum_->is_present.defined() && term.is_present.defined();
  const Tensor is_present = may_lack ? logical_or(sum_->is_present, term.is_present) : Tensor();
  sum_ = {type_.dtype == stack_dtype ? apply_one(builtin(op::merge), {a, b}) : a + b, is_present};
}

void GradientSum::add_slice(const SlicedRange& range, const Tensor& term) {
  if (range.length == 0) return;
  const auto after = slices_.lower_bound(range.start + range.length);
  if (after != slices_.begin() && range.axis == axis_) {
    auto& [start, earlier] = *std::prev(after);
    if (start == range.start && earlier.shape() == term.shape() && type_.dtype != stack_dtype) {
      earlier = earlier + term;
      return;
    }
    if (start + earlier.shape()[axis_].value() > range.start) join_slices();
  }
  if (range.axis != axis_) join_slices();
  axis_ = range.axis;
  slices_[range.start] = term;
}

void GradientSum::join_slices() {
  if (slices_.empty()) return;
  Tensors parts;
  Dim reached = 0;
  const auto fill_to = [&](const Dim& position) {
    TensorType gap = type_;
    gap.shape[axis_] = position - reached;
    if (position != reached) parts.push_back(broadcast_zeros(gap));
  };
  for (const auto& [start, part] : std::exchange(slices_, {})) {
    fill_to(start);
    parts.push_back(part);
    reached = start + part.shape()[axis_];
  }
  fill_to(type_.shape[axis_]);
  add({parts.size() == 1 ? parts[0] : concat(parts, static_cast<std::int64_t>(axis_))});
}

void GradientSum::add_gathered(std::size_t axis, const Tensor& indices, const Tensor& term) {
  gathered_[axis].indices.push_back(indices);
  gathered_[axis].terms.push_back(term);
}

std::pair<Tensor, Tensor> GradientSum::joined(std::size_t axis, Gathered gathered) const {
  auto& [indices, terms] = gathered;
  if (terms.size() == 1) return {indices[0], terms[0]};
  for (std::size_t i = 0; i < terms.size(); ++i) {
    indices[i] = flatten(cast(indices[i], DType::int64));
    Shape shape = type_.shape;
    shape[axis] = indices[i].dim(0);
    terms[i] = reshape(terms[i], shape);
  }
  return {concat(indices), concat(terms, static_cast<std::int64_t>(axis))};
}

Contribution GradientSum::total() {
  join_slices();
  for (const auto& [axis, gathered] : std::exchange(gathered_, {})) {
    const auto [indices, term] = joined(axis, gathered);
    add({apply_one(builtin(op::scatter_add), {term, indices},
                   {attr::axis(static_cast<std::int64_t>(axis)), attr::shape(type_.shape)})});
  }
  return sum_ ? *sum_ : Contribution{broadcast_zeros(type_)};
}

Contribution GradientSum::added_to(const Tensor& earlier) {
  join_slices();
  GradientSum dense(type_);
  dense.add({earlier});
  if (sum_) dense.add(*sum_);
  Tensor sum = dense.total().value;
  for (const auto& [axis, gathered] : gathered_) {
    const auto [indices, term] = joined(axis, gathered);
    sum = scatter_along(sum, indices, term, axis, Scatter::add);
  }
  return {sum, sum_ && gathered_.empty() ? sum_->is_present : Tensor()};
}

}  // namespace engine::detail
