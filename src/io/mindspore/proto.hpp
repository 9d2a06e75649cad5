// The parts of mind_ir.proto that the importer reads. Texts and tensors are views of the mapped files.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "io/mindspore/item.hpp"

namespace engine::detail::mindir {

using NamedItems = std::map<std::string_view, Item>;

/// An operator with its attributes. The older encoding has one in each node; the newer one shares them.
struct Primitive {
  std::string_view op_type;
  NamedItems attributes{};
};

struct NodeProto {
  std::vector<std::string_view> inputs;
  std::string_view output;
  std::string_view scope;
  /// An operator, or null for a call of the function or value that `callee` names.
  std::shared_ptr<const Primitive> primitive;
  std::string_view callee;
  /// MindSpore's own inference, if the result is one tensor. A size that is not fixed is negative.
  std::optional<TensorType> type;
};

struct InputProto {
  std::string_view name;
  std::optional<TensorType> type;  // absent unless it is a tensor or a number
};

struct GraphProto {
  std::string_view name;
  std::vector<InputProto> inputs;
  std::vector<NodeProto> nodes;  // without the constants
  std::string_view output;
};

struct ModelProto {
  /// Null if there is none.
  const GraphProto* function_named(std::string_view name) const {
    const auto found = functions.find(name);
    return found != functions.end() ? &found->second : name == main.name ? &main : nullptr;
  }

  GraphProto main;
  std::map<std::string_view, GraphProto> functions;
  /// Names are model-wide, so any function may use these.
  NamedItems constants;
  std::map<std::string_view, Tensor> weights;
  std::shared_ptr<void> file;
};

ModelProto parse_model(const std::filesystem::path& path);

}  // namespace engine::detail::mindir
