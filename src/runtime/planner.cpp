#include "runtime/planner.hpp"

#include <unordered_map>

#include "core/device_driver.hpp"
#include "core/fail.hpp"
#include "core/strides.hpp"
#include "ir/control_ops.hpp"
#include "kernel/selection.hpp"
#include "ops/layout.hpp"
#include "passes/passes.hpp"
#include "runtime/concat_targets.hpp"
#include "runtime/device_sizes.hpp"
#include "runtime/kernel_group.hpp"
#include "runtime/pipeline.hpp"
#include "runtime/plan_builder.hpp"

namespace engine::detail {
namespace {

/// Layouts that keep the fastest axis near the end, so that channels stay last. The final one is row-major.
std::vector<Ints> layouts_like(const Operand& operand) {
  const auto rank = std::ssize(operand.sizes);
  std::vector<Ints> layouts;
  for (std::int64_t fastest = 0; fastest < rank; ++fastest) {
    if (operand.strides[fastest] != 1 || operand.sizes[fastest] == 1) continue;
    for (const Ints& last : {Ints{fastest}, Ints{fastest, fastest + 1}, Ints{fastest - 1, fastest}}) {
      if (last[0] >= 0 && last.back() < rank)
        layouts.push_back(strides_in_order(operand.sizes, order_with_last(rank, last)));
    }
  }
  layouts.push_back(contiguous_strides(operand.sizes));
  return layouts;
}

/// Sizes, counters and flags, which steer the host.
bool is_bookkeeping(const TensorType& type) {
  return !is_floating(type.dtype) && type.shape.count().value() <= max_bookkeeping_count;
}

std::string origin_of(const Node& node) { return node.origin ? *node.origin : std::string(); }

/// Adds what a call computes and sends to the line of its plan.
void add_costs(PlanStep& report, const Op& op, const OpCall& call, const TensorTypes& results) {
  report.flops += static_cast<double>(count_flops(op, call, results).value());
  if (!op.bytes_sent) return;
  report.bytes_sent = op.bytes_sent(call);
  if (call.attributes.has(attr::label) && !call.attribute(attr::label).empty())
    report.description += " for " + call.attribute(attr::label);
  report.description += fmt::format(", sends {:.0f} bytes", report.bytes_sent);
}

class Planner {
 public:
  Planner(const Ir& ir, const Bindings& sizes, const CompileOptions& options, WeightCache& weights,
          PlanBuilder& builder)
      : ir_(ir),
        sizes_(sizes),
        options_(options),
        weights_(weights),
        builder_(builder),
        concats_(ir, sizes, builder),
        device_sizes_(builder, std::bind_front(&Planner::plan_function, this)) {}

  PlacedValues plan(const Segment& segment, const PlacedValues& inputs) {
    define(segment.inputs, inputs);
    return plan_nodes(segment.nodes, segment.outputs);
  }

 private:
  void define(const ValueIds& values, const PlacedValues& places) {
    for (std::size_t i = 0; i < values.size(); ++i) places_[values[i]] = places[i];
  }

  const Placed& place(ValueId value) {
    const auto [entry, added] = places_.try_emplace(value);
    if (added) entry->second = builder_.constant(ir_.values[value].constant);
    return entry->second;
  }

  PlacedValues places(const ValueIds& values) {
    PlacedValues all;
    all.reserve(values.size());
    for (const ValueId value : values) all.push_back(place(value));
    return all;
  }

  PlacedValues plan_nodes(std::span<const Node> nodes, const ValueIds& results) {
    concats_.survey(nodes, results);
    for (const Node& node : nodes) plan_node(node);
    return places(results);
  }

  void plan_node(const Node& node) {
    const std::string label = node_label(ir_, node);
    if (node.is(op::fused)) return plan_group(node, label);
    if (node.is(op::measure)) return plan_measure(node);
    if (const std::set<std::size_t> bounded = builder_.bounded_sizes().symbols_of(ir_, node);
        !bounded.empty()) {
      // A branch or loop copies what it hands on as it is laid out, which for a state would be all of it.
      const bool hands_on = node.is_any({op::branch, op::while_loop, op::uninitialized});
      if (!hands_on || *bounded.begin() < builder_.bounded_sizes().given()) return plan_bounded(node, label);
    }
    define(node.outputs, plan_call(node, label));
  }

  PlacedValues plan_call(const Node& node, const std::string& label) {
    if (node.is(op::branch)) return plan_branch(node);
    if (node.is(op::while_loop)) return plan_loop(node);
    if (node.is(op::read)) return {builder_.read(place(node.inputs[0]))};
    if (node.is(op::assign)) return plan_assignment(node, label);
    if (node.op->view) return {plan_view(node, label)};
    if (node.is(op::concat)) {
      if (const auto whole = concats_.finish(node, places(node.inputs), result_types(node, label)[0]))
        return {*whole};
    }
    std::optional<PlacedValues> results = plan_kernel(
        KernelGroup(node), node.outputs.empty() ? std::nullopt : std::optional(node.outputs[0]), label);
    return results ? std::move(*results) : plan_decomposition(node);
  }

  PlacedValues plan_assignment(const Node& node, const std::string& label) {
    const Placed& target = place(node.inputs[0]);
    const Placed& value = place(node.inputs[1]);
    infer(node, {target.type, value.type}, {}, label);
    if (ir_.values[node.inputs[0]].is_variable()) {
      builder_.write(value, target);
    } else {
      require_writable(target.type.shape.sizes(), target.strides);
      builder_.copy(value, target);
    }
    return {};
  }

  /// Where a value is best kept from one block to another.
  Device home_of(const Placed& value) const {
    return is_bookkeeping(value.type) ? value.device : builder_.device();
  }

  /// All runs on the plan's device, except bookkeeping that is on the host already. All ranks must make a
  /// collective in the same place.
  Device device_for(const Op& op, const PlacedValues& inputs, const TensorTypes& results) const {
    const auto steers_host = [](const Placed& input) {
      return input.device.is_cpu() && is_bookkeeping(input.type);
    };
    const bool stays = !op.bytes_sent && std::ranges::all_of(inputs, steers_host) &&
                       std::ranges::all_of(results, is_bookkeeping);
    return stays ? Device() : builder_.device();
  }

  /// If no backend takes a group, its first member is planned alone and the rest is offered again.
  void plan_group(const Node& fused, const std::string& label) {
    const Block& body = fused.blocks[0];
    for (std::span rest(body.nodes); !rest.empty(); rest = rest.subspan(1)) {
      const KernelGroup group(rest, body.results);
      const auto first = std::ranges::find(body.results, group.outputs.at(0)) - body.results.begin();
      if (const auto results = plan_kernel(group, fused.outputs[first], label)) {
        define(group.outputs, *results);
        break;
      }
      plan_node(rest[0]);
    }
    define(fused.outputs, places(body.results));
  }

  void plan_measure(const Node& node) {
    const std::size_t symbol = builder_.bounded_sizes().index_of(ir_.type(node.outputs[0]).shape[0]);
    if (!builder_.device().is_cpu()) return device_sizes_.note_measured(symbol, place(node.inputs[0]));
    builder_.measure(place(node.inputs[0]), symbol, origin_of(node));
  }

  /// Throws ValueError if one plan cannot serve all sizes.
  void plan_bounded(const Node& node, const std::string& label) {
    BoundedSizes& bounded = builder_.bounded_sizes();
    if (op::is_control(node.op->id) && !node.op->view) fail("{} takes no bounded sizes", node.op->name);
    for (const ValueId output : node.outputs) bounded.axes_of(ir_.type(output).shape);
    if (node.op->view && bounded.keeps_view(ir_, node)) return define(node.outputs, {plan_view(node, label)});
    const bool is_offered = !node.op->view && (node.is(op::dispatch_rows) || !bounded.is_in(node.attributes));
    if (const auto results = is_offered ? plan_kernel(KernelGroup(node), {}, label) : std::nullopt)
      return define(node.outputs, *results);

    device_sizes_.tell_host(bounded.symbols_of(ir_, node), origin_of(node));
    PlacedValues inputs = places(node.inputs);
    const TensorTypes types = result_types(node, label);
    const bool is_eager = !node.is(op::sizes_as_tensor);
    const Device device = is_eager ? device_for(*node.op, inputs, types) : Device();
    for (Placed& input : inputs) input = builder_.moved(input, device);
    PlacedValues outputs;
    for (const TensorType& type : types) outputs.push_back(builder_.temporary(type, device, {}));
    builder_.kernel(
        bounded.kernel_for(ir_, node, operands(node.inputs, inputs), operands(node.outputs, outputs), device,
                           {options_.threads, options_.backend, options_.allow_tf32}),
        device, inputs, outputs,
        {0, std::string(device.is_cpu() ? reference_backend : device.kind()),
         describe_call(*node.op, ir_.types(node.inputs)) + (is_eager ? ", eagerly" : ""), node.op->name, 0, 0,
         0, origin_of(node)});
    define(node.outputs, outputs);
  }

  std::vector<Operand> operands(const ValueIds& values, const PlacedValues& placed) {
    std::vector<Operand> all;
    all.reserve(values.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      all.emplace_back(placed[i].operand()).bounded =
          builder_.bounded_sizes().axes_of(ir_.type(values[i]).shape);
    return all;
  }

  TensorTypes result_types(const Node& node, const std::string& label) {
    TensorTypes types;
    for (const ValueId input : node.inputs) types.push_back(place(input).type);
    return infer(node, types, node.attributes.substitute(sizes_), label);
  }

  static TensorTypes infer(const Node& node, const TensorTypes& inputs, const Attributes& attributes,
                           const std::string& label) {
    const auto concrete_types = [&] {
      TensorTypes types = infer_types(*node.op, inputs, attributes);
      for (const TensorType& type : types) type.shape.sizes();  // rejects a symbol that nothing has bound
      return types;
    };
    if (label.empty() && !node.origin) return concrete_types();
    return with_context(concrete_types, [&] {
      return origin_of(node) + (node.origin && !label.empty() ? ": " : "") + label;
    });
  }

  // ---- Operators

  Placed relayout(const Placed& value, const Ints& strides) {
    if (same_layout(value.type.shape.sizes(), value.strides, strides)) return value;
    if (value.constant.defined()) {
      return builder_.constant(weights_.get(value.constant, to_string(Shape(strides)), [&] {
        return with_strides(value.constant, strides, options_.threads);
      }));
    }
    Placed copy = builder_.temporary(value.type, value.device, strides);
    builder_.copy(value, copy);
    return copy;
  }

  /// A constant is laid out once, before it moves; anything else by whoever reads it.
  Placed fitted(const Placed& value, Device device, const Ints& strides) {
    return relayout(builder_.moved(value.constant.defined() ? relayout(value, strides) : value, device),
                    strides);
  }

  Placed plan_view(const Node& node, const std::string& label) {
    Placed view = place(node.inputs[0]);
    const Attributes attributes = node.attributes.substitute(sizes_);
    const TensorType type = infer(node, {view.type}, attributes, label)[0];
    const auto layout_from = [&](const Ints& strides) {
      return view_layout(*node.op, {view.type.dtype, view.type.shape.sizes(), strides, {}}, type.shape,
                         attributes);
    };
    std::optional<ViewLayout> layout;
    while (!(layout = layout_from(view.strides))) {
      if (!view.constant.defined()) view = builder_.moved(view, home_of(view));
      const std::vector<Ints> candidates = layouts_like(view.operand());
      view = relayout(
          view, *std::ranges::find_if(candidates.begin(), candidates.end() - 1,
                                      [&](const Ints& strides) { return layout_from(strides).has_value(); }));
    }
    if (view.constant.defined())
      view.constant = view_of(view.constant, type.shape, layout->strides, layout->offset);
    return {type,
            layout->strides,
            view.device,
            view.buffer,
            view.byte_offset + layout->offset * size_of(type.dtype),
            view.constant};
  }

  /// One kernel for a node or a fused group, or nothing if no one takes it. `known_as` is the value by which
  /// later nodes know its first output.
  std::optional<PlacedValues> plan_kernel(const KernelGroup& group, std::optional<ValueId> known_as,
                                          const std::string& label) {
    const Node& head = *group.nodes[0];
    PlacedValues inputs = places(group.inputs);
    KernelRequest request{{}, operands(group.inputs, inputs), {}, options_.threads, &weights_};
    std::vector<TensorTypes> results;
    results.reserve(group.nodes.size());
    request.steps.reserve(group.nodes.size());
    PlanStep report{
        .description = label.empty() ? label : label + ": ", .op = head.op->name, .origin = origin_of(head)};
    for (const Node* node : group.nodes) {
      Step& step = request.steps.emplace_back(
          Step{node->op, node->attributes.substitute(sizes_), group.step_inputs[results.size()]});
      TensorTypes types;
      for (const std::size_t input : step.inputs)
        types.push_back(input < inputs.size() ? inputs[input].type : results[input - inputs.size()][0]);
      report.description += results.empty() ? describe_call(*node->op, types) : ", " + node->op->name;
      if (!results.emplace_back(infer(*node, types, step.attributes, label)).empty())
        step.dtype = results.back()[0].dtype;
      if (node == &head && parts_for(*node->op, {types, step.attributes}) != nullptr) return std::nullopt;
      add_costs(report, *node->op, {types, step.attributes}, results.back());
      if (results.size() > 1 && results.back()[0].shape != results[0][0].shape) return std::nullopt;
    }
    TensorTypes types;
    PlacedValues outputs;
    for (const auto& [step, result] : group.results) {
      types.push_back(results[step][result]);
      outputs.push_back({types.back(), contiguous_strides(types.back().shape.sizes()), {}});
    }
    request.outputs = operands(group.outputs, outputs);
    if (head.is(op::uninitialized)) request.outputs[0].bounded.clear();  // it writes nothing
    if (group.nodes.size() > 1) request.results = group.results;
    const bool may_join = known_as && !request.has_bounded_sizes();
    if (may_join) concats_.offer(*known_as, request.outputs[0]);

    request.device = request.has_bounded_sizes() ? builder_.device() : device_for(*head.op, inputs, types);
    const std::vector<std::size_t> size_inputs = pass_sizes_as_inputs(request);
    request.allow_tf32 = options_.allow_tf32;
    request.precision = options_.precision;
    SmallVector<Device> homes;
    for (const Placed& input : inputs) homes.push_back(input.device);
    std::optional<SelectedKernel> selected = with_context(
        [&] { return select_kernel(request, options_.backend, homes); }, [&] { return report.description; });
    if (!selected) return std::nullopt;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = fitted(inputs[i], request.device, request.inputs[i].strides);
    for (const std::size_t index : size_inputs) inputs.push_back(device_sizes_.get(index));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Ints& strides = request.outputs[i].strides;
      outputs[i] = may_join && i == 0 ? concats_.place(*known_as, types[i], request.device, strides)
                                      : builder_.temporary(types[i], request.device, strides);
      outputs[i].is_uninitialized = head.is(op::uninitialized);
    }
    report.backend = selected->backend;
    report.bytes = bytes_touched(*head.op, inputs, outputs);
    builder_.kernel(std::move(selected->kernel), request.device, inputs, outputs, std::move(report));
    return outputs;
  }

  Decomposition parts_for(const Op& op, const OpCall& call) const {
    return builder_.device().is_cpu() ? preferred_parts(op, call, options_.backend) : nullptr;
  }

  PlacedValues plan_decomposition(const Node& node) {
    const Attributes attributes = node.attributes.substitute(sizes_);
    const PlacedValues inputs = places(node.inputs);
    TensorTypes types;
    for (const Placed& input : inputs) types.push_back(input.type);
    const Decomposition preferred = parts_for(*node.op, {types, attributes});
    const OriginScope origin(node.origin);
    const auto parts = [&](const Tensors& given) {
      return preferred != nullptr ? preferred(given, attributes) : node.op->decompose(given, attributes);
    };
    return plan_function(parts, inputs);
  }

  PlacedValues plan_function(const std::function<Tensors(const Tensors&)>& function,
                             const PlacedValues& inputs) {
    std::vector<Port> ports;
    for (const Placed& input : inputs) ports.push_back({fmt::format("input{}", ports.size()), input.type});
    const Function traced =
        Function::variadic([&](const Values& arguments) { return function(Value(arguments).as<Tensors>()); });
    const Ir ir = optimized_parts(GraphAccess::ir(trace(traced, ports)), options_);
    return Planner(ir, sizes_, options_, weights_, builder_)
        .plan({ir.main.nodes, ir.main.parameters, ir.main.results}, inputs);
  }

  // ---- Control flow

  PlacedValues plan_branch(const Node& node) {
    Placed selector = place(node.inputs[0]);
    (selector.type.dtype == DType::boolean ? check_condition_type : check_index_type)(selector.type);
    if (!selector.device.is_cpu() && selector.type.dtype == DType::boolean && node.outputs.empty() &&
        node.blocks.size() == 2 && node.blocks[0].nodes.empty()) {
      plan_conditional(selector, node.blocks[1]);
      return {};
    }
    selector = builder_.moved(selector, {});
    const std::string label = node_label(ir_, node);
    const std::uint32_t branch = builder_.control(
        Instruction::Kind::branch, &selector,
        fmt::format("{}branch with {} arms", label.empty() ? "" : label + ": ", node.blocks.size()),
        origin_of(node));
    std::optional<PlacedValues> outputs;
    std::vector<std::uint32_t> exits;
    std::string failure;
    for (const Block& arm : node.blocks) {
      builder_.add_target(branch, builder_.position());
      try_arm(arm, outputs, failure);
      if (&arm != &node.blocks.back())
        exits.push_back(builder_.control(Instruction::Kind::jump, nullptr, "or"));
    }
    if (!outputs) throw ValueError(failure);
    for (const std::uint32_t exit : exits) builder_.add_target(exit, builder_.position());
    return *outputs;
  }

  /// An arm without results, such as an optimizer's update unless there was an overflow. If it is all the
  /// device's own work, the device skips it and the host need not wait for the condition. Which it is shows
  /// only afterwards, so both ways are laid down and one is dropped.
  void plan_conditional(const Placed& condition, const Block& arm) {
    const Device device = builder_.device();
    const auto add_guard = [&](void (*run)(const KernelArgs&), const PlacedValues& inputs, const char* text) {
      builder_.kernel({.run = run, .launch = Launch::guarded}, device, inputs, {},
                      {0, device.driver()->backend, text, "guard"});
    };
    const std::uint32_t guard = builder_.position();
    add_guard([](const KernelArgs& args) { args.stream->guard(args.inputs[0]); }, {condition}, "if");
    const Placed on_host = builder_.transfer(condition, {});
    const std::uint32_t test = builder_.control(Instruction::Kind::jump_unless, &on_host, "if");
    std::optional<PlacedValues> outputs;
    std::string failure;
    try_arm(arm, outputs, failure);
    builder_.add_target(test, builder_.position());
    if (!builder_.can_be_guarded(test + 1)) return builder_.drop(guard, guard + 1);
    builder_.drop(guard + 1, test + 1);
    add_guard([](const KernelArgs& args) { args.stream->end_guard(); }, {}, "end if");
  }

  void try_arm(const Block& arm, std::optional<PlacedValues>& outputs, std::string& failure) {
    const std::uint32_t start = builder_.position();
    try {
      plan_arm(arm, outputs);
    } catch (const ValueError& error) {
      // The branch may be there to avoid just these shapes, so this fails only the runs that take the arm.
      builder_.roll_back(start);
      failure = error.what();
      builder_.kernel({[failure](const KernelArgs&) { throw ValueError(failure); }}, {}, {}, {},
                      {0, std::string(reference_backend), "an arm that does not fit these shapes"});
    }
  }

  /// The first arm that computes an output decides its layout.
  void plan_arm(const Block& arm, std::optional<PlacedValues>& outputs) {
    const PlanBuilder::Nested nested(builder_, false);
    const PlacedValues results = plan_nodes(arm.nodes, arm.results);
    if (!outputs) outputs.emplace();
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Placed& result = results[i];
      const bool is_new = i == outputs->size();
      if (is_new || ((*outputs)[i].is_uninitialized && !result.is_uninitialized)) {
        const bool keeps_layout = is_dense(result.type.shape.sizes(), result.strides);
        Placed& output = is_new ? outputs->emplace_back() : (*outputs)[i];
        output =
            builder_.outer_temporary(result.type, home_of(result), keeps_layout ? result.strides : Ints());
        output.is_uninitialized = result.is_uninitialized;
      }
      builder_.deliver(result, (*outputs)[i],
                       builder_.bounded_sizes().axes_of(ir_.type(arm.results[i]).shape));
    }
  }

  PlacedValues plan_loop(const Node& node) {
    PlacedValues state;
    for (const Placed& initial : places(node.inputs))
      builder_.copy(initial, state.emplace_back(builder_.temporary(initial.type, home_of(initial), {})));
    const auto plan_block = [&](const Block& block) {
      define(block.parameters, state);
      return plan_nodes(block.nodes, block.results);
    };

    const PlanBuilder::Nested nested(builder_, true);
    const std::uint32_t start = builder_.position();
    const Placed proceed = builder_.moved(plan_block(node.blocks[0])[0], {});
    check_condition_type(proceed.type);
    const std::uint32_t test = builder_.control(Instruction::Kind::jump_unless, &proceed, "while");

    builder_.advance_state(plan_block(node.blocks[1]), state, start);
    builder_.add_target(builder_.control(Instruction::Kind::jump, nullptr, "repeat"), start);
    builder_.add_target(test, builder_.position());
    return state;
  }

  const Ir& ir_;
  const Bindings& sizes_;
  const CompileOptions& options_;
  WeightCache& weights_;
  PlanBuilder& builder_;
  ConcatTargets concats_;
  DeviceSizes device_sizes_;
  std::unordered_map<ValueId, Placed> places_;
};

}  // namespace

Plan make_plan(const Ir& ir, const Segment& segment, std::span<const Tensor> inputs, Bindings sizes,
               const Strings& bounded, const CompileOptions& options, Device device, WeightCache& weights) {
  const bool has_bounds = !bounded.empty() || !segment.measured.empty();
  PlanBuilder builder(options, device, weights,
                      has_bounds ? BoundedSizes(bounded, segment.measured, sizes) : BoundedSizes());
  for (const std::string& symbol : segment.measured)
    sizes[symbol] = std::int64_t{1} << 32;  // each size then is its bound
  PlacedValues places;
  for (const Tensor& input : inputs)
    places.push_back(builder.input({input.type(), input.strides(), input.device()}));
  for (const Placed& result : Planner(ir, sizes, options, weights, builder).plan(segment, places))
    builder.output(result, segment.is_inner);
  return builder.finish();
}

}  // namespace engine::detail
