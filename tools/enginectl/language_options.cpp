#include "language.hpp"
#include "options.hpp"

namespace enginectl {
namespace {

struct LanguageSettings {
  LanguageArguments source;
  GenerateArguments generate;
  FinetuneArguments finetune;
};

/// Returns `--adapter`.
CLI::Option* add_language_model_options(CLI::App& command, LanguageArguments& source, bool has_cache) {
  const Options add{command};
  add.file("LM", source.model, "A Hugging Face model folder, or a .gguf file", "")->required();
  if (has_cache)
    add.choice("--cache", source.cache,
               "The KV cache's dtype (default: float16 for a .gguf, otherwise float32)",
               {"float16", "float32"});
  add_device_options(command, source.compile);
  return add.file("--adapter", source.adapter, "A LoRA adapter, as finetune or PEFT saved it", "DIR");
}

void add_generate_options(CLI::App& command, LanguageArguments& source, GenerateArguments& g) {
  const Options add{command};
  add_language_model_options(command, source, true);
  CLI::App& prompt = *command.add_option_group("Prompt")->require_option(1);
  prompt.add_option("--prompt", g.prompt, "The text to continue, or with --chat the user's message");
  Options{prompt}.file("--prompt-file", source.text_file, "The same from a file");
  CLI::Option* chat = command.add_flag("--chat", g.chat, "Answer in the model's chat format");
  command.add_option("--system", g.system, "The system's message")->needs(chat);
  add.count("--max-tokens", g.options.max_tokens, "The most tokens to generate (default: 256)", 0);
  engine::text::Sampling& sampling = g.options.sampling;
  CLI::Option* temperature =
      add.number("--temperature", sampling.temperature, "0, the default, takes the likeliest token", 0);
  add.count("--top-k", sampling.top_k, "Draw from only so many of the likeliest tokens", 0)
      ->needs(temperature);
  add.number("--top-p", sampling.top_p, "Draw from the likeliest tokens that have this probability together",
             std::numeric_limits<double>::min())
      ->check(CLI::Range(0.0, 1.0).description(""))
      ->needs(temperature);
  command.add_option("--seed", sampling.seed, "For the same draws again")->type_name("N");
  command.add_option("--stop", g.options.stop_texts, "End before this text; may be repeated")
      ->allow_extra_args(false);
  command.add_flag("--ignore-eos", g.options.ignore_eos, "Go on after the model's end of text");
  add.count("--context", source.context,
            "The most tokens in all (default: what the prompt and --max-tokens need)");
  command.add_flag("--json", source.json,
                   "Print prompt_ids, ids, text, stop, prompt_tokens_per_s and tokens_per_s as JSON");
}

void add_finetune_options(CLI::App& command, LanguageArguments& source, FinetuneArguments& f) {
  const Options add{command};
  CLI::Option* adapter =
      add_language_model_options(command, source, false)->description("Train this adapter further");
  add.file("--data", f.train.data, "A .jsonl file; each line has 'text' or 'messages'")->required();
  add.file("--save", f.train.save, "The folder for the adapter, which PEFT loads too", "DIR")->required();
  add.number("--lr", f.train.learning_rate, "AdamW's learning rate", 0)->required();
  add.count("--batch-size", f.train.batch_size, "Lines per step, over all ranks")->required();
  add.count("--epochs", f.train.epochs, "The number of the last epoch, also when resuming")->required();
  add.count("--lora-rank", f.lora.rank, "Default: 8")->excludes(adapter);
  add.number("--lora-alpha", f.lora.alpha,
             "The adapter is scaled by this over the rank (default: twice the rank)",
             std::numeric_limits<double>::min())
      ->excludes(adapter);
  add.number("--lora-dropout", f.lora.dropout, "Default: 0", 0)->excludes(adapter);
  command
      .add_option("--lora-targets", f.lora.targets,
                  "The layers, such as q_proj,v_proj (default: attention and feed-forward, but no experts)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->option_text("NAME,...")
      ->excludes(adapter);
  command.add_flag("--recompute", f.recomputes, "Take far less memory and half as much time again");
  add_run_options(command, f.train);
}

}  // namespace

void add_language_commands(const Commands& add) {
  const auto s = std::make_shared<LanguageSettings>();

  const Options tokenizing{add("tokenize", "Print a text's token ids as a JSON list",
                               "tokenizer.json --text-file story.txt", [s] { return tokenize(s->source); })};
  tokenizing.file("LM", s->source.model, "A tokenizer.json, a folder that has one, or a .gguf file", "")
      ->required();
  tokenizing.file("--text-file", s->source.text_file, "The text, in UTF-8")->required();

  add_generate_options(add("generate", "Continue a text, or answer a message, with a language model",
                           "model.gguf --chat --prompt 'Why is the sky blue?' --max-tokens 100",
                           [s] { return generate(s->source, s->generate); }),
                       s->source, s->generate);

  const Options scoring{add("perplexity", "Measure how well a language model predicts a text",
                            "model.gguf --text-file story.txt --context 512",
                            [s] { return perplexity(s->source); })};
  add_language_model_options(scoring.command, s->source, true);
  scoring.file("--text-file", s->source.text_file, "The text, in UTF-8")->required();
  scoring.count("--context", s->source.context, "The tokens in a window", 2)->required();
  scoring.command.add_flag("--json", s->source.json, "Print perplexity and tokens as JSON");

  add_finetune_options(
      add("finetune", "Train a LoRA adapter for a language model; Ctrl-C saves a checkpoint",
          "model.gguf --data chats.jsonl --lora-rank 8 --lr 1e-3 --batch-size 4 --epochs 3 --save adapter",
          [s] { return finetune(s->source, s->finetune); }),
      s->source, s->finetune);
}

}  // namespace enginectl
