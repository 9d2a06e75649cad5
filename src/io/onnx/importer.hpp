#pragma once

#include <deque>

#include "engine/io/model_files.hpp"
#include "io/onnx/converter.hpp"
#include "io/onnx/model.hpp"
#include "io/onnx/shape_folder.hpp"
#include "trace/provenance.hpp"
#include "trace/tracer.hpp"

namespace engine::detail::onnx {

/// Traces an ONNX model once: each node's converter calls ordinary operators.
class Importer {
 public:
  Importer(Model& model, const LoadOptions& options);
  /// An input takes the place of an initializer with its name.
  Ir run(const std::vector<Port>& inputs);
  void note_assumptions(Provenance& provenance) const;

 private:
  friend class Call;

  /// The main graph, or one call of a function of the model.
  struct Frame {
    std::int64_t opset;
    std::map<std::string_view, const AttributeProto*> attributes{};
    std::deque<std::unordered_map<std::string_view, Item>> scopes{1};
  };

  Decoded densified(std::string_view message);
  void define_weights(const GraphProto& graph);
  Items in_own_scope(const std::function<Items()>& convert);
  Items convert_nodes(const GraphProto& graph);
  Items convert_subgraph(const GraphProto& graph, const Items& arguments);
  Items convert_function(const FunctionProto& function, const Call& call);
  Items convert_call(const NodeProto& node, const Items& inputs);
  Items convert_by_host(const Call& call, const std::function<Tensors(const OnnxNode&)>& converter);
  void convert_node(const NodeProto& node);
  void define(std::string_view name, const Item& item);
  void name_value(std::string_view name, const Tensor& tensor);
  void freeze(const Tensor& weight);
  Item lookup(std::string_view name) const;
  /// The value of a tensor that follows from inputs which the caller has fixed.
  Tensor pin(std::string_view name, const Tensor& tensor);

  Model& model_;
  const LoadOptions& options_;
  std::deque<Frame> frames_;
  std::map<std::string, bool> declared_trainable_;
  std::map<std::string, Dim> assumed_zero_;  // by their text
  Metadata labels_;
  int input_symbols_ = 0;  // how many of the invented ones are the inputs'
  Tracer tracer_;
  ShapeFolder folder_{tracer_};
  Cases cases_;
};

}  // namespace engine::detail::onnx
