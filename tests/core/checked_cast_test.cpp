#include "support/testing.hpp"

TEST_CASE("checked_cast keeps each value or refuses") {
  using enum DType;
  CHECK_SAME(checked_cast(values({0, 255}), uint8), values({0, 255}, uint8));
  CHECK_FAILS(ValueError, "the value 300 at [1, 0] does not fit in uint8",
              checked_cast(values({1, 2, 300, 4}, {2, 2}, int64), uint8));
  CHECK_FAILS(ValueError, "-1 does not fit in uint64", checked_cast(Tensor::scalar(-1), uint64));
  CHECK_FALSE(fits_in(Tensor::scalar(UINT64_MAX), int64));
  CHECK_FALSE(fits_in(Tensor::scalar(0x1p63), int64));
  CHECK(fits_in(Tensor::scalar(-0x1p63), int64));
  for (const double value : {0.5, inf, not_a_number}) CHECK_FALSE(fits_in(number(value), int32));
  CHECK(fits_in(values({0, 1}), boolean));
  CHECK_FALSE(fits_in(values({2}, uint8), boolean));

  CHECK(fits_in(Tensor::scalar(16777216), float32));
  CHECK_FALSE(fits_in(Tensor::scalar(16777217), float32));
  CHECK_FALSE(fits_in(Tensor::scalar(INT64_MAX), float64));
  CHECK_FALSE(fits_in(Tensor::scalar(257), bfloat16));
}

TEST_CASE("checked_cast rounds floats, but not to infinity") {
  using enum DType;
  CHECK_SAME(checked_cast(values({2049, 65504, -inf, not_a_number}, float64), float16),
             values({2048, 65504, -inf, not_a_number}, float16));
  CHECK_FAILS(ValueError, "does not fit in float16", checked_cast(values({65536}, bfloat16), float16));
  CHECK_FAILS(ValueError, "1e+39 does not fit in float32", checked_cast(Tensor::scalar(1e39), float32));
}

TEST_CASE("the numbers of a JSON graph must fit their dtype") {
  const TemporaryFolder folder;
  const auto constant = [&](const std::string& dtype, const std::string& data) {
    return load(folder.write("g.json", R"({"version": 1, "outputs": "c", "constants": {"c": {"dtype": ")" +
                                           dtype + R"(", "data": )" + data + "}}}"))
        .weights()
        .at("c");
  };
  CHECK(constant("int64", "9007199254740993").item<std::int64_t>() == 9007199254740993);
  CHECK(constant("uint64", "18446744073709551615").item<std::uint64_t>() == UINT64_MAX);
  CHECK_FAILS(Error, "64-bit integer", constant("int64", "9007199254740993.0"));
  CHECK_FAILS(Error, "does not fit in uint8", constant("uint8", "[300]"));
  CHECK_FAILS(Error, "does not fit in uint64", constant("uint64", "[-1]"));
  CHECK_FAILS(Error, "does not fit in float16", constant("float16", "[1, 70000]"));
  CHECK_FAILS(Error, "does not fit in float32", constant("float32", "1e39"));
}

TEST_CASE("a parameter refuses values that its dtype would change") {
  const Parameter bytes(zeros({2}, DType::uint8));
  CHECK_FAILS(ValueError, "300 at [1] does not fit in uint8", assign(bytes, values({1, 300}, DType::int64)));
  CHECK_FAILS(ValueError, "1.5 does not fit in uint8", assign(bytes, 1.5));
  assign(bytes, values({1, 200}));
  CHECK_SAME(bytes, values({1, 200}, DType::uint8));
  CHECK_FAILS(ValueError, "does not fit in float16", Parameter(init::constant(1e5), {2}, DType::float16));
}
