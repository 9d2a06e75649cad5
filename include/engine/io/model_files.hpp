// The extension, in any letter case, names the format. A save replaces the file whole or not at all.
#pragma once

#include <filesystem>
#include <functional>

#include "engine/graph/graph.hpp"

namespace engine {

struct LoadOptions {
  /// Some ONNX models take a list of axes, or the like, as an input, which is needed to build the graph.
  /// This is then asked for its value, and may return an undefined tensor. Each run checks that it gets the
  /// same.
  std::function<Tensor(const std::string& name, std::size_t position)> input_value{};
  /// ONNX has changed the meaning of a few attributes without a new opset; docs/reference/onnx.md lists them. They get
  /// their newest meaning or, with this, an UnsupportedError.
  bool refuse_changed_meanings = false;
  /// The model's `tensordump` nodes may write below this folder, and nowhere else. Without one, a run that
  /// reaches such a node fails.
  std::filesystem::path dump_folder{};
};

/// Reads ".onnx", ".mindir", ".safetensors" or ".json". An UnsupportedError names every missing operator.
/// The graph does not depend on the file afterwards.
Graph load(const std::filesystem::path& path, const LoadOptions& options = {});

/// Whether `load` takes this file, as opposed to `load_tensors`: a ".safetensors" or ".json" file may be
/// either.
bool is_model_file(const std::filesystem::path& path);

/// Writes ".safetensors", the native model; ".json", the same graph with its weights as text; or ".onnx".
void save(const Graph& graph, const std::filesystem::path& path);

}  // namespace engine
