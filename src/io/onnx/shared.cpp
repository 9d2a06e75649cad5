// Compositions that several families of converters use.
#include <cmath>

#include "core/symbols.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {

const Dim& unknown_element() {
  static const Dim unknown = make_symbol("_unknown");
  return unknown;
}

bool has_symbol_after(const Dim& size, int count) {
  std::set<std::string> symbols;
  size.collect_symbols(symbols);
  return std::ranges::any_of(symbols, [&](const std::string& symbol) {
    return symbol[0] == '_' && std::stoi(symbol.substr(1)) > count;
  });
}

Dim is_equal(const Dim& a, const Dim& b) { return differ(a, b) ? 0 : 1 - min(max(a - b, b - a), 1); }

void require_rank(const Tensor& x, std::size_t least, std::size_t most) {
  if (x.rank() < least || x.rank() > most)
    fail("expected {}{} axes, got {}", least,
         most == least      ? ""
         : most == max_rank ? " or more"
                            : fmt::format(" to {}", most),
         x.type());
}

Tensor translated(const Tensor& indices, const std::vector<std::int64_t>& table) {
  return gather(as_vector(table), clamp(indices, -1, std::ssize(table) - 1));
}

Tensor find_in(const Tensor& keys, const Tensor& x, const Tensor& values) {
  const std::int64_t count = keys.count();
  std::map<std::int64_t, std::int64_t> integers;
  std::map<double, std::int64_t> reals;
  std::int64_t of_nan = count;
  const bool is_real = is_floating(x.dtype());
  if (is_real) {
    for (std::int64_t i = 0; const double key : keys.to_vector<double>())
      (std::isnan(key) ? of_nan : reals[key]) = i++;
  } else {
    for (std::int64_t i = 0; const std::int64_t key : keys.to_vector<std::int64_t>()) integers[key] = i++;
  }
  const Tensor wide = cast(x, is_real ? DType::float64 : DType::int64);
  const auto value_at = [&](const std::vector<std::int64_t>& positions, const Tensor& places) {
    return gather(values.defined() ? gather(values, as_vector(positions)) : as_vector(positions), places);
  };
  // Small integers index a table, with a last place for all others.
  if (!integers.empty() && integers.begin()->first >= 0 && integers.rbegin()->first < 16 * count + 1024) {
    std::vector<std::int64_t> table(integers.rbegin()->first + 2, count);
    for (const auto& [key, position] : integers) table[key] = position;
    return value_at(table, clamp(wide, -1, std::ssize(table) - 1));
  }
  const auto search = [&]<class Key>(const std::map<Key, std::int64_t>& sorted) {
    std::vector<Key> rising;
    std::vector<std::int64_t> positions;
    for (const auto& [key, position] : sorted) {
      rising.push_back(key);
      positions.push_back(position);
    }
    const Tensor places = apply_one(builtin(op::position_in), {as_vector(rising), wide});
    positions.insert(positions.end(), {count, of_nan});
    return value_at(positions, of_nan < count ? where(is_nan(x), -1, places) : places);
  };
  return is_real ? search(reals) : search(integers);
}

}  // namespace engine::detail::onnx
