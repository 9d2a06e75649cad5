#include <engine/core/file_access.hpp>

#include "dist/jobs.hpp"
#include "text/models.hpp"

namespace {

const std::string some_chats =
    R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ahoy"}]}
{"messages": [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "A sailor"}]}
{"text": "Ahoy, a sail"}
)";

void fill_adapters(const Parameters& adapters) {
  Generator random(3);
  for (const Parameter& each : adapters) assign(each, random.normal(each.shape(), 0, 0.1));
}

Tensor last_logits(const text::LanguageModel& model) {
  text::Session session(model);
  return Tensor::from(session.next_logits(some_tokens(9)), {tiny_vocabulary});
}

std::vector<std::string> finetuning(const TinyModel& tiny, const std::string& save, const char* epochs,
                                    std::vector<std::string> more = {}) {
  more.insert(more.begin(),
              {"finetune", tiny.path, "--data", tiny.folder.write("chats.jsonl", some_chats), "--lora-rank",
               "4", "--lr", "0.02", "--batch-size", "2", "--epochs", epochs, "--save", tiny.folder / save});
  return more;
}

Tensors adapter_in(const std::string& folder) {
  Tensors all;
  for (const auto& [name, tensor] : load_tensors(folder + "/adapter_model.safetensors"))
    all.push_back(tensor);
  return all;
}

}  // namespace

TEST_CASE("examples have labels on the replies only, however the file was saved") {
  const TinyModel tiny(Json{{"max_position_embeddings", 40}});
  const text::LanguageModel model(tiny.path);
  const auto read = [&](const std::string& content) {
    return text::load_examples(model, tiny.folder.write("x.jsonl", content));
  };
  const train::Dataset examples = read(some_chats);
  const auto labelled = [&](std::int64_t row) {
    text::TokenIds labels = examples.epoch()[row][1].to_vector<text::TokenId>();
    std::erase(labels, text::no_label);
    return labels;
  };
  CHECK(labelled(0) == text::TokenIds{'A', 'h', 'o', 'y', im_end});
  CHECK(labelled(2) == model.tokenizer().encode("hoy, a sail<|im_end|>"));
  std::string untidy = "\xef\xbb\xbf\r\n";
  for (const char c : some_chats) untidy += c == '\n' ? " \r\n\r\n" : std::string(1, c);
  untidy.replace(untidy.find("assistant"), 9, "Assistant ");
  CHECK_SAME(read(untidy).batch(3).epoch()[0], examples.batch(3).epoch()[0]);

  CHECK_FAILS(FileError, "line 4: this is not JSON", read(some_chats + "{"));
  CHECK_FAILS(FileError, "line 1: it must have either", read(R"({"prompt": "a"})"));
  CHECK_FAILS(FileError, "no message of the assistant",
              read(R"({"messages": [{"role": "user", "content": "a"}]})"));
  CHECK_FAILS(FileError, "41 tokens", read(Json{{"text", std::string(40, 'a')}}.dump()));
  CHECK_FAILS(FileError, "one object on each line", read(R"([{"text": "Ahoy"}])"));
  CHECK_FAILS(FileError, "no example", read(""));
}

TEST_CASE("the loss and its gradient are those of the cross-entropy over all logits") {
  for (const Json& settings :
       {Json{{"tie_word_embeddings", true}},
        Json{{"model_type", "qwen3_moe"}, {"num_experts", 3}, {"num_experts_per_tok", 2}}}) {
    const TinyModel tiny(settings);
    const text::LanguageModel model(tiny.path);
    const Parameters adapters = model.add_lora({.rank = 2, .targets = {"q_proj", "up_proj"}});
    fill_adapters(adapters);
    const Tensor ids = Tensor::from(some_tokens(210), {3, 70});
    const Tensor labels = where(ids % 4 == 0, text::no_label, Tensor::from(some_tokens(210, 2), {3, 70}));
    const GradOptions options{.positions = {}, .weights = adapters};
    const auto plain = [&](const Tensor& x, const Tensor& y) {
      return nn::CrossEntropyLoss({.axis = -1})(model.decoder()(x), y);
    };
    const auto [value, gradients] =
        value_and_grad(plain, options)(ids, labels).as<std::pair<Tensor, Tensors>>();
    text::NextTokenLoss loss(model);
    for (const bool recomputes : {false, true}) {
      if (recomputes) model.decoder().recompute_layers();
      const Tensors results =
          compile(trace(value_and_grad(loss, options), ports_for({ids, labels}))).run({ids, labels});
      CHECK_CLOSE(results[0], value, 1e-5);
      CHECK_CLOSE(Tensors(results.begin() + 1, results.end()), gradients, 1e-4);
    }
    CHECK_SAME(loss(ids, full_like(labels, text::no_label)), number(0));
  }
}

TEST_CASE("an adapter in PEFT's layout is the same change on a folder and on a GGUF file") {
  TinyModel tiny;
  const text::LanguageModel model(tiny.path);
  const Tensor plain = last_logits(model);
  text::quantize_language_model(tiny.path, tiny.folder / "x.gguf", {QuantizeTo::float16});
  fill_adapters(model.add_lora({.rank = 2, .alpha = 6, .targets = {"q_proj", "0.mlp.up_proj"}}));
  model.save_adapter(tiny.folder / "adapter");
  const Json config = Json::parse(load_text(tiny.folder / "adapter/adapter_config.json"));
  CHECK(config["target_modules"] == Json{"q_proj", "model.layers.0.mlp.up_proj"});
  CHECK(config["lora_alpha"] == 6);

  const NamedTensors saved = load_tensors(tiny.folder / "adapter/adapter_model.safetensors");
  for (const char* path :
       {"model.layers.0.self_attn.q_proj", "model.layers.1.self_attn.q_proj", "model.layers.0.mlp.up_proj"}) {
    const auto matrix = [&](char which) {
      return saved.at(fmt::format("base_model.model.{}.lora_{}.weight", path, which));
    };
    Tensor& weight = tiny.weights[std::string(path) + ".weight"];
    weight = weight + 3 * matmul(matrix('B'), matrix('A'));
  }
  const Tensor expected = select(tiny.logits(some_tokens(9)), 0, -1);
  CHECK_NE(difference(plain, expected, 0.02), "");
  CHECK_CLOSE(last_logits(model), expected, 1e-5);
  nn::merge_lora(model.decoder());
  CHECK_CLOSE(last_logits(model), expected, 1e-5);

  const text::LanguageModel small(tiny.folder / "x.gguf", {.cache = DType::float32});
  small.load_adapter(tiny.folder / "adapter");
  CHECK_CLOSE(last_logits(small), expected, 1e-5);
  small.save_adapter(tiny.folder / "again");
  CHECK_SAME(adapter_in(tiny.folder / "again"), adapter_in(tiny.folder / "adapter"));

  CHECK_FAILS(
      FileError, "another model",
      text::LanguageModel(TinyModel(Json{{"hidden_size", 64}}).path).load_adapter(tiny.folder / "adapter"));
  tiny.folder.write("adapter/adapter_config.json", R"({"peft_type": "LORA", "use_dora": true})");
  CHECK_FAILS(UnsupportedError, "'use_dora'", small.load_adapter(tiny.folder / "adapter"));
}

TEST_CASE("enginectl tokenizes, generates and measures perplexity") {
  const TinyModel tiny;
  const std::string file = tiny.folder.write("text.txt", "\xef\xbb\xbfHi é<|im_end|>");
  CHECK(enginectl({"tokenize", tiny.path, "--text-file", file}).out == "[72, 105, 32, 195, 169, 257]\n");
  CHECK(enginectl(
            {"tokenize", tiny.path + "/tokenizer.json", "--text-file", tiny.folder.write("empty.txt", "")})
            .out == "[]\n");
  CHECK(contains(
      enginectl({"tokenize", tiny.path, "--text-file", tiny.folder.write("latin.txt", "caf\xe9")}).err,
      "latin.txt: the text is not UTF-8"));

  const Json result = Json::parse(
      enginectl({"generate", tiny.path, "--prompt-file", file, "--max-tokens", "5", "--ignore-eos", "--json"})
          .out);
  text::TokenIds ids = result["prompt_ids"];
  for (const text::TokenId id : result["ids"]) {
    CHECK(id == argmax(select(tiny.logits(ids), 0, -1)).item<text::TokenId>());
    ids.push_back(id);
  }
  CHECK(ids.size() == 11);
  CHECK(result["tokens_per_s"] > 0);
  CHECK(enginectl({"generate", tiny.path, "--prompt-file", file, "--max-tokens", "5", "--ignore-eos"}).out ==
        result["text"].get<std::string>() + '\n');
  const auto drawn = [&](const char* seed) {
    return enginectl({"generate", tiny.path, "--chat", "--system", "S", "--prompt", "U", "--temperature", "1",
                      "--top-k", "99", "--seed", seed})
        .out;
  };
  CHECK(drawn("1") == drawn("1"));
  CHECK(drawn("1") != drawn("2"));
  CHECK(contains(enginectl({"generate", tiny.path, "--prompt", "abc", "--context", "5", "--ignore-eos"}).err,
                 "context of 5 is full"));
  CHECK(contains(enginectl({"generate", tiny.path, "--prompt", std::string(701, 'a')}).err,
                 "701 tokens, and the context holds 700"));
  CHECK(enginectl({"generate", tiny.path}).status == 2);

  const Json scored =
      Json::parse(enginectl({"perplexity", tiny.path, "--text-file", file, "--context", "4", "--json"}).out);
  CHECK(scored["tokens"] == 4);
  const text::LanguageModel model(tiny.path, {.context = 4});
  CHECK(scored["perplexity"].get<double>() ==
        doctest::Approx(text::perplexity(model, std::span(ids).first(6))));
}

TEST_CASE("enginectl fine-tunes a 4-bit model until it gives the replies") {
  TinyModel tiny(Json{{"hidden_size", 64}});
  const std::string small = tiny.folder / "small.gguf";
  CHECK(contains(enginectl({"quantize", tiny.path, small, "--to", "int4"}).out, "16 weights converted"));
  CHECK(enginectl({"quantize", small, small, "--to", "int8"}).status == 2);
  tiny.path = small;
  const Finished run =
      enginectl(finetuning(tiny, "adapter", "60", {"--validation", tiny.folder / "chats.jsonl"}));
  INFO(run.out, run.err);
  CHECK(contains(run.out, "validation loss"));
  CHECK(enginectl({"generate", small, "--chat", "--prompt", "Who?", "--adapter", tiny.folder / "adapter"})
            .out == "A sailor\n");
}

TEST_CASE("a fine-tuning goes on from its checkpoint as if it had never stopped") {
  const TinyModel tiny;
  const std::string checkpoint = tiny.folder / "checkpoint.safetensors";
  CHECK(enginectl(finetuning(tiny, "whole", "3")).status == 0);
  CHECK(enginectl(finetuning(tiny, "resumed", "1", {"--checkpoint", checkpoint})).status == 0);
  CHECK(enginectl(finetuning(tiny, "resumed", "3", {"--resume", checkpoint})).status == 0);
  CHECK_SAME(adapter_in(tiny.folder / "resumed"), adapter_in(tiny.folder / "whole"));
  CHECK(enginectl(finetuning(tiny, "undecayed", "3", {"--weight-decay", "0"})).status == 0);
  CHECK_NE(difference(adapter_in(tiny.folder / "undecayed"), adapter_in(tiny.folder / "whole")), "");
  CHECK(contains(enginectl(finetuning(tiny, "chats.jsonl", "1")).err, "cannot write"));
  CHECK(enginectl(finetuning(tiny, "adapter", "1", {"--log", tiny.path + "/config.json"})).status == 2);
}

TEST_CASE("ranks fine-tune as one process does" * doctest::skip(lacks_mpi)) {
  const TinyModel tiny;
  CHECK(enginectl(finetuning(tiny, "alone", "1")).status == 0);
  std::vector<std::string> command = finetuning(tiny, "together", "1");
  command.insert(command.begin(), enginectl_program);
  const Finished job = run_job(2, command);
  INFO(job.out, job.err);
  REQUIRE(job.status == 0);
  CHECK_CLOSE(adapter_in(tiny.folder / "together"), adapter_in(tiny.folder / "alone"), 1e-3);
}

TEST_CASE("finetune and generate give the CPU's results on an emulated GPU" * doctest::skip(HAS_CUDA == 0)) {
  const TinyModel tiny;
  const std::string program = BUILD_FOLDER "/tests/cuda/emulated_enginectl";
  const auto on = [&](const std::string& device, std::vector<std::string> command) {
    command.insert(command.begin(), {"env", "ENGINE_KERNEL_CACHE=", program});
    command.insert(command.end(), {"--device", device});
    const Finished run = run_program(command);
    REQUIRE_MESSAGE(run.status == 0, run.err);
    return run.out;
  };
  std::vector<std::string> texts;
  for (const std::string device : {"cpu", "cuda"}) {
    on(device, finetuning(tiny, device, "1"));
    texts.push_back(on(device, {"generate", tiny.path, "--adapter", tiny.folder / "cpu", "--prompt", "Ahoy",
                                "--max-tokens", "6"}));
  }
  // AdamW's first steps divide by the gradient's size, which magnifies the rounding of a small one.
  CHECK_CLOSE(adapter_in(tiny.folder / "cuda"), adapter_in(tiny.folder / "cpu"), 1e-3);
  CHECK_EQ(texts[0], texts[1]);
}
