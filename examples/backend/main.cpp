// Nothing here names the backend: the link line does.
#include <engine/engine.hpp>
#include <iostream>

using namespace engine;

int main() {
  const Tensor bytes = Tensor::from<std::uint8_t>({200, 7, 31, 7});
  const CompiledGraph model =
      compile(trace([](Tensor keys) { return argsort(keys); }, {{"keys", bytes.type()}}));
  for (const PlanStep& step : model.plan({bytes}).steps) std::cout << step.backend << ": " << step.op << '\n';
  std::cout << model.run({bytes})[0] << '\n';
}
