#pragma once

#include "support/testing.hpp"

/// How to make one input.
struct Input {
  Input(std::initializer_list<Dim> sizes) : shape(sizes) {}
  Input(Shape sizes, double from, double to, std::optional<DType> fixed = {})
      : shape(std::move(sizes)), low(from), high(to), dtype(fixed) {}

  Shape shape;
  double low = -2;
  double high = 2;
  std::optional<DType> dtype;  // otherwise that of the run
};

struct OperatorCase {
  std::string name;
  std::vector<Input> inputs;
  Function function;
  /// Backends that must take part of it in float32, so that a kernel cannot go untested by declining.
  std::string taken_by{};
};

std::vector<OperatorCase> operator_cases();

Tensors make_inputs(const OperatorCase& test, DType dtype, std::uint64_t seed = 11);
