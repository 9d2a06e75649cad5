#pragma once

#include <hwy/targets.h>

#include "support/testing.hpp"

/// Calls `check` once for each instruction set that this CPU has and the simd backend was built for.
template <class Check>
void for_each_target(const Check& check) {
  for (std::int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    INFO("at most ", std::string(hwy::TargetName(targets & -targets)));
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

/// How many steps of the plan start with this operator and run on the simd backend.
inline std::int64_t simd_steps(const CompiledGraph& model, const Tensors& inputs, std::string_view op) {
  return std::ranges::count_if(model.plan(inputs).steps,
                               [&](const PlanStep& step) { return step.backend == "simd" && step.op == op; });
}
