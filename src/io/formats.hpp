#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/io/model_files.hpp"
#include "engine/io/tensor_files.hpp"
#include "io/bytes.hpp"

namespace engine::detail {

/// Verifies the checksum if the file has ours.
TensorFile read_safetensors(const std::filesystem::path& path);
/// Reads only the header.
std::map<std::string, std::string> read_safetensors_metadata(const std::filesystem::path& path);
void write_safetensors(const std::filesystem::path& path, const TensorFile& content);

/// Whether this JSON file lists the shards of a safetensors file.
bool is_shard_index(const std::filesystem::path& path);
TensorFile read_shards(const std::filesystem::path& index);

/// The metadata of a MindSpore checkpoint are its ASCII texts whose names start with "engine.". Reading
/// verifies the checksum if the file has one.
TensorFile read_ckpt(const std::filesystem::path& path);
void write_ckpt(const std::filesystem::path& path, const TensorFile& content,
                std::size_t slice_bytes = 512 << 20);
Graph read_mindir(const std::filesystem::path& path, const LoadOptions& options);
void write_mindir(const std::filesystem::path& path, const Graph& graph);

/// Quantised tensors become float32. The metadata are the texts and single numbers.
TensorFile read_gguf_tensors(const std::filesystem::path& path);

TensorFile read_npz(const std::filesystem::path& path);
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
TensorFile native_content(const Graph& graph);
/// Nothing if it holds only tensors.
std::optional<Graph> graph_in(const TensorFile& content);

/// The graph with its `tensordump` nodes kept below `folder`, or from writing at all if that is empty.
Graph with_dumps_confined(const Graph& graph, const std::filesystem::path& folder);
/// The inverse, for saving: whoever loads the file chooses anew.
Graph with_dumps_released(const Graph& graph);

/// If the file starts as one of a kind that we cannot load does, what it is and what to do about it.
std::optional<std::string_view> foreign_format(const std::filesystem::path& path);

/// The entry of a graph's metadata that `labels_of` reads.
std::pair<std::string, std::string> labels_entry(const std::string& port, const Strings& labels);

Graph read_onnx(const std::filesystem::path& path, const LoadOptions& options);
void write_onnx(const std::filesystem::path& path, const Graph& graph);
Tensor read_onnx_tensor(const std::filesystem::path& path);

}  // namespace engine::detail
