// The integer kernels against sums in int64, which share no code with them.
#include <cmath>
#include <engine/ops/registry.hpp>

#include "support/random_integers.hpp"
#include "support/targets.hpp"

namespace {

Tensor integer_product(const Tensor& a, const Tensor& b, const Tensor& a_zero, const Tensor& b_zero) {
  return apply_one(find_op("integer_matmul"), {a, b, a_zero, b_zero});
}

Tensor exact_product(const Tensor& a, const Tensor& b, const Tensor& a_zero, const Tensor& b_zero) {
  const EagerScope scope({.backend = "reference"});
  return cast(matmul(cast(a, DType::int64) - a_zero, cast(b, DType::int64) - b_zero), DType::int32);
}

double least_of(DType dtype) { return dtype == DType::int8 ? -128 : 0; }

Tensor any_levels(Generator& random, const Shape& shape, DType dtype) {
  return random.uniform(shape, least_of(dtype), least_of(dtype) + 256, dtype);
}

/// Around the zero point, with a few at the ends of the range. The kernels choose their tiles by the spread.
Tensor likely_levels(Generator& random, const Shape& shape, const Tensor& zero_point, double spread) {
  const Tensor is_outlier = random.uniform(shape, 0, 1) < 0.002;
  const Tensor levels = random.normal(shape) * where(is_outlier, 1000.0, spread) + zero_point;
  return cast(round(levels), zero_point.dtype());
}

/// With the other inputs as constants, and as inputs.
void check_exactly(const Function& function, const Tensors& inputs, const Tensor& expected,
                   std::string_view op) {
  const auto with_constants = [&](const Tensor& first) {
    Tensors all = inputs;
    all[0] = first;
    return call_eagerly(function, all);
  };
  for_each_target([&] {
    const CompiledGraph model =
        compile(trace(with_constants, ports_for({inputs[0]})), {.threads = 3, .backend = "simd"});
    CHECK(simd_steps(model, {inputs[0]}, op) == 1);
    CHECK_SAME(model.run({inputs[0]})[0], expected);
    const EagerScope scope({.threads = 1, .backend = "simd"});
    CHECK_SAME(call_eagerly(function, inputs)[0], expected);
  });
}

void check_product(const Tensors& x) {
  check_exactly(integer_product, x, exact_product(x[0], x[1], x[2], x[3]), "integer_matmul");
}

/// Levels may differ by one where a tie is rounded the other way, but only a few.
void check_levels_agree(const Tensor& actual, const Tensor& expected, double step = 1) {
  REQUIRE(actual.type() == expected.type());
  const Tensor gap = abs(cast(actual, DType::float32) - cast(expected, DType::float32));
  CHECK(amax(gap).item<double>() <= 1.001 * step);
  CHECK(mean(cast(gap > 0.01 * step, DType::float32)).item<double>() < 0.003);
}

}  // namespace

TEST_CASE("integer products are exact at the ends of the range") {
  for (const int a : {255, 0}) {
    for (const int b : {-128, 127}) {
      for (const int zero_point : {0, 31, 128, 255}) {
        INFO(a, " by ", b, " less ", zero_point);
        const Tensors x{full({5, 1031}, a, DType::uint8), full({1031, 19}, b, DType::int8),
                        full({}, zero_point, DType::uint8), zeros({}, DType::int8)};
        check_exactly(integer_product, x, full({5, 19}, 1031 * (a - zero_point) * b, DType::int32),
                      "integer_matmul");
      }
    }
  }
}

TEST_CASE("integer products are exact for levels just around what a 16-bit sum holds") {
  Generator random(5);
  const Tensor weight =
      cast(where(random.uniform({1, 40}, 0, 1) < 0.5, -128, 127) * ones({264, 1}), DType::int8);
  for (const auto& [zero_point, size] : {std::pair(0, 64),
                                         {0, 65},
                                         {0, 128},
                                         {0, 129},
                                         {100, 31},
                                         {100, 32},
                                         {100, 63},
                                         {100, 64},
                                         {130, -32},
                                         {130, -33},
                                         {130, -64},
                                         {130, -65},
                                         {32, 223},
                                         {255, -255}}) {
    INFO(size, " from ", zero_point);
    // One step in each few rows, so that the rows stay in 8 bits.
    const Tensor is_large = logical_and(floor_div(arange(264), 8) == 3, unsqueeze(arange(37) % 4 == 1, {1}));
    check_product({cast(where(is_large, zero_point + size, zero_point), DType::uint8), weight,
                   full({}, zero_point, DType::uint8), zeros({}, DType::int8)});
  }
}

TEST_CASE("seeded integer products are exact") {
  Generator random(7);
  const auto between = integers_from(random);
  for (int round = 0; round < 60; ++round) {
    const DType a_dtype = between(0, 1) == 0 ? DType::uint8 : DType::int8;
    const DType b_dtype = between(0, 1) == 0 ? DType::uint8 : DType::int8;
    const std::int64_t depth = round % 6 == 0 ? between(1000, 1300) : between(1, 150);
    const Shape rows =
        round % 5 == 0 ? Shape{2, between(1, 9), depth} : Shape{between(1, round % 3 == 0 ? 130 : 9), depth};
    const std::int64_t columns = between(1, round % 4 == 0 ? 150 : 35);
    const Tensor a_zero =
        round % 3 == 0 ? full({}, least_of(a_dtype), a_dtype) : any_levels(random, {}, a_dtype);
    const Tensor a = likely_levels(random, rows, a_zero, std::array{8, 25, 45, 500}[between(0, 3)]);
    const Tensor b = round % 10 == 0  ? any_levels(random, {2, depth, columns}, b_dtype)
                     : round % 2 == 0 ? any_levels(random, {depth, columns}, b_dtype)
                                      : transpose(any_levels(random, {columns, depth}, b_dtype));
    const Tensor b_zero = any_levels(random, round % 7 < 3 ? Shape{columns} : Shape(), b_dtype);
    INFO("round ", round, ": ", to_string(a.type()), " by ", to_string(b.type()));
    check_product({a, b, a_zero, b_zero});
  }
}

TEST_CASE("seeded integer convolutions are exact") {
  Generator random(9);
  const auto between = integers_from(random);
  for (int round = 0; round < 60; ++round) {
    const std::int64_t axes = round % 10 == 0 ? 3 : round % 10 == 1 ? 1 : 2;
    const bool is_depthwise = round % 3 == 0;
    const std::int64_t groups = is_depthwise     ? between(2, round % 4 == 0 ? 150 : 20)
                                : round % 4 == 1 ? between(2, 3)
                                                 : 1;
    Shape image{between(1, 2), groups * (is_depthwise ? 1 : between(1, 20))};
    Shape filters{groups * (is_depthwise ? 1 : between(1, 20)), image[1] / groups};
    Ints strides;
    Ints dilations;
    Ints pads;
    for (std::int64_t axis = 0; axis < axes; ++axis) {
      filters.push_back(std::array{1, 3, 3, 2, 5}[between(0, axes == 3 ? 3 : 4)]);
      strides.push_back(between(1, 2));
      dilations.push_back(round % 7 == 0 ? 2 : 1);
      image.push_back((filters.back() - 1) * dilations.back() + between(1, axes == 3 ? 3 : 10));
    }
    while (std::ssize(pads) < 2 * axes) pads.push_back(between(0, round % 5 == 2 ? 0 : 2));
    const DType dtype = round % 2 == 0 ? DType::uint8 : DType::int8;
    const Tensor x_zero = any_levels(random, {}, dtype);
    Shape per_filter(filters.size(), 1);
    per_filter[0] = filters[0];
    const Tensors x{likely_levels(random, image, x_zero, round % 4 < 2 ? 20 : 500),
                    any_levels(random, filters, DType::int8), x_zero,
                    round % 5 < 2 ? any_levels(random, per_filter, DType::int8) : zeros({}, DType::int8)};
    INFO("round ", round, ": ", to_string(image), " by ", to_string(filters));

    const EagerScope scope({.backend = "reference"});
    const Tensor expected =
        conv(cast(x[0], DType::float64) - x[2], cast(x[1], DType::float64) - x[3],
             {.strides = strides, .pads = pads, .dilations = dilations, .groups = groups});
    const auto convolve = [&](const Tensor& levels, const Tensor& weight, const Tensor& zero,
                              const Tensor& weight_zero) {
      const Attributes window{
          {"groups", groups}, {"strides", strides}, {"pads", pads}, {"dilations", dilations}};
      return cast(apply_one(find_op("integer_conv"), {levels, weight, zero, weight_zero}, window),
                  DType::float32);
    };
    check_exactly(convolve, x, cast(expected, DType::float32), "integer_conv");
  }
}

TEST_CASE("a quantised network stays in 8 bits between its layers") {
  using T = const Tensor&;
  for (const DType dtype : {DType::uint8, DType::int8}) {
    Generator random(11);
    const auto steps = [&](double scale, int zero_point) {
      return Quantization{number(scale), full({}, zero_point + least_of(dtype), dtype)};
    };
    const auto rounded = [](T x, const Quantization& q) { return dequantize(quantize(x, q), q); };
    const auto layer = [&](const Shape& shape, std::int64_t groups) {
      const Tensor weight =
          random.normal(shape, 0, 1.5 / std::sqrt(shape.count().value() / shape[0].value()));
      const Quantization per_filter = choose_quantization(weight, {.symmetric = true, .axis = 0});
      return [=, levels = quantize(weight, per_filter), bias = random.normal({shape[0]})](T x) {
        return conv(x, dequantize(levels, per_filter),
                    {.bias = bias, .pads = {shape[2].value() / 2}, .groups = groups});
      };
    };
    // Round scales would make many exact ties.
    const Quantization in = steps(0.03127, 131);
    const Quantization out = steps(0.04093, 90);
    const Tensor levels = quantize(random.normal({2, 43, 9, 11}), in);
    const auto check = [&](const char* name, const std::function<Tensor(T)>& block, std::size_t kernels) {
      INFO(std::string(name), " in ", to_string(dtype));
      const Graph graph =
          trace([&](T q) { return quantize(block(dequantize(q, in)), out); }, ports_for({levels}));
      const Tensor expected = compile(graph, {.backend = "reference", .optimize = false}).run({levels})[0];
      verify_each_pass(graph);
      for_each_target([&] {
        const CompiledGraph model = compile(graph, {.threads = 2, .backend = "simd"});
        check_levels_agree(model.run({levels})[0], expected);
        const std::vector<PlanStep> plan = model.plan({levels}).steps;
        CHECK(plan.size() - std::ranges::count(plan, "copy", &PlanStep::op) == kernels);
      });
    };
    const auto dense = layer({43, 43, 3, 3}, 1);
    const auto pointwise = layer({43, 43, 1, 1}, 1);
    const auto depthwise = layer({43, 1, 3, 3}, 43);
    check(
        "a clamp", [&](T x) { return relu6(dense(x)); }, 1);
    check(
        "a residual", [&](T x) { return relu(rounded(pointwise(x), steps(0.03571, 120)) + x); }, 1);
    check(
        "a residual before the rounding", [&](T x) { return x + depthwise(x); }, 1);
    check(
        "another activation", [&](T x) { return silu(depthwise(x)); }, 1);
    check(
        "a function of levels", [&](T x) { return x * rounded(sigmoid(x), steps(1.0 / 256, 0)); }, 1);
    const auto narrow_groups = layer({48, 8, 3, 3}, 6);
    const auto widening = layer({48, 43, 1, 1}, 1);
    check(
        "narrow groups, in floats",
        [&](T x) { return narrow_groups(rounded(widening(x), steps(0.03571, 120))); }, 3);
    check(
        "pooling", [&](T x) { return dense(max_pool(x, {3}, {.strides = {2}, .pads = {1}})); }, 2);
    check(
        "a concatenation",
        [&](T x) {
          return concat({rounded(relu(dense(x)), steps(0.02213, 0)), depthwise(x)}, 1);
        },
        2);
  }
}

TEST_CASE("sums, products and means of levels agree with their formulas") {
  Generator random(8);
  for (const DType dtype : {DType::uint8, DType::int8}) {
    const Tensors levels{any_levels(random, {2, 5, 37, 41}, dtype),
                         any_levels(random, {2, 5, 37, 41}, dtype)};
    const auto zero = [&](double level) { return values({least_of(dtype) + level}, {}, dtype); };
    const Quantization of_a{number(0.0513), zero(100)};
    const Quantization of_b{number(0.0321), zero(7)};
    const Quantization of_y{number(0.0707), zero(90)};
    const Tensor a = (cast(levels[0], DType::float64) - of_a.zero_point) * of_a.scale;
    const Tensor b = (cast(levels[1], DType::float64) - of_b.zero_point) * of_b.scale;
    const auto as_levels = [&](const Tensor& y) {
      return cast(clamp(round(y / of_y.scale) + of_y.zero_point, least_of(dtype), least_of(dtype) + 255),
                  dtype);
    };
    const auto check = [&](const Function& function, const Tensor& expected) {
      for_each_target([&] {
        check_levels_agree(compile(trace(function, ports_for(levels))).run(levels)[0], as_levels(expected));
      });
    };
    using T = const Tensor&;
    check([&](T x, T y) { return quantize(dequantize(x, of_a) + dequantize(y, of_b), of_y); }, a + b);
    check([&](T x, T y) { return quantize(dequantize(x, of_a) * dequantize(y, of_b), of_y); }, a * b);
    check([&](T x, T) { return quantize(mean(dequantize(x, of_a), {2, 3}), of_y); }, mean(a, {2, 3}));
  }
}

TEST_CASE("a dynamically quantised layer finds its range in each run") {
  Generator random(13);
  const Tensor weight = random.normal({70, 45});
  const Quantization per_column = choose_quantization(weight, {.dtype = DType::uint8, .axis = 1});
  const Tensor levels = quantize(weight, per_column);
  const auto layer = [&](const Tensor& x) {
    const Tensors found = engine::apply(find_op("dynamic_quantization"), Tensors{x});
    const Quantization range{found[0], found[1]};
    return gelu(matmul(dequantize(quantize(x, range), range), dequantize(levels, per_column)) + 0.5);
  };
  const Graph graph = trace(layer, {{"x", {DType::float32, {"rows", 70}}}});
  for_each_target([&] {
    const CompiledGraph model = compile(graph, {.backend = "simd"});
    for (const Tensor& x : {random.normal({33, 70}), random.uniform({1, 70}, 1, 900), zeros({2, 70})}) {
      const Quantization range = choose_quantization(x, {.dtype = DType::uint8});
      CHECK_CLOSE(model.run({x})[0],
                  gelu(matmul(dequantize(quantize(x, range), range), dequantize(levels, per_column)) + 0.5),
                  Tolerance(1e-5 * (1 + amax(x).item<double>()), 1));
      CHECK(simd_steps(model, {x}, "integer_matmul") == 1);
    }
    CHECK(all(is_nan(model.run({where(arange(70) == 69, not_a_number, ones({1, 70}))})[0])).item<bool>());
  });
}
