#pragma once

#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "core/fail.hpp"

namespace engine::detail {

/// A protobuf message's fields in order. Every accessor checks the wire type, which protozero only asserts.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Moves to the next field, skipping the current one if it was not read.
  bool next() {
    if (unread_) reader_.skip();
    return unread_ = reader_.next();
  }
  std::uint32_t number() const { return reader_.tag(); }

  std::int64_t integer() { return expect(Wire::varint).get_int64(); }
  float real() { return expect(Wire::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = expect(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// Appends a repeated field's values, packed or not.
  void append_to(std::vector<std::int64_t>& values) {
    if (reader_.wire_type() != Wire::length_delimited) return values.push_back(integer());
    for (const std::int64_t value : expect(Wire::length_delimited).get_packed_int64())
      values.push_back(value);
  }
  void append_to(std::vector<float>& values) {
    if (reader_.wire_type() != Wire::length_delimited) return values.push_back(real());
    for (const float value : expect(Wire::length_delimited).get_packed_float()) values.push_back(value);
  }
  void append_to(std::vector<double>& values) {
    if (reader_.wire_type() != Wire::length_delimited)
      return values.push_back(expect(Wire::fixed64).get_double());
    for (const double value : expect(Wire::length_delimited).get_packed_double()) values.push_back(value);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& expect(Wire wire_type) {
    if (reader_.wire_type() != wire_type) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

/// Runs `parse`, turning a wire-format failure into a FileError that says what the file should have been.
template <class Parse>
auto parse_protobuf(std::string_view expected, const Parse& parse) {
  try {
    return parse();
  } catch (const protozero::exception& error) {
    fail<FileError>("this is not {}, or it is damaged or cut short ({})", expected, error.what());
  }
}

}  // namespace engine::detail
