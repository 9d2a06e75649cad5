#include <engine/ops/define.hpp>
#include <engine/ops/registry.hpp>

#include <cmath>
#include <numbers>
#include "support/gradients.hpp"

namespace {

using T = const Tensor&;

Tensor product_of_three(T x, T y, T z) { return x * y * z; }
Tensor cube(T x) { return x * x * x; }

}  // namespace

TEST_CASE("grad gives a bare gradient, a tuple, the weights' tuple, or both") {
  const Parameter w(values({2, 3}), "w");
  const Parameter unused(values({1}), "unused");
  const auto f = [&](T x, T y) { return std::pair(x * w, y * y); };
  const Values inputs = Value::list(values({5, 7}), number(4));
  CHECK_SAME(grad(f).invoke(inputs).tensor(), values({2, 3}));
  CHECK_SAME(grad(f, {.positions = {1, 0}}).invoke(inputs).as<Tensors>(), {number(8), values({2, 3})});
  CHECK_SAME(grad(f, {.positions = {}, .weights = {w, unused}}).invoke(inputs).as<Tensors>(),
             {values({5, 7}), values({0})});
  const Value both = grad(f, {.positions = {1}, .weights = {w}}).invoke(inputs);
  CHECK_SAME({both[0].tensor(), both[1][0].tensor()}, {number(8), values({5, 7})});
  check_every_way(value_and_grad(f, {.weights = {w, unused}}), {values({5, 7}), number(4)},
                  {values({10, 21}), number(16), values({2, 3}), values({5, 7}), values({0})});

  CHECK_FAILS(ValueError, "nothing to differentiate", grad(f, {.positions = {}}));
  CHECK_FAILS(ValueError, "negative", grad(f, {.positions = {-1}}));
  CHECK_FAILS(IndexError, "no position 2", grad(f, {.positions = {2}}).invoke(inputs));
}

TEST_CASE("a gradient has the structure and the types of its argument") {
  const auto f = [](const std::pair<Tensor, Tensors>& p) { return p.first * p.second[0] * p.second[1]; };
  const Value found = grad(f)(std::pair(values({3}, DType::float16), Tensors{values({1, 2}), index_of(2)}));
  CHECK_SAME(found[0].tensor(), values({6}, DType::float16));
  CHECK_SAME(found[1].as<Tensors>(), {values({6, 6}), index_of(0)});
}

TEST_CASE("one tensor passed twice, or also captured, is differentiated where it is asked") {
  const Tensor x = number(3);
  CHECK_SAME(grad(product_of_three, {{0, 2}})(x, x, x).as<Tensors>(), {number(9), number(9)});
  check_every_way([](T a) { return grad([&](T b) { return a * b; })(a); }, {x}, {number(3)});
  // d/da (a * d/db (a + b)) is 1; confusing the two perturbations gives 2.
  check_every_way(grad([](T a) { return a * grad([&](T b) { return a + b; })(a).tensor(); }), {x},
                  {number(1)});
}

TEST_CASE("has_aux differentiates only the first output") {
  const auto f = [](T x) { return std::tuple(x * x, x * 10, x + 1); };
  check_every_way(grad(f, {.has_aux = true}), {number(3)}, {number(6), number(30), number(4)});
  check_every_way(value_and_grad(f, {.has_aux = true}), {number(3)},
                  {number(9), number(30), number(4), number(6)});
  CHECK(grad(f, {.has_aux = true})(number(3))[1].items().size() == 2);
  CHECK_FAILS(ValueError, "two or more outputs", grad(cube, {.has_aux = true})(number(1)));
}

TEST_CASE("return_ids labels each gradient for get_grad") {
  const Value found = grad(product_of_three, {.positions = {1, 2}, .return_ids = true})(
      values({1, 2}), values({-2, 3}), values({0, 3}));
  CHECK(found[0][0].tensor().item<int>() == 1);
  CHECK_SAME(get_grad(found, 1).tensor(), values({0, 6}));
  CHECK_SAME(get_grad(found, 2).tensor(), values({-2, 6}));
  CHECK_FAILS(RuntimeError, "no gradient for position 0", get_grad(found, 0));

  const Parameter w(number(2), "w");
  const Function labelled = grad([&](T x) { return x * w; }, {.weights = {w}, .return_ids = true});
  check_every_way([&](T x) { return get_grad(labelled(x), w); }, {number(5)}, {number(5)});
  CHECK_SAME(get_grad(compile(labelled)(number(5)), w).tensor(), number(5));
  CHECK_FAILS(RuntimeError, "the weight 'v'", get_grad(labelled(number(5)), Parameter(number(2), "v")));
}

TEST_CASE("vjp, jvp and linearize give products that can be taken again") {
  const Parameter w(values({2, 3}), "w");
  const auto f = [&](T x, T y) { return std::pair(x * x * w + y, y); };
  const auto products = [&](T x, T y, T v) {
    const Linearized back = vjp(f, {x, y}, {.weights = {w}, .has_aux = true});
    const Linearized ahead = linearize(f, {x, y}, true);
    return Value::list(back.output, back.aux, back.linear(v), back.linear(v * 2)[0][0], ahead.linear(v, y),
                       ahead.linear(x, y * 0), jvp(f, {x, y}, {v, y}).product);
  };
  check_every_way(products, {values({1, 2}), number(5), values({1, -1})},
                  {values({7, 17}), number(5), values({4, -12}), number(0), values({1, -4}), values({8, -24}),
                   values({9, -7}), values({4, 24}), values({9, -7}), number(5)});
  CHECK_FAILS(ValueError, "must have its shape", vjp(cube, {values({1, 2})}).linear(values({1, 2, 3})));
  CHECK_FAILS(TypeError, "a vector for each of 2", jvp(f, {values({1, 2}), number(1)}, {values({1, 2})}));
}

TEST_CASE("Jacobians have the output's shape and then the input's") {
  const auto f = [](T x, T y) { return std::pair(unsqueeze(x * x, {1}) * y, sum(x)); };
  const Tensors expected{values({2, 0, 4, 0, 6, 0, 0, 4, 0, 8, 0, 12}, {2, 3, 2}),
                         values({1, 0, 0, 0, 1, 0, 0, 0, 1, 4, 0, 0, 0, 4, 0, 0, 0, 4}, {2, 3, 3}),
                         values({1, 1}), values({0, 0, 0})};
  for (const auto jacobian : {jacfwd, jacrev}) {
    check_every_way(jacobian(f, {.positions = {0, 1}}), {values({1, 2}), values({1, 2, 3})}, expected);
    check_every_way(jacobian(f, {.has_aux = true}), {values({1, 2}), values({1, 2, 3})},
                    {expected[0], number(3)});
    for (const auto inner : {jacfwd, jacrev})
      check_every_way(jacobian(inner([](T x) { return sum(cube(x)) + prod(x); }, {}), {}), {values({1, 2})},
                      {values({6, 1, 1, 12}, {2, 2})});
  }
}

TEST_CASE("gradients go to any order") {
  Function derivative = [](T x) { return sin(x * 2); };
  for (int order = 1; order <= 5; ++order) {
    derivative = grad(derivative);
    check_every_way(derivative, {Tensor::scalar(0.3)},
                    {Tensor::scalar(std::pow(2, order) * std::sin(0.6 + order * std::numbers::pi / 2))},
                    1e-12);
  }
  check_every_way(grad([fast = compile(cube)](T x) { return fast(x); }), {number(2)}, {number(12)});
}

TEST_CASE("one compiled gradient serves every size") {
  const auto f = [](T a, T b) { return mean(tanh(a * b), {0}) + sum(slice(a, 0, 1)); };
  const TensorType rows{DType::float32, {"n", 3}};
  const CompiledGraph model =
      compile(trace(grad(f, {{0, 1}}), {{"a", rows}, {"b", {DType::float32, {"m", 3}}}}));
  Generator random(1);
  for (const auto& [n, m] : {std::pair{4, 4}, {4, 1}, {1, 5}}) {
    const Tensors inputs{random.normal({n, 3}), random.normal({m, 3})};
    CHECK_CLOSE(model.run(inputs), call_eagerly(grad(f, {{0, 1}}), inputs));
  }
}

TEST_CASE("custom_vjp replaces the gradient of the inputs, and leaves that of captured weights") {
  const Parameter w(number(3), "w");
  const Function f =
      custom_vjp([&](T x, T y) { return floor(x) * y * w; },
                 [](T x, T /*y*/, T out, T d_out) { return std::pair(d_out * x * x, d_out * out); });
  const auto doubled = [&](T x, T y) { return f(x, y).tensor() * 2; };
  check_every_way(grad(doubled, {{0, 1}, {w}}), {number(2.5), number(4)},
                  {number(12.5), number(48), number(16)});
  check_every_way(grad(grad(doubled)), {number(2.5), number(4)}, {number(10)});
  check_every_way(vmap(grad(doubled)), {values({1, 2}), values({4, 4})}, {values({2, 8})});
  check_every_way(grad(vmap(doubled)), {values({1, 2}), values({4, 4})}, {values({2, 8})});
  check_every_way(grad([&](T x, T i) {
                    return call(switch_layer(i, {add, doubled}), x, x);
                  }),
                  {number(1), index_of(1)}, {number(8)});

  const auto with_backward = [](const Function& backward) {
    return grad(custom_vjp(cube, backward))(values({1, 2}));
  };
  CHECK_FAILS(TypeError, "one gradient per input", with_backward([](T x, T, T) { return std::pair(x, x); }));
  CHECK_FAILS(ValueError, "gave float32[] for the input float32[2]",
              with_backward([](T x, T, T) { return sum(x); }));
}

TEST_CASE("stop_gradient cuts one use, and stop_gradient_ every later one") {
  check_every_way(value_and_grad([](T x) { return x * stop_gradient(x); }), {number(3)},
                  {number(9), number(3)});
  const auto detaches = [](T x) {
    const Tensor y = x * x;
    const Tensor before = y * 2;
    stop_gradient_(y);
    return before + y * x;
  };
  check_every_way(grad(detaches), {number(3)}, {number(12 + 9)});
  CHECK_FAILS(RuntimeError, "a view", stop_gradient_(slice(values({1, 2}), 0, 1)));

  const Parameter w(number(2));
  stop_gradient_(w);
  check_every_way(grad([&](T x) { return x * w; }, {{}, {w}}), {number(3)}, {number(0)});
}

TEST_CASE("an operator without a rule is an error that names it, unless no gradient must pass it") {
  static const Op& opaque =
      register_op(elementwise_op<1, Accepts::floats>("test.opaque", "x + 1", [](auto x) { return x + 1; }));
  const Function broken = grad([](T x) { return apply_one(opaque, {x}); });
  CHECK_FAILS(UnsupportedError, "'test.opaque' has no gradient rule", broken(number(1)));
  CHECK_FAILS(UnsupportedError, "'test.opaque' has no gradient rule", compile(broken)(number(1)));
  check_every_way(
      grad([](T x, T y) { return x * apply_one(opaque, {y}) * apply_one(opaque, {stop_gradient(x)}); }),
      {number(1), number(2)}, {number(6)});
}

TEST_CASE("every built-in operator with a floating result can be differentiated") {
  for (const Op* op : registered_ops()) {
    if (op->gradient || op->decompose || op->has_effect || op->inputs.most == 0 ||
        op->name.starts_with("test."))
      continue;
    CAPTURE(op->name);
    if (op->name.starts_with("bit") || op->name.starts_with("shift")) continue;  // bits have no slope
    const std::vector<TensorType> inputs(
        op->inputs.least, {op->name.starts_with("logical") ? DType::boolean : DType::float32, {}});
    CHECK_FALSE(is_floating(op->dtypes({inputs, {}})[0]));
  }
}

TEST_CASE("gradients at the bounds of clipping") {
  const Tensor x = values({0, 1, 2, 3, 4});
  check_every_way(grad([](T v) { return clamp(v, 1, 3); }), {x}, {values({0, 1, 1, 1, 0})});
  check_every_way(grad([](T v) { return clip_by_value(v, 1, 3); }), {x}, {values({0, 0.5, 1, 0.5, 0})});
  const Function for_all = grad([](T v, T low, T high) { return clamp(v, low, high); }, {{0, 1, 2}});
  check_every_way(for_all, {x, number(2), number(3)}, {values({0, 0, 1, 1, 0}), number(2), number(1)});
  check_every_way(for_all, {x, number(3), number(2)}, {zeros({5}), number(0), number(5)});
  check_every_way(grad(relu6), {values({0, 3, 6, 7})}, {values({0, 1, 1, 0})});
  check_every_way(grad([](T v) { return clip_by_norm(v, 1); }), {zeros({3})}, {ones({3})});
  check_every_way(grad([](T v) { return clip_by_global_norm({v}); }), {zeros({3})}, {ones({3})});
  check_derivatives(
      [](T a, T b) {
        return std::pair(clip_by_global_norm({a, b}), clip_by_norm({a, b}, 1, {.norm_type = 3}));
      },
      {values({2, -3}, DType::float64), values({1, 4}, DType::float64)});
}

TEST_CASE("gradients at ties, zeros and repeated indices") {
  check_every_way(grad([](T x, T i) { return gather(x, i); }), {values({2, 3, 4}), Tensor::from({-1})},
                  {values({0, 0, 1})});
  check_every_way(grad([](T x, T i) { return gather(x, i); }), {values({2, 3}), Tensor::from({1, 1, -1})},
                  {values({0, 3})});
  check_every_way(grad([](T x) { return amax(x); }), {values({5, 1, 5})}, {values({0.5, 0, 0.5})});
  check_every_way(grad([](T x) { return max_pool(x, {3}); }), {values({5, 1, 5}, {1, 1, 3})},
                  {values({1, 0, 0}, {1, 1, 3})});
  check_every_way(grad([](T x) { return prod(x, {1}); }), {values({2, 0, 3, 0, 0, 3}, {2, 3})},
                  {values({0, 6, 0, 0, 0, 0}, {2, 3})});
  check_every_way(grad([](T x, T y) { return pow(x, y); }, {{0, 1}}), {values({0, 0}), values({2, 0})},
                  {zeros({2}), zeros({2})});
}

TEST_CASE("clamp_ gives the gradient for the old values, or an error") {
  const auto in_place = [](T x) {
    const Tensor y = x * 2;
    const Tensor before = y * y;
    clamp_(y, 0, 3);
    return before + y * 10;
  };
  check_every_way(grad(in_place), {values({-1, 1, 2})}, {values({-8, 28, 16})});

  const auto changes_result = [](T x) { return clamp_(exp(x), {}, 2); };  // exp's rule reads its result
  check_every_way(grad(changes_result), {values({0, 1})}, {values({1, 0})});

  const auto through_view = [](T x) {
    const Tensor y = x * 2;
    clamp_(slice(y, 0, 1), 0, 3);
    return y * y;
  };
  CHECK_FAILS(RuntimeError, "returns a new tensor", grad(through_view)(values({1, 2})));
  CHECK_FAILS(RuntimeError, "returns a new tensor", compile(grad(through_view))(values({1, 2})));
}

TEST_CASE("a pullback keeps the values of its own run") {
  const Parameter w(number(2));
  const Linearized at = vjp([&](T x) { return x * w * w; }, {number(3)}, {.weights = {w}});
  assign(w, 100);
  CHECK_SAME(call_eagerly(at.linear, {number(1)}), {number(4), number(12)});
}

TEST_CASE("vmap places axes, broadcasts what is not mapped, and checks its arguments") {
  const Tensor x = values({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto f = [](T column, T shared) { return std::tuple(column * shared, shared, sum(shared)); };
  check_every_way(vmap(f, {.in_axes = {1, std::nullopt}, .out_axes = {-1, 0, std::nullopt}}),
                  {x, values({10, 1})},
                  {values({10, 20, 30, 4, 5, 6}, {2, 3}), values({10, 1, 10, 1, 10, 1}, {3, 2}), number(11)});
  check_every_way(vmap(vmap(grad(cube)), {{1}}), {x}, {values({3, 48, 12, 75, 27, 108}, {3, 2})});
  check_every_way(vmap(std::vector<Function>{cube, neg}), {x}, {values({1, 8, 27, -4, -5, -6}, {2, 3})});
  check_every_way(vmap(cube), {zeros({0, 2})}, {zeros({0, 2})});

  CHECK_FAILS(RuntimeError, "at least one", vmap(cube, {{std::nullopt}})(x));
  CHECK_FAILS(RuntimeError, "3 entries for 2", vmap(f, {{0, 0, 0}})(x, x));
  CHECK_FAILS(RuntimeError, "out of range", vmap(cube, {{2}})(x));
  CHECK_FAILS(RuntimeError, "sizes 2 and 3 differ", vmap(f, {{0, 1}})(x, x));
}

TEST_CASE("vmap gives per-example gradients of weights, and per-example random numbers") {
  const Parameter w(values({1, 2}));
  const Function each = vmap(grad([&](T x) { return square(sum(x * w)); }, {{}, {w}}));
  check_every_way(each, {values({1, 0, 1, 1}, {2, 2})}, {values({2, 0, 6, 6}, {2, 2})});
  const Tensor drawn = vmap([](T x) { return x + random_uniform({}); })(zeros({2}));
  CHECK((select(drawn, 0, 0) != select(drawn, 0, 1)).item<bool>());
}
