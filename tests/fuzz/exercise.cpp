#include "exercise.hpp"

#include <engine/text/text.hpp>

#include "core/scope_exit.hpp"

using namespace engine;

namespace {

/// A valid model may ask for any amount of work.
constexpr std::int64_t most_bytes = 16 << 20;
constexpr double most_flops = 2e7;

Tensor made_up(const TensorType& type) {
  std::set<std::string> symbols;
  for (const Dim& dim : type.shape) dim.collect_symbols(symbols);
  Bindings sizes;
  for (const std::string& symbol : symbols) sizes[symbol] = 2;
  return ones(type.shape.has_rank() ? type.shape.substitute(sizes) : Shape{2}, type.dtype);
}

void run(const Graph& graph) {
  Tensors inputs;
  for (const Port& port : graph.inputs()) inputs.push_back(made_up(port.type));
  const CompiledGraph model = compile(graph, {.threads = 1});
  double flops = 0;
  for (const PlanStep& step : model.plan(inputs).steps) flops += step.flops;
  if (flops <= most_flops) model.run(inputs);
}

/// It does all that the file allows: a GGUF file may hold tensors, a vocabulary or a whole model.
void read_language_file(const std::filesystem::path& file) {
  if (file.extension() == ".gguf" && !load_tensors(file).empty() &&
      !load_gguf_metadata(file).contains("general.architecture"))
    return;
#if HAS_TEXT
  const text::Tokenizer tokenizer(file);
  const std::string sample = " Ab a12's  cafés!\n中<s>[SEP]<|im_end|> e\u0323\u0301 ";
  tokenizer.decode(tokenizer.encode(sample));
  tokenizer.encode_parts(std::vector<text::TextPart>{{sample}, {sample, text::Markup::none}});
  if (file.extension() != ".gguf") return;
  const text::LanguageModel model(file, {.threads = 1, .context = 8});
  text::Session(model).generate(text::TokenIds{0, 1}, {.max_tokens = 2});
  model.chat_format().encode(tokenizer,
                             std::vector<text::Message>{{"system", "S"}, {"user", "U"}, {"assistant", "A"}});
#endif
}

void read(const std::filesystem::path& file) {
  const std::string format = file.extension().string();
  if (format == ".csv") {
    load_csv(file).values.clone();
  } else if (format == ".idx") {
    load_idx(file).clone();
  } else if (format == ".jpg" || format == ".png") {
    vision::load_image(file);
  } else if (format == ".gguf" || format == ".tokenizer") {
    read_language_file(file);
  } else if (format == ".npy") {
    load_tensor(file).clone();
  } else if (is_model_file(file)) {
    run(load(file));
  } else {
    for (const auto& entry : load_tensors(file)) entry.second.clone();
  }
}

}  // namespace

bool exercise(const std::filesystem::path& file) {
  set_memory_limit(memory_in_use() + most_bytes);
  set_log_sink([](std::string_view) {});
  const detail::ScopeExit restore([] {
    set_memory_limit(std::nullopt);
    set_log_sink({});
  });
  const EagerScope one_thread({.threads = 1});
  const CancelScope deadline(std::chrono::seconds(1));
  try {
    read(file);
    return true;
  } catch (const Error&) {
    return false;
  }
}
