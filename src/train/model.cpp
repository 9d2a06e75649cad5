#include "engine/train/model.hpp"

#include <cmath>

#include "core/integers.hpp"
#include "core/random.hpp"
#include "dist/agreement.hpp"
#include "dist/annotations.hpp"
#include "dist/residence.hpp"
#include "engine/nn/containers.hpp"
#include "io/bytes.hpp"
#include "nn/cell_state.hpp"
#include "nn/logits.hpp"
#include "train/checkpoint_file.hpp"
#include "train/model_step.hpp"

namespace engine::train {

using namespace detail;

namespace {

void require_batches(const Dataset& data) {
  if (data.size() == 0) fail("the dataset has no batches: it has {} rows", data.rows());
}

/// The network's outputs. If those are probabilities, then also their logits as classes and as binary scores.
struct Evaluated : nn::CellOf<Evaluated> {
  Evaluated(const Held<Cell>& evaluated, const LossTraits& loss)
      : CellOf({.auto_prefix = false}), network(child("network", evaluated)) {
    if (loss.logits == nn::LogitKind::classes) class_axis = loss.class_axis;
    inherit_jit_config(*this, network);
    set_compiled();
  }

  Values construct(const Values& inputs) const {
    const Prediction prediction(network, inputs);
    if (!prediction.has_probabilities()) return Values(1, prediction.outputs());
    return Value::list(prediction.outputs(), prediction.logits(nn::LogitKind::classes, class_axis),
                       prediction.logits(nn::LogitKind::binary));
  }

  Cell& network;
  std::optional<std::int64_t> class_axis;
};

const std::string callback_prefix = "callback.";
/// The number of epochs whose end the callbacks' state has seen.
const std::string ended_epochs_key = callback_prefix + "epochs";

}  // namespace

/// One call of `train`.
class Model::Trainer {
 public:
  Trainer(Model& model, std::int64_t epochs, const Dataset& data, const TrainOptions& options)
      : model_(model),
        progress_(model.progress_),
        options_(options),
        ranks_(*model.network_),
        batches_(data.size()),
        run_{model, epochs, progress_.steps_per_epoch, progress_.epochs, progress_.steps},
        feed_(options.dataset_sink_mode ? data.prefetch(std::max(data.prefetch_threads(), 1)) : data,
              progress_.data_epoch, progress_.data_batch) {}

  void run() {
    model_.step_->set_train();
    run_.is_first_rank = ranks_.is_first();
    run_.has_validation = options_.validation.has_value();
    ranks_.require_agreement(
        "the run", {fmt::format("steps {} to {}", progress_.steps, run_.epochs * run_.steps_per_epoch)});
    try {
      const std::optional<std::int64_t> first_update = expected_updates();
      set_up_callbacks();
      notify(&Callback::begin);
      if (owes_epoch_end()) end_epoch();
      while (progress_.epochs < run_.epochs && goes_on()) run_epoch();
      if (has_skipped_ && first_update && expected_updates() == first_update)
        fail<RuntimeError>(
            "every update was skipped, because its gradients were not finite; look for NaN in the data");
      notify(&Callback::end, plain_);
      notify(&Callback::end, stateful_);
    } catch (const std::exception& error) {
      ranks_.give_up(error);
      throw;
    }
  }

 private:
  /// The number of updates so far, if some may be skipped though no loss scale has to settle first.
  std::optional<std::int64_t> expected_updates() const {
    const Stepper& stepper = model_.step_->stepper();
    if (stepper.scales_loss() || !stepper.accumulates()) return std::nullopt;
    return dist::gather_parameter(model_.optimizer().global_step()).item<std::int64_t>();
  }

  bool goes_on() {
    run_.is_stop_requested = ranks_.sum(run_.is_stop_requested ? 1 : 0, "deciding whether to go on") > 0;
    return !run_.is_stop_requested;
  }

  using Event = void (Callback::*)(RunContext&);
  using Callbacks = std::vector<Held<Callback>>;

  void notify(Event event, const Callbacks& callbacks) {
    for (const Held<Callback>& callback : callbacks) ((*callback).*event)(run_);
  }
  /// Those with state go first, so that any checkpoint has their latest.
  void notify(Event event) {
    notify(event, stateful_);
    notify(event, plain_);
  }

  void set_up_callbacks() {
    NamedTensors& state = model_.callback_state_;
    const NamedTensors saved = std::exchange(state, {});
    for (const Held<Callback>& callback : options_.callbacks) {
      const NamedTensors own = callback->make_state(run_);
      (own.empty() ? plain_ : stateful_).push_back(callback);
      for (const auto& [name, tensor] : own) {
        if (!state.emplace(callback_prefix + name, tensor).second)
          fail("two callbacks keep state named '{}'", name);
      }
    }
    if (!state.empty()) state[ended_epochs_key] = Tensor::scalar(progress_.epochs);
    for (const auto& [name, tensor] : state) {
      if (!saved.contains(name)) continue;
      with_context([&, &entry = name, &into = tensor] { into.copy_from(saved.at(entry)); },
                   [&entry = name] { return fmt::format("the checkpoint's '{}'", entry); });
    }
  }

  /// A checkpoint from an epoch's last step is older than that epoch's validation.
  bool owes_epoch_end() const {
    return !stateful_.empty() && progress_.steps_in_epoch == 0 &&
           model_.callback_state_.at(ended_epochs_key).item<std::int64_t>() < progress_.epochs;
  }

  /// Validates, and tells the callbacks with state.
  void end_epoch() {
    if (progress_.steps > 0) run_.epoch_loss = progress_.epoch_loss_sum / progress_.epoch_loss_rows;
    run_.metrics.clear();
    if (options_.validation && progress_.epochs == run_.epoch)
      run_.metrics = model_.eval(*options_.validation);
    if (!stateful_.empty()) model_.callback_state_[ended_epochs_key] = Tensor::scalar(progress_.epochs);
    notify(&Callback::epoch_end, stateful_);
  }

  void run_epoch() {
    run_.epoch = progress_.epochs + 1;
    run_.step_in_epoch = progress_.steps_in_epoch;
    notify(&Callback::epoch_begin);
    while (progress_.epochs < run_.epoch && goes_on()) {
      const std::int64_t steps = options_.dataset_sink_mode ? run_.steps_per_epoch - run_.step_in_epoch : 1;
      run_.step += steps;
      run_.step_in_epoch += steps;
      notify(&Callback::step_begin);
      if (!model_.network_->training()) model_.step_->set_train();  // a callback may have evaluated
      for (std::int64_t i = 0; i < steps; ++i) run_step();
      notify(&Callback::step_end);
    }
    end_epoch();
    notify(&Callback::epoch_end, plain_);
  }

  void run_step() {
    const bool is_last =
        progress_.epochs + 1 == run_.epochs && progress_.steps_in_epoch + 1 == run_.steps_per_epoch;
    const BatchFeed::Batch batch = feed_.next();
    const ModelStep::Outcome outcome =
        with_context([&] { return model_.step_->take(ranks_, batch, is_last); },
                     [&] { return fmt::format("step {}", progress_.steps + 1); });
    run_.rows = static_cast<std::int64_t>(outcome.rows.all);
    run_.loss = outcome.loss;
    run_.overflow = outcome.overflow;
    run_.loss_scale = outcome.loss_scale;
    has_skipped_ = has_skipped_ || outcome.overflow;

    if (progress_.steps_in_epoch == 0) progress_.epoch_loss_sum = progress_.epoch_loss_rows = 0;
    if (std::isfinite(outcome.loss)) {
      progress_.epoch_loss_sum += outcome.loss * outcome.rows.all_counted;
      progress_.epoch_loss_rows += outcome.rows.all_counted;
    }
    run_.epoch_loss = progress_.epoch_loss_sum / progress_.epoch_loss_rows;
    ++progress_.steps;
    advance(progress_.steps_in_epoch, run_.steps_per_epoch, progress_.epochs);
    advance(progress_.data_batch, batches_, progress_.data_epoch);
  }

  static void advance(std::int64_t& position, std::int64_t length, std::int64_t& rounds) {
    position = (position + 1) % length;
    if (position == 0) ++rounds;
  }

  Model& model_;
  Progress& progress_;
  const TrainOptions& options_;
  ProcessGroup ranks_;
  std::int64_t batches_;
  RunContext run_;
  BatchFeed feed_;
  Callbacks stateful_;
  Callbacks plain_;
  bool has_skipped_ = false;
};

Model::Model(const Held<nn::Cell>& network, const Held<nn::Cell>& loss_fn,
             const Held<optim::Optimizer>& optimizer, ModelOptions options)
    : network_(nn::MixedPrecision(network, options.amp, options.amp_dtype)),
      loss_fn_(loss_fn),
      optimizer_(optimizer),
      metrics_(std::move(options.metrics)),
      evaluated_(Evaluated(network_, LossTraits(loss_fn))) {
  network_->set_compiled();
  if (!optimizer) return;
  if (options.amp == Amp::O2 && !options.loss_scale_manager)
    options.loss_scale_manager = DynamicLossScaleManager();
  step_ = std::make_shared<ModelStep>(network_, loss_fn, optimizer, options);
}

nn::Cell& Model::whole() const { return step_ ? *step_ : *network_; }

Dataset Model::like_training_data(const Dataset& data) const {
  return data.with_columns(csv_columns_).with_classes(classes_);
}

void Model::train(std::int64_t epochs, const Dataset& data, const TrainOptions& options) {
  if (!step_) fail("a model without an optimizer cannot train");
  if (options.initial_epoch < 0 || options.initial_epoch >= epochs)
    fail("epochs must be above initial_epoch, which cannot be negative; got {} and {}", epochs,
         options.initial_epoch);
  if (options.sink_size != -1 && (options.sink_size < 1 || !options.dataset_sink_mode))
    fail("sink_size must be -1 or, in sink mode, positive; got {}", options.sink_size);
  if (is_resumed_ && options.initial_epoch != 0)
    fail("initial_epoch cannot be given after resume, which sets it");
  require_batches(data);
  csv_columns_ = data.csv_columns();
  classes_ = data.classes();
  if (options.validation) require_batches(like_training_data(*options.validation));

  const std::int64_t steps_per_epoch = options.sink_size > 0 ? options.sink_size : data.size();
  if (!is_resumed_) {
    callback_state_.clear();
    const std::int64_t steps = checked_multiply(options.initial_epoch, steps_per_epoch);
    // A further call goes on to new orders of the data.
    const std::int64_t data_epoch =
        steps > 0 ? steps / data.size() : progress_.data_epoch + (progress_.data_batch > 0 ? 1 : 0);
    progress_ = {options.initial_epoch, steps, 0, steps_per_epoch, data_epoch, steps % data.size()};
  } else if (progress_.data_batch >= data.size() || progress_.steps_in_epoch >= steps_per_epoch ||
             (progress_.steps_in_epoch > 0 && progress_.steps_per_epoch != steps_per_epoch)) {
    fail(
        "the checkpoint is from within an epoch of {} steps, but now there are {}; use the same data and "
        "batch size",
        progress_.steps_per_epoch, steps_per_epoch);
  }
  progress_.steps_per_epoch = steps_per_epoch;
  is_resumed_ = false;
  Trainer(*this, epochs, data, options).run();
}

std::map<std::string, double> Model::eval(const Dataset& given) {
  const Dataset data = like_training_data(given);
  const bool returns_loss = !loss_fn_ && metrics_.empty();
  if (returns_loss && !step_) fail("a model without metrics or a loss function has nothing to evaluate");
  require_batches(data);
  whole().set_train(false);
  for (const auto& [name, metric] : metrics_) metric->clear();
  const ProcessGroup ranks(*network_);
  ranks.require_agreement("the data", {fmt::format("{} batches", data.size())});
  // Each rank has followed its own rows' statistics. Those of rank 0 are the ones that are saved.
  for (const Parameter& each : ranks.is_data_parallel() ? network_->untrainable_params() : Parameters()) {
    residence_of(each).is_agreed = false;
    agree_on(each);
  }

  const LossTraits loss(loss_fn_);
  double total_loss = 0;
  double total_rows = 0;
  BatchFeed feed(data, 0, 0);
  for (std::int64_t i = 0; i < data.size(); ++i) {
    const BatchFeed::Batch batch = feed.next();
    if (batch.columns.size() < 2 && !returns_loss)
      fail("evaluating needs the data and then a label, got {} columns", batch.columns.size());
    const BatchRows rows(ranks, batch, loss);
    const auto add_loss = [&](const Tensor& own) {
      total_loss += loss_of_batch(ranks, own, rows, loss) * rows.all_counted;
      total_rows += rows.all_counted;
    };
    if (returns_loss) {
      add_loss(first_output(network_->invoke({batch.columns.begin(), batch.columns.end()})));
      continue;
    }
    const Values outputs = evaluated_->invoke({batch.columns.begin(), batch.columns.end() - 1}).items();
    const bool has_logits = outputs.size() > 1;
    const Tensor label =
        ranks.joins_rows() ? from_ranks(batch.columns.back()).tensor() : batch.columns.back();
    if (loss_fn_) {
      const std::size_t taken = !has_logits ? 0 : loss.logits == nn::LogitKind::classes ? 1 : 2;
      const Value prediction = loss.logits ? Value(first_output(outputs[taken])) : outputs[0];
      add_loss(loss_fn_->invoke(Value::list(prediction, label)));
    }
    if (metrics_.empty()) continue;
    const auto of_each_rank = [&](const Tensor& own) {
      return ranks.is_data_parallel() ? gather_uneven(own, "the metrics") : Tensors{own};
    };
    const Tensors counts = of_each_rank(Tensor::scalar(batch.rows));
    const Tensors predictions = of_each_rank(first_output(outputs[0]));
    const bool has_class_numbers = label.count() < first_output(outputs[0]).count();
    const Tensors logits = has_logits ? of_each_rank(outputs[has_class_numbers ? 1 : 2]) : predictions;
    const Tensors labels = of_each_rank(label);
    for (std::size_t rank = 0; rank < counts.size(); ++rank) {
      for (const auto& [name, metric] : metrics_) {
        if (counts[rank].item<bool>())
          metric->update((metric->takes_logits() ? logits : predictions)[rank], labels[rank]);
      }
    }
  }
  if (loss_fn_ && total_rows == 0)
    fail("every label is {}, so there is no loss to evaluate", loss.ignored.value_or(nn::ignored_label));
  std::map<std::string, double> results;
  if (loss_fn_ || returns_loss) results["loss"] = total_loss / total_rows;
  for (const auto& [name, metric] : metrics_) results[name] = metric->eval();
  return results;
}

Tensor Model::predict_from(const Values& inputs) {
  return first_output(network_->set_train(false).invoke(inputs));
}

void Model::save_checkpoint(const std::filesystem::path& path, const std::optional<Graph>& graph) const {
  const Tensor own_state = Tensor::from({random_state().load()});
  const bool is_shared = ProcessGroup(whole()).size() > 1;
  const RunPosition position{
      progress_,
      (is_shared ? dist::all_gather(own_state, 0, dist::Group().labelled("a checkpoint")) : own_state)
          .to_vector<std::uint64_t>()};
  save_parameters(whole(), is_shared, path, position, graph, callback_state_);
}

LoadReport Model::resume(const std::filesystem::path& path) {
  Checkpoint checkpoint = read_checkpoint(path, whole());
  about_file(path, [&] {
    if (!checkpoint.position) fail("the file holds weights, but not the state of a training run");
    const LoadReport report = match_parameters(whole(), checkpoint.tensors);
    if (!report.is_complete())
      fail("the checkpoint is of another network, optimizer or loss scaling; {}", to_string(report));
  });
  progress_ = checkpoint.position->progress;
  // A rank that the saved run did not have gets a stream of its own.
  const std::vector<std::uint64_t>& states = checkpoint.position->random_states;
  const std::size_t rank = ProcessGroup(whole()).size() > 1 ? dist::rank() : 0;
  random_state() = rank < states.size() ? states[rank] : derive_seed(states[0] + rank);
  is_resumed_ = true;
  callback_state_ = checkpoint.tensors;
  const NamedTensors parameters = uniquely_named(whole().get_parameters());
  std::erase_if(callback_state_, [&](const auto& entry) {
    return !entry.first.starts_with(callback_prefix) || parameters.contains(entry.first);
  });
  for (const auto& [name, tensor] : callback_state_) checkpoint.tensors.erase(name);
  return load_parameters(whole(), checkpoint.tensors);
}

}  // namespace engine::train
