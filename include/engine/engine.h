// The C API: load a model, inspect it, run it, train it and save it.
//
// A function that can fail returns a status, and then leaves its out-parameters alone. Any number of threads
// may use one model. A session or a trainer is for one thread at a time, and may outlive its model.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// One for each kind of `engine::Error`.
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

/// The message of this thread's latest failure, valid until its next.
const char* engine_last_error(void);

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

/// Row-major elements in the CPU's memory. It owns nothing.
typedef struct engine_tensor {
  void* data;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
} engine_tensor;

/// An input or output. A size, or the rank, is -1 if each run decides it.
typedef struct engine_port {
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
} engine_port;

// ---- Models

typedef struct engine_model engine_model;

/// Takes what `engine::load` takes. With 0 threads it uses every CPU.
engine_status engine_model_load(const char* path, int threads, engine_model** model);
engine_status engine_model_save(const engine_model* model, const char* path);
/// Like the other `free` functions, it accepts null.
void engine_model_free(engine_model* model);

/// The arrays live as long as the model.
engine_status engine_model_inputs(const engine_model* model, const engine_port** ports, size_t* count);
engine_status engine_model_outputs(const engine_model* model, const engine_port** ports, size_t* count);

// ---- Running

typedef struct engine_session engine_session;

engine_status engine_session_create(const engine_model* model, engine_session** session);
void engine_session_free(engine_session* session);

/// An output that has `data` is written there, and must have the result's dtype and shape. One with null is
/// filled in with the session's own memory, which is valid until its next run has ended.
engine_status engine_session_run(engine_session* session, const engine_tensor* inputs, size_t input_count,
                                 engine_tensor* outputs, size_t output_count);

// ---- Training

typedef struct engine_trainer engine_trainer;

/// Trains a copy of the model's weights, by the mean loss of its first output. `loss` is "cross_entropy" or
/// "mse"; the former takes logits, or the probabilities of a final softmax. `optimizer` is "sgd", "momentum"
/// (of 0.9), "adam" or "adamw".
engine_status engine_trainer_create(const engine_model* model, const char* loss, const char* optimizer,
                                    double learning_rate, engine_trainer** trainer);
void engine_trainer_free(engine_trainer* trainer);

/// One update. For cross-entropy, an integer label is the number of a class, or -100 for none. `loss`, unless
/// it is null, gets the loss before the update. A gradient that is not finite is an error, and changes no
/// weight.
engine_status engine_trainer_step(engine_trainer* trainer, const engine_tensor* inputs, size_t input_count,
                                  const engine_tensor* label, double* loss);
/// A new model with the weights as they are now.
engine_status engine_trainer_model(const engine_trainer* trainer, engine_model** model);

#ifdef __cplusplus
}
#endif
