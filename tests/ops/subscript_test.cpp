#include "support/gradients.hpp"

namespace {

Tensor counting(const Shape& shape) {
  return reshape(cast(arange(shape.count()), DType::float32), shape).clone();
}

}  // namespace

TEST_CASE("brackets read numbers, slices, index tensors and masks") {
  const Function read = [](const Tensor& x, const Tensor& rows) {
    return Tensors{x[-1], x[{ellipsis, 1}], x[{Slice(1), new_axis, Slice({}, {}, 2)}], x[{rows, rows}],
                   x[x > 9]};
  };
  check_every_way(read, {counting({3, 4}), values({2, -3}, DType::int32)},
                  {values({8, 9, 10, 11}), values({1, 5, 9}), values({4, 6, 8, 10}, {2, 1, 2}),
                   values({10, 1}), values({10, 11})});
  CHECK_FAILS(IndexError, "", counting({3})[3]);
  CHECK_FAILS(IndexError, "", counting({3})[{0, 0}]);
}

TEST_CASE("assignments through brackets change the tensor, eagerly and in a graph") {
  const Function change = [](const Tensor& given, const Tensor& y, const Tensor& rows) {
    Tensor x = given * 1;
    x[{Slice(), 0}] = y;
    x[x > 4.5] = -1;
    x[rows] *= y;
    x += 1;
    return x;
  };
  const Tensors inputs{counting({2, 2}) * 2, values({3, 1}), values({1}, DType::int64)};
  check_every_way(change, inputs, {values({4, 3, 4, 0}, {2, 2})});
  check_derivatives(change, {cast(inputs[0], DType::float64), cast(inputs[1], DType::float64), inputs[2]});

  const Tensor x = zeros({2, 2});
  Tensor row = x[1];
  row += 5;
  CHECK_SAME(x, values({0, 0, 5, 5}, {2, 2}));
  row = ones({2});  // a name is only a handle
  CHECK_SAME(x, values({0, 0, 5, 5}, {2, 2}));
}
