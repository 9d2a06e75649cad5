#include <random>
#include <thread>

#include "runtime/arena.hpp"
#include "runtime/executable.hpp"
#include "support/testing.hpp"

using T = const Tensor&;

namespace {

/// A little of everything, on [batch, 3, 16, 16] and an int32.
Graph mixed_network() {
  Generator random(4);
  const Tensor filters = random.normal({32, 3, 3, 3}, 0, 0.2);
  const Tensor weight = random.normal({64, 64}, 0, 0.1);
  const auto network = [&](T image, T which) {
    const Tensor tokens = reshape(max_pool(relu(conv(image, filters, {.pads = {1}})), {2}), {-1, 32, 64});
    const Tensor mixed = call(switch_layer(which, {[&](T x) { return attention(x, x, x); }, gelu}), tokens);
    const auto [steps, last] =
        while_loop([](T i, T) { return i < 2; },
                   [&](T i, T x) { return std::pair(i + 1, tanh(linear(x, weight))); }, index_of(0), mixed);
    return gather(softmax(concat({last, tokens}, 1)), which, 2);
  };
  return trace(network, {{"image", {DType::float32, {"batch", 3, 16, 16}}}, {"which", {DType::int32, {}}}});
}

Tensor images(std::int64_t batch) { return Generator(batch).normal({batch, 3, 16, 16}); }

}  // namespace

TEST_CASE("the arena never overlaps blocks that are alive together") {
  std::mt19937 random(1);
  std::vector<detail::Lifetime> blocks(300);
  for (detail::Lifetime& block : blocks) {
    block = {static_cast<std::int64_t>(1 + random() % 5000), random() % 200};
    block.last = block.first + random() % 20;
  }
  const detail::ArenaLayout layout = detail::lay_out_arena(blocks);
  int overlaps = 0;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    CHECK((layout.offsets[i] % 64 == 0 && layout.offsets[i] + blocks[i].bytes <= layout.bytes));
    for (std::size_t j = 0; j < i; ++j) {
      const bool together = blocks[i].first <= blocks[j].last && blocks[j].first <= blocks[i].last;
      const bool apart = layout.offsets[i] + blocks[i].bytes <= layout.offsets[j] ||
                         layout.offsets[j] + blocks[j].bytes <= layout.offsets[i];
      overlaps += together && !apart ? 1 : 0;
    }
  }
  CHECK(overlaps == 0);
}

TEST_CASE("a long sequence of kernels needs two buffers") {
  const auto sequence = [](Tensor x) {
    for (int i = 0; i < 50; ++i) x = softmax(x);
    return x;
  };
  const Tensors inputs{ones({1024})};
  CHECK(compile(trace(sequence, ports_for(inputs))).plan(inputs).arena_bytes == 2 * 4096);
}

TEST_CASE("a warm run allocates nothing, on any backend") {
  const Graph graph = mixed_network();
  for (const std::string& backend : backend_names()) {
    if (backend == "onednn") continue;  // that library allocates in each call
    CAPTURE(backend);
    Session session(compile(graph, {.threads = 2, .backend = backend}));
    const Tensors inputs{images(4), index_of(0)};
    Tensors outputs(1);
    const std::size_t cold = allocation_count();
    session.run(inputs, outputs);
    const std::size_t warm = allocation_count();
    for (const int which : {1, 0}) {
      TensorOf<int>{inputs[1]}() = which;
      session.run(inputs, outputs);
    }
    const std::size_t after = allocation_count();
    CHECK(warm > cold);
    CHECK(after == warm);
  }
}

TEST_CASE("threads share one compiled graph, and each gets the same bits") {
  skip_without_threads();
  const CompiledGraph model = compile(mixed_network(), {.threads = 2, .max_plans = 2});
  Tensors expected;
  for (int batch = 1; batch <= 4; ++batch)
    expected.push_back(model.run({images(batch), index_of(batch % 2)})[0]);
  std::atomic<int> mismatches = 0;
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&, caller] {
      for (int run = 0; run < 20; ++run) {
        const int batch = 1 + (caller + run) % 4;
        if (!difference(model.run({images(batch), index_of(batch % 2)})[0], expected[batch - 1], 0).empty())
          ++mismatches;
      }
    });
  }
  callers.clear();
  CHECK(mismatches == 0);
}

TEST_CASE("the plan cache is bounded, and plans share the packed weights") {
  const Tensor weight = ones({8, 8});
  const Graph graph = trace([&](T x) { return matmul(x, weight); }, {{"x", {DType::float32, {"n", 8}}}});
  const detail::Executable executable(graph, {.max_plans = 2});
  const auto plan_for = [&](std::int64_t rows) {
    return executable.segments[0].get(executable, Tensors{ones({rows, 8})}, {{"n", rows}}, Device());
  };
  const std::weak_ptr first = plan_for(1);
  const std::weak_ptr second = plan_for(2);
  CHECK(plan_for(1) == first.lock());
  plan_for(3);
  CHECK(second.expired());
  CHECK_FALSE(first.expired());

  int packings = 0;
  WeightCache cache;
  const auto packed = [&] { return cache.get(weight, "test", [&] { return ++packings, weight.clone(); }); };
  Tensor held = packed();
  cache.release_unused();
  CHECK(packed().data() == held.data());
  held = {};
  cache.release_unused();
  packed();
  CHECK(packings == 2);
}

TEST_CASE("a wrong input is met with what was expected and what was given") {
  GraphBuilder builder;
  const Tensor first = builder.input("a", DType::float32, {"n", 2});
  builder.output("y", first + builder.input("b", DType::float32, {"n", 1}));
  const CompiledGraph model = compile(builder.finish());
  const Tensor a = ones({3, 2});
  const Tensor b = ones({3, 1});
  CHECK_SAME(model.run({a, b})[0], a * 2);
  CHECK_FAILS(TypeError, "input 'a': expected float32[n, 2], got float64[3, 2]",
              model.run({cast(a, DType::float64), b}));
  CHECK_FAILS(ValueError, "input 'b': expected float32[n, 1], got float32[3]", model.run({a, ones({3})}));
  CHECK_FAILS(ValueError, "axis 1 must have size 2", model.run({b, b}));
  CHECK_FAILS(ValueError, "axis 0 must have size 3", model.run({a, ones({4, 1})}));
  CHECK_FAILS(TypeError, "expected 2 inputs (a, b), got 1", model.run({a}));
  CHECK_FAILS(ValueError, "no input named 'c'; expected 'a' float32[n, 2]",
              model.run_named({{"a", a}, {"c", b}}));
  CHECK_FAILS(ValueError, "'b' is missing", model.run_named({{"a", a}}));

  Session session(model);
  Tensors outputs{a};
  CHECK_FAILS(ValueError, "shares memory", session.run(Tensors{a, b}, outputs));
  const Tensor block = ones({12});
  outputs = {reshape(slice(block, 0, 0, 6), {3, 2})};
  CHECK_FAILS(ValueError, "shares memory",
              session.run(Tensors{a, reshape(slice(block, 0, 5, 8), {3, 1})}, outputs));
  CHECK_NOTHROW(session.run(
      Tensors{reshape(slice(block, 0, 6), {3, 2}), reshape(slice(block, 0, 6, 9), {3, 1})}, outputs));
  outputs = {ones({2, 3})};
  CHECK_FAILS(ValueError, "expected a contiguous float32[3, 2]", session.run(Tensors{a, b}, outputs));
}

TEST_CASE("inputs may be views, and results never share memory") {
  const Tensor constant = values({1, 2});
  const auto function = compile([&](T x) {
    const Tensor y = x + 1;
    return Tensors{x, y, y, constant};
  });
  const Tensor view = transpose(values({1, 2, 3, 4}, {2, 2}));
  const Tensors results = function(view);
  CHECK_SAME(results, Tensors{view, view + 1, view + 1, constant});
  CHECK(results[0].data() != view.data());
  CHECK(results[1].data() != results[2].data());
  CHECK(results[3].data() != constant.data());
  CHECK_SAME(function(view.contiguous())[1], view + 1);
}

TEST_CASE("a compiled function is traced once per signature, and inlines into another trace") {
  const auto doubled = compile([](const Tensors& xs) { return xs[0] * 2; });
  for (const Tensor& x : {ones({2}), zeros({2}), ones({3}), ones({2}, DType::int32)})
    CHECK_SAME(doubled(Tensors{x}), x * 2);
  CHECK(doubled.traces() == 3);
  CHECK_SAME(compile([&](T x) { return doubled(Tensors{x}) + 1; })(number(4)), number(9));
  CHECK(doubled.traces() == 3);
}

TEST_CASE("a failure at run time names the node, and the model stays usable") {
  GraphBuilder builder;
  builder.output("y", builder.name("lookup", gather(values({5, 6}), builder.input("i", DType::int32, {}))));
  const CompiledGraph model = compile(builder.finish());
  CHECK_FAILS(IndexError, "node 'lookup': gather(float32[2], int32[]): the index 2",
              model.run({index_of(2)}));
  CHECK_SAME(model.run({index_of(1)})[0], number(6));
}

TEST_CASE("packing a mapped weight keeps what the program has written into it") {
  const TemporaryFolder folder;
  save_tensors({{"same", ones({256, 256})}, {"changed", ones({256, 256})}}, folder / "weights.safetensors");
  const NamedTensors weights = load_tensors(folder / "weights.safetensors");
  TensorOf<float>(weights.at("changed"))(100, 0) = 2;
  for (const auto& entry : weights) {
    const Tensor& weight = entry.second;
    const double expected = 256 * 256 + (entry.first == "changed" ? 1 : 0);
    CHECK(sum(compile([&](const Tensor& x) { return matmul(x, weight); })(ones({1, 256}))).item<double>() ==
          expected);
    CHECK(sum(weight).item<double>() == expected);
  }
}
