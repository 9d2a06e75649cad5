// ONNX Runtime's fused operators, and their gradients, against the formulas in its documentation.
#include "support/onnx_snippet.hpp"

using namespace onnx_writer;

namespace {

Tensor noise(const Shape& shape) {
  static Generator random(2);
  return random.normal(shape) / 2;
}

/// The gradient is that of the first input, which the formula alone takes.
void check_formula(const Graph& imported, const Tensors& inputs,
                   const std::function<Tensor(const Tensor&)>& formula) {
  check_results(imported, inputs, {formula(inputs[0])}, 1e-5);
  const Function model = differentiable(imported);
  const auto slopes = [](const std::function<Tensor(const Tensor&)>& f) {
    return grad([=](const Tensor& x) { return sum(sin(f(x))); });
  };
  const auto with_first = [&](const Tensor& x) {
    Tensors all = inputs;
    all[0] = x;
    return call_eagerly(model, all)[0];
  };
  check_every_way(slopes(with_first), {inputs[0]}, call_eagerly(slopes(formula), {inputs[0]}), 1e-4);
}

Tensor as_heads(const Tensor& x, std::int64_t heads) {
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Tensor spelled_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& is_seen) {
  const Tensor scores = matmul(q, transpose(k, {0, 1, 3, 2})) / std::sqrt(q.dim(3).value());
  return flatten(transpose(matmul(softmax(where(is_seen, scores, -1e4)), v), {0, 2, 1, 3}), 2);
}

/// Tables of [positions, depth / 2], for pairs that are half a row apart.
Tensor spelled_rotation(const Tensor& x, const Tensor& cosines, const Tensor& sines) {
  const Tensor a = slice(x, -1, 0, cosines.dim(1));
  const Tensor b = slice(x, -1, cosines.dim(1));
  return concat({a * cosines - b * sines, b * cosines + a * sines}, -1);
}

Tensor standardized(const Tensor& x, const Ints& axes) {
  const Tensor centred = x - mean(x, axes, true);
  return centred / sqrt(mean(square(centred), axes, true) + 0.01);
}

}  // namespace

TEST_CASE("com.microsoft.Attention with each kind of mask") {
  const Tensor weight = noise({6, 24});
  const Tensor bias = noise({24});
  const Tensor is_seen = values({1, 1, 1, 0, 1, 1, 0, 0}, {2, 4}, DType::int32);
  for (const Tensor& mask : {is_seen, values({3, 2}, DType::int32)}) {
    for (const int is_causal : {0, 1}) {
      const Tensors inputs{noise({2, 4, 6}), mask};
      Snippet m(inputs);
      const std::string y =
          m.contrib_op("Attention", {"x0", m.weight("w", weight), m.weight("b", bias), "x1"},
                       {int_attribute("num_heads", 2), int_attribute("unidirectional", is_causal)});
      check_formula(m.load({y}), inputs, [&](const Tensor& x) {
        const Tensors parts = split(as_heads(matmul(x, weight) + bias, 6), 1, {2, 2, 2});
        return spelled_attention(parts[0], parts[1], parts[2],
                                 logical_and(reshape(is_seen, {2, 1, 1, 4}) > 0,
                                             arange(4) * is_causal <= unsqueeze(arange(4), {1})));
      });
    }
  }
}

TEST_CASE("MultiHeadAttention to other keys, with a bias") {
  const Tensors inputs{noise({2, 3, 8}), noise({2, 5, 8}), noise({2, 5, 8}), noise({24})};
  Snippet m(inputs);
  const Tensors biases = split(inputs[3], 0, {8, 8, 8});
  check_formula(
      m.load({m.contrib_op("MultiHeadAttention", {"x0", "x1", "x2", "x3"}, {int_attribute("num_heads", 2)})}),
      inputs, [&](const Tensor& x) {
        return spelled_attention(as_heads(x + biases[0], 2), as_heads(inputs[1] + biases[1], 2),
                                 as_heads(inputs[2] + biases[2], 2), Tensor::scalar(true));
      });
}

TEST_CASE("GroupQueryAttention rotates, and appends to its cache") {
  const Tensor cosines = noise({9, 2});
  const Tensor sines = noise({9, 2});
  const Tensors inputs{noise({1, 2, 16}), noise({1, 2, 8}), noise({1, 2, 8}), noise({1, 2, 3, 4}),
                       noise({1, 2, 3, 4})};
  Snippet m(inputs);
  const Texts results = m.op_in(
      "com.microsoft", 3, "GroupQueryAttention",
      {"x0", "x1", "x2", "x3", "x4", m.constant(values({4}, DType::int32)), m.constant(index_of(5)),
       m.weight("cos", cosines), m.weight("sin", sines)},
      {int_attribute("num_heads", 4), int_attribute("kv_num_heads", 2), int_attribute("do_rotary", 1)});
  const auto turned = [&](const Tensor& x) {
    return spelled_rotation(x, slice(cosines, 0, 3, 5), slice(sines, 0, 3, 5));
  };
  const Tensors cache{concat({inputs[3], turned(as_heads(inputs[1], 2))}, 2),
                      concat({inputs[4], as_heads(inputs[2], 2)}, 2)};
  check_results(m.load({results[1], results[2]}), inputs, cache);
  check_formula(m.load({results[0]}), inputs, [&](const Tensor& x) {
    const Tensor owners = values({0, 0, 1, 1}, DType::int64);
    return spelled_attention(turned(as_heads(x, 4)), gather(cache[0], owners, 1), gather(cache[1], owners, 1),
                             arange(5) <= unsqueeze(arange(2), {1}) + 3);
  });
}

TEST_CASE("com.microsoft.RotaryEmbedding from a first position") {
  const Tensors inputs{noise({1, 2, 3, 6}), values({4}, DType::int64), noise({8, 3}), noise({8, 3})};
  Snippet m(inputs);
  check_formula(m.load({m.contrib_op("RotaryEmbedding", {"x0", "x1", "x2", "x3"})}), inputs,
                [&](const Tensor& x) {
                  return spelled_rotation(x, slice(inputs[2], 0, 4, 7), slice(inputs[3], 0, 4, 7));
                });
}

TEST_CASE("the fused norms") {
  const Tensors inputs{noise({2, 3, 4}), noise({2, 3, 4}), noise({4}), noise({4}), noise({4})};
  const std::string epsilon = float_attribute("epsilon", 0.01);
  Snippet m(inputs);
  check_formula(
      m.load({m.contrib_op("SkipLayerNormalization", {"x0", "x1", "x2", "x3", "x4"}, {epsilon})}), inputs,
      [&](const Tensor& x) { return standardized(x + inputs[1] + inputs[4], {2}) * inputs[2] + inputs[3]; });
  check_formula(m.load({m.contrib_op("SkipSimplifiedLayerNormalization", {"x0", "x1", "x2"}, {epsilon})}),
                inputs, [&](const Tensor& x) {
                  return (x + inputs[1]) / sqrt(mean(square(x + inputs[1]), {2}, true) + 0.01) * inputs[2];
                });

  const Tensors image{noise({2, 3, 3, 4}), inputs[2], inputs[3]};
  Snippet n(image);
  check_formula(
      n.load({n.contrib_op("GroupNorm", {"x0", "x1", "x2"},
                           {epsilon, int_attribute("groups", 2), int_attribute("activation", 1)})}),
      image, [&](const Tensor& x) {
        return silu(reshape(standardized(reshape(x, {2, 9, 2, 2}), {1, 3}), x.shape()) * image[1] + image[2]);
      });
}

TEST_CASE("EmbedLayerNormalization") {
  const Tensors inputs{noise({7, 4}), values({6, 0, 3}, {1, 3}, DType::int32), noise({5, 4}), noise({4}),
                       noise({4})};
  Snippet m(inputs);
  const std::string y = m.contrib_op("EmbedLayerNormalization", {"x1", "", "x0", "x2", "", "x3", "x4"},
                                     {float_attribute("epsilon", 0.01)});
  check_formula(m.load({y}), inputs, [&](const Tensor& words) {
    return standardized(gather(words, inputs[1]) + slice(inputs[2], 0, 0, 3), {2}) * inputs[3] + inputs[4];
  });
}

TEST_CASE("fused products and activations") {
  const Tensors inputs{noise({3, 4}), noise({4, 4}), noise({4})};
  Snippet m(inputs);
  const auto check = [&](const std::string& y, const std::function<Tensor(const Tensor&)>& formula) {
    check_formula(m.load({y}), inputs, formula);
  };
  check(m.contrib_op("BiasGelu", {"x0", "x2"}), [&](const Tensor& x) { return gelu(x + inputs[2]); });
  check(m.contrib_op("FastGelu", {"x0", "x2"}), [&](const Tensor& x) { return gelu_tanh(x + inputs[2]); });
  check(m.contrib_op("QuickGelu", {"x0"}), [](const Tensor& x) { return x * sigmoid(x * 1.702); });
  check(
      m.contrib_op("FusedMatMul", {"x0", "x1"}, {int_attribute("transB", 1), float_attribute("alpha", 0.5)}),
      [&](const Tensor& x) { return matmul(x, transpose(inputs[1])) / 2; });
  check(m.contrib_op("FusedGemm", {"x0", "x1", "x2"},
                     {text_attribute("activation", "LeakyRelu"), float_attribute("activation_alpha", 0.25)}),
        [&](const Tensor& x) { return leaky_relu(matmul(x, inputs[1]) + inputs[2], 0.25); });

  const Tensors image{noise({1, 2, 4, 4}), noise({3, 2, 2, 2}), noise({1, 3, 3, 3})};
  Snippet n(image);
  check_formula(n.load({n.contrib_op("FusedConv", {"x0", "x1", "", "x2"},
                                     {text_attribute("activation", "Clip"),
                                      floats_attribute("activation_params", {-0.5, 0.5})})}),
                image, [&](const Tensor& x) { return clamp(conv(x, image[1]) + image[2], -0.5, 0.5); });
}

TEST_CASE("MoE gives what computing every expert gives") {
  const Tensor first = noise({3, 5, 4});
  const Tensor second = noise({3, 4, 5});
  const Tensors inputs{noise({17, 4}), noise({17, 3})};
  Snippet m(inputs);
  const std::string y =
      m.contrib_op("MoE", {"x0", "x1", m.weight("first", first), "", m.weight("second", second)},
                   {int_attribute("k", 2), text_attribute("activation_type", "silu"),
                    int_attribute("normalize_routing_weights", 1)});
  const Tensor shares = softmax(where(inputs[1] == amin(inputs[1], {1}, true), -inf, inputs[1]));
  check_formula(m.load({y}), inputs, [&](const Tensor& x) {
    const Tensor each = matmul(silu(matmul(x, transpose(first, {0, 2, 1}))), transpose(second, {0, 2, 1}));
    return sum(each * unsqueeze(transpose(shares), {2}), {0});
  });
}

TEST_CASE("the fused layers of diffusion models, with the channels last") {
  const Tensors inputs{noise({1, 3, 3, 4}), noise({4}), noise({1, 3, 3, 4}), noise({5, 2, 2, 4}),
                       noise({4, 4})};
  const Tensor& bias = inputs[1];
  Snippet m(inputs);
  const auto check = [&](const std::string& y, const std::function<Tensor(const Tensor&)>& formula) {
    check_formula(m.load({y}), inputs, formula);
  };
  check(m.contrib_op("BiasAdd", {"x0", "x1", "x2"}), [&](const Tensor& x) { return x + bias + inputs[2]; });
  check(m.contrib_op("BiasSplitGelu", {"x0", "x1"}),
        [&](const Tensor& x) { return slice(x + bias, 3, 0, 2) * gelu(slice(x + bias, 3, 2)); });
  check(m.contrib_op("GemmFastGelu", {"x0", "x4", "x1"}),
        [&](const Tensor& x) { return gelu_tanh(matmul(x, inputs[4]) + bias); });
  check(m.contrib_op("NhwcConv", {"x0", "x3"}), [&](const Tensor& x) {
    return transpose(conv(transpose(x, {0, 3, 1, 2}), transpose(inputs[3], {0, 3, 1, 2})), {0, 2, 3, 1});
  });
  check(m.contrib_op(
            "SkipGroupNorm", {"x0", "x1", "x1", "x2", "x1"},
            {float_attribute("epsilon", 0.01), int_attribute("groups", 2), int_attribute("activation", 0)}),
        [&](const Tensor& x) {
          const Tensor groups = reshape(x + inputs[2] + bias, {1, 9, 2, 2});
          return reshape(standardized(groups, {1, 3}), x.shape()) * bias + bias;
        });
}
