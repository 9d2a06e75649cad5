#include <limits>

#include "engine/core/parallel.hpp"
#include "engine/graph/execution.hpp"
#include "onednn/kernels.hpp"
#include "trace/eager.hpp"

namespace engine::onednn {

using namespace detail;

namespace {

struct Pool {
  explicit Pool(KernelRequest& request) : window(request) {
    if (request.steps.size() > 1) throw Declined();
    std::ranges::for_each(request.inputs, require_channels_last);
    require_channels_last(request.outputs[0]);
    if (request.op().id == op::max_pool || request.op().id == op::max_pool_gradient) return;
    const bool counts_padding = request.attribute(attr::count_padding);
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

template <class Bits>
bool exceeds_lowest(const void* values, std::int64_t count, int threads) {
  int are_all_greater = 1;
#pragma omp parallel for simd num_threads(threads_for(count, threads)) reduction(& : are_all_greater)
  for (std::int64_t i = 0; i < count; ++i)
    are_all_greater &= load_float<Bits>(values, i) > std::numeric_limits<float>::lowest();
  return are_all_greater != 0;
}

/// oneDNN's maximum starts from the lowest finite number and passes over NaN. The reference kernel redoes a
/// call whose input holds NaN or -inf.
void redo_unless_ordinary(Recipe& recipe) {
  const KernelRequest& request = recipe.request();
  const auto without_constants = [](std::vector<Operand> operands) {
    for (Operand& operand : operands) operand.constant = {};
    return operands;
  };
  recipe.finish_with([step = request.steps[0], inputs = without_constants(request.inputs),
                      output = request.outputs[0], threads = request.threads](const KernelArgs& args) {
    const auto is_ordinary =
        output.dtype == DType::float32 ? exceeds_lowest<std::uint32_t> : exceeds_lowest<std::uint16_t>;
    if (is_ordinary(args.inputs[0], inputs[0].count(), threads)) return;
    const auto wrap = [](void* data, const Operand& operand) {
      return Tensor::wrap(data, operand.dtype, operand.sizes, operand.strides);
    };
    Tensors tensors;
    for (const Operand& input : inputs) tensors.push_back(wrap(args.inputs[tensors.size()], input));
    const EagerScope reference({.threads = threads, .backend = "reference"});
    wrap(args.outputs[0], output).copy_from(detail::evaluate(*step.op, tensors, step.attributes)[0]);
  });
}

}  // namespace

void add_pool(Recipe& recipe) {
  const Pool pool(recipe.request());
  recipe.add(pool.forward(dnnl::prop_kind::forward_inference, recipe.input(0).layout, recipe.output().layout),
             {{DNNL_ARG_SRC, recipe.input(0)}, {DNNL_ARG_DST, recipe.output()}});
  if (pool.kind == dnnl::algorithm::pooling_max) redo_unless_ordinary(recipe);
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
    redo_unless_ordinary(recipe);
  }
  recipe.add(describe_backward<PoolingBackward>(Recipe::attributes(), forward, pool.kind, dx.layout,
                                                dy.layout, window.strides, window.kernel, window.gaps,
                                                window.before, window.after),
             arguments);
}

}  // namespace engine::onednn
