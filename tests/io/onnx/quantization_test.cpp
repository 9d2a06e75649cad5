#include "support/onnx_snippet.hpp"
#include "support/targets.hpp"

using namespace onnx_writer;

namespace {

constexpr std::int64_t float8e4m3fn_code = 17;
constexpr std::int64_t float8e5m2_code = 19;
constexpr std::int64_t uint4_code = 21;
constexpr std::int64_t int4_code = 22;
constexpr std::int64_t float4_code = 23;

Tensor bytes_with(const std::vector<double>& elements, const Shape& shape) {
  return values(elements, shape, DType::uint8);
}

/// A value with its scale and zero point, as the QLinear operators take them.
Texts with_steps(Snippet& m, const std::string& levels, double scale, double zero_point) {
  return {levels, m.constant(scale), m.constant(bytes_with({zero_point}, {}))};
}

Texts operator+(Texts a, const Texts& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Also after saving in each format.
void check_result(const Graph& imported, const Tensors& inputs, const Tensor& expected) {
  for (const Graph& each : {imported, reloaded(imported, "m.safetensors"), reloaded(imported, "m.onnx")})
    check_every_way(differentiable(each), inputs, {expected}, 1e-6);
  CHECK_CLOSE(compile(imported).run(inputs)[0], expected, 1e-6);
}

}  // namespace

TEST_CASE("ONNX's packed types are read as their bytes") {
  const Tensor one = ones({});
  Snippet m({one});
  const auto decoded = [&](std::int64_t code, const Ints& sizes, const std::string& bytes) {
    return m.load({m.op("DequantizeLinear", {m.packed_weight(code, sizes, bytes), "x0"})});
  };
  check_result(decoded(int4_code, {2, 2}, "\x78\x1f"), {one}, values({-8, 7, -1, 1}, {2, 2}));
  check_result(decoded(uint4_code, {3, 1}, "\x78\x0f"), {one}, values({8, 7, 15}, {3, 1}));
  check_result(decoded(float4_code, {4}, "\x71\xd2"), {one}, values({0.5, 6, 1, -3}));
  check_result(decoded(float8e4m3fn_code, {4}, "\x01\x7e\xb8\x7f"), {one},
               values({0x1p-9, 448, -1, not_a_number}));
  check_result(decoded(float8e5m2_code, {3}, "\x7b\xfc\x3d"), {one}, values({57344, -inf, 1.25}));
}

TEST_CASE("QuantizeLinear takes its range from the type of its zero point") {
  const Tensor x = values({-500, -1.06, 1.19, 5.2, 500});
  Snippet m({x});
  const auto round_trip = [&](std::int64_t code, const Texts& attributes = {}) {
    const std::string zero = m.op("Identity", {m.packed_weight(code, {}, std::string(1, '\0'))});
    return m.load({m.op("DequantizeLinear", {m.op("QuantizeLinear", {"x0", m.constant(1), zero}, attributes),
                                             m.constant(1), zero})});
  };
  check_result(round_trip(int4_code), {x}, values({-8, -1, 1, 5, 7}));
  check_result(round_trip(uint4_code), {x}, values({0, 0, 1, 5, 15}));
  check_result(round_trip(float4_code), {x}, values({-6, -1, 1, 6, 6}));
  check_result(round_trip(float4_code), {full({5}, not_a_number)}, zeros({5}));  // it has no NaN
  check_result(round_trip(float8e4m3fn_code), {x}, values({-448, -1, 1.25, 5, 448}));
  check_result(round_trip(float8e4m3fn_code, {int_attribute("saturate", 0)}), {x},
               values({not_a_number, -1, 1.25, 5, not_a_number}));
}

TEST_CASE("the QLinear operators of ONNX Runtime") {
  const Tensor x = bytes_with({10, 14, 4, 30}, {1, 1, 2, 2});  // 0, 2, -3 and 10
  Snippet m({x});
  const Texts input = with_steps(m, "x0", 0.5, 10);
  const Texts result{m.constant(0.25), m.constant(bytes_with({100}, {}))};
  const auto check = [&](const std::string& op, const Texts& inputs, const Texts& attributes,
                         const std::vector<double>& expected, const Shape& shape = {1, 1, 2, 2}) {
    CAPTURE(op);
    check_result(m.load({m.contrib_op(op, inputs, attributes)}), {x}, bytes_with(expected, shape));
  };
  check("QLinearAdd", input + input + result, {}, {100, 116, 76, 180});
  check("QLinearMul", input + input + result, {}, {100, 116, 136, 255});
  check("QLinearSigmoid", input + result, {}, {102, 104, 100, 104});
  check("QLinearLeakyRelu", input + result, {float_attribute("alpha", 0.5)}, {100, 108, 94, 140});
  check("QLinearGlobalAveragePool", input + result, {}, {109}, {1, 1, 1, 1});
  check("QLinearGlobalAveragePool", input + result, {int_attribute("channels_last", 1)}, {94, 124},
        {1, 1, 1, 2});
  check("QLinearAveragePool", input + result, {ints_attribute("kernel_shape", {1, 2})}, {104, 114},
        {1, 1, 2, 1});
  check("QLinearReduceMean", input + result, {ints_attribute("axes", {2}), int_attribute("keepdims", 0)},
        {94, 124}, {1, 1, 2});
  check("QLinearSoftmax", input + result, {int_attribute("opset", 13)}, {100, 104, 100, 104});
  check("QLinearSoftmax", input + result, {int_attribute("opset", 11), int_attribute("axis", 1)},
        {100, 100, 100, 104});
  check("QLinearConcat", result + input + with_steps(m, "x0", 1, 0), {int_attribute("axis", 3)},
        {100, 108, 140, 156, 88, 140, 116, 220}, {1, 1, 2, 4});
  check("QLinearWhere",
        Texts{m.constant(Tensor::from({true, false}))} + input + with_steps(m, "x0", 1, 0) + result, {},
        {100, 156, 88, 220});
}

TEST_CASE("the quantised products of ONNX Runtime") {
  const Tensor levels = bytes_with({12, 4}, {1, 2});  // 1 and -3
  const Tensor x = values({255, 51}, {1, 2});
  Snippet m({levels, x});
  const Texts a = with_steps(m, "x0", 0.5, 10);
  const Texts b{m.constant(values({1, 2, 3, 4}, {2, 2}, DType::int8)), m.constant(values({1, 10})),
                m.constant(values({0, 1}, DType::int8))};
  const std::string bias = m.constant(values({0.5, -0.5}));
  const auto check = [&](const std::string& op, const Texts& inputs, const Texts& attributes,
                         const std::vector<double>& expected) {
    CAPTURE(op);
    check_result(m.load({m.contrib_op(op, inputs, attributes)}), {levels, x}, values(expected, {1, 2}));
  };
  check("MatMulIntegerToFloat", {a[0], b[0], a[1], b[1], a[2], b[2], bias}, {}, {-7.5, -80.5});
  check("DynamicQuantizeMatMul", Texts{"x1"} + b + Texts{bias}, {}, {408.5, 4079.5});
  check("QGemm", a + b + Texts{m.constant(values({4, 2}, DType::int32))}, {float_attribute("alpha", 2)},
        {-12, -140});
  check("QGemm", a + b, {int_attribute("transB", 1)}, {-5, -70});
}

TEST_CASE("MatMulNBits keeps its weight packed") {
  // A depth of 20 takes two blocks of 16. The first column's levels are 1, 2, 1, 2 and so on.
  const Tensor x = reshape(cast(arange(20), DType::float32), {1, 20});
  Snippet m({x});
  const std::string weight =
      m.weight("w", cast(reshape(values({0x21, 0xf0}), {2, 1, 1}) * ones({2, 2, 8}), DType::uint8));
  const std::string scales = m.weight("s", values({1, 2, 0.5, -1}));
  const auto product = [&](const Texts& more, std::int64_t block_size = 16) {
    Snippet own = m;
    return own.load({own.contrib_op(
        "MatMulNBits", Texts{"x0", weight, scales} + more,
        {int_attribute("K", 20), int_attribute("N", 2), int_attribute("block_size", block_size)})});
  };
  // The even and the odd positions sum to 56 and 64 in the first block, and to 34 and 36 in the second.
  const Tensor centred = values(
      {-7 * 56 - 6 * 64 + 2 * (-7 * 34 - 6 * 36), 0.5 * (-8 * 56 + 7 * 64) - (-8 * 34 + 7 * 36)}, {1, 2});
  check_result(product({}), {x}, centred);
  check_result(product({m.constant(full({4}, 8)), "", m.constant(values({1, 2}))}), {x},
               centred + values({1, 2}));
  const Graph shifted = product({m.constant(bytes_with({0x10, 0x0f}, {2}))});
  check_result(shifted, {x}, values({56 + 2 * 64 + 2 * 36, 0.5 * -15 * 56 - 15 * 36}, {1, 2}));
  for (const Graph& each : {shifted, reloaded(shifted, "m.onnx"), reloaded(shifted, "m.safetensors")}) {
    CHECK(simd_steps(compile(each), {x}, "quantized_matmul") == 1);
    CHECK(each.weights().at("w").count() == 32);
    CHECK_FALSE(each.is_trainable("s"));
  }
  CHECK_FAILS(ValueError, "the block size of 'w' must be a power of two", product({}, 24));
  CHECK_FAILS(ValueError, "'s' must have 2 rows of 1", product({}, 32));
}

TEST_CASE("GatherBlockQuantized gives zeros for an index out of range") {
  const Tensor ids = values({1, 2, -2}, DType::int64);
  Snippet m({ids});
  const std::string table = m.constant(cast(values({0x21, 0xf0}, {2, 1}) * ones({2, 8}), DType::uint8));
  const Graph graph =
      m.load({m.contrib_op("GatherBlockQuantized", {table, "x0", m.constant(values({2, 0.5}, {2, 1}))},
                           {int_attribute("block_size", 16)})});
  check_result(graph, {ids},
               reshape(broadcast_to(values({-4, 3.5, 0, 0, -14, -12}, {3, 1, 2}), {3, 8, 2}), {3, 16}));
}

TEST_CASE("QAttention and DynamicQuantizeLSTM are the float layers on dequantised weights") {
  Generator random(31);
  const Tensor x = random.uniform({2, 3, 4}, 0, 256, DType::uint8);
  const Tensor weight = random.uniform({4, 12}, -128, 128, DType::int8);
  const Tensor bias = random.normal({12});
  const Tensor wide = random.normal({3, 2, 4});
  Snippet m({x, wide});
  const std::string attended =
      m.contrib_op("QAttention",
                   {"x0", m.constant(weight), m.constant(bias), m.constant(0.01), m.constant(0.005),
                    m.constant(values({3, 2}, DType::int32))},
                   {int_attribute("num_heads", 2), int_attribute("unidirectional", 1)});
  const Tensor parts =
      transpose(reshape(matmul(x * 0.01, weight * 0.005) + bias, {2, 3, 3, 2, 2}), {2, 0, 3, 1, 4});
  const Tensor heads = attention(select(parts, 0, 0), select(parts, 0, 1), select(parts, 0, 2),
                                 {.mask = arange(3) < values({3, 2}, {2, 1, 1, 1}), .causal = true});
  CHECK_CLOSE(compile(m.load({attended})).run({x, wide})[0], reshape(swap_axes(heads, 1, 2), {2, 3, 4}),
              1e-5);

  const Tensor input = random.uniform({1, 4, 8}, -128, 128, DType::int8);
  const Tensor hidden = random.uniform({1, 2, 8}, -128, 128, DType::int8);
  const Texts steps{m.constant(values({0.01})), m.constant(values({3}, DType::int8))};
  const auto plain = [&](const Tensor& levels) {
    return m.constant(swap_axes((cast(levels, DType::float32) - 3) * 0.01, 1, 2).contiguous());
  };
  const Tensors both =
      compile(m.load({m.contrib_op("DynamicQuantizeLSTM",
                                   Texts{"x1", m.constant(input), m.constant(hidden), "", "", "", "", ""} +
                                       steps + steps),
                      m.op("LSTM", {"x1", plain(input), plain(hidden)})}))
          .run({x, wide});
  CHECK_CLOSE(both[0], both[1], 1e-5);
}

TEST_CASE("a bad scale, zero point or block size is named") {
  const auto load_with = [](const std::string& op, const Tensor& scale, const Tensor& zero_point,
                            const Texts& attributes = {}) {
    Snippet m({zeros({2, 6}, op == "QuantizeLinear" ? DType::float32 : DType::uint8)});
    return m.load({m.op(op, {"x0", m.weight("step", scale), m.weight("origin", zero_point)}, attributes)});
  };
  const Tensor zero = zeros({}, DType::uint8);
  CHECK_FAILS(ValueError, "the scale 'step' must be finite and not 0",
              load_with("QuantizeLinear", number(0), zero));
  CHECK_FAILS(ValueError, "the scale 'step' must be finite",
              load_with("DequantizeLinear", number(not_a_number), zero));
  CHECK_FAILS(ValueError, "'step' and the zero point 'origin': the scale must be",
              load_with("DequantizeLinear", ones({5}), zero));
  CHECK_FAILS(ValueError, "'origin': the zero point must be",
              load_with("QuantizeLinear", ones({6}), zeros({4}, DType::uint8)));
  CHECK_FAILS(TypeError, "'x0'", load_with("DequantizeLinear", number(1), zeros({}, DType::int8)));
  CHECK_FAILS(ValueError, "for blocks of 4",
              load_with("DequantizeLinear", ones({2, 3}), zero, {int_attribute("block_size", 4)}));
  CHECK_FAILS(ValueError, "'origin': the block size",
              load_with("DequantizeLinear", ones({2, 3}), zero, {int_attribute("block_size", -2)}));
}
