// Decides whether an output would overwrite an input, or another output. The library reports each file that
// it reads, so the inputs include those that only another file names: external data and shards.
#pragma once

#include "train.hpp"

namespace enginectl {

/// From here on, reading a claimed output or writing to a file that has been read throws UsageError.
void guard_against_overwrites();

/// Throws if `path` is an input or another output under any name, or may not be replaced. A command calls it
/// before its work, and says in `supersedes` of which files this one is a newer version.
void claim_output(const std::string& role, const std::filesystem::path& path,
                  const std::vector<std::filesystem::path>& supersedes = {});

/// `--checkpoint`, or else where an interrupted run is saved.
std::filesystem::path checkpoint_path(const TrainArguments& arguments);

void claim_training_outputs(const ModelArguments& model, const TrainArguments& arguments);
/// `--save` is a folder, whose files may supersede those of the adapter that is trained further.
void claim_finetuning_outputs(const TrainArguments& arguments, const std::filesystem::path& adapter);

}  // namespace enginectl
