#include <unordered_set>

#include "core/fail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "nn/adapters.hpp"
#include "nn/cell_state.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail {

Tensor with_adapter(const Tensor& y, const Tensor& x, const Tensor& a, const Tensor& b, double scale) {
  return cast(linear(linear(cast(x, a.dtype()), a) * scale, b), y.dtype()) + y;
}

AdapterPlan::AdapterPlan(const nn::LoraOptions& options) : options_(options), unfound_(options.targets) {
  if (options.rank < 1 || !std::isfinite(options.alpha) || !(options.dropout >= 0 && options.dropout < 1))
    fail("LoRA needs a positive rank, a finite alpha and a dropout in [0, 1), got {}, {} and {}",
         options.rank, options.alpha, options.dropout);
}

bool AdapterPlan::takes(const std::string& path) {
  const auto names_it = [&](const std::string& target) {
    return path == target || path.ends_with('.' + target);
  };
  offered_.push_back(path);
  std::erase_if(unfound_, names_it);
  return options_.targets.empty() || std::ranges::any_of(options_.targets, names_it);
}

void AdapterPlan::require_all_found() const {
  if (offered_.empty()) fail<KeyError>("LoRA: the model has no dense layer to adapt");
  if (!unfound_.empty())
    fail<KeyError>("LoRA: no dense layer is named '{}'; the first are {}", unfound_[0],
                   join(std::span(offered_).first(std::min<std::size_t>(offered_.size(), 8))));
}

double AdapterPlan::scale() const {
  return options_.alpha != 0 ? options_.alpha / static_cast<double>(options_.rank) : 2;
}

std::pair<Tensor, Tensor> AdapterPlan::first_values(std::int64_t inputs, std::int64_t outputs) const {
  const RecorderScope eager(nullptr);
  return {(random_uniform({options_.rank, inputs}) * 2 - 1) / std::sqrt(inputs),
          zeros({outputs, options_.rank})};
}

}  // namespace detail

namespace nn {

using namespace detail;

std::vector<std::pair<std::string, Dense*>> dense_layers(Cell& network) {
  std::vector<std::pair<std::string, Dense*>> layers;
  std::unordered_set<const Cell*> seen;
  const std::function<void(Cell&, const std::string&)> visit = [&](Cell& cell, const std::string& path) {
    if (!seen.insert(&cell).second) return;
    if (auto* dense = dynamic_cast<Dense*>(&cell)) layers.emplace_back(path, dense);
    const std::string prefix = path.empty() ? path : path + '.';
    for (const auto& [name, child] : cell.children())
      visit(*child, state_of(cell).auto_prefix ? prefix + name : path);
  };
  visit(network, {});
  return layers;
}

Parameters add_lora(Cell& network, const LoraOptions& options) {
  AdapterPlan plan(options);
  auto layers = dense_layers(network);
  std::erase_if(layers, [&](const auto& layer) { return !plan.takes(layer.first); });
  plan.require_all_found();
  for (const auto& [path, dense] : layers) {
    if (dense->lora_A.defined()) fail("LoRA: '{}' has an adapter already; merge that first", path);
  }
  network.freeze();
  Parameters adapters;
  for (const auto& [path, dense] : layers) {
    const Shape shape = dense->weight_shape();
    const auto [a, b] = plan.first_values(shape[1].value(), shape[0].value());
    dense->set_adapter(a, b, plan.scale(), options.dropout);
    adapters.insert(adapters.end(), {dense->lora_A, dense->lora_B});
  }
  return adapters;
}

void merge_lora(Cell& network) {
  for (const auto& [path, dense] : dense_layers(network)) dense->merge_adapter();
}

}  // namespace nn
}  // namespace engine
