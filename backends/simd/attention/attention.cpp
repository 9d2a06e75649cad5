// A task takes a block of queries, from all the heads that share their keys, past those keys chunk by chunk
// with a running softmax. So the scores never leave the cache, and a KV cache is read once. For many queries
// each chunk is packed for the GEMM's tiles; a few read it as it lies.
#include <memory>
#include <numeric>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/attention/heads.hpp"
#include "simd/fusions.hpp"
#include "simd/gemm/gemm.hpp"
#include "simd/isa/low_precision.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

class Attention {
 public:
  enum Role : std::uint8_t { query, key, value, mask };

  explicit Attention(const KernelRequest& request)
      : heads_(request, mask),
        output_(request.inputs.size()),
        dtype_(request.inputs[key].dtype),
        zeros_for_nan_(request.attribute(attr::zeros_for) == "nan"),
        zeros_for_masked_(request.attribute(attr::zeros_for) != "none"),
        length_(request.inputs[key].bounded.empty()
                    ? std::nullopt
                    : std::optional(request.inputs[key].bounded[0].size_index)),
        group_(group_size()),
        threads_(threads_at(heads_.keys, request.threads)),
        block_(block_queries()),
        blocks_(ceil_div(heads_.rows(), block_)),
        tasks_(heads_.planes() / group_ * blocks_),
        splits_(tasks_ < Index{4} * threads_ && block_ * group_ <= most_pass_rows
                    ? threads_ / std::gcd<Index>(tasks_, threads_)
                    : 1),
        direct_(direct_kernels()),
        pitch_(chunk_keys()),
        score_({.columns = pitch_,
                .segment_depth = heads_.depth,
                .a = {.stride = heads_.depth},
                .c_stride = pitch_}),
        blend_({.columns = heads_.columns(),
                .segment_depth = pitch_,
                .a = {.stride = pitch_},
                .c_stride = heads_.columns()}) {
    const auto reserve = [&](Index floats) {
      return std::exchange(worker_floats_, worker_floats_ + round_up(floats, line_floats));
    };
    reserve(totals_floats());
    queries_ = reserve(group_ * block_ * heads_.depth);
    scores_ = reserve(std::min(group_ * block_, most_pass_rows) * pitch_);
    if (direct_ != nullptr) return;
    packed_keys_ = reserve(score_.packed_floats());
    packed_values_ = reserve(blend_.packed_floats());
    widened_ = reserve(is_half(dtype_) ? pitch_ * std::max(heads_.depth, heads_.columns()) : 0);
  }

  Index scratch_bytes() const {
    return (threads_ * worker_floats_ + (splits_ > 1 ? tasks_ * splits_ * totals_floats() : 0)) *
           Index{sizeof(float)};
  }

  void operator()(const KernelArgs& args) const {
    const Index length = length_ ? args.sizes[*length_] : heads_.keys;
    const Index first_key = heads_.first_seen(0, length);
    const Index seen = heads_.end_seen(heads_.rows() - 1, length) - first_key;
    const Index splits = std::clamp<Index>(seen / least_split_keys, 1, splits_);
    auto* const scratch = static_cast<float*>(args.scratch);
    const auto totals_of = [&](Index part) {
      return scratch + threads_ * worker_floats_ + part * totals_floats();
    };
    parallel_for(threads_at(seen, threads_), tasks_ * splits, [&](Index part, int worker) {
      float* const own = scratch + worker * worker_floats_;
      const Block block = block_of(part / splits, length, splits > 1 ? totals_of(part) : own);
      const Index split = part % splits;
      run_block(args, block, first_key + seen * split / splits, first_key + seen * (split + 1) / splits, own);
      if (splits == 1) write(args, block);
    });
    for (Index task = 0; splits > 1 && task < tasks_; ++task) {
      const Block block = block_of(task, length, totals_of(task * splits));
      for (Index split = 1; split < splits; ++split)
        join(block, block_of(task, length, totals_of(task * splits + split)));
      write(args, block);
    }
  }

 private:
  static constexpr Index most_pass_rows = 12 * max_tile_rows;
  static constexpr Index most_task_rows = 6 * most_pass_rows;
  static constexpr Index least_split_keys = 64;

  /// The same queries of each head of a group, head after head, and what they have of the values so far.
  struct Block {
    Index head;
    Index first;
    Index queries;
    Index length;
    float* sums;
    RunningSoftmax* running;
  };

  /// The rows of a block whose scores are in memory at once: some queries of one head, or all of several.
  struct Pass {
    Index member;
    Index members;
    Index query;
    Index queries;
  };

  // ---- Dividing the work

  /// How many consecutive heads share their keys and values.
  Index group_size() const {
    Index group = 1;
    for (auto axis = std::ssize(heads_.sizes) - 3; axis >= 0; --axis) {
      const Index size = heads_.sizes[axis];
      if ((size > 1 && (heads_.strides[key][axis] != 0 || heads_.strides[value][axis] != 0)) ||
          group * size > most_pass_rows)
        break;
      group *= size;
    }
    return group;
  }

  int threads_at(Index keys, int most) const {
    return threads_for(heads_.planes() * keys * std::max<Index>({4 * heads_.rows(), 16, heads_.depth / 2}),
                       most);
  }

  /// Long blocks repay the packing, but the threads need enough of them. Causal ones differ in their work.
  Index block_queries() const {
    const Index groups = heads_.planes() / group_;
    Index blocks = ceil_div(heads_.rows(), most_task_rows / group_);
    const auto is_uneven = [&] {
      return groups * blocks % threads_ != 0 || (heads_.is_causal() && groups % threads_ != 0);
    };
    while (groups * blocks < Index{8} * threads_ && is_uneven() &&
           heads_.rows() * group_ >= (blocks + 1) * most_pass_rows / 2)
      ++blocks;
    const Index even = ceil_div(heads_.rows(), blocks);
    return std::min(heads_.rows(), even > 4 * max_tile_rows ? round_up(even, max_tile_rows) : even);
  }

  const CacheKernels* direct_kernels() const {
    const auto has_whole_vectors = [&](Role role, Index width) {
      return heads_.column_stride(role) == 1 && width % kernels_->lanes == 0;
    };
    const bool fits = group_ * block_ <= 2 * CacheKernels::most_rows && dtype_ != DType::bfloat16 &&
                      has_whole_vectors(key, heads_.depth) && has_whole_vectors(value, heads_.columns());
    return fits ? &low_precision_kernels().cache[dtype_ == DType::float16 ? 1 : 0] : nullptr;
  }

  Index chunk_keys() const {
    const Index chunks = ceil_div(heads_.keys, group_ * block_ < most_pass_rows || length_ ? 256 : 512);
    return round_up(ceil_div(heads_.keys, chunks), chunks > 1 ? max_panel_width : line_floats);
  }

  Index totals_floats() const { return round_up(group_ * block_ * (heads_.columns() + 2), line_floats); }

  Block block_of(Index task, Index length, float* totals) const {
    const Index first = task % blocks_ * block_;
    return {task / blocks_ * group_,
            first,
            std::min(block_, heads_.rows() - first),
            length,
            totals,
            reinterpret_cast<RunningSoftmax*>(totals + group_ * block_ * heads_.columns())};
  }

  // ---- A task

  /// Takes the block past those of the keys in [begin, end) that it sees.
  void run_block(const KernelArgs& args, const Block& block, Index begin, Index end, float* scratch) const {
    const Index rows = group_ * block.queries;
    std::uninitialized_default_construct_n(block.running, rows);
    std::fill_n(block.sums, rows * heads_.columns(), 0.0F);
    for (Index member = 0; member < group_; ++member) {
      const float* from = heads_.input(args, query, block.head + member, block.first);
      float* to = scratch + queries_ + member * block.queries * heads_.depth;
      for (Index i = 0; i < block.queries; ++i)
        std::copy_n(from + i * heads_.row_stride(query), heads_.depth, to + i * heads_.depth);
    }
    const Index most = heads_.is_causal() ? most_pass_rows / 2 : most_pass_rows;
    const Index queries = round_up(ceil_div(block.queries, ceil_div(block.queries, most)), common_tile_rows);
    const Index members = std::max<Index>(most / block.queries, 1);
    end = std::min(end, heads_.end_seen(block.first + block.queries - 1, block.length));
    for (Index first = std::max(begin, heads_.first_seen(block.first, block.length)); first < end;
         first += pitch_) {
      const Index count = std::min(pitch_, end - first);
      if (direct_ == nullptr) pack(args, block.head, first, count, scratch);
      for (Index member = 0; member < group_; member += members) {
        for (Index i = 0; i < block.queries; i += queries)
          run_pass(args, block,
                   {member, std::min(members, group_ - member), i, std::min(queries, block.queries - i)},
                   first, count, scratch);
      }
    }
  }

  const std::byte* row_of(const KernelArgs& args, Role role, Index head, Index row) const {
    return args.input<std::byte>(role) + heads_.offset(role, head, row) * size_of(dtype_);
  }

  void pack(const KernelArgs& args, Index head, Index first, Index count, float* scratch) const {
    const auto as_floats = [&](Role role, Index width) {
      const std::byte* rows = row_of(args, role, head, first);
      if (!is_half(dtype_))
        return std::tuple(reinterpret_cast<const float*>(rows), heads_.row_stride(role),
                          heads_.column_stride(role));
      const Index together = heads_.row_stride(role) == width ? count : 1;
      for (Index i = 0; i < count; i += together)
        kernels_->widen(rows + 2 * i * heads_.row_stride(role), dtype_, scratch + widened_ + i * width,
                        together * width);
      return std::tuple<const float*, Index, Index>(scratch + widened_, width, 1);
    };
    const auto [keys, key_stride, key_step] = as_floats(key, heads_.depth);
    for (Index panel = 0, at = 0; at < count; ++panel, at += score_.panel_width())
      kernels_->pack(keys + at * key_stride, key_step, key_stride, heads_.depth,
                     std::min(score_.panel_width(), count - at), score_.packed_width(panel),
                     scratch + packed_keys_ + at * heads_.depth);
    const auto [values, value_stride, value_step] = as_floats(value, heads_.columns());
    for (Index panel = 0, at = 0; panel < blend_.panels(); ++panel, at += blend_.panel_width())
      kernels_->pack(values + at * value_step, value_stride, value_step, count, blend_.columns_of(panel),
                     blend_.packed_width(panel), scratch + packed_values_ + at * pitch_);
  }

  void run_pass(const KernelArgs& args, const Block& block, const Pass& pass, Index first_key, Index count,
                float* scratch) const {
    const Index first_query = block.first + pass.query;
    const Index seen =
        std::min(count, heads_.end_seen(first_query + pass.queries - 1, block.length) - first_key);
    if (seen <= 0) return;
    const Index first_row = pass.member * block.queries + pass.query;
    const Index rows = pass.members * pass.queries;
    const Index width = heads_.columns();
    const float* queries = scratch + queries_ + first_row * heads_.depth;
    float* scores = scratch + scores_;
    float* sums = block.sums + first_row * width;
    // While one of the keys and the values is read, what is needed next of the other is fetched.
    const auto cached_rows = [&](Role role, Role next, Index ahead) {
      return CacheRows{row_of(args, role, block.head, first_key), heads_.row_stride(role), seen,
                       role == key ? heads_.depth : width, row_of(args, next, block.head, first_key + ahead)};
    };

    if (direct_ != nullptr)
      in_few_rows(direct_->score, cached_rows(key, value, 0), rows, queries, heads_.depth, scores, pitch_);
    for (Index panel = 0; direct_ == nullptr && panel * score_.panel_width() < seen; ++panel)
      score_.multiply({.a = queries, .b = scratch + packed_keys_, .c = scores}, 0, rows, panel);

    std::array<float, most_pass_rows> shrinkages;
    for (Index i = 0, row = 0; i < pass.members; ++i, row += pass.queries)
      heads_.weigh(args, {block.head + pass.member + i, first_query, first_key, block.length},
                   {scores + row * pitch_, pitch_, pass.queries, seen}, block.running + first_row + row,
                   &shrinkages[row]);
    for (Index row = 0; row < rows; ++row) {
      if (shrinkages[row] != 1 && first_key > 0)
        kernels_->scale_row(sums + row * width, shrinkages[row], nullptr, sums + row * width, width);
    }

    if (direct_ != nullptr)
      in_few_rows(direct_->blend, cached_rows(value, key, count), rows, scores, pitch_, sums, width);
    for (Index panel = 0; direct_ == nullptr && panel < blend_.panels(); ++panel)
      blend_.multiply(
          {.a = scores, .b = scratch + packed_values_, .c = sums, .accumulates = true, .depth = seen}, 0,
          rows, panel);
  }

  static void in_few_rows(const CacheKernels::Products& products, const CacheRows& cache, Index rows,
                          const float* in, Index in_stride, float* out, Index out_stride) {
    const Index step = ceil_div(rows, ceil_div(rows, CacheKernels::most_rows));
    for (Index row = 0; row < rows; row += step)
      products[std::min(step, rows - row) - 1](cache, in + row * in_stride, in_stride, out + row * out_stride,
                                               out_stride);
  }

  /// Adds what the same queries have of other keys.
  void join(const Block& block, const Block& other) const {
    const Index width = heads_.columns();
    for (Index row = 0; row < group_ * block.queries; ++row) {
      RunningSoftmax& own = block.running[row];
      const float peak = std::max(own.peak, other.running[row].peak);
      const auto share = [&](float of) {
        return of == peak ? 1 : std::exp((of - peak) * heads_.peak_scale());
      };
      const float own_share = share(own.peak);
      const float other_share = share(other.running[row].peak);
      float* sums = block.sums + row * width;
      kernels_->scale_row(sums, own_share, nullptr, sums, width);
      kernels_->scale_row(other.sums + row * width, other_share, sums, sums, width);
      own = {peak, own.total * own_share + other.running[row].total * other_share};
    }
  }

  void write(const KernelArgs& args, const Block& block) const {
    const Index width = heads_.columns();
    for (Index member = 0, row = 0; member < group_; ++member) {
      float* out = args.output<float>() + heads_.offset(output_, block.head + member, block.first);
      for (Index i = 0; i < block.queries; ++i, ++row, out += heads_.row_stride(output_)) {
        const float total = block.running[row].total;
        if (block.length == 0 || (zeros_for_nan_ && std::isnan(total))) {
          std::fill_n(out, width, 0.0F);
        } else {
          kernels_->scale_row(block.sums + row * width, total == 0 && zeros_for_masked_ ? 0 : 1 / total,
                              nullptr, out, width);
        }
      }
    }
  }

  const Microkernels* kernels_ = &microkernels();
  Heads heads_;
  std::size_t output_;
  DType dtype_;  // of the keys and values
  bool zeros_for_nan_;
  bool zeros_for_masked_;
  std::optional<std::size_t> length_;  // where the run's sizes have the number of keys, if that is bounded
  Index group_;
  int threads_;
  Index block_;  // queries
  Index blocks_;
  Index tasks_;
  Index splits_;  // of the keys, if the tasks alone would leave threads idle
  const CacheKernels* direct_;
  Index pitch_;  // the keys in a chunk
  Gemm score_;
  Gemm blend_;

  // Offsets in a worker's memory, which starts with a block's totals.
  Index queries_ = 0;
  Index scores_ = 0;
  Index packed_keys_ = 0;
  Index packed_values_ = 0;
  Index widened_ = 0;
  Index worker_floats_ = 0;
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
  for (const auto role : {Attention::query, Attention::key, Attention::value}) {
    Operand& input = request.inputs[role];
    if (input.strides.back() != 1 && (role == Attention::query || is_half(input.dtype)))
      input.require_contiguous();
  }
  lay_out_like(request.outputs[0], request.inputs[Attention::query]);
  const Attention attention(request);
  return Kernel{attention, attention.scratch_bytes()};
}

}  // namespace engine::simd
