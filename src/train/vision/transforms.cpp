#include <cmath>

#include "core/fail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/train/vision.hpp"
#include "ops/shaping.hpp"

namespace engine::vision {

using namespace detail;

namespace {

struct Sides {
  explicit Sides(const Tensor& image) {
    if (image.rank() != 3 || image.count() == 0)
      fail("an image must be [channels, height, width], got {}", image.type());
    height = image.dim(1).value();
    width = image.dim(2).value();
  }

  std::int64_t height;
  std::int64_t width;
};

void require_size(std::int64_t size) {
  if (size < 1) fail("an image's size must be positive, got {}", size);
}

Tensor scaled(const Tensor& image, std::int64_t height, std::int64_t width, Interpolation mode) {
  if (Dim(height) * width != min(Dim(height) * width, max_pixels))
    fail("{} would be scaled to {} by {}, which is over {} pixels", image.type(), height, width, max_pixels);
  const bool blends = mode == Interpolation::linear || mode == Interpolation::cubic;
  return interpolate(image, {.size = {height, width}, .mode = mode, .antialias = blends});
}

/// What lies outside the image is zeros.
Tensor cropped(const Tensor& image, std::int64_t top, std::int64_t left, std::int64_t height,
               std::int64_t width) {
  const Sides sides(image);
  return pad_or_crop(image, {0, -top, -left}, {0, top + height - sides.height, left + width - sides.width});
}

double draw(Generator& random, double low, double high) {
  return low + (high - low) * random.uniform({}, 0, 1, DType::float64).item<double>();
}

/// From 0 to `most`, which may be negative.
std::int64_t draw_offset(Generator& random, std::int64_t most) {
  return std::min<std::int64_t>(most, 0) +
         static_cast<std::int64_t>(draw(random, 0, static_cast<double>(std::abs(most) + 1)));
}

std::int64_t nearest(double x) { return std::llrint(x); }

}  // namespace

Transform resize(std::int64_t size, Interpolation mode) {
  require_size(size);
  return [=](const Tensor& image, Generator&) {
    const auto [height, width] = Sides(image);
    const std::int64_t shorter = std::min(height, width);
    return scaled(image, (Dim(height) * size / shorter).value(), (Dim(width) * size / shorter).value(), mode);
  };
}

Transform resize(std::int64_t height, std::int64_t width, Interpolation mode) {
  require_size(std::min(height, width));
  return [=](const Tensor& image, Generator&) { return scaled(image, height, width, mode); };
}

Transform center_crop(std::int64_t size) {
  require_size(size);
  return [=](const Tensor& image, Generator&) {
    // The roundings are torchvision's.
    const auto start = [&](std::int64_t side) {
      return side < size ? (side - size) / 2 : nearest(static_cast<double>(side - size) / 2);
    };
    const auto [height, width] = Sides(image);
    return cropped(image, start(height), start(width), size, size);
  };
}

Transform random_crop(std::int64_t size, std::int64_t padding) {
  require_size(size);
  if (padding < 0) fail("random_crop: the padding cannot be negative, got {}", padding);
  return [=](const Tensor& image, Generator& random) {
    const auto [height, width] = Sides(image);
    const std::int64_t top = draw_offset(random, height + 2 * padding - size) - padding;
    return cropped(image, top, draw_offset(random, width + 2 * padding - size) - padding, size, size);
  };
}

Transform random_resized_crop(std::int64_t size, const ResizedCropOptions& options) {
  require_size(size);
  if (!(options.min_area > 0 && options.min_area <= 1 && options.max_ratio >= 1))
    fail("random_resized_crop: min_area must be in (0, 1] and max_ratio at least 1, got {} and {}",
         options.min_area, options.max_ratio);
  return [=](const Tensor& image, Generator& random) {
    const Sides sides(image);
    const auto height = static_cast<double>(sides.height);
    const auto width = static_cast<double>(sides.width);
    // If no draw fits, the largest part whose shape is allowed.
    std::int64_t rows = nearest(std::min(height, width * options.max_ratio));
    std::int64_t columns = nearest(std::min(width, height * options.max_ratio));
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double side = std::sqrt(height * width * draw(random, options.min_area, 1));
      const double stretch = std::pow(options.max_ratio, draw(random, -0.5, 0.5));
      if (side / stretch > height || side * stretch > width) continue;
      rows = std::max<std::int64_t>(nearest(side / stretch), 1);
      columns = std::max<std::int64_t>(nearest(side * stretch), 1);
      break;
    }
    const std::int64_t top = draw_offset(random, sides.height - rows);
    return scaled(cropped(image, top, draw_offset(random, sides.width - columns), rows, columns), size, size,
                  options.mode);
  };
}

Transform random_flip(double p) {
  if (!(p >= 0 && p <= 1)) fail("random_flip: p must be in [0, 1], got {}", p);
  return [p](const Tensor& image, Generator& random) {
    return draw(random, 0, 1) < p ? flip(image, -1) : image;
  };
}

Transform normalize(std::vector<float> mean, std::vector<float> deviation) {
  if (mean.empty() || deviation.empty() ||
      !std::ranges::all_of(deviation, [](float each) { return each > 0; }))
    fail("normalize needs means, and deviations that are positive");
  const auto by_channel = [](const std::vector<float>& values) {
    return Tensor::from(values, {values.size(), 1, 1});
  };
  return [centre = by_channel(mean), spread = by_channel(deviation)](const Tensor& image, Generator&) {
    if (broadcast_shapes(image.shape(), broadcast_shapes(centre.shape(), spread.shape())) != image.shape())
      fail("normalize: {} does not have {} channels", image.type(), max(centre.dim(0), spread.dim(0)));
    const float unit = image.dtype() == DType::uint8 ? 255 : 1;
    return (cast(image, DType::float32) - centre * unit) / (spread * unit);
  };
}

}  // namespace engine::vision
