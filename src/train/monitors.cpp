// The callbacks that steer a run, and keep state for its checkpoints.
#include <cmath>

#include "core/fail.hpp"
#include "core/variable.hpp"
#include "dist/residence.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/train/model.hpp"
#include "nn/cell_state.hpp"
#include "ops/families.hpp"

namespace engine::train {

using namespace detail;

namespace {

/// How a figure has gone so far, in the memory of a float64 tensor.
struct Record {
  static Tensor make() { return Tensor::from<double>({HUGE_VAL, 0, 0, 0}); }
  static Record& in(const Tensor& state) { return *static_cast<Record*>(state.data()); }

  double best;  // with the sign that makes lower better
  double best_epoch;
  double bad_epochs;
  double cooldown;
};

/// Throws unless the run has such a figure, and it is known which way is better.
bool is_maximized(const RunContext& run, const std::string& name, std::optional<bool> maximize) {
  if (name == "loss") return maximize.value_or(false);
  const Metrics& metrics = run.model.metrics();
  if (!metrics.contains(name)) fail<KeyError>("the model has no metric '{}' to monitor", name);
  if (!run.has_validation) fail("to monitor '{}', the run needs validation data", name);
  if (!maximize) maximize = metrics.at(name)->is_higher_better();
  if (!maximize) fail("it is not known whether a higher '{}' is better; set `maximize`", name);
  return *maximize;
}

/// Notes the figure of an epoch that is complete. NaN is never an improvement.
template <class Options>
Record& note_epoch(const Tensor& state, const RunContext& run, const Options& options, double absolute,
                   double relative) {
  Record& record = Record::in(state);
  const double figure =
      run.metrics.contains(options.monitor) ? run.metrics.at(options.monitor) : run.epoch_loss;
  const double cost = is_maximized(run, options.monitor, options.maximize) ? -figure : figure;
  ++record.bad_epochs;
  if (cost < (record.best_epoch == 0 ? HUGE_VAL : record.best - absolute - relative * std::abs(record.best)))
    record = {cost, static_cast<double>(run.epoch), 0, record.cooldown};
  return record;
}

bool is_complete(const RunContext& run) { return run.model.progress().epochs == run.epoch; }

/// Those that training may change.
Parameters changing_parameters(const RunContext& run) {
  Parameters all = run.model.network().get_parameters();
  std::erase_if(all, is_frozen);
  return all;
}

NamedTensors with_prefix(const std::string& prefix, const NamedTensors& tensors) {
  NamedTensors named;
  for (const auto& [name, tensor] : tensors) named.emplace(prefix + name, tensor);
  return named;
}

/// Calls `visit(parameter, its copy)`. The parameters are found by name, since some may be frozen meanwhile.
template <class Visit>
void for_each_copy(const RunContext& run, const NamedTensors& copies, const Visit& visit) {
  for (const Parameter& each : run.model.network().get_parameters()) {
    if (const auto found = copies.find(each.name()); found != copies.end()) visit(each, found->second);
  }
}

Tensor whole_value(const Parameter& parameter) {
  return is_in_pieces(parameter) ? dist::gather_parameter(parameter) : Tensor(parameter);
}

}  // namespace

EarlyStopping::EarlyStopping(EarlyStoppingOptions options)
    : options_(std::move(options)), record_(Record::make()) {
  if (options_.patience < 1 || !(options_.min_delta >= 0))
    fail("EarlyStopping: patience must be at least 1 and min_delta not negative, got {} and {}",
         options_.patience, options_.min_delta);
}

NamedTensors EarlyStopping::make_state(RunContext& run) {
  is_maximized(run, options_.monitor, options_.maximize);
  best_weights_.clear();
  for (const Parameter& each : options_.restore_best_weights ? changing_parameters(run) : Parameters())
    best_weights_.emplace(each.name(), whole_value(each).clone());
  NamedTensors state = with_prefix("early_stopping.best.", best_weights_);
  state["early_stopping.record"] = record_ = Record::make();
  return state;
}

void EarlyStopping::begin(RunContext& run) {
  if (Record::in(record_).bad_epochs >= static_cast<double>(options_.patience)) run.request_stop();
}

void EarlyStopping::epoch_end(RunContext& run) {
  if (!is_complete(run)) return;
  if (note_epoch(record_, run, options_, options_.min_delta, 0).bad_epochs == 0)
    for_each_copy(run, best_weights_,
                  [](const Parameter& now, const Tensor& best) { best.copy_from(whole_value(now)); });
  begin(run);
}

void EarlyStopping::end(RunContext& run) {
  if (best_epoch() > 0) for_each_copy(run, best_weights_, assign);
}

std::int64_t EarlyStopping::best_epoch() const {
  return convert<std::int64_t>(Record::in(record_).best_epoch);
}

ReduceLROnPlateau::ReduceLROnPlateau(PlateauOptions options) : options_(std::move(options)) {
  if (!(options_.factor > 0 && options_.factor < 1))
    fail("ReduceLROnPlateau: the factor must be in (0, 1), got {}", options_.factor);
  if (options_.patience < 0 || options_.cooldown < 0 || !(options_.threshold >= 0 && options_.min_lr >= 0))
    fail("ReduceLROnPlateau: patience, cooldown, threshold and min_lr cannot be negative");
}

NamedTensors ReduceLROnPlateau::make_state(RunContext& run) {
  is_maximized(run, options_.monitor, options_.maximize);
  // A schedule is refused now, and not after many epochs.
  const optim::Optimizer& optimizer = run.model.optimizer();
  for (std::size_t group = 0; group < optimizer.groups(); ++group)
    optimizer.set_learning_rate(optimizer.learning_rate(group), group);
  return {{"plateau.record", record_ = Record::make()}};
}

void ReduceLROnPlateau::epoch_end(RunContext& run) {
  if (!is_complete(run)) return;
  Record& record = note_epoch(record_, run, options_, 0, options_.threshold);
  if (record.cooldown > 0) record = {record.best, record.best_epoch, 0, record.cooldown - 1};
  if (record.bad_epochs <= static_cast<double>(options_.patience)) return;
  record = {record.best, record.best_epoch, 0, static_cast<double>(options_.cooldown)};
  const optim::Optimizer& optimizer = run.model.optimizer();
  for (std::size_t group = 0; group < optimizer.groups(); ++group) {
    const double rate = optimizer.learning_rate(group);
    optimizer.set_learning_rate(std::min(rate, std::max(rate * options_.factor, options_.min_lr)), group);
  }
}

WeightAveraging::WeightAveraging(const AveragingOptions& options) : options_(options) {
  if (options.decay && !(*options.decay >= 0 && *options.decay < 1))
    fail("WeightAveraging: the decay must be in [0, 1), got {}", *options.decay);
}

NamedTensors WeightAveraging::make_state(RunContext& run) {
  averages_.clear();
  for (const Parameter& each : changing_parameters(run)) {
    if (is_floating(each.dtype())) averages_.emplace(each.name(), widened(whole_value(each)).clone());
  }
  NamedTensors state = with_prefix("averaging.mean.", averages_);
  state["averaging.count"] = count_ = Tensor::scalar(0.0);
  return state;
}

void WeightAveraging::step_end(RunContext& run) {
  if (run.epoch < options_.start_epoch) return;
  const double count = ++*static_cast<double*>(count_.data());
  // The first steps count alike in any case, so the average does not cling to the first of them.
  const double share = std::max(1 / count, 1 - options_.decay.value_or(1));
  for_each_copy(run, averages_, [&](const Parameter& parameter, const Tensor& average) {
    const Tensor now = widened(whole_value(parameter));
    // A mask's infinities stay as they are.
    average.copy_from(count == 1 ? now : where(now == average, average, average + (now - average) * share));
  });
}

void WeightAveraging::end(RunContext& run) {
  if (count_.item<double>() > 0) for_each_copy(run, averages_, assign);
}

}  // namespace engine::train
