// The numbers and marks of mind_ir.proto that its reader and its writer share.
#pragma once

#include <string_view>

#include "engine/core/dtype.hpp"

namespace engine::detail::mindir {

inline constexpr std::string_view reference_prefix = "REF::";

/// The values of AttributeProto.type.
enum AttributeType : std::uint8_t {
  float_type = 1,
  integer_type = 7,
  text_type = 8,
  bool_type = 9,
  tensors_type = 19,
  tuple_type = 20,
  list_type = 21,
  state_token_type = 23,
  io_token_type = 24,
  none_type = 25,
  scalar_type = 39,
};

struct DTypeCodes {
  DType dtype;
  std::int64_t element;  // in a tensor
  std::int64_t operand;  // as an input of an operator
};

inline constexpr DTypeCodes dtype_codes[] = {
    {DType::boolean, 9, 30},  {DType::int8, 3, 32},     {DType::int16, 5, 33},   {DType::int32, 6, 34},
    {DType::int64, 7, 35},    {DType::uint8, 2, 37},    {DType::uint16, 4, 38},  {DType::uint32, 12, 39},
    {DType::uint64, 13, 40},  {DType::float16, 10, 42}, {DType::float32, 1, 43}, {DType::float64, 11, 44},
    {DType::bfloat16, 16, 45}};

}  // namespace engine::detail::mindir
