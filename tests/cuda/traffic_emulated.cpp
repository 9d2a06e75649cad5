// What only the emulator can see: launches, waits, copies and memory, and machines that lack something.
#include <thread>

#include "cuda/communicator.hpp"
#include "cuda/emulator/emulator.hpp"
#include "cuda/suites.hpp"
#include "dist/ranks.hpp"
#include "support/gradients.hpp"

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

  TEST_CASE("routed functions share launches, and never wait for the host") {
    const auto launches_for = [](std::int64_t count) {
      Generator random(1);
      std::vector<Function> experts;
      for (T w : unstack(random.normal({count, 8, 8})))
        experts.emplace_back([w](T x) { return tanh(matmul(x, w)); });
      const Tensors inputs = on_gpu({random.normal({2, 8}), values({0, 2}, DType::int64)});
      const CompiledGraph model = compile(
          trace([&](T x, T which) { return call(switch_layer(which, experts), x); }, ports_for(inputs)));
      const Counts warm = of_a_warm_run(model, inputs);
      CHECK_EQ(warm.waits, 1);
      CHECK_EQ(warm.bytes_uploaded + warm.bytes_downloaded, 0);
      Session session(model);
      Tensors outputs(1);
      emulator::counts = {};
      session.run(inputs, outputs);
      return emulator::counts.launches;
    };
    CHECK_EQ(launches_for(30), launches_for(5));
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

  TEST_CASE("a bias may lie anywhere") {
    const Tensors inputs = on_gpu({ones({2, 4}), ones({3, 4}), values({0, 1, 2, 3})});
    const auto layer = [](T x, T w, T b) { return linear(x, w, slice(b, 0, 1)); };
    const CompiledGraph model = compile(trace(layer, ports_for(inputs)));
    CHECK_EQ(model.plan(inputs).steps.size(), 1);
    CHECK_SAME(model.run(inputs)[0], values({5, 6, 7, 5, 6, 7}, {2, 3}));
  }

  TEST_CASE("a convolution stays on the GPU where cuDNN offers no direct algorithm") {
    const OtherMachine other({.has_direct_convolutions = false});
    const Tensors inputs{Generator(1).normal({2, 4, 7, 6}), Generator(2).normal({6, 2, 3, 2})};
    const Function layer = [](T x, T w) {
      return conv(x, w, {.strides = {2, 3}, .pads = {3, 0, 1, 1}, .groups = 2});
    };
    for (const Function& function : {layer, gradient_of(layer)}) {
      const CompiledGraph model = compile(trace(function, ports_for(inputs)), {.device = gpu()});
      CHECK_EQ(left_to_cpu(model.plan(inputs)), "");
      CHECK_CLOSE(model.run(inputs), call_eagerly(function, inputs), 1e-5);
    }
  }

  TEST_CASE("plain launches take the place of a capture that fails") {
    const Tensors inputs = on_gpu({ones({2, 4}), ones({4, 4}) / 3});
    const Tensor expected = deep(ones({2, 4}), ones({4, 4}) / 3);
    const Tensor w = inputs[1].to("cpu");
    const CompiledGraph model = compile(trace([&](T x) { return deep(x, w); }, ports_for({inputs[0]})));
    for (const int spoilt : {2, 9}) {
      Session session(model);
      emulator::counts = {};
      for (int run = 0; run < 9; ++run) {
        const OtherMachine other({.has_captures = run >= spoilt});
        Tensors outputs(1);
        session.run({inputs.data(), 1}, outputs);
        CHECK_CLOSE(outputs[0], expected);
      }
      CHECK_EQ(emulator::counts.graph_launches, spoilt == 2 ? 7 : 0);
      CHECK_EQ(emulator::counts.captures, spoilt == 2 ? 2 : 3);
    }
  }

  TEST_CASE("a session's end does not wait for the whole GPU, which would spoil other threads' captures") {
    const Tensors inputs{ones({1, 1, 2, 2})};
    const CompiledGraph model =
        compile(trace([](T x) { return conv(x, x); }, ports_for(inputs)), {.device = gpu()});
    const std::shared_ptr<CUstream_st> stream = cuda::new_stream();
    emulator::counts = {};
    Tensors outputs(1);
    Session(model, stream.get()).run(inputs, outputs);
    CHECK_SAME(outputs[0], full({1, 1, 1, 1}, 4));
    CHECK_EQ(emulator::counts.device_waits, 0);
  }

  TEST_CASE("NCCL gives up on a network that stalls or breaks") {
    using Network = emulator::Machine::Network;
    constexpr std::chrono::milliseconds timeout(50);
    const Tensor x = ones({4}).to(gpu());
    const auto connect = [&] {
      ncclUniqueId id{};
      ncclGetUniqueId(&id);
      return cuda::Communicator(static_cast<cuda::Gpu&>(*gpu().driver()), id, {0}, 0, timeout);
    };
    for (const auto& [network, message] :
         {std::pair(Network::stalls, "waited 0.05 seconds"), {Network::breaks, "NCCL: "}}) {
      cuda::Communicator ranks = connect();
      const auto sum = [&] {
        ranks.start({detail::Exchange::Kind::all_reduce, {0}, 0, DType::float32, 4}, x.data(), x.data(),
                    timeout);
        ranks.finish(timeout);
      };
      {
        const OtherMachine other({.network = network});
        CHECK_FAILS(RuntimeError, message, sum());
      }
      CHECK_FAILS(RuntimeError, message, sum());
    }
    const OtherMachine other({.network = Network::stalls_at_start});
    CHECK_FAILS(RuntimeError, "waited 0.05 seconds", connect());
  }

  TEST_CASE("a short row is joined by shuffles alone, and a transpose goes through shared memory") {
    const Tensor x = Generator(1).normal({64, 768}).to(gpu());
    emulator::counts = {};
    layer_norm(softmax(x), select(x, 0, 0), select(x, 0, 1));
    CHECK(emulator::counts.shuffles > 0);
    CHECK_EQ(emulator::counts.barriers, 0);
    transpose(x, {1, 0}).contiguous();
    CHECK_EQ(emulator::counts.barriers, 2 * 24);  // one for each tile
  }

  TEST_CASE("compiled kernels are kept on disk") {
    namespace fs = std::filesystem;
    const TemporaryFolder parent;
    const fs::path folder = parent / "kernels";
    // As a new process would.
    const auto compilations = [&](const std::vector<std::string>& types, int architecture = 90) {
      cuda::KernelCache cache(architecture, folder);
      std::vector<cuda::KernelFunction*> functions;
      for (const std::string& type : types)
        functions.push_back(&cache.find(type, "", type == "Guard" ? 8 : 24));
      emulator::counts = {};
      for (cuda::KernelFunction* function : functions) CHECK(cache.load(*function) != nullptr);
      return emulator::counts.compilations;
    };
    CHECK_EQ(compilations({"Guard", "Ensure"}), 1);
    CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
    CHECK_EQ(compilations({"Ensure"}), 0);
    CHECK_EQ(compilations({"Ensure"}, 80), 1);

    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) fs::resize_file(entry, 9);
    CHECK_EQ(compilations({"Guard"}), 1);
    CHECK_EQ(compilations({"Guard"}), 0);
    fs::permissions(folder, fs::perms::all);  // where anybody could have put code
    CHECK_EQ(compilations({"Guard"}), 1);
    fs::remove_all(folder);
    parent.write("kernels", "a file in the folder's place");
    CHECK_EQ(compilations({"Guard"}), 1);
  }

  TEST_CASE("the disk cache removes what was read longest ago, and only its own files") {
    const TemporaryFolder folder;
    folder.write("notes.txt", std::string(100, 'x'));
    const cuda::DiskCache cache(folder / "", "", 25);
    for (const std::string_view source : {"a", "b", "c"}) {
      if (source == "c") CHECK_EQ(cache.read(cache.image_with("a")), "aaaaaaaaaa");
      std::this_thread::sleep_for(std::chrono::milliseconds(20));  // a tick of the file system's clock
      cache.store(std::string(10, source[0]), {&source, 1});
    }
    CHECK_EQ(cache.image_with("b"), "");
    CHECK_EQ(cache.read(cache.image_with("a")) + cache.read(cache.image_with("c")), "aaaaaaaaaacccccccccc");
    CHECK_EQ(read_file(folder / "notes.txt").size(), 100);
  }

  TEST_CASE("a kernel that does not compile fails alone") {
    cuda::KernelCache cache(90, {});
    cuda::KernelFunction& broken = cache.find("NoSuchType", "", 8);
    CHECK(cache.load(cache.find("Guard", "", 8)) != nullptr);
    CHECK_FAILS(RuntimeError, "NoSuchType", cache.load(broken));
  }

  TEST_CASE("allow_tf32 reaches both libraries") {
    const Tensor x = full({1, 1, 1, 1}, 1 + 0x1p-14).to(gpu());
    const EagerScope scope({.allow_tf32 = true});
    CHECK_SAME(conv(x, x), ones({1, 1, 1, 1}));
    CHECK_SAME(matmul(x, x), ones({1, 1, 1, 1}));
  }
}
