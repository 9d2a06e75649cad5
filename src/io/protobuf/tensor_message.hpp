// The tensor of MindSpore's print files and checkpoints, in proto2:
//   Tensor { repeated int64 dims = 1; string type = 2; bytes content = 3; }
#pragma once

#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/tensor.hpp"

namespace engine::detail {

struct TensorMessage {
  /// Views the memory of a contiguous tensor.
  static TensorMessage of(const Tensor& tensor);
  /// Views `message`.
  static TensorMessage parse(std::string_view message);

  void write(protozero::pbf_writer& parent, std::uint32_t field) const;
  TensorType tensor_type() const;

  std::vector<std::int64_t> dims{};
  std::string type{};
  std::string_view content{};
};

}  // namespace engine::detail
