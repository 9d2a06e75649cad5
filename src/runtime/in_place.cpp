// A loop's next state, and a variable's next value, are computed and then copied over the old one. Where
// kernels that work in place lead from the old value to the new, they work on its memory. Changing one row of
// a large tensor then costs that row. An output's last kernel works in place too.
#include <unordered_set>

#include "runtime/plan_builder.hpp"

namespace engine::detail {

std::optional<std::size_t> PlanBuilder::in_place_source(const Spans& spans, std::size_t result,
                                                        std::size_t scope,
                                                        std::optional<std::size_t> origin) const {
  const auto written = spans.find(result);
  if (written == spans.end()) return {};
  const Instruction& writer = plan_.instructions[written->second.first];
  if (writer.kind != Instruction::Kind::kernel || uses_[writer.scratch].scope != scope) return {};
  std::optional<std::size_t> source;
  for (std::uint32_t operand = writer.first_operand; operand < writer.first_output; ++operand) {
    std::size_t input = uses_[operand].buffer;
    while (!spans.contains(input)) input = buffers_[input].merged_into.value();  // as the spans know it
    const Buffer& buffer = buffers_[input];
    const bool is_own = input == origin || (!source && buffer.address.is_temporary() && !buffer.merged_into &&
                                            buffer.scope == scope);
    if (is_own && input != result && buffer.bytes == buffers_[result].bytes &&
        spans.at(input).ends_before(written->second))
      source = input;
  }
  return source;
}

std::vector<std::size_t> PlanBuilder::in_place_chain(const Spans& spans, std::size_t origin,
                                                     std::size_t result) const {
  std::vector<std::size_t> chain;
  for (std::optional link = result; link != origin;
       link = in_place_source(spans, *link, buffers_[result].scope, origin)) {
    if (!link) return {};
    chain.push_back(*link);
  }
  return chain;
}

void PlanBuilder::finish_outputs_in_place() {
  const Spans all = spans();
  for (std::size_t output = 0; output < buffers_.size(); ++output) {
    if (buffers_[output].address.space != Address::Space::output) continue;
    if (const auto source = in_place_source(all, output, 0, {})) buffers_[*source].merged_into = output;
  }
}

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

  Spans body = spans(start);
  for (const Placed& value : next) {
    if (body.contains(value.buffer)) body[value.buffer].last = position();  // it is read at the end
  }
  std::vector<bool> is_in_place(next.size());
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (is_unchanged(i) || next[i].device != state[i].device || !is_whole_temporary(next[i], state[i]))
      continue;
    const std::vector<std::size_t> chain = in_place_chain(body, state[i].buffer, next[i].buffer);
    for (const std::size_t buffer : chain) buffers_[buffer].merged_into = state[i].buffer;
    is_in_place[i] = !chain.empty();
  }
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (!is_unchanged(i) && !is_in_place[i]) copy(next[i], state[i]);
  }
}

}  // namespace engine::detail
