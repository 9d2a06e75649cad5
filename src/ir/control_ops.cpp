#include "ir/control_ops.hpp"

#include <numeric>

#include "core/fail.hpp"
#include "ir/stacks.hpp"

namespace engine::detail {
namespace {

Op uninitialized_op() {
  return {.name = "uninitialized",
          .inputs = 0,
          .attributes = {required(attr::dtype), required(attr::shape)},
          .is_pinned = true,
          .dtypes = [](const OpCall& call) { return DTypes{call.attribute(attr::dtype)}; },
          .shapes = [](const OpCall& call) { return Shapes{call.attribute(attr::shape)}; },
          .reference = [](KernelRequest&) { return Kernel{}; }};
}

Op assign_op() {
  return {.name = "assign",
          .inputs = 2,
          .has_effect = true,
          .precision = Precision::unchanged,
          .dtypes = [](const OpCall&) { return DTypes(); },
          .shapes =
              [](const OpCall& call) {
                const bool known = call.shape(0).is_static() && call.shape(1).is_static();
                if (call.dtype(0) != call.dtype(1) || (known && call.shape(0) != call.shape(1))) {
                  fail("the value must have the target's type");
                }
                return Shapes();
              }};
}

/// The values whose types the outputs of a branch or loop were joined from.
std::vector<const ValueIds*> sources(const Node& node) {
  std::vector<const ValueIds*> all;
  if (node.is(op::while_loop)) all.push_back(&node.inputs);
  if (node.is(op::branch)) {
    for (const Block& block : node.blocks) all.push_back(&block.results);
  }
  return all;
}

}  // namespace

Op identity_record(std::string name, std::string summary) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .kind = OpKind::view,
          .precision = Precision::unchanged,
          .dtypes = [](const OpCall& call) { return DTypes{call.dtype()}; },
          .shapes = [](const OpCall& call) { return Shapes{call.shape()}; },
          .view = [](const Operand& input, const Ints&,
                     const Attributes&) { return std::optional(ViewLayout{input.strides}); },
          .gradient = [](const GradientCall& call) { return Tensors{call.dy()}; },
          .batch = [](const BatchCall& call) { return engine::apply(call.op, call.inputs); },
          .split =
              [](const SplitCall& call) {
                Ints labels(call.shape().size());
                std::iota(labels.begin(), labels.end(), 0);
                return Splitting{{labels, labels}};
              }};
}

std::vector<Op> control_ops() {
  std::vector<Op> ops = stack_ops();
  for (const op::Id id : {op::switch_layer, op::switch_, op::partial, op::call, op::while_loop, op::branch,
                          op::fused, op::enter, op::leave, op::gradient, op::vmap})
    ops.push_back({std::string(op::name(id))});
  Op barrier = identity_record("barrier", {});
  barrier.is_pinned = true;
  Op prefix = barrier;
  prefix.name = "prefix";
  prefix.attributes = {required(attr::shape)};
  prefix.shapes = [](const OpCall& call) { return Shapes{call.attribute(attr::shape)}; };
  Op read = barrier;
  read.name = "read";
  read.kind = OpKind::general;
  read.view = nullptr;  // the planner knows it
  ops.insert(
      ops.end(),
      {{.name = "measure", .is_pinned = true}, uninitialized_op(), read, assign_op(), barrier, prefix});
  return ops;
}

std::vector<LateSize> late_sizes(const Ir& ir, const Node& node) {
  const std::vector<const ValueIds*> joined = sources(node);
  std::vector<LateSize> sizes;
  for (std::size_t output = 0; node.is(op::measure) && output < node.outputs.size(); ++output)
    sizes.push_back({std::string(ir.type(node.outputs[output]).shape[0].symbol()), output, 0});
  for (std::size_t output = 0; !joined.empty() && output < node.outputs.size(); ++output) {
    const Shape& shape = ir.type(node.outputs[output]).shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const bool inherited = std::ranges::any_of(joined, [&](const ValueIds* values) {
        const Shape& source = ir.type((*values)[output]).shape;
        return axis < source.size() && source[axis] == shape[axis];
      });
      if (!inherited) sizes.push_back({std::string(shape[axis].symbol()), output, axis});
    }
  }
  return sizes;
}

bool has_dynamic_shapes(const Ir& ir, const Node& node) {
  if (node.is(op::measure)) return true;
  for (const ValueIds* values : sources(node)) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorType& type = ir.type(node.outputs[i]);
      if (!type.shape.has_rank() || type != ir.type((*values)[i])) return true;
    }
  }
  return std::ranges::any_of(node.blocks, [&](const Block& block) {
    return std::ranges::any_of(block.nodes,
                               [&](const Node& nested) { return has_dynamic_shapes(ir, nested); });
  });
}

TensorType declarable(TensorType type) {
  for (Dim& dim : type.shape) {
    std::set<std::string> symbols;
    dim.collect_symbols(symbols);
    if (std::ranges::any_of(symbols, [](const std::string& symbol) { return symbol[0] == '_'; })) dim = -1;
  }
  return type;
}

Attributes placeholder_attributes(const TensorType& type) {
  // A size that the other arm discovers has no value here.
  Shape shape = type.shape.has_rank() ? declarable(type).shape : Shape{0};
  std::ranges::replace(shape, Dim(-1), Dim(0));
  return {attr::dtype(type.dtype), attr::shape(shape)};
}

std::size_t chosen_block(std::int64_t index, std::size_t count) {
  const auto layers = static_cast<std::int64_t>(count);
  if (index < -layers || index >= layers) {
    fail<IndexError>("switch_layer: the index {} is out of range [{}, {})", index, -layers, layers);
  }
  return static_cast<std::size_t>(index < 0 ? index + layers : index);
}

void check_index_type(const TensorType& type) {
  if (type.dtype != DType::int32 || type.shape.size() > 1 ||
      (type.shape.has_rank() && differ(type.shape.count(), 1))) {
    fail("switch_layer: the index must be an int32 tensor of shape [] or [1], got {}", type);
  }
}

void check_condition_type(const TensorType& type) {
  if (type.shape.has_rank() && differ(type.shape.count(), 1)) {
    fail("the condition of a switch or loop must have one element, got {}", type);
  }
}

bool is_true(const void* data, DType dtype) {
  return dispatch(dtype, [&]<class T>() { return convert<bool>(*static_cast<const T*>(data)); });
}

}  // namespace engine::detail
