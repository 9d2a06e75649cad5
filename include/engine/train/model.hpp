#pragma once

#include "engine/ops/precision.hpp"
#include "engine/train/callbacks.hpp"
#include "engine/train/checkpoint.hpp"
#include "engine/train/dataset.hpp"
#include "engine/train/metrics.hpp"
#include "engine/train/step.hpp"

namespace engine::detail {
class ModelStep;
}

namespace engine::train {

/// The options of Model.
struct ModelOptions {
  /// What `Model::eval` and validation report besides the loss.
  Metrics metrics{};
  /// The level of mixed precision for the network.
  Amp amp = Amp::O0;
  /// The dtype of mixed precision: float16 or bfloat16.
  DType amp_dtype = DType::float16;
  /// How the loss is scaled. Without one, Amp::O2 scales dynamically and the other levels do not scale.
  std::optional<LossScaleManager> loss_scale_manager{};
  /// Gradient accumulation and clipping.
  StepOptions step{};
};

/// The options of `Model::train`.
struct TrainOptions {
  /// Notified in this order, such as a LossMonitor and a ModelCheckpoint.
  std::vector<Held<Callback>> callbacks{};
  /// Data to evaluate after each epoch, which gives `RunContext::metrics`.
  std::optional<Dataset> validation{};
  /// Another thread prepares batches ahead, and the step callbacks are called once per epoch.
  bool dataset_sink_mode = false;
  /// In sink mode, a positive number makes an epoch that many steps, which continue through the data.
  std::int64_t sink_size = -1;
  /// How many epochs are done already.
  std::int64_t initial_epoch = 0;
};

/// How far training has come. The counters count what is finished.
struct Progress {
  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  std::int64_t steps_in_epoch = 0;
  std::int64_t steps_per_epoch = 0;
  std::int64_t data_epoch = 0;  ///< The epoch of the dataset from which the next batch is read.
  std::int64_t data_batch = 0;  ///< The next batch to read in `data_epoch`.
  double epoch_loss_sum = 0;    ///< The latest epoch's finite losses, each times its number of rows, summed.
  double epoch_loss_rows = 0;   ///< The number of rows in `epoch_loss_sum`.
};

/// Trains, evaluates and runs a network, compiled. With a loss function, the last column of the data is the
/// label; without one, the network takes all columns and returns the loss. If the network has a parallel
/// mode, all ranks must call `train`, `eval` and `save_checkpoint`, and get the same figures.
class Model {
 public:
  /// Joins a network, a loss and an optimizer. Without an optimizer the model can only evaluate and predict.
  /// See Held for who owns each.
  explicit Model(const Held<nn::Cell>& network, const Held<nn::Cell>& loss_fn = {},
                 const Held<optim::Optimizer>& optimizer = {}, ModelOptions options = {});

  /// Trains until epoch `epochs` ends. Counting starts from `initial_epoch`, or from where `resume` left it.
  /// The last step updates with whatever gradients have accumulated.
  void train(std::int64_t epochs, const Dataset& data, const TrainOptions& options = {});
  /// Evaluates in prediction mode. Returns each metric and, with a loss function, its mean as "loss".
  /// A model that trains without either gives the mean of what its network returns.
  std::map<std::string, double> eval(const Dataset& data);

  /// Runs the network in prediction mode, and returns its result or the first of them.
  template <class... Inputs>
  Tensor predict(const Inputs&... inputs) {
    return predict_from(Value::list(inputs...));
  }

  /// The epochs and steps that are done, as `train` and `resume` left them.
  const Progress& progress() const { return progress_; }
  /// The model's optimizer, for example to set its learning rate. Throws ValueError if there is none.
  optim::Optimizer& optimizer() const { return *optimizer_; }
  /// The network, within a wrapper that keeps its parameters' names.
  nn::Cell& network() const { return *network_; }
  /// The metrics that `eval` reports.
  const Metrics& metrics() const { return metrics_; }

  /// Saves the weights, the state of the optimizer, the loss scale and the callbacks, the process's random
  /// stream and the progress. Given the network's graph, the file is also a model that `load` opens.
  void save_checkpoint(const std::filesystem::path& path,
                       const std::optional<Graph>& graph = std::nullopt) const;
  /// Restores what `save_checkpoint` saved, so that `train` with the same data goes on as if it had never
  /// stopped. If a parameter is missing or mismatched, it changes nothing and throws ValueError with the
  /// report.
  LoadReport resume(const std::filesystem::path& path);

 private:
  friend class ModelCheckpoint;
  class Trainer;

  Tensor predict_from(const Values& inputs);
  nn::Cell& whole() const;
  Dataset like_training_data(const Dataset& data) const;

  Held<nn::Cell> network_;
  Held<nn::Cell> loss_fn_;
  Held<optim::Optimizer> optimizer_;
  Metrics metrics_;
  Held<nn::Cell> evaluated_;
  std::shared_ptr<detail::ModelStep> step_;
  CsvColumns csv_columns_;            // of the data that it last trained on
  std::vector<std::string> classes_;  // the same
  NamedTensors callback_state_;       // of the latest run, or for the next from a checkpoint
  Progress progress_;
  bool is_resumed_ = false;
};

}  // namespace engine::train
