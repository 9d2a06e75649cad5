// Gradients at kinks, ties, zeros and infinities. The values are those of PyTorch 2.13 for the sum of the
// results, and are listed for one input after the other.
#include <cmath>
#include <engine/ops/registry.hpp>

#include "support/gradients.hpp"
#include "support/mindir_writer.hpp"
#include "support/onnx_snippet.hpp"

using onnx_writer::differentiable;
using onnx_writer::Snippet;

namespace {

using T = const Tensor&;

/// PyTorch's result or its gradient is NaN there, so any gradient will do.
constexpr double undefined = not_a_number;

struct Row {
  std::string name;
  Function function;
  std::vector<double> gradients;
};

void check_row(const Row& row, const Tensors& inputs) {
  CAPTURE(row.name);
  const Tensor wanted = values(row.gradients);
  const auto where_defined = Function::variadic([&](const Values& point) {
    Tensors all;
    for (std::int64_t i = 0; i < std::ssize(point); ++i)
      all.push_back(flatten(grad(row.function, {.positions = {i}}).invoke(point).tensor()));
    return where(is_nan(wanted), wanted, concat(all));
  });
  check_every_way(where_defined, inputs, {wanted}, 4e-6);
}

Tensor points() { return values({-inf, -3, -1, 0, 1, 3, inf}); }
Tensor rows() { return values({0, 0, 0, 2, 2, 1, 0, 3, 4, -inf, 1, 1}, {4, 3}); }

Tensor uneven(T x) { return x * values({1, 2, 4}); }

Function scattering(Scatter combine) {
  return [combine](T x) {
    return scatter_elements(slice(x, 1, 0, 1), zeros({4, 2}, DType::int64), slice(x, 1, 1), 1, combine);
  };
}

Function imported_reduction(const std::string& op) {
  Snippet model({rows()});
  return differentiable(model.load({model.op(op, {"x0", model.constant(values({1}, DType::int64))})}));
}

}  // namespace

TEST_CASE("the gradients of functions of one number at special points are PyTorch's") {
  using Unary = Tensor (*)(const Located<Tensor>&);
  for (const Row& row : std::vector<Row>{
           {"neg", neg, {-1, -1, -1, -1, -1, -1, -1}},
           {"abs", Unary{abs}, {-1, -1, -1, 0, 1, 1, 1}},
           {"sign", sign, {0, 0, 0, 0, 0, 0, 0}},
           {"floor", Unary{floor}, {0, 0, 0, 0, 0, 0, 0}},
           {"ceil", Unary{ceil}, {0, 0, 0, 0, 0, 0, 0}},
           {"round", Unary{round}, {0, 0, 0, 0, 0, 0, 0}},
           {"sqrt", Unary{sqrt}, {undefined, undefined, undefined, inf, 0.5, 0.2886751, 0}},
           {"exp", Unary{exp}, {0, 0.04978707, 0.3678794, 1, 2.718282, 20.08554, inf}},
           {"log", Unary{log}, {undefined, undefined, undefined, inf, 1, 0.3333333, 0}},
           {"sin", Unary{sin}, {undefined, -0.9899925, 0.5403023, 1, 0.5403023, -0.9899925, undefined}},
           {"cos", Unary{cos}, {undefined, 0.14112, 0.841471, 0, -0.841471, -0.14112, undefined}},
           {"erf", Unary{erf}, {0, 0.0001392531, 0.4151075, 1.128379, 0.4151075, 0.0001392531, 0}},
           {"tan", Unary{tan}, {undefined, 1.02032, 3.425519, 1, 3.425519, 1.02032, undefined}},
           {"asin", Unary{asin}, {undefined, undefined, inf, 1, inf, undefined, undefined}},
           {"acos", Unary{acos}, {undefined, undefined, -inf, -1, -inf, undefined, undefined}},
           {"atan", Unary{atan}, {0, 0.1, 0.5, 1, 0.5, 0.1, 0}},
           {"sinh", Unary{sinh}, {inf, 10.06766, 1.543081, 1, 1.543081, 10.06766, inf}},
           {"cosh", Unary{cosh}, {-inf, -10.01787, -1.175201, 0, 1.175201, 10.01787, inf}},
           {"asinh", Unary{asinh}, {0, 0.3162278, 0.7071068, 1, 0.7071068, 0.3162278, 0}},
           {"acosh", Unary{acosh}, {undefined, undefined, undefined, undefined, inf, 0.3535534, 0}},
           {"atanh", Unary{atanh}, {undefined, undefined, inf, 1, inf, undefined, undefined}},
           {"expm1", Unary{expm1}, {0, 0.04978707, 0.3678794, 1, 2.718282, 20.08554, inf}},
           {"log1p", Unary{log1p}, {undefined, undefined, inf, 1, 0.5, 0.25, 0}},
           {"square", square, {-inf, -6, -2, 0, 2, 6, inf}},
           {"relu", relu, {0, 0, 0, 0, 1, 1, 1}},
           {"relu6", relu6, {0, 0, 0, 0, 1, 1, 0}},
           {"sigmoid", sigmoid, {0, 0.04517666, 0.1966119, 0.25, 0.1966119, 0.04517666, 0}},
           {"tanh", Unary{tanh}, {0, 0.009866037, 0.4199743, 1, 0.4199743, 0.009866037, 0}},
           {"silu", silu, {undefined, -0.08810411, 0.07232949, 0.5, 0.9276705, 1.088104, undefined}},
           {"softplus", softplus, {0, 0.04742587, 0.2689414, 0.5, 0.7310586, 0.9525741, 1}},
           {"gelu", gelu, {undefined, -0.01194565, -0.08331547, 0.5, 1.083315, 1.011946, undefined}},
           {"gelu_tanh",
            gelu_tanh,
            {undefined, -0.01158417, -0.08296408, 0.5, 1.082964, 1.011584, undefined}},
           {"leaky_relu", [](T x) { return leaky_relu(x, 0.25); }, {0.25, 0.25, 0.25, 0.25, 1, 1, 1}},
           {"elu", [](T x) { return elu(x, 2); }, {0, 0.09957414, 0.7357589, 2, 1, 1, 1}},
           {"clamp", [](T x) { return clamp(x, -1, 1); }, {0, 0, 1, 1, 1, 0, 0}},
           {"pow 0", [](T x) { return pow(x, 0); }, {0, 0, 0, 0, 0, 0, 0}},
           {"pow 0.5",
            [](T x) { return pow(x, 0.5); },
            {undefined, undefined, undefined, inf, 0.5, 0.2886751, 0}},
           {"pow 1", [](T x) { return pow(x, 1); }, {1, 1, 1, 1, 1, 1, 1}},
           {"pow 2", [](T x) { return pow(x, 2); }, {-inf, -6, -2, 0, 2, 6, inf}},
           {"pow -1", [](T x) { return pow(x, -1); }, {0, -0.1111111, -1, -inf, -1, -0.1111111, 0}},
       })
    check_row(row, {points()});
}

TEST_CASE("the gradients of imported activations at special points are PyTorch's") {
  struct Activation {
    std::string onnx;
    onnx_writer::Texts attributes;
    std::string mindir;
    std::vector<double> gradients;
  };
  for (const Activation& row : std::vector<Activation>{
           {"Celu", {}, "CeLU", {0, 0.04978707, 0.3678794, 1, 1, 1, 1}},
           {"Celu", {Snippet::real("alpha", 2)}, "", {0, 0.2231302, 0.6065307, 1, 1, 1, 1}},
           {"Elu", {}, "Elu", {0, 0.04978707, 0.3678794, 1, 1, 1, 1}},
           {"Selu", {}, "SeLU", {0, 0.08753061, 0.6467686, 1.758099, 1.050701, 1.050701, 1.050701}},
           {"HardSigmoid",
            {Snippet::real("alpha", 1.0F / 6)},
            "HSigmoid",
            {0, 0, 0.1666667, 0.1666667, 0.1666667, 0, 0}},
           {"HardSwish", {}, "HSwish", {undefined, 0, 0.1666667, 0.5, 0.8333333, 1, 1}},
           {"Mish", {}, "Mish", {undefined, -0.09339311, 0.05921676, 0.6, 1.049036, 1.021107, undefined}},
           {"Softsign", {}, "Softsign", {undefined, 0.0625, 0.25, 1, 0.25, 0.0625, undefined}},
           {"Softplus", {}, "SoftplusExt", {0, 0.04742587, 0.2689414, 0.5, 0.7310586, 0.9525741, 1}},
           {"Swish", {}, "SiLU", {undefined, -0.08810411, 0.07232949, 0.5, 0.9276705, 1.088104, undefined}},
           {"Gelu", {}, "GeluExt", {undefined, -0.01194565, -0.08331547, 0.5, 1.083315, 1.011946, undefined}},
           {"Relu", {}, "ReLU", {0, 0, 0, 0, 1, 1, 1}},
           {"LeakyRelu", {}, "", {0.01, 0.01, 0.01, 0.01, 1, 1, 1}},
           {"ThresholdedRelu", {}, "", {0, 0, 0, 0, 0, 1, 1}},
           {"Shrink", {Snippet::real("lambd", 1)}, "", {1, 1, 0, 0, 0, 1, 1}},
           {"Shrink", {Snippet::real("lambd", 1), Snippet::real("bias", 1)}, "", {1, 1, 0, 0, 0, 1, 1}},
           {"Reciprocal", {}, "Reciprocal", {0, -0.1111111, -1, -inf, -1, -0.1111111, 0}},
       }) {
    Snippet onnx({points()});
    check_row(
        {row.onnx, differentiable(onnx.load({onnx.op(row.onnx, {"x0"}, row.attributes)})), row.gradients},
        {points()});
    if (row.mindir.empty()) continue;
    mindir_writer::Model mindir({{"x", mindir_writer::tensor_header(DType::float32, {7})}});
    mindir.output(mindir.op(row.mindir, {"x"}));
    check_row({row.mindir, differentiable(mindir.load()), row.gradients}, {points()});
  }
}

TEST_CASE("the gradients of functions of two numbers at special points are PyTorch's") {
  using Binary = Tensor (*)(const Located<TensorLike>&, const TensorLike&);
  const Tensors pairs{values({0, 0, 0, 0, 2, -2, 2, inf, 1, -inf}),
                      values({0, 1, 2, -1, 0, 2, 2, 1, inf, 1})};
  for (const Row& row : std::vector<Row>{
           {"mul", mul, {0, 1, 2, -1, 0, 2, 2, 1, inf, 1, 0, 0, 0, 0, 2, -2, 2, inf, 1, -inf}},
           {"div", Binary{div}, {undefined, 1, 0.5, -1, inf,  0.5, 0.5,  1,    0, 1,
                                 undefined, 0, 0,   0,  -inf, 0.5, -0.5, -inf, 0, inf}},
           {"pow", Binary{pow}, {0, 1, 0, -inf, 0,         -4,        4,        1,   inf, 1,
                                 0, 0, 0, -inf, 0.6931472, undefined, 2.772589, inf, 0,   undefined}},
           {"maximum", maximum, {0.5, 0, 0, 1, 1, 0, 0.5, 1, 0, 0, 0.5, 1, 1, 0, 0, 1, 0.5, 0, 1, 1}},
           {"minimum", minimum, {0.5, 1, 1, 0, 0, 1, 0.5, 0, 1, 1, 0.5, 0, 0, 1, 1, 0, 0.5, 1, 0, 0}},
           {"fmod", Binary{fmod}, {undefined, 1, 1, 1, undefined, 1, 1,  undefined, 1, undefined,
                                   undefined, 0, 0, 0, undefined, 1, -1, undefined, 0, undefined}},
           {"mod", mod, {undefined, 1, 1, 1, undefined, 1, 1,  undefined, 1, undefined,
                         undefined, 0, 0, 0, undefined, 1, -1, undefined, 0, undefined}},
           {"atan2",
            [](T y, T x) {
              return apply_one(find_op("atan2"), {y, x});
            },
            {0, 1, 0.5, -1, 0,    0.25, 0.25,  0,         undefined, 0,
             0, 0, 0,   0,  -0.5, 0.25, -0.25, undefined, 0,         undefined}},
           {"leaky_relu",
            [](T x, T slope) { return leaky_relu(x, slope); },
            {0, 1, 2, -1, 1, 2, 1, 1, 1, 1, 0, 0, 0, 0, 0, -2, 0, 0, 0, -inf}},
       })
    check_row(row, pairs);
}

TEST_CASE("the gradients of rows with ties, zeros and minus infinity are PyTorch's") {
  for (const Row& row : std::vector<Row>{
           {"amax",
            [](T x) { return amax(x, {1}); },
            {0.3333333, 0.3333333, 0.3333333, 0.5, 0.5, 0, 0, 0, 1, 0, 0.5, 0.5}},
           {"amin",
            [](T x) { return amin(x, {1}); },
            {0.3333333, 0.3333333, 0.3333333, 0, 0, 1, 1, 0, 0, 1, 0, 0}},
           {"prod", [](T x) { return prod(x, {1}); }, {0, 0, 0, 2, 2, 4, 12, 0, 0, undefined, -inf, -inf}},
           {"cumprod",
            [](T x) { return cumprod(x, 1); },
            {1, 0, 0, 5, 4, 4, 16, 0, 0, undefined, -inf, -inf}},
           {"logcumsumexp",
            [](T x) { return logcumsumexp(x, 1); },
            {1.833333, 0.8333333, 0.3333333, 1.922319, 0.9223188, 0.1553624, 1.060639, 1.217962, 0.7213992,
             undefined, 1.5, 0.5}},
           {"softmax",
            [](T x) { return uneven(softmax(x)); },
            {-0.4444444, -0.1111111, 0.5555556, -0.3751906, 0.04712824, 0.3280623, -0.03210184, -0.3793947,
             0.4114966, 0, -0.5, 0.5}},
           {"log_softmax",
            [](T x) { return uneven(log_softmax(x)); },
            {-1.333333, -0.3333333, 1.666667, -1.956232, -0.9562316, 2.912463, 0.9075098, 0.1422845,
             -1.049794, 1, -1.5, 0.5}},
           {"layer_norm",
            [](T x) { return uneven(layer_norm(x, ones({3}), zeros({3}), -1, 0.25)); },
            {-2.666667, -0.6666667, 3.333333, -1.369613, 0.08560081, 1.284012, 0.03995982, -0.4145832,
             0.3746234, undefined, undefined, undefined}},
           {"max_pool",
            [](T x) { return max_pool(unsqueeze(x, {0}), {3}); },
            {1, 0, 0, 1, 0, 0, 0, 0, 1, 0, 1, 0}},
           {"top_k", [](T x) { return uneven(top_k(x, 3).values); }, {1, 2, 4, 1, 2, 4, 4, 2, 1, 4, 1, 2}},
           {"scatter maximum",
            scattering(Scatter::maximum),
            {0.3333333, 0.3333333, 0.3333333, 0.5, 0.5, 0, 0, 0, 1, 0, 0.5, 0.5}},
           {"scatter product",
            scattering(Scatter::multiply),
            {0, 0, 0, 2, 2, 4, 12, 0, 0, undefined, -inf, -inf}},
           {"ReduceL1", imported_reduction("ReduceL1"), {0, 0, 0, 1, 1, 1, 0, 1, 1, -1, 1, 1}},
           {"ReduceL2",
            imported_reduction("ReduceL2"),
            {0, 0, 0, 0.6666667, 0.6666667, 0.3333333, 0, 0.6, 0.8, undefined, 0, 0}},
           {"ReduceLogSumExp",
            imported_reduction("ReduceLogSumExp"),
            {0.3333333, 0.3333333, 0.3333333, 0.4223188, 0.4223188, 0.1553624, 0.01321289, 0.2653879,
             0.7213992, 0, 0.5, 0.5}},
       })
    check_row(row, {rows()});
}

TEST_CASE("cumprod has two derivatives among any number of zeros") {
  const Tensor x = values({2, 0, 3, -1, 0, 2, 0, 3, 0, 0, 0, 2, 3, -2, 0, 0}, {4, 4}, DType::float64);
  for (const int axis : {0, 1}) check_derivatives([axis](T v) { return cumprod(v, axis); }, {x});
}

TEST_CASE("relu6 passes its gradient at 6, as MindSpore's does and PyTorch's does not") {
  check_row({"relu6", relu6, {1}}, {values({6})});
}
