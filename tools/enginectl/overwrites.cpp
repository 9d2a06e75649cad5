#include "overwrites.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "inputs.hpp"
#include "platform/program.hpp"
#include "platform/system_file.hpp"

namespace enginectl {
namespace {

namespace fs = std::filesystem;
using engine::detail::with_links_resolved;

/// The same for all names of a file: its device and inode or, until it exists, where its links lead. Pipes
/// and devices have none, since writing to them destroys nothing.
std::optional<std::string> identity_of(fs::path path) {
  if (path.empty()) return std::nullopt;
  std::error_code error;
  // Saving creates folders, after which "new/../x" is "x".
  if (!exists(path, error)) path = with_links_resolved(absolute(path, error), error);
  if (engine::detail::is_special_file(path)) return std::nullopt;
  if (std::optional<std::string> identity = engine::program::file_identity(path)) return identity;
  for (int links = 40; links > 0 && is_symlink(path, error); --links)
    path = with_links_resolved(path.parent_path() / read_symlink(path, error), error);
  return comparable_name(engine::utf8_of(path));
}

class Guard {
 public:
  void read(const fs::path& path) {
    const std::optional<std::string> file = identity_of(path);
    const std::scoped_lock lock(mutex_);
    if (!file) return;
    inputs_.emplace(*file, path);
    if (const auto output = outputs_.find(*file); output != outputs_.end())
      require_no_input(*file, output->second);
  }

  void write(const fs::path& path) {
    const std::optional<std::string> file = identity_of(path);
    const std::scoped_lock lock(mutex_);
    if (file && !outputs_.contains(*file)) require_no_input(*file, {"saving", path, false});
  }

  void claim(const std::string& role, const fs::path& path, const std::vector<fs::path>& supersedes) {
    const std::optional<std::string> file = identity_of(path);
    const Output output{role, path, std::ranges::count(supersedes, file, identity_of) > 0};
    const std::scoped_lock lock(mutex_);
    if (!file) return;
    require_no_input(*file, output);
    const auto [other, is_new] = outputs_.emplace(*file, output);
    if (!is_new && !output.may_replace)
      throw UsageError(
          fmt::format("{} and {} would both write to {}", other->second.role, role, engine::utf8_of(path)));
  }

 private:
  struct Output {
    std::string role;
    fs::path path;
    bool may_replace;
  };

  void require_no_input(const std::string& file, const Output& output) const {
    const auto input = inputs_.find(file);
    if (input == inputs_.end() || output.may_replace) return;
    throw UsageError(fmt::format("{} would overwrite the input {}{}", output.role,
                                 engine::utf8_of(input->second),
                                 output.path == input->second ? "" : ", as " + engine::utf8_of(output.path)));
  }

  std::mutex mutex_;
  std::map<std::string, fs::path> inputs_;
  std::map<std::string, Output> outputs_;
};

Guard guard;

/// Nothing supersedes the data, even if the model's file holds it.
fs::path unless_data(const TrainArguments& arguments, const fs::path& path) {
  const std::optional<std::string> file = identity_of(path);
  return file == identity_of(arguments.data) || file == identity_of(arguments.validation) ? fs::path() : path;
}

void claim_run_outputs(const TrainArguments& arguments) {
  for (const fs::path& input : {arguments.data, arguments.validation, arguments.resume}) guard.read(input);
  claim_output("--log", arguments.log);
  claim_output("--plot", arguments.plot);
  claim_output("--checkpoint", checkpoint_path(arguments), {unless_data(arguments, arguments.resume)});
}

}  // namespace

void guard_against_overwrites() {
  engine::set_file_observer([](const fs::path& path, engine::FileAccess access) {
    access == engine::FileAccess::read ? guard.read(path) : guard.write(path);
  });
  guard.claim("standard output", engine::program::standard_output_path(), {});
}

void claim_output(const std::string& role, const fs::path& path, const std::vector<fs::path>& supersedes) {
  guard.claim(role, path, supersedes);
  engine::require_replaceable(path);
}

fs::path checkpoint_path(const TrainArguments& arguments) {
  if (!arguments.checkpoint.empty()) return arguments.checkpoint;
  return fs::path(arguments.save).replace_extension(".checkpoint.safetensors");
}

void claim_training_outputs(const ModelArguments& model, const TrainArguments& arguments) {
  guard.read(model.model);
  claim_run_outputs(arguments);
  claim_output("--save", arguments.save,
               arguments.weights_only
                   ? std::vector{unless_data(arguments, model.model)}
                   : std::vector{unless_data(arguments, model.model),
                                 unless_data(arguments, arguments.resume), checkpoint_path(arguments)});
  if (has_extension(arguments.save, ".onnx")) {
    const fs::path data = fs::path(arguments.save) += ".data";
    const bool is_in_place = identity_of(arguments.save) == identity_of(model.model);
    claim_output("--save", data, {is_in_place ? data : fs::path()});
  }
}

void claim_finetuning_outputs(const TrainArguments& arguments, const fs::path& adapter) {
  claim_run_outputs(arguments);
  for (const char* name : {"adapter_config.json", "adapter_model.safetensors"})
    claim_output("--save", arguments.save / name,
                 {adapter.empty() ? adapter : unless_data(arguments, adapter / name)});
}

}  // namespace enginectl
