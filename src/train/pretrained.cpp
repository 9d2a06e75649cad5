// Finds the entries of another framework's state dict for a cell's parameters, and leaves the rest to
// checkpoint.cpp.
#include "core/tensor_detail.hpp"
#include "engine/io/tensor_files.hpp"
#include "io/bytes.hpp"
#include "nn/cell_state.hpp"
#include "train/checkpoint_file.hpp"

namespace engine::train {

using namespace detail;

namespace {

/// What PyTorch calls the parameter at this path.
std::string pytorch_path(const std::string& path) {
  constexpr std::pair<std::string_view, std::string_view> endings[] = {
      {"gamma", "weight"},
      {"beta", "bias"},
      {"moving_mean", "running_mean"},
      {"moving_variance", "running_var"},
      {"embedding_table", "weight"},
      {"w", "weight"},
      {"dense1.weight", "linear1.weight"},
      {"dense1.bias", "linear1.bias"},
      {"dense2.weight", "linear2.weight"},
      {"dense2.bias", "linear2.bias"},
  };
  for (const auto& [ours, theirs] : endings) {
    if (('.' + path).ends_with('.' + std::string(ours)))
      return path.substr(0, path.size() - ours.size()) += theirs;
  }
  return path;
}

NamedTensors entries_below(const NamedTensors& entries, std::string prefix) {
  if (!prefix.empty() && !prefix.ends_with('.')) prefix += '.';
  NamedTensors below;
  for (const auto& [name, entry] : entries) {
    if (name.starts_with(prefix)) below.emplace(name.substr(prefix.size()), entry);
  }
  return below;
}

class Matching {
 public:
  Matching(const nn::Cell& cell, const PretrainedOptions& options)
      : options_(options), paths_(parameter_paths(cell)) {
    for (const std::string& part : options.skip) {
      if (part.empty() ||
          std::ranges::none_of(paths_, [&](const auto& each) { return is_within(each.first, part); }))
        fail<KeyError>("there is no parameter to skip at or below '{}'", part);
    }
    std::erase_if(paths_, [&](const auto& each) { return is_skipped(each.first); });
  }

  /// The entries by the names of their parameters. `report` gets the paths that are missing or unused.
  NamedTensors match(const NamedTensors& given, LoadReport& report) const {
    NamedTensors entries = renamed(given);
    NamedTensors found;
    for (const auto& [path, parameter] : paths_) {
      const auto entry = entries.extract(entries.contains(path) ? path : pytorch_path(path));
      if (entry.empty()) continue;
      const auto [first, is_new] = found.emplace(parameter.name(), entry.mapped());
      if (!is_new && (first->second.type() != entry.mapped().type() ||
                      bytes_of(dense_on_cpu(first->second)) != bytes_of(dense_on_cpu(entry.mapped()))))
        fail("'{}' and '{}' are one parameter, but their entries differ", parameter.name(), path);
    }
    for (const auto& [path, parameter] : paths_) {
      if (!found.contains(parameter.name())) report.missing.push_back(path);
    }
    // Integers are counters and positions, such as `num_batches_tracked`, and were never learned.
    for (const auto& [name, entry] : entries) {
      if (is_floating(entry.dtype()) && !is_skipped(name)) report.unused.push_back(name);
    }
    return found;
  }

 private:
  bool is_skipped(const std::string& name) const {
    return std::ranges::any_of(options_.skip, [&](const std::string& part) {
      return is_within(name, part) || name == pytorch_path(part);
    });
  }

  NamedTensors renamed(const NamedTensors& entries) const {
    if (!options_.rename) return entries;
    NamedTensors all;
    for (const auto& [name, entry] : entries) {
      const std::string path = options_.rename(name);
      if (!path.empty() && !all.emplace(path, entry).second) fail("two entries are renamed to '{}'", path);
    }
    return all;
  }

  const PretrainedOptions& options_;
  std::vector<std::pair<std::string, Parameter>> paths_;
};

/// With the first few names of each kind.
std::string abridged(LoadReport report) {
  constexpr std::size_t shown = 8;
  for (std::vector<std::string>* names : {&report.missing, &report.mismatched, &report.unused}) {
    const std::size_t count = names->size();
    if (count <= shown) continue;
    names->resize(shown);
    names->back() += fmt::format(" and {} more", count - shown);
  }
  return to_string(report);
}

/// Drops the first part of the names for as long as all have the same one and none matches.
NamedTensors without_wrappers(NamedTensors entries, const Matching& matching) {
  for (NamedTensors inner = entries; !inner.empty();) {
    if (LoadReport ignored; !matching.match(inner, ignored).empty()) return inner;
    const std::string& name = inner.begin()->first;
    NamedTensors below = entries_below(inner, name.substr(0, name.find('.')));
    inner = below.size() == inner.size() && !name.starts_with('.') ? std::move(below) : NamedTensors();
  }
  return entries;
}

}  // namespace

LoadReport load_pretrained(const nn::Cell& cell, const NamedTensors& entries,
                           const PretrainedOptions& options) {
  const Matching matching(cell, options);
  const NamedTensors chosen =
      options.prefix.empty() ? without_wrappers(entries, matching) : entries_below(entries, options.prefix);
  if (chosen.empty() && !entries.empty())
    fail("no entry lies below '{}'; the first is '{}'", options.prefix, entries.begin()->first);
  LoadReport report;
  const NamedTensors found = matching.match(chosen, report);
  report.mismatched = match_parameters(cell, found).mismatched;
  if (found.empty() || (!options.allow_partial && (!report.is_complete() || !report.unused.empty())))
    fail(
        "the weights do not fit the cell, so none was loaded; set `prefix`, `rename`, `skip` or "
        "`allow_partial`; {}",
        abridged(report));
  static_cast<void>(load_parameters(cell, found));
  return report;
}

LoadReport load_pretrained(const nn::Cell& cell, const std::filesystem::path& path,
                           const PretrainedOptions& options) {
  std::error_code missing;
  const std::filesystem::path index = path / "model.safetensors.index.json";
  const std::filesystem::path file = !is_directory(path, missing) ? path
                                     : exists(index, missing)     ? index
                                                                  : path / "model.safetensors";
  const NamedTensors entries = load_tensors(file);
  return about_file(file, [&] { return load_pretrained(cell, entries, options); });
}

}  // namespace engine::train
