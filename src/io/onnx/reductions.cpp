#include "io/idioms.hpp"
#include "io/onnx/converter.hpp"
#include "ops/formulas.hpp"

namespace engine::detail::onnx {
namespace {

using Reduce = Tensor (*)(const Located<Tensor>&, const Ints&, bool);

Converter reduction(Reduce reduce) {
  return [reduce](Call& call) {
    const Ints axes = call.list(1, "axes").value_or(Ints());
    const bool keep_dims = call.flag("keepdims", true);
    // To reduce no axes still applies what surrounds the reduction, such as the square in ReduceSumSquare.
    const bool reduces_nothing = call.flag("noop_with_empty_axes") && axes.empty();
    return cast(
        reduces_nothing ? reduce(unsqueeze(call[0], {0}), {0}, false) : reduce(call[0], axes, keep_dims),
        call[0].dtype());
  };
}

// These two wrap around in the input's dtype, where `sum` and `cumsum` would widen it first.
Tensor wrapping_sum(const Located<Tensor>& x, const Ints& axes, bool keep_dims) {
  return apply_one(builtin(op::sum), {x}, {attr::axes(axes), attr::keep_dims(keep_dims)});
}
Tensor wrapping_cumsum(const Located<Tensor>& x, std::int64_t axis) {
  return apply_one(builtin(op::cumsum), {x}, {attr::axis(axis)});
}

Converter position(Tensor (*find)(const Located<Tensor>&, std::int64_t, bool)) {
  return [find](Call& call) {
    const std::int64_t axis = call.integer("axis", 0);
    const bool keep_dims = call.flag("keepdims", true);
    if (!call.flag("select_last_index")) return find(call[0], axis, keep_dims);
    return as_scalar(call[0].dim(axis) - 1) - find(flip(call[0], axis), axis, keep_dims);
  };
}

/// Before opset 13, all the axes from `axis` on count as one.
Converter along_axis(Tensor (*function)(const Located<Tensor>&, std::int64_t)) {
  return [function](Call& call) {
    if (call.opset() >= 13) return function(call[0], call.integer("axis", -1));
    return reshape(function(flatten(call[0], call.integer("axis", 1)), -1), call[0].shape());
  };
}

Tensor hardmax(const Located<Tensor>& x, std::int64_t axis) {
  const Tensor best = argmax(x, axis, true);
  return apply_one(builtin(op::scatter_add_elements),
                   {broadcast_to(TensorLike(1).as(x.dtype()), best.shape()), best},
                   {attr::axis(axis), attr::shape(x.shape())});
}

Tensor as_wide_float(const Tensor& x) {
  return is_floating(x.dtype()) ? widened(x) : cast(x, DType::float64);
}

Converter running(Tensor (*accumulate)(const Located<Tensor>&, std::int64_t), int identity) {
  return [=](Call& call) {
    const auto axis = call.constant(1).item<std::int64_t>();
    const bool is_reversed = call.flag("reverse");
    Tensor x = is_reversed ? flip(call[0], axis) : call[0];
    if (const Shape none(x.rank(), 0); call.flag("exclusive"))
      x = pad_or_crop(x, with_axis(none, axis, {1}), with_axis(none, axis, {-1}), identity);
    const Tensor results = cast(accumulate(x, axis), x.dtype());
    return is_reversed ? flip(results, axis) : results;
  };
}

}  // namespace

Converters reduction_converters() {
  return {
      {"ArgMax", position(argmax)},
      {"ArgMin", position(argmin)},
      {"CumProd", running(cumprod, 1)},
      {"CumSum", running(wrapping_cumsum, 0)},
      {"Hardmax", along_axis(hardmax)},
      {"LogCumSumExp", [](Call& call) { return logcumsumexp(call[0], call.integer("axis", 0)); }},
      {"LogSoftmax", along_axis(log_softmax)},
      {"ReduceL1", reduction([](const Located<Tensor>& x, const Ints& axes, bool keep) {
         return sum(abs(x), axes, keep);
       })},
      {"ReduceL2", reduction([](const Located<Tensor>& x, const Ints& axes, bool keep) {
         return norm_from_powers(sum(square(as_wide_float(x)), axes, keep), 2);
       })},
      {"ReduceLogSum", reduction([](const Located<Tensor>& x, const Ints& axes, bool keep) {
         return log(sum(widened(x), axes, keep));
       })},
      {"ReduceLogSumExp", reduction([](const Located<Tensor>& x, const Ints& axes, bool keep) {
         return logsumexp(as_wide_float(x), axes, keep);
       })},
      {"ReduceMax", reduction(amax)},
      {"ReduceMean", reduction([](const Located<Tensor>& x, const Ints& axes, bool keep) {
         return mean(is_floating(x.dtype()) ? Tensor(x) : cast(x, DType::float64), axes, keep);
       })},
      {"ReduceMin", reduction(amin)},
      {"ReduceProd", reduction(prod)},
      {"ReduceSum", reduction(wrapping_sum)},
      {"ReduceSumSquare", reduction([](const Located<Tensor>& x, const Ints& axes, bool keep) {
         return sum(square(is_floating(x.dtype()) ? widened(x) : Tensor(x)), axes, keep);
       })},
      {"Softmax",
       along_axis([](const Located<Tensor>& x, std::int64_t axis) { return idioms::softmax(x, axis); })},
  };
}

}  // namespace engine::detail::onnx
