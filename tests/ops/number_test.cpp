// What becomes of numbers that a narrow dtype cannot hold.
#include "support/testing.hpp"

namespace {

using T = const Tensor&;

Tensor halves(const std::vector<double>& elements) { return values(elements, DType::float16); }

}  // namespace

TEST_CASE("a C++ number is not rounded to a half float before the arithmetic") {
  const Tensor x = halves({0.001, 0});
  check_every_way([](T v) { return v * 65536; }, {x}, {halves({65.5625, 0})}, 0);
  check_every_way([](T v) { return 1e5 * v; }, {x}, {halves({100.0625, 0})}, 0);
  check_every_way([](T v) { return v / 1e5; }, {halves({60000, inf})}, {halves({0.6, inf})}, 0);
  check_every_way([](T v) { return v * 1e-8; }, {halves({60000, inf})}, {halves({6e-4, inf})}, 0);
  check_every_way([](T v) { return v - 70000; }, {halves({60000})}, {halves({-10000})}, 0);
  check_every_way([](T v) { return v - 257; }, {values({256}, DType::bfloat16)},
                  {values({-1}, DType::bfloat16)}, 0);
  check_every_way([](T v) { return v * 1e40; }, {values({1e-10, 0})}, {values({1e30, 0})});
  check_every_way([](T v) { return grad([](T u) { return u * 1e5 * 1e-3; })(v); }, {x}, {halves({100, 100})},
                  1e-3);
}

TEST_CASE("a comparison rounds a number only if the dtype has its range") {
  check_every_way(
      [](T v) {
        return Tensors{v == 0.1, v<1e-9, v> 1e5};
      },
      {halves({0.1, 0, inf})},
      {values({1, 0, 0}, DType::boolean), values({0, 1, 0}, DType::boolean),
       values({0, 0, 1}, DType::boolean)});
}

TEST_CASE("mixed precision keeps a number that half floats cannot hold") {
  const auto scaled = [](T x) {
    const PrecisionScope scope(Amp::O2);
    return x * 65536;
  };
  check_every_way(scaled, {values({0x1p-10, 0})}, {halves({64, 0})}, 0);
}

TEST_CASE("sums and products of narrow integers are int64") {
  for (const auto& [dtype, large] : {std::pair(DType::uint8, 200.0),
                                     {DType::int8, -100},
                                     {DType::int16, 3e4},
                                     {DType::uint16, 6e4},
                                     {DType::int32, 0x1p30},
                                     {DType::uint32, 0x1p31}}) {
    const auto wide = [](const std::vector<double>& elements, const Shape& shape) {
      return values(elements, shape, DType::int64);
    };
    check_every_way(
        [](T x) {
          return Tensors{sum(x), prod(x), cumsum(x), cumprod(x)};
        },
        {values({large, large}, dtype)},
        {wide({2 * large}, {}), wide({large * large}, {}), wide({large, 2 * large}, {2}),
         wide({large, large * large}, {2})});
  }
}

TEST_CASE("the tests' tolerance shrinks with the expected values") {
  const Tensor small = full({4096}, 1.0 / 4096, DType::float16);
  CHECK(difference(zeros({4096}, DType::float16), small, 4e-3) != "");
  CHECK_CLOSE(softmax(zeros({4096}, DType::float16)), small, 4e-3);
}
