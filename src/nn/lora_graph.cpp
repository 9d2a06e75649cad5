// Low-rank adapters on the products of a graph.
#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "nn/adapters.hpp"
#include "passes/patterns.hpp"
#include "runtime/pipeline.hpp"
#include "trace/eager.hpp"
#include "trace/provenance.hpp"

namespace engine::nn {

using namespace detail;

namespace {

bool is_fixed(const Rewriter& rewriter, ValueId value) {
  const Node* node = rewriter.producer(value);
  if (node == nullptr) return rewriter.constant(value) != nullptr;
  const bool only_reads =
      node->op->view || node->is_any({op::cast, op::dequantize, op::unpack, op::repeat_blocks});
  return only_reads && rewriter.ir().type(value).shape.is_static() &&
         std::ranges::all_of(node->inputs, [&](ValueId input) { return is_fixed(rewriter, input); });
}

Tensor fixed_value(const Rewriter& rewriter, ValueId value) {
  const Node* node = rewriter.producer(value);
  if (node == nullptr) return *rewriter.constant(value);
  Tensors inputs;
  for (const ValueId input : node->inputs) inputs.push_back(fixed_value(rewriter, input));
  return evaluate(*node->op, inputs, node->attributes)[0];
}

/// A matmul whose second operand is a named weight, or is read from one.
struct WeightProduct {
  static std::optional<WeightProduct> of(const Rewriter& rewriter, const Node* node) {
    if (node == nullptr || !node->is(op::matmul)) return std::nullopt;
    const TensorType& type = rewriter.ir().type(node->inputs[1]);
    if (!is_floating(type.dtype) || type.shape.size() != 2 || !is_fixed(rewriter, node->inputs[1]))
      return std::nullopt;
    WeightProduct product{node->inputs[0], node->inputs[1]};
    ValueId source = product.weight;
    for (const Node* step = nullptr; (step = rewriter.producer(source)) != nullptr; source = step->inputs[0])
      product.is_transposed = product.is_transposed != transposes_matrix(rewriter.ir(), *step);
    product.name = rewriter.ir().values[source].name;
    return product.name.empty() ? std::nullopt : std::optional(product);
  }

  std::string path() const {
    std::string_view rest = name;
    for (const std::string_view suffix : {".levels", ".weight"})
      rest.remove_suffix(rest.ends_with(suffix) ? suffix.size() : 0);
    return std::string(rest);
  }

  ValueId x;
  ValueId weight;
  bool is_transposed = false;
  std::string name{};
};

/// `name`, or if that is taken, `name` with a number before its last part.
std::string unused_name(const std::string& name, std::set<std::string>& taken) {
  const std::size_t last = std::min(name.rfind('.'), name.size());
  std::string unused = name;
  for (int number = 2; !taken.insert(unused).second; ++number)
    unused = fmt::format("{}_{}{}", name.substr(0, last), number, name.substr(last));
  return unused;
}

Tensor new_weight(Rewriter& rewriter, const Tensor& values, const std::string& name,
                  std::set<std::string>& taken) {
  const ValueId value = rewriter.value_of(as_constant(values));
  rewriter.ir().values[value].name = unused_name(name, taken);
  return values;
}

std::set<std::string> names_in(const Ir& ir) {
  std::set<std::string> names;
  for (const ValueInfo& value : ir.values) names.insert(value.name);
  return names;
}

Graph with_facts_of(const Graph& source, Ir ir) {
  const Provenance& facts = provenance_of(source);
  return with_provenance(std::move(ir), {facts.metadata, facts.properties, facts.axis_names});
}

const Node* behind_cast(const Rewriter& rewriter, ValueId value) {
  const Node* node = rewriter.producer(value);
  return node != nullptr && node->is(op::cast) ? rewriter.producer(node->inputs[0]) : node;
}

std::optional<WeightProduct> last_product_of_adapter(const Rewriter& rewriter, ValueId value) {
  auto product = WeightProduct::of(rewriter, behind_cast(rewriter, value));
  return product && product->name.ends_with(".lora_B") ? product : std::nullopt;
}

/// What the value adds to a weight, as [inputs, outputs], if it is an adapter's result.
Tensor weight_change(const Rewriter& rewriter, ValueId value) {
  const auto up = last_product_of_adapter(rewriter, value);
  const Node* scaled = up ? rewriter.producer(up->x, op::mul) : nullptr;
  const auto down =
      scaled != nullptr ? WeightProduct::of(rewriter, rewriter.producer(scaled->inputs[0])) : std::nullopt;
  if (!down || !is_fixed(rewriter, scaled->inputs[1])) return {};
  const RecorderScope eager(nullptr);
  return matmul(fixed_value(rewriter, down->weight) * fixed_value(rewriter, scaled->inputs[1]),
                fixed_value(rewriter, up->weight));
}

}  // namespace

Graph add_lora(const Graph& graph, const LoraOptions& options) {
  if (options.dropout != 0) fail<UnsupportedError>("LoRA: the adapters of a graph take no dropout");
  AdapterPlan plan(options);
  Ir ir = as_stored(GraphAccess::ir(without_hints(graph)));
  for (ValueInfo& value : ir.values) {
    if (value.name.ends_with(".lora_B")) fail("LoRA: the graph has adapters already; merge them first");
    value.is_frozen = value.constant.defined();
  }
  std::set<std::string> taken = names_in(ir);
  const std::size_t own_values = ir.values.size();
  rewrite(ir, {[&](Rewriter& rewriter, Node& node) {
            const auto product = WeightProduct::of(rewriter, &node);
            if (!product || node.outputs[0] >= own_values || !plan.takes(product->path())) return false;
            const Tensor x = rewriter.tensor(product->x);
            const Tensor weight = rewriter.tensor(product->weight);
            const auto [a, b] = plan.first_values(weight.dim(0).value(), weight.dim(1).value());
            const Tensor down = new_weight(rewriter, a, product->path() + ".lora_A", taken);
            const Tensor up = new_weight(rewriter, b, product->path() + ".lora_B", taken);
            return rewriter.replace_reshaped(node,
                                             {with_adapter(matmul(x, weight), x, down, up, plan.scale())});
          }});
  plan.require_all_found();
  return with_facts_of(graph, std::move(ir));
}

Graph merge_lora(const Graph& graph) {
  Ir ir = as_stored(GraphAccess::ir(without_hints(graph)));
  std::vector<std::pair<Tensor, std::string>> merged;
  rewrite(ir, {[&](Rewriter& rewriter, Node& node) {
            if (!node.is(op::add)) return false;
            const std::size_t side = last_product_of_adapter(rewriter, node.inputs[0]) ? 0 : 1;
            const auto product = WeightProduct::of(rewriter, rewriter.producer(node.inputs[1 - side]));
            const Tensor change = product ? weight_change(rewriter, node.inputs[side]) : Tensor();
            if (!change.defined()) return false;
            Tensor weight = fixed_value(rewriter, product->weight);
            {
              const RecorderScope eager(nullptr);
              weight = cast(weight + change, weight.dtype());
              weight = as_constant((product->is_transposed ? transpose(weight) : weight).contiguous());
            }
            merged.emplace_back(weight, product->name.substr(0, product->name.rfind(".levels")));
            return rewriter.replace_reshaped(
                node, {matmul(rewriter.tensor(product->x), weight, {.transpose_b = product->is_transposed})});
          }});
  // A merged weight takes the old one's name, unless something else still reads that.
  std::set<std::string> taken;
  for_each_node(ir.main, [&](const Node& node) {
    for (const ValueId input : node.inputs) taken.insert(ir.values[input].name);
  });
  for (const auto& [weight, name] : merged) {
    for (ValueInfo& value : ir.values) {
      if (value.constant.defined() && identity_of(value.constant) == identity_of(weight))
        value.name = unused_name(name, taken);
    }
  }
  return with_facts_of(graph, std::move(ir));
}

}  // namespace engine::nn
