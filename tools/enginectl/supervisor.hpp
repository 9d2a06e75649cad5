// What `train` and `finetune` do around their steps.
#pragma once

#include <fmt/core.h>

#include "train.hpp"

namespace enginectl {

/// Only the first rank speaks.
template <class... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  if (engine::dist::rank() == 0) fmt::print(stderr, format, std::forward<Args>(args)...);
}

bool is_checkpoint_name(const std::filesystem::path& path);
/// Finds out before training, not after, that a result cannot be written.
void check_target(const char* option, const std::filesystem::path& path);
/// Checks the checkpoint, the log and the plot, and from here on turns Ctrl-C into a checkpoint.
void prepare_run(const TrainArguments& arguments);

/// The rates on the command line hold, not those that were saved, unless plateaus lower them.
void resume(engine::train::Model& model, const TrainArguments& arguments);

using SaveCheckpoint = std::function<void(const std::filesystem::path&)>;
/// Trains, reports and saves checkpoints. Returns false if it was interrupted, and throws if the run
/// diverged.
bool run_supervised(engine::train::Model& model, const engine::train::Dataset& data,
                    engine::train::TrainOptions options, const TrainArguments& arguments,
                    const SaveCheckpoint& save_checkpoint);

/// Runs the command. In a job of several ranks, an error says whose it is.
int naming_rank(const std::function<int()>& command);

}  // namespace enginectl
