#include <array>
#include <cmath>
#include <limits>

#include "core/tensor_detail.hpp"
#include "engine/ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/row_loops.hpp"

namespace engine {
namespace detail {
namespace {

Shapes broadcast_rule(const OpCall& call) {
  Shape shape = call.shape();
  for (const TensorType& input : call.inputs.subspan(1)) {
    if (input.shape != shape) shape = broadcast_shapes(shape, input.shape);
  }
  return {shape};
}

int category(DType dtype) { return is_floating(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

double rounded(double number, DType dtype) {
  return dispatch_floating(dtype, [&]<class T>() { return convert<double>(convert<T>(number)); });
}

/// Half floats compute in float32, so arithmetic sees the number with float32's digits. A comparison rounds
/// it, so that `x == 0.1` finds the elements that were set to 0.1.
DType working_dtype(const Op& op, double number, DType dtype) {
  if (!is_in_range(number, DType::float32)) return DType::float64;
  if (size_of(dtype) > 2 || !std::isfinite(number) || rounded(number, dtype) == number) return dtype;
  const std::array operands{TensorType{dtype, {}}, TensorType{dtype, {}}};
  const bool compares = op.dtypes({operands, {}})[0] == DType::boolean;
  return compares && is_in_range(number, dtype) ? dtype : DType::float32;
}

}  // namespace

Op elementwise_record(std::string name, std::string summary, std::size_t inputs,
                      DTypes (*dtypes)(const OpCall&), RowKernel (*row_kernel)(DType, DType)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .inputs = inputs,
          .kind = OpKind::elementwise,
          .dtypes = dtypes,
          .shapes = broadcast_rule,
          .reference = [](KernelRequest& request) { return row_loops_kernel(request); },
          .reference_takes_strides = true,
          .row_kernel = row_kernel};
}

DType promoted_dtype(const TensorLike& a, const TensorLike& b) {
  if (!a.is_number() && !b.is_number()) return promote(a.tensor().dtype(), b.tensor().dtype());
  const auto default_dtype = [](int kind) {
    return std::array{DType::boolean, DType::int64, DType::float32}[kind];
  };
  const int highest = std::max(category(a.tensor().dtype()), category(b.tensor().dtype()));
  const TensorLike& other = a.is_number() ? b : a;
  return !other.is_number() && category(other.tensor().dtype()) == highest ? other.tensor().dtype()
                                                                           : default_dtype(highest);
}

Tensor apply_promoted(const Op& op, const TensorLike& a, const TensorLike& b, std::optional<DType> dtype) {
  const DType wanted = dtype ? *dtype : promoted_dtype(a, b);
  const DType working = is_floating(wanted) && a.is_number() != b.is_number()
                            ? working_dtype(op, (a.is_number() ? a : b).tensor().item<double>(), wanted)
                            : wanted;
  const Tensor result = apply_one(op, {a.as(working), b.as(working)});
  return working != wanted && is_floating(result.dtype()) ? cast(result, wanted) : result;
}

bool is_in_range(double number, DType dtype) {
  if (dtype == DType::float64 || number == 0 || !std::isfinite(number)) return true;
  const double least = dtype == DType::float16 ? 0x1p-14 : std::numeric_limits<float>::min();
  return std::abs(number) >= least && std::isfinite(rounded(number, dtype));
}

Tensor as_accumulated(const Tensor& x) {
  return is_floating(x.dtype()) || x.dtype() == DType::uint64 ? x : cast(x, DType::int64);
}

Tensor as_floating(const Tensor& x) { return is_floating(x.dtype()) ? x : cast(x, DType::float32); }

Tensor widened(const Tensor& x) { return cast(x, promote(x.dtype(), DType::float32)); }

void require_broadcasts_to(const Shape& shape, const Shape& target, std::string_view what) {
  if (!shape.has_rank() || !target.has_rank()) return;
  bool fits = shape.size() <= target.size();
  for (std::size_t i = 1; fits && i <= shape.size(); ++i) {
    const Dim& size = shape[shape.size() - i];
    fits = !differ(size, 1) || !differ(size, target[target.size() - i]);
  }
  if (!fits) fail("{} of shape {} does not broadcast to {}", what, shape, target);
}

}  // namespace detail

DType common_dtype(std::span<const TensorType> inputs, Accepts accepted) {
  const DType dtype = inputs[0].dtype;
  for (const TensorType& input : inputs) {
    if (input.dtype != dtype)
      detail::fail<TypeError>("{} and {} differ; cast one of them", dtype, input.dtype);
  }
  if (!accepts(accepted, dtype)) {
    detail::fail<TypeError>("expected {}, got {}; cast it",
                            accepted == Accepts::floats     ? "a floating dtype"
                            : accepted == Accepts::numbers  ? "a numeric dtype"
                            : accepted == Accepts::integers ? "an integer dtype"
                                                            : "bool",
                            dtype);
  }
  return dtype;
}

GradientRule per_input(std::vector<Tensor (*)(const GradientCall&)> formulas) {
  return [formulas = std::move(formulas)](const GradientCall& call) {
    Tensors gradients(formulas.size());
    for (std::size_t i = 0; i < formulas.size(); ++i) {
      if (i < call.wanted.size() && call.wanted[i] && formulas[i] != nullptr)
        gradients[i] = formulas[i](call);
    }
    return gradients;
  };
}

Shapes same_shape(const OpCall& call) { return {call.shape()}; }

Tensor TensorLike::as(DType dtype) const {
  if (!is_number_) return cast(tensor_, dtype);
  Tensor number = detail::cast_on_cpu(tensor_, dtype);
  if (is_integer(tensor_.dtype()) && is_integer(dtype) && number.item<double>() != tensor_.item<double>()) {
    detail::fail("the number {} does not fit in {}", tensor_.item<double>(), dtype);
  }
  return number;
}

}  // namespace engine
