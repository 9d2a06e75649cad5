// How work divides among more threads than the machine may have. Work is counted, not timed.
#include <condition_variable>
#include <engine/core/parallel.hpp>
#include <numeric>
#include <thread>

#include "simd/gemm/schedule.hpp"
#include "support/testing.hpp"

namespace {

/// Simulates equally fast cores: of its threads, only the one that has done the least work runs.
class LockstepPool : public ThreadPool {
 public:
  explicit LockstepPool(int threads) : threads_(threads) { set_thread_pool(this); }
  LockstepPool(const LockstepPool&) = delete;
  LockstepPool& operator=(const LockstepPool&) = delete;
  ~LockstepPool() override { set_thread_pool(nullptr); }

  int size() const override { return threads_; }

  void run(int count, const std::function<void(int)>& work) override {
    widest = std::max(widest, count);
    done.assign(count, 0);
    clocks_.assign(count, 0);
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int i = 0; i < count; ++i) {
      threads.emplace_back([&, i] {
        self = i;
        spend(0);
        work(i);
        const std::scoped_lock lock(mutex_);
        clocks_[i] = inf;
        turn_.notify_all();
      });
    }
  }

  void spend(double work) {
    std::unique_lock lock(mutex_);
    clocks_[self] = done[self] += work;
    turn_.notify_all();
    turn_.wait(lock, [&] { return std::ranges::min_element(clocks_) - clocks_.begin() == self; });
  }

  /// The share of the threads' time that goes into work.
  double efficiency() const {
    return std::reduce(done.begin(), done.end()) / threads_ / std::ranges::max(done);
  }

  std::vector<double> done;
  int widest = 0;

 private:
  static inline thread_local int self = 0;
  int threads_;
  std::vector<double> clocks_;
  std::mutex mutex_;
  std::condition_variable turn_;
};

constexpr int thread_counts[]{4, 7, 16, 64};

}  // namespace

TEST_CASE("threads that finish early take over the others' tasks") {
  for (const int threads : thread_counts) {
    LockstepPool pool(threads);
    parallel_for(threads, std::int64_t{threads} * 16,
                 [&](std::int64_t task, int) { pool.spend(task < std::int64_t{threads} * 4 ? 4 : 1); });
    CAPTURE(threads);
    CHECK(pool.efficiency() > 0.85);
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
      LockstepPool pool(threads);
      const simd::Schedule schedule(gemm, product.batches, threads, {.may_split_depth = true});
      schedule.run([&](const simd::Schedule::Task& task) {
        for (std::int64_t panel = task.first_panel; panel < task.end_panel; ++panel)
          pool.spend(static_cast<double>(task.rows * gemm.columns_of(panel)));
      });
      INFO(product.rows, " x ", product.columns, " x ", product.depth, " on ", threads);
      CHECK(std::reduce(pool.done.begin(), pool.done.end()) ==
            product.batches * product.rows * product.columns * schedule.splits());
      CHECK(pool.efficiency() > 0.7);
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
      const LockstepPool pool(threads);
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
