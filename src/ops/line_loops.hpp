// The loops of the operators that go along axes. Lines that lie side by side are taken a strip at a time, so
// that memory is read in order and the compiler can vectorise across them. They are in a header so that a
// backend can compile them again for wider vectors.
#pragma once

#include <array>
#include <functional>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "engine/ops/define.hpp"
#include "ops/layout.hpp"
#include "ops/scalar_math.hpp"

namespace engine::detail {

inline constexpr std::int64_t max_strip_width = 1024;

/// `width` neighbouring lines, by the offsets of their first elements and of their reductions. They lie side
/// by side, or with an `inner` of 1, one after another.
struct Strip {
  std::int64_t first;
  std::int64_t result;
  std::int64_t width;
};
using StripLoop = void (*)(const KernelArgs& args, const Lines& lines, const Strip& strip);

/// Calls `loop`, which is like a StripLoop, for each strip.
template <class Loop>
Kernel strip_kernel(int threads, const Lines& lines, Loop loop) {
  const std::int64_t neighbours = lines.inner == 1 ? lines.outer : lines.inner;
  const std::int64_t share = ceil_div(lines.outer * lines.inner, threads == 1 ? 1 : 4 * threads);
  const std::int64_t width = std::min(lines.inner == 1 ? share : round_up(share, 64), max_strip_width);
  const std::int64_t across = ceil_div(neighbours, width);
  return {[=](const KernelArgs& args) {
    parallel_ranges(
        threads, lines.inner == 1 ? across : lines.outer * across, [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t task = begin; task < end; ++task) {
            const std::int64_t outer = across == 1 ? task : task / across;
            const std::int64_t line = (task - outer * across) * width;
            loop(args, lines,
                 Strip{lines.inner == 1 ? line * lines.length : outer * lines.length * lines.inner + line,
                       outer * lines.inner + line, std::min(width, neighbours - line)});
          }
        });
  }};
}

/// The attribute "axes", or else "axis".
Ints named_axes(const Attributes& attributes);
/// The kernel of a reduction, a search or a running result, with this loop.
Kernel line_kernel(KernelRequest& request, StripLoop loop);
Kernel reference_line_kernel(KernelRequest& request);

/// Combines consecutive elements. Several partial results let the steps overlap.
template <class Total, class T, class Combine>
Total fold_line(const T* line, std::int64_t length, Total identity, const Combine& combine) {
  constexpr std::int64_t lanes = std::min<std::int64_t>(128 / sizeof(Total), 32);
  Total total = identity;
  std::int64_t i = 0;
  // The compiler regroups a sum of narrow integers itself.
  if (length >= 2 * lanes && !(std::is_integral_v<Total> && sizeof(T) < sizeof(Total))) {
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

// How each reduction combines elements of type T.

template <class T>
struct Summing : std::plus<> {
  static constexpr Accumulator<T> identity = 0;
};
template <class T>
struct Averaging : Summing<T> {
  static constexpr bool averages = true;
};
template <class T>
struct Multiplying : std::multiplies<> {
  static constexpr Accumulator<T> identity = 1;
};
template <class T>
struct Largest {
  using Value = Loaded<Computed<T>>;
  static constexpr Value identity = lowest_value<Computed<T>>;
  Value operator()(Value a, Value b) const { return larger(a, b); }
};
template <class T>
struct Smallest {
  using Value = Loaded<Computed<T>>;
  static constexpr Value identity = highest_value<Computed<T>>;
  Value operator()(Value a, Value b) const { return smaller(a, b); }
};

template <template <class> class Rule, class T, class Result = Loaded<T>>
void reduce_strip(const KernelArgs& args, const Lines& lines, const Strip& strip) {
  constexpr Rule<T> combine;
  const std::int64_t width = strip.width;
  using Total = std::remove_const_t<decltype(combine.identity)>;
  alignas(64) std::array<Total, max_strip_width> totals;
  std::fill_n(totals.begin(), width, combine.identity);
  for (std::int64_t part = 0; part < lines.leading; ++part) {
    const auto* row =
        args.input<Loaded<T>>(0) + part * lines.outer * lines.length * lines.inner + strip.first;
    for (std::int64_t j = 0; lines.inner == 1 && j < width; ++j, row += lines.length)
      totals[j] = combine(totals[j], fold_line(row, lines.length, combine.identity, combine));
    for (std::int64_t i = 0; lines.inner > 1 && i < lines.length; ++i, row += lines.inner) {
      for (std::int64_t j = 0; j < width; ++j) totals[j] = combine(totals[j], convert<Total>(row[j]));
    }
  }
  Result* results = args.output<Result>() + strip.result;
  const auto count = static_cast<double>(lines.leading * lines.length);
  for (std::int64_t j = 0; j < width; ++j) {
    if constexpr (requires { Rule<T>::averages; }) {
      results[j] = convert<Result>(static_cast<double>(totals[j]) / count);
    } else {
      results[j] = convert<Result>(totals[j]);
    }
  }
}

/// The first place of a value, or of NaN, which must be there.
template <class T, class Value>
std::int64_t place_in_line(const T* line, std::int64_t length, Value value) {
  const auto matches = [value](Value x) {
    return static_cast<int>(x == value) | static_cast<int>(is_nan_value(x));
  };
  std::int64_t start = 0;
  for (constexpr std::int64_t block = 32; start + block < length; start += block) {
    int found = 0;
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < block; ++i) found |= matches(line[start + i]);
    if (found != 0) break;
  }
  return std::find_if(line + start, line + length, matches) - line;
}

/// Finds the extreme, and then its first place. NaN counts as the extreme.
template <template <class> class Rule, class T>
void locate_strip(const KernelArgs& args, const Lines& lines, const Strip& strip) {
  constexpr Rule<T> combine;
  const std::int64_t width = strip.width;
  using Value = typename Rule<T>::Value;
  const auto* first = args.input<Loaded<T>>(0) + strip.first;
  std::int64_t* places = args.output<std::int64_t>() + strip.result;
  if (lines.inner == 1) {
    for (std::int64_t j = 0; j < width; ++j, first += lines.length)
      places[j] =
          place_in_line(first, lines.length, fold_line(first, lines.length, combine.identity, combine));
    return;
  }
  std::array<Value, max_strip_width> extremes;
  std::fill_n(extremes.begin(), width, combine.identity);
  for (std::int64_t i = 0; i < lines.length; ++i) {
    for (std::int64_t j = 0; j < width; ++j) extremes[j] = combine(extremes[j], first[i * lines.inner + j]);
  }
  // Positions vectorise best in the values' own type, so long lines are searched in parts.
  constexpr std::int64_t part = 127;
  std::array<Value, max_strip_width> found;
  for (std::int64_t start = (lines.length - 1) / part * part; start >= 0; start -= part) {
    std::fill_n(found.begin(), width, part);
    for (std::int64_t i = std::min(part, lines.length - start); i-- > 0;) {
      const auto* row = first + (start + i) * lines.inner;
      for (std::int64_t j = 0; j < width; ++j) {
        const Value unless_nan = row[j] == extremes[j] ? static_cast<Value>(i) : found[j];
        found[j] = is_nan_value(row[j]) ? static_cast<Value>(i) : unless_nan;
      }
    }
    for (std::int64_t j = 0; j < width; ++j) {
      if (found[j] != part) places[j] = start + static_cast<std::int64_t>(found[j]);
    }
  }
}

/// Takes `Count` lines side by side through `rows` more elements.
template <template <class> class Rule, class T, std::int64_t Count>
void accumulate_lines(const Loaded<T>* __restrict in, Loaded<T>* __restrict out, std::int64_t rows,
                      std::int64_t stride, Accumulator<T>* __restrict totals) {
  for (; rows > 0; --rows, in += stride, out += stride) {
#pragma GCC unroll 4
    for (std::int64_t j = 0; j < Count; ++j) {
      totals[j] = Rule<T>()(totals[j], convert<Accumulator<T>>(in[j]));
      out[j] = convert<Loaded<T>>(totals[j]);
    }
  }
}

/// In order, since a product of later elements alone may overflow where no result does. Lines that lie side
/// by side take turns of a few elements, so that memory is read nearly in order and their chains overlap.
template <template <class> class Rule, class T>
void accumulate_strip(const KernelArgs& args, const Lines& lines, const Strip& strip) {
  const std::int64_t turn = lines.inner == 1 ? lines.length : 8;
  const std::int64_t apart = lines.inner == 1 ? lines.length : 1;
  alignas(64) std::array<Accumulator<T>, max_strip_width> totals;
  std::fill_n(totals.begin(), strip.width, Rule<T>::identity);
  for (std::int64_t start = 0; start < lines.length; start += turn) {
    const auto* in = args.input<Loaded<T>>(0) + strip.first + start * lines.inner;
    auto* out = args.output<Loaded<T>>() + strip.first + start * lines.inner;
    const std::int64_t rows = std::min(turn, lines.length - start);
    std::int64_t j = 0;
    for (; lines.inner > 1 && j + 16 <= strip.width; j += 16)
      accumulate_lines<Rule, T, 16>(in + j, out + j, rows, lines.inner, &totals[j]);
    for (; j < strip.width; ++j)
      accumulate_lines<Rule, T, 1>(in + j * apart, out + j * apart, rows, lines.inner, &totals[j]);
  }
}

/// `Compiled<loop>::value` for an operator's loop on elements of type T, or null.
template <template <StripLoop> class Compiled, class T>
StripLoop line_loop(op::Id id) {
  switch (id) {
    case op::amax: return Compiled<reduce_strip<Largest, T>>::value;
    case op::amin: return Compiled<reduce_strip<Smallest, T>>::value;
    case op::argmax: return Compiled<locate_strip<Largest, T>>::value;
    case op::argmin: return Compiled<locate_strip<Smallest, T>>::value;
    default: break;
  }
  if constexpr (!std::is_same_v<T, bool>) {
    if (id == op::sum) return Compiled<reduce_strip<Summing, T>>::value;
    if (id == op::prod) return Compiled<reduce_strip<Multiplying, T>>::value;
    if (id == op::cumsum) return Compiled<accumulate_strip<Summing, T>>::value;
    if (id == op::cumprod) return Compiled<accumulate_strip<Multiplying, T>>::value;
  }
  if constexpr (is_floating(dtype_of<T>)) {
    if (id == op::mean) return Compiled<reduce_strip<Averaging, T>>::value;
  }
  return nullptr;
}

}  // namespace engine::detail
