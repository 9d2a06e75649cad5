
#include "support/testing.hpp"

namespace {

using Names = std::vector<std::string>;

/// Has every kind of state: float16 weights, moving statistics, random numbers, sums and a loss scale.
struct Run {
  explicit Run(std::uint64_t seed) : net(make_net(seed)) {}

  static nn::SequentialCell make_net(std::uint64_t seed) {
    seed_random(seed);
    return nn::SequentialCell(nn::Dense(3, 8, {.dtype = DType::float16}), nn::BatchNorm(8), nn::Dropout(0.3),
                              nn::Dense(8, 1));
  }

  nn::SequentialCell net;
  train::Model model{net,
                     nn::MSELoss(),
                     optim::Adam(net.trainable_params(), optim::cosine_decay(0.05, 5)),
                     {.amp = Amp::O2,
                      .loss_scale_manager = train::DynamicLossScaleManager(1 << 16, 4, 2),
                      .step = {.accumulation_steps = 2}}};
  train::Dataset data = train::Dataset({Generator(1).normal({14, 3}), Generator(2).normal({14})})
                            .map([](const Tensors& batch, Generator& random) {
                              return Tensors{batch[0] + random.normal({3}), batch[1]};
                            })
                            .shuffle(3)
                            .batch(4);
};

}  // namespace

TEST_CASE("resuming from any step is bit-equal to an unbroken run") {
  const TemporaryFolder folder;
  Run unbroken(1);
  unbroken.model.train(4, unbroken.data,
                       {.callbacks = {train::ModelCheckpoint(folder / "", {.keep_checkpoint_max = 99})}});
  const int updates = unbroken.model.optimizer().global_step().item<int>();
  CHECK((updates > 2 && updates < 8));  // some were made, and some overflowed
  for (const char* position : {"1_1", "1_4", "2_1", "3_2"}) {
    for (const bool sinks : {false, true}) {
      Run resumed(2);
      CHECK(to_string(resumed.model.resume(folder / ("CKP-" + std::string(position) + ".safetensors")))
                .empty());
      resumed.model.train(4, resumed.data, {.dataset_sink_mode = sinks});
      resumed.model.save_checkpoint(folder / "resumed.safetensors");
      CHECK((read_file(folder / "resumed.safetensors") == read_file(folder / "CKP-4_4.safetensors")));
    }
  }
}

TEST_CASE("ModelCheckpoint saves at its interval and at the end, and keeps the newest") {
  const TemporaryFolder folder;
  Run run(1);
  run.model.train(2, run.data, {.callbacks = {train::ModelCheckpoint(folder / "new", {"net", 3, 2})}});
  CHECK(folder.files() == Names{"new/net-2_2.safetensors", "new/net-2_4.safetensors"});
  CHECK_FAILS(ValueError, "without '/'", train::ModelCheckpoint(folder / "", {"../net"}));
}

TEST_CASE("ModelCheckpoint leaves another run's files alone") {
  const TemporaryFolder folder;
  const auto train_in_folder = [&](Run& run, int epochs) {
    train::ModelCheckpoint checkpoints(folder / "", {.save_checkpoint_steps = 4, .keep_checkpoint_max = 1});
    run.model.train(epochs, run.data, {.callbacks = {checkpoints}});
    return checkpoints.latest().filename().string();
  };
  Run first(1);
  CHECK(train_in_folder(first, 1) == "CKP-1_4.safetensors");
  const std::string saved = read_file(folder / "CKP-1_4.safetensors");
  Run second(2);
  CHECK(train_in_folder(second, 2) == "CKP_1-2_4.safetensors");
  for (const char* expected : {"CKP-2_4.safetensors", "CKP_2-2_4.safetensors"}) {
    Run resumed(3);
    resumed.model.resume(folder / "CKP-1_4.safetensors");
    CHECK(train_in_folder(resumed, 2) == expected);
  }
  CHECK(folder.files().size() == 4);
  CHECK((read_file(folder / "CKP-1_4.safetensors") == saved));
}

TEST_CASE("a ModelCheckpoint that is used again rotates one model's files, and keeps another's") {
  const TemporaryFolder folder;
  train::ModelCheckpoint checkpoints(folder / "", {.keep_checkpoint_max = 1});
  for (const std::uint64_t seed : {1, 2}) {
    Run run(seed);
    for (int round = 0; round < 2; ++round) run.model.train(4, run.data, {.callbacks = {checkpoints}});
  }
  CHECK(folder.files() == Names{"CKP-4_4.safetensors", "CKP_1-4_4.safetensors"});
}

TEST_CASE("ModelCheckpoint keeps the last checkpoint whose values are finite") {
  struct Spoil : train::Callback {
    explicit Spoil(Parameter spoiled) : weight(std::move(spoiled)) {}
    void step_end(train::RunContext& run) override {
      if (run.step == 3) assign(weight, not_a_number);
    }
    Parameter weight;
  };
  const TemporaryFolder folder;
  Run run(1);
  run.model.train(2, run.data,
                  {.callbacks = {Spoil(run.net.get_parameters()[0]),
                                 train::ModelCheckpoint(folder / "", {.keep_checkpoint_max = 2})}});
  CHECK(folder.files() == Names{"CKP-1_2.safetensors", "CKP-2_3.safetensors", "CKP-2_4.safetensors"});
}

TEST_CASE("loading reports missing, unused and mismatched entries by name") {
  const TemporaryFolder folder;
  const std::string path = folder / "net.safetensors";
  const nn::SequentialCell saved(nn::Dense(2, 3), nn::PReLU());
  train::save_checkpoint(saved, path);
  const nn::SequentialCell other(nn::Dense(4, 3), nn::RMSNorm(3));
  const train::LoadReport report = train::load_checkpoint(other, path);
  CHECK(to_string(report) == "missing: 1.gamma; mismatched in shape or dtype: 0.weight; unused: 1.w");
  CHECK_SAME(other.get_parameters()[1], saved.get_parameters()[1]);
}

TEST_CASE("loading converts weights within their kind, and refuses a file with none of the names") {
  const nn::Dense layer(2, 1, {.has_bias = false, .dtype = DType::float16});
  const auto load_weight = [&](const Tensor& entry) {
    return train::load_parameters(layer, {{"weight", entry}});
  };
  for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
    assign(layer.weight, 0);
    CHECK(load_weight(values({1.5, -2}, {1, 2}, dtype)).is_complete());
    CHECK_SAME(layer.weight, values({1.5, -2}, {1, 2}, DType::float16));
  }
  CHECK(load_weight(values({1e5, 0}, {1, 2})).mismatched == Names{"weight"});
  CHECK(load_weight(values({1, 2}, {1, 2}, DType::int8)).mismatched == Names{"weight"});
  CHECK_SAME(layer.weight, values({1.5, -2}, {1, 2}, DType::float16));
  CHECK_FAILS(ValueError, "missing: weight; unused: module.weight",
              train::load_parameters(layer, {{"module.weight", ones({1, 2})}}));

  const TemporaryFolder folder;
  const nn::Dense wide(2, 1, {.has_bias = false});
  for (const char* name : {"half.safetensors", "half.ckpt"}) {
    save_tensors({{"weight", values({3, 0.25}, {1, 2}, DType::bfloat16)}}, folder / name);
    assign(wide.weight, 0);
    CHECK(train::load_checkpoint(wide, folder / name).is_complete());
    CHECK_SAME(wide.weight, values({3, 0.25}, {1, 2}));
  }
}

TEST_CASE("resume refuses what it cannot continue, and changes nothing") {
  const TemporaryFolder folder;
  const std::string path = folder / "run.safetensors";
  Run run(1);
  train::save_checkpoint(run.net, path);
  CHECK_FAILS(ValueError, "not the state of a training run", run.model.resume(path));

  Run other(2);
  train::Model(other.net, nn::MSELoss(), optim::SGD(other.net.trainable_params())).save_checkpoint(path);
  const Tensor weight = run.net.get_parameters()[0].clone();
  CHECK_FAILS(ValueError, "moment1.0.weight", run.model.resume(path));
  CHECK_SAME(run.net.get_parameters()[0], weight);

  run.model.save_checkpoint(path);
  std::string bytes = read_file(path);
  bytes.back() ^= 1;
  CHECK_FAILS(FileError, "checksum", run.model.resume(folder.write("damaged.safetensors", bytes)));

  run.model.train(1, run.data, {.callbacks = {train::ModelCheckpoint(folder / "")}});
  run.model.resume(folder / "CKP-1_1.safetensors");
  CHECK_FAILS(ValueError, "same data and batch size", run.model.train(2, run.data.batch(2)));
}

TEST_CASE("a kill or a full disk during a save leaves the last checkpoint whole") {
  const TemporaryFolder folder;
  const std::string path = folder / "run.safetensors";
  Run(1).model.save_checkpoint(path);
  const std::string last = read_file(path);
  const Run newer(2);
  const auto save_newer = [&](std::int64_t bytes, bool kills) {
    return in_child([&] {
      try {
        with_file_limit(
            bytes, [&] { newer.model.save_checkpoint(path); }, kills);
      } catch (const FileError&) {
        return 1;
      }
      return 0;
    });
  };
  const std::array<std::int64_t, 3> limits{0, 100, std::ssize(last) - 50};
  for (const std::int64_t bytes : limits) {
    CHECK(save_newer(bytes, false) == 1);
    CHECK(folder.files() == Names{"run.safetensors"});
  }
  for (const std::int64_t bytes : limits) CHECK(save_newer(bytes, true) == -1);
  CHECK((read_file(path) == last));
}

TEST_CASE("a run can be saved as .ckpt, loaded and resumed") {
  const TemporaryFolder folder;
  Run unbroken(1);
  const train::CheckpointConfig config{.keep_checkpoint_max = 99, .format = train::CheckpointFormat::ckpt};
  unbroken.model.train(2, unbroken.data, {.callbacks = {train::ModelCheckpoint(folder / "", config)}});
  Run resumed(2);
  CHECK(to_string(resumed.model.resume(folder / "CKP-1_3.ckpt")).empty());
  resumed.model.train(2, resumed.data);
  resumed.model.save_checkpoint(folder / "resumed.ckpt");
  CHECK((read_file(folder / "resumed.ckpt") == read_file(folder / "CKP-2_4.ckpt")));

  train::save_checkpoint(unbroken.net, folder / "net.ckpt");
  const nn::SequentialCell fresh = Run::make_net(3);
  CHECK(to_string(train::load_checkpoint(fresh, folder / "net.ckpt")).empty());
  CHECK_SAME(fresh.get_parameters()[0], unbroken.net.get_parameters()[0]);
  CHECK_FAILS(FileError, "cannot hold a graph",
              resumed.model.save_checkpoint(folder / "model.ckpt", trace(relu, ports_for({number(1)}))));
}
