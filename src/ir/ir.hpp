// The graph's representation: typed SSA in nested blocks. Nodes run in the order in which they stand, which
// is also the order of effects. A block reads values of the blocks around it directly.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/graph/graph.hpp"
#include "engine/graph/op.hpp"
#include "ir/inference.hpp"
#include "ir/operators.hpp"
#include "ir/origin.hpp"

namespace engine::detail {

using ValueId = std::uint32_t;
using ValueIds = std::vector<ValueId>;

inline constexpr std::size_t max_values = 1'000'000;
inline constexpr std::size_t max_traced_calls = 100'000;

/// A tensor's type or, for a function value, the closures that it can be.
struct Type {
  TensorType tensor;
  Ints closures{};  // sorted indices into Ir::closures

  bool is_function() const { return !closures.empty(); }
  friend bool operator==(const Type&, const Type&) = default;
};

/// A function with some leading arguments bound.
struct Closure {
  std::int64_t function = 0;
  std::string structure{};  // of the bound arguments: see `flatten`
  std::vector<Type> bound{};
};

struct ValueInfo {
  Type type;
  std::string name{};
  Tensor constant{};  // or a variable, which only `read`, `assign` and `gradient` take
  bool is_function_literal = false;
  bool is_frozen = false;  // a weight that training leaves alone
  bool is_state = false;   // an input that a session holds, and that is used as a variable is

  /// For the target of an `assign`: whether it is that, and no ordinary input.
  bool is_variable() const { return constant.defined() || is_state; }
  /// Whether the value exists everywhere, with no node or parameter to define it.
  bool is_literal() const { return constant.defined() || is_function_literal; }
};

struct Node;

struct Block {
  ValueIds parameters;
  std::vector<Node> nodes;
  ValueIds results;
};

struct Node {
  const Op* op = nullptr;
  ValueIds inputs{};
  ValueIds outputs{};
  Attributes attributes{};
  std::vector<Block> blocks{};
  Origin origin{};

  bool is(op::Id id) const { return op->id == id; }
  bool is_any(std::initializer_list<op::Id> ids) const { return std::ranges::count(ids, op->id) > 0; }
};

/// A function traced for the argument types of one call. Its parameters are the bound arguments, then the
/// call's own.
struct FunctionBody {
  std::int64_t function = 0;
  Block block;
};

struct Provenance;

struct Ir {
  std::deque<ValueInfo> values;
  Block main;
  Strings input_names;
  Strings output_names;
  std::map<std::string, ValueId, std::less<>> named_values;

  int fresh_symbols = 0;
  /// Mixed precision chose the dtypes, so half floats are rounded after each operator, as it asks.
  bool has_mixed_precision = false;
  /// What the graph keeps of the file that it came from, if anything. Lowering drops it.
  std::shared_ptr<const Provenance> provenance;

  // Empty once function values are removed.
  Strings function_names;
  std::vector<Closure> closures;
  std::deque<FunctionBody> bodies;

  ValueId add_value(ValueInfo value);
  const TensorType& type(ValueId value) const { return values[value].type.tensor; }
  TensorTypes types(const ValueIds& ids) const;
};

struct GraphAccess {
  static Graph make(Ir ir) { return Graph(std::make_shared<const Ir>(std::move(ir))); }
  static const Ir& ir(const Graph& graph) { return *graph.ir_; }
};

/// Calls `visit` for each node, a node before those nested in it.
template <class Visit>
void for_each_node(const Block& block, const Visit& visit) {
  for (const Node& node : block.nodes) {
    visit(node);
    for (const Block& nested : node.blocks) for_each_node(nested, visit);
  }
}

/// Calls `visit` for each use of a value by `node` or within its blocks.
template <class Visit>
void for_each_use(const Node& node, const Visit& visit) {
  for (const ValueId input : node.inputs) visit(input);
  for (const Block& block : node.blocks) {
    for (const Node& nested : block.nodes) for_each_use(nested, visit);
    for (const ValueId result : block.results) visit(result);
  }
}

/// The values that the nodes use and do not define, literals aside, in the order of their first use.
ValueIds free_values(const Ir& ir, std::span<const Node> nodes);

/// The symbols that the attributes of these nodes, and of those within them, mention.
std::set<std::string> symbols_in_attributes(std::span<const Node> nodes);

/// The operators of a fused group, or the node itself.
inline std::span<const Node> members(const Node& node) {
  return node.is(op::fused) ? std::span<const Node>(node.blocks[0].nodes) : std::span(&node, 1);
}

/// Makes the block, and those nested in it, use other values.
void replace_uses(Block& block, const std::unordered_map<ValueId, ValueId>& replacements);

bool has_effect(const Node& node);
/// Whether any node of the main block, or within it, calls this operator.
bool has_operator(const Ir& ir, op::Id id);

/// `node 'name'`, after the first named value that it computes; empty if there is none.
std::string node_label(const Ir& ir, const Node& node);

/// `node 'name': matmul(float32[2, 3], float32[3]) (main.cpp:12)`, as far as that is known.
std::string describe_node(const Ir& ir, const Node& node);

void verify(const Ir& ir);

}  // namespace engine::detail
