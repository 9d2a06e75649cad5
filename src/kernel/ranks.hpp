#pragma once

#include <exception>

#include "kernel/transport.hpp"

namespace engine::detail {

/// Joins the job on first use. Null if this process is alone.
Transport* transport();

/// For a run that has failed, and whose memory is about to go.
void give_up_unfinished_exchanges(const std::exception& cause);

}  // namespace engine::detail
