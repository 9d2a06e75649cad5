#include <engine/ops/define.hpp>
#include <engine/ops/registry.hpp>

#include "support/onnx_writer.hpp"

namespace {

std::string place(int line) { return "debugging_test.cpp:" + std::to_string(line); }

/// The message of the Error that it throws.
template <class Body>
std::string failure_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "no failure";
}

/// An identity whose kernel adds 1 if it is given two threads.
Tensor racy(const Tensor& x) {
  static const Op op{.name = "racy",
                     .dtypes = same_dtype<Accepts::floats>,
                     .shapes = same_shape,
                     .reference = [](KernelRequest& request) {
                       return Kernel{[count = request.inputs[0].count(),
                                      slip = request.threads - 1](const KernelArgs& args) {
                         for (std::int64_t i = 0; i < count; ++i)
                           args.output<float>()[i] = args.input<float>(0)[i] + slip;
                       }};
                     }};
  return apply_one(op, {x});
}

/// `trips` times doubles x, and then negates it if `which` is 1.
Graph nested_graph() {
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {"n"});
  const Tensor trips = builder.input("trips", DType::int32, {});
  const Tensor which = builder.input("which", DType::int32, {});
  const auto body = [&](Tensor i, Tensor v) { return std::pair(i + 1, builder.name("tripled", v * 3) - v); };
  const Tensor doubled = while_loop([&](Tensor i, Tensor) { return i < trips; }, body, index_of(0), x)[1];
  const auto negate = [&](Tensor v) { return 1 - builder.name("shifted", v + 1); };
  builder.output("y", call(switch_layer(which, {[](Tensor v) { return v; }, negate}), doubled));
  return builder.finish();
}

}  // namespace

TEST_CASE("a value in a loop or branch is fetched as it last was, or empty if the run did not reach it") {
  const TemporaryFolder folder;
  std::vector graphs{nested_graph()};
  save(graphs[0], folder / "model.safetensors");
  graphs.push_back(load(folder / "model.safetensors"));
  for (const Graph& graph : graphs) {
    const Graph fetching = graph.with_outputs({"tripled", "shifted"});
    verify_each_pass(fetching);
    const CompiledGraph model = compile(fetching);
    CHECK_SAME(model.run({values({1, 2}), index_of(2), index_of(1)}),
               Tensors{values({-4, -8}), values({6, 12}), values({5, 9})});
    CHECK_SAME(model.run({values({1, 2}), index_of(0), index_of(0)}),
               Tensors{values({1, 2}), zeros({0}), zeros({0})});
  }
}

TEST_CASE("a value in an ONNX subgraph is fetched") {
  using namespace onnx_writer;
  const std::string then =
      graph({}, {}, {node("Neg", {"x"}, {"inner"}), node("Relu", {"inner"}, {"a"})}, {"a"});
  const std::string otherwise = graph({}, {}, {node("Abs", {"x"}, {"b"})}, {"b"});
  const Graph loaded = load_graph(
      graph({input("x", DType::float32, {"2"}), input("c", DType::boolean, {})}, {},
            {node("If", {"c"}, {"y"},
                  {graph_attribute("then_branch", then), graph_attribute("else_branch", otherwise)})},
            {"y"}));
  CHECK_SAME(compile(loaded.with_outputs({"inner"})).run({values({1, -2}), Tensor::scalar(true)}),
             Tensors{values({0, 2}), values({-1, 2})});
}

TEST_CASE("the first node that diverges is named, in a branch too") {
  GraphBuilder builder;
  const Tensor x = relu(builder.input("x", DType::float32, {2}));
  const auto faulty = [&](Tensor v) { return builder.name("culprit", racy(v * 2)) * 3; };
  builder.output("y", exp(call(switch_layer(builder.input("which", DType::int32, {}), {neg, faulty}), x)));
  const Graph graph = builder.finish();
  const auto compare = [&](int which, int threads) {
    return find_divergence(graph, {values({1, 2}), index_of(which)}, {.threads = threads},
                           {.threads = 1, .optimize = false});
  };
  CHECK_FALSE(compare(1, 1));
  CHECK_FALSE(compare(0, 2));
  const std::optional<Divergence> found = compare(1, 2);
  REQUIRE(found);
  CHECK(contains(found->node, "node 'culprit': racy(float32[2])"));
  CHECK(found->error == 0.25);
}

TEST_CASE("enginectl diff names where backends, and optimised and plain runs, first differ") {
  const TemporaryFolder folder;
  Generator random(1);
  GraphBuilder builder;
  const Tensor x = neg(builder.input("x", DType::float32, {1, 8, 9, 9}));
  const Tensor features = builder.name("features", conv(x, random.normal({8, 8, 3, 3})));
  const auto statistic = [&] { return random.uniform({8}, 1, 2); };
  builder.output(
      "y", builder.name("normed", batch_norm(features, statistic(), statistic(), statistic(), statistic())));
  save(builder.finish(), folder / "model.safetensors");

  const Finished close = enginectl({"diff", folder / "model.safetensors"});
  CHECK(close.status == 0);
  CHECK(contains(close.out, "agree"));
  const Finished backends = enginectl({"diff", folder / "model.safetensors", "--backend", "simd", "--against",
                                       "reference", "--tolerance", "0"});
  CHECK(backends.status == 1);
  CHECK(contains(backends.out, "node 'features': conv("));
  // Folding the norm into the weights changes the rounding.
  const Finished passes = enginectl({"diff", folder / "model.safetensors", "--backend", "reference",
                                     "--against", "unoptimized", "--tolerance", "0"});
  CHECK(passes.status == 1);
  CHECK(contains(passes.out, "node 'normed'"));
}

TEST_CASE("the check mode names the first node with NaN or infinity, forward and backward") {
  const int line = __LINE__ + 1;
  const auto length = [](Tensor x) { return sum(sqrt(x * 2)); };
  const auto eagerly = [](const Function& function, const Tensor& x) {
    const EagerScope scope({.check_finite = true});
    return function(x);
  };
  const auto compiled = [](const Function& function, const Tensor& x) {
    return compile(function, {.check_finite = true})(x);
  };
  for (const auto run : {+eagerly, +compiled}) {
    CHECK_SAME(run(length, values({2, 8})), number(6));
    const std::string forward = failure_of([&] { run(length, values({2, -1})); });
    INFO(forward);
    CHECK(contains(forward, "sqrt(float32[2]"));
    CHECK(contains(forward, "NaN at [1]"));
    CHECK(contains(forward, place(line)));
    const std::string backward = failure_of([&] { run(grad(length), values({0, 1})); });
    INFO(backward);
    CHECK(contains(backward, "the gradient of sqrt"));
    CHECK(contains(backward, "infinity at [0]"));
    const Tensor mask = values({0, -inf});
    CHECK_SAME(run([&](Tensor x) { return softmax(x + mask); }, values({1, 2})), values({1, 0}));
  }
}

TEST_CASE("enginectl --check-finite names the node") {
  const TemporaryFolder folder;
  GraphBuilder builder;
  builder.output("y", relu(builder.name("logged", log(builder.input("x", DType::float32, {1})))));
  save(builder.finish(), folder / "model.json");
  save_tensor(zeros({1}), folder / "x.npy");
  CHECK(enginectl({"run", folder / "model.json", "-i", folder / "x.npy", "-o", folder / "out"}).status == 0);
  const Finished checked = enginectl(
      {"run", folder / "model.json", "-i", folder / "x.npy", "-o", folder / "out", "--check-finite"});
  CHECK(checked.status == 1);
  CHECK(contains(checked.err, "node 'logged': log(float32[1])"));
}

TEST_CASE("errors carry the program's file and line: at once, when planned, and when run") {
  const Tensor row = ones({3});
  CHECK(contains(failure_of([&] { matmul(row, ones({4})); }), place(__LINE__)));
  CHECK(contains(failure_of([&] { row + ones({4}); }), place(__LINE__)));
  CHECK(contains(failure_of([&] { concat({row, ones({1, 1})}); }), place(__LINE__)));
  CHECK(contains(failure_of([&] { nn::Dense(4, 2)(row); }), place(__LINE__)));

  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {"n"});
  const int line = __LINE__ + 1;
  builder.output("product", matmul(x, row));
  builder.output("picked", gather(x, builder.input("i", DType::int32, {})));
  builder.output("routed", call(switch_layer(builder.input("which", DType::int32, {}), {relu, neg}), x));
  const CompiledGraph model = compile(builder.finish());
  CHECK(contains(failure_of([&] { model.run({ones({4}), index_of(0), index_of(0)}); }), place(line)));
  CHECK(contains(failure_of([&] { model.run({row, index_of(5), index_of(0)}); }), place(line + 1)));
  CHECK(contains(failure_of([&] { model.run({row, index_of(0), index_of(5)}); }), place(line + 2)));
  CHECK_FALSE(contains(failure_of([&] { load("missing.onnx"); }), "debugging_test.cpp"));
}

TEST_CASE("a plan counts the bytes that a look-up reads, and the products in attention's gradient") {
  const auto step_of = [](const std::string& op, const std::vector<TensorType>& types, const auto& body) {
    Tensors inputs;
    for (const TensorType& type : types) inputs.push_back(zeros(type.shape, type.dtype));
    GraphBuilder builder;
    Tensors traced;
    for (const TensorType& type : types)
      traced.push_back(builder.input("x" + std::to_string(traced.size()), type.dtype, type.shape));
    builder.output("y", body(traced));
    const std::vector<PlanStep> steps = compile(builder.finish(), {.threads = 1}).plan(inputs).steps;
    const auto found = std::ranges::find(steps, op, &PlanStep::op);
    REQUIRE(found != steps.end());
    return *found;
  };
  const std::vector<TensorType> lookup{{DType::float32, {1000, 8}}, {DType::int32, {3}}};
  const auto rows = [](Tensor table, Tensor indices) { return gather(table, indices, 0); };
  CHECK(step_of("gather", lookup, [&](const Tensors& x) { return rows(x[0], x[1]); }).bytes ==
        4 * (3 * 8 + 3 + 3 * 8));
  CHECK(step_of("sparse_gradient", lookup, [&](const Tensors& x) {
          return grad([&](Tensor table) { return rows(table, x[1]) * rows(table, x[1] + 1); })(x[0]);
        }).bytes == 4 * (6 * 8 + 1000 * 8) + 8 * 6);  // both at once, with int64 indices

  // Five products of 16 queries, 24 keys and a depth of 8: the scores again, and four gradients.
  const TensorType keys{DType::float32, {1, 1, 24, 8}};
  CHECK(step_of("attention_gradient", {{DType::float32, {1, 1, 16, 8}}, keys, keys}, [](const Tensors& x) {
          return grad([&](Tensor query) { return attention(query, x[1], x[2]); })(x[0]);
        }).flops == 5 * 2 * 16 * 24 * 8);
}
