#include "engine/autodiff/vmap.hpp"

#include "autodiff/expand.hpp"
#include "core/fail.hpp"
#include "engine/ops/movement.hpp"
#include "ir/control_ops.hpp"
#include "trace/replay.hpp"

#include "ops/batching.hpp"
#include "passes/passes.hpp"
#include "trace/tracer.hpp"

namespace engine {

using namespace detail;

namespace {

std::optional<std::int64_t> axis_for(const MappedAxes& axes, std::size_t item, std::size_t count,
                                     std::string_view name) {
  if (axes.size() != 1 && axes.size() != count)
    fail<RuntimeError>("vmap: {} has {} entries for {} items", name, axes.size(), count);
  return axes[item % axes.size()];
}

void check_axis(std::int64_t axis, const Tensor& tensor, std::string_view name) {
  const auto rank = static_cast<std::int64_t>(tensor.rank());
  if (axis < -rank || axis >= rank)
    fail<RuntimeError>("vmap: the axis {} in {} is out of range for {}", axis, name, tensor.type());
}

/// The tensors of the mapped arguments, each with its mapped axis in front.
Tensors mapped_tensors(const Values& arguments, const MappedAxes& axes) {
  Tensors batched;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::optional<std::int64_t> axis = axis_for(axes, i, arguments.size(), "in_axes");
    for (const Tensor& tensor : axis ? tensors_in(arguments[i]) : Tensors()) {
      check_axis(*axis, tensor, "in_axes");
      batched.push_back(move_axis(tensor, *axis, 0));
      if (differ(batched.back().dim(0), batched[0].dim(0)))
        fail<RuntimeError>("vmap: the mapped sizes {} and {} differ", batched[0].dim(0),
                           batched.back().dim(0));
    }
  }
  return batched;
}

Values example_arguments(Values arguments, const MappedAxes& axes, const Tensors& slices) {
  auto slice = slices.begin();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (axes[i % axes.size()])
      arguments[i] = map_tensors(arguments[i], [&](const Tensor&) { return *slice++; });
  }
  return arguments;
}

Value placed_outputs(const Value& stacked, const MappedAxes& axes) {
  Values items = stacked.is_tensor() ? Values(1, stacked) : stacked.items();
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::optional<std::int64_t> axis = axis_for(axes, i, items.size(), "out_axes");
    items[i] = map_tensors(items[i], [&](const Tensor& tensor) {
      check_axis(axis.value_or(0), tensor, "out_axes");
      return axis ? move_axis(tensor, 0, *axis) : select(tensor, 0, 0);
    });
  }
  return stacked.is_tensor() ? items[0] : Value(items);
}

Tensors record_vmap(Recorder& recorder, const Tensors& batched, const TensorsFunction& body) {
  TensorTypes examples;
  for (const Tensor& tensor : batched)
    examples.push_back({tensor.dtype(), {tensor.shape().begin() + 1, tensor.shape().end()}});
  Node node{&transform_op(op::vmap), recorder.values_of(batched)};
  TensorTypes results =
      recorder.ir().types(node.blocks.emplace_back(recorder.record_block(examples, body)).results);
  for (TensorType& type : results) type.shape = with_front(batched[0].dim(0), type.shape);
  return recorder.add_node(std::move(node), results);
}

/// Traces and expands the mapping, and makes the calls that result, which a gradient around it then sees.
Tensors run_vmap(const Tensors& batched, const TensorsFunction& body) {
  const Mode outer = mode();
  const auto expanded = [&] {
    Tracer tracer(Tracer::Constants::borrowed);
    const ModeScope scope({&tracer, nullptr, outer.precision, outer.differentiations});
    for (const Tensor& result : record_vmap(tracer, batched, body))
      tracer.output(fmt::to_string(tracer.ir().output_names.size()), result);
    auto ir = std::make_shared<Ir>(remove_function_values(tracer.finish()));
    expand_transforms(*ir);
    return ir;
  }();
  const ExactScope exact;

  return Replay(expanded).run(Tensors());
}

}  // namespace

Function vmap(const Function& function, const VmapOptions& options) {
  return Function::variadic([=](const Values& arguments) {
    const Tensors batched = mapped_tensors(arguments, options.in_axes);
    if (batched.empty()) fail<RuntimeError>("vmap: at least one argument must be mapped");
    Value example;
    const auto body = [&](const Tensors& slices) {
      return tensors_in(example = function.invoke(example_arguments(arguments, options.in_axes, slices)));
    };
    const Tensors results = Recorder::current() != nullptr ? record_vmap(*Recorder::current(), batched, body)
                                                           : run_vmap(batched, body);
    return placed_outputs(with_tensors(example, results), options.out_axes);
  });
}

Function vmap(const std::vector<Function>& functions, const VmapOptions& options) {
  if (functions.empty()) fail<RuntimeError>("vmap: there are no functions to map");
  return Function::variadic([=](const Values& arguments) {
    const Tensors batched = mapped_tensors(arguments, options.in_axes);
    if (!batched.empty() && differ(batched[0].dim(0), functions.size()))
      fail<RuntimeError>("vmap: the mapped size {} is not the number of functions, {}", batched[0].dim(0),
                         functions.size());
    Values results;
    std::vector<Tensors> columns;
    for (const Function& function : functions) {
      Tensors slices;
      for (const Tensor& tensor : batched) slices.push_back(select(tensor, 0, results.size()));
      const Tensors result = tensors_in(
          results.emplace_back(function.invoke(example_arguments(arguments, options.in_axes, slices))));
      if (flatten_value(results.back()).structure != flatten_value(results[0]).structure)
        fail<TypeError>("vmap: the functions must return the same structure");
      columns.resize(result.size());
      for (std::size_t i = 0; i < result.size(); ++i) columns[i].push_back(result[i]);
    }
    Tensors stacked;
    for (const Tensors& column : columns) stacked.push_back(stack(column));
    return placed_outputs(with_tensors(results[0], stacked), options.out_axes);
  });
}

}  // namespace engine
