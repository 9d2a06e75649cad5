/// @file
/// Helpers for writing an operator's record, which is an engine::Op.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "engine/graph/op.hpp"

namespace engine {

/// The dtypes that an operator takes. `numbers` is all but bool.
enum class Accepts : std::uint8_t { any, numbers, floats, integers, booleans };

/// Whether `dtype` is among the accepted ones.
constexpr bool accepts(Accepts accepted, DType dtype) {
  switch (accepted) {
    case Accepts::numbers: return dtype != DType::boolean;
    case Accepts::floats: return is_floating(dtype);
    case Accepts::integers: return is_integer(dtype);
    case Accepts::booleans: return dtype == DType::boolean;
    default: return true;
  }
}

/// The dtype that all these inputs have. Throws TypeError if they differ or it is not accepted.
DType common_dtype(std::span<const TensorType> inputs, Accepts accepted);

/// The dtype rule of an operator whose inputs and result have one dtype.
template <Accepts Accepted>
DTypes same_dtype(const OpCall& call) {
  return {common_dtype(call.inputs, Accepted)};
}

/// The shape rule of an operator whose result has the shape of its first input.
Shapes same_shape(const OpCall& call);

/// A gradient rule from one formula per input, of which only the wanted ones run. Null, or none, means zero.
GradientRule per_input(std::vector<Tensor (*)(const GradientCall&)> formulas);

namespace detail {

/// An elementwise operator's record, given its dtype rule and its loops.
Op elementwise_record(std::string name, std::string summary, std::size_t inputs,
                      DTypes (*dtypes)(const OpCall&), RowKernel (*row_kernel)(DType, DType));

/// Compilers vectorise loads of bytes, but not of bools.
template <class T>
using Loaded = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class Formula, class T, std::size_t... I>
void apply_to_row(void* const* operands, std::int64_t count) {
  using Computation = decltype(Formula()((static_cast<void>(I), Computed<T>())...));
  using Result = std::conditional_t<std::is_same_v<Computation, bool>, bool, T>;
  auto* const output = static_cast<Loaded<Result>*>(operands[sizeof...(I)]);
  const Loaded<T>* const inputs[]{static_cast<const Loaded<T>*>(operands[I])...};
  for (std::int64_t i = 0; i < count; ++i)
    output[i] = static_cast<Result>(Formula()(static_cast<Computed<T>>(inputs[I][i])...));
}

template <class Formula, Accepts Accepted, std::size_t... I>
Op record_for_formula(std::string name, std::string summary, std::index_sequence<I...>) {
  const auto dtypes = [](const OpCall& call) -> DTypes {
    using Sample = std::conditional_t<Accepted == Accepts::booleans, bool,
                                      std::conditional_t<Accepted == Accepts::integers, int, float>>;
    const DType dtype = common_dtype(call.inputs, Accepted);
    return {std::is_same_v<decltype(Formula()((static_cast<void>(I), Sample())...)), bool> ? DType::boolean
                                                                                           : dtype};
  };
  const auto row_kernel = [](DType input, DType) {
    return dispatch(input, []<class T>() -> RowKernel {
      if constexpr (accepts(Accepted, dtype_of<T>)) {
        return apply_to_row<Formula, T, I...>;
      } else {
        return nullptr;
      }
    });
  };
  return elementwise_record(std::move(name), std::move(summary), sizeof...(I), dtypes, row_kernel);
}

}  // namespace detail

/// An operator that applies `formula`, a lambda without captures, to broadcast inputs of one dtype.
/// Its result has that dtype, or bool if the formula returns bool. Half floats reach the formula as float.
template <std::size_t Inputs, Accepts Accepted, class Formula>
Op elementwise_op(std::string name, std::string summary, Formula /*formula*/, GradientRule gradient = {}) {
  Op op = detail::record_for_formula<Formula, Accepted>(std::move(name), std::move(summary),
                                                        std::make_index_sequence<Inputs>());
  op.gradient = std::move(gradient);
  return op;
}

}  // namespace engine
