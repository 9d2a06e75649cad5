// The extension, in any letter case, names the format. A save replaces the file whole or not at all.
#pragma once

#include <filesystem>

#include "engine/core/checked_cast.hpp"
#include "engine/core/file_access.hpp"
#include "engine/graph/graph.hpp"

namespace engine {

/// Reads ".npy", or ".pb" holding an ONNX TensorProto.
Tensor load_tensor(const std::filesystem::path& path);
/// Writes ".npy". NumPy has no bfloat16, so that is stored as float32.
void save_tensor(const Tensor& tensor, const std::filesystem::path& path);

/// ".npz", ".safetensors" or MindSpore's ".ckpt". Loading also takes the ".json" index of a ".safetensors"
/// file in shards, and leaves out what an ".npz" file holds besides numbers.
NamedTensors load_tensors(const std::filesystem::path& path);
void save_tensors(const NamedTensors& tensors, const std::filesystem::path& path);

/// All that such a file holds.
struct TensorFile {
  NamedTensors tensors;
  /// An ".npz" file has room for none, and a ".ckpt" file only for the keys that start with "engine.".
  std::map<std::string, std::string> metadata{};
  /// The entries that are not tensors, such as arrays of strings, each with the reason.
  std::map<std::string, std::string> skipped{};

  /// Throws a FileError that says why there is no such tensor.
  const Tensor& at(const std::string& name) const;
};

TensorFile load_tensor_file(const std::filesystem::path& path);
/// Returns the keys of the metadata that the format has no room for.
std::vector<std::string> save_tensor_file(const TensorFile& content, const std::filesystem::path& path);

/// Reads the format of MNIST, gzipped or not, whatever the file is called.
Tensor load_idx(const std::filesystem::path& path);

struct Table {
  std::vector<std::string> names;  // empty if the file has no header
  Tensor values;                   // float64[rows, columns]
};

/// Reads a table of numbers. docs/reference/files.md says which forms of CSV it takes.
Table load_csv(const std::filesystem::path& path);

}  // namespace engine
