// Control flow, sequences, functions and data-dependent shapes in imported models.
#include "support/gradients.hpp"
#include "support/onnx_export.hpp"
#include "support/onnx_writer.hpp"

using namespace onnx_writer;

namespace {

Tensor doubles(const std::vector<double>& elements, const Shape& shape) {
  return values(elements, shape, DType::float64);
}
Tensor doubles(const std::vector<double>& elements) { return values(elements, DType::float64); }
Tensor trips(std::int64_t count) { return Tensor::scalar(count); }
std::string untyped(const std::string& name) { return field(1, name); }

const std::string vector_x = input("x", DType::float64, {"3"});
const std::string count_n = input("n", DType::int64, {});

/// A Loop of n trips, whose body sees its counter as "i".
std::string loop_node(const Texts& initial, const Texts& outputs, const Texts& state, Texts nodes,
                      Texts results) {
  Texts inputs{"n", ""};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  Texts parameters{untyped("i"), untyped("goes_on")};
  for (const std::string& name : state) parameters.push_back(untyped(name));
  nodes.push_back(node("Identity", {"goes_on"}, {"still"}));
  results.insert(results.begin(), "still");
  return node("Loop", inputs, outputs, {graph_attribute("body", graph(parameters, {}, nodes, results))});
}

Function as_function(const Graph& imported) {
  return Function::variadic([cell = std::make_shared<nn::GraphCell>(imported)](const Values& inputs) {
    return cell->invoke(inputs);
  });
}

/// Also after saving in each format.
void check_model(const Graph& imported, const Tensors& inputs, const Tensors& expected) {
  check_every_way(as_function(imported), inputs, expected, 1e-12);
  const TemporaryFolder folder;
  for (const char* name : {"model.safetensors", "model.json"}) {
    save(imported, folder / name);
    CHECK_CLOSE(compile(load(folder / name)).run(inputs), expected, 1e-12);
  }
  check_export("imported", imported, inputs, expected, 1e-12);
}

}  // namespace

TEST_CASE("an ONNX Loop carries values, captures outer ones and scans, with no trips too") {
  const Graph powers = load_graph(
      graph({vector_x, count_n}, {},
            {loop_node({"x"}, {"last", "all"}, {"y"},
                       {node("Mul", {"y", "x"}, {"next"}), node("Neg", {"y"}, {"row"})}, {"next", "row"})},
            {"last", "all"}));
  const Tensor x = doubles({1, 2, 3});
  check_model(powers, {x, trips(2)}, {doubles({1, 8, 27}), doubles({-1, -2, -3, -1, -4, -9}, {2, 3})});
  check_model(powers, {x, trips(0)}, {x, doubles({}, {0, 3})});
  for (const int count : {0, 3}) check_derivatives(as_function(powers), {x / 3, trips(count)});
}

TEST_CASE("an ONNX Loop stops at its condition") {
  const std::string body =
      graph({untyped("i"), untyped("c"), untyped("y")}, {},
            {node("Add", {"y", "y"}, {"next"}), node("Less", {"next", "limit"}, {"goes_on"})},
            {"goes_on", "next", "y"});
  const Graph doubling = load_graph(graph(
      {input("x", DType::float64, {})},
      {tensor("limit", Tensor::scalar(10.0)), tensor("yes", Tensor::scalar(true))},
      {node("Loop", {"", "yes", "x"}, {"last", "all"}, {graph_attribute("body", body)})}, {"last", "all"}));
  check_model(doubling, {Tensor::scalar(1.5)}, {Tensor::scalar(12.0), doubles({1.5, 3, 6})});
  check_derivatives(as_function(doubling), {Tensor::scalar(1.5)});
}

TEST_CASE("what an ONNX Loop carries may grow") {
  const Graph growing =
      load_graph(graph({vector_x, count_n}, {},
                       {loop_node({"x"}, {"last"}, {"y"},
                                  {node("Mul", {"x", "x"}, {"more"}),
                                   node("Concat", {"y", "more"}, {"next"}, {int_attribute("axis", 0)})},
                                  {"next"})},
                       {"last"}));
  check_model(growing, {doubles({1, 2, 3}), trips(2)}, {doubles({1, 2, 3, 1, 4, 9, 1, 4, 9})});
  check_derivatives(as_function(growing), {doubles({1, 2, 3}), trips(2)});
}

TEST_CASE("an ONNX Scan reads and writes along any axis, in either direction") {
  const std::string body = graph(
      {untyped("total"), untyped("column")}, {},
      {node("Mul", {"total", "column"}, {"next"}), node("Identity", {"next"}, {"row"})}, {"next", "row"});
  const Graph scanning = load_graph(
      graph({input("first", DType::float64, {"2"}), input("x", DType::float64, {"2", "length"})}, {},
            {node("Scan", {"first", "x"}, {"last", "all"},
                  {graph_attribute("body", body), int_attribute("num_scan_inputs", 1),
                   ints_attribute("scan_input_axes", {1}), ints_attribute("scan_input_directions", {1}),
                   ints_attribute("scan_output_axes", {-1})})},
            {"last", "all"}));
  const Tensors inputs{doubles({1, -1}), doubles({1, 2, 3, 4, 5, 6}, {2, 3})};
  check_model(scanning, inputs, {doubles({6, -120}), doubles({3, 6, 6, -6, -30, -120}, {2, 3})});
  check_model(scanning, {inputs[0], doubles({}, {2, 0})}, {inputs[0], doubles({}, {2, 0})});
  check_derivatives(as_function(scanning), {inputs[0], inputs[1] / 5});
}

TEST_CASE("an ONNX sequence collects items of different sizes in a loop") {
  const Graph prefixes = load_graph(graph(
      {vector_x, count_n}, {int64s("zero", {0}), tensor("end", trips(-1))},
      {node("SequenceEmpty", {}, {"none"}, {int_attribute("dtype", 11)}),
       loop_node(
           {"none"}, {"all"}, {"some"},
           {node("Unsqueeze", {"i", "zero"}, {"stop"}), node("Slice", {"x", "zero", "stop"}, {"prefix"}),
            node("SequenceInsert", {"some", "prefix"}, {"more"})},
           {"more"}),
       node("ConcatFromSequence", {"all"}, {"joined"}, {int_attribute("axis", 0)}),
       node("SequenceAt", {"all", "end"}, {"last"}), node("SequenceLength", {"all"}, {"length"})},
      {"joined", "last", "length"}));
  check_model(prefixes, {doubles({4, 5, 6}), trips(3)}, {doubles({4, 4, 5}), doubles({4, 5}), trips(3)});
  check_derivatives(as_function(prefixes), {doubles({4, 5, 6}), trips(3)});
}

TEST_CASE("an ONNX optional leaves a branch full or empty") {
  const auto branch = [](const std::string& condition, const std::string& output,
                         const std::string& then_node, const std::string& else_node) {
    return node("If", {condition}, {output},
                {graph_attribute("then_branch", graph({}, {}, {then_node}, {"r"})),
                 graph_attribute("else_branch", graph({}, {}, {else_node}, {"r"}))});
  };
  const std::string type =
      field(1, "type") + field(14, field(1, integer(1, 11) + field(2, field(1, integer(1, 3)))));
  const Graph imported = load_graph(
      graph({vector_x, input("c", DType::boolean, {})}, {},
            {branch("c", "maybe", node("Optional", {"x"}, {"r"}), node("Optional", {}, {"r"}, {type})),
             node("OptionalHasElement", {"maybe"}, {"has"}),
             branch("has", "y", node("OptionalGetElement", {"maybe"}, {"r"}), node("Neg", {"x"}, {"r"}))},
            {"y"}));
  const Tensor x = doubles({1, 2, 3});
  for (const bool is_full : {false, true}) {
    check_model(imported, {x, Tensor::scalar(is_full)}, {is_full ? x : -x});
    check_derivatives(as_function(imported), {x, Tensor::scalar(is_full)});
  }
}

TEST_CASE("shapes in an ONNX model may depend on data") {
  const Graph selecting =
      load_graph(graph({vector_x}, {tensor("zero", Tensor::scalar(0.0))},
                       {node("Greater", {"x", "zero"}, {"positive"}),
                        node("Compress", {"x", "positive"}, {"kept"}), node("Mul", {"kept", "kept"}, {"y"}),
                        node("NonZero", {"positive"}, {"where"}), node("Shape", {"y"}, {"shape"})},
                       {"y", "where", "shape"}));
  check_model(selecting, {doubles({2, -1, 3})},
              {doubles({4, 9}), values({0, 2}, {1, 2}, DType::int64), values({2}, DType::int64)});
  check_model(selecting, {doubles({-2, -1, -3})},
              {doubles({}), values({}, {1, 0}, DType::int64), values({0}, DType::int64)});
  check_derivatives(as_function(selecting), {doubles({2, -1, 3})});
}

TEST_CASE("an ONNX function takes attributes from its caller, and may not call itself") {
  const auto local = [](const std::string& call) { return call + field(7, "local"); };
  const auto load_with = [&](const std::string& inner) {
    const std::string function = field(1, "Join") + field(10, "local") + field(4, "a") + field(5, "b") +
                                 field(7, inner) + field(11, int_attribute("along", 0));
    const std::string main = graph({input("x", DType::float64, {"1", "1"})}, {},
                                   {local(node("Join", {"x"}, {"tall"})),
                                    local(node("Join", {"tall"}, {"y"}, {int_attribute("along", 1)}))},
                                   {"y"});
    return load(TemporaryFolder().write("model.onnx", model(main) + field(25, function)));
  };
  check_model(load_with(node("Concat", {"a", "a"}, {"b"}, {field(1, "axis") + field(21, "along")})),
              {doubles({7}, {1, 1})}, {doubles({7, 7, 7, 7}, {2, 2})});
  CHECK_FAILS(FileError, "nest deeper", load_with(local(node("Join", {"a"}, {"b"}))));
}
