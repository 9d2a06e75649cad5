// One training step: clipping, accumulation, skipping, mixed precision and loss scaling.
#include <set>
#include "support/testing.hpp"

namespace {

using T = const Tensor&;

/// Its loss is `sum(w * x)`, so x is the gradient.
struct Linear : nn::CellOf<Linear> {
  Parameter w = parameter("w", zeros({2}));
  Tensor construct(T x) const { return sum(w * x); }
};

struct Routed : nn::CellOf<Routed> {
  nn::CellList& experts = child<nn::CellList>("experts", Linear(), Linear(), Linear());
  Tensor construct(T x, T which) const { return call(experts[which], x); }
};

Tensor state_of(const nn::Cell& cell, const std::string& name) {
  const Parameters all = cell.get_parameters();
  return all.at(std::ranges::find(all, name, &Parameter::name) - all.begin());
}

nn::SequentialCell small_convolutional_net() {
  return nn::SequentialCell(nn::Conv2d(3, 8, 3), nn::BatchNorm(8), nn::ReLU(), nn::MaxPool2d(2, 2),
                            nn::Conv2d(8, 8, 3, {.stride = {2}}), nn::AvgPool2d(2, 1), nn::Flatten(),
                            nn::LayerNorm(8), nn::Dropout(0.1), nn::Dense(8, 4));
}

}  // namespace

TEST_CASE("a step returns the loss before its update, and starts the backward pass from sens") {
  for (const bool is_compiled : {false, true}) {
    Linear net;
    train::TrainOneStepCell step(net, optim::SGD(net.trainable_params(), 1), 2);
    step.set_compiled(is_compiled);
    CHECK_SAME(step(values({1, 2})), number(0));
    CHECK_SAME(step(values({1, 2})), number(-10));
    CHECK_SAME(net.w, values({-4, -8}));
  }
}

TEST_CASE("gradients are unscaled, then transformed, then clipped") {
  Linear net;
  const train::StepOptions options{
      .transform_gradients = [](const Tensors& all) { return clip_by_value(all, {}, 4); }, .clip_norm = 1};
  train::TrainOneStepWithLossScaleCell step(net, optim::SGD(net.trainable_params(), 1),
                                            train::FixedLossScaleManager(), options);
  step(values({3, 100}));
  CHECK_CLOSE(net.w, values({-0.6, -0.8}));
  step(values({0.1, 0}));
  CHECK_CLOSE(net.w, values({-0.7, -0.8}));
}

TEST_CASE("accumulation updates with the mean, and a NaN costs one update") {
  Linear net;
  optim::SGD optimizer(net.trainable_params(), 1);
  train::TrainOneStepCell step(net, optimizer, 1, {.accumulation_steps = 2});
  for (const double x : {not_a_number, 1.0, 2.0}) {
    step(values({x, 1}));
    CHECK_SAME(net.w, zeros({2}));
  }
  step(values({4, 1}));
  CHECK_SAME({net.w, optimizer.global_step()}, {values({-3, -1}), Tensor::from({1})});
}

TEST_CASE("skip_unused leaves the weights and the state of other branches alone") {
  for (const bool skip_unused : {false, true}) {
    for (const int accumulated : {1, 2}) {
      for (const bool is_compiled : {false, true}) {
        Routed net;
        for (const Parameter& w : net.trainable_params()) assign(w, 1);
        train::TrainOneStepCell step(net,
                                     optim::Momentum(net.trainable_params(), 1, 0.5,
                                                     {.weight_decay = 0.5, .skip_unused = skip_unused}),
                                     1, {.accumulation_steps = accumulated, .clip_norm = 100});
        step.set_compiled(is_compiled);
        for (const int which : {0, 1}) {
          for (int i = 0; i < accumulated; ++i) step(values({2, 2}), index_of(which));
        }
        const auto first_of = [&](const char* name) { return select(state_of(step, name), 0, 0); };
        CHECK_SAME(stack({first_of("experts.0.w"), first_of("experts.1.w"), first_of("experts.2.w"),
                          first_of("moments.experts.0.w")}),
                   skip_unused ? values({-1.5, -1.5, 1, 2.5}) : values({-2, -2, 0, 0.5}));
      }
    }
  }
}

TEST_CASE("skip_unused sees which branches the steps of a loop took") {
  struct Looping : nn::CellOf<Looping> {
    Routed& routed = child<Routed>("routed");
    Tensor construct(T x, T steps) {
      const auto body = [&](T i, T total) { return std::pair(i + 1, total + routed(x, i)); };
      return while_loop([&](T i, T) { return i < steps; }, body, index_of(0), number(0))[1];
    }
  } net;
  const Parameters weights = net.trainable_params();
  for (const Parameter& w : weights) assign(w, 1);
  train::TrainOneStepCell step(net, optim::SGD(weights, 1, {.weight_decay = 0.5, .skip_unused = true}));
  step(values({2, 0}), index_of(0));
  step(values({2, 0}), index_of(2));
  CHECK_SAME({weights[0], weights[1], weights[2]}, {values({-1.5, 0.5}), values({-1.5, 0.5}), ones({2})});
}

TEST_CASE("the dynamic loss scale falls on overflow and rises after a window without one") {
  Linear net;
  optim::SGD optimizer(net.trainable_params(), 1);
  train::TrainOneStepWithLossScaleCell step(net, optimizer, train::DynamicLossScaleManager(4, 2, 2));
  std::vector<double> scales;
  for (const double x : {1.0, 1.0, 1.0, inf, not_a_number, inf, inf, 1.0, 1.0, 1.0}) {
    assign(net.w, 0);
    const auto [loss, overflow, scale] = step(values({x, 1}));
    CHECK(overflow.item<bool>() == (x != 1));
    CHECK_SAME(net.w, x == 1 ? values({-1, -1}) : zeros({2}));
    scales.push_back(scale.item<double>());
  }
  CHECK(scales == std::vector<double>{4, 4, 8, 8, 4, 2, 1, 1, 1, 2});
  CHECK_SAME({optimizer.global_step(), state_of(step, "scale_sense"), state_of(step, "current_iterator_step"),
              state_of(step, "last_overflow_iterator_step")},
             {Tensor::from({6}), number(2), index_of(11), index_of(9)});
  for (int i = 0; i < 1000; ++i) step(values({inf, 1}));
  CHECK_FAILS(RuntimeError, "more than 1000 steps in a row", step(values({inf, 1})));
  CHECK_FAILS(ValueError, "at least 1", train::DynamicLossScaleManager(0.5));
}

TEST_CASE("a fixed loss scale that drops no update needs the optimizer to divide by it") {
  Linear net;
  const train::FixedLossScaleManager scale(8, false);
  CHECK_FAILS(ValueError, "loss_scale must be 8",
              train::TrainOneStepWithLossScaleCell(net, optim::SGD(net.trainable_params()), scale));
  train::TrainOneStepWithLossScaleCell step(net, optim::SGD(net.trainable_params(), 1, {.loss_scale = 8}),
                                            scale);
  step(values({inf, 1}));
  CHECK_SAME(net.w, values({-inf, -1}));
}

TEST_CASE("each level of mixed precision lowers its own operators") {
  using enum DType;
  const Tensor x = ones({2, 2});
  const Tensor row = ones({2});
  for (const DType half : {float16, bfloat16}) {
    const Tensor nearly_one = full({1, 1}, 1.0001);
    const auto dtypes_at = [&](Amp level) {
      const PrecisionScope scope(level, half);
      CHECK((matmul(nearly_one, nearly_one).item<double>() == 1) == (level != Amp::O0));
      return std::vector{matmul(x, x).dtype(), (x + x).dtype(), layer_norm(x, row, row).dtype(),
                         (arange(2) + 1).dtype()};
    };
    CHECK(dtypes_at(Amp::O0) == std::vector{float32, float32, float32, int64});
    CHECK(dtypes_at(Amp::O1) == std::vector{float32, float32, float32, int64});
    CHECK(dtypes_at(Amp::O2) == std::vector{half, half, float32, int64});
    CHECK(dtypes_at(Amp::O3) == std::vector{half, half, half, int64});
  }
}

TEST_CASE("float16 gradients really underflow and overflow, and bfloat16 ones do neither") {
  const auto step_with = [](DType half, double scale) {
    Linear net;
    const auto tiny_loss = [](T y, T factor) { return y * factor; };
    train::TrainOneStepWithLossScaleCell step(
        train::WithLossCell(nn::MixedPrecision(net, Amp::O2, half), nn::Lambda(tiny_loss)),
        optim::SGD(net.trainable_params(), 0x1p30), train::FixedLossScaleManager(scale));
    const bool overflow = std::get<1>(step(values({1, 2}), number(0x1p-30))).item<bool>();
    return overflow ? not_a_number : select(net.w, 0, 1).item<double>();
  };
  CHECK_SAME(values({step_with(DType::float16, 1), step_with(DType::float16, 0x1p24),
                     step_with(DType::float16, 0x1p45), step_with(DType::bfloat16, 1),
                     step_with(DType::bfloat16, 0x1p45)}),
             values({0, -2, not_a_number, -2, -2}));
}

TEST_CASE("a network learns at every level of mixed precision, and its weights stay float32") {
  const Tensor x = Generator(1).normal({16, 3, 8, 8});
  const Tensor labels = arange(16) % 4;
  for (const Amp level : {Amp::O0, Amp::O1, Amp::O2, Amp::O3}) {
    for (const DType half : {DType::float16, DType::bfloat16}) {
      seed_random(1);
      nn::SequentialCell net = small_convolutional_net();
      train::Model model(net, nn::SoftmaxCrossEntropyWithLogits({true, nn::Reduction::mean}),
                         optim::Adam(net.trainable_params(), 0.02), {.amp = level, .amp_dtype = half});
      const train::Dataset data = train::Dataset({x, labels}).batch(16);
      model.train(60, data);
      CHECK(model.eval(data).at("loss") < 0.2);
      for (const Parameter& weight : net.get_parameters()) CHECK(weight.dtype() == DType::float32);
    }
  }
}

TEST_CASE("a warm step is one graph that allocates nothing, with its heavy kernels in simd") {
  nn::SequentialCell net = small_convolutional_net();
  train::TrainOneStepWithLossScaleCell step(
      train::WithLossCell(net, nn::SoftmaxCrossEntropyWithLogits({true, nn::Reduction::mean})),
      optim::AdamW(net.trainable_params()), train::DynamicLossScaleManager(8), {.clip_norm = 1});
  step.set_train();
  const Tensors batch{Generator(1).normal({16, 3, 8, 8}), arange(16) % 4};
  const CompiledGraph graph = step.compile(batch[0], batch[1]);
  Session session(graph);
  Tensors outputs(3);
  session.run(batch, outputs);
  const Tensor weight = net.trainable_params()[0].clone();
  const std::size_t before = allocation_count();
  for (int i = 0; i < 3; ++i) session.run(batch, outputs);
  CHECK(allocation_count() == before);
  CHECK(all(weight != net.trainable_params()[0]).item<bool>());

  const PlanReport plan = graph.plan(batch);
  for (const char* kernel :
       {"matmul(", "conv(", "conv_weight_gradient(", "max_pool_gradient(", "avg_pool_gradient(",
        "batch_norm_with_moments(", "channel_sums(", "layer_norm_gradient(", ", sqrt, "}) {
    std::set<std::string> backends;
    for (const PlanStep& line : plan.steps) {
      if (contains(line.description, kernel)) backends.insert(line.backend);
    }
    INFO(std::string(kernel));
    CHECK(backends == std::set<std::string>{"simd"});
  }
}
