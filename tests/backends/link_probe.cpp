// Compiled once and linked against several sets of backends. It names none, and prints which ran what.
#include <engine/engine.hpp>
#include <engine/graph/backend.hpp>
#include <iostream>

using namespace engine;

// A static initialiser must see the backends too.
const std::size_t backend_count = linked_backends().size();

int main() {
  std::cout << backend_count;
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor x = full({1, 4, 1}, 2, dtype);
    const CompiledGraph model = compile(trace([](const Tensor& a) { return conv(a, a); }, {{"a", x.type()}}));
    std::cout << ' ' << model.plan({x}).steps.at(0).backend << '=' << mean(model.run({x})[0]).item<double>();
  }
}
