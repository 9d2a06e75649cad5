#include "support/testing.hpp"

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

TEST_CASE("asking for a backend that is not linked names those that are") {
  CHECK_FAILS(ValueError, "it has simd, ", EagerScope({.backend = "cuda"}));
  CHECK_FAILS(ValueError, "thread count", compile(relu, {.threads = -1}));
}
