#include "runtime/executable.hpp"

#include "core/fail.hpp"
#include "core/variable.hpp"
#include "kernel/selection.hpp"
#include "runtime/pipeline.hpp"
#include "trace/provenance.hpp"

namespace engine::detail {

namespace {

Tensors variables_of(const Ir& ir) {
  Tensors variables;
  for (const ValueInfo& value : ir.values) {
    if (value.constant.defined() && is_variable(value.constant)) variables.push_back(value.constant);
  }
  return variables;
}

bool links_device() {
  return std::ranges::any_of(linked_backends(),
                             [](const Backend& each) { return each.open_device != nullptr; });
}

}  // namespace

Device device_of(std::span<const Tensor> tensors, Device device) {
  for (const Tensor& tensor : tensors) device = joint_device(device, tensor.device());
  return device;
}

PlanCache::PlanCache(Segment segment, std::size_t capacity)
    : segment_(std::move(segment)), symbols_(symbols_in_attributes(segment_.nodes)), entries_(capacity) {}

std::shared_ptr<const Plan> PlanCache::get(const Executable& executable, std::span<const Tensor> inputs,
                                           const Bindings& sizes, Device device, const Strings& bounded) {
  Bindings relevant;
  for (const std::string& symbol : symbols_) {
    if (const auto found = sizes.find(symbol); found != sizes.end()) relevant.insert(*found);
  }
  const auto matches = [&](const Entry& entry) {
    return entry.plan->fits(inputs) && entry.sizes == relevant && entry.plan->device == device &&
           entry.plan->bounded.given() == bounded.size() && !entry.plan->has_moved_variable();
  };

  std::unique_lock lock(mutex_);
  if (const Entry* found = entries_.find(matches)) return found->plan;
  lock.unlock();  // other shapes keep running meanwhile
  const EagerScope folding({executable.options.threads, executable.options.backend});
  auto plan = std::make_shared<const Plan>(make_plan(executable.ir, segment_, inputs, sizes, bounded,
                                                     executable.options, device, executable.weights));
  lock.lock();
  const bool evicts = entries_.is_full();
  plan = entries_.get(matches, [&] { return Entry{relevant, plan}; }).plan;
  if (evicts) executable.weights.release_unused();
  return plan;
}

void PlanCache::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
}

Executable::Executable(const Graph& graph, CompileOptions compile_options)
    : options(std::move(compile_options)), inputs(graph.inputs()), outputs(graph.outputs()) {
  if (options.max_plans == 0) fail("max_plans must be at least 1");
  if (!options.state.empty()) assumed_zero = provenance_of(graph).assumed_zero;
  if (options.check_finite) options.optimize = false;
  options.threads = resolve(execution_options(options)).threads;
  const EagerScope folding({options.threads, options.backend});
  variables = variables_of(GraphAccess::ir(graph));
  if (options.freeze_parameters) {
    if (options.device.is_cpu()) options.device = device_of(variables, {});
    variables.clear();
  }
  CompileOptions for_passes = options;
  for (const Tensor& variable : variables) {
    if (for_passes.device.is_cpu()) for_passes.device = variable.device();
  }
  // Frozen parameters would have other values by then.
  follows_inputs =
      for_passes.device.is_cpu() && links_device() && options.state.empty() && !options.freeze_parameters;
  if (follows_inputs || (options.state.empty() && provenance_of(graph).read_again))
    refits = std::make_unique<Refits>(graph, options);
  ir = run_passes(GraphAccess::ir(graph), for_passes, {}, &state);
  for (const State& each : options.state) {
    std::erase_if(inputs, [&](const Port& port) { return port.name == each.input; });
    std::erase_if(outputs, [&](const Port& port) { return port.name == each.output; });
  }
  const BoundedSizes growing(state.symbols, {}, {});
  const auto grows = [&](const Port& port) {
    return std::ranges::any_of(port.type.shape, [&](const Dim& size) { return growing.is_bounded(size); });
  };
  has_bounded_state =
      !growing.empty() && std::ranges::none_of(inputs, grows) && std::ranges::none_of(outputs, grows);
  std::ranges::copy(variables_of(ir), std::back_inserter(variables));
  for_each_node(ir.main, [&](const Node& node) {
    if (node.is(op::assign)) assigned.push_back(node.inputs[0]);
  });
  const std::unordered_set<ValueId> targets(assigned.begin(), assigned.end());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (targets.contains(ir.main.parameters[i])) assigned_inputs.push_back(i);
  }
  const Strings measured = bounded_measures(ir);
  if (measured.empty() &&
      std::ranges::any_of(ir.main.nodes, [&](const Node& node) { return has_dynamic_shapes(ir, node); })) {
    main = cut_into_stages(ir.main, {});
  } else {
    segments.emplace_back(Segment{ir.main.nodes, ir.main.parameters, ir.main.results, false, measured},
                          options.max_plans);
    main = {Stage{}};
  }
}

Stages Executable::cut_into_stages(const Block& block, const std::set<std::string>& changing) {
  // From the end, so that each segment knows which of its values later stages need.
  std::unordered_set<ValueId> needed(block.results.begin(), block.results.end());
  const auto stands_alone = [&](const Node& node) {
    return has_dynamic_shapes(ir, node) || is_better_unplanned(ir, node, changing) ||
           state_updates.contains(&node);
  };
  Stages stages;
  for (auto last = block.nodes.rbegin(); last != block.nodes.rend();) {
    const auto stop = stands_alone(*last) ? last + 1 : std::find_if(last, block.nodes.rend(), stands_alone);
    Segment segment{{stop.base(), last.base()}, {}, {}};
    segment.inputs = free_values(ir, segment.nodes);
    if (has_dynamic_shapes(ir, *last)) {
      Stage& stage = stages.emplace_back(Stage{.control = &*last, .late_sizes = late_sizes(ir, *last)});
      std::set<std::string> inside = changing;
      if (last->is(op::while_loop)) {
        for (const LateSize& size : stage.late_sizes) inside.insert(size.symbol);
        for (std::size_t i = 0; i < last->outputs.size(); ++i) {
          const std::vector<const Node*> updates = updates_of_state(last->blocks[1], i);
          if (!updates.empty()) stage.updated_state.push_back(i);
          state_updates.insert(updates.begin(), updates.end());
        }
      }
      for (const Block& nested : last->blocks) stage.blocks.push_back(cut_into_stages(nested, inside));
    } else if (stands_alone(*last)) {
      stages.push_back({.unplanned = &*last});
    } else {
      for (const Node& node : segment.nodes) {
        std::ranges::copy_if(node.outputs, std::back_inserter(segment.outputs),
                             [&](ValueId value) { return needed.contains(value); });
      }
      stages.push_back({segments.size()});
      segment.is_inner = true;
      segments.emplace_back(segment, options.max_plans);
    }
    needed.insert(segment.inputs.begin(), segment.inputs.end());
    last = stop;
  }
  std::ranges::reverse(stages);
  return stages;
}

Device Executable::device_for(std::span<const Tensor> tensors) const {
  return device_of(tensors, device_of(variables, options.device));
}

Bindings Executable::bind_inputs(std::span<const Tensor> tensors, Bindings sizes) const {
  if (tensors.size() != inputs.size()) {
    fail<TypeError>("expected {} inputs ({}), got {}", inputs.size(), join(inputs, std::mem_fn(&Port::name)),
                    tensors.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, expected] = inputs[i];
    if (!tensors[i].defined()) fail("input '{}': expected {}, got an undefined tensor", name, expected);
    const TensorType& given = tensors[i].type();
    if (given.dtype != expected.dtype)
      fail<TypeError>("input '{}': expected {}, got {}; the dtype differs", name, expected, given);
    if (!expected.shape.has_rank()) continue;
    if (given.shape.size() != expected.shape.size())
      fail("input '{}': expected {}, got {}; the rank differs", name, expected, given);
    for (std::size_t axis = 0; axis < given.shape.size(); ++axis) {
      if (!expected.shape[axis].symbol().empty())
        sizes.emplace(expected.shape[axis].symbol(), given.shape[axis]);
    }
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, expected] = inputs[i];
    for (std::size_t axis = 0; axis < expected.shape.size(); ++axis) {
      const Dim size = expected.shape[axis].substitute(sizes);
      if (size == tensors[i].shape()[axis]) continue;
      fail("input '{}': expected {}, got {}; axis {} must have size {}{}", name, expected, tensors[i].type(),
           axis, size,
           expected.shape[axis].is_static() ? "" : ", to agree with the other axes that share its symbol");
    }
  }
  return sizes;
}

}  // namespace engine::detail
