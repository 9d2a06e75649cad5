// The key is a vector of random integers. Every disguise reads a slice of its own, so guessing one tells
// nothing about another. All are exact: they only move elements and flip signs.
#include "engine/io/obfuscation.hpp"

#include <cmath>
#include <set>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "engine/core/generator.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ir/control_ops.hpp"
#include "runtime/pipeline.hpp"
#include "trace/replay.hpp"
#include "trace/tracer.hpp"

namespace engine {
namespace detail {
namespace {

constexpr const char* key_name = "obf_key";
constexpr std::int64_t max_key_length = 1 << 27;

/// An arm scales its results by how well this many signs of the key agree with its own.
constexpr std::int64_t signs_per_arm = 32;
constexpr std::int64_t entries_per_branch = 1 + 2 * signs_per_arm;

Tensor random_integers(Generator& random, std::int64_t count) {
  return random.uniform({count}, 0, 1 << 30, DType::int32);
}

/// Saved models depend on this never changing.
Tensor derive_key(std::int64_t seed, std::int64_t length) {
  if (seed <= 0) fail("obf_random_seed must be positive, got {}", seed);
  if (length > max_key_length) fail("the key needs {} entries, and the limit is {}", length, max_key_length);
  Generator random(seed);
  return random_integers(random, length);
}

Tensor key_slice(const Tensor& key, std::int64_t start, std::int64_t length) {
  return slice(key, 0, start, start + length);
}

Tensor signs(const Tensor& integers, DType dtype) { return cast(1 - integers % 2 * 2, dtype); }

/// Sees a weight as a matrix, shuffles its columns, and flips rows and columns. Taking that off needs nothing
/// larger than the weight, so it folds away once the key is a constant.
class WeightDisguise {
 public:
  WeightDisguise(const Tensor& weight, std::int64_t start)
      : start_(start),
        rows_(weight.rank() > 1 ? weight.dim(0).value() : 1),
        columns_(weight.count() / rows_) {}

  std::int64_t entries() const { return rows_ + columns_ + rounds * (1 + columns_); }

  Tensor put_on(const Tensor& weight, const Tensor& key) const {
    Tensor order = arange(columns_);
    for (int round = 0; round < rounds; ++round) order = swap_some(order, key, round);
    return reshape(gather(flip(reshape(weight, {rows_, columns_}), key), order, 1), weight.shape());
  }
  Tensor take_off(const Tensor& weight, const Tensor& key) const {
    Tensor order = arange(columns_);
    for (int round = rounds - 1; round >= 0; --round) order = swap_some(order, key, round);
    return reshape(flip(gather(reshape(weight, {rows_, columns_}), order, 1), key), weight.shape());
  }

 private:
  static constexpr int rounds = 4;

  /// A round of the swap-or-not shuffle, which is its own inverse: positions pair up, and a coin decides.
  Tensor swap_some(const Tensor& positions, const Tensor& key, int round) const {
    const std::int64_t first = start_ + rows_ + columns_ + round * (1 + columns_);
    const Tensor partners = (select(key, 0, first) - positions) % columns_;
    const Tensor coins = gather(key_slice(key, first + 1, columns_), maximum(positions, partners));
    return where(coins % 2 == 1, partners, positions);
  }
  Tensor flip(const Tensor& matrix, const Tensor& key) const {
    const Tensor all = signs(key_slice(key, start_, rows_ + columns_), matrix.dtype());
    return matrix * unsqueeze(slice(all, 0, 0, rows_), {1}) * slice(all, 0, rows_);
  }

  std::int64_t start_;
  std::int64_t rows_;
  std::int64_t columns_;
};

bool can_disguise(const ValueInfo& value) {
  const Tensor& constant = value.constant;
  return constant.defined() && !is_variable(constant) && is_floating(constant.dtype()) &&
         constant.count() > 1;
}

bool can_have_decoy(const Ir& ir, const Node& node) {
  return !op::is_control(node.op->id) && !node.op->has_effect && !node.outputs.empty() &&
         is_floating(ir.type(node.outputs[0]).dtype) && late_sizes(ir, node).empty();
}

/// Those with weights come first, because a disguised weight is the harder part to undo.
std::vector<const Node*> choose_nodes(const Ir& ir, double ratio, Generator& random) {
  std::multimap<double, const Node*> ranked;
  for_each_node(ir.main, [&](const Node& node) {
    if (!can_have_decoy(ir, node)) return;
    const bool has_weight =
        std::ranges::any_of(node.inputs, [&](ValueId input) { return can_disguise(ir.values[input]); });
    ranked.emplace(random.uniform({}).item<double>() + (has_weight ? 0 : 1), &node);
  });
  if (ranked.empty()) fail("the graph computes nothing in floating point, so it cannot be obfuscated");
  std::vector<const Node*> nodes;
  for (const auto& [rank, node] : ranked) nodes.push_back(node);
  nodes.resize(static_cast<std::size_t>(std::ceil(ratio * static_cast<double>(nodes.size()))));
  return nodes;
}

/// Records the graph again, with the chosen nodes in branches.
class Obfuscator : public Replay {
 public:
  Obfuscator(const Ir& source, const Obfuscation& obfuscation)
      : Replay(source), random_(~obfuscation.obf_random_seed) {
    std::int64_t length = 0;
    for (const Node* node : choose_nodes(source, obfuscation.obf_ratio, random_)) {
      branch_starts_[node] = std::exchange(length, length + entries_per_branch);
      for (const ValueId input : node->inputs) {
        if (!can_disguise(source.values[input]) || disguises_.contains(input)) continue;
        length +=
            disguises_.try_emplace(input, source.values[input].constant, length).first->second.entries();
      }
    }
    secret_ = derive_key(obfuscation.obf_random_seed, length);
  }

  Graph record() {
    Tracer tracer;
    Tensors inputs;
    for (std::size_t i = 0; i < ir().input_names.size(); ++i)
      inputs.push_back(tracer.input(ir().input_names[i], declarable(ir().type(ir().main.parameters[i]))));
    key_ = tracer.input(key_name, secret_.type());
    store_weights(tracer);
    const Tensors outputs = Replay::run(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) tracer.output(ir().output_names[i], outputs[i]);
    return GraphAccess::make(tracer.finish());
  }

  /// The two arms differ only in random signs, so nothing but the key tells the decoy from the original.
  void run(const Node& node) override {
    if (!branch_starts_.contains(&node)) return Replay::run(node);
    const std::int64_t start = branch_starts_.at(&node);
    const auto selector = [&](const Tensor& key) { return select(key, 0, start) % 2; };
    const std::size_t true_arm = eagerly([&] { return selector(secret_); }).item<std::size_t>();
    bind(node.outputs, branch(selector(key_), 2, [&](std::size_t arm) {
           const std::int64_t first = start + 1 + static_cast<std::int64_t>(arm) * signs_per_arm;
           const Tensor expected = eagerly([&] {
             return signs(arm == true_arm ? key_slice(secret_, first, signs_per_arm)
                                          : random_integers(random_, signs_per_arm),
                          DType::float32);
           });
           const Tensor agreement =
               mean(expected * signs(key_slice(key_, first, signs_per_arm), DType::float32));
           Replay::run(node);
           Tensors results = tensors(node.outputs);
           results[0] = results[0] * cast(agreement, results[0].dtype());
           return results;
         }));
  }

 private:
  static Tensor eagerly(const std::function<Tensor()>& compute) {
    const RecorderScope eager(nullptr);
    return compute().contiguous();
  }

  void store_weights(Tracer& tracer) {
    for (ValueId id = 0; id < ir().values.size(); ++id) {
      const ValueInfo& value = ir().values[id];
      if (!value.constant.defined()) continue;
      Tensor stored = value.constant;
      if (const auto disguise = disguises_.find(id); disguise != disguises_.end()) {
        stored = eagerly([&] { return disguise->second.put_on(value.constant, secret_); });
        bind(id, disguise->second.take_off(stored, key_));
      }
      if (value.name.empty()) continue;
      tracer.name(value.name, stored);
      tracer.ir().values[tracer.id_of(stored)].is_frozen = value.is_frozen;
    }
  }

  Generator random_;
  std::map<const Node*, std::int64_t> branch_starts_;
  std::map<ValueId, WeightDisguise> disguises_;
  Tensor secret_;  // the key's value, which must never reach a recorded operator
  Tensor key_;     // the input that stands for it
};

}  // namespace
}  // namespace detail

using namespace detail;

Graph obfuscate(const Graph& graph, const Obfuscation& obfuscation) {
  if (!(obfuscation.obf_ratio > 0 && obfuscation.obf_ratio <= 1))
    fail("obf_ratio must be in (0, 1], got {}", obfuscation.obf_ratio);
  if (is_obfuscated(graph)) fail("the graph is obfuscated already");
  const Ir source = as_stored(GraphAccess::ir(graph));
  return Obfuscator(source, obfuscation).record();
}

bool is_obfuscated(const Graph& graph) {
  const std::vector<Port> inputs = graph.inputs();
  return !inputs.empty() && inputs.back().name == key_name;
}

Graph unlock(const Graph& graph, std::int64_t obf_random_seed) {
  if (!is_obfuscated(graph)) fail("obf_random_seed is given, but the graph is not obfuscated");
  Ir ir = GraphAccess::ir(graph);
  ValueInfo& key = ir.values[ir.main.parameters.back()];
  const TensorType& type = key.type.tensor;
  if (type.dtype != DType::int32 || type.shape.size() != 1 || !type.shape.is_static())
    fail("the input '{}' must be an int32 vector of a fixed size, got {}", key_name, type);
  key.constant = derive_key(obf_random_seed, type.shape[0].value());
  key.name.clear();
  ir.named_values.erase(key_name);
  ir.main.parameters.pop_back();
  ir.input_names.pop_back();
  return GraphAccess::make(std::move(ir));
}

}  // namespace engine
