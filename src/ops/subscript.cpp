#include "engine/ops/subscript.hpp"

#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "ops/families.hpp"
#include "ops/shaping.hpp"
#include "trace/tape.hpp"
#include "trace/variables.hpp"

namespace engine {

using namespace detail;

namespace {

using Indices = std::span<const TensorIndex>;

const Tensor* mask_in(const TensorIndex& index) {
  const auto* tensor = std::get_if<Tensor>(&index.content);
  return tensor != nullptr && tensor->dtype() == DType::boolean ? tensor : nullptr;
}

/// How many axes an ellipsis stands for.
std::int64_t unnamed_axes(const Tensor& x, Indices indices) {
  std::size_t named = 0;
  std::size_t ellipses = 0;
  for (const TensorIndex& index : indices) {
    const auto* mark = std::get_if<IndexMark>(&index.content);
    ellipses += mark != nullptr && *mark == ellipsis ? 1 : 0;
    named += mark != nullptr ? 0 : mask_in(index) != nullptr ? mask_in(index)->rank() : 1;
  }
  if (ellipses > 1) fail<IndexError>("a subscript can have only one ellipsis");
  if (named > x.rank()) fail<IndexError>("the subscript indexes {} axes of {}", named, x.type());
  return static_cast<std::int64_t>(x.rank() - named);
}

/// x with the axes that the mask covers, from `axis` on, as one.
Tensor merged_under(const Tensor& x, std::int64_t axis, const Tensor& mask) {
  Shape shape = x.shape();
  for (const Dim& size : mask.shape()) {
    if (differ(size, shape[axis]))
      fail<IndexError>("the mask {} does not fit {} at axis {}", mask.type(), x.type(), axis);
    shape.erase(axis);
  }
  shape.insert(axis, mask.shape().count());
  return reshape(x, shape);
}

/// The axes of the positions replace the indexed ones if those are neighbours, and otherwise come first.
Tensor gathered_at(Tensor x, const Ints& axes, Tensors positions) {
  if (axes.size() == 1) return gather(x, positions[0], axes[0]);
  Shape common;
  for (const Tensor& each : positions) common = broadcast_shapes(common, each.shape());
  for (std::int64_t i = 0; i < std::ssize(axes); ++i) {
    positions[i] = broadcast_to(positions[i], common);
    x = move_axis(x, axes[i], i);
  }
  x = gather_nd(x, stack(positions, -1));
  const bool are_neighbours = axes.back() - axes[0] + 1 == std::ssize(axes);
  for (std::int64_t i = 0; are_neighbours && i < axes[0]; ++i) x = move_axis(x, std::ssize(common) + i, i);
  return x;
}

Tensor subscripted(Tensor x, Indices indices) {
  const std::int64_t unnamed = unnamed_axes(x, indices);
  Ints axes;
  Tensors positions;
  std::int64_t axis = 0;
  for (const TensorIndex& index : indices) {
    if (const auto* position = std::get_if<Dim>(&index.content)) {
      x = select(x, axis, *position);
    } else if (const auto* range = std::get_if<Slice>(&index.content)) {
      x = slice(x, axis++, range->start, range->stop, range->step);
    } else if (const auto* mark = std::get_if<IndexMark>(&index.content)) {
      if (*mark == new_axis) x = unsqueeze(x, {axis});
      axis += *mark == new_axis ? 1 : unnamed;
    } else if (const Tensor* mask = mask_in(index)) {
      x = merged_under(x, axis, *mask);
      axes.push_back(axis++);
      positions.push_back(flat_nonzero(*mask));
    } else {
      const auto& given = std::get<Tensor>(index.content);
      if (!is_integer(given.dtype()))
        fail<TypeError>("an index must be integers or a bool mask, got {}", given.type());
      axes.push_back(axis++);
      positions.push_back(cast(given, DType::int64));
    }
  }
  return axes.empty() ? x : gathered_at(x, axes, positions);
}

/// A copy of x with `value` in the part that the indices name.
Tensor with_part(const Tensor& x, Indices indices, const Tensor& value) {
  // This needs no size from the data.
  if (indices.size() == 1 && mask_in(indices[0]) != nullptr && value.rank() == 0 && x.rank() > 0)
    return masked_fill(x, aligned_at(*mask_in(indices[0]), x, 0), value);
  const Tensor places = subscripted(reshape(arange(x.shape().count()), x.shape()), indices);
  return reshape(scatter_elements(flatten(x), flatten(places), flatten(broadcast_to(value, places.shape()))),
                 x.shape());
}

/// Refuses what could not be stored in `target`, as the result of arithmetic on it.
const Tensor& storable(const Tensor& result, const Tensor& target) {
  if (is_floating(result.dtype()) && !is_floating(target.dtype()))
    fail<TypeError>("{} cannot hold the result, {}; cast it, or use the operator that returns a new tensor",
                    target.type(), result.type());
  require_broadcasts_to(result.shape(), target.shape(), "changing a tensor in place: the result");
  return result;
}

void store(const Tensor& target, const Tensor& value) {
  const ExactScope exact;
  require_write_access(target);
  const Tensor fitted = cast(value, target.dtype());
  overwrite(target, fitted.shape() == target.shape() ? fitted : reshape(fitted, target.shape()));
}

Tensor& update_in_place(Tensor& x, const Tensor& result) {
  store(x, storable(result, x));
  return x;
}

}  // namespace

struct Subscript::Source {
  Tensor whole;
  std::vector<TensorIndex> indices;
};

Subscript::Subscript(const Tensor& whole, Indices indices)
    : Tensor(subscripted(whole, indices)),
      source_(std::make_shared<const Source>(Source{whole, {indices.begin(), indices.end()}})) {}

Subscript Tensor::operator[](const Located<TensorIndex>& index) const {
  return {*this, {&static_cast<const TensorIndex&>(index), 1}};
}

Subscript Tensor::operator[](std::initializer_list<TensorIndex> indices) const {
  return {*this, {indices.begin(), indices.size()}};
}

void Subscript::write(const TensorLike& given) {
  if (!source_) fail("only the result of [] takes an assignment");
  const auto& [whole, indices] = *source_;
  const ExactScope exact;
  const Tensor value = given.as(dtype());
  require_broadcasts_to(value.shape(), shape(), "the assigned value");
  const auto is_tensor = [](const TensorIndex& index) {
    return std::holds_alternative<Tensor>(index.content);
  };
  if (mode().recorder == nullptr && !Tape::any_lives() && std::ranges::none_of(indices, is_tensor) &&
      storage_of(*this) == storage_of(whole))
    return copy_from(broadcast_to(value, shape()));
  Tensor::operator=(Tensor());  // a traced tensor cannot change while it has a view
  store(whole, with_part(whole, indices, value));
}

void Subscript::operator=(const Located<TensorLike>& value) && { write(value); }
void Subscript::operator+=(const Located<TensorLike>& value) && { write(storable(*this + value, *this)); }
void Subscript::operator-=(const Located<TensorLike>& value) && { write(storable(*this - value, *this)); }
void Subscript::operator*=(const Located<TensorLike>& value) && { write(storable(*this * value, *this)); }
void Subscript::operator/=(const Located<TensorLike>& value) && { write(storable(*this / value, *this)); }

Tensor& operator+=(Tensor& x, const Located<TensorLike>& y) { return update_in_place(x, x + y); }
Tensor& operator-=(Tensor& x, const Located<TensorLike>& y) { return update_in_place(x, x - y); }
Tensor& operator*=(Tensor& x, const Located<TensorLike>& y) { return update_in_place(x, x * y); }
Tensor& operator/=(Tensor& x, const Located<TensorLike>& y) { return update_in_place(x, x / y); }

}  // namespace engine
