#include <fmt/format.h>

#include "dist/ranks.hpp"
#include "ops/operator_table.hpp"
#include "support/gradients.hpp"

namespace {

using T = const Tensor&;

constexpr dist::ParallelOptions semi_auto{.mode = dist::Mode::semi_auto_parallel, .full_batch = true};

const Function product = [](T a, T b) { return matmul(a, b); };

std::int64_t below(Generator& random, std::int64_t count) {
  return random.uniform({}, 0, static_cast<double>(count), DType::int64).item<std::int64_t>();
}

/// Hands each prime factor of the job's size to a random axis that it divides, or to none.
Ints random_slices(const Shape& shape, Generator& random) {
  Ints slices(shape.size(), 1);
  for (std::int64_t left = dist::size(), prime = 2; left > 1; ++prime) {
    for (; left % prime == 0; left /= prime) {
      Ints axes;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis].value() % (slices[axis] * prime) == 0)
          axes.push_back(static_cast<std::int64_t>(axis));
      }
      if (!axes.empty() && below(random, 5) > 0) slices[axes[below(random, std::ssize(axes))]] *= prime;
    }
  }
  return slices;
}

Tensors run_compiled(const Function& function, const Tensors& inputs) {
  return compile(trace(function, ports_for(inputs))).run(inputs);
}

void check_random_strategy(const Function& function, const Tensors& inputs, Generator& random) {
  dist::Strategy strategy;
  std::string text;
  for (const Tensor& input : inputs)
    text += to_string(Shape(strategy.emplace_back(random_slices(input.shape(), random))));
  CAPTURE(text);
  nn::Lambda cell(function);
  cell.shard(strategy);
  CHECK_CLOSE(run_compiled(cell, inputs), call_eagerly(function, inputs), 1e-9);
  CHECK_CLOSE(run_compiled(gradient_of(cell, true), inputs),
              call_eagerly(gradient_of(function, true), inputs), 1e-8);
}

struct EvenCase {
  std::string name;
  std::vector<Shape> shapes;
  Function function;
};

std::vector<EvenCase> even_cases() {
  const Tensor rows = cast(values({0, 11, -1, 5, 5, 7, -12, 3}, {4, 2}), DType::int64);
  return {
      {"matmul", {{12, 4}, {4, 12}}, product},
      {"batched matmul", {{4, 2, 12}, {1, 12, 4}}, product},
      {"linear", {{2, 4, 12}, {4, 12}, {4}}, [](T x, T w, T b) { return linear(x, w, b); }},
      {"conv",
       {{4, 12, 4, 4}, {4, 12, 3, 3}},
       [](T x, T w) { return conv(x, w, {.strides = {2}, .pads = {1}}); }},
      {"depthwise", {{2, 4, 6}, {12, 1, 3}}, [](T x, T w) { return conv(x, w, {.groups = 4}); }},
      {"grouped", {{4, 12, 6}, {4, 6, 3}}, [](T x, T w) { return conv(x, w, {.groups = 2}); }},
      {"pooling", {{4, 12, 4, 4}}, [](T x) { return max_pool(x, {2}) + avg_pool(x, {2}); }},
      {"broadcasting", {{4, 1, 12}, {2, 12}}, [](T a, T b) { return where(a > b, a * b, exp(b)); }},
      {"reductions",
       {{4, 12, 2}},
       [](T x) {
         return Tensors{sum(x, {1}), mean(x, {0, 1}, true), amax(x, {1}),
                        amin(x),     prod(x, {0}),          argmax(x, 1)};
       }},
      {"softmax", {{4, 12}}, [](T x) { return softmax(x) + log_softmax(x, 0); }},
      {"layer_norm", {{4, 2, 12}, {12}, {12}}, [](T x, T g, T b) { return layer_norm(x, g, b); }},
      {"batch_norm",
       {{4, 12, 2}, {12}, {12}},
       [](T x, T g, T b) {
         const Moments m = channel_moments(x);
         return batch_norm(x, g, b, m.mean, m.variance);
       }},
      {"embedding", {{12, 4}}, [=](T x) { return gather(x, rows); }},
      {"attention",
       {{2, 4, 6, 2}, {2, 4, 4, 2}, {2, 1, 4, 2}},
       [](T q, T k, T v) { return attention(q, k, v, {.causal = true}); }},
      {"movement",
       {{4, 12}, {2, 12}},
       [](T a, T b) {
         return transpose(reshape(concat({a, slice(b, 0, 1), b}), {7, 6, 2}), {1, 0, 2}) *
                sum(reshape(a, {2, 6, 4}));
       }},
      {"clipping",
       {{4, 12}, {12}},
       [](T a, T b) {
         return std::tuple(clip_by_global_norm({a, b}), clip_by_norm({a, b}, 2, {.norm_type = 3}),
                           clip_by_norm({a, b}, 1, {.norm_type = inf}));
       }},
      {"a branch and a loop",
       {{4, 12}, {12, 12}},
       [](T x, T w) {
         const auto layer = [&](T y) { return tanh(matmul(y, w) / 4); };
         const Tensor y = call(switch_(sum(x) > 0, layer, [](T z) { return sin(z); }), x);
         return while_loop([](T i, T) { return i < 2; },
                           [&](T i, T z) { return std::tuple(i + 1, layer(z)); }, index_of(0), y)[1];
       }},
      {"sizes from data", {{4, 12}}, [](T x) { return gather(flatten(x), flat_nonzero(x > 0)) * 2; }},
      {"vmap",
       {{2, 4, 12}, {12, 4}},
       [](T x, T w) {
         return vmap([&](T row) { return dist::shard(product, {{1, 1}, {1, 1}})(row, w); })(x);
       }},
  };
}

struct Block : nn::CellOf<Block> {
  explicit Block(std::int64_t width)
      : norm1(child<nn::LayerNorm>("norm1", width)),
        query(child<nn::Dense>("query", width, width)),
        key(child<nn::Dense>("key", width, width)),
        value(child<nn::Dense>("value", width, width)),
        out(child<nn::Dense>("out", width, width)),
        norm2(child<nn::LayerNorm>("norm2", width)),
        up(child<nn::Dense>("up", width, 4 * width)),
        down(child<nn::Dense>("down", 4 * width, width)) {}

  Tensor construct(const Tensor& x) {
    const auto heads = [&](nn::Dense& project) {
      return swap_axes(reshape(project(norm1(x)), {x.dim(0), x.dim(1), 12, -1}), 1, 2);
    };
    const Tensor y =
        x + out(reshape(swap_axes(attention(heads(query), heads(key), heads(value)), 1, 2), x.shape()));
    return y + down(gelu(up(norm2(y))));
  }

  void split_between_ranks() {
    const Ints by_outputs{dist::size(), 1};
    const Ints by_inputs{1, dist::size()};
    CHECK(shard({}, {{"query.weight", by_outputs},
                     {"key.weight", by_outputs},
                     {"value.weight", by_outputs},
                     {"out.weight", by_inputs},
                     {"up.weight", by_outputs},
                     {"down.weight", by_inputs}})
              .empty());
  }

  nn::LayerNorm& norm1;
  nn::Dense& query;
  nn::Dense& key;
  nn::Dense& value;
  nn::Dense& out;
  nn::LayerNorm& norm2;
  nn::Dense& up;
  nn::Dense& down;
};

}  // namespace

TEST_SUITE("sharding") {
  TEST_CASE("the operator table under seeded random strategies") {
    Generator random(dist::size());
    const std::vector<OperatorCase> cases = operator_cases();
    // Where there are more ranks than CPUs, a part of the table saves the time.
    for (std::size_t i = 0; i<cases.size(); i += dist::size()> 2 ? dist::size() - 1 : 1) {
      const OperatorCase& test = cases[i];
      CAPTURE(test.name);
      if (const Tensors inputs = make_inputs(test, DType::float64); !inputs.empty())
        check_random_strategy(test.function, inputs, random);
    }
  }

  TEST_CASE("operators whose axes the ranks divide, under seeded random strategies") {
    Generator random(dist::size());
    for (const EvenCase& test : even_cases()) {
      CAPTURE(test.name);
      for (int trial = 0; trial < 6; ++trial) {
        Tensors inputs;
        for (const Shape& shape : test.shapes) inputs.push_back(random.normal(shape, 0, 1, DType::float64));
        check_random_strategy(test.function, inputs, random);
      }
    }
  }

  TEST_CASE("chains of products with random strategies, in both modes") {
    Generator random(1);
    for (int trial = 0; trial < 12; ++trial) {
      std::vector<Function> layers;
      Tensors inputs{random.normal({12, 12}, 0, 1, DType::float64)};
      for (int layer = 0; layer < 3; ++layer) {
        const Ints grid = random_slices({12, 12, 12}, random);
        layers.push_back(dist::shard(product, {{grid[0], grid[1]}, {grid[1], grid[2]}}));
        inputs.push_back(random.normal({12, 12}, 0, 0.3, DType::float64));
      }
      nn::Lambda chain([&](T x, T a, T b, T c) { return layers[2](tanh(layers[1](layers[0](x, a), b)), c); });
      chain.set_parallel({.mode = trial % 2 == 0 ? dist::Mode::semi_auto_parallel : dist::Mode::auto_parallel,
                          .full_batch = true});
      const Function plain = [](T x, T a, T b, T c) { return matmul(tanh(matmul(matmul(x, a), b)), c); };
      CHECK_CLOSE(run_compiled(chain, inputs), call_eagerly(plain, inputs), 1e-10);
      CHECK_CLOSE(run_compiled(gradient_of(chain, true), inputs),
                  call_eagerly(gradient_of(plain, true), inputs), 1e-10);
    }
  }

  TEST_CASE("what a strategy splits is computed in pieces, with nothing gathered first") {
    const std::int64_t n = dist::size();
    const auto check = [](const Function& function, const dist::Strategy& strategy,
                          const std::vector<Shape>& shapes, const std::string& piece) {
      Tensors inputs;
      for (const Shape& shape : shapes) inputs.push_back(ones(shape));
      const std::string plan =
          plan_text(compile(trace(dist::shard(function, strategy), ports_for(inputs))), inputs);
      CAPTURE(plan);
      CHECK_LT(plan.find(piece), plan.find("all_gather"));
    };
    check(product, {{1, 1}, {1, n}}, {{5, 3}, {3, 2 * n}}, "matmul(float32[5, 3], float32[3, 2])");
    check([](T x, T w) { return conv(x, w); }, {{1, n, 1}, {1, n, 1}}, {{1, n, 7}, {2, n, 3}},
          "conv(float32[1, 1, 7], float32[2, 1, 3])");
    check([](T x, T w) { return conv(x, w); }, {{n, 1, 1}, {1, 1, 1}}, {{n, 2, 7}, {2, 2, 3}},
          "conv(float32[1, 2, 7]");
    check([](T q) { return attention(q, q, q); }, {{1, n, 1, 1}}, {{2, n, 3, 4}},
          "attention(float32[2, 1, 3, 4]");
    check([](T x) { return softmax(x); }, {{n, 1}}, {{n, 5}}, "softmax(float32[1, 5])");
    check([](T x) { return layer_norm(x, ones({5}), zeros({5})); }, {{n, 1}}, {{n, 5}},
          "layer_norm(float32[1, 5]");
    check([](T x) { return gather(x, arange(3)); }, {{n, 1}}, {{2 * n, 5}}, "gather(float32[2, 5]");
    check([](T x) { return sum(x); }, {{n}}, {{7 * n}}, "sum(float32[7])");
  }

  TEST_CASE("a sharded model trains as a whole one does") {
    const train::Dataset data = table(24).batch(12);
    Mlp alone = seeded<Mlp>();
    const Tensors expected = outcome_of_training(alone, data);
    const std::int64_t n = dist::size();
    for (const dist::Mode mode : {dist::Mode::semi_auto_parallel, dist::Mode::auto_parallel}) {
      for (const bool full_batch : {false, true}) {
        for (const bool has_plan : {false, true}) {
          seed_random(7 + dist::rank());  // all get the weights of rank 0
          Mlp net;
          if (has_plan) {
            net.first.shard({{1, 1}}, {{"weight", {n, 1}}});
            net.second.shard({{1, n}}, {{"weight", {1, n}}});
            net.head.set_data_parallel();
          }
          net.set_parallel({.mode = mode, .full_batch = full_batch});
          CHECK_CLOSE(outcome_of_training(net, full_batch ? data : own_rows(data)), expected, 1e-5);
          CHECK_EQ(net.first.weight.has_data(), !has_plan || n == 1);
        }
      }
    }
  }

  TEST_CASE("operators without a strategy split the batch, or follow their neighbours") {
    if (dist::size() == 1) {
      CHECK_EQ(dist::shard(product, {{1, 2}, {2, 1}})(ones({2, 2}), ones({2, 2})).tensor().count(), 4);
      return;
    }
    const Tensor x = ones({12, 6});
    const auto second_product = [&](dist::Mode mode, bool splits_batch) {
      Mlp net;
      net.first.shard({{1, 1}}, {{"weight", {dist::size(), 1}}});
      if (splits_batch) net.second.set_data_parallel();
      net.set_parallel({.mode = mode, .full_batch = true});
      const std::string plan = plan_text(net.compile(x), {x});
      return plan.substr(plan.find("matmul(", plan.find("matmul(") + 1));
    };
    const std::string by_rows = fmt::format("matmul(float32[{}, 24]", 12 / dist::size());
    CHECK(second_product(dist::Mode::semi_auto_parallel, false).starts_with(by_rows));
    CHECK(second_product(dist::Mode::auto_parallel, true).starts_with(by_rows));
    CHECK(second_product(dist::Mode::auto_parallel, false)
              .starts_with(fmt::format("matmul(float32[12, {}]", 24 / dist::size())));
  }

  TEST_CASE("mixed precision, recomputing, accumulation and dropout in a sharded step") {
    const auto outcome = [](bool is_sharded) {
      Mlp net = seeded<Mlp>();
      net.first.recompute();
      net.second.register_forward_hook(
          [](const std::string&, const Values&, const Value& y) { return Value(dropout(y, 0.25)); });
      if (is_sharded) net.shard({}, {{"first.weight", {dist::size(), 1}}});
      seed_random(is_sharded ? dist::rank() : 0);
      return outcome_of_training(net, table(24).batch(6),
                                 {.amp = Amp::O2,
                                  .loss_scale_manager = train::DynamicLossScaleManager(1 << 20),
                                  .step = {.accumulation_steps = 2}});
    };
    CHECK_CLOSE(outcome(true), outcome(false), 2e-3);
  }

  TEST_CASE("a sharded parameter can still be read, assigned, used eagerly and exported") {
    Mlp alone = seeded<Mlp>();
    Mlp net = seeded<Mlp>();
    CHECK_EQ(net.shard({}, {{"first.weight", {dist::size(), 1}}, {"absent", {1}}}),
             std::vector<std::string>{"absent"});
    const Tensor x = Generator(1).normal({5, 6});
    CHECK_CLOSE(net(x), alone(x));
    CHECK_SAME(net.first.weight, alone.first.weight);
    CHECK_CLOSE(net(x), alone(x));
    for (Mlp* each : {&alone, &net}) assign(each->first.weight, 0.25);
    CHECK_CLOSE(net(x), alone(x));
    CHECK_CLOSE(grad(net)(x).tensor(), grad(alone)(x).tensor());
    const auto file = shared_file(fmt::format("exported{}.onnx", dist::rank()));
    nn::export_cell(net, {x}, file);
    CHECK_CLOSE(compile(load(file)).run({x})[0], alone(x));
    net.set_inputs({TensorType{DType::float32, {-1, 6}}});
    CHECK_CLOSE(net(slice(x, 0, 2)), alone(slice(x, 0, 2)));
  }

  TEST_CASE("a tensor-parallel transformer block keeps only its share, and moves only activations") {
    Generator random(2);
    const Tensor x = random.normal({2, 3, 192});
    const Tensor target = random.normal(x.shape());
    const auto train_block = [&](bool is_sharded) {
      const std::size_t before = bytes_in_use();
      Block block = seeded<Block>(192);
      if (is_sharded) block.split_between_ranks();

      optim::AdamW optimizer(block.trainable_params(), 1e-3, {.eps = 1e-4});
      std::vector<double> losses;
      {
        train::TrainOneStepCell step(train::WithLossCell(block, nn::MSELoss()), optimizer, 1,
                                     {.clip_norm = 1});
        for (int i = 0; i < 4; ++i) losses.push_back(step(x, target).item<double>());
        const std::string plan = plan_text(step.compile(x, target), {x, target});
        CHECK_EQ(occurrences(plan, "all_gather"), 0);
        CHECK_EQ(contains(plan, "all_reduce(float32[2, 3, 192])"), is_sharded && dist::size() > 1);
      }
      return std::pair(values(losses), static_cast<double>(bytes_in_use() - before));
    };
    const auto [losses, bytes] = train_block(false);
    const auto [sharded_losses, sharded_bytes] = train_block(true);
    CHECK_CLOSE(sharded_losses, losses, 1e-5);
    CHECK_LT(select(losses, 0, 3).item<double>(), 0.9 * select(losses, 0, 0).item<double>());
    CHECK_LT(sharded_bytes / bytes, 1.0 / dist::size() + 0.03);
  }

  TEST_CASE("strategies that do not fit are refused") {
    const Tensor x = ones({12, 12});
    CHECK_FAILS(ValueError, "do not divide", dist::shard(product, {{5, 1}, {1, 1}})(x, x));
    CHECK_FAILS(ValueError, "each axis", dist::shard(product, {{1}, {1, 1}})(x, x));
    CHECK_FAILS(ValueError, "2 tensors", dist::shard(product, {{1, 1}})(x, x));
    CHECK_FAILS(ValueError, "positive", Mlp().shard({}, {{"head.weight", {0, 1}}}));
    if (dist::size() == 1) return;
    const std::int64_t n = dist::size();
    CHECK_FAILS(ValueError, "cannot be shared", dist::shard(product, {{12, 1}, {1, 1}})(x, x));
    CHECK_FAILS(ValueError, "cannot be shared", compile(dist::shard(product, {{n, 1}, {1, n}}))(x, x));
    CHECK_FAILS(ValueError, "belong together", compile(dist::shard(product, {{1, n}, {1, 1}}))(x, x));
    CHECK_FAILS(RuntimeError, "out of range",
                compile(dist::shard([](T rows) { return gather(rows, index_of(12)); }, {{n, 1}}))(x));
    CHECK_FAILS(RuntimeError, "disagree about the sharded graph",
                compile(dist::shard(product, {{n, 1}, {1, 1}}))(x, ones({12, 1 + dist::rank()})));

    Mlp net = seeded<Mlp>();
    net.set_parallel(data_parallel).shard({{n, 1}});
    CHECK_FAILS(ValueError, "not data_parallel",
                train::TrainOneStepCell(net, optim::SGD(net.trainable_params()))(ones({12, 6})));
    nn::Lambda scaled([](T y, T factor) { return y * factor; });
    scaled.set_parallel({.mode = dist::Mode::semi_auto_parallel});
    CHECK_FAILS(RuntimeError, "same on all ranks", scaled(x, number(dist::rank())));
  }
}

TEST_CASE("tensordump writes a slice as it is computed, or as it is taken" * doctest::test_suite("dump")) {
  Generator random(4);
  const Tensor x = random.normal({64, 64});
  const Tensor w = random.normal({64, 64});
  const Function layer = dist::shard(product, {{1, 2}, {2, 1}});
  const std::string stem = shared_file(fmt::format("rank_{}_mul1_mul2", dist::rank()));
  nn::Lambda net([&](T a, T b) {
    const Tensor first = layer(a, b);
    tensordump(stem + ".npy", first, "out");
    tensordump(stem + ".npy", first, "in");
    return layer(first, b);
  });
  net.set_parallel(semi_auto);
  const Tensor first = matmul(x, w);
  CHECK_CLOSE(net(x, w).tensor(), matmul(first, w), 1e-4);
  CHECK_CLOSE(load_tensor(stem + "_float32_0.npy"), first, 1e-5);
  const std::int64_t half = dist::rank() / (dist::size() / 2);
  CHECK_CLOSE(load_tensor(stem + "_in_float32_1.npy"), slice(first, 1, 32 * half, 32 * half + 32), 1e-5);

  // The grid is [rows, depth, columns], row-major.
  if (dist::size() < 4) return;
  compile([&](T a, T b) {
    tensordump(shared_file("{rank}"), dist::shard(product, {{2, 1}, {1, 2}})(a, b));
  })(x, w);
  const Tensor block = split(split(first, 0, {32, 32})[dist::rank() / 2], 1, {32, 32})[dist::rank() % 2];
  CHECK_CLOSE(load_tensor(shared_file(fmt::format("rank{}_float32_2.npy", dist::rank()))), block, 1e-5);
}
