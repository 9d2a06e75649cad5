// <windows.h> comes first, since a host's does too: none of its macros may break a public header.
#include "support/windows.hpp"

#include <engine/engine.h>

#include <engine/text/text.hpp>
#include <fstream>
#include <random>
#include <thread>

#include "io/external_data.hpp"

TEST_CASE("a save that Windows kills at any moment leaves a whole file") {
  const std::array versions{NamedTensors{{"a", full({1 << 15}, 1)}, {"b", full({1 << 15}, 1)}},
                            NamedTensors{{"a", full({1 << 15}, 2)}, {"b", full({1 << 15}, 2)}}};
  if (const char* path = std::getenv("ENGINE_TEST_SAVED")) {
    for (int i = 0; i < 10000; ++i) save_tensors(versions[i % 2], path);
    return;
  }
  const TemporaryFolder folder;
  const std::string path = folder / "weights.safetensors";
  SetEnvironmentVariableA("ENGINE_TEST_SAVED", path.c_str());
  std::mt19937 random(1);
  for (int round = 0; round < 30; ++round) {
    std::filesystem::remove(path);
    const HANDLE child = start_program({tests_program, "--test-case=a save that Windows kills*"});
    while (!std::filesystem::exists(path) && WaitForSingleObject(child, 1) == WAIT_TIMEOUT) {
    }
    Sleep(random() % 30);
    TerminateProcess(child, 9);
    REQUIRE(exit_status(child) == 9);
    const NamedTensors saved = load_tensors(path);
    REQUIRE(saved.at("a").to_vector<float>() == saved.at("b").to_vector<float>());
  }
  SetEnvironmentVariableA("ENGINE_TEST_SAVED", nullptr);
}

TEST_CASE("a save waits a moment for a program that has the file open") {
  const TemporaryFolder folder;
  const std::string path = folder.write("x", "old");
  std::ifstream reader(path);
  CHECK_FAILS(FileError, "another program has it open", save_text("new", path));
  CHECK(read_file(path) == "old");
  const std::jthread closer([&] {
    Sleep(100);
    reader.close();
  });
  save_text("new", path);
  CHECK(read_file(path) == "new");
  CHECK(folder.files() == std::vector<std::string>{"x"});
}

TEST_CASE("external data cannot name a drive, a root or a device") {
  const TemporaryFolder folder;
  folder.write("secret", "data");
  const std::string model = folder.write("model/m.onnx", "");
  for (const std::string& name :
       {(folder / "secret").substr(2), std::string("C:secret"), std::string("..\\secret")})
    CHECK_FAILS(FileError, "not inside", detail::locate_external_file(model, name));
  CHECK_THROWS_AS(detail::locate_external_file(model, "NUL"), FileError);
}

TEST_CASE("enginectl gives each result a name that Windows can tell apart and store") {
  const TemporaryFolder folder;
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {});
  for (int factor = 0; const char* name : {"y", "Y", "aux"}) builder.output(name, x * ++factor);
  save(builder.finish(), folder / "m.onnx");
  save_tensor(number(1), folder / "x.npy");
  REQUIRE(enginectl({"run", folder / "m.onnx", "-i", folder / "x.npy", "-o", folder / "out"}).status == 0);
  for (int factor = 0; const char* name : {"out/y.npy", "out/Y_2.npy", "out/_aux.npy"})
    CHECK_SAME(load_tensor(folder / name), number(++factor));
}
