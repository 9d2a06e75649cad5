// What an ONNX file may hold around its operators: order, repeats, defaults, opsets and metadata.
#include <nlohmann/json.hpp>

#include "io/protobuf/wire.hpp"
#include "support/onnx_writer.hpp"

using namespace onnx_writer;

namespace {

const std::string any_vector = input("x", DType::float32, {"2"});

Tensors run_graph(const std::string& main_graph, const Tensors& inputs) {
  return compile(load_graph(main_graph)).run(inputs);
}

}  // namespace

TEST_CASE("the nodes of ONNX graphs, subgraphs and functions may be in any order") {
  // The arm reads "a" from around it, and has a "y" of its own.
  const std::string arm = graph({}, {}, {node("Neg", {"y"}, {"r"}), node("Add", {"a", "a"}, {"y"})}, {"r"});
  const std::string function = field(1, "Cube") + field(10, "local") + field(4, "u") + field(5, "w") +
                               fields(7, {node("Mul", {"v", "u"}, {"w"}), node("Mul", {"u", "u"}, {"v"})});
  Texts nodes{
      node("Abs", {"x"}, {"a"}), node("Cube", {"b"}, {"y"}) + field(7, "local"),
      node("If", {"c"}, {"b"}, {graph_attribute("then_branch", arm), graph_attribute("else_branch", arm)})};
  std::ranges::sort(nodes);
  do {
    const std::string main = graph({any_vector, input("c", DType::boolean, {})}, {}, nodes, {"y"});
    const Graph imported = load(TemporaryFolder().write("model.onnx", model(main) + field(25, function)));
    CHECK_SAME(compile(imported).run({values({-1, 2}), Tensor::scalar(true)})[0], values({-8, -64}));
  } while (std::ranges::next_permutation(nodes).found);

  Texts chain;
  for (int i = 5000; i > 0; --i)
    chain.push_back(node("Identity", {i == 1 ? "x" : std::to_string(i - 1)}, {std::to_string(i)}));
  CHECK_SAME(run_graph(graph({any_vector}, {}, chain, {"5000"}), {values({1, 2})})[0], values({1, 2}));

  CHECK_FAILS(FileError, "a node that can run first",
              load_graph(graph({any_vector}, {}, {node("Add", {"x", "b"}, {"y"}), node("Neg", {"y"}, {"b"})},
                               {"y"})));
}

TEST_CASE("an ONNX output or initializer may be listed twice") {
  const Graph imported =
      load_graph(graph({any_vector}, {tensor("w", values({1, 1})), tensor("w", values({10, 20}))},
                       {node("Mul", {"x", "w"}, {"y"}), node("Neg", {"x"}, {"y.1"})}, {"y", "y", "y.1"}));
  CHECK(imported.outputs()[1].name == "y.2");
  CHECK_SAME(compile(imported).run({values({1, 2})}),
             Tensors{values({10, 40}), values({10, 40}), values({-1, -2})});
}

TEST_CASE("an ONNX input that has an initializer may be given") {
  const TemporaryFolder folder;
  const std::string path = folder.write(
      "model.onnx",
      model(graph({any_vector, input("w", DType::float32, {"n"}), input("shape", DType::int64, {"2"})},
                  {tensor("w", values({10, 20})), int64s("shape", {1, 2})},
                  {node("Mul", {"x", "w"}, {"product"}), node("Reshape", {"product", "shape"}, {"y"})},
                  {"y"})));
  const Graph imported = load(path);
  CHECK(imported.inputs().size() == 1);
  CHECK(imported.optional_inputs().size() == 2);
  const CompiledGraph compiled = compile(imported);
  const Tensor x = values({1, 2});
  for (int round = 0; round < 2; ++round) {
    CHECK_SAME(compiled.run_named({{"x", x}}).at("y"), values({10, 40}, {1, 2}));
    CHECK_SAME(compiled.run_named({{"x", x}, {"w", values({3})}}).at("y"), values({3, 6}, {1, 2}));
    CHECK_SAME(compiled.run_named({{"x", x}, {"shape", values({2, 1}, DType::int64)}}).at("y"),
               values({10, 40}, {2, 1}));
  }
  CHECK_SAME(compile(imported.with_inputs({"w"})).run({x, x})[0], values({1, 4}, {1, 2}));
  CHECK_FAILS(ValueError, "no optional input named 'x'", imported.with_inputs({"x"}));

  save_tensors({{"x", x}, {"w", x}}, folder / "inputs.npz");
  CHECK(enginectl({"run", path, "-i", folder / "inputs.npz", "-o", folder / "out"}).status == 0);
  CHECK_SAME(load_tensor(folder / "out/y.npy"), values({1, 4}, {1, 2}));
}

TEST_CASE("an ONNX attribute of the wrong type is refused") {
  const auto load_node = [](const std::string& op, const std::string& attribute) {
    return load_graph(graph({input("x", DType::float32, {"1", "1", "2"})}, {},
                            {node(op, {"x"}, {"y"}, {attribute})}, {"y"}));
  };
  CHECK_FAILS(FileError, "'alpha' must be a float, got an integer",
              load_node("LeakyRelu", int_attribute("alpha", 2)));
  CHECK_FAILS(FileError, "'alpha' must be a float, got an integer",
              load_node("Elu", field(1, "alpha") + integer(20, 2)));
  CHECK_FAILS(FileError, "'alpha' must be a float",
              load_node("Elu", int_attribute("alpha", 2) + integer(20, 1)));
  CHECK_FAILS(FileError, "'axis' must be an integer, got a float",
              load_node("Softmax", float_attribute("axis", 1)));
  CHECK_FAILS(FileError, "'axis' must be an integer, got a list",
              load_node("Concat", ints_attribute("axis", {1})));
  CHECK_FAILS(FileError, "'perm' must be a list of integers",
              load_node("Transpose", int_attribute("perm", 1)));
  CHECK_FAILS(FileError, "'kernel_shape' must be a list",
              load_node("MaxPool", int_attribute("kernel_shape", 2)));
  CHECK_FAILS(FileError, "'approximate' must be a string",
              load_node("Gelu", int_attribute("approximate", 1)));
  CHECK_FAILS(FileError, "'to' must be an integer, got a string",
              load_node("Cast", text_attribute("to", "FLOAT")));
  // A writer may leave out a value of 0.
  CHECK_SAME(compile(load_node("LeakyRelu", field(1, "alpha") + integer(20, 1)))
                 .run({values({-1, 2}, {1, 1, 2})})[0],
             values({0, 2}, {1, 1, 2}));
}

TEST_CASE("an ONNX opset outside the supported range is refused") {
  const std::string main = graph({any_vector}, {}, {node("Relu", {"x"}, {"y"})}, {"y"});
  const auto load_bytes = [](const std::string& bytes) {
    return load(TemporaryFolder().write("model.onnx", bytes));
  };
  for (const int opset : {-1, 1, 6, 30, 99}) {
    const std::string message = "opset " + std::to_string(opset) + " is not supported, only 7 to 29";
    CHECK_FAILS(UnsupportedError, message.c_str(), load_bytes(model(main, opset)));
    CHECK_FAILS(UnsupportedError, message.c_str(),
                load_bytes(model(main) + field(25, field(1, "F") + field(9, integer(2, opset)))));
  }
  for (const int opset : {7, 29})
    CHECK_SAME(compile(load_bytes(model(main, opset))).run({values({-1, 2})})[0], values({0, 2}));
}

TEST_CASE("the conformance cases of older opsets give no wrong result when they are labelled as opset 7" *
          doctest::skip(!std::filesystem::exists(ONNX_TESTDATA))) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(ONNX_TESTDATA)) {
    const fs::path& file = entry.path();
    // Opset 7 changed how PRelu's slope is broadcast.
    if (file.filename() != "model.onnx" || contains(file.string(), "PReLU")) continue;
    const std::string bytes = read_file(file);
    std::string main;
    bool is_old = false;
    for (detail::Fields fields(bytes); fields.next();) {
      if (fields.number() == 7) main = fields.bytes();
      if (fields.number() != 8) continue;
      const std::string_view opset = fields.bytes();
      is_old = (opset == integer(2, opset.back()) || opset == field(1, "") + integer(2, opset.back())) &&
               opset.back() < 7;
    }
    if (!is_old) continue;
    const std::string name = file.parent_path().filename().string();
    folder.write(name + "/model.onnx", model(main, 7));
    for (const fs::directory_entry& data : fs::directory_iterator(file.parent_path() / "test_data_set_0"))
      folder.write(name + "/test_data_set_0/" + data.path().filename().string(), read_file(data));
  }
  const auto outcomes = nlohmann::json::parse(enginectl({"check", "--json", folder / ""}).out);
  CHECK(outcomes.at("failed").dump() == "[]");
  CHECK(outcomes.at("passed").size() >= 105);
}

TEST_CASE("an ONNX model's metadata and axis names survive conversion and training") {
  const std::string x = input("x", DType::float32, {"batch size", "2"});
  const std::string z = input("z", DType::float32, {"batch size", "-1"});
  const std::string y = input("y", DType::float32, {"rows (\"all\")", "größe"});
  const std::string main = graph({x, z}, {tensor("w", ones({2, 1}))},
                                 {node("MatMul", {"x", "w"}, {"h"}), node("Add", {"h", "z"}, {"y"})}, {}) +
                           field(12, y);
  const std::string extras = field(6, "Adds.\nThat is all.") + field(4, "org.example") + integer(5, 7);
  const std::string labels = metadata(14, "labels", "{\"0\": \"cat\"}");
  const TemporaryFolder folder;
  std::string path = folder.write("0.onnx", model(main) + extras + labels);
  for (const char* name : {"1.safetensors", "2.json", "3.onnx"}) {
    CHECK(enginectl({"convert", path, folder / name}).status == 0);
    path = folder / name;
    CHECK(load(path).metadata() == std::map<std::string, std::string>{{"labels", "{\"0\": \"cat\"}"}});
  }
  save_tensors({{"x", ones({4, 2})}, {"z", ones({4, 1})}, {"label", zeros({4, 1})}}, folder / "data.npz");
  const Finished trained =
      enginectl({"train", folder / "0.onnx", "--data", folder / "data.npz", "--loss", "mse", "--optimizer",
                 "sgd", "--lr", "0.1", "--batch-size", "2", "--epochs", "1", "--save", folder / "4.onnx"});
  CHECK_MESSAGE(trained.status == 0, trained.err);
  for (const char* name : {"3.onnx", "4.onnx"}) {
    const std::string bytes = read_file(folder / name);
    for (const std::string& part : {field(11, x), field(11, z), field(12, y), extras, labels})
      CHECK(contains(bytes, part));
  }
}

TEST_CASE("axis names that differ only in their punctuation are different sizes") {
  const Graph imported = load_graph(graph({input("x", DType::float32, {"a b", "a-b", "a_b_2", "a b"})}, {},
                                          {node("Neg", {"x"}, {"y"})}, {"y"}));
  CHECK(imported.inputs()[0].type.shape == Shape{"a_b", "a_b_2", "a_b_2_2", "a_b"});
}
