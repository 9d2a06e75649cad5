// What changes a cell's call or its gradient: hooks, bprop and recompute.

#include "support/testing.hpp"

namespace {

using T = const Tensor&;
using Id = const std::string&;

struct Product : nn::CellOf<Product> {
  Parameter w = parameter("w", number(1));
  Tensor construct(T x, T y) const { return x * y * w; }
};

struct Deep : nn::CellOf<Deep> {
  Parameter w = parameter("w", number(0.9));
  Tensor construct(Tensor x) const {
    for (int layer = 0; layer < 8; ++layer) x = tanh(x * w);
    return x;
  }
};

nn::SequentialCell deep_blocks(bool recomputes) {
  nn::SequentialCell net;
  for (int block = 0; block < 8; ++block) {
    net.append(Deep());
    if (recomputes) net[-1].recompute();
  }
  return net;
}

}  // namespace

TEST_CASE("forward hooks replace inputs and outputs in order, until they are removed") {
  Product cell;
  const Tensors inputs{number(2), number(3)};
  const auto check_result = [&](double expected) {
    check_every_way(cell, inputs, {number(expected)});
    CHECK_SAME(cell.compile_and_run(inputs[0], inputs[1]), number(expected));
  };
  check_result(6);
  std::string seen;
  const nn::HookHandle watching = cell.register_forward_pre_hook([&](Id id, const Values&) { seen = id; });
  const nn::HookHandle before = cell.register_forward_pre_hook(
      [](Id, const Values& in) { return std::pair(in[0].tensor() + 1, in[1]); });
  check_result(9);
  CHECK(seen == cell.id());
  const nn::HookHandle first =
      cell.register_forward_hook([](Id, const Values& in, T out) { return out + in[0].tensor(); });
  cell.register_forward_hook([](Id, const Values&, T out) { return out * 10; });
  check_result(120);
  for (const nn::HookHandle& handle : {first, first, before, watching}) handle.remove();
  check_result(60);
}

TEST_CASE("backward hooks see and replace the gradients of the inputs") {
  Product cell;
  const Parameter seen(number(0));
  cell.register_backward_hook([&](Id, T incoming, const Values&) { assign(seen, seen + incoming); });
  const nn::HookHandle handle = cell.register_backward_hook(
      [](Id, T, const Values& out) { return std::pair(out[0].tensor() * 2, out[1]); });
  const auto f = [&](T x, T y) { return cell(x, y) * 5; };
  const Function for_all = grad(f, {{0, 1}, {cell.w}});
  check_every_way(for_all, {number(2), number(3)}, {number(30), number(10), number(30)});
  handle.remove();
  check_every_way(for_all, {number(2), number(3)}, {number(15), number(10), number(30)});

  // A hook runs once per backward pass, even if only weights get gradients.
  assign(seen, 0);
  const Function for_weights = grad(f, {{}, {cell.w}});
  for_weights(number(2), number(3));
  compile(for_weights)(number(2), number(3));
  f(number(2), number(3));
  CHECK_SAME(seen, number(10));
}

TEST_CASE("a cell's bprop replaces the gradient of its inputs") {
  struct StraightThrough : nn::CellOf<StraightThrough> {
    static Tensor construct(T x) { return round(x); }
    static Tensor bprop(T x, T /*out*/, T d_out) { return where(abs(x) < 2, d_out, 0); }
  } cell;
  check_every_way(value_and_grad([&](T x) { return cell(x) * 3; }), {values({1.2, 4})},
                  {values({3, 12}), values({3, 0})});
}

TEST_CASE("recompute gives the same gradients, in a fraction of the compiled memory") {
  const Tensor x = Generator(1).normal({1 << 14});
  std::vector<Tensors> gradients;
  std::vector<std::int64_t> bytes;
  for (const bool recomputes : {false, true}) {
    nn::SequentialCell net = deep_blocks(recomputes);
    const Function gradient = grad(net, {{0}, net.trainable_params()});
    const CompiledGraph model = compile(trace(gradient, ports_for({x})));
    gradients.insert(gradients.end(), {model.run({x}), call_eagerly(gradient, {x})});
    bytes.push_back(model.plan({x}).arena_bytes);
  }
  CHECK_SAME(gradients[2], gradients[0]);
  CHECK_SAME(gradients[3], gradients[1]);
  CHECK(bytes[0] > 60 * 4 * x.count());  // an activation per layer
  CHECK(bytes[1] < 20 * 4 * x.count());  // one per block, and those of one block
}

TEST_CASE("an eager tape lets go of what is recomputed") {
  const Tensor x = ones({1 << 14});
  const auto bytes_held = [&](bool recomputes) {
    nn::SequentialCell net = deep_blocks(recomputes);
    const std::size_t before = bytes_in_use();
    const Linearized kept = vjp(net, {x});
    return bytes_in_use() - before;
  };
  CHECK(bytes_held(true) * 6 < bytes_held(false));
}

TEST_CASE("recompute repeats no effect, and works through branches and to second order") {
  struct Noisy : nn::CellOf<Noisy> {
    Parameter calls = parameter("calls", number(0), false);
    Tensor construct(T x, T c) const {
      assign(calls, calls + 1);
      return call(switch_(
                      c, [](T v) { return square(dropout(v, 0.5)); }, [](T v) { return v * v * v; }),
                  x * 1.5);
    }
  } cell;
  cell.recompute();
  for (const Value& run : {value_and_grad(cell)(ones({64}), index_of(1)),
                           compile(value_and_grad(cell))(ones({64}), index_of(1))})
    CHECK_SAME(run[1].tensor(), run[0].tensor() * 2);
  CHECK_SAME(cell.calls, number(2));
  check_every_way(grad(grad(cell)), {number(2), index_of(0)}, {number(6 * 2 * 1.5 * 1.5 * 1.5)});
}

TEST_CASE("recompute can be set once, on a cell or around it") {
  nn::SequentialCell net(Deep{});
  net[0].recompute();
  CHECK_THROWS_AS(net[0].recompute(), RuntimeError);
  CHECK_THROWS_AS(net.recompute(), RuntimeError);
}
