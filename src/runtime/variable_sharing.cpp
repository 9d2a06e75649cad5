// The graph reads a variable by copying it and assigns by copying back. Nearly always the copy can be the
// variable's own memory, so that weights are used where they are and an optimizer updates them in place.
#include <algorithm>
#include <map>

#include "runtime/plan_builder.hpp"

namespace engine::detail {

Placed PlanBuilder::read(const Placed& variable) {
  Placed value = temporary(variable.type, variable.device, variable.strides);
  if (byte_size(value.type) > 0)
    variable_copies_.push_back({position(), variable.buffer, value.buffer, false, true});
  copy(variable, value);
  return value;
}

void PlanBuilder::write(Placed value, const Placed& variable) {
  value = moved(value, variable.device);
  const bool can_share =
      is_whole_temporary(value, variable) && !buffers_[value.buffer].is_written_after_errors;
  if (byte_size(value.type) > 0)
    variable_copies_.push_back({position(), variable.buffer, value.buffer, true, can_share});
  copy(value, variable);
}

void PlanBuilder::share_variables() {
  if (variable_copies_.empty()) return;
  const Spans span = spans();
  std::map<std::size_t, std::vector<const VariableCopy*>> by_variable;
  for (const VariableCopy& each : variable_copies_) by_variable[each.variable].push_back(&each);

  // When the variable's memory holds what is copied.
  const auto stay = [&](const VariableCopy& each) {
    const std::size_t at = each.instruction;
    return is_dropped_[at] ? span.at(each.temporary) : Span{at, at, 0, 0};
  };
  const auto conflicts = [&](const VariableCopy& shared, const Span& own, const VariableCopy& other) {
    if (other.instruction < shared.instruction) return shared.is_write && !stay(other).ends_before(own);
    return other.instruction > shared.instruction && other.is_write && other.instruction <= own.last;
  };
  // The temporaries through which a written value is made in place from the last read, or just its own.
  const auto chain_to = [&](const VariableCopy& write, const std::vector<const VariableCopy*>& all) {
    const auto at = std::ranges::find(all, &write);
    std::vector<std::size_t> chain;
    if (at != all.begin() && !at[-1]->is_write && is_dropped_[at[-1]->instruction])
      chain = in_place_chain(span, at[-1]->temporary, write.temporary);
    return chain.empty() ? std::vector{write.temporary} : chain;
  };
  // Reads go first, since a write knows its conflicts only once they have their places.
  for (const bool writes : {false, true}) {
    for (const VariableCopy& each : variable_copies_) {
      if (each.is_write != writes || !each.can_share || buffers_[each.temporary].merged_into) continue;
      const std::vector<const VariableCopy*>& others = by_variable[each.variable];
      const std::vector<std::size_t> chain =
          each.is_write ? chain_to(each, others) : std::vector{each.temporary};
      if (std::ranges::any_of(others, [&](const VariableCopy* other) {
            return conflicts(each, span.at(chain.back()), *other);
          }))
        continue;
      for (const std::size_t buffer : chain) buffers_[buffer].merged_into = each.variable;
      is_dropped_[each.instruction] = true;
    }
  }
}

void PlanBuilder::remove_dropped() {
  const std::vector<bool>& removed = is_dropped_;
  if (std::ranges::count(removed, true) == 0) return;
  const auto kept_before = [](std::size_t count, const auto& is_removed) {
    std::vector<std::uint32_t> kept{0};
    for (std::size_t i = 0; i < count; ++i) kept.push_back(kept.back() + (is_removed(i) ? 0 : 1));
    return kept;
  };
  const auto instruction_at = kept_before(removed.size(), [&](std::size_t i) { return removed[i]; });
  const auto operand_at =
      kept_before(uses_.size(), [&](std::size_t i) { return removed[uses_[i].instruction]; });

  std::erase_if(uses_, [&](const Use& use) { return removed[use.instruction]; });
  for (Use& use : uses_) use.instruction = instruction_at[use.instruction];
  for (Scope& scope : scopes_) {
    scope.first = instruction_at[std::min(scope.first, removed.size())];  // it may have been rolled back
    scope.end = instruction_at[std::min(scope.end, removed.size())];
  }
  std::vector<Instruction> instructions = std::exchange(plan_.instructions, {});
  std::vector<PlanStep> steps = std::exchange(plan_.steps, {});
  for (std::size_t i = 0; i < removed.size(); ++i) {
    if (removed[i]) continue;
    Instruction& instruction = plan_.instructions.emplace_back(std::move(instructions[i]));
    plan_.steps.push_back(std::move(steps[i]));
    for (std::uint32_t* operand :
         {&instruction.first_operand, &instruction.first_output, &instruction.scratch})
      *operand = operand_at[*operand];
    for (std::uint32_t& target : instruction.targets) target = instruction_at[target];
  }
}

}  // namespace engine::detail
