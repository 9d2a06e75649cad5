#pragma once

#include <deque>
#include <filesystem>
#include <iosfwd>
#include <map>
#include <optional>

#include "engine/core/tensor.hpp"
#include "engine/nn/held.hpp"

namespace engine::train {

class Model;

/// What a callback sees of a run. Counters start at 1.
struct RunContext {
  /// Ends the run after the current step, on all ranks.
  void request_stop() { is_stop_requested = true; }

  Model& model;
  std::int64_t epochs = 0;  ///< The number of the run's last epoch.
  std::int64_t steps_per_epoch = 0;
  std::int64_t epoch = 0;
  std::int64_t step = 0;  ///< Counted across epochs.
  std::int64_t step_in_epoch = 0;
  double loss = 0;        ///< The mean loss of the latest step.
  std::int64_t rows = 0;  ///< The number of rows in the latest step.
  bool overflow = false;  ///< Whether the latest step's update was skipped.
  double loss_scale = 1;  ///< The loss scale of the latest step.
  /// The mean of the epoch's finite losses so far, those before a `resume` included.
  double epoch_loss = 0;
  /// The results on the validation data, if there is any, from the latest end of an epoch.
  std::map<std::string, double> metrics{};
  bool is_stop_requested = false;
  /// False on all but the first of the ranks that train together.
  bool is_first_rank = true;
};

/// The base of what `Model::train` notifies as it goes. Each event does nothing unless it is overridden.
class Callback : public Holdable {
 public:
  virtual ~Callback() = default;
  virtual void begin(RunContext& /*run*/) {}        ///< Before the first epoch.
  virtual void epoch_begin(RunContext& /*run*/) {}  ///< Before each epoch.
  virtual void step_begin(RunContext& /*run*/) {}   ///< Before each step; in sink mode, once per epoch.
  virtual void step_end(RunContext& /*run*/) {}     ///< After each step; in sink mode, once per epoch.
  virtual void epoch_end(RunContext& /*run*/) {}    ///< After each epoch and its validation.
  virtual void end(RunContext& /*run*/) {}          ///< After the last epoch, or a requested stop.
};

/// Writes a line with the loss every so many steps, and one with the metrics after each epoch.
class LossMonitor : public Callback {
 public:
  /// Writes the loss to `stream`, which must outlive the monitor, once in `per_print_times` steps.
  explicit LossMonitor(std::ostream& stream, std::int64_t per_print_times = 1);
  void begin(RunContext& run) override { last_step_ = run.step; }
  void step_end(RunContext& run) override;
  void epoch_end(RunContext& run) override;

 private:
  std::ostream& stream_;
  std::int64_t interval_;
  std::int64_t last_step_ = 0;
};

/// The format of ModelCheckpoint's files, and their extension. `ckpt` is MindSpore's.
enum class CheckpointFormat : std::uint8_t { safetensors, ckpt };

/// The options of ModelCheckpoint.
struct CheckpointConfig {
  std::string prefix = "CKP";              ///< The start of each file's name.
  std::int64_t save_checkpoint_steps = 1;  ///< The number of steps between two saves.
  std::int64_t keep_checkpoint_max = 5;    ///< How many of the newest files are kept.
  CheckpointFormat format = CheckpointFormat::safetensors;
};

/// Saves a checkpoint every so many steps and at the end, for `Model::resume`. The files are named
/// `<prefix>-<epoch>_<step in epoch>.<format>`. It removes the oldest of its own files once a new one is
/// whole, but keeps the last whose values are finite. Where another run's files could be in the way, it adds
/// "_1", "_2" and so on to the prefix.
class ModelCheckpoint : public Callback {
 public:
  /// Saves into `directory`. Throws ValueError for an empty prefix, one with a slash, or a count below 1.
  explicit ModelCheckpoint(std::filesystem::path directory, CheckpointConfig config = {});
  void begin(RunContext& run) override;
  void step_end(RunContext& run) override;
  void end(RunContext& run) override;

  /// The path of the newest checkpoint; empty before the first.
  std::filesystem::path latest() const { return latest_; }

 private:
  struct File {
    std::filesystem::path path;
    double non_finite_values;
  };

  std::string prefix(std::int64_t number) const;
  std::int64_t free_prefix_number(const RunContext& run) const;
  std::filesystem::path choose_path(const RunContext& run);
  void save(const RunContext& run);
  void remove_old_files(const RunContext& run);

  std::filesystem::path directory_;
  CheckpointConfig config_;
  std::optional<std::int64_t> prefix_number_;  // chosen when the run first saves
  std::deque<File> files_;                     // this run's, the oldest first
  std::filesystem::path latest_;
  std::int64_t last_step_ = 0;
  std::int64_t last_update_ = 0;  // the optimizer's count at the latest save
};

}  // namespace engine::train
