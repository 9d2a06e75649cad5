#include "support/testing.hpp"

using T = const Tensor&;

TEST_CASE("a graph has its own copy of each tensor that it captures") {
  for (const bool optimize : {false, true}) {
    const Tensor c = ones({1});
    const Graph graph = trace([&](T x) { return x * c + x * (2 * c); }, ports_for({c}));
    const CompiledGraph early = compile(graph, {.optimize = optimize});
    c.copy_from(values({10}));
    CHECK_SAME(early.run({ones({1})})[0], values({3}));
    CHECK_SAME(compile(graph, {.optimize = optimize}).run({ones({1})})[0], values({3}));
  }
}

TEST_CASE("a captured view of the host's memory need not outlive the trace") {
  const auto scale = compile([](T x) {
    std::vector<float> factors{2, 3};
    Tensor y = x * broadcast_to(TensorOf<float>::wrap(factors, {2}), {2, 2});
    factors = {0, 0};
    return y;
  });
  CHECK_SAME(scale(ones({2, 2})), values({2, 3, 2, 3}, {2, 2}));
}

TEST_CASE("nothing writes to a read-only tensor, or to a graph's constants") {
  const Tensor memory = values({1, 2});
  const Tensor view = flip(memory.read_only(), 0);
  CHECK_FAILS(ValueError, "read-only", view.copy_from(memory));
  CHECK_FAILS(ValueError, "read-only", clamp_(memory.read_only(), 0, 1));
  CHECK_FAILS(ValueError, "read-only", compile([](T x) { return clamp_(x, 0, 1), x; })(view));
  Tensors outputs{memory.read_only()};
  Session session(compile(trace([](T x) { return x * 2; }, ports_for({memory}))));
  CHECK_FAILS(ValueError, "read-only", session.run(Tensors{ones({2})}, outputs));
  CHECK_SAME(memory, values({1, 2}));
  CHECK(!view.clone().is_read_only());

  GraphBuilder builder;
  builder.output("y", builder.input("x", DType::float32, {2}) * builder.name("w", memory));
  const Graph graph = builder.finish();
  CHECK_FAILS(ValueError, "read-only", graph.weights().at("w").copy_from(memory));
  vmap([&](T row) { return row * memory; })(memory);
  CHECK(!memory.is_read_only());
}
