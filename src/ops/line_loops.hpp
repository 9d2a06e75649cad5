// The loops of the operators that go along axes. Lines that lie side by side are taken a strip at a time, so
// that memory is read in order and the compiler can vectorise across them.
#pragma once

#include <array>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"

namespace engine::detail {

inline constexpr std::int64_t strip_width = 256;

/// `width` neighbouring lines, by the offsets of their first elements and of their reductions.
struct Strip {
  std::int64_t first;
  std::int64_t result;
  std::int64_t width;
};
using StripLoop = void (*)(const KernelArgs& args, const Lines& lines, const Strip& strip);

inline Kernel strip_kernel(const KernelRequest& request, const Lines& lines, StripLoop loop) {
  const std::int64_t across = ceil_div(lines.inner, strip_width);
  return {[=, threads = threads_for(request.inputs[0].count(), request.threads)](const KernelArgs& args) {
    parallel_ranges(threads, lines.outer * across, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t outer = across == 1 ? task : task / across;
        const std::int64_t column = (task - outer * across) * strip_width;
        loop(args, lines,
             {outer * lines.length * lines.inner + column, outer * lines.inner + column,
              std::min(strip_width, lines.inner - column)});
      }
    });
  }};
}

/// Combines consecutive elements. Several partial results let the steps overlap.
template <class Total, class T, class Combine>
Total fold_line(const T* line, std::int64_t length, Total identity, const Combine& combine) {
  constexpr std::int64_t lanes = std::min<std::int64_t>(128 / sizeof(Total), 32);
  Total total = identity;
  std::int64_t i = 0;
  if (length >= 2 * lanes) {
    std::array<Total, lanes> partial;
    partial.fill(identity);
    for (; i + lanes <= length; i += lanes) {
#pragma GCC unroll 8
      for (std::int64_t j = 0; j < lanes; ++j) partial[j] = combine(partial[j], convert<Total>(line[i + j]));
    }
    for (std::int64_t j = 0; j < lanes / 4; ++j) {
      const auto pair = [&](std::int64_t at) { return combine(partial[at], partial[at + lanes / 2]); };
      total = combine(total, combine(pair(j), pair(j + lanes / 4)));
    }
  }
  for (; i < length; ++i) total = combine(total, convert<Total>(line[i]));
  return total;
}

}  // namespace engine::detail
