#include "io/onnx/cases.hpp"

#include "core/scope_exit.hpp"
#include "io/onnx/converter.hpp"
#include "ops/fitting_branch.hpp"

namespace engine::detail::onnx {
namespace {

constexpr std::size_t max_open_splits = 32;

}  // namespace

Items either(const Tensor& condition, const std::function<Items(bool)>& arm) {
  Crossing crossing;
  const Tensors flat =
      fitting_branch(condition, [&](std::size_t chosen) { return crossing.flatten(arm(chosen == 1)); });
  return crossing.restore(flat);
}

Items Cases::run(const Walk& walk) {
  starts_.emplace_back();
  const ScopeExit leave([this] { starts_.pop_back(); });
  return run_from(0, walk);
}

Items Cases::run_from(std::size_t first, const Walk& walk) {
  for (std::size_t i = first; i < walk.end; ++i) {
    starts_.back() = {recorder_.ir().values.size(), recorder_.ir().fresh_symbols};
    ++steps_;
    try {
      walk.step(i);
    } catch (const Split& split) {
      if (split.depth != depth()) throw;
      return run_each_case(split.condition, i, walk);
    }
  }
  return walk.results();
}

Items Cases::run_each_case(const Condition& condition, std::size_t first, const Walk& walk) {
  const std::string key = key_of(condition);
  const ScopeExit forget([&] { decided_.erase(key); });
  const Dim* size = std::get_if<Dim>(&condition);
  return either(cast(size != nullptr ? as_scalar(*size) : std::get<Tensor>(condition), DType::boolean),
                [&](bool truth) {
                  decided_[key] = truth;
                  return walk.in_own_scope([&] { return run_from(first, walk); });
                });
}

std::string Cases::key_of(const Condition& condition) const {
  const Dim* size = std::get_if<Dim>(&condition);
  return size != nullptr ? to_string(*size)
                         : fmt::format("%{}", recorder_.id_of(std::get<Tensor>(condition)));
}

std::optional<bool> Cases::known(const Condition& condition) const {
  const Dim* size = std::get_if<Dim>(&condition);
  if (size != nullptr && size->is_static()) return *size != 0;
  if (const auto found = decided_.find(key_of(condition)); found != decided_.end()) return found->second;
  const auto opposite = size != nullptr ? decided_.find(to_string(1 - *size)) : decided_.end();
  return opposite != decided_.end() ? std::optional(!opposite->second) : std::nullopt;
}

void Cases::split_on(const Condition& condition) const {
  if (steps_ > max_steps_ || decided_.size() == max_open_splits) return;
  // As far out as the condition can be computed, or else a subgraph's results would lose their ranks again.
  const auto has_it = [&](const Start& start) {
    const Dim* size = std::get_if<Dim>(&condition);
    return size != nullptr ? !has_symbol_after(*size, start.symbols)
                           : recorder_.id_of(std::get<Tensor>(condition)) < start.values;
  };
  const auto outermost = std::ranges::find_if(starts_.begin(), starts_.end() - 1, has_it);
  throw Split{condition, static_cast<std::size_t>(outermost - starts_.begin()) + 1};
}

}  // namespace engine::detail::onnx
