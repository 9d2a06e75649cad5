/// @file
/// Loading and saving models. The extension, in any letter case, names the format. A save replaces the file
/// whole or not at all.
#pragma once

#include <filesystem>
#include <functional>

#include "engine/graph/attributes.hpp"
#include "engine/graph/graph.hpp"

namespace engine {

/// One node of an ONNX model, as a converter of your own sees it.
struct OnnxNode {
  Tensors inputs;           ///< One that the node leaves out is undefined.
  Attributes attributes;    ///< Each is an int64_t, a double, a string, Ints or Strings.
  NamedTensors tensors;     ///< The attributes that are tensors or lists of floats.
  std::size_t outputs = 0;  ///< How many results the node names.
};

/// The options of `load`.
struct LoadOptions {
  /// Gives the value of an ONNX input that is needed to build the graph, such as a list of axes. It may
  /// return an undefined tensor. Each run checks that it gets the same value.
  std::function<Tensor(const std::string& name, std::size_t position)> input_value{};
  /// Throws UnsupportedError for the few attributes whose meaning ONNX has changed without a new opset.
  /// Without it they get their newest meaning. docs/reference/onnx.md lists them.
  bool refuse_changed_meanings = false;
  /// The model's `tensordump` nodes may write below this folder, and nowhere else. Without one, a run that
  /// reaches such a node fails.
  std::filesystem::path dump_folder{};
  /// Converters for ONNX operators, by names such as "com.example.Warp"; the default domain has no prefix.
  /// Each computes a node's results with the engine's operators, and takes precedence over a built-in one.
  /// The graph keeps them, and may call them again for inputs of other sizes.
  std::map<std::string, std::function<Tensors(const OnnxNode&)>> converters{};
};

/// Reads a model from an ".onnx", ".mindir", ".safetensors" or ".json" file. An UnsupportedError names every
/// missing operator. The graph does not depend on the file afterwards. Run it with `compile`, or train it as
/// an nn::GraphCell.
Graph load(const std::filesystem::path& path, const LoadOptions& options = {});

/// Reads an ONNX model, whatever its name. A program that calls this and not `load` links no other format.
Graph load_onnx(const std::filesystem::path& path, const LoadOptions& options = {});

/// The texts that belong to an input or output of an imported model, or none. If the file has text there, the
/// graph has indices into them. If it has a map from labels to scores, they name the columns.
Strings labels_of(const Graph& graph, const std::string& port);

/// Whether `load` takes this file, as opposed to `load_tensors`: a ".safetensors" or ".json" file may be
/// either.
bool is_model_file(const std::filesystem::path& path);

/// Writes a model, whole or not at all, in the format that the extension names. That is ".safetensors", the
/// native model; ".json", the same graph with its weights as text; ".onnx"; or ".mindir".
void save(const Graph& graph, const std::filesystem::path& path);

}  // namespace engine
