// Costs are counted in kernels, bytes and allocations, never in time.
#include <engine/core/host.hpp>
#include <memory_resource>

#include "support/gradients.hpp"

namespace {

using T = const Tensor&;

Tensor counter() { return Tensor::scalar(std::int64_t{0}); }

/// The bytes that one run's kernels read and write, except that a scatter counts only if it copies.
double bytes_moved(const Function& function, const Tensors& inputs) {
  const CompiledGraph model = compile(trace(function, ports_for(inputs)));
  Tensors outputs(model.outputs().size());
  double bytes = 0;
  for (const TimedStep& timed : Session(model).profile(inputs, outputs))
    bytes += timed.step.op == "scatter" ? 0 : timed.step.bytes;
  return bytes;
}

/// The sum of the squares of the slices along an axis, one at a time.
Tensor squares_in_turn(T x, std::int64_t axis) {
  return std::get<1>(
      while_loop([&](T i, T) { return i < x.dim(axis).value(); },
                 [&](T i, T total) { return std::pair(i + 1, total + sum(square(gather(x, i, axis)))); },
                 counter(), zeros({}, x.dtype())));
}

class CountingResource : public std::pmr::memory_resource {
 public:
  std::size_t bytes = 0;

 private:
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    bytes += size;
    return std::pmr::new_delete_resource()->allocate(size, alignment);
  }
  void do_deallocate(void* data, std::size_t size, std::size_t alignment) override {
    std::pmr::new_delete_resource()->deallocate(data, size, alignment);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

std::size_t bytes_allocated(const std::function<void()>& work) {
  static CountingResource counting;
  const std::size_t before = counting.bytes;
  set_allocator(&counting);
  work();
  set_allocator(nullptr);
  return counting.bytes - before;
}

}  // namespace

TEST_CASE("the gradient of a loop that gathers costs what it gathers") {
  for (const std::int64_t axis : {0, 1}) {
    const auto slopes = [&](T x) {
      return grad([&](T v) { return squares_in_turn(slice(v, 1 - axis, 1), axis); })(x);
    };
    const auto input = [&](int rows) {
      return Generator(1).normal(axis == 0 ? Shape{rows, 9} : Shape{9, rows});
    };
    const Tensor x = input(20);
    check_every_way(slopes, {x},
                    {concat({slice(x, 1 - axis, 0, 1) * 0, slice(x, 1 - axis, 1) * 2}, 1 - axis)});
    CHECK(bytes_moved(slopes, {input(1000)}) < 11 * bytes_moved(slopes, {input(100)}));
    const auto eager_bytes = [&](int rows) { return bytes_allocated([&] { slopes(input(rows)); }); };
    CHECK(eager_bytes(1000) < 11 * eager_bytes(100));
  }
  check_derivatives([](T x) { return sin(squares_in_turn(x, 0)); },
                    {Generator(1).normal({3, 2}, 0, 1, DType::float64)});
}

TEST_CASE("so does that of a loop whose gathers have sizes that come from data") {
  const auto slopes = compile([](T x, T width) {
    const auto body = [&](T v) {
      const auto step = [&](T i, T total) {
        return std::pair(i + 1,
                         total + sum(square(gather(v, arange(tensor_as_sizes(width + i * 0)[0]) + i))));
      };
      return std::get<1>(
          while_loop([&](T i, T) { return i + 1 < v.dim(0).value(); }, step, counter(), number(0)));
    };
    return grad(body)(x);
  });
  const Tensor two = Tensor::scalar(std::int64_t{2});
  for (int run = 0; run < 2; ++run)
    CHECK_SAME(slopes(values({1, 2, 3, 4}, {4, 1}), two), values({2, 8, 12, 8}, {4, 1}));
  const auto bytes = [&](int rows) { return bytes_allocated([&] { slopes(ones({rows, 8}), two); }); };
  CHECK(bytes(1000) < 15 * bytes(100));
}

TEST_CASE("a loop updates its state in place only when nothing reads the old one later") {
  const auto steps = [](T a, T b) {
    const auto body = [](T i, T p, T q, T r) {
      const Tensor at = reshape(i, {1, 1});
      const Tensor changed =
          scatter_nd(scatter_nd(p, at, values({1}), Scatter::add), at + 1, values({2}), Scatter::add);
      const Tensor doubled = q * 2;
      return std::tuple(i + 1, changed, doubled, r + p + q + flip(r, 0));
    };
    const auto [i, p, q, r] = while_loop([](T i, T, T, T) { return i < 2; }, body, counter(), a, b, b);
    return Tensors{p, q, r};
  };
  check_every_way(steps, {values({0, 0, 0}), values({1, 2, 3})},
                  {values({1, 3, 2}), values({4, 8, 12}), values({15, 18, 18})});
}

TEST_CASE("a recurrent layer's graph, and its gradient's, do not grow with the length") {
  for (const DType dtype : {DType::float32, DType::float16, DType::float64}) {
    for (const int gates : {3, 4}) {
      const auto layer = [&](T x, T from_x, T from_h) {
        const Tensor state = zeros({1, 4}, dtype);
        return (gates == 3 ? gru(x, state, {from_x, from_h}) : lstm(x, state, state, {from_x, from_h}))
            .output;
      };
      for (const Function& function : {Function(layer), gradient_of(layer)}) {
        const auto inputs_of = [&](int length) {
          return Tensors{zeros({length, 1, 2}, dtype), zeros({gates * 4, 2}, dtype),
                         zeros({gates * 4, 4}, dtype)};
        };
        const auto kernels = [&](int length) {
          const Tensors inputs = inputs_of(length);
          return compile(trace(function, ports_for(inputs))).plan(inputs).steps.size();
        };
        CHECK(kernels(50'000) == kernels(20'000));
        CHECK(bytes_moved(function, inputs_of(400)) < 11 * bytes_moved(function, inputs_of(40)));
      }
    }
  }
}

TEST_CASE("a state that grows by concat is copied only now and then") {
  for (const std::int64_t axis : {0, 1}) {
    const auto grow = compile([&](T row, T trips) {
      const auto body = [&](T i, T all, T total) {
        return std::tuple(i + 1, concat({all, row + cast(i, DType::float32)}, axis),
                          total + select(select(all, axis, -1), 0, 1));
      };
      const auto [i, all, total] =
          while_loop([&](T i, T, T) { return i < trips; }, body, counter(), row, number(0));
      return Tensors{all, total};
    });
    const Tensor row = zeros(axis == 0 ? Shape{1, 64} : Shape{64, 1});
    const auto run = [&](std::int64_t trips) { return grow(row, Tensor::scalar(trips)); };
    const Tensor steps = relu(arange(101, DType::float32) - 1);
    CHECK_SAME(run(100), Tensors{row + unsqueeze(steps, {1 - axis}), number(98 * 99 / 2.0)});
    CHECK(bytes_allocated([&] { run(1000); }) < 15 * bytes_allocated([&] { run(100); }));
  }
}

TEST_CASE("a state may grow at both ends") {
  const auto grow = compile([](T trips) {
    const auto body = [](T i, T all) {
      const Tensor next = reshape(i + 1, {1});
      return std::pair(i + 1, concat({-next, all, next}));
    };
    return std::get<1>(
        while_loop([&](T i, T) { return i < trips; }, body, counter(), zeros({1}, DType::int64)));
  });
  const auto run = [&](std::int64_t trips) { return grow(Tensor::scalar(trips)); };
  CHECK_SAME(run(50), arange(101) - 50);
  CHECK(bytes_allocated([&] { run(1000); }) < 15 * bytes_allocated([&] { run(100); }));
}
