#pragma once

// Encodes the messages of onnx.proto.

#include "engine/core/tensor.hpp"
#include "engine/graph/attributes.hpp"
#include "io/protobuf/message.hpp"

namespace engine::detail::onnx_export {

struct NodeAttribute : Message {
  NodeAttribute(std::string_view name, const char* text) : NodeAttribute(name, std::string_view(text)) {}
  template <std::integral T>
  NodeAttribute(std::string_view name, T value) : NodeAttribute(name, Kind::integer) {
    add(3, static_cast<std::int64_t>(value));
  }
  NodeAttribute(std::string_view name, double value);
  NodeAttribute(std::string_view name, DType dtype);
  NodeAttribute(std::string_view name, std::string_view text) : NodeAttribute(name, Kind::text) {
    add(4, text);
  }
  NodeAttribute(std::string_view name, const Ints& values);
  NodeAttribute(std::string_view name, const Message& graph) : NodeAttribute(name, Kind::graph) {
    add(6, graph);
  }

 private:
  enum class Kind : std::uint8_t { real = 1, integer = 2, text = 3, graph = 5, integers = 7 };
  NodeAttribute(std::string_view name, Kind kind) { add(1, name).add(20, static_cast<std::int64_t>(kind)); }
};
using NodeAttributes = std::vector<NodeAttribute>;

/// A TensorProto without its data.
Message tensor_header(const std::string& name, std::int64_t element_type, const Shape& shape);
/// A ValueInfoProto. A symbolic size has the name of its axis, if it is given one.
Message value_info(const std::string& name, const TensorType& type, const Strings& axis_names = {},
                   bool is_sequence = false);
/// A StringStringEntryProto.
inline Message entry(std::string_view key, std::string_view value) {
  return Message().add(1, key).add(2, value);
}

}  // namespace engine::detail::onnx_export
