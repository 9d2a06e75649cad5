// What happens when memory runs out, or the process runs for long.
#include <random>

#include "core/scope_exit.hpp"
#include "support/testing.hpp"

namespace {

/// The sum of each row of `x`, or of its positive elements, times 2 to the power `trips`.
Graph routed_sums() {
  const Tensor weight = ones({4, 1});
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {"rows", 4});
  const Tensor trips = builder.input("trips", DType::int32, {});
  const Tensor chosen = call(switch_(trips > 0, relu, neg), x);
  builder.output("y", while_loop([&](Tensor i, Tensor) { return i < trips; },
                                 [](Tensor i, Tensor v) { return std::pair(i + 1, v * 2); }, index_of(0),
                                 matmul(chosen, builder.name("w", weight)))[1]);
  return builder.finish();
}

struct RefusingAllocator : std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    if (is_allocation_refused()) throw std::bad_alloc();
    return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  }
  void do_deallocate(void* block, std::size_t bytes, std::size_t alignment) override {
    std::pmr::new_delete_resource()->deallocate(block, bytes, alignment);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

/// Fails each allocation of `action` in turn, and calls `check` after each try. LeakSanitizer finds the leaks
/// that are not tensors or files.
void refuse_each_allocation(const std::function<void()>& action, const std::function<void()>& check) {
  action();  // makes the tables that last
  check();
  static RefusingAllocator allocator;
  set_allocator(&allocator);
  const detail::ScopeExit restore([] { set_allocator(nullptr); });
  action();
  check();
  const std::int64_t memory = memory_in_use();
  const std::int64_t files = open_files();
  std::size_t errors = 0;
  for (std::size_t successes = 0;; ++successes) {
    refuse_allocation_after(successes);
    bool has_failed = true;
    try {
      action();
      has_failed = false;
    } catch (const std::bad_alloc&) {
    } catch (const Error&) {
    }
    const bool was_refused = was_allocation_refused();
    CAPTURE(successes);
    REQUIRE((was_refused || !has_failed));
    errors += has_failed ? 1 : 0;
    check();
    if (!was_refused) break;
  }
  CHECK(errors > 0);
  CHECK(memory_in_use() == memory);
  CHECK(open_files() == files);
}

}  // namespace

TEST_CASE("any allocation may fail in a load, a compilation, a run or a save" * doctest::skip(HAS_TSAN)) {
  const TemporaryFolder folder;
  const Graph graph = routed_sums();
  const Tensors inputs{values({1, -2, 3, 4}, {1, 4}), index_of(2)};
  const auto check_result = [&](const CompiledGraph& model) {
    REQUIRE(model.run(inputs)[0].item<float>() == 32);
  };
  const CompiledGraph model = compile(graph, {.threads = 1});

  for (const std::string name : {"model.safetensors", "model.json", "model.onnx"}) {
    CAPTURE(name);
    const std::filesystem::path path = folder / name;
    save(graph, path);
    const std::string whole = read_file(path);
    const std::vector<std::string> files = folder.files();
    refuse_each_allocation([&] { save(graph, path); },
                           [&] { REQUIRE((read_file(path) == whole && folder.files() == files)); });
    refuse_each_allocation([&] { load(path); }, [&] { check_result(model); });
    check_result(compile(load(path)));
  }
  refuse_each_allocation([&] { compile(graph, {.threads = 1}); }, [&] { check_result(model); });
  refuse_each_allocation([&] { model.run(inputs); },
                         [&] {
                           check_result(model);
                           model.trim();
                         });
  for (const std::string name : {"weights.npz", "weights.ckpt"}) {
    CAPTURE(name);
    const std::filesystem::path path = folder / name;
    const NamedTensors weights = graph.weights();
    const auto check_file = [&] { CHECK_SAME(load_tensors(path).at("w"), ones({4, 1})); };
    refuse_each_allocation([&] { save_tensors(weights, path); }, check_file);
    refuse_each_allocation([&] { load_tensors(path); }, check_file);
  }
}

TEST_CASE("any allocation may fail while a gradient is taken" * doctest::skip(HAS_TSAN)) {
  const auto cube = [](Tensor x) {
    return while_loop([](Tensor i, Tensor) { return i < 2; },
                      [&](Tensor i, Tensor v) { return std::pair(i + 1, v * x); }, index_of(0), x)[1];
  };
  const Function slope = grad(cube);
  const Tensor x = number(2);
  const auto check = [&] { REQUIRE(slope(x).tensor().item<float>() == 12); };
  refuse_each_allocation([&] { slope(x); }, check);
  refuse_each_allocation([&] { compile(slope, {.threads = 1})(x); }, check);
}

TEST_CASE("100,000 runs with changing shapes keep memory level") {
  const CompiledGraph model = compile(routed_sums(), {.threads = 1});
  const Tensor rows = ones({2000, 4});
  const Tensor trips = index_of(1);
  std::mt19937 random(1);
  const auto run = [&](int count) {
    for (int i = 0; i < count; ++i) {
      const auto length = static_cast<std::int64_t>(1 + random() % (i % 16 == 0 ? 2000 : 8));
      REQUIRE(select(model.run({slice(rows, 0, 0, length), trips})[0], 0, -1).item<float>() == 8);
    }
    return static_cast<std::int64_t>(bytes_in_use());
  };
  const std::int64_t early = run(10'000);
  CHECK(run(90'000) < early + (256 << 10));
}
