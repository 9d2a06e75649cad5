#include <fmt/core.h>

#include "inputs.hpp"

namespace enginectl {

using namespace engine;

int diff(const ModelArguments& arguments, const std::string& against, double tolerance) {
  const NamedTensors given = read_inputs(arguments);
  const Graph graph = load_model(arguments, given);
  const Tensors inputs =
      compile(graph, {.optimize = false}).order_inputs(with_made_up_inputs(graph, given, arguments.sizes));

  CompileOptions expected = arguments.compile;
  if (against.empty() || against == "unoptimized") expected.optimize = false;
  if (against != "unoptimized") {
    expected.backend = against.empty() ? "reference" : against;
    expected.device = {};
  }
  const std::optional<Divergence> found =
      find_divergence(graph, inputs, arguments.compile, expected, tolerance);
  if (!found) {
    fmt::print("all values agree within {}\n", tolerance);
    return 0;
  }
  fmt::print("the runs first diverge at {}\nrelative error {:.3g}, tolerance {}\n", printable(found->node),
             found->error, tolerance);
  return 1;
}

}  // namespace enginectl
