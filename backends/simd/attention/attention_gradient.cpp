// A task takes one head through blocks of its queries. It computes their weights again, and only a block's
// are ever in memory.
#include "engine/core/parallel.hpp"
#include "simd/attention/heads.hpp"
#include "simd/gemm/gemm.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

class AttentionGradient {
 public:
  enum Role : std::uint8_t { query, key, value, dy, mask };
  static constexpr Index max_block_rows = 16 * max_tile_rows;

  explicit AttentionGradient(const KernelRequest& request)
      : heads_(request, mask),
        when_masked_(request.attribute(attr::zeros_for) == "none" ? NAN : 0),
        first_output_(request.inputs.size()),
        width_(request.inputs[value].sizes.back()),
        pitch_(round_up(heads_.keys, line_floats)),
        block_rows_(ceil_div(heads_.rows(), ceil_div(heads_.rows(), max_block_rows))),
        threads_(threads_for(heads_.planes() * heads_.rows() * heads_.keys * 8, request.threads)),
        score_(with_keys(query, key, heads_.depth)),
        d_weight_(with_keys(dy, value, width_)),
        d_query_({.columns = heads_.depth,
                  .segment_depth = heads_.keys,
                  .a = {.stride = pitch_},
                  .b_depth_stride = heads_.row_stride(key),
                  .b_column_stride = heads_.column_stride(key),
                  .c_stride = heads_.row_stride(first_output_ + query)}) {
    for (const Index rows : {block_rows_, (heads_.rows() - 1) % block_rows_ + 1}) {
      d_key_.emplace_back(over_queries(rows, query, key, heads_.depth));
      d_value_.emplace_back(over_queries(rows, dy, value, width_));
    }
    for (const Gemm* gemm : {&score_, &d_weight_, &d_query_, d_key_.data(), d_value_.data()})
      packing_floats_ = std::max(packing_floats_, gemm->scratch_floats());
  }

  Index scratch_bytes() const { return threads_ * worker_floats() * Index{sizeof(float)}; }

  void operator()(const KernelArgs& args) const {
    parallel_for(threads_, heads_.planes(), [&](Index head, int worker) {
      for (Index first = 0; first < heads_.rows(); first += block_rows_)
        run_block(args, head, first, std::min(block_rows_, heads_.rows() - first),
                  static_cast<float*>(args.scratch) + worker * worker_floats());
    });
  }

 private:
  /// A row of `left` times each row of `right`.
  GemmShape with_keys(Role left, Role right, Index depth) const {
    return {.columns = heads_.keys,
            .segment_depth = depth,
            .a = {.stride = heads_.row_stride(left)},
            .b_depth_stride = heads_.column_stride(right),
            .b_column_stride = heads_.row_stride(right),
            .c_stride = pitch_};
  }

  /// A block's transpose times its rows of `right`, for the gradient of `result`.
  GemmShape over_queries(Index rows, Role right, Role result, Index columns) const {
    return {.columns = columns,
            .segment_depth = rows,
            .a = {.stride = 1},
            .a_step = pitch_,
            .b_depth_stride = heads_.row_stride(right),
            .b_column_stride = 1,
            .c_stride = heads_.row_stride(first_output_ + result)};
  }

  Index worker_floats() const { return packing_floats_ + 2 * block_rows_ * pitch_; }

  void run_block(const KernelArgs& args, Index head, Index first, Index rows, float* scratch) const {
    float* weights = scratch + packing_floats_;
    float* slopes = weights + block_rows_ * pitch_;
    const auto multiply = [&](const Gemm& gemm, const float* a, const float* b, float* c, Index count,
                              bool accumulates) {
      for (Index panel = 0; panel < gemm.panels(); ++panel)
        gemm.multiply({.a = a, .b = b, .scratch = scratch, .c = c, .accumulates = accumulates}, 0, count,
                      panel);
    };
    const auto input = [&](Role role, Index row) { return heads_.input(args, role, head, row); };
    const auto gradient = [&](Role role, Index row) {
      return args.output<float>(role) + heads_.offset(first_output_ + role, head, row);
    };

    multiply(score_, input(query, first), input(key, 0), weights, rows, false);
    multiply(d_weight_, input(dy, first), input(value, 0), slopes, rows, false);
    std::array<RunningSoftmax, max_block_rows> running;
    std::array<float, max_block_rows> shrinkages;
    heads_.weigh(args, {head, first, 0, heads_.keys}, {weights, pitch_, rows, heads_.keys}, running.data(),
                 shrinkages.data());
    for (Index row = 0; row < rows; ++row) {
      kernels_->score_gradient(weights + row * pitch_,
                               running[row].total == 0 ? when_masked_ : 1 / running[row].total,
                               slopes + row * pitch_, heads_.scale, heads_.keys);
    }
    const std::size_t which = rows == block_rows_ ? 0 : 1;
    multiply(d_query_, slopes, input(key, 0), gradient(query, first), rows, false);
    multiply(d_key_[which], slopes, input(query, first), gradient(key, 0), heads_.keys, first > 0);
    multiply(d_value_[which], weights, input(dy, first), gradient(value, 0), heads_.keys, first > 0);
  }

  const Microkernels* kernels_ = &microkernels();
  Heads heads_;
  float when_masked_;  // the weights of a query that sees no key
  std::size_t first_output_;
  Index width_;  // of a value
  Index pitch_;  // of a block's weights
  Index block_rows_;
  int threads_;
  Gemm score_;
  Gemm d_weight_;
  Gemm d_query_;
  std::vector<Gemm> d_key_;  // for a whole block, and for the last
  std::vector<Gemm> d_value_;
  Index packing_floats_ = 0;
};

}  // namespace

std::optional<Kernel> prepare_attention_gradient(KernelRequest& request) {
  using enum AttentionGradient::Role;
  // With fewer heads than threads, its parts divide the work better.
  const Ints& sizes = request.outputs[0].sizes;
  if (product({sizes.data(), sizes.size() - 2}) < request.threads) return std::nullopt;
  for (const auto role : {query, dy}) {
    if (request.inputs[role].strides.back() != 1) request.inputs[role].require_contiguous();
  }
  for (const auto role : {query, key, value}) lay_out_like(request.outputs[role], request.inputs[role]);
  const AttentionGradient gradient(request);
  return Kernel{gradient, gradient.scratch_bytes()};
}

}  // namespace engine::simd
