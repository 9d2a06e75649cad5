#include "io/json.hpp"

#include <cmath>
#include <set>

namespace engine::detail {

namespace {

/// The parser would silently keep only the last of two equal keys.
struct UniqueKeys : nlohmann::detail::json_sax_acceptor<Json> {
  bool start_object(std::size_t /*size*/) {
    open.emplace_back();
    return true;
  }
  bool key(const std::string& name) {
    if (!open.back().insert(name).second) fail<FileError>("the key \"{}\" appears twice in one object", name);
    return true;
  }
  bool end_object() {
    open.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> open;
};

}  // namespace

Json parse_json(std::string_view text) {
  try {
    UniqueKeys keys;
    Json::sax_parse(text, &keys, Json::input_format_t::json, true, true);
    return Json::parse(text, nullptr, true, true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    const bool at_non_finite = message.ends_with("N'") || message.ends_with("I'");  // as Python writes them
    fail<FileError>("this is not valid JSON in UTF-8: {:.400}{}", message.substr(message.find("] ") + 2),
                    at_non_finite ? R"(; write NaN and Infinity as "nan" and "inf")" : "");
  }
}

void reject(const Json& json, std::string_view what, std::string_view expected) {
  fail<FileError>("{} must be {}, got {:.80}", what, expected,
                  json.is_structured() ? fmt::format("an {}", json.type_name()) : json.dump());
}

const Json::object_t& as_object(const Json& json, std::string_view what) {
  if (!json.is_object()) reject(json, what, "an object");
  return json.get_ref<const Json::object_t&>();
}

const Json::array_t& as_array(const Json& json, std::string_view what) {
  if (!json.is_array()) reject(json, what, "an array");
  return json.get_ref<const Json::array_t&>();
}

const std::string& as_string(const Json& json, std::string_view what) {
  if (!json.is_string()) reject(json, what, "a string");
  return json.get_ref<const std::string&>();
}

std::int64_t as_integer(const Json& json, std::string_view what) {
  const bool is_whole = json.is_number_float() && std::abs(json.get<double>()) <= 0x1p53 &&
                        std::trunc(json.get<double>()) == json.get<double>();
  const bool fits =
      json.is_number_unsigned() ? json.get<std::uint64_t>() <= INT64_MAX : json.is_number_integer();
  if (!is_whole && !fits) reject(json, what, "a 64-bit integer");
  return json.get<std::int64_t>();
}

const Json& member(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  if (found == object.end()) fail<FileError>("\"{}\" is missing", key);
  return *found;
}

std::string json_string(std::string_view text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    fail("the text '{}' is not UTF-8, which this format requires", text);
  }
}

}  // namespace engine::detail
