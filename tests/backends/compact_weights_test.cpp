// Products with weights that stay in few bits, against float64 products with the weights' values.
#include <cmath>
#include <engine/io/gguf.hpp>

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
  for (int round = 0; round < 40; ++round) {
    const int bits = std::array{4, 5, 6, 8}[round % 4];
    const std::int64_t block_size = bits == 6 ? 16 : round % 3 == 0 ? 128 : 32;
    const std::int64_t blocks = between(1, round % 5 == 0 ? 40 : 9);
    const std::int64_t depth = blocks * block_size;
    const std::int64_t columns = between(1, 70);
    const Shape shape{between(1, round % 5 == 0 ? 2 : 14), depth};
    // Each block has a 127, and so the scale 1. The first rounds have the largest sums there can be.
    const Tensor x =
        round < 8 ? full(shape, round < 4 ? 127 : -127)
                  : where(arange(depth) % 16 == 5, 127, engine::round(random.uniform(shape, -127, 127)));
    const Tensor levels = round < 8 ? full({columns, depth}, round == 7 ? 0 : (1 << bits) - 1, DType::uint8)
                                    : random.uniform({columns, depth}, 0, 1 << bits, DType::uint8);
    // With quarters as scales, float16 holds every offset.
    const Tensor zero_points =
        random.uniform(round % 3 == 1 ? Shape() : Shape{columns, blocks}, 0, 1 << bits, DType::uint8);
    const Quantization quantization{engine::round(random.uniform({columns, blocks}, -4, 4)) / 4,
                                    round % 6 == 2 ? cast(zero_points, DType::float32) / 2 : zero_points,
                                    1,
                                    block_size,
                                    bits,
                                    true};
    const FrozenTensor weight(bits == 4 ? pack_4bit(levels) : levels, quantization);
    const auto layer = [&](const Tensor& v) { return linear(v, weight.values()) + 1; };
    INFO("round ", round);
    const auto exact = [](const Tensor& v, const Tensor& w) { return linear(v, w) + 1; };
    const Tensor values = dequantize(levels, quantization);
    const double spread = 1 << (bits - 1);
    check_on_simd(layer, x, in_float64(exact, x, values), "quantized_matmul", 1e-6,
                  16 * spread * static_cast<double>(depth));
    // Other rows lose half a step of 1/127 of their blocks' largest values.
    const Tensor any = random.normal(shape);
    check_on_simd(layer, any, in_float64(exact, any, values), "quantized_matmul", 0.02,
                  spread * std::sqrt(depth));
    // The gradient of the input takes the blocks the other way round, and rounds nothing.
    const Tensor dy = random.normal({shape[0], columns});
    check_on_simd([&](const Tensor& v) { return matmul(v, weight.values()); }, dy,
                  in_float64([](const Tensor& v, const Tensor& w) { return matmul(v, w); }, dy, values),
                  "quantized_matmul", 2e-6, spread * std::sqrt(columns));
  }
}

TEST_CASE("a quantised weight stays so under a gradient") {
  const FrozenTensor weight = quantize_for_gguf(Generator(1).normal({512, 256}), 4);
  const Tensor x = ones({3, 256});
  const CompiledGraph model =
      compile(trace(value_and_grad([&](const Tensor& v) { return sum(square(linear(v, weight.values()))); }),
                    ports_for({x})));
  CHECK(simd_steps(model, {x}, "quantized_matmul") == 2);
  CHECK_FALSE(contains(model.optimized_text(), "float32[512, 256]"));
}

TEST_CASE("a product across the blocks of a very long weight sums its depth in parts") {
  constexpr std::int64_t depth = 10'601;
  Generator random(27);
  // Small whole numbers, so that every order of summing is exact.
  const auto whole = [&](const Shape& shape) { return engine::round(random.uniform(shape, -3, 3)); };
  const Tensor levels = random.uniform({depth, 224}, 0, 256, DType::uint8);
  const Quantization quantization{abs(whole({depth, 7})) + 1,
                                  random.uniform({depth, 7}, 96, 160, DType::uint8), 1, 32};
  const Tensor bias = whole({224});
  // The rows are multiples of one, which keeps the float64 product small.
  const Tensor factors = whole({200, 1});
  const Tensor row = whole({1, depth});
  const auto product = [](const Tensor& v, const Tensor& w) { return matmul(v, w); };
  check_on_simd([&](const Tensor& v) { return relu(product(v, dequantize(levels, quantization)) + bias); },
                factors * row,
                relu(factors * in_float64(product, row, dequantize(levels, quantization)) + bias),
                "quantized_matmul", 0, 1);
}

TEST_CASE("an embedding that is also a product's weight is read from that product's panels") {
  Generator random(29);
  const Tensor table = random.normal({333, 128});
  const Tensor ids = values({332, 0, -3, 71}, {2, 2}, DType::int64);
  std::vector<FrozenTensor> weights{FrozenTensor(cast(table, DType::float16)),
                                    FrozenTensor(cast(table, DType::bfloat16)), quantize_for_gguf(table, 8),
                                    quantize_for_gguf(table, 4)};
  for (const int bits : {5, 6}) {
    const Shape blocks{333, bits == 5 ? 4 : 8};
    weights.emplace_back(
        random.uniform({333, 128}, 0, 1 << bits, DType::uint8),
        Quantization{engine::round(random.uniform(blocks, 1, 8)) / 8,
                     random.uniform(blocks, 0, 32, DType::uint8), 1, bits == 5 ? 32 : 16, bits, true});
  }
  for (const FrozenTensor& weight : weights) {
    const auto tied = [&](const Tensor& rows) {
      const Tensor x = gather(weight.values(), rows);
      return std::pair(x, linear(x, weight.values()));
    };
    for_each_target([&] {
      const CompiledGraph model = compile(trace(tied, ports_for({ids})), {.backend = "simd"});
      CHECK_FALSE(contains(model.optimized_text(), "gather"));
      CHECK_CLOSE(model.run({ids})[0], gather(weight.values(), ids));
      CHECK_FAILS(IndexError, "333", model.run({ids + 1}));
    });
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
