// Sequences are [steps, batch, features], or [batch, steps, features] with `batch_first`. A state is
// [layers * directions, batch, hidden], and zeros if none is given. `lengths` is as in RecurrentOptions.
#pragma once

#include "engine/nn/cell.hpp"
#include "engine/ops/recurrent.hpp"

namespace engine {
namespace nn {

struct RnnOptions {
  std::int64_t num_layers = 1;
  bool has_bias = true;
  bool batch_first = false;
  /// Between layers, while training.
  double dropout = 0;
  bool bidirectional = false;
};

}  // namespace nn

namespace detail {

/// The layers and directions of an LSTM or GRU.
class RecurrentStack {
 public:
  using AddParameter = std::function<Parameter(const std::string& name, const Initializer&, const Shape&)>;

  RecurrentStack(bool is_lstm, std::int64_t input_size, std::int64_t hidden_size,
                 const nn::RnnOptions& options, const AddParameter& add);
  RecurrentResult run(Tensor x, const Tensor& h, const Tensor& c, const Tensor& lengths, bool training) const;

 private:
  bool is_lstm_;
  nn::RnnOptions options_;
  std::vector<RecurrentWeights> weights_;  // by layer, then direction
};

}  // namespace detail

namespace nn {

/// Its parameters are `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, the same with `_reverse`,
/// and so on for each layer.
class LSTM : public CellOf<LSTM> {
 public:
  using Options = RnnOptions;

  using State = std::pair<Tensor, Tensor>;  // h and c

  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RnnOptions& options = {});
  /// The last layer's h at each step, and the final state.
  std::pair<Tensor, State> construct(const Tensor& x, const State& state = {},
                                     const Tensor& lengths = {}) const;

 private:
  detail::RecurrentStack stack_;
};

class GRU : public CellOf<GRU> {
 public:
  using Options = RnnOptions;

  GRU(std::int64_t input_size, std::int64_t hidden_size, const RnnOptions& options = {});
  std::pair<Tensor, Tensor> construct(const Tensor& x, const Tensor& h = {},
                                      const Tensor& lengths = {}) const;

 private:
  detail::RecurrentStack stack_;
};

}  // namespace nn
}  // namespace engine
