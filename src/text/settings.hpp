// Reading the JSON files and the GGUF metadata that describe a model.
#pragma once

#include <fmt/format.h>

#include <engine/core/error.hpp>
#include <engine/core/file_access.hpp>
#include <engine/io/gguf.hpp>
#include <nlohmann/json.hpp>
#include <set>

namespace engine::text::detail {

using Json = nlohmann::json;
using Path = std::filesystem::path;

template <class Kind = ValueError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Kind(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `body`. An Error that leaves it names the place.
template <class Body>
decltype(auto) about(const std::string& place, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    error.add_context(place);
    throw;
  } catch (const Json::exception& error) {
    fail<FileError>("{}: {}", place, error.what());
  }
}

/// Documents are never copied or printed, since those steps recurse as deep as the text nests.
Json parse_json(std::string_view text);

bool is_gguf(const Path& path);

/// The members of a JSON object by type. A null one counts as missing. It notes those that were asked for.
class Settings {
 public:
  explicit Settings(const Json& object);

  const Json* find(const std::string& key) const;
  const Json& at(const std::string& key) const;
  const Json::array_t& list(const std::string& key) const;

  /// Without a default, the key is required.
  std::string text(const std::string& key, const std::optional<std::string>& otherwise = {}) const;
  bool flag(const std::string& key, bool otherwise) const;
  double number(const std::string& key, std::optional<double> otherwise = {}) const;
  /// From 0 to 2^31 - 1.
  std::int64_t count(const std::string& key, std::optional<std::int64_t> otherwise = {}) const;

  bool has_key(const std::string& key) const { return object_.contains(key); }
  /// Throws UnsupportedError for a member that nothing has asked for, unless it is null, false or empty, or
  /// `is_harmless`.
  void refuse_rest(
      const std::function<bool(const std::string& key, const Json& value)>& is_harmless = {}) const;

 private:
  const Json& object_;
  mutable std::set<std::string> asked_;
};

/// Calls `read` with the settings of a JSON file.
template <class Read>
auto with_settings(const Path& path, const Read& read) {
  const std::string text = load_text(path);
  return about(utf8_of(path), [&] { return read(Settings(parse_json(text))); });
}

std::int64_t as_count(const Json& value, std::string_view what);

/// The texts and single numbers whose keys start with `prefix`, by the rest of their keys. An array stands
/// there as a note that no reader takes.
Json settings_in(const GgufMetadata& metadata, std::string_view prefix);

}  // namespace engine::text::detail
