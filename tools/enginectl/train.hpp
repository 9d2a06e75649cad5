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

  std::string loss;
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

  std::filesystem::path resume;
  std::filesystem::path save;
  bool weights_only = false;
  std::filesystem::path checkpoint;
  std::int64_t checkpoint_steps = 0;
  std::filesystem::path log;
  std::filesystem::path plot;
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

/// Reads a file, and checks it against the model.
TrainingData read_training_data(const std::filesystem::path& path, const engine::Graph& graph,
                                const TrainArguments& arguments);

/// The model's first output for a batch. A model that takes one row is mapped over the batch.
engine::Tensor run_on_batch(engine::nn::Cell& model, const std::vector<Feed>& feeds,
                            const engine::Values& columns);

/// Shows progress on standard error and each epoch's result on standard output, and writes the log and the
/// plot.
std::shared_ptr<engine::train::Callback> make_reporter(const TrainArguments& arguments);

}  // namespace enginectl
