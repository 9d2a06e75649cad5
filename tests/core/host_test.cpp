#include <atomic>
#include <engine/core/parallel.hpp>
#include <thread>

#include "core/scope_exit.hpp"
#include "support/testing.hpp"

using namespace std::chrono_literals;

namespace {

constexpr std::int64_t width = 512;
constexpr std::int64_t weight_bytes = width * width * 4;

/// Each result is the sum of its row of x.
Graph row_sums() {
  const Tensor weight = ones({width, width});
  return trace([&](Tensor x) { return matmul(x, weight); }, {{"x", {DType::float32, {"rows", width}}}});
}

Tensor count_up_to(const Tensor& end) {
  return while_loop([&](Tensor i) { return i != end; }, [](Tensor i) { return i + 1; }, number(0));
}

struct CountingAllocator : std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    if (is_empty) throw std::bad_alloc();
    held += bytes;
    return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  }
  void do_deallocate(void* block, std::size_t bytes, std::size_t alignment) override {
    held -= bytes;
    std::pmr::new_delete_resource()->deallocate(block, bytes, alignment);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::atomic<std::size_t> held{0};
  bool is_empty = false;
};

/// Makes the calls one after another, backwards, on another thread.
struct LazyPool : ThreadPool {
  int size() const override { return 3; }
  void run(int count, const std::function<void(int)>& work) override {
    ++jobs;
    std::jthread([&] {
      for (int i = count; i-- > 0;) work(i);
    }).join();
  }

  int jobs = 0;
};

}  // namespace

TEST_CASE("the host's allocator gives weights, arenas and results, and gets them all back") {
  CountingAllocator allocator;
  set_allocator(&allocator);
  const detail::ScopeExit restore([] { set_allocator(nullptr); });
  {
    const CompiledGraph model = compile(row_sums());
    const Tensor x = ones({64, width});
    CHECK_SAME(model.run({x})[0], full({64, width}, width));
    CHECK(allocator.held >= 2 * weight_bytes);
    allocator.is_empty = true;
    CHECK_FAILS(MemoryError, "cannot allocate", model.run({x}));
    allocator.is_empty = false;
    CHECK_SAME(model.run({x})[0], full({64, width}, width));
  }
  CHECK(allocator.held == 0);
}

TEST_CASE("a run past the memory limit fails, and a smaller one then works") {
  const CompiledGraph model = compile(row_sums());
  const Tensor large = ones({4096, width});
  set_memory_limit(memory_in_use() + 3 * weight_bytes);
  const detail::ScopeExit restore([] { set_memory_limit(std::nullopt); });
  CHECK_FAILS(MemoryError, "the limit is", model.run({large}));
  CHECK_SAME(model.run({ones({2, width})})[0], full({2, width}, width));
  CHECK_FAILS(ValueError, "negative", set_memory_limit(-1));
}

TEST_CASE("trim frees all that runs have made, but not what a session is using") {
  const CompiledGraph model = compile(row_sums());
  const Tensors inputs{ones({64, width})};
  Tensors outputs{zeros({64, width})};
  const std::int64_t cold = memory_in_use();
  Session session(model);
  session.run(inputs, outputs);
  model.run({ones({7, width})});
  model.trim();
  CHECK(memory_in_use() >= cold + weight_bytes);
  session.run(inputs, outputs);
  session.trim();
  model.trim();
  CHECK(memory_in_use() == cold);
  outputs[0].copy_from(inputs[0]);
  session.run(inputs, outputs);
  CHECK_SAME(outputs[0], full({64, width}, width));
}

TEST_CASE("many threads run one model on one copy of its weights, while another trims it") {
  skip_without_threads();
  const CompiledGraph model = compile(row_sums());
  model.run({ones({8, width})});
  const std::int64_t warm = memory_in_use();
  std::vector<Session> sessions;
  for (int i = 0; i < 8; ++i) sessions.emplace_back(model);
  std::atomic<int> right{0};
  const auto serve = [&](int i) {
    for (int round = 0; round < 10; ++round) {
      Tensors outputs(1);
      sessions[i].run(Tensors{full({8 + round % 2, width}, i)}, outputs);
      right += difference(outputs[0], full({8 + round % 2, width}, i * width)).empty() ? 1 : 0;
    }
  };
  for (const bool trims : {false, true}) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 8; ++i) threads.emplace_back(serve, i);
    for (int i = 0; trims && i < 100; ++i) model.trim();
    threads.clear();
    CHECK(memory_in_use() < warm + weight_bytes);
  }
  CHECK(right == 160);
}

TEST_CASE("the host's thread pool does the work, in any order") {
  skip_without_threads();
  LazyPool pool;
  set_thread_pool(&pool);
  const detail::ScopeExit restore([] { set_thread_pool(nullptr); });
  CHECK(available_threads() == 3);
  CHECK_SAME(compile(row_sums()).run({ones({256, width})})[0], full({256, width}, width));
  CHECK(pool.jobs > 0);
  const auto failing = [](std::int64_t task, int) {
    if (task == 5) throw ValueError("task 5");
  };
  CHECK_FAILS(ValueError, "task 5", parallel_for(3, 9, failing));
}

TEST_CASE("the log sink gets what graphs print") {
  std::vector<std::string> lines;
  set_log_sink([&](std::string_view line) { lines.emplace_back(line); });
  const detail::ScopeExit restore([] { set_log_sink({}); });
  compile([](Tensor x) { print("x is", x); })(values({1, 2}, DType::int32));
  CHECK(lines == std::vector<std::string>{"x is", "Tensor(shape=[2], dtype=Int32, value= [1, 2])"});
}

TEST_CASE("a deadline or another thread ends an endless loop, and the model stays usable") {
  skip_without_threads();
  const auto growing = [](const Tensor& end) {
    const auto step = [](Tensor i, Tensor seen) {
      return std::pair(i + 1, concat({slice(seen, 0, -3), ones({1})}));
    };
    return while_loop([&](Tensor i, Tensor) { return i != end; }, step, number(0), ones({1}))[0];
  };
  for (const Function& counter : {Function(count_up_to), Function(growing)}) {
    for (const Function& model :
         {counter, Function([fast = compile(counter)](Tensor end) { return fast(end); })}) {
      {
        const CancelScope scope(5ms);
        const CancelScope inner(1h);
        CHECK_FAILS(CancelledError, "deadline", model(number(-1)));
      }
      {
        std::stop_source source;
        const CancelScope scope(source.get_token());
        const std::jthread stopper([&] {
          std::this_thread::sleep_for(5ms);
          source.request_stop();
        });
        CHECK_FAILS(CancelledError, "cancelled", model(number(-1)));
      }
      CHECK_SAME(model(number(7)), number(7));
    }
  }
}

TEST_CASE("a cancelled run stops between kernels, but one that assigns is never left half done") {
  std::stop_source source;
  set_log_sink([&](std::string_view) { source.request_stop(); });
  const detail::ScopeExit restore([] { set_log_sink({}); });
  const CancelScope scope(source.get_token());
  const Parameter first(number(0));
  const Parameter second(number(0));
  SUBCASE("reading") {
    const auto twice = compile([](Tensor x) { print(x, x); });
    CHECK_FAILS(CancelledError, "cancelled", twice(number(1)));
  }
  SUBCASE("assigning") {
    const auto update = compile([&](Tensor x) {
      assign(first, x);
      print(x);
      assign(second, x);
    });
    update(number(1));
    CHECK_FAILS(CancelledError, "cancelled", update(number(2)));
    CHECK(first.item<int>() == 1);
    CHECK(second.item<int>() == 1);
  }
}
