// What a save does about links, pipes, owners and signals.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <thread>

#include "core/scope_exit.hpp"
#include "support/testing.hpp"

namespace fs = std::filesystem;

namespace {

struct stat status_of(const std::string& path) {
  struct stat status {};
  REQUIRE(stat(path.c_str(), &status) == 0);
  return status;
}

}  // namespace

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
  CHECK_FAILS(FileError, "ymbolic link", save_text("", folder / "loop"));
  fs::remove(folder / "loop");

  if (is_wasm) skip_test("it makes a pipe");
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

TEST_CASE("a save keeps a file's mode") {
  const TemporaryFolder folder;
  const std::string path = folder.write("x", "old");
  chmod(path.c_str(), 0640);
  save_text("new", path);
  CHECK((status_of(path).st_mode & 0777) == 0640);
}

TEST_CASE("a save keeps another user's file theirs, or is refused" *
          doctest::skip(geteuid() != 0 || is_wasm)) {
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

TEST_CASE("a save that is killed at any moment leaves a whole file") {
  if (is_wasm) skip_test("it forks");
  const TemporaryFolder folder;
  const std::string path = folder / "weights.safetensors";
  const std::array versions{NamedTensors{{"a", full({1 << 15}, 1)}, {"b", full({1 << 15}, 1)}},
                            NamedTensors{{"a", full({1 << 15}, 2)}, {"b", full({1 << 15}, 2)}}};
  save_tensors(versions[0], path);
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::array<int, 2> started{};
    REQUIRE(pipe(started.data()) == 0);
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      close(started[1]);
      try {
        for (int i = 0; i < 10000; ++i) save_tensors(versions[(round + i) % 2], path);
      } catch (const std::exception&) {
      }
      _exit(1);
    }
    close(started[1]);
    char nothing = 0;
    REQUIRE(read(started[0], &nothing, 1) == 0);
    close(started[0]);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 5000));
    kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    REQUIRE(WIFSIGNALED(status));
    const NamedTensors saved = load_tensors(path);
    REQUIRE(saved.at("a").to_vector<float>() == saved.at("b").to_vector<float>());
  }
}
