// The operator that states how tensors are to lie on the ranks. dist/strategies.cpp gives it its meaning.
#include "core/fail.hpp"
#include "ops/families.hpp"

namespace engine::detail {

namespace {

Shapes checked_shapes(const OpCall& call) {
  const Ints& slices = call.attribute(attr::slices);
  Shapes shapes;
  std::size_t axes = 0;
  for (const TensorType& input : call.inputs) {
    for (std::size_t axis = 0; axis < input.shape.size() && axes + axis < slices.size(); ++axis) {
      const std::int64_t count = slices[axes + axis];
      if (count == 0 || count < -1) fail("a number of slices must be positive, got {}", count);
      const Dim& size = input.shape[axis];
      if (count > 1 && size / count * count != size)
        fail("{} slices do not divide axis {} of {}{}", count, axis, input,
             size.is_static() ? "" : " for every size; give it a fixed one");
    }
    axes += input.shape.size();
    shapes.push_back(input.shape);
  }
  if (axes != slices.size())
    fail("the inputs have {} axes, but there are numbers of slices for {}", axes, slices.size());
  return shapes;
}

}  // namespace

Ops strategy_ops() {
  return {{.name = "shard",
           .summary = "the inputs, cut into so many slices along each of their axes (-1: over all ranks), or "
                      "on one rank",
           .inputs = {1, Arity::any},
           .attributes = {required(attr::slices), defaulted(attr::owner, -1),
                          defaulted(attr::is_one_grid, true), defaulted(attr::is_hint, false)},
           .precision = Precision::unchanged,
           .dtypes =
               [](const OpCall& call) {
                 DTypes dtypes;
                 for (const TensorType& input : call.inputs) dtypes.push_back(input.dtype);
                 return dtypes;
               },
           .shapes = checked_shapes,
           .decompose = [](const Tensors& inputs, const Attributes&) { return inputs; },
           .gradient = [](G g) { return Tensors(g.output_gradients.begin(), g.output_gradients.end()); }}};
}

}  // namespace engine::detail
