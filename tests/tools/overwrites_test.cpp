// No command of enginectl overwrites what it reads, and each keeps what its input holds.
#include "support/onnx_writer.hpp"

namespace fs = std::filesystem;

namespace {

using Words = std::vector<std::string>;

/// `y = x * w`, with `w` in a file of its own whose name could be an output's.
struct GuardedFolder : TemporaryFolder {
  GuardedFolder() {
    using namespace onnx_writer;
    const std::string weight = tensor_header("w", {DType::float32, {2, 1}}) +
                               field(13, field(1, "location") + field(2, "w.npy")) + integer(14, 1);
    write("m.onnx", model(graph({input("x", DType::float32, {"batch", "2"})}, {weight},
                                {node("MatMul", {"x", "w"}, {"y"})}, {"y"})));
    write("w.npy", detail::bytes_of(values({1, 2})));
    save_tensor(ones({1, 2}), at("x.npy"));
    save_tensors({{"x", ones({2, 2})}, {"label", ones({2})}}, at("data.safetensors"));
  }

  std::string at(const std::string& name) const { return *this / name; }

  Words train(const Words& more, const std::string& model = "m.onnx") const {
    Words words{"train", at(model), "--data", at("data.safetensors"), "--loss", "mse",      "--optimizer",
                "sgd",   "--lr",    "0.01",   "--batch-size",         "2",      "--epochs", "1"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  std::map<std::string, std::string> contents() const {
    std::map<std::string, std::string> all;
    for (const std::string& name : files()) all[name] = read_file(at(name));
    return all;
  }

  void check_refused(const Words& command, const std::string& cause) const {
    const auto before = contents();
    const Finished result = enginectl(command);
    CAPTURE(result.err);
    CHECK(result.status != 0);
    CHECK(contains(result.err, cause));
    CHECK(result.out.empty());
    CHECK((contents() == before));
  }
};

}  // namespace

TEST_CASE_FIXTURE(GuardedFolder, "run, grad, profile and convert refuse to overwrite an input") {
  const std::string model = at("m.onnx");
  const std::string x = "x=" + at("x.npy");
  const std::string overwrites = "would overwrite the input";
  check_refused({"grad", model, "-i", x, "--wrt", "x", "-o", at(".")}, overwrites);
  check_refused({"grad", model, "-i", x, "--wrt", "w", "-o", at("new/..")}, overwrites);
  check_refused({"run", model, "-i", x, "--fetch", "w", "-o", at("")}, overwrites);
  check_refused({"profile", model, "--trace", model}, overwrites);
  check_refused({"profile", model, "-i", x, "--trace", at("x.npy")}, overwrites);
  check_refused({"convert", model, model}, overwrites);

  fs::create_hard_link(at("x.npy"), at("y.npy"));
  check_refused({"run", model, "-i", x, "-o", at("")}, overwrites);
  write("index.json", R"({"weight_map": {"x": "data.safetensors"}})");
  check_refused({"convert", at("index.json"), at("data.safetensors")}, overwrites);
}

TEST_CASE_FIXTURE(GuardedFolder, "a symbolic link does not hide an input from that check") {
  make_link("m.onnx", at("trace.json"));
  check_refused({"profile", at("m.onnx"), "--trace", at("trace.json")}, "would overwrite the input");
}

TEST_CASE_FIXTURE(GuardedFolder,
                  "train refuses, before it starts, to overwrite an input or to write a file twice") {
  const std::string out = at("out.safetensors");
  const std::string overwrites = "would overwrite the input";
  check_refused(train({"--save", at("data.safetensors")}), overwrites);
  check_refused(train({"--save", out, "--checkpoint", at("data.safetensors")}), overwrites);
  for (const char* option : {"--log", "--plot"}) {
    for (const char* input : {"data.safetensors", "m.onnx", "w.npy"})
      check_refused(train({"--save", out, option, at(input)}), overwrites);
    check_refused(train({"--save", out, option, at("./out.safetensors")}), "would both write");
  }
  check_refused(train({"--save", out, "--checkpoint", out, "--weights-only"}), "would both write");
  fs::permissions(write("kept.json", "{}"), fs::perms::owner_read);
  check_refused(train({"--save", at("kept.json")}), "read-only");
}

TEST_CASE_FIXTURE(GuardedFolder, "train may replace the model and the checkpoint with their newer versions") {
  const std::string out = at("out.safetensors");
  CHECK(enginectl(train({"--save", out, "--checkpoint", out, "--log", null_device, "--plot", null_device}))
            .status == 0);
  const Finished resumed =
      enginectl(train({"--save", out, "--checkpoint", out, "--resume", out}, "out.safetensors"));
  INFO(resumed.err);
  CHECK(resumed.status == 0);
  CHECK(enginectl(train({"--save", at("m.onnx")})).status == 0);
  CHECK((is_windows || fs::is_character_file(null_device)));
}

TEST_CASE_FIXTURE(GuardedFolder, "enginectl names a limit on the size of files") {
  save_tensors({{"w", zeros({400'000})}}, at("large.safetensors"));
  const Finished result = run_program({"sh", "-c", R"(ulimit -f 8 && exec "$0" "$@")", enginectl_program,
                                       "convert", at("large.safetensors"), at("large.npz")});
  CHECK(result.status == 1);
  CHECK(contains(result.err, "large.npz: cannot write the file: File too large"));
}

TEST_CASE_FIXTURE(GuardedFolder, "convert keeps safetensors' metadata, or says that it cannot") {
  const std::map<std::string, std::string> metadata{{"format", "pt"}, {"licence", "größe \"1\""}};
  save_tensor_file({{{"w", number(1)}}, metadata}, at("a.safetensors"));
  CHECK(enginectl({"convert", at("a.safetensors"), at("b.safetensors")}).err.empty());
  CHECK(load_tensor_file(at("b.safetensors")).metadata == metadata);
  CHECK(contains(enginectl({"convert", at("a.safetensors"), at("b.npz")}).err,
                 "no room for the metadata 'licence'"));

  save(load(at("m.onnx")), at("m.safetensors"));
  TensorFile annotated = load_tensor_file(at("m.safetensors"));
  annotated.metadata.insert(metadata.begin(), metadata.end());
  save_tensor_file(annotated, at("m.safetensors"));
  CHECK(enginectl({"convert", at("m.safetensors"), at("n.safetensors")}).status == 0);
  CHECK(load_tensor_file(at("n.safetensors")).metadata == annotated.metadata);
  CHECK(enginectl({"convert", at("m.safetensors"), at("n.onnx")}).status == 0);
  CHECK(load(at("n.onnx")).metadata() == metadata);
}

TEST_CASE_FIXTURE(GuardedFolder, "a model's dumps go below the folder of the results") {
  const std::string model = write("dump.json", R"({"version": 1, "inputs": {"name": "x", "shape": [1, 2]},
      "nodes": {"op": "tensordump", "inputs": "x", "attributes": {"file_name": "seen"}}, "outputs": "x"})");
  CHECK(enginectl({"run", model, "-i", at("x.npy"), "-o", at("out")}).status == 0);
  CHECK_SAME(load_tensor(at("out/seen_float32_0.npy")), ones({1, 2}));
  check_refused({"run", model, "-i", at("out/seen_float32_0.npy"), "-o", at("out")},
                "would overwrite the input");
  check_refused({"bench", model}, "--dump-folder");
}
