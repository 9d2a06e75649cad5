// Builds a network that picks one of two experts at run time, and saves it with inputs and results for both.
// Usage: routed_network FOLDER
#include <engine/engine.hpp>
#include <iostream>

using namespace engine;

namespace {

Graph build_network(Generator& random) {
  GraphBuilder builder;
  const auto dense = [&](const std::string& name, int in, int out) {
    const Tensor weight = builder.name(name + ".weight", random.normal({out, in}, 0, 0.5));
    const Tensor bias = builder.name(name + ".bias", random.normal({out}));
    return [=](const Tensor& x) { return linear(x, weight, bias); };
  };
  const auto stem = dense("stem", 8, 16);
  const auto narrow = dense("narrow", 16, 3);
  const auto wide_in = dense("wide_in", 16, 64);
  const auto wide_out = dense("wide_out", 64, 3);
  const Function wide([=](const Tensor& h) { return wide_out(gelu(wide_in(h))); }, "wide");

  const Tensor x = builder.input("x", DType::float32, {"batch", 8});
  const Tensor which = builder.input("which", DType::int32, {});
  const Tensor hidden = builder.name("hidden", relu(stem(x)));
  builder.output("scores", call(switch_layer(which, {Function(narrow, "narrow"), wide}), hidden));
  return builder.finish();
}

void demonstrate(const std::filesystem::path& folder) {
  Generator random(7);
  const Graph network = build_network(random);
  save(network, folder / "routed.safetensors");

  const CompiledGraph model = compile(network);
  const Tensor x = random.normal({2, 8});
  save_tensor(x, folder / "x.npy");
  for (const int expert : {0, 1}) {
    const Tensor which = Tensor::scalar(expert);
    const Tensor scores = model.run({x, which})[0];
    std::cout << "expert " << expert << ": " << scores << '\n';
    save_tensor(which, folder / ("which" + std::to_string(expert) + ".npy"));
    save_tensor(scores, folder / ("expected" + std::to_string(expert) + ".npy"));
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    demonstrate(argc > 1 ? argv[1] : ".");
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
