#include "train/process_group.hpp"

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "dist/agreement.hpp"
#include "dist/residence.hpp"
#include "kernel/ranks.hpp"
#include "nn/cell_state.hpp"

namespace engine::detail {

namespace {

std::string class_of(const nn::Cell& cell) { return cell.id().substr(0, cell.id().rfind('(')); }

}  // namespace

ProcessGroup::ProcessGroup(const nn::Cell& cell)
    : options_(parallel_options_within(cell).value_or(dist::ParallelOptions())) {
  const bool has_pieces = std::ranges::any_of(
      cell.get_parameters(), [](const Parameter& each) { return layout_of(each).has_value(); });
  if (options_.mode == dist::Mode::stand_alone && has_pieces)
    options_ = {.mode = dist::Mode::auto_parallel, .full_batch = true};
  if (options_.mode != dist::Mode::stand_alone) size_ = dist::size();
}

bool ProcessGroup::is_first() const { return size_ == 1 || dist::rank() == 0; }

double ProcessGroup::sum(double value, const std::string& label) const {
  return size_ == 1 ? value : sum_over_ranks(value, label);
}

void ProcessGroup::require_agreement(const std::string& subject, const Strings& lines) const {
  if (size_ > 1) detail::require_agreement(subject, lines);
}

void ProcessGroup::require_same_model(nn::Cell& network, const optim::Optimizer& optimizer) const {
  Strings parts = describe_weights(optimizer.parameters());
  network.apply([&](const nn::Cell& cell) { parts.push_back("a " + class_of(cell)); });
  parts.push_back(fmt::format("{} at the rate {}", class_of(optimizer), optimizer.learning_rate()));
  parts.push_back(fmt::format("gradients_mean = {}", options_.gradients_mean));
  require_agreement("the model", parts);

  Strings values;
  for (const Parameter& weight : optimizer.parameters()) {
    if (!is_layerwise(weight) && !is_served(weight))
      values.push_back(fmt::format("'{}' with the digest {:x}", weight.name(),
                                   std::hash<std::string_view>()(bytes_of(on_cpu(weight)))));
  }
  require_agreement("the first weights, which parameter_broadcast or one seed would make equal", values);
}

void ProcessGroup::give_up(const std::exception& cause) const {
  if (size_ > 1) transport()->give_up(cause.what());
}

}  // namespace engine::detail
