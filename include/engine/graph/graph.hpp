#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/tensor.hpp"
#include "engine/graph/function.hpp"

namespace engine {

namespace detail {
struct Ir;
struct GraphAccess;
class Tracer;
}  // namespace detail

/// Tensors by name, such as a model's weights or the inputs of a run.
using NamedTensors = std::map<std::string, Tensor>;

/// An input or output of a graph.
struct Port {
  std::string name;
  TensorType type;
};

/// A recorded computation with named inputs, outputs and weights. Immutable, and cheap to copy.
class Graph {
 public:
  /// The inputs, in the order in which a run takes them. Their sizes may be symbolic.
  std::vector<Port> inputs() const;
  /// The outputs, in the order in which a run returns them.
  std::vector<Port> outputs() const;
  /// The constants and parameters that have a name. The constants are read-only.
  NamedTensors weights() const;

  /// The weights that an ONNX model also lists as inputs. `run_named` takes them too.
  std::vector<Port> optional_inputs() const;
  /// A copy of the graph in which the named `optional_inputs` are further inputs.
  Graph with_inputs(const std::vector<std::string>& names) const;

  /// A copy of the graph with copies of these tensors as its weights. They must keep their types, except that
  /// another floating dtype is converted. Names that are not weights are ignored; if no name is one, it
  /// throws ValueError.
  Graph with_weights(const NamedTensors& replacements) const;

  /// Whether a GraphCell trains this weight.
  bool is_trainable(const std::string& weight) const;
  /// A copy of the graph in which a GraphCell trains, or does not train, the named weights. Throws ValueError
  /// for an unknown name.
  Graph with_trainable(const std::vector<std::string>& weights, bool trainable = true) const;

  /// Texts that are saved with the graph, such as an ONNX model's `metadata_props`.
  std::map<std::string, std::string> metadata() const;
  /// A copy of the graph with these texts in place of all its metadata.
  Graph with_metadata(std::map<std::string, std::string> metadata) const;

  /// A copy of the graph with the named inner values as further outputs. One in a branch, loop or function
  /// gives what it was last in that run, or an empty vector if the run did not reach it; its port has no
  /// rank.
  Graph with_outputs(const std::vector<std::string>& names) const;

 private:
  friend struct detail::GraphAccess;
  explicit Graph(std::shared_ptr<const detail::Ir> ir) : ir_(std::move(ir)) {}

  std::shared_ptr<const detail::Ir> ir_;
};

/// The graph as text: one line per node, with nested blocks indented.
std::string to_string(const Graph& graph);
/// Throws unless every value is defined once, before its uses, and has the type that its operator gives it.
void verify(const Graph& graph);

/// From its construction until `finish`, operator calls on this thread are recorded instead of run.
/// Tensors that were not recorded become constants. The graph copies each when it is first used, so later
/// changes to it have no effect. A Parameter is read in each run.
class GraphBuilder {
 public:
  /// Starts recording on this thread.
  GraphBuilder();
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder();

  /// Adds an input, and returns the traced tensor that stands for it. Sizes may be symbols, as in
  /// `{"batch", 3}`; -1 is a symbol of its own.
  Tensor input(const std::string& name, DType dtype, const Shape& shape);
  /// Names a weight, or an inner value so that it can be fetched. Returns `tensor`.
  Tensor name(const std::string& name, const Tensor& tensor);
  /// Makes `tensor` the graph's next output.
  void output(const std::string& name, const Tensor& tensor);

  /// Stops recording and returns the graph. Any further use of the builder is a RuntimeError.
  Graph finish();

 private:
  detail::Tracer& tracer();

  std::unique_ptr<detail::Tracer> tracer_;
};

/// Records `function` called with one tensor per input. Its results are named "output", or "output0",
/// "output1" and so on.
Graph trace(const Function& function, const std::vector<Port>& inputs);

}  // namespace engine
