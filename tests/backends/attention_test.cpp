// Attention with grouped heads, a cache and a window, against loops in double.
#include <cmath>

#include <numbers>

#include "support/random_integers.hpp"
#include "support/targets.hpp"

namespace {

/// For [1, heads, length, depth].
Tensor attention_by_loops(const Tensor& query, const Tensor& key, const Tensor& value,
                          const AttentionOptions& options) {
  const std::vector<double> q = query.to_vector<double>();
  const std::vector<double> k = key.to_vector<double>();
  const std::vector<double> v = value.to_vector<double>();
  const std::int64_t heads = query.dim(1).value();
  const std::int64_t queries = query.dim(2).value();
  const std::int64_t keys = key.dim(2).value();
  const std::int64_t depth = query.dim(3).value();
  std::vector<double> y(q.size());
  for (std::int64_t row = 0; row < heads * queries; ++row) {
    const std::int64_t first = row / queries / (heads / key.dim(1).value()) * keys;
    const std::int64_t own = row % queries + (options.cached ? keys - queries : 0);
    double total = 0;
    for (std::int64_t j = options.window > 0 ? std::max<std::int64_t>(own + 1 - options.window, 0) : 0;
         j <= own && j < keys; ++j) {
      double score = 0;
      for (std::int64_t i = 0; i < depth; ++i) score += q[row * depth + i] * k[(first + j) * depth + i];
      const double weight = std::exp(score / std::sqrt(depth));
      total += weight;
      for (std::int64_t i = 0; i < depth; ++i) y[row * depth + i] += weight * v[(first + j) * depth + i];
    }
    for (std::int64_t i = 0; total > 0 && i < depth; ++i) y[row * depth + i] /= total;
  }
  return values(y, query.shape());
}

}  // namespace

TEST_CASE("seeded attention with grouped heads, a cache and a window") {
  Generator random(31);
  const auto between = integers_from(random);
  for (int round = 0; round < 36; ++round) {
    const std::int64_t groups = between(1, 3);
    const std::int64_t depth = std::array{16, 32, 5, 80}[round % 4];
    const std::int64_t queries = round % 3 == 0 ? between(20, 130) : between(1, round % 3 == 1 ? 1 : 4);
    const std::int64_t keys = between(1, round % 3 == 0 ? 300 : 900);
    const DType dtype = std::array{DType::float32, DType::float16, DType::float16, DType::bfloat16,
                                   DType::float32}[round % 5];
    const Tensors inputs{random.normal({1, groups * between(1, round % 3 == 0 ? 2 : 9), queries, depth}),
                         random.normal({1, groups, keys, depth}, 0, 1, dtype),
                         random.normal({1, groups, keys, depth}, 0, 1, dtype)};
    const AttentionOptions options{
        .causal = true, .cached = round % 7 != 0, .window = round % 2 == 0 ? between(1, 400) : 0};
    INFO("round ", round, ": ", to_string(inputs[0].type()), " on ", to_string(inputs[1].type()), ", window ",
         options.window);
    const Tensor expected = attention_by_loops(inputs[0], inputs[1], inputs[2], options);
    const Graph graph =
        trace([&](const Tensor& q, const Tensor& k, const Tensor& v) { return attention(q, k, v, options); },
              ports_for(inputs));
    CHECK_CLOSE(compile(graph, {.backend = "reference"}).run(inputs)[0], expected, 3e-6);
    for_each_target([&] {
      const CompiledGraph model = compile(graph, {.threads = 1 + round % 5, .backend = "simd"});
      CHECK(model.plan(inputs).steps.size() == 1);
      CHECK_CLOSE(model.run(inputs)[0], expected, 3e-6);
    });
  }
}

TEST_CASE("attention refuses options that could have no effect") {
  const Tensor x = ones({1, 4, 2, 8});
  CHECK_FAILS(ValueError, "need `causal`", attention(x, x, x, {.window = 3}));
  CHECK_FAILS(ValueError, "need `causal`", attention(x, x, x, {.cached = true}));
  CHECK_FAILS(ValueError, "3 heads of keys do not divide 4",
              attention(x, ones({1, 3, 2, 8}), ones({1, 3, 2, 8})));
}

TEST_CASE("keys that an exporter repeats and widens are read as they are") {
  Generator random(33);
  const Tensors inputs{random.normal({1, 6, 2, 16}), random.normal({1, 2, 40, 16}, 0, 1, DType::float16),
                       random.normal({1, 2, 40, 16}, 0, 1, DType::float16)};
  bool folds_batch = false;  // around the keys' transpose, as PyTorch's exporter does
  const auto spelled_out = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
    const auto repeated = [](const Tensor& x) {
      return reshape(broadcast_to(unsqueeze(cast(x, DType::float32), {2}), {1, 2, 3, 40, 16}),
                     {1, 6, 40, 16});
    };
    const Tensor is_seen = arange(40) <= unsqueeze(arange(2), {1}) + 38;
    const Tensor columns = folds_batch
                               ? reshape(swap_axes(reshape(repeated(k), {6, 40, 16}), 1, 2), {1, 6, 16, 40})
                               : swap_axes(repeated(k), 2, 3);
    return matmul(softmax(where(is_seen, matmul(q, columns) * 0.25, -inf)), repeated(v));
  };
  for (const bool folds : {false, true}) {
    folds_batch = folds;
    const CompiledGraph model = compile(trace(spelled_out, ports_for(inputs)), {.backend = "simd"});
    CHECK(model.plan(inputs).steps.size() == 1);
    CHECK_CLOSE(model.run(inputs)[0],
                attention_by_loops(inputs[0], inputs[1], inputs[2], {.causal = true, .cached = true}), 3e-6);
  }
}

TEST_CASE("rotary embedding turns each pair by its position times its frequency") {
  const Tensor x = values({1, 2, 3, 4, 5}, {1, 5});
  const Tensor position = Tensor::from({3});
  const auto turned = [](double a, double b, double angle) {
    return std::pair(a * std::cos(angle) - b * std::sin(angle), a * std::sin(angle) + b * std::cos(angle));
  };
  const auto [a, b] = turned(1, 3, 3);
  const auto [c, d] = turned(2, 4, 0.3);
  CHECK_CLOSE(RotaryEmbedding(position, 4, {.base = 100})(x), values({a, c, b, d, 5}, {1, 5}));
  const auto [e, f] = turned(1, 2, 1.5);
  const auto [g, h] = turned(3, 4, 0.15);
  CHECK_CLOSE(
      RotaryEmbedding(position, 4,
                      {.base = 100, .interleaved = true, .scaling = RotaryScaling::linear, .factor = 2})(x),
      values({e, f, g, h, 5}, {1, 5}));
  CHECK_FAILS(ValueError, "even width", rotary_frequencies(3));
}

TEST_CASE("the rotary scalings leave fast pairs alone and slow the others") {
  const auto divisors = [](RotaryScaling scaling, std::int64_t length) {
    const auto of = [](const RotaryOptions& options) {
      return Tensor::from(rotary_frequencies(8, options), {4});
    };
    return of({}) / of({.scaling = scaling, .factor = 8, .original_length = length});
  };
  // The frequencies are 1, 0.1, 0.01 and 0.001. In 1000 positions the third turns 1.59 times, of 1 to 4.
  const double smooth = (10 / (2 * std::numbers::pi) - 1) / 3;
  CHECK_CLOSE(divisors(RotaryScaling::llama3, 1000), values({1, 1, 1 / ((1 - smooth) / 8 + smooth), 8}));
  // 32 turns fall on pair 0.7 and one on pair 2.2, so the ramp goes from pair 0 to pair 3.
  CHECK_CLOSE(divisors(RotaryScaling::yarn, 1000),
              values({1, 1 / (2. / 3 + 1. / 24), 1 / (1. / 3 + 2. / 24), 8}));
  const RotaryEmbedding yarn(Tensor::from({0}), 2,
                             {.scaling = RotaryScaling::yarn, .factor = 8, .original_length = 1000});
  CHECK_CLOSE(yarn(ones({1, 2})), full({1, 2}, 1 + 0.1 * std::log(8)));
}
