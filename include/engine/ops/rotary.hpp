/// @file
/// Rotary position embedding: each pair of a head's elements turns by its position times a frequency.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/core/tensor.hpp"

namespace engine {

/// How the frequencies are lowered for a longer context than the model was first trained on.
enum class RotaryScaling : std::uint8_t {
  none,
  linear,  ///< All are divided by the factor.
  llama3,  ///< The slow ones are divided, and a band between is blended by its number of turns.
  yarn,    ///< The same, but blended by the pair's number. The results are also scaled up.
};

/// The options of RotaryEmbedding. Pair i of a width of d has the frequency `base^(-2i / d)`.
struct RotaryOptions {
  double base = 10000;
  /// Whether a pair is two neighbours. Otherwise its elements lie half the width apart.
  bool interleaved = false;
  RotaryScaling scaling = RotaryScaling::none;
  double factor = 1;
  /// For llama3 and yarn, the context before it was extended.
  std::int64_t original_length = 0;
  double slow_turns = 1;  ///< A pair that turns less often within that context is slowed by the whole factor.
  double fast_turns = 0;  ///< One that turns more often is left alone. 0 means 4 for llama3 and 32 for yarn.
  /// Multiplies the turned elements. 0 means `1 + 0.1 log(factor)` for yarn, and otherwise 1.
  double magnitude = 0;
  /// If there are any, one for each pair, by which its frequency is divided as well.
  std::vector<float> divisors{};
};

/// The frequency of each of the `width / 2` pairs, in radians per position.
std::vector<float> rotary_frequencies(std::int64_t width, const RotaryOptions& options = {});

/// The angles for some positions, which all layers can share.
class RotaryEmbedding {
 public:
  /// `positions` broadcasts to the axes of x before its last, as [length] does to [batch, heads, length].
  RotaryEmbedding(const Tensor& positions, std::int64_t width, const RotaryOptions& options = {});

  /// x with the first `width` elements of each row turned.
  Tensor operator()(const Located<Tensor>& x) const;

 private:
  Tensor cosines_;
  Tensor sines_;
  bool interleaved_;
};

}  // namespace engine
