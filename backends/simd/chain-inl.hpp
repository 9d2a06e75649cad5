// The interpreter of elementwise chains. Each instruction works on several vectors, which pays for its
// dispatch.
#if defined(ENGINE_SIMD_CHAIN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_CHAIN_INL
#undef ENGINE_SIMD_CHAIN_INL
#else
#define ENGINE_SIMD_CHAIN_INL
#endif

#include "simd/formulas-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

struct ChainRun {
  const ChainInstruction* first;
  const ChainInstruction* end;
  void* const* operands;
  float* temporaries;
};

/// Where the vectors of the accumulator lie: side by side in a row, or one below the other.
struct ChainBlock {
  Index offset(const Stream& stream) const { return row * stream.row_stride + column * stream.column_stride; }
  Index step(const Stream& stream) const {
    return goes_down ? stream.row_stride : stream.column_stride * lanes;
  }

  void* const* operands;
  float* temporaries;
  Index row;
  Index column;
  bool goes_down;
  Index count;  // of the lanes that are in use
};

HWY_NOINLINE inline void gather_block(const ChainBlock& block, const Stream& stream, Index vectors,
                                      float* to) {
  for (Index v = 0; v < vectors; ++v, to += lanes) {
    const Index first = block.offset(stream) + v * block.step(stream);
    const auto* bools = static_cast<const std::uint8_t*>(block.operands[stream.index]);
    const auto* floats = static_cast<const float*>(block.operands[stream.index]);
    if (stream.kind == Stream::Kind::bools && stream.column_stride == 1 && block.count == lanes) {
      hn::Store(hn::ConvertTo(d, hn::PromoteTo(Exponential::di,
                                               hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), bools + first))),
                d, to);
      continue;
    }
    const auto element = [&](Index at) {
      return stream.kind == Stream::Kind::bools ? static_cast<float>(bools[at]) : floats[at];
    };
    hn::Store(splat(element(first)), d, to);
    for (Index i = 1; stream.column_stride != 0 && i < block.count; ++i)
      to[i] = element(first + i * stream.column_stride);
  }
}

HWY_NOINLINE inline void store_bools(const ChainBlock& block, const Stream& stream, Index vectors,
                                     const float* from) {
  for (Index v = 0; v < vectors; ++v, from += lanes) {
    auto* to = static_cast<std::uint8_t*>(block.operands[stream.index]) + block.offset(stream) +
               v * block.step(stream);
    const hn::Rebind<std::uint8_t, Floats> bytes;
    if (block.count == lanes)
      hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(Exponential::di, hn::Load(d, from))), bytes, to);
    for (Index i = 0; block.count < lanes && i < block.count; ++i) to[i] = from[i] != 0;
  }
}

/// Returns the result.
HWY_NOINLINE inline const float* call_loop(const ChainInstruction& call, float* temporaries, Index floats,
                                           Index used) {
  constexpr std::array<Index, 4> strides{1, 1, 1, 1};
  std::array<void*, 4> operands{};
  for (Index i = 0; i <= call.inputs; ++i) operands[i] = temporaries + (call.first.index + i) * floats;
  call.loop(operands.data(), strides.data(), used);
  auto* result = static_cast<float*>(operands[call.inputs]);
  std::fill(result + used, result + floats, 0.0F);
  return result;
}

#define ENGINE_EACH_VECTOR _Pragma("GCC unroll 8") for (Index v = 0; v < Vectors; ++v)

/// A block's loads come in a burst, which a CPU's own prefetcher follows badly.
template <Index Vectors>
HWY_INLINE void prefetch_block(const Stream& stream, const float* now, Index step) {
  constexpr Index blocks_ahead = 3;
  if (!stream.is_large) return;
  ENGINE_EACH_VECTOR __builtin_prefetch(now + (blocks_ahead * Vectors + v) * step);
}

template <Index Vectors>
HWY_INLINE void load_block(const ChainBlock& block, const Stream& stream, Vector* to) {
  if (stream.kind == Stream::Kind::temporary) {
    ENGINE_EACH_VECTOR to[v] = hn::Load(d, block.temporaries + (stream.index * Vectors + v) * lanes);
    return;
  }
  const float* from = static_cast<const float*>(block.operands[stream.index]) + block.offset(stream);
  const Index step = block.step(stream);
  prefetch_block<Vectors>(stream, from, step);
  if (step == 0 && block.count == lanes) {
    const Vector value = stream.kind == Stream::Kind::repeated ? splat(*from) : Whole::load(from);
    ENGINE_EACH_VECTOR to[v] = value;
  } else if (stream.kind == Stream::Kind::repeated) {
    ENGINE_EACH_VECTOR to[v] = splat(from[v * step]);
  } else if (block.count == lanes) {
    ENGINE_EACH_VECTOR to[v] = Whole::load(from + v * step);
  } else {
    ENGINE_EACH_VECTOR to[v] = Partial{block.count}.load(from + v * step);
  }
}

template <Index Vectors>
HWY_INLINE void store_block(const ChainBlock& block, const Stream& stream, const Vector* from) {
  if (stream.kind == Stream::Kind::temporary) {
    ENGINE_EACH_VECTOR hn::Store(from[v], d, block.temporaries + (stream.index * Vectors + v) * lanes);
    return;
  }
  float* to = static_cast<float*>(block.operands[stream.index]) + block.offset(stream);
  const Index step = block.step(stream);
  prefetch_block<Vectors>(stream, to, step);
  if (block.count == lanes) {
    ENGINE_EACH_VECTOR Whole::store(from[v], to + v * step);
  } else {
    ENGINE_EACH_VECTOR Partial{block.count}.store(from[v], to + v * step);
  }
}

/// Runs the program on each block of a rectangle. Only one that `goes_down`, or has one vector, may end
/// within one.
template <Index Vectors>
HWY_NOINLINE void interpret(const ChainRun& run, Index row, Index end_row, Index column, Index end_column,
                            bool goes_down) {
  const std::span<const ChainInstruction> program(run.first, run.end);
  const Stream spare{.index = max_chain_temporaries};
  float* const spilled = run.temporaries + spare.index * Vectors * lanes;
  for (ChainBlock block{run.operands, run.temporaries, row, column, goes_down, 0}; block.row < end_row;) {
    block.count = std::min(lanes, end_column - block.column);
    Vector x[Vectors];
    ENGINE_EACH_VECTOR x[v] = hn::Zero(d);
    for (const ChainInstruction& instruction : program) {
      if (instruction.opcode >= Opcode::add) {
        Vector y[Vectors];
        Vector z[Vectors];
        if (instruction.is_swapped) {
          ENGINE_EACH_VECTOR y[v] = x[v];
          load_block<Vectors>(block, instruction.first, x);
        } else {
          load_block<Vectors>(block, instruction.first, y);
        }
        switch (instruction.opcode) {
#define ENGINE_BINARY(name) \
  case Opcode::name: ENGINE_EACH_VECTOR x[v] = formula::name(x[v], y[v]); break;
#define ENGINE_TERNARY(name)                                   \
  case Opcode::name:                                           \
    load_block<Vectors>(block, instruction.second, z);         \
    ENGINE_EACH_VECTOR x[v] = formula::name(x[v], y[v], z[v]); \
    break;
          ENGINE_BINARY_FORMULAS(ENGINE_BINARY)
          ENGINE_TERNARY_FORMULAS(ENGINE_TERNARY)
          default: break;
        }
        continue;
      }
      switch (instruction.opcode) {
        case Opcode::load: load_block<Vectors>(block, instruction.first, x); break;
        case Opcode::store: store_block<Vectors>(block, instruction.first, x); break;
        case Opcode::gather:
          gather_block(ChainBlock(block), instruction.first, Vectors, spilled);
          load_block<Vectors>(block, spare, x);
          break;
        case Opcode::store_bools:
          store_block<Vectors>(block, spare, x);
          store_bools(ChainBlock(block), instruction.first, Vectors, spilled);
          ENGINE_EACH_VECTOR x[v] = hn::Zero(d);  // so that no register has to survive the call
          break;
        case Opcode::call: {
          const float* result =
              call_loop(instruction, block.temporaries, Vectors * lanes, (Vectors - 1) * lanes + block.count);
          ENGINE_EACH_VECTOR x[v] = hn::Load(d, result + v * lanes);
          break;
        }
#define ENGINE_UNARY(name) \
  case Opcode::name: ENGINE_EACH_VECTOR x[v] = formula::name(x[v]); break;
          ENGINE_UNARY_FORMULAS(ENGINE_UNARY)
        default: break;
      }
    }
    block.column += goes_down ? lanes : Vectors * lanes;
    if (block.column < end_column) continue;
    block.column = column;
    block.row += goes_down ? Vectors : 1;
  }
}

#undef ENGINE_EACH_VECTOR
#undef ENGINE_UNARY
#undef ENGINE_BINARY
#undef ENGINE_TERNARY

/// Long rows fill the accumulator by themselves. What is left of them is taken from several rows at once.
inline void run_chain(std::span<const ChainInstruction> program, void* const* operands, Index rows,
                      Index columns) {
  constexpr Index wide = registers / 4;
  HWY_ALIGN float temporaries[(max_chain_temporaries + 1) * wide * lanes];
  const ChainRun run{program.data(), program.data() + program.size(), operands, temporaries};
  const Index whole_columns = columns - columns % (wide * lanes);
  const Index whole_rows = rows - rows % wide;
  const Index paired_columns = columns - columns % (2 * lanes);
  if (whole_columns > 0) interpret<wide>(run, 0, rows, 0, whole_columns, false);
  if (whole_columns < columns && whole_rows > 0)
    interpret<wide>(run, 0, whole_rows, whole_columns, columns, true);
  if (whole_rows == rows) return;
  if (whole_columns < paired_columns)
    interpret<2>(run, whole_rows, rows, whole_columns, paired_columns, false);
  if (paired_columns < columns) interpret<1>(run, whole_rows, rows, paired_columns, columns, false);
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
