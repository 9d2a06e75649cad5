#include "io/onnx/converter.hpp"
#include "io/onnx/repeat.hpp"

namespace engine::detail::onnx {
namespace {

Tensor convert_gemm(Call& call) {
  const auto scaled = [](const Tensor& x, double factor) {
    return factor == 1 ? x : cast(x * factor, x.dtype());
  };
  const Tensor product =
      scaled(matmul(call[0], call[1], {call.flag("transA"), call.flag("transB")}), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  return call.has_input(2) && beta != 0 ? product + scaled(call[2], beta) : product;
}

/// One step per row, so that only that row's matrices are copied at a time.
Tensor convert_grouped_matmul(Call& call) {
  const bool is_transposed = call.flag("transB");
  const auto step = [&](const Tensors& /*state*/, const Tensors& row) {
    return LoopStep{{}, {matmul(row[0], gather(call[1], row[1]), {.transpose_b = is_transposed})}};
  };
  const Tensor products = scan({}, {call[0], call[2]}, 1, step).rows[0].stacked();
  return call.has_input(3) ? products + gather(call[3], call[2]) : products;
}

}  // namespace

Converters product_converters() {
  return {
      {"Det", [](Call& call) { return apply_one(builtin(op::det), {call[0]}); }},
      {"Einsum", [](Call& call) { return einsum(call.required("equation").text, call.inputs()); }},
      {"Gemm", convert_gemm},
      {"GroupedMatMul", convert_grouped_matmul},
      {"MatMul", [](Call& call) { return matmul(call[0], call[1]); }},
  };
}

}  // namespace engine::detail::onnx
