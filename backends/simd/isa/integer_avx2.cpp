// AVX2's fastest product of bytes, vpmaddubsw, sums into 16 bits and saturates. It is exact if the
// activations that meet in one sum are small enough, and nearly all are, since a quantiser's range is set by
// the rare large ones. So the encoder takes the quads that are too large out of their rows, and those few are
// added exactly afterwards. A block with too many of them is widened to 16 bits instead.
#include "simd/isa/targets.hpp"

#include <hwy/base.h>

#if HWY_ARCH_X86
#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "simd/isa/integer_kernels.hpp"

HWY_PUSH_ATTRIBUTES("avx2,fma,f16c,bmi,bmi2")

#include "simd/isa/block_tile.hpp"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace engine::simd {
namespace {

/// How rows that stay in 8 bits meet the weights.
struct Encoding {
  /// Levels less their zero point, times weights plus 128. Otherwise the levels as they are, times the
  /// weights.
  bool is_centred;
  /// Whether two quads share a 16-bit sum, so that four products meet in it and not two.
  bool joins_quads;

  /// For the sum of the values that meet; centred ones on either side of 0.
  constexpr short limit() const { return is_centred ? 127 : 256; }
};

HWY_INLINE __m256i load_bytes(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
HWY_INLINE void store_bytes(__m256i bytes, void* to) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), bytes);
}
HWY_INLINE __m256i splat_word(const void* at, Index i) { return _mm256_set1_epi32(word_at(at, i)); }
HWY_INLINE __m256i sum_pairs(__m256i halves) { return _mm256_madd_epi16(halves, _mm256_set1_epi16(1)); }

/// Keeps the compiler from regrouping a chain of sums, for which it would run out of registers.
HWY_INLINE __m256i pinned(__m256i sums) {
  asm("" : "+x"(sums));
  return sums;
}

struct Avx2Sums {
  static constexpr Index lanes = 8;
  using Sums = __m256i;
  struct Weights {
    __m256i first;
    __m256i second;
  };

  static HWY_INLINE Sums splat(std::int32_t value) { return _mm256_set1_epi32(value); }
  static HWY_INLINE void store(Sums sums, void* to) { store_bytes(sums, to); }
  static HWY_INLINE Sums plus(Sums sums, __m256i products) {
    return pinned(_mm256_add_epi32(sums, products));
  }
};

template <Encoding E>
struct NarrowDot : Avx2Sums {
  static constexpr Index a_words = 2;

  static HWY_INLINE __m256i load(const void* quads) {
    return _mm256_xor_si256(load_bytes(quads), _mm256_set1_epi8(E.is_centred ? -128 : 0));
  }
  static HWY_INLINE Weights load(const void* first, const void* second) {
    return {load(first), load(second)};
  }
  static HWY_INLINE __m256i pairs(__m256i a, __m256i quads) {
    return E.is_centred ? _mm256_maddubs_epi16(quads, a) : _mm256_maddubs_epi16(a, quads);
  }
  static HWY_INLINE Sums add(Sums sums, const float* a, const Weights& weights) {
    const __m256i first = pairs(splat_word(a, 0), weights.first);
    const __m256i second = pairs(splat_word(a, 1), weights.second);
    if constexpr (E.joins_quads) return plus(sums, sum_pairs(_mm256_add_epi16(first, second)));
    return plus(plus(sums, sum_pairs(first)), sum_pairs(second));
  }
};

/// For rows of centred 16-bit values, the even ones of each quad first.
struct WideDot : Avx2Sums {
  static constexpr Index a_words = 4;

  static HWY_INLINE Weights load(const void* first, const void* second) {
    return {load_bytes(first), load_bytes(second)};
  }
  static HWY_INLINE Sums add_quad(Sums sums, const float* a, __m256i quads) {
    sums = plus(sums, _mm256_madd_epi16(splat_word(a, 0), _mm256_srai_epi16(_mm256_slli_epi16(quads, 8), 8)));
    return plus(sums, _mm256_madd_epi16(splat_word(a, 1), _mm256_srai_epi16(quads, 8)));
  }
  static HWY_INLINE Sums add(Sums sums, const float* a, const Weights& weights) {
    return add_quad(add_quad(sums, a, weights.first), a + 2, weights.second);
  }
};

template <class Dot>
constexpr TileKernel avx2_tiles = integer_tiles<Dot, 4, 2>();

// ---- Encoding

constexpr Index vector_bytes = 32;

HWY_INLINE std::int32_t sum_of_quarters(__m256i totals) {
  const __m128i halves = _mm_add_epi64(_mm256_castsi256_si128(totals), _mm256_extracti128_si256(totals, 1));
  return _mm_cvtsi128_si32(_mm_add_epi64(halves, _mm_unpackhi_epi64(halves, halves)));
}

/// Reads rows of unsigned levels a vector at a time. Beyond a row's end they are the base.
class LevelReader {
 public:
  HWY_INLINE LevelReader(const LevelRows& rows, std::uint8_t base)
      : end_(rows.end),
        whole_(rows.depth / vector_bytes * vector_bytes),
        rest_(rows.depth - whole_),
        flip_(_mm256_set1_epi8(static_cast<char>(rows.flip))),
        base_(_mm256_set1_epi8(static_cast<char>(base))),
        is_inside_(_mm256_cmpgt_epi8(_mm256_set1_epi8(static_cast<char>(rest_)),
                                     _mm256_setr_epi64x(0x0706050403020100, 0x0f0e0d0c0b0a0908,
                                                        0x1716151413121110, 0x1f1e1d1c1b1a1918))),
        padded_bases_(static_cast<std::int32_t>(base * detail::round_up(rows.depth, vector_bytes))) {}

  HWY_INLINE __m256i base() const { return base_; }

  /// Calls `visit(levels, k)`, and returns the sum of the levels less the base.
  template <class Visit>
  HWY_INLINE std::int32_t read(const std::uint8_t* row, const Visit& visit) const {
    __m256i totals = _mm256_setzero_si256();
    const auto take = [&](__m256i levels, Index k) {
      totals = _mm256_add_epi64(totals, _mm256_sad_epu8(levels, _mm256_setzero_si256()));
      visit(levels, k);
    };
    for (Index k = 0; k < whole_; k += vector_bytes) take(_mm256_xor_si256(load_bytes(row + k), flip_), k);
    if (rest_ > 0) {
      std::array<std::uint8_t, vector_bytes> copy;
      const void* last = row + whole_;
      if (HWY_UNLIKELY(end_ - row < whole_ + vector_bytes)) {
        for (Index i = 0; i < vector_bytes; ++i) copy[i] = row[whole_ + std::min(i, rest_ - 1)];
        last = copy.data();
      }
      take(_mm256_blendv_epi8(base_, _mm256_xor_si256(load_bytes(last), flip_), is_inside_), whole_);
    }
    return sum_of_quarters(totals) - padded_bases_;
  }

 private:
  const std::uint8_t* end_;
  Index whole_;
  Index rest_;
  __m256i flip_;
  __m256i base_;
  __m256i is_inside_;
  std::int32_t padded_bases_;
};

EncodedRows encode_wide(const LevelRows rows, const EncodingSpace space) {
  const LevelReader reader(rows, rows.zero_point);
  const __m256i low_bytes = _mm256_set1_epi16(255);
  const __m256i base = _mm256_set1_epi16(rows.zero_point);
  for (Index row = 0; row < rows.rows; ++row) {
    std::int32_t* const words = space.rows + row * space.stride;
    const std::int32_t sum = reader.read(rows.first + row * rows.stride, [&](__m256i levels, Index k) {
      const __m256i ordered = _mm256_permute4x64_epi64(levels, 0b11'01'10'00);
      const __m256i even = _mm256_sub_epi16(_mm256_and_si256(ordered, low_bytes), base);
      const __m256i odd = _mm256_sub_epi16(_mm256_srli_epi16(ordered, 8), base);
      store_bytes(_mm256_unpacklo_epi32(even, odd), words + k / 2);
      store_bytes(_mm256_unpackhi_epi32(even, odd), words + k / 2 + 8);
    });
    words[-1] = 0;
    if (space.row_sums != nullptr) space.row_sums[row] = sum;
  }
  return {&avx2_tiles<WideDot>, rows.zero_point};
}

/// A bit for each quad in which a sum could saturate. Two joined ones that are too large only together give
/// the second its bit.
template <Encoding E>
HWY_INLINE unsigned large_quads(__m256i levels, __m256i base) {
  const auto meeting = [&](__m256i sizes) {
    const __m256i pairs = _mm256_maddubs_epi16(sizes, _mm256_set1_epi8(1));
    return E.joins_quads ? _mm256_add_epi16(pairs, _mm256_slli_epi64(pairs, 32)) : pairs;
  };
  const __m256i sums = E.is_centred ? _mm256_max_epi16(meeting(_mm256_subs_epu8(levels, base)),
                                                       meeting(_mm256_subs_epu8(base, levels)))
                                    : meeting(levels);
  const __m256i excess = _mm256_subs_epu16(sums, _mm256_set1_epi16(E.limit()));
  return _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(excess, _mm256_setzero_si256())));
}

/// A quad whose pairs are too large even alone is split into parts with one small value in each pair.
constexpr Index most_parts = 6;

template <bool IsCentred>
HWY_NOINLINE Outlier* split_outlier(const Outlier whole, std::uint8_t base, Outlier* next) {
  for (const int first : {0, 1}) {
    const auto value = [&](int i) {
      return static_cast<std::uint8_t>((whole.bytes >> (8 * i)) + base) - base;
    };
    const auto take = [](int& rest) {
      const int part = IsCentred ? std::clamp(rest, -128, 127) : rest;
      rest -= part;
      return static_cast<std::uint32_t>(part & 255);
    };
    for (int low = value(first), high = value(first + 2); low != 0 || high != 0;)
      *next++ = {static_cast<std::int32_t>((take(low) | take(high) << 16) << (8 * first)), whole.row,
                 whole.quad};
  }
  return next;
}

/// Returns the end of the outliers that the quad becomes.
template <Encoding E>
HWY_INLINE Outlier* note_outlier(const Outlier& whole, const LevelReader& reader, std::uint8_t base,
                                 Outlier* next) {
  const __m256i levels = _mm256_add_epi8(_mm256_set1_epi32(whole.bytes), reader.base());
  if (!E.joins_quads || large_quads<Encoding{E.is_centred, false}>(levels, reader.base()) != 0)
    return split_outlier<E.is_centred>(whole, base, next);
  *next = whole;
  return next + 1;
}

template <bool IsCentred>
void add_outliers(std::span<const Outlier> outliers, const void* panel, Index vectors, std::int32_t* sums,
                  Index stride) {
  using Dot = NarrowDot<Encoding{IsCentred, false}>;
  for (const Outlier& outlier : outliers) {
    const __m256i* quads = static_cast<const __m256i*>(panel) + outlier.quad * vectors;
    std::int32_t* row = sums + outlier.row * stride;
    const __m256i a = _mm256_set1_epi32(outlier.bytes);
    store_bytes(_mm256_add_epi32(load_bytes(row), sum_pairs(Dot::pairs(a, Dot::load(quads)))), row);
    if (vectors > 1)
      store_bytes(_mm256_add_epi32(load_bytes(row + 8), sum_pairs(Dot::pairs(a, Dot::load(quads + 1)))),
                  row + 8);
  }
}

/// Gives up if the first rows have more than `tolerated` outliers in 256 steps, or the space for them runs
/// out.
template <Encoding E>
std::optional<EncodedRows> encode_narrow(const LevelRows rows, const EncodingSpace space, Index tolerated) {
  const std::uint8_t base = E.is_centred ? rows.zero_point : 0;
  const LevelReader reader(rows, base);
  const Index mask_words = detail::ceil_div(rows.depth, 8 * vector_bytes);
  const Index trial_rows = std::min(std::max<Index>(rows.rows / 8, 2048 / rows.depth), rows.rows - 1);
  const Outlier* const last_start =
      space.outliers + EncodingSpace::outliers_for(rows.rows, rows.depth) - most_parts;
  const auto shift = static_cast<std::int32_t>((base - rows.zero_point) * rows.depth);
  Outlier* next = space.outliers;
  for (Index row = 0; row < rows.rows; ++row) {
    std::int32_t* const words = space.rows + row * space.stride;
    // The second half of the row's space is free for the bits, which are gathered so that few branches miss.
    auto* const masks =
        reinterpret_cast<std::uint64_t*>(words + detail::round_up(rows.depth, vector_bytes) / 4);
    std::uint64_t mask = 0;
    const std::int32_t sum = reader.read(rows.first + row * rows.stride, [&](__m256i levels, std::size_t k) {
      store_bytes(E.is_centred ? _mm256_sub_epi8(levels, reader.base()) : levels, words + k / 4);
      mask = (k % 256 == 0 ? 0 : mask) | std::uint64_t{large_quads<E>(levels, reader.base())} << (k / 4 % 64);
      masks[k / 256] = mask;
    });
    if (space.row_sums != nullptr) space.row_sums[row] = sum + shift;
    for (Index i = 0; i < mask_words; ++i) {
      for (mask = masks[i]; mask != 0; mask &= mask - 1) {
        if (next > last_start) return std::nullopt;
        const auto quad = static_cast<std::int32_t>(64 * i + std::countr_zero(mask));
        next = note_outlier<E>({std::exchange(words[quad], 0), static_cast<std::int32_t>(row), quad}, reader,
                               base, next);
      }
    }
    words[-1] = E.is_centred ? -128 * sum : 0;
    if (row == trial_rows &&
        (next - space.outliers) * 256 * integer_step > tolerated * (row + 1) * rows.depth)
      return std::nullopt;
  }
  return EncodedRows{&avx2_tiles<NarrowDot<E>>, base, {space.outliers, next}, add_outliers<E.is_centred>};
}

template <bool IsCentred>
EncodedRows encode_fastest(const LevelRows& rows, const EncodingSpace& space) {
  // With joined quads a step takes one unit of time for each vector of columns, with single ones 1.14 and in
  // 16 bits 1.8. An outlier takes 0.9 for each vector, and 10 to be found.
  const Index vectors = detail::ceil_div(space.columns, 8);
  const auto tolerated = [&](Index gain_in_percent) {
    return 256 * gain_in_percent * vectors / (90 * vectors + 1000);
  };
  std::optional<EncodedRows> encoded = encode_narrow<Encoding{IsCentred, true}>(rows, space, tolerated(20));
  if (!encoded) encoded = encode_narrow<Encoding{IsCentred, false}>(rows, space, tolerated(66));
  return encoded ? *encoded : encode_wide(rows, space);
}

EncodedRows encode_levels(const LevelRows& rows, const EncodingSpace& space, const TileKernel& /*tiles*/) {
  constexpr int least_centred = 32;  // a zero point from which on most levels are far from 0
  return (rows.zero_point < least_centred ? encode_fastest<false> : encode_fastest<true>)(rows, space);
}

// ---- VNNI, whose sums have 32 bits at once

struct AvxVnniDot : Avx2Sums {
  static constexpr Index a_words = 2;

  static HWY_INLINE Weights load(const void* first, const void* second) {
    return WideDot::load(first, second);
  }
  static HWY_INLINE Sums add(Sums sums, const float* a, const Weights& weights) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(splat_word(a, 0)), "x"(weights.first));
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(splat_word(a, 1)), "x"(weights.second));
    return sums;
  }
};

EncodedRows encode_unsigned(const LevelRows& given, const EncodingSpace& given_space,
                            const TileKernel& tiles) {
  const LevelRows rows = given;
  const EncodingSpace space = given_space;
  const LevelReader reader(rows, 0);
  for (Index row = 0; row < rows.rows; ++row) {
    std::int32_t* const words = space.rows + row * space.stride;
    const std::int32_t sum = reader.read(
        rows.first + row * rows.stride, [&](__m256i levels, Index k) { store_bytes(levels, words + k / 4); });
    words[-1] = 0;
    if (space.row_sums != nullptr)
      space.row_sums[row] = static_cast<std::int32_t>(sum - rows.zero_point * rows.depth);
  }
  return {&tiles};
}

// ---- Weights in blocks

/// A 16-bit sum holds 256 >> bits products of such levels with at most 127. Levels of 8 bits are signed, and
/// hand their signs to the activations.
struct Avx2BlockDot {
  static constexpr Index lanes = 8;
  static constexpr Index vectors = 2;
  static constexpr Index rows = 4;
  using Words = std::uint32_t __attribute__((vector_size(32)));
  using Floats = __m256;

  static constexpr Index quads_per_run(Index bits) { return bits == 8 ? 1 : 128 >> bits; }
  static constexpr bool has_signed_levels(Index bits) { return bits == 8; }

  template <Index Bits>
  static HWY_INLINE Words multiply(Words sums, Words levels, std::int32_t quad) {
    const auto weights = reinterpret_cast<__m256i>(levels);
    const __m256i a = _mm256_set1_epi32(quad);
    const __m256i pairs = Bits == 8
                              ? _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(a, weights))
                              : _mm256_maddubs_epi16(weights, a);
    return reinterpret_cast<Words>(pinned(_mm256_add_epi16(reinterpret_cast<__m256i>(sums), pairs)));
  }
  static HWY_INLINE Words widen(Words sums, Words narrow) {
    return reinterpret_cast<Words>(
        Avx2Sums::plus(reinterpret_cast<__m256i>(sums), sum_pairs(reinterpret_cast<__m256i>(narrow))));
  }
  static HWY_INLINE Floats to_floats(Words sums) {
    return _mm256_cvtepi32_ps(reinterpret_cast<__m256i>(sums));
  }
  static HWY_INLINE Floats load_halves(const void* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  }
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sums) {
    return _mm256_fmadd_ps(a, b, sums);
  }
  static HWY_INLINE Floats subtract_product(Floats a, float b, Floats sums) {
    return _mm256_fnmadd_ps(a, _mm256_set1_ps(b), sums);
  }
  static HWY_INLINE void store(Floats sums, float* to, Index most) {
    if (most >= lanes) return _mm256_storeu_ps(to, sums);
    _mm256_maskstore_ps(to,
                        _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(most)),
                                           _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)),
                        sums);
  }
};

template <Index Block>
HWY_INLINE void encode_block(const float* values, float* into) {
  constexpr Index vectors = Block / 8;
  // As integers the sizes order as floats do, with NaN on top.
  __m256i peak = _mm256_setzero_si256();
  ENGINE_EACH(v, vectors)
  peak = _mm256_max_epi32(peak, _mm256_and_si256(load_bytes(values + 8 * v), _mm256_set1_epi32(INT32_MAX)));
  peak = _mm256_max_epi32(peak, _mm256_permute2x128_si256(peak, peak, 1));
  peak = _mm256_max_epi32(peak, _mm256_shuffle_epi32(peak, 0b01'00'11'10));
  peak = _mm256_max_epi32(peak, _mm256_shuffle_epi32(peak, 0b10'11'00'01));
  const float scale =
      std::max(_mm256_cvtss_f32(_mm256_castsi256_ps(peak)) / 127, std::numeric_limits<float>::min());
  __m256i levels[4] = {};
  ENGINE_EACH(v, vectors)
  levels[v] = _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(values + 8 * v), _mm256_set1_ps(1 / scale)));
  const __m256i bytes =
      _mm256_packs_epi16(_mm256_packs_epi32(levels[0], levels[1]), _mm256_packs_epi32(levels[2], levels[3]));
  const __m256i ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  std::memcpy(into, &ordered, Block);
  const __m256i totals =
      _mm256_sad_epu8(_mm256_xor_si256(bytes, _mm256_set1_epi8(-128)), _mm256_setzero_si256());
  into[Block / 4] = scale;
  into[Block / 4 + 1] = scale * static_cast<float>(sum_of_quarters(totals) - 128 * vector_bytes);
}

template <Index Block>
void encode_row(const float* row, Index depth, float* into) {
  for (Index k = 0; k < depth; k += Block, into += Block / 4 + 2) encode_block<Block>(row + k, into);
}

constexpr const BlockKernels& avx2_blocks = block_kernels<Avx2BlockDot>;
constexpr IntegerKernels avx2_kernels{"AVX2", &avx2_tiles<WideDot>, encode_levels, &avx2_blocks};
constexpr TileKernel avx_vnni_tiles = integer_tiles<AvxVnniDot, 5, 2>();
constexpr IntegerKernels avx_vnni_kernels{"AVX-VNNI", &avx_vnni_tiles, encode_unsigned, &avx2_blocks};

}  // namespace
}  // namespace engine::simd
// NOLINTEND(portability-simd-intrinsics)

HWY_POP_ATTRIBUTES

template <engine::simd::Index Block>
void engine::simd::encode_blocks(const float* row, Index depth, float* into) {
  encode_row<Block>(row, depth, into);
}
template void engine::simd::encode_blocks<16>(const float*, Index, float*);
template void engine::simd::encode_blocks<32>(const float*, Index, float*);

const engine::simd::IntegerKernels& engine::simd::avx2_integer_kernels() { return avx2_kernels; }
const engine::simd::IntegerKernels& engine::simd::avx_vnni_integer_kernels() { return avx_vnni_kernels; }
#endif
