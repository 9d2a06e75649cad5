#pragma once

#include <map>
#include <set>

#include "trace/function_access.hpp"
#include "trace/recorder.hpp"

namespace engine::detail {

/// Records a graph, control flow included, from its construction to its destruction.
///
/// Host code can be traced only once its argument types are known, so a function's body is recorded at each
/// call. The type of a function value lists the closures that it can be; that tells a call which to trace.
class Tracer final : public Recorder {
 public:
  /// What becomes of the tensors with data that are used.
  enum class Constants : std::uint8_t {
    adopted,   // a file's reader hands them over
    copied,    // a program may change them later
    borrowed,  // the graph is used once, right away
  };

  explicit Tracer(Constants constants = Constants::adopted);

  /// This thread's, or null if it is not tracing.
  static Tracer* current();

  Tensor input(const std::string& name, TensorType type);
  void name(const std::string& name, const Tensor& tensor);
  /// Lets the value be fetched by this name, without making a constant a weight.
  void alias(const std::string& name, const Tensor& tensor);
  /// Gives it a name that other values may have too, unless it has one.
  void label(const std::string& name, const Tensor& tensor);
  void output(const std::string& name, const Tensor& tensor);
  Ir finish();

  /// Records `switch_layer` or `switch`.
  Function choose(const Op& op, const Tensor& selector, const std::vector<Function>& functions);
  Function partial(const Function& function, const Values& arguments);
  Value call(const Function& function, const Values& arguments);
  Tensors while_loop(const Function& condition, const Function& body, const Tensors& initial);

  /// Makes every handle of `target` stand for `value` from now on.
  void overwrite(const Tensor& target, const Tensor& value);

  /// The same for a value with the same elements, so that aliases do not matter.
  void rebind(const Tensor& target, const Tensor& value);

  /// The nodes recorded so far in the innermost open block.
  const std::vector<Node>& open_nodes() const { return open_.back().block.nodes; }

 private:
  struct OpenBlock {
    Block block;
    ValueId first_value;  // older values are its parameters, or belong to the blocks around it
  };
  struct TracedBlock {
    Block block;
    Flattened results;
    std::vector<bool> passes_through;  // per result: it may share memory with a tensor from outside
  };

  void append(Node node) override;
  void open_block(const ValueIds& parameters) override;
  Block close_block() override;
  bool needs_copy(const Tensor& tensor) const override;

  ValueId leaf_value(const Value& leaf);
  ValueIds leaf_values(const Values& leaves);
  Value leaf(ValueId value) const;
  /// Whether the open block computed this tensor and no other tensor could share its memory.
  bool owns(const Tensor& candidate);
  bool is_differentiated(const Tensor& tensor) const;
  void mark_aliased(const Value& value);
  std::int64_t intern(Closure closure);

  TracedBlock trace_block(const std::vector<Type>& parameters, const std::string& structure,
                          const std::function<Value(const Values&)>& body);

  Ir graph_;
  Constants constants_;
  std::deque<OpenBlock> open_;
  Tensors inputs_;
  std::set<std::string> output_names_;
  std::vector<Function> functions_;  // by the index that closures use
  std::map<const FunctionImpl*, ValueId> literals_;
  std::map<std::string, std::int64_t> closure_ids_;
  std::vector<std::shared_ptr<void>> aliases_;

  const ActiveTape* outer_tapes_ = mode().tapes;
  RecorderScope scope_{this};
};

/// The tensors that a loop's body returned, which must be as many as its state has.
Tensors next_state(const Value& returned, std::size_t count);

}  // namespace engine::detail
