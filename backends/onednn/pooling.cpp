#include "onednn/kernels.hpp"

namespace engine::onednn {
namespace {

struct Pool {
  explicit Pool(KernelRequest& request) : window(request) {
    if (request.steps.size() > 1) throw Declined();
    std::ranges::for_each(request.inputs, require_channels_last);
    require_channels_last(request.outputs[0]);
    if (request.op().name.starts_with("max")) return;
    const bool counts_padding = request.attribute<bool>("count_padding");
    if (counts_padding && window.overhangs) throw Declined();  // oneDNN would count the overhang too
    kind = counts_padding ? dnnl::algorithm::pooling_avg_include_padding
                          : dnnl::algorithm::pooling_avg_exclude_padding;
  }

  Pooling::primitive_desc forward(dnnl::prop_kind purpose, const Layout& x, const Layout& y) const {
    auto description = describe<Pooling>(Recipe::attributes(), purpose, kind, x, y, window.strides,
                                         window.kernel, window.gaps, window.before, window.after);
    if (!description) throw Declined();
    return description;
  }

  Geometry window;
  dnnl::algorithm kind = dnnl::algorithm::pooling_max;
};

}  // namespace

void add_pool(Recipe& recipe) {
  const Pool pool(recipe.request());
  recipe.add(pool.forward(dnnl::prop_kind::forward_inference, recipe.input(0).layout, recipe.output().layout),
             {{DNNL_ARG_SRC, recipe.input(0)}, {DNNL_ARG_DST, recipe.output()}});
}

void add_pool_gradient(Recipe& recipe) {
  const Pool pool(recipe.request());
  const Geometry& window = pool.window;
  const Buffer dx = recipe.output();
  const Buffer dy = recipe.input(recipe.request().inputs.size() - 1);
  const auto forward = pool.forward(dnnl::prop_kind::forward_training, dx.layout, dy.layout);
  Recipe::Arguments arguments{{DNNL_ARG_DIFF_DST, dy}, {DNNL_ARG_DIFF_SRC, dx}};
  if (pool.kind == dnnl::algorithm::pooling_max) {
    // Only its forward pass knows the winners.
    arguments.emplace_back(DNNL_ARG_WORKSPACE, recipe.temporary(forward.workspace_desc()));
    recipe.add(
        forward,
        {{DNNL_ARG_SRC, recipe.input(0)}, {DNNL_ARG_DST, recipe.temporary(dy.layout)}, arguments.back()});
  }
  recipe.add(describe_backward<PoolingBackward>(Recipe::attributes(), forward, pool.kind, dx.layout,
                                                dy.layout, window.strides, window.kernel, window.gaps,
                                                window.before, window.after),
             arguments);
}

}  // namespace engine::onednn
