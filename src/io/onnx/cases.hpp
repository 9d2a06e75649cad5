// Converters need ranks, and a few operators give a rank that only a run knows: an If whose arms differ, and
// a Squeeze without axes. The rest of the graph is then recorded once for each case, in the arms of a branch.
#pragma once

#include <functional>

#include "io/onnx/item.hpp"
#include "trace/recorder.hpp"

namespace engine::detail::onnx {

/// A size that is 0 or 1, or else a bool that depends on data.
using Condition = std::variant<Dim, Tensor>;

/// `fitting_branch` for items.
Items either(const Tensor& condition, const std::function<Items(bool)>& arm);

class Cases {
 public:
  /// It stops splitting after this many steps in all, since each split can double the work.
  Cases(Recorder& recorder, std::size_t max_steps) : recorder_(recorder), max_steps_(max_steps) {}

  /// Takes the steps from `first` to `end`, each of which converts a node, and returns `results()`. Where a
  /// step splits, it and the later ones are taken for each case, within `in_own_scope`.
  struct Walk {
    std::size_t end;
    std::function<void(std::size_t)> step;
    std::function<Items()> results;
    std::function<Items(const std::function<Items()>&)> in_own_scope;
  };
  Items run(const Walk& walk);

  /// How many walks are under way, one within a step of another.
  std::size_t depth() const { return starts_.size(); }
  std::size_t steps() const { return steps_; }
  bool is_split() const { return !decided_.empty(); }

  /// Its value in the case that is being recorded, if it has one.
  std::optional<bool> known(const Condition& condition) const;
  /// Abandons the step, to take it again with the condition known. Returns only if there are too many cases.
  void split_on(const Condition& condition) const;

 private:
  /// What existed when a step began.
  struct Start {
    std::size_t values;
    int symbols;
  };
  struct Split {
    Condition condition;
    std::size_t depth;
  };

  Items run_from(std::size_t first, const Walk& walk);
  Items run_each_case(const Condition& condition, std::size_t first, const Walk& walk);
  std::string key_of(const Condition& condition) const;

  Recorder& recorder_;
  std::size_t max_steps_;
  std::size_t steps_ = 0;
  std::vector<Start> starts_;  // by depth
  std::map<std::string, bool> decided_;
};

}  // namespace engine::detail::onnx
