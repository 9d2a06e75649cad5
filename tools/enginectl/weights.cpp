// Options that name weights by a pattern.
#include <fmt/format.h>

#include <sstream>

#include "commands.hpp"

namespace enginectl {

using namespace engine;

namespace {

/// How much of the pattern's start stands for this character: itself, `?`, or a set such as `[0-3]` or
/// `[!ab]`.
std::size_t length_of_match(std::string_view pattern, char c) {
  const std::size_t first = pattern.starts_with("[!") || pattern.starts_with("[^") ? 2 : 1;
  const std::size_t end = pattern.starts_with('[') ? pattern.find(']', first + 1) : std::string_view::npos;
  if (end == std::string_view::npos) return pattern.starts_with('?') || pattern.starts_with(c) ? 1 : 0;
  bool is_in_set = false;
  for (std::size_t at = first; at < end; ++at) {
    const char low = pattern[at];
    if (at + 2 < end && pattern[at + 1] == '-') at += 2;
    is_in_set = is_in_set || (low <= c && c <= pattern[at]);
  }
  return is_in_set == (first == 1) ? end + 1 : 0;
}

/// As a shell matches a file's name.
bool matches(std::string_view name, std::string_view pattern) {
  // Only the latest star need ever take more, so the time is at most the product of the lengths.
  std::size_t after_star = std::string_view::npos;
  std::size_t star_end = 0;
  std::size_t next = 0;
  for (std::size_t at = 0; at < name.size();) {
    if (next < pattern.size() && pattern[next] == '*') {
      after_star = ++next;
      star_end = at;
    } else if (const std::size_t length = length_of_match(pattern.substr(next), name[at]); length > 0) {
      next += length;
      ++at;
    } else if (after_star != std::string_view::npos) {
      next = after_star;
      at = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', next) == std::string_view::npos;
}

template <class Weight, class NameOf>
std::vector<Weight> matching(std::vector<Weight> weights, const NameOf& name_of, const std::string& pattern,
                             std::string_view option) {
  std::erase_if(weights, [&](const Weight& weight) {
    const std::string& name = std::invoke(name_of, weight);
    return name != pattern && !matches(name, pattern);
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
