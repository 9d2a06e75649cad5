#include "engine/ops/debug.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

/// The logarithms are [batch, classes, ...].
Tensor negative_log_likelihood(Call& call, const Tensor& logarithms) {
  const Tensor counts = call.attribute("ignore_index")
                            ? cast(call[1], DType::int64) != call.integer("ignore_index", 0)
                            : ones(call[1].shape(), DType::boolean);
  const Tensor classes = where(counts, call[1], 0);
  ensure(classes >= 0, "a label is negative, and is not the ignore_index");  // it would count from the end
  call.freeze(2);
  const Tensor weights =
      where(counts, call.has_input(2) ? gather(call[2], classes) : ones({}, logarithms.dtype()), 0);
  Tensor losses =
      where(counts, -squeeze(gather_elements(logarithms, unsqueeze(classes, {1}), 1), {1}) * weights, 0);
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

Tensors convert_cross_entropy(Call& call) {
  const Tensor logarithms = log_softmax(call[0], 1);
  return {negative_log_likelihood(call, logarithms), logarithms};
}

}  // namespace

Converters loss_converters() {
  return {
      {"NegativeLogLikelihoodLoss", [](Call& call) { return negative_log_likelihood(call, call[0]); }},
      {"SoftmaxCrossEntropyLoss", convert_cross_entropy},
  };
}

}  // namespace engine::detail::onnx
