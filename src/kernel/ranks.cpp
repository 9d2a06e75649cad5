#include "kernel/ranks.hpp"

#include <atomic>

#include "engine/core/parallel.hpp"
#include "engine/graph/backend.hpp"

namespace engine::detail {

namespace {

std::atomic<Transport*> joined{nullptr};

Transport* connect() {
  for (const Backend& backend : linked_backends()) {
    Transport* job = backend.connect != nullptr ? backend.connect() : nullptr;
    if (job == nullptr || job->size() == 1) continue;
    share_machine_between(job->ranks_on_this_machine());
    return joined = job;
  }
  return nullptr;
}

}  // namespace

Transport* transport() {
  static Transport* const job = connect();
  return job;
}

void give_up_unfinished_exchanges(const std::exception& cause) {
  Transport* job = joined;
  if (job != nullptr && job->has_unfinished()) job->give_up(cause.what());
}

}  // namespace engine::detail
