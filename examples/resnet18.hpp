// ResNet-18, with the structure and the names of torchvision and timm.
#pragma once

#include <engine/engine.hpp>

namespace resnet {

using namespace engine;

inline nn::Conv2d padded_conv(int in, int out, int kernel, int stride = 1) {
  return {in, out, kernel, {.stride = {stride}, .pad_mode = PadMode::pad, .padding = {kernel / 2}}};
}

/// A block that doubles the channels also halves the image.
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

inline nn::SequentialCell stage(int in, int out) {
  return nn::SequentialCell(BasicBlock(in, out), BasicBlock(out, out));
}

struct ResNet18 : nn::CellOf<ResNet18> {
  nn::Conv2d& conv1 = child("conv1", padded_conv(3, 64, 7, 2));
  nn::BatchNorm& bn1 = child<nn::BatchNorm>("bn1", 64);
  nn::SequentialCell& layer1 = child("layer1", stage(64, 64));
  nn::SequentialCell& layer2 = child("layer2", stage(64, 128));
  nn::SequentialCell& layer3 = child("layer3", stage(128, 256));
  nn::SequentialCell& layer4 = child("layer4", stage(256, 512));
  nn::Dense& fc = child<nn::Dense>("fc", 512, 1000);

  Tensor construct(const Tensor& image) {
    const Tensor x = max_pool(relu(bn1(conv1(image))), {3}, {.strides = {2}, .pads = {1}});
    return fc(mean(layer4(layer3(layer2(layer1(x)))), {2, 3}));
  }
};

}  // namespace resnet
