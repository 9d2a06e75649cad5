#include <random>

#include "support/onnx_writer.hpp"

using namespace onnx_writer;

namespace {

/// x [batch, seq, 4] is split into heads by a shape that is computed from its own, and gains its positions.
std::string dynamic_graph() {
  return graph(
      {input("x", DType::float32, {"batch size", "seq", "4"})},
      {tensor("one", Tensor::scalar<std::int64_t>(1)), tensor("zero", Tensor::scalar<std::int64_t>(0)),
       int64s("axis", {0}), int64s("keep", {0}), int64s("heads", {2, -1}), int64s("last_two", {1, 2})},
      {node("Shape", {"x"}, {"shape"}), node("Gather", {"shape", "one"}, {"length"}),
       node("Unsqueeze", {"length", "axis"}, {"lengths"}),
       node("Concat", {"keep", "lengths", "heads"}, {"target"}, {int_attribute("axis", 0)}),
       node("Reshape", {"x", "target"}, {"split"}), node("Range", {"zero", "length", "one"}, {"range"}),
       node("Cast", {"range"}, {"positions"}, {int_attribute("to", 1)}),
       node("Unsqueeze", {"positions", "last_two"}, {"column"}), node("Add", {"split", "column"}, {"y"})},
      {"y"});
}

std::string conditional_graph() {
  const std::string then_branch = graph({}, {}, {node("Mul", {"x", "w"}, {"r"})}, {"r"});
  const std::string else_branch =
      graph({}, {tensor("own", values({7}))}, {node("Identity", {"own"}, {"r"})}, {"r"});
  return graph(
      {input("c", DType::boolean, {}), input("x", DType::float32, {"2"})}, {tensor("w", values({10, 20}))},
      {node("If", {"c"}, {"y"},
            {graph_attribute("then_branch", then_branch), graph_attribute("else_branch", else_branch)})},
      {"y"});
}

std::string external_model(const std::string& location) {
  const auto entry = [](const char* key, const std::string& value) {
    return field(13, field(1, key) + field(2, value));
  };
  const std::string weight = tensor_header("w", {DType::float32, {2}}) + entry("location", location) +
                             entry("offset", "3") + integer(14, 1);
  return model(graph({}, {weight}, {node("Neg", {"w"}, {"y"})}, {"y"}));
}

}  // namespace

TEST_CASE("ONNX shape arithmetic folds into symbolic sizes") {
  const Graph imported = load_graph(dynamic_graph());
  CHECK(imported.outputs()[0].type.shape == Shape{"batch_size", "seq", 2, 2});
  CHECK_FALSE(summarize(imported).operators.contains("sizes_as_tensor"));
  verify_each_pass(imported);
  const CompiledGraph compiled = compile(imported.with_outputs({"length"}));
  for (const std::int64_t length : {1, 3}) {
    CHECK_SAME(compiled.run({zeros({2, length, 4})}),
               Tensors{broadcast_to(reshape(arange(length, DType::float32), {-1, 1, 1}), {2, length, 2, 2}),
                       Tensor::scalar(length)});
  }
}

TEST_CASE("an ONNX If reads the outer graph, and its arms may differ in size") {
  const CompiledGraph compiled = compile(load_graph(conditional_graph()));
  CHECK_SAME(compiled.run({Tensor::scalar(true), values({1, 2})})[0], values({10, 40}));
  CHECK_SAME(compiled.run({Tensor::scalar(false), values({1, 2})})[0], values({7}));
}

TEST_CASE("ONNX corner cases that other engines got wrong") {
  const auto run_node = [](const std::string& only, const Tensor& x, const Texts& initializers) {
    Texts sizes;
    for (const Dim& size : x.shape()) sizes.push_back(to_string(size));
    return compile(load_graph(graph({input("x", x.dtype(), sizes)}, initializers, {only}, {"y"})))
        .run({x})[0];
  };
  CHECK(run_node(node("Reshape", {"x", "s"}, {"y"}, {int_attribute("allowzero", 1)}), zeros({1, 32, 5, 5}),
                 {int64s("s", {-1, 2, 4, 4, 5, 5})})
            .shape() == Shape{1, 2, 4, 4, 5, 5});
  CHECK_SAME(run_node(node("Slice", {"x", "m", "end", "", "m"}, {"y"}), values({1, 2, 3}),
                      {int64s("m", {-1}), int64s("end", {INT64_MIN})}),
             values({3, 2, 1}));
  CHECK(run_node(node("Conv", {"x", "w"}, {"y"},
                      {text_attribute("auto_pad", "SAME_UPPER"), ints_attribute("dilations", {2, 2})}),
                 ones({1, 1, 22, 27}), {tensor("w", ones({1, 1, 3, 3}))})
            .shape() == Shape{1, 1, 22, 27});
  CHECK_SAME(run_node(node("Pad", {"x", "p"}, {"y"}), values({1, 2, 3}), {int64s("p", {-4, 2})}),
             values({0}));
  CHECK_SAME(run_node(node("ReduceL2", {"x"}, {"y"}), values({300, 400}, DType::float16), {}),
             values({500}, DType::float16));
  // A float16 zero stored as the integer of its bits.
  const std::string zero = tensor_header("low", {DType::float16, {}}) + integer(5, 0);
  CHECK_SAME(run_node(node("Clip", {"x", "low"}, {"y"}), values({-1, 0.5, 1}, DType::float16), {zero}),
             values({0, 0.5, 1}, DType::float16));

  const CompiledGraph noisy = compile(load_graph(graph(
      {input("x", DType::float32, {"4"})}, {},
      {node("RandomUniform", {}, {"r"}, {ints_attribute("shape", {4})}), node("Add", {"x", "r"}, {"y"})},
      {"y"})));
  CHECK_FALSE(difference(noisy.run({zeros({4})}), noisy.run({zeros({4})})).empty());
}

TEST_CASE("a shape may be an input") {
  const CompiledGraph compiled =
      compile(load_graph(graph({input("x", DType::float32, {"4"}), input("s", DType::int64, {"2"})}, {},
                               {node("Reshape", {"x", "s"}, {"y"})}, {"y"})));
  CHECK_SAME(compiled.run({ones({4}), values({2, -1}, DType::int64)})[0], ones({2, 2}));
  CHECK_SAME(compiled.run({ones({4}), values({0, 1}, DType::int64)})[0], ones({4, 1}));
  CHECK_THROWS_AS(compiled.run({ones({4}), values({3, 2}, DType::int64)}), Error);
}

TEST_CASE("axes that are an input are asked for, and then enforced") {
  const std::string summing =
      graph({input("x", DType::float32, {"2", "3"}), input("axes", DType::int64, {"1"})}, {},
            {node("ReduceSum", {"x", "axes"}, {"y"})}, {"y"});
  CHECK_FAILS(UnsupportedError, "the value of the input 'axes' is needed", load_graph(summing));
  Tensor last = values({1}, DType::int64);
  const CompiledGraph compiled =
      compile(load_graph(summing, {[&](const std::string&, std::size_t) { return last; }}));
  CHECK_SAME(compiled.run({ones({2, 3}), last})[0], full({2, 1}, 3));
  CHECK_FAILS(RuntimeError, "must keep the value", compiled.run({ones({2, 3}), values({0}, DType::int64)}));
}

TEST_CASE("strings and narrow types are refused by name") {
  for (const auto& [code, name] :
       std::map<int, const char*>{{8, "string"}, {24, "float8e8m0"}, {27, "element type 27"}}) {
    CHECK_FAILS(UnsupportedError, name,
                load_graph(graph({input("x", DType::float32, {})}, {},
                                 {node("Cast", {"x"}, {"y"}, {int_attribute("to", code)})}, {"y"})));
  }
}

TEST_CASE("the manual lists the ONNX operators that are imported") {
  const std::string table = enginectl({"ops", "--onnx"}).out;
  CHECK(contains(table, "GridSample"));
  CHECK(contains(read_file(SOURCE_FOLDER "/docs/reference/onnx.md"), table));
}

TEST_CASE("external data loads from beside the model, through a cache's links too, and from nowhere else") {
  const TemporaryFolder folder;
  const std::string data = "pad" + std::string(detail::bytes_of(values({1, 2})));
  const auto run_file = [](const std::string& path) { return compile(load(path)).run({})[0]; };
  folder.write("model/weights/w.bin", data);
  CHECK_SAME(run_file(folder.write("model/m.onnx", external_model("weights/w.bin"))), values({-1, -2}));

  std::filesystem::create_directory(folder / "snapshot");
  make_link(folder.write("blobs/1", external_model("w.bin")), folder / "snapshot/m.onnx");
  make_link(folder.write("blobs/2", data), folder / "snapshot/w.bin");
  CHECK_SAME(run_file(folder / "snapshot/m.onnx"), values({-1, -2}));

  make_link(folder.write("secret", data), folder / "model/link");
  for (const std::string& location : Texts{"../secret", "weights/../../secret", folder / "secret", "link"}) {
    CHECK_FAILS(FileError, "the model's folder",
                load(folder.write("model/m.onnx", external_model(location))));
  }
  CHECK_FAILS(FileError, "'gone.bin'", load(folder.write("model/m.onnx", external_model("gone.bin"))));
  folder.write("model/short.bin", "1234567");
  CHECK_FAILS(FileError, "needs 8 bytes", load(folder.write("model/m.onnx", external_model("short.bin"))));
}

TEST_CASE("all that an ONNX model lacks is named at once, and no attribute is ignored") {
  const std::string inner = graph({}, {}, {node("Hidden", {}, {"r"})}, {"r"});
  const std::string lacking =
      graph({}, {},
            {node("Zebra", {}, {"a"}), node("Relu", {"a"}, {"b"}) + field(7, "com.example"),
             node("If", {"b"}, {"y"}, {graph_attribute("then_branch", inner)})},
            {"y"});
  CHECK_FAILS(UnsupportedError, "unsupported operators: Hidden, Zebra, com.example.Relu",
              load_graph(lacking));
  CHECK_FAILS(UnsupportedError, "Relu node 'y': its attribute 'novel'",
              load_graph(graph({input("x", DType::float32, {})}, {},
                               {node("Relu", {"x"}, {"y"}, {int_attribute("novel", 1)})}, {"y"})));
}

TEST_CASE("a damaged ONNX file loads or is refused, and never crashes") {
  const TemporaryFolder folder;
  std::mt19937 random(9);
  int refused = 0;
  for (const std::string& original : {model(dynamic_graph()), model(conditional_graph())}) {
    for (int trial = 0; trial < 600; ++trial) {
      std::string bytes = original;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      if (trial % 4 == 0) bytes.resize(random() % bytes.size());
      try {
        compile(load(folder.write("m.onnx", bytes)));
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 600);

  std::string nested = graph({}, {}, {}, {"y"});
  for (int depth = 0; depth < 200; ++depth)
    nested = graph({}, {}, {node("If", {"c"}, {"y"}, {graph_attribute("then_branch", nested)})}, {"y"});
  CHECK_FAILS(FileError, "nest deeper", load_graph(nested));
}
