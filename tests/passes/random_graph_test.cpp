// Seeded random programs with branches, closures and loops must give the same results however they run.
#include <random>

#include "support/gradients.hpp"
#include "support/onnx_export.hpp"
#include "support/testing.hpp"

namespace {

using T = const Tensor&;

/// What a program's steps can read. All values are [batch, 4, 5, 5].
struct Context {
  Tensors values;
  Tensors selectors;  // int32 scalars in [0, 3)
};

using Step = std::function<Tensor(const Context&)>;

/// Makes all its choices before anything runs, so that tracing and eager execution see one program.
class ProgramMaker {
 public:
  explicit ProgramMaker(unsigned seed) : choices_(seed), tensors_(seed) {}

  Step program(int depth) {
    std::vector<Step> steps(2 + below(depth == 0 ? 12 : 4));
    for (Step& step : steps) step = depth < 3 && below(4) == 0 ? control(depth + 1) : operation();
    return [steps](Context context) {
      for (const Step& step : steps) context.values.push_back(step(context));
      return tanh(context.values.back() + context.values[context.values.size() - 2]);
    };
  }

 private:
  std::size_t below(std::size_t count) { return choices_() % count; }

  /// A recent value, usually the last, so that chains form.
  Step operand() {
    return [back = below(2) == 0 ? 0 : below(5)](const Context& c) {
      return c.values[c.values.size() - 1 - back % c.values.size()];
    };
  }

  Step operation() {
    const Tensor per_channel = tensors_.uniform({4}, 0.5, 1);
    const Tensor row = tensors_.normal({5}, 0, 0.5);
    const Tensor matrix = tensors_.normal({5, 5}, 0, 0.3);
    const Tensor filters = tensors_.normal({4, 4, 3, 3}, 0, 0.1);
    const auto formula = [=, kind = below(20)](T a, T b) -> Tensor {
      switch (kind) {
        case 0: return a + b;
        case 1: return tanh(a) * b;
        case 2: return relu(a);
        case 3: return gelu(a - row);
        case 4: return clamp(a, -0.5, 0.75);
        case 5: return where(a > b, a, b);
        case 6: return linear(a, matrix, row);
        case 7: return matmul(tanh(a), b) * 0.2;
        case 8: return conv(a, cast(filters, a.dtype()), {.bias = per_channel, .pads = {1}});
        case 9: return conv(a, cast(slice(filters, 1, 0, 1), a.dtype()), {.pads = {1}, .groups = 4}) + b;
        case 10: return batch_norm(a, per_channel, -per_channel, per_channel, per_channel);
        case 11: return max_pool(a, {3}, {.strides = {1}, .pads = {1}});
        case 12: return swap_axes(a, 2, 3);
        case 13: return slice(concat({a, b}, 1), 1, 5, 1, -1);
        case 14: return reshape(softmax(reshape(a, {-1, 20})), a.shape());
        case 15: return a - mean(b, {2, 3}, true);
        case 16: return layer_norm(a, row, row, -1, 0.1);
        case 17: return broadcast_to(amax(a, {1}, true), a.shape());
        case 18: return attention(a, b, b);
        default: return a * 1 + (row + 1) * 0.5;
      }
    };
    return [formula, a = operand(), b = operand()](const Context& c) { return formula(a(c), b(c)); };
  }

  /// A program as a function of one more value, with all of the context captured.
  static Function bound(const Step& body, const Context& outer) {
    return [body, outer](T x) {
      Context inner = outer;
      inner.values.push_back(x);
      return body(inner);
    };
  }

  Step control(int depth) {
    return [first = program(depth), second = program(depth), a = operand(), b = operand(), kind = below(5),
            which = below(2)](const Context& c) -> Tensor {
      const Tensor selector = c.selectors[which];
      const Function f = bound(first, c);
      const Function g = bound(second, c);
      const Function identity = [](T x) { return x; };
      if (kind == 0) return call(switch_layer(selector, {f, identity, g}), a(c));
      if (kind == 1) {
        const auto keeps_local = [&](T x) {
          return Function([local = call(f, x).tensor()](T y) { return local - y; });
        };
        const auto binds = [&](T x) {
          return partial([g](T p, T y) { return call(g, p * tanh(y)); }, x * 0.5);
        };
        return call(call(switch_(selector, keeps_local, binds), a(c)), b(c));
      }
      if (kind == 2) {
        const auto narrowed = [&](T x) { return slice(call(f, x), 1, 1); };
        return b(c) + mean(call(switch_(selector, narrowed, g), a(c)), {1}, true);
      }
      const auto body = [&](T i, T x, T y) {
        return std::tuple(i + 1, y, kind == 3 ? call(f, x) : call(switch_layer(i, {f, g}), x));
      };
      const auto [steps, x, y] =
          while_loop([&](T i, T, T) { return i < selector; }, body, index_of(0), a(c), b(c));
      return (x - y) * 0.5;
    };
  }

  std::mt19937 choices_;
  Generator tensors_;
};

}  // namespace

TEST_CASE("random graphs agree eagerly, unoptimised, optimised and after saving") {
  const TemporaryFolder folder;
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    const Step program = ProgramMaker(seed).program(0);
    const Function function = [&](T x, T y, T i, T j) { return program({{x, y}, {i, j}}); };
    const TensorType image{DType::float32, {"batch", 4, 5, 5}};
    const Graph graph =
        trace(function, {{"x", image}, {"y", image}, {"i", {DType::int32, {}}}, {"j", {DType::int32, {}}}});
    verify_each_pass(graph);
    save(graph, folder / "graph.safetensors");
    const std::vector models{compile(graph, {.optimize = false}), compile(graph),
                             compile(graph, {.backend = "eigen"}),
                             compile(load(folder / "graph.safetensors"))};

    Generator random(seed);
    for (int run = 0; run < 3; ++run) {
      const Shape shape{1 + run % 2, 4, 5, 5};
      const Tensors inputs{random.normal(shape), random.normal(shape), index_of(run),
                           index_of(static_cast<int>(seed + run) % 3)};
      const EagerScope scope({.backend = "reference"});
      const Tensors expected = call_eagerly(function, inputs);
      for (const CompiledGraph& model : models) CHECK_CLOSE(model.run(inputs), expected, 2e-5);
      if (run == static_cast<int>(seed % 3)) check_export("random graph", graph, inputs, expected, 2e-5);
    }
  }
}

TEST_CASE("the gradients of random graphs agree eagerly and compiled, and with finite differences") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const Step program = ProgramMaker(seed).program(0);
    const Function function = [&](T x, T y, T i, T j) { return program({{x, y}, {i, j}}); };
    Generator random(seed);
    const Shape shape{2, 4, 5, 5};
    const Tensors inputs{random.normal(shape), random.normal(shape), index_of(static_cast<int>(seed % 3)),
                         index_of(2)};
    const TensorType image{DType::float32, {"batch", 4, 5, 5}};
    const Graph graph =
        trace(gradient_of(function),
              {{"x", image}, {"y", image}, {"i", {DType::int32, {}}}, {"j", {DType::int32, {}}}});
    verify_each_pass(graph);
    const EagerScope scope({.backend = "reference"});
    CHECK_CLOSE(compile(graph).run(inputs), call_eagerly(gradient_of(function), inputs), Tolerance(2e-5, 1));
    check_derivatives(
        function, {cast(inputs[0], DType::float64), cast(inputs[1], DType::float64), inputs[2], inputs[3]},
        seed < 10 ? 2 : 1);
  }
}
