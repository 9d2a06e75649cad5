// A cell's tree, its modes and its compiled graphs.
#include "support/testing.hpp"

namespace {

using T = const Tensor&;
using Names = std::vector<std::string>;

Names names_of(const Parameters& parameters) {
  Names names;
  for (const Parameter& parameter : parameters) names.push_back(parameter.name());
  return names;
}

struct Scale : nn::CellOf<Scale> {
  explicit Scale(double factor = 2) : w(parameter("w", number(factor))) {}
  Tensor construct(T x) const { return x * w; }
  Parameter w;
};

struct Block : nn::CellOf<Block> {
  nn::Dense& dense = child<nn::Dense>("dense", 2, 2);
  nn::BatchNorm& norm = child<nn::BatchNorm>("norm", 2);
  Tensor construct(T x) { return norm(dense(x)); }
};

struct Net : nn::CellOf<Net> {
  Block& block = child<Block>("block");
  Scale& scale = child<Scale>("scale");
  Parameter offset = parameter("offset", zeros({2}));
  Tensor construct(T x) { return scale(block(x)) + offset; }
};

}  // namespace

TEST_CASE("parameters are named by their path, and listed own first, then depth first") {
  Net net;
  CHECK(names_of(net.get_parameters()) ==
        Names{"offset", "block.dense.weight", "block.dense.bias", "block.norm.gamma", "block.norm.beta",
              "block.norm.moving_mean", "block.norm.moving_variance", "scale.w"});
  CHECK(names_of(net.untrainable_params()) == Names{"block.norm.moving_mean", "block.norm.moving_variance"});
  CHECK(net.trainable_params().size() == 6);
  CHECK(names_of(net.trainable_params(false)) == Names{"offset"});
  CHECK(net.id().starts_with("Net("));

  const train::WithLossCell wrapper(net, nn::MSELoss());
  CHECK(names_of(wrapper.get_parameters()) == names_of(net.get_parameters()));
  CHECK(net.offset.name() == "offset");

  Scale shared;
  CHECK(nn::SequentialCell(shared, shared).get_parameters().size() == 1);
}

TEST_CASE("two parameters of one name are an error when compiling") {
  Net net;
  net.scale.w.set_name("offset");
  CHECK_FAILS(ValueError, "two parameters are named 'offset'", net.compile(ones({1, 2})));
}

TEST_CASE("apply visits children first, and flags and the phase spread as asked") {
  Net net;
  Names visited;
  CHECK(&net.apply([&](const nn::Cell& cell) {
    visited.push_back(cell.id().substr(0, cell.id().find('(')));
  }) == &net);
  CHECK(visited == Names{"Dense", "BatchNorm", "Block", "Scale", "Net"});

  net.add_flags({{"top", true}}).add_flags_recursive({{"all", 3}});
  CHECK(net.flags().size() == 2);
  CHECK(net.block.norm.flags() == nn::Flags{{"all", 3}});
  CHECK(net.phase() == "predict");
  CHECK(net.set_train().phase() == "train");
  CHECK(net.block.norm.training());
}

TEST_CASE("insert_child_to_cell adds or replaces, and names by the path") {
  Net net;
  const Tensor x = values({1, 2}, {1, 2});
  const Tensor unscaled = net.compile_and_run(x) / 2;
  net.insert_child_to_cell("scale", Scale(5));
  CHECK_CLOSE(net(x), unscaled * 5);
  CHECK_CLOSE(net.compile_and_run(x), unscaled * 5);
  CHECK(net.get_parameters().back().name() == "scale.w");
  net.insert_child_to_cell("extra", nn::ReLU());
  CHECK(net.children().back().first == "extra");

  for (const char* name : {"", "a.b", "offset"})
    CHECK_THROWS_AS(net.insert_child_to_cell(name, nn::ReLU()), KeyError);
  CHECK_FAILS(ValueError, "contains the cell", net.block.insert_child_to_cell("loop", net));
}

TEST_CASE("a call with the wrong number of arguments is a TypeError") {
  CHECK_FAILS(TypeError, "takes 2 tensors", Scale().invoke({number(1), number(2)}));
}

TEST_CASE("to_float casts on use, the last call wins, and weights keep their dtype") {
  nn::SequentialCell net(Scale(1.0001), Scale(1000));
  net.to_float(DType::float16);
  for (const Tensor& y : {net(number(100)), net.compile_and_run(number(100))})
    CHECK_SAME(y, cast(number(inf), DType::float16));
  CHECK_SAME(net(number(1)), cast(number(1000), DType::float16));
  CHECK_SAME(grad(net, {{}, net.trainable_params()})(number(1)).as<Tensors>(), {number(1000), number(1)});
  net.to_float(DType::float32);
  CHECK_CLOSE(net.compile_and_run(number(100)), number(100010));
  CHECK_FAILS(ValueError, "to_float takes", net.to_float(DType::int32));
}

TEST_CASE("a graph is compiled per phase, signature and setting, and never for a new value") {
  struct Repeats : nn::CellOf<Repeats> {
    nn::CellList& layers = child<nn::CellList>("layers", Scale(2), Scale(3));
    Tensor construct(T x, T which, int times) const {
      return call(layers[which], x).tensor() * times + (training() ? 1 : 0);
    }
  } net;
  const auto fast = compile(net);
  CHECK_SAME(fast(number(1), index_of(0), 1), number(2));
  CHECK_SAME(fast(number(2), index_of(1), 1), number(6));
  assign(net.trainable_params()[1], 4);
  CHECK_SAME(fast(number(2), index_of(1), 1), number(8));
  CHECK(net.compilations() == 1);
  CHECK_SAME(fast(number(1), index_of(0), 5), number(10));
  CHECK_SAME(fast(values({1}), index_of(0), 1), values({2}));
  net.set_train();
  CHECK_SAME(fast(number(1), index_of(0), 1), number(3));
  CHECK(net.compilations() == 4);
  net.set_train(false);
  CHECK_SAME(net.compile(number(1), index_of(0), 1).run({number(7), index_of(0)}), {number(14)});
  CHECK(net.compilations() == 4);
}

TEST_CASE("set_inputs makes one graph serve all sizes, and checks each call") {
  struct Pairs : nn::CellOf<Pairs> {
    static Tensor construct(T x, const Tensors& more, int times) { return (x + more[0]) * times; }
  } net;
  net.set_inputs({{DType::float32, {-1, 2}}, nn::InputSpec::tuple({{DType::float32, {2}}}), 3});
  CHECK(net.get_inputs().size() == 3);
  const Tensors more{ones({2})};
  for (const int rows : {1, 4, 9})
    CHECK_SAME(net.compile_and_run(ones({rows, 2}), more, 3), full({rows, 2}, 6));
  CHECK(net.compilations() == 1);
  CHECK_SAME(net.compile_and_run(number(1), more, 3), full({2}, 6));

  for (const bool is_compiled : {false, true}) {
    net.set_compiled(is_compiled);
    CHECK_FAILS(ValueError, "input 0: expected float32[-1, 2], got float64[1, 2]",
                net(ones({1, 2}, DType::float64), more, 3));
    CHECK_FAILS(ValueError, "the rank differs", net(ones({2}), more, 3));
    CHECK_FAILS(ValueError, "axis 1 must have size 2", net(ones({1, 1}), more, 3));
    CHECK_FAILS(ValueError, "input 1: item 0", net(ones({1, 2}), Tensors{ones({1})}, 3));
    CHECK_FAILS(ValueError, "expected 1 items, got 2", net(ones({1, 2}), Tensors(2, more[0]), 3));
    CHECK_FAILS(ValueError, "expected the value 3, got 4", net(ones({1, 2}), more, 4));
    CHECK_FAILS(ValueError, "3 declared inputs, got 1", net.invoke({ones({1, 2})}));
    CHECK_FAILS(TypeError, "expected a tuple, got tensor", net.invoke({ones({1, 2}), more[0], more[0]}));
  }
}

TEST_CASE("set_jit_config takes effect once, and training wrappers inherit it") {
  const auto kernels_at = [](nn::JitLevel level) {
    nn::Lambda net([](T x) { return relu(x * 1 + 2); });
    CHECK(net.set_jit_config({level}));
    CHECK_FALSE(net.set_jit_config({}));
    return net.compile(ones({4})).plan({ones({4})}).steps.size();
  };
  CHECK(kernels_at(nn::JitLevel::O0) > kernels_at(nn::JitLevel::O1));
  CHECK(kernels_at(nn::JitLevel::O1) > kernels_at(nn::JitLevel::O2));

  nn::Dense net(2, 2);
  CHECK_FAILS(ValueError, "not linked", net.set_jit_config({.backend = "tpu"}));
  net.set_jit_config({.backend = "eigen"});
  train::TrainOneStepCell step(train::WithLossCell(net, nn::MSELoss()), optim::SGD(net.trainable_params()));
  const Tensor x = ones({3, 2});
  const PlanReport plan = step.compile(x, x).plan({x, x});
  CHECK(std::ranges::count(plan.steps, "simd", &PlanStep::backend) == 0);
}

TEST_CASE("lazy parameters are filled once, with the values that they would have had") {
  const auto make = [](bool is_lazy) {
    seed_random(4);
    std::optional<NoInitParameters> scope;
    if (is_lazy) scope.emplace();
    return Block();
  };
  Block eager = make(false);
  Block lazy = make(true);
  const Parameter alias = lazy.dense.weight;
  CHECK_FALSE(alias.has_data());
  CHECK_SAME(lazy.compile_and_run(ones({1, 2})), eager.compile_and_run(ones({1, 2})));
  CHECK(alias.has_data());

  const Block other = make(true);
  assign(other.dense.bias, 7);
  other.init_parameters_data();
  CHECK_SAME({other.dense.weight, other.dense.bias}, {eager.dense.weight, full({2}, 7)});
}

TEST_CASE("flatten_weights packs the trainable weights, and compiled graphs follow them") {
  Net net;
  const Tensor x = values({1, 2}, {1, 2});
  const Tensor before = net.compile_and_run(x);
  const Tensors chunks = net.flatten_weights(24);
  REQUIRE(chunks.size() == 3);
  CHECK((chunks[0].count() == 6 && chunks[1].count() == 6 && chunks[2].count() == 1));
  CHECK_SAME(net.compile_and_run(x), before);
  const Tensors whole = net.flatten_weights();
  REQUIRE(whole.size() == 1);
  slice(whole[0], 0, 0, 2).copy_from(values({10, 20}));
  CHECK_CLOSE(net.compile_and_run(x), before + values({10, 20}));
  CHECK_FAILS(ValueError, "negative", net.flatten_weights(-1));
}

TEST_CASE("less_bn skips all but the last BatchNorm of a residual branch") {
  struct Residual : nn::CellOf<Residual> {
    nn::BatchNorm& stem = child("stem", nn::BatchNorm(1, {.eps = 0}));
    nn::BatchNorm& first = child("first", nn::BatchNorm(1, {.eps = 0}));
    nn::BatchNorm& last = child("last", nn::BatchNorm(1, {.eps = 0}));
    Tensor construct(T input) {
      const Tensor x = stem(input);
      return x + last(relu(first(x)));
    }
  } net;
  assign(net.stem.gamma, 2);
  assign(net.first.gamma, 3);
  assign(net.last.gamma, 5);
  CHECK_SAME(net.compile_and_run(ones({1, 1})), full({1, 1}, 2 + 30));
  net.set_boost("less_bn");
  CHECK_SAME(net.compile_and_run(ones({1, 1})), full({1, 1}, 2 + 10));
  CHECK_SAME(net(ones({1, 1})), full({1, 1}, 2 + 10));
  CHECK_FAILS(ValueError, "less_bn", net.set_boost("more"));
}

TEST_CASE("an exported cell loads as a GraphCell") {
  const TemporaryFolder folder;
  nn::Conv2d net(1, 1, 3, {.weight_init = init::ones()});
  const Tensor x = ones({1, 1, 3, 3});
  const Tensor expected = values({4, 6, 4, 6, 9, 6, 4, 6, 4}, x.shape());
  for (const char* name : {"net.safetensors", "net.json"}) {
    export_cell(net, {x}, folder / name);
    const Graph graph = load(folder / name);
    nn::GraphCell cell(graph);
    CHECK_SAME(cell(x).tensor(), expected);
    CHECK(cell.compilations() == 1);
    CHECK(names_of(cell.trainable_params()) == Names{"weight"});
    check_every_way(grad(cell, {{}, cell.trainable_params()}), {x}, {expected});

    CHECK_SAME(nn::GraphCell(graph, {{"weight", x * 2}, {"unknown", x}})(x).tensor(), expected * 2);
    CHECK_FAILS(ValueError, "its replacement is float32[3]", nn::GraphCell(graph, {{"weight", ones({3})}}));
    CHECK_SAME(nn::GraphCell(graph, {{"weight", cast(x, DType::float64)}})(x).tensor(), expected);
    CHECK_THROWS_AS(nn::GraphCell(graph, {{"unknown", x}}), ValueError);
  }
}

TEST_CASE("export saves the predicting form, with declared sizes and what is trainable") {
  const TemporaryFolder folder;
  Net net;
  net.set_inputs({{DType::float32, {"batch", 2}}});
  net.set_train();
  export_cell(net, {ones({1, 2})}, folder / "net.safetensors");
  CHECK(net.block.norm.training());
  nn::GraphCell cell(load(folder / "net.safetensors"));
  const Tensor x = Generator(1).normal({5, 2});
  net.set_train(false);
  CHECK_CLOSE(cell(x).tensor(), net(x));
  CHECK(cell.trainable_params().size() == 6);
  CHECK(cell.untrainable_params().size() == 2);
}

TEST_CASE("a loaded graph is differentiated through its branches and loops") {
  const TemporaryFolder folder;
  struct Looping : nn::CellOf<Looping> {
    nn::CellList& layers = child<nn::CellList>("layers", Scale(2), Scale(3), Scale(5));
    Tensor construct(T x, T steps) const {
      const auto body = [&](T i, T y) { return std::pair(i + 1, call(layers[i], y)); };
      return while_loop([&](T i, T) { return i < steps; }, body, index_of(0), x)[1];
    }
  } net;
  export_cell(net, {number(1), index_of(1)}, folder / "net.safetensors");
  nn::GraphCell cell(load(folder / "net.safetensors"));
  Parameters weights = cell.trainable_params();
  std::ranges::sort(weights, {}, &Parameter::name);
  check_every_way(grad(cell, {{0}, weights}), {number(7), index_of(2)},
                  {number(6), number(21), number(14), number(0)});
}
