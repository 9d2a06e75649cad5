#pragma once

#include <deque>

#include "engine/io/model_files.hpp"
#include "graph/tracer.hpp"
#include "io/onnx/converter.hpp"
#include "io/onnx/shape_folder.hpp"

namespace engine::detail::onnx {

/// Traces an ONNX model: each node's converter calls ordinary operators.
class Importer {
 public:
  Importer(const std::filesystem::path& path, const LoadOptions& options);
  Graph run();

 private:
  friend class Call;
  using NamedTensor = std::pair<std::string_view, Tensor>;

  /// The main graph, or one call of a function of the model.
  struct Frame {
    std::int64_t opset;
    std::map<std::string_view, const AttributeProto*> attributes{};
    std::deque<std::unordered_map<std::string_view, Item>> scopes{1};
  };

  void find_missing_operators(const GraphProto& graph, std::set<std::string>& missing,
                              std::vector<const FunctionProto*>& called) const;
  const FunctionProto* function_for(const NodeProto& node) const;
  void declare_input(const ValueInfoProto& input);
  Dim symbol_for(std::string_view name);
  /// A loop's body may be traced several times, and must have the same weights in each.
  const NamedTensor& decoded(std::string_view message);
  NamedTensor densified(std::string_view message);
  void read_initializers(const GraphProto& graph);
  Items convert_nodes(const GraphProto& graph);
  Items convert_subgraph(const GraphProto& graph, const Items& arguments);
  Items convert_function(const FunctionProto& function, const Call& call);
  Items convert_call(const NodeProto& node, const Items& inputs);
  void convert_node(const NodeProto& node);
  void define(std::string_view name, const Item& item);
  void name_value(std::string_view name, const Tensor& tensor, bool is_weight);
  void freeze(const Tensor& weight);
  Item lookup(std::string_view name) const;
  Tensor ask_for_input(const std::string& name, std::size_t position) const;
  /// The value of a tensor that follows from inputs which the caller has fixed.
  Tensor pin(std::string_view name, const Tensor& tensor);

  const LoadOptions& options_;
  TensorDecoder decoder_;
  ModelProto model_;
  std::deque<Frame> frames_;
  std::map<std::string_view, std::string> symbols_;
  std::unordered_map<const char*, NamedTensor> decoded_;
  std::size_t depth_ = 0;
  std::size_t nodes_converted_ = 0;
  Tracer tracer_;
  ShapeFolder folder_{tracer_};
};

}  // namespace engine::detail::onnx
