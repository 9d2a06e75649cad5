#include "runtime/pipeline.hpp"

#include "autodiff/expand.hpp"
#include "ir/linked_passes.hpp"
#include "kernel/selection.hpp"
#include "passes/passes.hpp"
#include "runtime/bounded_sizes.hpp"

namespace engine::detail {

namespace {

/// Without `is_for_this_rank`, the result is still the graph that all ranks have.
Ir run_passes(const Ir& source, const CompileOptions& options, const PassObserver& after_each,
              bool is_for_this_rank, StateLayout* state = nullptr) {
  Ir ir = remove_function_values(source);
  if (after_each) after_each("remove_function_values", ir);
  const auto run = [&](std::string_view name, const auto& pass) {
    pass(ir);
    if (after_each) after_each(name, ir);
  };
  const DistributionPasses* distribution = is_for_this_rank ? linked_passes().distribution.load() : nullptr;
  const bool partitions = distribution != nullptr && distribution->is_sharded(ir);
  if (partitions) run("resolve_strategies", distribution->resolve_strategies);
  if (has_transforms(ir)) {
    if (options.optimize && !options.check_finite && !partitions)
      run("recognize_patterns", recognize_patterns);
    if (const auto expand = linked_passes().expand_transforms.load()) run("expand_transforms", expand);
    run("remove_regions", remove_regions);
  }
  if (partitions) {
    run("partition", distribution->partition);
  } else if (distribution != nullptr) {
    run("overlap_gradient_sums", distribution->overlap_gradient_sums);
    run("serve_variables", distribution->serve_variables);
  }
  if (state != nullptr && !options.state.empty())
    run("move_into_state", [&](Ir& graph) { *state = move_into_state(graph, options.state); });
  if (options.freeze_parameters) run("freeze_variables", freeze_variables);
  const bool prefers_bfloat16 =
      std::ranges::any_of(allowed_backends(options.backend), &Backend::prefers_bfloat16);
  if (is_for_this_rank && !source.has_mixed_precision) {
    run("widen_inner_values",
        [&](Ir& graph) { widen_inner_values(graph, !options.device.is_cpu(), prefers_bfloat16); });
  } else if (is_for_this_rank && options.optimize && options.device.is_cpu()) {
    run("round_in_float32", [&](Ir& graph) { round_in_float32(graph, prefers_bfloat16); });
  }
  if (options.check_finite) run("add_finite_checks", add_finite_checks);
  if (options.optimize) run("simplify", [](Ir& graph) { simplify(graph, true); });
  if (options.optimize && options.fuse && options.device.is_cpu()) {
    for (const Backend& backend : allowed_backends(options.backend)) {
      if (backend.fuse != nullptr && backend.open_device == nullptr) run(backend.name, backend.fuse);
    }
  } else if (options.optimize && options.fuse) {
    // First, so that a backward pass sees the weights that its forward pass expands.
    run("inline_routed_branches", inline_routed_branches);
    if (const Backend& owner = backend_of(options.device); owner.fuse != nullptr) run(owner.name, owner.fuse);
  }
  if (options.optimize) run("expand_remaining_weights", expand_remaining_weights);
  if (options.optimize && options.fuse) run("fuse", fuse);
  if (options.optimize) run("hoist_static_nodes", hoist_static_nodes);
  return ir;
}

}  // namespace

Ir lower(const Ir& ir) { return run_passes(ir, {.optimize = false}, {}, false); }

Ir as_stored(const Ir& ir) {
  Ir stored = run_passes(ir, {.optimize = false, .freeze_parameters = true}, {}, false);
  while (expand_gradients_by_parts(stored)) stored = lower(stored);  // a file cannot name them
  return stored;
}

Ir optimized_parts(const Ir& decomposition, const CompileOptions& options) {
  Ir ir = lower(decomposition);
  if (options.optimize) simplify(ir, false);
  if (options.optimize && options.fuse) fuse(ir);
  return ir;
}

Ir run_passes(const Ir& source, const CompileOptions& options, const PassObserver& after_each,
              StateLayout* state) {
  return run_passes(source, options, after_each, true, state);
}

}  // namespace engine::detail
