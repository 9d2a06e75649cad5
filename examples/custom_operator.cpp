// An operator with its gradient. It then runs eagerly and compiled, in every float type, and differentiates
// to any order.
#include <cmath>
#include <engine/engine.hpp>
#include <engine/ops/define.hpp>
#include <engine/ops/registry.hpp>
#include <iostream>

using namespace engine;

namespace {

Tensor softsign(const Tensor& x) {
  static const Op& op = register_op(elementwise_op<1, Accepts::floats>(
      "example.softsign", "x / (1 + |x|)", [](auto value) { return value / (1 + std::abs(value)); },
      per_input({[](const GradientCall& call) { return call.dy() / square(1 + abs(call.x())); }})));
  return apply_one(op, {x});
}

}  // namespace

int main() {
  const Tensor x = Tensor::scalar(3.0);
  std::cout << "value " << softsign(x).item<double>() << '\n';
  std::cout << "slope " << compile(grad(softsign))(x).tensor().item<double>() << '\n';
  std::cout << "curvature " << grad(grad(softsign))(x).tensor().item<double>() << '\n';
}
