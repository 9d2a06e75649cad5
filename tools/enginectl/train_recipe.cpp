// The optimizer, the loss, the metrics and the callbacks that the command line asks for.
#include "train.hpp"

namespace enginectl {

using namespace engine;

Held<optim::Optimizer> make_optimizer(const Parameters& weights, const TrainArguments& a) {
  const double decay = a.weight_decay.value_or(a.optimizer == "adamw" ? 0.01 : 0);
  if (a.optimizer == "sgd")
    return optim::SGD(
        weights, a.learning_rate,
        {.momentum = a.momentum.value_or(0), .weight_decay = decay, .skip_unused = a.skips_unused});
  if (a.optimizer == "momentum")
    return optim::Momentum(weights, a.learning_rate, a.momentum.value_or(0.9),
                           {.weight_decay = decay, .skip_unused = a.skips_unused});
  if (a.optimizer == "adam")
    return optim::Adam(weights, a.learning_rate, {.weight_decay = decay, .skip_unused = a.skips_unused});
  if (a.optimizer == "rmsprop")
    return optim::RMSProp(
        weights, a.learning_rate,
        {.momentum = a.momentum.value_or(0), .weight_decay = decay, .skip_unused = a.skips_unused});
  if (a.optimizer == "adagrad")
    return optim::Adagrad(weights, a.learning_rate, {.weight_decay = decay, .skip_unused = a.skips_unused});
  return optim::AdamW(weights, a.learning_rate, {.weight_decay = decay, .skip_unused = a.skips_unused});
}

Held<nn::Cell> make_loss(const TrainArguments& a) {
  if (a.loss == "mse") return nn::MSELoss();
  if (a.loss == "l1") return nn::L1Loss();
  if (a.loss == "huber") return nn::HuberLoss();
  if (a.loss == "bce") return nn::BCEWithLogitsLoss();
  const nn::ClassLossOptions options{
      .weight = a.class_weights.empty() ? Tensor() : Tensor::from(a.class_weights, {a.class_weights.size()}),
      .ignore_index = a.ignore_label.value_or(nn::ignored_label),
      .label_smoothing = a.label_smoothing,
      .axis = a.class_axis.value_or(-1)};
  if (a.loss == "nll") return nn::NLLLoss(options);
  return nn::CrossEntropyLoss(options);
}

engine::train::ModelOptions model_options(const TrainArguments& arguments) {
  engine::train::ModelOptions options{
      .amp = static_cast<Amp>(arguments.amp.back() - '0'),
      .amp_dtype = arguments.amp_dtype == "bfloat16" ? DType::bfloat16 : DType::float16,
      .step = {.accumulation_steps = arguments.accumulate, .clip_norm = arguments.clip_norm}};
  if (arguments.loss_scale)
    options.loss_scale_manager = engine::train::DynamicLossScaleManager(*arguments.loss_scale);
  const engine::train::ScoreOptions scores{
      .multi_label = arguments.loss == "bce",
      .axis = arguments.class_axis.value_or(-1),
      .ignore_index = arguments.ignore_label.value_or(nn::ignored_label)};
  if (arguments.has_classes())
    options.metrics["accuracy"] = engine::train::Accuracy(1, {scores.axis, scores.ignore_index});
  if (arguments.loss == "bce") options.metrics["accuracy"] = engine::train::BinaryAccuracy();
  for (const std::string& name : arguments.metrics) {
    if (name == "precision") options.metrics[name] = engine::train::Precision(scores);
    if (name == "recall") options.metrics[name] = engine::train::Recall(scores);
    if (name == "f1") options.metrics[name] = engine::train::F1(scores);
    if (name == "auc") options.metrics[name] = engine::train::AUC(scores);
  }
  return options;
}

std::vector<Held<engine::train::Callback>> make_monitors(const TrainArguments& a) {
  const std::string monitor = a.monitor.empty() ? "loss" : a.monitor;
  std::vector<Held<engine::train::Callback>> all;
  if (a.plateau > 0)
    all.emplace_back(engine::train::ReduceLROnPlateau({.monitor = monitor, .patience = a.plateau - 1}));
  if (a.early_stop > 0)
    all.emplace_back(engine::train::EarlyStopping(
        {.monitor = monitor, .patience = a.early_stop, .restore_best_weights = !a.average}));
  if (a.average)
    all.emplace_back(engine::train::WeightAveraging({.decay = *a.average < 1 ? a.average : std::nullopt}));
  return all;
}

}  // namespace enginectl
