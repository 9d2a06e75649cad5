// Calls, branches and loops. A loop is a trampoline: a step runs the header, and ends at the first tail call
// that returns to the header or leaves the loop. That call, not yet made, is the loop's state. So `break`,
// `continue`, early returns and nested loops are all one case.
#include "engine/graph/control.hpp"
#include "core/scope_exit.hpp"
#include "engine/ops/elementwise.hpp"
#include "io/mindspore/importer.hpp"

namespace engine::detail::mindir {
namespace {

constexpr int max_loop_attempts = 16;

/// Abandons a loop's recording, because its state has turned out to need more room.
struct StateGrew {};

bool is_due(const Item& item) { return item.is<Closure>() && item.get_if<Closure>()->is_due; }

}  // namespace

Item Importer::call(const Item& callee, const Items& arguments, const Loop* loop) {
  if (const auto* choice = callee.get_if<Choice>())
    return decide(*choice, [&](const Item& option) { return call(option, arguments, loop); });

  Closure closure = *with_arguments(callee, arguments).get_if<Closure>();
  const GraphProto* function = closure.function;
  budget_.spend_on(closure);
  closure.is_due = loop != nullptr && (function == loop->header || !loop->members.contains(function));
  if (closure.is_due) return closure;

  if (open_headers_.contains(function))
    unsupported("recursion that is not a tail call ('{}')", function->name);
  const Loop inner{function, call_graph_.leading_to(*function, open_headers_)};
  if (!inner.members.contains(function)) return run_body(closure, loop);
  closure.is_due = true;
  return make_due_calls(run_loop(closure, inner), loop);
}

Item Importer::decide(const Choice& choice, const std::function<Item(const Item& option)>& use) {
  Carrier carrier(tracer_);
  std::vector<Block> arms;
  Items results;
  Tensors overwritten;
  for (const Item& option : choice.options.items()) {
    const auto run_arm = [&](const Tensors&) {
      carrier.admit(results.emplace_back(updates_.current(use(option))));
      return Tensors();
    };
    updates_.isolate([&] { arms.push_back(tracer_.record_block({}, run_arm)); }, overwritten);
  }
  // Only now is it known what the arms must pass on.
  for (std::size_t i = 0; i < arms.size(); ++i) {
    Block ending = tracer_.record_block({}, [&](const Tensors&) { return carrier.pack(results[i]); });
    std::ranges::move(ending.nodes, std::back_inserter(arms[i].nodes));
    arms[i].results = std::move(ending.results);
  }
  const Tensors packed = tracer_.add_branch(tracer_.value_of(choice.selector), std::move(arms));
  return updates_.forget(overwritten, carrier.unpack(packed));
}

Item Importer::run_loop(const Closure& entry, const Loop& loop) {
  open_headers_.insert(loop.header);
  const ScopeExit close([&] { open_headers_.erase(loop.header); });
  Carrier carrier(tracer_);
  carrier.admit(entry);
  Tensors overwritten;  // only the first attempt sees the very tensors that the loop starts from
  for (int attempt = 0; attempt < max_loop_attempts; ++attempt) {
    std::optional<Item> exit;
    updates_.isolate([&] { exit = try_loop(entry, loop, carrier); }, overwritten);
    if (exit) return updates_.forget(overwritten, *exit);
  }
  unsupported("a loop whose state keeps changing its structure, such as a list that grows,");
}

std::optional<Item> Importer::try_loop(const Closure& entry, const Loop& loop, Carrier& carrier) {
  // The entry was admitted first, so the first form is the call of the header.
  const auto goes_on = [&](const Tensors& state) {
    const Item now = carrier.unpack(state);
    return now.is<Choice>() ? now.get_if<Choice>()->selector == 0 : Tensor::scalar(true);
  };
  const auto step = [&](const Tensors& state) {
    const Item now = carrier.unpack(state);
    const Item& due = now.is<Choice>() ? now.parts()->items()[0] : now;
    const Item next = updates_.current(run_body(*due.get_if<Closure>(), &loop));
    if (carrier.admit(next)) throw StateGrew();
    return carrier.pack(next);
  };
  try {
    const Item last = carrier.unpack(tracer_.loop(goes_on, step, carrier.pack(entry)));
    if (!last.is<Choice>()) return Never();
    const Items exits(last.parts()->items().begin() + 1, last.parts()->items().end());
    return exits.size() == 1 ? exits[0] : Choice{last.get_if<Choice>()->selector - 1, exits};
  } catch (const StateGrew&) {
    return std::nullopt;
  }
}

Item Importer::make_due_calls(const Item& item, const Loop* loop) {
  if (is_due(item)) return call(item, {}, loop);
  const auto* choice = item.get_if<Choice>();
  if (choice == nullptr || std::ranges::none_of(choice->options.items(), is_due)) return item;
  return decide(*choice, [&](const Item& option) { return make_due_calls(option, loop); });
}

}  // namespace engine::detail::mindir
