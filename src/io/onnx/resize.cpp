#include "io/onnx/converter.hpp"
#include "ops/interpolation.hpp"

namespace engine::detail::onnx {
namespace {

/// For an enum that lists its values in the order of their names.
template <class Enum>
Enum chosen(Call& call, std::string_view attribute, std::initializer_list<std::string_view> names) {
  return static_cast<Enum>(std::ranges::find(names, call.choice(attribute, names)) - names.begin());
}

Resizer resizer_of(Call& call) {
  Resizer resizer{Resizer::Grid::asymmetric,         Resizer::Rounding::by_direction,
                  call.real("cubic_coeff_a", -0.75), call.flag("antialias"),
                  call.flag("exclude_outside"),      call.real("extrapolation_value", 0)};
  if (call.opset() >= 11) {
    resizer.grid =
        chosen<Resizer::Grid>(call, "coordinate_transformation_mode",
                              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                               "tf_half_pixel_for_nn", "align_corners", "asymmetric", "tf_crop_and_resize"});
    resizer.nearest = chosen<Resizer::Rounding>(call, "nearest_mode",
                                                {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }
  const std::string_view mode = call.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  if (mode != "nearest") resizer.nearest.reset();
  if (mode != "cubic") resizer.cubic.reset();
  return resizer;
}

void require_one_per_axis(const Dim& count, const Ints& axes) {
  if (differ(count, axes.size()))
    fail("expected a scale or size for each of {} axes, got {}", axes.size(), count);
}

std::vector<ResizedAxis> by_scales(Call& call, const Ints& axes) {
  const std::size_t input = call.opset() < 11 ? 1 : 2;
  const AttributeProto* listed = call.attribute("scales");
  const Tensor known = listed != nullptr ? as_vector(listed->reals) : call.known(input);
  require_one_per_axis((known.defined() ? known : call[input]).shape().count(), axes);
  std::vector<ResizedAxis> all;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (known.defined()) {
      all.push_back(ResizedAxis::by_scale(call[0], axes[i], known.to_vector<float>()[i]));
      continue;
    }
    const Tensor scale = select(call[input], 0, i);
    const Tensor scaled = cast(scale * as_scalar(call[0].dim(axes[i]), scale.dtype()), DType::int64);
    all.push_back({axes[i], tensor_as_sizes(scaled)[0], cast(scale, DType::float64), Tensor::scalar(1.0)});
  }
  return all;
}

std::vector<ResizedAxis> by_sizes(Call& call, const Ints& axes, std::string_view policy) {
  const Shape sizes = call.sizes(3);
  require_one_per_axis(sizes.size(), axes);
  std::vector<ResizedAxis> all;
  Tensors scales;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    all.push_back(ResizedAxis::by_fraction(axes[i], sizes[i], sizes[i], call[0].dim(axes[i])));
    scales.push_back(all.back().gain / all.back().loss);
  }
  if (policy == "stretch") return all;
  const Tensor scale = policy == "not_larger" ? amin(stack(scales)) : amax(stack(scales));
  for (ResizedAxis& each : all)
    each = {each.axis, tensor_as_sizes(cast(scale * each.loss + 0.5, DType::int64))[0], scale,
            Tensor::scalar(1.0)};
  return all;
}

}  // namespace

Tensor convert_resize(Call& call) {
  const Resizer resizer = resizer_of(call);
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const Ints listed = call.integers("axes", axes_from(0, call[0]));
  const bool has_sizes = call.has_input(3) && call[3].shape().count() != 0;
  std::vector<ResizedAxis> axes = has_sizes ? by_sizes(call, listed, policy) : by_scales(call, listed);
  if (call.opset() >= 11) call.freeze(1);
  const bool crops = resizer.grid == Resizer::Grid::tf_crop_and_resize;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& each = axes[i];
    if (crops) {
      each.crop_start = cast(select(call[1], 0, i), DType::float64);
      each.crop_end = cast(select(call[1], 0, axes.size() + i), DType::float64);
    }
    const bool is_whole =
        each.fraction && call[0].dim(each.axis) * each.fraction->first == each.size * each.fraction->second;
    if ((crops || resizer.grid == Resizer::Grid::align_corners) && !is_whole)
      call.note_changed_meaning("corners that are aligned to a scaled size which may not be whole");
  }
  return resizer(call[0], axes);
}

}  // namespace engine::detail::onnx
