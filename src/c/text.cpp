// This file is a part of engine-text.
#include "engine/text/text.h"

#include "c/arguments.hpp"
#include "engine/text/text.hpp"
#include "engine/train/step.hpp"

using namespace engine;
using namespace engine::detail::c_api;

struct engine_tokenizer {
  text::Tokenizer tokenizer;
  text::TokenIds ids{};
  std::string text{};
};

struct engine_language_model {
  text::LanguageModel model;
};

struct engine_generator {
  text::Session session;
  text::Generation last{};
};

struct engine_tuner {
  train::TrainOneStepCell step;
};

namespace {

text::GenerationOptions generation_options(const engine_generation_options* given_options) {
  const auto wanted = given_options != nullptr ? *given_options : engine_generation_options{};
  text::GenerationOptions options{.sampling = {.temperature = wanted.temperature, .top_k = wanted.top_k}};
  if (wanted.max_tokens != 0) options.max_tokens = wanted.max_tokens;
  if (wanted.top_p != 0) options.sampling.top_p = wanted.top_p;
  if (wanted.seed != 0) options.sampling.seed = wanted.seed;
  if (wanted.on_text != nullptr) {
    options.on_text = [wanted](std::string_view piece) {
      return piece.empty() || wanted.on_text(piece.data(), piece.size(), wanted.user_data) != 0;
    };
  }
  return options;
}

std::int32_t code_of(text::Stop stop) {
  switch (stop) {
    case text::Stop::max_tokens: return ENGINE_STOP_MAX_TOKENS;
    case text::Stop::context_full: return ENGINE_STOP_CONTEXT_FULL;
    case text::Stop::callback: return ENGINE_STOP_CALLBACK;
    default: return ENGINE_STOP_END;
  }
}

template <class Generate>
engine_status generated(engine_generator* generator, engine_generation* result, const Generate& generate) {
  return guarded([&] {
    given(result, "result");
    text::Generation& last = given(generator, "generator")->last;
    last = generate(generator->session);
    *result = {last.text.c_str(), last.text.size(), last.ids.data(), last.ids.size(), code_of(last.stop)};
  });
}

}  // namespace

engine_status engine_tokenizer_load(const char* path, engine_tokenizer** tokenizer) {
  return guarded([&] {
    given(tokenizer, "tokenizer");
    *tokenizer = new engine_tokenizer{text::Tokenizer(given_path(path))};
  });
}

void engine_tokenizer_free(engine_tokenizer* tokenizer) { delete tokenizer; }

engine_status engine_tokenizer_encode(engine_tokenizer* tokenizer, const char* text, std::size_t length,
                                      int flags, const std::int64_t** ids, std::size_t* count) {
  return guarded([&] {
    given(tokenizer, "tokenizer");
    given(ids, "ids");
    given(count, "count");
    if ((flags & ~(ENGINE_WITHOUT_SPECIAL_TOKENS | ENGINE_PLAIN_TEXT)) != 0)
      detail::fail("the flags {} have an unknown bit", flags);
    tokenizer->ids = tokenizer->tokenizer.encode(
        {array(text, length, "text").data(), length},
        {.add_special_tokens = (flags & ENGINE_WITHOUT_SPECIAL_TOKENS) == 0,
         .markup = (flags & ENGINE_PLAIN_TEXT) != 0 ? text::Markup::none : text::Markup::all});
    *ids = tokenizer->ids.data();
    *count = tokenizer->ids.size();
  });
}

engine_status engine_tokenizer_decode(engine_tokenizer* tokenizer, const std::int64_t* ids, std::size_t count,
                                      const char** text, std::size_t* length) {
  return guarded([&] {
    given(tokenizer, "tokenizer");
    given(text, "text");
    tokenizer->text = tokenizer->tokenizer.decode(array(ids, count, "ids"));
    *text = tokenizer->text.c_str();
    if (length != nullptr) *length = tokenizer->text.size();
  });
}

engine_status engine_language_model_load(const char* path, int threads, std::int64_t context,
                                         engine_language_model** model) {
  return guarded([&] {
    given(model, "model");
    *model = new engine_language_model{
        text::LanguageModel(given_path(path), {.threads = threads, .context = context})};
  });
}

void engine_language_model_free(engine_language_model* model) { delete model; }

engine_status engine_language_model_load_adapter(engine_language_model* model, const char* path) {
  return guarded([&] { given(model, "model")->model.load_adapter(given_path(path)); });
}

engine_status engine_language_model_save_adapter(const engine_language_model* model, const char* path) {
  return guarded([&] { given(model, "model")->model.save_adapter(given_path(path)); });
}

engine_status engine_generator_create(const engine_language_model* model, engine_generator** generator) {
  return guarded([&] {
    given(generator, "generator");
    *generator = new engine_generator{text::Session(given(model, "model")->model)};
  });
}

void engine_generator_free(engine_generator* generator) { delete generator; }

engine_status engine_generator_generate(engine_generator* generator, const std::int64_t* ids,
                                        std::size_t count, const engine_generation_options* options,
                                        engine_generation* result) {
  return generated(generator, result, [&](text::Session& session) {
    return session.generate(array(ids, count, "ids"), generation_options(options));
  });
}

engine_status engine_generator_chat(engine_generator* generator, const engine_message* messages,
                                    std::size_t count, const engine_generation_options* options,
                                    engine_generation* result) {
  return generated(generator, result, [&](text::Session& session) {
    std::vector<text::Message> conversation;
    for (const auto& [role, content] : array(messages, count, "messages"))
      conversation.push_back({given(role, "role"), given(content, "content")});
    return session.chat(conversation, generation_options(options));
  });
}

engine_status engine_tuner_create(engine_language_model* model, std::int64_t rank, double learning_rate,
                                  engine_tuner** tuner) {
  return guarded([&] {
    given(tuner, "tuner");
    const text::LanguageModel& tuned = given(model, "model")->model;
    // The optimizer would say so too, but only once the model has its adapter.
    if (!(learning_rate >= 0)) detail::fail("the learning rate cannot be {}", learning_rate);
    const Parameters adapters = tuned.add_lora({.rank = rank});
    *tuner = new engine_tuner{{text::NextTokenLoss(tuned), optim::AdamW(adapters, learning_rate)}};
    (*tuner)->step.set_jit_config({.threads = tuned.options().threads});
    (*tuner)->step.set_train();
  });
}

void engine_tuner_free(engine_tuner* tuner) { delete tuner; }

engine_status engine_tuner_step(engine_tuner* tuner, const engine_tensor* ids, const engine_tensor* labels,
                                double* loss) {
  return guarded([&] {
    const Tensor before =
        given(tuner, "tuner")->step.invoke({wrapped(*given(ids, "ids")), wrapped(*given(labels, "labels"))});
    if (loss != nullptr) *loss = before.item<double>();
  });
}
