// How work divides among more threads than the machine may have. Work is counted, not timed.
#include <atomic>
#include <condition_variable>
#include <engine/core/parallel.hpp>
#include <numeric>
#include <thread>

#include "simd/gemm/schedule.hpp"
#include "support/testing.hpp"

namespace {

/// Makes the pool's threads act as equally fast cores: only the one that has done the least work takes a
/// task.
class Lockstep {
 public:
  Lockstep(int threads, std::int64_t tasks) : done(threads), tasks_left_(tasks) { skip_without_threads(); }

  /// Each task calls this once.
  void spend(int worker, double work) {
    std::unique_lock lock(mutex_);
    done[worker] += work;
    --tasks_left_;
    turn_.notify_all();
    turn_.wait(lock,
               [&] { return tasks_left_ == 0 || std::ranges::min_element(done) - done.begin() == worker; });
  }

  /// The share of so many threads' time that goes into work.
  double efficiency(int threads) const {
    return std::reduce(done.begin(), done.end()) / threads / std::ranges::max(done);
  }

  std::vector<double> done;

 private:
  std::int64_t tasks_left_;
  std::mutex mutex_;
  std::condition_variable turn_;
};

/// A host's pool that notes how many of its threads a loop asks for.
class CountingPool : public ThreadPool {
 public:
  explicit CountingPool(int threads) : threads_(threads) {
    skip_without_threads();
    set_thread_pool(this);
  }
  CountingPool(const CountingPool&) = delete;
  CountingPool& operator=(const CountingPool&) = delete;
  ~CountingPool() override { set_thread_pool(nullptr); }

  int size() const override { return threads_; }

  void run(int count, const std::function<void(int)>& work) override {
    widest = std::max(widest, count);
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  }

  int widest = 0;

 private:
  int threads_;
};

constexpr int thread_counts[]{4, 7, 16, 64};

}  // namespace

TEST_CASE("with equal tasks each thread keeps to its own range, and otherwise the early ones help") {
  for (const int threads : thread_counts) {
    CAPTURE(threads);
    const std::int64_t tasks = std::int64_t{threads} * 16;
    Lockstep equal(threads, tasks);
    std::atomic<int> strays = 0;
    parallel_for(threads, tasks, [&](std::int64_t task, int worker) {
      strays += task / 16 != worker ? 1 : 0;
      equal.spend(worker, 1);
    });
    CHECK(strays == 0);

    Lockstep uneven(threads, tasks);
    parallel_for(threads, tasks,
                 [&](std::int64_t task, int worker) { uneven.spend(worker, task < tasks / 4 ? 4 : 1); });
    CHECK(uneven.efficiency(threads) > 0.85);
  }
}

TEST_CASE("products of each shape divide evenly") {
  struct Product {
    std::int64_t batches, rows, columns, depth;
  };
  for (const Product product :
       {Product{1, 512, 768, 768}, Product{1, 3136, 64, 576}, Product{1, 49, 2048, 512},
        Product{1, 1, 11008, 4096}, Product{12, 197, 197, 64}, Product{1, 8, 16, 400000},
        Product{1, 32, 32, 200000}}) {
    const simd::Gemm gemm({.rows = product.rows,
                           .columns = product.columns,
                           .segment_depth = product.depth,
                           .a = {.stride = product.depth},
                           .b_depth_stride = product.columns,
                           .b_column_stride = 1,
                           .c_stride = product.columns});
    for (const int threads : thread_counts) {
      const simd::Schedule schedule(gemm, product.batches, threads, {.may_split_depth = true});
      std::atomic<std::int64_t> tasks = 0;
      schedule.run([&](const simd::Schedule::Task&) { ++tasks; });
      Lockstep cores(static_cast<int>(std::min<std::int64_t>(schedule.threads(), tasks)), tasks);
      schedule.run([&](const simd::Schedule::Task& task) {
        const std::int64_t end = std::min(task.end_panel * gemm.panel_width(), product.columns);
        cores.spend(task.worker,
                    static_cast<double>(task.rows * (end - task.first_panel * gemm.panel_width())));
      });
      INFO(product.rows, " x ", product.columns, " x ", product.depth, " on ", threads);
      CHECK(std::reduce(cores.done.begin(), cores.done.end()) ==
            product.batches * product.rows * product.columns * schedule.splits());
      CHECK(cores.efficiency(threads) > 0.7);
    }
  }
}

TEST_CASE(
    "a full sum, a deep and narrow product and one query's attention use every thread, and stay right") {
  Generator random(3);
  const auto check = [](const Function& function, const Tensors& inputs) {
    Tensors wide;
    for (const Tensor& input : inputs) wide.push_back(cast(input, DType::float64));
    const Tensor expected = cast(call_eagerly(function, wide)[0], DType::float32);
    for (const int threads : thread_counts) {
      const CountingPool pool(threads);
      CHECK_CLOSE(compile(trace(function, ports_for(inputs))).run(inputs)[0], expected, 1e-4);
      CHECK(pool.widest == threads);
    }
  };
  const Tensor x = random.uniform({4, 1200000});
  check([](const Tensor& a) { return sum(a); }, {x});
  check([](const Tensor& a) { return amax(a); }, {x});
  check([](const Tensor& a, const Tensor& b) { return matmul(a, b); },
        {slice(x, 1, 0, 300000).clone(), random.uniform({300000, 16})});
  check(
      [](const Tensor& q, const Tensor& k, const Tensor& v) { return attention(q, k, v); },
      {random.normal({1, 1, 1, 128}), random.normal({1, 1, 20000, 128}), random.uniform({1, 1, 20000, 128})});
}
