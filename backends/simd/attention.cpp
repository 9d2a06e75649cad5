// A task takes a block of one head's queries past the keys, chunk by chunk, with a running softmax. Its
// scores never leave the cache, and each thread packs a head's keys and values once.
#include <cmath>
#include <limits>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/gemm.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

enum Role : std::uint8_t { query, key, value, mask };

constexpr Index max_block_rows = 12 * max_tile_rows;
constexpr Index max_chunk_keys = 512;

/// The two products for a stretch of the keys.
struct Chunk {
  Index first;
  Gemm score;
  Gemm blend;
  Index packed_keys;  // offsets in a worker's memory
  Index packed_values;
};

class Attention {
 public:
  explicit Attention(const KernelRequest& request)
      : heads_(layouts(request)),
        output_(request.inputs.size()),
        keys_(request.inputs[key].sizes[request.inputs[key].sizes.size() - 2]),
        depth_(request.inputs[query].sizes.back()),
        has_bool_mask_(output_ > mask && request.inputs[mask].dtype == DType::boolean),
        causal_(request.attribute<bool>("causal")),
        zeros_for_nan_(request.attribute<std::string>("zeros_for") == "nan"),
        zeros_for_masked_(request.attribute<std::string>("zeros_for") != "none"),
        packs_(heads_.rows() > 2),
        threads_(
            threads_for(heads_.planes() * std::max<Index>(heads_.rows(), 4) * keys_ * 4, request.threads)),
        block_rows_(
            round_up(ceil_div(heads_.rows(), ceil_div(heads_.rows(), max_block_rows)), max_tile_rows)),
        blocks_(ceil_div(heads_.rows(), block_rows_)) {
    const auto given = request.attribute<double>("scale");
    scale_ = static_cast<float>(given != 0 ? given : 1 / std::sqrt(depth_));
    cut_keys();
  }

  Index scratch_bytes() const { return threads_ * worker_floats_ * Index{sizeof(float)}; }

  void operator()(const KernelArgs& args) const {
    // The keys and values that each worker holds. Heads may share them.
    std::array<std::array<const float*, 2>, max_threads> held;
    std::fill_n(held.begin(), threads_, std::array<const float*, 2>{});
    parallel_for(threads_, heads_.planes() * blocks_, [&](Index task, int worker) {
      const Index head = task / blocks_;
      float* scratch = static_cast<float*>(args.scratch) + worker * worker_floats_;
      const std::array wanted{row_of(args, key, head, 0), row_of(args, value, head, 0)};
      if (packs_ && std::exchange(held[worker], wanted) != wanted) pack(args, head, scratch);
      const Index first = task % blocks_ * block_rows_;
      run_block(args, head, first, std::min(block_rows_, heads_.rows() - first), scratch);
    });
  }

 private:
  /// Each input and then the output as one matrix per head.
  static Walk layouts(const KernelRequest& request) {
    Walk walk;
    walk.sizes = request.outputs[0].sizes;
    for (const Operand& input : request.inputs)
      walk.strides.push_back(broadcast_strides(input.sizes, input.strides, walk.sizes.size()));
    walk.strides.push_back(request.outputs[0].strides);
    return walk;
  }

  void cut_keys() {
    pitch_ = round_up(ceil_div(keys_, ceil_div(keys_, max_chunk_keys)),
                      keys_ > max_chunk_keys ? max_panel_width : line_floats);
    worker_floats_ = block_rows_ * pitch_;
    const auto reserve = [&](const Gemm& gemm) {
      return std::exchange(
          worker_floats_,
          worker_floats_ + round_up(packs_ ? gemm.packed_floats() : gemm.scratch_floats(), line_floats));
    };
    for (Index first = 0; first < keys_; first += pitch_) {
      const Index count = std::min(pitch_, keys_ - first);
      const Gemm score({.columns = count,
                        .segment_depth = depth_,
                        .a = {.stride = heads_.row_stride(query)},
                        .b_depth_stride = heads_.column_stride(key),
                        .b_column_stride = heads_.row_stride(key),
                        .c_stride = pitch_});
      const Gemm blend({.columns = heads_.columns(),
                        .segment_depth = count,
                        .a = {.stride = pitch_},
                        .b_depth_stride = heads_.row_stride(value),
                        .b_column_stride = heads_.column_stride(value),
                        .c_stride = heads_.row_stride(output_)});
      chunks_.push_back({first, score, blend, reserve(score), reserve(blend)});
    }
  }

  Index offset(std::size_t operand, Index head, Index row) const {
    return heads_.plane_offset(operand, head) + row * heads_.row_stride(operand);
  }
  const float* row_of(const KernelArgs& args, Role role, Index head, Index row) const {
    return args.input<float>(role) + offset(role, head, row);
  }

  void pack(const KernelArgs& args, Index head, float* scratch) const {
    for (const Chunk& chunk : chunks_) {
      for (Index panel = 0; panel < chunk.score.panels(); ++panel)
        chunk.score.pack_panel(row_of(args, key, head, chunk.first), panel, scratch + chunk.packed_keys);
      for (Index panel = 0; panel < chunk.blend.panels(); ++panel)
        chunk.blend.pack_panel(row_of(args, value, head, chunk.first), panel, scratch + chunk.packed_values);
    }
  }

  void multiply(const Gemm& gemm, GemmOperands operands, Index rows, Index columns) const {
    if (packs_) operands.b = std::exchange(operands.scratch, nullptr);
    for (Index panel = 0; panel * gemm.panel_width() < columns; ++panel)
      gemm.multiply(operands, 0, rows, panel);
  }

  void run_block(const KernelArgs& args, Index head, Index first, Index rows, float* scratch) const {
    const float* queries = row_of(args, query, head, first);
    float* output = args.output<float>() + offset(output_, head, first);
    const Index stride = heads_.row_stride(output_);
    const Index mask_offset = output_ > mask ? offset(mask, head, first) : 0;
    std::array<RunningSoftmax, max_block_rows> running;
    for (const Chunk& chunk : chunks_) {
      const Index count = chunk.score.shape().columns;
      const auto seen_by = [&](Index row) {
        return causal_ ? std::clamp<Index>(first + row + 1 - chunk.first, 0, count) : count;
      };
      if (seen_by(rows - 1) == 0) break;
      const float* keys = row_of(args, key, head, chunk.first);
      if (!packs_ && heads_.column_stride(key) == 1) {
        for (Index row = 0; row < rows; ++row)
          kernels_->dot_rows({keys, heads_.row_stride(key), queries + row * heads_.row_stride(query), depth_},
                             count, scratch + row * pitch_);
      } else {
        multiply(chunk.score, {queries, keys, scratch + chunk.packed_keys, scratch}, rows, seen_by(rows - 1));
      }
      for (Index row = 0; row < rows; ++row) {
        float* line = scratch + row * pitch_;
        const float scale = apply_mask(args, mask_offset, row, chunk.first, line, seen_by(row));
        const float shrinkage = kernels_->weigh_scores(line, seen_by(row), scale, running[row]);
        std::fill(line + seen_by(row), line + count, 0.0F);
        if (chunk.first > 0 && shrinkage != 1)
          kernels_->scale_row(output + row * stride, shrinkage, nullptr, output + row * stride,
                              heads_.columns());
      }
      multiply(chunk.blend,
               {.a = scratch,
                .b = row_of(args, value, head, chunk.first),
                .scratch = scratch + chunk.packed_values,
                .c = output,
                .accumulates = chunk.first > 0},
               rows, heads_.columns());
    }
    for (Index row = 0; row < rows; ++row) normalize(output + row * stride, running[row].total);
  }

  /// Returns the scale that is still to be applied.
  float apply_mask(const KernelArgs& args, Index mask_offset, Index row, Index first_key, float* line,
                   Index count) const {
    if (output_ <= mask && scale_ > 0) return scale_;
    const Index stride = output_ > mask ? heads_.column_stride(mask) : 0;
    const Index at = output_ > mask ? mask_offset + row * heads_.row_stride(mask) + first_key * stride : 0;
    const bool adds_row = stride == 1 && !has_bool_mask_;
    kernels_->scale_row(line, scale_, adds_row ? args.input<float>(mask) + at : nullptr, line, count);
    if (has_bool_mask_) {
      const auto* keeps = args.input<std::uint8_t>(mask) + at;
      for (Index i = 0; i < count; ++i)
        line[i] = keeps[i * stride] != 0 ? line[i] : -std::numeric_limits<float>::infinity();
    } else if (output_ > mask && !adds_row) {
      for (Index i = 0; i < count; ++i) line[i] += args.input<float>(mask)[at + i * stride];
    }
    return 1;
  }

  void normalize(float* row, float total) const {
    if (zeros_for_nan_ && std::isnan(total)) return void(std::fill_n(row, heads_.columns(), 0.0F));
    kernels_->scale_row(row, total == 0 && zeros_for_masked_ ? 0 : 1 / total, nullptr, row, heads_.columns());
  }

  const Microkernels* kernels_ = &microkernels();
  Walk heads_;
  std::size_t output_;
  Index keys_;
  Index depth_;
  bool has_bool_mask_;
  bool causal_;
  bool zeros_for_nan_;
  bool zeros_for_masked_;
  bool packs_;
  int threads_;
  Index block_rows_;
  Index blocks_;
  float scale_ = 1;
  Index pitch_ = 0;  // of the scores, which come first in a worker's memory
  Index worker_floats_ = 0;
  std::vector<Chunk> chunks_;
};

}  // namespace

std::optional<Kernel> prepare_attention(KernelRequest& request) {
  Operand& queries = request.inputs[query];
  if (queries.strides.back() != 1) queries.require_contiguous();
  // Heads that were cut from one projection come out side by side, so that joining them moves nothing.
  Operand& output = request.outputs[0];
  const Ints order = memory_order(queries.strides);
  if (order.size() == output.sizes.size() && order.back() == std::ssize(order) - 1)
    output.require_order(order);
  const Attention attention(request);
  return Kernel{attention, attention.scratch_bytes()};
}

}  // namespace engine::simd
