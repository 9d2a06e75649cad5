#include "onednn/kernels.hpp"
#include "ops/layout.hpp"

namespace engine::onednn {

using namespace detail;

namespace {

constexpr auto direct = dnnl::algorithm::convolution_direct;

/// With the output's rank, and row-major but for a transposition.
Layout matrices(Recipe& recipe, std::size_t input, DType dtype) {
  Operand& operand = recipe.request().inputs[input];
  const auto rank = std::ssize(operand.sizes);
  if (rank < 2) throw Declined();
  const bool is_transposed =
      operand.strides[rank - 2] == 1 && operand.sizes[rank - 2] > 1 && operand.sizes[rank - 1] > 1;
  operand.require_order(order_with_last(rank, is_transposed ? Ints{rank - 2} : Ints()));
  Ints sizes = operand.sizes;
  Ints strides = operand.strides;
  while (sizes.size() < recipe.request().outputs[0].sizes.size()) {
    sizes.insert(0, 1);
    strides.insert(0, operand.count());
  }
  return layout_of(dtype, sizes, strides);
}

/// A convolution's weight, with its groups as an axis.
struct Filters {
  Filters(const Recipe& recipe, Operand& weight) : sizes(weight.sizes) {
    weight.require_contiguous();
    if (const auto groups = recipe.request().attribute(attr::groups); groups > 1) {
      sizes[0] /= groups;
      sizes.insert(0, groups);
    }
    given = layout_of(weight.dtype, sizes, contiguous_strides(sizes));
    any = any_layout(recipe.weight_dtype(weight), sizes);
  }

  Ints sizes;
  Layout given;
  Layout any;
};

auto describe_convolution(const Geometry& window, const dnnl::primitive_attr& attributes,
                          dnnl::prop_kind kind, const Layout& x, const Layout& weight, const Layout& bias,
                          const Layout& y) {
  auto forward = describe<dnnl::convolution_forward>(
      attributes, kind, direct, x, weight, bias, y, window.strides, window.gaps, window.before, window.after);
  if (!forward) throw Declined();
  return forward;
}

template <class Backward>
auto describe_gradient(const KernelRequest& request, const Layout& x, const Layout& weight, const Layout& y) {
  const Geometry window(request);
  const auto forward =
      describe_convolution(window, Recipe::attributes(), dnnl::prop_kind::forward_training, x, weight, {}, y);
  auto backward = describe_backward<Backward>(Recipe::attributes(), forward, direct, x, weight, y,
                                              window.strides, window.gaps, window.before, window.after);
  if (!backward) throw Declined();
  return backward;
}

void add_product(Recipe& recipe, const dnnl::primitive_desc_base& description, PostOps post, const Buffer& x,
                 const Buffer& weight, const Layout& bias) {
  if (!description) throw Declined();
  post.arguments.insert(post.arguments.end(),
                        {{DNNL_ARG_SRC, recipe.reordered(x, description.src_desc(0))},
                         {DNNL_ARG_WEIGHTS, recipe.reordered(weight, description.weights_desc(0))},
                         {DNNL_ARG_DST, recipe.output()}});
  if (post.bias) post.arguments.emplace_back(DNNL_ARG_BIAS, Buffer{bias, Buffer::Kind::input, *post.bias});
  recipe.add(description, post.arguments);
}

/// The steps after a product, and for one of levels its zero point.
PostOps post_ops_for(Recipe& recipe, std::size_t bias_axis) {
  const KernelRequest& request = recipe.request();
  PostOps post(recipe, bias_axis);
  if (is_floating(request.inputs[0].dtype)) return post;
  // Its int32 results pass through float32, so it takes only a group that casts the sums anyway.
  const Tensor& weight_zero_points = request.inputs[3].constant;
  if (request.steps.size() == 1 || request.inputs[1].dtype != DType::int8 || request.inputs[2].count() != 1 ||
      !weight_zero_points.defined() ||
      std::ranges::count(weight_zero_points.to_vector<int>(), 0) != weight_zero_points.count())
    throw Declined();
  const Tensor& known = request.inputs[2].constant;
  if (known.defined() && known.item<int>() == 0) return post;
  take_source_zero_point(post.attributes);
  const Buffer zero_point{layout_of(request.inputs[2].dtype, {1}, {1}), Buffer::Kind::input, 2};
  post.arguments.emplace_back(DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC,
                              recipe.reordered(zero_point, layout_of(DType::int32, {1}, {1})));
  return post;
}

}  // namespace

void add_matmul(Recipe& recipe) {
  const KernelRequest& request = recipe.request();
  const Operand& output = request.outputs[0];
  if (output.sizes.size() < 2) throw Declined();
  const PostOps post = post_ops_for(recipe, output.sizes.size() - 1);
  const auto given = [&](std::size_t input) {
    return Buffer{matrices(recipe, input, request.inputs[input].dtype), Buffer::Kind::input, input};
  };
  const Buffer a = given(0);
  const Buffer b = given(1);
  Ints row(output.sizes.size(), 1);
  row.back() = output.sizes.back();
  const Layout bias = post.bias ? layout_of(output.dtype, row, contiguous_strides(row)) : Layout();

  const Operand& weight = request.inputs[1];
  const DType dtype = recipe.weight_dtype(weight);
  row[row.size() - 2] = request.inputs[0].sizes.back();
  const Layout wanted = weight.constant.defined() && weight.sizes.size() == 2 ? any_layout(dtype, row)
                                                                              : matrices(recipe, 1, dtype);
  add_product(recipe,
              describe<dnnl::matmul>(post.attributes, matrices(recipe, 0, recipe.factor_dtype()), wanted,
                                     bias, layout_of(output)),
              post, a, b, bias);
}

void add_conv(Recipe& recipe) {
  KernelRequest& request = recipe.request();
  Operand& output = request.outputs[0];
  require_channels_last(request.inputs[0]);
  require_channels_last(output);
  // Version 2.6 adds a residual wrongly to some depthwise ones in few bits, which would gain nothing anyway.
  if (recipe.factor_dtype() != DType::float32 && request.inputs[1].sizes[1] == 1) throw Declined();
  const Filters filters(recipe, request.inputs[1]);
  const PostOps post = post_ops_for(recipe, 1);
  const Layout bias = post.bias ? layout_of(output.dtype, {output.sizes[1]}, {1}) : Layout();
  add_product(recipe,
              describe_convolution(
                  Geometry(request), post.attributes, dnnl::prop_kind::forward_inference,
                  layout_of(recipe.factor_dtype(), request.inputs[0].sizes, request.inputs[0].strides),
                  filters.any, bias, layout_of(output)),
              post, recipe.input(0), {filters.given, Buffer::Kind::input, 1}, bias);
}

void add_conv_transpose(Recipe& recipe) {
  KernelRequest& request = recipe.request();
  require_channels_last(request.inputs[0]);
  require_channels_last(request.outputs[0]);
  const Filters filters(recipe, request.inputs[1]);
  const auto backward = describe_gradient<dnnl::convolution_backward_data>(
      request, recipe.output().layout, filters.any, recipe.input(0).layout);
  const Buffer weight = recipe.reordered({filters.given, Buffer::Kind::input, 1}, backward.weights_desc());
  recipe.add(backward, {{DNNL_ARG_DIFF_DST, recipe.input(0)},
                        {DNNL_ARG_WEIGHTS, weight},
                        {DNNL_ARG_DIFF_SRC, recipe.output()}});
}

void add_conv_weight_gradient(Recipe& recipe) {
  KernelRequest& request = recipe.request();
  std::ranges::for_each(request.inputs, require_channels_last);
  const Filters filters(recipe, request.outputs[0]);
  const auto backward = describe_gradient<dnnl::convolution_backward_weights>(
      request, recipe.input(0).layout, filters.any, recipe.input(1).layout);
  const Buffer blocked = recipe.temporary(backward.diff_weights_desc());
  recipe.add(backward, {{DNNL_ARG_SRC, recipe.input(0)},
                        {DNNL_ARG_DIFF_DST, recipe.input(1)},
                        {DNNL_ARG_DIFF_WEIGHTS, blocked}});
  recipe.reorder(blocked, {filters.given, Buffer::Kind::output});
}

}  // namespace engine::onednn
