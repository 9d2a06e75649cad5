// Eigen's factorisations of one row-major matrix. They compile apart from the operators, since that is slow.
#pragma once

#include <cstdint>

namespace engine::detail::factorizations {

struct Matrix {
  double* data;
  std::int64_t rows;
  std::int64_t columns;
};

/// Takes the operator's inputs and then its results, with vectors as rows. Returns what is wrong with the
/// input, or null.
using Factorization = const char* (*)(const Matrix* operands);

const char* solve(const Matrix* operands);
const char* cholesky(const Matrix* operands);
const char* qr(const Matrix* operands);
const char* svd(const Matrix* operands);
const char* eigh(const Matrix* operands);

}  // namespace engine::detail::factorizations
