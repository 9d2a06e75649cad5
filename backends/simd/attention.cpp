// Each task takes a block of one head's queries through both products, so its scores never leave the cache.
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

class Attention {
 public:
  explicit Attention(const KernelRequest& request)
      : heads_(layouts(request)),
        output_(request.inputs.size()),
        keys_(request.inputs[key].sizes[request.inputs[key].sizes.size() - 2]),
        has_bool_mask_(output_ > mask && request.inputs[mask].dtype == DType::boolean),
        causal_(request.attribute<bool>("causal")),
        score_({.rows = heads_.rows(),
                .columns = keys_,
                .segment_depth = request.inputs[query].sizes.back(),
                .a = {.stride = heads_.row_stride(query)},
                .b_depth_stride = heads_.column_stride(key),
                .b_column_stride = heads_.row_stride(key),
                .c_stride = keys_}),
        blend_({.rows = heads_.rows(),
                .columns = heads_.columns(),
                .segment_depth = keys_,
                .a = {.stride = keys_},
                .b_depth_stride = heads_.row_stride(value),
                .b_column_stride = heads_.column_stride(value),
                .c_stride = heads_.row_stride(output_)}),
        blocks_(ceil_div(heads_.rows(), 128)),
        block_rows_(ceil_div(heads_.rows(), blocks_)),
        threads_(threads_for(heads_.planes() * heads_.rows() * keys_ * 4, request.threads)) {
    const auto given = request.attribute<double>("scale");
    scale_ = static_cast<float>(given != 0 ? given : 1 / std::sqrt(score_.shape().depth()));
  }

  Index scratch_bytes() const { return threads_ * worker_floats() * Index{sizeof(float)}; }

  void operator()(const KernelArgs& args) const {
    parallel_for(threads_, heads_.planes() * blocks_, [&](Index task, int worker) {
      const Index first = task % blocks_ * block_rows_;
      run_block(args, task / blocks_, first, std::min(block_rows_, heads_.rows() - first),
                static_cast<float*>(args.scratch) + worker * worker_floats());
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

  Index packing_floats() const { return std::max(score_.scratch_floats(), blend_.scratch_floats()); }
  Index worker_floats() const { return packing_floats() + round_up(block_rows_ * keys_, 16); }

  void run_block(const KernelArgs& args, Index head, Index first, Index rows, float* scratch) const {
    const auto offset = [&](std::size_t operand, Index row) {
      return heads_.plane_offset(operand, head) + row * heads_.row_stride(operand);
    };
    float* scores = scratch + packing_floats();
    for (Index panel = 0; panel < score_.panels(); ++panel) {
      score_.multiply({args.input<float>(query) + offset(query, first),
                       args.input<float>(key) + offset(key, 0), scratch, scores},
                      0, rows, panel);
    }
    for (Index row = 0; row < rows; ++row) {
      float* line = scores + row * keys_;
      scale_and_mask(args, output_ > mask ? offset(mask, first + row) : 0, line);
      const Index seen = causal_ ? std::min(first + row + 1, keys_) : keys_;
      kernels_->softmax(line, line, seen, true);
      std::fill(line + seen, line + keys_, 0.0F);
    }
    for (Index panel = 0; panel < blend_.panels(); ++panel) {
      blend_.multiply({scores, args.input<float>(value) + offset(value, 0), scratch,
                       args.output<float>() + offset(output_, first)},
                      0, rows, panel);
    }
  }

  void scale_and_mask(const KernelArgs& args, Index mask_offset, float* line) const {
    const float scale = scale_;
    for (Index i = 0; i < keys_; ++i) line[i] *= scale;
    if (output_ <= mask) return;
    const Index stride = heads_.column_stride(mask);
    if (has_bool_mask_) {
      const bool* keeps = args.input<bool>(mask) + mask_offset;
      for (Index i = 0; i < keys_; ++i)
        line[i] = keeps[i * stride] ? line[i] : -std::numeric_limits<float>::infinity();
    } else {
      const float* addends = args.input<float>(mask) + mask_offset;
      for (Index i = 0; i < keys_; ++i) line[i] += addends[i * stride];
    }
  }

  const Microkernels* kernels_ = &microkernels();
  Walk heads_;
  std::size_t output_;
  Index keys_;
  bool has_bool_mask_;
  bool causal_;
  float scale_ = 1;
  Gemm score_;
  Gemm blend_;
  Index blocks_;
  Index block_rows_;
  int threads_;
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
