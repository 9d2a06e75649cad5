// Imported models whose sizes or ranks are not what they seem. The expected results are ONNX Runtime's.

#include "support/onnx_writer.hpp"

using namespace onnx_writer;

namespace {

std::string floats(const std::string& name, const Texts& shape) { return input(name, DType::float32, shape); }
Tensor longs(const std::vector<double>& elements) { return values(elements, DType::int64); }
Tensor counting(const Shape& shape) { return reshape(arange(shape.count(), DType::float32), shape); }
std::string on_axis(std::int64_t axis) { return int_attribute("axis", axis); }

struct Run {
  Tensors inputs;
  Tensors expected;
};

/// Compiled, in one session and as a cell.
void check_runs(const Graph& imported, const std::vector<Run>& runs) {
  verify_each_pass(imported);
  const CompiledGraph compiled = compile(imported);
  nn::GraphCell cell(imported);
  for (int round = 0; round < 2; ++round) {
    for (const auto& [inputs, expected] : runs) {
      CHECK_CLOSE(compiled.run(inputs), expected, 1e-5);
      CHECK_CLOSE(call_eagerly(cell, inputs), expected, 1e-5);
      // As a training step does, with fixed sizes.
      if (round == 0) CHECK_CLOSE(compile(trace(cell, ports_for(inputs))).run(inputs), expected, 1e-5);
    }
  }
}

void check_saved_too(const Graph& imported, const std::vector<Run>& runs) {
  check_runs(imported, runs);
  const TemporaryFolder folder;
  for (const char* name : {"model.safetensors", "model.json", "model.onnx"}) {
    CAPTURE(name);
    save(imported, folder / name);
    check_runs(load(folder / name), runs);
  }
}

std::string if_node(const std::string& condition, const std::string& output, const Texts& then_nodes,
                    const Texts& else_nodes) {
  return node("If", {condition}, {output},
              {graph_attribute("then_branch", graph({}, {}, then_nodes, {output + "_then"})),
               graph_attribute("else_branch", graph({}, {}, else_nodes, {output + "_else"}))});
}

/// As PyTorch exports `to = from.squeeze(1)`. It needs the initializer "one".
Texts exported_squeeze(const std::string& from, const std::string& to) {
  return {node("Shape", {from}, {to + "_shape"}), node("Gather", {to + "_shape", "one"}, {to + "_size"}),
          node("Equal", {to + "_size", "one"}, {to + "_is_one"}),
          if_node(to + "_is_one", to, {node("Squeeze", {from, "one"}, {to + "_then"})},
                  {node("Identity", {from}, {to + "_else"})})};
}

Graph after_squeeze(const Texts& more, Texts initializers = {}) {
  Texts nodes = exported_squeeze("x", "s");
  nodes.insert(nodes.end(), more.begin(), more.end());
  initializers.push_back(int64s("one", {1}));
  return load_graph(graph({floats("x", {"2", "n", "2"})}, initializers, nodes, {"y"}));
}

}  // namespace

TEST_CASE("axes with one name in an ONNX model may get different sizes") {
  for (const char* name : {"n", "batch size", "-1", "*", "?"}) {
    CAPTURE(name);
    const Graph imported =
        load_graph(graph({floats("a", {name}), floats("b", {name})}, {int64s("front", {0})},
                         {node("Shape", {"b"}, {"shape"}), node("Unsqueeze", {"b", "front"}, {"row"}),
                          node("Concat", {"a", "b"}, {"both"}, {on_axis(0)}), node("Size", {"a"}, {"size"}),
                          node("Equal", {"shape", "size"}, {"same"})},
                         {"shape", "row", "both", "same"}));
    const auto run = [](std::int64_t a, std::int64_t b) {
      return Run{{ones({a}), counting({b})},
                 {full({1}, b, DType::int64), counting({1, b}), concat({ones({a}), counting({b})}),
                  full({1}, a == b, DType::boolean)}};
    };
    check_saved_too(imported, {run(2, 2), run(2, 3), run(4, 1), run(0, 3), run(3, 3)});
  }
}

TEST_CASE("an ONNX model's axis names stay in its types, and sizes that do not fit are still refused") {
  const Graph imported =
      load_graph(graph({floats("a", {"n", "2"}), floats("b", {"n", "2"})}, {tensor("w", values({1, 2}))},
                       {node("Add", {"a", "b"}, {"sum"}), node("Mul", {"sum", "w"}, {"y"})}, {"y"}));
  const TemporaryFolder folder;
  save(imported, folder / "model.safetensors");
  for (const Graph& each : {imported, load(folder / "model.safetensors")}) {
    CHECK(each.outputs()[0].type.shape == Shape{"n", 2});
    const CompiledGraph compiled =
        compile(each.with_weights({{"w", values({10, 20})}}).with_outputs({"sum"}));
    CHECK_SAME(compiled.run({ones({1, 2}), ones({2, 2})}),
               Tensors{values({20, 40, 20, 40}, {2, 2}), full({2, 2}, 2)});
    CHECK_FAILS(ValueError, "cannot be broadcast", compiled.run({ones({3, 2}), ones({2, 2})}));
    CHECK_FAILS(ValueError, "axis 1 must have size 2", compiled.run({ones({3, 3}), ones({2, 2})}));
    CHECK_FALSE(find_divergence(each, {ones({1, 2}), ones({2, 2})}, {}, {.optimize = false}, 1e-6));
  }

  nn::GraphCell cell(imported);
  const auto loss = [&](const Tensor& a) { return sum(cell(a, ones({3, 2})).tensor()); };
  CHECK_SAME(grad(loss, {.weights = cell.trainable_params()})(ones({1, 2}))[1][0].tensor(), values({6, 6}));
}

TEST_CASE("attention whose mask shares axis names with its input is still recognised after saving") {
  const Graph imported = load_graph(
      graph({floats("x", {"batch", "length", "4"}), floats("mask", {"batch", "1", "length"})},
            {int64s("front", {0})},
            {node("Transpose", {"x"}, {"keys"}, {ints_attribute("perm", {0, 2, 1})}),
             node("MatMul", {"x", "keys"}, {"scores"}), node("Add", {"scores", "mask"}, {"masked"}),
             node("Softmax", {"masked"}, {"weights"}), node("MatMul", {"weights", "x"}, {"mixed"}),
             node("Unsqueeze", {"mixed", "front"}, {"y"})},
            {"y"}));
  const TemporaryFolder folder;
  Graph saved = imported;
  for (const char* name : {"1.onnx", "2.safetensors", "3.onnx", "4.json"}) {
    save(saved, folder / name);
    saved = load(folder / name);
    const CompiledGraph compiled = compile(saved);
    CHECK(contains(compiled.optimized_text(), "attention("));
    CHECK(saved.outputs()[0].type.shape == Shape{1, "batch", "length", 4});
    CHECK_CLOSE(compiled.run({ones({1, 3, 4}), zeros({2, 1, 3})})[0], ones({1, 2, 3, 4}));
  }
}

TEST_CASE("a merged decoder takes an empty first cache") {
  const Graph decoder =
      load_graph(graph({floats("x", {"batch", "length"}), floats("past", {"batch", "past"}),
                        input("cached", DType::boolean, {"1"})},
                       {},
                       {if_node("cached", "y", {node("Concat", {"past", "x"}, {"y_then"}, {on_axis(1)})},
                                {node("Neg", {"x"}, {"y_else"})})},
                       {"y"}));
  const auto flag = [](bool value) { return full({1}, value, DType::boolean); };
  const Tensor x = counting({2, 1});
  check_saved_too(decoder, {{{x, zeros({0, 0}), flag(false)}, {-x}},
                            {{x, zeros({1, 0}), flag(false)}, {-x}},
                            {{x, ones({2, 1}), flag(true)}, {values({1, 0, 1, 1}, {2, 2})}}});
}

TEST_CASE("an ONNX Squeeze without axes removes those that turn out to be 1") {
  const Graph imported =
      load_graph(graph({floats("x", {"n", "1", "m"})}, {},
                       {node("Squeeze", {"x"}, {"y"}), node("Shape", {"y"}, {"shape"})}, {"y", "shape"}));
  check_saved_too(imported, {{{counting({1, 1, 3})}, {counting({3}), longs({3})}},
                             {{counting({2, 1, 3})}, {counting({2, 3}), longs({2, 3})}},
                             {{counting({2, 1, 1})}, {counting({2}), longs({2})}},
                             {{counting({1, 1, 1})}, {counting({}), longs({})}}});

  const Graph found = load_graph(graph(
      {floats("x", {"3"})}, {},
      {node("NonZero", {"x"}, {"at"}), node("Squeeze", {"at"}, {"list"}), node("Shape", {"list"}, {"y"})},
      {"y"}));
  check_saved_too(found, {{{values({0, 5, 0})}, {longs({})}}, {{values({1, 5, 0})}, {longs({2})}}});
}

TEST_CASE("operators that need a rank follow an If whose arms differ in rank") {
  const Tensor thin = counting({2, 1, 2});
  const Tensor wide = counting({2, 3, 2});
  check_saved_too(after_squeeze({node("Shape", {"s"}, {"y"})}),
                  {{{thin}, {longs({2, 2})}}, {{wide}, {longs({2, 3, 2})}}});
  check_saved_too(after_squeeze({node("Flatten", {"s"}, {"y"}, {on_axis(-1)})}),
                  {{{thin}, {counting({2, 2})}}, {{wide}, {counting({6, 2})}}});
  check_saved_too(after_squeeze({node("Unsqueeze", {"s", "one"}, {"y"})}),
                  {{{thin}, {thin}}, {{wide}, {counting({2, 1, 3, 2})}}});
  const Graph normalizing =
      after_squeeze({node("LayerNormalization", {"s", "gamma"}, {"y"}, {float_attribute("epsilon", 0)})},
                    {tensor("gamma", values({1, 3}))});
  check_saved_too(normalizing, {{{thin}, {broadcast_to(values({-1, 3}), {2, 2})}},
                                {{wide}, {broadcast_to(values({-1, 3}), {2, 3, 2})}}});
  CHECK_SAME(compile(normalizing.with_outputs({"s"})).run({thin})[1], counting({2, 2}));
  nn::GraphCell cell(normalizing);
  const auto loss = [&](const Tensor& x) { return sum(cell(x).tensor()); };
  CHECK_CLOSE(grad(loss, {.weights = cell.trainable_params()})(wide)[1][0].tensor(), values({-6, 6}));
  for (const Tensor& x : {thin, wide}) CHECK(trace(cell, ports_for({x})).outputs()[0].type.shape.is_static());
}

TEST_CASE("where only one rank fits what follows an If, no branch is left") {
  const Graph imported = after_squeeze(
      {node("Transpose", {"s"}, {"t"}, {ints_attribute("perm", {0, 1})}), node("MatMul", {"t", "w"}, {"y"})},
      {tensor("w", ones({2, 1}))});
  CHECK(imported.outputs()[0].type.shape == Shape{2, 1});
  CHECK_FALSE(contains(to_string(imported), "branch"));
  check_saved_too(imported, {{{counting({2, 1, 2})}, {values({1, 5}, {2, 1})}}});
  CHECK_FAILS(Error, "", compile(imported).run({counting({2, 3, 2})}));
}

TEST_CASE("one condition splits an ONNX graph once, also from within an If") {
  Texts nodes;
  Texts terms;
  for (int i = 0; i < 40; ++i) {
    const std::string name = "s" + std::to_string(i);
    Texts inner = exported_squeeze("x", name + "_then");
    Texts other = exported_squeeze("x", name + "_else");
    nodes.push_back(if_node("c", name, inner, other));
    nodes.push_back(node("Flatten", {name}, {terms.emplace_back(name + "_flat")}, {on_axis(-1)}));
  }
  nodes.push_back(node("Mean", terms, {"y"}));
  const Graph imported = load_graph(graph({floats("x", {"2", "n", "2"}), input("c", DType::boolean, {})},
                                          {int64s("one", {1})}, nodes, {"y"}));
  CHECK(occurrences(to_string(imported), "= branch") == 1 + 2 * 40);
  check_runs(imported, {{{counting({2, 1, 2}), Tensor::scalar(true)}, {counting({2, 2})}},
                        {{counting({2, 2, 2}), Tensor::scalar(false)}, {counting({4, 2})}}});
}

TEST_CASE("an arm of an ONNX If that does not fit the sizes fails only the runs that take it") {
  const std::string fits = node("Neg", {"x"}, {"y_then"});
  for (const std::string& misfit :
       {node("MatMul", {"x", "w"}, {"y_else"}), node("Reshape", {"x", "five"}, {"y_else"})}) {
    const Graph imported = load_graph(graph({floats("x", {"3"}), input("c", DType::boolean, {})},
                                            {tensor("w", ones({2, 2})), int64s("five", {5})},
                                            {if_node("c", "y", {fits}, {misfit})}, {"y"}));
    check_saved_too(imported, {{{ones({3}), Tensor::scalar(true)}, {-ones({3})}}});
    CHECK_FAILS(RuntimeError, "node 'y_else'", compile(imported).run({ones({3}), Tensor::scalar(false)}));
  }
  CHECK_FAILS(
      ValueError, "MatMul node",
      load_graph(graph({floats("x", {"3"}), input("c", DType::boolean, {})}, {tensor("w", ones({2, 2}))},
                       {if_node("c", "y", {node("MatMul", {"x", "w"}, {"y_then"})},
                                {node("MatMul", {"x", "w"}, {"y_else"})})},
                       {"y"})));
}

TEST_CASE("a search among constants may give an ONNX shape") {
  const Texts constants{int64s("sizes", {3, 7, 2}), tensor("keep", values({1, 0, 1}, DType::boolean)),
                        int64s("marks", {0, 0, 1, 1}), int64s("repeats", {3, 2, 3}), int64s("zero", {0})};
  const auto check = [&](Texts nodes, const Shape& expected) {
    nodes.push_back(node("Reshape", {"x", "shape"}, {"y"}));
    check_saved_too(load_graph(graph({floats("x", {"n", "1", "3"})}, constants, nodes, {"y"})),
                    {{{counting({2, 1, 3})}, {counting(expected)}}});
  };
  check({node("Compress", {"sizes", "keep"}, {"shape"})}, {3, 2});
  check({node("Shape", {"x"}, {"own"}), node("Compress", {"own", "keep"}, {"shape"}, {on_axis(0)})}, {2, 3});
  check({node("NonZero", {"marks"}, {"at"}), node("Squeeze", {"at", "zero"}, {"shape"})}, {2, 3});
  check({node("Unique", {"repeats"}, {"shape"})}, {2, 3});
}

TEST_CASE("a 0 in a computed ONNX shape copies the size") {
  const auto like = [](const Texts& sizes, const Texts& attributes = {}) {
    return load_graph(graph(
        {floats("x", {"a", "b"}), floats("like", sizes)}, {},
        {node("Shape", {"like"}, {"shape"}), node("Reshape", {"x", "shape"}, {"y"}, attributes)}, {"y"}));
  };
  const Tensor x = counting({2, 3});
  check_runs(like({"0", "3"}), {{{x, zeros({0, 3})}, {x}}});
  check_runs(like({"n", "m"}), {{{x, zeros({0, 3})}, {x}},
                                {{x, zeros({3, 2})}, {counting({3, 2})}},
                                {{x, zeros({0, 0})}, {x}},
                                {{zeros({2, 0}), zeros({0, 0})}, {zeros({2, 0})}}});
  check_runs(like({"n", "m"}, {int_attribute("allowzero", 1)}),
             {{{zeros({2, 0}), zeros({0, 5})}, {zeros({0, 5})}}});

  // The 0 is no input's size, or comes from data.
  for (const std::string& shorten : {node("Slice", {"like", "one", "many"}, {"short"}),
                                     node("Compress", {"like", "like_set"}, {"short"}, {on_axis(0)})}) {
    const Graph imported = load_graph(
        graph({floats("x", {"2", "3"}), floats("like", {"n"})},
              {int64s("one", {1}), int64s("many", {99}), int64s("rest", {-1})},
              {node("Cast", {"like"}, {"like_set"}, {int_attribute("to", 9)}), shorten,
               node("Shape", {"short"}, {"size"}), node("Concat", {"size", "rest"}, {"shape"}, {on_axis(0)}),
               node("Reshape", {"x", "shape"}, {"y"})},
              {"y"}));
    check_runs(imported, {{{x, counting({1})}, {x}}, {{x, counting({4})}, {counting({3, 2})}}});
  }
}

TEST_CASE("an empty part of an ONNX Concat need not fit the others") {
  const auto joining = [](const Texts& first, const Texts& second, std::int64_t axis) {
    return load_graph(graph({floats("a", first), floats("b", second)}, {},
                            {node("Concat", {"a", "b"}, {"y"}, {on_axis(axis)})}, {"y"}));
  };
  const Tensor x = counting({2, 3});
  const Tensor none = zeros({0, 0});
  for (const std::int64_t axis : {0, -1}) {
    check_saved_too(joining({"0", "0"}, {"2", "3"}, axis), {{{none, x}, {x}}});
    check_runs(joining({"p", "q"}, {"r", "s"}, axis),
               {{{none, x}, {x}}, {{x, none}, {x}}, {{x, x}, {concat({x, x}, axis)}}});
  }
  check_runs(joining({"n", "5"}, {"2", "3"}, 0), {{{zeros({0, 5}), x}, {x}}});
  CHECK_FAILS(ValueError, "cannot have the shape [1, 3]",
              compile(joining({"n", "5"}, {"2", "3"}, 0)).run({zeros({1, 5}), x}));
  CHECK_FAILS(ValueError, "differ on axis 1", joining({"1", "5"}, {"2", "3"}, 0));

  const std::string body = graph({field(1, "i"), field(1, "c"), field(1, "some")}, {},
                                 {node("Concat", {"some", "x"}, {"more"}, {on_axis(0)})}, {"c", "more"});
  const Graph collecting =
      load_graph(graph({floats("x", {"2", "3"}), input("n", DType::int64, {})}, {tensor("none", none)},
                       {node("Loop", {"n", "", "none"}, {"y"}, {graph_attribute("body", body)})}, {"y"}));
  check_saved_too(collecting, {{{x, Tensor::scalar<std::int64_t>(2)}, {concat({x, x})}},
                               {{x, Tensor::scalar<std::int64_t>(0)}, {none}}});
}

TEST_CASE("an ONNX Loop's counter and condition have the rank that its body declares") {
  for (const Texts& declared : {Texts{}, Texts{"1"}}) {
    const std::string body =
        graph({input("i", DType::int64, declared), input("c", DType::boolean, declared)}, {},
              {node("Gather", {"x", "i"}, {"row"}), node("Not", {"c"}, {"stops"})}, {"c", "row", "stops"});
    const Graph imported = load_graph(
        graph({floats("x", {"3", "2"})}, {int64s("n", {3}), tensor("yes", Tensor::scalar(true))},
              {node("Loop", {"n", "yes"}, {"y", "z"}, {graph_attribute("body", body)})}, {"y", "z"}));
    check_saved_too(imported, {{{counting({3, 2})},
                                {counting(declared.empty() ? Shape{3, 2} : Shape{3, 1, 2}),
                                 zeros(declared.empty() ? Shape{3} : Shape{3, 1}, DType::boolean)}}});
  }
}
