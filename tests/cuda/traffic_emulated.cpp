// What only the emulator can see: launches, waits, copies and memory, and machines that lack something.
#include "cuda/emulator/emulator.hpp"
#include "cuda/suites.hpp"
#include "dist/ranks.hpp"

namespace {

using T = const Tensor&;
using emulator::Counts;

Counts of_a_warm_run(const CompiledGraph& graph, const Tensors& inputs) {
  Session session(graph);
  Tensors outputs(graph.outputs().size());
  for (int run = 0; run < 4; ++run) {
    emulator::counts = {};
    session.run(inputs, outputs);
  }
  return emulator::counts;
}

struct OtherMachine {
  explicit OtherMachine(const emulator::Machine& other) { emulator::machine = other; }
  OtherMachine(const OtherMachine&) = delete;
  OtherMachine& operator=(const OtherMachine&) = delete;
  ~OtherMachine() { emulator::machine = {}; }
};

struct ManyWeights : nn::CellOf<ManyWeights> {
  explicit ManyWeights(int count) {
    for (int i = 0; i < count; ++i) weights.push_back(parameter(std::to_string(i), ones({4})));
  }
  Tensor construct(T x) const { return sum(tanh(stack(weights) * x)); }

  Tensors weights;
};

Tensor deep(Tensor x, T w) {
  for (int layer = 0; layer < 20; ++layer) x = tanh(matmul(x, w));
  return x;
}

}  // namespace

TEST_SUITE("emulated") {
  TEST_CASE("a warm run is a graph launch and one wait, without copies or allocations") {
    const Tensor w = ones({4, 4});
    const Tensors inputs = on_gpu({ones({2, 4})});
    const Counts run =
        of_a_warm_run(compile(trace([&](T x) { return deep(x, w); }, ports_for(inputs))), inputs);
    CHECK_EQ(run.graph_launches, 1);
    CHECK_LE(run.launches, 2);  // those that touch the caller's tensors
    CHECK_EQ(run.waits, 1);
    CHECK_EQ(run.allocations + run.bytes_uploaded + run.bytes_downloaded, 0);
  }

  TEST_CASE("a branch reads back only its index") {
    const Tensor w = ones({4, 4});
    const auto routed = [&](T x) {
      const Tensor which = cast(sum(deep(x, w)) > 0, DType::int32);
      return call(switch_layer(which, {[](T y) { return -y; }, [&](T y) { return deep(y, w); }}), x * 2);
    };
    const Tensors inputs = on_gpu({ones({2, 4})});
    const Counts run = of_a_warm_run(compile(trace(routed, ports_for(inputs))), inputs);
    CHECK_EQ(run.bytes_downloaded, 4);
    CHECK_EQ(run.bytes_uploaded, 0);
    CHECK_LE(run.launches + run.graph_launches, 8);  // for 80 kernels
  }

  TEST_CASE("clipping, the overflow check and the update share launches, and never wait for the host") {
    const auto step_of = [](int weights) {
      ManyWeights network(weights);
      network.to(gpu());
      train::TrainOneStepWithLossScaleCell step(network, optim::AdamW(network.trainable_params(), 0.01),
                                                train::DynamicLossScaleManager(), {.clip_norm = 1});
      const Tensors batch = on_gpu({Generator(1).normal({weights, 4})});
      emulator::counts = {};
      const CompiledGraph graph = step.compile(batch[0]);
      graph.plan(batch);
      graph.run(batch);
      const std::int64_t first_launches = emulator::counts.launches;
      const Counts warm = of_a_warm_run(graph, batch);
      CHECK_EQ(warm.waits, 1);
      CHECK_EQ(warm.allocations + warm.bytes_uploaded + warm.bytes_downloaded, 0);
      return first_launches;
    };
    CHECK_EQ(step_of(12), step_of(3));
  }

  TEST_CASE("memory comes back when tensors, cells and graphs go") {
    const auto work = [] {
      Mlp network;
      network.to(gpu());
      outcome_of_training(network, table(8).batch(4));
    };
    work();
    const std::int64_t before = emulator::bytes_in_use();
    work();
    CHECK_EQ(emulator::bytes_in_use(), before);
  }

  TEST_CASE("a plan that does not fit is an error, and runs once there is room") {
    const Tensors inputs = on_gpu({ones({2, 4}), ones({4, 4})});
    const CompiledGraph model = compile(trace(deep, ports_for(inputs)));
    {
      const OtherMachine full({.memory_bytes = emulator::bytes_in_use() + 1000});
      CHECK_FAILS(MemoryError, "out of memory on cuda:0", model.run(inputs));
    }
    CHECK_CLOSE(model.run(inputs)[0], deep(ones({2, 4}), ones({4, 4})));
  }

  TEST_CASE("no driver, an old one and no GPU each have their message") {
    for (const auto& [machine, message] : std::vector<std::pair<emulator::Machine, const char*>>{
             {{.driver_version = 0}, "no NVIDIA driver"},
             {{.driver_version = 11040}, "driver is for CUDA 11.4"},
             {{.gpus = 0}, "finds none"}}) {
      const OtherMachine other(machine);
      CHECK_FAILS(RuntimeError, message, gpu());
    }
  }

  TEST_CASE("tensors on two GPUs do not mix, but move") {
    const Tensor first = ones({2}).to("cuda:0");
    CHECK_FAILS(ValueError, "cuda:1", first + first.to("cuda:1"));
    CHECK_SAME(first.to("cuda:1") * 2, values({2, 2}));
  }

  TEST_CASE("a bias is part of the product where the library can do that, and else a kernel") {
    const Tensors inputs = on_gpu({ones({2, 4}), ones({3, 4}), values({1, 2, 3})});
    for (const bool has_epilogues : {true, false}) {
      const OtherMachine other({.has_epilogues = has_epilogues});
      const CompiledGraph model =
          compile(trace([](T x, T w, T b) { return linear(x, w, b); }, ports_for(inputs)));
      CHECK_EQ(model.plan(inputs).steps.size(), has_epilogues ? 1 : 2);
      CHECK_SAME(model.run(inputs)[0], values({5, 6, 7, 5, 6, 7}, {2, 3}));
    }
  }

  TEST_CASE("allow_tf32 reaches both libraries") {
    const Tensor x = full({1, 1, 1, 1}, 1 + 0x1p-14).to(gpu());
    const EagerScope scope({.allow_tf32 = true});
    CHECK_SAME(conv(x, x), ones({1, 1, 1, 1}));
    CHECK_SAME(matmul(x, x), ones({1, 1, 1, 1}));
  }
}
