// A model is run up to three ways: with observers for the ranges of its layers' inputs, with each converted
// layer beside the original one for their errors, and converted for the outputs' errors.
#include "engine/io/quantizer.hpp"

#include <bit>
#include <cmath>
#include <set>

#include "core/fail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "engine/runtime/compiled_graph.hpp"
#include "io/quantizer/layers.hpp"
#include "passes/passes.hpp"
#include "runtime/pipeline.hpp"
#include "trace/provenance.hpp"

namespace engine {
namespace detail {
namespace {

/// An operator that hands pairs of numbers to the host. As an effect it also reports from branches and loops.
class Observer {
 public:
  using Listener = std::function<void(ValueId layer_output, float first, float second)>;

  explicit Observer(const Listener& listener)
      : op_{.name = "observe",
            .attributes = {required(attr::owner)},
            .has_effect = true,
            .dtypes = [](const OpCall&) { return DTypes(); },
            .shapes = [](const OpCall&) { return Shapes(); },
            .reference =
                [listener](KernelRequest& request) {
                  return Kernel{[listener, layer = static_cast<ValueId>(request.attribute(attr::owner))](
                                    const KernelArgs& args) {
                    listener(layer, args.input<float>(0)[0], args.input<float>(0)[1]);
                  }};
                }} {}

  void observe(const Node& layer, const Tensor& first, const Tensor& second) const {
    engine::apply(op_, Tensors{cast(stack({first, second}), DType::float32)},
                  {attr::owner(layer.outputs[0])});
  }

 private:
  Op op_;
};

Tensor squared_norm(const Tensor& x) { return sum(square(cast(x, DType::float32))); }

class SquaredErrors {
 public:
  void add(const std::string& name, double difference, double whole) {
    sums_[name].first += difference;
    sums_[name].second += whole;
  }
  bool has(const std::string& name) const { return sums_.contains(name); }
  NamedError of(const std::string& name) const {
    const auto [difference, whole] = sums_.at(name);
    return {name, difference == 0 ? 0 : std::sqrt(difference / whole)};
  }
  std::vector<NamedError> largest_first() const {
    std::vector<NamedError> errors;
    for (const auto& [name, sums] : sums_) errors.push_back(of(name));
    std::ranges::stable_sort(errors, std::greater(), [](const NamedError& each) {
      return std::isnan(each.error) ? HUGE_VAL : each.error;
    });
    return errors;
  }

 private:
  std::map<std::string, std::pair<double, double>> sums_;
};

class ModelQuantizer {
 public:
  ModelQuantizer(const Graph& graph, const QuantizeOptions& options)
      : options_(options),
        provenance_(provenance_of(graph)),
        ir_(as_stored(GraphAccess::ir(without_hints(graph)))) {
    const NamedTensors weights = graph.weights();
    for (const std::string& name : options.skip) {
      if (!weights.contains(name)) fail("the graph has no weight named '{}'", name);
    }
    const std::int64_t block = options.block_size;
    if (block < 16 || block > 1024 || !std::has_single_bit(static_cast<std::uint64_t>(block)))
      fail("the block size must be a power of two from 16 to 1024, got {}", block);
    if (options.to == QuantizeTo::int8) fold_batch_norms(ir_);
  }

  QuantizedModel run() {
    if (is_static()) calibrate();
    LayerConverter converter(options_, ranges_);
    Ir converted = with_layers(ir_, [&](Rewriter& rewriter, Node& node, const WeightedLayer& layer) {
      const Tensor result = converter.converted(rewriter, node, layer);
      return result.defined() && rewriter.replace_reshaped(node, {result});
    });
    share_quantized_inputs(converted);
    name_values(converted);
    QuantizedModel model{with_provenance(std::move(converted), {provenance_.metadata, provenance_.properties,
                                                                provenance_.axis_names}),
                         converter.converted_weights()};
    if (!options_.data.empty()) measure(model);
    return model;
  }

 private:
  using LayerRule = std::function<bool(Rewriter&, Node&, const WeightedLayer&)>;

  bool is_static() const {
    return options_.to == QuantizeTo::int8 && !options_.dynamic && !options_.data.empty();
  }

  /// Offers the rule each layer that is not skipped, but none that a rule has made.
  Ir with_layers(Ir ir, const LayerRule& rule) const {
    const std::size_t values = ir.values.size();
    rewrite(ir, {[&](Rewriter& rewriter, Node& node) {
              const auto layer = node.outputs.empty() || node.outputs[0] >= values
                                     ? std::nullopt
                                     : WeightedLayer::find(rewriter, node);
              return layer && std::ranges::count(options_.skip, layer->name) == 0 &&
                     rule(rewriter, node, *layer);
            }});
    return ir;
  }

  void for_each_run(const std::function<void(const NamedTensors&)>& run) {
    const std::size_t count = options_.data.size();
    for (std::size_t i = 0; i < count; ++i) {
      with_context([&] { run(options_.data[i]); }, [&] { return fmt::format("run {} of the data", i + 1); });
      if (options_.progress) options_.progress(++runs_, is_static() ? 2 * count : count);
    }
  }

  CompiledGraph compiled(Ir ir) const {
    return compile(GraphAccess::make(std::move(ir)), {.threads = options_.threads});
  }

  void calibrate() {
    std::map<ValueId, std::string> names;
    const Observer observer([&](ValueId layer, float low, float high) {
      if (!std::isfinite(high - low))
        fail("the input of the layer with the weight '{}' is not finite", names[layer]);
      auto& [least, largest] = ranges_[layer];
      least = std::min(least, low);
      largest = std::max(largest, high);
    });
    const CompiledGraph observed =
        compiled(with_layers(ir_, [&](Rewriter& rewriter, Node& node, const WeightedLayer& layer) {
          if (layer.is_table) return false;
          names[node.outputs[0]] = layer.name;
          const Tensor x =
              pad(flatten(rewriter.tensor(node.inputs[0])), {0}, {1});  // so that it is never empty
          observer.observe(node, amin(x), amax(x));
          return false;
        }));
    for_each_run([&](const NamedTensors& inputs) { observed.run_named(inputs); });
  }

  /// The layers that read one value quantise it once. What a convolution reads is then read in 8 bits by all
  /// later nodes too, such as a residual sum, so that it need not exist in floats.
  void share_quantized_inputs(Ir& ir) const {
    merge_equal_nodes(ir);
    if (!is_static()) return;
    std::map<ValueId, ValueId> rounded;
    rewrite(ir, {[&](Rewriter& rewriter, Node& node) {
              for (ValueId& input : node.inputs) {
                const auto found = rounded.find(input);
                if (found != rounded.end() && !node.is(op::quantize) && rewriter.is_visible(found->second))
                  input = found->second;
              }
              const Node* read =
                  node.is(op::conv) ? rewriter.producer(node.inputs[0], op::dequantize) : nullptr;
              const Node* made = read != nullptr ? rewriter.producer(read->inputs[0], op::quantize) : nullptr;
              if (made != nullptr && ir.type(made->inputs[0]) == ir.type(node.inputs[0]))
                rounded[made->inputs[0]] = node.inputs[0];
              return false;
            }});
  }

  /// Only what is still in the graph has a name, and no two have the same.
  static void name_values(Ir& ir) {
    ir.named_values.clear();
    const auto name = [&](ValueId value) {
      std::string& text = ir.values[value].name;
      while (!text.empty() && ir.named_values.emplace(text, value).first->second != value) text += '_';
    };
    std::ranges::for_each(ir.main.parameters, name);
    for (ValueId value = 0; value < ir.values.size(); ++value) {
      if (ir.values[value].constant.defined()) name(value);
    }
    for (const Node& node : ir.main.nodes) std::ranges::for_each(node.outputs, name);
  }

  void measure(QuantizedModel& model) {
    std::map<ValueId, std::string> names;
    SquaredErrors layers;
    const Observer observer(
        [&](ValueId layer, float difference, float whole) { layers.add(names[layer], difference, whole); });
    LayerConverter converter(options_, ranges_);
    const CompiledGraph original =
        compiled(with_layers(ir_, [&](Rewriter& rewriter, Node& node, const WeightedLayer& layer) {
          const Tensor approximate = converter.converted(rewriter, node, layer);
          if (!approximate.defined()) return false;
          names[node.outputs[0]] = layer.name;
          const Tensor exact = engine::apply(*node.op, rewriter.tensors(node.inputs), node.attributes)[0];
          observer.observe(node, squared_norm(approximate - exact), squared_norm(exact));
          return rewriter.replace_reshaped(node, {exact});
        }));
    const CompiledGraph converted = compile(model.graph, {.threads = options_.threads});

    SquaredErrors outputs;
    for_each_run([&](const NamedTensors& inputs) {
      const NamedTensors approximate = converted.run_named(inputs);
      for (const auto& [name, exact] : original.run_named(inputs)) {
        if (!is_floating(exact.dtype())) continue;
        // A size from data, such as a number of detections, may differ.
        const bool is_comparable = approximate.at(name).shape() == exact.shape();
        outputs.add(name, is_comparable ? squared_norm(approximate.at(name) - exact).item<double>() : NAN,
                    squared_norm(exact).item<double>());
      }
    });
    for (const Port& output : model.graph.outputs()) {
      if (outputs.has(output.name)) model.outputs.push_back(outputs.of(output.name));
    }
    model.layers = layers.largest_first();
  }

  const QuantizeOptions& options_;
  const Provenance& provenance_;
  Ir ir_;
  InputRanges ranges_;
  std::size_t runs_ = 0;
};

}  // namespace
}  // namespace detail

QuantizedModel quantize_model(const Graph& graph, const QuantizeOptions& options) {
  const detail::RecorderScope eager(nullptr);
  return detail::ModelQuantizer(graph, options).run();
}

}  // namespace engine
