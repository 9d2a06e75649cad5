#include <sstream>

#include "support/testing.hpp"

namespace {

std::string example(const std::string& name, std::vector<std::string> arguments = {}) {
  arguments.insert(arguments.begin(), BUILD_FOLDER "/examples/" + name);
  const Finished run = run_program(arguments);
  INFO(run.err);
  REQUIRE(run.status == 0);
  return run.out;
}

/// The two tasks' answers for 1 and -0.5.
Tensor served(const std::string& model) {
  std::istringstream answers(example("serve", {model}));
  return values({std::istream_iterator<double>(answers), {}});
}

}  // namespace

TEST_CASE("the examples train a routed network, serve it, and fine-tune one head of its ONNX file") {
  const TemporaryFolder folder;
  example("routed", {folder / "routed.onnx"});
  const Tensor before = served(folder / "routed.onnx");
  CHECK_CLOSE(before, values({1, -0.5}), 0.03);
  example("finetune", {folder / "routed.onnx", folder / "tuned.safetensors"});
  const Tensor after = served(folder / "tuned.safetensors");
  CHECK_CLOSE(after, values({0.25, -0.5}), 0.03);
  CHECK_SAME(select(after, 0, 1), select(before, 0, 1));
}

TEST_CASE("the example that only runs a model links no training, distribution or other format") {
  const TemporaryFolder folder;
  GraphBuilder builder;
  builder.output("y", relu(builder.input("x", DType::float32, {2})));
  save(builder.finish(), folder / "m.onnx");
  save_tensor(values({-1, 2}), folder / "x.npy");
  CHECK(contains(example("run_onnx", {folder / "m.onnx", folder / "x.npy"}), to_string(values({0, 2}))));

  if (host_system != "linux") return;  // for its `nm`
  const std::string names =
      run_program({"sh", "-c", "nm -C --defined-only " BUILD_FOLDER "/examples/run_onnx"}).out;
  REQUIRE(contains(names, " main\n"));
  for (const char* part : {"engine::nn::", "engine::optim::", "engine::train::", "::Backward::", "::Layout::",
                           "detail::partition(", "mindspore", "mindir", "write_onnx", "read_graph_json"}) {
    CAPTURE(std::string(part));
    CHECK_FALSE(contains(names, part));
  }
}

TEST_CASE("the example operator has its derivatives") {
  CHECK(example("custom_operator") == "value 0.75\nslope 0.0625\ncurvature -0.03125\n");
}

TEST_CASE("the example backend takes its operator by being linked") {
  CHECK(example("backend/with_sorter") ==
        "sorter: top_indices\nTensor(shape=[4], dtype=Int64, value= [1, 3, 2, 0])\n");
}

TEST_CASE("the example callback allocates nothing") {
  CHECK(example("realtime") == "last sample 0.462117, 0 allocations\n");  // tanh(0.5)
}
