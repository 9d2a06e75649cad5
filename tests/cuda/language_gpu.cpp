// Language models, against their formulas and against the CPU.
#include "cuda/suites.hpp"
#include "text/models.hpp"

namespace {

const Json with_experts{{"model_type", "qwen3_moe"}, {"num_experts", 4}, {"num_experts_per_tok", 2}};

Tensor logits_after(text::Session& session, std::span<const text::TokenId> ids) {
  return Tensor::from(session.next_logits(ids), {tiny_vocabulary});
}

/// Of one token.
PlanReport step_plan(const text::LanguageModel& model) {
  text::Decoder& decoder = model.decoder();
  return compile(decoder.step_graph(*model.options().cache),
                 {.device = gpu(), .state = decoder.cache_state(64)})
      .plan({zeros({1, 1}, DType::int64), zeros({1}, DType::int64)});
}

}  // namespace

TEST_SUITE("gpu models") {
  TEST_CASE("a language model gives the logits of its formulas, in chunks and token by token") {
    const text::TokenIds ids = some_tokens(40);
    for (const Json& settings : {Json{{"model_type", "mistral"}, {"sliding_window", 9}}, with_experts}) {
      INFO(settings.dump());
      const TinyModel tiny(settings);
      const Tensor expected = tiny.logits(ids);
      const text::LanguageModel model(tiny.path, {.context = 64, .device = gpu()});
      text::Session session(model);
      for (const std::size_t length : {37, 38, 39, 40, 17, 1})
        CHECK_CLOSE(logits_after(session, std::span(ids).first(length)), select(expected, 0, length - 1),
                    2e-5);
      CHECK(text::perplexity(model, ids) ==
            doctest::Approx(text::perplexity(text::LanguageModel(tiny.path), ids)).epsilon(1e-5));
    }
  }

  TEST_CASE("so does a GGUF file, and no layer of it copies to or from the host") {
    const text::TokenIds ids = some_tokens(20);
    for (Json settings : {Json{{"tie_word_embeddings", true}}, with_experts}) {
      INFO(settings.dump());
      std::vector<std::int64_t> uploads;
      for (const int layers : {2, 3}) {
        settings["num_hidden_layers"] = layers;
        const TinyModel tiny(settings);
        const std::string file = tiny.folder / "x.gguf";
        text::quantize_language_model(tiny.path, file, {QuantizeTo::int4});
        const text::LanguageModel model(file, {.context = 64, .device = gpu()});
        const PlanReport plan = step_plan(model);
        CHECK_EQ(waits_in(plan), "");
        CHECK_EQ(count_of(plan, "unpack") + count_of(plan, "matmul"),
                 settings.contains("num_experts") ? layers : 0);
        uploads.push_back(count_of(plan, "upload") + occurrences(left_to_cpu(plan), "\n"));

        text::Session session(model);
        text::Session reference(text::LanguageModel(file, {.backend = "reference", .context = 64}));
        for (const std::size_t length : {17, 18, 19, 20})
          CHECK_CLOSE(logits_after(session, std::span(ids).first(length)),
                      logits_after(reference, std::span(ids).first(length)), 1e-3);
      }
      CHECK_EQ(uploads[0], uploads[1]);
    }
  }

  TEST_CASE("an adapter is trained on a quantised model as on the CPU") {
    const TinyModel tiny(with_experts);
    const std::string file = tiny.folder / "x.gguf";
    text::quantize_language_model(tiny.path, file, {QuantizeTo::int4});
    const text::TokenIds ids = some_tokens(24);
    const Tensor rows = Tensor::from(ids, {2, 12});
    const auto outcome = [&](const Device& device) {
      const text::LanguageModel model(
          file, {.backend = "reference", .context = 64, .cache = DType::float32, .device = device});
      seed_random(5);
      const Parameters adapters = model.add_lora({.rank = 2});
      train::TrainOneStepCell step(text::NextTokenLoss(model), optim::SGD(adapters, 0.1));
      Tensors all;
      for (int i = 0; i < 3; ++i) all.push_back(step(rows, flip(rows, 1).contiguous()));
      CHECK(Tensor(adapters[0]).device() == device);
      if (!device.is_cpu()) {
        const std::string waits = waits_in(step.compile(rows, rows).plan({rows, rows}));
        CHECK_MESSAGE(occurrences(waits, "\n") == 1, waits);  // the condition of the loss's loop
      }
      model.save_adapter(tiny.folder / "adapter");
      model.load_adapter(tiny.folder / "adapter");
      text::Session session(model);
      all.push_back(logits_after(session, ids));
      return all;
    };
    CHECK_CLOSE(outcome(gpu()), outcome("cpu"), 2e-5);
  }
}
