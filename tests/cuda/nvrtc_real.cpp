// Needs NVIDIA's libraries, but no GPU.
#include <future>

#include "cuda/compiler.hpp"
#include "dist/ranks.hpp"

TEST_CASE("the kernels that the operators and models generated compile" * doctest::test_suite("nvrtc")) {
  const std::string source = read_file(shared_file("kernels.cu"));
  REQUIRE(occurrences(source, "__global__") > 100);
  std::future<std::string> for_ampere = std::async(std::launch::async, cuda::compile_for, 80, source);
  CHECK(cuda::compile_for(90, source).starts_with("\177ELF"));
  CHECK(for_ampere.get().starts_with("\177ELF"));
}

TEST_CASE("a kernel that does not compile gives the compiler's message" * doctest::test_suite("nvrtc")) {
  CHECK_FAILS(RuntimeError, "no_such_name", cuda::compile_for(80, "int x = no_such_name;"));
}
