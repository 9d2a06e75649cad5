// The parts of onnx.proto that the importer reads. Texts and tensors are views of the mapped file.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include <array>
#include "engine/graph/attributes.hpp"
#include "io/bytes.hpp"
#include "ops/packing.hpp"

namespace engine::detail::onnx {

inline constexpr std::int64_t oldest_opset = 7;
inline constexpr std::int64_t newest_opset = 29;

/// In the `value_info` of a weight that we exported, "true" or "false".
inline constexpr std::string_view trainable_key = "engine.trainable";

/// In the metadata of a DequantizeLinear that we exported; see `attr::int8_products`.
inline constexpr std::string_view int8_products_key = "engine.int8_products";

using StringMap = std::map<std::string_view, std::string_view>;

/// Text is held as indices into such a list. Any other index stands for a text that the model does not know.
using Labels = std::shared_ptr<const Strings>;
inline constexpr std::int64_t string_code = 8;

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

/// AttributeProto.AttributeType
enum class AttributeKind : std::uint8_t {
  real = 1,
  integer = 2,
  text = 3,
  tensor = 4,
  graph = 5,
  reals = 6,
  integers = 7,
  texts = 8,
  sparse_tensor = 11,
  type = 13,
};

struct AttributeProto {
  std::string_view name;
  SmallVector<AttributeKind> kinds;  // the one that it declares, and those of the fields that it has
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
  StringMap metadata;
};

struct ValueInfoProto {
  std::string_view name;
  TypeProto type{};
  StringMap metadata{};
};

struct SparseTensorProto {
  std::string_view values;
  std::string_view indices;
  std::vector<std::int64_t> sizes;
};

/// A TensorProto.
struct Decoded {
  /// The elements: `tensor` itself, or what it holds if it is packed.
  Tensor value() const;

  std::string_view name;
  Tensor tensor;
  const PackedFormat* format = nullptr;
  Ints sizes{};  // of the elements, if it is packed
  Labels labels{};
};

/// An initializer.
struct Weight : Decoded {
  std::optional<bool> trains{};  // if the file says so
  std::string label{};           // its name, made unique in the model
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<std::string_view> initializers;
  std::vector<std::string_view> sparse_initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  std::vector<ValueInfoProto> value_infos;  // only those with metadata
  StringMap metadata;
  std::vector<Weight> weights;  // see `Model`
};

struct FunctionProto {
  std::int64_t opset = 0;  // of the default domain
  GraphProto body;
  std::vector<AttributeProto> defaults;
};

struct ModelProto {
  std::int64_t ir_version = 0;
  std::int64_t opset = 0;
  StringMap metadata;
  std::map<std::string, std::string> properties;  // see `Provenance`
  GraphProto graph;
  std::map<std::array<std::string_view, 3>, FunctionProto> functions;  // by domain, name and overload
};

SparseTensorProto parse_sparse_tensor(std::string_view message);
ModelProto parse_model(std::string_view bytes);
/// Adds a StringStringEntryProto.
void add_entry(std::string_view message, StringMap& entries);

/// Throws unless it has the type that the operator's attribute of this name has.
void check_attribute(std::string_view op_type, std::string_view name, const AttributeProto& attribute);

inline bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// For a TensorProto.DataType. Throws UnsupportedError, by name, for one that we do not have.
DType dtype_from_code(std::int64_t code);
std::int64_t code_of(DType dtype);
std::int64_t code_of(const PackedFormat& format);

/// Numbers of a packed format are computed with in its unpacked dtype.
struct ElementType {
  DType dtype;
  const PackedFormat* format = nullptr;
};
ElementType element_type(std::int64_t code);

/// Turns the TensorProtos of one file into tensors.
class TensorDecoder {
 public:
  explicit TensorDecoder(const std::filesystem::path& path) : path_(path), file_(map_file(path)) {}

  std::string_view bytes() const { return file_.bytes; }
  Decoded decode(std::string_view message);

 private:
  Tensor read_external(const std::map<std::string_view, std::string_view>& entries, const TensorType& type);

  std::filesystem::path path_;
  SharedBytes file_;
  std::map<std::string_view, SharedBytes> external_files_;
};

}  // namespace engine::detail::onnx
