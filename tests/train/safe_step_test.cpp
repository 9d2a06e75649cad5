// A step neither spoils the weights nor leaves them untrained without a word.
#include "support/testing.hpp"

namespace {

using T = const Tensor&;

/// Its loss is `sum(w * x)`, so x is the gradient.
struct Line : nn::CellOf<Line> {
  explicit Line(DType dtype = DType::float32) : w(parameter("w", ones({1}, dtype))) {}
  Tensor construct(T x) const { return sum(w * x); }
  Parameter w;
};

Tensors copies_of(const nn::Cell& cell) {
  Tensors all;
  for (const Parameter& each : cell.get_parameters()) all.push_back(each.clone());
  return all;
}

}  // namespace

TEST_CASE("a gradient that is not finite is refused, and leaves the weights and all state as they were") {
  for (const bool is_compiled : {false, true}) {
    for (const std::optional<double> clip_norm : {std::optional<double>(), std::optional(1.0)}) {
      nn::SequentialCell net(nn::Dense(2, 2), nn::BatchNorm(2));
      train::TrainOneStepCell step(train::WithLossCell(net, nn::MSELoss()),
                                   optim::Adam(net.trainable_params()), 1, {.clip_norm = clip_norm});
      step.set_compiled(is_compiled).set_train();
      step(values({1, 2, 3, 5}, {2, 2}), ones({2, 2}));
      const Tensors before = copies_of(step);
      for (const double bad : {not_a_number, inf}) {
        CHECK_FAILS(RuntimeError, "not finite", step(values({1, 2, 3, bad}, {2, 2}), ones({2, 2})));
        CHECK_SAME(copies_of(step), before);
      }
    }
  }
}

TEST_CASE("with skip_unused, the gradient of the branch that ran is checked") {
  struct Routed : nn::CellOf<Routed> {
    nn::CellList& arms = child<nn::CellList>("arms", Line(), Line());
    Tensor construct(T x, T which) const { return call(arms[which], x); }
  } net;
  train::TrainOneStepCell step(net, optim::SGD(net.trainable_params(), 1, {.skip_unused = true}));
  step(values({3}), index_of(1));
  const Tensors trained{values({1}), values({-2})};
  CHECK_SAME(copies_of(net), trained);
  for (const int which : {0, 1})
    CHECK_FAILS(RuntimeError, "not finite", step(values({inf}), index_of(which)));
  CHECK_SAME(copies_of(net), trained);
}

TEST_CASE("a model names the step whose gradient is not finite, though its loss is") {
  Line net;
  train::Model model(nn::SequentialCell(net, nn::Lambda([](T y) { return sqrt(y); })), {},
                     optim::SGD({net.w}, 1));
  CHECK_FAILS(RuntimeError, "step 2", model.train(1, train::Dataset({values({1, 0})})));
  CHECK_SAME(net.w, values({0.5}));
}

TEST_CASE("the last step updates with the mean of what has accumulated") {
  const train::Dataset data({values({1, 2, 3, 6})});
  for (const auto& [steps, expected] : {std::pair{8, 1 - 3}, {3, 1 - 2 - 6}, {4, 1 - 3}}) {
    for (const bool sinks : {false, true}) {
      Line net;
      train::Model(net, {}, optim::SGD({net.w}, 1), {.step = {.accumulation_steps = steps}})
          .train(1, data, {.dataset_sink_mode = sinks});
      CHECK_CLOSE(net.w, full({1}, expected));
    }
  }

  Line net;
  train::TrainOneStepWithLossScaleCell step(net, optim::SGD({net.w}, 1), train::FixedLossScaleManager(),
                                            {.accumulation_steps = 8});
  step(number(1));
  step.update_in_next_call();
  step(number(3));
  step(number(100));
  CHECK_SAME(net.w, values({-1}));
}

TEST_CASE("a model that skipped every accumulated update says so") {
  Line net;
  train::Model model(net, {}, optim::SGD({net.w}, 1), {.step = {.accumulation_steps = 2}});
  CHECK_FAILS(RuntimeError, "every update was skipped",
              model.train(2, train::Dataset({values({1, not_a_number})})));
  model.train(1, train::Dataset({values({1, not_a_number, 2, 4})}));
  CHECK_SAME(net.w, values({-2}));
}

TEST_CASE("updates too small for a half float add up in its master, which follows an assignment") {
  for (const DType half : {DType::float16, DType::bfloat16}) {
    Line net(half);
    train::TrainOneStepCell step(net, optim::SGD({net.w}, 0x1p-14));
    const auto take = [&](int steps) {
      for (int i = 0; i < steps; ++i) step(ones({1}, half));
    };
    take(257);
    CHECK_SAME(net.w, values({1 - 0x1p-6}, half));
    assign(net.w, 0.5);
    take(256);
    CHECK_SAME(net.w, values({0.5 - 0x1p-6}, half));
  }
}

TEST_CASE("master weights resume, and a checkpoint without them does too") {
  const TemporaryFolder folder;
  const train::Dataset data({ones({3}, DType::float16)});
  const auto weight_after = [&](std::int64_t epochs, const std::string& from) {
    Line net(DType::float16);
    train::Model model(net, {}, optim::SGD({net.w}, 0x1p-14));
    if (!from.empty()) model.resume(from);
    model.train(epochs, data);
    model.save_checkpoint(folder / "run.safetensors");
    return net.w;
  };
  CHECK_SAME(weight_after(1, {}), values({1}, DType::float16));
  std::string bytes = read_file(folder / "run.safetensors");
  for (const char* name : {"master.w", "engine.crc32"}) bytes[bytes.find(name)] = '_';
  const std::string without = folder.write("without.safetensors", bytes);
  CHECK_SAME(weight_after(2, folder / "run.safetensors"), values({1 - 0x1p-11}, DType::float16));
  CHECK_SAME(weight_after(2, without), values({1}, DType::float16));
}

TEST_CASE("a loss that depends on no trained weight is refused") {
  for (const Function& flat : std::vector<Function>{stop_gradient, [](T y) { return round(y); },
                                                    [](T y) { return cast(y > 0, DType::float32); }}) {
    Line net;
    train::TrainOneStepCell step(nn::SequentialCell(net, nn::Lambda(flat)), optim::SGD({net.w}));
    CHECK_FAILS(ValueError, "depends on none of the weights", step(ones({1})));
  }
  Line net;
  train::TrainOneStepCell step(net, optim::SGD({net.w}));
  net.w.set_requires_grad(false);
  CHECK_FAILS(ValueError, "depends on none of the weights", step(ones({1})));
}
