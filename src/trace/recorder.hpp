#pragma once

#include <unordered_map>

#include "core/tensor_detail.hpp"
#include "ir/ir.hpp"
#include "trace/mode.hpp"

namespace engine::detail {

using TensorsFunction = std::function<Tensors(const Tensors&)>;
using LoopCondition = std::function<Tensor(const Tensors& state)>;
using BranchArms = std::function<Tensors(std::size_t arm)>;

/// Turns operator calls into nodes. The tracer and the rewriter differ only in where they put them.
class Recorder {
 public:
  explicit Recorder(Ir& ir);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  /// The one that this thread's operator calls go to, or null if they run eagerly.
  static Recorder* current() { return mode().recorder; }

  Ir& ir() const { return ir_; }

  Tensors record(const Op& op, std::span<const Tensor> inputs, Attributes attributes);
  /// Adds a node that has all but its outputs.
  Tensors add_node(Node node, std::span<const TensorType> outputs);
  /// The nodes that `body` records, as a block that is not part of any node yet.
  Block record_block(std::span<const TensorType> parameters, const TensorsFunction& body);
  /// A branch over these blocks, with sizes on which they differ widened.
  Tensors add_branch(ValueId selector, std::vector<Block> arms);
  Tensors loop(const LoopCondition& condition, const TensorsFunction& body, const Tensors& initial);
  Tensors measure(const Tensor& sizes);
  Dim fresh_symbol();

  /// A tensor with data becomes a constant, and a variable is read.
  ValueId value_of(const Tensor& tensor);
  ValueIds values_of(std::span<const Tensor> tensors);
  /// The same, but a variable stands for itself.
  ValueId id_of(const Tensor& tensor);
  /// A constant's tensor, or a traced one that stands for the value.
  Tensor tensor(ValueId value) const;
  Tensors tensors(const ValueIds& values) const;

 protected:
  virtual void append(Node node) = 0;
  virtual void open_block(const ValueIds& parameters) = 0;
  virtual Block close_block() = 0;
  /// Whether the graph needs its own copy of this tensor, which has data and is no variable. The passes read
  /// constants and files hold them, so they are on the CPU.
  virtual bool needs_copy(const Tensor& tensor) const { return !tensor.device().is_cpu(); }

  /// Makes `value_of` find the constants that the graph has already.
  void adopt_constants();
  /// Throws unless `recording` is this recorder's.
  void require_own(std::uint64_t recording) const;
  std::uint64_t id() const { return id_; }
  /// The narrowest type that holds both.
  Type join_types(const Type& a, const Type& b, std::string_view what);

 private:
  Ir& ir_;
  std::uint64_t id_;
  std::unordered_map<TensorIdentity, ValueId> constants_;
  Tensors originals_;  // of the constants that were copied, so that their keys stay theirs
};

// Control flow without function values, recorded or run at once as the mode says.

/// An int32 selector may count from the end; a bool is 0 or 1.
Tensors branch(const Tensor& selector, std::size_t count, const BranchArms& arms);
Tensors loop(const LoopCondition& condition, const TensorsFunction& body, Tensors state);
/// See `measure` in ir/control_ops.hpp.
Tensors measure(const Tensor& sizes);

}  // namespace engine::detail
