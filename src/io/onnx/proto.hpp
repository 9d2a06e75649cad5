// The parts of onnx.proto that the importer reads. Texts and tensors are views of the mapped file.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include <array>
#include "core/file.hpp"

namespace engine::detail::onnx {

struct GraphProto;

struct DimensionProto {
  std::int64_t size = -1;
  std::string_view symbol;
};

struct TypeProto {
  std::optional<std::int64_t> element_type;  // absent unless it is a tensor, or a sequence of tensors
  std::optional<std::vector<DimensionProto>> shape;
  bool is_sequence = false;
};

struct AttributeProto {
  std::string_view name;
  float real = 0;
  std::int64_t integer = 0;
  std::string_view text;
  std::string_view tensor;
  std::vector<GraphProto> graphs;
  std::vector<float> reals;
  std::vector<std::int64_t> integers;
  std::vector<std::string_view> texts;
  std::string_view sparse_tensor;
  TypeProto type;
  std::string_view reference;  // in a function, the caller's attribute that this one stands for
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string_view name;
  TypeProto type{};
};

struct SparseTensorProto {
  std::string_view values;
  std::string_view indices;
  std::vector<std::int64_t> sizes;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<std::string_view> initializers;
  std::vector<std::string_view> sparse_initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
};

struct FunctionProto {
  std::int64_t opset = 0;  // of the default domain
  GraphProto body;
  std::vector<AttributeProto> defaults;
};

struct ModelProto {
  std::int64_t opset = 0;
  GraphProto graph;
  std::map<std::array<std::string_view, 3>, FunctionProto> functions;  // by domain, name and overload
};

SparseTensorProto parse_sparse_tensor(std::string_view message);
ModelProto parse_model(std::string_view bytes);

inline bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// For a TensorProto.DataType. Throws UnsupportedError, by name, for one that we do not have.
DType dtype_from_code(std::int64_t code);
std::int64_t code_of(DType dtype);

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
