#include "core/text.hpp"
#include "engine/io/tensor_files.hpp"
#include "io/formats.hpp"
#include "io/json.hpp"
#include "nn/cell_state.hpp"
#include "train/checkpoint_file.hpp"

namespace engine {
namespace detail {
namespace {

constexpr const char* checkpoint_key = "engine.checkpoint";
constexpr int checkpoint_version = 1;

constexpr std::pair<const char*, std::int64_t train::Progress::*> counters[] = {
    {"epochs", &train::Progress::epochs},
    {"steps", &train::Progress::steps},
    {"steps_in_epoch", &train::Progress::steps_in_epoch},
    {"steps_per_epoch", &train::Progress::steps_per_epoch},
    {"data_epoch", &train::Progress::data_epoch},
    {"data_batch", &train::Progress::data_batch},
};

bool has_extension(const std::filesystem::path& path, std::string_view extension) {
  return lower_case(path.extension().string()) == extension;
}

std::string describe(const std::optional<RunPosition>& position) {
  std::string text = fmt::format(R"({{"version": {})", checkpoint_version);
  if (position) {
    text += fmt::format(R"(, "random_state": {})", static_cast<std::int64_t>(position->random_state));
    for (const auto& [name, counter] : counters)
      text += fmt::format(R"(, "{}": {})", name, position->progress.*counter);
  }
  return text += '}';
}

std::optional<RunPosition> position_in(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(checkpoint_key)) return std::nullopt;
  const Json document = parse_json(metadata.at(checkpoint_key));
  const auto integer = [&](const char* name) { return as_integer(member(document, name), name); };
  if (integer("version") != checkpoint_version)
    fail<UnsupportedError>("the checkpoint has format version {}, and this release reads version {}",
                           integer("version"), checkpoint_version);
  if (!document.contains("random_state")) return std::nullopt;
  RunPosition position{{}, static_cast<std::uint64_t>(integer("random_state"))};
  for (const auto& [name, counter] : counters) {
    if (integer(name) < 0 || integer(name) > INT64_MAX / 2)
      fail<FileError>("the checkpoint's {} is out of range", name);
    position.progress.*counter = integer(name);
  }
  return position;
}

}  // namespace

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint,
                      const std::optional<Graph>& graph) {
  about_file(path, [&] {
    if (has_extension(path, ".ckpt")) {
      if (graph) fail<FileError>("a .ckpt file cannot hold a graph; use .safetensors");
      Ckpt content{checkpoint.tensors};
      if (checkpoint.position) content.metadata[checkpoint_key] = describe(checkpoint.position);
      return write_ckpt(path, content);
    }
    if (!has_extension(path, ".safetensors"))
      fail<FileError>("to save a checkpoint the name must end in .safetensors or .ckpt");
    Safetensors content = graph ? native_content(*graph) : Safetensors();
    for (const auto& [name, tensor] : checkpoint.tensors) {
      const auto [entry, added] = content.tensors.emplace(name, tensor);
      if (!added &&
          (entry->second.type() != tensor.type() || bytes_of(entry->second.contiguous()) != bytes_of(tensor)))
        fail("'{}' names both a parameter and a weight of the graph, and they differ", name);
    }
    content.metadata[checkpoint_key] = describe(checkpoint.position);
    write_safetensors(path, content);
  });
}

Checkpoint read_checkpoint(const std::filesystem::path& path, const nn::Cell& cell) {
  if (has_extension(path, ".ckpt")) {
    return about_file(path, [&] {
      const Ckpt content = read_ckpt(path);
      return Checkpoint{content.tensors, position_in(content.metadata)};
    });
  }
  if (!has_extension(path, ".safetensors")) return {load_tensors(path)};
  return about_file(path, [&] {
    const Safetensors content = read_safetensors(path);
    Checkpoint checkpoint{content.tensors, position_in(content.metadata)};
    if (const std::optional<Graph> graph = graph_in(content)) {
      const NamedTensors weights = graph->weights();
      const NamedTensors wanted = uniquely_named(cell.get_parameters());
      std::erase_if(checkpoint.tensors, [&](const auto& entry) {
        const auto& [name, tensor] = entry;
        const bool is_constant =
            name.starts_with('%') ||
            (weights.contains(name) && (!is_floating(tensor.dtype()) || !graph->is_trainable(name)));
        return is_constant && !wanted.contains(name);
      });
    }
    return checkpoint;
  });
}

train::LoadReport match_parameters(const nn::Cell& cell, const NamedTensors& entries) {
  const NamedTensors parameters = uniquely_named(cell.get_parameters());
  train::LoadReport report;
  for (const auto& [name, parameter] : parameters) {
    if (!entries.contains(name)) {
      report.missing.push_back(name);
    } else if (entries.at(name).type() != parameter.type()) {
      report.mismatched.push_back(name);
    }
  }
  for (const auto& [name, entry] : entries) {
    if (!parameters.contains(name)) report.unused.push_back(name);
  }
  return report;
}

}  // namespace detail

namespace train {

using namespace detail;

std::string to_string(const LoadReport& report) {
  std::string text;
  for (const auto& [kind, names] : {std::pair{"missing", &report.missing},
                                    {"mismatched in shape or dtype", &report.mismatched},
                                    {"unused", &report.unused}}) {
    if (!names->empty()) text += fmt::format("{}{}: {}", text.empty() ? "" : "; ", kind, join(*names));
  }
  return text;
}

void save_checkpoint(const nn::Cell& cell, const std::filesystem::path& path) {
  write_checkpoint(path, {uniquely_named(cell.get_parameters())});
}

LoadReport load_parameters(const nn::Cell& cell, const NamedTensors& entries) {
  LoadReport report = match_parameters(cell, entries);
  for (const Parameter& parameter : cell.get_parameters()) {
    const auto entry = entries.find(parameter.name());
    if (entry != entries.end() && entry->second.type() == parameter.type()) assign(parameter, entry->second);
  }
  return report;
}

LoadReport load_checkpoint(const nn::Cell& cell, const std::filesystem::path& path) {
  return load_parameters(cell, read_checkpoint(path, cell).tensors);
}

}  // namespace train
}  // namespace engine
