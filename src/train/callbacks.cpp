#include "engine/train/callbacks.hpp"

#include <ostream>

#include "core/fail.hpp"
#include "engine/train/model.hpp"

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

ModelCheckpoint::ModelCheckpoint(std::filesystem::path directory, CheckpointConfig config)
    : directory_(std::move(directory)), config_(std::move(config)) {
  if (config_.prefix.empty() || config_.prefix.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
    fail("ModelCheckpoint: the prefix must be part of a file's name, without '/'; got '{}'", config_.prefix);
  if (config_.save_checkpoint_steps < 1 || config_.keep_checkpoint_max < 1)
    fail("ModelCheckpoint: the interval and the number to keep must be at least 1");
}

void ModelCheckpoint::step_end(RunContext& run) {
  if (run.step - last_step_ >= config_.save_checkpoint_steps) save(run);
}

void ModelCheckpoint::end(RunContext& run) {
  if (run.step != last_step_) save(run);
}

void ModelCheckpoint::save(const RunContext& run) {
  const char* extension = config_.format == CheckpointFormat::ckpt ? "ckpt" : "safetensors";
  const std::filesystem::path path =
      directory_ / fmt::format("{}-{}_{}.{}", config_.prefix, run.epoch, run.step_in_epoch, extension);
  run.model.save_checkpoint(path);
  last_step_ = run.step;
  std::erase(files_, path);
  files_.push_back(path);
  for (std::error_code ignored; std::ssize(files_) > config_.keep_checkpoint_max; files_.pop_front()) {
    if (run.is_first_rank) std::filesystem::remove(files_.front(), ignored);
  }
}

}  // namespace engine::train
