#include "support/testing.hpp"

using T = const Tensor&;

namespace {

Function times(double factor) {
  return [factor](T x) { return x * factor; };
}

/// Every way to run it, and also after saving and loading.
void check_flow(const Function& function, const Tensors& inputs, const Tensors& expected) {
  check_every_way(function, inputs, expected);
  const TemporaryFolder folder;
  save(trace(function, ports_for(inputs)), folder / "flow.json");
  CHECK_CLOSE(compile(load(folder / "flow.json")).run(inputs), expected);
}

}  // namespace

TEST_CASE("switch_layer picks by index, from the end too, without tracing again") {
  const auto function = [](T i, T x) -> Tensor {
    return call(switch_layer(i, {times(4), times(5), times(6)}), x);
  };
  for (int i = -3; i < 3; ++i)
    check_flow(function, {index_of(i), number(10)}, {number(10 * (4 + (i + 3) % 3))});
  check_flow(function, {values({1}, DType::int32), number(1)}, {number(5)});

  const auto compiled = compile(function);
  for (int i = 0; i < 3; ++i) CHECK_SAME(compiled(index_of(i), number(1)), number(4 + i));
  CHECK(compiled.traces() == 1);
}

TEST_CASE("an index out of range is an IndexError, with one layer or a constant index too") {
  for (const std::size_t count : {1, 3}) {
    const auto function = [&](T i, T x) { return call(switch_layer(i, std::vector(count, times(2))), x); };
    for (const int i : {static_cast<int>(count), -static_cast<int>(count) - 1}) {
      CHECK_FAILS(IndexError, "out of range", function(index_of(i), number(1)));
      CHECK_FAILS(IndexError, "out of range", compile(function)(index_of(i), number(1)));
      CHECK_FAILS(IndexError, "out of range",
                  compile([&](T x) { return function(index_of(i), x); })(number(1)));
      CHECK_FAILS(IndexError, "out of range",
                  compile([&](T at, T x) { function(at, x); })(index_of(i), number(1)));
    }
  }
}

TEST_CASE("selectors and layer counts are checked") {
  CHECK_FAILS(ValueError, "integer", switch_layer(number(0), {relu}));
  CHECK_FAILS(ValueError, "1 to 1000", switch_layer(index_of(0), {}));
  CHECK_FAILS(ValueError, "1 to 1000", switch_layer(index_of(0), std::vector<Function>(1001, relu)));
  CHECK_FAILS(ValueError, "one element", switch_(ones({2}), relu, relu));

  std::vector<Function> layers;
  for (int i = 0; i < 1000; ++i) layers.push_back(times(i));
  CHECK_SAME(compile([&](T i, T x) { return call(switch_layer(i, layers), x); })(index_of(999), number(1)),
             number(999));
}

TEST_CASE("the branch not taken does not run") {
  const auto function = [](T safe, T x, T i) {
    return call(switch_(
        safe, [&] { return gather(x, i); }, [&] { return sum(x); }));
  };
  check_flow(function, {number(0), values({1, 2}), index_of(99)}, {number(3)});
  check_flow(function, {number(0.5), values({1, 2}), index_of(1)}, {number(2)});
}

TEST_CASE("a loop over layers chosen by its counter") {
  const auto function = [](T t) {
    const std::vector layers{times(4), times(5), times(6)};
    const auto [i, out] = while_loop(
        [](T step, T) { return step < 3; },
        [&](T step, T total) { return std::pair(step + 1, total + call(switch_layer(step, layers), t)); },
        index_of(0), t);
    return out;
  };
  check_flow(function, {number(10)}, {number(160)});
}

TEST_CASE("a loop may take no step, swap its state and read what came before it") {
  const auto function = [](T steps, T a, T b) {
    const Tensor outer = exp(a * 0);
    return while_loop(
        [&](T i, T, T, T) { return i < steps; },
        [&](T i, T x, T y, T kept) { return std::tuple(i + 1, transpose(y), tanh(x * 0) + x + outer, kept); },
        index_of(0), a, b, a);
  };
  const Tensor a = values({1, 2, 3, 4}, {2, 2});
  const Tensor b = a * 10;
  check_flow(function, {index_of(0), a, b}, {index_of(0), a, b, a});
  check_flow(function, {index_of(2), a, b}, {index_of(2), transpose(a + 1), transpose(b) + 1, a});
}

TEST_CASE("a call of a call of a switch_layer") {
  const auto function = [](T i, T a, T x, T y) {
    const auto adder = [](T p) { return Function([scale = p * 2](T u, T v) { return scale * u + v; }); };
    const auto binder = [](T p) { return partial([](T q, T u, T v) { return q - u * v; }, p + 1); };
    return call(call(switch_layer(i, {adder, binder}), a), x, y);
  };
  check_flow(function, {index_of(0), number(3), number(5), number(7)}, {number(37)});
  check_flow(function, {index_of(1), number(3), number(5), number(7)}, {number(-31)});
}

TEST_CASE("function values pass through tuples, parameters, partials and nested switches") {
  const auto function = [](T i, T j, T x) {
    const auto twice = [](const Function& f, T a) { return call(f, call(f, a)); };
    const auto first = [&](T a) {
      const Function inner = switch_layer(j + 0, {times(2), [offset = a + 1](T b) { return b + offset; }});
      return std::pair(a * 100, partial(twice, inner));
    };
    const auto second = [&](T a) { return std::pair(a, switch_(j, times(-1), partial(twice, times(3)))); };
    const Value pair = call(switch_layer(i, {first, second}), x);
    const Function chosen = call([](const Function& f) { return f; }, switch_(x > 0, pair[1], relu));
    return pair[0] + call(chosen, x) + sum(call(chosen, values({0, 0})));
  };
  check_flow(function, {index_of(0), index_of(0), number(1)}, {number(104)});
  check_flow(function, {index_of(0), index_of(1), number(1)}, {number(113)});
  check_flow(function, {index_of(1), index_of(0), number(1)}, {number(10)});
  check_flow(function, {index_of(1), index_of(1), number(1)}, {number(0)});
  check_flow(function, {index_of(1), index_of(1), number(-1)}, {number(-1)});
}

TEST_CASE("functions that return functions, sixty deep, stay linear") {
  const auto function = [](T i, T x) {
    Function f = switch_layer(i, {times(2), times(3)});
    for (int depth = 0; depth < 60; ++depth) {
      f = call(switch_layer(i, {[](const Function& g) { return g; }, [&](const Function&) { return f; }}), f);
    }
    return call(f, x);
  };
  check_flow(function, {index_of(1), number(2)}, {number(6)});

  const std::function<Function(int, Tensor)> curried = [&](int depth, const Tensor& total) -> Function {
    if (depth == 0) return [total](T x) { return total + x; };
    return [&curried, depth, total](T x) { return curried(depth - 1, total + x); };
  };
  const auto chain = [&](T i, T x) {
    Value f = switch_layer(i, {curried(12, x), curried(12, x * 100)});
    for (int depth = 0; depth <= 12; ++depth) f = call(f, x);
    return f;
  };
  check_flow(chain, {index_of(0), number(1)}, {number(14)});
  check_flow(chain, {index_of(1), number(1)}, {number(113)});
}

TEST_CASE("one function bound to different values stays two functions") {
  const auto function = [](T i, T a, T b) {
    const Function make = [](T p) { return Function([q = p * p](T x) { return q + x; }); };
    return call(call(switch_layer(i, {partial(make, a), partial(make, b)})), a);
  };
  check_flow(function, {index_of(0), number(2), number(3)}, {number(6)});
  check_flow(function, {index_of(1), number(2), number(3)}, {number(11)});
}

TEST_CASE("branches that differ in size or rank give shapes that are known at run time") {
  const auto sized = [](T i, T x) {
    const Tensor y = call(switch_layer(i, {[](T a) { return slice(a, 0, 1); },
                                           [](T a) {
                                             return concat({a, a});
                                           }}),
                          x);
    return reshape(y * 2, {1, y.dim(0)}) + arange(y.dim(0), DType::float32);
  };
  check_flow(sized, {index_of(0), values({1, 2})}, {values({4}, {1, 1})});
  check_flow(sized, {index_of(1), values({1, 2})}, {values({2, 5, 4, 7}, {1, 4})});

  const auto ranked = [](T i, T x) {
    const Tensor y =
        relu(call(switch_layer(i, {[](T a) { return sum(a); }, [](T a) { return unsqueeze(a, {0}); }}), x)) +
        1;
    return std::pair(y, sum(y));
  };
  check_flow(ranked, {index_of(0), values({1, 2})}, {number(4), number(4)});
  check_flow(ranked, {index_of(1), values({1, 2})}, {values({2, 3}, {1, 2}), number(5)});
  CHECK_FALSE(trace(ranked, ports_for({index_of(0), values({1, 2})})).outputs()[0].type.shape.has_rank());
}

TEST_CASE("a returned function may hold a tensor whose size its branch found") {
  const auto function = [](T i, T x) {
    const auto holder = [&] {
      const Tensor part = call(switch_(
          sum(x) > 0, [&] { return slice(x, 0, 1); }, [&] { return x; }));
      return Function([part] { return sum(part); });
    };
    return call(call(switch_layer(i, {holder, [&] { return Function([x] { return amax(x); }); }})));
  };
  check_flow(function, {index_of(0), values({1, 2, 3})}, {number(5)});
  check_flow(function, {index_of(1), values({1, 2, 3})}, {number(3)});
}

TEST_CASE("a loop's state may grow") {
  const auto function = [](T limit) {
    return while_loop([&](T list) { return sum(list) < limit; },
                      [](T list) {
                        return concat({list, cast(sizes_as_tensor({list.dim(0)}), DType::float32) + 1});
                      },
                      zeros({0}));
  };
  check_flow(function, {number(0)}, {values({})});
  check_flow(function, {number(7)}, {values({1, 2, 3, 4})});
}

TEST_CASE("an arm that does not fit the shapes fails only when it is taken") {
  const auto function = [](T flag, T x) {
    return call(switch_(
        flag,
        [&] {
          return sum(reshape(x, {2, 2}));
        },
        [&] { return amax(x); }));
  };
  const CompiledGraph model =
      compile(trace(function, {{"flag", {DType::boolean, {}}}, {"x", {DType::float32, {"n"}}}}));
  CHECK_SAME(model.run({Tensor::scalar(false), values({1, 2, 3})})[0], number(3));
  CHECK_FAILS(ValueError, "3 elements cannot have the shape [2, 2]",
              model.run({Tensor::scalar(true), values({1, 2, 3})}));
}

TEST_CASE("mistakes in traced control flow are named") {
  const auto traced = [](const Function& function) { compile(function)(index_of(0), ones({2})); };
  CHECK_FAILS(TypeError, "must agree in dtype", traced([](T i, T x) {
                return call(switch_layer(i, {relu, is_nan}), x);
              }));
  CHECK_FAILS(TypeError, "one returns tensor and another (tensor, tensor)", traced([](T i, T x) {
                return call(switch_layer(i, {relu, [](T a) { return std::pair(a, a); }}), x);
              }));
  CHECK_FAILS(TypeError, "expected 1 arguments", traced([](T i, T x) { return call(relu, x, i); }));
  CHECK_FAILS(TypeError, "is a function", traced([](T i, T) { return switch_layer(i, {relu}); }));
  CHECK_FAILS(TypeError, "must agree in dtype", traced([](T i, T) {
                return while_loop([](T a) { return a < 3; }, [](T a) { return a + 0.5; }, i);
              }));
  CHECK_FAILS(RuntimeError, "use switch_", traced([](T i, T x) { return i.item<int>() == 0 ? x : -x; }));

  Tensor leaked;
  CHECK_FAILS(ValueError, "used outside it", traced([&](T i, T x) {
                call(switch_layer(i, {[&] { return leaked = x * 2; }, [&] { return x; }}));
                return leaked;
              }));
  CHECK_FAILS(RuntimeError, "outside the trace", traced([&](T, T x) { return x + leaked; }));

  std::function<Tensor(T)> recursive = [&](T x) -> Tensor { return call(recursive, x); };
  CHECK_FAILS(ValueError, "while_loop", traced([&](T, T x) { return recursive(x); }));
  CHECK_FAILS(ValueError, "more than 1024 deep", traced([](T, T) {
                Function f = relu;
                for (int i = 0; i < 2000; ++i) f = partial(relu, f);
              }));
  CHECK_SAME(relu(number(1)), number(1));  // a failed trace leaves the thread eager
}
