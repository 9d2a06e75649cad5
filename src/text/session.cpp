#include <chrono>
#include <engine/engine.hpp>
#include <engine/text/session.hpp>
#include <numeric>

#include "text/model_files.hpp"
#include "text/unicode.hpp"

namespace engine::text {

using namespace text::detail;

namespace {

/// Turns tokens into text, and holds back whatever may yet become a stop text.
class TextStream {
 public:
  TextStream(const Tokenizer& tokenizer, bool continues, const std::vector<std::string>& stop_texts,
             std::string& text)
      : detokenizer_(tokenizer, continues), stop_texts_(stop_texts), text_(text) {
    for (const std::string& stop : stop_texts) {
      require_utf8(stop, "a stop text");
      if (stop.empty()) fail("a stop text must not be empty");
    }
  }

  /// Returns whether a stop text has appeared. The text then ends before it.
  bool push(TokenId id) {
    detokenizer_.push(id, text_);
    std::size_t first = std::string::npos;
    for (const std::string& stop : stop_texts_) first = std::min(first, text_.find(stop, released_));
    if (first != std::string::npos) text_.resize(first);
    return has_stopped_ = first != std::string::npos;
  }

  /// The text that has become final since the last call.
  std::string_view release(bool is_last) {
    if (is_last && !has_stopped_) detokenizer_.finish(text_);
    const std::string_view text = text_;
    const auto may_stop = [&](std::size_t at) {
      return std::ranges::any_of(stop_texts_,
                                 [&](const std::string& stop) { return stop.starts_with(text.substr(at)); });
    };
    const std::size_t first = released_;
    while (released_ < text.size() && (is_last || !may_stop(released_))) ++released_;
    return text.substr(first, released_ - first);
  }

 private:
  Detokenizer detokenizer_;
  const std::vector<std::string>& stop_texts_;
  std::string& text_;
  std::size_t released_ = 0;
  bool has_stopped_ = false;
};

std::int64_t padded_length(std::int64_t count) {
  return count == 1 ? 1 : (count + chunk_step - 1) / chunk_step * chunk_step;
}

/// Chunks of about one size mostly share a plan.
std::int64_t chunk_length(std::int64_t count) {
  const std::int64_t chunks = (count + chunk_tokens - 1) / chunk_tokens;
  return padded_length((count + chunks - 1) / chunks);
}

/// Keeps the tensor if it has this shape.
std::span<std::int64_t> integers_of(Tensor& tensor, const Shape& shape) {
  if (!tensor.defined() || tensor.shape() != shape) tensor = Tensor::empty(shape, DType::int64);
  return {static_cast<std::int64_t*>(tensor.data()), static_cast<std::size_t>(tensor.count())};
}

}  // namespace

Session::Session(const LanguageModel& model)
    : model_(model),
      context_(model.options().context),
      graph_(model.model_->compiled()),
      session_(graph_),
      cache_(model.decoder().cache_state(context_)) {}

void Session::require_fit(std::span<const TokenId> ids) const {
  if (ids.empty()) fail("the prompt has no token");
  if (std::ssize(ids) > context_)
    fail("the prompt has {} tokens, and the context holds {}", ids.size(), context_);
  const auto [least, most] = std::ranges::minmax(ids);
  if (const std::int64_t vocabulary = model_.decoder().vocabulary(); least < 0 || most >= vocabulary)
    fail<IndexError>("the token {} is not among the model's {}", least < 0 ? least : most, vocabulary);
}

std::int64_t Session::keep_shared_start(std::span<const TokenId> ids, std::size_t most) {
  const auto shared = std::ranges::mismatch(held_, ids.first(most)).in1;
  if (shared != held_.end()) {
    held_.erase(shared, held_.end());
    cut_cache();
  }
  return std::ssize(held_);
}

void Session::cut_cache() {
  for (const State& each : cache_)
    session_.set_state(each.input, slice(session_.state(each.input), 2, 0, held_.size()));
}

/// Gives the logits after the last token or, in rows that include those of the padding, after each.
const Tensor& Session::feed(std::span<const TokenId> ids, bool wants_all) {
  const std::int64_t count = std::ssize(ids);
  const std::int64_t padded = padded_length(count);
  const std::span<std::int64_t> tokens = integers_of(inputs_[0], {1, padded});
  std::fill(std::ranges::copy(ids, tokens.begin()).out, tokens.end(), ids.back());
  const std::span<std::int64_t> rows = integers_of(inputs_[1], {wants_all ? padded : 1});
  std::iota(rows.begin(), rows.end(), wants_all ? 0 : count - 1);
  // The sampler reads them on the host, while all rows are scored where they are computed.
  const Device device = wants_all ? model_.options().device : Device();
  if (!logits_.defined() || logits_.dim(0) != rows.size() || logits_.device() != device)
    logits_ = Tensor::empty({rows.size(), model_.decoder().vocabulary()}, DType::float32, device);
  held_.reserve(context_);
  session_.run(inputs_, {&logits_, 1});
  held_.insert(held_.end(), ids.begin(), ids.end());
  if (padded != count) cut_cache();
  return logits_;
}

std::span<const float> Session::next_logits(std::span<const TokenId> ids) {
  require_fit(ids);
  keep_shared_start(ids, ids.size() - 1);
  const std::size_t chunk = chunk_length(std::ssize(ids) - std::ssize(held_));
  while (held_.size() < ids.size())
    feed(ids.subspan(held_.size(), std::min(ids.size() - held_.size(), chunk)), false);
  return {static_cast<const float*>(logits_.data()), static_cast<std::size_t>(logits_.count())};
}

std::vector<float> Session::log_probabilities(std::span<const TokenId> ids) {
  require_fit(ids);
  keep_shared_start(ids, 0);
  const EagerScope eager(execution_options(model_.options()));
  std::vector<float> all;
  while (all.size() + 1 < ids.size()) {
    const std::size_t count = std::min<std::size_t>(ids.size() - 1 - all.size(), chunk_tokens / 2);
    const Tensor logits = slice(feed(ids.subspan(all.size(), count), true), 0, 0, count);
    const Tensor next = Tensor::from(ids.subspan(all.size() + 1, count), {count, 1});
    std::ranges::copy(gather_elements(log_softmax(logits), next, 1).to_vector<float>(),
                      std::back_inserter(all));
  }
  return all;
}

void Session::warm_up(std::int64_t prompt_length) {
  const std::int64_t length = std::clamp<std::int64_t>(prompt_length, 1, context_);
  for (const std::int64_t count : {chunk_length(length), (length - 1) % chunk_length(length) + 1})
    graph_.plan({zeros({1, padded_length(count)}, DType::int64), zeros({1}, DType::int64)});
  next_logits(TokenIds{0});
  keep_shared_start({}, 0);
}

Generation Session::generate(std::span<const TokenId> prompt, const GenerationOptions& options) {
  using Clock = std::chrono::steady_clock;
  if (options.max_tokens < 0) fail("max_tokens must not be negative, got {}", options.max_tokens);
  require_fit(prompt);
  Sampler sample(options.sampling);
  Generation result;
  TextStream stream(model_.tokenizer(), !options.starts_text, options.stop_texts, result.text);
  const std::int64_t most = std::min(options.max_tokens, context_ - std::ssize(prompt) + 1);
  result.ids.reserve(most);
  result.text.reserve(16 * most);

  Clock::time_point start = Clock::now();
  const auto seconds = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  result.reused_tokens = keep_shared_start(prompt, prompt.size() - 1);
  const std::span<const float> logits = next_logits(prompt);  // each step fills the same memory
  for (std::optional<Stop> stop; !stop && most > 0;) {
    if (!result.ids.empty()) feed({&result.ids.back(), 1}, false);
    const TokenId id = result.ids.emplace_back(sample(logits));
    if (result.ids.size() == 1) {
      result.prompt_seconds = seconds();
      start = Clock::now();
    }
    if (!options.ignore_eos && std::ranges::count(model_.stop_tokens(), id) > 0) {
      stop = Stop::eos;
    } else if (stream.push(id)) {
      stop = Stop::stop_text;
    } else if (std::ssize(result.ids) == most) {
      stop = most == options.max_tokens ? Stop::max_tokens : Stop::context_full;
    }
    const std::string_view piece = stream.release(stop.has_value());
    if (options.on_text && !options.on_text(piece) && !stop) stop = Stop::callback;
    result.stop = stop.value_or(result.stop);
  }
  (most > 0 ? result.seconds : result.prompt_seconds) = seconds();
  return result;
}

Generation Session::generate(std::string_view prompt, const GenerationOptions& options) {
  return generate(model_.tokenizer().encode(prompt), options);
}

Generation Session::chat(const std::vector<Message>& messages, GenerationOptions options) {
  if (!messages.empty() && messages.back().role == "assistant")
    fail("the last message must not be the assistant's own");
  options.starts_text = true;
  return generate(model_.chat_format().encode(model_.tokenizer(), messages).ids, options);
}

double perplexity(const LanguageModel& model, std::span<const TokenId> ids,
                  const std::function<void(std::size_t)>& progress) {
  const auto window = static_cast<std::size_t>(model.options().context);
  if (std::min(ids.size(), window) < 2)
    fail("a perplexity needs a text and a context of at least 2 tokens, got {} and {}", ids.size(), window);
  Session session(model);
  double total = 0;
  double count = 0;
  for (std::size_t first = 0; first < ids.size(); first += window) {
    const std::vector<float> each =
        session.log_probabilities(ids.subspan(first, std::min(window, ids.size() - first)));
    total = std::accumulate(each.begin(), each.end(), total);
    count += static_cast<double>(each.size());
    if (progress) progress(std::min(first + window, ids.size()));
  }
  if (std::isnan(total))
    fail<RuntimeError>(
        "the model's logits are NaN; its weights may be damaged, or it may need a float32 cache");
  return std::exp(-total / count);
}

}  // namespace engine::text
