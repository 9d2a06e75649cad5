#include <map>
#include <mutex>

#include "core/text.hpp"
#include "ir/control_ops.hpp"
#include "ops/families.hpp"
#include "ops/phase.hpp"
#include "trace/finite.hpp"

namespace engine {
namespace {

using namespace detail;

struct Registry {
  Registry() {
    for (const auto family : {activation_ops,  arithmetic_ops,   attention_ops, bit_ops,
                              clip_ops,        collective_ops,   control_ops,   convolution_gradient_ops,
                              convolution_ops, creation_ops,     detection_ops, determinant_ops,
                              dump_ops,        fourier_ops,      indexing_ops,  linalg_ops,
                              logic_ops,       matmul_ops,       movement_ops,  normalization_ops,
                              ordering_ops,    packing_ops,      phase_ops,     pooling_ops,
                              print_ops,       quantization_ops, recurrent_ops, reduction_ops,
                              rotary_ops,      routing_ops,      scatter_ops,   softmax_ops,
                              sorting_ops,     state_ops,        strategy_ops,  transcendental_ops,
                              tree_ops,        view_ops}) {
      for (Op& op : family()) add_builtin(std::move(op));
    }
    add_builtin(check_finite_op());
    for (std::uint16_t id = op::hosts + 1; id < op::count; ++id) {
      if (builtins[id].name.empty()) fail("the handle op::{} has no record", op::name(op::Id{id}));
    }
  }

  void add_builtin(Op op) {
    op.id = op::named(op.name);
    if (op.id == op::hosts) fail("the operator '{}' has no handle in ir/operators.hpp", op.name);
    const Op& record = builtins[op.id] = std::move(op);
    if (!op::is_control(record.id)) by_name[record.name] = &record;
  }

  const Op& add_hosts(Op op) {
    const std::string name = op.name;
    if (name.empty() || !std::ranges::all_of(name, [](char c) { return is_word_character(c) || c == '.'; })) {
      fail("an operator's name consists of letters, digits, '_' and '.', got '{}'", name);
    }
    if (!op.dtypes || !op.shapes || !(op.reference || op.view || op.decompose)) {
      fail(
          "the operator '{}' needs a dtype rule, a shape rule, and a reference kernel, view rule or "
          "decomposition",
          name);
    }
    if (op::named(name) != op::hosts || name == "size_of" || by_name.contains(name))
      fail("there already is an operator named '{}'", name);
    op.id = op::hosts;  // it may be a changed copy of one of ours
    return *(by_name[name] = &hosts.emplace_back(std::move(op)));
  }

  std::array<Op, op::count> builtins;
  std::mutex mutex;  // for the other two
  std::deque<Op> hosts;
  std::map<std::string, const Op*, std::less<>> by_name;
};

Registry& registry() {
  // Never destroyed: graphs that the host keeps in static variables point into it.
  static auto* const instance = new Registry();
  return *instance;
}

}  // namespace

const Op& detail::builtin(op::Id id) { return registry().builtins[id]; }

const Op& find_op(std::string_view name) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().by_name.find(name);
  if (found == registry().by_name.end()) fail<UnsupportedError>("there is no operator named '{}'", name);
  return *found->second;
}

const Op& register_op(Op op) {
  const std::scoped_lock lock(registry().mutex);
  return registry().add_hosts(std::move(op));
}

std::vector<const Op*> registered_ops() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<const Op*> ops;
  for (const auto& [name, op] : registry().by_name) ops.push_back(op);
  return ops;
}

}  // namespace engine
