#include <random>

#include "support/mindir_writer.hpp"

using namespace mindir_writer;

namespace {

std::string floats(const Ints& dims) { return tensor_header(DType::float32, dims); }
const std::string counter = tensor_header(DType::int32, {});

Tensors run(const Graph& graph, const Tensors& inputs) {
  verify_each_pass(graph);
  Tensors results = compile(graph).run(inputs);
  CHECK_CLOSE(compile(graph, {.optimize = false}).run(inputs), results);
  return results;
}

/// One operator on x. Its other inputs are constants.
Tensors run_op(const std::string& op_type, const Tensor& x, const Texts& constants,
               const Options& attributes = {}) {
  Model model({{"x", floats(x.shape().sizes())}});
  Texts inputs{"x"};
  for (const std::string& value : constants) inputs.push_back(model.constant(value));
  model.output(model.op(op_type, inputs, attributes));
  return run(model.load(), {x});
}

/// `i = 0; while i < n: x = x * w; i += 1; if x > 100: break`, giving `(x + 1, i)`. The loop captures n and
/// w.
Model power_loop() {
  Model m({{"n", counter}, {"x", floats({})}});
  const std::string w = m.op("Load", {m.weight("w", tensor(number(3))), m.constant(token_value())});
  m.output(m.call("header", {m.constant(int_value(0)), "x"}));
  m.function("header", {"h:i", "h:x"});
  m.output(m.branch(m.op("Less", {"h:i", "n"}), {"body", "h:x", "h:i"}, {"after", "h:i", "h:x"}));
  m.function("body", {"b:x", "b:i"});
  const std::string x = m.op("Mul", {"b:x", w});
  const std::string i = m.op("ScalarAdd", {"b:i", m.constant(int_value(1))});
  const std::string result =
      m.branch(m.op("Greater", {x, m.constant(float_value(100))}), {"after", i, x}, {"header", i, x});
  m.output(m.op("Depend", {result, m.op("UpdateState", {m.constant(token_value()), result})}));
  m.function("after", {"a:i", "a:x"});
  m.output(m.op("MakeTuple", {m.op("Add", {"a:x", m.constant(int_value(1))}), "a:i"}));
  return m;
}

Model dense_model() {
  Model m({{"main:x", floats({-1, 2})}});
  const std::string token = m.constant(token_value());
  const auto weight = [&](const char* name, const Tensor& value) {
    return m.op("Load", {m.weight(name, tensor(value)), token});
  };
  const std::string product = m.op("MatMul", {"main:x", weight("fc.weight", values({1, 2, 3, 4}, {2, 2})),
                                              m.constant(bool_value(false)), m.constant(bool_value(true))});
  const std::string normal = m.op("BatchNorm",
                                  {product, weight("gamma", values({1, 2})), weight("beta", values({0, 1})),
                                   weight("mean", values({1, 1})), weight("variance", values({3, 3}))},
                                  {{"epsilon", float_value(1)}, {"is_training", bool_value(false)}});
  m.output(m.op("TupleGetItem", {normal, m.constant(int_value(0))}));
  return m;
}

}  // namespace

TEST_CASE("a MindIR model keeps its names and dynamic sizes, and trains without its statistics") {
  const Graph graph = dense_model().load();
  CHECK(graph.inputs()[0].name == "x");
  CHECK(to_string(graph.outputs()[0].type) == "float32[x_0, 2]");
  const Tensor x = values({1, 1, 0, 2}, {2, 2});
  CHECK_CLOSE(run(graph, {x})[0], values({1, 7, 1.5, 8}, {2, 2}));

  nn::GraphCell cell(graph);
  CHECK(cell.trainable_params().size() == 3);
  train::Model model(cell, nn::MSELoss(), optim::SGD(cell.trainable_params(), 0.1));
  model.train(1, train::Dataset({x, zeros({2, 2})}).batch(2));
  CHECK_CLOSE(cell.graph().weights().at("beta"), values({-0.125, 0.25}));
  CHECK_SAME(cell.graph().weights().at("mean"), values({1, 1}));
}

TEST_CASE("the older MindIR encoding has its attributes in the nodes") {
  const auto attribute = [](const std::string& name, const std::string& form, const std::string& value) {
    return field(5, field(1, name) + field(15, form) + value);
  };
  const auto node = [](const std::string& op, const Texts& inputs, const std::string& output,
                       const std::string& attributes) {
    return field(1, fields(1, inputs) + field(2, output) + field(4, op) + attributes);
  };
  const std::string graph =
      field(2, "g") + field(5, field(1, "g:x") + field(2, floats({2, 3}))) +
      node("Constant", {}, "perm",
           attribute("value", "scalar:Tuple[value1,value2,],", integers(10, {1, 0}) + integer(16, 7))) +
      node("Constant", {}, "type",
           attribute("value", "type:value0", field(12, integer(2, 7)) + integer(16, 19))) +
      node("Transpose", {"g:x", "perm"}, "t", attribute("", "shape:shape1,", field(12, floats({3, 2})))) +
      node("ReduceSum", {"t"}, "s",
           attribute("axis", "scalar:value0", int_value(1)) +
               attribute("keep_dims", "scalar:value0", bool_value(true))) +
      node("Cast", {"s", "type"}, "y", "") + field(6, field(1, "y"));
  CHECK_SAME(run(load(TemporaryFolder().write("old.mindir", field(1, "0.1.0") + field(7, graph))),
                 {values({1, 2, 3, 4, 5, 6}, {2, 3})})[0],
             values({5, 7, 9}, {3, 1}, DType::int64));
}

TEST_CASE("MindIR operators follow MindSpore's definitions") {
  const Tensor image = values({1, 2, 3, 4, 5, 6}, {1, 1, 2, 3});
  const std::string zero = int_value(0);
  const auto is = [](const Tensors& results, const std::vector<double>& expected, const Shape& shape) {
    return difference(results[0], values(expected, shape));
  };
  // x[..., None, 1, ::-2]
  CHECK(is(run_op("StridedSlice", image,
                  {ints_value({0, 0, 1, 0}), ints_value({0, 0, 2, 0}), ints_value({1, 1, 1, -2}),
                   int_value(8), int_value(8), int_value(1), int_value(2), int_value(4)}),
           {6, 4}, {1, 1, 1, 2}) == "");
  CHECK(is(run_op("Conv2D", image, {tensor_value(ones({1, 1, 2, 2}))},
                  {{"pad_mode", text_value("same")}, {"stride", ints_value({1, 1, 1, 2})}}),
           {12, 9, 9, 6}, {1, 1, 2, 2}) == "");
  CHECK(is(run_op("Conv2D", image, {tensor_value(ones({1, 1, 2, 3}))},
                  {{"pad_mode", text_value("pad")}, {"pad", ints_value({0, 1, 1, 0})}}),
           {12, 21, 9, 15}, {1, 1, 2, 2}) == "");
  CHECK(is(run_op("Conv2DTranspose", values({1, 2}, {1, 1, 1, 2}),
                  {tensor_value(values({1, 2, 3}, {1, 1, 1, 3})), ints_value({1, 1, 1, 4})},
                  {{"pad_mode", text_value("SAME")}, {"stride", ints_value({1, 2})}}),
           {1, 2, 5, 4}, {1, 1, 1, 4}) == "");
  CHECK(is(run_op("AvgPool", image, {ints_value({2, 2}), ints_value({2, 2}), int_value(1), zero}), {3, 4.5},
           {1, 1, 1, 2}) == "");
  CHECK(is(run_op("AdaptiveAvgPool2D", image, {ints_value({1, 2})}), {3, 4}, {1, 1, 1, 2}) == "");
  CHECK(is(run_op("PadV3", values({1, 2, 3}), {ints_value({2, 1})}, {{"mode", text_value("reflect")}}),
           {3, 2, 1, 2, 3, 2}, {6}) == "");
  CHECK(is(run_op("PadV3", values({1, 2, 3}), {ints_value({-1, 1}), float_value(9)}), {2, 3, 9}, {3}) == "");
  CHECK(is(run_op("ResizeBilinearV2", values({0, 4}, {1, 1, 1, 2}),
                  {ints_value({1, 4}), bool_value(false), bool_value(true)}),
           {0, 1, 3, 4}, {1, 1, 1, 4}) == "");
  CHECK(is(run_op("Roll", image, {ints_value({4, -1}), ints_value({3, 2})}), {6, 4, 5, 3, 1, 2},
           {1, 1, 2, 3}) == "");
  CHECK(is(run_op("Tile", values({1, 2}), {ints_value({2, 2})}), {1, 2, 1, 2, 1, 2, 1, 2}, {2, 4}) == "");
  CHECK(is(run_op("Tril", image, {int_value(1)}), {1, 2, 0, 4, 5, 6}, {1, 1, 2, 3}) == "");
  CHECK(is(run_op("SubExt", values({1, 2}), {tensor_value(values({3, 4})), int_value(2)}), {-5, -6}, {2}) ==
        "");
  CHECK_CLOSE(run_op("Log1p", values({1e-10, -1, inf}), {})[0] * 1e10, values({1, -inf, inf}));
  CHECK_CLOSE(run_op("Expm1", values({1e-10, -inf}), {})[0] * 1e10, values({1, -1e10}));
}

TEST_CASE("tail calls in MindIR become a loop that can be left early, saved and differentiated") {
  const TemporaryFolder folder;
  save(power_loop().load(), folder / "loop.json");
  for (const Graph& graph : {power_loop().load(), load(folder / "loop.json")}) {
    const auto after = [](double x, std::int64_t steps) { return Tensors{number(x), Tensor::scalar(steps)}; };
    CHECK_SAME(run(graph, {index_of(0), number(2)}), after(3, 0));
    CHECK_SAME(run(graph, {index_of(3), number(2)}), after(55, 3));
    CHECK_SAME(run(graph, {index_of(99), number(2)}), after(163, 4));
    CHECK_SAME(run(graph, {index_of(50'000), number(0)}), after(1, 50'000));
  }
  nn::GraphCell cell(power_loop().load().with_trainable({"w"}));
  const auto first = [&](const Tensor& x) { return cell(index_of(3), x)[0]; };
  const Value gradients = grad(first, {.weights = cell.trainable_params()})(number(2));
  CHECK_SAME(gradients[0].tensor(), number(27));
  CHECK_SAME(gradients[1][0].tensor(), number(54));
}

TEST_CASE("MindIR loops nest, and their state may grow") {
  // for i in range(n): for j in range(i): x = concat(x, x)
  Model m({{"n", counter}, {"x", floats({1})}});
  const std::string zero = m.constant(int_value(0));
  const std::string one = m.constant(int_value(1));
  m.output(m.call("outer", {zero, "x"}));
  m.function("outer", {"i", "o:x"});
  m.output(m.branch(m.op("Less", {"i", "n"}), {"inner", zero, "o:x"}, {"done", "o:x"}));
  m.function("inner", {"j", "i:x"});
  m.output(m.branch(m.op("ScalarLt", {"j", "i"}), {"body"}, {"outer", m.op("ScalarAdd", {"i", one}), "i:x"}));
  m.function("body", {});
  m.output(
      m.call("inner", {m.op("ScalarAdd", {"j", one}), m.op("Concat", {m.op("MakeTuple", {"i:x", "i:x"})})}));
  m.function("done", {"d:x"});
  m.output("d:x");
  CHECK_SAME(run(m.load(), {index_of(0), values({7})})[0], values({7}));
  CHECK_SAME(run(m.load(), {index_of(4), values({7})})[0], full({64}, 7));
}

TEST_CASE("a MindIR callee may be the result of a call of a switch_layer") {
  Model m({{"i", counter}, {"x", floats({})}, {"y", floats({})}});
  const std::string chosen = m.op("SwitchLayer", {"i", m.op("MakeTuple", {"scaler", "shifter", "negator"})});
  m.output(m.call(m.call(chosen, {"x"}), {"y"}));
  m.function("scaler", {"a"});
  m.output(m.op("Partial", {"times", m.op("Square", {"a"})}));
  m.function("negator", {"c"});
  m.output(m.op("Partial", {"times", m.op("Neg", {"c"})}));
  m.function("times", {"p", "q"});
  m.output(m.op("Mul", {"p", "q"}));
  m.function("shifter", {"b"});
  const std::string captured = m.op("Add", {"b", "b"});
  m.output("plus");
  m.function("plus", {"r"});
  m.output(m.op("Add", {captured, "r"}));
  const auto result = [graph = m.load()](int i) {
    return run(graph, {index_of(i), number(3), number(5)})[0];
  };
  CHECK_SAME(result(0), number(45));
  CHECK_SAME(result(1), number(11));
  CHECK_SAME(result(-1), number(-15));
  CHECK_THROWS_AS(result(3), IndexError);
}

TEST_CASE("a MindIR branch that raises does so only when it is taken") {
  Model m({{"x", floats({})}});
  m.output(m.branch(m.op("Less", {"x", m.constant(int_value(0))}), {"refuse"}, {"root"}));
  m.function("refuse", {});
  m.output(m.op("raise", {m.constant(text_value("ValueError")), m.constant(text_value("x is negative"))}));
  m.function("root", {});
  m.output(m.op("Sqrt", {"x"}));
  CHECK_SAME(run(m.load(), {number(9)})[0], number(3));
  CHECK_FAILS(RuntimeError, "ValueError x is negative", run(m.load(), {number(-1)}));
}

TEST_CASE("a change in place in MindIR is seen by later uses, or refused") {
  Model m({{"x", floats({})}});
  const std::string before = m.op("Load", {"x"});
  m.op("InplaceMuls", {"x", m.constant(int_value(2))});
  SUBCASE("in line, also inside a tuple") {
    const std::string pair = m.op("MakeTuple", {before, "x"});
    m.op("InplaceMuls", {"x", m.constant(int_value(5))});
    m.output(pair);
    CHECK_SAME(run(m.load(), {number(3)}), Tensors{number(3), number(30)});
  }
  SUBCASE("of a constant, anew in each call") {
    m.output(m.op("Add", {m.call("count", {}), m.call("count", {})}));
    m.function("count", {});
    const std::string total = m.constant(tensor_value(number(1)));
    m.op("InplaceAddExt", {total, m.op("InplaceMuls", {m.op("Tile", {before, m.constant(ints_value({}))}),
                                                       m.constant(int_value(2))})});
    m.output(total);
    CHECK_SAME(run(m.load(), {number(3)})[0], number(14));
  }
  SUBCASE("of a loop's state") {
    m.output(m.call("header", {"x"}));
    m.function("header", {"h"});
    m.output(m.branch(m.op("Less", {"h", m.constant(int_value(9))}), {"body", "h"}, {"after", "h"}));
    m.function("body", {"b"});
    m.output(m.call("header", {m.op("InplaceMuls", {"b", m.constant(int_value(2))})}));
    m.function("after", {"a"});
    m.output("a");
    CHECK_SAME(run(m.load(), {number(1)})[0], number(16));
  }
  SUBCASE("in one arm") {
    m.branch("x", {"change"}, {"keep"});
    m.output("x");
    m.function("change", {});
    m.output(m.op("InplaceMuls", {"x", m.constant(int_value(2))}));
    m.function("keep", {});
    m.output("x");
    CHECK_FAILS(UnsupportedError, "after a branch or loop has changed it", m.load());
  }
  SUBCASE("of a weight") {
    m.output(m.op("InplaceMuls", {m.weight("w", tensor(number(1))), "x"}));
    CHECK_FAILS(UnsupportedError, "changing a weight", m.load());
  }
}

TEST_CASE("what a MindIR model needs and we lack is named") {
  Model m({{"x", floats({2})}});
  SUBCASE("all operators at once") {
    m.output(m.op("Svd", {m.call("f", {})}));
    m.function("f", {});
    m.output(m.op("CTCLoss", {"x"}));
    CHECK_FAILS(UnsupportedError, "unsupported operators: CTCLoss, Svd", m.load());
  }
  SUBCASE("an attribute") {
    m.output(m.op("ReLU", {"x"}, {{"slope", float_value(2)}}));
    CHECK_FAILS(UnsupportedError, "the attribute 'slope'", m.load());
  }
  SUBCASE("an input") {
    m.output(m.op("ReLU", {"x", "x"}));
    CHECK_FAILS(UnsupportedError, "its input 1", m.load());
  }
  SUBCASE("a layout") {
    m.output(m.op("BiasAdd", {"x", "x"}, {{"format", text_value("NHWC")}}));
    CHECK_FAILS(UnsupportedError, "data format", m.load());
  }
  SUBCASE("a result of another shape") {
    m.output(m.op("ReLU", {"x"}, {}, floats({3})));
    CHECK_FAILS(FileError, "the shape [3], but its inputs give [2]", m.load());
  }
  SUBCASE("true recursion") {
    m.output(m.op("ReLU", {m.call("main", {"x"})}));
    CHECK_FAILS(UnsupportedError, "not a tail call", m.load());
  }
}

TEST_CASE("a MindIR file cannot ask for unbounded work") {
  Model m({{"x", floats({})}});
  std::string value = "x";
  SUBCASE("calls that double") {
    m.output(m.call("f0", {}));
    for (int i = 0; i < 60; ++i) {
      m.function("f" + std::to_string(i), {});
      const std::string next = "f" + std::to_string(i + 1);
      m.output(i == 59 ? "x" : m.op("Depend", {m.call(next, {}), m.call(next, {})}));
    }
    CHECK_FAILS(ValueError, "steps, with every call inlined", m.load());
  }
  SUBCASE("tuples that double") {
    for (int i = 0; i < 60; ++i) value = m.op("MakeTuple", {value, value});
    m.output(value);
    CHECK_FAILS(ValueError, "a tuple has more than", m.load());
  }
  SUBCASE("a function that is given itself") {
    m.output(m.call("f", {"f"}));
    m.function("f", {"g"});
    m.output(m.call("g", {"g"}));
    CHECK_FAILS(ValueError, "calls nest deeper", m.load());
  }
  SUBCASE("a loop without an exit") {
    m.output(m.call("main", {"x"}));
    CHECK_FAILS(ValueError, "loops for ever", m.load());
  }
  SUBCASE("nested attributes") {
    for (int i = 0; i < 1000; ++i) value = field(17, value) + integer(16, 20);
    m.output(m.constant(value));
    CHECK_FAILS(FileError, "attributes nest deeper", m.load());
  }
  SUBCASE("a weight that is larger than the file") {
    m.output(m.weight("w", floats({1 << 20, 1 << 20}) + field(9, "abcd")));
    CHECK_FAILS(FileError, "but the file has 4", m.load());
  }
}

TEST_CASE("MindIR weights in other files must lie in the model's folder") {
  const TemporaryFolder folder;
  const std::string header = '\1' + std::string(63, '\0');
  const std::string data = header + std::string(detail::bytes_of(values({4, 5})));
  std::filesystem::create_directories(folder / "model/variables");
  folder.write("model/variables/data_0", data);
  make_link(folder.write("outside", data), folder / "model/link");
  const auto load_from = [&](const std::string& location, std::int64_t offset = 64) {
    Model m;
    m.output(m.weight("w", floats({2}) + field(12, field(1, location) + integer(2, offset) + integer(3, 8))));
    return load(folder.write("model/net_graph.mindir", m.bytes()));
  };
  CHECK_SAME(load_from("variables/data_0").weights().at("w"), values({4, 5}));
  CHECK_FAILS(FileError, "not inside the model's folder", load_from("../outside"));
  CHECK_FAILS(FileError, "leads out of the model's folder", load_from("link"));
  CHECK_FAILS(FileError, "needs 8 bytes", load_from("variables/data_0", -1));
}

TEST_CASE("a damaged MindIR file loads or throws an Error") {
  const TemporaryFolder folder;
  std::mt19937 random(1);
  int refused = 0;
  for (const std::string& whole : {power_loop().bytes(), dense_model().bytes()}) {
    for (int trial = 0; trial < 1000; ++trial) {
      std::string bytes = trial % 10 == 0 ? whole.substr(0, 1 + random() % whole.size()) : whole;
      bytes[random() % bytes.size()] ^= static_cast<char>(1 << random() % 8);
      try {
        verify(load(folder.write("damaged.mindir", bytes)));
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 1000);
}

TEST_CASE("enginectl runs, trains and converts MindSpore's files") {
  const TemporaryFolder folder;
  const std::string model = folder.write("model.mindir", dense_model().bytes());
  save_tensors({{"x", values({1, 1, 0, 2}, {2, 2})}, {"label", zeros({2, 2})}}, folder / "data.npz");
  save_tensor(values({1, 1}, {1, 2}), folder / "x.npy");
  CHECK(enginectl({"run", model, "-i", folder / "x.npy", "-o", folder / "out"}).status == 0);
  CHECK_CLOSE(load_tensor(folder / "out/output.npy"), values({1, 7}, {1, 2}));

  CHECK(enginectl({"convert", model, folder / "weights.CKPT"}).status == 0);
  CHECK(enginectl({"convert", folder / "weights.CKPT", folder / "weights.npz"}).status == 0);
  CHECK_SAME(load_tensors(folder / "weights.npz").at("gamma"), values({1, 2}));

  const auto train = [&](const std::string& saved, Texts more) {
    more.insert(more.begin(), {"train", model, "--data", folder / "data.npz", "--loss", "mse", "--optimizer",
                               "momentum", "--lr", "0.1", "--batch-size", "2", "--save", folder / saved});
    REQUIRE(enginectl(more).status == 0);
    return load_tensors(folder / saved);
  };
  CHECK_CLOSE(train("one.ckpt", {"--epochs", "1"}).at("beta"), values({-0.125, 0.25}));
  CHECK_SAME(train("resumed.ckpt", {"--epochs", "2", "--resume", folder / "one.ckpt"}).at("beta"),
             train("two.safetensors", {"--epochs", "2"}).at("beta"));
  CHECK(train("bare.ckpt", {"--epochs", "1", "--weights-only"}).size() == 5);
}
