#pragma once

#include <deque>
#include <unordered_map>

#include "engine/io/model_files.hpp"
#include "io/onnx/converter.hpp"
#include "io/onnx/shape_folder.hpp"

namespace engine::detail::onnx {

/// Traces an ONNX model: each node's converter calls ordinary operators.
class Importer {
 public:
  Importer(const std::filesystem::path& path, const LoadOptions& options);

  Graph run();

  void freeze(const Tensor& weight);

 private:
  friend class Call;

  void declare_input(const ValueInfoProto& input);
  Dim symbol_for(std::string_view name);
  void read_initializers(const GraphProto& graph);
  Tensors convert_nodes(const GraphProto& graph);
  Tensors convert_subgraph(const GraphProto& graph);
  void convert_node(const NodeProto& node);
  void define(std::string_view name, const Tensor& tensor, bool is_weight = false);
  Tensor lookup(std::string_view name) const;
  Tensor ask_for_input(const std::string& name, std::size_t position) const;
  Tensor pin_input(std::string_view name, const Tensor& input);

  const LoadOptions& options_;
  TensorDecoder decoder_;
  ModelProto model_;
  std::deque<std::unordered_map<std::string_view, Tensor>> scopes_{1};
  std::map<std::string_view, std::string> symbols_;
  Tracer tracer_;
  ShapeFolder folder_{tracer_};
};

}  // namespace engine::detail::onnx
