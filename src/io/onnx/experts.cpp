// A mixture of experts, as a `switch_layer` that chooses for each token.
#include "engine/graph/control.hpp"
#include "io/onnx/fused_layers.hpp"

namespace engine::detail::onnx {
namespace {

class Experts {
 public:
  explicit Experts(Call& call)
      : call_(call),
        activation_(call.choice("activation_type", {"relu", "gelu", "silu", "swiglu", "identity"})),
        fusion_(call.integer("swiglu_fusion", 0)),
        alpha_(call.real("activation_alpha", 1)),
        beta_(call.real("activation_beta", 0)),
        limit_(call.real("swiglu_limit", HUGE_VAL)) {
    if (call.flag("use_sparse_mixer") || call.flag("swiglu_limit_after_activation"))
      unsupported("use_sparse_mixer or swiglu_limit_after_activation");
  }

  Tensor run(std::int64_t expert, const Tensor& x) const {
    const auto layer = [&](std::size_t weight, const Tensor& input) {
      return linear(input, select(call_[weight], 0, expert),
                    call_.has_input(weight + 1) ? select(call_[weight + 1], 0, expert) : Tensor());
    };
    const Tensor hidden = layer(2, x);
    if (activation_ != "swiglu") {
      const Tensor active = activation_ == "relu"   ? relu(hidden)
                            : activation_ == "silu" ? silu(hidden)
                            : activation_ == "gelu" ? gelu_tanh(hidden)
                                                    : hidden;
      return layer(4, call_.has_input(6) ? active * layer(6, x) : active);
    }
    const Tensors parts = call_.has_input(6) ? Tensors{hidden, layer(6, x)}
                          : fusion_ == 2     ? split(hidden, 1, Shape(2, hidden.dim(1) / 2))
                                         : Tensors{slice(hidden, 1, 0, {}, 2), slice(hidden, 1, 1, {}, 2)};
    const Tensor gate = minimum(parts[0], limit_);
    return layer(4, gate * sigmoid(gate * alpha_) * (clamp(parts[1], -limit_, limit_) + beta_));
  }

 private:
  const Call& call_;
  std::string_view activation_;
  std::int64_t fusion_;
  double alpha_;
  double beta_;
  double limit_;
};

}  // namespace

Tensor convert_mixture_of_experts(Call& call) {
  constexpr std::int64_t most_experts = max_layers;
  const Experts experts(call);
  require_rank(call[1], 2, 2);
  require_rank(call[2], 3, 3);
  const Dim tokens = call[1].dim(0);
  const std::int64_t count = call[2].dim(0).value();
  const std::int64_t k = call.integer("k", 1);
  if (count > most_experts || k < 1 || k > count)
    fail("it cannot choose {} of {} experts; the limit is {}", k, count, most_experts);
  const Tensor x = reshape(call[0], {tokens, call[0].dim(-1)});

  const Top best = top_k(softmax(widened(call[1])), k);
  const Tensor shares =
      call.flag("normalize_routing_weights") ? best.values / sum(best.values, {1}, true) : best.values;
  std::vector<Function> layers;
  for (std::int64_t expert = 0; expert < count; ++expert)
    layers.emplace_back([&, expert](const Tensor& rows) { return experts.run(expert, rows); });
  return reshape(switch_layer(best.indices, shares, layers)(x).tensor(), call[0].shape());
}

}  // namespace engine::detail::onnx
