#include <engine/engine.h>
#include <stdio.h>

int main(int argc, char** argv) {
  float x = 3;
  const int64_t shape[] = {1, 1};
  const engine_tensor input = {&x, ENGINE_FLOAT32, 2, shape};
  engine_tensor output = {0};
  engine_model* model = NULL;
  engine_session* session = NULL;
  if (argc != 2 || engine_model_load(argv[1], 1, &model) || engine_session_create(model, &session) ||
      engine_session_run(session, &input, 1, &output, 1)) {
    fprintf(stderr, "%s\n", engine_last_error());
    return 1;
  }
  printf("%.2f\n", *(const float*)output.data);
  engine_session_free(session);
  engine_model_free(model);
  return 0;
}
