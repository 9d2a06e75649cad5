#include <deque>

#include "c/arguments.hpp"
#include "engine/engine.hpp"

using namespace engine;
using detail::fail;

namespace engine::detail::c_api {

static_assert(ENGINE_BOOL == static_cast<int>(DType::boolean) &&
              ENGINE_UINT8 == static_cast<int>(DType::uint8) &&
              ENGINE_FLOAT16 == static_cast<int>(DType::float16) &&
              ENGINE_FLOAT64 == static_cast<int>(DType::float64));

// The exception itself is kept, since copying its message could fail.
thread_local std::exception_ptr last_failure;
thread_local const char* last_message = "";

template <class Kind>
bool is(const std::exception& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

engine_status status_of(const std::exception& error) {
  if (is<MemoryError>(error) || is<std::bad_alloc>(error)) return ENGINE_MEMORY_ERROR;
  if (is<CancelledError>(error)) return ENGINE_CANCELLED_ERROR;
  if (is<FileError>(error)) return ENGINE_FILE_ERROR;
  if (is<ValueError>(error)) return ENGINE_VALUE_ERROR;
  if (is<TypeError>(error)) return ENGINE_TYPE_ERROR;
  if (is<IndexError>(error)) return ENGINE_INDEX_ERROR;
  if (is<KeyError>(error)) return ENGINE_KEY_ERROR;
  return is<UnsupportedError>(error) ? ENGINE_UNSUPPORTED_ERROR : ENGINE_RUNTIME_ERROR;
}

engine_status note_failure(const std::exception& error) {
  last_failure = std::current_exception();
  last_message = error.what();
  return status_of(error);
}

Tensor wrapped(const engine_tensor& tensor) {
  if (tensor.dtype < ENGINE_BOOL || tensor.dtype > ENGINE_FLOAT64)
    fail<TypeError>("{} is not a dtype", tensor.dtype);
  if (tensor.rank < 0 || std::cmp_greater(tensor.rank, max_rank))
    fail("a rank must be from 0 to {}, got {}", max_rank, tensor.rank);
  const std::span<const std::int64_t> sizes = array(tensor.shape, tensor.rank, "shape");
  return Tensor::wrap(tensor.data, static_cast<DType>(tensor.dtype), Ints(sizes.begin(), sizes.end()));
}

Tensors wrapped(const engine_tensor* tensors, std::size_t count) {
  Tensors all;
  for (const engine_tensor& tensor : array(tensors, count, "inputs")) all.push_back(wrapped(tensor));
  return all;
}

class PortList {
 public:
  /// It refers to their names.
  explicit PortList(const std::vector<Port>& ports) {
    for (const auto& [name, type] : ports) {
      Ints& sizes = shapes_.emplace_back();
      for (const Dim& dim : type.shape) sizes.push_back(dim.is_static() ? dim.value() : -1);
      ports_.push_back({name.c_str(), static_cast<std::int32_t>(type.dtype),
                        type.shape.has_rank() ? static_cast<std::int32_t>(sizes.size()) : -1, sizes.data()});
    }
  }

  void hand_out(const engine_port** ports, std::size_t* count) const {
    given(count, "count");
    *given(ports, "ports") = ports_.data();
    *count = ports_.size();
  }

 private:
  std::deque<Ints> shapes_;
  std::vector<engine_port> ports_;
};

struct WithLoss : nn::CellOf<WithLoss> {
  WithLoss(const Graph& graph, std::string_view loss)
      : CellOf({.auto_prefix = false}),
        model(child<nn::GraphCell>("model", graph)),
        logits(child<nn::Logits>("logits", model, nn::LogitKind::classes)),
        is_mse(loss == "mse") {
    if (!is_mse && loss != "cross_entropy")
      fail(R"(the loss must be "cross_entropy" or "mse", got "{}")", loss);
    if (graph.outputs().empty()) fail("the model has no output");
  }

  Tensor construct(const Values& inputs_and_label) const {
    Cell& network = is_mse ? static_cast<Cell&>(model) : logits;
    const Value outputs = network.invoke({inputs_and_label.begin(), inputs_and_label.end() - 1});
    const Tensor output = outputs.is_tensor() ? outputs : outputs[0];
    const Tensor label = inputs_and_label.back();
    if (is_mse) return nn::MSELoss()(output, label);
    return nn::SoftmaxCrossEntropyWithLogits({!is_floating(label.dtype()), nn::Reduction::mean})(output,
                                                                                                 label);
  }

  nn::GraphCell& model;
  nn::Logits& logits;
  bool is_mse;
};

Held<optim::Optimizer> make_optimizer(std::string_view name, const Parameters& weights, double rate) {
  if (name == "sgd") return optim::SGD(weights, rate);
  if (name == "momentum") return optim::Momentum(weights, rate, 0.9);
  if (name == "adam") return optim::Adam(weights, rate);
  if (name == "adamw") return optim::AdamW(weights, rate);
  fail(R"(the optimizer must be "sgd", "momentum", "adam" or "adamw", got "{}")", name);
}

QuantizeTo quantized_form(std::string_view name) {
  if (name == "int8") return QuantizeTo::int8;
  if (name == "int4") return QuantizeTo::int4;
  if (name == "float16") return QuantizeTo::float16;
  if (name == "bfloat16") return QuantizeTo::bfloat16;
  fail(R"(the weights can become "int8", "int4", "float16" or "bfloat16", got "{}")", name);
}

std::vector<NamedTensors> runs_of(std::span<const engine_tensor> samples, const std::vector<Port>& inputs) {
  if (!samples.empty() && (inputs.empty() || samples.size() % inputs.size() != 0))
    fail("each run takes {} inputs, but there are {} samples", inputs.size(), samples.size());
  std::vector<NamedTensors> runs;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (i % inputs.size() == 0) runs.emplace_back();
    runs.back()[inputs[i % inputs.size()].name] = wrapped(samples[i]);
  }
  return runs;
}

}  // namespace engine::detail::c_api

using namespace engine::detail::c_api;

struct engine_model {
  Graph graph;
  int threads;
  CompiledGraph compiled = compile(graph, {.threads = threads});
  PortList inputs{compiled.inputs()};
  PortList outputs{compiled.outputs()};
};

struct engine_session {
  Session session;
  Tensors results{};
  std::vector<Ints> shapes{};
};

struct engine_trainer {
  engine_trainer(const engine_model& model, const char* loss, const char* optimizer, double rate)
      : threads(model.threads),
        network(model.graph, loss),
        step(network, make_optimizer(optimizer, network.trainable_params(), rate)) {
    step.set_jit_config({.threads = threads});
    step.set_train();
  }

  int threads;
  WithLoss network;
  train::TrainOneStepCell step;
};

const char* engine_last_error() { return last_message; }

engine_status engine_model_load(const char* path, int threads, engine_model** model) {
  return guarded([&] {
    given(model, "model");
    *model = new engine_model{load(given_path(path)), threads};
  });
}

engine_status engine_model_save(const engine_model* model, const char* path) {
  return guarded([&] { save(given(model, "model")->graph, given_path(path)); });
}

void engine_model_free(engine_model* model) { delete model; }

engine_status engine_model_inputs(const engine_model* model, const engine_port** ports, std::size_t* count) {
  return guarded([&] { given(model, "model")->inputs.hand_out(ports, count); });
}

engine_status engine_model_outputs(const engine_model* model, const engine_port** ports, std::size_t* count) {
  return guarded([&] { given(model, "model")->outputs.hand_out(ports, count); });
}

engine_status engine_model_quantize(const engine_model* model, const char* to, const engine_tensor* samples,
                                    std::size_t sample_count, engine_model** quantized) {
  return guarded([&] {
    given(quantized, "quantized");
    const Graph& graph = given(model, "model")->graph;
    const QuantizeOptions options{.to = quantized_form(given(to, "to")),
                                  .data = runs_of(array(samples, sample_count, "samples"), graph.inputs()),
                                  .threads = model->threads};
    *quantized = new engine_model{quantize_model(graph, options).graph, model->threads};
  });
}

engine_status engine_model_add_lora(const engine_model* model, std::int64_t rank, engine_model** adapted) {
  return guarded([&] {
    given(adapted, "adapted");
    *adapted = new engine_model{nn::add_lora(given(model, "model")->graph, {.rank = rank}), model->threads};
  });
}

engine_status engine_session_create(const engine_model* model, engine_session** session) {
  return guarded([&] {
    given(session, "session");
    *session = new engine_session{Session(given(model, "model")->compiled)};
  });
}

void engine_session_free(engine_session* session) { delete session; }

engine_status engine_session_run(engine_session* session, const engine_tensor* inputs,
                                 std::size_t input_count, engine_tensor* outputs, std::size_t output_count) {
  return guarded([&] {
    given(session, "session");
    Tensors results;
    for (const engine_tensor& output : array(outputs, output_count, "outputs")) {
      // A caller that passes the last run's outputs again gets new ones: their shapes may have changed.
      const bool is_ours = std::ranges::count(session->results, output.data, &Tensor::data) > 0;
      results.push_back(output.data == nullptr || is_ours ? Tensor() : wrapped(output));
    }
    std::vector<std::size_t> ours;
    for (std::size_t i = 0; i < output_count; ++i) {
      if (!results[i].defined()) ours.push_back(i);
    }
    session->session.run(wrapped(inputs, input_count), results);

    Tensors kept;
    std::vector<Ints> shapes;
    for (const std::size_t i : ours) shapes.push_back(kept.emplace_back(results[i]).shape().sizes());
    for (std::size_t k = 0; k < ours.size(); ++k) {
      outputs[ours[k]] = {kept[k].data(), static_cast<std::int32_t>(kept[k].dtype()),
                          static_cast<std::int32_t>(kept[k].rank()), shapes[k].data()};
    }
    session->results = std::move(kept);
    session->shapes = std::move(shapes);
  });
}

engine_status engine_trainer_create(const engine_model* model, const char* loss, const char* optimizer,
                                    double learning_rate, engine_trainer** trainer) {
  return guarded([&] {
    given(trainer, "trainer");
    *trainer = new engine_trainer(*given(model, "model"), given(loss, "loss"), given(optimizer, "optimizer"),
                                  learning_rate);
  });
}

void engine_trainer_free(engine_trainer* trainer) { delete trainer; }

engine_status engine_trainer_step(engine_trainer* trainer, const engine_tensor* inputs,
                                  std::size_t input_count, const engine_tensor* label, double* loss) {
  return guarded([&] {
    Tensors arguments = wrapped(inputs, input_count);
    arguments.push_back(wrapped(*given(label, "label")));
    const Tensor before = given(trainer, "trainer")->step.invoke({arguments.begin(), arguments.end()});
    if (loss != nullptr) *loss = before.item<double>();
  });
}

engine_status engine_trainer_model(const engine_trainer* trainer, engine_model** model) {
  return guarded([&] {
    given(model, "model");
    *model = new engine_model{given(trainer, "trainer")->network.model.graph(), trainer->threads};
  });
}
