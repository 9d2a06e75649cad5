#include "train/model_step.hpp"

#include <numeric>

#include "core/fail.hpp"
#include "dist/annotations.hpp"
#include "engine/ops/collectives.hpp"
#include "engine/ops/elementwise.hpp"
#include "trace/function_access.hpp"

namespace engine::detail {

BatchRows::BatchRows(const ProcessGroup& ranks, const BatchFeed::Batch& batch, const LossTraits& loss)
    : own(static_cast<double>(batch.rows)),
      all(own),
      own_counted(batch.columns.empty() ? own : own * loss.counted_share(batch.columns.back())),
      all_counted(own_counted) {
  if (!ranks.is_data_parallel() && !ranks.joins_rows()) return;
  all = ranks.sum(own, "counting the rows of a batch");
  if (ranks.joins_rows() && own * ranks.size() != all)
    fail(
        "in a sharded mode each rank needs as many rows, but rank {} has {} of {}; drop the short batch, or "
        "use full_batch",
        dist::rank(), own, all);
  all_counted = loss.ignored ? ranks.sum(own_counted, "counting the labels of a batch") : all;
}

double loss_of_batch(const ProcessGroup& ranks, const Tensor& own, const BatchRows& rows,
                     const LossTraits& loss) {
  if (rows.all_counted == 0) return 0;
  const std::vector<double> elements = own.to_vector<double>();
  const double mean = std::reduce(elements.begin(), elements.end()) / static_cast<double>(elements.size());
  const bool has_ignored = loss.reduction == nn::Reduction::none;  // as zeros
  if (!ranks.is_data_parallel()) return has_ignored ? mean * (rows.all / rows.all_counted) : mean;
  const double share = loss.reduction == nn::Reduction::sum
                           ? std::min(rows.own, 1.0)
                           : (has_ignored ? rows.own : rows.own_counted) / rows.all_counted;
  return ranks.sum(share > 0 ? mean * share : 0, "the loss");
}

ModelStep::ModelStep(const Held<Cell>& network, const Held<Cell>& loss_fn,
                     const Held<optim::Optimizer>& optimizer, const train::ModelOptions& options)
    : CellOf({.auto_prefix = false}),
      loss_(loss_fn),
      stepper_(*this, loss_fn ? Held<Cell>(train::WithLossCell(network, loss_fn)) : network, optimizer,
               options.loss_scale_manager, options.step) {}

ModelStep::Outcome ModelStep::take(const ProcessGroup& ranks, const BatchFeed::Batch& batch, bool is_last) {
  const BatchRows rows(ranks, batch, loss_);
  if (ranks.is_data_parallel()) {
    assign(has_rows_, rows.own > 0);
    assign(share_, rows.own_counted > 0 ? rows.own_counted / rows.all_counted : 0);
  }
  if (is_last) stepper_.update_in_next_call();
  const Value results = invoke({batch.columns.begin(), batch.columns.end()});
  const double loss = loss_of_batch(ranks, results[0], rows, loss_);
  if (results.items().size() == 1) return {rows, loss};
  return {rows, loss, results[1].tensor().item<bool>(), results[2].tensor().item<double>()};
}

Tensors ModelStep::construct(const Values& columns) const {
  const ProcessGroup ranks(*this);
  std::optional<ParallelScope> scope;
  std::function<Tensor(const Tensor&)> weight_of;
  if (ranks.is_data_parallel()) {
    scope.emplace(ParallelContext{parallel_context()->options, false, has_rows_});
    weight_of = [&](const Tensor& loss) -> Tensor {
      if (!ranks.options().gradients_mean) return has_rows_;
      return (is_sum_of_rows(loss, columns) ? has_rows_ : share_) * ranks.size();
    };
  }
  const auto [loss, overflow, scale] = stepper_.run(columns, weight_of);
  return stepper_.scales_loss() || stepper_.accumulates() ? Tensors{loss, overflow, scale} : Tensors{loss};
}

/// A host's own loss counts as a mean unless it has a value for each row, whose sum is then differentiated.
bool ModelStep::is_sum_of_rows(const Tensor& loss, const Values& columns) const {
  if (loss_.reduction) return loss_.reduction != nn::Reduction::mean;
  const auto has_several_rows = [](const Tensor& column) { return column.rank() > 0 && column.dim(0) != 1; };
  return loss.rank() > 0 &&
         (loss.shape().count() != 1 || std::ranges::none_of(tensors_in(columns), has_several_rows));
}

}  // namespace engine::detail
