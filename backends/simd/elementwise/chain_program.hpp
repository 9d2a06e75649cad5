// Elementwise steps as a program for a machine with one accumulator, which is several vectors wide.
#pragma once

#include <cstdint>

#include "engine/graph/op.hpp"

// The operators that have a vector form, by their number of inputs.
// clang-format off
#define ENGINE_UNARY_FORMULAS(X) \
  X(abs) X(ceil) X(floor) X(is_finite) X(is_nan) X(logical_not) X(neg) X(relu) X(relu6) X(round) X(sign) \
  X(sqrt)
// Unary too, but they need many registers, as elu does.
#define ENGINE_LONG_FORMULAS(X) \
  X(erf) X(exp) X(gelu) X(gelu_slope) X(gelu_tanh) X(log) X(sigmoid) X(silu) X(softplus) X(tanh)
#define ENGINE_BINARY_FORMULAS(X) \
  X(add) X(div) X(equal) X(greater) X(greater_equal) X(leaky_relu) X(less) X(less_equal) \
  X(logical_and) X(logical_or) X(maximum) X(minimum) X(mul) X(not_equal) X(sub)
// clang-format on
#define ENGINE_TERNARY_FORMULAS(X) X(clamp) X(where)
#define ENGINE_FORMULAS(X) \
  ENGINE_UNARY_FORMULAS(X) ENGINE_LONG_FORMULAS(X) X(elu) ENGINE_BINARY_FORMULAS(X) ENGINE_TERNARY_FORMULAS(X)

namespace engine::simd {

/// The accumulator is a formula's first input and its result, and the operand its second. Bools are 0 or 1 in
/// it.
enum class Opcode : std::uint8_t {
  load,
  gather,      // loads another dtype, or floats with any stride
  load_bytes,  // the same for uint8 and float16, and faster
  load_halves,
  store,
  narrow,  // stores another dtype
  store_bytes,
  store_halves,
  call,       // the operator's own loop, on consecutive temporaries
  set_third,  // the third input of the next formula
  to_bool,
  to_float16,  // these two round
  to_bfloat16,
  clip,         // clamps between two numbers
  to_levels,    // rounds, adds the operand and saturates
  to_integer,   // truncates and saturates
  divide_into,  // these two have the inputs of `div` and `sub` exchanged
  subtract_from,
#define ENGINE_ENUMERATOR(name) name,
  ENGINE_FORMULAS(ENGINE_ENUMERATOR)
#undef ENGINE_ENUMERATOR
};

/// Whether its elements can be loaded as floats, and stored from them.
constexpr bool has_vector_form(DType dtype) { return size_of(dtype) <= 4 && dtype != DType::uint32; }

/// An operand of the kernel, or a temporary.
struct Stream {
  enum class Kind : std::uint8_t { temporary, consecutive, repeated, strided, converted };
  Kind kind = Kind::temporary;
  std::uint32_t index = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  bool is_large = false;  // and so probably not in the cache
  DType dtype = DType::float32;
  std::uint8_t element_size = sizeof(float);
};

struct ChainInstruction {
  Opcode opcode;
  Stream operand{};
  std::uint8_t inputs = 0;  // of a call
  RowKernel loop = nullptr;
  float low = 0;  // of clip, to_levels and to_integer
  float high = 0;
};

inline constexpr std::uint32_t max_chain_temporaries = 40;
inline constexpr std::uint32_t max_chain_instructions = 128;

}  // namespace engine::simd
