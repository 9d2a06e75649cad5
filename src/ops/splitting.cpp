#include "ops/splitting.hpp"

#include <algorithm>

namespace engine::detail {

namespace {

constexpr std::int64_t whole = Splitting::whole;

/// `labels_of(shape, position)` for each input and then each output.
template <class LabelsOf>
Splitting labelled(const SplitCall& call, const LabelsOf& labels_of) {
  Splitting splitting;
  for (const auto& types : {call.inputs, call.outputs}) {
    for (const TensorType& type : types)
      splitting.labels.push_back(labels_of(type.shape, splitting.labels.size()));
  }
  return splitting;
}

}  // namespace

Splitting splitting_of(const Op& op, const SplitCall& call) {
  const auto has_rank = [](const TensorType& type) { return type.shape.has_rank(); };
  if (std::ranges::all_of(call.inputs, has_rank) && std::ranges::all_of(call.outputs, has_rank)) {
    if (op.split) return op.split(call);
    if (op.kind == OpKind::elementwise) return split_elementwise(call);
  }
  return labelled(call, [](const Shape& shape, std::size_t) { return Ints(shape.size(), whole); });
}

Ints leading_labels(std::size_t rank, std::size_t count) {
  Ints labels(rank, whole);
  for (std::size_t axis = 0; axis < std::min(rank, count); ++axis)
    labels[axis] = static_cast<std::int64_t>(axis);
  return labels;
}

Splitting split_broadcasting(const SplitCall& call, std::size_t matrix_axes) {
  return labelled(call, [&](const Shape& shape, std::size_t) {
    Ints labels(shape.size(), whole);
    for (std::size_t axis = 0; axis + matrix_axes < shape.size(); ++axis) {
      if (shape[axis] != 1) labels[axis] = static_cast<std::int64_t>(shape.size() - axis);
    }
    return labels;
  });
}

Splitting split_beside_axis(const SplitCall& call) {
  Ints labels = leading_labels(call.shape().size());
  labels[call.shape().axis(call.attribute(attr::axis))] = whole;
  for (const auto& types : {call.inputs, call.outputs}) {
    for (const TensorType& type : types) {
      for (std::size_t axis = 0; axis < labels.size(); ++axis) {
        if (type.shape[axis] != call.shape()[axis]) labels[axis] = whole;
      }
    }
  }
  return labelled(call, [&](const Shape&, std::size_t) { return labels; });
}

Splitting split_images(const SplitCall& call) {
  return labelled(call, [](const Shape& shape, std::size_t) { return leading_labels(shape.size(), 2); });
}

Splitting split_with_channels(const SplitCall& call) {
  return labelled(call, [](const Shape& shape, std::size_t) {
    return shape.size() == 1 ? Ints{1} : leading_labels(shape.size());
  });
}

Splitting split_rows(const SplitCall& call, const Ints& shared) {
  const std::size_t rows =
      call.shape().axis(call.attributes.has(attr::axis) ? call.attribute(attr::axis) : -1);
  return labelled(call, [&](const Shape& shape, std::size_t position) {
    return leading_labels(shape.size(),
                          std::ranges::count(shared, static_cast<std::int64_t>(position)) > 0 ? 0 : rows);
  });
}

Splitting split_convolution(const SplitCall& call, std::size_t x, std::size_t weight, std::size_t y) {
  enum : std::int64_t { batch, inputs, filters };
  Splitting splitting = split_images(call);
  const auto label = [&](std::size_t position, std::int64_t first, std::int64_t second) {
    splitting.labels[position][0] = first;
    splitting.labels[position][1] = second;
  };
  const auto groups = call.attribute(attr::groups);
  const bool is_depthwise = (x < 2 ? call.inputs[x] : call.outputs[0]).shape[1] == groups;
  const std::int64_t per_group = is_depthwise ? filters : whole;
  label(x, batch, groups == 1 ? inputs : per_group);
  label(weight, groups == 1 ? filters : per_group, groups == 1 ? inputs : whole);
  label(y, batch, groups == 1 ? filters : per_group);
  if (groups == 1 || !is_depthwise) return splitting;
  splitting.compute = [groups](const PieceCall& piece) {
    Attributes attributes = piece.attributes;
    attributes.set(attr::groups, groups / piece.count[filters]);
    return engine::apply(piece.op, piece.inputs, attributes);
  };
  return splitting;
}

}  // namespace engine::detail
