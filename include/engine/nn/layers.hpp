/// @file
/// Dense, convolution, pooling, resizing, embedding, dropout and activation layers.
#pragma once

#include "engine/nn/cell.hpp"
#include "engine/ops/activation.hpp"
#include "engine/ops/convolution.hpp"
#include "engine/ops/interpolation.hpp"
#include "engine/ops/quantization.hpp"

namespace engine::nn {

/// The options of Dense. Without an initialiser, values start uniform within `1 / sqrt(in_channels)` of 0.
struct DenseOptions {
  bool has_bias = true;
  Initializer weight_init{};
  Initializer bias_init{};
  DType dtype = DType::float32;
};

/// A fully connected layer, PyTorch's `Linear`: `x * weight^T + bias` on the last axis.
class Dense : public CellOf<Dense> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = DenseOptions;

  /// Makes a weight of [out_channels, in_channels] and, by default, a bias.
  Dense(std::int64_t in_channels, std::int64_t out_channels, const DenseOptions& options = {});
  /// A layer that keeps a stored weight of [out_channels, in_channels] as it is, and computes in float32. It
  /// has no parameters, so only an adapter trains it.
  explicit Dense(FrozenTensor stored_weight, const Tensor& stored_bias = {});
  /// From [..., in_channels] to [..., out_channels].
  Tensor construct(const Tensor& x) const;

  /// The weight's values, whether it is a parameter or stored, without the adapter.
  Tensor base_weight() const { return weight.defined() ? Tensor(weight) : stored_weight_.values(); }
  /// Undefined if the weight is a parameter.
  const FrozenTensor& stored_weight() const { return stored_weight_; }
  /// [out_channels, in_channels]
  Shape weight_shape() const { return weight.defined() ? weight.shape() : stored_weight_.shape(); }

  /// Gives the layer a low-rank adapter in place of any other: the weight counts as `weight + scale * b * a`.
  /// In training mode the adapter's input passes `dropout`. `add_lora` does this for a whole network.
  void set_adapter(const Tensor& a, const Tensor& b, double scale, double dropout = 0);
  /// The `scale` that `set_adapter` was given.
  double adapter_scale() const { return adapter_scale_; }
  /// Adds the adapter, if there is one, to the weight and removes it. A stored weight becomes float32.
  void merge_adapter();

  Parameter weight;  ///< [out_channels, in_channels], or undefined if it is stored.
  Parameter bias;    ///< [out_channels], or undefined without `has_bias`.
  Parameter lora_A;  ///< [rank, in_channels], or undefined without an adapter.
  Parameter lora_B;  ///< [out_channels, rank]

 private:
  FrozenTensor stored_weight_;
  Tensor stored_bias_;
  double adapter_scale_ = 0;
  double adapter_dropout_ = 0;
};

/// The options of the convolution layers. The defaults are MindSpore's: "same" padding and no bias. Without
/// an initialiser, values start uniform within `1 / sqrt(fan_in)` of 0.
struct ConvLayerOptions {
  Ints stride{1};
  PadMode pad_mode = PadMode::same;
  /// With PadMode::pad, the zeros to add: one count per axis for both ends, or all starts, then all ends.
  Ints padding{0};
  Ints dilation{1};        ///< The distance between the kernel's taps.
  std::int64_t group = 1;  ///< Splits the channels into this many independent convolutions.
  bool has_bias = false;
  Initializer weight_init{};
  Initializer bias_init{};
  DType dtype = DType::float32;
};

/// The base of the convolution layers, such as Conv2d and ConvTranspose2d.
class Convolution : public CellOf<Convolution> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = ConvLayerOptions;

  /// From [batch, in_channels, spatial...] to [batch, out_channels, spatial...].
  Tensor construct(const Tensor& x) const;

  Parameter weight;
  Parameter bias;  ///< [out_channels], or undefined without `has_bias`.

 protected:
  /// A convolution over `axes` spatial axes, which is transposed if `output_padding` is given.
  Convolution(std::size_t axes, std::int64_t in_channels, std::int64_t out_channels, const Ints& kernel_size,
              const ConvLayerOptions& options, std::optional<Ints> output_padding = std::nullopt);

 private:
  ConvOptions options_;
  std::optional<Ints> output_padding_;  // if it is transposed
};

/// A convolution over [batch, channels, length]. By default it pads as PadMode::same and has no bias.
struct Conv1d : Convolution {
  /// Makes a weight of [out_channels, in_channels / group, kernel_size].
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const ConvLayerOptions& options = {})
      : Convolution(1, in_channels, out_channels, {kernel_size}, options) {}
};

/// The size of a window or of its step: a number, or `{height, width}`.
struct Size2d : Ints {
  /// The same size for height and width.
  Size2d(std::int64_t both) : Ints{both, both} {}
  /// A size for each axis, as in `{3, 5}`.
  Size2d(std::int64_t height, std::int64_t width) : Ints{height, width} {}
};

/// A convolution over [batch, channels, height, width]. By default it pads as PadMode::same and has no bias.
struct Conv2d : Convolution {
  /// Makes a weight of [out_channels, in_channels / group, kernel height, kernel width].
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Size2d& kernel_size,
         const ConvLayerOptions& options = {})
      : Convolution(2, in_channels, out_channels, kernel_size, options) {}
};

/// The size of a window or of its step in a volume: a number, or `{depth, height, width}`.
struct Size3d : Ints {
  /// The same size for all three axes.
  Size3d(std::int64_t all) : Ints{all, all, all} {}
  /// A size for each axis, as in `{1, 3, 3}`.
  Size3d(std::int64_t depth, std::int64_t height, std::int64_t width) : Ints{depth, height, width} {}
};

/// A convolution over [batch, channels, depth, height, width], with the defaults of Conv2d.
struct Conv3d : Convolution {
  /// Makes a weight of [out_channels, in_channels / group, kernel sizes...].
  Conv3d(std::int64_t in_channels, std::int64_t out_channels, const Size3d& kernel_size,
         const ConvLayerOptions& options = {})
      : Convolution(3, in_channels, out_channels, kernel_size, options) {}
};

/// A transposed convolution over [batch, channels, length]; see ConvTranspose2d.
struct ConvTranspose1d : Convolution {
  /// Makes a weight of [in_channels, out_channels / group, kernel_size].
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
                  const ConvLayerOptions& options = {}, std::int64_t output_padding = 0)
      : Convolution(1, in_channels, out_channels, {kernel_size}, options, Ints{output_padding}) {}
};

/// A transposed convolution over [batch, channels, height, width]. With the default PadMode::same the output
/// is `stride` times as large as the input.
struct ConvTranspose2d : Convolution {
  /// Makes a weight of [in_channels, out_channels / group, kernel height, kernel width]. `output_padding`
  /// enlarges the output; it must be below the stride, and 0 with PadMode::same.
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const Size2d& kernel_size,
                  const ConvLayerOptions& options = {}, const Size2d& output_padding = 0)
      : Convolution(2, in_channels, out_channels, kernel_size, options, output_padding) {}
};

/// A transposed convolution over [batch, channels, depth, height, width]; see ConvTranspose2d.
struct ConvTranspose3d : Convolution {
  /// Makes a weight of [in_channels, out_channels / group, kernel sizes...].
  ConvTranspose3d(std::int64_t in_channels, std::int64_t out_channels, const Size3d& kernel_size,
                  const ConvLayerOptions& options = {}, const Size3d& output_padding = 0)
      : Convolution(3, in_channels, out_channels, kernel_size, options, output_padding) {}
};

/// The options of the pooling layers.
struct PoolLayerOptions {
  PadMode pad_mode = PadMode::valid;
  /// With PadMode::pad: one number per axis for both ends, or all the starts and then all the ends.
  Ints padding{0};
  /// Keeps a last window that reaches past the end.
  bool ceil_mode = false;
  /// Whether an average counts `padding` as zeros. What PadMode::same adds never counts.
  bool count_include_pad = true;
};

/// The base of the pooling layers with fixed windows, such as MaxPool2d.
class Pooling : public CellOf<Pooling> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = PoolLayerOptions;

  /// Pools x, which is [batch, channels, spatial...], to one element per window.
  Tensor construct(const Tensor& x) const;

 protected:
  /// Takes each window's maximum or else its mean, over as many axes as `kernel_size` has entries.
  Pooling(bool is_max, Ints kernel_size, const Ints& stride, const PoolLayerOptions& options);

 private:
  bool is_max_;
  Ints kernel_;
  PoolOptions options_;
  bool counts_padding_;
};

/// The largest element of each window of [batch, channels, length].
struct MaxPool1d : Pooling {
  /// Windows of `kernel_size` that start `stride` apart, by default without padding.
  MaxPool1d(std::int64_t kernel_size, std::int64_t stride, const PoolLayerOptions& options = {})
      : Pooling(true, {kernel_size}, {stride}, options) {}
};
/// The largest element of each window of [batch, channels, height, width].
struct MaxPool2d : Pooling {
  /// Windows of `kernel_size` that start `stride` apart, by default without padding.
  MaxPool2d(const Size2d& kernel_size, const Size2d& stride, const PoolLayerOptions& options = {})
      : Pooling(true, kernel_size, stride, options) {}
};
/// The largest element of each window of [batch, channels, depth, height, width].
struct MaxPool3d : Pooling {
  /// Windows of `kernel_size` that start `stride` apart, by default without padding.
  MaxPool3d(const Size3d& kernel_size, const Size3d& stride, const PoolLayerOptions& options = {})
      : Pooling(true, kernel_size, stride, options) {}
};
/// The mean of each window of [batch, channels, length].
struct AvgPool1d : Pooling {
  /// Windows of `kernel_size` that start `stride` apart, by default without padding.
  AvgPool1d(std::int64_t kernel_size, std::int64_t stride, const PoolLayerOptions& options = {})
      : Pooling(false, {kernel_size}, {stride}, options) {}
};
/// The mean of each window of [batch, channels, height, width].
struct AvgPool2d : Pooling {
  /// Windows of `kernel_size` that start `stride` apart, by default without padding.
  AvgPool2d(const Size2d& kernel_size, const Size2d& stride, const PoolLayerOptions& options = {})
      : Pooling(false, kernel_size, stride, options) {}
};
/// The mean of each window of [batch, channels, depth, height, width].
struct AvgPool3d : Pooling {
  /// Windows of `kernel_size` that start `stride` apart, by default without padding.
  AvgPool3d(const Size3d& kernel_size, const Size3d& stride, const PoolLayerOptions& options = {})
      : Pooling(false, kernel_size, stride, options) {}
};

/// The base of the layers that pool any input to one size, such as AdaptiveAvgPool2d.
class AdaptivePooling : public CellOf<AdaptivePooling> {
 public:
  /// Pools the last axes of x.
  Tensor construct(const Tensor& x) const;

 protected:
  /// Takes each window's maximum or else its mean.
  AdaptivePooling(bool is_max, Ints output_size);

 private:
  bool is_max_;
  Ints sizes_;
};

/// `adaptive_avg_pool` over the last axis.
struct AdaptiveAvgPool1d : AdaptivePooling {
  /// The mean of each of `output_size` windows.
  explicit AdaptiveAvgPool1d(std::int64_t output_size) : AdaptivePooling(false, {output_size}) {}
};
/// `adaptive_avg_pool` over the last two axes.
struct AdaptiveAvgPool2d : AdaptivePooling {
  /// The mean of each of `output_size` windows.
  explicit AdaptiveAvgPool2d(const Size2d& output_size) : AdaptivePooling(false, output_size) {}
};
/// `adaptive_avg_pool` over the last three axes.
struct AdaptiveAvgPool3d : AdaptivePooling {
  /// The mean of each of `output_size` windows.
  explicit AdaptiveAvgPool3d(const Size3d& output_size) : AdaptivePooling(false, output_size) {}
};
/// `adaptive_max_pool` over the last axis.
struct AdaptiveMaxPool1d : AdaptivePooling {
  /// The largest element of each of `output_size` windows.
  explicit AdaptiveMaxPool1d(std::int64_t output_size) : AdaptivePooling(true, {output_size}) {}
};
/// `adaptive_max_pool` over the last two axes.
struct AdaptiveMaxPool2d : AdaptivePooling {
  /// The largest element of each of `output_size` windows.
  explicit AdaptiveMaxPool2d(const Size2d& output_size) : AdaptivePooling(true, output_size) {}
};
/// `adaptive_max_pool` over the last three axes.
struct AdaptiveMaxPool3d : AdaptivePooling {
  /// The largest element of each of `output_size` windows.
  explicit AdaptiveMaxPool3d(const Size3d& output_size) : AdaptivePooling(true, output_size) {}
};

/// `interpolate` as a layer: `Upsample({.scale_factor = {2}})`.
class Upsample : public CellOf<Upsample> {
 public:
  /// The options need either `size` or `scale_factor`.
  explicit Upsample(InterpolateOptions options) : options_(std::move(options)) {}
  /// Resizes the spatial axes of x.
  Tensor construct(const Tensor& x) const { return interpolate(x, options_); }

 private:
  InterpolateOptions options_;
};

/// The mean over all spatial axes.
struct GlobalAvgPool : CellOf<GlobalAvgPool> {
  /// From [batch, channels, spatial...] to [batch, channels].
  static Tensor construct(const Tensor& x);
};

/// Merges all axes after the first.
struct Flatten : CellOf<Flatten> {
  /// From [batch, ...] to [batch, the product of the other sizes].
  static Tensor construct(const Tensor& x);
};

/// The options of Embedding.
struct EmbeddingOptions {
  /// Fills the table; by default from a normal distribution with sigma 0.01.
  Initializer embedding_table{};
  /// This row starts as zeros and gets no gradient.
  std::optional<std::int64_t> padding_idx{};
  DType dtype = DType::float32;
};

/// Looks up a learned vector for each integer id.
class Embedding : public CellOf<Embedding> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = EmbeddingOptions;

  /// Makes a table of [vocab_size, embedding_size].
  Embedding(std::int64_t vocab_size, std::int64_t embedding_size, const EmbeddingOptions& options = {});
  /// The table's row for each id, as [ids..., embedding_size]. An id outside [0, vocab_size) is an error.
  Tensor construct(const Tensor& ids) const;

  Parameter embedding_table;

 private:
  std::optional<std::int64_t> padding_idx_;
};

/// Zeroes elements at random in training mode, and does nothing otherwise.
class Dropout : public CellOf<Dropout> {
 public:
  /// `p`, in [0, 1), is the probability that an element is zeroed.
  explicit Dropout(double p = 0.5);
  /// `dropout(x, p)` in training mode, which divides the kept elements by `1 - p`; otherwise x.
  Tensor construct(const Tensor& x) const;

 private:
  double p_;
};

// ---- Activations

/// The base of the layers that apply one function and have no parameters, such as ReLU.
class Activation : public CellOf<Activation> {
 public:
  /// Applies the layer's function, which keeps the shape of x.
  Tensor construct(const Tensor& x) const { return function_(x); }

 protected:
  /// A layer that calls `function`.
  explicit Activation(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}

 private:
  std::function<Tensor(const Tensor&)> function_;
};

/// A layer that returns its input, for example in place of a head.
struct Identity : Activation {
  /// Changes nothing.
  Identity() : Activation([](const Tensor& x) { return x; }) {}
};
/// `max(x, 0)` as a layer.
struct ReLU : Activation {
  /// Applies `engine::relu`.
  ReLU() : Activation(relu) {}
};
/// `min(max(x, 0), 6)` as a layer.
struct ReLU6 : Activation {
  /// Applies `engine::relu6`.
  ReLU6() : Activation(relu6) {}
};
/// `1 / (1 + exp(-x))` as a layer.
struct Sigmoid : Activation {
  /// Applies `engine::sigmoid`.
  Sigmoid() : Activation(sigmoid) {}
};
/// The hyperbolic tangent as a layer.
struct Tanh : Activation {
  /// Applies `engine::tanh`.
  Tanh() : Activation(tanh) {}
};
/// `x * sigmoid(x)` as a layer.
struct SiLU : Activation {
  /// Applies `engine::silu`.
  SiLU() : Activation(silu) {}
};
/// `x * relu6(x + 3) / 6` as a layer.
struct HSwish : Activation {
  /// Applies `engine::hard_swish`.
  HSwish() : Activation(hard_swish) {}
};
/// `relu6(x + 3) / 6` as a layer.
struct HSigmoid : Activation {
  /// Applies `engine::hard_sigmoid`.
  HSigmoid() : Activation([](const Tensor& x) { return hard_sigmoid(x); }) {}
};
/// `log(1 + exp(x))` as a layer.
struct Softplus : Activation {
  /// Applies `engine::softplus`.
  Softplus() : Activation(softplus) {}
};
/// x times the normal distribution function of x, as a layer.
struct GELU : Activation {
  /// Applies `gelu_tanh` by default, as in MindSpore, and the exact `gelu` with false.
  explicit GELU(bool approximate = true) : Activation(approximate ? gelu_tanh : gelu) {}
};
/// A layer that gives `alpha * x` where x is negative, and x elsewhere.
struct LeakyReLU : Activation {
  /// The default slope is MindSpore's 0.2, whereas that of `leaky_relu` is 0.01.
  explicit LeakyReLU(double alpha = 0.2)
      : Activation([alpha](const Tensor& x) { return leaky_relu(x, alpha); }) {}
};
/// A layer that gives `alpha * (exp(x) - 1)` where x is negative, and x elsewhere.
struct ELU : Activation {
  /// The output tends to `-alpha` for very negative x.
  explicit ELU(double alpha = 1) : Activation([alpha](const Tensor& x) { return elu(x, alpha); }) {}
};
/// `exp(x) / sum(exp(x))` as a layer.
struct Softmax : Activation {
  /// Normalises along this axis, by default the last.
  explicit Softmax(std::int64_t axis = -1)
      : Activation([axis](const Tensor& x) { return softmax(x, axis); }) {}
};
/// `x - log(sum(exp(x)))` as a layer.
struct LogSoftmax : Activation {
  /// Normalises along this axis, by default the last.
  explicit LogSoftmax(std::int64_t axis = -1)
      : Activation([axis](const Tensor& x) { return log_softmax(x, axis); }) {}
};

/// A leaky ReLU that learns one slope, or one for each channel of axis 1.
class PReLU : public CellOf<PReLU> {
 public:
  /// Makes `channels` slopes that all start at `slope`.
  explicit PReLU(std::int64_t channels = 1, double slope = 0.25);
  /// `w * x` where x is negative, and x elsewhere.
  Tensor construct(const Tensor& x) const;

  Parameter w;  ///< The slopes, [channels].
};

}  // namespace engine::nn
