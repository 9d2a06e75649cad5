#include "engine/ops/activation.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

using Reduce = Tensor (*)(const Tensor&, const Ints&, bool);

Converter reduction(Reduce reduce) {
  return [reduce](Call& call) {
    const Ints axes = call.list(1, "axes").value_or(Shape()).sizes();
    const bool keep_dims = call.flag("keepdims", true);
    // To reduce no axes still applies what surrounds the reduction, such as the square in ReduceSumSquare.
    const bool reduces_nothing = call.flag("noop_with_empty_axes") && axes.empty();
    return cast(
        reduces_nothing ? reduce(unsqueeze(call[0], {0}), {0}, false) : reduce(call[0], axes, keep_dims),
        call[0].dtype());
  };
}

Converter position(Tensor (*find)(const Tensor&, std::int64_t, bool)) {
  return [find](Call& call) {
    const std::int64_t axis = call.integer("axis", 0);
    const bool keep_dims = call.flag("keepdims", true);
    if (!call.flag("select_last_index")) return find(call[0], axis, keep_dims);
    const Tensor last = select(sizes_as_tensor({call[0].dim(axis) - 1}), 0, 0);
    return last - find(slice(call[0], axis, {}, {}, -1), axis, keep_dims);
  };
}

/// Before opset 13, all the axes from `axis` on count as one.
Converter along_axis(Tensor (*function)(const Tensor&, std::int64_t)) {
  return [function](Call& call) {
    if (call.opset() >= 13) return function(call[0], call.integer("axis", -1));
    return reshape(function(flatten(call[0], call.integer("axis", 1)), -1), call[0].shape());
  };
}

}  // namespace

Converters reduction_converters() {
  return {
      {"ArgMax", position(argmax)},
      {"ArgMin", position(argmin)},
      {"LogSoftmax", along_axis(log_softmax)},
      {"ReduceL1",
       reduction([](const Tensor& x, const Ints& axes, bool keep) { return sum(abs(x), axes, keep); })},
      {"ReduceL2", reduction([](const Tensor& x, const Ints& axes, bool keep) {
         return sqrt(sum(square(x), axes, keep));
       })},
      {"ReduceLogSum",
       reduction([](const Tensor& x, const Ints& axes, bool keep) { return log(sum(x, axes, keep)); })},
      {"ReduceMax", reduction(amax)},
      {"ReduceMean", reduction([](const Tensor& x, const Ints& axes, bool keep) {
         return mean(is_floating(x.dtype()) ? x : cast(x, DType::float64), axes, keep);
       })},
      {"ReduceMin", reduction(amin)},
      {"ReduceProd", reduction(prod)},
      {"ReduceSum", reduction(sum)},
      {"ReduceSumSquare",
       reduction([](const Tensor& x, const Ints& axes, bool keep) { return sum(square(x), axes, keep); })},
      {"Softmax", along_axis(softmax)},
  };
}

}  // namespace engine::detail::onnx
