#include "engine/train/model.hpp"

#include <numeric>

#include "core/file.hpp"
#include "core/integers.hpp"
#include "core/random.hpp"
#include "dist/agreement.hpp"
#include "dist/annotations.hpp"
#include "dist/residence.hpp"
#include "engine/nn/containers.hpp"
#include "engine/ops/elementwise.hpp"
#include "graph/function_access.hpp"
#include "nn/cell_state.hpp"
#include "train/batch_feed.hpp"
#include "train/checkpoint_file.hpp"
#include "train/team.hpp"

namespace engine::train {

using namespace detail;

namespace {

double mean_of(const Tensor& loss) {
  const std::vector<double> all = loss.to_vector<double>();
  return std::reduce(all.begin(), all.end()) / static_cast<double>(all.size());
}

void require_batches(const Dataset& data) {
  if (data.size() == 0) fail("the dataset has no batches: it has {} rows", data.rows());
}

Tensor first_output(const Value& outputs) {
  const Tensors all = tensors_in(outputs);
  if (all.empty()) fail<TypeError>("the network returns no tensor");
  return all[0];
}

/// Lets data-parallel ranks count by their rows, which a short batch does not give them equally.
struct WeightedByRows : nn::CellOf<WeightedByRows> {
  WeightedByRows(const Held<Cell>& with_loss, Parameter row_weight)
      : CellOf({.auto_prefix = false}), inner(child("with_loss", with_loss)), weight(std::move(row_weight)) {
    inherit_jit_config(*this, inner);
  }

  Value construct(const Values& inputs) const {
    if (!Team(inner).is_data_parallel()) return inner.invoke(inputs);
    const ParallelScope scope({parallel_context()->options, false, cast(weight > 0, DType::float32)});
    return first_output(inner.invoke(inputs)) * weight;
  }

  Cell& inner;
  Parameter weight;
};

/// The rows of all ranks.
double rows_of_team(const Team& team, const BatchFeed::Batch& batch) {
  const auto own = static_cast<double>(batch.rows);
  if (!team.is_data_parallel() && !team.joins_rows()) return own;
  const double all = team.sum(own, "counting the rows of a batch");
  if (team.joins_rows() && own * team.size() != all)
    fail(
        "in a sharded mode each rank needs as many rows, but rank {} has {} of {}; drop the short batch, or "
        "use full_batch",
        dist::rank(), own, all);
  return all;
}

}  // namespace

/// One call of `train`.
class Model::Trainer {
 public:
  Trainer(Model& model, std::int64_t epochs, const Dataset& data, const TrainOptions& options)
      : model_(model),
        progress_(model.progress_),
        options_(options),
        team_(*model.network_),
        batches_(data.size()),
        run_{model, epochs, progress_.steps_per_epoch, progress_.epochs, progress_.steps},
        feed_(data, progress_.data_epoch, progress_.data_batch,
              options.dataset_sink_mode
                  ? checked_multiply(epochs - progress_.epochs, progress_.steps_per_epoch) -
                        progress_.steps_in_epoch
                  : 0) {}

  void run() {
    model_.step_->set_train();
    run_.is_first_rank = team_.is_first();
    team_.require_agreement(
        "the run", {fmt::format("steps {} to {}", progress_.steps, run_.epochs * run_.steps_per_epoch)});
    try {
      notify(&Callback::begin);
      while (progress_.epochs < run_.epochs && goes_on()) run_epoch();
      notify(&Callback::end);
    } catch (const std::exception& error) {
      team_.give_up(error);
      throw;
    }
  }

 private:
  bool goes_on() {
    run_.is_stop_requested = team_.sum(run_.is_stop_requested ? 1 : 0, "deciding whether to go on") > 0;
    return !run_.is_stop_requested;
  }

  void notify(void (Callback::*event)(RunContext&)) {
    for (const Held<Callback>& callback : options_.callbacks) ((*callback).*event)(run_);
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
    run_.metrics.clear();
    if (options_.validation && progress_.epochs == run_.epoch)
      run_.metrics = model_.eval(*options_.validation);
    notify(&Callback::epoch_end);
  }

  void run_step() {
    const BatchFeed::Batch batch = feed_.next();
    const double rows = rows_of_team(team_, batch);
    const double share = static_cast<double>(batch.rows) / rows;
    const double weight = team_.options().gradients_mean ? share * team_.size() : std::ceil(share);
    if (team_.is_data_parallel()) assign(model_.row_weight_, weight);
    const Value results = model_.step_->invoke({batch.columns.begin(), batch.columns.end()});
    run_.rows = static_cast<std::int64_t>(rows);
    run_.loss = mean_of(results.is_tensor() ? results : results[0]);
    if (team_.is_data_parallel())
      run_.loss = team_.sum(batch.rows > 0 ? run_.loss / weight * share : 0, "the loss");
    if (!results.is_tensor()) {
      run_.overflow = results[1].tensor().item<bool>();
      run_.loss_scale = results[2].tensor().item<double>();
    }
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
  Team team_;
  std::int64_t batches_;
  RunContext run_;
  BatchFeed feed_;
};

Model::Model(const Held<nn::Cell>& network, const Held<nn::Cell>& loss_fn,
             const Held<optim::Optimizer>& optimizer, ModelOptions options)
    : network_(nn::MixedPrecision(network, options.amp, options.amp_dtype)),
      loss_fn_(loss_fn),
      optimizer_(optimizer),
      metrics_(std::move(options.metrics)) {
  network_->set_compiled();
  if (!optimizer) return;
  if (options.amp == Amp::O2 && !options.loss_scale_manager)
    options.loss_scale_manager = DynamicLossScaleManager();
  const Held<nn::Cell> with_loss =
      WeightedByRows(loss_fn ? Held<nn::Cell>(WithLossCell(network_, loss_fn)) : network_, row_weight_);
  step_ = options.loss_scale_manager
              ? Held<nn::Cell>(TrainOneStepWithLossScaleCell(with_loss, optimizer,
                                                             *options.loss_scale_manager, options.step))
              : Held<nn::Cell>(TrainOneStepCell(with_loss, optimizer, 1, options.step));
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
  if (options.validation) require_batches(*options.validation);

  const std::int64_t steps_per_epoch = options.sink_size > 0 ? options.sink_size : data.size();
  if (!is_resumed_) {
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

std::map<std::string, double> Model::eval(const Dataset& data) {
  if (!loss_fn_ && metrics_.empty())
    fail("a model without metrics or a loss function has nothing to evaluate");
  require_batches(data);
  whole().set_train(false);
  for (const auto& [name, metric] : metrics_) metric->clear();
  const Team team(*network_);
  team.require_agreement("the data", {fmt::format("{} batches", data.size())});
  // Each rank has followed its own rows' statistics. Those of rank 0 are the ones that are saved.
  for (const Parameter& each : team.is_data_parallel() ? network_->untrainable_params() : Parameters()) {
    residence_of(each).is_agreed = false;
    agree_on(each);
  }

  double total_loss = 0;
  double rows = 0;
  BatchFeed feed(data, 0, 0, 0);
  for (std::int64_t i = 0; i < data.size(); ++i) {
    const BatchFeed::Batch batch = feed.next();
    if (batch.columns.size() < 2)
      fail("evaluating needs the data and then a label, got {} columns", batch.columns.size());
    rows += rows_of_team(team, batch);
    const Value outputs = network_->invoke({batch.columns.begin(), batch.columns.end() - 1});
    const Tensor label = team.joins_rows() ? from_ranks(batch.columns.back()).tensor() : batch.columns.back();
    if (loss_fn_)
      total_loss += mean_of(loss_fn_->invoke(Value::list(outputs, label))) * static_cast<double>(batch.rows);
    if (metrics_.empty()) continue;
    const auto of_each_rank = [&](const Tensor& own) {
      return team.is_data_parallel() ? gather_uneven(own, "the metrics") : Tensors{own};
    };
    const Tensors counts = of_each_rank(Tensor::scalar(batch.rows));
    const Tensors predictions = of_each_rank(first_output(outputs));
    const Tensors labels = of_each_rank(label);
    for (std::size_t rank = 0; rank < counts.size(); ++rank) {
      for (const auto& [name, metric] : metrics_) {
        if (counts[rank].item<bool>()) metric->update(predictions[rank], labels[rank]);
      }
    }
  }
  if (team.is_data_parallel() || team.joins_rows()) total_loss = team.sum(total_loss, "the loss");
  std::map<std::string, double> results;
  if (loss_fn_) results["loss"] = total_loss / rows;
  for (const auto& [name, metric] : metrics_) results[name] = metric->eval();
  return results;
}

Tensor Model::predict_from(const Values& inputs) {
  return first_output(network_->set_train(false).invoke(inputs));
}

void Model::save_checkpoint(const std::filesystem::path& path, const std::optional<Graph>& graph) const {
  const Tensor own_state = Tensor::from({random_state().load()});
  const bool is_shared = Team(whole()).size() > 1;
  const RunPosition position{
      progress_,
      (is_shared ? dist::all_gather(own_state, 0, dist::Group().labelled("a checkpoint")) : own_state)
          .to_vector<std::uint64_t>()};
  save_parameters(whole(), is_shared, path, position, graph);
}

LoadReport Model::resume(const std::filesystem::path& path) {
  const Checkpoint checkpoint = read_checkpoint(path, whole());
  about_file(path, [&] {
    if (!checkpoint.position) fail("the file holds weights, but not the state of a training run");
    const LoadReport report = match_parameters(whole(), checkpoint.tensors);
    if (!report.is_complete())
      fail("the checkpoint is of another network, optimizer or loss scaling; {}", to_string(report));
  });
  progress_ = checkpoint.position->progress;
  // A rank that the saved run did not have gets a stream of its own.
  const std::vector<std::uint64_t>& states = checkpoint.position->random_states;
  const std::size_t rank = Team(whole()).size() > 1 ? dist::rank() : 0;
  random_state() = rank < states.size() ? states[rank] : derive_seed(states[0] + rank);
  is_resumed_ = true;
  return load_parameters(whole(), checkpoint.tensors);
}

}  // namespace engine::train
