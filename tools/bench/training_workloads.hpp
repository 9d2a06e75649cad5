// The engine's versions of the networks in training_workloads.py.
#pragma once

#include <fmt/format.h>

#include <engine/engine.hpp>

namespace workloads {

using namespace engine;

inline nn::Conv2d padded_conv(int in, int out, int kernel, int stride = 1) {
  return {in, out, kernel, {.stride = {stride}, .pad_mode = PadMode::pad, .padding = {kernel / 2}}};
}

struct SwitchNet : nn::CellOf<SwitchNet> {
  nn::Conv2d& conv = child("conv", nn::Conv2d(3, 12, 2, {.pad_mode = PadMode::valid}));
  nn::CellList& activations = child<nn::CellList>("activations", nn::ReLU(), nn::ReLU6());
  nn::Dense& dense = child<nn::Dense>("dense", 12, 12);

  Tensor construct(const Tensor& x, const Tensor& which) {
    return dense(flatten(call(activations[which], conv(x)), 1));
  }
};

struct BasicBlock : nn::CellOf<BasicBlock> {
  BasicBlock(int in, int out)
      : conv1(child("conv1", padded_conv(in, out, 3, out / in))),
        bn1(child<nn::BatchNorm>("bn1", out)),
        conv2(child("conv2", padded_conv(out, out, 3))),
        bn2(child<nn::BatchNorm>("bn2", out)),
        downsample(child("downsample",
                         in == out ? nn::SequentialCell()
                                   : nn::SequentialCell(padded_conv(in, out, 1, 2), nn::BatchNorm(out)))) {}

  Tensor construct(const Tensor& x) {
    const Tensor branch = bn2(conv2(relu(bn1(conv1(x)))));
    return relu(branch + downsample(x));
  }

  nn::Conv2d& conv1;
  nn::BatchNorm& bn1;
  nn::Conv2d& conv2;
  nn::BatchNorm& bn2;
  nn::SequentialCell& downsample;
};

struct ResNet18 : nn::CellOf<ResNet18> {
  ResNet18() {
    for (int stage = 0, in = 64; stage < 4; in = 64 << stage++) {
      stages.push_back(&child<nn::SequentialCell>(fmt::format("layer{}", stage + 1),
                                                  BasicBlock(in, 64 << stage),
                                                  BasicBlock(64 << stage, 64 << stage)));
    }
  }

  Tensor construct(const Tensor& image) {
    Tensor x = max_pool(relu(bn1(conv1(image))), {3}, {.strides = {2}, .pads = {1}});
    for (nn::SequentialCell* stage : stages) x = (*stage)(x);
    return fc(mean(x, {2, 3}));
  }

  nn::Conv2d& conv1 = child("conv1", padded_conv(3, 64, 7, 2));
  nn::BatchNorm& bn1 = child<nn::BatchNorm>("bn1", 64);
  nn::Dense& fc = child<nn::Dense>("fc", 512, 10);
  std::vector<nn::SequentialCell*> stages;
};

inline Held<nn::Cell> make_network(const std::string& name) {
  using namespace nn;
  if (name == "switch_net") return SwitchNet();
  if (name == "resnet18") return ResNet18();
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
  const bool uses_adam = name == "mlp" || name == "encoder";
  return train::TrainOneStepCell(
      train::WithLossCell(network, nn::SoftmaxCrossEntropyWithLogits({true, nn::Reduction::mean})),
      uses_adam ? Held<optim::Optimizer>(optim::AdamW(weights, 1e-3)) : optim::Momentum(weights, 1e-3, 0.9),
      1, {.clip_norm = name == "encoder" ? std::optional(1.0) : std::nullopt});
}

inline CompiledGraph compile_step(train::TrainOneStepCell& step, const Tensors& batch) {
  return batch.size() == 2 ? step.compile(batch[0], batch[1]) : step.compile(batch[0], batch[1], batch[2]);
}

}  // namespace workloads
