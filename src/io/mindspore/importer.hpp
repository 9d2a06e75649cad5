#pragma once

#include <unordered_map>

#include "io/mindspore/call_graph.hpp"
#include "io/mindspore/carrier.hpp"
#include "io/mindspore/converter.hpp"
#include "io/mindspore/updates.hpp"
#include "trace/tracer.hpp"

namespace engine::detail::mindir {

/// Traces a MindIR model by running it: calls are inlined, and each operator's converter calls ours.
class Importer {
 public:
  explicit Importer(const std::filesystem::path& path) : model_(parse_model(path)) {}

  Graph run();

  /// Records a branch whose arms give `use(option)`.
  Item decide(const Choice& choice, const std::function<Item(const Item& option)>& use);

  Tracer& tracer() { return tracer_; }
  InPlaceUpdates& updates() { return updates_; }
  /// Sizes that a model has put into a tensor stay usable as sizes.
  void remember(const Tensor& tensor, const Shape& elements) { elements_[tracer_.id_of(tensor)] = elements; }
  /// A tuple of those sizes, or else the item.
  Item recall(const Item& item);

 private:
  using Frame = std::unordered_map<std::string_view, Item>;

  /// MindSpore writes a loop as functions that call one another last thing, starting from a header.
  struct Loop {
    const GraphProto* header;
    Functions members;
  };

  // importer.cpp
  Tensor declare_input(const InputProto& input);
  void declare_outputs(const Item& result, Tensors& outputs);
  Item lookup(Frame& frame, std::string_view name);
  Item run_body(const Closure& closure, const Loop* loop);
  Item run_node(const NodeProto& node, Frame& frame, const Loop* loop);

  // control.cpp. `loop` is null unless the call's result is that of a step of this loop.
  Item call(const Item& callee, const Items& arguments, const Loop* loop);
  Item run_loop(const Closure& entry, const Loop& loop);
  std::optional<Item> try_loop(const Closure& entry, const Loop& loop, Carrier& carrier);
  Item make_due_calls(const Item& item, const Loop* loop);

  ModelProto model_;
  Budget budget_;
  CallGraph call_graph_{model_, budget_};
  Tracer tracer_;
  InPlaceUpdates updates_;
  std::unordered_map<ValueId, Shape> elements_;
  Functions open_headers_;
  std::size_t depth_ = 0;
};

}  // namespace engine::detail::mindir
