// The vector forms of elementwise operators.
#if defined(ENGINE_SIMD_ELEMENTWISE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_ELEMENTWISE_INL
#undef ENGINE_SIMD_ELEMENTWISE_INL
#else
#define ENGINE_SIMD_ELEMENTWISE_INL
#endif

#include <utility>

#include "simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

template <auto Formula, std::size_t... I>
void apply_to_block(const Block& given) {
  const Block block = given;  // a copy, which the stores cannot be thought to change
  for (Index row = 0; row < block.rows; ++row) {
    float* out = static_cast<float*>(block.output) + row * block.output_stride;
    const std::array in{static_cast<const float*>(block.inputs[I]) + row * block.input_strides[I]...};
    for_each_vector(block.columns,
                    [&](Index i, auto access) { access.store(Formula(access.load(in[I] + i)...), out + i); });
  }
}

template <Vector (*Formula)(Vector)>
inline constexpr BlockFunction unary = apply_to_block<Formula, 0>;
template <Vector (*Formula)(Vector, Vector)>
inline constexpr BlockFunction binary = apply_to_block<Formula, 0, 1>;
template <Vector (*Formula)(Vector, Vector, Vector)>
inline constexpr BlockFunction ternary = apply_to_block<Formula, 0, 1, 2>;

namespace formula {

HWY_INLINE Vector truth(hn::Mask<Floats> mask) { return hn::IfThenElseZero(mask, splat(1)); }

HWY_INLINE Vector copy(Vector x) { return x; }
HWY_INLINE Vector neg(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector abs(Vector x) { return hn::Abs(x); }
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector relu(Vector x) { return at_least(x, splat(0)); }
HWY_INLINE Vector relu6(Vector x) { return at_most(relu(x), splat(6)); }
HWY_INLINE Vector silu(Vector x) { return x * sigmoid(x); }
HWY_INLINE Vector gelu_tanh(Vector x) {
  return x * sigmoid(x * polynomial(x * x, 0.0713548163F, 1.59576912F));
}
HWY_INLINE Vector is_nan(Vector x) { return truth(hn::IsNaN(x)); }
HWY_INLINE Vector is_finite(Vector x) { return truth(hn::IsFinite(x)); }
HWY_INLINE Vector logical_not(Vector x) { return splat(1) - x; }

HWY_INLINE Vector add(Vector a, Vector b) { return a + b; }
HWY_INLINE Vector sub(Vector a, Vector b) { return a - b; }
HWY_INLINE Vector mul(Vector a, Vector b) { return a * b; }
HWY_INLINE Vector div(Vector a, Vector b) { return a / b; }
HWY_INLINE Vector leaky_relu(Vector x, Vector slope) {
  return hn::IfThenElse(hn::Lt(x, splat(0)), slope * x, x);
}
HWY_INLINE Vector equal(Vector a, Vector b) { return truth(hn::Eq(a, b)); }
HWY_INLINE Vector not_equal(Vector a, Vector b) { return logical_not(equal(a, b)); }
HWY_INLINE Vector less(Vector a, Vector b) { return truth(hn::Lt(a, b)); }
HWY_INLINE Vector less_equal(Vector a, Vector b) { return truth(hn::Le(a, b)); }
HWY_INLINE Vector greater(Vector a, Vector b) { return less(b, a); }
HWY_INLINE Vector greater_equal(Vector a, Vector b) { return less_equal(b, a); }
HWY_INLINE Vector to_bool(Vector x) { return not_equal(x, splat(0)); }

HWY_INLINE Vector clamp(Vector x, Vector low, Vector high) { return smaller(larger(x, low), high); }
HWY_INLINE Vector where(Vector condition, Vector a, Vector b) {
  return hn::IfThenElse(hn::Eq(condition, splat(0)), b, a);
}

}  // namespace formula

inline BlockFunction find_elementwise(std::string_view op) {
  static constexpr std::pair<std::string_view, BlockFunction> table[] = {
      {"add", binary<formula::add>},
      {"mul", binary<formula::mul>},
      {"sub", binary<formula::sub>},
      {"div", binary<formula::div>},
      {"maximum", binary<larger>},
      {"minimum", binary<smaller>},
      {"neg", unary<formula::neg>},
      {"abs", unary<formula::abs>},
      {"sqrt", unary<formula::sqrt>},
      {"exp", unary<exp>},
      {"erf", unary<erf>},
      {"relu", unary<formula::relu>},
      {"relu6", unary<formula::relu6>},
      {"leaky_relu", binary<formula::leaky_relu>},
      {"sigmoid", unary<sigmoid>},
      {"tanh", unary<tanh>},
      {"silu", unary<formula::silu>},
      {"gelu", unary<gelu>},
      {"gelu_tanh", unary<formula::gelu_tanh>},
      {"clamp", ternary<formula::clamp>},
      {"equal", binary<formula::equal>},
      {"not_equal", binary<formula::not_equal>},
      {"less", binary<formula::less>},
      {"less_equal", binary<formula::less_equal>},
      {"greater", binary<formula::greater>},
      {"greater_equal", binary<formula::greater_equal>},
      {"is_nan", unary<formula::is_nan>},
      {"is_finite", unary<formula::is_finite>},
      {"logical_and", binary<formula::mul>},
      {"logical_or", binary<larger>},
      {"logical_not", unary<formula::logical_not>},
      {"where", ternary<formula::where>},
      {"cast to float32", unary<formula::copy>},
      {"cast to bool", unary<formula::to_bool>},
  };
  for (const auto& [name, function] : table) {
    if (name == op) return function;
  }
  return nullptr;
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
