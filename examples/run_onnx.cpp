// Runs an ONNX model once. It names no other format and takes no gradient, so it links neither.
#include <engine/engine.hpp>
#include <iostream>

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: run_onnx MODEL.onnx INPUT.npy...\n";
    return 2;
  }
  try {
    const engine::CompiledGraph model = compile(engine::load_onnx(argv[1]));
    engine::Tensors inputs;
    for (int i = 2; i < argc; ++i) inputs.push_back(engine::load_tensor(argv[i]));
    for (const engine::Tensor& output : model.run(inputs)) std::cout << to_string(output) << '\n';
  } catch (const engine::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
