// switch_layer with an index for each row.
#include "support/gradients.hpp"
#include "support/onnx_export.hpp"

namespace {

std::vector<Function> experts_of(const Tensor& weights) {
  std::vector<Function> experts;
  for (const Tensor& weight : unstack(weights))
    experts.emplace_back([=](const Tensor& rows) {
      return tanh(linear(rows, weight, weight[{Slice(), 0}]));
    });
  return experts;
}

Tensor routed(const Tensor& x, const Tensor& weights, const Tensor& chosen, const Tensor& shares) {
  return call(switch_layer(chosen, shares, experts_of(weights)), x);
}

Tensor through_all(const Tensor& x, const Tensor& weights, const Tensor& chosen, const Tensor& shares) {
  Tensor total = zeros({1}, x.dtype());
  for (std::int64_t i = 0; const Function& expert : experts_of(weights))
    total = total + call(expert, x).tensor() * sum(where(chosen == i++, shares, 0), {-1}, true);
  return total;
}

/// With `used` under 4, the last experts get no rows.
Tensors routing_inputs(std::int64_t rows, std::int64_t used, DType dtype = DType::float32) {
  Generator random(rows + used);
  return {random.uniform({rows, 5}, -1, 1, dtype), random.uniform({4, 19, 5}, -1, 1, dtype),
          random.uniform({rows, 2}, 0, static_cast<double>(used), DType::int64),
          random.uniform({rows, 2}, 0, 1, dtype)};
}

}  // namespace

TEST_CASE("routed rows give what computing every expert gives, forwards and backwards") {
  for (const auto& [rows, used] : {std::pair(1, 4), {7, 1}, {7, 3}, {70, 4}}) {
    const Tensors inputs = routing_inputs(rows, used);
    check_every_way(routed, inputs, call_eagerly(through_all, inputs), 1e-5);
    check_every_way(gradient_of(routed), inputs, call_eagerly(gradient_of(through_all), inputs), 1e-5);
  }
  check_derivatives(routed, routing_inputs(6, 3, DType::float64));
}

TEST_CASE("each function is called once, with its own rows, for any integer index") {
  for (const DType dtype : {DType::uint8, DType::int16, DType::int32, DType::int64, DType::uint64}) {
    Ints rows_seen;
    const auto adding = [&](double amount) -> Function {
      return [&rows_seen, amount](const Tensor& x) {
        rows_seen.push_back(x.dim(0).value());
        return x + amount;
      };
    };
    const std::vector layers{adding(10), adding(20), adding(30)};
    CHECK_SAME(call(switch_layer(values({2, 0, 2, 2}, dtype), layers), values({1, 2, 3, 4})).tensor(),
               values({31, 12, 33, 34}));
    CHECK(rows_seen == Ints{1, 3});
    CHECK_SAME(call(switch_layer(values({1}, {}, dtype), layers), values({1, 2})).tensor(), values({21, 22}));
  }
}

TEST_CASE("one plan serves every count of routed rows, without allocating") {
  const Graph graph = trace(gradient_of(routed), ports_for(routing_inputs(40, 4)));
  Session session(compile(graph, {.threads = 1, .backend = "simd"}));
  Tensors results(3);
  for (int warm = 0; warm < 2; ++warm) session.run(routing_inputs(40, 4), results);
  for (const std::int64_t used : {1, 2, 3, 4}) {
    const Tensors inputs = routing_inputs(40, used);
    const std::size_t before = allocation_count();
    session.run(inputs, results);
    CHECK(allocation_count() == before);
    CHECK_CLOSE(results, call_eagerly(gradient_of(through_all), inputs), 1e-5);
  }
}

TEST_CASE("routing has a symbolic number of rows, and exports to ONNX") {
  std::vector<Port> ports = ports_for(routing_inputs(3, 4));
  for (const std::size_t i : {0, 2, 3}) ports[i].type.shape[0] = Dim("rows");
  const Graph graph = trace(routed, ports);
  const CompiledGraph model = compile(graph);
  for (const std::int64_t rows : {0, 1, 9}) {
    const Tensors inputs = routing_inputs(rows, 3);
    CHECK_CLOSE(model.run(inputs), call_eagerly(through_all, inputs), 1e-5);
  }
  const Tensors inputs = routing_inputs(9, 3);
  check_export("routed rows", graph, inputs, call_eagerly(through_all, inputs), 1e-5);
}

TEST_CASE("a row's index is checked, and so are the rows of the arguments and results") {
  Tensors inputs = routing_inputs(3, 4);
  inputs[2][{1, 0}] = 4;
  CHECK_FAILS(IndexError, "out of range", call_eagerly(routed, inputs));
  CHECK_FAILS(IndexError, "out of range", compile(trace(routed, ports_for(inputs))).run(inputs));
  const Tensor index = values({0, 0}, DType::int32);
  CHECK_FAILS(ValueError, "partial", call(switch_layer(index, {relu}), ones({3, 2})));
  CHECK_FAILS(ValueError, "a row for each",
              call(switch_layer(index, {[](const Tensor& x) { return sum(x); }}), ones({2})));
}

TEST_CASE("rows are routed to cells by a router in the same graph") {
  nn::Dense router(6, 4);
  const nn::CellList experts(nn::Dense(6, 3), nn::Dense(6, 3), nn::Dense(6, 3), nn::Dense(6, 3));
  const Function mixture = [&](const Tensor& x) {
    const auto [shares, chosen] = top_k(softmax(router(x)), 2);
    return call(switch_layer(chosen, shares, experts), x);
  };
  const Tensors inputs{Generator(1).normal({9, 6})};
  for (const Function& function : {mixture, gradient_of(mixture)})
    check_every_way(function, inputs, call_eagerly(function, inputs), 1e-5);
}
