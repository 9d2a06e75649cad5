#include "passes/patterns.hpp"

#include <numbers>

#include "engine/ops/activation.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/normalization.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/attention.hpp"
#include "ops/families.hpp"
#include "ops/shaping.hpp"
#include "passes/matcher.hpp"

namespace engine::detail {
namespace {

// ---- Activations

/// f's argument, if the value is 1 + f(...).
std::optional<Product> inside_one_plus(const Matcher& match, ValueId value, op::Id f) {
  const auto sum = match.offset(value);
  const Node* call = sum && sum->second == 1 ? match.inner(sum->first, f) : nullptr;
  return call != nullptr ? std::optional(match.product(call->inputs)) : std::nullopt;
}

/// sqrt(2 / pi) * (x + 0.044715 x^3)
bool is_gelu_cubic(const Matcher& match, const Product& argument, ValueId x) {
  using namespace std::numbers;
  const Node* sum = argument.has_scale(sqrt2 * inv_sqrtpi) && argument.factors.size() == 1
                        ? match.inner(argument.factors[0], op::add)
                        : nullptr;
  if (sum == nullptr || std::ranges::count(sum->inputs, x) != 1) return false;
  return match.product({sum->inputs[sum->inputs[0] == x ? 1 : 0]}).is(0.044715, {x, x, x});
}

// ---- Attention

/// The keys from their transpose. Exporters fold the batch into one axis around it, which would cost a copy.
Tensor keys_of(Rewriter& rewriter, ValueId transposed) {
  const Matcher match(rewriter);
  if (const Node* swaps = rewriter.producer(transposed, op::transpose);
      swaps != nullptr && swaps->attributes.get(attr::order) == Ints{0, 1, 3, 2})
    return rewriter.tensor(swaps->inputs[0]);
  const Node* unfolds = match.inner(transposed, op::reshape);
  const Node* swaps = unfolds != nullptr ? match.inner(unfolds->inputs[0], op::transpose) : nullptr;
  const Node* folds = swaps != nullptr && swaps->attributes.get(attr::order) == Ints{0, 2, 1}
                          ? rewriter.producer(swaps->inputs[0], op::reshape)
                          : nullptr;
  Tensor keys = swap_axes(rewriter.tensor(transposed), -1, -2);
  const bool is_folded = folds != nullptr && match.type(folds->outputs[0]).shape[1] == keys.dim(-2) &&
                         match.type(folds->outputs[0]).shape[2] == keys.dim(-1);
  return is_folded ? reshape(rewriter.tensor(folds->inputs[0]), keys.shape()) : keys;
}

/// What the softmax is taken of, and the queries that get zeros instead of NaN.
std::optional<std::pair<ValueId, std::string>> scores_of(const Matcher& match, ValueId weights) {
  const Node* guard = match.inner(weights, op::where);
  if (guard != nullptr) {
    const Node* test = match.inner(guard->inputs[0], op::is_nan);
    if (test == nullptr || test->inputs[0] != guard->inputs[2] || match.number(guard->inputs[1]) != 0)
      return std::nullopt;
  }
  const auto softmax_at = [&](ValueId value, std::size_t uses) {
    const Node* plain = match.inner(value, op::softmax, uses);
    return plain != nullptr ? plain : match.inner(value, op::safe_softmax, uses);
  };
  const Node* softmax = guard != nullptr ? softmax_at(guard->inputs[2], 2) : softmax_at(weights, 1);
  if (softmax == nullptr || match.type(softmax->inputs[0]) != match.type(weights)) return std::nullopt;
  const Shape& shape = match.type(weights).shape;
  if (shape.axis(softmax->attributes.get(attr::axis)) + 1 != shape.size()) return std::nullopt;
  return std::pair(softmax->inputs[0], guard != nullptr           ? "nan"
                                       : softmax->is(op::softmax) ? "none"
                                                                  : "masked");
}

struct MaskedScores {
  /// The masks as one, for scores of this shape.
  Tensor mask(Rewriter& rewriter, const Shape& shape) const {
    Tensor all;
    for (const auto& [value, spread] : masks) {
      const Tensor given = rewriter.tensor(value);
      const Tensor fitted = spread == shape ? given : reshape(broadcast_to(given, spread), shape);
      all = all.defined() ? all + fitted : fitted;
    }
    return all;
  }

  ValueId scores;
  std::vector<std::pair<ValueId, Shape>> masks{};  // each with the shape of its sum
};

/// Each way to read the value as scores and what is added to them. A sum may be in another shape, as that of
/// shifted windows with their masks is.
std::vector<MaskedScores> sums_in(const Matcher& match, ValueId value, int depth) {
  std::vector<MaskedScores> readings{{value}};
  if (depth == 0) return readings;
  if (const Node* view = match.inner(value, op::reshape)) return sums_in(match, view->inputs[0], depth - 1);
  const Node* sum = match.inner(value, op::add);
  for (std::size_t side = 0; sum != nullptr && side < 2; ++side) {
    if (match.type(sum->inputs[side]) != match.type(value)) continue;
    for (MaskedScores& reading : sums_in(match, sum->inputs[side], depth - 1)) {
      reading.masks.emplace_back(sum->inputs[1 - side], match.type(value).shape);
      readings.push_back(std::move(reading));
    }
  }
  return readings;
}

std::vector<MaskedScores> readings_of(const Matcher& match, ValueId value) {
  const Node* choice = match.inner(value, op::where);
  if (choice != nullptr && match.number(choice->inputs[2]) == -INFINITY)
    return {{choice->inputs[1], {{choice->inputs[0], match.type(value).shape}}}};
  return sums_in(match, value, 4);
}

/// The heads before each was repeated, if the value is [batch, heads * repeats, length, depth].
Tensor unrepeated_heads(const Rewriter& rewriter, ValueId value) {
  const Node* joins = rewriter.producer(value, op::reshape);
  const Node* repeats = joins != nullptr ? rewriter.producer(joins->inputs[0], op::broadcast_to) : nullptr;
  if (repeats == nullptr) return {};
  const Tensor heads = rewriter.tensor(repeats->inputs[0]);
  const Shape& from = heads.shape();
  const Shape& spread = rewriter.ir().type(joins->inputs[0]).shape;
  const bool fits = from.size() == 5 && spread.size() == 5 && with_axis(spread, 2, {1}) == from &&
                    rewriter.ir().type(value).shape == Shape{from[0], from[1] * spread[2], from[3], from[4]};
  return fits ? heads : Tensor();
}

/// x, if the value is its second half negated and then its first, along the last axis.
std::optional<ValueId> half_turned(const Rewriter& rewriter, const Matcher& match, ValueId value) {
  const Node* joined = match.inner(value, op::concat);
  const Node* negated =
      joined != nullptr && joined->inputs.size() == 2 ? match.inner(joined->inputs[0], op::neg) : nullptr;
  if (negated == nullptr) return std::nullopt;
  const Shape& shape = match.type(value).shape;
  const Dim half = shape.back() / 2;
  const auto half_from = [&](ValueId part, const Dim& start) -> std::optional<ValueId> {
    const Node* cut = rewriter.producer(part, op::slice);
    const bool fits = cut != nullptr && match.type(cut->inputs[0]).shape == shape &&
                      match.type(part).shape.back() == half && cut->attributes.get(attr::start) == start &&
                      cut->attributes.get(attr::step) == 1;
    return fits ? std::optional(cut->inputs[0]) : std::nullopt;
  };
  const std::optional<ValueId> x =
      half.is_static() && half != 0 ? half_from(joined->inputs[1], 0) : std::nullopt;
  return x == half_from(negated->inputs[0], half) ? x : std::nullopt;
}

// ---- Normalisation

/// The input, if the value is its mean along the last axis, kept.
std::optional<ValueId> averaged(const Matcher& match, ValueId value, std::size_t uses = 1) {
  const Node* node = match.inner(value, op::mean, uses);
  if (node == nullptr || !node->attributes.get(attr::keep_dims)) return std::nullopt;
  const Ints& axes = node->attributes.get(attr::axes);
  const Shape& shape = match.type(node->inputs[0]).shape;
  return axes.size() == 1 && shape.axis(axes[0]) + 1 == shape.size() ? std::optional(node->inputs[0])
                                                                     : std::nullopt;
}

/// Epsilon, if the value is sqrt(mean(x * x) + epsilon).
std::optional<double> root_mean_square(const Matcher& match, ValueId value, ValueId x) {
  const Node* root = match.inner(value, op::sqrt);
  const auto sum = root != nullptr ? match.offset(root->inputs[0]) : std::nullopt;
  const std::optional<ValueId> squares = sum ? averaged(match, sum->first) : std::nullopt;
  const Node* product = squares ? match.inner(*squares, op::mul) : nullptr;
  return product != nullptr && product->inputs == ValueIds{x, x} ? std::optional(sum->second) : std::nullopt;
}

bool is_filled_with(const Rewriter& rewriter, ValueId value, double number) {
  const Tensor* constant = rewriter.constant(value);
  if (constant == nullptr) return false;
  const RecorderScope eager(nullptr);
  return all(*constant == number).item<bool>();
}

bool is_plain_layer_norm(const Rewriter& rewriter, const Node& norm) {
  return is_filled_with(rewriter, norm.inputs[1], 1) && is_filled_with(rewriter, norm.inputs[2], 0);
}

Tensor group_normalized(const Tensor& x, const Dim& groups, double epsilon) {
  const Tensors channels = engine::apply(builtin(op::image_moments), {&x, 1});
  const Shape grouped{x.dim(0), groups, x.dim(1) / groups};
  const Tensor means = reshape(channels[0], grouped);
  const Tensor centre = mean(means, {2}, true);
  const Tensor variance = mean(reshape(channels[1], grouped) + square(means - centre), {2}, true);
  Shape per_channel(x.rank(), 1);
  std::copy_n(x.shape().begin(), 2, per_channel.begin());
  const auto spread = [&](const Tensor& values) {
    return reshape(broadcast_to(values, grouped), per_channel);
  };
  return (x - spread(centre)) * spread(1 / sqrt(variance + epsilon));
}

}  // namespace

bool recognize_activation(Rewriter& rewriter, Node& node) {
  const Matcher match(rewriter);
  if (!match.applies_to(node, op::mul)) return false;
  const Product product = match.product(node.inputs);
  for (std::size_t side = 0; product.factors.size() == 2 && side < 2; ++side) {
    const ValueId x = product.factors[side];
    const ValueId gate = product.factors[1 - side];
    const Node* logistic = match.inner(gate, op::sigmoid);
    if (product.scale == 1 && logistic != nullptr && logistic->inputs[0] == x)
      return rewriter.replace(node, silu(rewriter.tensor(x)));
    if (product.scale != 0.5) continue;
    if (const auto argument = inside_one_plus(match, gate, op::erf);
        argument && argument->is(1 / std::numbers::sqrt2, {x}))
      return rewriter.replace(node, gelu(rewriter.tensor(x)));
    if (const auto argument = inside_one_plus(match, gate, op::tanh);
        argument && is_gelu_cubic(match, *argument, x))
      return rewriter.replace(node, gelu_tanh(rewriter.tensor(x)));
  }
  return false;
}

bool recognize_attention(Rewriter& rewriter, Node& node) {
  const Matcher match(rewriter);
  const auto found = match.applies_to(node, op::matmul) ? scores_of(match, node.inputs[0]) : std::nullopt;
  if (!found) return false;
  for (const MaskedScores& reading : readings_of(match, found->first)) {
    double scale = 1;
    const Node* product = match.inner(match.unscaled(reading.scores, scale), op::matmul);
    if (product == nullptr || match.type(reading.scores) != match.type(found->first)) continue;
    const ValueId queries = match.unscaled(product->inputs[0], scale);
    const ValueId keys = match.unscaled(product->inputs[1], scale);
    const auto is_matrix = [&](ValueId value) { return match.type(value).shape.size() >= 2; };
    if (!std::isnormal(static_cast<float>(scale)) || !is_matrix(queries) || !is_matrix(keys) ||
        !is_matrix(node.inputs[1]))
      continue;
    Tensors inputs{rewriter.tensor(queries), keys_of(rewriter, keys), rewriter.tensor(node.inputs[1])};
    if (!reading.masks.empty()) inputs.push_back(reading.mask(rewriter, match.type(found->first).shape));
    return rewriter.replace(node, engine::apply(builtin(op::attention), inputs,
                                                {attr::scale(scale), attr::zeros_for(found->second)})[0]);
  }
  return false;
}

bool group_repeated_heads(Rewriter& rewriter, Node& node) {
  if (!node.is(op::attention)) return false;
  const Tensor keys = unrepeated_heads(rewriter, node.inputs[1]);
  const Tensor values = unrepeated_heads(rewriter, node.inputs[2]);
  Tensors inputs = rewriter.tensors(node.inputs);
  if (!keys.defined() || !values.defined() || keys.dim(1) != values.dim(1) || !keys.dim(1).is_static() ||
      keys.dim(1) == 0 || inputs[0].shape().size() != 4 || inputs[0].dim(1) != inputs[1].dim(1) ||
      !inputs.back().shape().has_rank())
    return false;
  inputs[1] = keys;
  inputs[2] = values;
  return rewriter.replace(node, attend_in_groups(inputs, node.attributes));
}

bool recognize_rotary(Rewriter& rewriter, Node& node) {
  const Matcher match(rewriter);
  if (!match.applies_to(node, op::add)) return false;
  for (std::size_t order = 0; order < 4; ++order) {
    const Node* straight = match.inner(node.inputs[order / 2], op::mul);
    const Node* turned = match.inner(node.inputs[1 - order / 2], op::mul);
    const std::optional<ValueId> x = straight != nullptr && turned != nullptr
                                         ? half_turned(rewriter, match, turned->inputs[order % 2])
                                         : std::nullopt;
    if (!x || match.type(*x) != match.type(node.outputs[0]) || std::ranges::count(straight->inputs, *x) != 1)
      continue;
    const ValueIds inputs{*x, straight->inputs[straight->inputs[0] == *x ? 1 : 0],
                          turned->inputs[1 - order % 2]};
    const auto fills_row = [&](ValueId value) {
      return !match.type(value).shape.empty() &&
             match.type(value).shape.back() == match.type(*x).shape.back();
    };
    if (std::ranges::all_of(inputs, fills_row))
      return rewriter.replace(node, engine::apply(builtin(op::rotary), rewriter.tensors(inputs))[0]);
  }
  return false;
}

bool recognize_normalization(Rewriter& rewriter, Node& node) {
  const Matcher match(rewriter);
  if (!match.applies_to(node, op::div) && !match.applies_to(node, op::mul)) return false;
  for (std::size_t side = 0; side < (node.is(op::mul) ? 2 : 1); ++side) {
    const ValueId x = node.inputs[side];
    ValueId divisor = node.inputs[1 - side];
    if (node.is(op::mul)) {
      const Node* reciprocal = match.inner(divisor, op::div);
      if (reciprocal == nullptr || match.number(reciprocal->inputs[0]) != 1) continue;
      divisor = reciprocal->inputs[1];
    }
    const std::optional<double> epsilon = root_mean_square(match, divisor, x);
    if (!epsilon) continue;
    const Node* centring = match.inner(x, op::sub, 5);
    const Shape row{match.type(x).shape.back()};
    if (centring == nullptr || averaged(match, centring->inputs[1], 2) != centring->inputs[0] ||
        !row.is_static())
      return rewriter.replace(
          node, apply_one(builtin(op::rms_norm), {rewriter.tensor(x)}, {attr::epsilon(*epsilon)}));
    const Tensor input = rewriter.tensor(centring->inputs[0]);
    return rewriter.replace(
        node, layer_norm(input, ones(row, input.dtype()), zeros(row, input.dtype()), -1, *epsilon));
  }
  return false;
}

/// A constant factor or addend per column becomes gamma or beta.
bool fold_into_layer_norm(Rewriter& rewriter, Node& node) {
  const Matcher match(rewriter);
  if (!match.applies_to(node, op::mul) && !match.applies_to(node, op::add)) return false;
  for (std::size_t side = 0; side < 2; ++side) {
    const Node* norm = match.inner(node.inputs[side], op::layer_norm);
    const ValueId other = node.inputs[1 - side];
    if (norm == nullptr || rewriter.constant(other) == nullptr ||
        match.type(other) != match.type(norm->inputs[1]) || !is_filled_with(rewriter, norm->inputs[2], 0) ||
        (node.is(op::mul) && !is_plain_layer_norm(rewriter, *norm)))
      continue;
    ValueIds inputs = norm->inputs;
    inputs[node.is(op::mul) ? 1 : 2] = other;
    return rewriter.replace(node, engine::apply(*norm->op, rewriter.tensors(inputs), norm->attributes)[0]);
  }
  return false;
}

/// A group norm that reshapes to [batch, groups, rest] would move the channels to the front and back again.
bool regroup_normalization(Rewriter& rewriter, Node& node) {
  const Matcher match(rewriter);
  if (!match.applies_to(node, op::reshape) || match.type(node.outputs[0]).shape.size() < 3) return false;
  ValueId value = node.inputs[0];
  for (const auto& [id, neutral] : {std::pair(op::add, 0), {op::mul, 1}}) {
    const Node* step = match.inner(value, id);
    if (step != nullptr && match.type(step->inputs[0]) == match.type(value) &&
        is_filled_with(rewriter, step->inputs[1], neutral))
      value = step->inputs[0];
  }
  const Node* norm = match.inner(value, op::layer_norm);
  const Node* grouping = norm != nullptr ? rewriter.producer(norm->inputs[0], op::reshape) : nullptr;
  if (grouping == nullptr || match.type(grouping->inputs[0]) != match.type(node.outputs[0])) return false;
  const Shape& grouped = match.type(value).shape;
  const Tensor x = rewriter.tensor(grouping->inputs[0]);
  if (grouped.size() != 3 || grouped.axis(norm->attributes.get(attr::axis)) != 2 || grouped[0] != x.dim(0) ||
      !grouped[1].is_static() || grouped[1] == 0 || x.dim(1) / grouped[1] * grouped[1] != x.dim(1) ||
      !is_plain_layer_norm(rewriter, *norm))
    return false;
  return rewriter.replace(node, group_normalized(x, grouped[1], norm->attributes.get(attr::epsilon)));
}

}  // namespace engine::detail
