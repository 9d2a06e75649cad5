// Resize works on one axis after another: it gathers each output position's neighbours and blends them.
#include <cmath>

#include "io/onnx/interpolation.hpp"

namespace engine::detail::onnx {
namespace {

Tensor as_real(const Dim& size) { return as_scalar(size, DType::float64); }

/// The simplest fraction that rounds to this scale, so that 0.7 times 10 is 7, and a size stays an
/// expression.
std::pair<Dim, Dim> as_fraction(float scale) {
  if (!(scale > 0) || scale > 1 << 20) fail("the scale {} is out of range", scale);
  std::array<double, 2> numerators{0, 1};
  std::array<double, 2> denominators{1, 0};
  for (double rest = scale; static_cast<float>(numerators[1] / denominators[1]) != scale;
       rest = 1 / (rest - std::floor(rest))) {
    numerators = {numerators[1], std::floor(rest) * numerators[1] + numerators[0]};
    denominators = {denominators[1], std::floor(rest) * denominators[1] + denominators[0]};
  }
  return {convert<std::int64_t>(numerators[1]), convert<std::int64_t>(denominators[1])};
}

/// The scale is `gain / loss`, kept apart so that coordinates which are whole come out whole.
struct ResizedAxis {
  std::int64_t axis;
  Dim size;
  Tensor gain;
  Tensor loss;
  std::optional<std::pair<Dim, Dim>> fraction{};  // the same, if it is known
  Tensor crop_start{};
  Tensor crop_end{};
};

ResizedAxis by_fraction(std::int64_t axis, const Dim& size, const Dim& gain, const Dim& loss) {
  return {axis, size, as_real(gain), as_real(loss), std::pair(gain, loss)};
}

class Resize {
 public:
  explicit Resize(Call& call)
      : call_(call),
        mode_(call.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        transform_(call.opset() < 11 ? "asymmetric"
                                     : call.choice("coordinate_transformation_mode",
                                                   {"half_pixel", "half_pixel_symmetric",
                                                    "pytorch_half_pixel", "tf_half_pixel_for_nn",
                                                    "align_corners", "asymmetric", "tf_crop_and_resize"})),
        rounding_(call.opset() < 11 ? "floor"
                                    : call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                                   "floor", "ceil"})),
        cubic_(call.real("cubic_coeff_a", -0.75)),
        outside_(call.real("extrapolation_value", 0)),
        excludes_outside_(call.flag("exclude_outside")),
        antialias_(call.flag("antialias")),
        policy_(call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
        axes_(call.integers("axes", axes_from(0, call[0]))) {}

  Tensor run() {
    const bool has_sizes = call_.has_input(3) && call_[3].shape().count() != 0;
    std::vector<ResizedAxis> axes = has_sizes ? by_sizes() : by_scales();
    const bool crops = transform_ == "tf_crop_and_resize";
    if (call_.opset() >= 11) call_.freeze(1);
    const DType dtype = call_[0].dtype();
    Tensor x = mode_ == "nearest" ? call_[0] : widened(call_[0]);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      ResizedAxis& each = axes[i];
      each.axis = static_cast<std::int64_t>(x.shape().axis(each.axis));
      if (crops) {
        each.crop_start = cast(select(call_[1], 0, i), DType::float64);
        each.crop_end = cast(select(call_[1], 0, axes.size() + i), DType::float64);
      }
    }
    // The last axis costs most for each element, so it is resized where the tensor is smallest.
    const auto grows = [](const ResizedAxis& each) {
      return !each.fraction || !(each.fraction->second - each.fraction->first).is_nonnegative();
    };
    std::ranges::reverse(std::ranges::stable_partition(axes, std::not_fn(grows)));
    Shape repeats(x.rank(), 1);
    for (const ResizedAxis& each : axes) {
      if (only_repeats(each)) {
        repeats[each.axis] = repeats[each.axis] * (each.fraction->first / each.fraction->second);
      } else if (crops || !each.fraction || each.fraction->first != each.fraction->second) {
        x = resized(x, each);
      }
    }
    x = repeated(x, repeats);
    return cast(is_floating(dtype) ? x : round(x), dtype);
  }

 private:
  void require_one_per_axis(const Dim& count) const {
    if (differ(count, axes_.size()))
      fail("expected a scale or size for each of {} axes, got {}", axes_.size(), count);
  }

  std::vector<ResizedAxis> by_scales() {
    const std::size_t input = call_.opset() < 11 ? 1 : 2;
    const AttributeProto* listed = call_.attribute("scales");
    const Tensor known =
        listed != nullptr ? Tensor::from(listed->reals, {listed->reals.size()}) : call_.known(input);
    require_one_per_axis((known.defined() ? known : call_[input]).shape().count());
    std::vector<ResizedAxis> all;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      const Dim& size = call_[0].dim(axes_[i]);
      if (known.defined()) {
        const auto [gain, loss] = as_fraction(known.to_vector<float>()[i]);
        all.push_back(by_fraction(axes_[i], size * gain / loss, gain, loss));
      } else {
        const Tensor scale = select(call_[input], 0, i);
        const Dim scaled = tensor_as_sizes(cast(scale * as_scalar(size, scale.dtype()), DType::int64))[0];
        all.push_back({axes_[i], scaled, cast(scale, DType::float64), as_real(1)});
      }
    }
    return all;
  }

  std::vector<ResizedAxis> by_sizes() const {
    const Shape sizes = call_.sizes(3);
    require_one_per_axis(sizes.size());
    std::vector<ResizedAxis> all;
    Tensors scales;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      all.push_back(by_fraction(axes_[i], sizes[i], sizes[i], call_[0].dim(axes_[i])));
      scales.push_back(all.back().gain / all.back().loss);
    }
    if (policy_ == "stretch") return all;
    const Tensor scale = policy_ == "not_larger" ? amin(stack(scales)) : amax(stack(scales));
    for (ResizedAxis& each : all)
      each = {each.axis, tensor_as_sizes(cast(scale * each.loss + 0.5, DType::int64))[0], scale, as_real(1)};
    return all;
  }

  /// Where in the input each output position lies.
  Tensor coordinates(const Dim& input, const ResizedAxis& each) const {
    const Tensor y = arange(each.size, DType::float64);
    if (transform_ == "asymmetric") return y * each.loss / each.gain;
    if (transform_ == "align_corners" || transform_ == "tf_crop_and_resize") {
      if (!each.fraction || input * each.fraction->first != each.size * each.fraction->second)
        call_.note_changed_meaning("corners that are aligned to a scaled size which may not be whole");
      Tensor spread = y * as_real(input - 1) / as_real(max(each.size - 1, 1));
      if (transform_ == "align_corners") return spread;
      return each.crop_start * as_real(input - 1) +
             where(as_real(each.size) > 1, spread, as_real(input - 1) / 2) *
                 (each.crop_end - each.crop_start);
    }
    Tensor centres = (y + 0.5) * each.loss / each.gain;
    if (transform_ == "tf_half_pixel_for_nn") return centres;
    if (transform_ == "pytorch_half_pixel") return where(as_real(each.size) > 1, centres - 0.5, 0);
    return transform_ == "half_pixel"
               ? centres - 0.5
               : centres - 0.5 + (as_real(input) - as_real(each.size) * each.loss / each.gain) / 2;
  }

  Tensor nearest(const Tensor& coordinates, const ResizedAxis& each) const {
    if (call_.opset() < 11) return where(each.gain < each.loss, ceil(coordinates), floor(coordinates));
    if (rounding_.starts_with("round"))
      return rounding_ == "round_prefer_ceil" ? floor(coordinates + 0.5) : ceil(coordinates - 0.5);
    return rounding_ == "floor" ? floor(coordinates) : ceil(coordinates);
  }

  Neighbours neighbours(const Tensor& coordinates, const ResizedAxis& each) const {
    const std::optional<double> cubic = mode_ == "cubic" ? std::optional(cubic_) : std::nullopt;
    if (!antialias_) return neighbours_of(coordinates, cubic);
    const int support = cubic ? 2 : 1;
    const Dim reach =
        each.fraction
            ? (support * each.fraction->second + each.fraction->first - 1) / max(each.fraction->first, 1)
            : tensor_as_sizes(cast(ceil(support * each.loss / each.gain), DType::int64))[0];
    return neighbours_of(coordinates, cubic, minimum(each.gain / each.loss, 1), 2 * max(reach, support));
  }

  bool only_repeats(const ResizedAxis& each) const {
    const bool keeps_phase = transform_ == "asymmetric"
                                 ? rounding_ == "floor"
                                 : transform_.ends_with("half_pixel") && rounding_.starts_with("round");
    if (mode_ != "nearest" || !keeps_phase || !each.fraction || each.fraction->second == 0) return false;
    const auto& [gain, loss] = *each.fraction;
    return gain / loss * loss == gain;
  }

  Tensor resized(const Tensor& x, const ResizedAxis& each) const {
    const Dim& input = x.dim(each.axis);
    const Tensor at = coordinates(input, each);
    Tensor y =
        mode_ == "nearest"
            ? gather(x, index_within(cast(nearest(at, each), DType::int64), input, Border::edge), each.axis)
            : blended(x, each.axis, neighbours(at, each));
    if (!each.crop_start.defined()) return y;
    return where(aligned_at(logical_or(at<0, at> as_real(input - 1)), y, each.axis),
                 TensorLike(outside_).as(y.dtype()), y);
  }

  Tensor blended(const Tensor& x, std::int64_t axis, Neighbours near) const {
    if (excludes_outside_) near = zero_outside(near, x.dim(axis));
    if (excludes_outside_ || antialias_) near.weights = near.weights / sum(near.weights, {0}, true);
    return blend(x, {index_within(near.indices, x.dim(axis), Border::edge), near.weights}, axis);
  }

  Call& call_;
  std::string_view mode_;
  std::string_view transform_;
  std::string_view rounding_;
  double cubic_;
  double outside_;
  bool excludes_outside_;
  bool antialias_;
  std::string_view policy_;
  Ints axes_;
};

}  // namespace

Tensor convert_resize(Call& call) { return Resize(call).run(); }

}  // namespace engine::detail::onnx
