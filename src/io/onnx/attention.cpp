#include "ops/attention.hpp"

#include "io/onnx/attention.hpp"
#include "io/onnx/repeat.hpp"
#include "ops/scalar_math.hpp"

namespace engine::detail::onnx {
namespace {

constexpr double excluded = lowest_value<double>;

/// `product` of x and `shared`, where the heads of x that share a head of that are rows of one matrix.
template <class Product>
Tensor by_shared_heads(const Tensor& x, const Tensor& shared, const Product& product) {
  const Dim& groups = shared.dim(1);
  if (groups == x.dim(1)) return product(x);
  const Tensor y = product(reshape(x, {x.dim(0), groups, x.dim(1) / groups * x.dim(2), x.dim(3)}));
  return reshape(y, {y.dim(0), x.dim(1), x.dim(2), y.dim(3)});
}

AttentionOptions attention_options(Call& call, const Tensor& query, const Dim& keys) {
  AttentionOptions options{.mask = call.optional_input(3), .scale = call.real("scale", 0)};
  if (options.mask.defined()) {
    const bool is_bool = options.mask.dtype() == DType::boolean;
    options.mask = with_length(is_bool ? options.mask : cast(options.mask, query.dtype()), -1, keys,
                               is_bool ? 0 : excluded);
  }
  const bool is_causal = call.flag("is_causal");
  const std::int64_t left = call.integer("left_window_size", -1);
  const std::int64_t right = call.integer("right_window_size", -1);
  const Tensor lengths = call.has_input(6) ? unsqueeze(call[6], {1, 2, 3}) : Tensor();
  if (lengths.defined() && is_causal && call.opset() < 25)
    call.note_changed_meaning("a causal mask with nonpad_kv_seqlen");
  const Tensor offset = lengths.defined() ? lengths - as_scalar(query.dim(2))
                                          : as_scalar(call.has_input(4) ? call[4].dim(2) : 0);
  const Tensor ahead = arange(keys) - (unsqueeze(arange(query.dim(2)), {1}) + offset);

  options.causal =
      is_causal && !lengths.defined() && (!call.has_input(4) || keys - call[4].dim(2) == query.dim(2));
  options.cached = options.causal && call.has_input(4);
  if (is_causal && !options.causal) options.mask = restricted(options.mask, ahead <= 0);
  if (left >= 0 && options.causal) options.window = std::min<std::int64_t>(left, INT32_MAX - 1) + 1;
  if (left >= 0 && !options.causal) options.mask = restricted(options.mask, ahead >= -left);
  if (right >= 0) options.mask = restricted(options.mask, ahead <= right);
  if (lengths.defined()) options.mask = restricted(options.mask, arange(keys) < lengths);
  return options;
}

Tensors convert_attention(Call& call) {
  call.ignore({"q_num_heads", "kv_num_heads"});
  const bool is_packed = call[0].rank() == 3;
  const auto heads_of = [&](std::size_t input, std::string_view count) {
    require_rank(call[input], 3, 4);
    Tensor x = is_packed ? split_heads(call[input], call.required(count).integer) : call[input];
    return input > 0 && call.has_input(3 + input) ? concat({call[3 + input], x}, 2) : x;
  };
  const Tensor query = heads_of(0, "q_num_heads");
  Tensors outputs{{}, heads_of(1, "kv_num_heads"), heads_of(2, "kv_num_heads")};
  const AttentionOptions options = attention_options(call, query, outputs[1].dim(2));
  const double cap = call.real("softcap", 0);
  const std::int64_t shown = call.integer("qk_matmul_output_mode", 0);
  const bool is_masked = options.mask.defined() || options.causal;
  if (call.opset() < 25 &&
      ((cap > 0 && (is_masked || call.wants_output(3))) || (call.wants_output(3) && shown == 1)))
    call.note_changed_meaning("whether the mask or the soft cap comes first");
  const bool is_wide = call.dtype("softmax_precision", DType::float32) == DType::float64;

  Tensor y;
  if (cap > 0 || call.wants_output(3) || is_wide || outputs[2].dtype() != query.dtype()) {
    Tensors stages{grouped_scores(is_wide ? cast(query, DType::float64) : query, outputs[1], options.scale)};
    stages.push_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);
    stages.push_back(masked_scores(stages[1], options));
    stages.push_back(softmax_or_zeros(stages[2]));
    if (shown < 0 || shown >= std::ssize(stages)) unsupported("the qk_matmul_output_mode {}", shown);
    y = cast(grouped_blend(stages[3], outputs[2]), query.dtype());
    outputs.push_back(cast(stages[shown], query.dtype()));
  } else {
    y = grouped_attention(query, outputs[1], outputs[2], options);
  }
  outputs[0] = is_packed ? join_heads(y) : y;
  return outputs;
}

Tensor convert_rotary_embedding(Call& call) {
  call.ignore({"num_heads"});
  const bool is_packed = call[0].rank() == 3;
  const Tensor x = is_packed ? split_heads(call[0], call.required("num_heads").integer) : call[0];
  require_rank(x, 4, 4);
  const Dim turned =
      call.integer("rotary_embedding_dim", 0) != 0 ? Dim(call.integer("rotary_embedding_dim", 0)) : x.dim(3);
  const auto angles = [&](std::size_t input) {
    call.freeze(input);
    return slice(call.has_input(3) ? gather(call[input], call[3]) : call[input], -1, 0, turned / 2);
  };
  const Tensor y = rotated(x, angles(1), angles(2), call.flag("interleaved"));
  return is_packed ? join_heads(y) : y;
}

Tensors convert_linear_attention(Call& call) {
  call.ignore({"chunk_size"});
  const std::string_view rule = call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const Dim query_heads = call.required("q_num_heads").integer;
  const Dim key_heads = call.required("kv_num_heads").integer;
  const Dim heads = call.integer("v_num_heads", 0) != 0 ? Dim(call.integer("v_num_heads", 0)) : key_heads;
  // As [time, batch, heads, depth].
  const auto by_time = [&](std::size_t input, const Dim& count) {
    return move_axis(split_heads(cast(call[input], DType::float32), count), 2, 0);
  };
  const Tensor query = repeat_interleave(by_time(0, query_heads), heads / key_heads, 2);
  Tensors sequences{query, repeat_interleave(by_time(1, key_heads), heads / key_heads, 2), by_time(2, heads)};
  if (rule.starts_with("gated")) sequences.push_back(exp(by_time(4, heads)));
  if (rule.ends_with("delta")) sequences.push_back(by_time(5, call[5].dim(2)));

  const Dim batch = query.dim(1);
  const auto step = [&](const Tensors& state, const Tensors& now) {
    const Tensor key = unsqueeze(now[1], {2});
    const Tensor decayed = rule.starts_with("gated") ? state[0] * unsqueeze(now[3], {3}) : state[0];
    Tensor update = unsqueeze(now[2], {2});
    if (rule.ends_with("delta")) update = (update - matmul(key, decayed)) * unsqueeze(now.back(), {3});
    const Tensor next = decayed + swap_axes(key, 2, 3) * update;
    LoopStep taken{
        {next},
        {flatten(matmul(reshape(now[0], {batch, heads, query.dim(2) / heads, query.dim(3)}), next), 1)}};
    if (call.wants_output(2)) taken.rows.push_back(next);
    return taken;
  };
  const Tensor first = call.has_input(3) ? cast(call[3], DType::float32)
                                         : zeros({batch, heads, query.dim(3), sequences[2].dim(3)});
  const LoopResult result = scan({first}, sequences, call.wants_output(2) ? 2 : 1, step);
  const double given = call.real("scale", 0);
  const Tensor scale = given != 0 ? full({}, given) : 1 / sqrt(as_scalar(query.dim(3), DType::float32));
  const DType state_dtype = call[call.has_input(3) ? 3 : 0].dtype();
  return {cast(result.rows[0].stacked(1) * scale, call[0].dtype()), cast(result.state[0], state_dtype),
          call.wants_output(2) ? cast(result.rows[1].stacked(1), state_dtype) : Tensor()};
}

}  // namespace

Tensor split_heads(const Tensor& x, const Dim& heads) {
  require_rank(x, 3, 3);
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

Tensor join_heads(const Tensor& x) { return flatten(swap_axes(x, 1, 2), 2); }

Tensor restricted(const Tensor& mask, const Tensor& is_allowed) {
  if (!mask.defined()) return is_allowed;
  return mask.dtype() == DType::boolean ? logical_and(mask, is_allowed) : where(is_allowed, mask, excluded);
}

Tensor grouped_scores(const Tensor& query, const Tensor& key, double scale) {
  return by_shared_heads(query, key, [&](const Tensor& rows) { return attention_scores(rows, key, scale); });
}

Tensor grouped_blend(const Tensor& weights, const Tensor& value) {
  return by_shared_heads(weights, value, [&](const Tensor& rows) { return matmul(rows, value); });
}

Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool is_interleaved) {
  const auto for_both = [&](const Tensor& given) {
    const Tensor factors = unsqueeze(cast(given, x.dtype()), {-3});
    return is_interleaved ? repeat_interleave(factors, 2, -1) : concat({factors, factors}, -1);
  };
  return apply_one(builtin(op::rotary), {x, for_both(cosines), for_both(sines)},
                   {attr::interleaved(is_interleaved)});
}

Converters attention_converters() {
  return {
      {"Attention", convert_attention},
      {"LinearAttention", convert_linear_attention},
      {"RotaryEmbedding", convert_rotary_embedding},
  };
}

}  // namespace engine::detail::onnx
