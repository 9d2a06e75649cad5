#include "support/testing.hpp"

namespace {

constexpr std::int64_t seed = 3423894230987;

/// Has a dynamic size, a weight with two uses, a frozen one, a switch_layer and a loop.
Graph example() {
  Generator random(1);
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {"batch", 4});
  const Tensor which = builder.input("which", DType::int32, {});
  const Tensor w = builder.name("w", random.normal({4, 4}));
  const Tensor b = builder.name("b", random.normal({4}));
  const Tensor h = call(switch_layer(which, {relu, sigmoid}), matmul(x, w) + b);
  const auto [steps, y] = while_loop([](const Tensor& i, const Tensor&) { return i < 3; },
                                     [&](const Tensor& i, const Tensor& v) {
                                       return Tensors{i + 1, tanh(matmul(v, w))};
                                     },
                                     which, h);
  builder.output("y", reshape(y, {x.dim(0), 2, 2}));
  return builder.finish().with_trainable({"b"}, false);
}

Tensor result(const Graph& graph, int which = 0) {
  return compile(graph, {.optimize = false}).run({Generator(2).normal({3, 4}), index_of(which)})[0];
}

std::int64_t branches(const Graph& graph) { return summarize(graph).operators["branch"]; }

}  // namespace

TEST_CASE("only the right seed gives an obfuscated model's results") {
  const TemporaryFolder folder;
  for (const double ratio : {0.01, 0.5, 1.0}) {
    for (const char* name : {"model.safetensors", "model.json"}) {
      save(obfuscate(example(), {ratio, seed}), folder / name);
      const Graph loaded = load(folder / name);
      verify_each_pass(loaded);
      CHECK(!contains(read_file(folder / name), std::to_string(seed)));
      CHECK(!loaded.is_trainable("b"));
      for (const int which : {0, 1})
        CHECK_SAME(result(unlock(loaded, seed), which), result(example(), which));
      CHECK(difference(result(unlock(loaded, seed + 1)), result(example()), 1e-2) != "");
    }
  }
}

TEST_CASE("a wrong seed fails even on a model of one node without weights") {
  const Graph locked = obfuscate(trace(relu, {{"x", {DType::float32, {1}}}}), {1, INT64_MAX});
  CHECK_SAME(compile(unlock(locked, INT64_MAX)).run({values({2})})[0], values({2}));
  for (int wrong = 1; wrong < 50; ++wrong)
    CHECK(compile(unlock(locked, wrong)).run({values({2})})[0].item<float>() != 2);
}

TEST_CASE("obfuscation disguises weights, and its decoys look like the originals") {
  const Graph locked = obfuscate(example(), {1, seed});
  CHECK(difference(abs(locked.weights().at("w")), abs(example().weights().at("w"))) != "");
  // The seven floating nodes, and the model's own branch.
  CHECK(branches(locked) == 7 + 1);
  CHECK(branches(obfuscate(example(), {0.5, seed})) == 4 + 1);

  // Whichever arm is the true one, the program is the same: only its constants differ.
  std::set<std::string> programs;
  for (int other = 1; other < 9; ++other)
    programs.insert(to_dot(obfuscate(trace(relu, {{"x", {DType::float32, {1}}}}), {1, other})));
  CHECK(programs.size() == 1);
}

TEST_CASE("an unlocked model compiles to the original's kernels") {
  GraphBuilder builder;
  const Tensor w = builder.name("w", Generator(1).normal({300, 3000}));
  builder.output("y", relu(matmul(builder.input("x", DType::float32, {1, 300}), w)));
  const Graph plain = builder.finish();
  const auto kernels = [](const Graph& graph) { return compile(graph).plan({ones({1, 300})}).steps.size(); };
  CHECK(kernels(unlock(obfuscate(plain, {1, seed}), seed)) == kernels(plain));
}

TEST_CASE("a GraphCell runs and trains an obfuscated model, which stays obfuscated") {
  const TemporaryFolder folder;
  nn::SequentialCell net(nn::Dense(3, 5), nn::Tanh(), nn::Dense(5, 2));
  const Tensor x = Generator(1).normal({4, 3});
  nn::export_cell(net, {x}, folder / "net.safetensors",
                  Obfuscation{.obf_ratio = 0.8, .obf_random_seed = seed});
  nn::GraphCell cell(load(folder / "net.safetensors"), {}, seed);
  CHECK_CLOSE(cell(x).tensor(), net(x));
  CHECK(difference(nn::GraphCell(load(folder / "net.safetensors"), {}, 1)(x).tensor(), net(x)) != "");

  for (nn::Cell* each : std::initializer_list<nn::Cell*>{&net, &cell}) {
    train::Model(*each, nn::MSELoss(), optim::Momentum(each->trainable_params(), 0.1, 0.9))
        .train(3, train::Dataset({x, ones({4, 2})}).batch(4));
  }
  CHECK(is_obfuscated(cell.graph()));
  CHECK_CLOSE(compile(unlock(cell.graph(), seed)).run({x})[0], net(x), 1e-5);
}

TEST_CASE("obfuscation checks its arguments") {
  for (const double ratio : {0.0, 1.5, not_a_number})
    CHECK_FAILS(ValueError, "obf_ratio", obfuscate(example(), {ratio, 1}));
  const Graph locked = obfuscate(example(), {1, 1});
  CHECK_FAILS(ValueError, "must be positive", obfuscate(example(), {1, 0}));
  CHECK_FAILS(ValueError, "must be positive", nn::GraphCell(locked, {}, -1));
  CHECK_FAILS(ValueError, "needs obf_random_seed", nn::GraphCell(locked));
  CHECK_FAILS(ValueError, "not obfuscated", nn::GraphCell(example(), {}, 1));
  CHECK_FAILS(ValueError, "obfuscated already", obfuscate(locked, {1, 1}));
  CHECK_FAILS(ValueError, "nothing in floating point",
              obfuscate(trace(neg, {{"i", {DType::int32, {}}}}), {1, 1}));
}

TEST_CASE("enginectl obfuscates a model, and runs it with the seed") {
  const TemporaryFolder folder;
  save(example(), folder / "plain.json");
  save_tensors({{"x", Generator(2).normal({3, 4})}, {"which", index_of(0)}}, folder / "in.npz");
  const std::string locked = folder / "locked.safetensors";
  CHECK(enginectl({"convert", folder / "plain.json", locked, "--obf-ratio", "1"}).status == 2);
  CHECK(enginectl({"convert", folder / "plain.json", locked, "--obf-ratio", "1", "--obf-random-seed",
                   "9223372036854775808"})
            .status == 2);
  CHECK(enginectl({"convert", folder / "plain.json", locked, "--obf-ratio", "1", "--obf-random-seed", "77"})
            .status == 0);
  CHECK(contains(enginectl({"inspect", locked}).out, "obf_key"));
  CHECK(contains(enginectl({"run", locked, "-i", folder / "in.npz", "-o", folder / "out"}).err,
                 "--obf-random-seed"));
  CHECK(enginectl({"run", locked, "-i", folder / "in.npz", "-o", folder / "out", "--obf-random-seed", "77"})
            .status == 0);
  CHECK_CLOSE(load_tensor(folder / "out/y.npy"), result(example()), 1e-5);
}
