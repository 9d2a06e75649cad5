// The parts of onnx.proto that the importer reads. Texts and tensors are views of the mapped file.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "core/file.hpp"

namespace engine::detail::onnx {

struct GraphProto;

struct AttributeProto {
  std::string_view name;
  float real = 0;
  std::int64_t integer = 0;
  std::string_view text;
  std::string_view tensor;
  std::vector<GraphProto> graphs;
  std::vector<float> reals;
  std::vector<std::int64_t> integers;
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct DimensionProto {
  std::int64_t size = -1;
  std::string_view symbol;
};

struct ValueInfoProto {
  std::string_view name;
  std::optional<std::int64_t> element_type;  // absent unless it is a tensor
  std::optional<std::vector<DimensionProto>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<std::string_view> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  bool has_sparse_initializers = false;
};

struct ModelProto {
  std::int64_t opset = 0;  // of the default domain
  GraphProto graph;
};

ModelProto parse_model(std::string_view bytes);

inline bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// For a TensorProto.DataType. Throws UnsupportedError, by name, for one that we do not have.
DType dtype_from_code(std::int64_t code);

/// Turns the TensorProtos of one file into tensors.
class TensorDecoder {
 public:
  explicit TensorDecoder(const std::filesystem::path& path) : path_(path), file_(map_file(path)) {}

  std::string_view bytes() const { return file_.bytes; }
  std::pair<std::string_view, Tensor> decode(std::string_view message);

 private:
  Tensor read_external(const std::map<std::string_view, std::string_view>& entries, const TensorType& type);

  std::filesystem::path path_;
  SharedBytes file_;
  std::map<std::string_view, SharedBytes> external_files_;
};

}  // namespace engine::detail::onnx
