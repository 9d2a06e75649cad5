#pragma once

#include <functional>
#include <string_view>

#include "ir/ir.hpp"

namespace engine::detail {

/// The graph without function values and without dead code: each function value becomes a selector plus the
/// tensors it captured, each call through one a branch over its possible callees, and each callee is inlined.
/// Everything else in this folder, and the runtime, sees only operators, branches and loops.
Ir remove_function_values(const Ir& ir);
/// The same with the dead code.
Ir inline_functions(const Ir& ir);

/// Removes nodes whose results nothing needs and that have no effect, and releases unused constants.
void eliminate_dead_code(Ir& ir);

/// Integer tensors up to this size are sizes, counters and indices. `simplify` merges equal ones, and a
/// device's plan leaves them on the host, so each is uploaded once.
inline constexpr std::int64_t max_bookkeeping_count = 8;

/// Folds constants, merges equal nodes and applies algebraic identities. Knows nothing of hardware.
void simplify(Ir& ir, bool recognizes_patterns);

/// Two of those steps alone. They leave the names of weights as they are.
void fold_batch_norms(Ir& ir);
void merge_equal_nodes(Ir& ir);

/// Only the rules that recognise what exporters spell out, such as attention. They come before the gradients,
/// which would use the values between the steps.
void recognize_patterns(Ir& ir);

/// After the backends have taken the weights that they can read in few bits, folds the small ones that are
/// left, and those of half floats. A large quantised one is expanded in each run.
void expand_remaining_weights(Ir& ir);

/// Keeps float32 between operators on half floats. A graph's results, and what a `cast` rounds, stay half.
void widen_inner_values(Ir& ir, bool is_for_device, bool prefers_bfloat16);
/// Keeps a value that is rounded to a half float in float32, which changes no result.
void round_in_float32(Ir& ir, bool prefers_bfloat16);

/// Puts a `check_finite` behind each operator that computes floats.
void add_finite_checks(Ir& ir);

/// Groups elementwise operators into chains, and behind the matmul or convolution that feeds them.
void fuse(Ir& ir);
/// Whether the node is such a chain, or could be a link of one.
bool is_elementwise_chain(const Ir& ir, const Node& node);
/// The last step of `fuse`: makes one group of the chains that update variables from the same tensors.
void merge_updates(Ir& ir);

/// Moves what does not depend on sizes from data in front of the nodes that find them.
void hoist_static_nodes(Ir& ir);

/// Makes constants of the variables that the graph only reads, with the values that they have now.
void freeze_variables(Ir& ir);

}  // namespace engine::detail
