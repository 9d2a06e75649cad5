/// @file
/// Linear algebra on floating matrices, which are the last two axes; earlier axes are a batch. Factorisations
/// are computed by Eigen on the CPU, in float64.
#pragma once

#include <optional>

#include "engine/core/tensor.hpp"

namespace engine::linalg {

/// The x for which `matmul(a, x)` is b, which is a vector or matrices. A singular `a` is a ValueError.
Tensor solve(const Located<Tensor>& a, const Tensor& b);
/// The inverse of each matrix. A singular one is a ValueError.
Tensor inverse(const Located<Tensor>& a);
/// The determinant of each matrix.
Tensor det(const Located<Tensor>& a);

/// What `slogdet` returns.
struct LogDeterminant {
  Tensor sign;
  Tensor log_abs;
};
/// The sign of each determinant, and the logarithm of its magnitude, which does not overflow.
LogDeterminant slogdet(const Located<Tensor>& a);

/// The lower triangular L for which `L * L^T` is the symmetric part of a, `(a + a^T) / 2`. Throws ValueError
/// unless that is positive definite.
Tensor cholesky(const Located<Tensor>& a);

/// What `qr` returns for [m, n], with k the smaller of the two.
struct Qr {
  Tensor q;  ///< [m, k], with orthonormal columns.
  Tensor r;  ///< [k, n], upper triangular.
};
/// The reduced QR factorisation, `a = q * r`.
Qr qr(const Located<Tensor>& a);

/// What `svd` returns for [m, n], with k the smaller of the two.
struct Svd {
  Tensor u;   ///< [m, k]; the largest element of each column is positive.
  Tensor s;   ///< [k], the singular values in falling order.
  Tensor vh;  ///< [k, n]
};
/// The reduced singular value decomposition, `a = u * diag(s) * vh`.
Svd svd(const Located<Tensor>& a);

/// What `eigh` returns.
struct Eigh {
  Tensor values;   ///< In rising order.
  Tensor vectors;  ///< One in each column; the largest element of each is positive.
};
/// The eigenvalues and eigenvectors of the symmetric part of a.
Eigh eigh(const Located<Tensor>& a);

/// The pseudo-inverse. Singular values up to `rtol` times the largest count as zero; by default `rtol` is the
/// dtype's epsilon times the longer side.
Tensor pinv(const Located<Tensor>& a, std::optional<double> rtol = {});
/// The int64 number of singular values that `pinv` does not count as zero.
Tensor matrix_rank(const Located<Tensor>& a, std::optional<double> rtol = {});
/// The product of `exponent` copies of a, or of its inverse if that is negative.
Tensor matrix_power(const Located<Tensor>& a, std::int64_t exponent);

/// The p-norm along `axes`, or of all elements. p may be 0 or infinite. At zero its gradient is zero.
Tensor vector_norm(const Located<Tensor>& x, double p = 2, const Ints& axes = {}, bool keep_dims = false);
/// The cross product of the vectors along the last axis, which has size 3.
Tensor cross(const Located<Tensor>& a, const Tensor& b);

}  // namespace engine::linalg
