#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "io/mindspore/converter.hpp"
#include "ops/formulas.hpp"

namespace engine::detail::mindir {
namespace {

using Reduce = Tensor (*)(const Located<Tensor>&, const Ints&, bool);
using Locate = Tensor (*)(const Located<Tensor>&, std::int64_t, bool);

/// MindSpore keeps an integer dtype, which our sums and products widen.
Tensor as_input(Call& call, const Tensor& result) {
  return is_integer(call[0].dtype()) && is_integer(result.dtype()) ? cast(result, call[0].dtype()) : result;
}

Converter reduction(Reduce reduce) {
  return [reduce](Call& call) {
    const Ints axes = call.option(1, "axis").integers();
    const bool keep_dims = call.flag(2, "keep_dims");
    return call.flag(3, "skip_mode") && axes.empty() ? call[0]
                                                     : as_input(call, reduce(call[0], axes, keep_dims));
  };
}

/// The newer operators take the dtype in which to reduce. By default integers widen.
Converter reduction_in_dtype(Reduce reduce) {
  return [reduce](Call& call) {
    const DType dtype =
        call.option(3, "dtype", is_floating(call[0].dtype()) ? call[0].dtype() : DType::int64).dtype();
    return cast(reduce(cast(call[0], dtype), call.option(1, "dim").integers(), call.flag(2, "keepdim")),
                dtype);
  };
}

Converter position(Locate locate) {
  return [locate](Call& call) {
    return cast(locate(call[0], call.integer(1, "axis", -1), false),
                call.option(2, "output_type", DType::int32).dtype());
  };
}

/// Without an axis, in the flattened tensor.
Converter position_anywhere(Locate locate) {
  return [locate](Call& call) {
    const Item axis = call.option(1, "dim");
    const bool keep_dims = call.flag(2, "keepdim");
    if (!axis.is<None>()) return locate(call[0], axis.integer(), keep_dims);
    return reshape(locate(flatten(call[0]), 0, false), Shape(keep_dims ? call[0].rank() : 0, 1));
  };
}

Converter position_and_value(Locate locate, Reduce reduce) {
  return [locate, reduce](Call& call) {
    call.ignore({"dimension"});  // a copy of the axis
    const std::int64_t axis = call.integer(1, "axis", 0);
    const bool keep_dims = call.flag(2, "keep_dims");
    return tuple_of(Tensors{locate(call[0], axis, keep_dims), reduce(call[0], {axis}, keep_dims)});
  };
}

Item convert_deviation_and_mean(Call& call) {
  const Tensor x = call[0];
  const Ints axes = call.option(1, "axis").integers();
  const bool keep_dims = call.flag(3, "keep_dims");
  const Tensor centre = mean(x, axes, true);
  const Dim freedom = x.shape().count() / centre.shape().count() - call.integer(2, "unbiased", 1);
  const Tensor variance = sum(square(x - centre), axes, keep_dims) / cast(Item(freedom).tensor(), x.dtype());
  return tuple_of(Tensors{norm_from_powers(variance, 2), mean(x, axes, keep_dims)});
}

Converter running(Tensor (*accumulate)(const Located<Tensor>&, std::int64_t)) {
  return [accumulate](Call& call) {
    if (call.flag(2, "exclusive")) unsupported("exclusive=True");
    const std::int64_t axis = call.integer(1, "axis", 0);
    return as_input(call, call.flag(3, "reverse") ? flip(accumulate(flip(call[0], axis), axis), axis)
                                                  : accumulate(call[0], axis));
  };
}

Item convert_top_k(Call& call) {
  call.ignore({"sorted"});
  const Top top = top_k(call[0], call.integer(1, "k", 1));
  return tuple_of(Tensors{top.values, cast(top.indices, DType::int32)});
}

Item convert_sort(Call& call) {
  const std::int64_t axis = call.integer(1, "axis", -1);
  const Tensor order = argsort(call[0], axis, call.flag(2, "descending"));
  return tuple_of(Tensors{gather_elements(call[0], order, axis), cast(order, DType::int32)});
}

Item convert_lp_norm(Call& call) {
  const double p = call.attribute("p").real();
  if (p < 1) unsupported("p below 1");
  const Tensor total = sum(pow(abs(call[0]), p), call.attribute("axis").integers(),
                           call.attribute("keep_dims", false).integer() != 0);
  return maximum(norm_from_powers(total, p), call.attribute("epsilon", 0.0).real());
}

Item convert_l2_normalize(Call& call) {
  const Tensor squares = sum(square(call[0]), call.attribute("axis", Dim(0)).integers(), true);
  return call[0] / sqrt(maximum(squares, call.attribute("epsilon", 1e-4).real()));
}

}  // namespace

Converters reduction_converters() {
  return {
      {"ArgMaxExt", position_anywhere(argmax)},
      {"ArgMaxWithValue", position_and_value(argmax, amax)},
      {"ArgMinExt", position_anywhere(argmin)},
      {"ArgMinWithValue", position_and_value(argmin, amin)},
      {"Argmax", position(argmax)},
      {"Argmin", position(argmin)},
      {"CumProd", running(cumprod)},
      {"CumSum", running(cumsum)},
      {"L2Normalize", convert_l2_normalize},
      {"LpNorm", convert_lp_norm},
      {"Max", [](Call& call) { return amax(call[0]); }},
      {"MeanExt", reduction_in_dtype(mean)},
      {"Min", [](Call& call) { return amin(call[0]); }},
      {"ProdExt", reduction_in_dtype(prod)},
      {"ReduceAll", reduction(all)},
      {"ReduceAny", reduction(any)},
      {"ReduceMax", reduction(amax)},
      {"ReduceMean", reduction(mean)},
      {"ReduceMin", reduction(amin)},
      {"ReduceProd", reduction(prod)},
      {"ReduceStd", convert_deviation_and_mean},
      {"ReduceSum", reduction(sum)},
      {"Sort", convert_sort},
      {"SumExt", reduction_in_dtype(sum)},
      {"TopK", convert_top_k},
  };
}

}  // namespace engine::detail::mindir
