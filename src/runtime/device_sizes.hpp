// The bounded sizes of a device's plan. Its kernels take them as inputs, and the host learns one that the
// device has counted only where one of its own kernels needs it.
#pragma once

#include "runtime/plan_builder.hpp"

namespace engine::detail {

/// For a device, makes each `size_index` that of a further input. Returns the sizes that those must hold.
std::vector<std::size_t> pass_sizes_as_inputs(KernelRequest& request);

class DeviceSizes {
 public:
  using Function = std::function<Tensors(const Tensors&)>;
  using PlanFunction = std::function<PlacedValues(const Function&, const PlacedValues& inputs)>;

  DeviceSizes(PlanBuilder& builder, PlanFunction plan) : builder_(builder), plan_(std::move(plan)) {}

  void note_measured(std::size_t symbol, const Placed& value) { measured_[symbol] = value; }
  /// Gives `KernelArgs::sizes` what follows from those of the symbols that were measured.
  void tell_host(const std::set<std::size_t>& symbols, const std::string& origin);
  /// An int64 in the device's memory.
  Placed get(std::size_t index);

 private:
  Placed value_of(std::size_t symbol);

  PlanBuilder& builder_;
  PlanFunction plan_;
  std::unordered_map<std::size_t, Placed> measured_;
};

}  // namespace engine::detail
