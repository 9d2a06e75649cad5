// Unless an initialiser is given, weights and biases start uniform within 1 / sqrt(fan-in).
#pragma once

#include "engine/nn/cell.hpp"
#include "engine/ops/activation.hpp"
#include "engine/ops/convolution.hpp"

namespace engine::nn {

struct DenseOptions {
  bool has_bias = true;
  Initializer weight_init{};
  Initializer bias_init{};
  DType dtype = DType::float32;
};

/// `x * weight^T + bias` on the last axis.
class Dense : public CellOf<Dense> {
 public:
  using Options = DenseOptions;

  Dense(std::int64_t in_channels, std::int64_t out_channels, const DenseOptions& options = {});
  Tensor construct(const Tensor& x) const;

  Parameter weight;  // [out, in]
  Parameter bias;
};

struct ConvLayerOptions {
  Ints stride{1};
  PadMode pad_mode = PadMode::same;
  /// Needs PadMode::pad. One per axis for both ends, or all the starts and then all the ends.
  Ints padding{0};
  Ints dilation{1};
  std::int64_t group = 1;
  bool has_bias = false;
  Initializer weight_init{};
  Initializer bias_init{};
  DType dtype = DType::float32;
};

/// What the convolution layers share. A kernel size is one number for all axes, or one each.
class Convolution : public CellOf<Convolution> {
 public:
  using Options = ConvLayerOptions;

  Tensor construct(const Tensor& x) const;

  Parameter weight;
  Parameter bias;

 protected:
  Convolution(std::size_t axes, std::int64_t in_channels, std::int64_t out_channels, const Ints& kernel_size,
              const ConvLayerOptions& options, std::optional<Ints> output_padding = std::nullopt);

 private:
  ConvOptions options_;
  std::optional<Ints> output_padding_;  // if it is transposed
};

/// The weight is [out, in / group, kernel...].
struct Conv1d : Convolution {
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const ConvLayerOptions& options = {})
      : Convolution(1, in_channels, out_channels, {kernel_size}, options) {}
};

/// The size of a window or of its step: a number, or `{height, width}`.
struct Size2d : Ints {
  Size2d(std::int64_t both) : Ints{both, both} {}
  Size2d(std::int64_t height, std::int64_t width) : Ints{height, width} {}
};

struct Conv2d : Convolution {
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Size2d& kernel_size,
         const ConvLayerOptions& options = {})
      : Convolution(2, in_channels, out_channels, kernel_size, options) {}
};

/// The weight is [in, out / group, kernel...]. With PadMode::same the output is `stride` times the input.
struct ConvTranspose2d : Convolution {
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const Size2d& kernel_size,
                  const ConvLayerOptions& options = {}, const Size2d& output_padding = 0)
      : Convolution(2, in_channels, out_channels, kernel_size, options, output_padding) {}
};

struct PoolLayerOptions {
  PadMode pad_mode = PadMode::valid;
  /// As for a convolution.
  Ints padding{0};
  bool ceil_mode = false;
  /// For an average.
  bool count_include_pad = true;
};

class Pooling : public CellOf<Pooling> {
 public:
  using Options = PoolLayerOptions;

  Tensor construct(const Tensor& x) const;

 protected:
  Pooling(bool is_max, Ints kernel_size, const Ints& stride, const PoolLayerOptions& options);

 private:
  bool is_max_;
  Ints kernel_;
  PoolOptions options_;
  bool counts_padding_;
};

struct MaxPool1d : Pooling {
  MaxPool1d(std::int64_t kernel_size, std::int64_t stride, const PoolLayerOptions& options = {})
      : Pooling(true, {kernel_size}, {stride}, options) {}
};
struct MaxPool2d : Pooling {
  MaxPool2d(const Size2d& kernel_size, const Size2d& stride, const PoolLayerOptions& options = {})
      : Pooling(true, kernel_size, stride, options) {}
};
struct AvgPool1d : Pooling {
  AvgPool1d(std::int64_t kernel_size, std::int64_t stride, const PoolLayerOptions& options = {})
      : Pooling(false, {kernel_size}, {stride}, options) {}
};
struct AvgPool2d : Pooling {
  AvgPool2d(const Size2d& kernel_size, const Size2d& stride, const PoolLayerOptions& options = {})
      : Pooling(false, kernel_size, stride, options) {}
};

/// From [batch, channels, spatial...] to [batch, channels].
struct GlobalAvgPool : CellOf<GlobalAvgPool> {
  static Tensor construct(const Tensor& x);
};

/// Merges all axes after the first.
struct Flatten : CellOf<Flatten> {
  static Tensor construct(const Tensor& x);
};

struct EmbeddingOptions {
  /// Normal with sigma 0.01 unless given.
  Initializer embedding_table{};
  /// This row starts as zeros and gets no gradient.
  std::optional<std::int64_t> padding_idx{};
  DType dtype = DType::float32;
};

class Embedding : public CellOf<Embedding> {
 public:
  using Options = EmbeddingOptions;

  Embedding(std::int64_t vocab_size, std::int64_t embedding_size, const EmbeddingOptions& options = {});
  Tensor construct(const Tensor& ids) const;

  Parameter embedding_table;

 private:
  std::optional<std::int64_t> padding_idx_;
};

/// `dropout` while training.
class Dropout : public CellOf<Dropout> {
 public:
  explicit Dropout(double p = 0.5);
  Tensor construct(const Tensor& x) const;

 private:
  double p_;
};

// ---- Activations

class Activation : public CellOf<Activation> {
 public:
  Tensor construct(const Tensor& x) const { return function_(x); }

 protected:
  explicit Activation(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}

 private:
  std::function<Tensor(const Tensor&)> function_;
};

struct ReLU : Activation {
  ReLU() : Activation(relu) {}
};
struct ReLU6 : Activation {
  ReLU6() : Activation(relu6) {}
};
struct Sigmoid : Activation {
  Sigmoid() : Activation(sigmoid) {}
};
struct Tanh : Activation {
  Tanh() : Activation(tanh) {}
};
struct SiLU : Activation {
  SiLU() : Activation(silu) {}
};
struct Softplus : Activation {
  Softplus() : Activation(softplus) {}
};
/// By default the approximation by tanh, as in MindSpore.
struct GELU : Activation {
  explicit GELU(bool approximate = true) : Activation(approximate ? gelu_tanh : gelu) {}
};
struct LeakyReLU : Activation {
  explicit LeakyReLU(double alpha = 0.2)
      : Activation([alpha](const Tensor& x) { return leaky_relu(x, alpha); }) {}
};
struct ELU : Activation {
  explicit ELU(double alpha = 1) : Activation([alpha](const Tensor& x) { return elu(x, alpha); }) {}
};
struct Softmax : Activation {
  explicit Softmax(std::int64_t axis = -1)
      : Activation([axis](const Tensor& x) { return softmax(x, axis); }) {}
};
struct LogSoftmax : Activation {
  explicit LogSoftmax(std::int64_t axis = -1)
      : Activation([axis](const Tensor& x) { return log_softmax(x, axis); }) {}
};

/// A leaky ReLU that learns one slope, or one for each channel of axis 1.
class PReLU : public CellOf<PReLU> {
 public:
  explicit PReLU(std::int64_t channels = 1, double slope = 0.25);
  Tensor construct(const Tensor& x) const;

  Parameter w;
};

}  // namespace engine::nn
