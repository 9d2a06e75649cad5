#pragma once

#include <deque>
#include <filesystem>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>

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
  bool has_validation = false;  ///< Whether `metrics` will be filled.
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

  /// Before `begin`, a callback may make tensors that checkpoints are to hold, and give them names of its
  /// own. After `Model::resume` they get their saved values. Such a callback is notified before the others,
  /// but last at `end`.
  virtual std::map<std::string, Tensor> make_state(RunContext& /*run*/) { return {}; }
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

/// The options of EarlyStopping.
struct EarlyStoppingOptions {
  /// A metric of the validation data, or "loss". Without validation data "loss" is the epoch's training loss.
  std::string monitor = "loss";
  std::int64_t patience = 3;  ///< The run ends after this many epochs in a row without improvement.
  double min_delta = 0;       ///< An improvement must be larger than this.
  bool restore_best_weights = true;
  std::optional<bool> maximize{};  ///< Whether higher is better; by default the metric says.
};

/// Ends the run when a figure no longer improves. However the run ends, the network then gets back the
/// weights and moving statistics of its best epoch.
class EarlyStopping : public Callback {
 public:
  /// Throws ValueError for a patience below 1 or a negative `min_delta`.
  explicit EarlyStopping(EarlyStoppingOptions options = {});
  std::map<std::string, Tensor> make_state(RunContext& run) override;
  void begin(RunContext& run) override;
  void epoch_end(RunContext& run) override;
  void end(RunContext& run) override;

  /// The number of the latest run's best epoch, or 0 if it has had none.
  std::int64_t best_epoch() const;

 private:
  EarlyStoppingOptions options_;
  Tensor record_;
  std::map<std::string, Tensor> best_weights_;
};

/// The options of ReduceLROnPlateau.
struct PlateauOptions {
  std::string monitor = "loss";  ///< As in EarlyStoppingOptions.
  double factor = 0.1;           ///< Multiplies the learning rates.
  std::int64_t patience = 10;    ///< How many epochs in a row may pass without improvement.
  double threshold = 1e-4;       ///< An improvement must be larger than this share of the best figure.
  std::int64_t cooldown = 0;     ///< How many epochs after a change do not count.
  double min_lr = 0;
  std::optional<bool> maximize{};  ///< Whether higher is better; by default the metric says.
};

/// Lowers the learning rates when a figure no longer improves, as PyTorch's schedule of this name does. The
/// rates must be plain numbers.
class ReduceLROnPlateau : public Callback {
 public:
  /// Throws ValueError for a factor outside (0, 1), or a negative setting.
  explicit ReduceLROnPlateau(PlateauOptions options = {});
  std::map<std::string, Tensor> make_state(RunContext& run) override;
  void epoch_end(RunContext& run) override;

 private:
  PlateauOptions options_;
  Tensor record_;
};

/// The options of WeightAveraging.
struct AveragingOptions {
  /// The share of the average that each step keeps, such as 0.999. All steps count alike without it,
  /// and so do the first `1 / (1 - decay)` with it.
  std::optional<double> decay{};
  std::int64_t start_epoch = 1;  ///< The first epoch whose steps count.
};

/// Averages the network's weights and moving statistics after each step, and gives the network the averages
/// when the run ends. Validation sees the weights as they are trained.
class WeightAveraging : public Callback {
 public:
  /// Throws ValueError for a decay outside [0, 1).
  explicit WeightAveraging(const AveragingOptions& options = {});
  std::map<std::string, Tensor> make_state(RunContext& run) override;
  void step_end(RunContext& run) override;
  void end(RunContext& run) override;

 private:
  AveragingOptions options_;
  Tensor count_;
  std::map<std::string, Tensor> averages_;
};

}  // namespace engine::train
