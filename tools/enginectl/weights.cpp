// Options that name weights by a pattern.
#include <fmt/format.h>
#include <fnmatch.h>

#include <sstream>

#include "commands.hpp"

namespace enginectl {

using namespace engine;

Parameters matching_weights(const nn::Cell& cell, const std::string& pattern, std::string_view option) {
  Parameters weights = cell.get_parameters();
  std::erase_if(weights, [&](const Parameter& weight) {
    return weight.name() != pattern && fnmatch(pattern.c_str(), weight.name().c_str(), 0) != 0;
  });
  if (weights.empty())
    throw UsageError(fmt::format("{}: no weight's name matches '{}'; 'enginectl inspect --text' shows them",
                                 option, pattern));
  return weights;
}

void shard_weights(nn::Cell& cell, const std::vector<std::string>& shards) {
  std::map<std::string, Ints> plan;
  for (const std::string& shard : shards) {
    const std::size_t equals = shard.rfind('=');
    const std::string malformed =
        fmt::format("--shard takes PATTERN=N,N with the slices along each axis, got '{}'", shard);
    if (equals == std::string::npos) throw UsageError(malformed);
    Ints slices;
    std::istringstream numbers(shard.substr(equals + 1));
    for (std::string number; std::getline(numbers, number, ',');) {
      slices.push_back(0);
      if (!(std::istringstream(number) >> slices.back() >> std::ws).eof() || slices.back() < 1)
        throw UsageError(malformed);
    }
    for (const Parameter& weight : matching_weights(cell, shard.substr(0, equals), "--shard"))
      plan[weight.name()] = slices;
  }
  if (!plan.empty()) cell.shard({}, plan);
}

}  // namespace enginectl
