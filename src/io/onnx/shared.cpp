// Compositions that several families of converters use.
#include <cmath>

#include "core/symbols.hpp"
#include "core/tensor_detail.hpp"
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

Tensor as_scalar(const Dim& size, DType dtype) {
  if (size.is_static()) return cast_on_cpu(Tensor::scalar(size.value()), dtype);
  return cast(reshape(sizes_as_tensor({size}), {}), dtype);
}

Ints axes_from(std::size_t first, const Tensor& x) {
  Ints axes;
  for (std::size_t axis = first; axis < x.rank(); ++axis) axes.push_back(static_cast<std::int64_t>(axis));
  return axes;
}

Tensor aligned_at(const Tensor& x, const Tensor& reference, std::int64_t axis) {
  Shape shape = x.shape();
  while (reference.shape().axis(axis) + shape.rank() < reference.rank()) shape.push_back(1);
  return reshape(x, shape);
}

void require_rank(const Tensor& x, std::size_t least, std::size_t most) {
  if (x.rank() < least || x.rank() > most)
    fail("expected {}{} axes, got {}", least,
         most == least      ? ""
         : most == max_rank ? " or more"
                            : fmt::format(" to {}", most),
         x.type());
}

Shape with_axis(Shape shape, std::int64_t axis, const Shape& sizes) {
  std::size_t at = shape.axis(axis);
  shape.erase(at);
  for (const Dim& size : sizes) shape.insert(at++, size);
  return shape;
}

Tensor repeated(const Tensor& x, const Shape& times) {
  Shape single;
  Shape copies;
  Shape merged;
  for (std::size_t axis = 0; axis < times.size(); ++axis) {
    const Dim& size = x.shape()[axis];
    for (Shape* shape : {&single, &copies}) shape->push_back(size);
    merged.push_back(size * times[axis]);
    if (times[axis] == 1) continue;
    single.push_back(1);
    copies.push_back(times[axis]);
  }
  return single == copies ? x : reshape(broadcast_to(reshape(x, single), copies), merged);
}

Tensor repeated(const Tensor& x, std::int64_t axis, const Dim& times) {
  return repeated(x, with_axis(Shape(x.rank(), 1), axis, {times}));
}

Tensor pad_or_crop(Tensor x, const Shape& before, const Shape& after, const TensorLike& value) {
  Shape shape = x.shape();
  Shape added_before;
  Shape added_after;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    added_before.push_back(max(before[axis], 0));
    added_after.push_back(max(after[axis], 0));
    shape[axis] = shape[axis] + before[axis] + after[axis];
  }
  if (added_before != Shape(shape.size(), 0) || added_after != added_before)
    x = pad(x, added_before, added_after, value);
  // Cropping may reach into the padding at the other end.
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (before[axis].is_nonnegative() && after[axis].is_nonnegative()) continue;
    x = slice(x, axis, max(-before[axis], 0), max(x.dim(axis) + min(after[axis], 0), 0));
  }
  return x.shape() == shape ? x : reshape(x, shape);
}

Tensor with_length(const Tensor& x, std::int64_t axis, const Dim& length, const TensorLike& value) {
  const Shape none(x.rank(), 0);
  return pad_or_crop(x, none, with_axis(none, axis, {length - x.dim(axis)}), value);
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

Tensor index_within(const Tensor& index, const Tensor& size, Border border) {
  if (border == Border::edge) return minimum(maximum(index, 0), size - 1);
  if (border == Border::wrap) return index % size;
  const Tensor period = border == Border::reflect ? maximum(2 * size - 2, 1) : 2 * size;
  const Tensor phase = index % period;
  return minimum(phase, (border == Border::reflect ? period : period - 1) - phase);
}

}  // namespace engine::detail::onnx
