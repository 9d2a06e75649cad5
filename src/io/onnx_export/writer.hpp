#pragma once

#include <filesystem>
#include <functional>
#include <set>

#include "io/exporting.hpp"
#include "io/onnx_export/messages.hpp"
#include "ir/ir.hpp"
#include "ops/packing.hpp"

namespace engine::detail::onnx_export {

using Name = std::string;
using Names = std::vector<Name>;

/// Builds an ONNX model's graphs from a graph of operators, branches and loops.
class Writer {
 public:
  /// `ir` is what `source` was lowered to.
  Writer(const Ir& ir, const Graph& source);
  void save(const std::filesystem::path& path);

  const Ir& ir() const { return ir_; }
  /// The node that computes a value, if it is this operator.
  const Node* producer(ValueId value, op::Id id) const;
  Name name_of(ValueId value);
  Name constant(const Tensor& tensor);
  /// The constant bytes of a value, as a tensor of this packed type and shape.
  Name packed(ValueId bytes, const PackedFormat& format, const Shape& shape);
  Name integers(const Ints& values);
  /// An int64 vector, computed in the model where it is symbolic.
  Name sizes(const Shape& shape);

  Name unused_name(Name wanted = {});
  /// `mark` is a key for the node's metadata.
  void write_node(std::string_view op, const Names& inputs, const Names& outputs,
                  const NodeAttributes& attributes = {}, std::string_view mark = {});
  Names add(std::string_view op, const Names& inputs, const NodeAttributes& attributes, std::size_t outputs);
  Name add(std::string_view op, const Names& inputs, const NodeAttributes& attributes = {}) {
    return add(op, inputs, attributes, 1)[0];
  }
  Name cast(const Name& value, DType dtype) { return add("Cast", {value}, {{"to", dtype}}); }
  Name zeros(const TensorType& type);
  void require_opset(std::int64_t opset) { opset_ = std::max(opset_, opset); }

 private:
  /// A graph that is being written.
  struct Scope {
    Message graph{};
    std::map<std::string, Name> sizes{};  // by their text
  };

  Name initializer(const Name& wanted, const Tensor& tensor, bool trains);
  Name size(const Dim& dim);
  Name bind_size(std::string_view symbol, const Name& tensor, std::size_t axis);
  void bind(const Node& node, const ValueIds& values, const Names& names);
  Names write_block(const Block& block);
  Names write_operator(const Node& node);
  Message subgraph(const std::function<void()>& write);
  void add_result(const Name& value, DType dtype, bool is_sequence = false);
  Names write_arms(const Node& branch, const Name& index, std::size_t first, std::size_t end);
  Names write_branch(const Node& node);
  Names write_loop(const Node& node);
  Message ports(std::uint32_t field, const std::vector<Port>& all);
  Message main_graph();
  Message model(const Message& graph) const;

  const Ir& ir_;
  const Graph& source_;
  std::map<std::string, std::pair<Name, std::size_t>, std::less<>> input_axes_;  // by symbol
  std::map<std::string, std::string, std::less<>> axis_names_;                   // by symbol
  std::unordered_map<ValueId, const Node*> producers_;
  std::unordered_map<ValueId, Name> names_;
  std::set<Name> taken_;
  std::deque<Scope> scopes_{1};
  std::vector<std::pair<Message, Tensor>> initializers_;  // with their headers
  Message weight_infos_;
  std::map<std::string, Name> constants_;  // by type and bytes
  Message constant_nodes_;
  std::int64_t opset_ = 20;
};

using Export = NodeExport<Writer>;

using Exporters = std::map<op::Id, std::function<Names(const Export&)>>;
const Exporters& exporters();

/// Rewrites the operators that ONNX lacks in terms of those that it has.
void lower_for_onnx(Ir& ir);

/// The first part of that, after which these can write the operators of quantisation.
void lower_quantization(Ir& ir);
Names write_quantize(const Export& e);
Names write_dequantize(const Export& e);
Names write_dynamic_quantization(const Export& e);

}  // namespace engine::detail::onnx_export
