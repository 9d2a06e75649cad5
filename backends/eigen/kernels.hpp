#pragma once

#include <Eigen/Core>
#include <optional>

#include "ir/operators.hpp"

namespace engine::eigen {

// Each takes a request of one step whose operands have one floating dtype, and may decline it.
std::optional<Kernel> prepare_matmul(KernelRequest& request);
std::optional<Kernel> prepare_conv(KernelRequest& request);
std::optional<Kernel> prepare_elementwise(KernelRequest& request);

/// Eigen's type with the same bits as T. Its conversions are inline, unlike ours.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, Float16>, Eigen::half,
                                  std::conditional_t<std::is_same_v<T, BFloat16>, Eigen::bfloat16, T>>;

}  // namespace engine::eigen
