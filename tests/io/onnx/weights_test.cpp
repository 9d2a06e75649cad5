// Which weights of an imported model train, and which of them are one.
#include <set>

#include "support/mindir_writer.hpp"

using namespace onnx_writer;

namespace {

using Names = std::set<std::string>;

Names trained_in(const Graph& imported) {
  Names names;
  const nn::GraphCell cell(imported);
  for (const Parameter& weight : cell.trainable_params()) names.insert(weight.name());
  return names;
}

const std::string matrix_x = input("x", DType::float32, {"2", "2"});
Tensor some_matrix() { return values({0.5, -1, 2, 0.25}, {2, 2}); }

/// A value_info with PyTorch's metadata.
std::string origin(const std::string& name, const std::string& key, const std::string& value) {
  return field(13, field(1, name) + metadata(4, key, value));
}
std::string of_kind(const std::string& name, const std::string& kind) {
  return origin(name, "pkg.torch.export.graph_signature.InputSpec.kind", kind);
}
std::string folded_from(const std::string& name, const std::string& sources) {
  return origin(name, "pkg.onnxscript.optimizer.folded_from", sources);
}
std::string called_with(const std::string& arguments) {
  return metadata(9, "pkg.torch.onnx.fx_node", "call(args = (" + arguments + "))");
}

std::string signature(const Texts& parameters, const Texts& buffers) {
  std::string text = "\n# inputs\n";
  const auto add = [&](const Texts& paths, const std::string& prefix, const char* kind) {
    for (const std::string& path : paths) {
      std::string name = prefix + path;
      std::ranges::replace(name, '.', '_');
      text.append(name).append(": ").append(kind).append(" target='").append(path).append("'\n");
    }
  };
  add(parameters, "p_", "PARAMETER");
  add(buffers, "b_", "BUFFER");
  return metadata(16, "pkg.torch.export.ExportedProgram.graph_signature", text + "x: USER_INPUT\n");
}

}  // namespace

TEST_CASE("without metadata, an ONNX weight's use decides whether it trains") {
  const Graph imported = load_graph(
      graph({matrix_x},
            {tensor("mean", values({3, 4})), tensor("inverse_std", values({0.5, 2})),
             tensor("w", values({1, 0, 0, 1}, {2, 2})), tensor("b", values({0, 1})),
             tensor("scale", values({0.7})), tensor("causal", values({0, -inf, 0, 0}, {2, 2})),
             tensor("mask", values({1, 0, 1, 1}, {2, 2})), tensor("positions", some_matrix()),
             tensor("gamma", ones({2})), tensor("beta", zeros({2})), tensor("eps", number(1e-5)),
             tensor("val_7", number(0.3)), tensor("gain", number(1)), tensor("v", some_matrix()),
             tensor("pruned", values({1, 0, 1, 1}, {2, 2})), tensor("temperature", number(2))},
            {node("Sub", {"x", "mean"}, {"centred"}), node("Mul", {"centred", "inverse_std"}, {"scaled"}),
             node("Gemm", {"scaled", "w", "b"}, {"h"}), node("Add", {"h", "positions"}, {"q"}),
             node("Transpose", {"q"}, {"k"}), node("MatMul", {"q", "k"}, {"scores"}),
             node("Mul", {"scores", "scale"}, {"s"}), node("Add", {"s", "causal"}, {"masked"}),
             node("Softmax", {"masked"}, {"p"}), node("Mul", {"p", "mask"}, {"kept"}),
             node("Add", {"kept", "eps"}, {"safe"}), node("Sqrt", {"safe"}, {"root"}),
             node("Mul", {"root", "gamma"}, {"g"}), node("Add", {"g", "beta"}, {"n"}),
             node("Mul", {"v", "pruned"}, {"sparse"}), node("MatMul", {"n", "sparse"}, {"o"}),
             node("Mul", {"o", "val_7"}, {"small"}), node("Mul", {"small", "gain"}, {"logits"}),
             node("Div", {"logits", "temperature"}, {"y"})},
            {"y"}));
  const Names expected{"w", "b", "positions", "gamma", "beta", "v", "gain", "temperature"};
  CHECK(trained_in(imported) == expected);

  const TemporaryFolder folder;
  for (const char* name : {"model.safetensors", "model.onnx"}) {
    save(imported.with_trainable({"w"}, false).with_trainable({"mask"}), folder / name);
    CHECK(trained_in(load(folder / name)) ==
          Names{"mask", "b", "positions", "gamma", "beta", "v", "gain", "temperature"});
  }
}

TEST_CASE("the numbers of a spelled-out activation, and a scale on the queries, do not train") {
  const Graph imported = load_graph(graph(
      {matrix_x},
      {tensor("root2", number(1.4142135)), tensor("one", number(1)), tensor("half", number(0.5)),
       tensor("scale", number(0.3)), tensor("w", some_matrix()), tensor("low", number(-3))},
      {node("MatMul", {"x", "w"}, {"h"}), node("Div", {"h", "root2"}, {"a"}), node("Erf", {"a"}, {"b"}),
       node("Add", {"b", "one"}, {"c"}), node("Mul", {"h", "c"}, {"d"}), node("Mul", {"d", "half"}, {"e"}),
       node("Clip", {"e", "low"}, {"f"}), node("Mul", {"f", "scale"}, {"q"}),
       node("MatMul", {"q", "x"}, {"scores"}), node("Softmax", {"scores"}, {"y"})},
      {"y"}));
  CHECK(trained_in(imported) == Names{"w"});
}

TEST_CASE("a model that is one formula trains its numbers") {
  const Graph line =
      load_graph(graph({matrix_x}, {tensor("slope", number(1)), tensor("offset", values({1, 2}))},
                       {node("Mul", {"x", "slope"}, {"h"}), node("Add", {"h", "offset"}, {"y"})}, {"y"}));
  CHECK(trained_in(line) == Names{"slope", "offset"});
}

TEST_CASE("the dynamo exporter's metadata overrules a weight's use") {
  const std::string main =
      graph({matrix_x},
            {tensor("centres", values({3, 4})), tensor("basis", some_matrix()),
             tensor("val_1", some_matrix()), tensor("val_2", some_matrix()), tensor("mul_3", number(3))},
            {node("Sub", {"x", "centres"}, {"a"}), node("MatMul", {"a", "basis"}, {"b"}),
             node("MatMul", {"b", "val_1"}, {"c"}), node("MatMul", {"c", "val_2"}, {"d"}),
             node("Mul", {"d", "mul_3"}, {"y"})},
            {"y"});
  CHECK(trained_in(load_graph(main + signature({"centres", "fc.weight"}, {"basis", "filters"}) +
                              of_kind("centres", "PARAMETER") + of_kind("basis", "BUFFER") +
                              folded_from("val_1", "['fc.weight', 'val_0']") +
                              folded_from("val_2", "['filters']"))) == Names{"centres", "val_1"});
}

TEST_CASE("equal weights that an exporter joined train apart") {
  const Texts first{tensor("a.weight", ones({2})), tensor("a.bias", zeros({2}))};
  const std::string norm = node("LayerNormalization", {"x", "a.weight", "a.bias"}, {"h"});
  const std::string by_identity =
      graph({matrix_x}, first,
            {node("Identity", {"a.weight"}, {"b.weight"}), node("Identity", {"a.bias"}, {"b.bias"}),
             node("Identity", {"a.weight"}, {"b.var"}), node("Identity", {"a.bias"}, {"b.mean"}), norm,
             node("BatchNormalization", {"h", "b.weight", "b.bias", "b.mean", "b.var"}, {"y"})},
            {"y"});
  const std::string by_name =
      graph({matrix_x}, first,
            {norm + called_with("%x, %p_a_weight, %p_a_bias"),
             node("BatchNormalization", {"h", "a.weight", "a.bias", "a.bias", "a.weight"}, {"y"}) +
                 called_with("%h, %p_b_weight, %p_b_bias, %b_b_mean, %b_b_var")},
            {"y"}) +
      signature({"a.weight", "a.bias", "b.weight", "b.bias"}, {"b.mean", "b.var"}) +
      of_kind("a.weight", "PARAMETER") + of_kind("a.bias", "PARAMETER");
  for (const std::string& main : {by_identity, by_name}) {
    const Graph imported = load_graph(main);
    CHECK(trained_in(imported) == Names{"a.weight", "a.bias", "b.weight", "b.bias"});
    // The rows are normalised to [-1, 1], and then only the second weight scales them.
    CHECK_CLOSE(
        compile(imported.with_weights({{"b.weight", values({2, 3})}})).run({values({0, 8, 0, 8}, {2, 2})})[0],
        values({-2, 3, -2, 3}, {2, 2}), 1e-4);
  }
}

TEST_CASE("a number that equals a parameter is not that parameter, and a folded layer keeps its names") {
  const Graph imported = load_graph(
      graph(
          {matrix_x}, {tensor("gain", number(0.5)), tensor("fc.weight", some_matrix())},
          {node("Mul", {"x", "gain"}, {"half"}) + called_with("%x, 0.5"),
           node("MatMul", {"half", "fc.weight"}, {"h"}) + called_with("%linear, %p_norm_weight, %b_norm_var"),
           node("Mul", {"h", "gain"}, {"y"}) + called_with("%h, %p_gain")},
          {"y"}) +
      signature({"gain", "fc.weight", "norm.weight"}, {"norm.var"}) + of_kind("gain", "PARAMETER"));
  CHECK(trained_in(imported) == Names{"gain", "fc.weight"});
  CHECK_SAME(compile(imported.with_weights({{"gain", number(4)}, {"fc.weight", ones({2, 2})}}))
                 .run({ones({2, 2})})[0],
             full({2, 2}, 4));
}

TEST_CASE("a weight that is used twice, or only renamed, stays one") {
  const auto product = [](const std::string& module, const Texts& inputs, const std::string& output) {
    return node("MatMul", inputs, {output}) + field(3, module + "/MatMul");
  };
  const Graph imported = load_graph(
      graph({matrix_x}, {tensor("onnx::MatMul_1", some_matrix()), tensor("w", some_matrix())},
            {node("Identity", {"onnx::MatMul_1"}, {"onnx::MatMul_2"}),
             node("Identity", {"onnx::MatMul_1"}, {"onnx::MatMul_3"}),
             node("Identity", {"onnx::MatMul_1"}, {"onnx::MatMul_4"}), node("Identity", {"w"}, {"read"}),
             product("/a/fc", {"x", "onnx::MatMul_1"}, "a"), product("/a/fc_1", {"a", "onnx::MatMul_2"}, "b"),
             product("/b/fc", {"b", "onnx::MatMul_3"}, "c"), product("/b_1/fc", {"c", "onnx::MatMul_4"}, "d"),
             node("MatMul", {"d", "read"}, {"e"}), node("MatMul", {"e", "read"}, {"y"})},
            {"y"}));
  CHECK(trained_in(imported) == Names{"onnx::MatMul_1", "onnx::MatMul_3", "w"});
}

TEST_CASE("the same rule says which weights of a MindIR model train") {
  mindir_writer::Model m({{"x", mindir_writer::tensor_header(DType::float32, {2, 2})}});
  const auto weight = [&](const std::string& name, const Tensor& value) {
    return m.weight(name, mindir_writer::tensor(value));
  };
  const std::string scaled = m.op("RealDiv", {"x", weight("std", values({0.5, 2}))});
  const std::string masked =
      m.op("Mul", {m.op("MatMul", {scaled, weight("w", some_matrix())}), weight("mask", values({0, 1}))});
  m.output(m.op("Mul", {masked, weight("gain", number(2))}));
  CHECK(trained_in(m.load()) == Names{"w", "gain"});
}

TEST_CASE("what is computed from a small weight follows it, and a weight that gave a shape cannot change") {
  const Graph imported = load_graph(graph(
      {matrix_x},
      {tensor("w", values({1, -1})), tensor("zero", number(0)), int64s("first", {4}), int64s("rest", {1})},
      {node("Greater", {"w", "zero"}, {"positive"}), node("Where", {"positive", "w", "x"}, {"mixed"}),
       node("Concat", {"first", "rest"}, {"shape"}, {int_attribute("axis", 0)}),
       node("Reshape", {"mixed", "shape"}, {"y"})},
      {"y"}));
  NamedTensors weights = imported.weights();
  weights["w"] = values({-2, 2});
  CHECK_SAME(compile(imported.with_weights(weights)).run({full({2, 2}, 7)})[0], values({7, 2, 7, 2}, {4, 1}));
  CHECK_FAILS(ValueError, "'first' cannot change",
              imported.with_weights({{"first", values({2}, DType::int64)}}));
}

TEST_CASE("a replacement weight is converted to the weight's floating dtype, or refused") {
  const Graph imported = load_graph(
      graph({}, {tensor("w", values({1, 2}, DType::float16))}, {node("Neg", {"w"}, {"y"})}, {"y"}));
  CHECK_SAME(
      imported.with_weights({{"w", values({3, 4}, DType::bfloat16)}, {"other", ones({1})}}).weights().at("w"),
      values({3, 4}, DType::float16));
  CHECK_FAILS(ValueError, "the weight 'w'", imported.with_weights({{"w", values({1e6, 4})}}));
  CHECK_FAILS(ValueError, "the weight 'w'", imported.with_weights({{"w", values({3, 4}, DType::int64)}}));
  CHECK_FAILS(ValueError, "such as 'net.w'", imported.with_weights({{"net.w", values({3, 4})}}));
}
