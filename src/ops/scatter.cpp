// Writing at indices. One operator changes rows; the other forms work out the numbers of the rows to change.
#include <cstring>
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "ir/inference.hpp"
#include "ops/families.hpp"
#include "ops/gathering.hpp"
#include "ops/gradients.hpp"

namespace engine {
namespace detail {
namespace {

/// By Scatter. All but the first are elementwise operators.
constexpr std::array<std::string_view, 5> combine_names{"replace", "add", "mul", "maximum", "minimum"};

Tensor scatter_rows(const Tensor& x, const Tensor& rows, const Tensor& updates, Scatter combine) {
  return apply_one(builtin(op::scatter), {x, rows, updates},
                   {attr::combine(std::string(combine_names.at(static_cast<std::size_t>(combine))))});
}

Scatter combine_of(const Attributes& attributes) {
  const auto found = std::ranges::find(combine_names, attributes.get(attr::combine));
  if (found == combine_names.end()) fail("combine must be one of {}", join(combine_names));
  return static_cast<Scatter>(found - combine_names.begin());
}

DTypes scatter_dtype(const OpCall& call) {
  if (call.dtype(1) != DType::int64) fail<TypeError>("the row numbers must be int64");
  const Scatter combine = combine_of(call.attributes);
  return {common_dtype(
      std::array{call.inputs[0], call.inputs[2]},
      combine == Scatter::add || combine == Scatter::multiply ? Accepts::numbers : Accepts::any)};
}

Shapes scatter_shape(const OpCall& call) {
  if (call.shape(0).size() != 2 || call.shape(1).size() != 1 ||
      !std::ranges::equal(call.shape(2), Shape{call.shape(1)[0], call.shape(0)[1]}, std::not_fn(differ)))
    fail("expected a matrix, n row numbers and n rows");
  return same_shape(call);
}

/// Whether it is one element, broadcast, whose bytes are all zero.
bool is_constant_zero(const Operand& x) {
  if (!x.constant.defined() || x.count() < 2 || broadcast_strides(x.sizes, x.strides, 2) != Ints{0, 0})
    return false;
  const auto* bytes = static_cast<const char*>(x.constant.data());
  return std::all_of(bytes, bytes + size_of(x.dtype), std::logical_not());
}

Kernel scatter_kernel(KernelRequest& request) {
  const Operand& x = request.inputs[0];
  const Scatter how = combine_of(request.steps[0].attributes);
  const std::int64_t row_bytes = x.sizes[1] * size_of(x.dtype);
  const SliceMover move = how == Scatter::replace ? slice_writer(row_bytes)
                          : how == Scatter::add   ? slice_adder(x.dtype)
                                                  : nullptr;
  const RowKernel combine =
      move != nullptr ? nullptr
                      : builtin(op::named(request.attribute(attr::combine))).row_kernel(x.dtype, x.dtype);
  const bool starts_at_zero = is_constant_zero(x);  // which is not worth keeping, to be copied in each run
  for (Operand& input : std::span(request.inputs).subspan(starts_at_zero ? 1 : 0)) input.require_contiguous();
  const auto run = [=, rows = x.sizes[0], columns = x.sizes[1],
                    count = request.inputs[1].count()](const KernelArgs& args) {
    std::span numbers(args.input<std::int64_t>(1), count);
    // First, since the output may be a variable.
    std::uint64_t signs = 0;
    for (const std::uint64_t row : numbers) signs |= row | (rows - 1 - row);
    if (signs >> 63 != 0) {
      auto* const positions = static_cast<std::int64_t*>(args.scratch);
      std::ranges::transform(numbers, positions, [&](std::int64_t row) { return checked_index(row, rows); });
      numbers = {positions, numbers.size()};
    }
    if (starts_at_zero) {
      std::memset(args.outputs[0], 0, rows * row_bytes);
    } else if (args.outputs[0] != args.inputs[0]) {
      std::memcpy(args.outputs[0], args.inputs[0], rows * row_bytes);
    }
    auto* updates = static_cast<std::byte*>(args.inputs[2]);
    if (move != nullptr) return move(args.output<std::byte>(), numbers, row_bytes, updates, row_bytes);
    for (std::int64_t i = 0; i < count; ++i) {
      void* target = args.output<std::byte>() + numbers[i] * row_bytes;
      combine(std::array<void*, 3>{target, updates + i * row_bytes, target}.data(), columns);
    }
  };
  return {.run = run,
          .scratch_bytes = request.inputs[1].count() * size_of(DType::int64),
          .aliases = {{.output = 0, .input = 0}}};
}

/// Of several updates of one row, only the last counts.
Tensors replace_gradient(G g) {
  const Tensor& rows = g.x(1);
  Tensor of_updates = gather(g.dy(), rows);
  if (rows.dim(0) != 1) {
    const Tensor turns = unsqueeze(arange(rows.dim(0)), {1});
    const Tensor last_turns =
        scatter_rows(full({g.x().dim(0), 1}, -1, DType::int64), rows, turns, Scatter::replace);
    of_updates = where(gather(last_turns, rows) == turns, of_updates, 0);
  }
  return {scatter_rows(g.dy(), rows, broadcast_zeros(g.x(2).type()), Scatter::replace), {}, of_updates};
}

/// An update's slope is the product of the others: that of the nonzero ones, unless another is zero.
Tensors multiply_gradient(G g) {
  const Tensor& rows = g.x(1);
  const Tensor is_zero = cast(g.x(2) == 0, g.x().dtype());
  const Tensor nonzero = g.x(2) + is_zero;
  const Tensor zeros_of_row = scatter_rows(broadcast_zeros(g.x().type()), rows, is_zero, Scatter::add);
  const Tensor others =
      gather(scatter_rows(g.x() * g.dy(), rows, nonzero, Scatter::multiply), rows) / nonzero;
  return {scatter_rows(g.dy(), rows, g.x(2), Scatter::multiply),
          {},
          where(gather(zeros_of_row, rows) == is_zero, others, 0)};
}

/// Ties share the gradient.
Tensors winners_gradient(G g) {
  const Tensor& rows = g.x(1);
  const Tensor stays = cast(g.x() == g.y(), g.x().dtype());
  const Tensor wins = cast(g.x(2) == gather(g.y(), rows), g.x().dtype());
  const Tensor share = g.dy() / scatter_rows(stays, rows, wins, Scatter::add);
  return {stays * share, {}, wins * gather(share, rows)};
}

Tensors scatter_gradient(G g) {
  switch (combine_of(g.attributes)) {
    case Scatter::replace: return replace_gradient(g);
    case Scatter::add: return {g.dy(), {}, gather(g.dy(), g.x(1))};
    case Scatter::multiply: return multiply_gradient(g);
    default: return winners_gradient(g);
  }
}

/// The row-major position of these coordinates in `shape`. The gathers check them and count from the end, as
/// the scatter does with a lone one.
Tensor position_of(const Tensors& coordinates, const Shape& shape) {
  if (coordinates.size() == 1 && coordinates[0].dtype() == DType::int64) return coordinates[0];
  Tensor position = Tensor::scalar(std::int64_t{0});
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis) {
    const Tensor checked = gather(arange(shape[axis]), coordinates[axis]);
    position = axis == 0 ? checked : position * reshape(sizes_as_tensor({shape[axis]}), {}) + checked;
  }
  return position;
}

/// Sees the first `axes` axes of x as rows.
Tensor scatter_at(const Tensor& x, std::size_t axes, const Tensor& rows, const Tensor& updates,
                  Scatter combine) {
  const Shape slice(x.shape().begin() + axes, x.shape().end());
  Shape expected = rows.shape();
  for (const Dim& size : slice) expected.push_back(size);
  if (!std::ranges::equal(updates.shape(), expected, std::not_fn(differ)))
    fail("scatter: the updates must have the shape {}, got {}", expected, updates.type());
  const Tensor matrix =
      reshape(x, {Shape(x.shape().begin(), x.shape().begin() + axes).count(), slice.count()});
  return reshape(
      scatter_rows(matrix, flatten(rows),
                   reshape(cast(updates, x.dtype()), {rows.shape().count(), slice.count()}), combine),
      x.shape());
}

}  // namespace

Tensor scatter_along(const Tensor& x, const Tensor& indices, const Tensor& slices, std::size_t axis,
                     Scatter combine) {
  const Dim outer = Shape(x.shape().begin(), x.shape().begin() + axis).count();
  const Dim inner = Shape(x.shape().begin() + axis + 1, x.shape().end()).count();
  const Tensor size = sizes_as_tensor({x.shape()[axis]});
  Tensor rows = mod(flatten(cast(indices, DType::int64)), size);
  if (outer != 1) rows = flatten(unsqueeze(arange(outer) * size, {1}) + rows);
  const Tensor matrix = reshape(x, {outer * x.shape()[axis], inner});
  return reshape(scatter_rows(matrix, rows, reshape(slices, {rows.dim(0), inner}), combine), x.shape());
}

Ops scatter_ops() {
  return {{.name = "scatter",
           .summary = "a matrix with the numbered rows replaced by others, or combined with them",
           .inputs = 3,
           .attributes = {defaulted(attr::combine, "replace")},
           .dtypes = scatter_dtype,
           .shapes = scatter_shape,
           .reference = scatter_kernel,
           .reference_takes_strides = true,
           .gradient = scatter_gradient}};
}

}  // namespace detail

using namespace detail;

Tensor scatter_elements(const Located<Tensor>& x, const Tensor& indices, const Tensor& updates,
                        std::int64_t axis, Scatter combine) {
  infer_types(builtin(op::gather_elements), std::array{x.type(), indices.type()}, {attr::axis(axis)});
  Tensors coordinates;
  for (std::size_t each = 0; each < x.rank(); ++each) {
    Shape along(x.rank(), 1);
    along[each] = indices.shape()[each];
    coordinates.push_back(each == x.shape().axis(axis) ? indices : reshape(arange(along[each]), along));
  }
  return scatter_at(x, x.rank(), reshape(position_of(coordinates, x.shape()), indices.shape()), updates,
                    combine);
}

Tensor scatter_nd(const Located<Tensor>& x, const Tensor& indices, const Tensor& updates, Scatter combine) {
  const auto axes = static_cast<std::size_t>(indices.dim(-1).value());
  if (axes > x.rank()) fail("scatter_nd: {} coordinates do not fit {}", axes, x.type());
  Tensors coordinates;
  for (std::int64_t each = 0; each < indices.dim(-1).value(); ++each)
    coordinates.push_back(select(indices, -1, each));
  const Shape tuples(indices.shape().begin(), indices.shape().end() - 1);
  return scatter_at(x, axes, broadcast_to(position_of(coordinates, x.shape()), tuples), updates, combine);
}

}  // namespace engine
