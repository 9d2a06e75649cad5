#include "ops/factorizations/factorizations.hpp"

// A host's own Eigen may be compiled with another alignment, so the linker must not merge the two.
#define Eigen engine_factorizations_eigen
#define EIGEN_NO_DEBUG  // the texts of its assertions are a third of this file
#include <Eigen/Dense>

namespace engine::detail::factorizations {
namespace {

using Dense = Eigen::MatrixXd;

auto mapped(const Matrix& matrix) {
  using Rows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return Eigen::Map<Rows>(matrix.data, matrix.rows, matrix.columns);
}

Dense symmetric_part(const Matrix& matrix) { return mapped(matrix) / 2 + mapped(matrix).transpose() / 2; }

/// What makes the largest element of each column positive, so that a result does not depend on the algorithm.
Eigen::VectorXd orientations(const Dense& vectors) {
  Eigen::VectorXd signs(vectors.cols());
  for (Eigen::Index column = 0, row = 0; column < vectors.cols(); ++column) {
    vectors.col(column).cwiseAbs().maxCoeff(&row);
    signs[column] = vectors(row, column) < 0 ? -1 : 1;
  }
  return signs;
}

constexpr const char* not_finite = "a matrix holds NaN or infinity";
constexpr const char* not_converged = "the iteration did not converge";

}  // namespace

const char* solve(const Matrix* operands) {
  const Eigen::PartialPivLU<Dense> lu(Dense(mapped(operands[0])));
  if ((lu.matrixLU().diagonal().array() == 0).any()) return "a matrix is singular";
  mapped(operands[2]) = Dense(lu.solve(Dense(mapped(operands[1]))));
  return nullptr;
}

const char* cholesky(const Matrix* operands) {
  if (!mapped(operands[0]).allFinite()) return not_finite;
  const Eigen::LLT<Dense> factors(symmetric_part(operands[0]));
  if (factors.info() != Eigen::Success) return "a matrix is not positive definite";
  mapped(operands[1]) = Dense(factors.matrixL());
  return nullptr;
}

const char* qr(const Matrix* operands) {
  const Eigen::HouseholderQR<Dense> factors(Dense(mapped(operands[0])));
  Dense q = Dense::Identity(operands[1].rows, operands[1].columns);
  factors.householderQ().applyThisOnTheLeft(q);
  mapped(operands[1]) = q;
  mapped(operands[2]) = factors.matrixQR().topRows(operands[2].rows).triangularView<Eigen::Upper>();
  return nullptr;
}

const char* svd(const Matrix* operands) {
  if (!mapped(operands[0]).allFinite()) return not_finite;
  const Eigen::BDCSVD<Dense> factors(Dense(mapped(operands[0])), Eigen::ComputeThinU | Eigen::ComputeThinV);
  if (factors.info() != Eigen::Success) return not_converged;
  const Eigen::VectorXd signs = orientations(factors.matrixU());
  mapped(operands[1]) = factors.matrixU() * signs.asDiagonal();
  mapped(operands[2]) = factors.singularValues().transpose();
  mapped(operands[3]) = signs.asDiagonal() * factors.matrixV().transpose();
  return nullptr;
}

const char* eigh(const Matrix* operands) {
  if (!mapped(operands[0]).allFinite()) return not_finite;
  const Eigen::SelfAdjointEigenSolver<Dense> factors(symmetric_part(operands[0]));
  if (factors.info() != Eigen::Success) return not_converged;
  mapped(operands[1]) = factors.eigenvalues().transpose();
  mapped(operands[2]) = factors.eigenvectors() * orientations(factors.eigenvectors()).asDiagonal();
  return nullptr;
}

}  // namespace engine::detail::factorizations
