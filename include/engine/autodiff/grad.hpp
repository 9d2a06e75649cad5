/// @file
/// Automatic differentiation. Each transform takes any function of tensors, or of tuples and vectors of them,
/// and works eagerly and while tracing. All compose. A gradient has the structure and the types of what it is
/// taken for.
#pragma once

#include "engine/graph/function.hpp"
#include "engine/ops/parameter.hpp"

namespace engine {

/// What `grad` and `value_and_grad` differentiate for.
struct GradOptions {
  /// The arguments to differentiate for. May be empty if there are weights.
  Ints positions{0};
  /// Parameters to differentiate for, which the function uses without taking them as arguments.
  Parameters weights{};
  /// The function returns a tuple, of which only the first item is differentiated.
  bool has_aux = false;
  /// Each gradient becomes a pair of an id and the gradient; see `get_grad`.
  bool return_ids = false;
};

/// A function that gives the gradients of the sum of all the outputs of `function`.
///
/// For one position it returns that gradient, and for several a tuple. For weights alone it returns their
/// tuple, and for both the pair (positions' gradients, weights' gradients). With `has_aux` it returns the
/// pair (gradients, tuple of the other outputs).
Function grad(const Function& function, const GradOptions& options = {});
/// A function that gives the pair (all outputs of `function`, gradients), with the gradients as in `grad`.
Function value_and_grad(const Function& function, const GradOptions& options = {});

/// Finds an argument's gradient in a result of `grad` with `return_ids`, where its id is an int64 scalar with
/// the position. Throws RuntimeError if it is not there.
Value get_grad(const Value& gradients, std::int64_t position);
/// Finds a weight's gradient in a result of `grad` with `return_ids`, where its id is a uint8 vector with the
/// name. Throws RuntimeError if it is not there.
Value get_grad(const Value& gradients, const Parameter& weight);

/// The options of `vjp`.
struct VjpOptions {
  Parameters weights{};  ///< Parameters to differentiate for, besides all the inputs.
  bool has_aux = false;  ///< Only the first of the function's outputs is differentiated.
};

/// A function's output at a point, and a linear function that can be called any number of times.
struct Linearized {
  Value output;
  Function linear;
  /// With `has_aux`: the second output, or the tuple of all after the first.
  Value aux{};
};

/// Runs `function` and gives its vector-Jacobian product, for reverse mode. `linear(v)`, for v like the
/// output, is the tuple of `v^T J` for each input; with weights, it is the pair of that and the weights'
/// tuple.
Linearized vjp(const Function& function, const Values& inputs, const VjpOptions& options = {});
/// Runs `function` and gives its Jacobian-vector product, for forward mode. `linear` takes one v per input
/// and returns `J v`.
Linearized linearize(const Function& function, const Values& inputs, bool has_aux = false);

/// What `jvp` returns.
struct Jvp {
  Value output;   ///< The function's output at the inputs.
  Value product;  ///< `J v`, with the structure of the output.
  Value aux{};    ///< With `has_aux`: the second output, or the tuple of all after the first.
};

/// The output of `function` at `inputs`, and its derivative in the direction v, which has one item per input.
Jvp jvp(const Function& function, const Values& inputs, const Values& v, bool has_aux = false);

/// The options of `jacfwd` and `jacrev`.
struct JacobianOptions {
  Ints positions{0};  ///< The arguments to differentiate for.
  /// Only the first output is differentiated, and the result is (Jacobians, the rest).
  bool has_aux = false;
};

/// A function that gives Jacobians in forward mode: one pass per input element, all in one batch. Each has
/// the shape [output..., input...]. They are nested by output and then by input, without levels of one item.
Function jacfwd(const Function& function, const JacobianOptions& options = {});
/// A function that gives Jacobians in reverse mode: one pass per output element, all in one batch. Their
/// shapes and nesting are those of `jacfwd`.
Function jacrev(const Function& function, const JacobianOptions& options = {});

/// `function` with a gradient of your own: `backward(inputs..., output, d_output)` gives that of each input.
/// Parameters that the function captures keep their ordinary gradients.
Function custom_vjp(const Function& function, const Function& backward);

}  // namespace engine
