#include "exercise.hpp"

#include <engine/engine.hpp>

#include "core/scope_exit.hpp"

using namespace engine;

namespace {

/// A valid model may ask for any amount of work.
constexpr std::int64_t most_bytes = 16 << 20;
constexpr double most_flops = 2e7;

Tensor made_up(const TensorType& type) {
  std::set<std::string> symbols;
  for (const Dim& dim : type.shape) dim.collect_symbols(symbols);
  Bindings sizes;
  for (const std::string& symbol : symbols) sizes[symbol] = 2;
  return ones(type.shape.has_rank() ? type.shape.substitute(sizes) : Shape{2}, type.dtype);
}

void run(const Graph& graph) {
  Tensors inputs;
  for (const Port& port : graph.inputs()) inputs.push_back(made_up(port.type));
  const CompiledGraph model = compile(graph, {.threads = 1});
  double flops = 0;
  for (const PlanStep& step : model.plan(inputs).steps) flops += step.flops;
  if (flops <= most_flops) model.run(inputs);
}

void read(const std::filesystem::path& file) {
  const std::string format = file.extension();
  if (format == ".csv") {
    load_csv(file).values.clone();
  } else if (format == ".idx") {
    load_idx(file).clone();
  } else if (format == ".jpg" || format == ".png") {
    vision::load_image(file);
  } else if (format == ".npy") {
    load_tensor(file).clone();
  } else if (is_model_file(file)) {
    run(load(file));
  } else {
    for (const auto& entry : load_tensors(file)) entry.second.clone();
  }
}

}  // namespace

bool exercise(const std::filesystem::path& file) {
  set_memory_limit(memory_in_use() + most_bytes);
  set_log_sink([](std::string_view) {});
  const detail::ScopeExit restore([] {
    set_memory_limit(std::nullopt);
    set_log_sink({});
  });
  const EagerScope one_thread({.threads = 1});
  const CancelScope deadline(std::chrono::seconds(1));
  try {
    read(file);
    return true;
  } catch (const Error&) {
    return false;
  }
}
