#include <nlohmann/json.hpp>

#include "support/onnx_writer.hpp"

namespace {

using Words = std::vector<std::string>;

/// A saved model with inputs x [batch, 2] and which, and files for them.
struct Workspace : TemporaryFolder {
  Workspace() {
    GraphBuilder builder;
    const Tensor x = builder.input("x", DType::float32, {"batch", 2});
    const Tensor hidden =
        builder.name("layer/hidden", matmul(x, builder.name("w", values({1, 2, 3, 4}, {2, 2}))));
    const Tensor y = call(switch_layer(builder.input("which", DType::int32, {}), {relu, neg}), hidden + 1);
    builder.output("../y:0", y);
    builder.output(".._y_0", x);
    save(builder.finish(), model);
    save_tensor(values({1, -1}, {1, 2}), *this / "x.npy");
    save_tensor(index_of(1), *this / "which.npy");
  }

  Finished run(const Words& more) const {
    Words words{"run", model, "-o", *this / "out"};
    words.insert(words.end(), more.begin(), more.end());
    return enginectl(words);
  }

  std::string model = *this / "model.safetensors";
  std::string x = "x=" + *this / "x.npy";
  std::string which = "which=" + *this / "which.npy";
};

}  // namespace

TEST_CASE("enginectl run writes each output and fetched value under a safe name") {
  for (const Words& options : {Words{}, Words{"--threads", "1", "--backend", "eigen", "--no-optimize"}}) {
    const Workspace space;
    Words words{"-i", space.x, "-i", space.which, "--fetch", "layer/hidden"};
    words.insert(words.end(), options.begin(), options.end());
    REQUIRE(space.run(words).status == 0);
    CHECK_SAME(load_tensor(space / "out/.._y_0.npy"), values({1, 1}, {1, 2}));
    CHECK_SAME(load_tensor(space / "out/.._y_0_2.npy"), values({1, -1}, {1, 2}));
    CHECK_SAME(load_tensor(space / "out/layer_hidden.npy"), values({-2, -2}, {1, 2}));
  }
}

TEST_CASE("enginectl takes MODEL after a list of inputs too") {
  const Workspace space;
  CHECK(enginectl({"run", "-i", space.x, space.which, space.model, "-o", space / "out"}).status == 0);
  CHECK(enginectl({"run", "-i", space.x, space.which, "-o", space / "out"}).status == 2);
}

TEST_CASE("enginectl explains wrong inputs and writes nothing") {
  const Workspace space;
  save_tensor(ones({1, 2}, DType::float64), space / "double.npy");
  save_tensor(ones({1, 3}), space / "wide.npy");
  for (const auto& [input, message] : std::vector<std::pair<std::string, std::string>>{
           {"x=" + space / "double.npy", "input 'x': expected float32[batch, 2], got float64[1, 2]"},
           {"x=" + space / "wide.npy", "input 'x': expected float32[batch, 2], got float32[1, 3]"},
           {"z=" + space / "x.npy", "no input named 'z'; expected 'x' float32[batch, 2], 'which' int32[]"},
           {"x=" + space / "none.npy", "none.npy: cannot open"}}) {
    const Finished finished = space.run({"-i", input, space.which});
    INFO(finished.err);
    CHECK((finished.status == 1 && finished.out.empty() && contains(finished.err, message)));
  }
  CHECK_FALSE(std::filesystem::exists(space / "out"));
}

TEST_CASE("enginectl exits with 2 on bad usage and has help for each command") {
  const Workspace space;
  for (const Words& words :
       {Words{}, Words{"frobnicate"}, Words{"run", space.model},
        Words{"bench", space.model, "--threads", "0"}, Words{"bench", space.model, "--backend", "tpu"},
        Words{"bench", space.model, "-i", "x"}, Words{"bench", space.model, "--size", "bach=2"},
        Words{"inspect", space.model, "--plan", "--dot"}}) {
    const Finished finished = enginectl(words);
    CHECK((finished.status == 2 && !finished.err.empty()));
  }
  for (const char* command :
       {"run", "grad", "train", "bench", "check", "inspect", "convert", "backends", "ops"}) {
    const Finished finished = enginectl({command, "--help"});
    CHECK((finished.status == 0 && contains(finished.out, "Example")));
  }
}

TEST_CASE("enginectl bench prints its figures as JSON") {
  const Workspace space;
  const Finished finished =
      enginectl({"bench", space.model, "--seconds", "0.01", "--size", "batch=5", "--json"});
  const auto figures = nlohmann::json::parse(finished.out);
  for (const char* key : {"median_ms", "p99_ms", "first_result_ms", "peak_rss_mb"})
    CHECK(figures.at(key).get<double>() > 0);
  CHECK(contains(finished.err, "float32[5, 2]"));
}

TEST_CASE("enginectl inspect, backends and ops") {
  const Workspace space;
  const std::string summary = enginectl({"inspect", space.model}).out;
  for (const char* part : {"float32[batch, 2]", "matmul", "1 tensors, 4 elements", "12*batch"})
    CHECK(contains(summary, part));
  CHECK(contains(enginectl({"inspect", space.model, "--plan"}).out,
                 "simd       matmul(float32[1, 2], float32[2, 2]), add"));
  CHECK(contains(enginectl({"inspect", space.model, "--plan", "--backend", "eigen"}).out, "eigen "));
  CHECK_FALSE(contains(enginectl({"inspect", space.model, "--plan", "--no-optimize"}).out, ", add"));
  CHECK(enginectl({"inspect", space.model, "--dot"}).out.starts_with("digraph"));
  CHECK(enginectl({"backends"}).out.starts_with("simd"));
  CHECK(contains(enginectl({"ops"}).out, "keep_dims=false"));

  using namespace onnx_writer;
  const std::string lacking =
      space.write("m.onnx", model(graph({}, {}, {node("Foo", {}, {"a"}), node("Bar", {"a"}, {"y"})}, {"y"})));
  CHECK(contains(enginectl({"inspect", lacking}).out, "unsupported operators: Bar, Foo"));
}

TEST_CASE("enginectl convert keeps a model's results, and converts tensor files") {
  Workspace space;
  REQUIRE(enginectl({"convert", space.model, space / "m.json"}).status == 0);
  REQUIRE(enginectl({"convert", space / "m.json", space.model}).status == 0);
  save_tensors({{"x", values({1, 1}, {1, 2})}, {"which", index_of(0)}}, space / "in.safetensors");
  REQUIRE(enginectl({"convert", space / "in.safetensors", space / "in.npz"}).status == 0);
  REQUIRE(space.run({"-i", space / "in.npz"}).status == 0);
  CHECK_SAME(load_tensor(space / "out/.._y_0.npy"), values({5, 7}, {1, 2}));
  CHECK(enginectl({"convert", space.model, space / "m.txt"}).status == 1);
}

TEST_CASE("enginectl check tells a wrong result from an unsupported model") {
  using namespace onnx_writer;
  const TemporaryFolder folder;
  for (const auto& [name, op] :
       {std::pair<std::string, std::string>{"right", "Neg"}, {"wrong", "Abs"}, {"unknown", "Foo"}}) {
    folder.write(name + "/model.onnx",
                 model(graph({input("x", DType::float32, {"1"})}, {}, {node(op, {"x"}, {"y"})}, {"y"})));
    folder.write(name + "/test_data_set_0/input_0.pb", tensor("x", values({2})));
    folder.write(name + "/test_data_set_0/output_0.pb", tensor("y", values({-2})));
  }
  const Finished finished =
      enginectl({"check", folder / "right/", folder / "wrong", folder / "unknown", "--json"});
  CHECK(finished.status == 1);
  CHECK(finished.out == R"({"failed":["wrong"],"passed":["right"],"unsupported":["unknown"]})"
                        "\n");
  CHECK(contains(finished.err, "is 2, expected -2"));
}

TEST_CASE("profile counts each node's arithmetic, and writes a trace") {
  const TemporaryFolder folder;
  const Tensor weight = ones({30, 20});
  save(trace([&](const Tensor& x) { return softmax(matmul(x, weight)); },
             {{"x", {DType::float32, {"rows", 30}}}}),
       folder / "model.json");
  const Finished finished = enginectl({"profile", folder / "model.json", "--size", "rows=10", "--seconds",
                                       "0", "--trace", folder / "trace.json"});
  CHECK(contains(finished.out, "simd      matmul(float32[10, 30], float32[30, 20])"));
  const auto events = nlohmann::json::parse(read_file(folder / "trace.json")).at("traceEvents");
  REQUIRE(events.size() == 2);
  CHECK(events[0].at("args").at("flops") == 2 * 10 * 30 * 20);
  CHECK(events[0].at("args").at("bytes") == 4 * (300 + 600 + 200));
  CHECK(events[1].at("name") == "softmax");
}

TEST_CASE("no ONNX conformance case gives a wrong result" *
          doctest::skip(!std::filesystem::exists(ONNX_TESTDATA))) {
  for (const Words& options :
       {Words{}, Words{"--backend", "reference", "--no-optimize"}, Words{"--backend", "eigen"}}) {
    Words words{"check", "--json", ONNX_TESTDATA};
    words.insert(words.end(), options.begin(), options.end());
    const auto outcomes = nlohmann::json::parse(enginectl(words).out);
    CHECK(outcomes.at("failed").dump() == "[]");
    CHECK(outcomes.at("passed").size() >= 864);  // of ONNX 1.12's; raise it as operators are added
  }
}
