#include "core/run_context.hpp"

#include "core/random.hpp"

namespace engine::detail {

std::uint64_t RunContext::reserve_draws(std::int64_t seed, std::int64_t count) const {
  return seed < 0 ? random_state().fetch_add(skip_ahead(0, count))
                  : skip_ahead(derive_seed(seed), draws->fetch_add(count));
}

}  // namespace engine::detail
