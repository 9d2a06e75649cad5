#pragma once

#include <cstdint>

#include "engine/core/dtype.hpp"

namespace engine::detail {

// The generator is SplitMix64, whose state is a counter: a fill can reserve its stretch of the sequence
// with one addition. Each fill writes `count` elements and uses the states up to `skip_ahead(state, count)`.

std::uint64_t skip_ahead(std::uint64_t state, std::int64_t count);
void fill_uniform(void* data, DType dtype, std::int64_t count, std::uint64_t state, double low, double high);
void fill_normal(void* data, DType dtype, std::int64_t count, std::uint64_t state, double mean,
                 double deviation);

}  // namespace engine::detail
