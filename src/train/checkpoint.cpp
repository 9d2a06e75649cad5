#include <cmath>

#include "core/tensor_detail.hpp"
#include "core/text.hpp"
#include "dist/agreement.hpp"
#include "dist/residence.hpp"
#include "engine/io/tensor_files.hpp"
#include "engine/ops/movement.hpp"
#include "io/formats.hpp"
#include "io/json/json.hpp"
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
  return lower_case(utf8_of(path.extension())) == extension;
}

std::string describe(const std::optional<RunPosition>& position) {
  std::string text = fmt::format(R"({{"version": {})", checkpoint_version);
  if (position) {
    const auto as_signed = [](std::uint64_t state) {
      return std::to_string(static_cast<std::int64_t>(state));
    };
    text += fmt::format(R"(, "random_states": [{}])", join(position->random_states, as_signed));
    for (const auto& [name, counter] : counters)
      text += fmt::format(R"(, "{}": {})", name, position->progress.*counter);
    if (const train::Progress& progress = position->progress; std::isfinite(progress.epoch_loss_sum))
      text += fmt::format(R"(, "epoch_loss": [{}, {}])", progress.epoch_loss_sum, progress.epoch_loss_rows);
  }
  return text += '}';
}

std::optional<RunPosition> position_in(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(checkpoint_key)) return std::nullopt;
  const JsonDocument parsed(metadata.at(checkpoint_key));
  const Json& document = parsed.root();
  const auto integer = [&](const char* name) { return as_integer(member(document, name), name); };
  if (integer("version") != checkpoint_version)
    fail<UnsupportedError>("the checkpoint has format version {}, and this release reads version {}",
                           integer("version"), checkpoint_version);
  if (!document.contains("random_states")) return std::nullopt;
  const Json& states = member(document, "random_states");
  if (!states.is_array() || states.empty())
    fail<FileError>("the checkpoint's random_states must be a list with one for each rank");
  RunPosition position;
  for (const Json& state : states) position.random_states.push_back(as_integer(state, "random_states"));
  for (const auto& [name, counter] : counters) {
    if (integer(name) < 0 || integer(name) > INT64_MAX / 2)
      fail<FileError>("the checkpoint's {} is out of range", name);
    position.progress.*counter = integer(name);
  }
  if (document.contains("epoch_loss")) {
    const Json& loss = member(document, "epoch_loss");
    if (!loss.is_array() || loss.size() != 2 || !loss[0].is_number() || !loss[1].is_number())
      reject(loss, "the checkpoint's epoch_loss", "a list of two numbers");
    position.progress.epoch_loss_sum = loss[0].get<double>();
    position.progress.epoch_loss_rows = loss[1].get<double>();
  }
  return position;
}

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint,
                      const std::optional<Graph>& graph) {
  about_file(path, [&] {
    if (has_extension(path, ".ckpt")) {
      if (graph) fail<FileError>("a .ckpt file cannot hold a graph; use .safetensors");
      TensorFile content{checkpoint.tensors};
      if (checkpoint.position) content.metadata[checkpoint_key] = describe(checkpoint.position);
      return write_ckpt(path, content);
    }
    if (!has_extension(path, ".safetensors"))
      fail<FileError>("to save a checkpoint the name must end in .safetensors or .ckpt");
    TensorFile content = graph ? native_content(*graph) : TensorFile();
    for (const auto& [name, tensor] : checkpoint.tensors) {
      const auto [entry, added] = content.tensors.emplace(name, tensor);
      if (!added && (entry->second.type() != tensor.type() ||
                     bytes_of(dense_on_cpu(entry->second)) != bytes_of(on_cpu(tensor))))
        fail("'{}' names both a parameter and a weight of the graph, and they differ", name);
    }
    content.metadata[checkpoint_key] = describe(checkpoint.position);
    write_safetensors(path, content);
  });
}

/// For a layerwise parameter, this rank's rows of the entry.
Tensor own_part(const Tensor& parameter, const Tensor& entry) {
  if (!is_layerwise(parameter) || entry.rank() == 0 || entry.dim(0) != parameter.dim(0) * dist::size())
    return entry;
  return split(entry, 0, Shape(dist::size(), parameter.dim(0)))[dist::rank()];
}

/// A checkpoint need not have these: the optimizer then goes on from the half floats.
bool is_master_weight(const std::string& name, const Tensor& parameter) {
  return name.starts_with("master.") && residence_of(parameter).weight.defined();
}

/// Floats convert to floats and integers to integers. Across the two, as with quantised weights, the numbers
/// would mean something else.
bool can_take(const Tensor& parameter, const Tensor& entry) {
  return entry.shape() == parameter.shape() && is_floating(entry.dtype()) == is_floating(parameter.dtype()) &&
         fits_in(entry, parameter.dtype());
}

}  // namespace

void save_parameters(const nn::Cell& cell, bool is_shared, const std::filesystem::path& path,
                     const std::optional<RunPosition>& position, const std::optional<Graph>& graph,
                     const NamedTensors& further) {
  Checkpoint checkpoint{uniquely_named(cell.get_parameters()), position};
  checkpoint.tensors.insert(further.begin(), further.end());
  if (!is_shared) return write_checkpoint(path, checkpoint, graph);
  for (const Parameter& each : cell.get_parameters()) {
    const Tensor whole = is_in_pieces(each)   ? dist::gather_parameter(each)
                         : is_layerwise(each) ? dist::all_gather(each).contiguous()
                                              : Tensor(each);
    if (dist::rank() == 0) checkpoint.tensors[each.name()] = on_cpu(whole);
  }
  on_first_rank([&] { write_checkpoint(path, checkpoint, graph); }, "a checkpoint");
}

Checkpoint read_checkpoint(const std::filesystem::path& path, const nn::Cell& cell) {
  if (has_extension(path, ".ckpt")) {
    return about_file(path, [&] {
      const TensorFile content = read_ckpt(path);
      return Checkpoint{content.tensors, position_in(content.metadata)};
    });
  }
  if (!has_extension(path, ".safetensors")) return {load_tensors(path)};
  return about_file(path, [&] {
    const TensorFile content = read_safetensors(path);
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
      if (!is_master_weight(name, parameter)) report.missing.push_back(name);
    } else if (!can_take(parameter, own_part(parameter, entries.at(name)))) {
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
  const auto is_spread = [](const Parameter& each) { return is_in_pieces(each) || is_layerwise(each); };
  save_parameters(cell, std::ranges::any_of(cell.get_parameters(), is_spread), path);
}

LoadReport load_parameters(const nn::Cell& cell, const NamedTensors& entries) {
  LoadReport report = match_parameters(cell, entries);
  const Parameters parameters = cell.get_parameters();
  if (!parameters.empty() && report.unused.size() == entries.size())
    fail("no entry has the name of a parameter; {:.1000}", to_string(report));
  for (const Parameter& parameter : parameters) {
    const auto entry = entries.find(parameter.name());
    if (entry == entries.end()) continue;
    if (const Tensor value = own_part(parameter, entry->second); can_take(parameter, value))
      assign(parameter, checked_cast(value, parameter.dtype()));
  }
  return report;
}

LoadReport load_checkpoint(const nn::Cell& cell, const std::filesystem::path& path) {
  const Checkpoint checkpoint = read_checkpoint(path, cell);
  return about_file(path, [&] { return load_parameters(cell, checkpoint.tensors); });
}

}  // namespace train
}  // namespace engine
