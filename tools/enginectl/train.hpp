#pragma once

#include "commands.hpp"

namespace enginectl {

struct TrainArguments {
  std::filesystem::path data;
  std::filesystem::path validation;
  std::string label;
  std::int64_t batch_size = 0;
  bool keeps_order = false;
  bool drops_last = false;
  std::uint64_t seed = 0;
  bool augments = false;
  std::vector<float> image_mean;
  std::vector<float> image_std;

  std::string loss;
  double label_smoothing = 0;
  std::vector<double> class_weights;
  std::optional<std::int64_t> ignore_label;
  std::optional<std::int64_t> class_axis;
  std::string optimizer;
  double learning_rate = 0;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::optional<double> clip_norm;
  std::int64_t accumulate = 1;
  bool skips_unused = false;
  std::vector<std::string> freeze;
  std::string amp = "O0";
  std::string amp_dtype;
  std::optional<double> loss_scale;
  std::int64_t epochs = 0;
  double timeout = 600;

  std::vector<std::string> metrics;
  std::string monitor;
  std::int64_t early_stop = 0;
  std::int64_t plateau = 0;
  std::optional<double> average;

  std::filesystem::path resume;
  std::filesystem::path save;
  bool weights_only = false;
  std::filesystem::path checkpoint;
  std::int64_t checkpoint_steps = 0;
  std::filesystem::path log;
  std::filesystem::path plot;

  bool has_classes() const { return loss == "cross_entropy" || loss == "nll"; }
};

int train(const ModelArguments& model, const TrainArguments& arguments);

/// How an array of the data reaches a model's input.
enum class Feed : std::uint8_t {
  batch,     // a batch of its rows at once
  constant,  // all of it, in each step
  row,       // one row at a time
  unit,      // one row at a time, as a batch of one
};

struct TrainingData {
  engine::train::Dataset batches;
  std::vector<Feed> feeds;  // one per input
  bool has_class_numbers = false;
};

/// Reads a file or a folder of images, and checks it against the model.
TrainingData read_training_data(const std::filesystem::path& path, const engine::Graph& graph,
                                const TrainArguments& arguments);

/// The model's first output for a batch. A model that takes one row is mapped over the batch.
engine::Tensor run_on_batch(engine::nn::Cell& model, const std::vector<Feed>& feeds,
                            const engine::Values& columns);

engine::Held<engine::optim::Optimizer> make_optimizer(const engine::Parameters& weights,
                                                      const TrainArguments& arguments);
engine::Held<engine::nn::Cell> make_loss(const TrainArguments& arguments);
engine::train::ModelOptions model_options(const TrainArguments& arguments);
/// Those that stop a run early, lower its rate or average its weights.
std::vector<engine::Held<engine::train::Callback>> make_monitors(const TrainArguments& arguments);

/// Shows progress on standard error and each epoch's result on standard output, and writes the log and the
/// plot.
std::shared_ptr<engine::train::Callback> make_reporter(const TrainArguments& arguments);

}  // namespace enginectl
