// The operators that the graph itself gives meaning to. They are not in the registry and cannot be applied
// by name.
#pragma once

#include "graph/ir.hpp"

namespace engine::detail {

struct ControlOps {
  // As the builder records them.
  Op switch_layer;  // (index, functions...) -> function
  Op switch_;       // (condition, if_true, if_false) -> function
  Op partial;       // (function, bound...) -> function; `closures` is what each possible input becomes
  Op call;          // (function, arguments...); `bodies` has the traced body of each possible callee
  Op while_loop;    // (state...); the blocks are the condition and the body, both taking the state

  // As the passes leave them.
  Op branch;         // (index) runs blocks[index]; an int32 may count from the end, and a bool is 0 or 1
  Op fused;          // one block without parameters, offered to the backends as one kernel
  Op uninitialized;  // () -> a tensor that nothing reads

  /// (target, value) writes into an input of the graph. It is the last use of that input.
  Op assign;
};

const ControlOps& control_ops();

/// Whether one of these, or a graph file, has claimed the name.
bool is_control_name(std::string_view name);

/// A size that becomes known when a branch or loop has run: `symbol` is that axis of that output.
/// In a loop it is also that axis of each step's state.
struct LateSize {
  std::string symbol;
  std::size_t output;
  std::size_t axis;
};

std::vector<LateSize> late_sizes(const Ir& ir, const Node& node);

/// Whether a shape in or of this node depends on data, so that it cannot be planned ahead.
bool has_dynamic_shapes(const Ir& ir, const Node& node);

/// The block that a branch's index selects. Throws IndexError if there is none.
std::size_t chosen_block(std::int64_t index, std::size_t count);

/// These throw ValueError unless a tensor of this type can steer a switch_layer, or a switch or loop.
void check_index_type(const TensorType& type);
void check_condition_type(const TensorType& type);

/// Whether the element at `data` is not zero.
bool is_true(const void* data, DType dtype);

}  // namespace engine::detail
