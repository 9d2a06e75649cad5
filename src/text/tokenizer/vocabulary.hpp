#pragma once

#include <engine/text/tokenizer.hpp>

namespace engine::text::detail {

inline constexpr std::size_t max_tokens = 1 << 22;
inline constexpr std::size_t max_token_bytes = 1024;

/// The tokens by id, and the ids by token.
class Vocabulary {
 public:
  enum class Kind : std::uint8_t {
    learned,  // the model's own
    added,    // matched in the text before the model sees it
    special,  // added, and never decoded
  };
  struct Entry {
    std::string text{};
    Kind kind = Kind::learned;
    bool is_learned = false;  // an added token may be that too
  };

  /// Throws for a token that is too long or not UTF-8.
  explicit Vocabulary(std::vector<Entry> entries);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  const std::vector<Entry>& entries() const { return entries_; }
  std::optional<TokenId> find(std::string_view token) const;
  /// Those that a model may make of ordinary text.
  std::optional<TokenId> find_learned(std::string_view token) const;

 private:
  std::size_t slot_of(std::string_view token) const;

  std::vector<Entry> entries_;
  std::vector<std::int32_t> slots_;  // ids or -1, by hash; a map's nodes would outweigh the tokens themselves
};

}  // namespace engine::text::detail
