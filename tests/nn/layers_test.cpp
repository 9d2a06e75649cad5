// Layers, losses and initialisers against their formulas.
#include <cmath>

#include "support/gradients.hpp"

namespace {

using T = const Tensor&;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

double deviation_of(T x) { return sqrt(mean(square(x - mean(x)))).item<double>(); }

}  // namespace

TEST_CASE("Dense multiplies the last axis by its transposed weight") {
  nn::Dense dense(
      2, 3, {.weight_init = init::from(values({1, 2, 3, 4, 5, 6}, {3, 2})), .bias_init = init::constant(10)});
  check_every_way(dense, {values({1, -1}, {1, 1, 2})}, {full({1, 1, 3}, 9)});
  CHECK(nn::Dense(2, 3, {.has_bias = false}).get_parameters().size() == 1);
  CHECK_FAILS(ValueError, "positive", nn::Dense(0, 3));
}

TEST_CASE("convolution layers pad as MindSpore's do") {
  const Tensor x = values({1, 2, 3, 4, 5}, {1, 1, 5});
  const auto check = [&](nn::ConvLayerOptions options, const std::vector<double>& expected) {
    options.weight_init = init::from(values({1, 10}));
    nn::Conv1d layer(1, 1, 2, options);
    check_every_way(layer, {x}, {values(expected, {1, 1, expected.size()})});
  };
  check({}, {21, 32, 43, 54, 5});
  check({.stride = {2}}, {21, 43, 5});
  check({.pad_mode = PadMode::valid, .dilation = {2}, .has_bias = true, .bias_init = init::ones()},
        {32, 43, 54});
  check({.stride = {3}, .pad_mode = PadMode::pad, .padding = {1}}, {10, 43});
  CHECK(nn::Conv2d(4, 6, {3, 1}, {.group = 2}).weight.shape() == Shape{6, 2, 3, 1});
  CHECK_FAILS(ValueError, "needs PadMode::pad", nn::Conv2d(1, 1, 3, {.padding = {1}}));
  CHECK_FAILS(ValueError, "groups do not divide", nn::Conv2d(3, 4, 3, {.group = 2}));
}

TEST_CASE("ConvTranspose2d stamps its kernel at each position") {
  nn::ConvTranspose2d layer(
      1, 1, {1, 3},
      {.stride = {1, 2}, .pad_mode = PadMode::valid, .weight_init = init::from(values({1, 10, 100}))});
  check_every_way(layer, {values({1, 2}, {1, 1, 1, 2})}, {values({1, 10, 102, 20, 200}, {1, 1, 1, 5})});
  CHECK(nn::ConvTranspose2d(2, 5, 3, {.stride = {2}})(ones({1, 2, 4, 3})).shape() == Shape{1, 5, 8, 6});
}

TEST_CASE("pooling layers") {
  const Tensor x = values({1, 2, 3, 4, 5, 6}, {1, 1, 2, 3});
  CHECK_SAME(nn::MaxPool2d(2, 1)(x), values({5, 6}, {1, 1, 1, 2}));
  CHECK_SAME(nn::AvgPool2d(2, 2, {.pad_mode = PadMode::same})(x), values({3, 4.5}, {1, 1, 1, 2}));
  CHECK_SAME(nn::AvgPool1d(2, 2, {.pad_mode = PadMode::pad, .padding = {1}})(select(x, 0, 0)),
             values({0.5, 2.5, 2, 5.5}, {1, 2, 2}));
  CHECK_SAME(nn::MaxPool1d(2, 2, {.ceil_mode = true})(select(x, 0, 0)), values({2, 3, 5, 6}, {1, 2, 2}));
  CHECK_SAME(nn::GlobalAvgPool()(x), values({3.5}, {1, 1}));
  CHECK(nn::Flatten()(x).shape() == Shape{1, 6});
}

TEST_CASE("BatchNorm normalises with the biased variance and stores the unbiased one") {
  const Tensor x = values({1, 3, 5, 7}, {2, 1, 2});
  for (const bool is_compiled : {false, true}) {
    nn::BatchNorm norm(1);
    norm.set_compiled(is_compiled).set_train();
    CHECK_CLOSE(norm(x), (x - 4) / std::sqrt(5 + 1e-5));
    CHECK_CLOSE({norm.moving_mean, norm.moving_variance}, {values({0.4}), values({0.9 + 2.0 / 3})});
    norm.set_train(false);
    CHECK_CLOSE(norm(x), (x - 0.4) / std::sqrt(0.9 + 2.0 / 3 + 1e-5));
    CHECK_CLOSE(norm.moving_mean, values({0.4}));
    CHECK_FAILS(ValueError, "expected [batch, 1, ...]", norm(ones({2, 3})));
  }
}

TEST_CASE("LayerNorm, GroupNorm and RMSNorm") {
  const Tensor x = values({1, 3, 10, 30}, {1, 4});
  nn::LayerNorm layer(2, 0);
  assign(layer.gamma, values({2, 3}));
  assign(layer.beta, 1);
  check_every_way(layer, {reshape(x, {2, 2})}, {values({-1, 4, -1, 4}, {2, 2})});
  nn::GroupNorm group(2, 4, 0);
  assign(group.gamma, values({1, 2, 3, 4}));
  check_every_way(group, {x}, {values({-1, 2, -3, 4}, {1, 4})});
  nn::RMSNorm rms(4, 0);
  check_every_way(rms, {x}, {x / std::sqrt(1010.0 / 4)});
  CHECK_CLOSE(rms(full({4}, 1000, DType::float16)), ones({4}, DType::float16));
}

TEST_CASE("Embedding looks rows up, and its padding row stays zero") {
  nn::Embedding table(3, 2, {.embedding_table = init::from(values({1, 2, 3}, {3, 1})), .padding_idx = 1});
  check_every_way(value_and_grad(table, {{}, table.trainable_params()}), {Tensor::from({2, 1, 2})},
                  {values({3, 3, 0, 0, 3, 3}, {3, 2}), values({0, 0, 0, 0, 2, 2}, {3, 2})});
  CHECK_THROWS_AS(table(index_of(3)), IndexError);
}

TEST_CASE("Dropout acts only while training, keeps the mean, and draws anew in each run") {
  nn::Dropout layer(0.25);
  const Tensor x = ones({250000});
  CHECK_SAME(layer.compile_and_run(x), x);
  layer.set_train();
  seed_random(1);
  const Tensor y = layer.compile_and_run(x);
  CHECK_CLOSE({mean(y == 0), mean(y)}, {number(0.25), number(1)}, 0.015);
  CHECK(any(y != layer.compile_and_run(x)).item<bool>());
  CHECK_FAILS(ValueError, "[0, 1)", nn::Dropout(1));
}

TEST_CASE("activation layers have MindSpore's defaults") {
  const Tensor x = values({-1, 7}, {1, 2});
  const auto pair = [](double a, double b) { return values({a, b}, {1, 2}); };
  CHECK_CLOSE({nn::ReLU()(x), nn::ReLU6()(x), nn::LeakyReLU()(x), nn::PReLU(2)(x), nn::ELU()(x)},
              {pair(0, 7), pair(0, 6), pair(-0.2, 7), pair(-0.25, 7), pair(std::expm1(-1), 7)});
  CHECK_CLOSE({nn::GELU()(x), nn::GELU(false)(x), nn::Softmax()(x)},
              {pair(-0.158808009, 7), pair(-0.158655254, 7), pair(logistic(-8), logistic(8))});
}

TEST_CASE("MultiheadAttention attends per head, within its masks") {
  nn::MultiheadAttention layer(2, 2, {.batch_first = true});
  const Tensor identity = values({1, 0, 0, 1}, {2, 2});
  assign(layer.in_proj_weight, concat({identity, identity, identity * 2}));
  assign(layer.out_proj.weight, identity);
  const Tensor x = values({1, 0, 3, 2}, {1, 2, 2});
  // Each head is one column: a query q blends the values 2a and 2b with the weight logistic(q * (b - a)) on
  // b.
  const auto blend = [](double q, double a, double b) { return 2 * (a + (b - a) * logistic(q * (b - a))); };
  const Tensor open = values({blend(1, 1, 3), blend(0, 0, 2), blend(3, 1, 3), blend(2, 0, 2)}, x.shape());
  check_every_way([&](T v) { return layer(v, v, v); }, {x}, {open});
  check_every_way(layer, {x, x.clone(), x.clone()}, {open});
  check_every_way(layer, {x, x, x, values({0, 1}, {1, 2}, DType::boolean)},
                  {values({2, 0, 2, 0}, x.shape())});
  CHECK_CLOSE(layer.compile_and_run(x, x, x, Tensor(), values({0, 1, 0, 0}, {2, 2}, DType::boolean)),
              values({2, 0, blend(3, 1, 3), blend(2, 0, 2)}, x.shape()));
  CHECK_FAILS(ValueError, "heads do not divide", nn::MultiheadAttention(5, 2));
}

TEST_CASE("TransformerEncoderLayer normalises before or after its two blocks") {
  const Tensor x = Generator(2).normal({5, 2, 8});
  for (const bool norm_first : {false, true}) {
    nn::TransformerEncoderLayer layer(8, 2, {.dim_feedforward = 12, .norm_first = norm_first});
    const auto attend = [&](T v) { return layer.self_attn(v, v, v); };
    const auto feed = [&](T v) { return layer.dense2(relu(layer.dense1(v))); };
    const Tensor middle = norm_first ? x + attend(layer.norm1(x)) : layer.norm1(x + attend(x));
    const Tensor expected =
        norm_first ? middle + feed(layer.norm2(middle)) : layer.norm2(middle + feed(middle));
    check_every_way(layer, {x}, {expected}, 1e-5);
    layer.set_train();
    CHECK(any(abs(layer(x) - expected) > 0.01).item<bool>());
  }
}

TEST_CASE("LSTM and GRU follow their formulas, gate by gate") {
  const std::vector<double> xs{0.5, -1};
  const Tensor x = values(xs, {2, 1, 1});
  const auto set_weights = [](const nn::Cell& cell, int gates) {
    const Tensor order = arange(gates, DType::float32) + 1;
    const Parameters p = cell.get_parameters();
    assign(p[0], unsqueeze(order * 0.3, {1}));
    assign(p[1], unsqueeze(order * -0.2, {1}));
    assign(p[2], 0.1);
    assign(p[3], 0.4);
  };
  nn::LSTM long_short(1, 1);
  set_weights(long_short, 4);
  std::vector<double> hs;
  double h = 0;
  double c = 0;
  for (const double input : xs) {
    const auto gate = [&](int k) { return k * (0.3 * input - 0.2 * h) + 0.5; };
    c = logistic(gate(2)) * c + logistic(gate(1)) * std::tanh(gate(3));
    hs.push_back(h = logistic(gate(4)) * std::tanh(c));
  }
  check_every_way(long_short, {x}, {values(hs, x.shape()), full({1, 1, 1}, h), full({1, 1, 1}, c)});

  nn::GRU gated(1, 1);
  set_weights(gated, 3);
  hs.clear();
  h = 0;
  for (const double input : xs) {
    const auto gate = [&](int k) { return logistic(k * (0.3 * input - 0.2 * h) + 0.5); };
    hs.push_back(h = gate(2) * h + (1 - gate(2)) * std::tanh(0.9 * input + 0.1 + gate(1) * (0.4 - 0.6 * h)));
  }
  check_every_way(gated, {x}, {values(hs, x.shape()), full({1, 1, 1}, h)});
}

TEST_CASE("a stacked bidirectional LSTM ignores what lies past a sequence's length, at any compiled length") {
  nn::LSTM layer(3, 4, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  CHECK(layer.get_parameters()[12].name() == "weight_ih_l1_reverse");
  const Tensor x = Generator(1).normal({1, 5, 3});
  const auto [expected, state] = layer(slice(x, 1, 0, 3));
  const auto [padded, padded_state] = layer(x, nn::LSTM::State(), Tensor::from({3}));
  CHECK_CLOSE({padded, padded_state.second}, {pad(expected, {0, 0, 0}, {0, 2, 0}), state.second});

  const Function gradient = grad(layer, {{0}, layer.trainable_params()});
  const CompiledGraph model = compile(trace(gradient, {{"x", {DType::float32, {"batch", "steps", 3}}}}));
  for (const Tensor& input : {x, slice(x, 1, 0, 2)})
    CHECK_CLOSE(model.run({input}), call_eagerly(gradient, {input}), 1e-5);
}

TEST_CASE("SequentialCell chains its cells, and CellList is indexed by a number or a tensor") {
  nn::SequentialCell chain{nn::Lambda(sub), nn::ReLU()};
  check_every_way(chain, {values({1, 5}), values({2, 2})}, {values({0, 3})});
  nn::CellList list{nn::ReLU(), nn::ReLU6(), nn::Lambda(neg)};
  check_every_way([&](T x, T i) { return call(list[i], x); }, {number(9), index_of(-2)}, {number(6)});
  check_every_way(vmap(list), {full({3}, 9)}, {values({9, 6, -9})});
  CHECK_THROWS_AS(list[3], IndexError);
}

TEST_CASE("SoftmaxCrossEntropyWithLogits, and its gradient of softmax minus the label") {
  const Tensor logits = log(values({1, 3, 4, 4}, {2, 2})) + 100;
  const Tensor losses = values({-std::log(0.75), -std::log(0.5)});
  const Tensor gradient = values({0.25, -0.25, -0.5, 0.5}, {2, 2});
  nn::SoftmaxCrossEntropyWithLogits dense;
  check_every_way(value_and_grad(dense), {logits, values({0, 1, 1, 0}, {2, 2})}, {losses, gradient}, 1e-5);
  nn::SoftmaxCrossEntropyWithLogits sparse({.sparse = true, .reduction = nn::Reduction::mean});
  check_every_way(value_and_grad(sparse), {logits, Tensor::from({1, 0})}, {mean(losses), gradient / 2}, 1e-5);
  CHECK_FAILS(ValueError, "set `sparse`", dense(logits, values({1, 0})));
  CHECK_FAILS(IndexError, "out of range", sparse(logits, Tensor::from({2, 0})));
  CHECK_FAILS(RuntimeError, "negative", sparse(logits, Tensor::from({-1, 0})));
}

TEST_CASE("MSELoss, L1Loss and BCEWithLogitsLoss") {
  const Tensor prediction = values({1, -2}, {2, 1});
  CHECK_SAME(nn::MSELoss()(prediction, values({0, 1})), number(5));
  CHECK_SAME(nn::L1Loss(nn::Reduction::sum)(prediction, values({0, 1})), number(4));
  CHECK_FAILS(ValueError, "the label", nn::MSELoss()(prediction, ones({2, 3})));
  nn::BCEWithLogitsLoss bce({nn::Reduction::none, number(2), number(3)});
  check_every_way(bce, {values({1, -2, 200, -200}), values({0, 1, 1, 1})},
                  {values({-2 * std::log(logistic(-1)), -6 * std::log(logistic(-2)), 0, 1200})});
}

TEST_CASE("initialisers have their stated spread") {
  seed_random(1);
  const Shape shape{100, 25, 2, 2};  // fan-in 100, fan-out 400
  for (const auto& [initializer, expected] : std::vector<std::pair<Initializer, double>>{
           {init::uniform(3), std::sqrt(3.0)},
           {init::normal(2, 5), 2},
           {init::truncated_normal(1), 0.8796},
           {init::xavier_uniform(2), 2 * std::sqrt(2.0 / 500)},
           {init::xavier_normal(), std::sqrt(2.0 / 500)},
           {init::he_uniform(), std::sqrt(2.0 / 100)},
           {init::he_normal(1, init::Fan::out), std::sqrt(1.0 / 400)}}) {
    CHECK(std::abs(deviation_of(Parameter(initializer, shape)) / expected - 1) < 0.025);
  }
  CHECK(amax(abs(Parameter(init::truncated_normal(1), shape))).item<double>() <= 2);
  const Parameter tall(init::orthogonal(2), {5, 2});
  CHECK_CLOSE(matmul(tall, tall, {.transpose_a = true}), values({4, 0, 0, 4}, {2, 2}));
}
