// The engine's versions of the networks in training_workloads.py.
#pragma once

#include "../../examples/resnet18.hpp"

namespace workloads {

using namespace engine;

using resnet::padded_conv;

struct SwitchNet : nn::CellOf<SwitchNet> {
  nn::Conv2d& conv = child("conv", nn::Conv2d(3, 12, 2, {.pad_mode = PadMode::valid}));
  nn::CellList& activations = child<nn::CellList>("activations", nn::ReLU(), nn::ReLU6());
  nn::Dense& dense = child<nn::Dense>("dense", 12, 12);

  Tensor construct(const Tensor& x, const Tensor& which) {
    return dense(flatten(call(activations[which], conv(x)), 1));
  }
};

/// Sends each row to the best 2 of 8 experts or, for comparison, computes all of them.
struct ExpertLayer : nn::CellOf<ExpertLayer> {
  static constexpr int width = 256;
  static constexpr int count = 8;

  explicit ExpertLayer(bool routes_rows) : routes(routes_rows) {
    while (experts.size() < count)
      experts.append(
          nn::SequentialCell(nn::Dense(width, 4 * width), nn::GELU(false), nn::Dense(4 * width, width)));
  }

  Tensor construct(const Tensor& x) {
    const Top best = top_k(softmax(router(x)), 2);
    if (routes) return switch_layer(best.indices, best.values, experts)(x);
    const Tensor gates = sum(one_hot(best.indices, count) * unsqueeze(best.values, {2}), {1});
    Tensor y = zeros_like(x);
    for (int i = 0; i < count; ++i) y += gates[{Slice(), i, new_axis}] * experts[i](x).tensor();
    return y;
  }

  nn::Dense& router = child<nn::Dense>("router", width, count);
  nn::CellList& experts = child<nn::CellList>("experts");
  bool routes;
};

/// A name that ends in ".onnx" is that file.
inline Held<nn::Cell> make_network(const std::string& name) {
  using namespace nn;
  if (name == "switch_net") return SwitchNet();
  if (name.ends_with(".onnx")) return GraphCell(load(name));
  if (name.ends_with("experts"))
    return SequentialCell(Dense(256, 256), ExpertLayer(name == "experts"), Dense(256, 10));
  if (name == "resnet18") {
    Held<Cell> net = resnet::ResNet18();
    net->replace_child("fc", Dense(512, 10));
    return net;
  }
  if (name == "mlp") return SequentialCell(Dense(784, 512), ReLU(), Dense(512, 512), ReLU(), Dense(512, 10));
  if (name == "cnn") {
    return SequentialCell(padded_conv(1, 32, 3), BatchNorm(32), ReLU(), MaxPool2d(2, 2),
                          padded_conv(32, 64, 3), BatchNorm(64), ReLU(), MaxPool2d(2, 2), Flatten(),
                          Dense(64 * 7 * 7, 128), ReLU(), Dense(128, 10));
  }
  if (name != "encoder") throw ValueError("there is no workload named " + name);
  const auto layer = [] {
    return TransformerEncoderLayer(
        256, 4,
        {.dim_feedforward = 1024, .dropout = 0, .activation = gelu, .batch_first = true, .norm_first = true});
  };
  return SequentialCell(Embedding(1000, 256), layer(), layer(), layer(), layer(),
                        Lambda([](const Tensor& x) { return mean(x, {1}); }), Dense(256, 10));
}

inline train::TrainOneStepCell make_step(const std::string& name, const Held<nn::Cell>& network) {
  const Parameters weights = network->trainable_params();
  const bool uses_adam = name == "mlp" || name == "encoder" || name.ends_with(".onnx");
  return train::TrainOneStepCell(
      train::WithLossCell(network, nn::SoftmaxCrossEntropyWithLogits({true, nn::Reduction::mean})),
      uses_adam ? Held<optim::Optimizer>(optim::AdamW(weights, 1e-3)) : optim::Momentum(weights, 1e-3, 0.9),
      1, {.clip_norm = name == "encoder" ? std::optional(1.0) : std::nullopt});
}

inline CompiledGraph compile_step(train::TrainOneStepCell& step, const Tensors& batch) {
  return batch.size() == 2 ? step.compile(batch[0], batch[1]) : step.compile(batch[0], batch[1], batch[2]);
}

}  // namespace workloads
