// Products with weights that stay in few bits, against float64 products with the weights' values.
#include <cmath>
#include <engine/ops/registry.hpp>

#include "support/random_integers.hpp"
#include "support/targets.hpp"

namespace {

Tensor in_float64(const std::function<Tensor(const Tensor&, const Tensor&)>& layer, const Tensor& x,
                  const Tensor& weight) {
  const EagerScope scope({.backend = "reference"});
  return cast(layer(cast(x, DType::float64), cast(weight, DType::float64)), DType::float32);
}

/// The tolerance is relative to `size`, that of a typical sum.
void check_on_simd(const Function& function, const Tensor& x, const Tensor& expected, std::string_view op,
                   double tolerance, double size) {
  const Graph graph = trace(function, ports_for({x}));
  for_each_target([&] {
    const CompiledGraph model = compile(graph, {.threads = 3, .backend = "simd"});
    CHECK(simd_steps(model, {x}, op) == 1);
    CHECK_CLOSE(model.run({x})[0] / size, expected / size, Tolerance(tolerance, 1));
  });
}

}  // namespace

TEST_CASE("seeded products with quantised weights") {
  Generator random(21);
  const auto between = integers_from(random);
  for (int round = 0; round < 48; ++round) {
    const bool has_4_bits = round % 2 == 0;
    const bool is_transposed = round % 4 < 2;
    const std::int64_t block_size = std::array{0, 16, 32, 128, 256}[round % 5];
    const std::int64_t depth = 8 * between(1, round % 3 == 0 ? 80 : 12);
    const std::int64_t columns = 2 * between(1, 40);
    const Tensor x = random.normal({round % 3 == 1 ? between(1, 2) : between(3, 30), depth});
    const Tensor weight = random.normal(is_transposed ? Shape{columns, depth} : Shape{depth, columns});
    const Quantization quantization =
        choose_quantization(weight, {.dtype = round % 8 < 4 ? DType::uint8 : DType::int8,
                                     .bits = has_4_bits ? 4 : 8,
                                     .symmetric = round % 7 == 0,
                                     .axis = (block_size > 0) == is_transposed ? 1 : 0,
                                     .block_size = block_size});
    const Tensor levels = quantize(weight, quantization);
    const Tensor stored = has_4_bits ? pack_4bit(levels) : levels;
    const Tensor bias = random.normal({columns});
    const auto layer = [&](const Tensor& v, const Tensor& w) {
      return relu(matmul(v, w, {.transpose_b = is_transposed}) + bias);
    };
    INFO("round ", round, ": ", to_string(x.shape()), " by ", to_string(weight.shape()));
    check_on_simd(
        [&](const Tensor& v) {
          return layer(v, dequantize(has_4_bits ? unpack_4bit(stored) : stored, quantization));
        },
        x, in_float64(layer, x, dequantize(levels, quantization)), "quantized_matmul", 2e-6,
        std::sqrt(depth));
  }
}

TEST_CASE("a product that may round its rows to int8 is exact for rows that are int8 already") {
  Generator random(23);
  const auto between = integers_from(random);
  for (int round = 0; round < 16; ++round) {
    const std::int64_t block_size = round % 2 == 0 ? 32 : 128;
    const std::int64_t blocks = between(1, 9);
    const std::int64_t depth = blocks * block_size;
    const std::int64_t columns = between(1, 70);
    const Shape shape{between(1, 14), depth};
    // Each block of 32 has a 127, and so the scale 1. The first rounds have the largest sums there can be.
    const Tensor x =
        round < 4 ? full(shape, round < 2 ? 127 : -127)
                  : where(arange(depth) % 32 == 5, 127, engine::round(random.uniform(shape, -127, 127)));
    const Tensor levels = round < 4 ? full({columns, depth}, 15, DType::uint8)
                                    : random.uniform({columns, depth}, 0, 16, DType::uint8);
    // With quarters as scales, float32 holds every sum.
    const Quantization quantization{engine::round(random.uniform({columns, blocks}, -4, 4)) / 4,
                                    random.uniform({columns, blocks}, 0, 16, DType::uint8), 1, block_size};
    const auto spread = [&](const Tensor& per_block) {
      return apply_one(find_op("repeat_blocks"), {per_block},
                       {{"axis", std::int64_t{1}}, {"block_size", block_size}, {"size", Dim(depth)}});
    };
    const auto layer = [&, bytes = pack_4bit(levels)](const Tensor& v) {
      return linear(v, apply_one(
                           find_op("dequantize"),
                           {unpack_4bit(bytes), spread(quantization.scale), spread(quantization.zero_point)},
                           {{"int8_products", true}})) +
             1;
    };
    INFO("round ", round);
    const auto exact = [](const Tensor& v, const Tensor& w) { return linear(v, w) + 1; };
    const Tensor weight = dequantize(levels, quantization);
    check_on_simd(layer, x, in_float64(exact, x, weight), "quantized_matmul", 1e-6, 127.0 * depth);
    // Other rows lose half a step of 1/127 of their blocks' largest values.
    const Tensor any = random.normal(shape);
    check_on_simd(layer, any, in_float64(exact, any, weight), "quantized_matmul", 0.02, 8 * std::sqrt(depth));
  }
}

TEST_CASE("products and convolutions read half-precision weights as they are") {
  using T = const Tensor&;
  Generator random(25);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const auto check = [&](const std::function<Tensor(T, T)>& layer, const Shape& input, const Shape& weights,
                           std::string_view op) {
      INFO(to_string(input), " by ", to_string(dtype), to_string(weights));
      const Tensor x = random.normal(input);
      const Tensor weight = random.normal(weights, 0, 0.1, dtype);
      check_on_simd([&](T v) { return layer(v, cast(weight, DType::float32)); }, x,
                    in_float64(layer, x, weight), op, 1e-5, 3);
    };
    for (const std::int64_t rows : {1, 2, 3, 29}) {
      check([](T x, T w) { return matmul(x, w) + 1; }, {rows, 331}, {331, 101}, "matmul_by_half");
      check([](T x, T w) { return tanh(linear(x, w)); }, {2, rows, 130}, {259, 130}, "matmul_by_half");
    }
    check([](T x, T w) { return conv(x, w, {.pads = {1}}); }, {1, 64, 14, 15}, {59, 64, 3, 3},
          "conv_by_half");
    check([](T x, T w) { return relu(conv(x, w, {.strides = {2}, .pads = {2}})); }, {2, 37, 7, 6},
          {41, 37, 5, 5}, "conv_by_half");
    check([](T x, T w) { return conv(x, w); }, {1, 200, 1, 1}, {170, 200, 1, 1}, "conv_by_half");
  }
}

TEST_CASE("casts between float32 and half floats round as the scalar ones do") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor halves = bit_cast(cast(arange(65536), DType::uint16), dtype);
    const Tensor bits = bit_cast(cast(halves, DType::float32), DType::int32);
    // Each half float, and the floats around the tie above it.
    const int tie = dtype == DType::float16 ? 1 << 12 : 1 << 15;
    const Tensor floats =
        bit_cast(concat({bits, bits + (tie - 1), bits + tie, bits + (tie + 1)}), DType::float32);
    const auto on = [&](const char* backend) {
      const EagerScope scope({.backend = backend});
      return Tensors{cast(halves, DType::float32), cast(floats, dtype)};
    };
    const Tensors expected = on("reference");
    for_each_target([&] { CHECK_SAME(on("simd"), expected); });
  }
}

TEST_CASE("mixed precision trains on the simd kernels") {
  for (const Amp level : {Amp::O1, Amp::O2}) {
    for (const DType dtype : {DType::float16, DType::bfloat16}) {
      const auto loss = [&](const Tensor& w, const Tensor& v, const Tensor& x) {
        const PrecisionScope scope(level, dtype);
        return sum(square(softmax(matmul(flatten(max_pool(relu(conv(x, w)), {2}), 1), v), -1)));
      };
      Generator random(5);
      const Tensors inputs{random.normal({8, 3, 3, 3}) / 5, random.normal({72, 10}) / 8,
                           random.normal({4, 3, 8, 8})};
      const Graph graph = trace(grad(loss, {.positions = {0, 1}}), ports_for(inputs));
      const CompiledGraph model = compile(graph, {.backend = "simd"});
      const Tensors gradients = model.run(inputs);
      for (const Tensor& each : gradients) CHECK_CLOSE(cast(cast(each, dtype), DType::float32), each, 0);
      // Sums in another order may round to a neighbour.
      CHECK_CLOSE(gradients, compile(graph, {.backend = "reference", .optimize = false}).run(inputs),
                  dtype == DType::float16 ? 0x1p-10 : 0x1p-7);
      for (const PlanStep& step : model.plan(inputs).steps)
        CHECK_MESSAGE((step.backend == "simd" || step.op == "copy"), step.description);
    }
  }
}

TEST_CASE("a large quantised weight is never folded, and a table gives only its rows") {
  Generator random(27);
  const Tensor table = random.normal({900, 96});
  const Quantization blocks =
      choose_quantization(table, {.dtype = DType::uint8, .bits = 4, .axis = 1, .block_size = 32});
  const Tensor bytes = pack_4bit(quantize(table, blocks));
  const Tensor ids = values({899, 0, -3, 7}, {2, 2}, DType::int64);
  const auto embed = [&](const Tensor& rows) { return gather(dequantize(unpack_4bit(bytes), blocks), rows); };
  check_every_way(embed, {ids}, {gather(dequantize(quantize(table, blocks), blocks), ids)});
  for (const std::string& backend : backend_names()) {
    const CompiledGraph model = compile(trace(embed, ports_for({ids})), {.backend = backend});
    CHECK_FALSE(contains(model.optimized_text(), "[900, 96]"));
  }
}
