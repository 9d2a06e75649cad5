#include <map>
#include <mutex>

#include "core/text.hpp"
#include "ir/control_ops.hpp"
#include "ops/families.hpp"
#include "ops/phase.hpp"

namespace engine {
namespace {

using namespace detail;

struct Registry {
  Registry() {
    for (const auto family : {activation_ops, arithmetic_ops, attention_ops,      bit_ops,
                              clip_ops,       collective_ops, convolution_ops,    convolution_gradient_ops,
                              creation_ops,   dump_ops,       fourier_ops,        indexing_ops,
                              logic_ops,      matmul_ops,     movement_ops,       normalization_ops,
                              ordering_ops,   phase_ops,      pooling_ops,        print_ops,
                              recurrent_ops,  reduction_ops,  scatter_ops,        softmax_ops,
                              state_ops,      strategy_ops,   transcendental_ops, view_ops}) {
      for (Op& op : family()) add(std::move(op));
    }
  }

  const Op& add(Op op) {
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
    if (is_control_name(name) || ops.contains(name)) fail("there already is an operator named '{}'", name);
    return ops[name] = std::move(op);
  }

  std::mutex mutex;
  std::map<std::string, Op, std::less<>> ops;
};

Registry& registry() {
  // Never destroyed: graphs that the host keeps in static variables point into it.
  static auto* const instance = new Registry();
  return *instance;
}

}  // namespace

const Op& find_op(std::string_view name) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().ops.find(name);
  if (found == registry().ops.end()) fail<UnsupportedError>("there is no operator named '{}'", name);
  return found->second;
}

const Op& register_op(Op op) {
  const std::scoped_lock lock(registry().mutex);
  return registry().add(std::move(op));
}

std::vector<const Op*> registered_ops() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<const Op*> ops;
  for (const auto& [name, op] : registry().ops) ops.push_back(&op);
  return ops;
}

}  // namespace engine
