// The extension, in any letter case, names the format. A save replaces the file whole or not at all.
#pragma once

#include <filesystem>

#include "engine/graph/graph.hpp"

namespace engine {

/// Reads ".npy", or ".pb" holding an ONNX TensorProto.
Tensor load_tensor(const std::filesystem::path& path);
/// Writes ".npy". NumPy has no bfloat16, so that is stored as float32.
void save_tensor(const Tensor& tensor, const std::filesystem::path& path);

/// ".npz", ".safetensors" or MindSpore's ".ckpt". The last two are mapped; writing to their tensors leaves
/// the file alone.
NamedTensors load_tensors(const std::filesystem::path& path);
void save_tensors(const NamedTensors& tensors, const std::filesystem::path& path);

/// Reads the format of MNIST, gzipped or not, whatever the file is called.
Tensor load_idx(const std::filesystem::path& path);

struct Table {
  std::vector<std::string> names;  // empty if the file has no header
  Tensor values;                   // float64[rows, columns]
};

/// Reads a table of numbers. docs/files.md says which forms of CSV it takes.
Table load_csv(const std::filesystem::path& path);

}  // namespace engine
