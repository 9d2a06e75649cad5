#include "support/onnx_export.hpp"

#include "ops/operator_table.hpp"
#include "support/gradients.hpp"

namespace {

using T = const Tensor&;

void check_calls(const std::string& name, const Function& function, const std::vector<Port>& ports,
                 const std::vector<Tensors>& calls) {
  const Graph graph = trace(function, ports);
  for (const Tensors& inputs : calls) check_export(name, graph, inputs, call_eagerly(function, inputs), 1e-5);
}

const Port rows{"x", {DType::float32, {"batch", 3}}};
const Port count{"n", {DType::int32, {}}};

}  // namespace

TEST_CASE("ONNX export of the operator table") {
  for (const OperatorCase& test : operator_cases()) {
    CAPTURE(test.name);
    const Tensors inputs = make_inputs(test, DType::float32);
    check_calls(test.name, test.function, ports_for(inputs), {inputs});
  }
}

TEST_CASE("ONNX export of branches and loops") {
  Generator random(1);
  const Tensor weight = random.normal({3, 3});
  const std::vector<Function> layers{[](T x) { return relu(x); }, [&](T x) { return matmul(x, weight); },
                                     [](T x) { return slice(x, 1, 1); }};
  const auto calls = [&](const std::vector<int>& counts) {
    std::vector<Tensors> all;
    for (const int n : counts) all.push_back({random.normal({all.size() + 1, 3}), index_of(n)});
    return all;
  };
  check_calls(
      "switch_layer", [&](T x, T n) { return call(switch_layer(n, layers), x); }, {rows, count},
      calls({0, 1, 2, -2}));

  const auto repeating = [](const Function& layer) {
    return [layer](T x, T n) {
      const auto step = [&](T i, T y) { return std::pair(i + 1, call(layer, y).tensor()); };
      return std::get<1>(while_loop([&](T i, T) { return i < n; }, step, index_of(0), x));
    };
  };
  const Function recurrence = repeating([&](T y) { return tanh(matmul(y, weight)); });
  check_calls("loop", recurrence, {rows, count}, calls({0, 1, 4}));
  check_calls("loop gradient", gradient_of(recurrence), {rows, count}, calls({0, 3}));
  check_calls("growing loop", repeating([](T y) {
                return concat({y, y * 2}, 0);
              }),
              {rows, count}, calls({0, 3}));
}

TEST_CASE("ONNX export of symbolic sizes") {
  Generator random(2);
  const Tensor filters = random.normal({2, 2, 3, 3});
  const auto resampling = [&](T x) {
    const Tensor y = conv(x, filters, {.strides = {2}, .pad_mode = PadMode::same});
    return std::tuple(
        conv_transpose(y, filters, {.strides = {2}}), max_pool(y, {2}, {.pad_mode = PadMode::same}),
        slice(flatten(x), 0, x.dim(2) / 2, -1, 3) + cast(sum(sizes_as_tensor(y.shape())), x.dtype()),
        flat_nonzero(x > 1));
  };
  const std::vector<Port> ports{{"image", {DType::float32, {"batch", 2, "height", "width"}}}};
  check_calls("sizes", resampling, ports, {{random.normal({1, 2, 7, 8})}, {random.normal({3, 2, 10, 5})}});

  const TemporaryFolder folder;
  save(trace(resampling, ports), folder / "model.onnx");
  CHECK(load(folder / "model.onnx").inputs()[0].type == ports[0].type);
}

TEST_CASE("ONNX export of what ONNX defines differently") {
  const Tensor x = values({-300, -1.5, 2.5, 300}, {1, 1, 4});
  const auto function = [](T v) {
    return std::tuple(cast(v, DType::int8), -cast(v, DType::uint8),
                      max_pool(v, {1}, {.strides = {2}, .ceil_mode = true}));
  };
  check_calls("corners", function, ports_for({x}), {{x}});
}

TEST_CASE("ONNX export of cumprod overflows only where its result does") {
  const Graph graph = trace([](T x) { return cumprod(x, -2); }, {rows});
  check_export("cumprod", graph, {values({0, 0x1p-100, 1, 1e30, 0x1p100, 2, 1e30, 0x1p100, 3}, {3, 3})},
               {values({0, 0x1p-100, 1, 0, 1, 2, 0, 0x1p100, 6}, {3, 3})});
  check_export("cumprod of nothing", graph, {zeros({0, 3})}, {zeros({0, 3})});
}

TEST_CASE("ONNX export of a cell keeps the names of its weights") {
  nn::SequentialCell net(nn::Dense(3, 4), nn::ReLU(), nn::Dense(4, 2));
  const Graph graph = trace(net, {rows});
  const Tensor x = Generator(3).normal({5, 3});
  check_export("cell", graph, {x}, {net(x)});
  check_export("obfuscated cell", unlock(obfuscate(graph, {1.0, 7}), 7), {x}, {net(x)});

  const TemporaryFolder folder;
  save(graph, folder / "model.onnx");
  const NamedTensors weights = load(folder / "model.onnx").weights();
  CHECK(weights.size() == 4);
  for (const auto& [name, weight] : graph.weights()) CHECK_SAME(weights.at(name), weight);
}

TEST_CASE("what ONNX cannot hold is named, and no file is left") {
  const TemporaryFolder folder;
  const auto printing = [](T x) {
    print(x);
    return x + 1;
  };
  CHECK_FAILS(UnsupportedError, "ONNX has nothing for these operators: print",
              save(trace(printing, {rows}), folder / "model.onnx"));
  CHECK(folder.files().empty());
}
