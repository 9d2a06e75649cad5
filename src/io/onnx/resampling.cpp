// Operators that read images at coordinates between their pixels.
#include "io/onnx/converter.hpp"
#include "io/onnx/repeat.hpp"
#include "io/onnx/windows.hpp"
#include "ops/interpolation.hpp"
#include "ops/window.hpp"

namespace engine::detail::onnx {
namespace {

/// Images [count, channels, spatial...] as one row of channels per pixel.
class Pixels {
 public:
  explicit Pixels(const Tensor& images)
      : sizes_(spatial(images.shape())),
        rows_(reshape(move_axis(images, 1, -1), {images.dim(0) * sizes_.count(), images.dim(1)})) {}

  /// The rows for the image numbers [...] and every combination of the neighbours on each axis.
  Neighbours locate(const Tensor& images, const std::vector<Neighbours>& axes) const {
    const auto merged = [](const Tensor& x) {
      return reshape(x, with_front(x.dim(0) * x.dim(1), {x.shape().begin() + 2, x.shape().end()}));
    };
    Neighbours all{unsqueeze(images, {0}), {}};
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const Tensor weights = cast(axes[i].weights, rows_.dtype());
      all.indices =
          merged(unsqueeze(all.indices * as_scalar(sizes_[i]), {1}) + cast(axes[i].indices, DType::int64));
      all.weights = i == 0 ? weights : merged(unsqueeze(all.weights, {1}) * weights);
    }
    return all;
  }

  const Tensor& rows() const { return rows_; }
  /// As [..., channels].
  Tensor sample(const Tensor& images, const std::vector<Neighbours>& axes) const {
    return blend(rows_, locate(images, axes), 0);
  }

 private:
  Shape sizes_;
  Tensor rows_;
};

Tensor convert_grid_sample(Call& call) {
  const Tensor& x = call[0];
  const Tensor grid = widened(call[1]);
  require_rank(x, 3, max_rank);
  require_rank(grid, x.rank(), x.rank());
  const std::string_view mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns = call.flag("align_corners");
  const Border border = padding == "border" ? Border::edge : aligns ? Border::reflect : Border::symmetric;
  std::vector<Neighbours> axes;
  for (const Dim& size : spatial(x.shape())) {
    const Tensor unit = select(grid, -1, x.rank() - 3 - axes.size()) + 1;
    const Tensor at = aligns ? unit / 2 * as_scalar(size - 1, grid.dtype())
                             : (unit * as_scalar(size, grid.dtype()) - 1) / 2;
    const Neighbours near =
        mode == "nearest" ? Neighbours{unsqueeze(round(at), {0}), ones(Shape(grid.rank(), 1))}
                          : neighbours_of(at, mode.ends_with("cubic") ? std::optional(-0.75) : std::nullopt);
    axes.push_back(padding == "zeros" ? zero_outside(near, size)
                                      : Neighbours{index_within(near.indices, size, border), near.weights});
  }
  const Tensor images = aligned_at(arange(x.dim(0)), select(grid, -1, 0), 0);
  return cast(move_axis(Pixels(widened(x)).sample(images, axes), -1, 1), x.dtype());
}

Tensor convert_affine_grid(Call& call) {
  const Shape size = call.sizes(1);
  if (size.size() < 3) fail("the size must be [batch, channels, spatial...], got {}", size);
  const Shape image = spatial(size);
  const Tensor theta = widened(call[0]);
  const bool aligns = call.flag("align_corners");
  Tensors coordinates{ones(image, theta.dtype())};
  for (std::int64_t axis = 0; axis < std::ssize(image); ++axis) {
    const Tensor steps = arange(image[axis], theta.dtype()) * 2;
    const Tensor line = (aligns ? steps / as_scalar(max(image[axis] - 1, 1), theta.dtype())
                                : (steps + 1) / as_scalar(image[axis], theta.dtype())) -
                        1;
    coordinates.insert(coordinates.begin(), broadcast_to(aligned_at(line, coordinates.back(), axis), image));
  }
  const Tensor points =
      swap_axes(matmul(theta, reshape(stack(coordinates), {image.size() + 1, image.count()})), -1, -2);
  return cast(reshape(points, with_axis(points.shape(), 1, image)), call[0].dtype());
}

Tensor convert_deform_conv(Call& call) {
  call.ignore({"kernel_shape"});
  const Tensor& x = call[0];
  const Tensor& weight = call[1];
  for (std::size_t input = 0; input < 3; ++input)
    require_rank(call[input], std::max<std::size_t>(x.rank(), 3), x.rank());
  const Shape image = spatial(x.shape());
  const Shape output = spatial(call[2].shape());
  const Dim taps = spatial(weight.shape()).count();
  const Dim groups = call.integer("group", 1);
  const Dim offset_groups = call.integer("offset_group", 1);
  const Dim planes = x.dim(0) * offset_groups;

  const Tensor offsets = reshape(widened(call[2]), {planes, taps, image.size(), output.count()});
  const Tensors sources = Geometry(call, image.size()).sources(spatial(weight.shape()), output);
  std::vector<Neighbours> axes;
  for (std::size_t i = 0; i < image.size(); ++i)
    axes.push_back(zero_outside(neighbours_of(select(offsets, 2, i) + sources[i]), image[i]));
  const Pixels pixels(reshape(widened(x), with_spatial(planes, x.dim(1) / offset_groups, image)));
  Tensor samples = pixels.sample(unsqueeze(arange(planes), {1, 2}), axes);
  if (call.has_input(4)) samples = samples * reshape(call[4], {planes, taps, output.count(), 1});

  const Tensor columns =
      reshape(move_axis(samples, -1, 1), {x.dim(0), groups, weight.dim(1) * taps, output.count()});
  const Tensor products =
      matmul(reshape(weight, {groups, weight.dim(0) / groups, weight.dim(1) * taps}), columns);
  const Tensor y = reshape(cast(products, x.dtype()), with_spatial(x.dim(0), weight.dim(0), output));
  return call.has_input(3) ? y + aligned_at(call[3], y, 1) : y;
}

enum class Pooling : std::uint8_t { largest, mean, mean_of_dense_samples };

/// The pixels that each bin reads on one axis of one region, as [terms, bins]. It has `samples`, of `most`.
Neighbours bin_samples(const Tensor& start, const Tensor& length, const Dim& bins, const Tensor& samples,
                       const Dim& most, const Dim& size, Pooling pooling) {
  const DType dtype = start.dtype();
  const Tensor number = unsqueeze(arange(most, dtype), {1});
  const Tensor step = length / as_scalar(bins, dtype);
  const Tensor at =
      start + arange(bins, dtype) * step + (minimum(number, samples - 1) + 0.5) * step / maximum(samples, 1);
  const Neighbours near = neighbours_of(clamp(at, 0, as_scalar(size - 1, dtype)));
  const Tensor is_inside = logical_and(logical_and(at >= -1, at <= as_scalar(size, dtype)), samples > 0);
  const Tensor share = where(
      is_inside,
      pooling == Pooling::largest ? ones({}, dtype) : where(number < samples, 1 / maximum(samples, 1), 0), 0);
  const Tensor indices = reshape(index_within(near.indices, size, Border::edge), {2 * most, bins});
  const Tensor weights = reshape(near.weights * share, {2 * most, bins});
  if (pooling != Pooling::mean_of_dense_samples) return {indices, weights};
  // Samples at most a pixel apart share their neighbours, so each pixel is read once, with all its weights.
  const Tensor pixels = select(indices, 0, 0) + unsqueeze(arange(most + 1, dtype), {1});
  return {minimum(pixels, select(indices, 0, -1)),
          sum(where(unsqueeze(indices, {1}) == pixels, unsqueeze(weights, {1}), 0), {0})};
}

Tensor convert_roi_align(Call& call) {
  const Tensor& x = call[0];
  require_rank(x, 4, 4);
  const bool averages = call.choice("mode", {"avg", "max"}) == "avg";
  const bool shifts = call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Ints bins{call.integer("output_height", 1), call.integer("output_width", 1)};
  const std::int64_t ratio = call.integer("sampling_ratio", 0);
  // As y and then x.
  const Tensors corners =
      split(flip(widened(call[1]) * call.real("spatial_scale", 1) - (shifts ? 0.5 : 0), 1), 1, {2, 2});
  const Tensor lengths = shifts ? corners[0] - corners[1] : maximum(corners[0] - corners[1], 1);
  const Tensor samples = ratio > 0 ? full(lengths.shape(), ratio, lengths.dtype())
                                   : ceil(lengths / Tensor::from({bins[0], bins[1]}));
  const Shape most =
      ratio > 0 ? Shape(2, ratio) : tensor_as_sizes(cast(maximum(amax(samples, {0}), 1), DType::int64));

  const Pixels pixels(widened(x));
  const auto pool_region = [&](const Tensors& /*state*/, const Tensors& region) {
    std::vector<Neighbours> axes;
    for (std::int64_t i = 0; i < 2; ++i) {
      const Neighbours near = bin_samples(select(region[0], 0, i), select(region[1], 0, i), bins[i],
                                          select(region[2], 0, i), most[i], x.dim(2 + i),
                                          !averages   ? Pooling::largest
                                          : ratio > 0 ? Pooling::mean
                                                      : Pooling::mean_of_dense_samples);
      axes.push_back({unsqueeze(near.indices, {2 - i}), unsqueeze(near.weights, {2 - i})});
    }
    const Neighbours all = pixels.locate(reshape(region[3], {1, 1}), axes);
    return LoopStep{{},
                    {averages ? blend(pixels.rows(), all, 0)
                              : amax(gather(pixels.rows(), all.indices) * unsqueeze(all.weights, {3}), {0})}};
  };
  return cast(
      move_axis(scan({}, {corners[1], lengths, samples, call[2]}, 1, pool_region).rows[0].stacked(), -1, 1),
      x.dtype());
}

Tensor convert_max_roi_pool(Call& call) {
  const Tensor& x = call[0];
  require_rank(x, 4, 4);
  const Ints bins = call.required("pooled_shape").integers;
  if (bins.size() != 2) fail("pooled_shape must have two sizes, got {}", bins);
  const Tensor scaled = widened(call[1]) * call.real("spatial_scale", 1);
  const Tensor corners = sign(scaled) * floor(abs(scaled) + 0.5);
  // By region, then where each bin starts and ends on each axis.
  Tensors regions{cast(select(call[1], 1, 0), DType::int64)};
  Tensors widest;
  for (const std::int64_t i : {0, 1}) {
    const Tensor start = slice(corners, 1, 2 - i, 3 - i);
    const Tensor step = maximum(slice(corners, 1, 4 - i, 5 - i) - start + 1, 1) / bins[i];
    const Tensor bin = arange(bins[i], step.dtype());
    for (const Tensor& edge : {floor(bin * step), ceil((bin + 1) * step)})
      regions.push_back(clamp(edge + start, 0, as_scalar(x.dim(2 + i), step.dtype())));
    widest.push_back(maximum(amax(regions[2 + 2 * i] - regions[1 + 2 * i]), 1));
  }
  const Shape most = tensor_as_sizes(cast(stack(widest), DType::int64));

  const Pixels pixels(x);
  const auto pool_region = [&](const Tensors& /*state*/, const Tensors& region) {
    std::vector<Neighbours> axes;
    Tensors is_empty;
    for (const std::int64_t i : {0, 1}) {
      const Tensor start = unsqueeze(region[1 + 2 * i], {1 - i});
      const Tensor end = unsqueeze(region[2 + 2 * i], {1 - i});
      // A smaller bin repeats its last pixel.
      axes.push_back({maximum(minimum(start + unsqueeze(arange(most[i], start.dtype()), {1, 2}), end - 1), 0),
                      ones({1, 1, 1})});
      is_empty.push_back(end <= start);
    }
    const Tensor peaks =
        amax(gather(pixels.rows(), pixels.locate(reshape(region[0], {1, 1}), axes).indices), {0});
    return LoopStep{{}, {where(unsqueeze(logical_or(is_empty[0], is_empty[1]), {2}), 0, peaks)}};
  };
  return move_axis(scan({}, regions, 1, pool_region).rows[0].stacked(), -1, 1);
}

}  // namespace

Converters resampling_converters() {
  return {
      {"AffineGrid", convert_affine_grid}, {"DeformConv", convert_deform_conv},
      {"GridSample", convert_grid_sample}, {"MaxRoiPool", convert_max_roi_pool},
      {"Resize", convert_resize},          {"RoiAlign", convert_roi_align},
      {"Upsample", convert_resize},
  };
}

}  // namespace engine::detail::onnx
