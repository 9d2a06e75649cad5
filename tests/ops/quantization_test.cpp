#include "support/testing.hpp"

namespace {

Tensor as_uint8(const std::vector<double>& levels) { return values(levels, DType::uint8); }

}  // namespace

TEST_CASE("quantize rounds ties to even and saturates") {
  const Tensor x = values({-inf, -7, -0.75, -0.25, 0.25, 0.75, 1.25, 200, inf, not_a_number});
  const auto with = [](const Tensor& zero_point, int bits = 0) {
    return [=](const Tensor& v) {
      return quantize(v, {.scale = number(0.5), .zero_point = zero_point, .bits = bits});
    };
  };
  check_every_way(with(as_uint8({3})), {x}, {as_uint8({0, 0, 1, 3, 3, 5, 5, 255, 255, 0})}, 0);
  check_every_way(with({}), {x}, {values({-128, -14, -2, 0, 0, 2, 2, 127, 127, 0}, DType::int8)}, 0);
  check_every_way(with({}, 4), {x}, {values({-8, -8, -2, 0, 0, 2, 2, 7, 7, 0}, DType::int8)}, 0);
  check_every_way(with(values({-5}, DType::int16)), {x},
                  {values({-32768, -19, -7, -5, -5, -3, -3, 395, 32767, 0}, DType::int16)}, 0);
}

TEST_CASE("a scale serves a channel, or a block of which the last may be short") {
  const Tensor levels = values({1, 2, 3, 4, 5, 6}, {2, 3}, DType::uint8);
  const auto check = [&](const Quantization& quantization, const std::vector<double>& expected) {
    const Tensor x = values(expected, {2, 3});
    check_every_way([&](const Tensor& q) { return dequantize(q, quantization); }, {levels}, {x}, 0);
    check_every_way([&](const Tensor& v) { return quantize(v, quantization); }, {x}, {levels}, 0);
  };
  check({values({2, 10}), as_uint8({1, 5}), 0}, {0, 2, 4, -10, 0, 10});
  check({values({1, 2, 4}), as_uint8({0}), -1}, {1, 4, 12, 4, 10, 24});
  check({values({1, 2, 4, 8}, {2, 2}), values({0, 1, 2, 3}, {2, 2}, DType::uint8), 1, 2},
        {1, 2, 4, 8, 12, 24});
}

TEST_CASE("choose_quantization covers the values and 0") {
  const Tensor x = values({-1, 0.5, 4.1, 2.55, 1, 2}, {2, 3});
  const Quantization whole = choose_quantization(x, {.dtype = DType::uint8});
  CHECK_CLOSE(whole.scale, number(0.02));
  CHECK(whole.zero_point.item<int>() == 50);
  const Quantization rows = choose_quantization(x, {.symmetric = true, .axis = 0});
  CHECK_CLOSE(rows.scale, values({4.1 / 127, 2.55 / 127}));
  CHECK_SAME(rows.zero_point, zeros({2}, DType::int8));
  const Quantization blocks =
      choose_quantization(x, {.dtype = DType::uint8, .bits = 4, .axis = 1, .block_size = 2});
  CHECK_CLOSE(blocks.scale, values({0.1, 4.1 / 15, 0.17, 2.0 / 15}, {2, 2}));
  CHECK_SAME(blocks.zero_point, values({10, 0, 0, 0}, {2, 2}, DType::uint8));
  CHECK_SAME(
      dequantize(quantize(zeros({3}), choose_quantization(zeros({3}))), choose_quantization(zeros({3}))),
      zeros({3}));
}

TEST_CASE("4-bit levels lie two to a byte, the first in the low bits") {
  const Tensor levels = values({-8, 7, -1, 0}, {2, 2}, DType::int8);
  CHECK_SAME(pack_4bit(levels), values({0x78, 0x0f}, {2, 1}, DType::int8));
  check_every_way([](const Tensor& q) { return unpack_4bit(pack_4bit(q)); }, {levels}, {levels}, 0);
  CHECK_SAME(unpack_4bit(as_uint8({0xf1})), as_uint8({1, 15}));
}

TEST_CASE("a bad quantisation is named") {
  const Tensor x = zeros({2, 6});
  CHECK_FAILS(ValueError, "needs a scale", quantize(x, {}));
  CHECK_FAILS(ValueError, "the scale must be one number or have the shape [2]", quantize(x, {ones({3})}));
  CHECK_FAILS(ValueError, "[2, 2], for blocks of 4", quantize(x, {ones({2, 3}), {}, 1, 4}));
  CHECK_FAILS(ValueError, "the zero point must be", quantize(x, {ones({2}), zeros({5}, DType::int8)}));
  CHECK_FAILS(ValueError, "block size", quantize(x, {.scale = ones({2}), .block_size = -1}));
  CHECK_FAILS(ValueError, "2 to 8 bits, not 9", quantize(x, {.scale = number(1), .bits = 9}));
  CHECK_FAILS(TypeError, "at most 16 bits", quantize(x, {number(1), Tensor::scalar(0)}));
  CHECK_FAILS(TypeError, "the levels must be integers", dequantize(x, {number(1)}));
  CHECK_FAILS(ValueError, "must be even", pack_4bit(zeros({3}, DType::uint8)));
}

TEST_CASE("a gradient passes straight through quantize, and reaches a learned scale") {
  using T = const Tensor&;
  const Tensor x = values({-5, -0.3, 1.1, 9});
  const auto fake = [](T v, T scale) {
    const Quantization quantization{.scale = scale, .bits = 4};
    return dequantize(quantize(v, quantization), quantization);
  };
  check_every_way(grad(fake), {x, number(0.5)}, {values({0, 1, 1, 0})});
  // Each level, less x / scale inside the range.
  const auto by_scale = [&](T scale) { return fake(x, scale); };
  check_every_way(grad(by_scale), {number(0.5)}, {number(-8 + (-1 + 0.6) + (2 - 2.2) + 7)}, 1e-5);

  SUBCASE("also through branches, loops and pooling") {
    const Quantization halves{number(0.5)};
    const auto routed = [&](T v, T which) {
      const Function reverse = [](T q) { return flip(q, 0); };
      const Function keep = [](T q) { return relu(q); };
      const Tensor levels = call(switch_layer(which, {reverse, keep}), quantize(v, halves));
      const Tensors looped =
          while_loop([](T i, T) { return i < 2; }, [](T i, T q) { return std::pair(i + 1, flip(q, 0)); },
                     Tensors{index_of(0), levels});
      return dequantize(max_pool(reshape(looped[1], {1, 1, 4}), {2}), halves) * values({2, 3});
    };
    check_every_way(grad(routed), {x, index_of(0)}, {values({0, 3, 0, 2})});
    check_every_way(grad(routed), {x, index_of(1)}, {values({0, 0, 0, 3})});
  }
}
