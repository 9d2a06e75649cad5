/// @file
/// The C API of `engine-text`: tokenize, generate and fine-tune. It follows the rules of engine/engine.h. All
/// text is UTF-8.
#pragma once

#include "engine/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Tokenizing

/// A tokenizer with the memory of its results, for one thread at a time.
typedef struct engine_tokenizer engine_tokenizer;

/// Reads a "tokenizer.json", a folder that has one, or the vocabulary of a ".gguf" file.
engine_status engine_tokenizer_load(const char* path, engine_tokenizer** tokenizer);
/// Frees a tokenizer and its results; null is allowed.
void engine_tokenizer_free(engine_tokenizer* tokenizer);

/// The bits of the `flags` of engine_tokenizer_encode().
enum {
  ENGINE_WITHOUT_SPECIAL_TOKENS = 1,  ///< Adds none around the text, such as `<s>` or `[CLS]`.
  ENGINE_PLAIN_TEXT = 2               ///< The text cannot spell a control token. Use it for your users' text.
};

/// Gives the ids of `length` bytes of text. They are valid until the tokenizer has encoded again.
engine_status engine_tokenizer_encode(engine_tokenizer* tokenizer, const char* text, size_t length, int flags,
                                      const int64_t** ids, size_t* count);
/// Gives the text of the ids, without the special ones and with a zero byte after it. It is valid until the
/// tokenizer has decoded again. `length` may be null.
engine_status engine_tokenizer_decode(engine_tokenizer* tokenizer, const int64_t* ids, size_t count,
                                      const char** text, size_t* length);

// ---- Language models

/// A loaded language model. Any number of threads may use one, while none changes its adapters.
typedef struct engine_language_model engine_language_model;

/// Loads a Hugging Face folder or a ".gguf" file. 0 threads means every CPU. `context` is the most tokens
/// that a generator holds; 0 means as many as the model was made for, up to 4096.
engine_status engine_language_model_load(const char* path, int threads, int64_t context,
                                         engine_language_model** model);
/// Frees a model; null is allowed. Its generators and tuners stay valid.
void engine_language_model_free(engine_language_model* model);
/// Reads a LoRA adapter from a folder that PEFT wrote, in place of any that the model has.
engine_status engine_language_model_load_adapter(engine_language_model* model, const char* path);
/// Writes the model's adapter into a folder, as PEFT does.
engine_status engine_language_model_save_adapter(const engine_language_model* model, const char* path);

// ---- Generating

/// One sequence with its KV cache, for one thread at a time. It computes with the adapter as it was when the
/// generator was made.
typedef struct engine_generator engine_generator;

/// Makes a generator for the model. Give each thread its own, and free it with engine_generator_free().
engine_status engine_generator_create(const engine_language_model* model, engine_generator** generator);
/// Frees a generator and its results; null is allowed.
void engine_generator_free(engine_generator* generator);

/// How to generate. A member that is 0 has its default, and a null pointer to the whole has all defaults.
typedef struct engine_generation_options {
  int64_t max_tokens;  ///< By default 256.
  double temperature;  ///< By default the likeliest token is always taken.
  int64_t top_k;       ///< Keeps only so many of the likeliest tokens.
  double top_p;        ///< Keeps the fewest of the likeliest tokens that have this probability together.
  uint64_t seed;       ///< By default each call draws others.
  /// Gets each piece of text as it becomes final, in whole characters. It returns 0 to stop.
  int (*on_text)(const char* text, size_t length, void* user_data);
  void* user_data;  ///< For `on_text`.
} engine_generation_options;

/// Why a generation ended.
enum {
  ENGINE_STOP_END = 0,
  ENGINE_STOP_MAX_TOKENS = 1,
  ENGINE_STOP_CONTEXT_FULL = 2,
  ENGINE_STOP_CALLBACK = 3
};

/// What was generated. It is valid until the generator's next call has ended.
typedef struct engine_generation {
  const char* text;    ///< With a zero byte after it.
  size_t length;       ///< Of the text, in bytes.
  const int64_t* ids;  ///< With the token that ended it.
  size_t count;        ///< Of the ids.
  int32_t stop;        ///< ENGINE_STOP_END or another reason.
} engine_generation;

/// Continues the tokens. What they share with the generator's last sequence is not computed again.
engine_status engine_generator_generate(engine_generator* generator, const int64_t* ids, size_t count,
                                        const engine_generation_options* options, engine_generation* result);

/// One turn of a conversation.
typedef struct engine_message {
  const char* role;     ///< "system", "user" or "assistant".
  const char* content;  ///< It stays text, and cannot become a control token.
} engine_message;

/// Generates the assistant's next message.
engine_status engine_generator_chat(engine_generator* generator, const engine_message* messages, size_t count,
                                    const engine_generation_options* options, engine_generation* result);

// ---- Fine-tuning

/// The loss and the optimizer for a language model's adapter, for one thread at a time.
typedef struct engine_tuner engine_tuner;

/// Gives the model a LoRA adapter of this rank, which the tuner trains with AdamW. The model's own weights
/// stay as they are, and may be quantised.
engine_status engine_tuner_create(engine_language_model* model, int64_t rank, double learning_rate,
                                  engine_tuner** tuner);
/// Frees a tuner; null is allowed. The model keeps its adapter.
void engine_tuner_free(engine_tuner* tuner);

/// Updates the adapter once. `ids` and `labels` are int64 [batch, length]. A label is the id that should
/// follow its position, or -100 for none. `loss`, unless it is null, gets the loss before the update.
engine_status engine_tuner_step(engine_tuner* tuner, const engine_tensor* ids, const engine_tensor* labels,
                                double* loss);

#ifdef __cplusplus
}
#endif
