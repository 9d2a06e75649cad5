#include "language.hpp"

#include <fmt/format.h>

#include <engine/core/file_access.hpp>
#include <nlohmann/json.hpp>

#include "inputs.hpp"
#include "overwrites.hpp"
#include "platform/program.hpp"
#include "progress.hpp"

namespace enginectl {

using namespace engine;

namespace {

/// An error in the text names its file.
text::TokenIds encode_file(const std::filesystem::path& path,
                           const std::function<text::TokenIds(const std::string&)>& encode) {
  const std::string content = load_text(path);
  try {
    return encode(content);
  } catch (ValueError& error) {
    error.add_context(utf8_of(path));
    throw;
  }
}

text::TokenIds encode_prompt(const text::LanguageModel& model, const GenerateArguments& arguments,
                             const std::string& prompt) {
  if (!arguments.chat) return model.tokenizer().encode(prompt);
  std::vector<text::Message> messages{{"user", prompt}};
  if (arguments.system) messages.insert(messages.begin(), {"system", *arguments.system});
  return model.chat_format().encode(model.tokenizer(), messages).ids;
}

/// A model's text must not steer the terminal.
bool stream_text(std::string_view text) {
  static const bool is_terminal = program::is_terminal(stdout);
  for (const char c : text)
    std::fputc(is_terminal && (c & 0xe0) == 0 && c != '\n' && c != '\t' ? '?' : c, stdout);
  return std::fflush(stdout) == 0;
}

double per_second(std::int64_t count, double seconds) {
  return count > 0 && seconds > 0 ? static_cast<double>(count) / seconds : 0;
}

}  // namespace

text::LanguageModel open_language_model(const LanguageArguments& arguments) {
  text::ModelOptions options{.context = arguments.context, .device = arguments.compile.device};
  if (!arguments.cache.empty()) options.cache = parse_dtype(arguments.cache);
  text::LanguageModel model(arguments.model, execution_options(arguments.compile, options));
  if (!arguments.adapter.empty()) model.load_adapter(arguments.adapter);
  return model;
}

int tokenize(const LanguageArguments& arguments) {
  const text::Tokenizer tokenizer(arguments.model);
  fmt::print("[{}]\n",
             fmt::join(encode_file(arguments.text_file,
                                   [&](const std::string& content) { return tokenizer.encode(content); }),
                       ", "));
  return 0;
}

int generate(const LanguageArguments& source, GenerateArguments arguments) {
  const text::LanguageModel model = open_language_model(source);
  const auto encode = [&](const std::string& content) { return encode_prompt(model, arguments, content); };
  const text::TokenIds prompt =
      source.text_file.empty() ? encode(arguments.prompt) : encode_file(source.text_file, encode);
  if (source.context == 0)
    model.set_context(std::clamp<std::int64_t>(std::ssize(prompt) + arguments.options.max_tokens, 1,
                                               model.decoder().config().context));
  text::Session session(model);
  if (source.json) session.warm_up(std::ssize(prompt));
  if (!source.json) arguments.options.on_text = stream_text;
  arguments.options.starts_text = arguments.chat;
  const text::Generation result = session.generate(prompt, arguments.options);

  if (source.json) {
    constexpr std::array stops{"eos", "stop_text", "max_tokens", "context_full"};
    const nlohmann::ordered_json figures{
        {"prompt_ids", prompt},
        {"ids", result.ids},
        {"text", result.text},
        {"stop", stops.at(static_cast<std::size_t>(result.stop))},
        {"prompt_tokens_per_s", per_second(std::ssize(prompt), result.prompt_seconds)},
        {"tokens_per_s", per_second(std::ssize(result.ids) - 1, result.seconds)}};
    fmt::print("{}", figures.dump());
  }
  stream_text("\n");
  if (result.stop == text::Stop::context_full)
    fmt::print(stderr, "stopped after {} tokens: the context of {} is full\n", result.ids.size(),
               model.options().context);
  return 0;
}

int perplexity(const LanguageArguments& arguments) {
  const text::LanguageModel model = open_language_model(arguments);
  const text::TokenIds ids = encode_file(
      arguments.text_file, [&](const std::string& content) { return model.tokenizer().encode(content); });
  ProgressBar bar;
  const double value = text::perplexity(model, ids, [&](std::size_t done) {
    if (done < ids.size()) bar.count("tokens", done, ids.size());
  });
  bar.clear();
  const std::int64_t scored = std::ssize(ids) - (std::ssize(ids) + arguments.context - 1) / arguments.context;
  fmt::print("{}\n", arguments.json ? nlohmann::json{{"perplexity", value}, {"tokens", scored}}.dump()
                                    : fmt::format("perplexity {:.6g} over {} tokens", value, scored));
  return 0;
}

int quantize_language_model(const ModelArguments& from, const QuantizeArguments& arguments) {
  if (!arguments.data.empty() || !arguments.skip.empty() || arguments.options.dynamic ||
      !from.inputs.empty() || !from.sizes.empty() || from.obf_random_seed ||
      arguments.options.block_size != QuantizeOptions().block_size)
    throw UsageError("a language model takes only --to, --adapter and --threads");
  if (!has_extension(arguments.output, ".gguf"))
    throw UsageError("for a language model, OUT must name a .gguf file");
  claim_output("OUT", arguments.output);
  const EagerScope eager(execution_options(from.compile));
  ProgressBar bar;
  const text::QuantizeReport report = text::quantize_language_model(
      from.model, arguments.output,
      {arguments.options.to, arguments.adapter,
       [&](std::size_t done, std::size_t total) { bar.count("weights", done, total); }});
  bar.clear();
  fmt::print("{} weights converted\nweights: {:.4g} MB -> {:.4g} MB\n", report.errors.size(),
             static_cast<double>(report.bytes_before) / 1e6, static_cast<double>(report.bytes_after) / 1e6);
  print_errors("the weights with the largest relative L2 error:",
               std::span(report.errors).first(std::min<std::size_t>(report.errors.size(), 8)));
  return 0;
}

}  // namespace enginectl
