#include "text/tokenizer/added_tokens.hpp"

#include "text/unicode.hpp"

namespace engine::text::detail {
namespace {

bool touches_word(std::string_view text, std::size_t begin, std::size_t end) {
  const auto is_word_at = [&](std::size_t at) {
    std::string_view rest = text.substr(at);
    return !rest.empty() && is_word_character(take_character(rest));
  };
  return is_word_at(end) || (begin > 0 && is_word_at(previous_character(text, begin)));
}

}  // namespace

void AddedTokens::add(std::string_view spelling, const AddedToken& token) {
  std::size_t node = 0;
  for (const char byte : spelling) {
    node = nodes_[node].next.emplace(byte, nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  if (node != 0) nodes_[node].token = token;
}

std::vector<AddedTokens::Match> AddedTokens::find_all(std::string_view text, const Allowance& allowed) const {
  std::vector<Match> matches;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    const AddedToken* token = nullptr;
    end = begin + 1;
    for (std::size_t at = begin, node = 0; at < text.size();) {
      const auto found = nodes_[node].next.find(text[at++]);
      if (found == nodes_[node].next.end()) break;
      node = found->second;
      if (const std::optional<AddedToken>& here = nodes_[node].token;
          here && here->needs <= allowed(begin, at)) {
        token = &*here;
        end = at;
      }
    }
    if (token == nullptr || (token->is_single_word && touches_word(text, begin, end))) continue;
    const std::size_t done = matches.empty() ? 0 : matches.back().end;
    if (token->takes_left_space)
      begin = done + without_trailing_space(text.substr(done, begin - done)).size();
    if (token->takes_right_space) end = text.size() - without_leading_space(text.substr(end)).size();
    matches.push_back({begin, end, token->id});
  }
  return matches;
}

Markup markup_needed_for(std::string_view spelling, bool is_special) {
  const bool is_tag = (spelling.starts_with('<') && spelling.ends_with('>')) ||
                      (spelling.starts_with('[') && spelling.ends_with(']'));
  return is_special ? Markup::all : is_tag ? Markup::tags : Markup::none;
}

}  // namespace engine::text::detail
