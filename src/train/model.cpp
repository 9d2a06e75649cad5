#include "engine/train/model.hpp"

#include <numeric>

#include "core/file.hpp"
#include "core/integers.hpp"
#include "core/random.hpp"
#include "engine/nn/containers.hpp"
#include "graph/function_access.hpp"
#include "nn/cell_state.hpp"
#include "train/batch_feed.hpp"
#include "train/checkpoint_file.hpp"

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

}  // namespace

/// One call of `train`.
class Model::Trainer {
 public:
  Trainer(Model& model, std::int64_t epochs, const Dataset& data, const TrainOptions& options)
      : model_(model),
        progress_(model.progress_),
        options_(options),
        batches_(data.size()),
        run_{model, epochs, progress_.steps_per_epoch, progress_.epochs, progress_.steps},
        feed_(data, progress_.data_epoch, progress_.data_batch,
              options.dataset_sink_mode
                  ? checked_multiply(epochs - progress_.epochs, progress_.steps_per_epoch) -
                        progress_.steps_in_epoch
                  : 0) {}

  void run() {
    model_.step_->set_train();
    notify(&Callback::begin);
    while (progress_.epochs < run_.epochs && !run_.is_stop_requested) run_epoch();
    notify(&Callback::end);
  }

 private:
  void notify(void (Callback::*event)(RunContext&)) {
    for (const Held<Callback>& callback : options_.callbacks) ((*callback).*event)(run_);
  }

  void run_epoch() {
    run_.epoch = progress_.epochs + 1;
    run_.step_in_epoch = progress_.steps_in_epoch;
    notify(&Callback::epoch_begin);
    while (progress_.epochs < run_.epoch && !run_.is_stop_requested) {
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
    const Value results = model_.step_->invoke({batch.columns.begin(), batch.columns.end()});
    run_.rows = batch.rows;
    run_.loss = mean_of(results.is_tensor() ? results : results[0]);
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
  const Held<nn::Cell> with_loss = loss_fn ? Held<nn::Cell>(WithLossCell(network_, loss_fn)) : network_;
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
  double total_loss = 0;
  double rows = 0;
  BatchFeed feed(data, 0, 0, 0);
  for (std::int64_t i = 0; i < data.size(); ++i) {
    const BatchFeed::Batch batch = feed.next();
    if (batch.columns.size() < 2)
      fail("evaluating needs the data and then a label, got {} columns", batch.columns.size());
    const Value outputs = network_->invoke({batch.columns.begin(), batch.columns.end() - 1});
    for (const auto& [name, metric] : metrics_) metric->update(first_output(outputs), batch.columns.back());
    if (loss_fn_)
      total_loss += mean_of(loss_fn_->invoke(Value::list(outputs, batch.columns.back()))) *
                    static_cast<double>(batch.rows);
    rows += static_cast<double>(batch.rows);
  }
  std::map<std::string, double> results;
  if (loss_fn_) results["loss"] = total_loss / rows;
  for (const auto& [name, metric] : metrics_) results[name] = metric->eval();
  return results;
}

Tensor Model::predict_from(const Values& inputs) {
  return first_output(network_->set_train(false).invoke(inputs));
}

void Model::save_checkpoint(const std::filesystem::path& path, const std::optional<Graph>& graph) const {
  write_checkpoint(path, {uniquely_named(whole().get_parameters()), RunPosition{progress_, random_state()}},
                   graph);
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
  random_state() = checkpoint.position->random_state;
  is_resumed_ = true;
  return load_parameters(whole(), checkpoint.tensors);
}

}  // namespace engine::train
