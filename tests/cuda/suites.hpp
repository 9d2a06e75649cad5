// For the suites that need a GPU or the emulator. programs_test.cpp starts them.
#pragma once

#include "support/testing.hpp"

inline Device gpu() { return "cuda"; }

inline Tensors on_gpu(Tensors tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.to(gpu());
  return tensors;
}

/// A line for each kernel that the plan leaves to the CPU.
inline std::string left_to_cpu(const PlanReport& plan) {
  std::string lines;
  for (const PlanStep& step : plan.steps) {
    if (!step.backend.empty() && step.backend != "cuda") lines += step.description + '\n';
  }
  return lines;
}

/// A line for each step at which the host waits for the GPU, to read a value or to make an eager call.
inline std::string waits_in(const PlanReport& plan) {
  std::string lines;
  for (const PlanStep& step : plan.steps) {
    if (step.op == "download" || contains(step.description, "eagerly")) lines += step.description + '\n';
  }
  return lines;
}

inline std::int64_t count_of(const PlanReport& plan, const std::string& op) {
  return std::ranges::count(plan.steps, op, &PlanStep::op);
}
