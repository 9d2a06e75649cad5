// What the ONNX and MindIR exporters share.
#pragma once

#include <map>

#include "passes/rewriter.hpp"

namespace engine::detail {

/// One node, as the function that writes it sees it.
template <class Writer>
struct NodeExport {
  std::string x(std::size_t input = 0) const { return out.name_of(node.inputs[input]); }
  std::vector<std::string> inputs() const {
    std::vector<std::string> names;
    for (const ValueId input : node.inputs) names.push_back(out.name_of(input));
    return names;
  }
  const TensorType& type(std::size_t input = 0) const { return out.ir().type(node.inputs[input]); }
  const TensorType& result() const { return out.ir().type(node.outputs[0]); }
  template <class T>
  const T& attribute(AttributeKey<T> key) const {
    return node.attributes.get(key);
  }

  Writer& out;
  const Node& node;
};

/// An operator in terms of those that a format has. An undefined result leaves the node as it is.
using Formula = std::function<Tensor(const Tensors&, const Attributes&)>;

inline Rule applying(const std::map<op::Id, Formula>& formulas) {
  return [&formulas](Rewriter& rewriter, Node& node) {
    const auto formula = formulas.find(node.op->id);
    const Tensor result = formula == formulas.end()
                              ? Tensor()
                              : formula->second(rewriter.tensors(node.inputs), node.attributes);
    return result.defined() && rewriter.replace_reshaped(node, {result});
  };
}

/// Replaces by its parts each operator that is not a key of `exporters`.
template <class Exporters>
Rule decomposing_all_but(const Exporters& exporters) {
  return [&exporters](Rewriter& rewriter, Node& node) {
    return node.op->decompose && !exporters.contains(node.op->id) && !node.is(op::sum_to) &&
           rewriter.replace_reshaped(node,
                                     node.op->decompose(rewriter.tensors(node.inputs), node.attributes));
  };
}

}  // namespace engine::detail
