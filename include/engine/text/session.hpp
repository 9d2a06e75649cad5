#pragma once

#include <random>

#include "engine/text/language_model.hpp"

namespace engine::text {

/// How a token is chosen. The steps apply in this order.
struct Sampling {
  double temperature = 0;  ///< Divides the logits. 0 always takes the likeliest token.
  std::int64_t top_k = 0;  ///< Keeps only so many of the likeliest tokens, or with 0 all.
  double top_p = 1;        ///< Keeps the fewest of the likeliest tokens that have this probability together.
  std::optional<std::uint64_t> seed{};  ///< Without one, each sampler draws others.
};

/// Chooses tokens from logits. After its first call it allocates nothing.
class Sampler {
 public:
  /// Throws ValueError for a negative temperature or top_k, or a top_p outside (0, 1].
  explicit Sampler(const Sampling& options);
  /// Throws RuntimeError if a logit is NaN or +infinity, or none is finite.
  TokenId operator()(std::span<const float> logits);

 private:
  Sampling options_;
  std::mt19937_64 random_;
  std::vector<std::pair<float, std::int32_t>> candidates_;
};

/// The options of `Session::generate`.
struct GenerationOptions {
  std::int64_t max_tokens = 256;
  Sampling sampling{};
  /// The text ends before the first of these.
  std::vector<std::string> stop_texts{};
  bool ignore_eos = false;  ///< Goes on after the model's stop tokens.
  /// Whether the tokens start a text of their own, as a reply does. A tokenizer may then drop a space before
  /// it.
  bool starts_text = false;
  /// Is called after each token with the text that has become final: whole characters, and perhaps none. It
  /// returns whether to go on.
  std::function<bool(std::string_view text)> on_text{};
};

/// Why a generation ended.
enum class Stop : std::uint8_t { eos, stop_text, max_tokens, context_full, callback };

/// What `Session::generate` returns.
struct Generation {
  TokenIds ids;  ///< With the token that ended it.
  std::string text;
  Stop stop = Stop::max_tokens;
  std::int64_t reused_tokens = 0;  ///< How many of the prompt were in the cache already.
  double prompt_seconds = 0;       ///< Until the first token was chosen.
  double seconds = 0;              ///< For the other tokens.
};

/// One sequence with its KV cache. Use it from one thread at a time; the sessions of a model share its
/// weights.
///
/// Each call takes the whole sequence so far, and computes only what follows the part that it shares with the
/// previous one. A CancelScope stops a call with CancelledError, after which the session can be used again.
class Session {
 public:
  /// The first session of a model, or of changed adapters, compiles it.
  explicit Session(const LanguageModel& model);

  /// Continues the tokens. Throws ValueError if there are none, or more than the context holds.
  Generation generate(std::span<const TokenId> prompt, const GenerationOptions& options = {});
  /// Continues a text, which is encoded with its special tokens and may spell control tokens.
  Generation generate(std::string_view prompt, const GenerationOptions& options = {});
  /// The assistant's next message.
  Generation chat(const std::vector<Message>& messages, GenerationOptions options = {});

  /// The logits of the token after these. They last until the next call.
  std::span<const float> next_logits(std::span<const TokenId> ids);
  /// The natural logarithm of the probability of each token but the first, given those before it.
  std::vector<float> log_probabilities(std::span<const TokenId> ids);

  /// Makes the plans and prepacks the weights that a prompt of this length needs. The cache is empty
  /// afterwards.
  void warm_up(std::int64_t prompt_length);

 private:
  void require_fit(std::span<const TokenId> ids) const;
  std::int64_t keep_shared_start(std::span<const TokenId> ids, std::size_t most);
  void cut_cache();
  const Tensor& feed(std::span<const TokenId> ids, bool wants_all);

  LanguageModel model_;
  std::int64_t context_;
  CompiledGraph graph_;
  engine::Session session_;
  std::vector<State> cache_;
  TokenIds held_;  // the tokens in the cache
  Tensors inputs_{2};
  Tensor logits_;
};

/// The perplexity of every token but the first of each window, where the last window may be short. A window
/// is the model's context. `progress` is told how many tokens are done.
double perplexity(const LanguageModel& model, std::span<const TokenId> ids,
                  const std::function<void(std::size_t done)>& progress = {});

}  // namespace engine::text
