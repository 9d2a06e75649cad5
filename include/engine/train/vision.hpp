/// @file
/// Reading images, and preparing them for a network. An image is [channels, height, width].
#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "engine/core/generator.hpp"
#include "engine/ops/interpolation.hpp"

namespace engine::vision {

/// The most pixels that an image file may have.
inline constexpr std::int64_t max_pixels = std::int64_t{1} << 27;

/// A JPEG or PNG file as uint8 [3, height, width] in RGB order, turned upright as a JPEG's Exif data say.
/// Grey and CMYK are converted, and alpha is dropped. A damaged file is a FileError that names it. A library
/// that was built without its `images` option throws UnsupportedError.
Tensor load_image(const std::filesystem::path& path);

/// Changes one image. Any chance comes from the generator.
using Transform = std::function<Tensor(const Tensor& image, Generator& random)>;

/// Scales the shorter side to `size`, and the other alike. Like all resizing here it is antialiased.
Transform resize(std::int64_t size, Interpolation mode = Interpolation::linear);
/// Scales to this height and width.
Transform resize(std::int64_t height, std::int64_t width, Interpolation mode = Interpolation::linear);
/// Cuts a square out of the middle. A smaller image is padded with zeros.
Transform center_crop(std::int64_t size);
/// Pads each side with zeros, and cuts a square out at a random place.
Transform random_crop(std::int64_t size, std::int64_t padding = 0);

/// The options of `random_resized_crop`.
struct ResizedCropOptions {
  double min_area = 0.08;      ///< The least share of the image that is kept.
  double max_ratio = 4.0 / 3;  ///< The most that one side of the part may be longer than the other.
  Interpolation mode = Interpolation::linear;
};
/// Cuts out a part of random size, shape and place, and scales it to a square.
Transform random_resized_crop(std::int64_t size, const ResizedCropOptions& options = {});
/// Exchanges left and right with probability p.
Transform random_flip(double p = 0.5);
/// Gives float32 `(x - mean) / deviation`, with a number for each channel or one for all. uint8 is first
/// divided by 255. The defaults are ImageNet's.
Transform normalize(std::vector<float> mean = {0.485F, 0.456F, 0.406F},
                    std::vector<float> deviation = {0.229F, 0.224F, 0.225F});

}  // namespace engine::vision
