#include "autodiff/pullback.hpp"

#include <algorithm>

#include "autodiff/backward.hpp"
#include "autodiff/expand.hpp"
#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "ir/control_ops.hpp"
#include "trace/variables.hpp"

namespace engine::detail {
namespace {

/// Rules hand on views and each other's results, but a caller may write to what it gets.
void make_private(Tensor& gradient) {
  if (!is_sole_owner(gradient) || !gradient.is_contiguous()) gradient = gradient.clone();
  set_is_view(gradient, false);
}

}  // namespace

Tensors floating_among(const Tensors& all) {
  Tensors floating;
  std::ranges::copy_if(all, std::back_inserter(floating),
                       [](const Tensor& tensor) { return tensor.defined() && is_floating(tensor.dtype()); });
  return floating;
}

Tensors with_floating(Tensors all, std::span<const Tensor> replacements) {
  auto next = replacements.begin();
  for (Tensor& tensor : all) {
    if (tensor.defined() && is_floating(tensor.dtype())) tensor = *next++;
  }
  return all;
}

Pullback::Pullback(const Tensors& inputs, Parameters weights, const TensorsFunction& forward)
    : weights_(std::move(weights)) {
  for (const Tensor& input : inputs) input_types_.push_back(input.type());
  const Tensors floating = floating_among(inputs);
  const GradientRegion region(floating);
  token_ = region.token;
  Recorder* recorder = Recorder::current();
  if (recorder == nullptr) tape_ = Tape::make();
  const auto watch = [&](const Tensor& tensor) {
    roots_.push_back(tape_ ? tape_->watch(tensor) : recorder->id_of(tensor));
  };
  std::ranges::for_each(region.inputs, watch);
  input_roots_ = roots_.size();
  for (const Parameter& weight : weights_) {
    if (is_watched_.emplace_back(weight.requires_grad() && is_floating(weight.dtype()))) watch(weight);
  }

  const ActiveTape active{tape_.get(), mode().tapes};
  const ModeScope scope(
      {recorder, tape_ ? &active : active.outer, mode().precision, mode().differentiations + 1});
  for (const Tensor& output : forward(with_floating(inputs, region.inputs))) {
    output_types_.push_back(output.type());
    outputs_.push_back(!is_floating(output.dtype()) ? std::nullopt
                       : tape_                      ? tape_->find(output)
                                                    : recorder->value_of(output));
  }
  // What the function changed in place, the caller must see.
  for (std::size_t i = 0; recorder != nullptr && i < floating.size(); ++i) {
    if (recorder->id_of(region.inputs[i]) != roots_[i]) overwrite(floating[i], region.inputs[i]);
  }
}

Pullback::Gradients Pullback::operator()(const Tensors& given, bool reports_use) const {
  const ExactScope exact;
  if (given.size() != outputs_.size())
    fail<TypeError>("expected a vector for each of {} tensors, got {}", outputs_.size(), given.size());
  Seeds seeds;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i].defined()) continue;
    if (!std::ranges::equal(given[i].shape(), output_types_[i].shape, std::not_fn(differ)))
      fail("the vector for a {} must have its shape, got {}", output_types_[i], given[i].type());
    if (outputs_[i]) seeds.emplace_back(*outputs_[i], cast(given[i], output_types_[i].dtype));
  }
  Tensors found = tape_ ? from_tape(seeds, reports_use) : from_node(seeds, reports_use);
  if (Recorder::current() == nullptr) std::ranges::for_each(found, make_private);

  Gradients gradients;
  auto next = found.begin();
  for (const TensorType& type : input_types_)
    gradients.inputs.push_back(is_floating(type.dtype) ? *next++ : zeros(type.shape, type.dtype));
  for (std::size_t i = 0; i < weights_.size(); ++i)
    gradients.weights.push_back(is_watched_[i] ? *next++ : zeros(weights_[i].shape(), weights_[i].dtype()));
  for (std::size_t i = 0; reports_use && i < weights_.size(); ++i)
    gradients.used.push_back(is_watched_[i] ? *next++ : Tensor::scalar(false));
  return gradients;
}

Tensors Pullback::from_tape(const Seeds& seeds, bool reports_use) const {
  Backward backward(*tape_, roots_);
  for (const auto& [output, seed] : seeds) backward.seed(output, seed);
  backward.run();
  Tensors found;
  for (const ValueId root : roots_) found.push_back(backward.gradient_or_zeros(root));
  for (std::size_t i = input_roots_; reports_use && i < roots_.size(); ++i)
    found.push_back(Tensor::scalar(backward.gradient(roots_[i]).has_value()));
  return found;
}

Tensors Pullback::from_node(const Seeds& seeds, bool reports_use) const {
  Recorder* recorder = Recorder::current();
  if (recorder == nullptr)
    fail<RuntimeError>("a traced function value is used outside the trace that made it");
  Node node{&transform_op(op::gradient),
            {recorder->value_of(token_)},
            {},
            {attr::outputs(std::ssize(seeds)), attr::reports_use(reports_use)}};
  for (const auto& [output, seed] : seeds) node.inputs.push_back(output);
  for (const auto& [output, seed] : seeds) node.inputs.push_back(recorder->value_of(seed));
  node.inputs.insert(node.inputs.end(), roots_.begin() + static_cast<std::ptrdiff_t>(input_roots_),
                     roots_.end());
  TensorTypes types = recorder->ir().types(roots_);
  for (std::size_t i = input_roots_; reports_use && i < roots_.size(); ++i)
    types.push_back({DType::boolean, {}});
  return recorder->add_node(std::move(node), types);
}

}  // namespace engine::detail
