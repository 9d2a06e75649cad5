#pragma once

#include <map>

#include "engine/io/quantizer.hpp"
#include "engine/ops/quantization.hpp"
#include "passes/rewriter.hpp"

namespace engine::detail {

/// A matmul, convolution or gather with a large constant weight.
struct WeightedLayer {
  static std::optional<WeightedLayer> find(const Rewriter& rewriter, const Node& node);

  std::size_t weight_input() const { return is_table ? 0 : 1; }

  std::string name;  // its weight's
  ValueId source;    // the constant that the weight is, or is cut from
  Tensor weight;
  bool is_transposed;  // on its way into the layer
  bool is_table;
};

/// The least and the largest value of each layer's input, by the value that the layer computes.
using InputRanges = std::map<ValueId, std::pair<float, float>>;

/// Records the converted form of layers. A weight is converted once, however many layers read it.
class LayerConverter {
 public:
  LayerConverter(const QuantizeOptions& options, InputRanges ranges)
      : options_(options), ranges_(std::move(ranges)) {}

  /// Undefined if the layer stays as it is.
  Tensor converted(Rewriter& rewriter, const Node& node, const WeightedLayer& layer);
  /// How a convolution's input is quantised, if that is fixed.
  std::optional<Quantization> fixed_quantization(ValueId layer_output) const;
  std::size_t converted_weights() const { return weights_.size(); }

 private:
  struct StoredWeight {
    Tensor stored;
    std::optional<Quantization> quantization;
    Tensor original;  // its address is part of the key, so no other weight may get it
  };

  StoredWeight convert(const Node& node, const WeightedLayer& layer) const;
  Tensor read_weight(Rewriter& rewriter, const Node& node, const WeightedLayer& layer);

  const QuantizeOptions& options_;
  InputRanges ranges_;
  std::map<std::string, StoredWeight> weights_;
};

}  // namespace engine::detail
