// A program as a user of the first release writes it, with public headers alone. It must compile and pass in
// every later release, so add to it and change nothing.
#include <sstream>

#include "support/testing.hpp"

namespace {

struct Routed : nn::CellOf<Routed> {
  nn::Dense& trunk = child<nn::Dense>(
      "trunk", 2, 2, nn::DenseOptions{.weight_init = init::ones(), .bias_init = init::zeros()});
  nn::CellList& heads = child<nn::CellList>("heads", nn::ReLU(), nn::ReLU6());
  Parameter gain = parameter("gain", init::constant(2), {2});
  Tensor construct(Tensor x, Tensor which) { return call(switch_layer(which, heads), trunk(x)) * gain; }
};

struct StepCounter : train::Callback {
  void step_end(train::RunContext& run) override { steps = run.step; }
  std::int64_t steps = 0;
};

Tensor square_matrix() { return Tensor::from({1.F, 2.F, 3.F, 4.F}, {2, 2}); }

}  // namespace

TEST_CASE("public API: tensors") {
  const Tensor a = square_matrix();
  CHECK(a.rank() == 2);
  CHECK(a.dim(-1).value() == 2);
  CHECK(a.dtype() == DType::float32);
  CHECK(a.device().is_cpu());
  CHECK_FALSE(transpose(a).is_contiguous());
  CHECK(transpose(a).contiguous().to_vector<int>() == std::vector{1, 3, 2, 4});

  std::vector<float> memory(4);
  const auto view = TensorOf<float>::wrap(memory, {2, 2});
  view.copy_from(a.clone());
  view(1, -1) = 9;
  CHECK(memory == std::vector<float>{1, 2, 3, 9});
  CHECK_SAME(Generator(1).uniform({2}, -1, 1), Generator(1).uniform({2}, -1, 1));
  CHECK_THROWS_AS(reshape(a, {3}), ValueError);
  CHECK_THROWS_AS(gather(a, Tensor::scalar(2)), IndexError);
}

TEST_CASE("public API: operators") {
  const Tensor a = square_matrix();
  const auto total = [](const Tensor& x) { return sum(x).item<double>(); };
  CHECK(total(2 * a - a / 2 + 1) == 19);
  CHECK(total(where(a > 2, a, -a)) == 4);
  CHECK(total(cast(maximum(a, 2), DType::int32)) == 11);
  CHECK(total(clamp(a, 2, 3) + clip_by_value(a, {}, 1)) == 14);
  CHECK(total(matmul(a, a, {.transpose_b = true})) == 52);
  CHECK(total(linear(a, a, ones({2}))) == 56);
  CHECK(total(concat({a, stack({select(a, 0, 1)})}, 0)) == 17);
  CHECK(total(pad(slice(a, 1, 1), {0, 1}, {0, 0}, 5)) == 16);
  CHECK(total(cumsum(flatten(a))) == 20);
  CHECK(total(top_k(a, 1).values + argmax(a, 1, true)) == 8);
  CHECK(total(scatter_elements(zeros({4}), arange(4), flatten(a), 0, Scatter::add)) == 10);
  const Tensor image = unsqueeze(a, {0, 1});
  CHECK(total(conv(image, ones({1, 1, 2, 2}), {.bias = ones({1}), .strides = {2}})) == 11);
  CHECK(total(max_pool(image, {2, 2}) + avg_pool(image, {2, 2})) == 6.5);
  CHECK_CLOSE(sum(softmax(a), {1}), ones({2}));
  CHECK_CLOSE(layer_norm(a, ones({2}), zeros({2}), -1, 0), values({-1, 1, -1, 1}, {2, 2}));
  CHECK_CLOSE(attention(zeros({2, 2}), a, a, {.causal = true}), values({1, 2, 2, 3}, {2, 2}));
  CHECK_CLOSE(clip_by_global_norm({values({3, 4})}, 1)[0], values({0.6, 0.8}));
  CHECK(total(dist::all_reduce(a, dist::Reduce::mean, dist::Group())) == 10);
}

TEST_CASE("public API: graphs, control flow and files") {
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {"batch", 2});
  const Tensor trips = builder.input("trips", DType::int32, {});
  const Tensor h = builder.name("h", matmul(x, builder.name("w", square_matrix())));
  const Function twice = partial([](Tensor by, Tensor v) { return v * by; }, Tensor::scalar(2.F));
  const auto body = [&](Tensor i, Tensor v) {
    return std::pair(i + 1, Tensor(call(switch_(i == 0, twice, neg), v)));
  };
  builder.output("y", while_loop([&](Tensor i, Tensor) { return i < trips; }, body, Tensor::scalar(0), h)[1]);
  const Graph graph = builder.finish();
  verify(graph);
  CHECK(summarize(graph).operators.at("matmul") == 1);
  CHECK(to_dot(graph).starts_with("digraph"));

  const TemporaryFolder folder;
  const Tensors inputs{ones({1, 2}), Tensor::scalar(2)};
  for (const char* name : {"model.safetensors", "model.json", "model.onnx"}) {
    save(graph, folder / name);
    CHECK_SAME(compile(load(folder / name)).run(inputs)[0], values({-8, -12}, {1, 2}));
  }

  const CompiledGraph model =
      compile(graph.with_outputs({"h"}), {.threads = 1, .optimize = true, .max_plans = 2});
  Session session(model);
  Tensors outputs(model.outputs().size());
  const CancelScope deadline(std::chrono::hours(1));
  session.run(inputs, outputs);
  CHECK_SAME(outputs[1], values({4, 6}, {1, 2}));
  CHECK_FALSE(find_divergence(graph, inputs, {}));

  save_tensors(graph.weights(), folder / "weights.npz");
  save_tensor(load_tensors(folder / "weights.npz").at("w"), folder / "w.npy");
  CHECK_SAME(load_tensor(folder / "w.npy"), square_matrix());
  CHECK_THROWS_AS(load(folder / "absent.onnx"), FileError);
}

TEST_CASE("public API: gradients") {
  const Parameter w(Tensor::scalar(3.F), "w");
  const auto f = [&](Tensor x) { return w * x * x; };
  const Tensor two = Tensor::scalar(2.F);
  CHECK_SAME(compile(grad(grad(f)))(two).tensor(), number(6));
  CHECK_SAME(get_grad(grad(f, {.weights = {w}, .return_ids = true})(two), w).tensor(), number(4));
  CHECK_SAME(value_and_grad(f)(two)[0].tensor(), number(12));
  CHECK_SAME(vjp(f, {two}).linear(two)[0].tensor(), number(24));
  CHECK_SAME(jvp(f, {two}, {two}).product.tensor(), number(24));
  CHECK_SAME(jacrev(f)(values({1, 2})).tensor(), values({6, 0, 0, 12}, {2, 2}));
  CHECK_SAME(vmap(grad(f))(values({1, 2})).tensor(), values({6, 12}));
  CHECK_SAME(grad(custom_vjp(f, [](Tensor, Tensor y, Tensor dy) { return y + dy; }))(two).tensor(),
             number(13));
  assign(w, 1);
  CHECK_SAME(grad([&](Tensor x) { return stop_gradient(x) * f(x); })(two).tensor(), number(8));
}

TEST_CASE("public API: cells") {
  Routed net;
  const Tensor x = values({3, 4}, {1, 2});
  CHECK_SAME(net(x, Tensor::scalar(0)), full({1, 2}, 14));
  CHECK_SAME(compile(net)(x, Tensor::scalar(1)), full({1, 2}, 12));
  CHECK(net.trainable_params()[1].name() == "trunk.weight");
  const nn::HookHandle hook = net.register_forward_hook(
      [](const std::string&, const Values&, const Value& y) { return -y.tensor(); });
  CHECK_SAME(net.compile_and_run(x, Tensor::scalar(1)), full({1, 2}, -12));
  hook.remove();

  const TemporaryFolder folder;
  nn::export_cell(net, {x, Tensor::scalar(0)}, folder / "net.safetensors");
  nn::GraphCell loaded(load(folder / "net.safetensors"), {{"gain", ones({2})}});
  CHECK_SAME(loaded(x, Tensor::scalar(0)).tensor(), full({1, 2}, 7));

  nn::SequentialCell vision{nn::Conv2d(3, 4, 3, {.stride = {2}}),
                            nn::BatchNorm(4),
                            nn::GELU(),
                            nn::MaxPool2d(2, 2),
                            nn::Flatten(),
                            nn::Dropout(0.1),
                            nn::Dense(16, 5),
                            nn::LayerNorm(5)};
  CHECK(vision.set_train().invoke({ones({2, 3, 8, 8})}).tensor().shape() == Shape{2, 5});
  const Tensor tokens = nn::Embedding(10, 8)(reshape(arange(6), {2, 3}));
  const Tensor encoded =
      nn::TransformerEncoderLayer(8, 2, {.dim_feedforward = 16, .batch_first = true})(tokens);
  CHECK(nn::LSTM(8, 4, {.batch_first = true, .bidirectional = true})(encoded).first.shape() ==
        Shape{2, 3, 8});
}

TEST_CASE("public API: training") {
  const train::Dataset data = train::Dataset({ones({4, 1}), full({4, 1}, 2)}).shuffle(1).batch(2);
  nn::Dense net(1, 1, {.has_bias = false, .weight_init = init::zeros()});
  train::Model model(net, nn::MSELoss(), optim::SGD(net.trainable_params(), 0.25),
                     {.metrics = {{"mae", train::MAE()}}, .step = {.clip_norm = 100}});
  StepCounter counter;
  std::ostringstream log;
  model.train(2, data, {.callbacks = {counter, train::LossMonitor(log)}});
  CHECK(counter.steps == 4);
  CHECK(model.eval(data).at("mae") == 0.125);  // each step halves the error
  CHECK(model.predict(ones({1, 1})).item<double>() == 1.875);

  const TemporaryFolder folder;
  train::save_checkpoint(net, folder / "net.ckpt");
  nn::Dense other(1, 1, {.has_bias = false});
  CHECK(train::load_checkpoint(other, folder / "net.ckpt").is_complete());
  train::TrainOneStepWithLossScaleCell step(
      train::WithLossCell(nn::MixedPrecision(other, Amp::O2, DType::bfloat16), nn::L1Loss()),
      optim::AdamW(other.trainable_params(), optim::cosine_decay(0.5, 10), {.weight_decay = 0}),
      train::FixedLossScaleManager(16));
  const auto [loss, overflow, scale] = step(ones({1, 1}), zeros({1, 1}));
  CHECK(loss.item<double>() == 1.875);
  CHECK_FALSE(overflow.item<bool>());
  CHECK(scale.item<double>() == 16);
  CHECK_CLOSE(other.weight, full({1, 1}, 1.375));  // Adam's first step is its rate
}
