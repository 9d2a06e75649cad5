#include "core/fail.hpp"
#include "ir/control_ops.hpp"
#include "ir/ir_text.hpp"

namespace engine::detail {
namespace {

/// Whether a value of type `actual` may stand where branches or loop steps were joined into `declared`.
bool widens_to(const Type& actual, const Type& declared) {
  if (declared.is_function())
    return actual.is_function() && std::ranges::includes(declared.closures, actual.closures);
  if (actual.is_function() || actual.tensor.dtype != declared.tensor.dtype) return false;
  const Shape& wide = declared.tensor.shape;
  const Shape& narrow = actual.tensor.shape;
  if (!wide.has_rank()) return true;
  return narrow.has_rank() && std::ranges::equal(wide, narrow, [](const Dim& joined, const Dim& size) {
           return joined == size || !joined.is_static();
         });
}

class Verifier {
 public:
  explicit Verifier(const Ir& ir) : ir_(ir), states_(ir.values.size(), State::undefined) {}

  void verify() {
    require(ir_.input_names.size() == ir_.main.parameters.size() &&
                ir_.output_names.size() == ir_.main.results.size(),
            "every input and output needs a name");
    verify_block(ir_.main);
  }

 private:
  enum class State : std::uint8_t { undefined, visible, out_of_scope };

  static void require(bool holds, std::string_view rule) {
    if (!holds) fail("{}", rule);
  }

  const Type& type(ValueId value) const { return ir_.values[value].type; }

  void define(const ValueIds& values) {
    for (const ValueId value : values) {
      require(value < states_.size(), "a value does not exist");
      if (states_[value] != State::undefined || ir_.values[value].is_literal()) {
        fail("{} is defined twice", value_text(ir_, value));
      }
      states_[value] = State::visible;
    }
  }

  void use(const ValueIds& values) const {
    for (const ValueId value : values) {
      require(value < states_.size(), "a value does not exist");
      // A function may have captured a value of a block that has ended.
      const bool captured = call_depth_ > 0 && states_[value] == State::out_of_scope;
      if (states_[value] != State::visible && !captured && !ir_.values[value].is_literal()) {
        fail("{} is used where it is not defined", value_text(ir_, value));
      }
    }
  }

  void verify_block(const Block& block) {
    define(block.parameters);
    for (const Node& node : block.nodes) {
      with_context([&] { verify_node(node); }, [&] { return fmt::format("in {}", node.op->name); });
    }
    use(block.results);
    for (const ValueId value : block.parameters) states_[value] = State::out_of_scope;
    for (const Node& node : block.nodes) {
      for (const ValueId value : node.outputs) states_[value] = State::out_of_scope;
    }
  }

  void require_flow(const ValueIds& from, const ValueIds& to) const {
    require(from.size() == to.size(), "a block has the wrong number of parameters or results");
    for (std::size_t i = 0; i < from.size(); ++i) {
      if (!widens_to(type(from[i]), type(to[i]))) {
        fail("{} of type {} flows into {} of type {}", value_text(ir_, from[i]), type(from[i]).tensor,
             value_text(ir_, to[i]), type(to[i]).tensor);
      }
    }
  }

  void verify_node(const Node& node) {
    use(node.inputs);
    for (const Block& block : node.blocks) verify_block(block);
    if (node.is(op::call)) verify_callees(node);
    define(node.outputs);

    if (node.is(op::switch_layer) || node.is(op::switch_)) {
      require(node.inputs.size() > 1 && node.outputs.size() == 1, "expected a selector and functions");
      (node.is(op::switch_) ? check_condition_type : check_index_type)(ir_.type(node.inputs[0]));
      for (std::size_t i = 1; i < node.inputs.size(); ++i) require_flow({node.inputs[i]}, node.outputs);
    } else if (node.is(op::partial)) {
      require(!node.inputs.empty() && type(node.inputs[0]).is_function(), "only a function can be bound");
    } else if (node.is(op::call)) {
      for (const std::int64_t body : node.attributes.get(attr::bodies))
        require_flow(ir_.bodies[body].block.results, node.outputs);
    } else if (node.is(op::while_loop)) {
      verify_loop(node);
    } else if (node.is(op::branch) || node.is(op::fused)) {
      require(!node.blocks.empty() && node.inputs.size() == (node.is(op::branch) ? 1 : 0),
              "wrong inputs or blocks");
      for (const Block& block : node.blocks) {
        require(block.parameters.empty(), "this block takes no parameters");
        require_flow(block.results, node.outputs);
      }
    } else if (node.is(op::measure)) {
      require(node.inputs.size() == 1 && ir_.type(node.inputs[0]).shape.count() == node.outputs.size(),
              "expected a result per size");
    } else if (node.is(op::enter)) {
      require(!node.outputs.empty(), "expected a token");
      require_flow(node.inputs, {node.outputs.begin() + 1, node.outputs.end()});
    } else if (node.is(op::leave)) {
      require(!node.inputs.empty(), "expected a token");
      require_flow({node.inputs.begin() + 1, node.inputs.end()}, node.outputs);
    } else if (node.is(op::gradient) || node.is(op::vmap)) {
      require(!node.inputs.empty() && node.blocks.size() == (node.is(op::vmap) ? 1 : 0),
              "wrong inputs or blocks");
    } else {
      verify_operator(node);
    }
  }

  void verify_callees(const Node& node) {
    const Ints& bodies = node.attributes.get(attr::bodies);
    require(!node.inputs.empty() && !bodies.empty() && bodies.size() == type(node.inputs[0]).closures.size(),
            "a call needs one body per possible callee");
    ++call_depth_;
    for (const std::int64_t body : bodies) {
      const Block& block = ir_.bodies[body].block;
      verify_block(block);
      const auto arguments = std::ssize(node.inputs) - 1;
      require(std::ssize(block.parameters) >= arguments, "a callee has too few parameters");
      require_flow({node.inputs.begin() + 1, node.inputs.end()},
                   {block.parameters.end() - arguments, block.parameters.end()});
    }
    --call_depth_;
  }

  void verify_loop(const Node& node) const {
    require(node.blocks.size() == 2 && node.blocks[0].results.size() == 1, "expected a condition and a body");
    check_condition_type(ir_.type(node.blocks[0].results[0]));
    require_flow(node.inputs, node.outputs);
    require_flow(node.blocks[1].results, node.outputs);
    for (const Block& block : node.blocks) require_flow(node.outputs, block.parameters);
  }

  void verify_operator(const Node& node) const {
    require(node.blocks.empty(), "this operator has no blocks");
    for (const ValueId input : node.inputs)
      require(!type(input).is_function(), "an operator's input is a function");
    const TensorTypes inferred =
        infer_types(*node.op, ir_.types(node.inputs), complete_attributes(*node.op, node.attributes));
    if (inferred != ir_.types(node.outputs)) {
      fail("the results are declared as {}, but are {}", join(ir_.types(node.outputs)), join(inferred));
    }
  }

  const Ir& ir_;
  std::vector<State> states_;
  int call_depth_ = 0;
};

}  // namespace

void verify(const Ir& ir) {
  with_context([&] { Verifier(ir).verify(); }, [] { return "the graph is malformed"; });
}

}  // namespace engine::detail
