/// @file
/// The C API: load a model, inspect it, run it, quantise it, train it and save it. Paths are UTF-8.
///
/// A function that can fail returns a status, and then leaves its out-parameters alone. Any number of threads
/// may use one model. A session or a trainer is for one thread at a time, and may outlive its model.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// What a function returns: ENGINE_OK, or the kind of `engine::Error` that it met. See engine_last_error().
typedef enum engine_status {
  ENGINE_OK = 0,
  ENGINE_VALUE_ERROR = 1,
  ENGINE_TYPE_ERROR = 2,
  ENGINE_INDEX_ERROR = 3,
  ENGINE_KEY_ERROR = 4,
  ENGINE_RUNTIME_ERROR = 5,
  ENGINE_FILE_ERROR = 6,
  ENGINE_UNSUPPORTED_ERROR = 7,
  ENGINE_MEMORY_ERROR = 8,
  ENGINE_CANCELLED_ERROR = 9
} engine_status;

/// The message of this thread's latest failure, valid until its next failure.
const char* engine_last_error(void);

/// The element types, for the `dtype` of an engine_tensor or an engine_port.
enum {
  ENGINE_BOOL = 0,
  ENGINE_INT8 = 1,
  ENGINE_INT16 = 2,
  ENGINE_INT32 = 3,
  ENGINE_INT64 = 4,
  ENGINE_UINT8 = 5,
  ENGINE_UINT16 = 6,
  ENGINE_UINT32 = 7,
  ENGINE_UINT64 = 8,
  ENGINE_FLOAT16 = 9,
  ENGINE_BFLOAT16 = 10,
  ENGINE_FLOAT32 = 11,
  ENGINE_FLOAT64 = 12
};

/// Row-major elements in the CPU's memory. It owns neither the elements nor the shape.
typedef struct engine_tensor {
  void* data;     ///< The first element, aligned to an element's size.
  int32_t dtype;  ///< ENGINE_FLOAT32 or another element type.
  int32_t rank;
  const int64_t* shape;  ///< `rank` sizes.
} engine_tensor;

/// A model's input or output. A size, or the rank, is -1 if each run decides it.
typedef struct engine_port {
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
} engine_port;

// ---- Models

/// A loaded and compiled model. Any number of threads may use one.
typedef struct engine_model engine_model;

/// Loads and compiles an ".onnx", ".mindir", ".safetensors" or ".json" model. 0 threads means every CPU.
engine_status engine_model_load(const char* path, int threads, engine_model** model);
/// Saves the model as ".safetensors", ".json" or ".onnx", by the path's extension.
engine_status engine_model_save(const engine_model* model, const char* path);
/// Frees a model; null is allowed. Its sessions and trainers stay valid.
void engine_model_free(engine_model* model);

/// Gives the model's inputs, in the order in which a run takes them. The array lives as long as the model.
engine_status engine_model_inputs(const engine_model* model, const engine_port** ports, size_t* count);
/// Gives the model's outputs, in the order in which a run fills them. The array lives as long as the model.
engine_status engine_model_outputs(const engine_model* model, const engine_port** ports, size_t* count);

/// Makes a model whose weights are "int8", "int4", "float16" or "bfloat16". `samples` has typical inputs for
/// any number of runs, those of one run after another. For int8 they set the range of each layer's input;
/// without any, every run finds those ranges anew.
engine_status engine_model_quantize(const engine_model* model, const char* to, const engine_tensor* samples,
                                    size_t sample_count, engine_model** quantized);
/// Makes a model whose matrix products have LoRA adapters of this rank. A trainer then changes only those, so
/// the weights may be quantised.
engine_status engine_model_add_lora(const engine_model* model, int64_t rank, engine_model** adapted);

// ---- Running

/// The working memory for running a model, for one thread at a time.
typedef struct engine_session engine_session;

/// Makes a session for the model. Give each thread its own, and free it with engine_session_free().
engine_status engine_session_create(const engine_model* model, engine_session** session);
/// Frees a session, and the outputs that lie in its memory; null is allowed.
void engine_session_free(engine_session* session);

/// Runs the model once. An output that has `data` is written there, and must have the result's dtype and
/// shape. One whose `data` is null is filled in with the session's own memory, which is valid until the
/// session's next run has ended.
engine_status engine_session_run(engine_session* session, const engine_tensor* inputs, size_t input_count,
                                 engine_tensor* outputs, size_t output_count);

// ---- Training

/// A copy of a model's weights with a loss and an optimizer, for one thread at a time.
typedef struct engine_trainer engine_trainer;

/// Makes a trainer for a copy of the model's weights, which minimises the mean loss of the first output.
/// `loss` is "cross_entropy" or "mse"; the former takes logits, or the probabilities of a final softmax.
/// `optimizer` is "sgd", "momentum" (of 0.9), "adam" or "adamw".
engine_status engine_trainer_create(const engine_model* model, const char* loss, const char* optimizer,
                                    double learning_rate, engine_trainer** trainer);
/// Frees a trainer and its weights; null is allowed.
void engine_trainer_free(engine_trainer* trainer);

/// Updates the weights once, from one batch. For cross-entropy, an integer label is the number of a class, or
/// -100 for none. `loss`, unless it is null, gets the loss before the update. A gradient that is not finite
/// is an error, and changes no weight.
engine_status engine_trainer_step(engine_trainer* trainer, const engine_tensor* inputs, size_t input_count,
                                  const engine_tensor* label, double* loss);
/// Makes a new model with the trainer's weights as they are now. Free it with engine_model_free().
engine_status engine_trainer_model(const engine_trainer* trainer, engine_model** model);

#ifdef __cplusplus
}
#endif
