// Quantised weights, state and routed rows, against the reference kernels.
#include "cuda/suites.hpp"
#include "ops/quantization.hpp"
#include "support/gradients.hpp"
#include "support/random_integers.hpp"

namespace {

using T = const Tensor&;

/// Checks that no kernel runs on the CPU and that the host never waits, and then the results of each call.
/// All is planned first, so that the kernels compile together.
class Placements {
 public:
  PlanReport add(const Graph& graph, const std::vector<Tensors>& calls, double tolerance = 1e-5) {
    const CompiledGraph model = compile(graph, {.device = gpu()});
    PlanReport plan = model.plan(on_gpu(calls[0]));
    CHECK_EQ(left_to_cpu(plan) + waits_in(plan), "");
    checks_.emplace_back([=] {
      const CompiledGraph reference = compile(graph, {.backend = "reference", .optimize = false});
      Session session(model);
      for (const Tensors& inputs : calls) {
        Tensors outputs(graph.outputs().size());
        session.run(on_gpu(inputs), outputs);
        CHECK_CLOSE(outputs, reference.run(inputs), Tolerance(tolerance, 1));
      }
    });
    return plan;
  }
  PlanReport add(const Function& function, const std::vector<Tensors>& calls, double tolerance = 1e-5) {
    return add(trace(function, ports_for(calls[0])), calls, tolerance);
  }

  void run() const {
    for (std::size_t i = 0; i < checks_.size(); ++i) {
      INFO("graph ", i);
      checks_[i]();
    }
  }

 private:
  std::vector<std::function<void()>> checks_;
};

/// x, the experts' weights, and each row's two choices and shares. With `used` under 4, some get no rows.
std::vector<Tensors> routed_calls(std::int64_t rows, DType dtype = DType::float32) {
  std::vector<Tensors> calls;
  for (const double used : {4, 1, 3, 4}) {
    Generator random(calls.size());
    calls.push_back({random.uniform({rows, 21}, -1, 1, dtype), random.uniform({4, 70, 21}, -0.3, 0.3, dtype),
                     random.uniform({rows, 2}, 0, used, DType::int64),
                     random.uniform({rows, 2}, 0, 1, dtype)});
  }
  return calls;
}

Function routing_to(const std::function<Tensor(T rows, T weight)>& expert) {
  return [=](T x, T weights, T chosen, T shares) {
    std::vector<Function> experts;
    for (T weight : unstack(weights)) experts.emplace_back([=](T rows) { return expert(rows, weight); });
    return call(switch_layer(chosen, shares, experts), x).tensor();
  };
}

/// One layer over its KV cache, with three queries for each head of keys.
Graph cached_layer(std::int64_t depth, DType cache, const std::function<Tensor(T, T, T)>& attend) {
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {1, 6, "tokens", depth});
  Tensors all;
  for (const std::string name : {"keys", "values"}) {
    const Tensor fresh = cast(slice(x, 1, std::ssize(all), 6, 3), cache);
    all.push_back(concat({builder.input(name, cache, {1, 2, "past", depth}), fresh}, 2));
  }
  builder.output("y", attend(x, all[0], all[1]));
  builder.output("next_keys", all[0]);
  builder.output("next_values", all[1]);
  return builder.finish();
}

/// Returns the plan for one token.
PlanReport check_cached(const Graph& graph) {
  CompileOptions options{.backend = "reference",
                         .state = {{"keys", "next_keys", 200}, {"values", "next_values", 200}}};
  Session reference(compile(graph, options));
  options.device = gpu();
  const CompiledGraph model = compile(graph, options);
  Session session(model);
  Tensors inputs;
  for (const std::int64_t count : {1, 1, 70, 1, 1, 70, 1}) {
    inputs = {Generator(count + inputs.size()).normal({1, 6, count, graph.inputs()[0].type.shape[3]})};
    Tensors outputs(1);
    Tensors expected(1);
    session.run(inputs, outputs);
    reference.run(inputs, expected);
    CHECK_CLOSE(outputs, expected, 1e-5);
  }
  CHECK(session.state("keys").device() == gpu());
  CHECK_SAME(session.state("keys"), reference.state("keys"));
  return model.plan(inputs);
}

}  // namespace

TEST_SUITE("gpu models") {
  TEST_CASE("seeded products read quantised and half-precision weights as they are") {
    Generator random(21);
    const auto between = integers_from(random);
    Placements all;
    for (int round = 0; round < 24; ++round) {
      const bool is_transposed = round % 4 < 2;
      const std::int64_t block_size = std::array{0, 16, 32}[round % 3];
      const std::int64_t depth = 8 * between(16, 200);
      const std::int64_t columns = 2 * between(1, 20);
      const Tensor weight =
          random.normal(is_transposed ? Shape{columns, depth} : Shape{depth, columns}, 0, 0.03);
      const Quantization quantization =
          choose_quantization(weight, {.dtype = round % 8 < 4 ? DType::uint8 : DType::int8,
                                       .bits = round % 2 == 0 ? 4 : 8,
                                       .symmetric = round % 7 == 0,
                                       .axis = (block_size > 0) == is_transposed ? 1 : 0,
                                       .block_size = block_size});
      const Tensor levels = quantize(weight, quantization);
      const FrozenTensor stored(quantization.bits == 4 ? pack_4bit(levels) : levels, quantization);
      const Function layer = [&](T x) { return matmul(x, stored.values(), {.transpose_b = is_transposed}); };
      const Tensors inputs{random.normal({std::array{1, 1, 3, 9, 17}[round % 5], depth})};
      CHECK_EQ(count_of(all.add(layer, {inputs}), "quantized_matmul"), inputs[0].dim(0) == 17 ? 0 : 1);
      if (round < 6) all.add(gradient_of(layer), {inputs});
    }
    for (const DType dtype : {DType::float16, DType::bfloat16}) {
      const FrozenTensor stored(random.normal({130, 261}, 0, 0.06, dtype));
      const PlanReport plan =
          all.add([&](T x) { return linear(x, stored.values()); }, {{random.normal({2, 1, 261})}});
      CHECK_EQ(count_of(plan, "matmul_by_half"), 1);
    }
    all.run();
  }

  TEST_CASE("a network runs in each form that the quantiser gives it") {
    Generator random(41);
    const Tensor filters = random.normal({16, 4, 3, 3}, 0, 0.2);
    const Tensor head = random.normal({144, 10}, 0, 0.05);
    GraphBuilder builder;
    const Tensor features = relu(conv(builder.input("x", DType::float32, {2, 4, 6, 6}),
                                      builder.name("filters", filters), {.pads = {1}}));
    builder.output(
        "y", matmul(flatten(max_pool(features, {2, 2}, {.strides = {2}}), 1), builder.name("head", head)));
    const Graph graph = builder.finish();
    const Tensor x = random.normal({2, 4, 6, 6});
    Placements all;
    constexpr double one_level = 5e-3;  // a sum in another order may round an activation the other way
    all.add(quantize_model(graph, {.data = {{{"x", x}}}}).graph, {{x}}, one_level);
    all.add(quantize_model(graph, {.dynamic = true}).graph, {{x}}, one_level);
    all.add(quantize_model(graph, {.to = QuantizeTo::int4}).graph, {{x}}, 1e-3);  // and float16
    const Tensor zero = Tensor::scalar(std::uint8_t{3});
    const auto on_levels = [&](T a) {
      return Tensors{detail::integer_matmul(a, a, zero, zero), detail::integer_conv(a, a, zero, zero, {})};
    };
    all.add(on_levels, {{random.uniform({2, 4, 6, 6}, 0, 256, DType::uint8)}}, 0);
    all.run();
  }

  TEST_CASE("attention reads a KV cache in place, with one plan for all its lengths") {
    for (const auto& [depth, cache, window] : {std::tuple(16, DType::float32, 0), {37, DType::float16, 45}}) {
      const PlanReport plan = check_cached(cached_layer(depth, cache, [window = window](T q, T k, T v) {
        return attention(q, k, v, {.causal = true, .cached = true, .window = window});
      }));
      CHECK_EQ(waits_in(plan), "");
      CHECK_EQ(count_of(plan, "attention"), 1);
      CHECK(plan.device_arena_bytes < 200 * 2 * depth * 4 * 4);
      for (const PlanStep& step : plan.steps) CHECK((step.op != "copy" || step.bytes < 4096));
    }
  }

  TEST_CASE("other operators on a state run there too") {
    const PlanReport plan = check_cached(cached_layer(8, DType::float32, [](T q, T k, T v) {
      const Tensor scores = matmul(slice(q, 1, 0, 2), tanh(k), {.transpose_b = true});
      return matmul(softmax(scores - cast(arange(k.dim(2)), DType::float32) / 9), v) + mean(v, {2}, true);
    }));
    CHECK_EQ(count_of(plan, "download"), 0);
  }

  TEST_CASE("rows are routed, forwards and backwards, with counts that only the GPU knows") {
    const Function dense = routing_to([](T x, T w) { return tanh(linear(x, w, w[{Slice(), 0}])); });
    const Function normed = routing_to([](T x, T w) {
      const Tensor gain = select(w, 0, 0);
      return softmax(linear(layer_norm(x, gain, gain) + rms_norm(x, gain), w));
    });
    Placements all;
    for (const std::int64_t rows : {1, 7, 150}) {
      for (const Function& function : {dense, gradient_of(dense), normed})
        all.add(function, routed_calls(rows));
    }
    all.add(gradient_of(normed), routed_calls(7));
    all.add(dense, routed_calls(20, DType::float64), 1e-12);
    all.add(dense, routed_calls(20, DType::bfloat16), 3e-2);
    all.run();
  }

  TEST_CASE("a negative size that only the GPU knows is an error") {
    const Function routed = routing_to([](T x, T w) { return linear(x, w); });
    const Function function = [&](T x, T weights, T chosen, T shares, T count) {
      const Tensor copies = broadcast_to(select(x, 0, 0), {min(tensor_as_sizes(count)[0], 7), 21});
      return call(routed, x, weights, chosen, shares).tensor() + sum(tanh(copies));
    };
    Tensors inputs = routed_calls(7)[0];
    inputs.push_back(Tensor::scalar(std::int64_t{3}));
    const CompiledGraph model = compile(trace(function, ports_for(inputs)), {.device = gpu()});
    CHECK_EQ(waits_in(model.plan(on_gpu(inputs))), "");
    CHECK_CLOSE(model.run(on_gpu(inputs)), call_eagerly(function, inputs), 1e-5);
    inputs.back() = Tensor::scalar(std::int64_t{-2});
    CHECK_FAILS(ValueError, "cannot be negative", model.run(on_gpu(inputs)));
  }

  TEST_CASE("a routed function that needs rows, or has an effect, runs for its own rows alone") {
    const auto checked = [](T x, T w) {
      ensure(sizes_as_tensor({x.dim(0)}) > 0, "it ran without rows");
      return cumsum(linear(x, w), 1) / 9 - mean(x);
    };
    const auto from_first = [](T x, T w) { return linear(x - select(x, 0, 0), w); };
    const auto from_largest = [](T x, T w) { return linear(x - amax(transpose(x), {1}), w); };
    for (const Function& function : {routing_to(checked), routing_to(from_first), routing_to(from_largest)}) {
      const CompiledGraph model = compile(trace(function, ports_for(routed_calls(7)[0])), {.device = gpu()});
      for (Tensors inputs : routed_calls(7)) {
        CHECK_CLOSE(model.run(inputs), call_eagerly(function, inputs), 1e-5);
        inputs[2][{1, 0}] = 4;
        CHECK_FAILS(IndexError, "4 is out of range", model.run(inputs));
      }
    }
  }
}
