// The transfers that the operators between ranks make, for the backends that make them in another way.
#pragma once

#include <optional>

#include "engine/graph/kernel.hpp"
#include "kernel/transport.hpp"

namespace engine::detail {

/// That of a collective, a send or a receive. Throws if this rank cannot take part.
Exchange exchange_for(Exchange::Kind kind, const KernelRequest& request);

/// That of "begin_sum", whose inputs are gradients and then a flag for each, and whose output joins them.
Exchange bucket_exchange(const KernelRequest& request);

}  // namespace engine::detail
