#pragma once

#include <map>

#include "dist/layout.hpp"
#include "ir/ir.hpp"

namespace engine::detail {

/// How the ranks share one call.
struct Division {
  Splitting splitting;
  Ints cuts;                // by label
  std::int64_t owner = -1;  // the only rank that computes

  /// Counting the inputs and then the outputs.
  Layout layout(std::size_t position) const;
  /// The dimensions along which an output must still be combined.
  Cut unfinished(std::size_t position) const;
};

/// Spreads the layouts that a graph asks for to all its values, forwards and backwards until nothing changes.
/// Any choice gives the right results, since the partitioner converts where two disagree; this one keeps that
/// cheap.
class Propagation {
 public:
  explicit Propagation(const Ir& ir);

  /// What nothing has decided is whole.
  Layout layout(ValueId value) const;
  Division division(const Node& node) const { return divide(calls_[call_of_.at(&node)]); }

 private:
  static constexpr Cut undecided = -1;

  /// A variable shares one with its reads, and a loop's state one through the loop.
  struct Slot {
    Layout layout;
    bool may_get_owner = true;
    std::int64_t destination = -1;  // a rank that it is sent to
  };

  /// A node, or a value that is handed on unchanged.
  struct Call {
    ValueIds values;  // the inputs, and then the outputs
    std::size_t inputs = 1;
    Splitting splitting;
    bool may_get_owner = true;
    double flops = 0;
  };

  Slot& slot(ValueId value) { return slots_[slot_of_[value]]; }
  const Slot& slot(ValueId value) const { return slots_[slot_of_[value]]; }

  void add_variables();
  void add(const Block& block);
  void add_control(const Node& node);
  void add_operator(const Node& node);
  void link(ValueId from, ValueId to, bool may_get_owner = true);

  Division divide(const Call& call) const;
  /// The cuts that follow if the value at `leader` has the first word. Some may stay undecided.
  Ints cuts_after(const Call& call, std::size_t leader) const;
  Ints cheapest_cuts(const Call& call) const;
  double cost(const Call& call, const Ints& cuts) const;
  std::int64_t owner_of(const Call& call) const;
  bool spread(const Call& call);

  const Ir& ir_;
  std::vector<Slot> slots_;
  std::vector<std::size_t> slot_of_;  // by value
  std::vector<bool> is_everywhere_;   // a constant or an input, of which any piece is at hand
  std::vector<Call> calls_;
  std::map<const Node*, std::size_t> call_of_;
};

}  // namespace engine::detail
