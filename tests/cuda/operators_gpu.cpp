// The GPU's kernels against the reference ones.
#include <fstream>
#include <set>

#include "cuda/gpu.hpp"
#include "cuda/suites.hpp"
#include "dist/ranks.hpp"
#include "engine/graph/op.hpp"
#include "ir/operators.hpp"
#include "ops/operator_table.hpp"
#include "support/gradients.hpp"

namespace {

using T = const Tensor&;
using Cases = std::vector<OperatorCase>;

Tensors reference_results(const Function& function, const Tensors& inputs) {
  const EagerScope scope({.backend = "reference"});
  return call_eagerly(function, inputs);
}

Cases gradients_of(Cases cases) {
  for (OperatorCase& test : cases) test.function = gradient_of(test.function);
  return cases;
}

/// Eagerly and compiled, where the third run is a replay. Returns the operators that ran on the CPU.
std::set<std::string> check_on_gpu(const Cases& cases, DType dtype, double tolerance,
                                   const std::function<void(const OperatorCase&, Tensors&)>& change = {}) {
  std::set<std::string> declined;
  std::vector<std::pair<Tensors, CompiledGraph>> prepared;
  for (const OperatorCase& test : cases) {  // all are planned first, so that their kernels compile together
    CAPTURE(test.name);
    Tensors inputs = make_inputs(test, dtype);
    if (change) change(test, inputs);
    const Graph graph = trace(test.function, ports_for(inputs));
    compile(graph, {.optimize = false}).plan(on_gpu(inputs));
    const CompiledGraph& model = prepared.emplace_back(inputs, compile(graph, {.device = gpu()})).second;
    for (const PlanStep& step : model.plan(on_gpu(inputs)).steps) {
      const bool counts_trips = step.depth > 0 && contains(step.description, "(int64[") && step.bytes <= 24;
      if (!step.backend.empty() && step.backend != "cuda" && !counts_trips) declined.insert(step.op);
    }
  }
  for (std::size_t i = 0; i < cases.size(); ++i) {
    INFO(cases[i].name, ", case ", i);
    const auto& [inputs, model] = prepared[i];
    const Tensors expected = reference_results(cases[i].function, inputs);
    const Tensors resident = on_gpu(inputs);
    CHECK_CLOSE(call_eagerly(cases[i].function, resident), expected, tolerance);
    Session session(model);
    Tensors outputs(expected.size());
    for (int run = 0; run < 3; ++run) {
      session.run(resident, outputs);
      CHECK_CLOSE(outputs, expected, tolerance);
    }
    CHECK_SAME(resident, inputs);
  }
  return declined;
}

void check_declined(const std::set<std::string>& declined) {
  // The last lays out the others' inputs.
  const std::set<std::string> documented{
      "cofactors",   "cumprod",       "cumsum",         "det", "fft", "non_max_suppression",
      "position_in", "tree_ensemble", "true_positions", "copy"};
  for (const std::string& op : declined) CHECK_MESSAGE(documented.contains(op), op, " ran on the CPU");
}

Input small(const Shape& shape) { return {shape, -0.2, 0.2}; }

struct Draws {
  std::int64_t operator()(int low, int high) {
    return random.uniform({}, low, high + 1, DType::int64).item<std::int64_t>();
  }
  Generator random{5};
};

/// Whole numbers in [low, high), the same in each call.
Tensor indices_in(const Shape& shape, double low, double high) {
  const EagerScope scope({.backend = "reference"});
  return Generator(9).uniform(shape, low, high, DType::int64);
}

}  // namespace

// The tolerances are those of the CPU's backends.
TEST_SUITE("gpu operators") {
  TEST_CASE("the operator table in float32") {
    check_declined(check_on_gpu(operator_cases(), DType::float32, 1e-5));
  }
  TEST_CASE("the operator table in float64") {
    check_declined(check_on_gpu(operator_cases(), DType::float64, 1e-12));
  }
  TEST_CASE("the operator table in float16") {
    check_declined(check_on_gpu(operator_cases(), DType::float16, 4e-3));
  }
  TEST_CASE("the operator table in bfloat16") {
    check_declined(check_on_gpu(operator_cases(), DType::bfloat16, 3e-2));
  }

  TEST_CASE("the operator table's gradients") {
    check_declined(check_on_gpu(gradients_of(operator_cases()), DType::float32, 1e-5));
  }

  TEST_CASE("NaN and infinity pass through as they do on the CPU") {
    Cases cases = operator_cases();
    std::erase_if(cases, [](const OperatorCase& test) {
      return contains(test.taken_by, "eigen") || test.name.starts_with("Winograd");
    });
    check_on_gpu(cases, DType::float32, 1e-5, [](const OperatorCase& test, Tensors& inputs) {
      const std::vector<double> specials{not_a_number, inf, -inf, 0, -0.0, 1e-30, 100, -100, 3e38, -3e38};
      if (inputs[0].dtype() != DType::float32 || inputs[0].count() < std::ssize(specials)) return;
      const bool sums = contains(test.name, "norm") || contains(test.name, "pool") || test.name == "sum" ||
                        test.name == "mean";
      const std::span<float> elements = TensorOf<float>(inputs[0]).span();
      for (std::size_t i = 0; i < (sums ? 1 : specials.size()); ++i)
        elements[i * elements.size() / specials.size()] = static_cast<float>(specials[i]);
    });
  }

  TEST_CASE("products of transposed, sliced, broadcast and unaligned factors") {
    Draws between;
    Cases cases;
    for (int trial = 0; trial < 60; ++trial) {
      const auto size = [&] { return between(0, 3) == 0 ? 1 : between(2, 9); };
      const Ints sizes{between(1, 3), between(1, 3), size(), size(), size()};
      const auto factor = [&](std::int64_t rows, std::int64_t columns) {
        Ints wanted{between(0, 2) == 0 ? 1 : sizes[0], between(0, 2) == 0 ? 1 : sizes[1], rows, columns};
        Ints order{0, 1, 2, 3};
        for (int swaps = 0; swaps < 2; ++swaps) std::swap(order[between(0, 3)], order[between(0, 3)]);
        Shape stored(4, 0);
        for (std::size_t axis = 0; axis < 4; ++axis) stored[order[axis]] = wanted[axis];
        const std::int64_t cut = between(0, 3);
        const std::int64_t margin = between(0, 1);
        stored[cut] = stored[cut] + margin;
        return std::pair(stored, [=](T x) { return transpose(slice(x, cut, margin), order); });
      };
      const auto left = factor(sizes[2], sizes[3]);
      const auto right = factor(sizes[3], sizes[4]);
      cases.push_back({"matmul", {small(left.first), small(right.first), {sizes[4]}}, [=](T a, T b, T bias) {
                         const Tensor y = matmul(left.second(a), right.second(b));
                         return trial % 2 == 0 ? y : y + bias;
                       }});
    }
    CHECK(check_on_gpu(cases, DType::float32, 1e-5).empty());
    CHECK(check_on_gpu(gradients_of(cases), DType::float32, 1e-5).empty());
  }

  TEST_CASE("windows with any padding, stride, dilation and groups, on one to three axes") {
    Draws between;
    Cases cases;
    for (int trial = 0; trial < 24; ++trial) {
      ConvOptions options{.strides = {}, .pads = {}, .dilations = {}, .groups = between(1, 3)};
      const std::int64_t depth = between(1, 3);
      Shape image{between(1, 2), options.groups * depth};
      Shape filter{options.groups * between(1, 3), depth};
      Ints window;
      for (int axis = 0; axis <= trial % 3; ++axis) {
        image.push_back(between(5, 7));
        window.push_back(between(2, 3));
        filter.push_back(between(1, 3));
        options.strides.push_back(between(1, 3));
        options.dilations.push_back(between(1, 2));
        for (int side = 0; side < 2; ++side) options.pads.push_back(between(0, 1));
      }
      const PoolOptions pooling{.strides = options.strides, .pads = options.pads};
      cases.push_back({"conv", {small(image), small(filter)}, [=](T x, T w) { return conv(x, w, options); }});
      cases.push_back({"max_pool", {small(image)}, [=](T x) { return max_pool(x, window, pooling); }});
      cases.push_back({"avg_pool", {small(image)}, [=](T x) { return avg_pool(x, window, pooling); }});
    }
    for (const Cases& each : {cases, gradients_of(cases)}) {
      CHECK(check_on_gpu(each, DType::float32, 1e-5).empty());
      CHECK(check_on_gpu(each, DType::float16, 4e-3).empty());  // which has the channels last
    }
  }

  TEST_CASE("reductions and rows that take many blocks") {
    Cases cases;
    for (const Shape& shape : {Shape{3, 70'001}, Shape{70'001, 3}, Shape{300, 257}}) {
      for (const Ints& axes : {Ints{0}, Ints{1}, Ints{0, 1}})
        cases.push_back(
            {"mean and amax", {small(shape)}, [=](T x) { return mean(x, axes) + amax(x, axes); }});
      for (const std::int64_t axis : {0, 1}) {
        cases.push_back({"argmax", {small(shape)}, [=](T x) { return argmax(round(x * 20), axis); }});
        cases.push_back({"log_softmax", {small(shape)}, [=](T x) { return log_softmax(x, axis); }});
      }
    }
    CHECK(check_on_gpu(cases, DType::float32, 1e-5).empty());
  }

  TEST_CASE("a convolution on four axes, which cuDNN lacks") {
    const ConvOptions options{
        .strides = {1, 2, 1, 3}, .pads = {0, 1, 3, 0, 1, 1, 0, 2}, .dilations = {2, 1, 1, 1}, .groups = 2};
    const Cases cases{{"conv", {small({2, 4, 4, 3, 2, 5}), small({6, 2, 2, 2, 1, 2})}, [=](T x, T w) {
                         return conv(x, w, options);
                       }}};
    for (const Cases& each : {cases, gradients_of(cases)})
      CHECK(check_on_gpu(each, DType::float32, 1e-5).empty());
  }

  TEST_CASE("batches that are longer than a grid's side") {
    constexpr std::int64_t batch = 65'537;
    const Tensors inputs{Generator(1).normal({batch, 2, 2}), Generator(2).normal({2, 2, 1}) / 300,
                         values({1, 2})};
    const Function layers = [](T x, T w, T v) {
      return Tensors{matmul(x, x) + v, avg_pool(x, {2}), batch_norm(x, v, v, v, v), conv(x, w)};
    };
    const Function convolved = gradient_of([](T x, T w, T) { return conv(x, w) / 300; });
    for (const Function& function : {layers, convolved}) {
      const Tensors expected = reference_results(function, inputs);
      const CompiledGraph model =
          compile(trace(function, ports_for(inputs)), {.optimize = false, .device = gpu()});
      CHECK_EQ(left_to_cpu(model.plan(inputs)), "");
      CHECK_CLOSE(model.run(inputs), expected, 1e-5);
    }
  }

  TEST_CASE("elementwise runs at any length, alignment and stride") {
    Cases cases;
    for (const std::int64_t length : {1, 3, 8, 13, 1030}) {
      for (const std::int64_t start : {0, 1}) {
        cases.push_back({"chain", {small({3, 2 * length + 8}), small({3, 1})}, [=](T x, T column) {
                           const Tensor part = slice(x, 1, start, start + length);
                           return Tensors{part * column + slice(x, 1, 0, 2 * length, 2), flip(part, 1) < part,
                                          -slice(flatten(x), 0, start)};
                         }});
      }
    }
    CHECK(check_on_gpu(cases, DType::float32, 0).empty());
    CHECK(check_on_gpu(cases, DType::float16, 4e-3).empty());
  }

  TEST_CASE("a multiplication and an addition round one by one") {
    const Tensors inputs{full({9}, 1 + 0x1p-12), full({9}, -1 - 0x1p-11)};  // the square is 2^-24 more
    const Graph graph = trace([](T x, T y) { return x * x + y; }, ports_for(inputs));
    CHECK_SAME(compile(graph, {.device = gpu()}).run(inputs)[0], zeros({9}));
  }

  TEST_CASE("transposes with whole and partial tiles") {
    for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::int64}) {
      const Tensor x = cast(reshape(arange(3 * 9 * 33 * 70) % 251, {3, 9, 33, 70}), dtype);
      const Tensor there = x.to(gpu());
      for (const Ints& order : {Ints{0, 1, 3, 2}, {0, 2, 3, 1}, {3, 0, 2, 1}, {1, 3, 2, 0}}) {
        const auto turned = [&](T y) { return transpose(flip(slice(y, 3, 1), 2), order); };
        CHECK_SAME(turned(there).contiguous(), turned(x));
      }
    }
  }

  TEST_CASE("offsets beyond 32 bits") {
    const Tensor whole = Tensor::empty({3, (std::int64_t{1} << 30) + 8}, DType::uint8, gpu());
    const Tensor edge = Tensor::wrap(whole.data(), DType::uint8, {3, 5}, whole.strides(), nullptr, gpu());
    const Tensor x = cast(reshape(arange(15), {3, 5}), DType::uint8);
    edge.copy_from(x);
    CHECK_SAME(edge + 1, x + 1);
    CHECK_SAME(amax(edge, {0}), amax(x, {0}));
  }

  TEST_CASE("attention for a few queries, with masks that hide all keys from one and a NaN in another") {
    Cases cases;
    for (const std::int64_t keys : {5, 70}) {  // the second is split between warps
      for (const std::string zeros_for : {"masked", "nan", "none"}) {
        for (const bool is_added : {false, true}) {
          const auto attend = [=](T query, T key, T value, T noise) {
            const Tensor rows = unsqueeze(arange(3), {1});
            const Tensor is_seen = logical_and(noise > -0.1, rows != 1);
            const Tensors inputs{where(rows == 2, not_a_number, query * 9), key * 9, value,
                                 is_added ? where(is_seen, noise, -inf) : is_seen};
            return engine::apply(detail::builtin(detail::op::attention), inputs,
                                 {detail::attr::zeros_for(zeros_for)});
          };
          cases.push_back(
              {"attention",
               {small({2, 2, 3, 9}), small({2, 1, keys, 9}), small({2, 1, keys, 40}), small({2, 1, 3, keys})},
               attend});
        }
      }
    }
    CHECK(check_on_gpu(cases, DType::float32, 1e-5).empty());
  }

  TEST_CASE("sorting is stable, at any length") {
    Cases cases;
    for (const Shape& shape : {Shape{5, 1}, Shape{3, 129}, Shape{2, 1100}, Shape{9001}}) {
      cases.push_back({"argsort", {small(shape)}, [=](T x) {
                         const Tensor tied = where(x > 0.19, not_a_number, round(x * 100));
                         return Tensors{argsort(tied, -1), argsort(x < 0, 0, true), top_k(tied, 1).indices};
                       }});
    }
    CHECK(check_on_gpu(cases, DType::float32, 0).empty());
  }

  TEST_CASE("scatters of many indices combine in the CPU's order") {
    const Tensor rows = indices_in({300, 1}, -7, 7);
    const Tensor elements = indices_in({3, 200, 2}, -7, 7);
    const Tensor pairs = indices_in({2, 50, 2}, 0, 3);
    Cases cases;
    for (const Scatter how : {Scatter::replace, Scatter::add, Scatter::multiply, Scatter::maximum})
      cases.push_back({"scatter", {small({7, 5}), small({300, 5})}, [=](T x, T updates) {
                         return scatter_nd(x, rows, updates + 1, how);
                       }});
    CHECK(check_on_gpu(cases, DType::float32, 0).empty());
    const Cases gathers{
        {"gather", {small({2, 7, 3})}, [=](T x) { return gather(x, rows, 1); }},
        {"gather_elements", {small({3, 7, 2})}, [=](T x) { return gather_elements(x, elements, 1); }},
        {"gather_nd", {small({2, 3, 4, 5})}, [=](T x) { return gather_nd(x, pairs, 1); }}};
    CHECK(check_on_gpu(gradients_of(gathers), DType::float32, 1e-5).empty());
  }

  TEST_CASE("the kernels' source is left for the real compiler") {
    const std::string source = static_cast<cuda::Gpu*>(gpu().driver())->kernels.source();
    CHECK(contains(source, "__global__"));
    std::ofstream(shared_file("kernels.cu")) << source;
  }
}
