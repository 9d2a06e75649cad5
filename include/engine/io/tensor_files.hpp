/// @file
/// Loading and saving tensors. The extension, in any letter case, names the format. A save replaces the file
/// whole or not at all.
#pragma once

#include <filesystem>

#include "engine/core/checked_cast.hpp"
#include "engine/core/file_access.hpp"
#include "engine/graph/graph.hpp"

namespace engine {

/// Reads one tensor from a ".npy" file, or from a ".pb" file that holds an ONNX TensorProto.
Tensor load_tensor(const std::filesystem::path& path);
/// Writes one tensor as a ".npy" file. NumPy has no bfloat16, so that is stored as float32.
void save_tensor(const Tensor& tensor, const std::filesystem::path& path);

/// Reads the tensors of an ".npz", ".safetensors", ".gguf" or MindSpore ".ckpt" file, or of the shards that a
/// ".json" index names. It leaves out what an ".npz" file holds besides numbers, and dequantises GGUF's
/// blocks. `train::load_parameters` puts the result into a cell.
NamedTensors load_tensors(const std::filesystem::path& path);
/// Writes named tensors as ".npz", ".safetensors" or MindSpore's ".ckpt", whole or not at all.
void save_tensors(const NamedTensors& tensors, const std::filesystem::path& path);

/// All that an ".npz", ".safetensors" or ".ckpt" file holds.
struct TensorFile {
  NamedTensors tensors;
  /// Texts by key. An ".npz" file has room for none, and a ".ckpt" file only for the keys that start with
  /// "engine.", which are the library's.
  std::map<std::string, std::string> metadata{};
  /// The entries that are not tensors, such as arrays of strings, each with the reason.
  std::map<std::string, std::string> skipped{};

  /// The tensor with this name. If there is none, it throws a FileError that says why.
  const Tensor& at(const std::string& name) const;
};

/// Reads a file as `load_tensors` does, along with its metadata and the entries that were skipped.
TensorFile load_tensor_file(const std::filesystem::path& path);
/// Like `save_tensors`, with metadata. Returns the metadata keys that the format has no room for.
std::vector<std::string> save_tensor_file(const TensorFile& content, const std::filesystem::path& path);

/// Reads an IDX file, the format of MNIST, gzipped or not, whatever the file is called.
Tensor load_idx(const std::filesystem::path& path);

/// What `load_csv` returns.
struct Table {
  std::vector<std::string> names;  ///< The columns' names; empty if the file has no header.
  Tensor values;                   ///< float64[rows, columns]
};

/// Reads a table of numbers. docs/reference/files.md says which forms of CSV it takes.
Table load_csv(const std::filesystem::path& path);

}  // namespace engine
