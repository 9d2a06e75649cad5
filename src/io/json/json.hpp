// Reading JSON that nobody has vouched for. Documents are never copied or printed whole, since those are
// the only steps in which the library recurses.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "core/fail.hpp"

namespace engine::detail {

using Json = nlohmann::json;

inline constexpr std::size_t max_json_nesting = 1024;

/// Owns parsed JSON. The library's own destructor allocates, and would end the process if it could not.
class JsonDocument {
 public:
  /// Comments and a byte-order mark are allowed. An error gives the line and column.
  explicit JsonDocument(std::string_view text);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;
  ~JsonDocument();

  const Json& root() const { return root_; }

 private:
  JsonDocument() = default;

  Json root_;
};

/// These throw FileError, which says that `what` has the wrong kind.
const Json::object_t& as_object(const Json& json, std::string_view what);
const Json::array_t& as_array(const Json& json, std::string_view what);
const std::string& as_string(const Json& json, std::string_view what);
std::int64_t as_integer(const Json& json, std::string_view what);
[[noreturn]] void reject(const Json& json, std::string_view what, std::string_view expected);

/// Throws if the object has no such member.
const Json& member(const Json& object, const std::string& key);

/// Text as a JSON string. Throws if it is not UTF-8.
std::string json_string(std::string_view text);

}  // namespace engine::detail
