#include <engine/core/file_access.hpp>
#include <engine/engine.hpp>
#include <engine/text/finetune.hpp>

#include "text/model_files.hpp"
#include "text/unicode.hpp"

namespace engine::text {

using namespace text::detail;

namespace {

/// So many rows of logits are in memory at once.
constexpr std::int64_t logit_rows = 128;

EncodedChat encode_example(const LanguageModel& model, const Settings& line) {
  if ((line.find("text") != nullptr) == (line.find("messages") != nullptr))
    fail<FileError>("it must have either 'text' or 'messages'");
  if (line.find("text") != nullptr) {
    TokenIds ids = model.tokenizer().encode(line.text("text"));
    // The model learns where a text ends, too.
    if (const TokenIds& stops = model.stop_tokens(); !stops.empty() && !ids.empty() && ids.back() != stops[0])
      ids.push_back(stops[0]);
    if (line.text("text").empty() || ids.size() < 2) fail<FileError>("its text is too short to learn from");
    return {ids, {{1, ids.size()}}};
  }
  std::vector<Message> messages;
  for (const Json& given : line.list("messages")) {
    const Settings message(given);
    messages.push_back({lower_case(trimmed(message.text("role"))), message.text("content")});
    if (const Json* calls = message.find("tool_calls"); calls != nullptr && !calls->empty())
      fail<UnsupportedError>("'tool_calls' are not supported");
  }
  EncodedChat chat = model.chat_format().encode(model.tokenizer(), messages);
  if (chat.replies.empty()) fail<FileError>("it has no message of the assistant to learn from");
  chat.ids.resize(chat.replies.back().second);
  return chat;
}

Tensors as_row(const LanguageModel& model, const EncodedChat& example) {
  const TokenIds& ids = example.ids;
  if (const std::int64_t most = model.decoder().config().context; std::ssize(ids) > most)
    fail<FileError>("it has {} tokens, and the model was made for {}", ids.size(), most);
  TokenIds labels(ids.size(), no_label);
  for (const auto& [first, end] : example.replies)
    std::ranges::copy(std::span(ids).subspan(first, end - first), std::span(labels).subspan(first).begin());
  const Shape shape{ids.size() - 1};
  return {Tensor::from(std::span(ids).first(ids.size() - 1), shape),
          Tensor::from(std::span<const TokenId>(labels).subspan(1), shape)};
}

/// The summed cross-entropy of rows of states, and its gradient for them. The head is frozen, so that
/// gradient can be taken while a few rows' logits are at hand, and nothing of them need be kept.
std::pair<Tensor, Tensor> loss_and_gradient(const nn::Dense& head, const Tensor& states,
                                            const Tensor& labels) {
  const Tensor count = sum(labels != no_label);
  const Tensor order = argsort(labels == no_label);  // the labelled rows first
  const Tensor last_row = sizes_as_tensor({states.dim(0) - 1});
  const auto step = [&](const Tensor& first, const Tensor& loss, const Tensor& gradient) {
    const Tensor places = first + arange(logit_rows);
    const Tensor is_real = unsqueeze(places < count, {1});
    const Tensor rows = gather(order, minimum(places, last_row));
    const Tensor targets = where(is_real, unsqueeze(gather(labels, rows), {1}), 0);
    const Tensor logs = log_softmax(head.construct(gather(states, rows)));
    const Tensor slopes =
        matmul(exp(logs), head.base_weight()) - gather(head.base_weight(), squeeze(targets, {1}));
    return Tensors{first + logit_rows, loss - sum(where(is_real, gather_elements(logs, targets, 1), 0)),
                   scatter_nd(gradient, unsqueeze(rows, {1}), where(is_real, slopes, 0), Scatter::add)};
  };
  const auto [first, loss, gradient] =
      while_loop([&](const Tensor& next, const Tensor&, const Tensor&) { return next < count; }, step,
                 zeros({}, DType::int64), zeros({}), zeros(states.shape()));
  return {loss, gradient};
}

}  // namespace

train::Dataset load_examples(const LanguageModel& model, const Path& path) {
  const std::string text = load_text(path);
  const auto rows = std::make_shared<std::vector<Tensors>>();
  about(utf8_of(path), [&] {
    require_utf8(text, "the file");
    for (std::size_t number = 1, first = 0; first < text.size(); ++number) {
      const std::size_t end = std::min(text.find_first_of("\r\n", first), text.size());
      const std::string_view line = trimmed(std::string_view(text).substr(first, end - first));
      first = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
      if (line.empty()) continue;
      if (line.starts_with('['))
        fail<FileError>("line {}: this is a list; write one object on each line", number);
      about(fmt::format("line {}", number),
            [&] { rows->push_back(as_row(model, encode_example(model, Settings(parse_json(line))))); });
    }
    if (rows->empty()) fail<FileError>("the file has no example");
  });
  return train::Dataset(std::ssize(*rows), [rows](std::int64_t row) { return (*rows)[row]; })
      .pad_rows({0, no_label}, chunk_step / 2);
}

NextTokenLoss::NextTokenLoss(const LanguageModel& model) : CellOf({.auto_prefix = false}), model_(model) {
  child("decoder", Held<Decoder>(model.decoder()));
  set_inputs({{DType::int64, {"batch", "length"}}, {DType::int64, {"batch", "length"}}});
  set_jit_config(execution_options(model.options(), nn::JitConfig()));
}

Tensor NextTokenLoss::construct(const Tensor& ids, const Tensor& labels) {
  Decoder& decoder = model_.decoder();
  if (decoder.head().lora_A.defined())
    fail<UnsupportedError>("an adapter on lm_head cannot be trained with this loss");
  const Tensor states = reshape(decoder.states(ids), {ids.dim(0) * ids.dim(1), decoder.config().width});
  const Tensor fixed = stop_gradient(states);
  const auto [loss, gradient] = loss_and_gradient(decoder.head(), fixed, flatten(labels));
  // The second term is 0, and has that gradient.
  return (loss + sum((states - fixed) * gradient)) / maximum(sum(labels != no_label), 1);
}

}  // namespace engine::text
