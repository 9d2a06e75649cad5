// The products with weights in few bits, and embeddings that are also such a weight, as a decoder's head is.
#include <ranges>

#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "simd/fusions.hpp"
#include "simd/gemm/compact.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// From indices and the weight's inputs of `quantized_matmul`, or of `matmul_by_half`, those columns as rows.
Op columns_op(const Op& product) {
  return {.name = "columns_of_" + product.name,
          .inputs = product.inputs,
          .attributes = product.attributes,
          .dtypes = product.dtypes,
          .shapes =
              [](const OpCall& call) {
                Shape shape = call.shape();
                shape.push_back(call.inputs.size() == 2 ? call.shape(1)[0]
                                                        : call.shape(1)[1] * (8 / call.attribute(bits_key)));
                return Shapes{shape};
              },
          .decompose =
              [](const Tensors& x, const Attributes& attributes) {
                return Tensors{gather(
                    x.size() == 2 ? cast(transpose(x[1]), DType::float32) : dequantized_weight(x, attributes),
                    x[0])};
              }};
}

const Op& columns_op_for(bool is_half_weight) {
  static const auto* const records =
      new std::array{columns_op(quantized_matmul_op()), columns_op(half_matmul_op())};
  return (*records)[is_half_weight ? 1 : 0];
}

/// The rows are read from the prepacked weight, so that the stored one need not stay in memory beside it.
class TiedEmbeddings {
 public:
  explicit TiedEmbeddings(const Ir& graph) {
    for_each_node(graph.main, [&](const Node& node) {
      const bool is_by_rows = node.op == &quantized_matmul_op() && node.attributes.get(attr::int8_products) &&
                              node.attributes.get(attr::axis) == 1;
      if (is_by_rows || node.op == &half_matmul_op()) products_.push_back(node);
    });
  }

  bool operator()(Rewriter& rewriter, const Node& node) const {
    if (!node.is_any({op::cast, op::dequantize}) ||
        rewriter.ir().type(node.outputs[0]).dtype != DType::float32)
      return false;
    const Node* rows = lookup_behind(rewriter, node.inputs[0]);
    if (rows == nullptr || rewriter.ir().type(rows->inputs[1]).dtype != DType::int64) return false;
    for (const Node& product : products_) {
      if (product.inputs.size() != node.inputs.size() + 1) continue;
      Tensors inputs = rewriter.tensors({product.inputs.begin() + 1, product.inputs.end()});
      const auto is_same = [&](std::size_t i) {
        const Tensor stored = transposed_if(node.is(op::cast), inputs[i]);
        const Node* lookup = lookup_behind(rewriter, node.inputs[i]);
        const Tensor* given = rewriter.constant(lookup != nullptr ? lookup->inputs[0] : node.inputs[i]);
        return given != nullptr && given->data() == stored.data() && given->dtype() == stored.dtype() &&
               (lookup != nullptr
                    ? lookup->inputs[1] == rows->inputs[1] && given->shape() == stored.shape() &&
                          given->strides() == stored.strides()
                    : given->count() == 1 && stored.strides() == Ints{0, 0});
      };
      if (!std::ranges::all_of(std::views::iota(std::size_t{0}, inputs.size()), is_same)) continue;
      inputs.insert(inputs.begin(), rewriter.tensor(rows->inputs[1]));
      return rewriter.replace(
          node, engine::apply(columns_op_for(node.is(op::cast)), inputs, product.attributes)[0]);
    }
    return false;
  }

 private:
  /// The gather of a matrix's rows from which the value is expanded, if there is one.
  static const Node* lookup_behind(const Rewriter& rewriter, ValueId value) {
    const Node* node = rewriter.producer(before_widening(rewriter, value));
    if (node != nullptr && node->is_any({op::unpack, op::repeat_blocks}))
      node = rewriter.producer(node->inputs[0]);
    return node != nullptr && node->is(op::gather) && node->attributes.get(attr::axis) == 0 ? node : nullptr;
  }

  std::vector<Node> products_;
};

}  // namespace

void read_compact_weights(Ir& graph) {
  if (!has_operator(graph, op::dequantize) && !has_operator(graph, op::cast)) return;
  rewrite(graph, {read_half_weight, [](Rewriter& rewriter, Node& node) {
                    return read_quantized_weight(rewriter, node, true);
                  }});
  if (has_operator(graph, op::gather)) rewrite(graph, {TiedEmbeddings(graph)});
}

std::optional<Kernel> prepare_compact(KernelRequest& request) {
  if (request.op().id != op::hosts || request.inputs.size() < 2 || !request.inputs[1].constant.defined())
    return std::nullopt;
  if (&request.op() == &columns_op_for(is_half(request.inputs[1].dtype)))
    return prepare_weight_columns(request);
  if (&request.op() == &half_matmul_op()) return prepare_matmul(request);
  if (&request.op() == &half_conv_op()) return prepare_conv(request);
  return &request.op() == &quantized_matmul_op() ? prepare_quantized_matmul(request) : std::nullopt;
}

}  // namespace engine::simd
