#include <engine/graph/backend.hpp>
#include <engine/ops/registry.hpp>
#include <set>

#include "support/gradients.hpp"

namespace {

using T = const Tensor&;

bool lacks_onednn() { return std::ranges::count(backend_names(), "onednn") == 0; }

std::set<std::string> operators_on_onednn(const Function& function, const Tensors& inputs,
                                          const std::string& backend) {
  std::set<std::string> names;
  for (const PlanStep& step :
       compile(trace(function, ports_for(inputs)), {.backend = backend}).plan(inputs).steps) {
    if (step.backend == "onednn") names.insert(step.op);
  }
  return names;
}

Tensor network(T x, T filters, T gamma) {
  const Tensor y = conv(x, filters, {.bias = gamma, .pads = {1}});
  const Moments batch = channel_moments(y);
  const Tensor pooled = avg_pool(max_pool(batch_norm(y, gamma, gamma, batch.mean, batch.variance), {2}), {2});
  const Tensor rows = layer_norm(mean(pooled, {2, 3}), gamma, gamma);
  return softmax(gelu(matmul(rows, select(select(filters, 3, 0), 2, 0))));
}

/// A product, and a convolution's weight gradient, whose threads meet at a barrier.
struct ThreadedWork {
  static Tensors compute(T a, T x, T w) {
    return {matmul(a, a), grad([&](T v) { return conv(x, v); })(w)};
  }
  static CompiledGraph compiled(const Tensors& inputs, const std::string& backend) {
    return compile(trace(compute, ports_for(inputs)), {.threads = 2, .backend = backend});
  }
  std::string error_of(const CompiledGraph& graph) const {
    return difference(graph.run(inputs), expected, 1e-4);
  }
  std::string errors() const { return error_of(model) + error_of(compiled(inputs, "onednn")); }

  Tensors inputs{Generator(1).normal({64, 64}), Generator(2).normal({8, 16, 12, 12}),
                 Generator(3).normal({16, 16, 3, 3})};
  Tensors expected = compiled(inputs, "reference").run(inputs);
  CompiledGraph model = compiled(inputs, "onednn");
};

}  // namespace

TEST_CASE("onednn takes a network's layers and their gradients, and leaves float32 to simd" *
          doctest::skip(lacks_onednn())) {
  Generator random(1);
  const Tensors inputs{random.normal({2, 16, 8, 8}), random.normal({16, 16, 3, 3}), random.normal({16})};
  const Function gradient = gradient_of(network, true);
  CHECK(operators_on_onednn(gradient, inputs, "onednn") ==
        std::set<std::string>{"avg_pool", "avg_pool_gradient", "channel_moments", "channel_sums", "conv",
                              "conv_transpose", "conv_weight_gradient", "layer_norm", "layer_norm_gradient",
                              "matmul", "max_pool", "max_pool_gradient"});
  CHECK(operators_on_onednn(gradient, inputs, "").empty());
}

TEST_CASE("onednn fuses what follows a product, and keeps NaN" * doctest::skip(lacks_onednn())) {
  const Tensor weight = ones({2, 2});
  const Tensors inputs{values({1, 2, not_a_number, 0, -4, 1}, {3, 2})};
  const CompiledGraph model = compile(trace(
                                          [&](T x) {
                                            return clamp(matmul(x, weight) + values({0, 1}) + x, 0, 5);
                                          },
                                          ports_for(inputs)),
                                      {.backend = "onednn"});
  CHECK(model.plan(inputs).steps.size() == 1);
  CHECK_SAME(model.run(inputs)[0], values({4, 5, not_a_number, not_a_number, 0, 0}, {3, 2}));
}

TEST_CASE("onednn's max pool keeps NaN and -inf" * doctest::skip(lacks_onednn())) {
  const Function pool = [](T x) { return max_pool(x, {2}); };
  for (const Shape& shape : {Shape{1, 1, 2, 2}, Shape{1, 1, 4}}) {
    const Shape one(shape.size(), 1);
    const Function whole = [&](T x) { return max_pool(x, {shape.back().value()}); };
    check_every_way(whole, {values({1, not_a_number, 2, 3}, shape)}, {values({not_a_number}, one)});
    check_every_way(whole, {values({-inf, -inf, -inf, -inf}, shape)}, {values({-inf}, one)});
    check_every_way([&](T x) { return grad([&](T v) { return call_eagerly(whole, {v})[0]; })(x); },
                    {values({1, not_a_number, 2, 3}, shape)}, {values({0, 1, 0, 0}, shape)});
  }
  const Tensor volume = full({1, 16, 4, 4, 4}, -inf);
  CHECK(operators_on_onednn(pool, {volume}, "onednn").contains("max_pool"));
  check_every_way(pool, {volume}, {full({1, 16, 2, 2, 2}, -inf)});
}

TEST_CASE("onednn is right inside the host's parallel region and after a fork" *
          doctest::skip(lacks_onednn())) {
  const ThreadedWork work;
  CHECK(work.errors() == "");
  std::array<std::string, 2> errors{"not run", "not run"};
#ifdef _OPENMP
#pragma omp parallel for num_threads(2)
#endif
  for (std::string& error : errors) error = work.errors();
  CHECK(errors[0] + errors[1] == "");
  CHECK(in_child([&] { return work.errors().empty() ? 0 : 1; }) == 0);
}

TEST_CASE("onednn is right when OpenMP's settings hold threads back" * doctest::skip(lacks_onednn())) {
  for (const char* setting : {"OMP_THREAD_LIMIT=1", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"}) {
    CAPTURE(setting);
    const Finished run = run_program({"timeout", "60", "env", setting,
                                      std::filesystem::read_symlink("/proc/self/exe").string(),
                                      "--test-case=onednn is right inside*"});
    CHECK(run.status == 0);
    CHECK(contains(run.out, "\n1 passed, 0 failed"));
  }
}

TEST_CASE(
    "the precision bfloat16 rounds the factors of products where the CPU has that type, and only there") {
  const auto onednn = std::ranges::find(linked_backends(), "onednn", &Backend::name);
  const bool has_bfloat16 = onednn != linked_backends().end() && contains(onednn->description, "bfloat16");
  Generator random(4);
  const Tensor weight = random.normal({24, 72});
  const Tensor filters = random.normal({24, 8, 3, 3});
  const Tensor bias = random.normal({24});
  const Tensors inputs{random.normal({19, 72}), random.normal({1, 8, 12, 12})};
  const auto layers = [&](T x, T image, DType factors) {
    const auto rounded = [&](T v) { return cast(cast(v, factors), DType::float32); };
    return Tensors{linear(rounded(x), rounded(weight), bias),
                   softplus(linear(rounded(x), rounded(weight * 2))),
                   relu(conv(rounded(image), rounded(filters), {.bias = bias}))};
  };
  const Graph graph =
      trace([&](T x, T image) { return layers(x, image, DType::float32); }, ports_for(inputs));
  const Tensors expected = layers(inputs[0], inputs[1], has_bfloat16 ? DType::bfloat16 : DType::float32);
  CHECK_CLOSE(compile(graph, {.precision = DType::bfloat16}).run(inputs), expected, Tolerance(1e-4, 1));
  CHECK_CLOSE(compile(graph).run(inputs), layers(inputs[0], inputs[1], DType::float32), Tolerance(1e-4, 1));
  CHECK_FAILS(ValueError, "float32 or bfloat16", compile(graph, {.precision = DType::float16}));
}

TEST_CASE("onednn takes an integer product only where its sums are exact" * doctest::skip(lacks_onednn())) {
  const Tensor weight = where(arange(40) % 2 == 0, full({1032, 1}, -128, DType::int8), 127);
  const auto layer = [&](T x, T zero_point, T scale) {
    const Tensor sums = apply_one(find_op("integer_matmul"), {x, weight, zero_point, zeros({}, DType::int8)});
    return cast(sums, DType::float32) * scale + 1;
  };
  const Tensors inputs{full({33, 1032}, 255, DType::uint8), full({}, 3, DType::uint8), number(0.25)};
  for (const char* backend : {"onednn", ""}) {
    const CompiledGraph model = compile(trace(layer, ports_for(inputs)), {.backend = backend});
    INFO("on ", model.plan(inputs).steps[0].backend);
    CHECK_CLOSE(model.run(inputs)[0], broadcast_to(select(weight, 0, 0) * (1032 * 252 * 0.25) + 1, {33, 40}));
    const bool has_amx = contains(read_file("/proc/cpuinfo"), "amx_tile");
    if (has_amx) CHECK(model.plan(inputs).steps[0].backend == "onednn");
  }
}

TEST_CASE("two leaky ReLUs after a product keep their own slopes" * doctest::skip(lacks_onednn())) {
  const auto layer = [](T x, T w) { return leaky_relu(leaky_relu(matmul(x, w), 0.5), 0.25); };
  check_every_way(layer, {ones({4, 8}), -ones({8, 16})}, {-ones({4, 16})});
}

TEST_CASE("onednn requantises an integer convolution, with a residual too" * doctest::skip(lacks_onednn())) {
  Generator random(6);
  const Tensor levels = random.uniform({1, 64, 9, 11}, 0, 256, DType::uint8);
  const Tensor scale = random.uniform({64, 1, 1}, 1e-5, 2e-5);
  const Tensor bias = random.normal({64, 1, 1});
  const auto steps = [](double size, int zero_point) {
    return Quantization{number(size), full({}, zero_point, DType::uint8)};
  };
  for (const std::int64_t size : {1, 3}) {
    for (const int zero_point : {0, 131}) {
      const Tensor filters = random.uniform({64, 64, size, size}, -128, 128, DType::int8);
      const Quantization in = steps(0.01327, zero_point);
      const auto block = [&](T x) {
        const Ints pads(2, size / 2);
        const Tensor sums = apply_one(find_op("integer_conv"),
                                      {x, filters, in.zero_point, zeros({}, DType::int8)}, {{"pads", pads}});
        const Quantization inner = steps(0.03571, 120);
        const Tensor y = dequantize(quantize(cast(sums, DType::float32) * scale + bias, inner), inner);
        return quantize(relu(y + dequantize(x, in)), steps(0.02093, 7));
      };
      const Graph graph = trace(block, ports_for({levels}));
      const CompiledGraph model = compile(graph, {.backend = "onednn"});
      const Tensor expected = compile(graph, {.backend = "reference"}).run({levels})[0];
      // A tie may round either way.
      const Tensor error = abs(cast(model.run({levels})[0], DType::float32) - expected);
      CHECK(amax(error).item<float>() <= 2);
      CHECK(mean(error).item<float>() < 2e-3);
      if (contains(read_file("/proc/cpuinfo"), "avx512_vnni"))
        CHECK(std::ranges::count(model.plan({levels}).steps, "onednn", &PlanStep::backend) == 1);
    }
  }
}
