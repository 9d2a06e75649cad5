// A launch costs a device more than a small kernel does. So kernels that do not depend on each other, like an
// optimizer's for each weight, are moved together into waves; and runs of waves are marked to be captured and
// replayed.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "runtime/plan_builder.hpp"

namespace engine::detail {
namespace {

/// A wave keeps all its results alive at once, and beyond this the launches no longer count.
constexpr double max_reordered_bytes = 1 << 29;
constexpr std::uint32_t min_capture = 3;

std::vector<bool> jump_targets(const std::vector<Instruction>& instructions) {
  std::vector<bool> is_target(instructions.size() + 1);
  for (const Instruction& instruction : instructions) {
    for (const std::uint32_t target : instruction.targets) is_target[target] = true;
  }
  return is_target;
}

}  // namespace

std::vector<std::size_t> PlanBuilder::wave_numbers() const {
  const std::vector<Instruction>& instructions = plan_.instructions;
  const std::vector<bool> is_target = jump_targets(instructions);
  struct LastWaves {
    std::size_t write = 0;
    std::size_t use = 0;
  };
  std::unordered_map<std::size_t, LastWaves> by_buffer;
  std::vector<std::size_t> waves(instructions.size());
  std::size_t latest = 0;
  std::size_t barrier = 0;  // nothing moves into this wave, or before it
  double bytes = 0;
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    const Instruction& instruction = instructions[i];
    if (instruction.launch != Launch::independent) {
      waves[i] = barrier = ++latest;
      bytes = 0;
      continue;
    }
    if ((bytes += plan_.steps[i].bytes) > max_reordered_bytes || is_target[i]) {
      barrier = latest;
      bytes = plan_.steps[i].bytes;
    }
    const auto last_of = [&](std::size_t operand) -> LastWaves& {
      return by_buffer[resolve(uses_[operand].buffer)];
    };
    std::size_t after = barrier;
    for (std::size_t operand = instruction.first_operand; operand < instruction.scratch; ++operand)
      after =
          std::max(after, operand < instruction.first_output ? last_of(operand).write : last_of(operand).use);
    latest = std::max(latest, waves[i] = after + 1);
    for (std::size_t operand = instruction.first_operand; operand < instruction.scratch; ++operand) {
      last_of(operand).use = std::max(last_of(operand).use, waves[i]);
      if (operand >= instruction.first_output) last_of(operand).write = waves[i];
    }
  }
  return waves;
}

void PlanBuilder::form_waves() {
  const std::vector<std::size_t> waves = wave_numbers();
  std::vector<std::size_t> order(waves.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return waves[i]; });

  std::vector<Instruction> instructions = std::exchange(plan_.instructions, {});
  std::vector<PlanStep> steps = std::exchange(plan_.steps, {});
  std::vector<std::size_t> new_position(order.size());
  for (const std::size_t i : order) {
    new_position[i] = position();
    plan_.instructions.push_back(std::move(instructions[i]));
    plan_.steps.push_back(std::move(steps[i]));
  }
  for (Use& use : uses_) use.instruction = new_position[use.instruction];
  for (std::uint32_t first = 0, end = 0; first < position(); first = end) {
    while (end < position() && waves[order[end]] == waves[order[first]]) ++end;
    for (std::uint32_t i = first; i < end; ++i) plan_.instructions[i].wave = {first, end};
  }
}

void PlanBuilder::mark_captures() {
  std::vector<Instruction>& instructions = plan_.instructions;
  const std::vector<bool> is_target = jump_targets(instructions);
  // A recording keeps its addresses, and those of the caller's tensors change.
  const auto is_replayable = [&](std::uint32_t wave) {
    return std::all_of(instructions.begin() + wave, instructions.begin() + instructions[wave].wave.end,
                       [](const Instruction& each) {
                         return each.launch >= Launch::replayable && each.external_operands.empty();
                       });
  };
  for (std::uint32_t first = 0; first < position();) {
    std::uint32_t end = first;
    while (end < position() && is_replayable(end) && (end == first || !is_target[end]))
      end = instructions[end].wave.end;
    if (end - first >= min_capture) instructions[first].capture_end = end;
    first = std::max(end, instructions[first].wave.end);
  }
}

}  // namespace engine::detail
