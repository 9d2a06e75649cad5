// Results worked out from the definitions, above all where other engines have gone wrong.
#include <cmath>
#include <engine/ops/define.hpp>
#include <engine/ops/registry.hpp>

#include <numbers>
#include "core/scope_exit.hpp"
#include "support/testing.hpp"

using T = const Tensor&;

TEST_CASE("integer arithmetic is defined for every input") {
  const auto ints = [](const std::vector<double>& elements) { return values(elements, DType::int32); };
  const auto divisions = [](T a, T b) {
    return std::tuple(trunc_div(a, b), fmod(a, b), floor_div(a, b), mod(a, b));
  };
  check_every_way(
      divisions, {ints({7, -7, 7, INT32_MIN}), ints({2, 2, -2, -1})},
      {ints({3, -3, -3, INT32_MIN}), ints({1, -1, 1, 0}), ints({3, -4, -4, INT32_MIN}), ints({1, 1, -1, 0})});
  CHECK_SAME(ints({INT32_MAX}) + 1, ints({INT32_MIN}));
  CHECK_SAME(pow(ints({3, -1, 2, -2}), ints({4, -3, -1, 3})), ints({81, -1, 0, -8}));
  CHECK_FAILS(ValueError, "divided by zero", mod(ints({1}), 0));
  CHECK_SAME(floor_div(values({1, -1}), 0.1F), values({9, -10}));
}

TEST_CASE("activations have their textbook values") {
  const Tensor x = values({-2, 0, 1, 7});
  check_every_way(relu6, {x}, {values({0, 0, 1, 6})});
  check_every_way(gelu, {x}, {values({-0.04550026, 0, 0.84134475, 7})});
  check_every_way(gelu_tanh, {x}, {values({-0.04540231, 0, 0.84119199, 7})});
  check_every_way(silu, {x}, {values({-0.23840584, 0, 0.73105858, 6.99362264})});
  check_every_way(softplus, {values({-200, 0, 200})}, {values({0, 0.69314718, 200})});
  check_every_way([](T a) { return softmax(a); }, {values({1000, 1000, -inf, 0})},
                  {values({0.5, 0.5, 0, 0})});
}

TEST_CASE("vector functions keep their relative accuracy near zero and in the tails") {
  const Tensor x =
      concat({exp(arange(300, DType::float32) * 0.1 - 27), arange(320, DType::float32) * 0.5 - 80.25});
  for (const auto function : {engine::exp, engine::tanh, engine::erf, engine::sigmoid}) {
    CHECK_CLOSE(function(x) / function(cast(x, DType::float64)), ones(x.shape(), DType::float64), 5e-7);
  }
}

TEST_CASE("tanh is accurate throughout, never beyond 1, and 1 in its tails") {
  const Tensor x = arange(200000, DType::float32) * 1e-4 + 1e-4;
  CHECK_CLOSE(tanh(x) / tanh(cast(x, DType::float64)), ones(x.shape(), DType::float64), 2.5e-7);
  CHECK(amax(tanh(x)).item<float>() == 1);
  CHECK_SAME(tanh(-x - 9.5), full(x.shape(), -1));
}

TEST_CASE("a cast to integers truncates, and saturates where a long row holds one stray value") {
  for (const DType from : {DType::float32, DType::float64}) {
    const Tensor plain = arange(1000, from) * 0.25;
    const Tensor x = concat({plain, values({not_a_number, 1e30, -1e30, -1.75}, from), plain});
    const auto check = [&]<class T>(T least, T minus_one) {
      const Tensor whole = cast(floor_div(arange(1000), 4), dtype_of<T>);
      const Tensor strays =
          Tensor::from(std::vector<T>{0, std::numeric_limits<T>::max(), least, minus_one}, {4});
      check_every_way([](const Tensor& a) { return cast(a, dtype_of<T>); }, {x},
                      {concat({whole, strays, whole})}, 0);
    };
    check(std::uint8_t{0}, std::uint8_t{0});
    check(INT32_MIN, -1);
    check(INT64_MIN, std::int64_t{-1});
  }
}

TEST_CASE("a long float32 sum does not drift") {
  const Tensor tenths = full({1 << 20, 2}, 0.1);
  CHECK_CLOSE(mean(tenths), number(0.1), 1e-6);
  CHECK_CLOSE(mean(tenths, {0}), values({0.1, 0.1}), 1e-5);
}

TEST_CASE("slices follow Python") {
  const Tensor x = values({1, 2, 3});
  check_every_way([](T a) { return slice(a, 0, -1, INT64_MIN, -1); }, {x}, {values({3, 2, 1})});
  CHECK_SAME(slice(x, 0, -100, 100, 2), values({1, 3}));
  CHECK_SAME(slice(x, 0, 2, 1), values({}));
  CHECK_SAME(slice(x, 0, {}, {}, INT64_MIN), values({3}));
  CHECK_SAME(select(x, 0, -1), number(3));
  CHECK_FAILS(IndexError, "out of range", select(x, 0, 3));
  CHECK_FAILS(ValueError, "step", slice(x, 0, 0, 1, 0));
}

TEST_CASE("gather counts from the end and checks its indices") {
  const auto take = [](T x, T i) { return gather(x, i); };
  check_every_way(take, {values({2, 3, 4}), values({-1}, DType::int64)}, {values({4})});
  CHECK_FAILS(IndexError, "3 is out of range", compile(take)(values({2, 3, 4}), index_of(3)));
  CHECK_FAILS(TypeError, "int32 or int64", take(ones({2}), ones({1})));
}

TEST_CASE("scatter counts from the end, combines repeats and checks its indices") {
  const Tensor at = values({-1, 0, 2}, DType::int64);
  const auto scattered = [&](Scatter combine) {
    return scatter_elements(values({1, 2, 3}), at, values({5, 6, 4}), 0, combine);
  };
  CHECK_SAME(scattered(Scatter::replace), values({6, 2, 4}));
  CHECK_SAME(scattered(Scatter::add), values({7, 2, 12}));
  CHECK_SAME(scattered(Scatter::multiply), values({6, 2, 60}));
  CHECK_SAME(scattered(Scatter::maximum), values({6, 2, 5}));
  CHECK_SAME(scattered(Scatter::minimum), values({1, 2, 3}));
  CHECK_THROWS_AS(scatter_elements(ones({2, 2}), values({2}, {1, 1}, DType::int64), ones({1, 1}), 1), Error);
}

TEST_CASE("sorting is stable and puts NaN last") {
  const Tensor x = values({2, not_a_number, 1, 2, -inf});
  CHECK_SAME(argsort(x), values({4, 2, 0, 3, 1}, DType::int64));
  CHECK_SAME(top_k(x, 3).indices, values({1, 0, 3}, DType::int64));
}

TEST_CASE("expm1, log1p and logcumsumexp keep what their plain formulas lose") {
  CHECK_CLOSE(expm1(number(1e-12)) * 1e12, number(1));
  CHECK_CLOSE(log1p(number(1e-12)) * 1e12, number(1));
  CHECK_CLOSE(logcumsumexp(values({-inf, 1000, 1000})), values({-inf, 1000, 1000 + std::numbers::ln2}));
}

TEST_CASE("cumprod overflows only where its result does") {
  const auto products = [](T x) { return cumprod(x); };
  check_every_way(products, {values({0, 1e30, 1e30})}, {values({0, 0, 0})});
  check_every_way(products, {values({0x1p-100, 0x1p100, 0x1p100, 0x1p100})},
                  {values({0x1p-100, 1, 0x1p100, inf})});
  check_every_way(products, {concat({zeros({1}), full({2000}, 2.0)})}, {zeros({2001})});
}

TEST_CASE("log_softmax of a confident row is not rounded to zero") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    check_every_way([](T x) { return select(log_softmax(x), 0, 1) * std::exp(40.0); },
                    {values({-40, 0, -40}, dtype)}, {values({-2}, {}, dtype)}, 1e-5);
  }
}

TEST_CASE("fft is the defining sum at every length") {
  for (const int length : {1, 2, 7, 12, 64, 101}) {
    const Tensor x = Generator(length).normal({length, 2}, 0, 1, DType::float64);
    const Tensor k = arange(length, DType::float64);
    const Tensor angles = unsqueeze(k, {1}) * k * (-2 * std::numbers::pi / length);
    const Tensor real = select(x, 1, 0);
    const Tensor imaginary = select(x, 1, 1);
    CHECK_CLOSE(fft(x),
                stack({matmul(cos(angles), real) - matmul(sin(angles), imaginary),
                       matmul(sin(angles), real) + matmul(cos(angles), imaginary)},
                      1),
                1e-11);
    CHECK_CLOSE(fft(fft(x), true) / length, x, 1e-12);
  }
}

TEST_CASE("matmul of empty operands") {
  const auto product = [](T a, T b) { return matmul(a, b); };
  check_every_way(product, {ones({1, 0, 1030}), ones({1030, 768})}, {zeros({1, 0, 768})});
  check_every_way(product, {ones({0, 2}), ones({2})}, {zeros({0})});
  check_every_way(product, {ones({16, 0}), ones({0, 16})}, {zeros({16, 16})});
  check_every_way([](T a, T b) { return relu(matmul(a, b) + 1); }, {ones({2, 0}), ones({0, 3})},
                  {ones({2, 3})});
  CHECK_FAILS(ValueError, "inner sizes 3 and 2", product(ones({2, 3}), ones({2, 3})));
}

TEST_CASE("convolution with 'same' padding keeps the size, dilated too") {
  check_every_way([](T x, T w) { return conv(x, w, {.pad_mode = PadMode::same}); },
                  {ones({1, 1, 3, 3}), ones({1, 1, 3, 3})},
                  {values({4, 6, 4, 6, 9, 6, 4, 6, 4}, {1, 1, 3, 3})});
  CHECK(
      conv(ones({1, 1, 22, 27}), ones({1, 1, 3, 3}), {.dilations = {2}, .pad_mode = PadMode::same}).shape() ==
      Shape{1, 1, 22, 27});
  CHECK_FAILS(ValueError, "has 3 channels, but the weight expects 2",
              conv(ones({1, 3, 4, 4}), ones({1, 2, 1, 1})));
  CHECK_FAILS(ValueError, "does not fit", conv(ones({1, 1, 2, 2}), ones({1, 1, 3, 3})));
  CHECK_FAILS(ValueError, "strides", conv(ones({1, 1, 4, 4}), ones({1, 1, 3, 3}), {.strides = {0}}));
}

TEST_CASE("a window that is nearly all padding costs only what it covers") {
  const auto pool = [](T x) { return avg_pool(x, {1 << 30}, {.strides = {1}, .pad_mode = PadMode::same}); };
  set_memory_limit(memory_in_use() + (1 << 20));
  const detail::ScopeExit lift([] { set_memory_limit({}); });
  check_every_way(pool, {values({1, 2, 3, 6}, {1, 1, 2, 2})}, {full({1, 1, 2, 2}, 3)});
}

TEST_CASE("attention gives zeros for a query that sees no key") {
  // Equal keys make each result the mean of the values that it sees.
  const Tensor value = values({1, 10, 3, 30}, {2, 2});
  const Tensor mask = values({1, 1, 0, 0, 0, 1}, {3, 2}, DType::boolean);
  check_every_way([](T q, T k, T v, T m) { return attention(q, k, v, {.mask = m}); },
                  {ones({3, 4}), ones({2, 4}), value, mask}, {values({2, 20, 0, 0, 3, 30}, {3, 2})});
  check_every_way([](T q, T k, T v) { return attention(q, k, v, {.causal = true}); },
                  {ones({2, 4}), ones({2, 4}), value}, {values({1, 10, 2, 20}, {2, 2})});
  // Scores 0 and 4 / sqrt(4) weigh the values as 1 to e^2.
  check_every_way([](T q, T k, T v) { return attention(q, k, v); },
                  {ones({1, 4}), values({0, 0, 0, 0, 1, 1, 1, 1}, {2, 4}), value},
                  {values({2.76159416, 27.6159416}, {1, 2})});
}

TEST_CASE("a host program adds operators through the same records") {
  static const Op& hypotenuse = register_op(elementwise_op<2, Accepts::floats>(
      "test.hypot", "sqrt(a^2 + b^2)", [](auto a, auto b) { return std::hypot(a, b); }));
  static const Op& halves = register_op({
      .name = "test.halves",
      .attributes = {{"gain", 1.0}},
      .dtypes =
          [](const OpCall& call) {
            return DTypes{call.dtype(), call.dtype()};
          },
      .shapes = [](const OpCall& call) { return Shapes(2, {call.shape()[0] / 2}); },
      .decompose =
          [](const Tensors& x, const Attributes& attributes) {
            return split(x[0] * attributes.get<double>("gain"), 0, Shape(2, x[0].dim(0) / 2));
          },
  });
  const auto function = [](T x) {
    const Tensors parts = engine::apply(halves, Tensors{x}, {{"gain", 2}});
    return apply_one(hypotenuse, {parts[0], parts[1]}) + 1;
  };
  check_every_way(function, {values({3, 5, 4, 12})}, {values({11, 27})});

  const TemporaryFolder folder;
  save(trace(function, {{"x", {DType::float32, {"n"}}}}), folder / "custom.json");
  CHECK_CLOSE(compile(load(folder / "custom.json")).run({values({3, 4})})[0], values({11}));
  CHECK_FAILS(ValueError, "already", register_op(hypotenuse));
  CHECK_FAILS(TypeError, "no attribute 'gian'; it has gain",
              engine::apply(halves, Tensors{ones({2})}, {{"gian", 2.0}}));
  CHECK_FAILS(TypeError, "expected 2 inputs, got 1", apply_one(hypotenuse, {ones({2})}));
}

TEST_CASE("rms_norm") {
  // The mean square of 1 and 7 is 25.
  const Tensor x = values({1, 7, 0, 0}, {2, 2});
  check_every_way([](const Tensor& v) { return rms_norm(v); }, {x}, {values({0.2, 1.4, 0, 0}, {2, 2})});
  check_every_way(
      [](const Tensor& v) {
        return rms_norm(v, values({6, 3}), 11);
      },
      {x}, {values({1, 3.5, 0, 0}, {2, 2})});
  CHECK_FAILS(ValueError, "rms_norm: gamma", rms_norm(x, ones({3, 2, 2})));
}
