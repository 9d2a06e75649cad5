// Options that name weights by a pattern.
#include <fmt/format.h>
#include <fnmatch.h>

#include <sstream>

#include "commands.hpp"

namespace enginectl {

using namespace engine;

namespace {

template <class Weight, class NameOf>
std::vector<Weight> matching(std::vector<Weight> weights, const NameOf& name_of, const std::string& pattern,
                             std::string_view option) {
  std::erase_if(weights, [&](const Weight& weight) {
    const std::string& name = std::invoke(name_of, weight);
    return name != pattern && fnmatch(pattern.c_str(), name.c_str(), 0) != 0;
  });
  if (weights.empty())
    throw UsageError(fmt::format("{}: no weight's name matches '{}'; 'enginectl inspect --text' shows them",
                                 option, pattern));
  return weights;
}

}  // namespace

Parameters matching_weights(const nn::Cell& cell, const std::string& pattern, std::string_view option) {
  return matching(cell.get_parameters(), &Parameter::name, pattern, option);
}

std::vector<std::string> matching_weights(const Graph& graph, const std::string& pattern,
                                          std::string_view option) {
  std::vector<std::string> names;
  for (const auto& [name, weight] : graph.weights()) names.push_back(name);
  return matching(std::move(names), std::identity(), pattern, option);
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
