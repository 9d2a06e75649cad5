#include "io/onnx/proto.hpp"

#include "io/protobuf/wire.hpp"

namespace engine::detail::onnx {
namespace {

constexpr int max_graph_depth = 100;

GraphProto parse_graph(std::string_view message, int depth);
TypeProto parse_type(std::string_view message, bool is_item = false);

AttributeProto parse_attribute(std::string_view message, int depth) {
  // By field, the type that it holds.
  constexpr std::array<std::uint8_t, 23> held{0, 0, 1,  2, 3, 4, 5, 6, 7, 8, 9, 10,
                                              0, 0, 13, 0, 0, 0, 0, 0, 0, 0, 11};
  AttributeProto attribute;
  const auto note_kind = [&](std::int64_t code) {
    const auto kind = static_cast<AttributeKind>(std::clamp<std::int64_t>(code, 0, UINT8_MAX));
    if (code != 0 && std::ranges::count(attribute.kinds, kind) == 0) attribute.kinds.push_back(kind);
  };
  for (Fields fields(message); fields.next();) {
    if (fields.number() < held.size()) note_kind(held[fields.number()]);
    switch (fields.number()) {
      case 1: attribute.name = fields.bytes(); break;
      case 2: attribute.real = fields.real(); break;
      case 3: attribute.integer = fields.integer(); break;
      case 4: attribute.text = fields.bytes(); break;
      case 5: attribute.tensor = fields.bytes(); break;
      case 6: attribute.graphs.push_back(parse_graph(fields.bytes(), depth + 1)); break;
      case 7: fields.append_to(attribute.reals); break;
      case 8: fields.append_to(attribute.integers); break;
      case 9: attribute.texts.push_back(fields.bytes()); break;
      case 14: attribute.type = parse_type(fields.bytes()); break;
      case 20: note_kind(fields.integer()); break;
      case 21: attribute.reference = fields.bytes(); break;
      case 22: attribute.sparse_tensor = fields.bytes(); break;
      default: break;
    }
  }
  return attribute;
}

NodeProto parse_node(std::string_view message, int depth) {
  NodeProto node;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case 1: node.inputs.push_back(fields.bytes()); break;
      case 2: node.outputs.push_back(fields.bytes()); break;
      case 3: node.name = fields.bytes(); break;
      case 4: node.op_type = fields.bytes(); break;
      case 5: node.attributes.push_back(parse_attribute(fields.bytes(), depth)); break;
      case 7: node.domain = fields.bytes(); break;
      case 8: node.overload = fields.bytes(); break;
      case 9: add_entry(fields.bytes(), node.metadata); break;
      default: break;
    }
  }
  return node;
}

std::vector<DimensionProto> parse_shape(std::string_view message) {
  std::vector<DimensionProto> shape;
  for (Fields dimensions(message); dimensions.next();) {
    if (dimensions.number() != 1) continue;
    DimensionProto& dimension = shape.emplace_back();
    for (Fields fields(dimensions.bytes()); fields.next();) {
      if (fields.number() == 1) dimension.size = fields.integer();
      if (fields.number() == 2) dimension.symbol = fields.bytes();
    }
  }
  return shape;
}

TypeProto parse_type(std::string_view message, bool is_item) {
  TypeProto type;
  for (Fields kinds(message); kinds.next();) {
    const bool is_sequence = kinds.number() == 4 && !is_item;
    if (kinds.number() != 1 && !is_sequence) continue;
    for (Fields fields(kinds.bytes()); fields.next();) {
      if (fields.number() == 1 && is_sequence) type = parse_type(fields.bytes(), true);
      if (fields.number() == 1 && !is_sequence) type.element_type = fields.integer();
      if (fields.number() == 2) type.shape = parse_shape(fields.bytes());
    }
    type.is_sequence = is_sequence;
  }
  return type;
}

ValueInfoProto parse_value_info(std::string_view message) {
  ValueInfoProto value;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) value.name = fields.bytes();
    if (fields.number() == 2) value.type = parse_type(fields.bytes());
    if (fields.number() == 4) add_entry(fields.bytes(), value.metadata);
  }
  return value;
}

GraphProto parse_graph(std::string_view message, int depth) {
  if (depth > max_graph_depth) fail<FileError>("subgraphs nest deeper than {}", max_graph_depth);
  GraphProto graph;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case 1: graph.nodes.push_back(parse_node(fields.bytes(), depth)); break;
      case 5: graph.initializers.push_back(fields.bytes()); break;
      case 11: graph.inputs.push_back(parse_value_info(fields.bytes())); break;
      case 12: graph.outputs.push_back(parse_value_info(fields.bytes())); break;
      case 13:
        if (graph.value_infos.emplace_back(parse_value_info(fields.bytes())).metadata.empty())
          graph.value_infos.pop_back();
        break;
      case 15: graph.sparse_initializers.push_back(fields.bytes()); break;
      case 16: add_entry(fields.bytes(), graph.metadata); break;
      default: break;
    }
  }
  return graph;
}

void parse_opset(std::string_view message, std::int64_t& default_version) {
  std::string_view domain;
  std::int64_t version = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) domain = fields.bytes();
    if (fields.number() == 2) version = fields.integer();
  }
  if (!is_default_domain(domain)) return;
  if (version < oldest_opset || version > newest_opset) {
    fail<UnsupportedError>(
        "opset {} is not supported, only {} to {}; onnx.version_converter changes a model's opset", version,
        oldest_opset, newest_opset);
  }
  default_version = version;
}

void parse_function(std::string_view message, ModelProto& model) {
  std::array<std::string_view, 3> key;
  FunctionProto function;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case 1: key[1] = fields.bytes(); break;
      case 4: function.body.inputs.push_back({fields.bytes()}); break;
      case 5: function.body.outputs.push_back({fields.bytes()}); break;
      case 7: function.body.nodes.push_back(parse_node(fields.bytes(), 0)); break;
      case 9: parse_opset(fields.bytes(), function.opset); break;
      case 10: key[0] = fields.bytes(); break;
      case 11: function.defaults.push_back(parse_attribute(fields.bytes(), 0)); break;
      case 13: key[2] = fields.bytes(); break;
      default: break;
    }
  }
  model.functions[key] = std::move(function);
}

}  // namespace

void add_entry(std::string_view message, StringMap& entries) {
  std::string_view key;
  std::string_view value;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) key = fields.bytes();
    if (fields.number() == 2) value = fields.bytes();
  }
  entries[key] = value;
}

SparseTensorProto parse_sparse_tensor(std::string_view message) {
  SparseTensorProto sparse;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) sparse.values = fields.bytes();
    if (fields.number() == 2) sparse.indices = fields.bytes();
    if (fields.number() == 3) fields.append_to(sparse.sizes);
  }
  return sparse;
}

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  for (Fields fields(bytes); fields.next();) {
    switch (fields.number()) {
      case 1: model.ir_version = fields.integer(); break;
      case 4: model.properties["domain"] = fields.bytes(); break;
      case 5: model.properties["model_version"] = fmt::to_string(fields.integer()); break;
      case 6: model.properties["doc_string"] = fields.bytes(); break;
      case 7: model.graph = parse_graph(fields.bytes(), 0); break;
      case 8: parse_opset(fields.bytes(), model.opset); break;
      case 14: add_entry(fields.bytes(), model.metadata); break;
      case 25: parse_function(fields.bytes(), model); break;
      default: break;
    }
  }
  if (model.graph.outputs.empty()) fail<FileError>("this is not an ONNX model: it has no graph with outputs");
  return model;
}

std::int64_t code_of(DType dtype) {
  constexpr std::array codes{9, 3, 5, 6, 7, 2, 4, 12, 13, 10, 16, 1, 11};
  return codes[static_cast<std::size_t>(dtype)];
}

}  // namespace engine::detail::onnx
