// The operators that the graph itself gives meaning to.
//
// As the tracer records them:
//   switch_layer   (index, functions...) -> function
//   switch         (condition, if_true, if_false) -> function
//   partial        (function, bound...) -> function; `closures` is what each possible input becomes
//   call           (function, arguments...); `bodies` has the traced body of each possible callee
//   while_loop     (state...); the blocks are the condition and the body, both taking the state
//   measure        (int64 sizes) -> per size, an empty tensor whose first axis has it
//
// As the passes leave them:
//   branch         (index) runs blocks[index]; an int32 may count from the end, and a bool is 0 or 1
//   fused          one block without parameters, offered to the backends as one kernel
//   uninitialized  () -> a tensor that nothing reads
//
// State; see trace/variables.hpp:
//   read           (variable) -> the value that it has now
//   assign         (target, value) writes into a variable, or into an input of the graph as its last use
//   prefix         (buffer) -> a view of its first elements, of the shape `shape`
//   barrier        (x) -> x, through which no pass looks
//
// Transforms, which are expanded right after function values are removed; see trace/gradient_region.hpp:
//   enter          (inputs...) -> (token, inputs...)
//   leave          (token, outputs...) -> outputs; a block gives the inputs' gradients
//   gradient       (token, outputs..., their gradients..., variables...) -> the gradients of the region's
//                  inputs and of the variables and then, with `reports_use`, whether each variable was used
//   vmap           (batched inputs...) maps its block over their first axis
//
// What a loop saves for its gradient, takes row by row, or collects; see ir/stacks.hpp:
//   push           (stack, value) -> stack
//   pop            (stack) -> (stack, value)
//   merge          (stack, stack) -> the stack of their sums
//   push_rows      (x) -> the stack of its rows, with the first on top
//   pop_rows       (stack) -> x
#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// Their records, for the registry.
std::vector<Op> control_ops();

/// The record of an operator whose result is its input's memory.
Op identity_record(std::string name, std::string summary);

/// A size that becomes known when a branch, a loop or a `measure` has run: `symbol` is that axis of that
/// output. In a loop it is also that axis of each step's state.
struct LateSize {
  std::string symbol;
  std::size_t output;
  std::size_t axis;
};

std::vector<LateSize> late_sizes(const Ir& ir, const Node& node);

/// Whether a shape in or of this node depends on data, so that it cannot be planned ahead.
bool has_dynamic_shapes(const Ir& ir, const Node& node);

/// The type with -1 for each size that a trace invented a symbol for.
TensorType declarable(TensorType type);

/// What an arm yields for a result that only another arm has, and that nothing reads after this one.
Attributes placeholder_attributes(const TensorType& type);

/// The block that a branch's index selects. Throws IndexError if there is none.
std::size_t chosen_block(std::int64_t index, std::size_t count);

/// These throw ValueError unless a tensor of this type can steer a switch_layer, or a switch or loop.
void check_index_type(const TensorType& type);
void check_condition_type(const TensorType& type);

/// Whether the element at `data` is not zero.
bool is_true(const void* data, DType dtype);

}  // namespace engine::detail
