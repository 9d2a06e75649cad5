// What exporters spell out is recognised, what only resembles it is not, and both keep their results.
#include <numbers>

#include "support/random_integers.hpp"
#include "support/testing.hpp"

namespace {

using T = const Tensor&;

/// Compares with eager execution and the optimiser off, and tells whether the optimised graph has the
/// operator.
bool becomes(const std::string& op, const Function& function, const Tensors& inputs) {
  const EagerScope scope({.backend = "reference"});
  check_every_way(function, inputs, call_eagerly(function, inputs), 1e-5);
  return contains(compile(trace(function, ports_for(inputs))).optimized_text(), "= " + op + "(");
}

Tensor normal(const Shape& shape) {
  static Generator random(1);
  return random.normal(shape);
}

Tensor root_mean_square(T x, std::int64_t axis = -1) { return sqrt(mean(pow(x, 2), {axis}, true) + 1e-3); }

}  // namespace

TEST_CASE("spelled-out activations") {
  const Tensors x{normal({3, 41}) * 3};
  constexpr double root = std::numbers::sqrt2;
  CHECK(becomes(
      "silu", [](T v) { return sigmoid(v) * v; }, x));
  CHECK_FALSE(becomes(
      "silu", [](T v) { return sigmoid(v * 1.702) * v; }, x));

  CHECK(becomes(
      "gelu", [](T v) { return v * (erf(v / root) + 1) * 0.5; }, x));
  CHECK(becomes(
      "gelu", [](T v) { return 0.5 * v * (1 + erf(v * 0.70710678)); }, x));
  CHECK_FALSE(becomes(
      "gelu", [](T v) { return v * (erf(v / 1.41) + 1) * 0.5; }, x));
  CHECK_FALSE(becomes(
      "gelu", [](T v) { return v * (erf(v / root) + 2) * 0.5; }, x));
  CHECK_FALSE(becomes(
      "gelu", [](T v) { return abs(v) * (erf(v / root) + 1) * 0.5; }, x));
  const auto shows_its_gate = [](T v) {
    const Tensor gate = erf(v / root) + 1;
    return std::pair(v * gate * 0.5, gate);
  };
  CHECK_FALSE(becomes("gelu", shows_its_gate, x));

  const auto by_tanh = [](double cubic) {
    return [cubic](T v) { return v * 0.5 * (tanh((v + pow(v, 3) * cubic) * 0.7978845608) + 1); };
  };
  CHECK(becomes("gelu_tanh", by_tanh(0.044715), x));
  CHECK_FALSE(becomes("gelu_tanh", by_tanh(0.045), x));
}

TEST_CASE("spelled-out norms") {
  const Tensors x{normal({2, 21, 21}) + 3};
  const Tensor gamma = normal({21});
  const Tensor column = normal({21, 1});
  const auto standard = [](T v, std::int64_t axis) {
    const Tensor centred = v - mean(v, {axis}, true);
    return centred / root_mean_square(centred);
  };
  CHECK(becomes(
      "layer_norm", [&](T v) { return standard(v, -1) * gamma + gamma; }, x));
  CHECK_FALSE(becomes(
      "mul", [&](T v) { return standard(v, -1) * gamma + gamma; }, x));
  CHECK(becomes(
      "mul", [&](T v) { return (standard(v, -1) + gamma) * gamma; }, x));
  CHECK(becomes(
      "mul", [&](T v) { return standard(v, -1) * column; }, x));
  CHECK_FALSE(becomes(
      "layer_norm", [&](T v) { return standard(v, 1); }, x));

  CHECK(becomes(
      "rms_norm", [&](T v) { return gamma * (v * (1 / root_mean_square(v))); }, x));
  CHECK_FALSE(becomes(
      "rms_norm", [](T v) { return v / root_mean_square(v, 1); }, x));
  CHECK_FALSE(becomes(
      "rms_norm", [](T v) { return (v + 1) / root_mean_square(v); }, x));
}

TEST_CASE("a group norm by reshaping") {
  const auto in_groups = [](std::int64_t batch, std::int64_t groups, double gamma) {
    return [=](T v) {
      const Shape row{v.count() / batch / groups};
      return reshape(layer_norm(reshape(v, {batch, groups, -1}), full(row, gamma), zeros(row)), v.shape());
    };
  };
  const Tensors x{normal({2, 6, 4, 5}) + normal({6, 1, 1}) * 5};
  CHECK(becomes("image_moments", in_groups(2, 3, 1), x));
  CHECK_FALSE(becomes("image_moments", in_groups(2, 4, 1), x));
  CHECK_FALSE(becomes("image_moments", in_groups(1, 3, 1), x));
  CHECK_FALSE(becomes("image_moments", in_groups(2, 3, 2), x));
}

TEST_CASE("spelled-out attention, with a query that sees nothing and one that is NaN") {
  const Tensor hidden = pad(normal({4, 5}), {1, 0}, {0, 0}, -inf);
  const Tensor queries = normal({2, 3, 5, 5}) + values({0, 0, not_a_number, 0, 0}, {5, 1});
  const Tensors inputs{queries, normal({2, 3, 5, 5}), normal({2, 3, 5, 7}), hidden};
  const auto with_weights = [](Tensor (*weigh)(T scores, T mask)) {
    return [weigh](T q, T k, T v, T mask) {
      const Tensor turned = reshape(transpose(reshape(k, {6, 5, 5}), {0, 2, 1}), k.shape());
      return matmul(weigh(matmul(q * 0.7, turned * 0.7), mask), v);
    };
  };
  const auto is_recognised = [&](Tensor (*weigh)(T, T)) {
    return becomes("attention", with_weights(weigh), inputs);
  };
  CHECK(is_recognised([](T scores, T) { return softmax(scores / -3); }));
  CHECK(is_recognised([](T scores, T mask) { return softmax(mask + scores); }));
  CHECK(is_recognised([](T scores, T mask) { return softmax(where(mask > 0, scores, -inf)); }));
  CHECK(is_recognised([](T scores, T mask) {
    const Tensor weights = softmax(scores + mask);
    return where(is_nan(weights), 0, weights);
  }));
  CHECK_FALSE(is_recognised([](T scores, T) { return softmax(scores, -2); }));
  CHECK_FALSE(is_recognised([](T scores, T mask) { return softmax(where(mask > 0, scores, -1)); }));
  CHECK_FALSE(is_recognised([](T scores, T mask) { return softmax((scores + mask) * 2); }));
  CHECK_FALSE(is_recognised([](T scores, T mask) { return softmax(scores + unsqueeze(mask, {0, 1, 2})); }));
  CHECK_FALSE(is_recognised([](T scores, T mask) {
    const Tensor weights = softmax(scores + mask);
    return where(is_nan(weights), 1, weights);
  }));
}

TEST_CASE("a pointwise convolution before a depthwise one") {
  Generator random(2);
  const auto between = integers_from(random);
  for (int trial = 0; trial < 8; ++trial) {
    CAPTURE(trial);
    const std::int64_t channels = between(2, 80);
    const Tensor pointwise = normal({channels, 3, 1, 1}) / 4;
    const Tensor depthwise = normal({channels, 1, between(1, 5), between(2, 5)}) / 4;
    const Tensor bias = normal({channels});
    const ConvOptions options{.bias = bias,
                              .strides = {between(1, 2)},
                              .pads = {between(0, 6)},
                              .dilations = {between(1, 2), 1},
                              .groups = channels};
    const auto block = [&](Tensor (*activation)(const Located<Tensor>&), std::int64_t stride) {
      return [&, activation, stride](T v) {
        return relu6(
            conv(activation(conv(v, pointwise, {.bias = bias, .strides = {stride}})), depthwise, options));
      };
    };
    const Tensors x{normal({between(1, 2), 3, between(18, 24), trial == 0 ? 400 : between(10, 20)})};
    CHECK(becomes("expanded_depthwise", block(trial % 2 == 0 ? relu6 : silu, 1), x));
    if (trial != 1) continue;
    CHECK_FALSE(becomes("expanded_depthwise", block(tanh, 1), x));
    CHECK_FALSE(becomes("expanded_depthwise", block(relu, 2), x));
  }
}

TEST_CASE("a constant index becomes a view, unless it is out of range") {
  const Tensors x{normal({3, 4})};
  CHECK_FALSE(becomes(
      "gather", [](T v) { return gather(v, index_of(-1), 1) * 2; }, x));
  CHECK_FAILS(IndexError, "out of range", compile([](T v) { return gather(v, index_of(4), 1); })(x[0]));
}

TEST_CASE("a spelled-out rotary embedding") {
  const Tensors inputs{normal({2, 3, 5, 8}), normal({5, 8}), normal({5, 8})};
  const auto turned_at = [](std::int64_t cut, double sign) {
    return [=](T x, T cosines, T sines) {
      const Tensor second = slice(x, -1, cut);
      return x * cosines + concat({sign < 0 ? -second : second, slice(x, -1, 0, cut)}, -1) * sines;
    };
  };
  CHECK(becomes("rotary", turned_at(4, -1), inputs));
  CHECK_FALSE(becomes("rotary", turned_at(4, 1), inputs));
  CHECK_FALSE(becomes("rotary", turned_at(3, -1), inputs));
}

TEST_CASE("attention with a bias, and a mask for each of its shifted windows") {
  const auto windowed = [](T q, T k, T v, T bias, T mask) {
    const Tensor scores = reshape(matmul(q, swap_axes(k, -1, -2)) * 0.5 + bias, {2, 3, 2, 5, 5}) + mask;
    return matmul(softmax(reshape(scores, {6, 2, 5, 5})), v);
  };
  const Shape heads{6, 2, 5, 4};
  CHECK(becomes("attention", windowed,
                {normal(heads), normal(heads), normal(heads), normal({2, 5, 5}), normal({3, 1, 5, 5})}));
}
