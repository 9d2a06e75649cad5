#include <cmath>
#include <cstring>

#include "ops/operator_table.hpp"
#include "support/gradients.hpp"

using T = const Tensor&;

namespace {

const std::string written_by_hand = R"({
  "version": 1,  // comments are allowed
  "inputs": [{"name": "x", "shape": ["n", 2]}, {"name": "which", "dtype": "int32", "shape": []}],
  "constants": {"w": {"data": [[1, 2], [3, 4]]}},
  "functions": {
    "scale": {"parameters": ["k", "v"], "nodes": [{"op": "mul", "inputs": ["k", "v"], "outputs": "r"}], "results": "r"},
    "scaler": {"parameters": "k", "nodes": [{"op": "partial", "inputs": ["scale", "k"], "outputs": "f"}], "results": "f"},
    "shifter": {
      "parameters": "k",
      "functions": {"shift": {"parameters": "v", "nodes": [{"op": "add", "inputs": ["v", "k"], "outputs": "r"}], "results": "r"}},
      "results": "shift"
    }
  },
  "nodes": [
    {"op": "matmul", "inputs": ["x", "w"], "outputs": "h"},
    {"op": "switch_layer", "inputs": ["which", "scaler", "shifter"], "outputs": "maker"},
    {"op": "call", "inputs": ["maker", "x"], "outputs": "f"},
    {"op": "call", "inputs": ["f", "h"], "outputs": "z"},
    {"op": "Sub", "inputs": ["z", 0.5], "outputs": "s"},
    {"op": "reshape", "inputs": "s", "outputs": "y", "attributes": {"shape": ["2 * n"]}}
  ],
  "outputs": ["y"]
})";

std::string edited(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

Graph load_text(const std::string& text) { return load(TemporaryFolder().write("graph.json", text)); }

}  // namespace

TEST_CASE("a JSON graph written by hand runs, however its editor saved it") {
  for (const std::string& text :
       {written_by_hand, "\xef\xbb\xbf" + edited(written_by_hand, "\n", "\r\n") + "\r\n\r\n",
        edited(written_by_hand, "\"version\": 1", "\"version\": 1.0"),
        edited(written_by_hand, "int32", "Int32")}) {
    const CompiledGraph model = compile(load_text(text));
    CHECK_SAME(model.run({values({1, 2}, {1, 2}), index_of(0)})[0], values({6.5, 19.5}));
    CHECK_SAME(model.run({values({1, 2}, {1, 2}), index_of(1)})[0], values({7.5, 11.5}));
  }
}

TEST_CASE("a mistake in a JSON graph is named with its place") {
  const auto with = [](const std::string& from, const std::string& to) {
    load_text(edited(written_by_hand, from, to));
  };
  CHECK_FAILS(FileError, "line 4, column", with("[[1, 2], [3, 4]]", "[[1, 2], [3, 4],]"));
  CHECK_FAILS(FileError, R"(as "nan" and "inf")", with("[3, 4]", "[3, -Infinity]"));
  CHECK_FAILS(FileError, "constant 'w': the rows", with("[3, 4]", "[3]"));
  CHECK_FAILS(FileError, "nodes[0]: 'ww' is not an input", with(R"(["x", "w"])", R"(["x", "ww"])"));
  CHECK_FAILS(FileError, "no key \"attribute\"", with("attributes", "attribute"));
  CHECK_FAILS(TypeError, "no attribute 'size'", with(R"({"shape": ["2)", R"({"size": ["2)"));
  CHECK_FAILS(FileError, "the size 'm'", with("2 * n", "2 * m"));
  CHECK_FAILS(FileError, "'h' is defined twice", with(R"("outputs": "z")", R"("outputs": "h")"));
  CHECK_FAILS(FileError, "appears twice",
              with(R"("outputs": ["y"])", R"("outputs": ["y"], "outputs": ["h"])"));
  CHECK_FAILS(TypeError, "nodes[3]: function 'scale': nodes[0]: expected a tensor, got function",
              with(R"(["maker", "x"])", R"(["maker", "scale"])"));
  CHECK_FAILS(UnsupportedError, "unsupported operators: matmuhl, muhl", with("mul\"", "muhl\""));
  CHECK_FAILS(UnsupportedError, "format version 2", with("\"version\": 1", "\"version\": 2"));
  CHECK_THROWS_AS(load_text(std::string(200000, '[') + std::string(200000, ']')), FileError);
}

TEST_CASE("a JSON function that calls itself is refused in a few lines") {
  const std::string endless = R"({"version": 1, "outputs": [], "nodes": {"op": "call", "inputs": "f"},
                                  "functions": {"f": {"nodes": {"op": "call", "inputs": "f"}}}})";
  CHECK_FAILS(ValueError, "graph.json: ...: nodes[0]: function 'f': ", load_text(endless));
  CHECK_FAILS(ValueError, "calls nest deeper than 256", load_text(endless));
}

TEST_CASE("saving keeps the signature, the names and every bit of the weights") {
  const Tensor odd =
      Tensor::from({7.038531e-26F, -0.0F, 1e-45F, 3.4028235e38F, INFINITY, NAN, 0.1F, 1.0F, 2.0F});
  const Tensor wide = Tensor::from<std::uint64_t>({UINT64_MAX, 1});
  GraphBuilder builder;
  const Tensor x = builder.input("an \"input\"\n", DType::float32, {-1, "width"});
  builder.output("flat", reshape(builder.name("inner", relu(x)), {x.dim(0) * x.dim(1)}));
  builder.output("odd", builder.name("odd weight", odd));
  builder.output("wide", wide);
  const Graph graph = builder.finish();

  const TemporaryFolder folder;
  for (const char* name : {"model.json", "model.safetensors"}) {
    save(graph, folder / name);
    const Graph loaded = load(folder / name);
    CHECK(loaded.inputs()[0].name == "an \"input\"\n");
    CHECK(loaded.inputs()[0].type == graph.inputs()[0].type);
    REQUIRE(loaded.weights().size() == 1);
    CHECK(std::memcmp(loaded.weights().at("odd weight").data(), odd.data(), 9 * sizeof(float)) == 0);
    CHECK_SAME(compile(loaded.with_outputs({"inner"})).run({ones({2, 3})}),
               Tensors{ones({6}), odd, wide, ones({2, 3})});
  }
  CHECK(load_tensors(folder / "model.safetensors").contains("odd weight"));
}

TEST_CASE("each row of the operator table, and its gradient, gives the same bits after a JSON file") {
  for (const OperatorCase& test : operator_cases()) {
    CAPTURE(test.name);
    const Tensors inputs = make_inputs(test, DType::float32);
    for (const Function& function : {test.function, gradient_of(test.function)}) {
      const TemporaryFolder folder;
      const Graph graph = trace(function, ports_for(inputs));
      save(graph, folder / "graph.json");
      CHECK_SAME(compile(load(folder / "graph.json")).run(inputs), compile(graph).run(inputs));
    }
  }
}

TEST_CASE("what is not a model, or cannot become one, is refused") {
  const TemporaryFolder folder;
  save_tensors({{"w", ones({2})}}, folder / "weights.safetensors");
  CHECK_FAILS(FileError, "no graph", load(folder / "weights.safetensors"));
  const Graph in_place = trace([](T x) { clamp_(x, 0); }, ports_for({ones({2})}));
  CHECK_FAILS(UnsupportedError, "in place", save(in_place, folder / "model.json"));
  CHECK_FAILS(FileError, ".safetensors, .json", save(in_place, folder / "model.txt"));
  CHECK(folder.files().size() == 1);
}

TEST_CASE("the summary counts the costliest arm, and the drawing quotes names") {
  GraphBuilder builder;
  const Tensor x = builder.input("a\"]; b [label=\"&", DType::float32, {"n", 8});
  const auto product = [](T a) { return matmul(a, Tensor::empty({8, 8})); };
  builder.output("y", call(switch_layer(builder.input("i", DType::int32, {}), {relu, product}), x));
  const Graph graph = builder.finish();
  CHECK(summarize(graph).flops == Dim("128 * n"));
  CHECK(summarize(graph).operators ==
        std::map<std::string, std::int64_t>{{"branch", 1}, {"matmul", 1}, {"relu", 1}});
  CHECK(contains(to_dot(graph), R"(label="a\"]; b [label=\"&amp;\nfloat32[n, 8]")"));
  CHECK(occurrences(to_dot(graph), "subgraph cluster") == 3);  // the branch, and each arm
}
