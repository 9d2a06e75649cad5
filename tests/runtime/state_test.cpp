// State that a Session keeps. The expected values come from the same graph, with the host passing the state.
#include "support/testing.hpp"

namespace {

constexpr std::int64_t cache_heads = 2;
constexpr std::int64_t cache_depth = 16;

/// One attention layer over its KV cache. With `shows_keys`, an output has the cache's length.
Graph decoder(bool shows_keys = false) {
  Generator random(3);
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {1, cache_heads, "tokens", cache_depth});
  const auto projected = [&] { return matmul(x, random.normal({cache_depth, cache_depth}, 0, 0.3)); };
  const Tensor keys =
      concat({builder.input("keys", DType::float32, {1, cache_heads, "past", cache_depth}), projected()}, 2);
  const Tensor values = concat(
      {builder.input("values", DType::float32, {1, cache_heads, "past", cache_depth}), projected()}, 2);
  builder.output("y", shows_keys ? tanh(keys) : attention(projected(), keys, values));
  builder.output("next_keys", keys);
  builder.output("next_values", values);
  return builder.finish();
}

CompileOptions with_cache(std::int64_t max_length, const std::string& backend = {}) {
  return {.backend = backend,
          .state = {{"keys", "next_keys", max_length}, {"values", "next_values", max_length}}};
}

Tensor tokens(std::int64_t count, std::uint64_t seed = 1) {
  return Generator(seed).normal({1, cache_heads, count, cache_depth});
}

Tensor step(Session& session, const Tensor& x) {
  Tensors outputs(1);
  session.run({&x, 1}, outputs);
  return outputs[0];
}

}  // namespace

TEST_CASE("a session's KV cache gives what passing the cache by hand gives") {
  for (const std::string& backend : backend_names()) {
    for (const bool shows_keys : {false, true}) {
      CAPTURE(backend);
      CAPTURE(shows_keys);
      const CompiledGraph by_hand = compile(decoder(shows_keys), {.backend = "reference", .optimize = false});
      Session session(compile(decoder(shows_keys), with_cache(300, backend)));
      Tensors cache{tokens(0), tokens(0)};
      for (const std::int64_t count : {5, 1, 1, 70, 1, 0, 2, 130, 1, 89}) {
        const Tensor x = tokens(count, cache[0].dim(2).value());
        const Tensors expected = by_hand.run({x, cache[0], cache[1]});
        CHECK_CLOSE(step(session, x), expected[0], 1e-5);
        cache = {expected[1], expected[2]};
      }
      CHECK_CLOSE(Tensors{session.state("keys"), session.state("values")}, cache, 1e-5);
    }
  }
}

TEST_CASE("a token neither copies the cache, nor allocates, nor plans") {
  const CompiledGraph graph = compile(decoder(), with_cache(2048));
  Session session(graph);
  step(session, tokens(1000));
  const Tensors inputs{tokens(1)};
  Tensors outputs(1);
  session.run(inputs, outputs);
  const void* memory = session.state("keys").data();

  const std::size_t before = allocation_count();
  for (int token = 0; token < 1046; ++token) session.run(inputs, outputs);
  CHECK(allocation_count() == before);
  for (const TimedStep& timed : session.profile(inputs, outputs))
    CHECK((timed.step.op != "copy" || timed.step.bytes < 4096));
  CHECK(graph.plan(inputs).arena_bytes < 2048 * cache_heads * cache_depth * 4);  // no room for a copy
  CHECK(session.state("keys").data() == memory);
  CHECK(session.state("keys").dim(2) == 2048);

  CHECK_FAILS(ValueError, "state 'keys' is full", session.run(inputs, outputs));
  CHECK(session.state("keys").dim(2) == 2048);
}

TEST_CASE("a cache can be cut short, copied to another session and emptied") {
  const CompiledGraph graph = compile(decoder(), with_cache(64));
  Session session(graph);
  const Tensor first = step(session, tokens(9));
  const Tensor expected = step(session, tokens(1, 2));
  step(session, tokens(7, 3));

  Session other(graph);
  for (const char* name : {"keys", "values"}) {
    session.set_state(name, slice(session.state(name), 2, 0, 9));
    other.set_state(name, session.state(name));
  }
  session.trim();
  CHECK_SAME(step(session, tokens(1, 2)), expected);
  CHECK_SAME(step(other, tokens(1, 2)), expected);

  session.reset_state();
  CHECK_SAME(step(session, tokens(9)), first);
}

TEST_CASE("state of a fixed size starts as zeros, and a failed run leaves it alone") {
  GraphBuilder builder;
  const Tensor row = gather(values({1, 2, 3, 4}, {2, 2}), builder.input("row", DType::int32, {}));
  const Tensor total = builder.input("total", DType::float32, {2});
  builder.output("before", total * 1);
  builder.output("next", total * 10 + row);
  const CompiledGraph graph = compile(builder.finish(), {.state = {{"total", "next"}}});
  CHECK(graph.inputs().size() == 1);
  CHECK(graph.outputs().size() == 1);

  Session session(graph);
  CHECK_SAME(step(session, index_of(0)), values({0, 0}));
  CHECK_FAILS(IndexError, "out of range", step(session, index_of(2)));
  CHECK_SAME(step(session, index_of(1)), values({1, 2}));
  CHECK_SAME(session.state("total"), values({13, 24}));
}

TEST_CASE("mistakes with state are named") {
  const auto compiled = [](const State& state) { return compile(decoder(), {.state = {state}}); };
  CHECK_FAILS(KeyError, "no input 'key'", compiled({"key", "next_keys", 8}));
  CHECK_FAILS(KeyError, "no output 'keys'", compiled({"keys", "keys", 8}));
  CHECK_FAILS(ValueError, "needs a max_length", compiled({"keys", "next_keys"}));

  const CompiledGraph graph = compile(decoder(), with_cache(8));
  CHECK_FAILS(ValueError, "Session", graph.run({tokens(1)}));
  Session session(graph);
  CHECK_FAILS(KeyError, "no state named 'cache'", session.state("cache"));
  CHECK_FAILS(ValueError, "expected at most", session.set_state("keys", tokens(9)));
  CHECK_FAILS(ValueError, "is full", step(session, tokens(9)));
  session.set_state("keys", tokens(3));
  CHECK_FAILS(ValueError, "its length is", step(session, tokens(1)));
}
