#include <engine/graph/backend.hpp>
#include <sstream>

#include "support/testing.hpp"

namespace {

/// The names that `nm` lists, in their source form.
std::set<std::string> symbols(const std::string& options, const std::string& file) {
  std::istringstream lines(run_program({"sh", "-c", "nm -C -j " + options + " " BUILD_FOLDER + file}).out);
  std::set<std::string> names;
  for (std::string line; std::getline(lines, line);) names.insert(line);
  return names;
}

}  // namespace

TEST_CASE("the link line alone decides which backends run") {
  for (const std::string linkage : {"static", "shared"}) {
    CAPTURE(linkage);
    const auto output = [&](const std::string& backends) {
      return run_program({BUILD_FOLDER "/tests/probe-" + linkage + backends}).out;
    };
    CHECK(output("") == "0 reference=16 reference=16");
    CHECK(output("-simd") == "1 simd=16 reference=16");
    CHECK(output("-eigen") == "1 eigen=16 eigen=16");
    CHECK(output("-eigen-simd") == "2 simd=16 eigen=16");
  }
}

TEST_CASE("the shared libraries export all that the manual uses, and nothing internal" *
          doctest::skip(host_system != "linux" || !HAS_TEXT || HAS_ASAN + HAS_TSAN > 0)) {
  const std::set<std::string> exported =
      symbols("-D --defined-only",
              "/packaging/libraries/libengine.so " BUILD_FOLDER "/packaging/libraries/libengine-text.so");
  const std::set<std::string> used = symbols("--undefined-only", "/tests/libsamples.a");
  CHECK(used.size() > 300);
  for (const std::string& name : used) {
    CAPTURE(name);
    CHECK((!name.starts_with("engine") || exported.contains(name + "@@ENGINE")));
  }
  for (const char* internal : {"simplify", "::onnx::", "Backward", "Executable::", "Regex", "__gnu_cxx"}) {
    CAPTURE(std::string(internal));
    CHECK(std::ranges::none_of(exported, [&](const std::string& name) {
      return contains(name.substr(0, name.find('(')), internal);
    }));
  }
  for (const std::string& name : symbols("-D --defined-only", "/packaging/libraries/libengine-c.so"))
    CHECK((name.starts_with("engine_") || name.starts_with("ENGINE")));
}

TEST_CASE("a backend that is linked after the first use still counts") {
  const std::size_t before = linked_backends().size();
  CHECK(in_child([&] {
          static const detail::BackendLink late(
              [] { return Backend{.name = "late", .description = "", .priority = -9}; });
          return linked_backends().size() == before + 1 && linked_backends().back().name == "late" ? 0 : 1;
        }) == 0);
}

TEST_CASE("asking for a backend that is not linked names those that are") {
  CHECK_FAILS(ValueError, "it has simd, ", EagerScope({.backend = "cuda"}));
  CHECK_FAILS(ValueError, "thread count", compile(relu, {.threads = -1}));
}
