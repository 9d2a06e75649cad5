// The GPU's kernels against the reference ones.
#include <fstream>
#include <set>

#include "cuda/gpu.hpp"
#include "cuda/suites.hpp"
#include "dist/ranks.hpp"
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
      "cofactors",   "cumprod",       "cumsum",         "det",    "fft", "non_max_suppression", "position_in",
      "top_indices", "tree_ensemble", "true_positions", "unpack", "copy"};
  for (const std::string& op : declined) CHECK_MESSAGE(documented.contains(op), op, " ran on the CPU");
}

Input small(const Shape& shape) { return {shape, -0.2, 0.2}; }

struct Draws {
  std::int64_t operator()(int low, int high) {
    return random.uniform({}, low, high + 1, DType::int64).item<std::int64_t>();
  }
  Generator random{5};
};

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

  TEST_CASE("the kernels' source is left for the real compiler") {
    const std::string source = static_cast<cuda::Gpu*>(gpu().driver())->kernels.source();
    CHECK(contains(source, "__global__"));
    std::ofstream(shared_file("kernels.cu")) << source;
  }
}
