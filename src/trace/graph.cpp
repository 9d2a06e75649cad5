#include "engine/graph/graph.hpp"

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/core/checked_cast.hpp"
#include "ir/ir_text.hpp"
#include "trace/provenance.hpp"
#include "trace/tracer.hpp"

namespace engine {

using namespace detail;

namespace {

std::vector<Port> ports(const Ir& ir, const Strings& names, const ValueIds& values) {
  std::vector<Port> all;
  for (std::size_t i = 0; i < names.size(); ++i) all.push_back({names[i], ir.type(values[i])});
  return all;
}

ValueId weight_named(const Ir& ir, const std::string& name) {
  const auto found = ir.named_values.find(name);
  if (found == ir.named_values.end() || !ir.values[found->second].constant.defined())
    fail("the graph has no weight named '{}'", name);
  return found->second;
}

}  // namespace

std::vector<Port> Graph::inputs() const { return ports(*ir_, ir_->input_names, ir_->main.parameters); }
std::vector<Port> Graph::outputs() const { return ports(*ir_, ir_->output_names, ir_->main.results); }

NamedTensors Graph::weights() const {
  NamedTensors weights;
  for (const ValueInfo& value : ir_->values) {
    if (value.constant.defined() && !value.name.empty()) weights[value.name] = value.constant;
  }
  return weights;
}

Graph Graph::with_weights(const NamedTensors& replacements) const {
  Ir ir = *ir_;
  bool is_any_known = replacements.empty();
  for (ValueInfo& value : ir.values) {
    const auto found = value.constant.defined() ? replacements.find(value.name) : replacements.end();
    if (found == replacements.end()) continue;
    const TensorType& type = value.type.tensor;
    const Tensor& given = found->second;
    const bool converts =
        given.dtype() != type.dtype && is_floating(given.dtype()) && is_floating(type.dtype);
    if (given.shape() != type.shape || (given.dtype() != type.dtype && !converts))
      fail("the weight '{}' is {}, but its replacement is {}", value.name, type, given.type());
    const Tensor old = value.constant;
    value.constant = with_context(
        [&] { return as_constant(converts ? checked_cast(given, type.dtype) : unobserved_clone(given)); },
        [&] { return fmt::format("the weight '{}'", value.name); });
    if (provenance_of(*this).built_in_weights.contains(value.name) &&
        bytes_of(dense_on_cpu(old)) != bytes_of(dense_on_cpu(value.constant)))
      fail("the weight '{}' cannot change, since its value was needed to build the graph", value.name);
    is_any_known = true;
  }
  if (!is_any_known) {
    fail("none of the {} given names, such as '{}', is that of a weight of the graph", replacements.size(),
         replacements.begin()->first);
  }
  return GraphAccess::make(std::move(ir));
}

bool Graph::is_trainable(const std::string& weight) const {
  return !ir_->values[weight_named(*ir_, weight)].is_frozen;
}

Graph Graph::with_trainable(const std::vector<std::string>& weights, bool trainable) const {
  Ir ir = *ir_;
  for (const std::string& name : weights) ir.values[weight_named(ir, name)].is_frozen = !trainable;
  return GraphAccess::make(std::move(ir));
}

std::string to_string(const Graph& graph) { return to_text(GraphAccess::ir(graph)); }
void verify(const Graph& graph) { verify(GraphAccess::ir(graph)); }

GraphBuilder::GraphBuilder() : tracer_(std::make_unique<Tracer>(Tracer::Constants::copied)) {}
GraphBuilder::~GraphBuilder() = default;

Tracer& GraphBuilder::tracer() {
  if (!tracer_) fail<RuntimeError>("this GraphBuilder has finished");
  if (tracer_.get() != Recorder::current()) {
    fail<RuntimeError>("a GraphBuilder works only on its own thread, and not while a later one is recording");
  }
  return *tracer_;
}

Tensor GraphBuilder::input(const std::string& name, DType dtype, const Shape& shape) {
  return tracer().input(name, {dtype, shape});
}

Tensor GraphBuilder::name(const std::string& name, const Tensor& tensor) {
  tracer().name(name, tensor);
  return tensor;
}

void GraphBuilder::output(const std::string& name, const Tensor& tensor) { tracer().output(name, tensor); }

Graph GraphBuilder::finish() {
  tracer();
  const std::unique_ptr<Tracer> finished = std::move(tracer_);
  return GraphAccess::make(finished->finish());
}

Graph trace(const Function& function, const std::vector<Port>& inputs) {
  GraphBuilder builder;
  Values arguments;
  for (const Port& input : inputs)
    arguments.emplace_back(builder.input(input.name, input.type.dtype, input.type.shape));
  const Values results = flatten_value(host_code(function)(arguments)).leaves;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].is_function())
      fail<TypeError>("a graph returns tensors, but result {} is a function; call it", i);
    builder.output(results.size() == 1 ? "output" : fmt::format("output{}", i), results[i]);
  }
  return builder.finish();
}

}  // namespace engine
