#include <charconv>
#include <set>

#include "core/fail.hpp"
#include "dist/residence.hpp"
#include "engine/core/file_access.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/reduction.hpp"
#include "engine/train/model.hpp"
#include "train/process_group.hpp"

namespace engine::train {

using namespace detail;

namespace {

namespace fs = std::filesystem;

/// The epoch, and the step in it.
using Position = std::pair<std::int64_t, std::int64_t>;

/// Of a file that is named `<prefix>-<epoch>_<step>.<format>`.
Position position_in(std::string_view name) {
  name.remove_prefix(name.rfind('-') + 1);
  const char* end = name.data() + name.size();
  Position position;
  const char* rest = std::from_chars(name.data(), end, position.first).ptr;
  if (rest != end) std::from_chars(rest + 1, end, position.second);
  return position;
}

/// A count and not a flag, since a mask may hold -inf from the start.
double count_non_finite(const nn::Cell& cell) {
  double count = 0;
  for (const Parameter& each : cell.get_parameters()) {
    if (!is_floating(each.dtype())) continue;
    const Tensor whole = is_in_pieces(each) ? dist::gather_parameter(each) : Tensor(each);
    count += static_cast<double>(whole.count()) - sum(is_finite(whole)).item<double>();
  }
  return ProcessGroup(cell).sum(count, "a checkpoint");
}

std::int64_t updates_of(const Model& model) { return model.optimizer().global_step().item<std::int64_t>(); }

}  // namespace

ModelCheckpoint::ModelCheckpoint(fs::path directory, CheckpointConfig config)
    : directory_(std::move(directory)), config_(std::move(config)) {
  if (config_.prefix.empty() || config_.prefix.find('\0') != std::string::npos ||
      path_from_utf8(config_.prefix).has_parent_path())
    fail("ModelCheckpoint: the prefix must be part of a file's name, without '/'; got '{}'", config_.prefix);
  if (config_.save_checkpoint_steps < 1 || config_.keep_checkpoint_max < 1)
    fail("ModelCheckpoint: the interval and the number to keep must be at least 1");
}

void ModelCheckpoint::begin(RunContext& run) {
  last_step_ = run.step;
  if (updates_of(run.model) == last_update_) return;  // a further call of `train` is the same run
  prefix_number_.reset();
  files_.clear();
}

void ModelCheckpoint::step_end(RunContext& run) {
  if (run.step - last_step_ >= config_.save_checkpoint_steps) save(run);
}

void ModelCheckpoint::end(RunContext& run) {
  if (run.step != last_step_) save(run);
}

std::string ModelCheckpoint::prefix(std::int64_t number) const {
  return number == 0 ? config_.prefix : fmt::format("{}_{}", config_.prefix, number);
}

/// A prefix is free if none of its files is from a later step than this run began at. So a run that resumes
/// from the newest file goes on under the same one.
std::int64_t ModelCheckpoint::free_prefix_number(const RunContext& run) const {
  const Position start{last_step_ / run.steps_per_epoch + 1, last_step_ % run.steps_per_epoch};
  const Position now{run.epoch, run.step_in_epoch};
  std::set<std::string> taken;
  std::error_code missing;
  for (const fs::directory_entry& file : fs::directory_iterator(directory_ / ".", missing)) {
    const std::string name = utf8_of(file.path().filename());
    if (const Position position = position_in(name); position > start || position >= now)
      taken.insert(name.substr(0, name.rfind('-')));
  }
  std::int64_t number = 0;
  while (taken.contains(prefix(number))) ++number;
  return number;
}

/// The first rank chooses for all, since the others may not see the folder.
fs::path ModelCheckpoint::choose_path(const RunContext& run) {
  const char* extension = config_.format == CheckpointFormat::ckpt ? "ckpt" : "safetensors";
  const auto path_with = [&](std::int64_t number) {
    return directory_ / path_from_utf8(fmt::format("{}-{}_{}.{}", prefix(number), run.epoch,
                                                   run.step_in_epoch, extension));
  };
  const auto is_another_runs = [&](const fs::path& path) {
    std::error_code missing;
    return exists(path, missing) && std::ranges::count(files_, path, &File::path) == 0;
  };
  if (run.is_first_rank && (!prefix_number_ || is_another_runs(path_with(*prefix_number_))))
    prefix_number_ = free_prefix_number(run);
  const double own = run.is_first_rank ? static_cast<double>(*prefix_number_) : 0;
  return path_with(
      static_cast<std::int64_t>(ProcessGroup(run.model.whole()).sum(own, "a checkpoint's name")));
}

void ModelCheckpoint::save(const RunContext& run) {
  const fs::path path = choose_path(run);
  const double non_finite_values = count_non_finite(run.model.whole());
  last_step_ = run.step;
  last_update_ = updates_of(run.model);
  // A further call of `train` counts from 1 again, and so comes to names that it has used.
  const auto same_name = std::ranges::find(files_, path, &File::path);
  if (same_name != files_.end() && same_name->non_finite_values < non_finite_values) return;
  run.model.save_checkpoint(path);
  if (same_name != files_.end()) files_.erase(same_name);
  files_.push_back({path, non_finite_values});
  latest_ = path;
  remove_old_files(run);
}

void ModelCheckpoint::remove_old_files(const RunContext& run) {
  const fs::path last_finite =
      std::min_element(files_.rbegin(), files_.rend(), [](const File& a, const File& b) {
        return a.non_finite_values < b.non_finite_values;
      })->path;
  for (auto file = files_.begin(); files_.end() - file > config_.keep_checkpoint_max;) {
    if (file->path == last_finite) {
      ++file;
      continue;
    }
    std::error_code ignored;
    if (run.is_first_rank) remove(file->path, ignored);
    file = files_.erase(file);
  }
}

}  // namespace engine::train
