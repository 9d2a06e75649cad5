// The factorisations as operators, and the linear algebra that is built on them.
#include "engine/ops/linalg.hpp"

#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/parameter.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/batching.hpp"
#include "ops/factorizations/factorizations.hpp"
#include "ops/families.hpp"
#include "ops/formulas.hpp"
#include "ops/shaping.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail {
namespace {

/// Converts each matrix of the batch to float64 in scratch memory, and its results back.
Kernel factorization_kernel(const KernelRequest& request, factorizations::Factorization factorize) {
  const Ints& sizes = request.inputs[0].sizes;
  const std::size_t batch_axes = sizes.size() - 2;
  SmallVector<factorizations::Matrix, 4> matrices;
  std::int64_t elements = 0;
  for (const auto* operands : {&request.inputs, &request.outputs}) {
    for (const Operand& each : *operands) {
      matrices.push_back(
          {nullptr, each.sizes.size() == sizes.size() ? each.sizes[batch_axes] : 1, each.sizes.back()});
      elements += matrices.back().rows * matrices.back().columns;
    }
  }
  const auto run = [=, inputs = request.inputs.size(), dtype = request.inputs[0].dtype,
                    batch = product({sizes.begin(), sizes.end() - 2})](const KernelArgs& args) {
    auto operands = matrices;
    const auto count = [&](std::size_t i) { return operands[i].rows * operands[i].columns; };
    for (std::size_t i = 0; i < operands.size(); ++i)
      operands[i].data = i == 0 ? static_cast<double*>(args.scratch) : operands[i - 1].data + count(i - 1);
    dispatch_floating(dtype, [&]<class T>() {
      for (std::int64_t at = 0; at < batch; ++at) {
        for (std::size_t i = 0; i < inputs; ++i)
          std::ranges::transform(std::span(args.input<T>(i) + at * count(i), count(i)), operands[i].data,
                                 convert<double, T>);
        if (const char* problem = factorize(operands.begin())) fail("{}", problem);
        for (std::size_t i = inputs; i < operands.size(); ++i)
          std::ranges::transform(std::span(operands[i].data, count(i)),
                                 args.output<T>(i - inputs) + at * count(i), convert<T, double>);
      }
    });
  };
  return {run, elements * size_of(DType::float64)};
}

// ---- Shapes

struct MatrixSizes {
  explicit MatrixSizes(const Shape& shape, bool is_square = false) {
    if (shape.rank() < 2) fail("expected matrices, got the shape {}", shape);
    batch = {shape.begin(), shape.end() - 2};
    rows = shape[shape.size() - 2];
    columns = shape.back();
    if (is_square && differ(rows, columns)) fail("expected square matrices, got the shape {}", shape);
  }

  Dim least() const { return min(rows, columns); }
  Shape joined(const Shape& sizes) const {
    Shape shape = batch;
    for (const Dim& size : sizes) shape.push_back(size);
    return shape;
  }

  Shape batch;
  Dim rows;
  Dim columns;
};

Shapes solve_shape(const OpCall& call) {
  const MatrixSizes a(call.shape(0), true);
  const Shape expected = a.joined({a.rows, MatrixSizes(call.shape(1)).columns});
  if (!std::ranges::equal(call.shape(1), expected, std::not_fn(differ)))
    fail("the right-hand side must have the shape {}", expected);
  return {expected};
}

Shapes cholesky_shape(const OpCall& call) {
  const MatrixSizes a(call.shape(), true);
  return {a.joined({a.rows, a.rows})};
}

Shapes qr_shapes(const OpCall& call) {
  const MatrixSizes a(call.shape());
  return {a.joined({a.rows, a.least()}), a.joined({a.least(), a.columns})};
}

Shapes svd_shapes(const OpCall& call) {
  const MatrixSizes a(call.shape());
  return {a.joined({a.rows, a.least()}), a.joined({a.least()}), a.joined({a.least(), a.columns})};
}

Shapes eigh_shapes(const OpCall& call) {
  const MatrixSizes a(call.shape(), true);
  return {a.joined({a.rows}), a.joined({a.rows, a.rows})};
}

// ---- Gradients

Tensor mirrored(const Tensor& x) { return swap_axes(x, -1, -2); }
Tensor skewed(const Tensor& x) { return x - mirrored(x); }
Tensor as_row(const Tensor& vector) { return unsqueeze(vector, {-2}); }
Tensor as_column(const Tensor& vector) { return unsqueeze(vector, {-1}); }
Tensor on_diagonal(const Tensor& vector) {
  return where(eye(vector.dim(-1), DType::boolean), as_row(vector), 0);
}

/// Equal or zero eigenvalues then harm only the gradients that depend on their vectors.
Tensor ratio_or_zero(const Tensor& a, const Tensor& b) { return a / where((a == 0) & (b == 0), 1, b); }

Tensors solve_gradient(const Tensors& x, const Tensors& y, const Tensors& dy) {
  const Tensor db = linalg::solve(mirrored(x[0]), dy[0]);
  return {-matmul(db, mirrored(y[0])), db};
}

Tensors cholesky_gradient(const Tensors& /*x*/, const Tensors& y, const Tensors& dy) {
  const Tensor upper = mirrored(y[0]);
  const Tensor product = matmul(upper, tril(dy[0]));
  const Tensor inner = (tril(product) + mirrored(tril(product, -1))) / 2;
  return {linalg::solve(upper, mirrored(linalg::solve(upper, inner)))};
}

Tensors qr_gradient(const Tensors& x, const Tensors& y, const Tensors& dy) {
  const Tensor& q = y[0];
  const auto of_tall = [&](const Tensor& r, const Tensor& dq, const Tensor& dr) {
    const Tensor m = matmul(r, mirrored(triu(dr))) - matmul(mirrored(dq), q);
    return mirrored(linalg::solve(r, mirrored(dq + matmul(q, tril(m) + mirrored(tril(m, -1))))));
  };
  const Dim& k = q.dim(-1);
  if (k == x[0].dim(-1)) return {of_tall(y[1], dy[0], dy[1])};
  // The columns after the first k are only rotated.
  const auto first = [&](const Tensor& wide) {
    return reshape(slice(wide, -1, 0, k), with_axis(wide.shape(), -1, {k}));
  };
  const Tensor d_rest = slice(dy[1], -1, k);
  const Tensor dq = dy[0] + matmul(slice(x[0], -1, k), mirrored(d_rest));
  return {reshape(concat({of_tall(first(y[1]), dq, first(dy[1])), matmul(q, d_rest)}, -1), x[0].shape())};
}

Tensors svd_gradient(const Tensors& x, const Tensors& y, const Tensors& dy) {
  const Tensor& u = y[0];
  const Tensor& vh = y[2];
  const Tensor across = as_row(y[1]);
  const Tensor down = as_column(y[1]);
  const Tensor in_u = matmul(mirrored(u), dy[0]);
  const Tensor in_v = matmul(vh, mirrored(dy[2]));
  const Tensor inner =
      ratio_or_zero(skewed(in_u) * across + down * skewed(in_v), square(across) - square(down)) +
      on_diagonal(dy[1]);
  Tensor left = matmul(u, inner);
  if (u.dim(-1) != x[0].dim(-2)) left = left + ratio_or_zero(dy[0] - matmul(u, in_u), across);
  const Tensor da = matmul(left, vh);
  if (u.dim(-1) == x[0].dim(-1)) return {da};
  return {da + matmul(u, ratio_or_zero(dy[2] - matmul(mirrored(in_v), vh), down))};
}

Tensors eigh_gradient(const Tensors& /*x*/, const Tensors& y, const Tensors& dy) {
  const Tensor& v = y[1];
  const Tensor inner = ratio_or_zero(skewed(matmul(mirrored(v), dy[1])) / 2, as_row(y[0]) - as_column(y[0]));
  return {matmul(matmul(v, inner + on_diagonal(dy[0])), mirrored(v))};
}

Op factorization_op(op::Id id, std::string summary, std::size_t results, Shapes (*shapes)(const OpCall&),
                    factorizations::Factorization factorize,
                    Tensors (*gradient)(const Tensors& x, const Tensors& y, const Tensors& dy)) {
  static constexpr auto wide = [](std::span<const Tensor> tensors) {
    Tensors all;
    for (const Tensor& each : tensors) all.push_back(widened(each));
    return all;
  };
  return {
      .name = std::string(op::name(id)),
      .summary = std::move(summary),
      .inputs = id == op::solve ? 2U : 1U,
      .precision = Precision::high,
      .dtypes =
          [results](const OpCall& call) {
            return DTypes(results, common_dtype(call.inputs, Accepts::floats));
          },
      .shapes = shapes,
      .reference = [factorize](KernelRequest& request) { return factorization_kernel(request, factorize); },
      .gradient =
          [gradient](G g) { return gradient(wide(g.inputs), wide(g.outputs), wide(g.output_gradients)); },
      .batch = [](const BatchCall& call) { return engine::apply(call.op, with_all_batched(call).inputs); }};
}

Tensors factorized(op::Id id, const Tensor& a) { return engine::apply(builtin(id), Tensors{as_floating(a)}); }

/// Which singular values count as more than zero.
Tensor is_significant(const Tensor& a, const Tensor& s, std::optional<double> rtol) {
  const double epsilon = s.dtype() == DType::float64 ? 0x1p-52 : 0x1p-23;
  const Tensor share =
      rtol ? Tensor::scalar(*rtol) : as_scalar(max(a.dim(-1), a.dim(-2)), DType::float64) * epsilon;
  return s > share * amax(s, {-1}, true);
}

}  // namespace

Ops linalg_ops() {
  return {factorization_op(op::solve, "the x for which a x = b, for each pair of matrices", 1, solve_shape,
                           factorizations::solve, solve_gradient),
          factorization_op(op::cholesky, "the lower Cholesky factor of each matrix's symmetric part", 1,
                           cholesky_shape, factorizations::cholesky, cholesky_gradient),
          factorization_op(op::qr, "the reduced QR factorisation of each matrix", 2, qr_shapes,
                           factorizations::qr, qr_gradient),
          factorization_op(op::svd, "the reduced singular value decomposition of each matrix", 3, svd_shapes,
                           factorizations::svd, svd_gradient),
          factorization_op(op::eigh, "the eigenvalues and eigenvectors of each matrix's symmetric part", 2,
                           eigh_shapes, factorizations::eigh, eigh_gradient)};
}

}  // namespace detail

namespace linalg {

using namespace detail;

Tensor solve(const Located<Tensor>& a, const Tensor& b) {
  if (b.rank() == 1) return squeeze(solve(a, as_column(b)), {-1});
  const DType dtype = promote(as_floating(a).dtype(), as_floating(b).dtype());
  const Shape batch = broadcast_shapes(MatrixSizes(a.shape()).batch, MatrixSizes(b.shape()).batch);
  const auto spread = [&](const Tensor& x) {
    MatrixSizes sizes(x.shape());
    sizes.batch = batch;
    return broadcast_to(cast(x, dtype), sizes.joined({sizes.rows, sizes.columns}));
  };
  return apply_one(builtin(op::solve), {spread(a), spread(b)});
}

Tensor inverse(const Located<Tensor>& a) {
  return solve(a, eye(MatrixSizes(a.shape(), true).rows, as_floating(a).dtype()));
}

Tensor det(const Located<Tensor>& a) { return factorized(op::det, a)[0]; }

LogDeterminant slogdet(const Located<Tensor>& a) {
  if (differ(a.dim(-1), a.dim(-2))) fail("slogdet: expected square matrices, got {}", a.type());
  const auto [q, r] = qr(a);
  const Tensor pivots = diagonal(r);
  return {sign(det(stop_gradient(q))) * prod(sign(pivots), {-1}), sum(log(abs(pivots)), {-1})};
}

Tensor cholesky(const Located<Tensor>& a) { return factorized(op::cholesky, a)[0]; }

Qr qr(const Located<Tensor>& a) {
  const Tensors factors = factorized(op::qr, a);
  return {factors[0], factors[1]};
}

Svd svd(const Located<Tensor>& a) {
  const Tensors factors = factorized(op::svd, a);
  return {factors[0], factors[1], factors[2]};
}

Eigh eigh(const Located<Tensor>& a) {
  const Tensors factors = factorized(op::eigh, a);
  return {factors[0], factors[1]};
}

Tensor pinv(const Located<Tensor>& a, std::optional<double> rtol) {
  const auto [u, s, vh] = svd(a);
  const Tensor counts = is_significant(a, s, rtol);
  return mirrored(matmul(u * as_row(where(counts, 1 / where(counts, s, 1), 0)), vh));
}

Tensor matrix_rank(const Located<Tensor>& a, std::optional<double> rtol) {
  return sum(is_significant(a, svd(a).s, rtol), {-1});
}

Tensor matrix_power(const Located<Tensor>& a, std::int64_t exponent) {
  Tensor result = full_like(a, eye(MatrixSizes(a.shape(), true).rows, a.dtype()));
  Tensor factor = exponent < 0 ? inverse(a) : Tensor(a);
  for (; exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0) result = matmul(result, factor);
    if (exponent / 2 != 0) factor = matmul(factor, factor);
  }
  return result;
}

Tensor vector_norm(const Located<Tensor>& x, double p, const Ints& axes, bool keep_dims) {
  if (std::isnan(p)) fail("vector_norm: p is NaN");
  const ExactScope exact;
  const Tensor real = as_floating(x);
  const Tensor wide = widened(real);
  const Tensor norm =
      p == 0          ? sum(wide != 0, axes, keep_dims)
      : p == 1        ? sum(abs(wide), axes, keep_dims)
      : std::isinf(p) ? (p > 0 ? amax : amin)(abs(wide), axes, keep_dims)
                      : norm_from_powers(sum(p == 2 ? square(wide) : pow(abs(wide), p), axes, keep_dims), p);
  return cast(norm, real.dtype());
}

Tensor cross(const Located<Tensor>& a, const Tensor& b) {
  if (differ(a.dim(-1), 3) || differ(b.dim(-1), 3))
    fail("cross: the last axes must have size 3, got {} and {}", a.type(), b.type());
  return roll(a, 2, -1) * roll(b, 1, -1) - roll(a, 1, -1) * roll(b, 2, -1);
}

}  // namespace linalg
}  // namespace engine
