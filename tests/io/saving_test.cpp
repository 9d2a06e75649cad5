// What loading and saving do to the files that are there.
#include <fstream>

#include "io/bytes.hpp"
#include "io/external_data.hpp"
#include "support/testing.hpp"

namespace fs = std::filesystem;

namespace {

using Names = std::vector<std::string>;

Graph product_with(const Tensor& weight) {
  GraphBuilder builder;
  const Tensor x = builder.input("x", DType::float32, {"rows", weight.dim(0)});
  builder.output("y", matmul(x, builder.name("w", weight)));
  return builder.finish();
}

/// As `cp` does: the file stays, and gets other bytes.
void overwrite_in_place(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary | std::ios::trunc) << bytes;
}

}  // namespace

TEST_CASE("nothing that is loaded depends on its file") {
  const TemporaryFolder folder;
  for (const std::int64_t size : {8, 640}) {  // small files are read, and large ones mapped
    for (const char* name : {"m.safetensors", "m.onnx", "w.ckpt", "w.npz"}) {
      CAPTURE(name);
      const std::string path = folder / name;
      const Tensor weight = full({size, size}, 2);
      name[0] == 'm' ? save(product_with(weight), path) : save_tensors({{"w", weight}}, path);
      const Graph graph = name[0] == 'm' ? load(path) : product_with(load_tensors(path).at("w"));
      const CompiledGraph model = compile(graph);
      for (const std::string& bytes : {std::string(fs::file_size(path), '\0'), std::string()}) {
        overwrite_in_place(path, bytes);
        CHECK_SAME(model.run({ones({2, size})})[0], full({2, size}, 2 * size));
        CHECK_SAME(graph.weights().at("w"), weight);
      }
    }
  }
}

TEST_CASE("a file that is copied in parts is whole") {
  const TemporaryFolder folder;
  const Tensor counted = arange(4'500'001);
  save_tensors({{"w", counted}}, folder / "w.safetensors");
  const Tensor loaded = load_tensors(folder / "w.safetensors").at("w");
  overwrite_in_place(folder / "w.safetensors", "");
  CHECK((detail::bytes_of(loaded) == detail::bytes_of(counted)));
}

TEST_CASE("a large file loads where there is no room for a temporary one") {
  const TemporaryFolder folder;
  save_tensors({{"w", arange(200'000)}}, folder / "w.safetensors");
  NamedTensors loaded;
  with_file_limit(
      4096, [&] { loaded = load_tensors(folder / "w.safetensors"); }, true);
  overwrite_in_place(folder / "w.safetensors", "");
  CHECK_SAME(loaded.at("w"), arange(200'000));
}

TEST_CASE("a save that runs out of room leaves the old file and nothing else") {
  const TemporaryFolder folder;
  save_tensors({{"w", number(1)}}, folder / "w.safetensors");
  std::string message;
  try {
    with_file_limit(4096, [&] { save_tensors({{"w", zeros({100000})}}, folder / "w.safetensors"); });
  } catch (const FileError& error) {
    message = error.what();
  }
  CHECK(contains(message, "cannot write"));
  CHECK(folder.files() == Names{"w.safetensors"});
  CHECK_SAME(load_tensors(folder / "w.safetensors").at("w"), number(1));
}

TEST_CASE("a save refuses a read-only file, and a folder") {
  const TemporaryFolder folder;
  const std::string path = folder.write("x", "old");
  fs::permissions(path, fs::perms::owner_read);
  CHECK_FAILS(FileError, "read-only", save_text("new", path));
  CHECK_FAILS(FileError, "read-only", save_text("new", folder / "missing/../x"));
  CHECK_FAILS(FileError, "read-only", require_replaceable(path));
  CHECK(read_file(path) == "old");
  CHECK_FAILS(FileError, "Is a directory", save_text("", folder / ""));
}

TEST_CASE("a model and its external data are the old pair or the new one at every step of a save") {
  if (is_wasm) skip_test("it makes a hard link");
  const TemporaryFolder folder;
  const std::string path = folder / "m.onnx";
  // The model is its version and the name of its data, which holds the version too.
  const auto stored_version = [&] {
    const std::string model = read_file(path);
    CHECK(read_file(folder / model.substr(1)) == model.substr(0, 1));
    return model[0];
  };
  const auto save_version = [&](char version, int failing_step) {
    int step = 0;
    detail::save_with_external_data(path, {Tensor::scalar<std::uint8_t>(version)},
                                    [&](const std::string& location) {
                                      if (++step == failing_step) throw FileError("the disk is full");
                                      return version + location;
                                    });
  };
  save_version('1', 0);
  CHECK_THROWS_AS(save_version('2', 1), FileError);
  CHECK(stored_version() == '1');
  save_version('3', 0);
  CHECK(stored_version() == '3');
  CHECK(folder.files() == Names{"m.onnx", "m.onnx.data"});
  CHECK_THROWS_AS(save_version('4', 2), FileError);
  CHECK(stored_version() == '4');
}

TEST_CASE("a loaded model dumps only below the folder that it is given") {
  const TemporaryFolder folder;
  fs::create_directories(folder / "allowed");
  fs::create_directories(folder / "other");
  const auto dumping_to = [&](const std::string& name, const std::string& dump_folder) {
    const std::string attributes = R"("confined": false, "folder": "/", "file_name": ")" + name + '"';
    const std::string text = R"({"version": 1, "inputs": {"name": "x", "shape": []}, "outputs": "x",
        "functions": {"f": {"nodes": {"op": "tensordump", "inputs": "x", "attributes": {)" +
                             attributes + R"(}}}}, "nodes": {"op": "call", "inputs": "f"}})";
    return load(folder.write("g.json", text), {.dump_folder = dump_folder});
  };
  const auto check_refused = [&](const std::string& name) {
    CHECK_FAILS(FileError, "only below", compile(dumping_to(name, folder / "allowed")).run({number(1)}));
    CHECK(fs::is_empty(folder / "other"));
  };
  CHECK_FAILS(FileError, "dump_folder", compile(dumping_to(folder / "other/x", "")).run({number(1)}));
  for (const std::string& name : Names{folder / "other/x", "../other/x", "missing/../../x"})
    check_refused(name);

  const Graph graph = dumping_to("steps/x", folder / "allowed");
  compile(graph).run({number(5)});
  CHECK_SAME(load_tensor(*fs::directory_iterator(folder / "allowed/steps")), number(5));
  save(graph, folder / "again.json");
  CHECK_FALSE(contains(read_file(folder / "again.json"), "allowed"));

  make_link("../other", folder / "allowed/link");
  for (const char* name : {"link/x", "missing/../link/x"}) check_refused(name);
}
