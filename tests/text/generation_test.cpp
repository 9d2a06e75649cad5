#include <thread>

#include "text/models.hpp"

namespace {

const Json with_experts{{"model_type", "qwen3_moe"}, {"num_experts", 4}, {"num_experts_per_tok", 2}};

Tensor as_tensor(std::span<const float> logits) { return Tensor::from(logits, {logits.size()}); }

/// It says "é" and "x" by turns, whatever the prompt: each token's embedding is the head's row of the next.
void make_it_recite(TinyModel& tiny) {
  for (auto& [name, weight] : tiny.weights) weight = full_like(weight, contains(name, "norm") ? 1 : 0);
  const Tensor ids = arange(tiny_vocabulary);
  tiny.weights["model.embed_tokens.weight"] = one_hot(where(ids == 0xc3, 1, where(ids == 0xa9, 2, 0)), 32);
  tiny.weights["lm_head.weight"] =
      one_hot(where(ids == 0xc3, 0, where(ids == 0xa9, 1, where(ids == 'x', 2, 3))), 32);
  tiny.save();
}

}  // namespace

TEST_CASE("each family gives the logits of its formulas, at once, in chunks and token by token") {
  Json normalized = with_experts;
  normalized["norm_topk_prob"] = true;
  for (const Json& settings :
       {Json{{"tie_word_embeddings", true}}, Json{{"model_type", "mistral"}, {"sliding_window", 9}},
        Json{{"model_type", "qwen2"}}, Json{{"model_type", "qwen3"}}, with_experts, normalized}) {
    INFO(settings.dump());
    const TinyModel tiny(settings);
    const text::TokenIds ids = some_tokens(settings.contains("sliding_window") ? 300 : 40);
    const Tensor expected = tiny.logits(ids);
    const text::LanguageModel model(tiny.path);
    CHECK_CLOSE(squeeze(model.decoder()(Tensor::from(ids, {1, ids.size()}))), expected, 2e-5);
    text::Session session(model);
    for (const std::size_t length :
         {ids.size() - 3, ids.size() - 2, ids.size(), std::size_t{17}, std::size_t{1}})
      CHECK_CLOSE(as_tensor(session.next_logits(std::span(ids).first(length))),
                  select(expected, 0, length - 1), 2e-5);
    text::Session halves(text::LanguageModel(tiny.path, {.cache = DType::float16}));
    CHECK_CLOSE(as_tensor(halves.next_logits(ids)), select(tiny.logits(ids, DType::float16), 0, -1), 1e-3);
  }
}

TEST_CASE("perplexity scores every token but the first of each window") {
  const TinyModel tiny;
  const text::TokenIds ids = some_tokens(333);
  double total = 0;
  for (const auto& [first, end] : {std::pair(0, 150), {150, 300}, {300, 333}}) {
    const text::TokenIds window(ids.begin() + first, ids.begin() + end);
    const Tensor next = slice(Tensor::from(window, {window.size(), 1}), 0, 1);
    total -= sum(gather_elements(log_softmax(slice(tiny.logits(window), 0, 0, -1)), next, 1)).item<double>();
  }
  CHECK(text::perplexity(text::LanguageModel(tiny.path, {.context = 150}), ids) ==
        doctest::Approx(std::exp(total / 330)).epsilon(1e-5));
}

TEST_CASE("a model keeps its logits in a GGUF file") {
  for (const Json& settings :
       {Json{{"tie_word_embeddings", true}, {"hidden_size", 128}, {"intermediate_size", 256}},
        Json{{"model_type", "qwen2"}}, with_experts}) {
    INFO(settings.dump());
    const TinyModel tiny(settings);
    const text::TokenIds ids = some_tokens(12);
    const Tensor expected = select(tiny.logits(ids), 0, -1);
    for (const auto& [to, tolerance] :
         {std::pair(QuantizeTo::float16, 2e-5), {QuantizeTo::int8, 0.06}, {QuantizeTo::int4, 0.6}}) {
      const text::QuantizeReport report =
          text::quantize_language_model(tiny.path, tiny.folder / "x.gguf", {to});
      CHECK(report.bytes_after < report.bytes_before * 0.55);
      const text::LanguageModel model(tiny.folder / "x.gguf", {.cache = DType::float32});
      text::Session session(model);
      const Tensor logits = as_tensor(session.next_logits(ids));
      CHECK(std::sqrt((sum(square(logits - expected)) / sum(square(expected))).item<double>()) < tolerance);
      CHECK(model.stop_tokens() == text::TokenIds{im_end});
      CHECK(model.chat_format().end_of_turn() == "<|im_end|>");
    }
  }
}

TEST_CASE("a token allocates nothing") {
  for (const Json& settings : {Json::object(), with_experts}) {
    const TinyModel tiny(settings);
    text::quantize_language_model(tiny.path, tiny.folder / "x.gguf", {QuantizeTo::int4});
    for (const std::string& path : {tiny.path, tiny.folder / "x.gguf"}) {
      INFO(path, settings.dump());
      std::vector<std::size_t> counts;
      counts.reserve(200);
      const auto note = [&](std::string_view) {
        counts.push_back(allocation_count());
        return true;
      };
      text::Session(text::LanguageModel(path))
          .generate(some_tokens(20), {.max_tokens = 200,
                                      .sampling = {1, 50, 0.9, 1},
                                      .stop_texts = {"never"},
                                      .ignore_eos = true,
                                      .on_text = note});
      CHECK(counts.at(199) == counts[1]);
    }
  }
}

TEST_CASE("why a generation stops") {
  TinyModel tiny;
  make_it_recite(tiny);
  text::Session session(text::LanguageModel(tiny.path, {.context = 12}));
  std::vector<std::string> pieces;
  const auto collect = [&](std::string_view piece) { return !pieces.emplace_back(piece).ends_with('?'); };
  text::Generation result = session.generate("ab", {.max_tokens = 4, .on_text = collect});
  CHECK(result.stop == text::Stop::max_tokens);
  CHECK(pieces == std::vector<std::string>{"", "é", "x", "�"});
  CHECK(result.text == "éx�");

  pieces.clear();
  result = session.generate("ab", {.stop_texts = {"éy", "xé"}, .on_text = collect});
  CHECK(result.stop == text::Stop::stop_text);
  CHECK(pieces == std::vector<std::string>{"", "", "é", "", ""});
  CHECK(result.text == "é");

  result = session.generate("ab");
  CHECK(result.stop == text::Stop::context_full);
  CHECK(result.ids.size() == 11);
  CHECK_FAILS(ValueError, "13 tokens, and the context holds 12", session.generate("abcdefghijklm"));
  CHECK_FAILS(ValueError, "no token", session.generate(""));
  CHECK_FAILS(IndexError, "-1", session.generate(text::TokenIds{-1}));
  CHECK(session.generate("ab", {.on_text = [](std::string_view piece) { return piece != "x"; }}).stop ==
        text::Stop::callback);
  CHECK(session.generate("ab", {.max_tokens = 0}).ids.empty());

  tiny.config["eos_token_id"] = {im_end, 'x'};
  tiny.save();
  text::Session ending(text::LanguageModel(tiny.path));
  result = ending.chat({{"user", "Hello"}});
  CHECK(result.stop == text::Stop::eos);
  CHECK(result.ids == text::TokenIds{0xc3, 0xa9, 'x'});
  CHECK(result.text == "é");
  CHECK(ending.generate("a", {.max_tokens = 5, .ignore_eos = true}).text == "éxé");
}

TEST_CASE("sessions share a model, keep their prefix and survive a cancellation") {
  skip_without_threads();
  const TinyModel tiny(Json{{"hidden_size", 128}, {"intermediate_size", 1024}});
  const text::LanguageModel model(tiny.path, {.threads = 1, .context = 64});
  const text::GenerationOptions options{.max_tokens = 8, .ignore_eos = true};
  text::TokenIds prompt = some_tokens(20);
  text::Session session(model);
  const text::TokenIds first = session.generate(prompt, options).ids;
  const std::int64_t one_copy = memory_in_use();
  std::array<text::TokenIds, 3> others;
  std::vector<text::Session> sessions;
  while (sessions.size() < others.size()) sessions.emplace_back(model);
  {
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < others.size(); ++i)
      threads.emplace_back([&, i] { others[i] = sessions[i].generate(prompt, options).ids; });
  }
  for (const text::TokenIds& ids : others) CHECK(ids == first);
  CHECK(memory_in_use() - one_copy < 2 * 3 * 128 * 1024 * 4);

  prompt.insert(prompt.end(), first.begin(), first.end());
  prompt.push_back('!');
  std::stop_source source;
  {
    const CancelScope scope(source.get_token());
    CHECK_FAILS(
        CancelledError, "",
        session.generate(prompt, {.on_text = [&](std::string_view) { return source.request_stop(); }}));
  }
  const text::Generation next = session.generate(prompt, options);
  CHECK(next.reused_tokens == 28);
  CHECK(next.ids == text::Session(model).generate(prompt, options).ids);
}

TEST_CASE("the sampler draws with the probabilities that its options leave") {
  const std::vector<float> logits{std::log(0.1F), std::log(0.4F), -INFINITY, std::log(0.3F), std::log(0.2F)};
  const auto check = [&](text::Sampling options, const std::vector<double>& weights) {
    options.seed = 5;
    text::Sampler sample(options);
    std::vector<double> counts(logits.size());
    for (int i = 0; i < 20'000; ++i) ++counts.at(sample(logits));
    // Four standard deviations.
    CHECK(amax(abs(values(counts) / 20'000 - values(weights) / sum(values(weights)))).item<double>() < 0.015);
    CHECK_SAME(values(counts) == 0, values(weights) == 0);
  };
  check({}, {0, 1, 0, 0, 0});
  check({.temperature = 1}, {1, 4, 0, 3, 2});
  check({.temperature = 0.5}, {1, 16, 0, 9, 4});
  check({.temperature = 1, .top_k = 3}, {0, 4, 0, 3, 2});
  check({.temperature = 1, .top_p = 0.6}, {0, 4, 0, 3, 0});
  check({.temperature = 1, .top_k = 2, .top_p = 0.55}, {0, 1, 0, 0, 0});
  const auto draws = [&](std::optional<std::uint64_t> seed) {
    text::TokenIds ids(50);
    std::ranges::generate(ids, [&, sample = text::Sampler({.temperature = 1, .seed = seed})]() mutable {
      return sample(logits);
    });
    return ids;
  };
  CHECK(draws(1) == draws(1));
  CHECK(draws({}) != draws({}));
  CHECK_FAILS(ValueError, "top_p", text::Sampler({.top_p = 0}));
  CHECK_FAILS(RuntimeError, "not finite", text::Sampler({})(std::vector<float>{1, NAN}));
}

TEST_CASE("a model that would not compute what its files say is refused by name") {
  const auto load_with = [](const Json& settings) { return text::LanguageModel(TinyModel(settings).path); };
  CHECK_FAILS(UnsupportedError, "'gemma'", load_with({{"model_type", "gemma"}}));
  CHECK_FAILS(UnsupportedError, "'gelu'", load_with({{"hidden_act", "gelu"}}));
  CHECK_FAILS(UnsupportedError, "'attn_logit_softcapping'", load_with({{"attn_logit_softcapping", 50}}));
  CHECK_FAILS(UnsupportedError, "'sliding_window'", load_with({{"sliding_window", 50}}));
  CHECK_FAILS(UnsupportedError, "'quantization_config'", load_with({{"quantization_config", {{"bits", 4}}}}));
  CHECK_FAILS(UnsupportedError, "'longrope'", load_with({{"rope_scaling", {{"type", "longrope"}}}}));
  CHECK_FAILS(FileError, "k_proj.weight' must be [64, 32]", load_with({{"num_key_value_heads", 4}}));
  CHECK_NOTHROW(load_with(
      {{"torch_dtype", "float32"}, {"use_cache", true}, {"rope_interleaved", false}, {"pad_token_id", 0}}));

  TinyModel tiny;
  CHECK_FAILS(ValueError, "model's 700 tokens", text::LanguageModel(tiny.path, {.context = 701}));
  tiny.weights["model.layers.0.extra.weight"] = ones({1});
  tiny.save();
  CHECK_FAILS(UnsupportedError, "'model.layers.0.extra.weight'", text::LanguageModel(tiny.path));
  tiny.weights.erase("lm_head.weight");
  tiny.save();
  CHECK_FAILS(FileError, "'lm_head.weight' is missing", text::LanguageModel(tiny.path));
}

TEST_CASE("a GGUF file as llama.cpp names things, down to the smallest sizes") {
  const TemporaryFolder folder;
  GgufFile file{{{"general.architecture", "llama"},
                 {"llama.attention.layer_norm_rms_epsilon", number(0)},
                 {"tokenizer.chat_template", chat_ml},
                 {"tokenizer.ggml.model", "llama"},
                 {"tokenizer.ggml.tokens", std::vector<std::string>{"<unk>", "▁a"}},
                 {"tokenizer.ggml.scores", zeros({2})},
                 {"tokenizer.ggml.token_type", Tensor::from({2, 1})},
                 {"tokenizer.ggml.add_bos_token", Tensor::scalar(false)}},
                {}};
  for (const auto& [key, count] : {std::pair("block_count", 1U),
                                   {"embedding_length", 2U},
                                   {"attention.head_count", 1U},
                                   {"context_length", 8U}})
    file.metadata[std::string("llama.") + key] = Tensor::scalar(count);
  for (const char* name : {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"})
    file.tensors.emplace(fmt::format("blk.0.{}.weight", name), zeros({2, 2}));
  for (const char* name : {"blk.0.attn_norm.weight", "blk.0.ffn_norm.weight", "output_norm.weight"})
    file.tensors.emplace(name, ones({2}));
  file.tensors.emplace("token_embd.weight", eye(2));
  save_gguf(file, folder / "least.gguf");
  CHECK(text::Session(text::LanguageModel(folder / "least.gguf"))
            .generate(text::TokenIds{1}, {.max_tokens = 2})
            .text == " a a");
  file.metadata["llama.attention.clamp_kqv"] = number(8);
  save_gguf(file, folder / "clamped.gguf");
  CHECK_FAILS(UnsupportedError, "'attention.clamp_kqv'", text::LanguageModel(folder / "clamped.gguf"));
}
