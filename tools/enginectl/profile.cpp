#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include <engine/core/parallel.hpp>
#include "inputs.hpp"
#include "overwrites.hpp"

namespace enginectl {
namespace {

using namespace engine;
using Run = std::vector<TimedStep>;

/// At least three runs, after one that warms up.
std::vector<Run> profile_runs(const CompiledGraph& model, const Tensors& inputs, double seconds) {
  constexpr std::size_t max_runs = 200;
  Session session(model);
  Tensors outputs(model.outputs().size());
  session.run(inputs, outputs);
  std::vector<Run> runs;
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (runs.size() < 3 || (runs.size() < max_runs && std::chrono::steady_clock::now() < end))
    runs.push_back(session.profile(inputs, outputs));
  return runs;
}

/// The last run with each step's median time. Chance may have led other runs through other steps.
Run typical(const std::vector<Run>& runs) {
  Run steps = runs.back();
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::vector<double> times;
    for (const Run& run : runs) {
      if (i < run.size() && run[i].step.description == steps[i].step.description)
        times.push_back(run[i].seconds);
    }
    std::ranges::sort(times);
    steps[i].seconds = times[times.size() / 2];
  }
  return steps;
}

bool is_integer_product(const TimedStep& timed) { return timed.step.op.starts_with("integer_"); }

/// What this machine reaches, per second, in a matrix product that fits its caches and a sum that does not.
struct Roofline {
  Roofline(const CompileOptions& options, bool has_integer_products) {
    const auto best_rate = [&](const Function& function, const Tensor& x, double PlanStep::*amount) {
      double best = 0;
      for (const Run& run :
           profile_runs(compile(trace(function, {{"x", x.type()}}), options), {x.to(options.device)}, 0.2))
        best = std::max(best, run[0].step.*amount / run[0].seconds);
      return best;
    };
    const std::int64_t cores = options.threads > 0 ? options.threads : available_threads();
    const std::int64_t side = options.device.is_cpu() ? 256 : 4096;
    const Tensor weight = ones({side, side});
    flops = best_rate([&](const Tensor& x) { return matmul(x, weight); },
                      ones({options.device.is_cpu() ? 384 * cores : side, side}), &PlanStep::flops);
    if (has_integer_products) {
      // Most levels of real activations are small too.
      const Quantization unit{Tensor::scalar(1.0F), Tensor::scalar(std::uint8_t{0})};
      const Tensor levels = ones({4 * side, side}, DType::int8);
      integer_ops = best_rate(
          [&](const Tensor& x) { return matmul(dequantize(x, unit), dequantize(levels, {unit.scale})); },
          ones({384 * cores, 4 * side}, DType::uint8), &PlanStep::flops);
    }
    bytes = best_rate([](const Tensor& x) { return x + 1; }, ones({1 << 25}), &PlanStep::bytes);
  }

  double flops = 0;
  double integer_ops = 0;
  double bytes = 0;
};

struct Row {
  void add(const TimedStep& timed, const Roofline& roof) {
    ++calls;
    seconds += timed.seconds;
    flops += timed.step.flops;
    bytes += timed.step.bytes;
    least_seconds += timed.step.flops / (is_integer_product(timed) ? roof.integer_ops : roof.flops);
  }

  int calls = 0;
  double least_seconds = 0;  // for its arithmetic
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

/// A row for each backend and `key(step)`, the slowest first.
void print_table(const Run& steps, const Roofline& roof, std::string_view title,
                 std::string (*key)(const PlanStep&)) {
  std::map<std::pair<std::string, std::string>, Row> by_key;
  Row total;
  for (const TimedStep& timed : steps) {
    by_key[{timed.step.backend, key(timed.step)}].add(timed, roof);
    total.add(timed, roof);
  }
  std::vector<std::pair<std::pair<std::string, std::string>, Row>> rows(by_key.begin(), by_key.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  rows.push_back({{"", "total"}, total});
  fmt::print("{:>9} {:>6} {:>5} {:>8} {:>7} {:>5}  {:<9} {}\n", "ms", "share", "calls", "GFLOP/s", "GB/s",
             "roof", "backend", title);
  for (const auto& [names, row] : rows) {
    const double seconds = std::max(row.seconds, 1e-9);
    fmt::print("{:9.4f} {:5.1f}% {:5} {:8.1f} {:7.1f} {:4.0f}%  {:<9} {}\n", row.seconds * 1e3,
               100 * seconds / std::max(total.seconds, 1e-9), row.calls, row.flops / seconds / 1e9,
               row.bytes / seconds / 1e9, 100 * std::max(row.least_seconds, row.bytes / roof.bytes) / seconds,
               names.first, printable(names.second));
  }
}

std::string trace_events(const Run& steps) {
  nlohmann::json events = nlohmann::json::array();
  for (const auto& [step, start, seconds] : steps) {
    events.push_back({{"name", step.op},
                      {"cat", step.backend},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", start * 1e6},
                      {"dur", seconds * 1e6},
                      {"args", {{"step", step.description}, {"flops", step.flops}, {"bytes", step.bytes}}}});
  }
  return nlohmann::json{{"traceEvents", events}}.dump(-1, ' ', false,
                                                      nlohmann::json::error_handler_t::replace);
}

}  // namespace

int profile(const ModelArguments& arguments, double seconds, const std::filesystem::path& trace_file) {
  claim_output("--trace", trace_file);
  const NamedTensors given = read_inputs(arguments);
  const Graph graph = load_model(arguments, given);
  const CompiledGraph model = compile(graph, arguments.compile);
  const std::vector<Run> runs =
      profile_runs(model,
                   moved_to(arguments.compile.device,
                            model.order_inputs(with_made_up_inputs(graph, given, arguments.sizes))),
                   seconds);
  if (!trace_file.empty()) save_text(trace_events(runs.back()), trace_file);

  const Run steps = typical(runs);
  const Roofline roof({.threads = arguments.compile.threads,
                       .device = arguments.compile.device,
                       .allow_tf32 = arguments.compile.allow_tf32,
                       .precision = arguments.compile.precision},
                      std::ranges::any_of(steps, is_integer_product));
  print_table(steps, roof, "node", [](const PlanStep& step) { return step.description; });
  fmt::print("\n");
  print_table(steps, roof, "operator", [](const PlanStep& step) { return step.op; });
  fmt::print(
      "\nMedians of {} runs. The roof is {:.0f} GFLOP/s{} or {:.1f} GB/s; caches and saved arithmetic can "
      "exceed it.\n",
      runs.size(), roof.flops / 1e9,
      roof.integer_ops > 0 ? fmt::format(", {:.0f} GOP/s in int8,", roof.integer_ops / 1e9) : "",
      roof.bytes / 1e9);
  return 0;
}

}  // namespace enginectl
