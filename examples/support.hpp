#pragma once

#include <engine/engine.hpp>
#include <iostream>

/// Runs an example with its arguments, which must be as many as `usage` has words.
inline int run_example(int argc, char** argv, std::string_view usage,
                       void (*example)(const std::vector<std::filesystem::path>&)) {
  if (argc - 1 != std::ranges::count(usage, ' ') + 1) {
    std::cerr << "usage: " << argv[0] << ' ' << usage << '\n';
    return 2;
  }
  try {
    example({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

/// Fashion-MNIST's "train" or "t10k" part, with images as float32[1, 28, 28] in [0, 1].
inline engine::train::Dataset fashion_mnist(const std::filesystem::path& folder, const std::string& part) {
  using namespace engine;
  return train::Dataset::from_idx(folder / (part + "-images-idx3-ubyte.gz"),
                                  folder / (part + "-labels-idx1-ubyte.gz"))
      .map([](const Tensors& batch) {
        return Tensors{unsqueeze(batch[0], {1}) / 255, batch[1]};
      });
}

inline void require_accuracy(double accuracy, double least) {
  if (accuracy < least) throw std::runtime_error("the accuracy is below " + std::to_string(least));
}
