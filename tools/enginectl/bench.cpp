#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <engine/core/parallel.hpp>

#include "inputs.hpp"
#include "platform/program.hpp"

namespace enginectl {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

}  // namespace

int bench(const ModelArguments& arguments, double seconds, bool json) {
  using namespace engine;
  NamedTensors named = read_inputs(arguments);

  Clock::time_point start = Clock::now();
  std::optional<Graph> graph = load_model(arguments, named);
  const CompiledGraph model = compile(*graph, arguments.compile);
  double first_result_ms = milliseconds_since(start);
  const Tensors inputs =
      moved_to(arguments.compile.device,
               model.order_inputs(with_made_up_inputs(*graph, std::move(named), arguments.sizes)));
  graph.reset();

  start = Clock::now();
  Session session(model);
  Tensors outputs(model.outputs().size());
  session.run(inputs, outputs);
  first_result_ms += milliseconds_since(start);
  const double peak_rss_mb =
      static_cast<double>(program::peak_resident_bytes()) / (1 << 20);  // before the timings take up memory

  constexpr std::size_t min_runs = 3;
  constexpr std::size_t max_runs = 10'000'000;
  std::vector<double> times;
  for (const auto begin = Clock::now();
       times.size() < min_runs || (times.size() < max_runs && milliseconds_since(begin) < seconds * 1000);) {
    start = Clock::now();
    session.run(inputs, outputs);
    times.push_back(milliseconds_since(start));
  }
  std::ranges::sort(times);
  const double median_ms = times[times.size() / 2];
  const double p99_ms = times[times.size() * 99 / 100];
  const int threads = arguments.compile.threads > 0 ? arguments.compile.threads : available_threads();

  if (json) {
    fmt::print(
        R"({{"median_ms": {:.6g}, "p99_ms": {:.6g}, "first_result_ms": {:.6g}, "peak_rss_mb": {:.1f}, "runs": {}, "threads": {}}})"
        "\n",
        median_ms, p99_ms, first_result_ms, peak_rss_mb, times.size(), threads);
  } else {
    fmt::print(
        "median        {:.4g} ms  ({} runs, {} threads)\np99           {:.4g} ms\nfirst result  {:.4g} "
        "ms\npeak memory   {:.1f} MB\n",
        median_ms, times.size(), threads, p99_ms, first_result_ms, peak_rss_mb);
  }
  return 0;
}

}  // namespace enginectl
