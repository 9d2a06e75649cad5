#include "support/onnx_snippet.hpp"
#include "support/targets.hpp"

namespace {

/// Two convolutions with a batch norm and a residual, and then one of two dense heads.
Graph small_network() {
  Generator random(41);
  const auto normal = [&](const Shape& shape, double deviation) {
    return random.normal(shape, 0, deviation);
  };
  const NamedTensors weights{{"stem", normal({16, 3, 3, 3}, 0.2)}, {"block", normal({16, 16, 3, 3}, 0.1)},
                             {"gain", normal({16}, 0.1) + 1},      {"shift", normal({16}, 0.1)},
                             {"head0", normal({10, 576}, 0.05)},   {"head1", normal({576, 10}, 0.05)},
                             {"bias", normal({10}, 0.1)}};
  const Tensor mean = normal({16}, 0.1);
  const Tensor variance = full({16}, 1.5);
  GraphBuilder builder;
  const auto w = [&](const std::string& name) { return builder.name(name, weights.at(name)); };
  const Tensor image = builder.input("image", DType::float32, {"batch", 3, 6, 6});
  const Tensor x =
      relu(batch_norm(conv(image, w("stem"), {.pads = {1}}), w("gain"), w("shift"), mean, variance));
  const Tensor features = flatten(relu(conv(x, w("block"), {.pads = {1}}) + x), 1);
  const Function first = [head = w("head0")](const Tensor& v) { return linear(v, head); };
  const Function second = [head = w("head1")](const Tensor& v) { return matmul(v, head); };
  const Tensor scores =
      call(switch_layer(builder.input("which", DType::int32, {}), {first, second}), features);
  builder.output("scores", scores + w("bias"));
  return builder.finish();
}

std::vector<NamedTensors> samples(int count, std::uint64_t seed = 43) {
  Generator random(seed);
  std::vector<NamedTensors> runs(count);
  for (NamedTensors& run : runs) run = {{"image", random.normal({4, 3, 6, 6})}, {"which", index_of(0)}};
  return runs;
}

double relative_error(const Graph& changed, const Graph& original, const NamedTensors& inputs) {
  const Tensor exact = compile(original).run_named(inputs).at("scores");
  return sqrt(sum(square(compile(changed).run_named(inputs).at("scores") - exact)) / sum(square(exact)))
      .item<double>();
}

std::int64_t weight_bytes(const Graph& graph) {
  std::int64_t bytes = 0;
  for (const auto& [name, weight] : graph.weights()) bytes += weight.count() * size_of(weight.dtype());
  return bytes;
}

}  // namespace

TEST_CASE("quantize_model makes a smaller model that is near the original, in each file format") {
  const Graph graph = small_network();
  struct Row {
    QuantizeTo to;
    bool dynamic;
    double most_size;
    double most_error;  // a few times the rounding error of one weight
  };
  for (const Row& row : {Row{QuantizeTo::int8, false, 0.27, 0.03},
                         {QuantizeTo::int8, true, 0.27, 0.03},
                         {QuantizeTo::int4, false, 0.24, 0.15},
                         {QuantizeTo::float16, false, 0.51, 1e-3},
                         {QuantizeTo::bfloat16, false, 0.51, 8e-3}}) {
    INFO(static_cast<int>(row.to), row.dynamic);
    const QuantizedModel model =
        quantize_model(graph, {.to = row.to, .data = samples(8), .dynamic = row.dynamic});
    verify(model.graph);
    CHECK(model.converted == 4);
    CHECK(weight_bytes(model.graph) < row.most_size * weight_bytes(graph));
    NamedTensors inputs = samples(1, 44)[0];
    // The second head has seen no data.
    for (const int which : {0, 1}) {
      inputs["which"] = index_of(which);
      CHECK(relative_error(model.graph, graph, inputs) < row.most_error);
      for (const char* file : {"m.safetensors", "m.json", "m.onnx"}) {
        const Graph again = onnx_writer::reloaded(model.graph, file);
        CHECK(relative_error(again, model.graph, inputs) < 1e-6);
        CHECK(weight_bytes(again) < row.most_size * weight_bytes(graph));
      }
    }
  }
}

TEST_CASE("a statically quantised model multiplies levels, and keeps its residual in 8 bits") {
  const Graph model = quantize_model(small_network(), {.data = samples(4)}).graph;
  for (const Graph& each : {model, onnx_writer::reloaded(model, "m.onnx")}) {
    const CompiledGraph compiled = compile(each);
    const Tensors inputs = compiled.order_inputs(samples(1)[0]);
    CHECK(simd_steps(compiled, inputs, "integer_conv") == 2);
    CHECK(simd_steps(compiled, inputs, "integer_matmul") == 2);
    CHECK(simd_steps(compiled, inputs, "dynamic_quantization") == 1);
    CHECK(contains(compiled.plan(inputs).steps[2].description, "relu, quantize"));
  }
}

TEST_CASE("quantize_model reports the errors, and leaves named layers alone") {
  Graph graph = small_network();
  // One large weight in each filter leaves few levels for the others.
  const Tensor block = graph.weights().at("block");
  graph = graph.with_weights({{"block", where(reshape(arange(144) == 0, {16, 3, 3}), 9, block)}});
  std::vector<std::size_t> runs;
  const std::vector<NamedTensors> data = samples(1);
  const QuantizedModel model =
      quantize_model(graph, {.data = data, .progress = [&](std::size_t done, std::size_t total) {
                               runs.insert(runs.end(), {done, total});
                             }});
  CHECK(runs == std::vector<std::size_t>{1, 2, 2, 2});
  REQUIRE(model.outputs.size() == 1);
  CHECK(model.outputs[0].name == "scores");
  CHECK(model.outputs[0].error == doctest::Approx(relative_error(model.graph, graph, data[0])).epsilon(1e-4));
  REQUIRE(model.layers.size() == 3);
  CHECK(model.layers[0].name == "block");

  const QuantizedModel spared = quantize_model(graph, {.data = data, .skip = {"block"}});
  CHECK_SAME(spared.graph.weights().at("block"), graph.weights().at("block"));
  CHECK(spared.converted == 3);
  CHECK(quantize_model(graph).layers.empty());
}

TEST_CASE("quantize_model names what it cannot use") {
  const Graph graph = small_network();
  CHECK_FAILS(ValueError, "no weight named 'steam'", quantize_model(graph, {.skip = {"steam"}}));
  CHECK_FAILS(ValueError, "block size", quantize_model(graph, {.to = QuantizeTo::int4, .block_size = 48}));
  CHECK_FAILS(ValueError, "'head1' holds NaN",
              quantize_model(graph.with_weights({{"head1", full({576, 10}, inf)}})));
  CHECK_FAILS(
      ValueError, "'head1' exceeds the range of float16",
      quantize_model(graph.with_weights({{"head1", full({576, 10}, 1e5)}}), {.to = QuantizeTo::float16}));
  std::vector<NamedTensors> data = samples(2);
  data[1]["image"] = full({1, 3, 6, 6}, inf);
  CHECK_FAILS(ValueError, "the weight 'stem' is not finite", quantize_model(graph, {.data = data}));
  data[1].erase("image");
  CHECK_FAILS(ValueError, "run 2 of the data", quantize_model(graph, {.data = data}));
}

TEST_CASE("a quantised model fine-tunes through its frozen weights") {
  for (const QuantizeTo to : {QuantizeTo::int8, QuantizeTo::int4}) {
    const Graph graph = small_network();
    const NamedTensors inputs = samples(1)[0];
    const Graph quantized =
        quantize_model(graph, {.to = to, .data = {inputs}}).graph.with_trainable({"bias"}, false);
    nn::GraphCell original(graph);
    nn::GraphCell cell(quantized);
    const auto input_gradient = [&](nn::GraphCell& net) {
      return grad([&](const Tensor& image) { return net(image, inputs.at("which")).tensor(); })(
                 inputs.at("image"))
          .tensor();
    };
    const Tensor exact = input_gradient(original);
    CHECK(sqrt(sum(square(input_gradient(cell) - exact)) / sum(square(exact))).item<double>() < 0.25);

    // What is left to train lies before the quantised layers.
    const auto loss = [&] { return mean(square(cell(inputs.at("image"), inputs.at("which")).tensor())); };
    const auto before = loss().item<double>();
    optim::Adam optimizer(cell.trainable_params(), 0.02);
    for (int step = 0; step < 20; ++step)
      optimizer(grad([&](const Tensor&) { return loss(); },
                     {.positions = {}, .weights = cell.trainable_params()})(number(0))
                    .as<Tensors>());
    CHECK(loss().item<double>() < 0.7 * before);
    CHECK_SAME(cell.graph().weights().at("head0.levels"), quantized.weights().at("head0.levels"));
  }
}

TEST_CASE("enginectl quantize") {
  const TemporaryFolder folder;
  const std::string model = folder / "model.onnx";
  const std::string out = folder / "small.onnx";
  save(small_network(), model);
  const auto quantize_with = [&](const NamedTensors& data, std::vector<std::string> more = {}) {
    save_tensors(data, folder / "data.npz");
    more.insert(more.begin(), {"quantize", model, out, "--to", "INT8", "--data", folder / "data.npz"});
    return enginectl(more);
  };
  const Tensor images = Generator(45).normal({22, 3, 6, 6}, 0, 1, DType::float64);
  const NamedTensors data{
      {"image", images}, {"which", Tensor::scalar(std::int64_t{0})}, {"label", zeros({22})}};

  for (const auto& [wrong, message] : std::vector<std::pair<Tensor, std::string>>{
           {slice(images, 1, 0, 2), "but the input is float32[batch, 3, 6, 6]"},
           {slice(images, 0, 0, 0), "no rows"},
           {images * not_a_number, "NaN"}}) {
    const Finished failed = quantize_with({{"image", wrong}, {"which", index_of(0)}});
    CHECK(failed.status == 1);
    CHECK(contains(failed.err, "data.npz: the array for 'image'"));
    CHECK(contains(failed.err, message));
  }
  CHECK(contains(quantize_with({{"image", images}}).err, "'which'"));
  CHECK(quantize_with(data, {"--skip", "nothing*"}).status == 2);
  CHECK(enginectl({"quantize", model, model, "--to", "int8"}).status == 2);
  CHECK_FALSE(std::filesystem::exists(out));

  const Finished done = quantize_with(data, {"--skip", "head*"});
  CHECK(done.status == 0);
  for (const char* part : {"2 weights converted, with static ranges", " MB -> ", "  scores\n", "  block\n"})
    CHECK(contains(done.out, part));
  CHECK(contains(done.err, "running the data 12/12"));
  CHECK(relative_error(load(out), load(model), samples(1)[0]) < 0.03);
  CHECK(contains(enginectl({"quantize", model, out, "--to", "int8"}).out,
                 "4 weights converted, with dynamic ranges"));
  CHECK(contains(enginectl({"profile", out, "--seconds", "0", "--precision", "bfloat16"}).out,
                 "GOP/s in int8"));
}

TEST_CASE("layers that copy their weights out of one tensor each get their own") {
  Generator random(9);
  // float16 holds these weights exactly, and float32 the sums.
  const Tensor joined = engine::round(random.uniform({16, 4, 4, 8}, -99, 99));
  const auto layers = [&](const Tensor& x) {
    Tensors results;
    for (std::int64_t i = 0; i < 4; ++i)
      results.push_back(matmul(x, reshape(slice(joined, 1, i, i + 1), {64, 8})));
    return concat(results, 1);
  };
  const Tensor x = engine::round(random.uniform({3, 64}, -9, 9));
  const QuantizedModel model = quantize_model(trace(layers, ports_for({x})), {.to = QuantizeTo::float16});
  CHECK(model.converted == 4);
  CHECK_CLOSE(compile(model.graph).run({x})[0], layers(x), 0);
}
