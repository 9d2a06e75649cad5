#pragma once

#include <optional>
#include <string_view>

#include "engine/graph/backend.hpp"
#include "engine/graph/execution.hpp"

namespace engine::detail {

inline constexpr std::string_view reference_backend = "reference";

/// `options` with the thread count filled in. Throws if it is out of range or the backend is not linked.
ExecutionOptions resolve(ExecutionOptions options);

/// The linked backends, or the one of this name.
std::span<const Backend> allowed_backends(std::string_view only);

/// For any device but the CPU.
const Backend& backend_of(Device device);

/// What the first of the allowed backends wants to run on the CPU in place of this call, or null.
Decomposition preferred_parts(const Op& op, const OpCall& call, std::string_view only);

struct SelectedKernel {
  Kernel kernel;
  std::string_view backend;
};

/// Offers the request to its device, to each backend that `only` allows, and then to the reference kernel.
/// The request is left with the device and the layouts that the taker wants. Nothing means that it must be
/// decomposed.
/// `homes` are the devices that hold the inputs, if those may differ from the one that will run it.
std::optional<SelectedKernel> select_kernel(KernelRequest& request, std::string_view only,
                                            std::span<const Device> homes = {});

}  // namespace engine::detail
