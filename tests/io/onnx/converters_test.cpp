// Operators and files that the importer lacks.
#include "support/onnx_snippet.hpp"

using namespace onnx_writer;

TEST_CASE("a host converts an operator that the importer lacks") {
  const Tensors x{values({1, 2, 3})};
  Snippet m(DType::float32, {"n"});
  const Texts results = m.op_in(
      "com.example", 2, "Affine", {"x0", ""},
      {float_attribute("gain", 2), floats_attribute("shift", {0.5}), text_attribute("mode", "plain")});
  CHECK_FAILS(UnsupportedError, "com.example.Affine", m.load(results));

  LoadOptions options;
  options.converters["com.example.Affine"] = [](const OnnxNode& node) {
    CHECK(node.outputs == 2);
    CHECK_FALSE(node.inputs.at(1).defined());
    CHECK(node.attributes.get<std::string>("mode") == "plain");
    const Tensor y = node.inputs[0] * node.attributes.get<double>("gain") + node.tensors.at("shift");
    return Tensors{y, sum(y)};
  };
  check_results(m.load(results, options), x, {values({2.5, 4.5, 6.5}), number(13.5)});
  check_every_way(grad(differentiable(m.load({results[1]}, options))), x, {values({2, 2, 2})});

  options.converters["com.example.Affine"] = [](const OnnxNode& node) { return Tensors{node.inputs[0]}; };
  CHECK_FAILS(Error, "Affine", m.load(results, options));
}

TEST_CASE("a host's converter takes precedence over the importer's") {
  Snippet m(DType::float32, {"2"});
  const Graph imported =
      m.load({m.op("Relu", {"x0"})},
             {.converters = {{"Relu", [](const OnnxNode& node) { return Tensors{-node.inputs[0]}; }}}});
  CHECK_SAME(compile(imported).run({values({1, -2})})[0], values({-1, 2}));
}

TEST_CASE("a file of another kind is named for what it is, whatever its extension") {
  using namespace std::string_literals;
  const TemporaryFolder folder;
  for (const auto& [start, kind] :
       std::map<std::string, const char*>{{"\x14\0\0\0ORTM"s, ".ort format"},
                                          {"\x1c\0\0\0TFL3"s, "TensorFlow Lite"},
                                          {"GGUF\3\0\0\0"s, "GGUF"},
                                          {"PK\3\4"s, "zip archive"},
                                          {"\x80\4\x95"s, "pickle"},
                                          {"version https://git-lfs.github.com/spec/v1\n"s, "git lfs pull"},
                                          {"<!DOCTYPE html>"s, "web page"}}) {
    for (const char* name : {"model.onnx", "model.ort", "model.bin", "model.safetensors"})
      CHECK_FAILS(Error, kind, load(folder.write(name, start + std::string(100, '\7'))));
  }
}
