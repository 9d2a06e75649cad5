#include "io/json/json.hpp"

#include <cmath>
#include <vector>

namespace engine::detail {

namespace {

/// Unlike the library's, it refuses repeated keys and deep nesting.
class Builder final : public Json::json_sax_t {
 public:
  explicit Builder(Json& root) : next_(&root) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Json::value_t::object); }
  bool start_array(std::size_t /*size*/) override { return open(Json::value_t::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    const auto [entry, is_new] = open_.back()->get_ref<Json::object_t&>().try_emplace(name);
    if (!is_new) fail<FileError>("the key \"{}\" appears twice in one object", name);
    next_ = &entry->second;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();
    const bool at_non_finite = message.ends_with("N'") || message.ends_with("I'");  // as Python writes them
    fail<FileError>("this is not valid JSON in UTF-8: {:.400}{}", message.substr(message.find("] ") + 2),
                    at_non_finite ? R"(; write NaN and Infinity as "nan" and "inf")" : "");
  }

 private:
  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }
  bool open(Json::value_t kind) {
    if (open_.size() == max_json_nesting) fail<FileError>("the JSON nests deeper than {}", max_json_nesting);
    add(kind);
    open_.push_back(next_);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  Json* next_;
  std::vector<Json*> open_;
};

void take_apart(Json& json) {
  if (!json.is_structured()) return;
  for (Json& item : json) take_apart(item);
  json.clear();
}

}  // namespace

JsonDocument::JsonDocument(std::string_view text) : JsonDocument() {
  Builder builder(root_);
  Json::sax_parse(text, &builder, Json::input_format_t::json, true, true);
}

JsonDocument::~JsonDocument() { take_apart(root_); }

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
  const bool is_whole = json.is_number_float() && std::abs(json.get<double>()) < 0x1p53 &&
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
