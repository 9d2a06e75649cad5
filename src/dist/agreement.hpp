// What the host code of all ranks settles together. These run at once, also while tracing.
#pragma once

#include <functional>

#include "engine/graph/attributes.hpp"
#include "engine/ops/collectives.hpp"
#include "engine/ops/parameter.hpp"

namespace engine::detail {

/// Each rank's tensor. They may differ in their sizes.
Tensors gather_uneven(const Tensor& x, const std::string& label);
double sum_over_ranks(double value, const std::string& label);

/// Unless all ranks give the same lines, throws RuntimeError on all, with the first line that differs.
void require_agreement(const std::string& subject, const Strings& lines);

/// A line for each, with its name and type.
Strings describe_weights(const Parameters& weights);

/// Rank 0 runs `action` while the others wait, and all throw if it does.
void on_first_rank(const std::function<void()>& action, const std::string& label);

}  // namespace engine::detail
