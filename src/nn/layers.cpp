#include "engine/nn/layers.hpp"

#include "engine/ops/creation.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "nn/adapters.hpp"
#include "nn/layer_support.hpp"
#include "ops/window.hpp"

namespace engine::nn {

using namespace detail;

namespace {

void check_padding(PadMode mode, const Ints& padding) {
  if (mode != PadMode::pad && std::ranges::any_of(padding, std::identity()))
    fail("the padding {} needs PadMode::pad", padding);
}

}  // namespace

Dense::Dense(std::int64_t in_channels, std::int64_t out_channels, const DenseOptions& options) {
  require_positive("Dense", {in_channels, out_channels});
  weight = parameter("weight", given_or_within(options.weight_init, in_channels), {out_channels, in_channels},
                     options.dtype);
  if (options.has_bias)
    bias = parameter("bias", given_or_within(options.bias_init, in_channels), {out_channels}, options.dtype);
}

Dense::Dense(FrozenTensor stored_weight, const Tensor& stored_bias)
    : stored_weight_(std::move(stored_weight)),
      stored_bias_(stored_bias.defined() ? cast(stored_bias, DType::float32) : stored_bias) {
  const Shape shape = weight_shape();
  if (shape.size() != 2 || (stored_bias.defined() && stored_bias.shape() != Shape{shape[0]}))
    fail("Dense: expected a matrix and a bias for each of its rows, got a weight of {}", shape);
}

Tensor Dense::construct(const Tensor& x) const {
  Tensor y = linear(x, base_weight(), stored_bias_.defined() ? stored_bias_ : bias);
  if (!lora_A.defined()) return y;
  return with_adapter(y, training() && adapter_dropout_ > 0 ? engine::dropout(x, adapter_dropout_) : x,
                      lora_A, lora_B, adapter_scale_);
}

void Dense::set_adapter(const Tensor& a, const Tensor& b, double scale, double dropout) {
  const Shape shape = weight_shape();
  if (a.rank() != 2 || a.dim(1) != shape[1] || b.shape() != Shape{shape[0], a.dim(0)})
    fail("an adapter for a weight of {} must be [rank, {}] and [{}, rank], got {} and {}", shape, shape[1],
         shape[0], a.shape(), b.shape());
  if (!std::isfinite(scale) || !(dropout >= 0 && dropout < 1))
    fail("an adapter needs a finite scale and a dropout in [0, 1), got {} and {}", scale, dropout);
  const DType dtype = weight.defined() ? promote(weight.dtype(), DType::float32) : DType::float32;
  const Device device = weight.defined() ? weight.device() : a.device();
  const Tensors values{cast(a, dtype).to(device), cast(b, dtype).to(device)};
  lora_A = lora_B = Parameter();
  lora_A = parameter("lora_A", values[0]);
  lora_B = parameter("lora_B", values[1]);
  adapter_scale_ = scale;
  adapter_dropout_ = dropout;
}

void Dense::merge_adapter() {
  if (!lora_A.defined()) return;
  const Tensor merged = base_weight() + matmul(lora_B, lora_A) * adapter_scale_;
  if (weight.defined()) {
    assign(weight, merged);
  } else {
    stored_weight_ = FrozenTensor(merged);
  }
  lora_A = lora_B = Parameter();
}

Convolution::Convolution(std::size_t axes, std::int64_t in_channels, std::int64_t out_channels,
                         const Ints& kernel_size, const ConvLayerOptions& options,
                         std::optional<Ints> output_padding)
    : options_{{}, options.stride, options.padding, options.dilation, options.group, options.pad_mode},
      output_padding_(std::move(output_padding)) {
  for (const Ints& sizes :
       {Ints{in_channels, out_channels, options.group}, kernel_size, options.stride, options.dilation})
    require_positive("a convolution", sizes);
  if (in_channels % options.group != 0 || out_channels % options.group != 0)
    fail("{} groups do not divide {} and {} channels", options.group, in_channels, out_channels);
  check_padding(options.pad_mode, options.padding);
  Shape shape = output_padding_ ? Shape{in_channels, out_channels / options.group}
                                : Shape{out_channels, in_channels / options.group};
  for (std::size_t axis = 0; axis < axes; ++axis) shape.push_back(kernel_size[axis]);
  const std::int64_t fan_in = (shape.count() / shape[0]).value();
  weight = parameter("weight", given_or_within(options.weight_init, fan_in), shape, options.dtype);
  if (options.has_bias)
    bias = parameter("bias", given_or_within(options.bias_init, fan_in), {out_channels}, options.dtype);
}

Tensor Convolution::construct(const Tensor& x) const {
  ConvOptions options = options_;
  options.bias = bias;
  return output_padding_ ? conv_transpose(x, weight, options, *output_padding_) : conv(x, weight, options);
}

Pooling::Pooling(bool is_max, Ints kernel_size, const Ints& stride, const PoolLayerOptions& options)
    : is_max_(is_max),
      kernel_(std::move(kernel_size)),
      options_{.strides = stride,
               .pads = options.padding,
               .pad_mode = options.pad_mode,
               .ceil_mode = options.ceil_mode},
      counts_padding_(options.count_include_pad && options.pad_mode == PadMode::pad) {
  require_positive("pooling", kernel_);
  require_positive("pooling", stride);
  check_padding(options.pad_mode, options.padding);
}

Tensor Pooling::construct(const Tensor& x) const {
  if (x.rank() != kernel_.size() + 2)
    fail("pooling: expected [batch, channels] and {} spatial axes, got {}", kernel_.size(), x.type());
  return is_max_ ? max_pool(x, kernel_, options_) : avg_pool(x, kernel_, options_, counts_padding_);
}

AdaptivePooling::AdaptivePooling(bool is_max, Ints output_size)
    : is_max_(is_max), sizes_(std::move(output_size)) {
  require_positive("adaptive pooling", sizes_);
}

Tensor AdaptivePooling::construct(const Tensor& x) const {
  return is_max_ ? adaptive_max_pool(x, sizes_) : adaptive_avg_pool(x, sizes_);
}

Tensor GlobalAvgPool::construct(const Tensor& x) {
  if (x.rank() < 3) fail("GlobalAvgPool: expected [batch, channels, spatial...], got {}", x.type());
  Ints axes;
  for (std::int64_t axis = 2; axis < std::ssize(x.shape()); ++axis) axes.push_back(axis);
  return mean(x, axes);
}

Tensor Flatten::construct(const Tensor& x) { return flatten(x, 1); }

Embedding::Embedding(std::int64_t vocab_size, std::int64_t embedding_size, const EmbeddingOptions& options)
    : padding_idx_(options.padding_idx) {
  require_positive("Embedding", {vocab_size, embedding_size});
  if (padding_idx_ && (*padding_idx_ < 0 || *padding_idx_ >= vocab_size))
    fail("Embedding: padding_idx {} is not in [0, {})", *padding_idx_, vocab_size);
  const auto table = [rows = options.embedding_table ? options.embedding_table : init::normal(),
                      padding = padding_idx_](const Shape& shape, Generator& random) {
    return padding ? where(unsqueeze(arange(shape[0]), {1}) == *padding, 0, rows(shape, random))
                   : rows(shape, random);
  };
  embedding_table = parameter("embedding_table", table, {vocab_size, embedding_size}, options.dtype);
}

Tensor Embedding::construct(const Tensor& ids) const {
  ensure(ids >= 0, "Embedding: an id is negative");  // it would count from the end
  const Tensor rows =
      gather(embedding_table,
             is_integer(ids.dtype()) && ids.dtype() != DType::int32 ? cast(ids, DType::int64) : ids);
  return padding_idx_ ? where(unsqueeze(ids, {-1}) == *padding_idx_, stop_gradient(rows), rows)
                      : Tensor(rows);
}

Dropout::Dropout(double p) : p_(checked_dropout(p)) {}

Tensor Dropout::construct(const Tensor& x) const { return training() ? dropout(x, p_) : x; }

PReLU::PReLU(std::int64_t channels, double slope) {
  require_positive("PReLU", {channels});
  w = parameter("w", init::constant(slope), {channels});
}

Tensor PReLU::construct(const Tensor& x) const {
  return leaky_relu(x, reshape(w, w.count() == 1 ? Shape() : channel_shape(w.dim(0), x)));
}

}  // namespace engine::nn
