// A task takes a block of one head's queries past the keys, chunk by chunk, with a running softmax. Its
// scores never leave the cache, and each thread packs a head's keys and values once.
#include <bit>
#include <limits>
#include <memory>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/attention/heads.hpp"
#include "simd/gemm/gemm.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

constexpr Index max_chunk_keys = 512;
constexpr Index min_split_keys = 128;

/// The two products for a run of the keys.
struct Chunk {
  Gemm score;
  Gemm blend;
  Index packed_keys;  // offsets in a worker's memory
  Index packed_values;
};

class Attention {
 public:
  enum Role : std::uint8_t { query, key, value, mask };
  static constexpr Index max_block_rows = 12 * max_tile_rows;

  explicit Attention(const KernelRequest& request)
      : heads_(request, mask),
        output_(request.inputs.size()),
        zeros_for_nan_(request.attribute(attr::zeros_for) == "nan"),
        zeros_for_masked_(request.attribute(attr::zeros_for) != "none"),
        length_(request.inputs[key].bounded.empty()
                    ? std::nullopt
                    : std::optional(request.inputs[key].bounded[0].size_index)),
        packs_(heads_.rows() > 2 && !length_),
        threads_(threads_for(
            heads_.planes() * heads_.keys * std::max<Index>({4 * heads_.rows(), 16, heads_.depth / 2}),
            request.threads)),
        block_rows_(
            round_up(ceil_div(heads_.rows(), ceil_div(heads_.rows(), max_block_rows)), common_tile_rows)),
        blocks_(ceil_div(heads_.rows(), block_rows_)) {
    // A few queries give too few tasks, so then each takes a part of the keys.
    if (const Index tasks = heads_.planes() * blocks_;
        !packs_ && tasks < Index{4} * threads_ && tasks % threads_ != 0)
      splits_ = std::min(ceil_div(Index{4} * threads_, tasks), ceil_div(heads_.keys, min_split_keys));
    cut_keys();
  }

  Index scratch_bytes() const {
    return (threads_ * worker_floats_ + (splits_ > 1 ? heads_.planes() * splits_ * partial_floats() : 0)) *
           Index{sizeof(float)};
  }

  void operator()(const KernelArgs& args) const {
    if (splits_ > 1) return run_in_splits(args);
    // The keys and values that each worker holds. Heads may share them.
    std::array<std::array<const float*, 2>, max_threads> held;
    std::fill_n(held.begin(), threads_, std::array<const float*, 2>{});
    parallel_for(threads_, heads_.planes() * blocks_, [&](Index task, int worker) {
      const Index head = task / blocks_;
      float* scratch = static_cast<float*>(args.scratch) + worker * worker_floats_;
      const std::array wanted{heads_.input(args, key, head, 0), heads_.input(args, value, head, 0)};
      if (packs_ && std::exchange(held[worker], wanted) != wanted) pack(args, head, scratch);
      const Index first = task % blocks_ * block_rows_;
      std::array<RunningSoftmax, max_block_rows> running;
      const Block block{head, first, std::min(block_rows_, heads_.rows() - first),
                        args.output<float>() + heads_.offset(output_, head, first), running.data()};
      run_block(args, block, 0, length(args), scratch);
      for (Index row = 0; row < block.rows; ++row)
        normalize(args, block.sums + row * sums_stride(), running[row].total);
    });
  }

 private:
  /// Some queries of one head, and their weighted sums of the values so far.
  struct Block {
    Index head;
    Index first;
    Index rows;
    float* sums;
    RunningSoftmax* running;
  };

  Index length(const KernelArgs& args) const { return length_ ? args.sizes[*length_] : heads_.keys; }
  Index sums_stride() const { return splits_ > 1 ? heads_.columns() : heads_.row_stride(output_); }
  Index partial_floats() const { return round_up(heads_.rows() * (heads_.columns() + 2), line_floats); }

  /// What all the queries of a head have from one part of the keys.
  Block partial(const KernelArgs& args, Index head, Index split) const {
    float* sums = static_cast<float*>(args.scratch) + threads_ * worker_floats_ +
                  (head * splits_ + split) * partial_floats();
    return {head, 0, heads_.rows(), sums,
            reinterpret_cast<RunningSoftmax*>(sums + heads_.rows() * heads_.columns())};
  }

  void run_in_splits(const KernelArgs& args) const {
    const Index keys =
        round_up(std::max<Index>(ceil_div(length(args), splits_), 1), length_ ? min_split_keys : pitch_);
    const Index used = ceil_div(length(args), keys);
    parallel_for(threads_, heads_.planes() * used, [&](Index task, int worker) {
      const Index split = task % used;
      const Block all = partial(args, task / used, split);
      std::uninitialized_default_construct_n(all.running, all.rows);
      std::fill_n(all.sums, all.rows * heads_.columns(), 0.0F);
      for (Index first = 0; first < all.rows; first += block_rows_)
        run_block(args,
                  {all.head, first, std::min(block_rows_, all.rows - first), all.sums + first * sums_stride(),
                   all.running + first},
                  split * keys, std::min((split + 1) * keys, length(args)),
                  static_cast<float*>(args.scratch) + worker * worker_floats_);
    });
    for (Index head = 0; head < heads_.planes(); ++head) {
      for (Index row = 0; row < heads_.rows(); ++row) join_splits(args, head, row, used);
    }
  }

  void join_splits(const KernelArgs& args, Index head, Index row, Index used) const {
    float peak = -std::numeric_limits<float>::infinity();
    for (Index split = 0; split < used; ++split)
      peak = std::max(peak, partial(args, head, split).running[row].peak);
    float* output = args.output<float>() + heads_.offset(output_, head, row);
    float total = 0;
    for (Index split = 0; split < used; ++split) {
      const Block part = partial(args, head, split);
      const float share = part.running[row].peak == peak
                              ? 1
                              : std::exp((part.running[row].peak - peak) * heads_.peak_scale());
      total += part.running[row].total * share;
      kernels_->scale_row(part.sums + row * sums_stride(), share, split > 0 ? output : nullptr, output,
                          heads_.columns());
    }
    normalize(args, output, total);
  }

  void cut_keys() {
    const Index chunks = std::max(ceil_div(heads_.keys, max_chunk_keys), length_ ? 1 : splits_);
    pitch_ = round_up(ceil_div(heads_.keys, chunks), chunks > 1 ? max_panel_width : line_floats);
    worker_floats_ = block_rows_ * pitch_;
    const auto reserve = [&](const Gemm& gemm) {
      return std::exchange(
          worker_floats_,
          worker_floats_ + round_up(packs_ ? gemm.packed_floats() : gemm.scratch_floats(), line_floats));
    };
    Ints counts;
    for (Index first = 0; !length_ && first < heads_.keys; first += pitch_)
      counts.push_back(std::min(pitch_, heads_.keys - first));
    // Any number of keys is a sum of powers of two, so no run reads beyond its last key.
    for (auto count = std::bit_floor<std::size_t>(pitch_); length_ && count > 0; count /= 2)
      counts.push_back(static_cast<Index>(count));
    for (const Index count : counts) {
      const Gemm score({.columns = count,
                        .segment_depth = heads_.depth,
                        .a = {.stride = heads_.row_stride(query)},
                        .b_depth_stride = heads_.column_stride(key),
                        .b_column_stride = heads_.row_stride(key),
                        .c_stride = pitch_});
      const Gemm blend({.columns = heads_.columns(),
                        .segment_depth = count,
                        .a = {.stride = pitch_},
                        .b_depth_stride = heads_.row_stride(value),
                        .b_column_stride = heads_.column_stride(value),
                        .c_stride = sums_stride()});
      chunks_.push_back({score, blend, reserve(score), reserve(blend)});
    }
  }

  void pack(const KernelArgs& args, Index head, float* scratch) const {
    for (Index first = 0; const Chunk& chunk : chunks_) {
      for (Index panel = 0; panel < chunk.score.panels(); ++panel)
        chunk.score.pack_panel(heads_.input(args, key, head, first), panel, scratch + chunk.packed_keys);
      for (Index panel = 0; panel < chunk.blend.panels(); ++panel)
        chunk.blend.pack_panel(heads_.input(args, value, head, first), panel, scratch + chunk.packed_values);
      first += pitch_;
    }
  }

  void multiply(const Gemm& gemm, GemmOperands operands, Index rows, Index columns) const {
    if (packs_) operands.b = std::exchange(operands.scratch, nullptr);
    for (Index panel = 0; panel * gemm.panel_width() < columns; ++panel)
      gemm.multiply(operands, 0, rows, panel);
  }

  /// Takes the block past the keys in [begin, end).
  void run_block(const KernelArgs& args, const Block& block, Index begin, Index end, float* scratch) const {
    const auto& [head, first, rows, output, running] = block;
    const float* queries = heads_.input(args, query, head, first);
    const Index stride = sums_stride();
    const Chunk* next = chunks_.data() + (length_ ? 0 : begin / pitch_);
    for (Index first_key = begin, count = 0; first_key < end; first_key += count) {
      while (next->score.shape().columns > end - first_key) ++next;
      const Chunk& chunk = length_ ? *next : *next++;
      count = chunk.score.shape().columns;
      const Index seen = heads_.seen_by(first + rows - 1, first_key, count);
      if (seen == 0) break;
      const float* keys = heads_.input(args, key, head, first_key);
      if (!packs_ && heads_.column_stride(key) == 1) {
        for (Index row = 0; row < rows; ++row)
          kernels_->dot_rows(
              {keys, heads_.row_stride(key), queries + row * heads_.row_stride(query), heads_.depth}, count,
              scratch + row * pitch_);
      } else {
        multiply(chunk.score, {queries, keys, scratch + chunk.packed_keys, scratch}, rows, seen);
      }
      std::array<float, max_block_rows> shrinkages;
      heads_.weigh(args, head, first, first_key, {scratch, pitch_, rows, count}, running, shrinkages.data());
      for (Index row = 0; first_key > begin && row < rows; ++row) {
        if (shrinkages[row] != 1)
          kernels_->scale_row(output + row * stride, shrinkages[row], nullptr, output + row * stride,
                              heads_.columns());
      }
      multiply(chunk.blend,
               {.a = scratch,
                .b = heads_.input(args, value, head, first_key),
                .scratch = scratch + chunk.packed_values,
                .c = output,
                .accumulates = first_key > begin},
               rows, heads_.columns());
    }
  }

  void normalize(const KernelArgs& args, float* row, float total) const {
    if (length(args) == 0 || (zeros_for_nan_ && std::isnan(total)))
      return void(std::fill_n(row, heads_.columns(), 0.0F));
    kernels_->scale_row(row, total == 0 && zeros_for_masked_ ? 0 : 1 / total, nullptr, row, heads_.columns());
  }

  const Microkernels* kernels_ = &microkernels();
  Heads heads_;
  std::size_t output_;
  bool zeros_for_nan_;
  bool zeros_for_masked_;
  std::optional<std::size_t> length_;  // where the run's sizes have the number of keys, if that is bounded
  bool packs_;
  int threads_;
  Index block_rows_;
  Index blocks_;
  Index splits_ = 1;  // of the keys

  Index pitch_ = 0;  // of the scores, which come first in a worker's memory
  Index worker_floats_ = 0;
  std::vector<Chunk> chunks_;
};

/// Whether the number of keys is all that varies, and the values and any mask follow it.
bool bounds_only_keys(const KernelRequest& request) {
  const std::vector<BoundedAxis>& of_keys = request.inputs[Attention::key].bounded;
  const auto follows = [&](std::size_t input, std::size_t from_end) {
    const Operand& operand = request.inputs[input];
    return operand.bounded.size() == 1 && operand.bounded[0].axis + from_end == operand.sizes.size() &&
           operand.bounded[0].size_index == of_keys[0].size_index;
  };
  return !of_keys.empty() && request.inputs[Attention::query].bounded.empty() && follows(Attention::key, 2) &&
         follows(Attention::value, 2) &&
         (request.inputs.size() == Attention::mask || follows(Attention::mask, 1));
}

}  // namespace

std::optional<Kernel> prepare_attention(KernelRequest& request) {
  if (request.has_bounded_sizes() && !bounds_only_keys(request)) return std::nullopt;
  Operand& queries = request.inputs[Attention::query];
  if (queries.strides.back() != 1) queries.require_contiguous();
  lay_out_like(request.outputs[0], queries);
  const Attention attention(request);
  return Kernel{attention, attention.scratch_bytes()};
}

}  // namespace engine::simd
