#include "support/gradients.hpp"

TEST_CASE("each factorisation multiplies back to its matrix") {
  for (const Shape& shape : {Shape{2, 5, 3}, Shape{3, 5}, Shape{2, 1, 4, 4}}) {
    const Tensor a = Generator(1).uniform(shape, -1, 1);
    const Tensor gram = matmul(a, a, {.transpose_b = true}) + eye(a.dim(-2));
    const Function products = [](const Tensor& x, const Tensor& square) {
      const auto [q, r] = linalg::qr(x);
      const auto [u, s, vh] = linalg::svd(x);
      const auto [eigenvalues, vectors] = linalg::eigh(square);
      const Tensor lower = tril(linalg::cholesky(square));
      return Tensors{matmul(q, triu(r)), matmul(u * unsqueeze(s, {-2}), vh),
                     matmul(square, linalg::solve(square, x)),
                     matmul(vectors * unsqueeze(eigenvalues, {-2}), vectors, {.transpose_b = true}),
                     matmul(lower, lower, {.transpose_b = true})};
    };
    check_every_way(products, {a, gram}, {a, a, a, gram, gram}, 1e-5);
  }
}

TEST_CASE("the factorisations' derivatives match finite differences") {
  const Function all = [](const Tensor& x) {
    const Tensor square = matmul(x, x, {.transpose_b = true}) + eye(x.dim(-2), x.dtype());
    const Tensor full_rank = x.dim(-2) == 3 ? square : matmul(x, x, {.transpose_a = true});
    const auto [q, r] = linalg::qr(x);
    const auto [u, s, vh] = linalg::svd(x);
    const auto [eigenvalues, vectors] = linalg::eigh(full_rank);
    return Tensors{q,
                   r,
                   u,
                   s,
                   vh,
                   eigenvalues,
                   vectors,
                   linalg::cholesky(square),
                   linalg::solve(square, x),
                   linalg::slogdet(square).log_abs};
  };
  for (const Shape& shape : {Shape{2, 5, 3}, Shape{3, 5}})
    check_derivatives(all, {Generator(2).uniform(shape, -1, 1, DType::float64)});
}

TEST_CASE("a matrix without an inverse or a Cholesky factor is an error") {
  const Tensor singular = values({1, 2, 2, 4}, {2, 2});
  CHECK_FAILS(ValueError, "singular", linalg::inverse(singular));
  CHECK_FAILS(ValueError, "positive definite", linalg::cholesky(-eye(2)));
  CHECK(linalg::matrix_rank(singular).item<int>() == 1);
  CHECK_CLOSE(linalg::pinv(singular), singular / 25);
}
