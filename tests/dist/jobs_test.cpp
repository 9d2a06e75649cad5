// Starts the suites of the *_ranks.cpp files, and enginectl, through mpirun.
#include "dist/jobs.hpp"

namespace {

std::vector<std::string> suite_program(const std::string& suite) {
  return {BUILD_FOLDER "/tests/rank_tests", "--no-colors", "--test-suite=" + suite};
}

void check_suite(const std::string& suite, int ranks, const TemporaryFolder& folder = {}) {
  const Finished job = run_job(ranks, suite_program(suite), folder / "");
  CAPTURE(ranks);
  check_passes(job, ranks);
  CHECK_EQ(job.status, 0);
}

/// Each rank must see the error that its suite expects, so mpirun does not end the job when the first one
/// leaves.
void check_fault(const std::string& suite, int ranks) {
  const TemporaryFolder folder;
  CAPTURE(suite);
  check_passes(run_job(ranks, suite_program(suite), folder / "", true), ranks);
}

/// A model with this batch size, and 23 rows for it.
struct Files : TemporaryFolder {
  explicit Files(const Dim& batch = "batch") {
    Generator random(1);
    save_tensors({{"x", random.normal({23, 4})}, {"label", random.uniform({23}, 0, 3, DType::int64)}},
                 *this / "data.npz");
    const Tensor first = random.normal({4, 12});
    const Tensor second = random.normal({12, 3});
    GraphBuilder builder;
    const Tensor x = builder.input("x", DType::float32, {batch, 4});
    builder.output("y",
                   matmul(tanh(matmul(x, builder.name("first", first))), builder.name("second", second)));
    save(builder.finish(), *this / "model.safetensors");
  }

  Finished train(int ranks, const std::vector<std::string>& more = {}) const {
    std::vector<std::string> command{enginectl_program,
                                     "train",
                                     *this / "model.safetensors",
                                     "--data",
                                     *this / "data.npz",
                                     "--loss",
                                     "cross_entropy",
                                     "--optimizer",
                                     "momentum",
                                     "--lr",
                                     "0.1",
                                     "--batch-size",
                                     "7",
                                     "--save",
                                     *this / "trained.safetensors"};
    command.insert(command.end(), more.begin(), more.end());
    if (std::ranges::count(more, "--epochs") == 0) command.insert(command.end(), {"--epochs", "2"});
    Finished job = ranks == 1 ? run_program(command) : run_job(ranks, command);
    INFO(job.err);
    CHECK_EQ(job.status, 0);
    CHECK_EQ(occurrences(job.out, "saved"), 1);
    return job;
  }

  Tensors weights() const {
    const NamedTensors all = load(*this / "trained.safetensors").weights();
    return {all.at("first").clone(), all.at("second").clone()};
  }
};

}  // namespace

TEST_CASE("a program without the mpi backend is one rank") {
  CHECK_EQ(dist::rank(), 0);
  CHECK_EQ(dist::size(), 1);
  nn::Dense alone(2, 2);
  const Tensor x = values({1, 2}, {1, 2});
  const Tensor expected = alone(x);
  alone.set_parallel({.mode = dist::Mode::semi_auto_parallel}).place(3).shard({{1, 2}}, {{"weight", {2, 1}}});
  CHECK_CLOSE(dist::all_reduce(alone(x)), expected);
}

TEST_CASE("a dataset's shards are consecutive blocks of each batch") {
  const train::Dataset data = train::Dataset({arange(9)}).batch(7);
  const auto block = [&](int shard, int batch) {
    return data.shard(3, shard).epoch()[batch][0].to_vector<int>();
  };
  CHECK_EQ(block(0, 0), std::vector{0, 1, 2});
  CHECK_EQ(block(2, 0), std::vector{5, 6});
  CHECK_EQ(block(1, 1), std::vector{8});
  CHECK_EQ(block(2, 1), std::vector{7});
  CHECK_EQ(data.shard(3, 2).epoch().rows(1), 0);
  CHECK_FAILS(ValueError, "no shard 3", data.shard(3, 3));
}

TEST_CASE("without mpirun, a program with the backend is one rank too" * doctest::skip(lacks_mpi)) {
  const TemporaryFolder folder;
  check_passes(run_program({"env", "ENGINE_TEST_FOLDER=" + folder / "", suite_program("")[0],
                            "--test-suite=collectives,sharding"}),
               1);
}

TEST_CASE("collectives" * doctest::skip(lacks_mpi)) {
  for (const int ranks : {2, 3, 4}) check_suite("collectives", ranks);
  check_suite("huge", 2);
}

TEST_CASE("a host's own communicator" * doctest::skip(lacks_mpi)) { check_suite("host", 4); }

TEST_CASE("8 ranks x 4 rows against a batch of 32, and 2 x 4 against batches of 8" *
          doctest::skip(lacks_mpi)) {
  for (const int ranks : {8, 2}) check_suite("acceptance", ranks);
}

TEST_CASE("data-parallel training" * doctest::skip(lacks_mpi)) {
  for (const int ranks : {2, 3}) check_suite("data parallel", ranks);
}

TEST_CASE("operator sharding" * doctest::skip(lacks_mpi)) {
  for (const int ranks : {2, 4, 6}) check_suite("sharding", ranks);
  for (const int ranks : {2, 4}) check_suite("dump", ranks);
}

TEST_CASE("placement and parameter servers" * doctest::skip(lacks_mpi)) {
  for (const int ranks : {2, 3}) check_suite("placement", ranks);
}

TEST_CASE("checkpoints of 4 ranks load on 3 and on 1" * doctest::skip(lacks_mpi)) {
  const TemporaryFolder folder;
  check_suite("save", 4, folder);
  for (const int ranks : {3, 1}) check_suite("resume", ranks, folder);
}

TEST_CASE("a killed rank ends the job, which then resumes" * doctest::skip(lacks_mpi)) {
  const TemporaryFolder folder;
  const Finished job = run_job(3, suite_program("killed"), folder / "");
  INFO(job.out, job.err);
  CHECK_NE(job.status, 0);
  CHECK(contains(job.out + job.err, "process rank 1"));
  CHECK_EQ(folder.files().back(), "CKP-2_1.safetensors");
  check_suite("recovered", 3, folder);
}

TEST_CASE("a child that a rank forks is no rank" * doctest::skip(lacks_mpi)) { check_suite("forks", 2); }

TEST_CASE("ranks that fail, leave, lag or differ get errors" * doctest::skip(lacks_mpi)) {
  for (const char* suite : {"throws", "throws late", "leaves", "differs"}) check_fault(suite, 3);
  for (const char* suite : {"stuck", "mistyped"}) check_fault(suite, 2);
}

TEST_CASE("enginectl train gives one rank's result on any number" * doctest::skip(lacks_mpi)) {
  const Files files;
  const std::vector<std::string> reported{"--validation", files / "data.npz", "--log", files / "log.csv"};
  const Finished alone = files.train(1, reported);
  const Tensors expected = files.weights();
  for (const int ranks : {2, 3, 8}) {
    const Finished job = files.train(ranks, reported);
    CHECK_CLOSE(files.weights(), expected, 1e-5);
    CHECK_EQ(occurrences(job.out, "epoch"), 2);
    CHECK_EQ(job.out.substr(0, job.out.find("loss") + 9), alone.out.substr(0, alone.out.find("loss") + 9));
    CHECK_EQ(occurrences(read_file(files / "log.csv"), "\n"), 9);
  }
  files.train(3, {"--shard", "first=1,3", "--epochs", "1"});
  files.train(2, {"--resume", files / "trained.safetensors"});
  CHECK_CLOSE(files.weights(), expected, 1e-5);

  const Files fixed(7);
  fixed.train(1, {"--drop-last"});
  const Tensors without_last = fixed.weights();
  fixed.train(2, {"--drop-last"});
  CHECK_CLOSE(fixed.weights(), without_last, 1e-5);
}

TEST_CASE("enginectl names a rank that fails, and the job ends" * doctest::skip(lacks_mpi)) {
  const Files files;
  std::filesystem::copy(files / "data.npz", files / "data0.npz");
  const std::string script =
      R"(exec "$0" train "$1"model.safetensors --data "$1"data$OMPI_COMM_WORLD_RANK.npz --loss cross_entropy )"
      R"(--optimizer sgd --lr 0.1 --batch-size 4 --epochs 1 --save "$1"trained.safetensors)";
  const Finished job = run_job(2, {"sh", "-c", script, enginectl_program, files / ""});
  INFO(job.out, job.err);
  CHECK_EQ(job.status, 1);
  CHECK(contains(job.err, "enginectl: rank 1: "));
  CHECK_FALSE(std::filesystem::exists(files / "trained.safetensors"));
}

TEST_CASE("enginectl inspect --plan shows layouts and the bytes that move" * doctest::skip(lacks_mpi)) {
  const Files files;
  const Finished job = run_job(2, {enginectl_program, "inspect", files / "model.safetensors", "--plan",
                                   "--size", "batch=5", "--shard", "first=1,2"});
  INFO(job.out, job.err);
  CHECK(contains(job.out, "[1, 2] slices': matmul(float32[5, 4], float32[4, 6])"));
  CHECK(contains(job.out, "all_reduce(float32[5, 3]) for the parts of matmul, sends 60 bytes"));
  CHECK_EQ(occurrences(job.out, "sends 60 bytes in these steps"), 1);
  CHECK_EQ(enginectl({"inspect", files / "model.safetensors", "--plan", "--shard", "first=two"}).status, 2);
}
