#include "runtime/pipeline.hpp"

#include "autodiff/expand.hpp"
#include "passes/passes.hpp"

namespace engine::detail {

Ir lower(const Ir& ir) { return run_passes(ir, {.optimize = false}); }

Ir as_stored(const Ir& ir) { return run_passes(ir, {.optimize = false, .freeze_parameters = true}); }

Ir optimized_parts(const Ir& decomposition, const CompileOptions& options) {
  Ir ir = lower(decomposition);
  if (options.optimize) simplify(ir, false);
  if (options.optimize && options.fuse) fuse(ir);
  return ir;
}

Ir run_passes(const Ir& source, const CompileOptions& options, const PassObserver& after_each) {
  Ir ir = remove_function_values(source);
  if (after_each) after_each("remove_function_values", ir);
  const auto run = [&](std::string_view name, void (*pass)(Ir&)) {
    pass(ir);
    if (after_each) after_each(name, ir);
  };
  if (has_transforms(ir)) {
    run("expand_transforms", expand_transforms);
    run("remove_regions", remove_regions);
  }
  if (options.freeze_parameters) run("freeze_variables", freeze_variables);
  if (options.optimize) run("simplify", [](Ir& graph) { simplify(graph, true); });
  if (options.optimize && options.fuse) run("fuse", fuse);
  return ir;
}

}  // namespace engine::detail
