// What enginectl train trains, saves and logs.
#include <cmath>
#include <regex>

#include "support/testing.hpp"

namespace {

using T = const Tensor&;
using Words = std::vector<std::string>;

/// A model `f(x, w)` with x of [batch, 1], and its data.
struct Training : TemporaryFolder {
  Training(const std::function<Tensor(T, T)>& f, T w, T x, T label, const Dim& batch = "batch") {
    GraphBuilder builder;
    const Tensor input = builder.input("x", x.dtype(), {batch, 1});
    builder.output("y", f(input, builder.name("w", w)));
    save(builder.finish(), *this / "model.safetensors");
    save_tensors({{"x", x}, {"label", label}}, data);
  }

  Finished train(const std::string& loss, const std::string& rate, int batch, int epochs,
                 const Words& more = {}) const {
    Words words{"train",        *this / "model.safetensors",
                "--data",       data,
                "--loss",       loss,
                "--optimizer",  "sgd",
                "--lr",         rate,
                "--batch-size", std::to_string(batch),
                "--epochs",     std::to_string(epochs),
                "--no-shuffle", "--save",
                saved};
    words.insert(words.end(), more.begin(), more.end());
    return enginectl(words);
  }
  Tensor weight() const { return load(saved).weights().at("w").clone(); }
  void check_refusal(const Finished& finished, std::string_view cause) const {
    INFO(finished.err);
    CHECK((finished.status == 1 && contains(finished.err, cause)));
    CHECK_FALSE(std::filesystem::exists(saved));
  }

  std::string data = *this / "data.npz";
  std::string saved = *this / "trained.safetensors";
};

Tensor product(T x, T w) { return x * w; }

}  // namespace

TEST_CASE("enginectl train applies a model's last activation once") {
  const auto with_softmax = [](T x, T w) { return softmax(concat({x * 0, x * w}, 1)); };
  const auto with_sigmoid = [](T x, T w) { return sigmoid(x * w); };
  for (const Dim& batch : {Dim("batch"), Dim(1)}) {
    for (const bool is_binary : {false, true}) {
      for (const double z : {4.0, -200.0}) {
        const Training space(is_binary ? +with_sigmoid : +with_softmax, values({z}), values({1, -1}, {2, 1}),
                             values({1, 0}, DType::int64), batch);
        const Finished finished =
            space.train(is_binary ? "bce" : "cross_entropy", "1", 2, 1, {"--validation", space.data});
        INFO(finished.out, finished.err);
        CHECK(contains(finished.out, z > 0 ? "loss 0.01814" : "loss 200,"));
        CHECK(contains(finished.out, z > 0 ? "accuracy 1," : "accuracy 0,"));
        CHECK_CLOSE(space.weight(), values({z + 1 / (1 + std::exp(z))}));
      }
    }
  }
}

TEST_CASE("enginectl train leaves the label -100 out of the epoch's mean") {
  const Training space(
      [](T x, T w) {
        return concat({x * 0, x * w}, 1);
      },
      values({0}), zeros({4, 1}), values({0, -100, 1, 1}, DType::int64));
  CHECK(contains(space.train("cross_entropy", "1", 1, 1).out, "loss 0.693147"));
}

TEST_CASE("enginectl train saves neither spoilt nor untrained weights") {
  const Training root([](T x, T w) { return sqrt(x * w); }, values({1}), values({1, 0}, {2, 1}), ones({2}));
  root.check_refusal(root.train("mse", "0.1", 1, 1), "step 2");
  root.check_refusal(root.train("mse", "0.1", 1, 1, {"--accumulate", "2"}), "skipped");

  const Training line(product, values({0}), ones({4, 1}), values({1, 2, 3, 6}));
  line.check_refusal(line.train("mse", "0.1", 1, 1, {"--amp", "O2"}), "every update overflowed");
  line.check_refusal(line.train("mse", "1e38", 4, 1), "'w' is not finite");
  const Finished frozen = line.train("mse", "0.1", 1, 1, {"--freeze", "w"});
  line.check_refusal(frozen, "no weight to train");
  CHECK(contains(frozen.err, "frozen: w\n"));
  REQUIRE(line.train("mse", "0.5", 1, 1, {"--accumulate", "8"}).status == 0);
  CHECK_CLOSE(line.weight(), values({3}));

  const Training flat([](T x, T w) { return round(x * w); }, values({0}), ones({1, 1}), ones({1}));
  flat.check_refusal(flat.train("mse", "0.1", 1, 1), "depends on none of the weights");

  const Training half(product, values({1}, DType::float16), ones({50, 1}, DType::float16), zeros({50}));
  REQUIRE(half.train("l1", "1e-4", 1, 1).status == 0);
  CHECK_SAME(half.weight(), values({0.995}, DType::float16));
}

TEST_CASE("enginectl train freezes and lists the weights that serve only later outputs") {
  const Training space(product, values({0}), ones({1, 1}), ones({1}));
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {"batch", 1});
  builder.output("y", x * builder.name("w", values({0})));
  builder.output("z", x * builder.name("head", values({3})));
  save(builder.finish(), space / "model.safetensors");
  CHECK(contains(space.train("mse", "0.5", 1, 1, {"--weight-decay", "1"}).err, "frozen: head\n"));
  CHECK_SAME({space.weight(), load(space.saved).weights().at("head")}, {values({1}), values({3})});
}

TEST_CASE("after a kill, --resume gives the log, the plot and the epoch's mean of an unbroken run") {
  const Training space(product, values({0}), values({1, 2, 3, 4, 5}, {5, 1}), values({2, 1, 4, 3, 9}));
  const std::string log = space / "log.csv";
  const std::string checkpoint = space / "trained.checkpoint.safetensors";
  const auto run = [&](const std::string& option, const std::string& value) {
    const Finished finished =
        space.train("mse", "0.01", 2, 3,
                    {"--validation", space.data, "--log", log, "--plot", space / "plot.svg", option, value});
    REQUIRE(finished.status == 0);
    const std::regex seconds("(\n\\d+,\\d+),[0-9.]+");
    return Words{finished.out.substr(finished.out.find("epoch 3/3")),
                 std::regex_replace(read_file(log), seconds, "$1"), read_file(space / "plot.svg")};
  };
  for (const char* step : {"6", "7"}) {
    const Words unbroken = run("--checkpoint-steps", step);
    const std::string whole = read_file(log);
    space.write("log.csv", whole.substr(0, whole.size() - 9));
    CHECK(run("--resume", checkpoint) == unbroken);
    space.write("log.csv", whole.substr(0, whole.find("\n3,8,") + 2));
    CHECK(run("--resume", checkpoint) == unbroken);
  }

  space.write("log.csv", "notes\n");
  CHECK(contains(space.train("mse", "0.01", 2, 3, {"--log", log, "--resume", checkpoint}).err,
                 "not a training log"));
  CHECK(read_file(log) == "notes\n");
}
