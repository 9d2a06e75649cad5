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
  std::int64_t epochs = 0;  // the last one's number
  std::int64_t steps_per_epoch = 0;
  std::int64_t epoch = 0;
  std::int64_t step = 0;  // counted across epochs
  std::int64_t step_in_epoch = 0;
  /// Of the latest step: the mean of its loss, its number of rows, whether its update was skipped, and the
  /// loss scale.
  double loss = 0;
  std::int64_t rows = 0;
  bool overflow = false;
  double loss_scale = 1;
  /// The mean of the epoch's finite losses so far, those before a `resume` included.
  double epoch_loss = 0;
  /// From the latest end of an epoch, if there is validation data.
  std::map<std::string, double> metrics{};
  bool is_stop_requested = false;
  /// False on all but the first of the ranks that train together.
  bool is_first_rank = true;
};

/// The calls nest: begin, epoch begin, step begin, step end, epoch end, end.
class Callback : public Holdable {
 public:
  virtual ~Callback() = default;
  virtual void begin(RunContext& /*run*/) {}
  virtual void epoch_begin(RunContext& /*run*/) {}
  virtual void step_begin(RunContext& /*run*/) {}
  virtual void step_end(RunContext& /*run*/) {}
  virtual void epoch_end(RunContext& /*run*/) {}
  virtual void end(RunContext& /*run*/) {}
};

/// Writes a line with the loss every so many steps, and one with the metrics after each epoch.
class LossMonitor : public Callback {
 public:
  explicit LossMonitor(std::ostream& stream, std::int64_t per_print_times = 1);
  void begin(RunContext& run) override { last_step_ = run.step; }
  void step_end(RunContext& run) override;
  void epoch_end(RunContext& run) override;

 private:
  std::ostream& stream_;
  std::int64_t interval_;
  std::int64_t last_step_ = 0;
};

/// Each is also the files' extension. "ckpt" is MindSpore's.
enum class CheckpointFormat : std::uint8_t { safetensors, ckpt };

struct CheckpointConfig {
  std::string prefix = "CKP";
  std::int64_t save_checkpoint_steps = 1;
  std::int64_t keep_checkpoint_max = 5;
  CheckpointFormat format = CheckpointFormat::safetensors;
};

/// Saves `<prefix>-<epoch>_<step in epoch>.<format>` every so many steps and at the end. It removes the
/// oldest of its own files once a new one is whole, but keeps the last whose values are finite. Where another
/// run's files could be in the way, it adds "_1", "_2" and so on to the prefix.
class ModelCheckpoint : public Callback {
 public:
  explicit ModelCheckpoint(std::filesystem::path directory, CheckpointConfig config = {});
  void begin(RunContext& run) override;
  void step_end(RunContext& run) override;
  void end(RunContext& run) override;

  /// Empty before the first.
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
