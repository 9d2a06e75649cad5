#pragma once

#include <engine/text/tokenizer.hpp>
#include <functional>
#include <map>

namespace engine::text::detail {

struct AddedToken {
  TokenId id;
  Markup needs;  // the least that a text must be allowed
  bool is_single_word = false;
  bool takes_left_space = false;
  bool takes_right_space = false;
};

/// The tokens that are found in a text as they are spelled, the leftmost and then the longest first.
class AddedTokens {
 public:
  struct Match {
    std::size_t begin;
    std::size_t end;
    TokenId id;
  };
  /// What the text in [begin, end) may spell.
  using Allowance = std::function<Markup(std::size_t begin, std::size_t end)>;

  void add(std::string_view spelling, const AddedToken& token);
  /// With the spaces that they take.
  std::vector<Match> find_all(std::string_view text, const Allowance& allowed) const;

 private:
  struct TrieNode {
    std::map<char, std::size_t> next;
    std::optional<AddedToken> token;
  };

  std::vector<TrieNode> nodes_{1};
};

/// For an added token.
Markup markup_needed_for(std::string_view spelling, bool is_special);

}  // namespace engine::text::detail
