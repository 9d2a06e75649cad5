// A cell's flags, phase, precision and hooks. cell_call.cpp gives them their effect.
#include "core/fail.hpp"
#include "nn/cell_state.hpp"
#include "nn/running_cell.hpp"

namespace engine::nn {

using namespace detail;

const Flags& Cell::flags() const { return state_of(*this).flags; }

Cell& Cell::add_flags(const Flags& flags) {
  for (const auto& [name, value] : flags) state_of(*this).flags.insert_or_assign(name, value);
  state_of(*this).edit();
  return *this;
}

Cell& Cell::add_flags_recursive(const Flags& flags) {
  return apply([&](Cell& cell) { cell.add_flags(flags); });
}

bool Cell::training() const {
  RunningCell::require_phase(*this);
  return state_of(*this).training();
}

Cell& Cell::set_train(bool mode) {
  for_each_state(*this, [&](CellState& state) { state.set_training(mode); });
  return *this;
}

Cell& Cell::to_float(DType dtype) {
  if (!is_floating(dtype) || dtype == DType::float64)
    fail("to_float takes float16, bfloat16 or float32, got {}", dtype);
  for_each_state(*this, [&](CellState& state) {
    state.compute_dtype = dtype;
    state.edit();
  });
  return *this;
}

Cell& Cell::recompute() {
  for_each_state(*this, [&](const CellState& state) {
    if (state.flags.contains("recompute"))
      fail<RuntimeError>("recompute: this cell, a child or a parent is recomputed already");
  });
  state_->recomputes = true;
  return add_flags_recursive({attr::recompute(true)});
}

Cell& Cell::set_boost(const std::string& type) {
  if (type != "less_bn") fail("set_boost: the only type is 'less_bn', got '{}'", type);
  state_of(*this).seeks_batch_norms_to_skip = true;
  return add_flags_recursive({{type, true}});
}

HookHandle Cell::add_hook(HookKind kind, AnyHook hook) {
  CellState& state = state_of(*this);
  state.edit();
  state.hooks.push_back({state.revision->state().edits, kind, std::move(hook)});
  return {state_, state.revision->state().edits};
}

void HookHandle::remove() const {
  const std::shared_ptr<CellState> state = cell_.lock();
  if (state &&
      std::erase_if(state->hooks, [&](const CellState::Hook& hook) { return hook.number == hook_; }) > 0)
    state->edit();
}

}  // namespace engine::nn
