// Reading and writing at positions that are given.
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

/// `scatter` takes the data, the updates and how to combine them.
Tensor scattered(Call& call, const std::function<Tensor(const Tensor&, const Tensor&, Scatter)>& scatter) {
  const std::string_view name = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name != "mean") {
    return scatter(call[0], call[2],
                   name == "none"  ? Scatter::replace
                   : name == "add" ? Scatter::add
                   : name == "mul" ? Scatter::multiply
                   : name == "max" ? Scatter::maximum
                                   : Scatter::minimum);
  }
  const DType dtype = call[0].dtype();
  const DType wide = is_floating(dtype) ? DType::float64 : is_unsigned(dtype) ? DType::uint64 : DType::int64;
  const Tensor total = scatter(cast(call[0], wide), cast(call[2], wide), Scatter::add);
  const Tensor count = scatter(ones(call[0].shape(), wide), ones(call[2].shape(), wide), Scatter::add);
  return cast(is_floating(dtype) ? total / count : engine::floor_div(total, count), dtype);
}

Tensor convert_scatter_elements(Call& call) {
  return scattered(call, [&](const Tensor& x, const Tensor& updates, Scatter combine) {
    return scatter_elements(x, call[1], updates, call.integer("axis", 0), combine);
  });
}

Tensor convert_scatter_nd(Call& call) {
  return scattered(call, [&](const Tensor& x, const Tensor& updates, Scatter combine) {
    return scatter_nd(x, call[1], updates, combine);
  });
}

Tensor convert_tensor_scatter(Call& call) {
  const Tensor& cache = call[0];
  const std::int64_t axis = call.integer("axis", -2);
  Tensor positions = aligned_at(arange(call[1].dim(axis)), cache, axis);
  if (call.has_input(2)) positions = positions + aligned_at(call[2], cache, 0);
  if (call.choice("mode", {"linear", "circular"}) == "circular")
    positions = positions % as_scalar(cache.dim(axis));
  return scatter_elements(cache, broadcast_to(positions, call[1].shape()), call[1], axis);
}

Tensor convert_one_hot(Call& call) {
  const Dim depth = call.size(1);
  const Tensor given = unsqueeze(cast(call[0], DType::int64), {call.integer("axis", -1)});
  const Tensor classes = where(given < 0, given + as_scalar(depth), given);
  call.freeze(2);
  return where(classes == aligned_at(arange(depth), classes, call.integer("axis", -1)), select(call[2], 0, 1),
               select(call[2], 0, 0));
}

Tensor convert_reverse_sequence(Call& call) {
  const Tensor& x = call[0];
  const std::int64_t time_axis = call.integer("time_axis", 0);
  const std::int64_t batch_axis = call.integer("batch_axis", 1);
  require_rank(x, 2, max_rank);
  if (time_axis + batch_axis != 1 || time_axis * batch_axis != 0)
    fail("time_axis and batch_axis must be 0 and 1, in any order");
  const Tensor time = unsqueeze(arange(x.dim(time_axis)), {batch_axis});
  const Tensor batch = unsqueeze(arange(x.dim(batch_axis)), {time_axis});
  const Tensor lengths = unsqueeze(call[1], {time_axis});
  const Tensor sources = where(time < lengths, lengths - 1 - time, time);
  Tensors coordinates{sources, sources};
  coordinates[batch_axis] = broadcast_to(batch, sources.shape());
  return gather_nd(x, stack(coordinates, 2));
}

Tensor convert_trilu(Call& call) {
  const Tensor offset = call.has_input(1) ? reshape(call[1], {}) : as_scalar(0);
  return call.flag("upper", true) ? triu(call[0], offset) : tril(call[0], offset);
}

}  // namespace

Converters indexing_converters() {
  return {
      {"Gather", [](Call& call) { return gather(call[0], call[1], call.integer("axis", 0)); }},
      {"GatherElements",
       [](Call& call) { return gather_elements(call[0], call[1], call.integer("axis", 0)); }},
      {"GatherND", [](Call& call) { return gather_nd(call[0], call[1], call.integer("batch_dims", 0)); }},
      {"OneHot", convert_one_hot},
      {"ReverseSequence", convert_reverse_sequence},
      {"Scatter", convert_scatter_elements},
      {"ScatterElements", convert_scatter_elements},
      {"ScatterND", convert_scatter_nd},
      {"TensorScatter", convert_tensor_scatter},
      {"Trilu", convert_trilu},
  };
}

}  // namespace engine::detail::onnx
