#include "text/tokenizer/models.hpp"

#include <bit>
#include <queue>

#include "text/settings.hpp"
#include "text/unicode.hpp"

namespace engine::text::detail {
namespace {

constexpr TokenId merged_away = -1;

std::uint64_t pair_key(TokenId left, TokenId right) { return left << 32 | right; }

}  // namespace

Vocabulary::Vocabulary(std::vector<Entry> entries) : entries_(std::move(entries)) {
  if (entries_.size() > max_tokens) fail<FileError>("a vocabulary may have {} tokens", max_tokens);
  entries_.shrink_to_fit();
  slots_.assign(std::bit_ceil(2 * entries_.size() + 1), -1);
  for (std::int32_t id = 0; const Entry& entry : entries_) {
    if (entry.text.size() > max_token_bytes)
      fail<FileError>("token {} is longer than {} bytes", id, max_token_bytes);
    require_utf8(entry.text, "a token");
    if (!entry.text.empty()) slots_[slot_of(entry.text)] = id;
    ++id;
  }
}

std::size_t Vocabulary::slot_of(std::string_view token) const {
  for (std::size_t hash = std::hash<std::string_view>()(token);; ++hash) {
    const std::size_t slot = hash & (slots_.size() - 1);
    if (slots_[slot] < 0 || entries_[slots_[slot]].text == token) return slot;
  }
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  const TokenId id = slots_[slot_of(token)];
  return id >= 0 ? std::optional(id) : std::nullopt;
}

std::optional<TokenId> Vocabulary::find_learned(std::string_view token) const {
  const std::optional<TokenId> id = find(token);
  return id && entries_[*id].is_learned && entries_[*id].kind != Kind::special ? id : std::nullopt;
}

Bpe::Bpe(const Vocabulary& vocabulary, BpeOptions options)
    : vocabulary_(&vocabulary), options_(std::move(options)) {
  for (std::size_t byte = 0; options_.has_byte_fallback && byte < byte_ids_.size(); ++byte)
    byte_ids_[byte] = vocabulary.find(fmt::format("<0x{:02X}>", byte));
}

void Bpe::add_merge(std::string_view left, std::string_view right, std::int32_t rank) {
  const std::string joined =
      std::string(left).append(right.substr(std::min(options_.inner_prefix.size(), right.size())));
  const std::array ids{vocabulary_->find(left), vocabulary_->find(right), vocabulary_->find(joined)};
  if (!ids[0] || !ids[1] || !ids[2])
    fail<FileError>("the merge of '{:.100}' and '{:.100}' needs a token that the vocabulary lacks", left,
                    right);
  if (vocabulary_->find_learned(joined))
    merges_[pair_key(*ids[0], *ids[1])] = {rank, static_cast<std::int32_t>(*ids[2])};
}

void Bpe::add_merge(std::string_view line, std::int32_t rank) {
  const std::size_t space = line.find(' ', 1);
  if (space == std::string_view::npos) fail<FileError>("the merge '{:.100}' is not two tokens", line);
  add_merge(line.substr(0, space), line.substr(space + 1), rank);
}

const Bpe::Merge* Bpe::find_merge(TokenId left, TokenId right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found != merges_.end() ? &found->second : nullptr;
}

void Bpe::append_characters(std::string_view word, TokenIds& ids) const {
  bool follows_unknown = false;
  std::string symbol;
  for (std::string_view rest = word; !rest.empty();) {
    symbol = rest.size() < word.size() ? options_.inner_prefix : "";
    append_character(symbol, take_character(rest));
    if (rest.empty()) symbol += options_.last_suffix;
    const auto has_id = [&](unsigned char byte) { return byte_ids_[byte].has_value(); };
    const std::optional<TokenId> id = vocabulary_->find_learned(symbol);
    const bool is_unknown = !id && !std::ranges::all_of(symbol, has_id);
    if (id) {
      ids.push_back(*id);
    } else if (!is_unknown) {
      for (const unsigned char byte : symbol) ids.push_back(*byte_ids_[byte]);
    } else if (options_.unknown && !(follows_unknown && options_.fuses_unknowns)) {
      ids.push_back(*options_.unknown);
    }
    follows_unknown = is_unknown;
  }
}

/// The symbols are a linked list, and a heap has their pairs by rank and then by position.
void Bpe::merge(std::span<TokenId> symbols) const {
  const auto count = std::ssize(symbols);
  std::vector<std::pair<std::ptrdiff_t, std::ptrdiff_t>> links(count);
  using Candidate = std::pair<std::int32_t, std::ptrdiff_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto merge_at = [&](std::ptrdiff_t at) {
    const bool is_pair = at >= 0 && symbols[at] != merged_away && links[at].second < count;
    return is_pair ? find_merge(symbols[at], symbols[links[at].second]) : nullptr;
  };
  const auto offer = [&](std::ptrdiff_t at) {
    if (const Merge* found = merge_at(at)) candidates.emplace(found->rank, at);
  };
  for (std::ptrdiff_t at = 0; at < count; ++at) {
    links[at] = {at - 1, at + 1};
    offer(at);
  }
  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const Merge* found = merge_at(at);
    if (found == nullptr || found->rank != rank) continue;
    auto& [before, after] = links[at];
    symbols[at] = found->joined;
    symbols[after] = merged_away;
    after = links[after].second;
    if (after < count) links[after].first = at;
    offer(before);
    offer(at);
  }
}

void Bpe::operator()(std::string_view word, TokenIds& ids) const {
  if (const std::optional<TokenId> whole =
          options_.takes_whole_words ? vocabulary_->find_learned(word) : std::nullopt)
    return ids.push_back(*whole);
  const auto first = std::ssize(ids);
  append_characters(word, ids);
  merge(std::span(ids).subspan(first));
  ids.erase(std::remove(ids.begin() + first, ids.end(), merged_away), ids.end());
}

WordEncoder word_piece(const Vocabulary& vocabulary, TokenId unknown, std::string inner_prefix,
                       std::int64_t most_characters) {
  std::size_t longest = 0;
  for (const Vocabulary::Entry& entry : vocabulary.entries()) longest = std::max(longest, entry.text.size());
  return [=, &vocabulary, prefix = std::move(inner_prefix)](std::string_view word, TokenIds& ids) {
    if (std::ranges::count_if(word, [](char byte) { return (byte & 0xc0) != 0x80; }) > most_characters)
      return ids.push_back(unknown);
    const std::size_t first = ids.size();
    for (std::string piece; !word.empty();) {
      piece = ids.size() > first ? prefix : "";
      const std::size_t start = piece.size();
      piece += word.substr(0, longest);
      while (piece.size() > start && !vocabulary.find_learned(piece)) piece.pop_back();
      if (piece.size() == start) {
        ids.resize(first);
        return ids.push_back(unknown);
      }
      ids.push_back(*vocabulary.find_learned(piece));
      word.remove_prefix(piece.size() - start);
    }
  };
}

}  // namespace engine::text::detail
