// Imported operators at inputs that ONNX's conformance cases leave out.
#include <cmath>
#include <numbers>

#include "support/onnx_snippet.hpp"

using namespace onnx_writer;
using std::numbers::pi;

namespace {

/// As both of PyTorch's exporters write it.
std::string spelled_atan2(Snippet& m, const std::string& y, const std::string& x, const Tensor& turn) {
  const std::string zero = m.constant(zeros({}, turn.dtype()));
  const std::string angle = m.op("Atan", {m.op("Div", {y, x})});
  const std::string turned =
      m.op("Where", {m.op("Greater", {y, zero}), m.op("Add", {angle, m.constant(turn)}),
                     m.op("Sub", {angle, m.constant(turn)})});
  return m.op("Where", {m.op("Less", {x, zero}), turned, angle});
}

}  // namespace

TEST_CASE("a spelled-out atan2 has atan2's values on the axes") {
  for (const DType dtype : {DType::float32, DType::float16, DType::float64}) {
    const Tensors point{values({0, 0, 0, 1, -1, 1, -1}, dtype), values({-1, 0, 1, 0, 0, -1, -1}, dtype)};
    Snippet m(point);
    const Graph imported = m.load({spelled_atan2(m, "x0", "x1", values({pi}, {}, dtype))});
    check_results(imported, point, {values({pi, 0, 0, pi / 2, -pi / 2, 0.75 * pi, -0.75 * pi}, dtype)});
    check_every_way(grad(differentiable(imported)), point, {values({-1, 0, 1, 0, 0, -0.5, -0.5}, dtype)});
  }
}

TEST_CASE("a formula that only resembles atan2 is left alone") {
  const Tensors point{values({0, 1}), values({-1, -1})};
  Snippet m(point);
  check_results(m.load({spelled_atan2(m, "x0", "x1", number(3))}), point, {values({-3, 3 - pi / 4})});
}

TEST_CASE("the first and the middle bin of a real signal have a phase of 0 or pi") {
  for (const std::int64_t length : {6, 20, 400}) {
    const Tensor signals = Generator(4).normal({16, length, 1});
    Snippet m({signals});
    const std::string bins = m.op("DFT", {"x0"}, {int_attribute("onesided", 1)});
    const auto part = [&](int which) {
      return m.op("Gather", {bins, m.constant(Tensor::scalar(std::int64_t{which}))},
                  {int_attribute("axis", 2)});
    };
    const Tensor phases = compile(m.load({spelled_atan2(m, part(1), part(0), number(pi))})).run({signals})[0];
    const Tensor x = squeeze(signals, {2});
    CHECK_CLOSE(select(phases, 1, 0), where(sum(x, {1}) < 0, pi, 0));
    CHECK_CLOSE(select(phases, 1, -1), where(sum(x * (1 - arange(length) % 2 * 2), {1}) < 0, pi, 0));
  }
}

TEST_CASE("a seed gives a stream that moves on with each run, and starts again in each session") {
  const std::string seed = Snippet::real("seed", 3);
  for (const std::string op :
       {"RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial", "Dropout"}) {
    CAPTURE(op);
    Snippet m(DType::float32, {"n", "2"});
    const Graph imported = m.load(
        {op == "Dropout" ? m.op(op, {"x0", "", m.constant(Tensor::scalar(true))}, {int_attribute("seed", 3)})
                         : m.op(op, {"x0"}, {seed})});
    const Tensors half{full({64, 2}, 0.5)};
    const CompiledGraph model = compile(imported);
    const Tensors first = model.run(half);
    const Tensors second = model.run(half);
    CHECK(difference(second, first) != "");
    model.trim();
    CHECK(difference(slice(model.run({full({65, 2}, 0.5)})[0], 0, 0, 64), first[0]) != "");

    Session session(model);
    const CompiledGraph unoptimised = compile(imported, {.optimize = false});
    for (const Tensors& expected : {first, second}) {
      Tensors outputs(1);
      session.run(half, outputs);
      CHECK_SAME(outputs, expected);
      CHECK_SAME(unoptimised.run(half), expected);
    }
  }
}

TEST_CASE("a pool's window may be larger than its input") {
  const Tensor x = values({1, 2, 3, 4}, {1, 1, 2, 2});
  const Texts window{ints_attribute("kernel_shape", {3, 3}), ints_attribute("strides", {3, 3})};
  for (Snippet m : {Snippet({x}), Snippet(DType::float32, {"1", "1", "height", "width"})}) {
    const Texts largest = m.op_with_outputs(2, "MaxPool", {"x0"}, window);
    const Graph average = m.load({m.op("AveragePool", {"x0"}, window)});
    const Shape one{1, 1, 1, 1};
    check_results(average, {x}, {full(one, 2.5)});
    check_every_way(grad(differentiable(average)), {x}, {full(x.shape(), 0.25)});
    check_results(m.load({largest[0], largest[1], m.op("LpPool", {"x0"}, window)}), {x},
                  {full(one, 4), full(one, 3, DType::int64), full(one, std::sqrt(30))});

    // A whole stride too large leaves no window at all.
    const std::string none = m.op("MaxPool", {"x0"}, {ints_attribute("kernel_shape", {5, 5}), window[1]});
    CHECK_FAILS(ValueError, "a window of 5 does not fit", compile(m.load({none})).run({x}));
  }
  CHECK_FAILS(ValueError, "a window of 3 does not fit", avg_pool(x, {3}));
}

TEST_CASE("a Slice that goes backwards from before its axis starts at the first element") {
  const Tensors inputs{values({1, 2}), values({-5}, DType::int64)};
  Snippet m(inputs);
  const auto list = [&](double only) { return m.constant(values({only}, DType::int64)); };
  for (const std::string& start : {list(-5), std::string("x1")}) {
    const Graph imported = m.load({m.op("Slice", {"x0", start, list(-5), list(0), list(-1)})});
    CHECK_SAME(compile(imported).run(inputs)[0], values({1}));
  }
}

TEST_CASE("Pad reflects, repeats and wraps the edges of many planes as it does those of one") {
  const Tensor x = Generator(2).normal({2, 9, 4, 19});
  const auto sources = [](const std::string& mode, std::int64_t size, std::int64_t before,
                          std::int64_t after) {
    std::vector<double> all;
    for (std::int64_t i = -before; i < size + after; ++i) {
      const std::int64_t mirrored = size - 1 - std::abs(size - 1 - std::abs(i));
      all.push_back(static_cast<double>(mode == "reflect" ? mirrored
                                        : mode == "edge"  ? std::clamp<std::int64_t>(i, 0, size - 1)
                                                          : (i + size) % size));
    }
    return values(all, DType::int64);
  };
  for (const std::string mode : {"reflect", "edge", "wrap"}) {
    Snippet m({x});
    const std::string pads = m.constant(values({0, 0, 1, 3, 0, 0, 2, 0}, DType::int64));
    check_results(m.load({m.op("Pad", {"x0", pads}, {field(1, "mode") + field(4, mode)})}), {x},
                  {gather(gather(x, sources(mode, 4, 1, 2), 2), sources(mode, 19, 3, 0), 3)});
  }
}

TEST_CASE("RoiAlign's adaptive samples average a ramp to its value at each bin's centre") {
  const Tensor ramp =
      reshape(unsqueeze(arange(30, DType::float32), {1}) * 2 + arange(40, DType::float32), {1, 1, 30, 40});
  const Tensors inputs{ramp, values({2, 3, 30.5, 17.25, 5, 5, 6, 11}, {2, 4}), values({0, 0}, DType::int64)};
  Snippet m(inputs);
  const Graph imported =
      m.load({m.op("RoiAlign", {"x0", "x1", "x2"},
                   {int_attribute("output_height", 2), int_attribute("output_width", 3)})});
  const auto centres = [&](std::int64_t axis, std::int64_t bins) {
    const Tensor start = slice(inputs[1], 1, axis, axis + 1);
    return start - 0.5 +
           (arange(bins, DType::float32) + 0.5) * (slice(inputs[1], 1, axis + 2, axis + 3) - start) / bins;
  };
  CHECK_CLOSE(compile(imported).run(inputs)[0],
              unsqueeze(centres(1, 2), {1, 3}) * 2 + unsqueeze(centres(0, 3), {1, 2}));
}
