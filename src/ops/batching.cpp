#include "ops/batching.hpp"

#include <algorithm>

#include "engine/ops/movement.hpp"
#include "ops/layout.hpp"

namespace engine::detail {

Shape with_front(const Dim& size, Shape shape) {
  shape.rank();  // rejects an unknown one
  shape.insert(0, size);
  return shape;
}

Shape example_shape(const BatchCall& call, std::size_t input) {
  Shape shape = call.inputs[input].shape();
  if (call.batched[input] && shape.rank() > 0) shape.erase(0);
  return shape;
}

Tensor aligned(const BatchCall& call, std::size_t input, std::size_t rank) {
  const Tensor& x = call.inputs[input];
  if (!call.batched[input] || x.rank() > rank) return x;
  Shape shape = x.shape();
  while (shape.size() <= rank) shape.insert(1, 1);
  return reshape(x, shape);
}

BatchCall with_all_batched(BatchCall call, std::size_t count) {
  for (std::size_t i = 0; i < std::min(count, call.inputs.size()); ++i) {
    if (!call.batched[i])
      call.inputs[i] = broadcast_to(call.inputs[i], with_front(call.size, call.inputs[i].shape()));
    call.batched[i] = true;
  }
  return call;
}

Tensors batch_broadcasting(const BatchCall& call) {
  std::size_t rank = 0;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) rank = std::max(rank, example_shape(call, i).rank());
  Tensors inputs;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) inputs.push_back(aligned(call, i, rank));
  return engine::apply(call.op, inputs, call.attributes);
}

Tensors batch_broadcasting_to_first(const BatchCall& call) {
  return batch_broadcasting(with_all_batched(call, 1));
}

Tensors batch_along_axis(const BatchCall& call) {
  Attributes attributes = call.attributes;
  attributes.set(attr::axis,
                 static_cast<std::int64_t>(example_shape(call, 0).axis(attributes.get(attr::axis)) + 1));
  return engine::apply(call.op, call.inputs, attributes);
}

Tensors batch_reduction(const BatchCall& call) {
  if (!call.attributes.has(attr::axes)) return batch_along_axis(call);
  Ints axes = sorted_axes(example_shape(call, 0), call.attributes.get(attr::axes));
  if (axes.empty()) return {};  // a scalar; no axes would mean all
  for (std::int64_t& axis : axes) ++axis;
  Attributes attributes = call.attributes;
  attributes.set(attr::axes, axes);
  return engine::apply(call.op, call.inputs, attributes);
}

Tensors batch_images(const BatchCall& call, std::size_t images) {
  if (std::any_of(call.batched.begin() + images, call.batched.end(), std::identity())) return {};
  BatchCall merged = with_all_batched(call, images);
  const Dim count = example_shape(call, 0)[0];
  for (std::size_t i = 0; i < images; ++i) {
    Shape shape = example_shape(merged, i);
    shape[0] = call.size * count;
    merged.inputs[i] = reshape(merged.inputs[i], shape);
  }
  const Tensor result = engine::apply(call.op, merged.inputs, call.attributes)[0];
  Shape shape = result.shape();
  shape[0] = count;
  return {reshape(result, with_front(call.size, shape))};
}

}  // namespace engine::detail
