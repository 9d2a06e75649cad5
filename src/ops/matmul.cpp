#include "engine/ops/matmul.hpp"

#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/scalar_math.hpp"

namespace engine {
namespace detail {
namespace {

Shape batch_of(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<std::size_t>(shape.size(), 2)};
}

Shapes matmul_shape(const OpCall& call) {
  const Shape& a = call.shape(0);
  const Shape& b = call.shape(1);
  if (a.empty() || b.empty()) fail("both operands need at least one axis; use * for a scalar");
  const Dim& rows_of_b = b[b.size() == 1 ? 0 : b.size() - 2];
  if (differ(a.back(), rows_of_b)) fail("the inner sizes {} and {} differ", a.back(), rows_of_b);
  Shape shape = broadcast_shapes(batch_of(a), batch_of(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return {shape};
}

template <class T>
void multiply(const MatmulLayout& layout, const KernelArgs& args) {
  T* out = args.output<T>();
  for (std::int64_t batch = 0; batch < layout.batches(); ++batch) {
    const T* a = args.input<T>(0) + layout.offset(layout.a, batch);
    const T* b = args.input<T>(1) + layout.offset(layout.b, batch);
    for (std::int64_t row = 0; row < layout.rows; ++row) {
      for (std::int64_t column = 0; column < layout.columns; ++column) {
        Accumulator<T> total = 0;
        for (std::int64_t k = 0; k < layout.depth; ++k) {
          total += convert<Accumulator<T>>(a[row * layout.a.row_stride + k * layout.a.column_stride]) *
                   convert<Accumulator<T>>(b[k * layout.b.row_stride + column * layout.b.column_stride]);
        }
        *out++ = convert<T>(total);
      }
    }
  }
}

Kernel matmul_kernel(KernelRequest& request) {
  return {[layout = MatmulLayout(request), dtype = request.outputs[0].dtype](const KernelArgs& args) {
    dispatch(dtype, [&]<class T>() { multiply<T>(layout, args); });
  }};
}

}  // namespace

Ops matmul_ops() {
  return {{.name = "matmul",
           .summary = "matrix product with broadcast batch axes",
           .inputs = 2,
           .kind = OpKind::contraction,
           .dtypes = same_dtype<Accepts::numbers>,
           .shapes = matmul_shape,
           .reference = matmul_kernel,
           .reference_takes_strides = true,
           .flops_per_element = [](const OpCall& call) { return 2 * call.shape().back(); }}};
}

}  // namespace detail

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const auto oriented = [](const Tensor& x, bool transposed) {
    return transposed && x.rank() > 1 ? swap_axes(x, -1, -2) : x;
  };
  const Tensor left = oriented(a, options.transpose_a);
  return detail::apply_promoted(detail::builtin<"matmul">(), left, oriented(b, options.transpose_b));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor product = matmul(x, weight, {.transpose_b = true});
  return bias.defined() ? product + bias : product;
}

}  // namespace engine
