// The interpreter of elementwise chains. Each instruction works on several vectors, which pays for its
// dispatch.
#if defined(ENGINE_SIMD_CHAIN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_CHAIN_INL
#undef ENGINE_SIMD_CHAIN_INL
#else
#define ENGINE_SIMD_CHAIN_INL
#endif

#include <bit>
#include <tuple>

#include "ops/scalar_math.hpp"
#include "simd/isa/plain_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

inline constexpr Index wide_block = 8;  // vectors

/// A rectangle that is taken block by block. The vectors of a block lie side by side, or one below the other.
struct ChainArea {
  Index row;
  Index end_row;
  Index column;
  Index end_column;  // one vector on at most, unless all are whole
  bool goes_down;
};

/// An instruction, and where its operand is for the current block. Distances are in bytes.
struct ChainCursor {
  /// What an operand needs beyond plain loads and stores.
  enum class Care : std::uint8_t { none, prefetch, splat, partial_load, partial_store };

  std::byte* at;
  Index step;                    // between a block's vectors
  std::array<Index, 2> advance;  // to the next block of a row, and from its last to the next row's first
  Opcode opcode;
  Care care;
};

HWY_INLINE float* floats_at(std::byte* at) { return reinterpret_cast<float*>(at); }

HWY_NOINLINE inline void gather_block(const Stream& stream, std::byte* from, Index step, Index vectors,
                                      Index count, float* to) {
  with_element_type(stream.dtype, [=, &stream]<class T>(T*) HWY_ATTR {
    if (stream.column_stride == 1 && count == lanes) {
      for (Index v = 0; v < vectors; ++v)
        hn::Store(load_as(reinterpret_cast<const T*>(from + v * step)), d, to + v * lanes);
      return;
    }
    for (Index v = 0; v < vectors; ++v) {
      if (step == 0 && v > 0) {
        hn::Store(hn::Load(d, to), d, to + v * lanes);
        continue;
      }
      const T* first = reinterpret_cast<const T*>(from + v * step);
      detail::BitsOf<T> copies[lanes];
      std::fill_n(copies, lanes, std::bit_cast<detail::BitsOf<T>>(*first));
      auto elements = std::bit_cast<std::array<T, lanes>>(copies);
      for (Index i = 1; stream.column_stride != 0 && i < std::min(count, lanes); ++i)
        elements[i] = first[i * stream.column_stride];
      hn::Store(load_as(elements.data()), d, to + v * lanes);
    }
  });
}

HWY_NOINLINE inline void narrow_block(DType dtype, const float* from, Index vectors, Index count,
                                      std::byte* to, Index step) {
  with_element_type(dtype, [=]<class T>(T*) HWY_ATTR {
    for (Index v = 0; v < vectors; ++v) {
      T* first = reinterpret_cast<T*>(to + v * step);
      const Vector x = hn::Load(d, from + v * lanes);
      count == lanes ? store_as(x, first) : store_as(x, first, count);
    }
  });
}

/// Returns the result.
HWY_NOINLINE inline const float* call_loop(const ChainInstruction& call, float* inputs, Index floats,
                                           Index used) {
  std::array<void*, 4> operands{};
  for (Index i = 0; i <= call.inputs; ++i) operands[i] = inputs + i * floats;
  call.loop(operands.data(), used);
  auto* result = static_cast<float*>(operands[call.inputs]);
  std::fill(result + used, result + floats, 0.0F);
  return result;
}

/// Decides once for an area what would otherwise be decided for each block. A scalar is spread over `own`.
template <Index Vectors>
HWY_INLINE ChainCursor first_cursor(const ChainInstruction& instruction, void* const* operands,
                                    const ChainArea& area, float* temporaries, float* own) {
  using enum Stream::Kind;
  using Care = ChainCursor::Care;
  const auto fixed = [&](float* at, Index step) {
    return ChainCursor{reinterpret_cast<std::byte*>(at), step, {0, 0}, instruction.opcode, Care::none};
  };
  const Stream& stream = instruction.operand;
  if (stream.kind == temporary) return fixed(temporaries + stream.index * Vectors * lanes, sizeof(Vector));

  const Index size = stream.element_size;
  const Index down = stream.row_stride * size;
  const Index across = stream.column_stride * size;
  std::byte* at = static_cast<std::byte*>(operands[stream.index]) + area.row * down + area.column * across;
  if (stream.kind == repeated && down == 0) {
    hn::Store(splat(stream.dtype == DType::float32 ? *floats_at(at) : number_at(at, stream.dtype)), d, own);
    return fixed(own, 0);
  }
  const Index width = area.goes_down ? lanes : Vectors * lanes;
  const Index columns = area.end_column - area.column;
  const Care partial = instruction.opcode == Opcode::store ? Care::partial_store : Care::partial_load;
  return {at,
          area.goes_down ? down : across * lanes,
          {across * width, (area.goes_down ? Vectors : 1) * down - ((columns - 1) & -width) * across},
          instruction.opcode,
          stream.kind == repeated      ? Care::splat
          : stream.kind != consecutive ? Care::none
          : columns < lanes            ? partial
          : stream.is_large            ? Care::prefetch
                                       : Care::none};
}

#define ENGINE_EACH_VECTOR _Pragma("GCC unroll 8") for (Index v = 0; v < Vectors; ++v)
#define ENGINE_OPERAND Whole::load(floats_at(at + v * step))

/// A formula that needs many registers. Were it in line on a CPU with 16, the compiler would keep the
/// accumulator in memory for every instruction.
template <Index Vectors>
HWY_NOINLINE void apply_long_formula(Opcode opcode, float* block, std::byte* at, Index step) {
  const auto apply = [&](const auto& function) HWY_ATTR {
    ENGINE_EACH_VECTOR hn::Store(function(hn::Load(d, block + v * lanes), v), d, block + v * lanes);
  };
  switch (opcode) {
#define ENGINE_LONG(name) \
  case Opcode::name: return apply([](Vector x, Index) HWY_ATTR { return formula::name(x); });
    ENGINE_LONG_FORMULAS(ENGINE_LONG)
    ENGINE_LONG(to_float16)
    ENGINE_LONG(to_bfloat16)
#undef ENGINE_LONG
    case Opcode::elu:
      return apply([&](Vector x, Index v) HWY_ATTR { return formula::elu(x, ENGINE_OPERAND); });
    default: __builtin_unreachable();
  }
}

/// Runs the program on each block of an area.
template <Index Vectors>
HWY_NOINLINE void interpret(std::span<const ChainInstruction> program, void* const* operands,
                            const ChainArea& area) {
  using Care = ChainCursor::Care;
  constexpr Index block_floats = Vectors * lanes;
  HWY_ALIGN float temporaries[(max_chain_temporaries + 1) * block_floats];
  float* const third = temporaries + max_chain_temporaries * block_floats;
  HWY_ALIGN float staged[block_floats];
  HWY_ALIGN float scalars[max_chain_instructions * lanes];
  std::array<ChainCursor, max_chain_instructions> cursors;
  for (std::size_t i = 0; i < program.size(); ++i)
    cursors[i] = first_cursor<Vectors>(program[i], operands, area, temporaries, scalars + i * lanes);
  const ChainCursor* const end = cursors.data() + program.size();
  const Partial used{std::min(lanes, area.end_column - area.column)};

  for (Index row = area.row, column = area.column; row < area.end_row;) {
    column += area.goes_down ? lanes : block_floats;
    const bool ends_row = column >= area.end_column;
    if (ends_row) std::tie(row, column) = std::pair(row + (area.goes_down ? Vectors : 1), area.column);
    Vector x[Vectors];
    ENGINE_EACH_VECTOR x[v] = hn::Zero(d);
    for (ChainCursor* cursor = cursors.data(); cursor != end; ++cursor) {
      std::byte* at = cursor->at;
      Index step = cursor->step;
      cursor->at = at + cursor->advance[ends_row];
      if (cursor->care == Care::prefetch) {
        // A block's loads come in a burst, which a CPU's own prefetcher follows badly.
        constexpr Index ahead = 32;
        ENGINE_EACH_VECTOR if (v * lanes % line_floats == 0) __builtin_prefetch(at + (ahead + v) * step);
      } else if (HWY_UNLIKELY(cursor->care == Care::partial_store)) {
        ENGINE_EACH_VECTOR used.store(x[v], floats_at(at + v * step));
        continue;
      } else if (cursor->care == Care::splat && step == 0) {
        hn::Store(splat(*floats_at(at)), d, staged);
        at = reinterpret_cast<std::byte*>(staged);
      } else if (HWY_UNLIKELY(cursor->care != Care::none)) {
        for (Index i = 0; i < block_floats; i += lanes, at += step) {
          hn::Store(cursor->care == Care::splat ? splat(*floats_at(at)) : used.load(floats_at(at)), d,
                    staged + i);
        }
        at = reinterpret_cast<std::byte*>(staged);
        step = sizeof(Vector);
      }
      switch (cursor->opcode) {
        case Opcode::load: ENGINE_EACH_VECTOR x[v] = ENGINE_OPERAND; break;
        case Opcode::store: ENGINE_EACH_VECTOR Whole::store(x[v], floats_at(at + v * step)); break;
        case Opcode::set_third: ENGINE_EACH_VECTOR hn::Store(ENGINE_OPERAND, d, third + v * lanes); break;
        case Opcode::load_bytes:
        case Opcode::load_halves:
          if (HWY_LIKELY(used.count == lanes)) {
            if (cursor->opcode == Opcode::load_bytes) {
              ENGINE_EACH_VECTOR x[v] = load_as(reinterpret_cast<const std::uint8_t*>(at + v * step));
            } else {
              ENGINE_EACH_VECTOR x[v] = load_as(reinterpret_cast<const Float16*>(at + v * step));
            }
            break;
          }
          [[fallthrough]];
        case Opcode::gather:
          gather_block(program[cursor - cursors.data()].operand, at, step, Vectors, used.count, staged);
          ENGINE_EACH_VECTOR x[v] = hn::Load(d, staged + v * lanes);
          break;
        case Opcode::store_halves:
          if (HWY_LIKELY(used.count == lanes)) {
            ENGINE_EACH_VECTOR store_as(x[v], reinterpret_cast<Float16*>(at + v * step));
            break;
          }
          [[fallthrough]];
        case Opcode::store_bytes:
          if constexpr (Vectors == 8) {
            if (HWY_LIKELY(used.count == lanes && step == lanes)) {
              store_levels<4>(x, 0, reinterpret_cast<std::uint8_t*>(at));
              store_levels<4>(x + 4, 0, reinterpret_cast<std::uint8_t*>(at) + 4 * lanes);
              break;
            }
          }
          [[fallthrough]];
        case Opcode::narrow:
          ENGINE_EACH_VECTOR hn::Store(x[v], d, staged + v * lanes);
          narrow_block(program[cursor - cursors.data()].operand.dtype, staged, Vectors, used.count, at, step);
          ENGINE_EACH_VECTOR x[v] = hn::Zero(d);  // so that no register has to survive the call
          break;
        case Opcode::clip: {
          const ChainInstruction& range = program[cursor - cursors.data()];
          ENGINE_EACH_VECTOR x[v] = at_most(at_least(x[v], splat(range.low)), splat(range.high));
          break;
        }
        case Opcode::to_levels: {
          const ChainInstruction& range = program[cursor - cursors.data()];
          ENGINE_EACH_VECTOR x[v] =
              formula::to_levels(x[v], ENGINE_OPERAND, splat(range.low), splat(range.high));
          break;
        }
        case Opcode::to_integer: {
          const ChainInstruction& range = program[cursor - cursors.data()];
          ENGINE_EACH_VECTOR x[v] =
              formula::to_levels(hn::Trunc(x[v]), hn::Zero(d), splat(range.low), splat(range.high));
          break;
        }
        case Opcode::call: {
          const float* result = call_loop(program[cursor - cursors.data()], floats_at(at), block_floats,
                                          block_floats - lanes + used.count);
          ENGINE_EACH_VECTOR x[v] = hn::Load(d, result + v * lanes);
          break;
        }
#define ENGINE_UNARY(name) \
  case Opcode::name: ENGINE_EACH_VECTOR x[v] = formula::name(x[v]); break;
#define ENGINE_BINARY(name) \
  case Opcode::name: ENGINE_EACH_VECTOR x[v] = formula::name(x[v], ENGINE_OPERAND); break;
#define ENGINE_TERNARY(name)                                                                       \
  case Opcode::name:                                                                               \
    ENGINE_EACH_VECTOR x[v] = formula::name(x[v], ENGINE_OPERAND, hn::Load(d, third + v * lanes)); \
    break;
          ENGINE_UNARY(to_bool)
          ENGINE_BINARY(divide_into)
          ENGINE_BINARY(subtract_from)
          ENGINE_UNARY_FORMULAS(ENGINE_UNARY)
          ENGINE_BINARY_FORMULAS(ENGINE_BINARY)
          ENGINE_TERNARY_FORMULAS(ENGINE_TERNARY)
        default: {
          HWY_ALIGN float block[block_floats];
          ENGINE_EACH_VECTOR hn::Store(x[v], d, block + v * lanes);
          apply_long_formula<Vectors>(cursor->opcode, block, at, step);
          ENGINE_EACH_VECTOR x[v] = hn::Load(d, block + v * lanes);
        }
      }
    }
  }
}

#undef ENGINE_EACH_VECTOR
#undef ENGINE_OPERAND
#undef ENGINE_UNARY
#undef ENGINE_BINARY
#undef ENGINE_TERNARY

/// Long rows fill the accumulator by themselves. What is left of them is taken from several rows at once.
inline void run_chain(std::span<const ChainInstruction> program, void* const* operands, Index rows,
                      Index columns) {
  const auto columns_in = [&](Index vectors) { return columns - columns % (vectors * lanes); };
  const Index whole = columns_in(1);
  const bool is_plain =
      whole >= (rows == 1 ? 8 : 2) * lanes && PlainLoop{program, operands, rows, whole}.run();
  const Index wide = is_plain ? whole : columns_in(wide_block);
  const Index paired = std::max(wide, columns_in(2));
  const Index stacked = rows - rows % wide_block;
  if (wide > 0 && !is_plain) interpret<wide_block>(program, operands, {0, rows, 0, wide, false});
  if (stacked > 0 && wide < whole) interpret<wide_block>(program, operands, {0, stacked, wide, whole, true});
  if (stacked > 0 && whole < columns)
    interpret<wide_block>(program, operands, {0, stacked, whole, columns, true});
  if (stacked == rows) return;
  if (wide < paired) interpret<2>(program, operands, {stacked, rows, wide, paired, false});
  if (paired < whole) interpret<1>(program, operands, {stacked, rows, paired, whole, false});
  if (whole < columns) interpret<1>(program, operands, {stacked, rows, whole, columns, false});
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
