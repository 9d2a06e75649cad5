// What kernels with several outputs, aliases and strided outputs make possible. Each case checks the plan,
// and the results against eager reference kernels.
#include <random>

#include "support/testing.hpp"

namespace {

using T = const Tensor&;

Tensor noise(const Shape& shape, std::uint64_t seed = 1) { return Generator(seed).normal(shape); }

/// The kernels that read or write at least `bytes` in every run.
std::vector<PlanStep> kernels_over(double bytes, const CompiledGraph& graph, const Tensors& inputs) {
  std::vector<PlanStep> steps = graph.plan(inputs).steps;
  std::erase_if(steps, [&](const PlanStep& step) { return step.bytes < bytes || step.depth > 0; });
  return steps;
}

/// Also checks the results.
std::vector<PlanStep> checked_plan(const Function& function, const Tensors& inputs) {
  const EagerScope scope({.backend = "reference"});
  check_every_way(function, inputs, call_eagerly(function, inputs), 2e-5);
  return compile(trace(function, ports_for(inputs)), {.backend = "simd"}).plan(inputs).steps;
}

std::int64_t count_of(std::string_view op, const std::vector<PlanStep>& steps) {
  return std::ranges::count(steps, op, &PlanStep::op);
}

/// An optimizer that the library does not know.
class Lion : public optim::Optimizer {
 public:
  explicit Lion(const Parameters& parameters)
      : Optimizer(parameters, 0.01, {}), moments_(add_state("moment")) {}

 private:
  Tensor update(const Update& at) override {
    const Parameter& moment = moments_[at.index];
    const Tensor direction = sign(0.9 * moment + 0.1 * at.gradient);
    assign(moment, 0.99 * moment + 0.01 * at.gradient);
    return at.weight - at.rate * direction;
  }

  Parameters moments_;
};

}  // namespace

TEST_CASE("every optimizer updates a weight and its state in one kernel") {
  using Make = std::function<Held<optim::Optimizer>(const Parameters&)>;
  const std::map<std::string, Make> optimizers{
      {"SGD",
       [](const Parameters& all) { return optim::SGD(all, 0.1, {.momentum = 0.9, .weight_decay = 0.1}); }},
      {"Momentum",
       [](const Parameters& all) { return optim::Momentum(all, 0.1, 0.9, {.use_nesterov = true}); }},
      {"Adam", [](const Parameters& all) { return optim::Adam(all, 0.1, {.weight_decay = 0.1}); }},
      {"AdamWeightDecay",
       [](const Parameters& all) { return optim::AdamWeightDecay(all, 0.1, {.weight_decay = 0.1}); }},
      {"AdamW", [](const Parameters& all) { return optim::AdamW(all, 0.1); }},
      {"Lion", [](const Parameters& all) { return Lion(all); }}};
  for (const auto& named : optimizers) {
    CAPTURE(named.first);
    const Shape shape{37, 300};
    const Parameter eager_weight(noise(shape), "w");
    const Parameter weight(noise(shape), "w");
    const Held<optim::Optimizer> eager = named.second({eager_weight});
    const Held<optim::Optimizer> compiled = named.second({weight});
    for (int step = 0; step < 3; ++step) {
      const Tensors gradients{noise(shape, 2 + step)};
      const EagerScope scope({.backend = "reference"});
      (*eager)(gradients);
      compiled->compile_and_run(gradients);
    }
    CHECK_CLOSE(weight, eager_weight, 1e-5);
    const Parameters state = compiled->get_parameters();
    for (std::size_t i = 0; i < state.size(); ++i) CHECK_CLOSE(state[i], eager->get_parameters()[i], 1e-5);

    const Tensors gradients{noise(shape)};
    const CompiledGraph graph = compiled->compile(gradients);
    CHECK(kernels_over(37 * 300 * 4, graph, gradients).size() == 1);
    CHECK(graph.plan(gradients).arena_bytes < 37 * 300 * 4);
  }
}

TEST_CASE("updates that read each other's old values are still right when merged") {
  const Parameter a(noise({999}, 1), "a");
  const Parameter b(noise({999}, 2), "b");
  const Tensor x = noise({999}, 3);
  const Tensors expected{b * x + a, a - b, (b * x + a) * 2};
  const auto exchange = compile([&](T factor) {
    const Tensor next_a = b * factor + a;
    const Tensor next_b = a - b;
    assign(a, next_a);
    assign(b, next_b);
    return a * 2;
  });
  const Tensor result = exchange(x);
  CHECK_CLOSE(Tensors{a, b, result}, expected);
}

TEST_CASE("a residual sum and its layer norm are one kernel, which also gives the sum") {
  for (const std::int64_t width : {1, 19, 384}) {
    const Tensors inputs{noise({3, 5, width}, 1), noise({3, 5, width}, 2), noise({width}, 3),
                         noise({width}, 4)};
    const auto post_norm = [](T x, T residual, T gamma, T beta) {
      return layer_norm(x + residual, gamma, beta);
    };
    const auto pre_norm = [](T x, T residual, T gamma, T beta) {
      const Tensor sum = x + residual;
      return std::pair(layer_norm(sum, gamma, beta), sum);
    };
    CHECK(checked_plan(post_norm, inputs).size() == 1);
    CHECK(checked_plan(pre_norm, inputs).size() == 1);
  }
}

TEST_CASE("a batch norm, its statistics and its activation are one kernel") {
  const auto normalized = [](T x, T gamma, T beta) {
    const auto [mean, variance] = channel_moments(x);
    return std::tuple(relu(batch_norm(x, gamma, beta, mean, variance)), mean, variance);
  };
  for (const Shape& shape : {Shape{4, 19, 5, 7}, Shape{9, 19}, Shape{2, 19, 33}, Shape{3, 19, 1, 1}}) {
    CAPTURE(to_string(shape));
    const std::vector<PlanStep> steps =
        checked_plan(normalized, {noise(shape) + 3, noise({19}, 2), noise({19}, 3)});
    CHECK(std::ssize(steps) - count_of("copy", steps) == 1);  // the host's tensors are not channels-last
  }
  checked_plan(normalized, {noise({0, 19, 2}), noise({19}, 2), noise({19}, 3)});
}

TEST_CASE("producers write straight into a concatenation") {
  const Tensor narrow = noise({8, 16, 1, 1}, 2) / 4;
  const Tensor wide = noise({40, 16, 3, 3}, 3) / 12;
  const auto inception = [&](T image) {
    const Tensor x = relu(conv(image, noise({16, 3, 1, 1})));
    const Tensor joined = concat({relu(conv(x, narrow)), relu(conv(x, wide, {.pads = {1}})),
                                  max_pool(x, {3}, {.strides = {1}, .pads = {1}})},
                                 1);
    return mean(conv(joined, noise({21, 64, 1, 1}, 4)), {2, 3});
  };
  for (const std::int64_t batch : {1, 2}) {
    const std::vector<PlanStep> steps = checked_plan(inception, {noise({batch, 3, 14, 15})});
    CHECK(count_of("concat", steps) + count_of("copy", steps) <= 1);  // of the image
  }

  const Tensor weight = noise({24, 24}, 5) / 5;
  for (const std::int64_t axis : {0, 1}) {
    const auto heads = [&](T x) { return softmax(concat({tanh(matmul(x, weight)), exp(x), x * x}, axis)); };
    CHECK(checked_plan(heads, {noise({7, 24})}).size() == 4);
  }
}

TEST_CASE("a concatenation stays right when its parts are repeated, read again, nested or inputs") {
  const auto tangle = [](T x, T y) {
    const Tensor a = tanh(x);
    const Tensor b = exp(y);
    const Tensor inner = concat({a, b, a}, 1);
    const Tensor outer = concat({inner, x, sigmoid(y)}, 1);
    return std::tuple(softmax(outer), concat({b, sin(x)}, 0), a + b, inner * 2);
  };
  for (const std::int64_t rows : {0, 1, 6}) checked_plan(tangle, {noise({rows, 5}, 1), noise({rows, 5}, 2)});
}

TEST_CASE("an output's last kernel works in place, unless its input is needed too") {
  const Tensors inputs{noise({500, 64}), values({500}, {1, 1}, DType::int64), noise({1, 64}, 2)};
  const auto arena_bytes = [&](bool gives_both) {
    const auto append = [=](T cache, T place, T row) {
      const Tensor room = pad(cache, {0, 0}, {1, 0});
      const Tensor longer = scatter_nd(room, place, row);
      return Tensors{longer, gives_both ? sum(room + longer, {0}) : sum(longer, {0})};
    };
    checked_plan(append, inputs);
    return compile(trace(append, ports_for(inputs))).plan(inputs).arena_bytes;
  };
  CHECK(arena_bytes(false) < 500 * 64);
  CHECK(arena_bytes(true) > 500 * 64 * 4);
}

TEST_CASE("a concatenation that grows layer by layer is never copied") {
  const auto dense_block = [](T image) {
    Tensors features{conv(image, noise({16, 3, 1, 1}))};
    for (std::int64_t layer = 1; layer < 5; ++layer) {
      const Tensor so_far = relu(concat(features, 1));
      features.push_back(conv(so_far, noise({16, 16 * layer, 3, 3}, layer) / (12 * layer), {.pads = {1}}));
    }
    return conv(concat(features, 1), noise({1, 80, 1, 1}) / 9);
  };
  const std::vector<PlanStep> steps = checked_plan(dense_block, {noise({1, 3, 9, 9})});
  CHECK(count_of("concat", steps) == 0);
  CHECK(count_of("copy", steps) == 1);  // of the image, to channels-last
}

TEST_CASE("seeded networks read slices and parts of concatenations where they lie") {
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const auto network = [seed](T image) {
      std::mt19937 random(seed);
      const auto filters = [&](const Dim& count, const Dim& channels, std::int64_t size) {
        return noise({count, channels, size, size}, random() % 100) / (size * std::sqrt(channels.value()));
      };
      Tensors known{conv(image, filters(32, 3, 1))};
      Tensors grown = known;
      const auto next = [&](T x) -> Tensor {
        const std::int64_t channels = x.dim(1).value();
        switch (channels > 100 ? 0 : random() % 8) {
          case 0: return tanh(conv(x, filters(24, channels, 1)));
          case 1: return conv(x, filters(40, channels, 3), {.pads = {1}});
          case 2: return conv(x, filters(channels, 1, 3), {.pads = {1}, .groups = channels});
          case 3: return max_pool(x, {3}, {.strides = {1}, .pads = {1}});
          case 4: return slice(x, 1, channels > 20 ? 4 : 0);
          case 5: return concat({x, known[random() % known.size()]}, 1);
          case 6: return grown.push_back(x), concat(grown, 1);
          default: return pad(conv(x, filters(17, channels, 2)), {0, 0, 1, 0}, {0, 0, 0, 1});
        }
      };
      for (int step = 0; step < 12; ++step)
        known.push_back(next(known[known.size() - 1 - random() % std::min<std::size_t>(known.size(), 3)]));
      return Tensors{concat({known.back(), known[8]}, 1), sum(known[10], {2, 3})};
    };
    const Tensors image{noise({2, 3, 12, 11}, 5)};
    const Tensors results = compile(trace(network, ports_for(image))).run(image);
    const EagerScope scope({.backend = "reference"});
    CHECK_CLOSE(results, network(image[0]), 1e-4);
  }
}

TEST_CASE("a size that depends on data leaves the rest of the plan as it is") {
  const Tensor filters = noise({16, 3, 3, 3}, 2);
  const Tensor head = noise({4, 16, 1, 1}, 3);
  const auto features = [&](T image) { return relu(conv(image, filters, {.pads = {1}})); };
  const auto scores = [&](T x) { return sigmoid(conv(x, head)); };
  const auto boxes = [&](T x) { return flatten(tanh(conv(x, head * 2)), 0); };
  const auto dense = [&](T image) {
    const Tensor x = features(image);
    return std::pair(scores(x) > 0.5, boxes(x));
  };
  // The boxes are computed after the selection, but do not depend on it.
  const auto selecting = [&](T image) {
    const Tensor x = features(image);
    const Tensor kept = flat_nonzero(scores(x) > 0.5);
    return gather(boxes(x), kept);
  };
  for (const std::uint64_t seed : {1, 2}) {
    const Tensors image{noise({1, 3, 8, 8}, seed)};
    const std::vector<PlanStep> whole = checked_plan(dense, image);
    const std::vector<PlanStep> cut = checked_plan(selecting, image);
    for (const PlanStep& step : whole) {
      if (step.op == "conv") CHECK(std::ranges::count(cut, step.description, &PlanStep::description) > 0);
    }
    CHECK(count_of("conv", cut) == 3);
  }
}

TEST_CASE("seeded programs of updates, concatenations, norms and selections match their eager runs") {
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    const auto program = [seed](const Parameters& variables, T x) {
      std::mt19937 random(seed);
      Tensors known{x, tanh(x)};
      const auto any = [&] {
        return known[known.size() - 1 - random() % std::min<std::size_t>(known.size(), 6)];
      };
      const auto next = [&]() -> Tensor {
        const Tensor a = any();
        const Tensor b = any();
        const Tensor c = any();
        const Parameter& variable = variables[random() % variables.size()];
        switch (random() % 10) {
          case 0: return sin(a * b) + c;
          case 1: return variable * 0.5 + a;
          case 2: return tanh(variable - a);
          case 3:
          case 4: return assign(variable, a), b;
          case 5: return matmul(concat({tanh(a), b, matmul(c, noise({20, 20})) / 5}, 1), noise({60, 20})) / 8;
          case 6: return slice(softmax(concat({a, cos(b)}, 0), 0), 0, 3, 9);
          case 7: return known.push_back(a + b), layer_norm(known.back(), noise({20}), noise({20}, 2), -1, 1);
          case 8: {
            const auto [centre, variance] = channel_moments(a);
            known.push_back(c + centre);
            return relu(batch_norm(a, noise({20}), noise({20}, 2), centre, variance, 1) + b);
          }
          default: return a + sum(gather(flatten(b, 0), flat_nonzero(x > 1))) / 20;
        }
      };
      for (int step = 0; step < 16; ++step) known.push_back(next());
      return Tensors{known.back(), known[known.size() / 2], concat({any(), known[5]}, 1)};
    };
    const auto fresh = [] {
      return Parameters{Parameter(noise({6, 20}, 1)), Parameter(noise({6, 20}, 2)),
                        Parameter(noise({6, 20}, 3))};
    };
    const Parameters expected = fresh();
    const Parameters actual = fresh();
    const Graph graph = trace([&](T x) { return program(actual, x); }, ports_for({noise({6, 20})}));
    verify_each_pass(graph);
    const CompiledGraph compiled = compile(graph);
    for (const std::uint64_t run : {4, 5}) {
      const Tensor x = noise({6, 20}, run);
      const Tensors results = compiled.run({x});
      const EagerScope scope({.backend = "reference"});
      CHECK_CLOSE(results, program(expected, x), 1e-4);
      CHECK_CLOSE(Tensors(actual.begin(), actual.end()), Tensors(expected.begin(), expected.end()), 1e-4);
    }
  }
}
