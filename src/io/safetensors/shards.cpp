// A safetensors file in shards, as Hugging Face's libraries write it: the "weight_map" of a JSON index names
// the file of each tensor.
#include <set>

#include "io/external_data.hpp"
#include "io/formats.hpp"
#include "io/json/json.hpp"

namespace engine::detail {
namespace {

constexpr const char* map_key = "weight_map";

/// The names of the tensors, by shard.
std::map<std::string, std::set<std::string>> read_index(const std::filesystem::path& path) {
  const JsonDocument document(read_bytes(InputFile(path)).bytes);
  if (!document.root().contains(map_key))
    fail<FileError>("this is not the index of a safetensors file in shards: it has no \"{}\"", map_key);
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& [name, file] : as_object(member(document.root(), map_key), map_key))
    shards[as_string(file, fmt::format("the file of '{}'", name))].insert(name);
  return shards;
}

}  // namespace

bool is_shard_index(const std::filesystem::path& path) {
  return JsonDocument(read_bytes(InputFile(path)).bytes).root().contains(map_key);
}

TensorFile read_shards(const std::filesystem::path& index) {
  TensorFile whole;
  for (const auto& entry : read_index(index)) {
    about_file(path_from_utf8(entry.first), [&] {
      TensorFile shard = read_safetensors(locate_external_file(index, entry.first));
      for (const std::string& name : entry.second) {
        if (!shard.tensors.contains(name))
          fail<FileError>("it lacks '{}', which the index places in it", name);
      }
      whole.tensors.merge(shard.tensors);
      if (!shard.tensors.empty()) fail<FileError>("another shard has '{}' too", shard.tensors.begin()->first);
      whole.metadata.merge(shard.metadata);
    });
  }
  return whole;
}

}  // namespace engine::detail
