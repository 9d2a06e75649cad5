// Gradients through calls, branches and loops.
#include <cmath>
#include "support/gradients.hpp"

namespace {

using T = const Tensor&;

Tensor wide(const std::vector<double>& elements) { return values(elements, DType::float64); }

/// x to the power n, by a loop.
Tensor power(T x, T n) {
  return while_loop([&](T i, T) { return i < n; }, [&](T i, T y) { return std::pair(i + 1, y * x); },
                    index_of(0), x * 0 + 1)[1];
}

}  // namespace

TEST_CASE("a loop over switched layers gives 160, and the gradient 16") {
  const std::vector<Function> layers{[](T t) { return t * 4; }, [](T t) { return t * 5; },
                                     [](T t) { return t * 6; }};
  const auto f = [&](T t) {
    const auto body = [&](T i, T out) {
      return std::pair(i + 1, out + call(switch_layer(i, layers), t).tensor());
    };
    return while_loop([](T i, T) { return i < 3; }, body, index_of(0), t)[1];
  };
  check_every_way(value_and_grad(f), {number(10)}, {number(160), number(16)});
}

TEST_CASE("only the branch that ran gets a gradient, and the other cannot leak a NaN") {
  const Parameter a(number(3));
  const Parameter b(number(-5));
  const auto f = [&](T x, T c) {
    return call(switch_(
                    c, [&](T v) { return a * v; }, [&](T v) { return sqrt(b) * v; }),
                x);
  };
  check_every_way(grad(f, {{0, 1}, {a, b}}), {number(2), index_of(1)},
                  {number(3), index_of(0), number(2), number(0)});
}

TEST_CASE("an effect in a differentiated branch happens once") {
  const Parameter v(number(1));
  const auto f = [&](T x, T c) {
    call(switch_(
        c, [&] { assign(v, v + 1); }, [] {}));
    return (v + 1) * x + 1;
  };
  for (const bool is_compiled : {false, true}) {
    assign(v, 1);
    CHECK_SAME(
        (is_compiled ? compile(grad(f))(number(1), index_of(1)) : grad(f)(number(1), index_of(1))).tensor(),
        number(3));
    CHECK_SAME(v, number(2));
  }
}

TEST_CASE("a weight that a loop changes is used in the gradient as it was in each step") {
  const Parameter w(number(0));
  const auto f = [&](T x) {
    assign(w, 1);
    const auto body = [&](T i, T y) {
      assign(w, w + 1);
      return std::pair(i + 1, y * w);
    };
    return while_loop([](T i, T) { return i < 3; }, body, index_of(0), x)[1];
  };
  check_every_way(grad(f), {number(1)}, {number(2 * 3 * 4)});
}

TEST_CASE("the gradient goes through a call of a call, with bound and captured values") {
  const Parameter w(wide({0.5, -1}));
  const auto f = [&](T a, T x, T i) {
    const auto closure = [&](T p) {
      return Function([local = sin(p), &w](T u, T v) { return local * u * w + v; });
    };
    const auto bound = [](T p) { return partial([](T q, T u, T v) { return exp(q * u) * v; }, p * p); };
    return call(call(switch_layer(i, {closure, bound}), a), x, a * x);
  };
  for (const int i : {0, 1}) check_derivatives(f, {wide({0.3, 0.7}), wide({1.1, -0.4}), index_of(i)}, 3);
  check_every_way(grad(f, {{}, {w}}), {wide({0.3, 0.7}), wide({2, 3}), index_of(0)},
                  {wide({2 * std::sin(0.3), 3 * std::sin(0.7)})});
}

TEST_CASE("a loop's derivatives of any order follow its run-time trip count") {
  for (const int n : {0, 1, 5}) {
    Function derivative = power;
    double factor = 1;
    for (int order = 1; order <= 3; ++order) {
      derivative = grad(derivative);
      factor *= n - order + 1;
      check_every_way(derivative, {number(2), index_of(n)}, {number(factor * std::pow(2, n - order))});
    }
  }
}

TEST_CASE("nested loops and branches, with trip counts that depend on the values") {
  const auto f = [](T x, T w) {
    const auto inner = [&](T i, T y) {
      const Tensor turned =
          call(switch_(
                   sum(y) > 0, [&](T v) { return tanh(v * w) - 0.7; }, [&](T v) { return cos(v) + x; }),
               y);
      return std::pair(i + 1, power(turned, i) + y * 0.5);
    };
    const auto outer = [&](T size, T y) {
      return std::pair(size * 1.7, while_loop([](T i, T) { return i < 3; }, inner, index_of(0), y)[1] * 0.3);
    };
    return while_loop([](T size, T) { return size < 4; }, outer, sum(abs(x)), x);
  };
  check_derivatives(f, {wide({0.3, -0.8}), wide({1.2, 0.4})});
  check_derivatives(f, {wide({3, -8}), wide({1.2, 0.4})});
}

TEST_CASE("grad works inside branches and loops") {
  const auto newton = [](T a) {
    const auto error = [&](T x) { return x * x - a; };
    const auto step = [&](T x) { return x - error(x) / grad(error)(x).tensor(); };
    return while_loop([&](T x) { return abs(error(x)) > 1e-13; }, step, a);
  };
  check_every_way(value_and_grad(newton), {Tensor::scalar(9.0)},
                  {Tensor::scalar(3.0), Tensor::scalar(1.0 / 6)}, 1e-9);
  check_every_way(
      [](T x, T i) {
        return call(switch_layer(i, {grad(engine::sin), grad(engine::exp)}), x);
      },
      {number(1), index_of(0)}, {number(std::cos(1))});
}

TEST_CASE("under vmap each example takes its own branch and number of steps") {
  const auto f = [](T x, T i) {
    return call(switch_layer(i, {square, [&](T v) { return power(v, i + 2); }, neg}), x);
  };
  const Tensors inputs{values({3, 2, 5}), Tensor::from({0, 1, 2})};
  check_every_way(vmap(f), inputs, {values({9, 8, -5})});
  check_every_way(vmap(grad(f)), inputs, {values({6, 12, -1})});
  check_every_way(grad(vmap(f)), inputs, {values({6, 12, -1})});
  check_every_way(jacrev(power), {values({2, 3}), index_of(3)}, {values({12, 0, 0, 27}, {2, 2})});
  check_every_way(jacfwd(power), {values({2, 3}), index_of(3)}, {values({12, 0, 0, 27}, {2, 2})});
}

TEST_CASE("branches whose results differ in size have gradients") {
  const auto f = [](T x, T c) {
    return square(call(switch_(
                           c, [](T v) { return slice(exp(v), 0, 1); }, engine::sin),
                       x));
  };
  for (const int c : {0, 1}) check_derivatives(f, {wide({0.1, 0.2, 0.3}), index_of(c)});
}

TEST_CASE("a loop whose state grows is differentiated") {
  const auto f = [](T x) {
    return while_loop([](T y) { return sizes_as_tensor(y.shape()) < 4; },
                      [](T y) {
                        return concat({y, y * 2});
                      },
                      x);
  };
  check_every_way(grad(f), {values({1})}, {values({9})});
  check_derivatives(f, {wide({0.3})});
}

TEST_CASE("a warm gradient through a loop allocates nothing") {
  const Tensors inputs{values({1, 0.5}), index_of(50)};
  Session session(compile(trace(grad(power), ports_for(inputs))));
  Tensors outputs(1);
  session.run(inputs, outputs);
  const std::size_t before = allocation_count();
  session.run(inputs, outputs);
  CHECK(allocation_count() == before);
  CHECK_CLOSE(outputs[0], values({50, 0}));
}

TEST_CASE("dropout's gradient uses the mask of its own run, in a loop too") {
  const auto f = [](T x) {
    return while_loop([](T i, T) { return i < 2; },
                      [](T i, T y) { return std::pair(i + 1, dropout(y, 0.5)); }, index_of(0), x)[1];
  };
  for (const Value& run : {value_and_grad(f)(ones({64})), compile(value_and_grad(f))(ones({64}))}) {
    CHECK_SAME(run[0].tensor(), run[1].tensor());
    CHECK_SAME({amin(run[1]), amax(run[1])}, {number(0), number(4)});
  }
}
