// The gradient of an embedding, or of a loss's chosen classes, is zero but for a few entries. It is made tile
// by tile in the cache, for the chain that reads it, and is never whole.
#include <algorithm>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "ops/families.hpp"
#include "ops/gathering.hpp"
#include "ops/gradients.hpp"
#include "ops/layout.hpp"
#include "passes/matcher.hpp"
#include "simd/elementwise/chain.hpp"
#include "simd/fusions.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// Whether it stands for scatter_add along the first axis, or for scatter_add_elements along the last.
constexpr AttributeKey<bool> takes_rows_key{"takes_rows"};

const Op& dense_op(const Attributes& attributes) {
  return builtin(attributes.get(takes_rows_key) ? op::scatter_add : op::scatter_add_elements);
}

const Node* sparse_producer(const Rewriter& rewriter, ValueId value, bool takes_rows) {
  const Node* node = rewriter.producer(value);
  return node != nullptr && node->op == &sparse_gradient_op() &&
                 node->attributes.get(takes_rows_key) == takes_rows
             ? node
             : nullptr;
}

bool replace_scatter(Rewriter& rewriter, Node& node) {
  const TensorType& type = rewriter.ir().type(node.outputs[0]);
  const Shape& values = rewriter.ir().type(node.inputs[0]).shape;
  if (type.dtype != DType::float32 || !type.shape.has_rank() || !values.has_rank()) return false;
  const std::size_t axis = type.shape.axis(node.attributes.get(attr::axis));
  const bool takes_rows = node.is(op::scatter_add);
  if (takes_rows ? axis != 0
                 : axis + 1 != type.shape.size() ||
                       !std::equal(values.begin(), values.end() - 1, type.shape.begin()))
    return false;
  node.op = &sparse_gradient_op();
  node.attributes.set(takes_rows_key, takes_rows);
  return false;
}

/// The loss's sum over the classes needs only the entries.
bool sum_entries(Rewriter& rewriter, Node& node) {
  const Node* sparse = sparse_producer(rewriter, node.inputs[0], false);
  if (sparse == nullptr) return false;
  const Shape& shape = rewriter.ir().type(node.inputs[0]).shape;
  const Ints& axes = node.attributes.get(attr::axes);
  return axes.size() == 1 && shape.axis(axes[0]) + 1 == shape.size() &&
         rewriter.replace(node, apply_one(*node.op, {rewriter.tensor(sparse->inputs[0])}, node.attributes));
}

/// The norm of an embedding's gradient needs only its rows, once those of equal indices are added up.
bool measure_rows(Rewriter& rewriter, Node& node) {
  const Node* scaling = Matcher(rewriter).inner(node.inputs[0], op::mul);
  const bool is_scaled = scaling != nullptr && rewriter.ir().type(scaling->inputs[1]).shape.empty();
  const Node* sparse = sparse_producer(rewriter, (is_scaled ? *scaling : node).inputs[0], true);
  if (sparse == nullptr) return false;
  Shape shape = sparse->attributes.get(attr::shape);
  const Tensor indices = flatten(rewriter.tensor(sparse->inputs[1]));
  if ((indices.dim(0) - shape[0]).is_nonnegative()) return false;
  const Tensor owners = scatter_along(broadcast_zeros({DType::int64, {shape[0]}}), indices,
                                      arange(indices.dim(0)), 0, Scatter::replace);
  shape[0] = indices.dim(0);
  const Tensor rows = apply_one(builtin(op::scatter_add),
                                {reshape(rewriter.tensor(sparse->inputs[0]), shape), gather(owners, indices)},
                                {attr::shape(shape)});
  return rewriter.replace(
      node, apply_one(*node.op, {is_scaled ? rows * rewriter.tensor(scaling->inputs[1]) : rows}));
}

/// A run of floats that is added to the zeros.
struct Entry {
  Index offset;
  Index number;
  friend auto operator<=>(const Entry&, const Entry&) = default;
};

class SparseGradient {
 public:
  static constexpr Index tile_floats = 4096;

  SparseGradient(const KernelRequest& request, Walk walk, std::optional<Chain> chain)
      : walk_(std::move(walk)),
        chain_(std::move(chain)),
        output_(request.inputs.size()),
        count_(request.inputs[1].count()),
        run_(request.inputs[0].count() / count_),
        takes_rows_(request.attribute(takes_rows_key)),
        choices_(takes_rows_ ? request.outputs[0].sizes[0] : request.outputs[0].sizes.back()),
        per_row_(takes_rows_ ? count_ : request.inputs[1].sizes.back()),
        has_wide_indices_(request.inputs[1].dtype == DType::int64),
        threads_(threads_for(request.outputs[0].count() * std::ssize(request.steps), request.threads)) {}

  static Index width_of(const Walk& walk) { return std::min(walk.columns(), tile_floats); }
  Index scratch_bytes() const { return count_ * Index{sizeof(Entry)}; }

  void operator()(const KernelArgs& args) const {
    const std::span entries = sorted_entries(args);
    const Index width = width_of(walk_);
    const Tiling tiling(walk_, width == walk_.columns() ? tile_floats / width : 1, width);
    parallel_ranges(threads_, tiling.count(), [&](Index begin, Index end) {
      alignas(64) std::array<float, tile_floats + line_floats> block;
      tiling.for_each(begin, end, [&](const Tiling::Tile& tile) {
        const Index first =
            walk_.plane_offset(output_, tile.plane) + tile.row * walk_.row_stride(output_) + tile.column;
        fill(entries, args.input<float>(0), first, tile.rows * tile.columns,
             chain_ ? block.data() : args.output<float>() + first);
        if (chain_)
          chain_->run(args, {tile.plane, tile.row, tile.rows, tile.column, tile.columns}, block.data());
      });
    });
  }

 private:
  std::span<const Entry> sorted_entries(const KernelArgs& args) const {
    const std::span entries(static_cast<Entry*>(args.scratch), count_);
    for (Index i = 0; i < count_; ++i) {
      const Index index = has_wide_indices_ ? args.input<std::int64_t>(1)[i] : args.input<std::int32_t>(1)[i];
      entries[i] = {(i / per_row_ * choices_ + checked_index(index, choices_)) * run_, i};
    }
    if (!std::ranges::is_sorted(entries)) std::ranges::sort(entries);
    return entries;
  }

  void fill(std::span<const Entry> entries, const float* values, Index first, Index count, float* out) const {
    std::fill_n(out, count, 0.0F);
    for (auto entry = std::ranges::upper_bound(entries, first - run_, {}, &Entry::offset);
         entry != entries.end() && entry->offset < first + count; ++entry) {
      const Index begin = std::max(entry->offset, first);
      const Index length = std::min(entry->offset + run_, first + count) - begin;
      const float* terms = values + entry->number * run_ + (begin - entry->offset);
      float* sums = out + (begin - first);
      length == 1 ? void(*sums += *terms) : microkernels().scale_row(terms, 1, sums, sums, length);
    }
  }

  Walk walk_;
  std::optional<Chain> chain_;
  std::size_t output_;  // among the walk's operands
  Index count_;
  Index run_;
  bool takes_rows_;
  Index choices_;
  Index per_row_;
  bool has_wide_indices_;
  int threads_;
};

}  // namespace

const Op& sparse_gradient_op() {
  static const Op* const fused =
      new Op{.name = "sparse_gradient",
             .inputs = 2,
             .attributes = {required(attr::axis), required(attr::shape), required(takes_rows_key)},
             .kind = OpKind::contraction,
             .dtypes = [](const OpCall& call) { return dense_op(call.attributes).dtypes(call); },
             .shapes = [](const OpCall& call) { return dense_op(call.attributes).shapes(call); },
             .decompose =
                 [](const Tensors& inputs, const Attributes& attributes) {
                   const Op& dense = dense_op(attributes);
                   return engine::apply(dense, inputs, attributes_for(dense, attributes));
                 }};
  return *fused;
}

bool keep_gradient_sparse(Rewriter& rewriter, Node& node) {
  if (node.is(op::sum)) return sum_entries(rewriter, node);
  if (node.is(op::sum_of_squares)) return measure_rows(rewriter, node);
  return node.is_any({op::scatter_add, op::scatter_add_elements}) && replace_scatter(rewriter, node);
}

std::optional<Kernel> prepare_sparse_gradient(KernelRequest& request) {
  const Index values = request.inputs[0].count();
  const DType indices = request.inputs[1].dtype;
  if (values == 0 || values * 2 > request.outputs[0].count() ||
      (indices != DType::int32 && indices != DType::int64))
    return std::nullopt;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    if (i < 2 || request.inputs[i].sizes == request.outputs[0].sizes) request.inputs[i].require_contiguous();
  }
  KernelRequest rest = request;
  rest.inputs[0] = rest.inputs[1] = {DType::float32, {}, {}, {}};
  const Walk walk = elementwise_walk(rest);
  std::optional<Chain> chain;
  if (request.steps.size() > 1 && !(chain = Chain::compile(rest, 1, walk, SparseGradient::width_of(walk))))
    return std::nullopt;
  const SparseGradient gradient(request, walk, std::move(chain));
  return Kernel{gradient, gradient.scratch_bytes(), true};
}

}  // namespace engine::simd
