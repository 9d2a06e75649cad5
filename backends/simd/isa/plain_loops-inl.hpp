// The chains that are too little work to pay for the interpreter: a lone formula or test, a conversion,
// an affine map.
#if defined(ENGINE_SIMD_PLAIN_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_PLAIN_LOOPS_INL
#undef ENGINE_SIMD_PLAIN_LOOPS_INL
#else
#define ENGINE_SIMD_PLAIN_LOOPS_INL
#endif

#include "simd/isa/formulas-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

HWY_NOINLINE inline float number_at(const void* at, DType dtype) {
  return dispatch(dtype, [at]<class T>() { return convert<float>(*static_cast<const T*>(at)); });
}

struct PlainLoop {
  /// False, with nothing done, for any other program.
  bool run() const {
    if (in().column_stride != 1 || out().column_stride != 1) return false;
    if (out().dtype == DType::float32 && run_affine()) return true;
    if (out().dtype == DType::boolean)
      return in().dtype == DType::float32 ? run_test<float>()
                                          : in().dtype == DType::float16 && run_test<Float16>();
    if (in().dtype != DType::float32) return false;
    if (program.size() == 4) return run_quantization();
    if (program.size() == 2 && out().dtype == DType::float16)
      return map<float, Float16>([](Index) HWY_ATTR { return [](Vector x) HWY_ATTR { return x; }; });
    if (program.size() != 3) return false;
    switch (out().dtype == DType::float32 ? program[1].opcode : Opcode::call) {
#define ENGINE_LONG(name)              \
  case Opcode::name:                   \
    return map<float, float>([](Index) \
                                 HWY_ATTR { return [](Vector x) HWY_ATTR { return formula::name(x); }; });
      ENGINE_LONG_FORMULAS(ENGINE_LONG)
#undef ENGINE_LONG
      default: return false;
    }
  }

  const Stream& in() const { return program.front().operand; }
  const Stream& out() const { return program.back().operand; }

  /// The instruction at `next`, which then moves on, if it has this opcode and one operand for each row.
  const ChainInstruction* take(std::size_t& next, Opcode opcode) const {
    const Stream& operand = program[next].operand;
    return program[next].opcode == opcode && operand.kind == Stream::Kind::repeated ? &program[next++]
                                                                                    : nullptr;
  }

  Vector number_of(const ChainInstruction* instruction, Index row, float otherwise = 0) const {
    if (instruction == nullptr) return splat(otherwise);
    const Stream& stream = instruction->operand;
    const auto* at =
        static_cast<const std::byte*>(operands[stream.index]) + row * stream.row_stride * stream.element_size;
    return splat(stream.dtype == DType::float32 ? *reinterpret_cast<const float*>(at)
                                                : number_at(at, stream.dtype));
  }

  /// (x - a) * b + c between two bounds, and then times x as in a hard swish. Any part may be missing.
  bool run_affine() const {
    std::size_t next = 1;
    const ChainInstruction* a = take(next, Opcode::sub);
    const ChainInstruction* b = take(next, Opcode::mul);
    const ChainInstruction* c = take(next, Opcode::add);
    const ChainInstruction& last = program[next];
    const bool clips = last.opcode == Opcode::clip;
    const bool is_bounded = clips || last.opcode == Opcode::relu;
    if (is_bounded) ++next;
    const Stream& factor = program[next].operand;
    const bool gates = program[next].opcode == Opcode::mul && factor.kind == Stream::Kind::consecutive &&
                       in().kind == factor.kind && factor.index == in().index;
    if (next + (gates ? 2 : 1) != program.size()) return false;
    const Vector low = splat(is_bounded ? last.low : -infinity);
    const Vector high = splat(clips ? last.high : infinity);
    const auto for_row = [&](Index row) HWY_ATTR {
      return [low, high, centre = number_of(a, row), gain = number_of(b, row, 1),
              shift = number_of(c, row, -0.0F)](Vector x) HWY_ATTR {
        // Adding -0 keeps the compiler from fusing the product with the sum, which would round otherwise.
        return at_most(at_least(hn::MulAdd(x - centre, gain, splat(-0.0F)) + shift, low), high);
      };
    };
    if (gates) {
      return map<float, float>([&](Index row) HWY_ATTR {
        return [gate = for_row(row)](Vector x) HWY_ATTR { return gate(x) * x; };
      });
    }
    with_element_type(in().dtype, [&]<class T>(T*) HWY_ATTR {
      if (program.size() == 2)
        return void(map<T, float>([](Index) HWY_ATTR { return [](Vector x) HWY_ATTR { return x; }; }));
      map<T, float>(for_row);
    });
    return true;
  }

  /// Whether x is NaN, or not zero, or has a certain size.
  template <class From>
  bool run_test() const {
    if (program.size() == 3 && program[1].opcode == Opcode::is_nan)
      return map<From, std::uint8_t>(
          [](Index) HWY_ATTR { return [](Vector x) HWY_ATTR { return formula::is_nan(x); }; });
    if (program.size() == 3 && program[1].opcode == Opcode::to_bool)
      return map<From, std::uint8_t>(
          [](Index) HWY_ATTR { return [](Vector x) HWY_ATTR { return formula::to_bool(x); }; });
    std::size_t next = 2;
    const ChainInstruction* size =
        program.size() == 4 && program[1].opcode == Opcode::abs ? take(next, Opcode::equal) : nullptr;
    return size != nullptr && map<From, std::uint8_t>([&](Index row) HWY_ATTR {
             return [wanted = number_of(size, row)](Vector x)
                        HWY_ATTR { return formula::equal(hn::Abs(x), wanted); };
           });
  }

  bool run_quantization() const {
    std::size_t next = 1;
    const ChainInstruction* scale = take(next, Opcode::div);
    const ChainInstruction* levels = take(next, Opcode::to_levels);
    if (next != 3 || size_of(out().dtype) != 1) return false;
    const auto for_row = [&](Index row) HWY_ATTR {
      return [divisor = number_of(scale, row), zero_point = number_of(levels, row), low = splat(levels->low),
              high = splat(levels->high)](Vector x)
                 HWY_ATTR { return formula::to_levels(x / divisor, zero_point, low, high); };
    };
    return out().dtype == DType::int8 ? map<float, std::int8_t>(for_row) : map<float, std::uint8_t>(for_row);
  }

  /// `for_row(row)` gives the function of that row's vectors.
  template <class From, class To, class ForRow>
  HWY_INLINE bool map(const ForRow& for_row) const {
    for (Index row = 0, count = columns; row < rows; ++row) {
      const From* from = static_cast<const From*>(operands[in().index]) + row * in().row_stride;
      To* to = static_cast<To*>(operands[out().index]) + row * out().row_stride;
      const auto function = for_row(row);
      Index i = 0;
      for (; sizeof(To) == 1 && i + 4 * lanes <= count; i += 4 * lanes) {
        const auto at = [&](Index v) HWY_ATTR { return function(load_as(from + i + v * lanes)); };
        if constexpr (sizeof(To) == 1)
          store_levels<4>(std::array{at(0), at(1), at(2), at(3)}.data(), 0, to + i);
      }
#pragma GCC unroll 2
      for (; i < count; i += lanes) store_as(function(load_as(from + i)), to + i);
    }
    return true;
  }

  std::span<const ChainInstruction> program;
  void* const* operands;
  Index rows;
  Index columns;  // whole vectors
};

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
