// Where a node came from, for error messages: a line of the program, an imported node, or the gradient of
// either. Passes hand it on to the nodes that they record in a node's place.
#pragma once

#include <memory>
#include <string>

#include "core/thread_context.hpp"

namespace engine::detail {

/// Null if nothing is known.
using Origin = std::shared_ptr<const std::string>;

/// Null for no text.
Origin make_origin(std::string text);

/// That of the innermost scope or, without one, the program's call.
Origin current_origin();

struct OriginScope : ContextScope<&ThreadContext::origin> {
  /// Null changes nothing.
  explicit OriginScope(const Origin& origin) : ContextScope(origin ? origin : thread_context().origin) {}
};

}  // namespace engine::detail
