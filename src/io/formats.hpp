#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/file.hpp"
#include "engine/io/model_files.hpp"

namespace engine::detail {

struct Safetensors {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata{};
};

/// Verifies the checksum if the file has ours.
Safetensors read_safetensors(const std::filesystem::path& path);
void write_safetensors(const std::filesystem::path& path, const Safetensors& content);

/// What a MindSpore checkpoint holds. The metadata are its ASCII texts whose names start with "engine.".
struct Ckpt {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata{};
};

/// Verifies the checksum if the file has one.
Ckpt read_ckpt(const std::filesystem::path& path);
void write_ckpt(const std::filesystem::path& path, const Ckpt& content, std::size_t slice_bytes = 512 << 20);
Graph read_mindir(const std::filesystem::path& path, const LoadOptions& options);

NamedTensors read_npz(const std::filesystem::path& path);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

inline constexpr int graph_format_version = 1;

/// A graph as JSON text, and the constants that the text names but does not hold.
struct GraphDocument {
  std::string text;
  NamedTensors tensors{};
};

Graph read_graph_json(std::string_view text, const NamedTensors& tensors);
GraphDocument write_graph_json(const Graph& graph, bool embed_weights);

/// The tensors and metadata of a native model.
Safetensors native_content(const Graph& graph);
/// Nothing if it holds only tensors.
std::optional<Graph> graph_in(const Safetensors& content);

Graph read_onnx(const std::filesystem::path& path, const LoadOptions& options);
void write_onnx(const std::filesystem::path& path, const Graph& graph);
Tensor read_onnx_tensor(const std::filesystem::path& path);

}  // namespace engine::detail
