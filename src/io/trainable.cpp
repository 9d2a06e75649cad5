// One pass forwards finds what each value is computed from, and one backwards what it is used for.
#include "io/trainable.hpp"

#include "core/text.hpp"
#include "engine/ops/movement.hpp"
#include "trace/mode.hpp"

namespace engine::detail {
namespace {

/// Whether it has both zeros and elements that are `marked`, and nothing else.
bool is_mask(const Tensor& weight, bool (*marked)(float)) {
  const RecorderScope eager(nullptr);
  // The first few rule out nearly every weight, without a pass over all of it.
  const auto values = [&](std::int64_t count) {
    return slice(flatten(weight), 0, 0, count).to_vector<float>();
  };
  const auto is_possible = [&](float value) { return value == 0 || marked(value); };
  if (!std::ranges::all_of(values(16), is_possible)) return false;
  const std::vector<float> all = values(weight.count());
  const auto zeros = std::ranges::count(all, 0.0F);
  return zeros > 0 && zeros < std::ssize(all) && std::ranges::all_of(all, is_possible);
}

bool is_one(float value) { return value == 1; }
/// What a softmax takes for minus infinity starts at -1e4, which bfloat16 rounds to this.
bool is_masked_score(float value) { return value <= -9984; }

/// Exporters make up names for the numbers of a formula, while a parameter has the path of its attribute.
bool is_made_up(const std::string& name) {
  const auto starts_it = [lower = lower_case(name)](std::string_view prefix) {
    return lower.starts_with(prefix);
  };
  return is_digit(name[0]) ||
         !std::ranges::all_of(name, [](char c) { return is_word_character(c) || c == '.'; }) ||
         std::ranges::any_of(std::array{"val_", "_val_", "_v_", "const", "scalar_tensor", "ortshared_"},
                             starts_it);
}

class Uses {
 public:
  Uses(const Ir& ir, Numbers numbers)
      : ir_(ir), has_numbers_(numbers == Numbers::among_weights), facts_(ir.values.size()) {
    for (ValueId value = 0; value < facts_.size(); ++value)
      facts_[value].is_data = !ir.values[value].constant.defined();
    for (const ValueId input : ir.main.parameters) facts_[input].is_input = true;
    std::vector<const Node*> nodes;
    const auto add = [&](const Node& node) { nodes.push_back(&node); };
    for (const FunctionBody& body : ir.bodies) for_each_node(body.block, add);
    for_each_node(ir.main, add);
    for (const Node* node : nodes) look_forwards(*node);
    std::for_each(nodes.rbegin(), nodes.rend(), [this](const Node* node) { look_backwards(*node); });
  }

  bool is_parameter(ValueId weight) const {
    const ValueInfo& info = ir_.values[weight];
    const unsigned roles = facts_[weight].roles;
    if (is_mask(info.constant, is_masked_score)) return false;
    if ((roles & in_layer) != 0) return true;
    if (info.constant.count() == 1)
      return has_numbers_ ? roles == adjusts && !is_made_up(info.name) : roles != fixed;
    return roles != fixed && !is_mask(info.constant, is_one);
  }

 private:
  // What a weight does.
  static constexpr unsigned in_layer = 1;  // what only a parameter does
  static constexpr unsigned adjusts = 2;   // what a parameter may do
  static constexpr unsigned fixed = 4;     // what a buffer, or a number of a formula, does

  struct Facts {
    bool is_data = false;
    // These hold through views and through arithmetic with constants.
    bool is_input = false;
    bool is_scores = false;  // a product of two activations
    bool feeds_layer = false;
    bool feeds_softmax = false;
    bool is_query_or_key = false;
    bool feeds_formula = false;
    // These hold through views.
    bool is_layer_output = false;
    bool is_gated = false;  // an elementwise product of two activations
    unsigned roles = 0;
  };

  static bool moves(const Node& node) { return node.op->view || node.is(op::cast); }
  static bool is_product(const Node& node) { return node.is_any({op::matmul, op::conv, op::conv_transpose}); }
  static bool is_layer(const Node& node) {
    return is_product(node) || node.is_any({op::layer_norm, op::batch_norm, op::running_batch_norm, op::lstm,
                                            op::gru, op::leaky_relu});
  }
  static bool is_arithmetic(const Node& node) { return node.is_any({op::add, op::sub, op::mul, op::div}); }

  ValueIds data_inputs(const Node& node) const {
    ValueIds data;
    std::ranges::copy_if(node.inputs, std::back_inserter(data),
                         [this](ValueId input) { return facts_[input].is_data; });
    return data;
  }

  void look_forwards(const Node& node) {
    const ValueIds data = data_inputs(node);
    Facts result{.is_data = !data.empty() || !node.blocks.empty() || node.op->has_effect || !node.op->dtypes};
    if (data.size() == 1 && moves(node)) result = facts_[data[0]];
    if (data.size() == 1 && is_arithmetic(node)) result.is_input = facts_[data[0]].is_input;
    if (is_arithmetic(node) || node.is(op::where))
      result.is_scores = std::ranges::any_of(data, [this](ValueId input) { return facts_[input].is_scores; });
    if (is_product(node)) (data.size() > 1 ? result.is_scores : result.is_layer_output) = true;
    if (node.is(op::mul)) result.is_gated = data.size() > 1;
    for (const ValueId output : node.outputs) facts_[output] = result;
  }

  void look_backwards(const Node& node) {
    const Facts result = node.outputs.empty() ? Facts() : facts_[node.outputs[0]];
    const ValueIds data = data_inputs(node);
    const bool passes = moves(node) || (is_arithmetic(node) && data.size() == 1);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      Facts& input = facts_[node.inputs[i]];
      if (!input.is_data)
        input.roles |= data.empty() ? role_among_constants(node, result) : role(node, i, data[0], result);
      input.feeds_layer |=
          is_layer(node) || node.is(op::attention) || (result.feeds_layer && node.blocks.empty());
      input.feeds_softmax |=
          node.is_any({op::softmax, op::safe_softmax}) ||
          (result.feeds_softmax && (moves(node) || is_arithmetic(node) || node.is(op::where)));
      input.is_query_or_key |= (node.is(op::attention) && i < 2) || (passes && result.is_query_or_key) ||
                               (is_product(node) && data.size() > 1 && result.feeds_softmax);
      input.feeds_formula |= node.is_any({op::erf, op::sqrt, op::log}) ||
                             (node.is(op::mul) && data.size() > 1) || (node.is(op::div) && i == 1) ||
                             is_inside_formula(node, passes, result);
    }
  }

  static bool is_inside_formula(const Node& node, bool passes, const Facts& result) {
    return result.feeds_formula && (passes || node.is_any({op::tanh, op::sigmoid, op::clamp, op::add}));
  }

  /// What is computed from weights alone, such as a transpose, passes its role on to them.
  static unsigned role_among_constants(const Node& node, const Facts& result) {
    if (node.is_any({op::sin, op::cos, op::sqrt})) return fixed;  // frequencies, and variances
    const bool may_mask = node.is_any({op::mul, op::where}) && (result.roles & in_layer) != 0;
    return may_mask ? adjusts : result.roles;
  }

  /// That of the node's input `i`, which meets the activation `x`.
  unsigned role(const Node& node, std::size_t i, ValueId x, const Facts& result) const {
    const Shape& shape = ir_.type(node.inputs[i]).shape;
    if (is_layer(node) || (node.is(op::gather) && i == 0) ||
        (node.is(op::add) && facts_[x].is_layer_output && !shape.empty()))
      return in_layer;
    const auto long_axes = std::ranges::count_if(shape, [](const Dim& size) { return size != 1; });
    if (long_axes == 0) return is_gain(node, node.inputs[i], facts_[x], result) ? adjusts : fixed;
    const bool scales_input =
        is_arithmetic(node) && long_axes == 1 && facts_[x].is_input && result.feeds_layer;
    return scales_input || node.is_any({op::sub, op::div, op::clamp}) ? fixed : adjusts;
  }

  /// Whether a single number may be a learned gain, offset or temperature.
  bool is_gain(const Node& node, ValueId number, const Facts& x, const Facts& result) const {
    const bool scales_attention = result.is_query_or_key || (x.is_scores && result.feeds_softmax);
    const bool normalizes_input = x.is_input && node.is_any({op::sub, op::div});
    if (scales_attention || normalizes_input) return false;
    if (!has_numbers_) return true;
    const Tensor& constant = ir_.values[number].constant;
    const double value = constant.defined() ? constant.item<double>() : 0;
    const bool ends_activation = x.is_gated && (value == 0.5 || value == 6);  // GELU and hard swish
    return is_arithmetic(node) && !result.feeds_formula && !ends_activation;
  }

  const Ir& ir_;
  bool has_numbers_;
  std::vector<Facts> facts_;
};

}  // namespace

void freeze_buffers(Ir& ir, Numbers numbers, const std::map<std::string, bool>& declared) {
  const Uses uses(ir, numbers);
  for (ValueId id = 0; id < ir.values.size(); ++id) {
    ValueInfo& value = ir.values[id];
    if (value.is_frozen || value.name.empty() || !value.constant.defined() ||
        !is_floating(value.constant.dtype()))
      continue;
    const auto found = declared.find(value.name);
    value.is_frozen = !(found != declared.end() ? found->second : uses.is_parameter(id));
  }
}

}  // namespace engine::detail
