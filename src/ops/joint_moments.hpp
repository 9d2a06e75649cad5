#pragma once

#include "engine/ops/collectives.hpp"
#include "engine/ops/normalization.hpp"

namespace engine::detail {

/// The statistics of all the ranks' elements, from each one's own and how many they cover.
Moments joint_moments(const Moments& own, const Tensor& count, const dist::Group& group);

}  // namespace engine::detail
