#pragma once

#include "engine/text/tokenizer.hpp"

namespace engine::text {

/// One turn of a conversation.
struct Message {
  std::string role;  ///< "system", "user" or "assistant".
  std::string content;
};

/// A conversation's tokens.
struct EncodedChat {
  TokenIds ids;
  /// For each of the assistant's messages, the first of its tokens and their end, with the one that ends its
  /// turn.
  std::vector<std::pair<std::size_t, std::size_t>> replies;
};

/// How a model wants a conversation spelled: as ChatML (Qwen and SmolLM), Llama 2, Llama 3, Mistral or
/// Zephyr.
class ChatFormat {
 public:
  /// Recognises a model's Jinja template, which is never run. Throws UnsupportedError if it is none of those.
  /// The two tokens are the template's `bos_token` and `eos_token`.
  ChatFormat(std::string_view chat_template, std::string first_token, std::string last_token);

  /// The conversation's tokens. Unless the assistant spoke last, they end where its reply is to start. What a
  /// message says stays text, and cannot become a control token.
  EncodedChat encode(const Tokenizer& tokenizer, std::span<const Message> messages) const;
  /// The token with which the assistant ends its turn.
  const std::string& end_of_turn() const { return assistant_.close; }

 private:
  /// What stands around a role's message.
  struct Frame {
    std::string open{};
    std::string close{};
    std::string lead{};   // of a reply, which the model writes itself
    std::string trail{};  // the same, before `close`
    bool trims = false;
  };
  /// For a format without a turn for the system: the user's turn that starts with its message.
  enum class SystemPlace : std::uint8_t { own_turn, first_user, last_user, nowhere };

  void recognize_chat_ml(std::string_view source);
  void recognize_llama3(std::string_view source);
  void recognize_instructions(std::string_view source, const std::string& first_token,
                              const std::string& last_token);
  std::vector<TextPart> reply_parts(std::string_view content, bool is_last) const;

  std::string start_;
  Frame system_;
  Frame user_;
  Frame assistant_;
  std::string between_;  // after each turn
  std::string after_reply_;
  SystemPlace system_place_ = SystemPlace::own_turn;
  std::optional<std::string> default_system_;
  std::string reply_start_;  // only where a reply is asked for
  bool drops_old_thoughts_ = false;
  bool always_thinks_ = false;
};

}  // namespace engine::text
