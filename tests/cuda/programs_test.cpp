// Starts the suites of this folder: on the emulator, and on a GPU if the machine has one.
#include "dist/jobs.hpp"

namespace {

constexpr bool lacks_cuda = HAS_CUDA == 0;
const bool lacks_gpu = lacks_cuda || !std::filesystem::exists("/dev/nvidiactl");

constexpr const char* emulated = BUILD_FOLDER "/tests/cuda/emulated_gpu_tests";
constexpr const char* real = BUILD_FOLDER "/tests/cuda/gpu_tests";
/// The programs share their kernels, and leave the user's own cache alone.
constexpr const char* own_cache = "ENGINE_KERNEL_CACHE=" BUILD_FOLDER "/tests/kernel-cache";

void check_suite(const char* program, const std::string& suite, const TemporaryFolder& folder = {}) {
  const Finished run = run_program({"env", own_cache, "ENGINE_TEST_FOLDER=" + folder / "", program,
                                    "--no-colors", "--test-suite=" + suite});
  check_passes(run, 1);
  CHECK_EQ(run.status, 0);
}

void check_job(const char* program, const std::string& suite, int ranks) {
  const TemporaryFolder folder;
  INFO(suite, " on ", ranks, " ranks");
  const Finished job = run_job(
      ranks, {"env", own_cache, "ENGINE_TEST_DEVICE=cuda", program, "--no-colors", "--test-suite=" + suite},
      folder / "");
  check_passes(job, ranks);
  CHECK_EQ(job.status, 0);
}

void check_jobs(const char* program) {
  for (const int ranks : {2, 8}) check_job(program, "acceptance", ranks);
  check_job(program, "collectives", 3);
  for (const char* suite : {"data parallel", "placement", "bad index"}) check_job(program, suite, 3);
}

/// A model that leaves one node to the CPU, with an input and rows to train on.
struct Files : TemporaryFolder {
  Files() {
    Generator random(1);
    const Tensor x = random.normal({9, 4});
    save_tensor(x, *this / "x.npy");
    save_tensors({{"x", x}, {"label", random.uniform({9}, 0, 3, DType::int64)}}, *this / "data.npz");
    const Tensor weight = random.normal({4, 3});
    GraphBuilder builder;
    builder.output(
        "y", cumsum(matmul(builder.input("x", DType::float32, {"batch", 4}), builder.name("w", weight)), 1));
    save(builder.finish(), model);
  }

  std::string model = *this / "model.safetensors";
};

void check_enginectl(const std::string& program) {
  const Files files;
  const auto on = [&](const std::string& device, std::vector<std::string> command) {
    command.insert(command.begin(), {"env", own_cache, program});
    command.insert(command.end(), {"--device", device});
    const Finished run = run_program(command);
    INFO(run.err);
    REQUIRE(run.status == 0);
    return run.out;
  };
  const auto results = [&](const std::string& device) {
    const std::string input = "x=" + files / "x.npy";
    on(device, {"run", files.model, "-i", input, "-o", files / device});
    on(device, {"grad", files.model, "-i", input, "--wrt", "w", "-o", files / device});
    on(device, {"train", files.model, "--data", files / "data.npz", "--loss", "cross_entropy", "--optimizer",
                "momentum", "--lr", "0.1", "--batch-size", "4", "--epochs", "2", "--save",
                files / "trained.safetensors"});
    return Tensors{load_tensor(files / device + "/y.npy"), load_tensor(files / device + "/w.npy"),
                   load(files / "trained.safetensors").weights().at("w").clone()};
  };
  CHECK_CLOSE(results("CUDA:0"), results("cpu"), 1e-5);
  const std::string plan = on("cuda", {"inspect", files.model, "--plan"});
  for (const char* part : {"cuda ", "download", "cumsum", "arena on the device"})
    CHECK_MESSAGE(contains(plan, part), plan);
  CHECK(contains(on("cuda", {"bench", files.model, "--seconds", "0", "--tf32"}), "median"));
}

}  // namespace

TEST_CASE("operators and models on an emulated GPU, and their kernels through NVRTC for sm_80 and sm_90" *
          doctest::skip(lacks_cuda)) {
  const TemporaryFolder folder;
  check_suite(emulated, "gpu models,gpu operators", folder);
  check_suite(real, "nvrtc", folder);
}

TEST_CASE("placement, copies and replay on an emulated GPU" * doctest::skip(lacks_cuda)) {
  check_suite(emulated, "gpu runtime,emulated");
}
TEST_CASE("training on an emulated GPU" * doctest::skip(lacks_cuda)) {
  check_suite(emulated, "gpu training");
}
TEST_CASE("jobs on emulated GPUs" * doctest::skip(lacks_cuda || lacks_mpi)) { check_jobs(emulated); }
TEST_CASE("enginectl on an emulated GPU" * doctest::skip(lacks_cuda)) {
  check_enginectl(BUILD_FOLDER "/tests/cuda/emulated_enginectl");
}

TEST_CASE("operators and models on a GPU" * doctest::skip(lacks_gpu)) {
  check_suite(real, "gpu models,gpu operators");
}
TEST_CASE("placement, copies and replay on a GPU" * doctest::skip(lacks_gpu)) {
  check_suite(real, "gpu runtime");
}
TEST_CASE("training on a GPU" * doctest::skip(lacks_gpu)) { check_suite(real, "gpu training"); }
TEST_CASE("jobs on GPUs" * doctest::skip(lacks_gpu || lacks_mpi)) { check_jobs(real); }
TEST_CASE("enginectl on a GPU" * doctest::skip(lacks_gpu)) { check_enginectl(enginectl_program); }

TEST_CASE("a program with NVIDIA's libraries runs on the CPU where it finds no GPU" *
          doctest::skip(lacks_cuda)) {
  const Files files;
  const auto run = [&](const std::string& program, const std::string& device) {
    return run_program({"env", "CUDA_VISIBLE_DEVICES=", BUILD_FOLDER "/" + program, "run", files.model, "-i",
                        files / "x.npy", "-o", files / "out", "--device", device});
  };
  CHECK_EQ(run("enginectl-cuda", "cpu").status, 0);
  const Finished refused = run("enginectl", "cuda");
  CHECK_EQ(refused.status, 1);
  CHECK_MESSAGE(contains(refused.err, "cannot use a GPU"), refused.err);
}

TEST_CASE("a device whose backend is not linked is an error") {
  CHECK_FAILS(ValueError, "no backend for the device 'cuda'", Device("cuda"));
  CHECK(Device("CPU").is_cpu());
  CHECK_EQ(enginectl({"bench", Files().model, "--device", "tpu"}).status, 2);
}
