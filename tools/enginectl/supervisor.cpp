#include "supervisor.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>

#include "inputs.hpp"
#include "overwrites.hpp"
#include "platform/program.hpp"
#include "platform/system_file.hpp"

namespace enginectl {

using namespace engine;
using engine::train::RunContext;

namespace {

std::atomic<bool> is_interrupted = false;  // on Windows the handler runs on a thread of its own

/// A second signal ends the program at once.
void note_interrupt(int signal) {
  is_interrupted = true;
  std::signal(signal, SIG_DFL);
}

/// Saves checkpoints, and ends a run that is interrupted, has diverged or has trained nothing.
struct Supervisor : engine::train::Callback {
  Supervisor(const TrainArguments& given, const SaveCheckpoint& saving)
      : arguments(given), save(saving), path(checkpoint_path(given)) {}

  void begin(RunContext& run) override {
    finite_weights = run.model.network().trainable_params();
    std::erase_if(finite_weights, std::not_fn(is_all_finite));  // a bias may mask a class with -inf
    first_step = run.step;
    first_update = updates(run);
  }

  void step_end(RunContext& run) override {
    const bool skips_bad_steps = arguments.accumulate > 1 || run.overflow;
    if (!std::isfinite(run.loss) && !skips_bad_steps)
      throw RuntimeError(fmt::format(
          "the loss is {} at step {}; lower --lr, add --clip-norm, look for NaN in the data, or find the "
          "cause with --check-finite. The model was not saved",
          run.loss, run.step));
    const bool ends_epoch = run.step_in_epoch == run.steps_per_epoch;
    has_stopped = dist::all_reduce(Tensor::scalar(is_interrupted.load())).item<bool>() &&
                  !(ends_epoch && run.epoch == run.epochs);
    if (has_stopped) run.request_stop();
    is_due = run.is_stop_requested || (ends_epoch && !arguments.checkpoint.empty()) ||
             (arguments.checkpoint_steps > 0 && run.step % arguments.checkpoint_steps == 0);
    if (!ends_epoch) save_if_due(run);
  }

  /// An epoch's last row reaches the log only now, and a checkpoint must not be ahead of the log.
  void epoch_end(RunContext& run) override { save_if_due(run); }

  void end(RunContext& run) override {
    if (has_stopped || run.step == first_step) return;
    if (updates(run) == first_update)
      throw RuntimeError(
          "every update overflowed and was skipped, so the model was not saved; train for longer, start "
          "lower with --loss-scale, or look for NaN in the data");
    require_finite_weights(run);
  }

  void save_if_due(const RunContext& run) {
    if (!std::exchange(is_due, false)) return;
    require_finite_weights(run);
    save(path);
  }

  /// Finite gradients can still carry a weight out of its dtype's range.
  void require_finite_weights(const RunContext& run) const {
    const auto found = std::ranges::find_if_not(finite_weights, is_all_finite);
    if (found != finite_weights.end())
      throw RuntimeError(fmt::format("'{}' is not finite after step {}; lower --lr. The model was not saved",
                                     printable(found->name()), run.step));
  }

  static bool is_all_finite(const Parameter& weight) {
    return all(is_finite(dist::gather_parameter(weight))).item<bool>();
  }
  static std::int64_t updates(const RunContext& run) {
    return dist::gather_parameter(run.model.optimizer().global_step()).item<std::int64_t>();
  }

  const TrainArguments& arguments;
  const SaveCheckpoint& save;
  std::filesystem::path path;
  Parameters finite_weights;  // at the start
  std::int64_t first_step = 0;
  std::int64_t first_update = 0;
  bool is_due = false;       // a checkpoint
  bool has_stopped = false;  // for a signal
};

}  // namespace

bool is_checkpoint_name(const std::filesystem::path& path) {
  return has_extension(path, ".safetensors") || has_extension(path, ".ckpt");
}

void check_target(const char* option, const std::filesystem::path& path) {
  if (path.empty() || dist::rank() > 0) return;
  if (detail::is_special_file(path) && !is_directory(path)) return;  // a device, whose folder does not matter
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  std::error_code ignored;
  if (folder.has_relative_path()) create_directories(folder, ignored);
  if (!std::filesystem::is_directory(folder) || !detail::may_write(folder) ||
      std::filesystem::is_directory(path))
    throw FileError(fmt::format("{}: cannot write to {}", option, utf8_of(path)));
}

void prepare_run(const TrainArguments& arguments) {
  if (!arguments.checkpoint.empty() && !is_checkpoint_name(arguments.checkpoint))
    throw UsageError("--checkpoint must name a .safetensors or .ckpt file");
  check_target("--checkpoint", arguments.checkpoint);
  check_target("--log", arguments.log);
  check_target("--plot", arguments.plot);
  dist::set_timeout(std::chrono::duration<double>(arguments.timeout));
  for (const int signal : program::stop_signals()) std::signal(signal, note_interrupt);
}

void resume(engine::train::Model& model, const TrainArguments& arguments) {
  const engine::train::LoadReport report = model.resume(arguments.resume);
  if (!report.unused.empty()) note("{}: {}\n", utf8_of(arguments.resume), printable(to_string(report)));
  if (arguments.plateau == 0) model.optimizer().set_learning_rate(arguments.learning_rate);
  if (const auto* momentum = dynamic_cast<const optim::Momentum*>(&model.optimizer()))
    assign(momentum->momentum(), arguments.momentum.value_or(0.9));
  if (model.progress().epochs >= arguments.epochs)
    note("the checkpoint has finished {} epochs already; raise --epochs to train further\n",
         model.progress().epochs);
}

bool run_supervised(engine::train::Model& model, const engine::train::Dataset& data,
                    engine::train::TrainOptions options, const TrainArguments& arguments,
                    const SaveCheckpoint& save_checkpoint) {
  Supervisor supervisor(arguments, save_checkpoint);
  if (dist::rank() == 0) options.callbacks.emplace_back(make_reporter(arguments));
  options.callbacks.emplace_back(supervisor);
  model.train(arguments.epochs, data, options);
  if (supervisor.has_stopped)
    note("interrupted after step {}; go on with --resume {}\n", model.progress().steps,
         utf8_of(supervisor.path));
  return !supervisor.has_stopped;
}

int naming_rank(const std::function<int()>& command) {
  try {
    return command();
  } catch (Error& error) {
    if (dist::size() > 1) error.add_context(fmt::format("rank {}", dist::rank()));
    throw;
  }
}

}  // namespace enginectl
