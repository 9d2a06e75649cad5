#include "ops/fitting_branch.hpp"

#include "engine/core/error.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"

namespace engine::detail {
namespace {

bool is_misfit(const Error& error) {
  return dynamic_cast<const IndexError*>(&error) != nullptr ||
         (dynamic_cast<const ValueError*>(&error) != nullptr &&
          dynamic_cast<const FileError*>(&error) == nullptr);
}

}  // namespace

Tensors fitting_branch(const Tensor& condition, const BranchArms& arms) {
  Recorder& recorder = *Recorder::current();
  const ValueId selector = recorder.value_of(condition);
  std::vector<Block> blocks;
  std::exception_ptr failure;
  std::string message;
  bool fitting = false;
  for (const std::size_t arm : {0, 1}) {
    try {
      blocks.push_back(recorder.record_block(
          {}, [&](const Tensors&) { return in_scope_precision(arms(arm)).as<Tensors>(); }));
      fitting = arm == 1;
    } catch (const Error& error) {
      if (!is_misfit(error)) throw;
      if (failure) std::rethrow_exception(failure);
      failure = std::current_exception();
      message = error.what();
    }
  }
  if (!failure) return recorder.add_branch(selector, std::move(blocks));
  ensure(fitting ? condition : logical_not(condition), message);
  for (Node& node : blocks[0].nodes) {
    const OriginScope origin(node.origin);
    recorder.add_node(std::move(node), {});
  }
  return recorder.tensors(blocks[0].results);
}

}  // namespace engine::detail
