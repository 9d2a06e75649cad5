// Runs the operator table on every backend against the reference kernels, which the ONNX conformance cases
// and the value tests check in turn.
#include "ops/operator_table.hpp"

#include <cmath>
#include <engine/ops/registry.hpp>
#include <set>
#include "support/gradients.hpp"
#include "support/random_integers.hpp"
#include "support/targets.hpp"

namespace {

Tensors reference_results(const Function& function, const Tensors& inputs) {
  const EagerScope scope({.backend = "reference"});
  return call_eagerly(function, inputs);
}

/// Runs into buffers with guard bytes on both sides, and checks those.
Tensors run_guarded(const CompiledGraph& model, const Tensors& inputs) {
  constexpr std::int64_t guard = 64;
  Tensors buffers;
  Tensors outputs;
  for (const Port& port : model.outputs()) {
    const std::int64_t bytes = port.type.shape.count().value() * size_of(port.type.dtype);
    auto* memory =
        static_cast<std::byte*>(buffers.emplace_back(full({bytes + 2 * guard}, 0x5a, DType::uint8)).data());
    outputs.push_back(Tensor::wrap(memory + guard, port.type.dtype, port.type.shape));
  }
  Session(model).run(inputs, outputs);
  for (const Tensor& buffer : buffers)
    CHECK(all(concat({slice(buffer, 0, 0, guard), slice(buffer, 0, -guard)}) == 0x5a).item<bool>());
  for (Tensor& output : outputs) output = output.clone();
  return outputs;
}

void check_backend(const OperatorCase& test, const Tensors& inputs, const Tensors& expected,
                   const std::string& backend, double tolerance) {
  CAPTURE(backend);
  const EagerScope scope({.threads = 2, .backend = backend});
  CHECK_CLOSE(call_eagerly(test.function, inputs), expected, tolerance);

  const CompiledGraph model =
      compile(trace(test.function, ports_for(inputs)), {.threads = 3, .backend = backend});
  CHECK_CLOSE(run_guarded(model, inputs), expected, tolerance);
  if (contains(test.taken_by, backend) && inputs[0].dtype() == DType::float32) {
    CHECK(std::ranges::count(model.plan(inputs).steps, backend, &PlanStep::backend) > 0);
  }

  // Constant operands are packed ahead, which is other code.
  const auto with_constants = [&](const Tensor& first) {
    Tensors all = inputs;
    all[0] = first;
    return call_eagerly(test.function, all);
  };
  const Graph frozen = trace(with_constants, ports_for({inputs[0]}));
  for (const int threads : {1, 3, 16}) {
    CHECK_CLOSE(run_guarded(compile(frozen, {.threads = threads, .backend = backend}), {inputs[0]}), expected,
                tolerance);
  }
}

void check_table(DType dtype, double tolerance) {
  for (const OperatorCase& test : operator_cases()) {
    CAPTURE(test.name);
    const Tensors inputs = make_inputs(test, dtype);
    const Tensors expected = reference_results(test.function, inputs);
    for (const std::string& backend : backend_names())
      check_backend(test, inputs, expected, backend, tolerance);
  }
}

/// Integer results are those of float64, where their dtype has the range. Returns how many could be compared.
int check_against_float64(const OperatorCase& test, Tensors inputs, const Tensors& results) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!test.inputs[i].dtype) inputs[i] = cast(inputs[i], DType::float64);
  }
  const Tensors exact = reference_results(test.function, inputs);
  int compared = 0;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor value = cast(exact[i], DType::float64);
    const DType dtype = results[i].dtype();
    if (is_floating(dtype) || !all(abs(cast(value, dtype) - value) < 1).item<bool>()) continue;
    CHECK_SAME(cast(results[i], DType::float64), value);
    ++compared;
  }
  return compared;
}

}  // namespace

// Each tolerance allows a few roundings of the dtype, and for float32 also sums of a thousand terms.
TEST_CASE("the operator table in float32") { check_table(DType::float32, 1e-5); }
TEST_CASE("the operator table in float64") { check_table(DType::float64, 1e-12); }
TEST_CASE("the operator table in float16") { check_table(DType::float16, 4e-3); }
TEST_CASE("the operator table in bfloat16") { check_table(DType::bfloat16, 3e-2); }

TEST_CASE("the operator table in each integer dtype") {
  int exact = 0;
  for (OperatorCase test : operator_cases()) {
    CAPTURE(test.name);
    for (const DType dtype : {DType::int8, DType::int16, DType::int32, DType::int64, DType::uint8,
                              DType::uint16, DType::uint32, DType::uint64}) {
      CAPTURE(to_string(dtype));
      // Small enough that few results leave the dtype's range, and never a divisor of zero.
      for (Input& input : test.inputs) {
        if (!input.dtype) std::tie(input.low, input.high) = std::pair(1, 5);
      }
      const Tensors inputs = make_inputs(test, dtype);
      Tensors expected;
      try {
        expected = reference_results(test.function, inputs);
      } catch (const TypeError&) {
        continue;  // it takes only floats
      }
      if (dtype == DType::int8 || dtype == DType::int32) {
        for (const std::string& backend : backend_names())
          check_backend(test, inputs, expected, backend, 1e-5);
      }
      exact += check_against_float64(test, inputs, expected);
    }
  }
  CHECK(exact > 800);
}

TEST_CASE("the operator table on each instruction set") {
  for (const OperatorCase& test : operator_cases()) {
    CAPTURE(test.name);
    const Tensors inputs = make_inputs(test, DType::float32);
    const Tensors expected = reference_results(test.function, inputs);
    for_each_target([&] { check_backend(test, inputs, expected, "simd", 1e-5); });
  }
}

TEST_CASE("NaN and infinity pass through each backend as through the reference") {
  const std::vector<double> specials{not_a_number, inf, -inf, 0, -0.0, 1e-30, 100, -100, 3e38, -3e38};
  for (const OperatorCase& test : operator_cases()) {
    Tensors inputs = make_inputs(test, DType::float32);
    // In a sum of products it is the order of the terms that decides between infinity and NaN.
    const bool sums_products = contains(test.taken_by, "eigen") || contains(test.name, "norm") ||
                               contains(test.name, "pool") || test.name == "sum" || test.name == "mean";
    if (inputs[0].dtype() != DType::float32 || inputs[0].count() < std::ssize(specials)) continue;
    CAPTURE(test.name);
    const std::span<float> elements = TensorOf<float>(inputs[0]).span();
    for (std::size_t i = 0; i < (sums_products ? 1 : specials.size()); ++i)
      elements[i * elements.size() / specials.size()] = static_cast<float>(specials[i]);
    const Tensors expected = reference_results(test.function, inputs);
    for (const std::string& backend : backend_names()) {
      if (backend != "reference" && backend != "simd") check_backend(test, inputs, expected, backend, 1e-5);
    }
    for_each_target([&] { check_backend(test, inputs, expected, "simd", 1e-5); });
  }
}

TEST_CASE("a 3x3 convolution's outputs do not feel what lies outside their windows") {
  using T = const Tensor&;
  Generator random(3);
  // Large images get Winograd's patches of 4x4, and small deep ones those of 2x2.
  for (const auto& [channels, size] : {std::pair(32, 18), {35, 41}, {128, 8}}) {
    const Tensor weight = random.normal({channels + 3, channels, 3, 3});
    const Tensor bias = random.normal({channels + 3});
    for (const double scale : {1.0, 1e-6}) {
      for (const double outlier : {not_a_number, inf, 1e6, -1e9, -9999.0}) {
        INFO(channels, " channels, ", outlier, " times ", scale);
        const TensorOf<float> image = random.normal({1, channels, size, size}, 0, scale);
        const TensorOf<float> marked = zeros({1, 1, size, size});
        for (const auto& [y, x] : {std::pair(5, 6), {size - 1, 2}, {size - 1, 3}}) {
          image(0, y % channels, y, x) = static_cast<float>(outlier * scale);
          marked(0, 0, y, x) = 1;
        }
        const Tensor is_clear = max_pool(marked, {3}, {.strides = {1}, .pads = {1}}) == 0;
        const auto forward = [&](T x) { return conv(x, weight, {.bias = bias * scale, .pads = {1}}); };
        // A loss that leaves the marked windows out, as one does for missing data.
        const auto backward = [&](T x) {
          return grad([&](T w) {
            return where(is_clear, conv(x, w, {.pads = {1}}) * reshape(bias, {-1, 1, 1}), 0);
          })(weight);
        };
        const Tensor expected = reference_results(forward, {image})[0];
        const Tensor expected_gradient =
            std::isfinite(outlier) ? reference_results(backward, {image})[0] : Tensor();
        for_each_target([&] {
          const Tensor y = compile(forward)(image);
          CHECK_CLOSE(where(is_clear, y / scale, 0), where(is_clear, expected / scale, 0), 2e-4);
          CHECK_CLOSE(where(is_clear, 0, y / std::abs(outlier * scale)),
                      where(is_clear, 0, expected / std::abs(outlier * scale)), 1e-5);
          CHECK_SAME(is_nan(y), is_nan(expected));
          if (expected_gradient.defined())
            CHECK_CLOSE(compile(backward)(image) / (scale * size), expected_gradient / (scale * size), 2e-4);
        });
      }
    }
  }
}

TEST_CASE("the operator table's gradients on each backend and instruction set") {
  for (OperatorCase test : operator_cases()) {
    CAPTURE(test.name);
    test.function = gradient_of(test.function);
    test.taken_by = {};
    const Tensors inputs = make_inputs(test, DType::float32);
    const Tensors expected = reference_results(test.function, inputs);
    for (const std::string& backend : backend_names()) {
      if (backend != "reference" && backend != "simd") check_backend(test, inputs, expected, backend, 1e-5);
    }
    for_each_target([&] { check_backend(test, inputs, expected, "simd", 1e-5); });
  }
}

TEST_CASE("every operator without an effect has a row in the table, or is part of a row's gradient") {
  // No finite difference confirms the first. The second stays only where sizes are symbolic, and the third
  // is a part of conv_transpose.
  std::set<std::string> used{"stop_gradient", "sum_to", "interleave"};
  // These need special inputs, and are in linalg_test.cpp and routing_test.cpp.
  used.insert({"cholesky", "eigh", "qr", "solve", "svd", "collect_rows", "dispatch_rows"});
  for (const OperatorCase& test : operator_cases()) {
    for (const Function& function :
         {test.function, gradient_of(test.function), gradient_of(gradient_of(test.function, true))}) {
      const Graph graph = trace(function, ports_for(make_inputs(test, DType::float32)));
      for (const auto& [name, count] : summarize(graph).operators) used.insert(name);
    }
  }
  for (const Op* op : registered_ops()) {
    CAPTURE(op->name);
    CHECK((op->has_effect || op->name.starts_with("test.") || used.contains(op->name)));
  }
}

TEST_CASE("seeded random shapes match the reference, forwards and backwards") {
  using T = const Tensor&;
  Generator random(5);
  const auto between = integers_from(random);
  const auto small = [](const Shape& shape) { return Input(shape, -0.2, 0.2); };
  for (int trial = 0; trial < 30; ++trial) {
    const std::int64_t groups = between(1, 3);
    const std::int64_t depth = between(1, 9);
    const std::int64_t channels = between(8, 50);
    const std::int64_t inner = between(1, 140);
    const std::int64_t columns = between(1, 150);
    const std::int64_t keys = between(1, 700);
    const Ints window{between(1, 7), between(2, 7)};
    const ConvOptions options{.strides = {between(1, 3), between(1, 2)},
                              .pads = {between(0, 2), between(0, 2), between(0, 1), between(0, 1)},
                              .dilations = {between(1, 2)},
                              .groups = groups};
    const Shape image{between(1, 2), channels, between(7, 13), between(7, 20)};
    for (const OperatorCase& test : std::vector<OperatorCase>{
             {"conv",
              {{between(1, 2), groups * depth, between(5, 11), between(5, 11)},
               small({groups * between(1, 40), depth, between(1, 3), between(1, 3)})},
              [&](T x, T w) { return tanh(conv(x, w, options)); }},
             {"3x3",
              {small(image), small({between(1, 20), channels, 3, 3})},
              [&](T x, T w) { return silu(conv(x, w, {.pads = options.pads})); }},
             {"depthwise",
              {small(image), small({channels, 1, window[0], window[1]})},
              [&](T x, T w) {
                return conv(x, w, {.strides = options.strides, .pads = options.pads, .groups = channels});
              }},
             {"max_pool",
              {small(image)},
              [&](T x) {
                return max_pool(x * 2, {3, window[1]}, {.strides = options.strides, .pads = {1}});
              }},
             {"attention",
              {{2, between(1, 20), depth}, {2, keys, depth}, {1, keys, channels}},
              [&](T q, T k, T v) { return attention(q, k, v, {.causal = trial % 3 == 0}); }},
             {"gru",
              {{3, groups, depth},
               {groups, channels},
               small({3 * channels, depth}),
               small({3 * channels, channels})},
              [](T x, T h, T from_x, T from_h) {
                return gru(x, h, {from_x, from_h}).output;
              }},
             {"linear", {{between(1, 40), inner}, small({columns, inner}), {columns}}, [](T x, T w, T b) {
                return gelu(linear(x, w, b));
              }}}) {
      INFO(test.name, " ", trial);
      const Tensors inputs = make_inputs(test, DType::float32);
      const OperatorCase backwards{test.name, test.inputs, gradient_of(test.function)};
      for (const OperatorCase& each : {test, backwards}) {
        const Tensors expected = reference_results(each.function, inputs);
        for (const std::string& backend : backend_names()) {
          if (backend != "reference") check_backend(each, inputs, expected, backend, 1e-5);
        }
      }
    }
  }
}

TEST_CASE("seeded shapes on each side of the simd kernels' special cases match the reference") {
  using T = const Tensor&;
  Generator random(6);
  const auto between = integers_from(random);
  for (int trial = 0; trial < 20; ++trial) {
    const std::int64_t group = trial % 5 == 4 ? 3 : 2 << trial % 5;
    const std::int64_t groups = between(2, 9);
    const ConvOptions grouped{.strides = {between(1, 2), between(1, 2)},
                              .pads = {between(0, 2), between(0, 2), between(0, 1), between(0, 1)},
                              .dilations = {between(1, 2), 1},
                              .groups = groups};
    const std::int64_t rows = trial % 2 == 0 ? between(1, 7) : between(8, 420);
    const std::int64_t depth = between(1, 40);
    const std::int64_t columns = between(1, 290);
    for (const OperatorCase& test : std::vector<OperatorCase>{
             {"small groups",
              {{between(1, 2), groups * group, between(5, 8), between(3, 20)},
               {groups * group, group, between(1, 3), 3},
               {groups * group, 1, 1}},
              [&](T x, T w, T b) { return relu(conv(x, w, grouped) + b + conv(x, -w, grouped) * 0.5); }},
             {"colours",
              {{1, 3, between(3, 6), between(3, 40)}, {between(1, 40), 3, 3, 3}},
              [](T x, T w) { return conv(x, w, {.pads = {1}}); }},
             {"a product with a residual",
              {{rows, depth}, {depth, columns}, {columns}, {rows, columns}},
              [](T x, T w, T b, T residual) { return tanh(matmul(x, w) + b + residual); }},
             {"a transposed left operand that a batch shares",
              {{depth, rows}, {2, depth, columns}, {rows, 1}},
              [](T x, T w, T scale) { return matmul(transpose(x), w) * scale; }},
             {"a chain with operands of each kind, on either side",
              {{rows % 20 + 1, columns}, {columns}, {rows % 20 + 1, 1}, Input(Shape(), 1, 2)},
              [](T x, T per_column, T per_row, T scalar) {
                const Tensor ratio = per_row / (scalar - abs(x) * 0.25);
                return where(per_column < x * 2, maximum(per_row, ratio),
                             clamp(x, -scalar, per_column * per_column));
              }}}) {
      INFO(test.name, " ", trial);
      const Tensors inputs = make_inputs(test, DType::float32);
      const Tensors expected = reference_results(test.function, inputs);
      for_each_target([&] { check_backend(test, inputs, expected, "simd", 1e-5); });
    }
  }
}
