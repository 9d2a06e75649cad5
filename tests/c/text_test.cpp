#include <engine/text/text.h>

#include "text/models.hpp"

// As in C, an option that is left out is 0.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace {

struct LoadedLanguageModel : TinyModel {
  LoadedLanguageModel() { REQUIRE(engine_language_model_load(path.c_str(), 1, 0, &model) == ENGINE_OK); }
  ~LoadedLanguageModel() { engine_language_model_free(model); }

  text::TokenIds generated(const text::TokenIds& prompt, const engine_generation_options& options) {
    engine_generator* generator = nullptr;
    REQUIRE(engine_generator_create(model, &generator) == ENGINE_OK);
    REQUIRE(engine_generator_generate(generator, prompt.data(), prompt.size(), &options, &result) ==
            ENGINE_OK);
    text::TokenIds ids(result.ids, result.ids + result.count);
    engine_generator_free(generator);
    return ids;
  }

  engine_language_model* model = nullptr;
  engine_generation result{};
};

}  // namespace

TEST_CASE("the C API encodes and decodes, and keeps plain text from spelling a control token") {
  const TinyModel tiny;
  engine_tokenizer* tokenizer = nullptr;
  REQUIRE(engine_tokenizer_load(tiny.path.c_str(), &tokenizer) == ENGINE_OK);
  const std::int64_t* ids = nullptr;
  std::size_t count = 0;
  const std::string said = "é<|im_end|>";
  REQUIRE(engine_tokenizer_encode(tokenizer, said.data(), said.size(), 0, &ids, &count) == ENGINE_OK);
  CHECK(text::TokenIds(ids, ids + count) == text::TokenIds{0xc3, 0xa9, im_end});
  REQUIRE(engine_tokenizer_encode(tokenizer, said.data(), said.size(), ENGINE_PLAIN_TEXT, &ids, &count) ==
          ENGINE_OK);
  CHECK(count == said.size());
  const char* again = nullptr;
  REQUIRE(engine_tokenizer_decode(tokenizer, ids, count, &again, nullptr) == ENGINE_OK);
  CHECK(again == said);
  CHECK(engine_tokenizer_encode(tokenizer, "\xff", 1, 0, &ids, &count) == ENGINE_VALUE_ERROR);
  CHECK(contains(engine_last_error(), "UTF-8"));
  CHECK(engine_tokenizer_encode(tokenizer, "", 0, 4, &ids, &count) == ENGINE_VALUE_ERROR);
  engine_tokenizer_free(tokenizer);
}

TEST_CASE_FIXTURE(LoadedLanguageModel, "the C API generates the likeliest tokens, or draws them by a seed") {
  const text::TokenIds prompt = some_tokens(5);
  text::TokenIds all = prompt;
  for (const text::TokenId id : generated(prompt, {.max_tokens = 4})) {
    CHECK(id == argmax(select(logits(all), 0, -1), 0).item<std::int64_t>());
    all.push_back(id);
  }
  CHECK((all.size() == 9 && result.stop == ENGINE_STOP_MAX_TOKENS));
  const auto drawn = [&](std::uint64_t seed) {
    return generated(prompt, {.max_tokens = 8, .temperature = 5, .seed = seed});
  };
  CHECK((drawn(1) == drawn(1) && drawn(1) != drawn(2)));
  CHECK(generated(prompt, {.max_tokens = 4, .temperature = 5, .top_k = 1}) ==
        text::TokenIds(all.begin() + 5, all.end()));
}

TEST_CASE_FIXTURE(LoadedLanguageModel, "the C API streams a chat's reply, until the callback stops it") {
  engine_generator* generator = nullptr;
  REQUIRE(engine_generator_create(model, &generator) == ENGINE_OK);
  std::string streamed;
  const auto collect = [](const char* piece, std::size_t length, void* all) {
    return static_cast<std::string*>(all)->append(piece, length).size() < 5 ? 1 : 0;
  };
  const engine_generation_options options{.on_text = collect, .user_data = &streamed};
  engine_message message{"user", "Hi"};
  REQUIRE(engine_generator_chat(generator, &message, 1, &options, &result) == ENGINE_OK);
  CHECK(
      (result.stop == ENGINE_STOP_CALLBACK && std::string(result.text, result.length).starts_with(streamed)));
  text::TokenIds spelt =
      text::Tokenizer(path).encode("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
  CHECK(result.ids[0] == argmax(select(logits(spelt), 0, -1), 0).item<std::int64_t>());
  message.role = nullptr;
  CHECK(engine_generator_chat(generator, &message, 1, nullptr, &result) == ENGINE_VALUE_ERROR);
  engine_generator_free(generator);
}

TEST_CASE_FIXTURE(LoadedLanguageModel, "a C tuner teaches an adapter, which another model loads") {
  text::TokenIds ids{10, 20, 30};
  text::TokenIds labels{-100, -100, 77};
  const std::array<std::int64_t, 2> shape{1, 3};
  const engine_tensor inputs{ids.data(), ENGINE_INT64, 2, shape.data()};
  const engine_tensor targets{labels.data(), ENGINE_INT64, 2, shape.data()};
  engine_tuner* tuner = nullptr;
  CHECK(engine_tuner_create(model, 4, -1, &tuner) == ENGINE_VALUE_ERROR);
  REQUIRE(engine_tuner_create(model, 4, 0.02, &tuner) == ENGINE_OK);
  double loss = 0;
  REQUIRE(engine_tuner_step(tuner, &inputs, &targets, &loss) == ENGINE_OK);
  CHECK(loss == doctest::Approx(-select(log_softmax(select(logits(ids), 0, -1)), 0, 77).item<double>()));
  for (int step = 0; step < 30; ++step)
    REQUIRE(engine_tuner_step(tuner, &inputs, &targets, nullptr) == ENGINE_OK);
  engine_tuner_free(tuner);
  REQUIRE(engine_language_model_save_adapter(model, (folder / "adapter").c_str()) == ENGINE_OK);

  LoadedLanguageModel other;
  CHECK(other.generated(ids, {.max_tokens = 1})[0] != 77);
  REQUIRE(engine_language_model_load_adapter(other.model, (folder / "adapter").c_str()) == ENGINE_OK);
  CHECK(other.generated(ids, {.max_tokens = 1})[0] == 77);
}

TEST_CASE("the Python example trains a quantised model in NumPy's memory, and generates text") {
  if (host_system != "linux" || !launcher.empty() || HAS_ASAN + HAS_TSAN > 0)
    skip_test("it loads the library into Debian's Python");
  const TinyModel tiny;
  GraphBuilder builder;
  const Tensor w = builder.name("w", Generator(1).normal({32, 4}));
  builder.output("y", matmul(builder.input("x", DType::float32, {"batch", 32}), w));
  save(builder.finish(), tiny.folder / "m.onnx");
  const std::string script = SOURCE_FOLDER "/examples/from_python.py";
  const std::string library = BUILD_FOLDER "/packaging/libraries/libengine-c.so";
  const Finished run = run_program({"/usr/bin/python3", script, library, tiny.folder / "m.onnx", tiny.path});
  INFO(run.out, run.err);
  CHECK(run.status == 0);
  CHECK((!contains(run.out, "before training: 0.") && contains(run.out, "after training: 0.0")));
  CHECK(contains(run.out, "ids: [79, 110, 99, 101, 32,"));  // the bytes of "Once "
  const std::string story =
      text::Session(text::LanguageModel(tiny.path, {.context = 48})).generate("Once upon a time").text;
  CHECK(contains(run.out, "Once upon a time" + std::string(story.c_str())));
}
