#include "support/testing.hpp"

using T = const Tensor&;

namespace {

/// The optimised graph's text, having checked that it computes what eager reference kernels do.
std::string optimized(const Function& function, const Tensors& inputs) {
  const EagerScope scope({.backend = "reference"});
  check_every_way(function, inputs, call_eagerly(function, inputs), 1e-5);
  return compile(trace(function, ports_for(inputs))).optimized_text();
}

struct ConvNet {
  Tensor convolve(T x) const { return conv(x, weight, {.bias = bias, .pads = {1}}); }
  Tensor normalize(T x) const { return batch_norm(x, gamma, beta, centre, variance); }

  Generator random{2};
  Tensor image = random.normal({2, 3, 5, 4});
  Tensor weight = random.normal({3, 3, 3, 3}, 0, 0.2);
  Tensor bias = random.normal({3});
  Tensor gamma = random.normal({3});
  Tensor beta = random.normal({3});
  Tensor centre = random.normal({3});
  Tensor variance = random.uniform({3}, 0.5, 2);
};

}  // namespace

TEST_CASE("constants fold, equal nodes merge and dead ones go") {
  const std::string text = optimized(
      [](T x) {
        exp(x);
        return softmax(x * 2) + softmax(x * 2) + sqrt(values({4, 9}));
      },
      {values({1, 2})});
  CHECK(occurrences(text, "softmax(") == 1);
  CHECK_FALSE(contains(text, "sqrt"));
  CHECK_FALSE(contains(text, "exp("));
}

TEST_CASE("nodes that only look equal stay apart") {
  optimized(
      [](T x) { return std::tuple(x + 2, x + 3, sum(x, {0}), sum(x, {1}), 1 / (x * 0.0), 1 / (x * -0.0)); },
      {ones({2, 2})});
  const auto in_both_arms = [](T flag, T x) {
    return call(switch_(
               flag, [&] { return exp(x); }, [&] { return -exp(x); })) +
           exp(x);
  };
  for (const double flag : {0, 1}) optimized(in_both_arms, {number(flag), values({1, 2})});
}

TEST_CASE("a constant index leaves no branch, and a large fill is not folded") {
  CHECK_FALSE(contains(optimized(
                           [](T x) {
                             return call(switch_layer(index_of(0) - 1, {neg, relu}), x);
                           },
                           {values({-1, 2})}),
                       "branch"));
  CHECK(contains(optimized([](T x) { return x + arange(100000, DType::float32); }, {number(1)}), "arange"));
}

TEST_CASE("random values are neither folded nor merged") {
  const auto noisy = compile([](T x) { return std::pair(x + random_uniform({4}), x + random_uniform({4})); });
  const auto [a, b] = noisy(zeros({4}));
  CHECK_FALSE(difference(a, b).empty());
  CHECK_FALSE(difference(noisy(zeros({4})).first, a).empty());
}

TEST_CASE("batch norm folds into a convolution with a bias") {
  const auto unit = [](T x) {
    return batch_norm(conv(x, values({1}, {1, 1, 1, 1}), {.bias = values({1})}), values({2}), values({0}),
                      values({0}), values({1}), 0);
  };
  check_every_way(unit, {ones({1, 1, 1, 1})}, {full({1, 1, 1, 1}, 4)});

  const ConvNet net;
  const auto block = [&](T x) { return relu(net.normalize(net.convolve(x)) + x); };
  CHECK_FALSE(contains(optimized(block, {net.image}), "mul("));
  const std::vector<PlanStep> steps = compile(trace(block, ports_for({net.image}))).plan({net.image}).steps;
  CHECK(std::ranges::count(steps, "conv(float32[2, 3, 5, 4], float32[3, 3, 3, 3]), add, add, relu",
                           &PlanStep::description) == 1);
}

TEST_CASE("near misses of the batch norm fold keep their results") {
  const ConvNet net;
  const auto inner_value_is_shared = [&](T x) {
    const Tensor y = net.convolve(x);
    return std::pair(net.normalize(y), y);
  };
  CHECK(occurrences(optimized(inner_value_is_shared, {net.image}), "conv(") == 1);
  optimized([&](T x) { return net.normalize(net.convolve(x)) + net.convolve(x * 2); }, {net.image});
  optimized([&](T x) { return net.normalize(relu(net.convolve(x))); }, {net.image});
  optimized([&](T x) { return net.normalize(conv(x, net.weight, {.pads = {1}}) + net.image); }, {net.image});
  optimized(
      [&](T x) {
        return net.normalize(conv(x, slice(net.weight, 0, 0, 1)) + reshape(net.bias, {3, 1, 1}));
      },
      {net.image});
  optimized([&](T x, T w) { return net.normalize(conv(x, w)); }, {net.image, net.weight});
}

TEST_CASE("two activations after a product both apply") {
  check_every_way([](T x) { return clamp(relu(x), 1); }, {values({-1, 2})}, {values({1, 2})});
  check_every_way(
      [](T x) {
        return clamp(relu(matmul(x, values({1, 0, 0, 1}, {2, 2}))), 1);
      },
      {values({-1, 2}, {1, 2})}, {values({1, 2}, {1, 2})});
  check_every_way(
      [](T x) {
        return relu(matmul(x, values({1, 0, 0, 1}, {2, 2}))) + values({-5, 5});
      },
      {values({-1, 2}, {1, 2})}, {values({-5, 7}, {1, 2})});
}

TEST_CASE("an elementwise chain is one kernel, and ends where a value has another user") {
  const Tensor x = Generator(1).normal({5, 9});
  const auto chain = [](T a) {
    const Tensor t = a * 2 + 1;
    return t * sigmoid(t);
  };
  CHECK(occurrences(optimized(chain, {x}), "fused") == 1);
  CHECK(compile(trace(chain, ports_for({x}))).plan({x}).steps.size() == 1);
  optimized(
      [](T a) {
        const Tensor t = tanh(a + 1);
        return std::tuple(t * 2, t, matmul(t, a, {.transpose_b = true}) + 1);
      },
      {x});
  optimized([](T a) { return exp(mean(a, {0}) * 2) + a; }, {x});
  optimized(
      [](T a) { return matmul(a, a, {.transpose_b = true}) - relu(matmul(a, a * 2, {.transpose_b = true})); },
      {x});
}

TEST_CASE("a chain of 10,000 nodes compiles and runs") {
  const auto function = [](Tensor x) {
    for (int i = 0; i < 5000; ++i) x = 1 - abs(x);
    return x;
  };
  CHECK_SAME(compile(function)(values({0.25, 1})), values({0.25, 1}));
}
