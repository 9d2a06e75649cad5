#include "io/onnx/item.hpp"

#include "engine/ops/debug.hpp"
#include "io/onnx/converter.hpp"
#include "trace/recorder.hpp"

namespace engine::detail::onnx {
namespace {

using Packed = Sequence::Packed;

Packed pack(const Tensor& rows) {
  const Shape item(rows.shape().begin() + 1, rows.shape().end());
  return {flatten(rows), broadcast_to(as_scalar(item.count()), {rows.dim(0)}),
          flatten(broadcast_to(sizes_as_tensor(item), {rows.dim(0), item.size()})), item.size()};
}

std::optional<std::size_t> common_rank(std::optional<std::size_t> a, std::optional<std::size_t> b) {
  if (a && b && a != b) unsupported("a sequence whose items differ in rank, unless its length is fixed,");
  return a ? a : b;
}

Packed joined(const std::vector<Packed>& parts) {
  std::array<Tensors, 3> columns;
  std::optional<std::size_t> rank;
  for (const Packed& part : parts) {
    columns[0].push_back(part.elements);
    columns[1].push_back(part.counts);
    columns[2].push_back(part.sizes);
    rank = common_rank(rank, part.rank);
  }
  return {concat(columns[0]), concat(columns[1]), concat(columns[2]), rank};
}

std::size_t known_rank(const Packed& all) {
  if (!all.rank) unsupported("reading a sequence before the graph has put anything in it");
  return *all.rank;
}

/// As an int64 scalar in [0, length + spare).
Tensor checked_position(const Tensor& position, const Dim& length, std::int64_t spare = 0) {
  const Tensor given = cast(reshape(position, {}), DType::int64);
  Tensor index = where(given < 0, given + as_scalar(length), given);
  ensure(logical_and(index >= 0, index < as_scalar(length + spare)), "the position is outside the sequence");
  return index;
}

Tensor elements_before(const Packed& all, const Tensor& index) {
  return sum(where(arange(all.counts.dim(0)) < index, all.counts, 0));
}

Tensor shapes_of(const Packed& all) { return reshape(all.sizes, {all.counts.dim(0), known_rank(all)}); }

/// The items before `end`, and those from `start` on.
std::vector<Packed> both_sides(const Packed& all, const Tensor& end, const Tensor& start) {
  const Shape at =
      tensor_as_sizes(stack({end, elements_before(all, end), start, elements_before(all, start)}));
  const std::size_t rank = all.rank.value_or(0);
  return {{slice(all.elements, 0, 0, at[1]), slice(all.counts, 0, 0, at[0]),
           slice(all.sizes, 0, 0, at[0] * rank), all.rank},
          {slice(all.elements, 0, at[3]), slice(all.counts, 0, at[2]), slice(all.sizes, 0, at[2] * rank),
           all.rank}};
}

Tensor concatenate(const Packed& all, std::int64_t given_axis) {
  const Tensor shapes = shapes_of(all);
  const Tensor first = gather(shapes, Tensor::scalar(0));
  const std::size_t axis = Shape(known_rank(all), 1).axis(given_axis);
  const Tensor is_joined = arange(known_rank(all)) == axis;
  ensure(logical_or(shapes == first, is_joined),
         "the items of the sequence differ on an axis that is not joined");
  const Tensor lengths = select(shapes, 1, axis);
  const Shape shape = tensor_as_sizes(where(is_joined, sum(lengths), first));
  const Dim outer = Shape(shape.begin(), shape.begin() + axis).count();
  const Dim inner = Shape(shape.begin() + axis + 1, shape.end()).count();

  const Tensor ends = cumsum(lengths);
  const Tensor endings = scatter_elements(zeros({shape[axis] + 1}, DType::int64), ends,
                                          ones(ends.shape(), DType::int64), 0, Scatter::add);
  const Tensor item = slice(cumsum(endings), 0, 0, -1);  // of each position on the axis
  const Tensor within = arange(shape[axis]) - gather(ends - lengths, item);
  const Tensor row = unsqueeze(arange(outer), {1}) * gather(lengths, item) + within;
  const Tensor start = gather(cumsum(all.counts) - all.counts, item) + row * as_scalar(inner);
  return reshape(gather(all.elements, unsqueeze(start, {2}) + arange(inner)), shape);
}

std::int64_t list_position(const Tensor& position, const Tensors& items, std::int64_t spare = 0) {
  const auto index = position.item<std::int64_t>();
  if (index < -std::ssize(items) || index >= std::ssize(items) + spare)
    fail<IndexError>("the position {} is outside a sequence of {}", index, items.size());
  return index < 0 ? index + std::ssize(items) : index;
}

}  // namespace

const Tensors* Sequence::listed() const {
  const auto* list = std::get_if<Listed>(&form_);
  return list != nullptr ? &list->items : nullptr;
}

Packed Sequence::packed() const {
  if (const auto* all = std::get_if<Packed>(&form_)) return *all;
  if (const auto* all = std::get_if<Stacked>(&form_)) return pack(all->rows);
  const Tensor none = Tensor::empty({0}, DType::int64);
  std::vector<Packed> parts{{Tensor::empty({0}, dtype()), none, none, std::nullopt}};
  for (const Tensor& item : *listed()) parts.push_back(pack(unsqueeze(item, {0})));
  return joined(parts);
}

DType Sequence::dtype() const {
  if (const auto* list = std::get_if<Listed>(&form_)) return list->dtype;
  if (const auto* all = std::get_if<Stacked>(&form_)) return all->rows.dtype();
  return std::get<Packed>(form_).elements.dtype();
}

Dim Sequence::length() const {
  if (const auto* all = std::get_if<Stacked>(&form_)) return all->rows.dim(0);
  return listed() != nullptr ? listed()->size() : std::get<Packed>(form_).counts.dim(0);
}

Tensor Sequence::at(const Tensor& position) const {
  if (const auto* all = std::get_if<Stacked>(&form_)) return gather(all->rows, reshape(position, {}));
  if (const Tensors* items = listed(); items != nullptr && !items->empty()) {
    if (!position.is_traced()) return (*items)[list_position(position, *items)];
    return branch(cast(position, DType::int32), items->size(),
                  [&](std::size_t i) { return Tensors{(*items)[i]}; })[0];
  }
  const Packed all = packed();
  Tensor index = checked_position(position, length());
  const Shape shape = tensor_as_sizes(gather(shapes_of(all), index));
  return reshape(gather(all.elements, arange(shape.count()) + elements_before(all, index)), shape);
}

Sequence Sequence::inserted(const Tensor& item, const Tensor& position) const {
  if (item.dtype() != dtype()) fail<TypeError>("a sequence of {} cannot take a {}", dtype(), item.type());
  if (listed() != nullptr && !(position.defined() && position.is_traced())) {
    Tensors items = *listed();
    items.insert(position.defined() ? items.begin() + list_position(position, items, 1) : items.end(), item);
    return Listed{dtype(), items};
  }
  std::vector parts{packed()};
  if (position.defined()) {
    Tensor index = checked_position(position, length(), 1);
    parts = both_sides(parts[0], index, index);
  }
  parts.insert(parts.begin() + 1, pack(unsqueeze(item, {0})));
  return joined(parts);
}

Sequence Sequence::erased(const Tensor& position) const {
  if (!position.defined()) return erased(Tensor::scalar(-1));
  if (listed() != nullptr && !position.is_traced()) {
    Tensors items = *listed();
    items.erase(items.begin() + list_position(position, items));
    return Listed{dtype(), items};
  }
  Tensor index = checked_position(position, length());
  return joined(both_sides(packed(), index, index + 1));
}

Tensor Sequence::concatenated(std::int64_t axis) const {
  if (listed() != nullptr) return concat(*listed(), axis);
  const auto* all = std::get_if<Stacked>(&form_);
  if (all == nullptr) return concatenate(packed(), axis);
  Shape shape(all->rows.shape().begin() + 1, all->rows.shape().end());
  const std::size_t joined = shape.axis(axis);
  shape[joined] = shape[joined] * length();
  return reshape(stacked(static_cast<std::int64_t>(joined)), shape);
}

Tensor Sequence::stacked(std::int64_t axis) const {
  if (listed() != nullptr) return stack(*listed(), axis);
  if (const auto* all = std::get_if<Stacked>(&form_)) return move_axis(all->rows, 0, axis);
  const Packed all = packed();
  const Tensor shapes = shapes_of(all);
  const Tensor widest = maximum(amax(shapes, {0}), 0);
  ensure(shapes == widest, "items that are stacked must have one shape");
  return move_axis(reshape(all.elements, with_front(length(), tensor_as_sizes(widest))), 0, axis);
}

const Tensor& Item::as_tensor() const {
  if (sequence) fail<FileError>("expected a tensor, got a sequence");
  return tensor;
}

Tensors Crossing::flatten(const Items& items) {
  if (!kinds_) {
    kinds_.emplace();
    for (const Item& item : items)
      kinds_->push_back({item.sequence.has_value(), item.is_present.defined(), item.format});
  }
  if (items.size() != kinds_->size())
    fail<FileError>("expected {} values from a subgraph, got {}", kinds_->size(), items.size());
  Tensors tensors;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const auto& [tensor, sequence, is_present, format, labels] = items[i];
    if (labels) unsupported("text as a result of a branch or loop");
    Kind& kind = (*kinds_)[i];
    if (sequence.has_value() != kind.is_sequence || (is_present.defined() && !kind.is_optional))
      fail<FileError>("value {} of a subgraph changes its kind", i);
    if (kind.is_optional) tensors.push_back(is_present.defined() ? is_present : Tensor::scalar(true));
    if (!sequence) {
      tensors.push_back(tensor);
      continue;
    }
    const Packed all = sequence->packed();
    kind.rank = common_rank(kind.rank, all.rank);
    tensors.insert(tensors.end(), {all.elements, all.counts, all.sizes});
  }
  return tensors;
}

Items Crossing::restore(std::span<const Tensor> tensors) const {
  auto next = tensors.begin();
  Items items;
  for (const Kind& kind : kinds_.value()) {
    const Tensor is_present = kind.is_optional ? *next++ : Tensor();
    items.push_back(kind.is_sequence ? Item(Sequence(Packed{next[0], next[1], next[2], kind.rank}))
                                     : Item(*next));
    items.back().is_present = is_present;
    items.back().format = kind.format;
    next += kind.is_sequence ? 3 : 1;
  }
  return items;
}

}  // namespace engine::detail::onnx
