// Ensembles of decision trees, as random forests and gradient boosting make them.
//
// The operator's inputs are x [rows, features], thresholds [nodes], links [nodes, 3], roots [groups, trees]
// and leaves [count, width]. A node's links are its feature, its first child, and its row of the leaves. A
// row of x goes to the first child if its feature is at most the threshold, and otherwise to the node after
// that child. So a leaf leads to itself: its threshold is NaN, and its first child is the node before it. The
// result [rows, groups, width] combines the leaves that `depth` steps reach in each group's trees.
#include <numeric>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/families.hpp"
#include "ops/scalar_math.hpp"

namespace engine::detail {
namespace {

enum TreeInput : std::uint8_t { features_input, thresholds_input, links_input, roots_input, leaves_input };

DTypes tree_dtypes(const OpCall& call) {
  if (call.dtype(links_input) != DType::int32 || call.dtype(roots_input) != DType::int32)
    fail<TypeError>("the links and the roots must be int32");
  return {common_dtype(std::array{call.inputs[0], call.inputs[thresholds_input], call.inputs[leaves_input]},
                       Accepts::floats)};
}

Shapes tree_shape(const OpCall& call) {
  const Shape& nodes = call.shape(thresholds_input);
  const Shape& roots = call.shape(roots_input);
  if (call.shape().size() != 2 || nodes.size() != 1 || roots.size() != 2 || roots[1] == 0 ||
      call.shape(leaves_input).size() != 2 ||
      !std::ranges::equal(call.shape(links_input), Shape{nodes[0], 3}, std::not_fn(differ)))
    fail(
        "expected x [rows, features], thresholds [nodes], links [nodes, 3], roots [groups, trees] and leaves "
        "[count, width]");
  const auto depth = call.attribute(attr::depth);
  if (depth < 0 || (Dim(depth) - nodes[0] - 1).is_nonnegative())
    fail("the depth {} does not fit {} nodes", depth, nodes[0]);
  const std::string& combine = call.attribute(attr::combine);
  if (combine != "add" && combine != "minimum" && combine != "maximum")
    fail("combine must be add, minimum or maximum");
  return {{call.shape()[0], roots[0], call.shape(leaves_input)[1]}};
}

Tensors trees_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& x = inputs[features_input];
  const Tensor& roots = inputs[roots_input];
  Tensor nodes = broadcast_to(flatten(roots), {x.dim(0), roots.shape().count()});
  const auto link = [&](std::int64_t column) {
    return gather(select(inputs[links_input], 1, column), nodes);
  };
  for (std::int64_t step = 0; step < attributes.get(attr::depth); ++step) {
    const Tensor child = link(1);
    nodes =
        where(gather_elements(x, link(0), 1) <= gather(inputs[thresholds_input], nodes), child, child + 1);
  }
  const Tensor votes = gather(inputs[leaves_input], reshape(link(2), {x.dim(0), roots.dim(0), roots.dim(1)}));
  const std::string& combine = attributes.get(attr::combine);
  return {(combine == "add" ? sum : combine == "minimum" ? amin : amax)(votes, {2}, false)};
}

/// One walk down a tree is a chain of dependent loads and unpredictable branches. So hundreds of walks take
/// each step together, without a branch, and every few steps those that have ended drop out.
template <class T>
class Forest {
 public:
  explicit Forest(const KernelRequest& request)
      : rows_(request.inputs[features_input].sizes[0]),
        features_(request.inputs[features_input].sizes[1]),
        nodes_(request.inputs[thresholds_input].count()),
        groups_(request.inputs[roots_input].sizes[0]),
        trees_(request.inputs[roots_input].sizes[1]),
        leaves_(request.inputs[leaves_input].sizes[0]),
        width_(request.inputs[leaves_input].sizes[1]),
        depth_(request.attribute(attr::depth)),
        combine_(op::named(request.attribute(attr::combine))),
        threads_(threads_for(rows_ * groups_ * trees_ * 16, request.threads)),
        block_rows_(std::min({walks, ceil_div(rows_, threads_),
                              std::max<std::int64_t>(65536 / std::max<std::int64_t>(features_, 1), 1)})) {
    const Tensor& thresholds = request.inputs[thresholds_input].constant;
    const Tensor& links = request.inputs[links_input].constant;
    if (!thresholds.defined() || !links.defined() || !thresholds.is_contiguous() || !links.is_contiguous())
      return;
    const std::string format =
        fmt::format("nodes at {} for {} features and {} leaves", thresholds.data(), features_, leaves_);
    packed_ = request.weights->get(links, format, [&] {
      Tensor packed = Tensor::empty({nodes_ * std::int64_t{sizeof(Node)}}, DType::uint8);
      pack(thresholds.data(), links.data(), packed.data());
      return packed;
    });
  }

  std::int64_t scratch_bytes() const {
    return sums_bytes() + (packed_.defined() ? 0 : nodes_ * std::int64_t{sizeof(Node)});
  }

  void operator()(const KernelArgs& args) const {
    void* nodes = packed_.defined() ? packed_.data() : static_cast<std::byte*>(args.scratch) + sums_bytes();
    if (!packed_.defined()) pack(args.inputs[thresholds_input], args.inputs[links_input], nodes);
    for (const std::int32_t root : std::span(args.input<std::int32_t>(roots_input), groups_ * trees_))
      require_below(root, nodes_, "root");
    parallel_for(threads_, ceil_div(rows_, block_rows_), [&](std::int64_t block, int worker) {
      const std::int64_t first = block * block_rows_;
      const std::int64_t rows = std::min(block_rows_, rows_ - first);
      Real* sums = static_cast<Real*>(args.scratch) + worker * worker_sums();
      const auto run = [&](Real identity, const auto& combine) {
        std::fill_n(sums, rows * groups_ * width_, identity);
        run_block(args, static_cast<const Node*>(nodes), first, rows, sums, combine);
      };
      combine_ == op::add       ? run(0, std::plus())
      : combine_ == op::minimum ? run(highest_value<Real>, [](Real a, Real b) { return smaller(a, b); })
                                : run(lowest_value<Real>, [](Real a, Real b) { return larger(a, b); });
      std::transform(sums, sums + rows * groups_ * width_, args.output<T>() + first * groups_ * width_,
                     convert<T, Real>);
    });
  }

 private:
  using Real = Computed<T>;
  static constexpr std::int64_t walks = 256;

  struct Node {
    Real threshold;
    std::uint32_t feature;
    std::uint32_t child;
    std::uint32_t leaf;
  };
  using Walks = std::array<std::uint32_t, walks>;

  std::int64_t worker_sums() const { return round_up(block_rows_ * groups_ * width_, 16); }
  std::int64_t sums_bytes() const { return threads_ * worker_sums() * std::int64_t{sizeof(Real)}; }

  static void require_below(std::int64_t index, std::int64_t size, std::string_view what) {
    if (index < 0 || index >= size)
      fail<IndexError>("a tree's {} {} is out of range [0, {})", what, index, size);
  }

  void pack(const void* thresholds, const void* links, void* packed) const {
    for (std::int64_t i = 0; i < nodes_; ++i) {
      const Real threshold = static_cast<const T*>(thresholds)[i];
      const std::int32_t* link = static_cast<const std::int32_t*>(links) + 3 * i;
      require_below(link[0], features_, "feature");
      if (!is_nan_value(threshold)) require_below(link[1], nodes_, "node");
      require_below(std::int64_t{link[1]} + 1, nodes_, "node");
      require_below(link[2], leaves_, "leaf");
      static_cast<Node*>(packed)[i] = {threshold, static_cast<std::uint32_t>(link[0]),
                                       static_cast<std::uint32_t>(link[1]),
                                       static_cast<std::uint32_t>(link[2])};
    }
  }

  /// Moves `ends` from the roots to the leaves. Each walk reads the row that starts at its offset in x.
  void descend(const Node* nodes, const T* x, Walks offsets, std::uint32_t count, Walks& ends) const {
    constexpr std::int64_t steps_per_round = 3;
    Walks at = ends;
    Walks numbers;
    std::iota(numbers.begin(), numbers.begin() + count, 0);
    for (std::int64_t left = depth_; left > 0 && count > 0;) {
      const std::int64_t steps = left <= 2 * steps_per_round ? left : steps_per_round;
      for (std::int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 4
        for (std::uint32_t i = 0; i < count; ++i) {
          const Node& node = nodes[at[i]];
          at[i] = node.child + static_cast<std::uint32_t>(!(x[offsets[i] + node.feature] <= node.threshold));
        }
      }
      for (std::uint32_t i = 0; i < count; ++i) ends[numbers[i]] = at[i];
      if ((left -= steps) == 0) break;
      std::uint32_t kept = 0;
      for (std::uint32_t i = 0; i < count; ++i) {
        const std::uint32_t node = at[kept] = at[i];
        offsets[kept] = offsets[i];
        numbers[kept] = numbers[i];
        kept += static_cast<std::uint32_t>(nodes[node].child + 1 != node) |
                static_cast<std::uint32_t>(!is_nan_value(nodes[node].threshold));
      }
      count = kept;
    }
  }

  /// The walks are the block's rows in one tree or, with few rows, in several.
  template <class Combine>
  void run_block(const KernelArgs& args, const Node* nodes, std::int64_t first_row, std::int64_t rows,
                 Real* sums, const Combine& combine) const {
    const std::int64_t together = std::min(walks / rows, groups_ * trees_);
    const std::int64_t width = width_;
    const std::int64_t row_stride = groups_ * width_;
    Walks offsets;
    Walks ends;
    for (std::int64_t i = 0; i < together * rows; ++i)
      offsets[i] = i < rows ? static_cast<std::uint32_t>(i * features_) : offsets[i - rows];
    for (std::int64_t first = 0, in_group = 0; first < groups_ * trees_; first += together) {
      const std::int64_t trees = std::min(together, groups_ * trees_ - first);
      for (std::int64_t tree = 0; tree < trees; ++tree)
        std::fill_n(ends.begin() + tree * rows, rows, args.input<std::int32_t>(roots_input)[first + tree]);
      descend(nodes, args.input<T>(features_input) + first_row * features_, offsets,
              static_cast<std::uint32_t>(trees * rows), ends);
      const T* leaves = args.input<T>(leaves_input);
      for (std::int64_t tree = 0; tree < trees; ++tree) {
        for (std::int64_t row = 0; row < rows; ++row) {
          const T* votes = leaves + nodes[ends[tree * rows + row]].leaf * width;
          Real* totals = sums + row * row_stride;
          if (width == 1) *totals = combine(*totals, static_cast<Real>(*votes));
          for (std::int64_t i = 0; width > 1 && i < width; ++i)
            totals[i] = combine(totals[i], static_cast<Real>(votes[i]));
        }
        if (++in_group == trees_) std::tie(in_group, sums) = std::pair(0, sums + width);
      }
    }
  }

  std::int64_t rows_, features_, nodes_, groups_, trees_, leaves_, width_, depth_;
  op::Id combine_;
  int threads_;
  std::int64_t block_rows_;
  Tensor packed_;
};

Kernel forest_kernel(KernelRequest& request) {
  return dispatch_floating(request.inputs[0].dtype, [&]<class T>() {
    const Forest<T> forest(request);
    return Kernel{forest, forest.scratch_bytes()};
  });
}

}  // namespace

Ops tree_ops() {
  return {{.name = "tree_ensemble",
           .summary = "the leaves that each row of x reaches in groups of decision trees, combined",
           .inputs = 5,
           .attributes = {required(attr::depth), defaulted(attr::combine, "add")},
           .precision = Precision::unchanged,
           .dtypes = tree_dtypes,
           .shapes = tree_shape,
           .reference = forest_kernel,
           .decompose = trees_by_parts,
           .flops_per_element = [](const OpCall& call) { return call.shape(roots_input)[1]; }}};
}

}  // namespace engine::detail
