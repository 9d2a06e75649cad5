// The handles of the built-in operators. Passes, gradients and backends name an operator as `op::conv`, so a
// misspelt name does not compile. Its name as text is for files and messages.
#pragma once

#include "engine/graph/op.hpp"
#include "ir/attribute_keys.hpp"

// clang-format off

/// What the graph itself gives meaning to; see ir/control_ops.hpp. They cannot be applied by name.
#define ENGINE_CONTROL_OPERATORS(X) \
  X(switch_layer) X(switch_) X(partial) X(call) X(while_loop) X(measure) X(branch) X(fused) X(uninitialized) \
  X(read) X(assign) X(barrier) X(enter) X(leave) X(gradient) X(vmap) X(copy) X(check_finite) X(prefix) \
  X(push) X(pop) X(merge) X(push_rows) X(pop_rows)

/// Those with a record in src/ops or src/io/debug.
#define ENGINE_TENSOR_OPERATORS(X) \
  X(abs) X(acos) X(acosh) X(add) X(all_gather) X(all_reduce) X(all_to_all) X(amax) X(amin) X(arange) \
  X(argmax) X(argmin) X(asin) X(asinh) X(atan) X(atan2) X(atanh) X(attention) X(attention_gradient) \
  X(avg_pool) X(avg_pool_gradient) X(batch_norm) X(bit_cast) X(bitwise_and) X(bitwise_or) X(bitwise_xor) \
  X(broadcast) X(broadcast_to) X(cast) X(ceil) X(channel_moments) X(channel_sums) X(cholesky) X(clamp) \
  X(cofactors) X(collect_rows) X(concat) X(conv) X(conv_transpose) X(conv_weight_gradient) X(cos) X(cosh) \
  X(cumprod) X(cumsum) X(dequantize) X(det) X(dispatch_rows) X(div) X(dropout) X(dynamic_quantization) \
  X(eigh) X(elu) X(ensure) X(equal) X(erf) X(exp) X(expm1) X(fft) X(floor) X(floor_div) X(fmod) X(gather) \
  X(gather_elements) X(gather_nd) X(gelu) X(gelu_slope) X(gelu_tanh) X(greater) X(greater_equal) X(gru) \
  X(gru_gradient) X(image_moments) X(integer_conv) X(integer_matmul) X(interleave) X(is_finite) X(is_nan) \
  X(layer_norm) X(layer_norm_gradient) X(leaky_relu) X(less) X(less_equal) X(log) X(log1p) X(log_softmax) \
  X(logcumsumexp) X(logical_and) X(logical_not) X(logical_or) X(lstm) X(lstm_gradient) X(matmul) X(max_pool) \
  X(max_pool_gradient) X(max_pool_select) X(maximum) X(mean) X(minimum) X(mod) X(mul) X(neg) \
  X(non_max_suppression) X(not_equal) X(pad) X(position_in) X(pow) X(print) X(prod) X(qr) X(quantize) \
  X(random_normal) X(random_uniform) X(receive) X(reduce_scatter) X(relu) X(relu6) X(repeat_blocks) \
  X(reshape) X(rms_norm) X(rotary) X(round) X(running_batch_norm) X(safe_softmax) X(scatter) X(scatter_add) \
  X(scatter_add_elements) X(scatter_add_nd) X(send) X(shard) X(shift_left) X(shift_right) X(sigmoid) X(sign) \
  X(silu) X(sin) X(sinh) X(sizes_as_tensor) X(slice) X(softmax) X(softplus) X(solve) X(sqrt) \
  X(stop_gradient) X(sub) X(sum) X(sum_of_squares) X(sum_to) X(svd) X(tan) X(tanh) X(tensordump) \
  X(top_indices) X(transpose) X(tree_ensemble) X(true_positions) X(trunc_div) X(unpack) X(unslice) \
  X(weighted_gather) X(where)

#define ENGINE_OPERATORS(X) ENGINE_CONTROL_OPERATORS(X) ENGINE_TENSOR_OPERATORS(X)

// clang-format on

namespace engine::detail {
namespace op {

enum Id : std::uint16_t {
  hosts,  // any that a host or a backend has defined
#define ENGINE_ENUMERATOR(name) name,
  ENGINE_OPERATORS(ENGINE_ENUMERATOR)
#undef ENGINE_ENUMERATOR
      count,
  // The passes in src/dist add these to a rank's graph, and hold their records.
  layout,
  own_rows,
  from_ranks,
  begin_sum,
  finish_sums,
};

std::string_view name(Id id);
/// The handle with this name, or `hosts`.
Id named(std::string_view name);

constexpr bool is_control(Id id) { return id >= switch_layer && id <= pop_rows; }
/// See ir/stacks.hpp.
constexpr bool uses_stack(Id id) { return id >= push && id <= pop_rows; }

}  // namespace op

/// The operator's record, which the registry holds.
const Op& builtin(op::Id id);

}  // namespace engine::detail
