#include "passes/passes.hpp"

namespace engine::detail {

Ir run_passes(const Ir& source, bool optimize, const PassObserver& after_each) {
  Ir ir = remove_function_values(source);
  if (after_each) after_each("remove_function_values", ir);
  if (!optimize) return ir;
  for (const auto& [name, pass] : {std::pair{"simplify", &simplify}, std::pair{"fuse", &fuse}}) {
    pass(ir);
    if (after_each) after_each(name, ir);
  }
  return ir;
}

}  // namespace engine::detail
