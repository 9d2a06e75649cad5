#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

/// Of the calls that fit into so many seconds, and at least three. `agree` may overrule whether to go on.
inline double median_milliseconds(double seconds, const std::function<void()>& call,
                                  const std::function<bool(bool)>& agree = std::identity()) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::chrono::duration<double, std::milli>> times;
  for (const auto end = Clock::now() + std::chrono::duration<double>(seconds);
       agree(times.size() < 3 || Clock::now() < end);) {
    const Clock::time_point start = Clock::now();
    call();
    times.emplace_back(Clock::now() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2].count();
}
