#include "engine/ops/matmul.hpp"

#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/scalar_math.hpp"
#include "ops/splitting.hpp"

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

Tensor as_rows(const Tensor& x) {
  return reshape(x, {Shape(x.shape().begin(), x.shape().end() - 1).count(), x.dim(-1)});
}

Tensors matmul_gradient(G g) {
  const bool a_is_row = g.x(0).rank() == 1;
  const bool b_is_column = g.x(1).rank() == 1;
  const Tensor a = a_is_row ? unsqueeze(g.x(0), {0}) : g.x(0);
  const Tensor b = b_is_column ? unsqueeze(g.x(1), {1}) : g.x(1);
  Tensor dy = b_is_column ? unsqueeze(g.dy(), {-1}) : g.dy();
  if (a_is_row) dy = unsqueeze(dy, {-2});

  Tensors gradients(2);
  if (g.wanted[0]) gradients[0] = matmul(dy, b, {.transpose_b = true});
  if (g.wanted[1]) {
    // One B for a whole batch takes one long product, not a sum of many.
    const bool is_shared = b.rank() == 2 && a.rank() > 2;
    gradients[1] = matmul(is_shared ? as_rows(a) : a, is_shared ? as_rows(dy) : dy, {.transpose_a = true});
    if (b_is_column) gradients[1] = squeeze(gradients[1], {-1});
  }
  return gradients;
}

Splitting split_matmul(const SplitCall& call) {
  enum : std::int64_t { depth, columns, rows };  // the batch axes have the labels after these
  Splitting splitting;
  const bool has_rows = call.shape(0).size() > 1;
  const bool has_columns = call.shape(1).size() > 1;
  const auto add = [&](const Shape& shape, const Ints& last) {
    Ints& labels = splitting.labels.emplace_back();
    const std::int64_t batch_axes = std::ssize(shape) - std::ssize(last);
    for (std::int64_t axis = 0; axis < batch_axes; ++axis)
      labels.push_back(shape[axis] == 1 ? Splitting::whole : rows + batch_axes - axis);
    for (const std::int64_t label : last) labels.push_back(label);
  };
  add(call.shape(0), has_rows ? Ints{rows, depth} : Ints{depth});
  add(call.shape(1), has_columns ? Ints{depth, columns} : Ints{depth});
  Ints result = has_rows ? Ints{rows} : Ints();
  if (has_columns) result.push_back(columns);
  add(call.outputs[0].shape, result);
  return splitting;
}

Tensors batch_matmul(const BatchCall& call) {
  BatchCall matrices = call;
  Ints added;
  for (const int side : {0, 1}) {
    if (example_shape(call, side).rank() > 1) continue;
    matrices.inputs[side] = unsqueeze(call.inputs[side], {side - 2});
    added.push_back(side - 2);
  }
  const Tensor product = batch_broadcasting(matrices)[0];
  return {added.empty() ? product : squeeze(product, added)};
}

}  // namespace

Ops matmul_ops() {
  return {{.name = "matmul",
           .summary = "matrix product with broadcast batch axes",
           .inputs = 2,
           .kind = OpKind::contraction,
           .precision = Precision::low,
           .dtypes = same_dtype<Accepts::numbers>,
           .shapes = matmul_shape,
           .reference = matmul_kernel,
           .reference_takes_strides = true,
           .flops_per_element = [](const OpCall& call) { return 2 * call.shape().back(); },
           .gradient = matmul_gradient,
           .batch = batch_matmul,
           .split = split_matmul}};
}

}  // namespace detail

using namespace detail;

Tensor matmul(const Located<Tensor>& a, const Tensor& b, const MatmulOptions& options) {
  const auto oriented = [](const Tensor& x, bool transposed) {
    return transposed && x.rank() > 1 ? swap_axes(x, -1, -2) : x;
  };
  const Tensor left = oriented(a, options.transpose_a);
  return apply_promoted(builtin(op::matmul), left, oriented(b, options.transpose_b));
}

Tensor linear(const Located<Tensor>& x, const Tensor& weight, const Tensor& bias) {
  const Tensor product = matmul(x, weight, {.transpose_b = true});
  return bias.defined() ? product + bias : product;
}

}  // namespace engine
