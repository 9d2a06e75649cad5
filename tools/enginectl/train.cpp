#include "train.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "inputs.hpp"
#include "supervisor.hpp"

namespace enginectl {

using namespace engine;

namespace {

/// With the graph, if the format has room for one.
void save_run(const engine::train::Model& model, const nn::GraphCell& cell,
              const std::filesystem::path& path) {
  model.save_checkpoint(path, has_extension(path, ".ckpt") ? std::nullopt : std::optional(cell.graph()));
}

void check_usage(const TrainArguments& arguments) {
  if (!is_checkpoint_name(arguments.save) && !has_extension(arguments.save, ".json") &&
      !has_extension(arguments.save, ".onnx") && !has_extension(arguments.save, ".mindir"))
    throw UsageError("--save must name a .safetensors, .json, .onnx, .mindir or .ckpt file");
  if (arguments.momentum && arguments.optimizer.starts_with("ada"))
    throw UsageError("--momentum is for the optimizers sgd, momentum and rmsprop");
  if (!arguments.has_classes() && (arguments.label_smoothing > 0 || !arguments.class_weights.empty() ||
                                   arguments.ignore_label || arguments.class_axis))
    throw UsageError(
        "--label-smoothing, --class-weights, --ignore-label and --class-axis are for cross_entropy and nll");
  if (!arguments.metrics.empty() &&
      (arguments.validation.empty() || (!arguments.has_classes() && arguments.loss != "bce")))
    throw UsageError("--metric needs --validation, and the loss cross_entropy, nll or bce");
  if (!arguments.monitor.empty() && arguments.early_stop == 0 && arguments.plateau == 0)
    throw UsageError("--monitor is for --early-stop and --plateau");
  if (!is_directory(arguments.data) &&
      (arguments.augments || !arguments.image_mean.empty() || !arguments.image_std.empty()))
    throw UsageError("--augment, --image-mean and --image-std are for a folder of images");
  if (!arguments.amp_dtype.empty() && arguments.amp == "O0")
    throw UsageError("--amp-dtype needs --amp O1, O2 or O3");
  check_target("--save", arguments.save);
}

void freeze(const nn::Cell& cell, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    for (const Parameter& weight : matching_weights(cell, pattern, "--freeze")) weight.set_frozen(true);
  }
}

/// The weights that serve only later outputs get no gradient, and would just decay.
void freeze_other_heads(nn::Cell& network, const TrainingData& data) {
  if (data.batches.size() == 0) return;
  Tensors inputs = data.batches.epoch()[0];
  inputs.pop_back();
  for (const Parameter& weight : engine::train::unused_params(network.set_train(), inputs))
    weight.set_requires_grad(false);
}

/// The floating weights that will not change, whether or not the cell has them as parameters.
std::vector<std::string> frozen_weights(const Graph& graph, const nn::Cell& cell) {
  NamedTensors weights = graph.weights();
  for (const Parameter& weight : cell.trainable_params()) weights.erase(weight.name());
  std::vector<std::string> names;
  for (const bool lists_scalars : {false, true}) {  // last, since exporters make many of little interest
    for (const auto& [name, weight] : weights) {
      if (is_floating(weight.dtype()) && (weight.count() == 1) == lists_scalars)
        names.push_back(printable(name));
    }
  }
  return names;
}

/// The model, without a last activation that the loss would apply again.
Held<nn::Cell> as_loss_takes_it(nn::Cell& model, const TrainArguments& arguments) {
  if (arguments.has_classes())
    return nn::Logits(model, nn::LogitKind::classes, arguments.class_axis.value_or(-1));
  if (arguments.loss == "bce") return nn::Logits(model, nn::LogitKind::binary);
  return model;
}

struct OnBatches : nn::CellOf<OnBatches> {
  OnBatches(const Held<Cell>& cell, std::vector<Feed> how)
      : CellOf({.auto_prefix = false}), model(child("model", cell)), feeds(std::move(how)) {}
  Tensor construct(const Values& columns) const { return run_on_batch(model, feeds, columns); }

  Cell& model;
  std::vector<Feed> feeds;
};

/// Ranks take their own rows, unless the model is sharded or has a fixed batch size. Then they share the
/// operators.
bool splits_rows(const Graph& graph, const ModelArguments& source, const TrainingData& data) {
  const std::vector<Port> inputs = graph.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i].type.shape;
    if (data.feeds[i] == Feed::batch && shape.has_rank() && shape[0].is_static()) return false;
  }
  return source.shards.empty() && !summarize(graph).operators.contains("shard");
}

int train_on_this_rank(const ModelArguments& source, const TrainArguments& arguments) {
  check_usage(arguments);
  prepare_run(arguments);
  const CompileOptions& execution = source.compile;
  const EagerScope eager(execution_options(execution));
  const Graph stored = load(source.model, {.dump_folder = source.dump_folder});
  const Graph graph = runnable(stored, source);
  if (graph.outputs().empty()) throw ValueError("the model has no output");
  nn::GraphCell cell(stored, {}, source.obf_random_seed);
  cell.to(execution.device);
  freeze(cell, arguments.freeze);
  shard_weights(cell, source.shards);

  const TrainingData data = read_training_data(arguments.data, graph, arguments);
  const bool is_data_parallel = splits_rows(graph, source, data);
  const auto own_rows = [&](const engine::train::Dataset& all) {
    return is_data_parallel ? all.shard(dist::size(), dist::rank()) : all;
  };
  engine::train::TrainOptions options{.callbacks = make_monitors(arguments)};
  if (!arguments.validation.empty()) {
    const TrainingData validation = read_training_data(arguments.validation, graph, arguments);
    if (validation.feeds != data.feeds || validation.has_class_numbers != data.has_class_numbers)
      throw ValueError("the validation data must have the form of the training data");
    options.validation = own_rows(validation.batches);
  }

  OnBatches network(as_loss_takes_it(cell, arguments), data.feeds);
  if (graph.outputs().size() > 1) freeze_other_heads(network, data);
  if (const std::vector<std::string> frozen = frozen_weights(stored, cell); !frozen.empty())
    note("frozen: {}\n", fmt::join(frozen, ", "));
  if (cell.trainable_params().empty())
    throw ValueError("the model has no weight to train: all are frozen, or serve only its later outputs");
  network.set_jit_config(
      execution_options(execution, nn::JitConfig{execution.optimize ? nn::JitLevel::O2 : nn::JitLevel::O0}));
  if (dist::size() > 1) {
    network.set_parallel(
        is_data_parallel ? dist::ParallelOptions{.mode = dist::Mode::data_parallel, .gradients_mean = true}
                         : dist::ParallelOptions{.mode = dist::Mode::auto_parallel, .full_batch = true});
  }
  engine::train::Model model(network, make_loss(arguments),
                             make_optimizer(cell.trainable_params(), arguments), model_options(arguments));
  seed_random(arguments.seed ^ (static_cast<std::uint64_t>(dist::rank()) << 32U));
  if (!arguments.resume.empty()) resume(model, arguments);
  if (!data.batches.classes().empty())
    note("classes: {}\n", printable(fmt::to_string(fmt::join(data.batches.classes(), ", "))));
  note("training {} of {} weights on {} rows{}\n", cell.trainable_params().size(),
       cell.get_parameters().size(), data.batches.rows(),
       dist::size() > 1 ? fmt::format(", with {} ranks", dist::size()) : "");

  const auto save_checkpoint = [&](const std::filesystem::path& path) { save_run(model, cell, path); };
  if (!run_supervised(model,
                      own_rows(arguments.keeps_order ? data.batches : data.batches.shuffle(arguments.seed)),
                      options, arguments, save_checkpoint))
    return 1;
  if (model.progress().epochs < arguments.epochs)
    note("stopped early, after epoch {}\n", model.progress().epochs);
  if (!arguments.weights_only && is_checkpoint_name(arguments.save)) {
    save_run(model, cell, arguments.save);
  } else if (const Graph trained = cell.graph(); dist::rank() == 0) {
    has_extension(arguments.save, ".ckpt") ? save_tensors(trained.weights(), arguments.save)
                                           : save(trained, arguments.save);
  }
  if (dist::rank() == 0) fmt::print("saved {}\n", utf8_of(arguments.save));
  return 0;
}

}  // namespace

int train(const ModelArguments& source, const TrainArguments& arguments) {
  return naming_rank([&] { return train_on_this_rank(source, arguments); });
}

}  // namespace enginectl
