#include "engine/ops/reduction.hpp"

#include "engine/ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/scalar_math.hpp"

namespace engine {
namespace detail {
namespace {

Ints named_axes(const Attributes& attributes) {
  return attributes.find("axes") ? attributes.get<Ints>("axes") : Ints{attributes.get<std::int64_t>("axis")};
}

Shapes reduced_shape(const OpCall& call) {
  Shape shape = call.shape();
  const Ints axes = sorted_axes(shape, named_axes(call.attributes));
  for (std::size_t i = axes.size(); i-- > 0;) {
    shape[axes[i]] = 1;
    if (!call.attribute<bool>("keep_dims")) shape.erase(axes[i]);
  }
  return {shape};
}

/// The reduced axes are moved last, so `Reduce` sees each result's elements as one row.
template <Accepts Accepted, class Reduce>
Kernel reduction_kernel(KernelRequest& request) {
  Operand& input = request.inputs[0];
  input.require_order(
      order_with_last(input.sizes.size(), sorted_axes(input.sizes, named_axes(request.steps[0].attributes))));
  const std::int64_t rows = request.outputs[0].count();
  const std::int64_t length = input.count() / rows;
  using Rows = void (*)(const KernelArgs&, std::int64_t, std::int64_t);
  const Rows reduce_rows = dispatch(input.dtype, []<class T>() -> Rows {
    if constexpr (accepts(Accepted, dtype_of<T>)) {
      return [](const KernelArgs& args, std::int64_t count, std::int64_t size) {
        using Result = decltype(Reduce()(std::span<const T>()));
        for (std::int64_t row = 0; row < count; ++row) {
          args.output<Result>()[row] = Reduce()(std::span(args.input<T>(0) + row * size, size));
        }
      };
    }
    return nullptr;
  });
  return {[=](const KernelArgs& args) { reduce_rows(args, rows, length); }};
}

template <Accepts Accepted, class Reduce>
Op reduction_op(std::string name, std::string summary, Reduce /*reduce*/) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = {{"axes", Ints()}, {"keep_dims", false}},
          .kind = OpKind::reduction,
          .dtypes = same_dtype<Accepted>,
          .shapes = reduced_shape,
          .reference = reduction_kernel<Accepted, Reduce>};
}

template <class Accumulated, class T, class Combine>
Accumulated fold(std::span<const T> row, Accumulated start, const Combine& combine) {
  for (const T element : row) start = combine(start, convert<Accumulated>(element));
  return start;
}

template <class Before>
struct FirstExtreme {
  template <class T>
  std::int64_t operator()(std::span<const T> row) const {
    std::size_t best = 0;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const Computed<T> value = row[i];
      if (is_nan_value(value)) return static_cast<std::int64_t>(i);
      if (Before()(value, static_cast<Computed<T>>(row[best]))) best = i;
    }
    return static_cast<std::int64_t>(best);
  }
};

template <class Before>
Op position_op(std::string name, std::string summary) {
  Op op = reduction_op<Accepts::any>(std::move(name), std::move(summary), FirstExtreme<Before>());
  op.attributes = {{"axis", -1}, {"keep_dims", false}};
  op.dtypes = [](const OpCall&) { return DTypes{DType::int64}; };
  op.shapes = [](const OpCall& call) {
    if (call.shape()[call.shape().axis(call.attribute<std::int64_t>("axis"))] == 0) fail("the axis is empty");
    return reduced_shape(call);
  };
  return op;
}

Tensor reduce(const Op& op, const Tensor& x, const Ints& axes, bool keep_dims) {
  return apply_one(op, {x}, {{"axes", axes}, {"keep_dims", keep_dims}});
}

Tensor as_number(const Tensor& x) { return x.dtype() == DType::boolean ? cast(x, DType::int64) : x; }

}  // namespace

Ops reduction_ops() {
  using enum Accepts;
  return {
      reduction_op<numbers>("sum", "sum along axes",
                            []<class T>(std::span<const T> row) {
                              return convert<T>(fold(row, Accumulator<T>{0}, std::plus()));
                            }),
      reduction_op<numbers>("prod", "product along axes",
                            []<class T>(std::span<const T> row) {
                              return convert<T>(fold(row, Accumulator<T>{1}, std::multiplies()));
                            }),
      reduction_op<floats>("mean", "mean along axes",
                           []<class T>(std::span<const T> row) {
                             return convert<T>(fold(row, 0.0, std::plus()) / static_cast<double>(row.size()));
                           }),
      reduction_op<any>("amax", "largest element along axes",
                        []<class T>(std::span<const T> row) {
                          return convert<T>(fold(row, lowest_value<Computed<T>>, larger<Computed<T>>));
                        }),
      reduction_op<any>("amin", "smallest element along axes",
                        []<class T>(std::span<const T> row) {
                          return convert<T>(fold(row, highest_value<Computed<T>>, smaller<Computed<T>>));
                        }),
      position_op<std::greater<>>("argmax", "position of the largest element along an axis"),
      position_op<std::less<>>("argmin", "position of the smallest element along an axis"),
  };
}

}  // namespace detail

using namespace detail;

Tensor sum(const Tensor& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin<"sum">(), as_number(x), axes, keep_dims);
}
Tensor prod(const Tensor& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin<"prod">(), as_number(x), axes, keep_dims);
}
Tensor mean(const Tensor& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin<"mean">(), as_floating(x), axes, keep_dims);
}
Tensor amax(const Tensor& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin<"amax">(), x, axes, keep_dims);
}
Tensor amin(const Tensor& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin<"amin">(), x, axes, keep_dims);
}
Tensor any(const Tensor& x, const Ints& axes, bool keep_dims) {
  return amax(cast(x, DType::boolean), axes, keep_dims);
}
Tensor all(const Tensor& x, const Ints& axes, bool keep_dims) {
  return amin(cast(x, DType::boolean), axes, keep_dims);
}

Tensor argmax(const Tensor& x, std::int64_t axis, bool keep_dims) {
  return apply_one(builtin<"argmax">(), {x}, {{"axis", axis}, {"keep_dims", keep_dims}});
}

Tensor argmin(const Tensor& x, std::int64_t axis, bool keep_dims) {
  return apply_one(builtin<"argmin">(), {x}, {{"axis", axis}, {"keep_dims", keep_dims}});
}

}  // namespace engine
