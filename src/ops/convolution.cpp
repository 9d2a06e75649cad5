#include <cmath>
#include "engine/ops/activation.hpp"
#include "engine/ops/clip.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/splitting.hpp"
#include "ops/window.hpp"

namespace engine {
namespace detail {
namespace {

Shapes conv_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  const Shape& weight = call.shape(1);
  const auto groups = call.attribute(attr::groups);
  if (input.size() < 3 || weight.size() != input.size()) {
    fail(
        "expected an input [batch, channels, spatial...] and a weight [out, channels / groups, kernel...] of "
        "its rank");
  }
  if (groups < 1 || differ(weight[0] / groups * groups, weight[0])) {
    fail("{} groups do not divide the {} output channels", groups, weight[0]);
  }
  if (differ(input[1], weight[1] * groups)) {
    fail("the input has {} channels, but the weight expects {}", input[1], weight[1] * groups);
  }
  return {window_output(input, weight[0], {weight.begin() + 2, weight.end()}, call.attributes)};
}

struct DirectConvolution {
  template <class T>
  void run(const KernelArgs& args) const {
    T* out = args.output<T>();
    for (std::int64_t image = 0; image < images; ++image) {
      for (std::int64_t filter = 0; filter < filters; ++filter) {
        const std::int64_t group = filter / (filters / groups);
        const T* input = args.input<T>(0) + (image * groups + group) * depth * window.inputs;
        const T* weight = args.input<T>(1) + filter * depth * window.taps;
        for (std::int64_t position = 0; position < window.positions; ++position) {
          double total = 0;
          window.for_each_tap(position, [&](std::int64_t tap, std::int64_t offset) {
            for (std::int64_t c = 0; c < depth; ++c) {
              total += convert<double>(input[c * window.inputs + offset]) *
                       convert<double>(weight[c * window.taps + tap]);
            }
          });
          *out++ = convert<T>(total);
        }
      }
    }
  }

  Window window;
  std::int64_t images, filters, groups, depth;
};

Kernel conv_kernel(KernelRequest& request) {
  const Ints& weight = request.inputs[1].sizes;
  const DirectConvolution direct{Window(request), request.inputs[0].sizes[0], weight[0],
                                 request.attribute(attr::groups), weight[1]};
  return {[direct, dtype = request.outputs[0].dtype](const KernelArgs& args) {
    dispatch_floating(dtype, [&]<class T>() { direct.run<T>(args); });
  }};
}

}  // namespace

Ops convolution_ops() {
  return {{.name = "conv",
           .summary = "convolution of x with a weight",
           .inputs = 2,
           .attributes = window_attributes({defaulted(attr::groups, 1)}),
           .kind = OpKind::contraction,
           .precision = Precision::low,
           .dtypes = same_dtype<Accepts::floats>,
           .shapes = conv_shape,
           .reference = conv_kernel,
           .flops_per_element =
               [](const OpCall& call) {
                 return 2 * Shape(call.shape(1).begin() + 1, call.shape(1).end()).count();
               },
           .gradient = per_input(
               {[](G g) { return conv_input_gradient(g.dy(), g.x(1), g.x().shape(), g.attributes); },
                [](G g) { return conv_weight_gradient(g.x(), g.dy(), g.x(1).shape(), g.attributes); }}),
           .batch = batch_as_images<1>,
           .split = [](const SplitCall& call) { return split_convolution(call, 0, 1, 2); }}};
}

}  // namespace detail

using namespace detail;

Attributes detail::conv_attributes(const ConvOptions& options) {
  Attributes attributes =
      window_attributes(options.strides, options.pads, options.dilations, options.pad_mode);
  attributes.set(attr::groups, options.groups);
  return attributes;
}

namespace {

Tensor with_bias(const Tensor& y, const Tensor& bias, const Dim& channels, std::size_t rank) {
  if (!bias.defined()) return y;
  if (bias.rank() != 1 || differ(bias.dim(0), channels))
    fail("conv: the bias must have shape [{}], got {}", channels, bias.type());
  Shape per_channel(rank - 1, 1);
  per_channel[0] = channels;
  return y + reshape(bias, per_channel);
}

}  // namespace

Tensor conv(const Located<Tensor>& x, const Tensor& weight, const ConvOptions& options) {
  const Tensor y = apply_one(builtin(op::conv), {x, weight}, conv_attributes(options));
  return with_bias(y, options.bias, weight.dim(0), weight.rank());
}

Tensor conv_transpose(const Located<Tensor>& x, const Tensor& weight, const ConvOptions& options,
                      const Ints& output_padding) {
  if (x.rank() < 3 || weight.rank() != x.rank())
    fail("conv_transpose: expected [batch, channels, spatial...] and a weight of that rank, got {} and {}",
         x.type(), weight.type());
  const Attributes attributes = conv_attributes(options);
  const Shape shape = window_input(x.shape(), spatial(weight.shape()), attributes, output_padding);
  const Tensor y = conv_input_gradient(x, weight, shape, attributes);
  return with_bias(y, options.bias, y.dim(1), y.rank());
}

}  // namespace engine
