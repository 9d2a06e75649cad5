// What an imported model needs in order to train: its gradients, its phase and its first weights.
#include <cmath>

#include "support/mindir_writer.hpp"
#include "support/onnx_snippet.hpp"

using namespace onnx_writer;

namespace {

constexpr std::int64_t float32_code = 1;
constexpr std::int64_t uint8_code = 2;
constexpr std::int64_t int8_code = 3;

/// Of the sum of the outputs by the first input; also after saving in each format.
void check_gradient(const Graph& imported, const Tensors& inputs, const Tensor& expected) {
  for (const Graph& each : {imported, reloaded(imported, "m.json"), reloaded(imported, "m.onnx")})
    check_every_way(grad(differentiable(each)), inputs, {expected}, 1e-5);
}

std::string axis(Snippet& m, int which) { return m.constant(values({1.0 * which}, DType::int64)); }

/// With steps of 0.5.
struct Quantiser {
  Quantiser(Snippet& model, double zero_point, std::int64_t type)
      : m(model), scale(m.constant(0.5)), zero(m.cast_to(m.constant(zero_point), type)) {}

  std::string in(const std::string& x) const { return m.op("QuantizeLinear", {x, scale, zero}); }
  std::string out(const std::string& q) const { return m.op("DequantizeLinear", {q, scale, zero}); }

  Snippet& m;
  std::string scale;
  std::string zero;
};

Graph normalising_then_dropping(double ratio) {
  Snippet m(DType::float32, {"n", "1"});
  const Texts inputs{"x0", m.weight("gamma", values({2})), m.weight("beta", values({0})),
                     m.weight("mean", values({0})), m.weight("variance", values({4}))};
  const Texts normal = m.op_with_outputs(3, "BatchNormalization", inputs,
                                         {int_attribute("training_mode", 1), Snippet::real("epsilon", 0)});
  return m.load({m.op("Dropout", {normal[0], m.constant(ratio), m.constant(Tensor::scalar(true))})});
}

}  // namespace

TEST_CASE("a gradient passes straight through a quantiser, inside its range") {
  const Tensor x = values({-inf, -5.3, -5.2, 0.3, 122.7, 122.8, inf});
  Snippet m({x});
  const Quantiser steps(m, 10, uint8_code);
  const std::string integers = steps.in("x0");
  const Graph plain = m.load({steps.out(integers)});
  check_every_way(differentiable(plain), {x}, {values({-5, -5, -5, 0.5, 122.5, 122.5, 122.5})}, 0);
  CHECK_SAME(compile(m.load({integers})).run({x})[0], values({0, 0, 0, 11, 255, 255, 255}, DType::uint8));
  check_gradient(plain, {x}, values({0, 0, 1, 1, 1, 0, 0}));

  SUBCASE("that a Clip narrows") {
    const std::string clipped = m.op("Clip", {integers, "", m.cast_to(m.constant(127), uint8_code)});
    check_gradient(m.load({steps.out(clipped)}), {x}, values({0, 0, 1, 1, 0, 0, 0}));
  }
  SUBCASE("whose integers are moved") {
    const std::string picked = m.op("Gather", {integers, m.constant(values({3, 3, 2}, DType::int64))});
    check_gradient(m.load({steps.out(m.op("Unsqueeze", {picked, axis(m, 0)}))}), {x},
                   values({0, 0, 1, 2, 0, 0, 0}));
  }
}

TEST_CASE("a gradient passes through products of quantised values") {
  const Tensor x = values({1, 5}, {1, 2});
  Snippet m({x});
  const Quantiser steps(m, 0, int8_code);
  const std::string weight = m.cast_to(m.constant(values({2, -6}, {2, 1})), int8_code);
  SUBCASE("QLinearMatMul") {
    const std::string product = m.op("QLinearMatMul", {steps.in("x0"), steps.scale, steps.zero, weight,
                                                       steps.scale, steps.zero, steps.scale, steps.zero});
    check_gradient(m.load({steps.out(product)}), {x}, values({1, -3}, {1, 2}));
  }
  SUBCASE("MatMulInteger after DynamicQuantizeLinear") {
    const Texts q = m.op_with_outputs(3, "DynamicQuantizeLinear", {"x0"});
    const std::string sums = m.cast_to(m.op("MatMulInteger", {q[0], weight, q[2]}), float32_code);
    check_gradient(m.load({m.op("Mul", {sums, q[1]})}), {x}, values({2, -6}, {1, 2}));
  }
}

TEST_CASE("a weight behind a quantiser trains") {
  const Tensor x = values({1, 2}, {1, 2});
  Snippet m({x});
  const Quantiser steps(m, 0, int8_code);
  const std::string weight = steps.out(steps.in(m.weight("w", values({0.6, 100}, {2, 1}))));
  nn::GraphCell cell(m.load({m.op("MatMul", {"x0", weight})}));
  CHECK_SAME(cell(x).tensor(), values({0.5 + 2 * 63.5}, {1, 1}));
  train::TrainOneStepCell(cell, optim::SGD(cell.trainable_params(), 0.5))(x);
  CHECK_CLOSE(cell.graph().weights().at("w"), values({0.1, 100}, {2, 1}));
  CHECK_SAME(cell(x).tensor(), values({2 * 63.5}, {1, 1}));
}

TEST_CASE("an exported straight-through estimator keeps its gradient") {
  const Tensor x = values({0.3, -1.7});
  Snippet m({x});
  const auto moved_to = [&](const std::string& op) {
    return m.load({m.op("Add", {"x0", m.op("Sub", {m.op(op, {"x0"}), "x0"})})});
  };
  check_gradient(moved_to("Round"), {x}, ones({2}));
  check_gradient(moved_to("Sign"), {x}, ones({2}));
  check_gradient(moved_to("Exp"), {x}, exp(x));
}

TEST_CASE("an imported norm has no gradient at zero") {
  const Tensor x = values({0, 0, 3, 4}, {2, 1, 2});
  const Tensor direction = values({0, 0, 0.6, 0.8}, x.shape());
  Snippet m({x});
  const auto summed = [&](const std::string& value) { return m.op("ReduceSum", {value, axis(m, 2)}); };
  const auto check = [&](const std::string& output, const Tensor& expected) {
    check_gradient(m.load({output}), {x}, expected);
  };
  const std::string norm = m.op("ReduceL2", {"x0", axis(m, 2)});
  check(norm, direction);
  check(m.op("LpPool", {"x0"}, {ints_attribute("kernel_shape", {2})}), direction);
  check(m.op("GlobalLpPool", {"x0"}), direction);
  check(m.op("Sqrt", {summed(m.op("Mul", {"x0", "x0"}))}), direction);

  const std::string cubes = summed(m.op("Pow", {m.op("Abs", {"x0"}), m.constant(3)}));
  check(m.op("Pow", {cubes, m.op("Div", {m.constant(1), m.constant(3)})}), square(x) / std::pow(91, 2.0 / 3));

  // PyTorch's normalize, with an epsilon of 0.5.
  check(m.op("Div", {"x0", m.op("Clip", {norm, m.constant(0.5)})}), values({2, 2, 0.032, -0.024}, x.shape()));

  // An equal row is only centred and divided by the epsilon, and two unequal numbers always give -1 and 1.
  const std::string standard = m.op("MeanVarianceNormalization", {"x0"}, {ints_attribute("axes", {2})});
  check(m.op("Mul", {standard, m.constant(values({0, 2e-9}))}), values({-1, 1, 0, 0}, x.shape()));

  // The root of any other sum is as steep as ever.
  check(m.op("Sqrt", {summed("x0")}), values({inf, inf, 0.5 / std::sqrt(7), 0.5 / std::sqrt(7)}, x.shape()));
}

TEST_CASE("MindIR's norms have no gradient at zero") {
  namespace ms = mindir_writer;
  const Tensor x = values({0, 0, 3, 4}, {2, 2});
  const auto check = [&](const std::function<std::string(ms::Model&)>& write, const Tensor& expected) {
    ms::Model m({{"x", ms::tensor_header(DType::float32, {2, 2})}});
    m.output(write(m));
    check_every_way(grad(differentiable(m.load())), {x}, {expected});
  };
  const Tensor direction = values({0, 0, 0.6, 0.8}, {2, 2});
  const ms::Options rows{{"axis", ms::ints_value({1})}};
  check(
      [](ms::Model& m) {
        return m.op("LpNorm", {"x"}, {{"axis", ms::ints_value({1})}, {"p", ms::int_value(2)}});
      },
      direction);
  check([&](ms::Model& m) { return m.op("Sqrt", {m.op("ReduceSum", {m.op("Square", {"x"})}, rows)}); },
        direction);
  check(
      [&](ms::Model& m) {
        return m.op("TupleGetItem", {m.op("ReduceStd", {"x"}, rows), m.constant(ms::int_value(0))});
      },
      values({0, 0, -1, 1}, {2, 2}) / std::sqrt(2));
}

TEST_CASE("exported attention gives a query that sees no key zeros, and finite gradients") {
  // The values are those of PyTorch's scaled_dot_product_attention(x, x, x, mask, scale=0.25).
  const Tensor x = values({1, 2, 0, -1}, {2, 2});
  Snippet m({x});
  const auto halved = [&](const std::string& value) { return m.op("Mul", {value, m.constant(0.5)}); };
  const std::string keys = m.op("Transpose", {"x0"});
  const auto weights_of = [&](const std::string& scores) {
    return m.op("Softmax", {m.op("Add", {scores, m.constant(values({0, 0, -inf, -inf}, {2, 2}))})});
  };
  const auto guarded = [&](const std::string& weights) {
    return m.op("Where", {m.op("IsNaN", {weights}), m.constant(0), weights});
  };
  const std::string exported = weights_of(m.op("MatMul", {halved("x0"), halved(keys)}));
  const std::string by_hand = weights_of(halved(halved(m.op("MatMul", {"x0", keys}))));
  for (const std::string& weights : {exported, guarded(exported), guarded(by_hand)}) {
    const Graph imported = m.load({m.op("MatMul", {weights, "x0"})});
    check_every_way(differentiable(imported), {x}, {values({0.8519528, 1.555858, 0, 0}, {2, 2})});
    check_gradient(imported, {x}, values({1.104211, 1.482599, 0.02191797, -0.1042113}, {2, 2}));
    for (const Graph& each : {imported, reloaded(imported, "m.onnx")})
      CHECK(contains(compile(each).optimized_text(), "attention"));
  }
}

TEST_CASE("an imported BatchNormalization in training mode follows the phase, and keeps its statistics") {
  const Graph imported = normalising_then_dropping(0);
  const Tensor x = values({9, 11}, {2, 1});
  const Tensor by_batch = values({-2, 2}, {2, 1});
  CHECK_CLOSE(compile(imported).run({x})[0], by_batch);
  CHECK_CLOSE(compile(imported, {.optimize = false}).run({x})[0], by_batch);

  for (const Graph& each : {imported, reloaded(imported, "m.json"), reloaded(imported, "m.onnx")}) {
    nn::GraphCell cell(each);
    CHECK_CLOSE(cell(x).tensor(), x);
    CHECK(cell.trainable_params().size() == 2);
    CHECK_CLOSE(cell.set_phase_of_graph()(x).tensor(), by_batch);
    cell(values({not_a_number, 1}, {2, 1}));
    cell(zeros({0, 1}));

    const Tensor by_statistics = (x - 1) * 2 / std::sqrt(3.7);
    for (const char* file : {"m.safetensors", "m.onnx"}) {
      const Graph saved = reloaded(cell.graph(), file);
      CHECK_CLOSE(saved.weights().at("mean"), values({1}));
      CHECK_CLOSE(saved.weights().at("variance"), values({3.7}));
      CHECK_CLOSE(compile(saved).run({x})[0], by_statistics);
    }
    cell.set_train(false);
    CHECK_CLOSE(cell(x).tensor(), by_statistics);

    nn::GraphCell again(reloaded(cell.graph(), "m.safetensors"));
    CHECK_FALSE(again.set_phase_of_graph().training());
    again.set_train();
    train::TrainOneStepCell(again, optim::SGD(again.trainable_params(), 0.1))(x);
    CHECK_CLOSE(again.graph().weights().at("mean"), values({1.9}));
  }
}

TEST_CASE("an imported Dropout in training mode follows the phase") {
  const Tensor x = ones({1000});
  Snippet m(DType::float32, {"n"});
  const Graph imported =
      m.load({m.op("Dropout", {"x0", m.constant(0.75), m.constant(Tensor::scalar(true))})});
  const auto check_dropped = [](const Tensor& y) {
    CHECK(all(logical_or(y == 0, y == 4)).item<bool>());
    CHECK(std::abs(mean(y).item<double>() - 1) < 0.3);
  };
  seed_random(1);
  for (const Graph& each : {imported, reloaded(imported, "m.json"), reloaded(imported, "m.onnx")}) {
    check_dropped(compile(each).run({x})[0]);
    nn::GraphCell cell(each);
    CHECK_SAME(cell(x).tensor(), x);
    cell.set_train();
    check_dropped(cell(x));
    const Value both = compile(value_and_grad(cell))(x);
    check_dropped(both[0]);
    CHECK_SAME(both[1].tensor(), both[0].tensor());
    CHECK_SAME(compile(cell.graph()).run({x})[0], x);
    cell.set_train(false);
    CHECK_SAME(cell(x).tensor(), x);
  }
}

TEST_CASE("Model trains an imported model in one phase and predicts in the other") {
  nn::GraphCell cell(normalising_then_dropping(0.5));
  const Tensor x = values({9, 11}, {2, 1});
  train::Model model(cell, nn::MSELoss(), optim::SGD(cell.trainable_params(), 0), {.amp = Amp::O2});
  model.train(1, train::Dataset({x, x}).batch(2));
  CHECK_CLOSE(cell.graph().weights().at("mean"), values({1}));
  CHECK_CLOSE(model.predict(x), (x - 1) * 2 / std::sqrt(3.7), 1e-3);
}

TEST_CASE("params_init converts floats, and must name some weight") {
  const Graph imported = normalising_then_dropping(0);
  const nn::GraphCell cell(imported, {{"gamma", values({1.5}, DType::bfloat16)}, {"other", ones({3})}});
  CHECK_SAME(cell.graph().weights().at("gamma"), values({1.5}));
  CHECK_FAILS(ValueError, "'net.gamma'", nn::GraphCell(imported, {{"net.gamma", ones({1})}}));
  CHECK_FAILS(ValueError, "'gamma'", nn::GraphCell(imported, {{"gamma", ones({2})}}));
  CHECK_FAILS(ValueError, "'gamma'", nn::GraphCell(imported, {{"gamma", ones({1}, DType::int32)}}));
}
