#include <engine/engine.h>

#include <array>
#include <cmath>

#include "support/testing.hpp"

namespace {

/// y = x w, with w = [[1, 2], [3, 4]].
struct Loaded : TemporaryFolder {
  Loaded() {
    const Tensor w = values({1, 2, 3, 4}, {2, 2});
    GraphBuilder builder;
    builder.output("y", matmul(builder.input("x", DType::float32, {"batch", 2}), builder.name("w", w)));
    save(builder.finish(), *this / "model.safetensors");
    REQUIRE(engine_model_load((*this / "model.safetensors").c_str(), 1, &model) == ENGINE_OK);
  }
  ~Loaded() { engine_model_free(model); }

  engine_model* model = nullptr;
  std::array<float, 4> x{1, 0, 1, 1};
  std::array<std::int64_t, 2> shape{1, 2};
  engine_tensor input{x.data(), ENGINE_FLOAT32, 2, shape.data()};
};

std::vector<float> elements(const engine_tensor& matrix) {
  const auto* first = static_cast<const float*>(matrix.data);
  return {first, first + matrix.shape[0] * matrix.shape[1]};
}

}  // namespace

TEST_CASE("the C API lists a model's ports") {
  const Loaded loaded;
  const engine_port* ports = nullptr;
  std::size_t count = 0;
  REQUIRE(engine_model_inputs(loaded.model, &ports, &count) == ENGINE_OK);
  REQUIRE(count == 1);
  CHECK(std::string(ports[0].name) == "x");
  CHECK(ports[0].dtype == ENGINE_FLOAT32);
  CHECK(std::vector(ports[0].shape, ports[0].shape + ports[0].rank) == std::vector<std::int64_t>{-1, 2});
  REQUIRE(engine_model_outputs(loaded.model, &ports, &count) == ENGINE_OK);
  CHECK(std::string(ports[0].name) == "y");
}

TEST_CASE("a C session writes to its own memory or the caller's, and outlives its model") {
  Loaded loaded;
  engine_session* session = nullptr;
  REQUIRE(engine_session_create(loaded.model, &session) == ENGINE_OK);
  engine_model_free(std::exchange(loaded.model, nullptr));
  engine_tensor output{};
  REQUIRE(engine_session_run(session, &loaded.input, 1, &output, 1) == ENGINE_OK);
  CHECK(elements(output) == std::vector<float>{1, 2});
  loaded.shape[0] = 2;
  REQUIRE(engine_session_run(session, &loaded.input, 1, &output, 1) == ENGINE_OK);
  CHECK(elements(output) == std::vector<float>{1, 2, 4, 6});

  std::array<float, 4> mine{};
  output = {mine.data(), ENGINE_FLOAT32, 2, loaded.shape.data()};
  REQUIRE(engine_session_run(session, &loaded.input, 1, &output, 1) == ENGINE_OK);
  CHECK(mine == std::array<float, 4>{1, 2, 4, 6});
  engine_session_free(session);
}

TEST_CASE("a C trainer steps down the gradient, and its model is saved") {
  Loaded loaded;
  engine_trainer* trainer = nullptr;
  REQUIRE(engine_trainer_create(loaded.model, "mse", "sgd", 0.5, &trainer) == ENGINE_OK);
  std::array<float, 2> target{0, 0};
  const engine_tensor label{target.data(), ENGINE_FLOAT32, 2, loaded.shape.data()};
  double loss = 0;
  REQUIRE(engine_trainer_step(trainer, &loaded.input, 1, &label, &loss) == ENGINE_OK);
  CHECK(loss == 2.5);
  engine_model* trained = nullptr;
  REQUIRE(engine_trainer_model(trainer, &trained) == ENGINE_OK);
  engine_trainer_free(trainer);
  REQUIRE(engine_model_save(trained, (loaded / "trained.onnx").c_str()) == ENGINE_OK);
  engine_model_free(trained);
  CHECK_SAME(compile(load(loaded / "trained.onnx")).run({values({1, 0, 0, 1}, {2, 2})})[0],
             values({0.5, 1, 3, 4}, {2, 2}));
}

TEST_CASE("the C API quantises a model, and trains only its adapters") {
  const TemporaryFolder folder;
  const Tensor w = Generator(1).normal({64, 32});
  const Tensor x = Generator(2).normal({8, 64});
  GraphBuilder builder;
  builder.output("y", matmul(builder.input("x", DType::float32, {"batch", 64}), builder.name("w", w)));
  save(builder.finish(), folder / "m.onnx");
  const std::array<std::int64_t, 4> sizes{8, 64, 8, 32};
  const engine_tensor input{x.data(), ENGINE_FLOAT32, 2, sizes.data()};
  const auto loss_after = [&](const engine_model* model, const Tensor& target, int steps) {
    const engine_tensor label{target.data(), ENGINE_FLOAT32, 2, &sizes[2]};
    engine_trainer* trainer = nullptr;
    REQUIRE(engine_trainer_create(model, "mse", "adam", 0.02, &trainer) == ENGINE_OK);
    double loss = 0;
    for (int step = 0; step <= steps; ++step)
      REQUIRE(engine_trainer_step(trainer, &input, 1, &label, &loss) == ENGINE_OK);
    engine_trainer_free(trainer);
    return loss;
  };
  engine_model* model = nullptr;
  REQUIRE(engine_model_load((folder / "m.onnx").c_str(), 1, &model) == ENGINE_OK);
  // A result's variance is 64, and an error's is that times a twelfth of the square of each step.
  for (const auto& [to, samples, most_error] :
       {std::tuple("int8", 0, 0.02), {"int8", 1, 0.02}, {"int4", 0, 0.8}}) {
    CAPTURE(to);
    engine_model* small = nullptr;
    engine_model* adapted = nullptr;
    REQUIRE(engine_model_quantize(model, to, &input, samples, &small) == ENGINE_OK);
    REQUIRE(engine_model_save(small, (folder / "small.onnx").c_str()) == ENGINE_OK);
    CHECK(read_file(folder / "small.onnx").size() < read_file(folder / "m.onnx").size() / 2);
    REQUIRE(engine_model_add_lora(small, 4, &adapted) == ENGINE_OK);
    CHECK(loss_after(adapted, matmul(x, w), 0) < most_error);
    CHECK(loss_after(adapted, matmul(x, w) + 3, 100) < 1);
    engine_model_free(small);
    engine_model_free(adapted);
  }
  engine_model* none = nullptr;
  CHECK(engine_model_quantize(model, "int3", nullptr, 0, &none) == ENGINE_VALUE_ERROR);
  engine_model_free(model);
}

TEST_CASE("a C trainer applies a model's last softmax once") {
  Loaded loaded;
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {1, 2});
  builder.output("y", softmax(x * builder.name("w", values({4, 1}))));
  save(builder.finish(), loaded / "softmax.safetensors");
  engine_model_free(loaded.model);
  REQUIRE(engine_model_load((loaded / "softmax.safetensors").c_str(), 1, &loaded.model) == ENGINE_OK);
  engine_trainer* trainer = nullptr;
  REQUIRE(engine_trainer_create(loaded.model, "cross_entropy", "sgd", 1, &trainer) == ENGINE_OK);
  std::int64_t number = 0;
  const engine_tensor label{&number, ENGINE_INT64, 1, loaded.shape.data()};
  double loss = 0;
  CHECK(engine_trainer_step(trainer, &loaded.input, 1, &label, &loss) == ENGINE_OK);
  CHECK(loss == doctest::Approx(std::log1p(std::exp(-4.0))));
  engine_trainer_free(trainer);
}

TEST_CASE("the C API turns each failure into a code and a message") {
  Loaded loaded;
  const auto check = [](engine_status status, engine_status expected, const char* text) {
    INFO(std::string(engine_last_error()));
    CHECK(status == expected);
    CHECK(contains(engine_last_error(), text));
  };
  engine_model* model = nullptr;
  check(engine_model_load("missing.onnx", 0, &model), ENGINE_FILE_ERROR, "missing.onnx");
  check(engine_model_load(nullptr, 0, &model), ENGINE_VALUE_ERROR, "'path' is null");
  CHECK(model == nullptr);
  engine_trainer* trainer = nullptr;
  check(engine_trainer_create(loaded.model, "hinge", "sgd", 1, &trainer), ENGINE_VALUE_ERROR, "hinge");
  check(engine_trainer_create(loaded.model, "mse", "lion", 1, &trainer), ENGINE_VALUE_ERROR, "lion");

  engine_session* session = nullptr;
  REQUIRE(engine_session_create(loaded.model, &session) == ENGINE_OK);
  engine_tensor output{};
  const auto run = [&](const engine_tensor& input) {
    return engine_session_run(session, &input, 1, &output, 1);
  };
  check(run({loaded.x.data(), ENGINE_INT32, 2, loaded.shape.data()}), ENGINE_TYPE_ERROR, "input 'x'");
  check(run({loaded.x.data(), 99, 2, loaded.shape.data()}), ENGINE_TYPE_ERROR, "99 is not a dtype");
  check(run({loaded.x.data(), ENGINE_FLOAT32, -1, nullptr}), ENGINE_VALUE_ERROR, "rank");
  check(run({nullptr, ENGINE_FLOAT32, 2, loaded.shape.data()}), ENGINE_VALUE_ERROR, "null");
  set_memory_limit(0);
  check(run(loaded.input), ENGINE_MEMORY_ERROR, "limit");
  set_memory_limit(std::nullopt);
  CHECK(run(loaded.input) == ENGINE_OK);
  engine_session_free(session);
}
