#pragma once

#include <atomic>
#include <cstdint>

#include "engine/core/dtype.hpp"

namespace engine::detail {

// The generator is SplitMix64, whose state is a counter: a fill can reserve its part of the sequence
// with one addition. Each fill writes `count` elements and uses the states up to `skip_ahead(state, count)`.

std::uint64_t skip_ahead(std::uint64_t state, std::int64_t count);
/// The process's one stream, from which the random operators and initialisers draw. A forked child
/// starts a stream of its own, unless this one was seeded. A thread that reads a batch ahead has the batch's
/// own.
std::atomic<std::uint64_t>& random_state();
void seed_random_state(std::uint64_t seed);
/// A seed for another generator, drawn from a state. It uses the states up to `skip_ahead(state, 1)`.
std::uint64_t derive_seed(std::uint64_t state);

void fill_uniform(void* data, DType dtype, std::int64_t count, std::uint64_t state, double low, double high);
void fill_normal(void* data, DType dtype, std::int64_t count, std::uint64_t state, double mean,
                 double deviation);

}  // namespace engine::detail
