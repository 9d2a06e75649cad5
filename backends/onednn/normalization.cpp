#include "onednn/kernels.hpp"
#include "ops/layout.hpp"

namespace engine::onednn {

using namespace detail;

namespace {

using Flags = dnnl::normalization_flags;
using LayerNorm = dnnl::layer_normalization_forward;
using BatchNorm = dnnl::batch_normalization_forward;

constexpr auto training = dnnl::prop_kind::forward_training;
constexpr auto inference = dnnl::prop_kind::forward_inference;

Flags affine() { return Flags::use_scale | Flags::use_shift; }
float epsilon_of(const KernelRequest& request) {
  return static_cast<float>(request.attribute(attr::epsilon));
}
Layout floats(std::int64_t count) { return layout_of(DType::float32, {count}, {1}); }

/// A parameter as a vector of float32.
Buffer parameter(Recipe& recipe, std::size_t input, std::int64_t count) {
  Operand& operand = recipe.request().inputs[input];
  if (operand.count() != count) throw Declined();
  operand.require_contiguous();
  return recipe.reordered({layout_of(operand.dtype, {count}, {1}), Buffer::Kind::input, input},
                          floats(count));
}

/// A layer norm's input as a matrix.
struct Rows {
  explicit Rows(KernelRequest& request) {
    Operand& x = request.inputs[0];
    x.require_contiguous();
    length = product({x.sizes.begin() + Shape(x.sizes).axis(request.attribute(attr::axis)), x.sizes.end()});
    layout = layout_of(x.dtype, {x.count() / length, length}, {length, 1});
  }

  Buffer input(std::size_t i) const { return {layout, Buffer::Kind::input, i}; }
  Buffer output() const { return {layout, Buffer::Kind::output}; }

  std::int64_t length;
  Layout layout;
};

}  // namespace

void add_layer_norm(Recipe& recipe) {
  const Rows rows(recipe.request());
  recipe.add(describe_norm<LayerNorm>(Recipe::attributes(), inference, rows.layout,
                                      epsilon_of(recipe.request()), affine()),
             {{DNNL_ARG_SRC, rows.input(0)},
              {DNNL_ARG_SCALE, parameter(recipe, 1, rows.length)},
              {DNNL_ARG_SHIFT, parameter(recipe, 2, rows.length)},
              {DNNL_ARG_DST, rows.output()}});
}

void add_layer_norm_gradient(Recipe& recipe) {
  KernelRequest& request = recipe.request();
  const Rows rows(request);
  if (request.inputs[0].dtype != DType::float32 || request.inputs[2].dtype != DType::float32)
    throw Declined();
  request.inputs[2].require_contiguous();
  const auto forward =
      describe_norm<LayerNorm>(Recipe::attributes(), training, rows.layout, epsilon_of(request), Flags::none);
  if (!forward) throw Declined();
  const Buffer gamma =
      parameter(recipe, 1, rows.length);  // also stands in for beta, which is asked for and not read
  const std::pair mean(DNNL_ARG_MEAN, recipe.temporary(forward.mean_desc()));
  const std::pair variance(DNNL_ARG_VARIANCE, recipe.temporary(forward.variance_desc()));
  recipe.add(forward, {{DNNL_ARG_SRC, rows.input(0)}, {DNNL_ARG_DST, rows.output()}, mean, variance});
  recipe.add(describe_norm_backward<dnnl::layer_normalization_backward>(
                 Recipe::attributes(), forward, rows.layout, epsilon_of(request), affine()),
             {{DNNL_ARG_SRC, rows.input(0)},
              {DNNL_ARG_SCALE, gamma},
              {DNNL_ARG_SHIFT, gamma},
              {DNNL_ARG_DIFF_DST, rows.input(2)},
              mean,
              variance,
              {DNNL_ARG_DIFF_SRC, rows.output()},
              {DNNL_ARG_DIFF_SCALE, {floats(rows.length), Buffer::Kind::output, 1}},
              {DNNL_ARG_DIFF_SHIFT, {floats(rows.length), Buffer::Kind::output, 2}}});
}

void add_batch_norm(Recipe& recipe) {
  KernelRequest& request = recipe.request();
  require_channels_last(request.inputs[0]);
  require_channels_last(request.outputs[0]);
  Recipe::Arguments arguments{{DNNL_ARG_SRC, recipe.input(0)}};
  for (const int role : {DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE})
    arguments.emplace_back(role, parameter(recipe, arguments.size(), request.inputs[0].sizes[1]));
  arguments.emplace_back(DNNL_ARG_DST, recipe.output());
  recipe.add(describe_norm<BatchNorm>(Recipe::attributes(), inference, recipe.input(0).layout,
                                      epsilon_of(request), affine() | Flags::use_global_stats),
             arguments);
}

void add_channel_moments(Recipe& recipe) {
  require_channels_last(recipe.request().inputs[0]);
  const Buffer x = recipe.input(0);
  recipe.add(describe_norm<BatchNorm>(Recipe::attributes(), training, x.layout, 1, Flags::none),
             {{DNNL_ARG_SRC, x},
              {DNNL_ARG_DST, recipe.temporary(x.layout)},
              {DNNL_ARG_MEAN, recipe.output(0)},
              {DNNL_ARG_VARIANCE, recipe.output(1)}});
}

/// They are the gradients of beta and gamma where the variance is 1.
void add_channel_sums(Recipe& recipe) {
  KernelRequest& request = recipe.request();
  if (request.inputs[0].dtype != request.inputs[1].dtype) throw Declined();
  for (const std::size_t input : {0, 1}) require_channels_last(request.inputs[input]);
  const Buffer x = recipe.input(1);
  const std::int64_t channels = request.inputs[1].sizes[1];
  const Buffer ones{floats(channels), Buffer::Kind::constant, 0,
                    Tensor::from(std::vector(channels, 1.0F), {channels})};
  const auto forward = describe_norm<BatchNorm>(Recipe::attributes(), training, x.layout, 0, affine());
  if (!forward) throw Declined();
  recipe.add(describe_norm_backward<dnnl::batch_normalization_backward>(Recipe::attributes(), forward,
                                                                        x.layout, 0, affine()),
             {{DNNL_ARG_SRC, x},
              {DNNL_ARG_DIFF_DST, recipe.input(0)},
              {DNNL_ARG_MEAN, parameter(recipe, 2, channels)},
              {DNNL_ARG_VARIANCE, ones},
              {DNNL_ARG_SCALE, ones},
              {DNNL_ARG_SHIFT, ones},
              {DNNL_ARG_DIFF_SRC, recipe.temporary(x.layout)},
              {DNNL_ARG_DIFF_SHIFT, recipe.output(0)},
              {DNNL_ARG_DIFF_SCALE, recipe.output(1)}});
}

}  // namespace engine::onednn
