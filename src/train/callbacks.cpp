#include "engine/train/callbacks.hpp"

#include <ostream>

#include "core/fail.hpp"

namespace engine::train {

using namespace detail;

LossMonitor::LossMonitor(std::ostream& stream, std::int64_t per_print_times)
    : stream_(stream), interval_(per_print_times) {
  if (interval_ < 1) fail("LossMonitor: per_print_times must be at least 1, got {}", interval_);
}

void LossMonitor::step_end(RunContext& run) {
  if (!run.is_first_rank || run.step - last_step_ < interval_) return;
  last_step_ = run.step;
  stream_ << fmt::format("epoch: {} step: {}, loss is {:.6g}\n", run.epoch, run.step_in_epoch, run.loss)
          << std::flush;
}

void LossMonitor::epoch_end(RunContext& run) {
  if (!run.is_first_rank || run.metrics.empty()) return;
  const auto text_of = [](const auto& metric) {
    return fmt::format("{} is {:.6g}", metric.first, metric.second);
  };
  stream_ << fmt::format("epoch: {} validation, {}\n", run.epoch, join(run.metrics, text_of)) << std::flush;
}

}  // namespace engine::train
