// A loop's body computes the next state, which is then copied over the old one. Where kernels that work in
// place lead from the old value to the new, they work on the state itself. Changing one row of a large state
// then costs that row.
#include <unordered_map>
#include <unordered_set>

#include "runtime/plan_builder.hpp"

namespace engine::detail {

void PlanBuilder::advance_state(PlacedValues next, const PlacedValues& state, std::uint32_t start) {
  std::unordered_set<std::size_t> old;
  for (const Placed& value : state) old.insert(value.buffer);
  const auto is_unchanged = [&](std::size_t i) {
    return next[i].buffer == state[i].buffer && next[i].byte_offset == 0 &&
           next[i].strides == state[i].strides;
  };
  // A view of the old state is saved before any of the state is overwritten.
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (is_unchanged(i) || !old.contains(next[i].buffer)) continue;
    const Placed view = std::exchange(next[i], temporary(next[i].type, next[i].device, {}));
    copy(view, next[i]);
  }

  // By buffer, the operands of this loop that use it, the last first.
  std::unordered_map<std::size_t, std::vector<const Use*>> users;
  for (auto use = uses_.rbegin(); use != uses_.rend() && use->instruction >= start; ++use)
    users[resolve(use->buffer)].push_back(&*use);
  std::unordered_set<std::size_t> results;
  for (const Placed& value : next) results.insert(value.buffer);

  // The input whose memory the kernel that writes this buffer could take, since nothing reads it later.
  const auto source_of = [&](std::size_t buffer) -> std::optional<std::size_t> {
    if (users[buffer].empty() || users[buffer].back()->region != region_) return std::nullopt;
    const std::size_t at = users[buffer].back()->instruction;
    const Instruction& writer = plan_.instructions[at];
    for (std::uint32_t operand = writer.first_operand; operand < writer.first_output; ++operand) {
      const std::size_t input = resolve(uses_[operand].buffer);
      const auto is_over = [&](const Use* use) {
        return use->instruction < at || (use->instruction == at && use->may_be_output);
      };
      const bool is_own = old.contains(input) ||
                          (buffers_[input].address.is_temporary() && buffers_[input].region == region_);
      if (is_own && !results.contains(input) && buffers_[input].bytes == buffers_[buffer].bytes &&
          std::ranges::all_of(users[input], is_over))
        return input;
    }
    return std::nullopt;
  };

  std::vector<bool> is_in_place(next.size());
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (is_unchanged(i) || next[i].device != state[i].device || !is_whole_temporary(next[i], state[i]))
      continue;
    std::vector<std::size_t> chain;
    std::optional<std::size_t> link = next[i].buffer;
    for (; link && !old.contains(*link); link = source_of(*link)) chain.push_back(*link);
    if (link != state[i].buffer) continue;
    for (const std::size_t buffer : chain) buffers_[buffer].merged_into = state[i].buffer;
    is_in_place[i] = true;
  }
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (!is_unchanged(i) && !is_in_place[i]) copy(next[i], state[i]);
  }
}

}  // namespace engine::detail
