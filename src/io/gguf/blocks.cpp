#include "io/gguf/blocks.hpp"

#include <cstring>

#include "core/fail.hpp"

namespace engine::detail::gguf {
namespace {

float half_at(const std::uint8_t* bytes) {
  Float16 half;
  std::memcpy(&half.bits, bytes, sizeof(half));
  return convert<float>(half);
}

/// The low halves of `count` bytes, and then their high halves.
void split_nibbles(const std::uint8_t* __restrict bytes, int count, std::uint8_t* __restrict levels) {
  for (int i = 0; i < count; ++i) {
    levels[i] = bytes[i] & 15;
    levels[count + i] = bytes[i] >> 4;
  }
}

void decode_q8(const std::uint8_t* bytes, Block& block) {
  block.scales[0] = half_at(bytes);
  std::memcpy(block.levels.data(), bytes + 2, 32);
}

/// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps an addend, perhaps 32 fifth bits, and the nibbles.
template <int Bits, bool HasAddend>
void decode_small(const std::uint8_t* bytes, Block& block) {
  block.scales[0] = half_at(bytes);
  if (HasAddend) block.minima[0] = -half_at(bytes + 2);
  bytes += HasAddend ? 4 : 2;
  split_nibbles(bytes + (Bits == 5 ? 4 : 0), 16, block.levels.data());
  for (std::size_t byte = 0; Bits == 5 && byte < 4; ++byte) {
    // The product puts a copy of the byte under each of eight masks, and the sum carries each bit to the top.
    const std::uint64_t bits =
        (bytes[byte] * 0x0101010101010101U & 0x8040201008040201U) + 0x7f7f7f7f7f7f7f7fU;
    std::uint64_t eight = 0;
    std::memcpy(&eight, &block.levels[8 * byte], 8);
    eight |= bits >> 3 & 0x1010101010101010U;
    std::memcpy(&block.levels[8 * byte], &eight, 8);
  }
}

/// Q4_K and Q5_K: two units, a 6-bit multiple of each for eight groups, perhaps the fifth bits, and the
/// nibbles.
template <int Bits>
void decode_k(const std::uint8_t* __restrict bytes, Block& block) {
  const std::uint8_t* multiples = bytes + 4;
  for (const int which : {0, 1}) {
    auto& numbers = which == 0 ? block.scales : block.minima;
    const float unit = half_at(which == 0 ? bytes : bytes + 2);
    for (int i = 0; i < 4; ++i) {
      const std::uint8_t own = multiples[4 * which + i];
      numbers[i] = unit * static_cast<float>(own & 63);
      numbers[4 + i] = unit * static_cast<float>((multiples[8 + i] >> (4 * which) & 15) | (own >> 6) << 4);
    }
  }
  for (std::size_t pair = 0; pair < 4; ++pair)
    split_nibbles(bytes + (Bits == 5 ? 48 : 16) + 32 * pair, 32, &block.levels[64 * pair]);
  for (int group = 0; Bits == 5 && group < 8; ++group) {
    for (int i = 0; i < 32; ++i) block.levels[32 * group + i] |= (bytes[16 + i] >> group & 1) << 4;
  }
}

/// The nibbles, the top two bits, a signed multiple for each group of 16, and the unit.
void decode_q6_k(const std::uint8_t* __restrict bytes, Block& block) {
  for (std::size_t half = 0; half < 2; ++half)
    split_nibbles(bytes + 64 * half, 64, &block.levels[128 * half]);
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i)
      block.levels[32 * run + i] |= (bytes[128 + run / 4 * 32 + i] >> (run % 4 * 2) & 3) << 4;
  }
  const float unit = half_at(bytes + 208);
  for (int i = 0; i < 16; ++i)
    block.scales[i] = unit * static_cast<float>(static_cast<std::int8_t>(bytes[192 + i]));
}

constexpr TensorFormat tensor_formats[] = {
    {f32, DType::float32},
    {f16, DType::float16},
    {bf16, DType::bfloat16},
    {q8_0, DType::int8, 32, 34, 32, 8, 0, decode_q8},
    {q4_0, DType::uint8, 32, 18, 32, 4, 8, decode_small<4, false>},
    {3, DType::uint8, 32, 20, 32, 4, {}, decode_small<4, true>},
    {6, DType::uint8, 32, 22, 32, 5, 16, decode_small<5, false>},
    {7, DType::uint8, 32, 24, 32, 5, {}, decode_small<5, true>},
    {12, DType::uint8, 256, 144, 32, 4, {}, decode_k<4>},
    {13, DType::uint8, 256, 176, 32, 5, {}, decode_k<5>},
    {14, DType::uint8, 256, 210, 16, 6, 32, decode_q6_k},
};

constexpr std::pair<std::uint32_t, std::string_view> other_formats[] = {
    {9, "Q8_1"},     {10, "Q2_K"},  {11, "Q3_K"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"},
    {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {23, "IQ4_XS"},
    {24, "I8"},      {25, "I16"},   {26, "I32"},    {27, "I64"},   {28, "F64"},     {29, "IQ1_M"},
    {34, "TQ1_0"},   {35, "TQ2_0"}, {39, "MXFP4"}};

}  // namespace

const TensorFormat& tensor_format(std::uint32_t number) {
  const auto found = std::ranges::find(tensor_formats, number, &TensorFormat::number);
  if (found != std::end(tensor_formats)) return *found;
  const auto* other =
      std::ranges::find(other_formats, number, &std::pair<std::uint32_t, std::string_view>::first);
  fail<UnsupportedError>(
      "the type {} is not supported; those are F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and "
      "Q6_K",
      other != std::end(other_formats) ? std::string(other->second) : std::to_string(number));
}

}  // namespace engine::detail::gguf
