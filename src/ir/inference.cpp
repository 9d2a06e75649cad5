#include "ir/inference.hpp"

#include <array>

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "core/tensor_detail.hpp"

namespace engine::detail {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<Attribute>> kind_names{
    "a bool", "an integer", "a number",         "a string", "a dtype", "a list of integers",
    "a size", "a shape",    "a list of strings"};

Attribute as_declared(const Op& op, const AttributeSpec& spec, const Attribute& given) {
  if (given.index() == spec.value.index()) return given;
  if (const auto* integer = std::get_if<std::int64_t>(&given)) {
    if (std::holds_alternative<Dim>(spec.value)) return Dim(*integer);
    if (std::holds_alternative<double>(spec.value)) return static_cast<double>(*integer);
  }
  fail<TypeError>("{}: the attribute '{}' must be {}, got {}", op.name, spec.name,
                  kind_names[spec.value.index()], kind_names[given.index()]);
}

void check_arity(const Arity& arity, std::size_t given) {
  if (given >= arity.least && given <= arity.most) return;
  const std::string range = arity.most == arity.least  ? ""
                            : arity.most == Arity::any ? " or more"
                                                       : fmt::format(" to {}", arity.most);
  fail<TypeError>("expected {}{} inputs, got {}", arity.least, range, given);
}

}  // namespace

TensorTypes types_of(std::span<const Tensor> tensors) {
  TensorTypes types;
  for (const Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

Attributes complete_attributes(const Op& op, Attributes given) {
  if (op.attributes.empty() && given.empty()) return given;
  for (const auto& [name, value] : given) {
    if (std::ranges::count(op.attributes, name, &AttributeSpec::name) > 0) continue;
    fail<TypeError>("{} has no attribute '{}'; it has {}", op.name, name,
                    op.attributes.empty() ? "none" : join(op.attributes, std::mem_fn(&AttributeSpec::name)));
  }
  Attributes complete;
  for (const AttributeSpec& spec : op.attributes) {
    const Attribute* value = given.find(spec.name);
    if (value == nullptr && spec.required) fail<TypeError>("{} needs the attribute '{}'", op.name, spec.name);
    complete.set(spec.name, value ? as_declared(op, spec, *value) : spec.value);
  }
  return complete;
}

TensorTypes infer_types(const Op& op, std::span<const TensorType> inputs, const Attributes& attributes) {
  const auto infer = [&] {
    check_arity(op.inputs, inputs.size());
    const OpCall call{inputs, attributes};
    const DTypes dtypes = op.dtypes(call);
    const bool ranked =
        std::ranges::all_of(inputs, [](const TensorType& type) { return type.shape.has_rank(); });
    Shapes shapes = ranked ? op.shapes(call) : Shapes(dtypes.size(), Shape::unranked());
    if (shapes.size() != dtypes.size()) fail("the dtype and shape rules disagree on the number of results");
    TensorTypes results;
    for (std::size_t i = 0; i < dtypes.size(); ++i) {
      results.push_back({dtypes[i], std::move(shapes[i])});
      validate(results.back());
    }
    return results;
  };
  return with_context(infer, [&] { return describe_call(op, inputs); });
}

std::string describe_call(const Op& op, std::span<const TensorType> inputs) {
  std::string text = op.name + '(';
  for (const TensorType& input : inputs)
    text.append(&input == inputs.data() ? "" : ", ").append(to_string(input));
  return text += ')';
}

std::optional<ViewLayout> view_layout(const Op& op, const Operand& input, const Shape& result,
                                      const Attributes& attributes) {
  const Ints sizes = result.sizes();
  if (product(sizes) == 0) return ViewLayout{contiguous_strides(sizes)};
  return op.view(input, sizes, attributes);
}

Dim count_flops(const Op& op, const OpCall& call, std::span<const TensorType> results) {
  if (results.empty() || !results[0].shape.has_rank()) return 0;
  const Dim count = results[0].shape.count();
  if (op.flops_per_element) return count * op.flops_per_element(call);
  if (op.kind == OpKind::reduction) return call.shape().count();
  return op.kind == OpKind::elementwise ? count : 0;
}

}  // namespace engine::detail
