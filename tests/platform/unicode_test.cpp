#include <engine/engine.h>

#include "io/external_data.hpp"
#include "support/testing.hpp"

namespace {

/// No one code page has them all, and the last takes two UTF-16 units.
const std::string odd_name = "größe-模型-🙂";

struct OddFolder : TemporaryFolder {
  OddFolder() {
    GraphBuilder builder;
    builder.output(odd_name, builder.input("x", DType::float32, {1}) * builder.name("w", values({3})));
    save(builder.finish(), path(".onnx"));
    save_tensor(values({2}), path(".npy"));
  }
  std::string text(const std::string& ending) const { return *this / (odd_name + '/' + odd_name + ending); }
  /// Spelt by the compiler, not by the library.
  std::filesystem::path path(const char* ending) const {
    return (std::filesystem::path(*this / "") / u8"größe-模型-🙂" / u8"größe-模型-🙂") += ending;
  }
};

}  // namespace

TEST_CASE_FIXTURE(OddFolder, "a path may have any character, in the library, its messages and the C API") {
  CHECK_SAME(compile(load(path(".onnx"))).run({load_tensor(path(".npy"))})[0], values({6}));
  CHECK_FAILS(FileError, (odd_name + ".json").c_str(), load(path(".json")));
  engine_model* model = nullptr;
  REQUIRE(engine_model_load(text(".onnx").c_str(), 1, &model) == ENGINE_OK);
  CHECK(engine_model_save(model, text(".json").c_str()) == ENGINE_OK);
  engine_model_free(model);
  CHECK(exists(path(".json")));

  std::string location;
  detail::save_with_external_data(path(".big"), {number(1)},
                                  [&](const std::string& name) { return location = name; });
  CHECK(location == odd_name + ".big.data");
  CHECK(equivalent(detail::locate_external_file(path(".big"), location), path(".big.data")));

  tensordump(text("-dump"), number(1));
  CHECK(std::ranges::count_if(
            files(), [](const std::string& name) { return contains(name, odd_name + "-dump"); }) == 1);
}

TEST_CASE_FIXTURE(OddFolder, "a path may have any character on enginectl's command line") {
  const Finished run = enginectl({"run", text(".onnx"), "-i", "x=" + text(".npy"), "-o", text("-out")});
  INFO(run.err);
  REQUIRE(run.status == 0);
  CHECK(contains(run.out, odd_name + ".npy"));
  CHECK_SAME(load_tensor(path("-out") / path(".npy").filename()), values({6}));
}
