// Placement, copies, control flow and errors.
#include <cuda_runtime_api.h>

#include <cmath>
#include <future>

#include "cuda/communicator.hpp"
#include "cuda/suites.hpp"
#include "support/gradients.hpp"

namespace {

using T = const Tensor&;

/// Through one session, so that each call after the first replays what it can.
void check_as_on_cpu(const Function& function, const std::vector<Tensors>& calls) {
  const Graph graph = trace(function, ports_for(calls[0]));
  Session session(compile(graph, {.device = gpu()}));
  const CompiledGraph reference = compile(graph, {.backend = "reference", .optimize = false});
  for (int round = 0; round < 3; ++round) {
    for (const Tensors& inputs : calls) {
      const Tensors expected = reference.run(inputs);
      Tensors outputs(expected.size());
      session.run(round == 1 ? inputs : on_gpu(inputs), outputs);
      CHECK_CLOSE(outputs, expected, 1e-5);
      if (round == 0) CHECK_CLOSE(call_eagerly(function, on_gpu(inputs)), expected, 1e-5);
    }
  }
}

Tensor layers(T x, T w) { return softmax(matmul(tanh(matmul(sin(matmul(x, w)), w)), w), -1); }

}  // namespace

TEST_SUITE("gpu runtime") {
  // It launches no kernel, so it shows whether a tool that watches kernels works at all.
  TEST_CASE("the GPU opens") { CHECK_SAME(values({1, 2}).to(gpu()).to("cpu"), values({1, 2})); }

  TEST_CASE("tensors of each dtype and layout travel there and back") {
    using enum DType;
    for (const DType dtype : {boolean, int8, uint16, int32, int64, float16, bfloat16, float32, float64}) {
      const Tensor x = cast(reshape(arange(24) % 7, {2, 3, 4}), dtype);
      const Tensor there = x.to(gpu());
      CHECK_EQ(to_string(there.device()), "cuda:0");
      CHECK(there.to("cpu").device().is_cpu());
      CHECK_SAME(there.to("cpu"), x);
      CHECK_SAME(transpose(x, {2, 0, 1}).to(gpu()), transpose(x, {2, 0, 1}));
      CHECK_SAME(slice(transpose(there, {2, 0, 1}), 0, 1).to("cpu"), slice(transpose(x, {2, 0, 1}), 0, 1));
    }
    const Tensor larger_than_the_staging_memory = arange(2'500'001);
    CHECK_SAME(larger_than_the_staging_memory.to(gpu()), larger_than_the_staging_memory);
    CHECK_EQ(zeros({0, 3}).to(gpu()).to("cpu").shape(), Shape{0, 3});
    CHECK(contains(to_string(values({1.5}).to(gpu())), "1.5"));
  }

  TEST_CASE("operators run where their inputs are, in place too") {
    const Tensor x = values({-3, 1, 5}).to(gpu());
    const Tensor sum = x + values({1, 1, 1});
    CHECK(sum.device() == gpu());
    CHECK_SAME(sum, values({-2, 2, 6}));
    Tensor clamped = x.clone();
    clamp_(clamped, 0, 2);
    CHECK_SAME(clamped, values({0, 1, 2}));
    CHECK_SAME(x, values({-3, 1, 5}));
    CHECK_SAME(grad([](T y) { return y * y; })(x), values({-6, 2, 10}));
    CHECK_FAILS(Error, "cuda:0", TensorOf<float>(x).span());
  }

  TEST_CASE("integers, seeded random numbers and empty tensors are as on the CPU") {
    const Tensor a = values({-7, 7, -7, 100, 0, -128}, DType::int8);
    const Tensor b = values({2, -2, -2, 100, 5, -1}, DType::int8);
    check_as_on_cpu([](T x, T y) { return Tensors{floor_div(x, y), x % y, x * y, abs(x), sum(x), x < y}; },
                    {{a, b}});
    check_as_on_cpu(
        [](T x, T w) {
          return Tensors{sum(x, {0}), matmul(x, w), matmul(transpose(x, {1, 0}), x), x + 1};
        },
        {{zeros({0, 3}), ones({3, 2})}});
    const auto drawn = [](const Device& device) {
      seed_random(3);
      return compile([](T x) { return dropout(x, 0.5) + random_normal({1000}); },
                     {.device = device})(ones({1000}));
    };
    CHECK_CLOSE(drawn(gpu()), drawn("cpu"), 1e-5);
  }

  TEST_CASE("a declined node runs on the CPU, between copies that the plan shows") {
    const auto function = [](T x) { return exp(cumsum(sin(x), 1)); };
    const Tensors inputs{Generator(1).normal({5, 3})};
    const PlanReport plan = compile(trace(function, ports_for(inputs))).plan(on_gpu(inputs));
    std::string order;
    for (const PlanStep& step : plan.steps) order += step.op + ' ';
    CHECK_EQ(order, "sin download cumsum upload exp ");
    CHECK(contains(left_to_cpu(plan), "cumsum"));
    CHECK(plan.device_arena_bytes > 0);
    check_as_on_cpu(function, {inputs});
  }

  TEST_CASE("views with gaps, reversed axes and broadcasts cross in both directions") {
    const auto views = [](T x) {
      return Tensors{slice(x, 1, 0, 2), flip(x, 0), broadcast_to(select(x, 0, 1), {4, 9})};
    };
    const auto crossing = [&](T x) {
      Tensors results;
      for (T view : views(x)) results.push_back(cumsum(view, 1) + view);
      for (T view : views(cumsum(x, 1))) results.push_back(exp(view));
      return results;
    };
    const Tensor x = Generator(1).normal({4, 9}) / 4;
    check_as_on_cpu(crossing, {{x}});
    for (T view : views(x)) CHECK_SAME(view * number(2).to(gpu()), view * 2);
  }

  TEST_CASE("branches, loops, their gradients and shapes that depend on data") {
    Generator random(2);
    const Tensor w = random.normal({6, 6}) / 3;
    const auto routed = [](T x, T weight, T which) {
      return call(switch_layer(which, {[&](T y) { return layers(y, weight); }, [](T y) { return y; },
                                       [&](T y) { return cumsum(matmul(y, weight), 1); }}),
                  tanh(x));
    };
    const auto repeated = [](T x, T weight, T count) {
      return std::get<1>(while_loop([&](T i, T) { return i < count; },
                                    [&](T i, T y) { return std::tuple(i + 1, y + layers(y, weight)); },
                                    index_of(0), x));
    };
    std::vector<Tensors> calls;
    for (const int number : {2, 0, 1, 0}) calls.push_back({random.normal({4, 6}), w, index_of(number)});
    for (const Function& function : {Function(routed), Function(repeated)}) {
      check_as_on_cpu(function, calls);
      check_as_on_cpu(gradient_of(function), calls);
    }
    check_as_on_cpu([](T x, T, T) { return flat_nonzero(x > 0) * 2; }, calls);
  }

  TEST_CASE("a kernel's error is the CPU's, and leaves the graph usable") {
    const Tensor table = values({10, 20, 30}).to(gpu());
    const auto look_up = compile([](T x, T at) { return exp(gather(x, at, 0) / 10) + 1; });
    for (int run = 0; run < 3; ++run) {
      CHECK_FAILS(IndexError, "7 is out of range", look_up(table, values({0, 7}, DType::int64)));
      CHECK_CLOSE(look_up(table, values({0, 0}, DType::int64)), full({2}, std::exp(1.0) + 1));
    }
    CHECK_FAILS(ValueError, "divided by zero", floor_div(arange(3).to(gpu()), 0));
    const auto checked = compile([](T x) {
      ensure(all(x > 15), "too small");
      return x + 1;
    });
    CHECK_FAILS(RuntimeError, "too small", checked(table));
    CHECK_SAME(checked(table * 2), values({21, 41, 61}));
  }

  TEST_CASE("a bad index leaves variables as they were") {
    const Tensor table = ones({3, 3}).to(gpu());
    for (const std::int64_t count : {3, 40}) {
      Parameter state(ones({3, 3}), "state");
      state.move_to(gpu());
      const Tensor at = where(arange(count) == count - 1, 7, 0).to(gpu());
      const auto scattered = compile([&](T rows) {
        assign(state, scatter_nd(state, unsqueeze(rows, {1}), zeros({count, 3})));
      });
      CHECK_FAILS(IndexError, "7 is out of range", scattered(at));
      // cuBLAS goes on when our own kernels stop.
      const auto multiplied =
          compile([&](T rows) { assign(state, matmul(slice(gather(table, rows), 0, 0, 3), table)); });
      CHECK_FAILS(IndexError, "7 is out of range", multiplied(at));
      CHECK_SAME(Tensor(state), ones({3, 3}));
    }
  }

  TEST_CASE("NCCL runs each collective on one rank") {
    using Kind = detail::Exchange::Kind;
    constexpr std::chrono::seconds timeout(60);
    const Tensor x = Generator(1).normal({1000}).to(gpu());
    ncclUniqueId id{};
    cuda::check(ncclGetUniqueId(&id));
    cuda::Communicator alone(static_cast<cuda::Gpu&>(*gpu().driver()), id, {0}, 0, timeout);
    for (const Kind kind :
         {Kind::all_reduce, Kind::all_gather, Kind::reduce_scatter, Kind::all_to_all, Kind::broadcast}) {
      const Tensor y = zeros({1000}).to(gpu());
      alone.start({kind, {0}, 0, DType::float32, 1000}, x.data(), y.data(), timeout);
      alone.finish(timeout);
      CHECK_SAME(y, x);
    }
  }

  TEST_CASE("a GPU that is not there, or is full, is an error") {
    CHECK_FAILS(RuntimeError, "there is no cuda:99", Device("cuda:99"));
    CHECK_FAILS(ValueError, "0 or more", Device("cuda:x"));
    CHECK_FAILS(MemoryError, "out of memory on cuda:0",
                Tensor::empty({std::int64_t{1} << 38}, DType::float32, gpu()));
    CHECK_SAME(ones({2}).to(gpu()) + 1, values({2, 2}));
  }

  TEST_CASE("a session works on the host's stream, and into the host's buffers") {
    const Tensors inputs{Generator(1).normal({4, 6}), Generator(2).normal({6, 6})};
    const Tensor expected = layers(inputs[0], inputs[1]);
    const CompiledGraph model = compile(trace(layers, ports_for(inputs)), {.device = gpu()});
    cudaStream_t stream = nullptr;
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    for (const Device& device : {gpu(), Device()}) {
      Session session(model, stream);
      for (int run = 0; run < 3; ++run) {
        const Tensor buffer = zeros({4, 6}).to(device);
        Tensors outputs{Tensor::wrap(buffer.data(), DType::float32, {4, 6}, {}, nullptr, device)};
        session.run(inputs, outputs);
        CHECK_CLOSE(buffer, expected, 1e-5);
      }
    }
    cudaStreamDestroy(stream);
  }

  TEST_CASE("threads share a graph, with shapes that change") {
    const Tensor w = Generator(2).normal({6, 6});
    const CompiledGraph model = compile(
        trace([&](T x) { return layers(x, w); }, {{"x", {DType::float32, {"batch", 6}}}}), {.device = gpu()});
    std::vector<std::future<std::string>> threads;
    for (int thread = 0; thread < 3; ++thread) {
      threads.push_back(std::async(std::launch::async, [&, thread] {
        std::string differences;
        for (int run = 0; run < 12; ++run) {
          const Tensor x = Generator(thread + run).normal({1 + run / 3, 6});
          differences += difference(model.run({x})[0], layers(x, w), 1e-5);
        }
        return differences;
      }));
    }
    for (auto& thread : threads) CHECK_EQ(thread.get(), "");
  }

  TEST_CASE("float32 keeps all its bits unless TF32 is allowed") {
    const Tensor x = full({1, 64, 16, 16}, 1 + 0x1p-14);
    const Tensor identity = cast(unsqueeze(arange(64), {1}) == arange(64), DType::float32);
    const auto both = [](T image, T w) {
      return Tensors{conv(image, reshape(w, {64, 64, 1, 1})), matmul(reshape(image, {256, 64}), w)};
    };
    const Graph graph = trace(both, ports_for({x, identity}));
    const Tensors exact{x, reshape(x, {256, 64})};
    CHECK_SAME(compile(graph, {.device = gpu()}).run({x, identity}), exact);
    const Tensors rounded = compile(graph, {.device = gpu(), .allow_tf32 = true}).run({x, identity});
    CHECK_CLOSE(rounded, exact, 0x1p-11);
  }
}
