// The files in version1/ were written in format version 1. Never write them again: add a folder for a new
// version.
#include "version1.hpp"

namespace {

const std::filesystem::path stored = SOURCE_FOLDER "/tests/promises/version1";

double weight_after(int steps) {
  double weight = 0;
  double velocity = 0;
  for (int step = 0; step < steps; ++step) {
    velocity = 0.9 * velocity + 2 * (weight - 2);
    weight -= 0.1 * velocity;
  }
  return weight;
}

}  // namespace

TEST_CASE("a model and a graph of version 1 open whole") {
  // `trips` times, x becomes relu(x w + b) or half of itself.
  for (const char* name : {"model.safetensors", "graph.json"}) {
    CAPTURE(name);
    const Graph graph = load(stored / name);
    CHECK(to_string(graph.inputs()[0].type) == "float32[batch, 2]");
    CHECK(graph.outputs()[0].name == "y");
    CHECK_SAME(graph.weights().at("w"), values({1, 2, 3, 4}, {2, 2}));
    CHECK(graph.is_trainable("w"));
    CHECK_FALSE(graph.is_trainable("b"));
    const CompiledGraph model = compile(graph);
    const auto run = [&](int which) {
      return model.run_named(
          {{"x", values({1, 1}, {1, 2})}, {"which", index_of(which)}, {"trips", index_of(2)}})["y"];
    };
    CHECK_SAME(run(0), values({6, 3}, {1, 2}));
    CHECK_SAME(run(1), values({0.25, 0.25}, {1, 2}));
  }
}

TEST_CASE("a checkpoint of version 1 resumes") {
  StoredTraining training;
  CHECK(to_string(training.model.resume(stored / "checkpoint.safetensors")).empty());
  CHECK(training.model.progress().epochs == 1);
  CHECK(training.model.progress().steps == 4);
  CHECK_CLOSE(training.net.weight, values({weight_after(4)}, {1, 1}));
  training.model.train(2, training.data);
  CHECK_CLOSE(training.net.weight, values({weight_after(8)}, {1, 1}));
}
