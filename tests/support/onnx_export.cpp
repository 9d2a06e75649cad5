#include "support/onnx_export.hpp"

#include <fmt/core.h>

void check_export(const std::string& name, const Graph& graph, const Tensors& inputs, const Tensors& expected,
                  double tolerance) {
  static int count = 0;
  const TemporaryFolder temporary;
  const char* kept = std::getenv("ENGINE_EXPORTED_CASES");
  const std::filesystem::path folder =
      std::filesystem::path(kept != nullptr ? kept : temporary / "") / fmt::format("{} {}", name, ++count);
  save(graph, folder / "model.onnx");
  CHECK_CLOSE(compile(load(folder / "model.onnx")).run(inputs), expected, tolerance);
  if (kept == nullptr) return;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    save_tensor(inputs[i], folder / fmt::format("input_{}.npy", i));
  for (std::size_t i = 0; i < expected.size(); ++i)
    save_tensor(expected[i], folder / fmt::format("output_{}.npy", i));
}
