#include <engine/io/gguf.hpp>

#include "support/testing.hpp"

namespace {

nn::SequentialCell two_layers() { return nn::SequentialCell(nn::Dense(32, 6), nn::ReLU(), nn::Dense(6, 3)); }

std::vector<std::string> names_of_parameters(const Parameters& parameters) {
  std::vector<std::string> names;
  for (const Parameter& parameter : parameters) names.push_back(parameter.name());
  return names;
}

void train_a_little(nn::Cell& network, const Tensor& x, const Tensor& target) {
  train::Model model(network, nn::MSELoss(), optim::Adam(network.trainable_params(), 0.02));
  const train::Dataset data = train::Dataset({x, target}).batch(x.dim(0).value());
  const double before = model.eval(data).at("loss");
  model.train(30, data);
  CHECK(model.eval(data).at("loss") < before / 2);
}

}  // namespace

TEST_CASE("an adapter adds a scaled product of two matrices to a Dense") {
  nn::Dense layer(2, 1, {.has_bias = false});
  assign(layer.weight, values({1, 2}, {1, 2}));
  const auto compiled = compile(layer);
  const Tensor x = values({1, 10}, {1, 2});
  CHECK_SAME(compiled(x), values({21}, {1, 1}));
  layer.set_adapter(values({3, 4}, {1, 2}), values({5}, {1, 1}), 0.5);
  CHECK_SAME(compiled(x), values({21 + 0.5 * 5 * 43}, {1, 1}));
  layer.merge_adapter();
  CHECK_SAME(layer.weight, values({8.5, 12}, {1, 2}));
  CHECK_SAME(compiled(x), values({128.5}, {1, 1}));
  CHECK(layer.get_parameters().size() == 1);
  CHECK_FAILS(ValueError, "[rank, 2]", layer.set_adapter(ones({1, 3}), ones({1, 1}), 1));
}

TEST_CASE("add_lora trains only the adapters of a cell, and merge_lora keeps what they learnt") {
  seed_random(1);
  nn::SequentialCell net = two_layers();
  const Tensor x = Generator(1).normal({8, 32});
  const Tensor before = net(x);
  CHECK_FAILS(KeyError, "'fc'", nn::add_lora(net, {.targets = {"0", "fc"}}));
  CHECK(net.trainable_params().size() == 4);
  const Parameters adapters = nn::add_lora(net, {.rank = 3, .targets = {"0"}, .dropout = 0.05});
  CHECK(names_of_parameters(adapters) == std::vector<std::string>{"0.lora_A", "0.lora_B"});
  CHECK(names_of_parameters(net.trainable_params()) == names_of_parameters(adapters));
  CHECK_SAME(net(x), before);
  CHECK_FAILS(ValueError, "already", nn::add_lora(net));
  train_a_little(net, x, before * 3);
  CHECK_NE(difference(net.set_train()(x), net(x)), "");
  const Tensor after = net.set_train(false)(x);
  nn::merge_lora(net);
  CHECK(net.get_parameters().size() == 4);
  CHECK_CLOSE(net(x), after, 1e-5);
}

TEST_CASE("a loaded graph takes adapters, on float and on quantised weights") {
  const TemporaryFolder folder;
  seed_random(2);
  nn::SequentialCell net(nn::Dense(32, 16), nn::ReLU(), nn::Dense(16, 3));
  const Tensor x = Generator(1).normal({8, 32});
  nn::export_cell(net, {x}, folder / "net.onnx");
  const Graph floats = load(folder / "net.onnx");
  for (const Graph& base : {floats, quantize_model(floats, {.to = QuantizeTo::int4}).graph}) {
    const auto result_of = [&](const Graph& graph) {
      return compile(graph, {.backend = "reference"}).run({x})[0];
    };
    const Graph adapted = nn::add_lora(base, {.rank = 2});
    CHECK_CLOSE(result_of(adapted), result_of(base));
    nn::GraphCell cell(adapted);
    CHECK(cell.trainable_params().size() == 4);
    train_a_little(cell, x, result_of(base) * 3);
    save(cell.graph(), folder / "tuned.safetensors");
    const Graph merged = nn::merge_lora(load(folder / "tuned.safetensors"));
    CHECK_CLOSE(result_of(merged), result_of(cell.graph()), 1e-5);
    CHECK_FALSE(contains(to_string(merged), "lora"));
    CHECK(merged.weights().size() == 4);
    CHECK_FAILS(ValueError, "already", nn::add_lora(adapted));
  }
  CHECK_FAILS(KeyError, "'nothing'", nn::add_lora(floats, {.targets = {"nothing"}}));
}
