#include "ir/control_ops.hpp"

#include "core/fail.hpp"
#include "ir/stash.hpp"
#include "trace/variables.hpp"

namespace engine::detail {
namespace {

Op uninitialized_op() {
  return {.name = "uninitialized",
          .inputs = 0,
          .attributes = {required<DType>("dtype"), required<Shape>("shape")},
          .is_pinned = true,
          .dtypes = [](const OpCall& call) { return DTypes{call.attribute<DType>("dtype")}; },
          .shapes = [](const OpCall& call) { return Shapes{call.attribute<Shape>("shape")}; },
          .reference = [](KernelRequest&) { return Kernel{}; }};
}

/// The values whose types the outputs of a branch or loop were joined from.
std::vector<const ValueIds*> sources(const Node& node) {
  std::vector<const ValueIds*> all;
  if (node.is(control_ops().while_loop)) all.push_back(&node.inputs);
  if (node.is(control_ops().branch)) {
    for (const Block& block : node.blocks) all.push_back(&block.results);
  }
  return all;
}

}  // namespace

const ControlOps& control_ops() {
  static const auto* const ops =
      new ControlOps{{"switch_layer"}, {"switch"},     {"partial"},
                     {"call"},         {"while_loop"}, {.name = "measure", .is_pinned = true},
                     {"branch"},       {"fused"},      uninitialized_op(),
                     read_op(),        assign_op(),    barrier_op(),
                     {"enter"},        {"leave"},      {"gradient"},
                     {"vmap"},         push_op(),      pop_op(),
                     merge_op(),       push_rows_op(), pop_rows_op()};
  return *ops;
}

const Op* find_stack_op(std::string_view name) {
  const ControlOps& ops = control_ops();
  for (const Op* op : {&ops.push, &ops.pop, &ops.merge, &ops.push_rows, &ops.pop_rows}) {
    if (op->name == name) return op;
  }
  return nullptr;
}

bool is_control_name(std::string_view name) {
  const ControlOps& ops = control_ops();
  const auto all = {&ops.switch_layer, &ops.switch_,  &ops.partial, &ops.call,
                    &ops.while_loop,   &ops.branch,   &ops.fused,   &ops.uninitialized,
                    &ops.read,         &ops.assign,   &ops.barrier, &ops.enter,
                    &ops.leave,        &ops.gradient, &ops.vmap,    &ops.measure};
  return name == "size_of" || name == "copy" || find_stack_op(name) != nullptr ||
         std::ranges::count(all, name, &Op::name) > 0;
}

std::vector<LateSize> late_sizes(const Ir& ir, const Node& node) {
  const std::vector<const ValueIds*> joined = sources(node);
  std::vector<LateSize> sizes;
  for (std::size_t output = 0; node.is(control_ops().measure) && output < node.outputs.size(); ++output)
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
  if (node.is(control_ops().measure)) return true;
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
  return {{"dtype", type.dtype}, {"shape", shape}};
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
