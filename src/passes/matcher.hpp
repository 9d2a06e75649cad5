#pragma once

#include <cmath>

#include "passes/rewriter.hpp"

namespace engine::detail {

/// A number times some values, however the multiplications were grouped.
struct Product {
  /// Exporters round constants to a few digits.
  bool has_scale(double wanted) const { return std::abs(scale - wanted) <= 2e-6 * std::abs(wanted); }
  bool is(double wanted, const ValueIds& values) const { return has_scale(wanted) && factors == values; }

  double scale = 1;
  ValueIds factors;
};

/// Looks back from a node, through the values that nothing else uses.
class Matcher {
 public:
  explicit Matcher(Rewriter& rewriter) : rewriter_(rewriter) {}

  const TensorType& type(ValueId value) const { return rewriter_.ir().type(value); }

  bool applies_to(const Node& node, op::Id id) const {
    return node.is(id) && type(node.outputs[0]).shape.has_rank() &&
           is_floating(type(node.outputs[0]).dtype) && size_of(type(node.outputs[0]).dtype) >= 4;
  }

  /// The producer, if it is this operator in this block and its result has no more than these uses.
  const Node* inner(ValueId value, op::Id id, std::size_t uses = 1) const {
    return rewriter_.is_in_open_block(value) && rewriter_.uses(value) <= uses ? rewriter_.producer(value, id)
                                                                              : nullptr;
  }

  std::optional<double> number(ValueId value) const {
    const Tensor* constant = rewriter_.constant(value);
    return constant != nullptr && constant->count() == 1 ? std::optional(constant->item<double>())
                                                         : std::nullopt;
  }

  /// The two sides of a sum of a value and a number.
  std::optional<std::pair<ValueId, double>> offset(ValueId value) const {
    const Node* sum = inner(value, op::add);
    for (std::size_t side = 0; sum != nullptr && side < 2; ++side) {
      if (const std::optional<double> addend = number(sum->inputs[side]))
        return std::pair(sum->inputs[1 - side], *addend);
    }
    return std::nullopt;
  }

  /// A value without the few numbers that multiply or divide it. `scale` gains them.
  ValueId unscaled(ValueId value, double& scale) const {
    for (std::size_t count = 0; count < max_factors; ++count) {
      const Node* node = inner(value, op::mul) != nullptr ? inner(value, op::mul) : inner(value, op::div);
      if (node == nullptr) break;
      const std::size_t side = node->is(op::mul) && number(node->inputs[0]) ? 0 : 1;
      const std::optional<double> factor = number(node->inputs[side]);
      if (!factor || type(node->inputs[1 - side]) != type(value)) break;
      scale *= node->is(op::mul) ? *factor : 1 / *factor;
      value = node->inputs[1 - side];
    }
    return value;
  }

  Product product(const ValueIds& values) const {
    Product all;
    std::size_t opened = 0;
    for (ValueIds open = values; !open.empty();) {
      const ValueId value = unscaled(open.back(), all.scale);
      open.pop_back();
      if (const std::optional<double> factor = number(value)) {
        all.scale *= *factor;
      } else if (const Node* node = inner(value, op::mul); node != nullptr && ++opened < max_factors) {
        open.insert(open.end(), node->inputs.begin(), node->inputs.end());
      } else {
        all.factors.push_back(value);
      }
    }
    return all;
  }

 private:
  static constexpr std::size_t max_factors = 6;

  Rewriter& rewriter_;
};

}  // namespace engine::detail
