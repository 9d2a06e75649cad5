// What simd fuses in a training step, against the reference backend without optimisation.
#include "support/gradients.hpp"

namespace {

std::string steps_on_simd(const Graph& graph, const Tensors& inputs) {
  std::string text;
  for (const PlanStep& step : compile(graph, {.backend = "simd"}).plan(inputs).steps)
    text += step.backend + ' ' + step.description + '\n';
  return text;
}

/// Returns the plan.
std::string check_gradient(const Function& function, const Tensors& inputs) {
  const Graph graph = trace(gradient_of(function), ports_for(inputs));
  verify_each_pass(graph);
  const Tensors expected = compile(graph, {.backend = "reference", .optimize = false}).run(inputs);
  for (const int threads : {1, 2})
    CHECK_CLOSE(compile(graph, {.threads = threads, .backend = "simd"}).run(inputs), expected, 2e-5);
  return steps_on_simd(graph, inputs);
}

}  // namespace

TEST_CASE("an embedding's gradient is never whole, and trains as the dense one does") {
  for (const std::int64_t width : {3, 70, 4100}) {
    const Tensors batch{values({5, 0, 5, 19, 5, 7}, {2, 3}, DType::int32),
                        Generator(1).normal({2, 3, width})};
    const auto trained = [&](bool is_compiled) {
      seed_random(1);
      nn::Embedding table(20, width);
      train::TrainOneStepCell step(train::WithLossCell(table, nn::MSELoss()),
                                   optim::AdamW(table.trainable_params(), 0.1, {.eps = 1e-2}), 1,
                                   {.clip_norm = 0.01});
      step.set_compiled(is_compiled);
      for (int i = 0; i < 3; ++i) step(batch[0], batch[1]);
      const Graph graph =
          trace([&](const Tensor& x, const Tensor& y) { return step(x, y); }, ports_for(batch));
      CHECK(contains(steps_on_simd(graph, batch),
                     "simd sparse_gradient(float32[2, 3, " + std::to_string(width) + "], int32[2, 3]), "));
      return table.trainable_params()[0].clone();
    };
    CHECK_CLOSE(trained(true), trained(false), 1e-5);
  }
}

TEST_CASE("the gradient of cross entropy is one pass over the scores") {
  for (const std::int64_t classes : {3, 5000}) {
    const Function loss = [](const Tensor& x, const Tensor& labels) {
      return nn::CrossEntropyLoss({.axis = -1})(x, labels);
    };
    const std::string plan = check_gradient(
        loss, {Generator(1).normal({2, 2, classes}), values({2, -100, 0, 2}, {2, 2}, DType::int64)});
    CHECK(occurrences(plan, "simd sparse_gradient") == 1);
    CHECK(contains(plan, "exp, mul, sub"));
  }
}

TEST_CASE("recurrent layers go back through their steps in one kernel") {
  Generator random(1);
  for (const std::int64_t batch : {3, 26}) {
    for (const std::int64_t gates : {3, 4}) {
      const Function both_ways = [=](const Tensor& x, const Tensor& h, const Tensor& input,
                                     const Tensor& hidden, const Tensor& lengths) {
        Tensors results;
        for (const bool reverse : {false, true}) {
          const RecurrentOptions options{.reverse = reverse, .lengths = lengths};
          const RecurrentWeights weights{input, hidden, {}, hidden[{Slice(), 0}]};
          const auto [y, last, cell] =
              gates == 4 ? lstm(x, h, h * 2, weights, options) : gru(x, h, weights, options);
          results.insert(results.end(), {y, gates == 4 ? last + cell : last});
        }
        return results;
      };
      const std::string plan =
          check_gradient(both_ways, {random.normal({5, batch, 4}), random.normal({batch, 70}),
                                     random.normal({gates * 70, 4}), random.normal({gates * 70, 70}) / 8,
                                     arange(batch) * 5 % 6});
      CHECK(occurrences(plan, gates == 4 ? "simd lstm_gradient" : "simd gru_gradient") == 2);
    }
  }
}

TEST_CASE("attention and norms that are spelled out get fused gradients") {
  const Function block = [](const Tensor& x, const Tensor& angles, const Tensor& frozen) {
    const Tensor normed = x * rsqrt(mean(x * x, {-1}, true) + 1e-5);
    const Tensor turned =
        normed * cos(angles) + concat({-slice(normed, -1, 4), slice(normed, -1, 0, 4)}, -1) * sin(angles);
    const Tensor weights = softmax(matmul(turned, x, {.transpose_b = true}) * 0.5);
    return matmul(weights, x * sigmoid(x)) * stop_gradient(frozen);
  };
  Generator random(1);
  const std::string plan =
      check_gradient(block, {random.normal({8, 8, 5, 8}), random.normal({5, 8}), random.normal({8})});
  for (const char* fused : {"attention_gradient", "rotary", "rms_norm", "silu"}) CHECK(contains(plan, fused));
}

TEST_CASE("a batch norm and its activation are one pass, with the gradient behind the next convolution's") {
  const Function block = [](const Tensor& x, const Tensor& first, const Tensor& gamma, const Tensor& second) {
    const Tensor y = conv(x, first);
    const auto [centre, variance] = channel_moments(y);
    return conv(clamp(batch_norm(y, gamma, gamma * 2, centre, variance), 0, 2), second);
  };
  Generator random(1);
  const std::string plan = check_gradient(block, {random.normal({3, 5, 6, 7}), random.normal({20, 5, 1, 1}),
                                                  random.normal({20}), random.normal({4, 20, 3, 3})});
  CHECK(contains(plan, "float32[20]), clamp"));
  CHECK(contains(plan, "float32[20, 4, 3, 3]), sub, mul, add"));
}

TEST_CASE("the second derivative of a recurrent layer can be saved") {
  const Function layer = [](const Tensor& x, const Tensor& h, const Tensor& weight) {
    return lstm(x, h, h, {weight, weight}).output;
  };
  const Function second = gradient_of(gradient_of(layer, true));
  Generator random(1);
  const Tensors inputs{random.normal({3, 1, 2}), random.normal({1, 2}), random.normal({8, 2})};
  const TemporaryFolder folder;
  save(trace(second, ports_for(inputs)), folder / "second.json");
  CHECK_CLOSE(compile(load(folder / "second.json")).run(inputs), call_eagerly(second, inputs), 1e-5);
}
