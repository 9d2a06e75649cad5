// A mixture of experts. Each expert takes its own tokens, in blocks of one size, so a loop with fixed shapes
// serves any routing.
#include "io/onnx/fused_layers.hpp"
#include "io/onnx/repeat.hpp"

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
  constexpr std::int64_t most_experts = 4096;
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
  const Tensor is_routed = unsqueeze(arange(count), {1, 2}) == best.indices;
  const Tensor gates = cast(sum(where(is_routed, shares, 0), {2}), x.dtype());  // [experts, tokens]
  const Tensor loads = sum(is_routed, {1, 2});
  const Tensor queues = argsort(any(is_routed, {2}), 1, true);
  // About half an average load, so that little of a last block is wasted.
  const Dim block = min(max(min(tokens, 4), (tokens * k / (2 * count) + 5) / 6 * 6), 96);

  Tensor y = broadcast_to(TensorLike(0).as(x.dtype()), x.shape());
  for (std::int64_t expert = 0; expert < count; ++expert) {
    const Tensor load = select(loads, 0, expert);
    const auto take_block = [&](const Tensor& counter, const Tensors& state) {
      const Tensor places = counter * as_scalar(block) + arange(block);
      const Tensor rows = gather(select(queues, 0, expert), minimum(places, load - 1));
      const Tensor results =
          experts.run(expert, gather(x, rows)) * unsqueeze(gather(select(gates, 0, expert), rows), {1});
      return LoopStep{{scatter_nd(state[0], unsqueeze(rows, {1}),
                                  where(unsqueeze(places < load, {1}), results, 0), Scatter::add)}};
    };
    y = repeat({trunc_div(load + as_scalar(block - 1), as_scalar(max(block, 1)))}, {y}, 0, take_block)
            .state[0];
  }
  return reshape(y, call[0].shape());
}

}  // namespace engine::detail::onnx
