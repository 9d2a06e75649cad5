#include <unistd.h>

#include "support/testing.hpp"

using T = const Tensor&;
using namespace std::string_literals;

namespace {

template <class Action>
std::string standard_output_of(const Action& action) {
  const TemporaryFolder folder;
  std::fflush(stdout);
  const int saved = dup(1);
  std::FILE* file = std::fopen((folder / "out").c_str(), "wb");
  dup2(fileno(file), 1);
  action();
  dup2(saved, 1);
  close(saved);
  std::fclose(file);
  return read_file(folder / "out");
}

/// The id that the next dump gets, found by making one.
int next_dump_id() {
  const TemporaryFolder folder;
  tensordump(folder / "probe", number(0));
  return std::stoi(folder.files().at(0).substr("probe_float32_"s.size())) + 1;
}

std::string numbered(const std::string& stem, int id) { return stem + "_" + std::to_string(id) + ".npy"; }

}  // namespace

TEST_CASE("tensordump names its files by stem, dtype and one shared counter") {
  const TemporaryFolder folder;
  const int id = next_dump_id();
  set_dump_step(3);
  tensordump(folder / "a/{rank}/x_{step}.npy", transpose(values({1, 2, 3, 4}, {2, 2})));
  tensordump(folder / "b", values({1.5}, DType::bfloat16));
  tensordump(folder / "c", zeros({0}, DType::int8));
  const std::vector expected{numbered("a/rank0/x_step3_float32", id), numbered("b_bfloat16", id + 1),
                             numbered("c_int8", id + 2)};
  REQUIRE(folder.files() == expected);
  CHECK_SAME(load_tensor(folder / expected[0]), values({1, 3, 2, 4}, {2, 2}));
  CHECK_SAME(load_tensor(folder / expected[1]), values({1.5}));

  CHECK_FAILS(ValueError, "empty", tensordump("", number(1)));
  CHECK_FAILS(ValueError, "no longer supported", tensordump(folder / "d", number(1), "all"));
  CHECK_FAILS(ValueError, "only 'out'", tensordump(folder / "d", number(1), "in"));
  CHECK_FAILS(ValueError, "got 'both'", tensordump(folder / "d", number(1), "both"));
  CHECK_FAILS(FileError, "cannot create", tensordump(folder / (expected[1] + "/d"), number(1)));
}

TEST_CASE("dumps happen once per pass through a branch or loop") {
  const TemporaryFolder folder;
  const auto function = compile([&](T x, T which) {
    const auto arm = [&](const char* name) { return [&folder, name](T a) { tensordump(folder / name, a); }; };
    while_loop([](T a) { return a < 3; },
               [&](T a) {
                 call(switch_layer(which, {arm("left"), arm("right")}), a * 10);
                 return a + 1;
               },
               x);
  });
  const int id = next_dump_id();
  function(number(1), index_of(1));
  REQUIRE(folder.files().size() == 2);
  CHECK_SAME(load_tensor(folder / numbered("right_float32", id)), number(10));
  CHECK_SAME(load_tensor(folder / numbered("right_float32", id + 1)), number(20));
}

TEST_CASE("print puts each item on its own line") {
  const auto function = [](T x) {
    print("x is", x, 3, 2.0, 0.5F, true, std::tuple(1, x + 1), std::vector{1, 2}, std::tuple("a"));
  };
  const std::string expected =
      "x is\nTensor(shape=[1], dtype=Int32, value= [7])\n3\n2.0\n0.5\nTrue\n"
      "(1, Tensor(shape=[1], dtype=Int32, value= [8]))\n[1, 2]\n(a,)\n";
  const Tensor x = values({7}, DType::int32);
  CHECK(standard_output_of([&] { function(x); }) == expected);
  CHECK(standard_output_of([&] { compile(function)(x); }) == expected);
}

TEST_CASE("prints keep their order and are never merged, folded or dropped") {
  const auto function = [](T flag) {
    print("same", "same");
    call(switch_(
        flag, [] { print("yes"); }, [] { print("no"); }));
    while_loop([](T i) { return i < 2; },
               [](T i) {
                 print("step");
                 return i + 1;
               },
               index_of(0));
  };
  const auto compiled = compile(function);
  CHECK(standard_output_of([&] { compiled(number(1)), compiled(number(0)); }) ==
        "same\nsame\nyes\nstep\nstep\nsame\nsame\nno\nstep\nstep\n");
}

TEST_CASE("print to a file, and parse_print") {
  const TemporaryFolder folder;
  const Tensors tensors{values({1, 2, 3, 4}, {2, 2}, DType::float16), index_of(5), zeros({0}),
                        values({1}, DType::boolean)};
  const std::string shown = standard_output_of([&] {
    const PrintToFile redirect(folder / "log.pb");
    compile([](T a, T b, T c, T d) { print("first", a, b, c, d, ""); })(tensors[0], tensors[1], tensors[2],
                                                                        tensors[3]);
  });
  CHECK(shown.empty());
  const std::vector<Printed> items = parse_print(folder / "log.pb");
  REQUIRE(items.size() == 6);
  CHECK(std::get<std::string>(items[0]) == "first");
  for (std::size_t i = 0; i < tensors.size(); ++i) CHECK_SAME(std::get<Tensor>(items[i + 1]), tensors[i]);
  CHECK(std::get<std::string>(items[5]).empty());

  // Print{Value{tensor{dims: 0, type: "Int8", content: 7}}}, as older writers store a scalar.
  const std::string old_scalar = "\x0a\x0d\x12\x0b\x08\x00\x12\x04Int8\x1a\x01\x07"s;
  CHECK_SAME(std::get<Tensor>(parse_print(folder.write("old.pb", old_scalar)).at(0)),
             Tensor::scalar<std::int8_t>(7));
  CHECK_FAILS(ValueError, "empty", parse_print(folder.write("empty.pb", "")));
  CHECK_FAILS(ValueError, "not a print file", parse_print(folder.write("cut.pb", old_scalar.substr(0, 9))));
}
