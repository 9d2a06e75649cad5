/// @file
/// Making a model smaller and faster, as `enginectl quantize` does.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "engine/graph/graph.hpp"

namespace engine {

/// What `quantize_model` makes of the weights of matrix products, convolutions and embedding tables.
enum class QuantizeTo : std::uint8_t {
  int8,     ///< With a scale for each output channel. The layers' inputs are quantised too.
  int4,     ///< With a scale and a zero point for each block. Convolutions get float16.
  float16,  ///< The activations keep their dtype.
  bfloat16,
};

/// The options of `quantize_model`.
struct QuantizeOptions {
  QuantizeTo to = QuantizeTo::int8;
  /// Typical inputs, by name, for one run each. The errors are measured on them. For int8 they also set the
  /// range of each layer's input; without any, every run finds those ranges anew.
  std::vector<NamedTensors> data{};
  /// Finds the ranges in every run although there is data.
  bool dynamic = false;
  /// The names of weights to leave as they are, together with their layers.
  std::vector<std::string> skip{};
  /// For int4: how many weights share a scale. It is a power of two from 16 to 1024.
  std::int64_t block_size = 32;
  /// For the runs; 0 means every CPU that the process may use.
  int threads = 0;
  /// Called after each run, with the number that are done and the number of all.
  std::function<void(std::size_t done, std::size_t total)> progress{};
};

/// The L2 norm of a difference over that of the original values.
struct NamedError {
  std::string name;
  double error = 0;
};

/// What `quantize_model` returns. Without data it has no errors.
struct QuantizedModel {
  Graph graph;
  /// How many weights were converted.
  std::size_t converted = 0;
  /// The error of each floating output.
  std::vector<NamedError> outputs{};
  /// The error that each layer adds by itself, under the name of its weight; the largest first.
  std::vector<NamedError> layers{};
};

/// A model with the same inputs and outputs, and weights in fewer bits. A batch norm after a convolution is
/// folded into it first. Quantised weights are frozen, and gradients pass through them to the other weights.
/// Throws ValueError for an unknown name, data that does not fit, or a weight or range that is not finite.
QuantizedModel quantize_model(const Graph& graph, const QuantizeOptions& options = {});

}  // namespace engine
