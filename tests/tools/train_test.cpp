// enginectl grad and enginectl train.

#include <cmath>
#include "support/onnx_writer.hpp"

namespace {

using Words = std::vector<std::string>;

Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

/// An ONNX model of `x * w + b`, and data that it can classify.
struct Exercise : TemporaryFolder {
  explicit Exercise(const std::string& batch = "batch") {
    namespace onnx = onnx_writer;
    write("model.onnx",
          onnx::model(onnx::graph({onnx::input("x", DType::float32, {batch, "2"})},
                                  {onnx::tensor("fc.w", zeros({2, 2})), onnx::tensor("fc.b", zeros({2}))},
                                  {onnx::node("Gemm", {"x", "fc.w", "fc.b"}, {"y"})}, {"y"})));
    save_tensors({{"x", x}, {"label", label}}, *this / "data.npz");
  }

  /// Without --loss, --data or --epochs.
  Words command(const std::string& optimizer = "sgd") const {
    return {"train", *this / "model.onnx", "--optimizer", optimizer, "--lr",
            "0.5",   "--batch-size",       "3",           "--save",  saved};
  }
  Words classify(int epochs, const std::string& optimizer = "sgd") const {
    return command(optimizer) +
           Words{"--loss", "cross_entropy", "--data", *this / "data.npz", "--epochs", std::to_string(epochs)};
  }
  Tensor weight(const std::string& name) const { return load(saved).weights().at(name).clone(); }

  Tensor x = values({1, 0, 0, 1, 2, 0, 0, 3}, {4, 2});
  Tensor label = values({0, 1, 0, 1}, DType::int64);
  std::string saved = *this / "trained.safetensors";
};

}  // namespace

TEST_CASE("enginectl grad writes the gradients of inputs and weights") {
  const Exercise space;
  save(load(space / "model.onnx").with_weights({{"fc.w", values({1, 2, 3, 4}, {2, 2})}}), space.saved);
  const Words command{"grad", space.saved, "-i", "x=" + space / "x.npy", "-o", space / "out", "--wrt"};
  save_tensor(space.x, space / "x.npy");
  REQUIRE(enginectl(command + Words{"x", "fc.w", "--wrt", "fc.b"}).status == 0);
  CHECK_SAME(load_tensor(space / "out/x.npy"), broadcast_to(values({3, 7}), {4, 2}));
  CHECK_SAME(load_tensor(space / "out/fc.w.npy"), values({3, 3, 4, 4}, {2, 2}));
  CHECK_SAME(load_tensor(space / "out/fc.b.npy"), values({4, 4}));
  const Finished unknown = enginectl(command + Words{"w"});
  CHECK((unknown.status == 1 && contains(unknown.err, "no input or weight named 'w'")));
}

TEST_CASE(
    "enginectl train minimises the batch mean, with a short last batch, whatever the model's batch axis") {
  for (const char* batch : {"batch", "1"}) {
    const Exercise space(batch);
    Tensor w = zeros({2, 2});
    Tensor b = zeros({2});
    for (const int first : {0, 3}) {
      const Tensor x = slice(space.x, 0, first, first + 3);
      const Tensor error = (softmax(matmul(x, w) + b) -
                            (unsqueeze(slice(space.label, 0, first, first + 3), {1}) == arange(2))) /
                           x.dim(0).value();
      w = w - 0.5 * matmul(x, error, {.transpose_a = true});
      b = b - 0.5 * sum(error, {0});
    }
    const Finished finished = enginectl(space.classify(1) + Words{"--no-shuffle"});
    INFO(finished.err);
    REQUIRE(finished.status == 0);
    CHECK_CLOSE({space.weight("fc.w"), space.weight("fc.b")}, {w, b});
    CHECK_CLOSE(compile(load(space.saved)).run({ones({1, 2})})[0], sum(w, {0}, true) + b);
  }
}

TEST_CASE("enginectl train takes CSV data, freezes by pattern, and clips") {
  const Exercise space;
  const Words regress =
      space.command() +
      Words{"--loss", "mse", "--epochs", "1", "--data", space.write("data.csv", "a;b;y\n3;4;10\n")};
  REQUIRE(enginectl(regress + Words{"--freeze", "?*.[a-c]"}).status == 0);
  CHECK_SAME({space.weight("fc.w"), space.weight("fc.b")}, {values({15, 15, 20, 20}, {2, 2}), zeros({2})});
  REQUIRE(enginectl(regress + Words{"--freeze", "fc.w", "--clip-norm", "2"}).status == 0);
  CHECK_CLOSE(space.weight("fc.b"), full({2}, std::sqrt(0.5)));
  for (const char* pattern : {"conv*", "*.[!bw]", "fc.w?", "fc.[w"})
    CHECK(enginectl(regress + Words{"--freeze", pattern}).status == 2);
}

TEST_CASE("enginectl train reports validation, and writes a log and a plot") {
  for (const Words& precision :
       {Words{}, Words{"--amp", "O2"}, Words{"--amp", "O1", "--amp-dtype", "bfloat16"}}) {
    const Exercise space;
    const Finished finished = enginectl(space.classify(10, "adamw") + precision +
                                        Words{"--validation", space / "data.npz", "--log", space / "log.csv",
                                              "--plot", space / "curves.svg"});
    CHECK(occurrences(finished.out, "validation loss") == 10);
    CHECK(contains(finished.out.substr(finished.out.find("epoch 10/10")), "validation accuracy 1,"));
    CHECK_FALSE(contains(finished.err, "\r"));
    CHECK(occurrences(read_file(space / "log.csv"), "\n") == 21);
    CHECK(occurrences(read_file(space / "curves.svg"), "<polyline") == 3);
  }
}

TEST_CASE("enginectl train shows a bar on a terminal, and after Ctrl-C resumes to the same bits") {
  const Exercise space;
  const Finished stopped =
      interrupt_on_terminal(Words{enginectl_program} + space.classify(2'000'000, "adam"), "rows/s");
  INFO(stopped.err);
  CHECK((stopped.status == 1 && contains(stopped.err, is_windows ? "####]" : "\repoch ") &&
         contains(stopped.err, "rows/s") && contains(stopped.err, "--resume")));
  CHECK_FALSE(std::filesystem::exists(space.saved));

  const std::string checkpoint = space / "trained.checkpoint.safetensors";
  const int epochs = load_tensors(checkpoint).at("global_step").item<int>() / 2 + 2;
  REQUIRE(enginectl(space.classify(epochs, "adam") + Words{"--resume", checkpoint}).status == 0);
  const std::string resumed = read_file(space.saved);
  REQUIRE(enginectl(space.classify(epochs, "adam")).status == 0);
  CHECK((read_file(space.saved) == resumed));
}

TEST_CASE("enginectl train explains bad data and saves nothing") {
  const Exercise space;
  for (const auto& [arrays, message] : std::vector<std::pair<NamedTensors, std::string>>{
           {{{"x", space.x}, {"y", space.label}}, "no array is named 'label'; there are x, y"},
           {{{"x", ones({4, 3})}, {"label", space.label}}, "its array is float32[4, 3]"},
           {{{"x", ones({5, 2})}, {"label", space.label}}, "has 5 rows, but the label has 4"},
           {{{"x", space.x}, {"label", space.label + 1}}, "the model has 2 classes"},
           {{{"x", space.x * not_a_number}, {"label", space.label}}, "look for NaN in the data"}}) {
    save_tensors(arrays, space / "data.npz");
    const Finished finished = enginectl(space.classify(1));
    INFO(finished.err);
    CHECK((finished.status == 1 && contains(finished.err, message)));
  }
  CHECK(enginectl(space.classify(1, "adam") + Words{"--momentum", "0.9"}).status == 2);
  CHECK(enginectl(space.classify(0)).status == 2);
  CHECK_FALSE(std::filesystem::exists(space.saved));
}
