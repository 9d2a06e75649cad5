// Any chain of elementwise operators from 8-bit levels to 8-bit levels is a table of 256 bytes.
#include "engine/core/parallel.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "ops/layout.hpp"
#include "passes/rewriter.hpp"
#include "simd/fusions.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// Follows a value back to the one tensor of levels that it is a function of.
class Tabulator {
 public:
  explicit Tabulator(const Rewriter& rewriter) : rewriter_(rewriter) {}

  /// The node's result for each byte, or undefined.
  Tensor table_of(const Node& node) {
    if (++nodes_ > max_nodes || (node.op->kind != OpKind::elementwise && node.op != &look_up_op())) return {};
    // A product's epilogue does these at no cost.
    is_worthwhile =
        is_worthwhile || !node.is_any({op::quantize, op::dequantize, op::clamp, op::relu, op::relu6});
    Tensors inputs;
    for (const ValueId input : node.inputs) {
      if (!inputs.emplace_back(table_of(input, node.op == &look_up_op())).defined()) return {};
    }
    const RecorderScope eager(nullptr);
    return engine::apply(*node.op, inputs, node.attributes)[0];
  }

  std::optional<ValueId> levels;
  bool is_worthwhile = false;

 private:
  static constexpr int max_nodes = 32;

  Tensor table_of(ValueId value, bool may_be_table) {
    const RecorderScope eager(nullptr);
    if (const Tensor* constant = rewriter_.constant(value))
      return constant->count() == 1 ? reshape(*constant, {}) : may_be_table ? *constant : Tensor();
    const Node* node = rewriter_.producer(value);
    const DType dtype = rewriter_.ir().type(value).dtype;
    if (node != nullptr && (!is_bytes(dtype) || node->op == &look_up_op())) return table_of(*node);
    if (!is_bytes(dtype) || levels.value_or(value) != value) return {};
    levels = value;
    return cast(arange(256), dtype);
  }

  const Rewriter& rewriter_;
  int nodes_ = 0;
};

}  // namespace

const Op& look_up_op() {
  static const Op* const record =
      new Op{.name = "look_up",
             .inputs = 2,
             .dtypes = [](const OpCall& call) { return DTypes{call.dtype(1)}; },
             .shapes = [](const OpCall& call) { return Shapes{call.shape()}; },
             .decompose = [](const Tensors& x,
                             const Attributes&) { return Tensors{gather(x[1], cast(x[0], DType::int32))}; }};
  return *record;
}

bool tabulate_levels(Rewriter& rewriter, Node& node) {
  if (!node.is(op::quantize) || !is_bytes(rewriter.ir().type(node.outputs[0]).dtype)) return false;
  Tabulator tabulator(rewriter);
  const Tensor table = tabulator.table_of(node);
  return table.defined() && tabulator.levels && tabulator.is_worthwhile &&
         rewriter.replace(node, apply_one(look_up_op(), {rewriter.tensor(*tabulator.levels), table}));
}

std::optional<Kernel> prepare_look_up(KernelRequest& request) {
  Operand& levels = request.inputs[0];
  levels.require_order(memory_order(levels.strides));
  request.inputs[1].require_contiguous();
  request.outputs[0].strides = levels.strides;
  const auto run = [count = levels.count(),
                    threads = threads_for(levels.count(), request.threads)](const KernelArgs& args) {
    parallel_ranges(threads, count, [&](std::int64_t begin, std::int64_t end) {
      const std::uint8_t* const table = args.input<std::uint8_t>(1);
      const std::uint8_t* const from = args.input<std::uint8_t>(0);
      std::uint8_t* const to = args.output<std::uint8_t>();
#pragma GCC unroll 8
      for (std::int64_t i = begin; i < end; ++i) to[i] = table[from[i]];
    });
  };
  return Kernel{.run = run, .aliases = {{0, 0}}};
}

}  // namespace engine::simd
