#include <cmath>

#include "engine/ops/activation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/scalar_math.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

template <class T>
void softmax_row(const T* in, T* out, std::int64_t length, bool logarithm) {
  double peak = lowest_value<double>;
  for (std::int64_t i = 0; i < length; ++i) peak = larger(peak, convert<double>(in[i]));
  // Without the peak's term of 1, which would round small ones away.
  double others = 0;
  bool is_past_peak = false;
  for (std::int64_t i = 0; i < length; ++i) {
    const double shifted = convert<double>(in[i]) - peak;
    if (shifted != 0 || std::exchange(is_past_peak, true)) others += std::exp(shifted);
  }
  const double total = 1 + others;
  const double log_total = logarithm ? std::log1p(others) : 0;
  for (std::int64_t i = 0; i < length; ++i) {
    const double shifted = convert<double>(in[i]) - peak;
    out[i] = convert<T>(logarithm ? shifted - log_total : std::exp(shifted) / total);
  }
}

Tensor sum_along_axis(const Tensor& x, G g) { return sum(x, {g.attribute(attr::axis)}, true); }

/// A row that is all masked is NaN. Where later operators have discarded that, it does not come back.
Tensor softmax_gradient(G g) {
  const Tensor dx = g.y() * (g.dy() - sum_along_axis(g.dy() * g.y(), g));
  return where(logical_and(is_nan(g.y()), g.dy() == 0), 0, dx);
}

Tensor log_softmax_gradient(G g) { return g.dy() - exp(g.y()) * sum_along_axis(g.dy(), g); }

Op softmax_op(std::string name, std::string summary, bool logarithm) {
  const auto shapes = [](const OpCall& call) {
    call.shape().axis(call.attribute(attr::axis));
    return same_shape(call);
  };
  const auto reference = [logarithm](KernelRequest& request) {
    const std::int64_t length = require_axis_last(request);
    const std::int64_t count = request.inputs[0].count();
    return dispatch_floating(request.inputs[0].dtype, [&]<class T>() {
      return Kernel{[=](const KernelArgs& args) {
        for (std::int64_t at = 0; at < count; at += length) {
          softmax_row(args.input<T>(0) + at, args.output<T>() + at, length, logarithm);
        }
      }};
    });
  };
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = {defaulted(attr::axis, -1)},
          .dtypes = same_dtype<Accepts::floats>,
          .shapes = shapes,
          .reference = reference,
          .gradient = per_input({logarithm ? log_softmax_gradient : softmax_gradient}),
          .batch = batch_along_axis,
          .split = split_beside_axis};
}

Op safe_softmax_op() {
  Op op = softmax_op("safe_softmax", "softmax, or zeros where all the elements are minus infinity", false);
  op.reference = nullptr;
  op.decompose = [](const Tensors& inputs, const Attributes& attributes) {
    const auto axis = attributes.get(attr::axis);
    return Tensors{where(amax(inputs[0], {axis}, true) == lowest_value<double>, 0, softmax(inputs[0], axis))};
  };
  return op;
}

}  // namespace

Ops softmax_ops() {
  return {softmax_op("softmax", "exp(x) divided by its sum along an axis", false),
          softmax_op("log_softmax", "the logarithm of softmax", true), safe_softmax_op()};
}

}  // namespace detail

using namespace detail;

Tensor softmax(const Located<Tensor>& x, std::int64_t axis) {
  return apply_one(builtin(op::softmax), {as_floating(x)}, {attr::axis(axis)});
}

Tensor log_softmax(const Located<Tensor>& x, std::int64_t axis) {
  return apply_one(builtin(op::log_softmax), {as_floating(x)}, {attr::axis(axis)});
}

}  // namespace engine
