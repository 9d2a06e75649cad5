#include <fmt/core.h>

#include "support/onnx_writer.hpp"

using namespace std::string_literals;

namespace {

/// `enginectl` refuses the file within 2 GB of addresses and 20 s of CPU time. Sanitizers and emulators need
/// more of both.
void check_refused(const std::string& name, const std::string& bytes, const std::string& reason) {
  const TemporaryFolder folder;
  std::vector<std::string> command{enginectl_program, "convert", folder.write(name, bytes),
                                   folder / "out.npz"};
  if (HAS_ASAN + HAS_TSAN == 0 && host_system == "linux" && launcher.empty())
    command.insert(command.begin(), {"prlimit", "--as=2000000000", "--cpu=20"});
  const Finished run = run_program(command);
  INFO(run.err.substr(0, 1000));
  CHECK(run.status == 1);
  CHECK(contains(run.err, reason));
  CHECK(run.err.size() < 2000);
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

/// Function i calls function i + 1 `calls` times, and the last has `nodes` nodes.
std::string call_tree(int depth, int calls, int nodes) {
  std::string functions;
  for (int level = 0; level <= depth; ++level) {
    const int count = level < depth ? calls : nodes;
    std::string body;
    for (int i = 0; i < count; ++i) {
      body += fmt::format(R"({}{{"op": "{}", "inputs": [{}"v{}"], "outputs": "v{}"}})", i > 0 ? "," : "",
                          level < depth ? "call" : "sin",
                          level < depth ? fmt::format(R"("f{}", )", level + 1) : "", i, i + 1);
    }
    functions += fmt::format(R"({}"f{}": {{"parameters": "v0", "nodes": [{}], "results": "v{}"}})",
                             level > 0 ? "," : "", level, body, count);
  }
  return fmt::format(R"({{"version": 1, "inputs": [{{"name": "x", "shape": []}}], "functions": {{{}}},
      "nodes": [{{"op": "call", "inputs": ["f0", "x"], "outputs": "y"}}], "outputs": "y"}})",
                     functions);
}

}  // namespace

TEST_CASE("what is past a limit is refused in little time and memory") {
  const auto with_shape = [](const std::string& shape) {
    return R"({"version": 1, "inputs": [{"name": "x", "shape": [)" + shape + R"(]}], "outputs": "x"})";
  };
  check_refused("rank.json", with_shape(repeated("1,", 32) + "1"), "rank 33 is above the limit of 32");
  check_refused("size.json", with_shape("4294967296, 4294967296"), "4294967296");
  check_refused("expression.json", with_shape('"' + repeated("(", 5000) + "n" + repeated(")", 5000) + '"'),
                "nests");
  check_refused("nesting.json", repeated("[", 20'000'000), "nests deeper than 1024");
  check_refused("deep_calls.json", call_tree(300, 1, 1), "deeper than 256");
  check_refused("many_calls.json", call_tree(40, 2, 1), "100000");
  check_refused("many_nodes.json", call_tree(2, 100, 1000), "1000000");
  check_refused("header.safetensors", "\0\0\0\0\0\1\0\0{}"s, "its header claims 1099511627776 bytes");

  using namespace onnx_writer;
  std::string nested = graph({}, {}, {node("Not", {"c"}, {"leaf"})}, {"leaf"});
  const std::string other = graph_attribute("else_branch", nested);
  for (int depth = 0; depth < 200; ++depth) {
    const std::string name = fmt::format("y{}", depth);
    nested =
        graph({}, {}, {node("If", {"c"}, {name}, {graph_attribute("then_branch", nested), other})}, {name});
  }
  check_refused("nesting.onnx", model(nested + field(11, input("c", DType::boolean, {}))), "100");
}

TEST_CASE("a chain of 100,000 nodes compiles, is differentiated and is destroyed") {
  const Tensor one = number(1);
  const auto chain = [&](Tensor x) {
    for (int i = 0; i < 50'000; ++i) x = abs(x) + one;
    return x;
  };
  const Function both = value_and_grad(chain);
  const Tensors expected{values({50'002, 50'003}), values({-1, 1})};
  CHECK_SAME(call_eagerly(both, {values({-2, 3})}), expected);
  CHECK_SAME(compile(trace(both, {{"x", {DType::float32, {2}}}})).run({values({-2, 3})}), expected);

  const TemporaryFolder folder;
  save(trace(chain, {{"x", {DType::float32, {2}}}}), folder / "chain.safetensors");
  CHECK_SAME(compile(load(folder / "chain.safetensors")).run({values({-2, 3})})[0], expected[0]);
}
