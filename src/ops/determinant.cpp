// Determinants, and the matrices of cofactors that are their gradients.
#include <cmath>

#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"

namespace engine::detail {
namespace {

/// Gaussian elimination of `size` rows of `width`, with the largest pivot of each column. It returns the
/// determinant. Wider rows hold an identity on the right, which becomes the inverse. A pivot of zero is then
/// replaced by `tiny`, which cancels in the product of the two.
double eliminate(double* rows, std::int64_t size, std::int64_t width, double tiny) {
  double determinant = 1;
  for (std::int64_t k = 0; k < size; ++k) {
    double* top = rows + k * width;
    double* best = top;
    for (double* row = top; row != rows + size * width; row += width)
      best = std::abs(row[k]) > std::abs(best[k]) ? row : best;
    if (best != top) std::swap_ranges(top + k, top + width, best + k);
    if (top[k] == 0 && width == size) return determinant * 0;
    if (top[k] == 0) top[k] = tiny;
    determinant *= best == top ? top[k] : -top[k];
    const double reciprocal = 1 / top[k];
    for (std::int64_t j = k + 1; j < width; ++j) top[j] *= reciprocal;
    for (double* row = width == size ? top : rows; row != rows + size * width; row += width) {
      if (row == top) continue;
      const double factor = row[k];
#pragma GCC unroll 4
      for (std::int64_t j = k + 1; j < width; ++j) row[j] -= factor * top[j];
    }
  }
  return determinant;
}

Kernel elimination_kernel(KernelRequest& request) {
  const Operand& x = request.inputs[0];
  const std::int64_t size = x.sizes.back();
  const bool gives_cofactors = request.op().id == op::cofactors;
  const std::int64_t width = gives_cofactors ? 2 * size : size;
  const auto run = [=, dtype = x.dtype,
                    matrices = request.outputs[0].count() /
                               (gives_cofactors ? size * size : 1)](const KernelArgs& args) {
    auto* rows = static_cast<double*>(args.scratch);
    dispatch_floating(dtype, [&]<class T>() {
      const T* in = args.input<T>(0);
      T* out = args.output<T>();
      for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
        double scale = 0x1p-200;
        for (std::int64_t i = 0; i < size; ++i) {
          double* row = rows + i * width;
          for (std::int64_t j = 0; j < size; ++j)
            scale = std::max(scale, std::abs(row[j] = convert<double>(*in++)));
          for (std::int64_t j = size; j < width; ++j) row[j] = j - size == i ? 1 : 0;
        }
        const double determinant = eliminate(rows, size, width, scale * 0x1p-60);
        if (!gives_cofactors) *out++ = convert<T>(determinant);
        for (std::int64_t i = 0; gives_cofactors && i < size * size; ++i)
          *out++ = convert<T>(determinant * rows[i % size * width + size + i / size]);
      }
    });
  };
  return {run, size * width * size_of(DType::float64)};
}

Shapes square_shape(const OpCall& call) {
  const Shape& shape = call.shape();
  if (shape.size() < 2 || differ(shape.back(), shape[shape.size() - 2])) fail("expected square matrices");
  return {shape};
}

Shapes determinant_shape(const OpCall& call) {
  const Shape shape = square_shape(call)[0];
  return {{shape.begin(), shape.end() - 2}};
}

Tensor determinant_gradient(G g) {
  return unsqueeze(g.dy(), {-2, -1}) * apply_one(builtin(op::cofactors), {g.x()});
}

Tensor cofactors_gradient(G g) {
  const Tensor& c = g.y();
  return (sum(c * g.dy(), {-2, -1}, true) * c - matmul(matmul(c, g.dy(), {.transpose_b = true}), c)) /
         unsqueeze(apply_one(builtin(op::det), {g.x()}), {-2, -1});
}

Op elimination_op(std::string name, std::string summary, Shapes (*shapes)(const OpCall&),
                  Tensor (*gradient)(G)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .precision = Precision::high,
          .dtypes = same_dtype<Accepts::floats>,
          .shapes = shapes,
          .reference = elimination_kernel,
          .gradient = per_input({gradient}),
          .batch = batch_broadcasting};
}

}  // namespace

Ops determinant_ops() {
  return {elimination_op("det", "the determinant of each matrix", determinant_shape, determinant_gradient),
          elimination_op("cofactors", "the cofactor of each element of each matrix", square_shape,
                         cofactors_gradient)};
}

}  // namespace engine::detail
