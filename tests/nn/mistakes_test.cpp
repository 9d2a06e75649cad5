// What a newcomer's first mistakes with cells lead to.
#include "support/testing.hpp"

namespace {

/// The compiler's messages for a program.
std::string compiler_says(const std::string& program) {
  const TemporaryFolder folder;
  const std::string source =
      folder.write("main.cpp", "#include <engine/nn/cell.hpp>\nusing namespace engine;\n" + program);
  const std::string includes = "-I" SOURCE_FOLDER "/include";
  const Finished run = run_program({"/usr/bin/env", "c++", "-std=c++20", "-fsyntax-only", includes, source});
  CHECK(run.status != 0);
  return run.err;
}

struct Stem : nn::CellOf<Stem> {
  nn::Conv2d& conv = child<nn::Conv2d>("conv", 3, 8, 3, {.stride = {2}});
  nn::BatchNorm& norm = child<nn::BatchNorm>("norm", 8, {.affine = false});
  nn::Dense& head = child<nn::Dense>("head", 4, 5, {.has_bias = false});
  Tensor construct(const Tensor& x) { return head(norm(conv(x))); }
};

struct Classifier : nn::CellOf<Classifier> {
  Stem& stem = child<Stem>("stem");
  Tensor construct(const Tensor& x) { return stem(x); }
};

/// A helper of this name is no mistake beside `construct`.
struct Doubler : nn::CellOf<Doubler> {
  static Tensor forward(const Tensor& x) { return x * 2; }
  static Tensor construct(const Tensor& x) { return forward(x); }
  static Tensor construct(const Tensor& x, double more) { return forward(x) + more; }
};

}  // namespace

TEST_CASE("`forward` in place of `construct` is one compile error that says so") {
  for (const char* use : {"net.invoke({x});", "Tensor y = net(x);"}) {
    const std::string message = compiler_says(R"(
      struct Net : nn::CellOf<Net> { Tensor forward(const Tensor& x) { return x; } };
      void use(Tensor x) { Net net; )" + std::string(use) +
                                              "}");
    CAPTURE(message);
    CHECK(contains(message, "is named `construct`: rename `forward`"));
    CHECK(occurrences(message, "error:") == 1);
  }
  CHECK_SAME(Doubler()(number(1), 0.5), number(2.5));
}

TEST_CASE("a wrong number of arguments is one short compile error") {
  const std::string message = compiler_says(R"(
    struct Net : nn::CellOf<Net> { Tensor construct(const Tensor& x) { return x; } };
    Tensor use(Net& net, Tensor x) { return net(x, x); })");
  CAPTURE(message);
  CHECK(contains(message, "no public `construct` that takes this number of arguments"));
  CHECK(occurrences(message, "error:") == 1);
  CHECK(occurrences(message, "\n") <= 16);
}

TEST_CASE("a child takes its options in braces, and a list's cell can be called") {
  Stem stem;
  CHECK(stem(ones({1, 3, 8, 8})).shape() == Shape{1, 8, 4, 5});
  CHECK_FALSE(stem.head.bias.defined());

  nn::CellList list{nn::ReLU(), nn::Tanh()};
  CHECK_SAME(exp(list[0](number(-1))), number(1));
}

TEST_CASE("a shape error names the cell's path") {
  Classifier net;
  CHECK_FAILS(ValueError, "cell 'stem.conv'", net(ones({1, 2, 8, 8})));
  CHECK_FAILS(ValueError, "cell 'stem.head'", net.compile_and_run(ones({1, 3, 8, 6})));

  // With symbolic sizes it shows only when the graph is planned.
  net.set_inputs({{DType::float32, {1, 3, 8, -1}}});
  CHECK_FAILS(ValueError, "cell 'stem.head'", net.compile_and_run(ones({1, 3, 8, 6})));
}
