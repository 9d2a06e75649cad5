#include "core/fail.hpp"
#include "core/scope_exit.hpp"
#include "core/thread_context.hpp"
#include "engine/core/host.hpp"
#include "engine/graph/execution.hpp"
#include "runtime/executable.hpp"
#include "trace/eager.hpp"
#include "trace/recorder.hpp"
#include "trace/tape.hpp"

namespace engine::detail {

RunState::RunState(std::shared_ptr<const Executable> executable, void* native_stream,
                   std::shared_ptr<DrawCount> draws)
    : executable_(std::move(executable)),
      native_stream_(native_stream),
      frames_(executable_->segments.size()),
      segment_outputs_(frames_.size()),
      draws_(std::move(draws)),
      state_(executable_->state) {}

void RunState::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  if (executable_->state.slots.empty()) return run_on_arguments(inputs, outputs);
  bool succeeded = false;
  const ScopeExit finish([&] { state_.end_run(succeeded); });
  run_on_arguments(with_state(inputs), outputs);
  succeeded = true;
}

std::span<const Tensor> RunState::with_state(std::span<const Tensor> inputs) {
  const Executable& executable = *executable_;
  if (!state_.is_bound_to(inputs) || !executable.assumed_zero.empty()) {
    const Bindings sizes = executable.bind_inputs(inputs, state_.lengths());
    for (const Dim& guess : executable.assumed_zero) {
      if (differ(guess.substitute(sizes), 0))
        fail("a model with state runs only at sizes that it was read for, where '{}' is 0", guess);
    }
    state_.bind(inputs, sizes, executable.device_for(inputs));
  }
  return state_.begin_run(inputs);
}

Bindings RunState::sizes_of(std::span<const Tensor> arguments) const {
  return executable_->bind_inputs(arguments.first(arguments.size() - executable_->state.slots.size()),
                                  state_.lengths());
}

std::shared_ptr<const Plan> RunState::plan_for(std::span<const Tensor> arguments) {
  const Executable& executable = *executable_;
  const Bindings sizes = sizes_of(arguments);
  use_device(executable.device_for(arguments));
  PlanCache& plans = executable.segments[0];
  if (tries_bounds_ && executable.has_bounded_state) {
    Bindings bounds = state_.bounds();
    bounds.insert(sizes.begin(), sizes.end());
    try {
      return plans.get(executable, arguments, bounds, device_, executable.state.symbols);
    } catch (const ValueError&) {
      // Each length then gets a plan of its own, which also reports any error in the inputs.
    }
  }
  std::shared_ptr<const Plan> plan = plans.get(executable, arguments, sizes, device_);
  tries_bounds_ = false;
  return plan;
}

void RunState::run_on_arguments(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const Executable& executable = *executable_;
  if (outputs.size() != executable.outputs.size()) {
    fail<TypeError>("expected room for {} outputs, got {}", executable.outputs.size(), outputs.size());
  }
  for (const std::size_t i : executable.assigned_inputs) {
    if (i < inputs.size() && inputs[i].defined()) require_write_access(inputs[i]);
  }
  for (const Tensor& output : outputs) {
    if (output.defined()) require_write_access(output);
  }
  CancelScope::check();
  if (Tape::any_lives()) inform_tapes(inputs);
  stacks_.clear();
  if (!executable.is_one_segment()) return run_in_stages(inputs, outputs);

  Frame& frame = frames_[0];
  if (frame.plan() == nullptr || !frame.plan()->fits(inputs) ||
      frame.plan()->bounded.given() != state_.values().size())
    frame.bind(plan_for(inputs));
  const Plan& plan = *frame.plan();
  bool is_any_elsewhere = false;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].defined() && plan.outputs[i].fits(outputs[i])) continue;
    prepare_output(i, plan.outputs[i].type, outputs[i]);
    is_any_elsewhere = is_any_elsewhere || outputs[i].device() != device_;
  }
  if (const Port* output = overlapping_output(inputs, outputs, &plan))
    fail("output '{}' shares memory with an input or another output", output->name);
  is_any_elsewhere ? run_and_copy(frame, inputs, outputs) : run_frame(frame, inputs, outputs);
}

void RunState::trim() {
  std::ranges::fill(frames_, Frame());
  own_outputs_.clear();
  std::ranges::fill(segment_outputs_, Tensors());
  stacks_ = {};
  if (refitted_) refitted_->trim();
}

void RunState::use_device(Device device) {
  if (device == device_) return;
  std::ranges::fill(frames_, Frame());  // their recordings belong to the stream
  own_outputs_.clear();
  device_ = {};
  stream_.reset();
  if (!device.is_cpu()) stream_.emplace(device, native_stream_);
  device_ = device;
}

void RunState::run_frame(Frame& frame, std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const RunContext context{&stacks_, draws_.get(), thread_context().print_file};
  const auto run = [&](Stream* stream) {
    frame.run({inputs, outputs, stream, &context, state_.values(), timeline_, executable_->assigned.empty()});
  };
  stream_ ? stream_->run([&](Stream& stream) { run(&stream); }) : run(nullptr);
}

void RunState::run_and_copy(Frame& frame, std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  own_outputs_.resize(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!own_outputs_[i].defined() || own_outputs_[i].type() != outputs[i].type())
      own_outputs_[i] = Tensor::empty(outputs[i].shape(), outputs[i].dtype(), device_);
  }
  run_frame(frame, inputs, own_outputs_);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].copy_from(own_outputs_[i]);
}

std::vector<TimedStep> RunState::profile(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  Timeline timeline;
  timeline_ = &timeline;
  const ScopeExit stop([this] { timeline_ = nullptr; });
  const auto began = Timeline::Clock::now();
  run(inputs, outputs);
  using Seconds = std::chrono::duration<double>;
  std::vector<TimedStep> steps;
  for (const auto& [plan, instruction, start, end] : timeline.events)
    steps.push_back({plan->steps[instruction], Seconds(start - began).count(), Seconds(end - start).count()});
  return steps;
}

/// A tape sees nothing of a compiled run, so it must not depend on one, and must copy what one overwrites.
void RunState::inform_tapes(std::span<const Tensor> inputs) const {
  const Ir& ir = executable_->ir;
  for (const ActiveTape* active = mode().tapes; active != nullptr; active = active->outer) {
    const auto is_tracked = [&](const Tensor& tensor) {
      return tensor.defined() && active->tape->find(tensor);
    };
    if (std::ranges::any_of(inputs, is_tracked) ||
        std::ranges::any_of(ir.values, is_tracked, &ValueInfo::constant))
      fail<RuntimeError>("no gradient flows through a CompiledGraph; run the graph as an nn::GraphCell");
  }
  for (const ValueId target : executable_->assigned) {
    const std::size_t input = std::ranges::find(ir.main.parameters, target) - ir.main.parameters.begin();
    const Tensor& tensor = input < inputs.size() ? inputs[input] : ir.values[target].constant;
    if (tensor.defined()) Tape::before_overwriting(tensor, {});
  }
}

void RunState::prepare_output(std::size_t index, const TensorType& type, Tensor& output) const {
  if (!output.defined()) output = Tensor::empty(type.shape, type.dtype, device_);
  if (output.type() != type || !output.is_contiguous()) {
    fail("output '{}': expected a contiguous {}, or an undefined tensor to allocate, got {}{}",
         executable_->outputs[index].name, type, output.is_contiguous() ? "" : "a strided ", output.type());
  }
}

const Port* RunState::overlapping_output(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                         const Plan* plan) {
  ranges_.clear();
  const auto add = [&](const Slot* slot, const Tensor& tensor, const Port* output) {
    if (!tensor.defined()) return;
    const Extent extent = slot != nullptr ? slot->extent : Extent(tensor.type(), tensor.strides());
    const auto first = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(tensor.data()));
    if (extent.low < extent.high) ranges_.push_back({first + extent.low, first + extent.high, output});
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) add(plan ? &plan->inputs[i] : nullptr, inputs[i], nullptr);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    add(plan ? &plan->outputs[i] : nullptr, outputs[i], &executable_->outputs[i]);
  std::ranges::sort(ranges_, {}, &Range::begin);

  Range furthest;
  for (const Range& range : ranges_) {
    const Port* output = range.output != nullptr ? range.output : furthest.output;
    if (range.begin < furthest.end && output != nullptr) return output;
    if (range.end > furthest.end) furthest = range;
  }
  return nullptr;
}

void RunState::run_in_stages(std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const ScopeExit release([this] {
    values_.clear();
    concatenations_.clear();
    destinations_ = {};
  });
  const CompileOptions& options = executable_->options;
  const EagerScope unplanned({.threads = options.threads,
                              .backend = options.backend,
                              .allow_tf32 = options.allow_tf32,
                              .precision = options.precision});
  sizes_ = sizes_of(inputs);
  use_device(executable_->device_for(inputs));
  if (device_.is_cpu() && overlapping_output(inputs, outputs, nullptr) == nullptr) destinations_ = outputs;
  const Tensors results = run_block(executable_->main, executable_->ir.main, {inputs.begin(), inputs.end()});
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    prepare_output(i, results[i].type(), outputs[i]);
    // A result may be an input or a constant.
    if (destinations_.empty() || outputs[i].data() != results[i].data()) outputs[i].copy_from(results[i]);
  }
}

Tensors RunState::run_block(const Stages& stages, const Block& block, const Tensors& arguments) {
  define(block.parameters, arguments);
  for (const Stage& stage : stages) {
    if (stage.control != nullptr) {
      run_control(stage);
    } else if (stage.unplanned != nullptr) {
      run_unplanned(*stage.unplanned);
    } else {
      run_segment(stage.segment);
    }
  }
  return tensors(block.results);
}

void RunState::run_segment(std::size_t segment) {
  PlanCache& plans = executable_->segments[segment];
  const Tensors inputs = tensors(plans.segment().inputs);
  Frame& frame = frames_[segment];
  frame.bind(plans.get(*executable_, inputs, sizes_, device_));
  // The last run's memory serves again, unless a loop's state or a view still has it.
  Tensors& outputs = segment_outputs_[segment];
  outputs.resize(frame.plan()->outputs.size());
  Tensors targets;
  for (const Slot& slot : frame.plan()->outputs) {
    Tensor& own = outputs[targets.size()];
    Tensor& target = targets.emplace_back(destination_for(plans.segment().outputs[targets.size()], slot));
    if (target.defined()) continue;
    if (!own.defined() || !slot.fits(own) || !is_sole_owner(own))
      own = empty_strided(slot.type, slot.strides, device_);
    target = own;
  }
  run_frame(frame, inputs, targets);
  define(plans.segment().outputs, targets);
}

Tensor RunState::destination_for(ValueId value, const Slot& slot) const {
  const ValueIds& results = executable_->ir.main.results;
  const auto at = static_cast<std::size_t>(std::ranges::find(results, value) - results.begin());
  const bool fits = at < destinations_.size() && destinations_[at].defined() &&
                    destinations_[at].is_contiguous() && slot.fits(destinations_[at]);
  return fits ? destinations_[at] : Tensor();
}

void RunState::run_unplanned(const Node& node) {
  if (node.is(op::fused)) {
    for (const Node& member : node.blocks[0].nodes) run_unplanned(member);
    return define(node.outputs, tensors(node.blocks[0].results));
  }
  const auto compute = [&] {
    const Tensors inputs = tensors(node.inputs);
    return node.is(op::concat) ? Tensors{concatenations_[&node].concat(node, inputs)}
                               : evaluate(*node.op, inputs, node.attributes.substitute(sizes_),
                                          executable_->state_updates.contains(&node));
  };
  define(node.outputs, with_context(compute, [&] { return describe_node(executable_->ir, node); }));
}

void RunState::run_control(const Stage& stage) {
  const Node& node = *stage.control;
  const auto run_nested = [&](std::size_t block, const Tensors& arguments) {
    return run_block(stage.blocks[block], node.blocks[block], arguments);
  };
  Tensors results;
  const auto adopt = [&](Tensors values) {
    results = std::move(values);
    for (const LateSize& size : stage.late_sizes)
      sizes_[size.symbol] = results[size.output].shape()[size.axis];
  };

  if (node.is(op::measure)) {
    adopt(measure(tensors(node.inputs)[0]));
  } else if (node.is(op::branch)) {
    const Tensor selector = tensors(node.inputs)[0];
    (selector.dtype() == DType::boolean ? check_condition_type : check_index_type)(selector.type());
    adopt(run_nested(chosen_block(selector.item<std::int64_t>(), node.blocks.size()), {}));
  } else {
    Tensors initial = tensors(node.inputs);
    for (const std::size_t i : stage.updated_state) initial[i] = unobserved_clone(initial[i]);
    for (adopt(std::move(initial));; adopt(run_nested(1, results))) {
      CancelScope::check();
      const Tensor proceed = run_nested(0, results)[0];
      check_condition_type(proceed.type());
      if (!proceed.item<bool>()) break;
    }
  }
  define(node.outputs, results);
}

Tensors RunState::tensors(const ValueIds& values) const {
  Tensors all;
  for (const ValueId value : values) {
    const Tensor& constant = executable_->ir.values[value].constant;
    all.push_back(constant.defined() ? constant : values_.at(value));
  }
  return all;
}

void RunState::define(const ValueIds& values, std::span<const Tensor> tensors) {
  for (std::size_t i = 0; i < values.size(); ++i) values_[values[i]] = tensors[i];
}

PlanReport RunState::report(std::span<const Tensor> inputs) {
  const Executable& executable = *executable_;
  if (!executable.state.slots.empty()) inputs = with_state(inputs);
  const Bindings sizes = sizes_of(inputs);
  define(executable.ir.main.parameters, inputs);
  PlanReport report;
  if (const Stage& first = executable.main[0]; first.control == nullptr) {
    PlanCache& plans = executable.segments[first.segment];
    const std::shared_ptr<const Plan> plan =
        executable.is_one_segment()
            ? plan_for(inputs)
            : plans.get(executable, tensors(plans.segment().inputs), sizes, executable.device_for(inputs));
    report = {plan->steps, plan->arena_bytes, plan->device_arena_bytes};
  }
  if (!executable.is_one_segment())
    report.steps.push_back({0, "", "from here on shapes depend on data, and are planned as they appear"});
  return report;
}

}  // namespace engine::detail
