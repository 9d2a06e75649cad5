// The attention operators of ONNX Runtime's domain, com.microsoft.
#include "engine/ops/normalization.hpp"
#include "io/onnx/attention.hpp"
#include "ops/attention.hpp"

namespace engine::detail::onnx {
namespace {

std::int64_t head_count(Call& call, std::string_view name = "num_heads") {
  const std::int64_t heads = call.required(name).integer;
  if (heads < 1) fail("{} must be positive, got {}", name, heads);
  return heads;
}

/// Which keys each query may see, for scores of [batch, heads, queries, keys].
Tensor visible_keys(const Tensor& mask, const Dim& batch, const Dim& queries, const Dim& keys) {
  require_rank(mask, 1, 4);
  if (mask.rank() == 4) return slice(slice(mask, 2, keys - queries, keys), 3, 0, keys) > 0;
  if (mask.rank() > 1) return unsqueeze(mask > 0, mask.rank() == 2 ? Ints{1, 2} : Ints{1});
  // Each sequence's end, and then perhaps each one's start. A longer list has other things there.
  const Tensor bounds = reshape(pad_or_crop(mask, {0}, {2 * batch - mask.dim(0)}), {2, batch, 1, 1, 1});
  const Tensor starts = where(as_scalar(mask.dim(0)) == as_scalar(2 * batch), select(bounds, 0, 1), 0);
  return logical_and(arange(keys) < select(bounds, 0, 0), arange(keys) >= starts);
}

/// For Attention and MultiHeadAttention. `earlier` of the keys come from the past.
Tensor masked_attention(Call& call, const Tensors& heads, const Tensor& mask, const Tensor& bias,
                        const Dim& earlier) {
  const Tensor& query = heads[0];
  const Dim& keys = heads[1].dim(2);
  AttentionOptions options{.mask = bias, .scale = call.real("scale", 0)};
  const double hidden_score = call.real("mask_filter_value", -10000);
  if (mask.defined()) {
    const Tensor added =
        cast(where(visible_keys(mask, query.dim(0), query.dim(2), keys), 0.0, hidden_score), query.dtype());
    options.mask = bias.defined() ? bias + added : added;
  }
  if (call.flag("unidirectional")) {
    // A single query sees every key, even where those are not the queries' own.
    options.causal = options.cached = keys == earlier + query.dim(2);
    const Tensor last =
        unsqueeze(arange(query.dim(2)), {1}) + as_scalar(earlier + is_equal(query.dim(2), 1) * keys);
    if (!options.causal) options.mask = restricted(options.mask, arange(keys) <= last);
  }
  return join_heads(attention(query, heads[1], heads[2], options));
}

Tensors convert_fused_attention(Call& call) {
  call.refuse_inputs(6);
  const Tensor product = matmul(call[0], call[1]);
  return attend_to_projection(call, call.has_input(2) ? product + call[2] : product, 3, 4,
                              call.optional_input(5));
}

Tensors convert_multi_head_attention(Call& call) {
  call.refuse_inputs(8);
  const std::int64_t count = head_count(call);
  // A tensor of five axes has several of the three, as [batch, length, heads, which, depth].
  Tensors heads;
  for (std::size_t i = 0; heads.size() < 3; ++i) {
    require_rank(call[i], 3, 5);
    if (call[i].rank() < 5) heads.push_back(call[i].rank() == 3 ? split_heads(call[i], count) : call[i]);
    while (call[i].rank() == 5 && heads.size() < 3)
      heads.push_back(swap_axes(select(call[i], 3, heads.size() - i), 1, 2));
  }
  if (call.has_input(3)) {
    const Tensors biases =
        split(call[3], 0, {count * heads[0].dim(3), count * heads[1].dim(3), count * heads[2].dim(3)});
    const bool are_cached = call.has_input(1) && call[1].rank() == 4;  // and have their bias already
    for (std::size_t i = 0; i < (are_cached ? 1 : 3); ++i)
      heads[i] = heads[i] + reshape(biases[i], {count, 1, heads[i].dim(3)});
  }
  for (std::size_t i = 1; call.has_input(6) && i < 3; ++i) heads[i] = concat({call[5 + i], heads[i]}, 2);
  return {masked_attention(call, heads, call.optional_input(4), call.optional_input(5),
                           call.has_input(6) ? call[6].dim(2) : 0),
          heads[1], heads[2]};
}

/// With the tables of cosines and sines at this input and the next.
Tensor rotated_at(const Call& call, std::size_t tables, const Tensor& x, const Tensor& positions,
                  const Dim& turned, bool is_interleaved) {
  const auto angles = [&](std::size_t input) {
    call.freeze(input);
    require_rank(call[input], 2, 2);
    return slice(gather(call[input], positions), -1, 0, turned / 2);
  };
  return rotated(x, angles(tables), angles(tables + 1), is_interleaved);
}

Tensor convert_fused_rotary_embedding(Call& call) {
  if (call.flag("is_packed_batching") || call.real("scale", 1) != 1)
    unsupported("is_packed_batching or a scale");
  const std::int64_t given = call.integer("rotary_embedding_dim", 0);
  const Dim turned = given != 0 ? Dim(given) : 2 * call[2].dim(-1);
  const std::int64_t count = call.integer("num_heads", 0);
  const Tensor x =
      call[0].rank() == 4 ? call[0] : split_heads(call[0], count > 0 ? Dim(count) : call[0].dim(-1) / turned);
  // A single number is the first position.
  const Tensor positions =
      call[1].rank() == 2 ? call[1] : unsqueeze(reshape(call[1], {}) + arange(x.dim(2)), {0});
  const Tensor y = rotated_at(call, 2, x, positions, turned, call.flag("interleaved"));
  return call[0].rank() == 4 ? y : join_heads(y);
}

/// Each sequence has its own length, after which its new keys go. The cache grows only if it lacks the room.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Call& call)
      : call_(call), heads_(head_count(call)), groups_(head_count(call, "kv_num_heads")) {
    call.refuse_inputs(12, 14);
    call.refuse_inputs(16);
    if (call.flag("sliding_window_cache") || call.flag("qk_output") || call.flag("kv_cache_bit_width"))
      unsupported("a sliding or quantised cache, or qk_output,");
    for (const std::string_view name : {"k_quant_type", "v_quant_type"}) call.choice(name, {"NONE"});
    require_rank(call[0], 3, 3);
    const Dim& count = call[0].dim(1);
    const Dim total = call.size(6);
    length_ = call.has_input(3) ? max(total, call[3].dim(2)) : total;
    ends_ = reshape(cast(call[5], DType::int64), {call[0].dim(0), 1}) + 1;
    // A first prompt may have padding at its end.
    positions_ = where(as_scalar(total) == as_scalar(count), 0, ends_ - as_scalar(count)) + arange(count);
  }

  Tensors run() {
    Tensors parts;
    if (call_.has_input(1)) {
      parts = {split_heads(call_[0], heads_), split_heads(call_[1], groups_), split_heads(call_[2], groups_)};
    } else {
      parts = split(split_heads(call_[0], Dim(heads_) + 2 * Dim(groups_)), 1, {heads_, groups_, groups_});
    }
    const double epsilon = call_.real("qk_norm_epsilon", 1e-6);
    const bool is_interleaved = call_.flag("rotary_interleaved");
    for (const std::size_t i : {0, 1}) {
      const double own = call_.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", epsilon);
      if (call_.has_input(14 + i)) parts[i] = rms_norm(parts[i], call_[14 + i], own);
      if (call_.flag("do_rotary"))
        parts[i] = rotated_at(call_, 7, parts[i], call_.has_input(9) ? call_[9] : positions_,
                              2 * call_[7].dim(-1), is_interleaved);
    }
    const Tensor keys = appended(3, parts[1]);
    const Tensor values = appended(4, parts[2]);
    return {join_heads(attend(parts[0], keys, values)), keys, values};
  }

 private:
  Tensor appended(std::size_t past, const Tensor& fresh) const {
    const Shape shape = with_axis(fresh.shape(), 2, {length_});
    const Tensor room = call_.has_input(past)
                            ? pad(call_[past], Shape(4, 0), {0, 0, length_ - call_[past].dim(2), 0})
                            : broadcast_to(TensorLike(0).as(fresh.dtype()), shape);
    const Tensor firsts = reshape(arange(shape[0] * shape[1]), {shape[0], shape[1], 1}) * as_scalar(length_);
    const Tensor checked = gather(arange(length_), positions_);
    return reshape(scatter_nd(reshape(room, {shape[0] * shape[1] * length_, shape[3]}),
                              unsqueeze(firsts + unsqueeze(checked, {1}), {3}), fresh),
                   shape);
  }

  Tensor attend(const Tensor& query, const Tensor& keys, const Tensor& values) {
    const Tensor ahead = arange(length_) - unsqueeze(positions_, {1, 3});
    Tensor is_seen = arange(length_) < unsqueeze(ends_, {1, 3});
    if (call_.flag("causal", true)) is_seen = logical_and(is_seen, ahead <= 0);
    if (const std::int64_t window = call_.integer("local_window_size", -1); window >= 0)
      is_seen = logical_and(is_seen, ahead > -window);
    const AttentionOptions options{
        .mask = restricted(
            call_.has_input(10) ? with_length(call_[10], -1, length_) : zeros({}, query.dtype()), is_seen),
        .scale = call_.real("scale", 0)};
    const double cap = call_.real("softcap", 0);
    const bool has_sink = call_.integer("smooth_softmax", 0) == 1 || call_.has_input(11);
    if (cap <= 0 && !has_sink) return grouped_attention(query, keys, values, options);

    Tensor scores = grouped_scores(query, keys, options.scale);
    scores = masked_scores(cap > 0 ? tanh(scores / cap) * cap : scores, options);
    if (has_sink) {  // a further score, which has no value
      const Tensor sink =
          call_.has_input(11) ? reshape(call_[11], {heads_, 1, 1}) : zeros({}, scores.dtype());
      scores = concat({scores, broadcast_to(sink, with_axis(scores.shape(), 3, {1}))}, 3);
    }
    return cast(grouped_blend(slice(softmax_or_zeros(scores), 3, 0, length_), values), query.dtype());
  }

  Call& call_;
  std::int64_t heads_;
  std::int64_t groups_;
  Dim length_;        // of the cache afterwards
  Tensor ends_;       // [batch, 1]
  Tensor positions_;  // [batch, queries]
};

}  // namespace

Tensors attend_to_projection(Call& call, const Tensor& projected, std::size_t mask, std::size_t past,
                             const Tensor& bias) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer"))
    unsupported("do_rotary or past_present_share_buffer");
  call.ignore({"rotary_embedding_dim"});
  require_rank(projected, 3, 3);
  const Ints widths = call.integers("qkv_hidden_sizes", {});
  if (!widths.empty() && widths.size() != 3) fail("qkv_hidden_sizes must have three entries, got {}", widths);
  Tensors heads = split(projected, 2, widths.empty() ? Shape(3, projected.dim(2) / 3) : widths);
  for (Tensor& part : heads) part = split_heads(part, head_count(call));
  Tensor present = call.wants_output(1) || call.has_input(past) ? stack({heads[1], heads[2]}) : Tensor();
  if (call.has_input(past)) {
    present = concat({call[past], present}, 3);
    heads = {heads[0], select(present, 0, 0), select(present, 0, 1)};
  }
  return {masked_attention(call, heads, call.optional_input(mask), bias,
                           call.has_input(past) ? call[past].dim(3) : 0),
          present};
}

Converters fused_attention_converters() {
  return {
      {"com.microsoft.Attention", convert_fused_attention},
      {"com.microsoft.GroupQueryAttention", [](Call& call) { return GroupQueryAttention(call).run(); }},
      {"com.microsoft.MultiHeadAttention", convert_multi_head_attention},
      {"com.microsoft.RotaryEmbedding", convert_fused_rotary_embedding},
  };
}

}  // namespace engine::detail::onnx
