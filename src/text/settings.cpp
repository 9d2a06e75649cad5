#include "text/settings.hpp"

#include <algorithm>

namespace engine::text::detail {
namespace {

[[noreturn]] void reject(std::string_view what, std::string_view expected, const Json& value) {
  fail<FileError>("'{}' must be {}, got {}", what, expected,
                  value.is_number() ? value.dump() : value.type_name());
}

}  // namespace

Json parse_json(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail<FileError>("this is not JSON: {:.200}", message.substr(message.find(' ') + 1));
  }
}

bool is_gguf(const Path& path) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return !is_directory(path) &&
         std::ranges::equal(utf8_of(path.extension()), std::string_view(".gguf"), {}, lower);
}

Settings::Settings(const Json& object) : object_(object) {
  if (!object.is_object()) fail<FileError>("expected a JSON object, got {}", object.type_name());
}

const Json* Settings::find(const std::string& key) const {
  asked_.insert(key);
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Settings::at(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr) fail<FileError>("'{}' is missing", key);
  return *value;
}

const Json::array_t& Settings::list(const std::string& key) const {
  if (!at(key).is_array()) reject(key, "a list", at(key));
  return at(key).get_ref<const Json::array_t&>();
}

std::string Settings::text(const std::string& key, const std::optional<std::string>& otherwise) const {
  if (otherwise && find(key) == nullptr) return *otherwise;
  if (!at(key).is_string()) reject(key, "a text", at(key));
  return at(key).get<std::string>();
}

bool Settings::flag(const std::string& key, bool otherwise) const {
  if (find(key) == nullptr) return otherwise;
  if (!at(key).is_boolean()) reject(key, "true or false", at(key));
  return at(key).get<bool>();
}

double Settings::number(const std::string& key, std::optional<double> otherwise) const {
  if (otherwise && find(key) == nullptr) return *otherwise;
  if (!at(key).is_number() || !std::isfinite(at(key).get<double>())) reject(key, "a finite number", at(key));
  return at(key).get<double>();
}

std::int64_t Settings::count(const std::string& key, std::optional<std::int64_t> otherwise) const {
  return otherwise && find(key) == nullptr ? *otherwise : as_count(at(key), key);
}

void Settings::refuse_rest(const std::function<bool(const std::string&, const Json&)>& is_harmless) const {
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    const bool is_off = value.empty() || (value.is_boolean() && !value.get<bool>());
    if (!asked_.contains(key) && !is_off && !(is_harmless && is_harmless(key, value)))
      fail<UnsupportedError>("the setting '{}' is not supported", key);
  }
}

std::int64_t as_count(const Json& value, std::string_view what) {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (!(number >= 0 && number <= INT32_MAX) || number != std::floor(number))
    reject(what, "a whole number from 0 to 2^31 - 1", value);
  return static_cast<std::int64_t>(number);
}

Json settings_in(const GgufMetadata& metadata, std::string_view prefix) {
  Json settings = Json::object();
  for (const auto& [key, value] : metadata) {
    if (!key.starts_with(prefix)) continue;
    Json& setting = settings[key.substr(prefix.size())];
    if (const auto* text = std::get_if<std::string>(&value)) {
      setting = *text;
    } else if (const auto* number = std::get_if<Tensor>(&value); number != nullptr && number->rank() == 0) {
      setting = number->dtype() == DType::boolean ? Json(number->item<bool>()) : Json(number->item<double>());
    } else {
      setting = Json::array({nullptr});
    }
  }
  return settings;
}

}  // namespace engine::text::detail
