#pragma once

#include <protozero/pbf_writer.hpp>
#include <string>

namespace engine::detail {

/// An encoded message, to which fields are added in a chain.
struct Message {
  Message& add(std::uint32_t field, std::string_view content) {
    protozero::pbf_writer(bytes).add_bytes(field, content.data(), content.size());
    return *this;
  }
  Message& add(std::uint32_t field, const Message& nested) { return add(field, nested.bytes); }
  Message& add(std::uint32_t field, std::int64_t value) {
    protozero::pbf_writer(bytes).add_int64(field, value);
    return *this;
  }
  Message& add_float(std::uint32_t field, double value) {
    protozero::pbf_writer(bytes).add_float(field, static_cast<float>(value));
    return *this;
  }

  std::string bytes;
};

}  // namespace engine::detail
