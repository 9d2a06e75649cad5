// What loading and saving do to the files that are there.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "core/scope_exit.hpp"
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

struct stat status_of(const std::string& path) {
  struct stat status {};
  REQUIRE(stat(path.c_str(), &status) == 0);
  return status;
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
  rlimit original{};
  getrlimit(RLIMIT_FSIZE, &original);
  const rlimit tight{4096, original.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tight);
  const NamedTensors loaded = load_tensors(folder / "w.safetensors");
  setrlimit(RLIMIT_FSIZE, &original);
  overwrite_in_place(folder / "w.safetensors", "");
  CHECK_SAME(loaded.at("w"), arange(200'000));
}

TEST_CASE("a save that runs out of room leaves the old file and nothing else") {
  const TemporaryFolder folder;
  save_tensors({{"w", number(1)}}, folder / "w.safetensors");
  rlimit original{};
  getrlimit(RLIMIT_FSIZE, &original);
  const rlimit tight{4096, original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  std::string message;
  try {
    save_tensors({{"w", zeros({100000})}}, folder / "w.safetensors");
  } catch (const FileError& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &original);
  std::signal(SIGXFSZ, handler);
  CHECK(contains(message, "cannot write"));
  CHECK(folder.files() == Names{"w.safetensors"});
  CHECK_SAME(load_tensors(folder / "w.safetensors").at("w"), number(1));
}

TEST_CASE("a save goes through symbolic links and pipes") {
  const TemporaryFolder folder;
  fs::create_directory(folder / "store");
  fs::create_symlink("store/real", folder / "link");
  fs::create_symlink("link", folder / "second");
  for (const char* text : {"first, where the link dangles", "again"}) {
    save_text(text, folder / "second");
    CHECK(read_file(folder / "store/real") == text);
    CHECK((fs::is_symlink(folder / "link") && fs::is_symlink(folder / "second")));
  }
  fs::create_symlink("loop", folder / "loop");
  CHECK_FAILS(FileError, "symbolic links", save_text("", folder / "loop"));
  fs::remove(folder / "loop");
  CHECK_FAILS(FileError, "Is a directory", save_text("", folder / "store"));

  const std::string pipe = folder / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  CHECK_FAILS(FileError, "no program is reading it", save_text("lost", pipe));
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
  save_text("sent", pipe);
  std::string received(4, '\0');
  CHECK(read(reader, received.data(), received.size()) == 4);
  close(reader);
  CHECK(received == "sent");
  CHECK(fs::is_fifo(pipe));
}

TEST_CASE("a save keeps a file's mode, and refuses a read-only one") {
  const TemporaryFolder folder;
  const std::string path = folder.write("x", "old");
  chmod(path.c_str(), 0640);
  save_text("new", path);
  CHECK((status_of(path).st_mode & 0777) == 0640);
  chmod(path.c_str(), 0444);
  CHECK_FAILS(FileError, "read-only", save_text("newer", path));
  CHECK_FAILS(FileError, "read-only", save_text("newer", folder / "missing/../x"));
  CHECK_FAILS(FileError, "read-only", require_replaceable(path));
  CHECK(read_file(path) == "new");
}

TEST_CASE("a save keeps another user's file theirs, or is refused" * doctest::skip(geteuid() != 0)) {
  const TemporaryFolder folder;
  const std::string path = folder.write("x", "old");
  REQUIRE(chown(path.c_str(), 1234, 2345) == 0);
  save_text("new", path);
  CHECK((status_of(path).st_uid == 1234 && status_of(path).st_gid == 2345));

  chmod(path.c_str(), 0666);
  chmod((folder / "").c_str(), 0777);
  REQUIRE(seteuid(4321) == 0);
  const detail::ScopeExit restore([] { CHECK(seteuid(0) == 0); });
  CHECK_FAILS(FileError, "another owner", save_text("newer", path));
  CHECK(read_file(path) == "new");
}

TEST_CASE("a model and its external data are the old pair or the new one at every step of a save") {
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
  fs::create_directory_symlink("../other", folder / "allowed/link");
  const auto dumping_to = [&](const std::string& name, const std::string& dump_folder) {
    const std::string attributes = R"("confined": false, "folder": "/", "file_name": ")" + name + '"';
    const std::string text = R"({"version": 1, "inputs": {"name": "x", "shape": []}, "outputs": "x",
        "functions": {"f": {"nodes": {"op": "tensordump", "inputs": "x", "attributes": {)" +
                             attributes + R"(}}}}, "nodes": {"op": "call", "inputs": "f"}})";
    return load(folder.write("g.json", text), {.dump_folder = dump_folder});
  };
  CHECK_FAILS(FileError, "dump_folder", compile(dumping_to(folder / "other/x", "")).run({number(1)}));
  for (const std::string& name : Names{folder / "other/x", "../other/x", "link/x", "missing/../link/x"})
    CHECK_FAILS(FileError, "only below", compile(dumping_to(name, folder / "allowed")).run({number(1)}));
  CHECK(fs::is_empty(folder / "other"));

  const Graph graph = dumping_to("steps/x", folder / "allowed");
  compile(graph).run({number(5)});
  CHECK_SAME(load_tensor(*fs::directory_iterator(folder / "allowed/steps")), number(5));
  save(graph, folder / "again.json");
  CHECK_FALSE(contains(read_file(folder / "again.json"), "allowed"));
}
