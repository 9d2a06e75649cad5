#include <cmath>

#include "support/testing.hpp"

namespace {

using T = const Tensor&;

void check_compiled(const Function& function, const Tensors& inputs, const Tensor& expected) {
  const Graph graph = trace(function, ports_for(inputs));
  verify_each_pass(graph);
  for (const std::string& backend : backend_names()) {
    CAPTURE(backend);
    for (const bool optimize : {false, true})
      CHECK_CLOSE(compile(graph, {.backend = backend, .optimize = optimize}).run(inputs)[0], expected, 1e-3);
  }
}

Tensor halves(const std::vector<double>& elements, const Shape& shape) {
  return values(elements, shape, DType::float16);
}

Tensor spelled_rms_norm(T x) { return x / sqrt(mean(pow(x, 2), {-1}, true) + 0x1p-14); }
Tensor spelled_layer_norm(T x) { return spelled_rms_norm(x - mean(x, {-1}, true)); }

}  // namespace

TEST_CASE("layers that are spelled out in half floats keep float32 inside") {
  const double third = 1 / std::sqrt(3.0);
  check_compiled(spelled_layer_norm, {halves({400, 0, 0, 0}, {1, 4})},
                 halves({3 * third, -third, -third, -third}, {1, 4}));
  const double root = std::sqrt((300 * 300 + 40 * 40) / 2.0);
  check_compiled(spelled_rms_norm, {halves({300, 40}, {2})}, halves({300 / root, 40 / root}, {2}));
  check_compiled([](T x) { return matmul(softmax(matmul(x, transpose(x)) * 0.75), x); },
                 {halves({200, 200, 1, 2}, {2, 2})}, full({2, 2}, 200, DType::float16));
  check_compiled(
      [](T x, T mask) {
        return softmax(reshape(x + mask, {1, 2}));
      },
      {halves({-20, -20}, {2}), halves({-65504, -65504}, {2})}, halves({0.5, 0.5}, {1, 2}));
  // The mean, 257, is no bfloat16.
  check_compiled(spelled_layer_norm, {values({256, 258}, DType::bfloat16)}, values({-1, 1}, DType::bfloat16));
}

TEST_CASE("inner values keep float32 in branches and in gradients") {
  const Tensor x = halves({300, 400}, {2});
  check_compiled([](T v) { return call(switch_(any(v > 0), spelled_rms_norm, spelled_layer_norm), v); }, {x},
                 halves({0.6 * std::sqrt(2.0), 0.8 * std::sqrt(2.0)}, {2}));
  check_compiled([](T v) { return grad([](T u) { return sqrt(sum(u * u)); })(v); }, {x},
                 halves({0.6, 0.8}, {2}));
}

TEST_CASE("a cast to half floats still rounds, and so does mixed precision") {
  check_compiled([](T x) { return cast(cast(x, DType::float16) * 1, DType::float32) * 2; }, {values({2049})},
                 values({4096}));
  const auto squares = [](T x) {
    const PrecisionScope scope(Amp::O2);
    return x * x / x;
  };
  check_compiled(squares, {values({300})}, halves({inf}, {1}));
}
