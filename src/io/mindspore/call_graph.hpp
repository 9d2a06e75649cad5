#pragma once

#include <set>

#include "io/mindspore/proto.hpp"

namespace engine::detail::mindir {

using Functions = std::set<const GraphProto*>;

/// Bounds the work that a small file can ask for, since every call is inlined.
class Budget {
 public:
  void spend(std::size_t steps) {
    if ((spent_ += steps) > limit) fail("importing takes more than {} steps, with every call inlined", limit);
  }
  /// For a walk over its parts, which is much quicker than a node.
  void spend_on(const Item& item) { spend(1 + (item.parts() != nullptr ? item.parts()->total() / 8 : 0)); }

 private:
  static constexpr std::size_t limit = 10'000'000;
  std::size_t spent_ = 0;
};

/// Which functions mention which, and what follows from that.
class CallGraph {
 public:
  CallGraph(const ModelProto& model, Budget& budget);

  /// The values of other functions that this one needs, itself or for those that it mentions.
  const std::set<std::string_view>& captures(const GraphProto& function) const {
    return facts_.at(&function).captures;
  }
  /// The node whose result the function returns as it is. It may be null.
  const NodeProto* tail(const GraphProto& function) const { return facts_.at(&function).tail; }
  /// The functions that can come to call `target` without passing through one of `barriers`.
  Functions leading_to(const GraphProto& target, const Functions& barriers) const;

 private:
  struct Facts {
    Functions mentioned_by;
    std::set<std::string_view> captures;
    const NodeProto* tail = nullptr;
  };

  void capture(std::string_view name, const GraphProto& user, const GraphProto& owner);

  std::map<const GraphProto*, Facts> facts_;
  Budget& budget_;
};

}  // namespace engine::detail::mindir
