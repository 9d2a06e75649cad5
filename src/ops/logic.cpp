// Comparisons, logic, selection and casts.
#include <cmath>

#include "engine/ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/scalar_math.hpp"

namespace engine {
namespace detail {
namespace {

template <class T>
void where_row(void* const* operands, std::int64_t count) {
  const auto* conditions = static_cast<const std::uint8_t*>(operands[0]);
  const auto* if_true = static_cast<const T*>(operands[1]);
  const auto* if_false = static_cast<const T*>(operands[2]);
  auto* output = static_cast<T*>(operands[3]);
  for (std::int64_t i = 0; i < count; ++i) {
    const T a = if_true[i];
    const T b = if_false[i];
    output[i] = conditions[i] != 0 ? a : b;
  }
}

Op where_op() {
  Op op = elementwise_record(
      "where", "picks from b or c by the bool a", 3,
      [](const OpCall& call) -> DTypes {
        common_dtype(call.inputs.first(1), Accepts::booleans);
        return {common_dtype(call.inputs.subspan(1), Accepts::any)};
      },
      [](DType input, DType) {
        return dispatch(input, []<class T>() -> RowKernel { return where_row<BitsOf<T>>; });
      });
  op.gradient = per_input(
      {nullptr, [](G g) { return where(g.x(), g.dy(), 0); }, [](G g) { return where(g.x(), 0, g.dy()); }});
  return op;
}

template <class From, class To>
void cast_row(void* const* operands, std::int64_t count) {
  const auto* input = static_cast<const Loaded<From>*>(operands[0]);
  auto* output = static_cast<Loaded<To>*>(operands[1]);
  for (std::int64_t i = 0; i < count; ++i) output[i] = convert<To>(input[i]);
}

Op cast_op() {
  Op op = elementwise_record(
      "cast", "a copy with another dtype", 1,
      [](const OpCall& call) { return DTypes{call.attribute(attr::dtype)}; },
      [](DType from, DType to) {
        return dispatch(from, [&]<class From>() {
          return dispatch(to, []<class To>() -> RowKernel { return cast_row<From, To>; });
        });
      });
  op.attributes = {required(attr::dtype)};
  op.precision = Precision::unchanged;
  op.gradient = per_input({[](G g) { return g.dy(); }});
  return op;
}

Tensor apply_logical(const Op& op, const TensorLike& a, const TensorLike& b) {
  return apply_one(op, {a.as(DType::boolean), b.as(DType::boolean)});
}

}  // namespace

Ops logic_ops() {
  using enum Accepts;
  return {
      elementwise_op<2, any>("equal", "a == b", [](auto a, auto b) { return a == b; }),
      elementwise_op<2, any>("not_equal", "a != b", [](auto a, auto b) { return a != b; }),
      elementwise_op<2, any>("less", "a < b", [](auto a, auto b) { return a < b; }),
      elementwise_op<2, any>("less_equal", "a <= b", [](auto a, auto b) { return a <= b; }),
      elementwise_op<2, any>("greater", "a > b", [](auto a, auto b) { return a > b; }),
      elementwise_op<2, any>("greater_equal", "a >= b", [](auto a, auto b) { return a >= b; }),
      elementwise_op<1, floats>("is_nan", "whether x is NaN", [](auto x) { return std::isnan(x); }),
      elementwise_op<1, floats>("is_finite", "whether x is neither infinite nor NaN",
                                [](auto x) { return std::isfinite(x); }),
      elementwise_op<2, booleans>("logical_and", "a and b", [](bool a, bool b) { return a && b; }),
      elementwise_op<2, booleans>("logical_or", "a or b", [](bool a, bool b) { return a || b; }),
      elementwise_op<1, booleans>("logical_not", "not x", [](bool x) { return !x; }),
      where_op(),
      cast_op(),
  };
}

}  // namespace detail

using namespace detail;

Tensor equal(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::equal), a, b);
}
Tensor not_equal(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::not_equal), a, b);
}
Tensor less(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::less), a, b);
}
Tensor less_equal(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::less_equal), a, b);
}
Tensor greater(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::greater), a, b);
}
Tensor greater_equal(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::greater_equal), a, b);
}
Tensor is_nan(const Located<Tensor>& x) { return apply_one(builtin(op::is_nan), {as_floating(x)}); }
Tensor is_finite(const Located<Tensor>& x) { return apply_one(builtin(op::is_finite), {as_floating(x)}); }

Tensor logical_and(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_logical(builtin(op::logical_and), a, b);
}
Tensor logical_or(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_logical(builtin(op::logical_or), a, b);
}
Tensor logical_xor(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_logical(builtin(op::not_equal), a, b);
}
Tensor logical_not(const Located<Tensor>& x) {
  return apply_one(builtin(op::logical_not), {cast(x, DType::boolean)});
}

Tensor where(const Located<Tensor>& condition, const TensorLike& if_true, const TensorLike& if_false) {
  const DType dtype = promoted_dtype(if_true, if_false);
  return apply_one(builtin(op::where), {condition, if_true.as(dtype), if_false.as(dtype)});
}

Tensor cast(const Located<Tensor>& x, DType dtype) {
  return x.dtype() == dtype ? Tensor(x) : apply_one(builtin(op::cast), {x}, {attr::dtype(dtype)});
}

}  // namespace engine
