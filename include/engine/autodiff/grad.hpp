// Each transform takes any function of tensors, or tuples and vectors of them, and works eagerly and while
// tracing. All compose. A gradient has the structure and the types of what it is taken for.
#pragma once

#include "engine/graph/function.hpp"
#include "engine/ops/parameter.hpp"

namespace engine {

struct GradOptions {
  /// The arguments to differentiate for. May be empty if there are weights.
  Ints positions{0};
  Parameters weights{};
  /// The function returns a tuple, of which only the first item is differentiated.
  bool has_aux = false;
  /// Each gradient becomes a pair of an id and the gradient; see `get_grad`.
  bool return_ids = false;
};

/// A function that gives the gradients of the sum of all outputs: that of the only position, or a tuple for
/// several; a tuple for the weights; or the pair of both. With `has_aux` it gives (that, (the other
/// outputs)).
Function grad(const Function& function, const GradOptions& options = {});
/// A function that gives (all outputs, the gradients).
Function value_and_grad(const Function& function, const GradOptions& options = {});

/// Looks a gradient up in a result with `return_ids`, where an id is an int64 scalar with the position or a
/// uint8 vector with the weight's name. Throws RuntimeError if it is not there.
Value get_grad(const Value& gradients, std::int64_t position);
Value get_grad(const Value& gradients, const Parameter& weight);

struct VjpOptions {
  Parameters weights{};
  bool has_aux = false;
};

/// A function's output at a point, and a linear function that can be called any number of times.
struct Linearized {
  Value output;
  Function linear;
  /// With `has_aux`: the second output, or the tuple of all after the first.
  Value aux{};
};

/// `linear(v)`, for v like the output, is the tuple of v'J per input; with weights, (that, the weights'
/// tuple).
Linearized vjp(const Function& function, const Values& inputs, const VjpOptions& options = {});
/// `linear(v...)`, with one v per input, is Jv.
Linearized linearize(const Function& function, const Values& inputs, bool has_aux = false);

struct Jvp {
  Value output;
  Value product;
  Value aux{};
};

Jvp jvp(const Function& function, const Values& inputs, const Values& v, bool has_aux = false);

struct JacobianOptions {
  Ints positions{0};
  bool has_aux = false;
};

/// Functions that give Jacobians of shape [output..., input...], nested as [output][input] without levels of
/// one item; with `has_aux`, (that, aux). The first takes one pass per input element, the second per output
/// element, all in one batch.
Function jacfwd(const Function& function, const JacobianOptions& options = {});
Function jacrev(const Function& function, const JacobianOptions& options = {});

/// `function`, with `backward(inputs..., output, d_output)` giving the gradient of each input. Parameters
/// that the function captures keep their ordinary gradients.
Function custom_vjp(const Function& function, const Function& backward);

}  // namespace engine
