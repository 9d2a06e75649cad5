#include <array>
#include <sstream>

#include "support/testing.hpp"

TEST_CASE("every dtype holds, converts and names its elements") {
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    const auto dtype = static_cast<DType>(i);
    const Tensor x = values({0, 1, 1, 0}, {2, 2}, dtype);
    CHECK(x.dtype() == dtype);
    CHECK(x.to_vector<int>() == std::vector{0, 1, 1, 0});
    CHECK(parse_dtype(to_string(dtype)) == dtype);
    CHECK(dispatch(dtype, []<class T>() { return dtype_of<T>; }) == dtype);
  }
}

TEST_CASE("half floats round to nearest even and overflow to infinity") {
  CHECK(Float16(1.0F).bits == 0x3c00);
  CHECK(Float16(1.0F + 0x1p-11F).bits == 0x3c00);
  CHECK(Float16(1.0F + 0x3p-11F).bits == 0x3c02);
  CHECK(Float16(65520.0F).bits == 0x7c00);
  CHECK(Float16(0x1p-24F).bits == 1);
  CHECK(BFloat16(1.0F + 0x1p-8F).bits == 0x3f80);
  CHECK(BFloat16(1.0F + 0x3p-8F).bits == 0x3f82);
}

TEST_CASE("floats saturate when cast to integers") {
  CHECK_SAME(cast(values({-1e30, -1.9, not_a_number, 1.9, inf}), DType::int8),
             values({-128, -1, 0, 1, 127}, DType::int8));
  CHECK(cast(number(1e30), DType::int64).item<std::int64_t>() == INT64_MAX);
}

TEST_CASE("operands are promoted, and numbers take the tensor's dtype") {
  const auto sum_of = [](DType a, DType b) { return (ones({}, a) + ones({}, b)).dtype(); };
  CHECK(sum_of(DType::int8, DType::uint8) == DType::int16);
  CHECK(sum_of(DType::int64, DType::float16) == DType::float16);
  CHECK(sum_of(DType::float16, DType::bfloat16) == DType::float32);
  CHECK(sum_of(DType::boolean, DType::uint32) == DType::uint32);
  CHECK_FAILS(TypeError, "cast", sum_of(DType::uint64, DType::int8));
  CHECK((ones({}, DType::float16) * 2.5).dtype() == DType::float16);
  CHECK_SAME(values({1, 3}, DType::int32) * 0.5, values({0.5, 1.5}));
  CHECK_SAME(values({1, 3}, DType::int32) / 2, values({0.5, 1.5}));
  CHECK_FAILS(ValueError, "300 does not fit in uint8", ones({}, DType::uint8) < 300);
}

TEST_CASE("arithmetic operators broadcast") {
  const Tensor column = values({10, 20}, {2, 1});
  CHECK_SAME(column + values({1, 2, 3}), values({11, 12, 13, 21, 22, 23}, {2, 3}));
  CHECK_SAME(1 - column / 10 * -column, values({11, 41}, {2, 1}));
  CHECK_SAME(column >= 20, values({0, 1}, {2, 1}, DType::boolean));
  CHECK((zeros({0, 3}) + ones({1, 3})).shape() == Shape{0, 3});
  CHECK_FAILS(ValueError, "add(float32[2], float32[3])", ones({2}) + ones({3}));
}

TEST_CASE("views share memory with their base") {
  const TensorOf<float> base = values({1, 2, 3, 4, 5, 6}, {2, 3});
  const TensorOf<float> reversed = slice(transpose(base), 0, {}, {}, -1);
  CHECK(reversed.strides() == Ints{-1, 3});
  reversed(0, 1) = 60;
  CHECK(base(1, -1) == 60);
  CHECK(reshape(base, {3, -1}).data() == base.data());
  CHECK_SAME(flatten(reversed), values({3, 60, 2, 5, 1, 4}));
  CHECK_FAILS(IndexError, "axis 1", base(0, 3));
  CHECK_FAILS(ValueError, "contiguous()", reversed.span());
  CHECK_FAILS(TypeError, "int32", TensorOf<int>(Tensor(base)));
}

TEST_CASE("host memory is wrapped without a copy") {
  std::array<double, 4> memory{1, -2, 3, -4};
  const auto x = TensorOf<double>::wrap(memory, {2, 2});
  clamp_(x, 0);
  CHECK(memory == std::array<double, 4>{1, 0, 3, 0});
  CHECK_SAME(Tensor::wrap(memory.data(), DType::float64, {2}, {2}), values({1, 3}, DType::float64));
  CHECK_FAILS(ValueError, "needs 6 values", TensorOf<double>::wrap(memory, {2, 3}));
  CHECK_FAILS(ValueError, "null", Tensor::wrap(nullptr, DType::float32, {1}));
}

TEST_CASE("a copy between overlapping views reads the old values") {
  const Tensor x = values({1, 2, 3, 4});
  x.copy_from(slice(x, 0, {}, {}, -1));
  CHECK_SAME(x, values({4, 3, 2, 1}));
  CHECK_FAILS(ValueError, "broadcast view", broadcast_to(number(1), {4}).copy_from(x));
}

TEST_CASE("impossible sizes are refused") {
  CHECK_FAILS(ValueError, "negative", Tensor::empty({2, -3}));
  CHECK_THROWS_AS(Tensor::empty({INT64_MAX / 2, 4}), ValueError);
  CHECK_FAILS(ValueError, "too large", broadcast_to(number(1), {1LL << 40, 1LL << 40}));
  CHECK_FAILS(ValueError, "limit of 32", Tensor::empty(Shape(33, 1)));
  CHECK_FAILS(ValueError, "undefined", relu(Tensor()));
}

TEST_CASE("tensors print in MindSpore's form") {
  CHECK(to_string(values({1, 1}, {2, 1}, DType::int32)) ==
        "Tensor(shape=[2, 1], dtype=Int32, value=\n[[1],\n [1]])");
  CHECK(to_string(number(0.298142403)) == "Tensor(shape=[], dtype=Float32, value= 2.98142403e-01)");
  CHECK(to_string(values({1, 0}, DType::boolean)) == "Tensor(shape=[2], dtype=Bool, value= [ True, False])");
  CHECK(to_string(zeros({0}, DType::uint8)) == "Tensor(shape=[0], dtype=UInt8, value= [])");
  std::ostringstream stream;
  stream << arange(2000);
  CHECK(contains(stream.str(), "[   0,    1,    2, ..., 1997, 1998, 1999]"));
}

TEST_CASE("seeded random tensors repeat and have the right moments") {
  Generator a(1);
  Generator b(1);
  const Tensor normal = a.normal({20000}, 3, 2);
  CHECK_SAME(b.normal({20000}, 3, 2), normal);
  CHECK_FALSE(difference(a.normal({20000}, 3, 2), normal).empty());
  // Four standard errors.
  CHECK(std::abs(mean(normal).item<double>() - 3) < 0.057);
  CHECK(std::abs(sqrt(mean(square(normal - 3))).item<double>() - 2) < 0.04);

  const Tensor halves = a.uniform({20000}, 0, 1, DType::bfloat16);
  CHECK(amax(halves).item<float>() < 1);
  const Tensor dice = a.uniform({600}, -3, 3, DType::int32);
  CHECK(amin(dice).item<int>() == -3);
  CHECK(amax(dice).item<int>() == 2);

  seed_random(5);
  const Tensor first = random_uniform({8});
  seed_random(5);
  CHECK_SAME(compile([] { return random_uniform({8}); })(), first);
}
