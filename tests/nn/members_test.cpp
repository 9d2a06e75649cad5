// What a cell owns: members that are replaced or were never added, and objects that it only refers to.
#include "support/testing.hpp"

namespace {

using T = const Tensor&;
using Names = std::vector<std::string>;

Names names_of(const nn::Cell& cell) {
  Names names;
  for (const Parameter& parameter : cell.get_parameters()) names.push_back(parameter.name());
  return names;
}

struct Gain : nn::CellOf<Gain> {
  explicit Gain(double factor = 2) : w(parameter("w", number(factor))) {}
  Tensor construct(T x) const { return x * w; }
  Parameter w;
};

struct Pair : nn::CellOf<Pair> {
  Gain& a = child<Gain>("a", 2);
  Gain& b = child<Gain>("b", 3);
  Tensor construct(T x) { return a(x) + 10 * b(x); }
};

train::TrainOneStepCell step_of(nn::Cell& net) { return {net, optim::SGD(net.trainable_params(), 1)}; }

}  // namespace

TEST_CASE("a parameter that is assigned to a member is compiled, trained and saved in its place") {
  const TemporaryFolder folder;
  Pair net;
  CHECK_SAME(net.compile_and_run(number(1)), number(32));
  net.a.w = Parameter(number(5));
  CHECK_SAME(net.compile_and_run(number(1)), number(35));
  step_of(net)(number(1));
  train::save_checkpoint(net, folder / "net.safetensors");
  CHECK_SAME(load_tensors(folder / "net.safetensors").at("a.w"), number(4));

  Parameter copy = net.a.w;
  copy = Parameter(number(0));
  CHECK(net.get_parameters()[0].is(net.a.w));

  net.b.w = net.a.w;
  CHECK(names_of(net) == Names{"a.w"});
  step_of(net)(number(1));
  CHECK_SAME(net.b.w, number(4 - 11));
}

TEST_CASE("a layer's parameters can be replaced and removed after it has moved") {
  nn::SequentialCell net(nn::Dense(2, 2));
  auto& dense = dynamic_cast<nn::Dense&>(net[0]);
  dense.weight = Parameter(ones({3, 2}));
  dense.bias = Parameter();
  CHECK(names_of(net) == Names{"0.weight"});
  CHECK_SAME(net.get_parameters()[0], ones({3, 2}));
}

TEST_CASE("a member that was not made by child is refused") {
  struct Plain : nn::CellOf<Plain> {
    nn::Dense a{2, 2};
    Tensor construct(T x) { return a(x); }
  } plain;
  CHECK_FAILS(ValueError, "neither trained nor saved; make it with `child`", plain(ones({1, 2})));

  struct Listed : nn::CellOf<Listed> {
    std::vector<Gain> layers = std::vector<Gain>(2);
    Tensor construct(T x) { return layers[1](x); }
  } listed;
  CHECK_FAILS(ValueError, "not its child", listed.compile_and_run(number(1)));

  struct Dropping : nn::CellOf<Dropping> {
    nn::ReLU relu;
    nn::Dropout drop{0.5};
    Tensor construct(T x) { return drop(relu(x)); }
  } dropping;
  CHECK_SAME(dropping(number(1)), number(1));
  dropping.set_train();
  CHECK_FAILS(ValueError, "set_train does not reach it", dropping(number(1)));
}

TEST_CASE("a step refuses a weight that nothing would train or save, but takes a teacher") {
  struct Loose : Pair {
    Loose() {
      register_forward_hook(
          [w = gain](const std::string&, const Values&, const Value& y) { return y.tensor() * w; });
    }
    Parameter gain{number(1), "gain"};
  } loose;
  CHECK_FAILS(ValueError, "'gain', which belongs to no cell", step_of(loose)(number(1)));
  loose.gain.set_requires_grad(false);
  CHECK_SAME(step_of(loose)(number(1)), number(32));

  nn::SequentialCell teacher(Gain(5), nn::Dropout());
  Gain student;
  train::TrainOneStepCell step(train::WithLossCell(student, nn::Lambda([&](T y, T x) {
                                                     return square(y - stop_gradient(teacher(x)));
                                                   })),
                               optim::SGD(student.trainable_params(), 0.5));
  step.set_train();
  step(number(1), number(1));
  CHECK_SAME(student.w, number(5));
}

TEST_CASE("an optimizer that was made before a replacement is refused") {
  for (const bool replaces_child : {false, true}) {
    Pair net;
    train::TrainOneStepCell step = step_of(net);
    step(number(1));
    if (replaces_child) {
      net.insert_child_to_cell("b", Gain());
    } else {
      net.b.w = Parameter(number(1));
    }
    CHECK_FAILS(ValueError, "make the optimizer after replacing", step(number(1)));
  }
}

TEST_CASE("a replacement may wrap the member that it replaces, any number of times") {
  Pair net;
  net.insert_child_to_cell("a", nn::SequentialCell(net.a, nn::ReLU()));
  check_every_way(net, {values({1, -1})}, {values({32, -30})});
  CHECK(names_of(net) == Names{"a.0.w", "b.w"});

  struct Adapted : nn::CellOf<Adapted> {
    explicit Adapted(Gain& wrapped) : base(child("base", Held<Gain>(wrapped))) {}
    Tensor construct(T x) { return base(x) + extra(x); }
    Gain& base;
    Gain& extra = child<Gain>("extra", 100);
  };
  net.insert_child_to_cell("a", Adapted(net.a));
  check_every_way(net, {values({1, -1})}, {values({132, -130})});
  CHECK(names_of(net) == Names{"a.base.0.w", "a.extra.w", "b.w"});

  net.insert_child_to_cell("a", net.a);
  check_every_way(net, {values({1, -1})}, {values({32, -32})});
  CHECK(names_of(net) == Names{"a.w", "b.w"});
}

TEST_CASE("two new children get their own names, and two members can change places") {
  Pair net;
  net.insert_child_to_cell("a", net.b);
  net.insert_child_to_cell("b", net.a);
  CHECK_SAME(net(number(1)), number(23));
  net.insert_child_to_cell("a", Gain(1));
  net.insert_child_to_cell("b", Gain(1));
  net.a.insert_child_to_cell("inner", Gain());
  CHECK(names_of(net) == Names{"a.w", "b.w"});
  CHECK_SAME(net.compile_and_run(number(1)), number(11));
}

TEST_CASE("an object that was given by name and has ended is an error") {
  auto layer = std::make_unique<Gain>();
  nn::SequentialCell net(*layer);
  nn::MixedPrecision wrapper(*layer, Amp::O0);
  const Function function = *layer;
  const auto compiled = compile(*layer);
  net.compile_and_run(number(1));
  layer.reset();
  CHECK_FAILS(ValueError, "the child '0'", net.compile_and_run(number(1)));
  CHECK_FAILS(ValueError, "destroyed", net.compile_and_run(number(1)));
  CHECK_FAILS(ValueError, "destroyed", net.get_parameters());
  CHECK_FAILS(ValueError, "destroyed", net[0]);
  CHECK_FAILS(ValueError, "destroyed", wrapper(number(1)));
  CHECK_FAILS(ValueError, "destroyed", function(number(1)));
  CHECK_FAILS(ValueError, "destroyed", compiled(number(1)));
}

TEST_CASE("a model's optimizer, metric or callback that has ended is an error") {
  Gain net;
  const train::Dataset data({ones({1}), ones({1})});
  auto optimizer = std::make_unique<optim::SGD>(net.trainable_params());
  auto metric = std::make_unique<train::MAE>();
  auto callback = std::make_unique<train::Callback>();
  train::Model model(net, nn::MSELoss(), *optimizer, {.metrics = {{"mae", *metric}}});
  const train::TrainOptions options{.callbacks = {*callback}};
  model.train(1, data, options);
  callback.reset();
  CHECK_FAILS(ValueError, "destroyed", model.train(1, data, options));
  metric.reset();
  CHECK_FAILS(ValueError, "destroyed", model.eval(data));
  optimizer.reset();
  CHECK_FAILS(ValueError, "the child 'optimizer'", model.train(1, data));
}

TEST_CASE("a compiled function follows the phase and the parameters of a cell that it calls") {
  nn::Dropout drop(0.5);
  nn::Dense layer(1, 1, {.has_bias = false});
  assign(layer.weight, 1);
  const auto fast = compile([&](const Tensor& x) { return drop(layer(x)); });
  const Tensor x = ones({64, 1});
  CHECK_SAME(fast(x), x);
  drop.set_train();
  CHECK(all(abs(fast(x) - 1) == 1).item<bool>());
  drop.set_train(false);
  CHECK_SAME(fast(x), x);
  CHECK(fast.traces() == 2);
  layer.weight = Parameter(full({1, 1}, 3));
  CHECK_SAME(fast(x), x * 3);
}
