#include "ir/ir.hpp"
#include "support/testing.hpp"

using T = const Tensor&;

namespace {

Graph small_graph() {
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {"batch", 2});
  const Tensor which = builder.input("which", DType::int32, {});
  const Tensor hidden = builder.name("hidden", x + builder.name("bias", values({1, 2})));
  const Function scale([](T k, T a) { return k * a; }, "scale");
  builder.output("y", call(switch_layer(which, {Function(relu, "relu"), partial(scale, number(3))}), hidden));
  return builder.finish();
}

}  // namespace

TEST_CASE("the text form shows the explicit control nodes") {
  CHECK(to_string(small_graph()) == R"(constant %bias: float32[2]
graph (%x: float32[batch, 2], %which: int32[]) {
  %hidden: float32[batch, 2] = add(%x, %bias)
  %6: function = partial(@scale, 3)
  %8: function = switch_layer(%which, @relu, %6)
  %14: float32[batch, 2] = call(%8, %hidden) runs @scale#0, @relu#1
  return %14
}
function @scale#0 (%9: float32[], %10: float32[batch, 2]) {
  %11: float32[batch, 2] = mul(%9, %10)
  return %11
}
function @relu#1 (%12: float32[batch, 2]) {
  %13: float32[batch, 2] = relu(%12)
  return %13
}
)");
}

TEST_CASE("function values are gone after the first pass") {
  const std::string text = compile(small_graph(), {.optimize = false}).optimized_text();
  CHECK(occurrences(text, "branch(%which)") == 1);
  for (const char* gone : {"call", "partial", "switch", "function"}) CHECK_FALSE(contains(text, gone));
}

TEST_CASE("the verifier finds each kind of damage") {
  const auto damaged = [](const std::function<void(detail::Ir&)>& damage) {
    detail::Ir ir = detail::GraphAccess::ir(small_graph());
    damage(ir);
    detail::verify(ir);
  };
  CHECK_NOTHROW(damaged([](detail::Ir&) {}));
  CHECK_FAILS(ValueError, "used where it is not defined",
              damaged([](detail::Ir& ir) { std::swap(ir.main.nodes[1], ir.main.nodes[2]); }));
  CHECK_FAILS(ValueError, "used where it is not defined",
              damaged([](detail::Ir& ir) { ir.main.results = ir.bodies[0].block.results; }));
  CHECK_FAILS(ValueError, "defined twice",
              damaged([](detail::Ir& ir) { ir.main.nodes.push_back(ir.main.nodes[0]); }));
  CHECK_FAILS(ValueError, "declared as", damaged([](detail::Ir& ir) {
                ir.values[ir.main.nodes[0].outputs[0]].type.tensor.shape = {7};
              }));
  CHECK_FAILS(ValueError, "number of parameters or results",
              damaged([](detail::Ir& ir) { ir.bodies[1].block.results.clear(); }));
}

TEST_CASE("symbolic sizes flow through shape rules") {
  GraphBuilder builder;
  const Tensor image = builder.input("image", DType::float32, {"n", 3, "h", 32});
  const Tensor features =
      max_pool(conv(image, Tensor::empty({8, 3, 3, 3}), {.strides = {2}, .pads = {1}}), {2});
  CHECK(features.shape() == Shape{"n", 8, "(h + 1) / 4", 8});
  CHECK(reshape(image, {image.dim(0), -1}).shape() == Shape{"n", "96 * h"});
  CHECK(concat({image, image}).dim(0) == Dim("2 * n"));
  CHECK_FAILS(ValueError, "matmul(float32[n, 3, h, 32], float32[5, 5])",
              matmul(image, Tensor::empty({5, 5})));
}

TEST_CASE("inner values are fetched by name, whatever was fused") {
  const Graph graph = small_graph();
  const NamedTensors results = compile(graph.with_outputs({"hidden"}))
                                   .run_named({{"x", values({-5, 5}, {1, 2})}, {"which", index_of(0)}});
  CHECK_SAME(results.at("hidden"), values({-4, 7}, {1, 2}));
  CHECK_SAME(results.at("y"), values({0, 7}, {1, 2}));
  CHECK(graph.weights().size() == 1);
  CHECK_FAILS(ValueError, "no value named 'hiden'", graph.with_outputs({"hiden"}));
}

TEST_CASE("the builder rejects clashing names and sizes that no input gives") {
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {"2 * n"});
  CHECK_FAILS(ValueError, "given to two values", builder.name("x", x + 1));
  builder.output("y", x);
  CHECK_FAILS(ValueError, "two outputs", builder.output("y", x));
  CHECK_FAILS(ValueError, "the symbol 'n'", builder.finish());
  CHECK_FAILS(RuntimeError, "finished", builder.output("z", x));
}
