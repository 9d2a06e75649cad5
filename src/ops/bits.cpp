#include <cstring>
#include "engine/ops/elementwise.hpp"

#include "core/fail.hpp"
#include "ops/families.hpp"
#include "ops/scalar_math.hpp"

namespace engine {
namespace detail {
namespace {

template <class T>
bool shifts_all_out(T amount) {
  return wrapping(amount) >= 8 * sizeof(T);
}

template <class T>
T shifted_right(T x, T amount) {
  if (shifts_all_out(amount)) return static_cast<T>(is_negative(x) ? -1 : 0);
  return static_cast<T>(x >> amount);
}

DTypes reinterpreted_dtype(const OpCall& call) {
  const auto dtype = call.attribute(attr::dtype);
  if (dtype == DType::boolean || size_of(dtype) != size_of(call.dtype()))
    fail<TypeError>("the result must be a numeric dtype of the same width, not {}", dtype);
  return {dtype};
}

Kernel copy_kernel(KernelRequest& request) {
  return {[bytes = request.inputs[0].count() * size_of(request.inputs[0].dtype)](const KernelArgs& args) {
    std::memcpy(args.outputs[0], args.inputs[0], bytes);
  }};
}

}  // namespace

Ops bit_ops() {
  using enum Accepts;
  return {
      elementwise_op<2, integers>("bitwise_and", "a & b", [](auto a, auto b) { return a & b; }),
      elementwise_op<2, integers>("bitwise_or", "a | b", [](auto a, auto b) { return a | b; }),
      elementwise_op<2, integers>("bitwise_xor", "a ^ b", [](auto a, auto b) { return a ^ b; }),
      elementwise_op<2, integers>("shift_left", "a << b",
                                  [](auto a, auto b) { return shifts_all_out(b) ? 0 : wrapping(a) << b; }),
      elementwise_op<2, integers>("shift_right", "a >> b, keeping the sign",
                                  [](auto a, auto b) { return shifted_right(a, b); }),
      {.name = "bit_cast",
       .summary = "the same bits as another dtype",
       .attributes = {required(attr::dtype)},
       .precision = Precision::unchanged,
       .dtypes = reinterpreted_dtype,
       .shapes = same_shape,
       .reference = copy_kernel,
       .gradient = per_input({}),
       .batch = [](const BatchCall& call) { return engine::apply(call.op, call.inputs, call.attributes); }},
  };
}

}  // namespace detail

using namespace detail;

Tensor bit_cast(const Located<Tensor>& x, DType dtype) {
  return x.dtype() == dtype ? Tensor(x) : apply_one(builtin(op::bit_cast), {x}, {attr::dtype(dtype)});
}
Tensor bitwise_and(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::bitwise_and), a, b);
}
Tensor bitwise_or(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::bitwise_or), a, b);
}
Tensor bitwise_xor(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::bitwise_xor), a, b);
}
Tensor shift_left(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::shift_left), a, b);
}
Tensor shift_right(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::shift_right), a, b);
}

}  // namespace engine
