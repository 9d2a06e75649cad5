#include "options.hpp"

#include <engine/core/parallel.hpp>
#include <engine/graph/backend.hpp>

#include "platform/program.hpp"

namespace enginectl {
namespace {

engine::Device open_device(const std::string& name) {
  const bool has_cuda = std::ranges::count(engine::linked_backends(), "cuda", &engine::Backend::name) > 0;
  if (name.starts_with("cuda") && !has_cuda) {
    const auto path = engine::program::own_path().replace_filename("enginectl-cuda");
    if (path.is_absolute() && exists(path)) throw NeedsCudaProgram{path};
  }
  try {
    return name;
  } catch (const engine::ValueError& error) {
    throw UsageError(error.what());
  }
}

}  // namespace

std::vector<std::string> backend_names() {
  std::vector<std::string> backends;
  for (const engine::Backend& backend : engine::linked_backends()) {
    if (backend.prepare != nullptr) backends.push_back(backend.name);
  }
  backends.emplace_back("reference");
  return backends;
}

void add_threads_option(CLI::App& command, engine::CompileOptions& options) {
  command.add_option("--threads", options.threads, "Threads to use (default: every available CPU)")
      ->check(CLI::Range(1, engine::max_threads))
      ->option_text("N");
}

void add_device_options(CLI::App& command, engine::CompileOptions& options) {
  add_threads_option(command, options);
  command
      .add_option("--backend", options.backend, "Use only this backend, and reference kernels for the rest")
      ->transform(CLI::IsMember(backend_names(), CLI::ignore_case))
      ->type_name("NAME");
  command
      .add_option_function<std::string>(
          "--precision", [&](const std::string& name) { options.precision = engine::parse_dtype(name); },
          "bfloat16 lets products round their inputs to that, on a CPU on which it is faster")
      ->transform(CLI::IsMember({"float32", "bfloat16"}, CLI::ignore_case))
      ->type_name("");
  command.add_flag("--check-finite", options.check_finite,
                   "Stop at the first node that gives NaN or infinity, and name it");
  command
      .add_option_function<std::string>(
          "--device", [&](const std::string& name) { options.device = open_device(name); },
          "cpu (the default), cuda or cuda:N")
      ->transform([](const std::string& name) { return CLI::detail::to_lower(name); })
      ->type_name("NAME");
  command.add_flag("--tf32", options.allow_tf32,
                   "Let a GPU round the factors of float32 products to 10 bits");
}

void add_execution_options(CLI::App& command, engine::CompileOptions& options) {
  add_device_options(command, options);
  command.add_flag_callback(
      "--no-optimize", [&] { options.optimize = false; },
      "Run each node as it stands, without folding or fusion");
}

void add_run_options(CLI::App& command, TrainArguments& t) {
  const Options add{command};
  add.file("--validation", t.validation, "Data to evaluate after each epoch");
  add.number("--weight-decay", t.weight_decay, "Default: 0.01 for AdamW, otherwise 0", 0);
  add.number("--clip-norm", t.clip_norm, "Limit the global norm of the gradients",
             std::numeric_limits<double>::min());
  add.count("--accumulate", t.accumulate, "Update once in N steps, with their mean gradient");
  command.add_option("--seed", t.seed, "For shuffling and random operators (default: 0)")->type_name("N");
  command.add_flag("--no-shuffle", t.keeps_order, "Read the rows in order");
  add.file("--resume", t.resume, "Go on from a checkpoint");
  add.file("--checkpoint", t.checkpoint,
           "Save a checkpoint here after each epoch (Ctrl-C's default: <save>.checkpoint.safetensors)");
  add.number("--timeout", t.timeout,
             "Under mpirun, the seconds that a rank waits for the others (default: 600)",
             std::numeric_limits<double>::min());
  add.count("--checkpoint-steps", t.checkpoint_steps, "Also save it every N steps");
  add.file("--log", t.log, "Write each step's metrics as CSV");
  add.file("--plot", t.plot, "Draw the curves as SVG");
}

}  // namespace enginectl
