#include "trace/finite.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "ir/control_ops.hpp"

namespace engine::detail {
namespace {

bool is_nan_value(double value) { return std::isnan(value); }
bool is_infinite_value(double value) { return std::isinf(value); }

/// The first such element's position.
std::optional<Ints> find_element(const Tensor& tensor, bool (*matches)(double)) {
  if (!is_floating(tensor.dtype())) return std::nullopt;
  const Tensor dense = cast_on_cpu(tensor, DType::float64);
  const std::span elements(static_cast<const double*>(dense.data()), dense.count());
  std::int64_t flat = std::ranges::find_if(elements, matches) - elements.begin();
  if (flat == std::ssize(elements)) return std::nullopt;
  Ints position = tensor.shape().sizes();
  for (std::size_t axis = position.size(); axis-- > 0;) {
    const std::int64_t size = position[axis];
    position[axis] = flat % size;
    flat /= size;
  }
  return position;
}

Kernel check_kernel(KernelRequest& request) {
  return {[operands = request.inputs, results = request.attribute(attr::results),
           node = request.attribute(attr::node)](const KernelArgs& args) {
    Tensors all;
    for (const Operand& operand : operands)
      all.push_back(Tensor::wrap(args.inputs[all.size()], operand.dtype, operand.sizes));
    with_context([&] { require_finite(std::span(all).subspan(results), std::span(all).first(results)); },
                 [&] { return node; });
  }};
}

}  // namespace

void require_finite(std::span<const Tensor> inputs, std::span<const Tensor> results) {
  const auto is_in_inputs = [&](bool (*matches)(double)) {
    return std::ranges::any_of(inputs,
                               [&](const Tensor& input) { return find_element(input, matches).has_value(); });
  };
  for (const Tensor& result : results) {
    if (const std::optional<Ints> at = find_element(result, is_nan_value))
      fail<RuntimeError>("its result has NaN at {}{}", *at,
                         is_in_inputs(is_nan_value) ? "; an input has NaN already" : "");
    if (const std::optional<Ints> at = find_element(result, is_infinite_value);
        at && !is_in_inputs(is_infinite_value))
      fail<RuntimeError>("its result has infinity at {}", *at);
  }
}

Op check_finite_op() {
  return {.name = "check_finite",
          .inputs = {1, Arity::any},
          .attributes = {required(attr::results), required(attr::node)},
          .has_effect = true,
          .dtypes = [](const OpCall&) { return DTypes(); },
          .shapes = [](const OpCall&) { return Shapes(); },
          .reference = check_kernel};
}

}  // namespace engine::detail
