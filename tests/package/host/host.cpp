#include <cstdio>
#include <engine/engine.hpp>
#include <engine/graph/backend.hpp>

using namespace engine;

int main() {
  for (const Backend& backend : linked_backends()) std::printf("%s ", backend.name.c_str());

  nn::Dense line(1, 1, {.has_bias = false});
  const Tensor x = Tensor::from({1.F, 2.F}, {2, 1});
  train::Model(line, nn::MSELoss(), optim::SGD(line.trainable_params(), 0.1))
      .train(50, train::Dataset({x, x * 2}).batch(2));
  line.set_inputs({{DType::float32, {-1, 1}}});
  export_cell(line, {x}, "line.safetensors");
  save_tensor(full({1, 1}, 3), "three.npy");

  try {
    load("missing.onnx");
  } catch (const FileError&) {  // its type crosses the library's boundary
    std::printf("%.2f\n", line(ones({1, 1})).item<double>());
  }
}
