// GGUF's types of tensors and of metadata.
#pragma once

#include <array>

#include "engine/io/gguf.hpp"

namespace engine::detail::gguf {

inline constexpr std::string_view magic = "GGUF";
inline constexpr std::int64_t default_alignment = 32;

/// The metadata's types by their numbers. Two of those stand for other things than numbers.
inline constexpr std::uint32_t text_type = 8;
inline constexpr std::uint32_t array_type = 9;
inline constexpr std::array<std::optional<DType>, 13> number_types{
    DType::uint8,   DType::int8,  DType::uint16, DType::int16,  DType::uint32, DType::int32,  DType::float32,
    DType::boolean, std::nullopt, std::nullopt,  DType::uint64, DType::int64,  DType::float64};

/// A block in the library's form: `value = level * scale - minimum` in each of its groups.
struct Block {
  std::array<std::uint8_t, 256> levels;
  std::array<float, 16> scales;
  std::array<float, 16> minima;
};

struct TensorFormat {
  bool is_quantized() const { return decode != nullptr; }

  std::uint32_t number;
  DType dtype;  // of the floats or the levels
  std::int64_t block = 1;
  std::int64_t block_bytes = size_of(dtype);
  std::int64_t group = 0;  // of levels that share a scale
  int bits = 0;
  /// None if the groups have minima.
  std::optional<std::uint8_t> zero_point{};
  void (*decode)(const std::uint8_t* bytes, Block& block) = nullptr;
};

/// Throws UnsupportedError, with the type's name, if it is not one that we read.
const TensorFormat& tensor_format(std::uint32_t number);

inline constexpr std::uint32_t f32 = 0;
inline constexpr std::uint32_t f16 = 1;
inline constexpr std::uint32_t q4_0 = 2;
inline constexpr std::uint32_t q8_0 = 8;
inline constexpr std::uint32_t bf16 = 30;

}  // namespace engine::detail::gguf
