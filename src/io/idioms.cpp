#include "io/idioms.hpp"

#include <cmath>
#include <numbers>

#include "engine/ops/activation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/parameter.hpp"
#include "ops/families.hpp"
#include "ops/formulas.hpp"
#include "trace/tracer.hpp"
#include "trace/variables.hpp"

namespace engine::detail::idioms {
namespace {

/// One search through the nodes of the open block. It sees only a few, so importing stays linear.
class Lookback {
 public:
  ValueId id(const Tensor& tensor) const { return tracer_.id_of(tensor); }
  Tensor tensor(ValueId value) const { return tracer_.tensor(value); }
  DType dtype(ValueId value) const { return tracer_.ir().type(value).dtype; }

  /// Valid until the next operator call.
  const Node* producer(ValueId value) {
    if (++looks_ > max_looks) return nullptr;
    // Values are numbered in the order of their nodes.
    const std::vector<Node>& nodes = tracer_.open_nodes();
    const auto found = std::ranges::partition_point(nodes, [&](const Node& node) {
      const Node* numbered = &node;
      while (numbered->outputs.empty() && numbered != nodes.data()) --numbered;
      return numbered->outputs.empty() || numbered->outputs[0] < value;
    });
    return found != nodes.end() && found->outputs == ValueIds{value} ? &*found : nullptr;
  }

  const Node* producer(ValueId value, std::initializer_list<op::Id> ops) {
    const Node* node = producer(value);
    return node != nullptr && node->is_any(ops) ? node : nullptr;
  }

  /// NaN unless the value is one known number.
  double number(ValueId value) {
    const Tensor& constant = tracer_.ir().values[value].constant;
    if (constant.defined()) return constant.count() == 1 ? constant.item<double>() : NAN;
    const Node* node =
        is_floating(dtype(value)) ? producer(value, {op::cast, op::reshape, op::div}) : nullptr;
    if (node == nullptr) return NAN;
    return node->is(op::div) ? number(node->inputs[0]) / number(node->inputs[1]) : number(node->inputs[0]);
  }

 private:
  static constexpr int max_looks = 64;

  Tracer& tracer_ = *Tracer::current();
  int looks_ = 0;
};

// ---- atan2

/// A `where` by the sign of a value.
struct SignChoice {
  ValueId tested;
  ValueId if_positive;
  ValueId if_negative;
  bool zero_is_positive;
};

std::optional<SignChoice> sign_choice(Lookback& back, const ValueIds& where) {
  const Node* test = back.producer(where[0], {op::greater, op::greater_equal, op::less, op::less_equal});
  if (test == nullptr) return std::nullopt;
  const bool is_mirrored = back.number(test->inputs[0]) == 0;
  if (!is_mirrored && back.number(test->inputs[1]) != 0) return std::nullopt;
  const bool asks_positive = test->is_any({op::greater, op::greater_equal}) != is_mirrored;
  return SignChoice{test->inputs[is_mirrored ? 1 : 0], where[asks_positive ? 1 : 2],
                    where[asks_positive ? 2 : 1],
                    test->is_any({op::greater_equal, op::less_equal}) == asks_positive};
}

/// Whether the value is `angle + turn`, as far as a half float can hold that.
bool is_turned(Lookback& back, ValueId value, ValueId angle, double turn) {
  const Node* sum = back.producer(value, {op::add, op::sub});
  if (sum == nullptr) return false;
  const std::size_t side = sum->is(op::add) && sum->inputs[1] == angle ? 1 : 0;
  const double added = back.number(sum->inputs[1 - side]) * (sum->is(op::add) ? 1 : -1);
  return sum->inputs[side] == angle && std::abs(added - turn) < 1e-3;
}

/// y and x, if the inputs of a `where` spell atan2.
std::optional<ValueIds> atan2_operands(Lookback& back, const ValueIds& where) {
  using std::numbers::pi;
  const std::optional<SignChoice> by_x = sign_choice(back, where);
  if (!by_x || !by_x->zero_is_positive) return std::nullopt;
  const ValueId angle = by_x->if_positive;
  const Node* atan = back.producer(angle, {op::atan});
  const Node* slope = atan != nullptr ? back.producer(atan->inputs[0], {op::div}) : nullptr;
  const Node* left_half = back.producer(by_x->if_negative, {op::where});
  if (slope == nullptr || left_half == nullptr) return std::nullopt;
  const std::optional<SignChoice> by_y = sign_choice(back, left_half->inputs);
  if (!by_y || slope->inputs != ValueIds{by_y->tested, by_x->tested} ||
      !is_turned(back, by_y->if_positive, angle, pi) || !is_turned(back, by_y->if_negative, angle, -pi))
    return std::nullopt;
  return slope->inputs;
}

// ---- The straight-through estimator

/// Whether the value depends on a step function that comes after x.
bool has_step_after(Lookback& back, ValueId value, ValueId x) {
  const Node* node = value > x ? back.producer(value) : nullptr;
  return node != nullptr &&
         (node->is_any({op::round, op::floor, op::ceil, op::sign, op::argmax, op::argmin}) ||
          std::ranges::any_of(node->inputs, [&](ValueId input) { return has_step_after(back, input, x); }));
}

bool is_step_from(Lookback& back, ValueId value, ValueId x) {
  const Node* difference = back.producer(value, {op::sub});
  return difference != nullptr && difference->inputs[1] == x &&
         has_step_after(back, difference->inputs[0], x);
}

// ---- Norms

/// Whether the value is a scaled sum of powers above the first, whose slope is zero wherever it is zero.
bool sums_powers(Lookback& back, ValueId value) {
  const Node* node = back.producer(value);
  if (node == nullptr) return false;
  const auto is_sum = [&](ValueId input) { return sums_powers(back, input); };
  if (node->is(op::pow)) return back.number(node->inputs[1]) > 1;
  if (node->is(op::mul))
    return node->inputs[0] == node->inputs[1] || std::ranges::any_of(node->inputs, is_sum);
  if (node->is(op::add)) return std::ranges::all_of(node->inputs, is_sum);
  return (node->op->view || node->is_any({op::sum, op::mean, op::avg_pool, op::div, op::cast})) &&
         is_sum(node->inputs[0]);
}

// ---- Attention

bool is_product_of_scaled(Lookback& back, ValueId value) {
  const Node* product = back.producer(value, {op::matmul});
  return product != nullptr && std::ranges::all_of(product->inputs, [&](ValueId operand) {
           const Node* scaled = back.producer(operand, {op::mul});
           return scaled != nullptr && back.tensor(scaled->inputs[1]).shape().has_rank() &&
                  back.tensor(scaled->inputs[1]).shape().count() == 1;
         });
}

/// The softmax, if the inputs of a `where` spell safe_softmax as its decomposition does.
const Node* guarded_softmax(Lookback& back, const ValueIds& where) {
  const Node* softmax = back.producer(where[2], {op::softmax, op::safe_softmax});
  const Node* test = back.producer(where[0], {op::equal});
  if (softmax == nullptr || test == nullptr || back.number(where[1]) != 0) return nullptr;
  const Node* peak = back.producer(test->inputs[0], {op::amax});
  if (peak == nullptr || peak->inputs != softmax->inputs || back.number(test->inputs[1]) != -HUGE_VAL)
    return nullptr;
  const Shape shape = back.tensor(peak->inputs[0]).shape();
  const Ints& axes = peak->attributes.get(attr::axes);
  return shape.has_rank() && peak->attributes.get(attr::keep_dims) && axes.size() == 1 &&
                 shape.axis(axes[0]) == shape.axis(softmax->attributes.get(attr::axis))
             ? softmax
             : nullptr;
}

}  // namespace

Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  const Tensor spelled = engine::where(condition, if_true, if_false);
  Lookback back;
  const ValueIds inputs{back.id(condition), back.id(if_true), back.id(if_false)};
  Tensor meant = spelled;
  if (const std::optional<ValueIds> operands = atan2_operands(back, inputs)) {
    meant = apply_one(builtin(op::atan2), {back.tensor(operands->front()), back.tensor(operands->back())});
  } else if (const Node* softmax = guarded_softmax(back, inputs)) {
    meant = apply_one(builtin(op::safe_softmax), {back.tensor(softmax->inputs[0])}, softmax->attributes);
  }
  return meant.shape() == spelled.shape() ? meant : reshape(meant, spelled.shape());
}

Tensor add(const Tensor& a, const Tensor& b) {
  Lookback back;
  if (!is_floating(a.dtype())) return a + b;
  if (is_step_from(back, back.id(b), back.id(a))) return a + stop_gradient(b);
  return is_step_from(back, back.id(a), back.id(b)) ? stop_gradient(a) + b : a + b;
}

Tensor sqrt(const Tensor& x) {
  Lookback back;
  return sums_powers(back, back.id(x)) ? norm_from_powers(x, 2) : engine::sqrt(x);
}

Tensor pow(const Tensor& base, const Tensor& exponent) {
  Lookback back;
  const auto raise = [&](const Tensor& x) { return engine::pow(x, exponent); };
  const double power = back.number(back.id(exponent));
  return power > 0 && power < 1 && sums_powers(back, back.id(base)) ? norm_from_powers(base, raise)
                                                                    : raise(base);
}

Tensor softmax(const Tensor& x, std::int64_t axis) {
  Lookback back;
  const Node* masked = back.producer(back.id(x), {op::add});
  return masked != nullptr && is_product_of_scaled(back, masked->inputs[0])
             ? apply_one(builtin(op::safe_softmax), {x}, {attr::axis(axis)})
             : engine::softmax(x, axis);
}

}  // namespace engine::detail::idioms
