// The script that runs the checks on a GPU, with stand-ins for its programs.
#include "support/testing.hpp"

namespace {

struct Pack : TemporaryFolder {
  Pack() {
    std::filesystem::copy_file(SOURCE_FOLDER "/tools/gpu_checks", *this / "run");
    write("emulated", "");
    for (const char* folder : {"bin", "tools", "lib"}) std::filesystem::create_directory(*this / folder);
  }

  void script(const std::string& name, const std::string& body) const {
    std::filesystem::permissions(write(name, "#!/bin/bash\n" + body + '\n'),
                                 std::filesystem::perms::owner_all);
  }
  Finished run(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {"env", "PATH=" + *this / "bin" + ":/usr/bin:/bin", "PYTHON=python3",
                                         "PYTHONPATH=" + *this / "site", *this / "run"});
    return run_program(arguments);
  }
};

}  // namespace

TEST_CASE("the GPU checks go on after a step that fails or hangs, and note each result at once" *
          doctest::skip(HAS_CUDA == 0)) {
  const Pack pack;
  pack.script("gpu_tests", R"(case $* in *runtime*) echo broken; exit 1 ;; *float32*) sleep 60 ;;
                              *training*) cat "${0%/*}/results/results.txt" ;; esac)");
  const Finished run = pack.run({"--limit", "3", "first"});
  CHECK_EQ(run.status, 1);
  CHECK_MESSAGE(contains(run.out, "3 passed, 2 failed, 0 skipped"), run.out);
  CHECK_EQ(read_file(pack / "results/runtime.log"), "broken\n");
  CHECK(contains(read_file(pack / "results/training.log"), "failed: float32, stopped at its limit of 3 s"));
  CHECK_EQ(pack.run({"first", "frist"}).status, 2);
  CHECK_EQ(pack.run({"--limit"}).status, 2);
}

TEST_CASE("a sanitizer that cannot run is skipped, and one that finds a fault fails" *
          doctest::skip(HAS_CUDA == 0)) {
  const Pack pack;
  pack.script("bin/compute-sanitizer", R"([[ $2 != racecheck ]] || { echo Device not supported; exit 1; }
                                          [[ $2 != memcheck || $* == *opens* ]])");
  pack.script("tools/gpu_speed", "echo \"| side | $2 |\"");
  const Finished run = pack.run({"--out", pack / "out", "sanitizer", "kernels=7,9"});
  const std::string results = read_file(pack / "out/results.txt");
  for (const char* line :
       {"failed: memcheck", "skipped: racecheck (compute-sanitizer cannot run here: Device not supported)",
        "passed: synccheck", "| side | 7 |", "| side | 9 |"})
    CHECK_MESSAGE(contains(results, line), results);
}

TEST_CASE("the GPU checks find a missing library in Python's wheels, or in the pack" *
          doctest::skip(HAS_CUDA == 0)) {
  const Pack pack;
  const std::string wheel = pack / "site/nvidia/cudnn/lib";
  std::filesystem::create_directories(wheel);
  const std::string source = pack.write("main.cpp", "int main() {}");
  const std::vector<std::string> libraries{wheel + "/libof_wheel.so.9", pack / "lib/libof_pack.so.1"};
  for (const std::filesystem::path library : libraries)
    REQUIRE(run_program({"c++", "-shared", source, "-o", library.string(),
                         "-Wl,-soname," + library.filename().string()})
                .status == 0);
  REQUIRE(
      run_program({"c++", source, "-Wl,--no-as-needed", libraries[0], libraries[1], "-o", pack / "gpu_tests"})
          .status == 0);
  CHECK_EQ(pack.run({"tests"}).status, 0);
  std::filesystem::remove(libraries[0]);
  CHECK(contains(pack.run({"tests"}).out,
                 "failed: libof_wheel.so.9 is neither on this machine nor in a wheel"));
}
