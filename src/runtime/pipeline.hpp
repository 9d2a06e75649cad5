#pragma once

#include "runtime/session_state.hpp"

namespace engine::detail {

/// The graph as operators, branches and loops alone.
Ir lower(const Ir& ir);

/// The same with constants for the parameters that it only reads, as a file holds it.
Ir as_stored(const Ir& ir);

using PassObserver = std::function<void(std::string_view pass, const Ir& ir)>;

/// Every pass, in order. The tests verify the graph in `after_each`.
Ir run_passes(const Ir& source, const CompileOptions& options, const PassObserver& after_each = {},
              StateLayout* state = nullptr);

/// The passes for an operator's decomposition, which must not be recognised as that operator again.
Ir optimized_parts(const Ir& decomposition, const CompileOptions& options);

}  // namespace engine::detail
