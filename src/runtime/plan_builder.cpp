#include "runtime/plan_builder.hpp"

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "engine/graph/op.hpp"
#include "kernel/selection.hpp"
#include "ops/layout.hpp"

#include "core/device_driver.hpp"
#include "core/variable.hpp"

namespace engine::detail {

using Space = Address::Space;

namespace {

constexpr std::size_t max_aliased_outputs = 64;

/// An empty arm is only a jump past the others, so its branch goes straight there.
void thread_jumps(std::vector<Instruction>& instructions) {
  for (Instruction& instruction : instructions) {
    if (instruction.kind != Instruction::Kind::branch) continue;
    for (std::uint32_t& target : instruction.targets) {
      if (target == instructions.size()) continue;
      const Instruction& first = instructions[target];
      if (first.kind == Instruction::Kind::jump && !first.repeats(target)) target = first.targets[0];
    }
  }
}

}  // namespace

double bytes_touched(const Op& op, const PlacedValues& inputs, const PlacedValues& outputs) {
  const std::int64_t most = op.is_lookup ? byte_size(outputs[0].type) : INT64_MAX;
  double bytes = 0;
  for (const PlacedValues* operands : {&inputs, &outputs}) {
    for (const Placed& operand : *operands) {
      const Extent extent(operand.type, operand.strides);
      bytes += static_cast<double>(std::min({extent.high - extent.low, byte_size(operand.type), most}));
    }
  }
  return bytes;
}

Placed PlanBuilder::input(const Slot& slot) {
  plan_.inputs.push_back(slot);
  return {slot.type, slot.strides, slot.device, add_buffer({Space::input, plan_.inputs.size() - 1}, 0)};
}

Placed PlanBuilder::constant(const Tensor& tensor) {
  plan_.constants.push_back(tensor);
  plan_.constant_devices.push_back(tensor.device());
  return {tensor.type(),
          tensor.strides(),
          tensor.device(),
          add_buffer({Space::constant, plan_.constants.size() - 1}, 0),
          0,
          is_variable(tensor) || !tensor.device().is_cpu() ? Tensor() : tensor};
}

Placed PlanBuilder::temporary(const TensorType& type, Device device, const Ints& strides) {
  return {type, strides.empty() ? contiguous_strides(type.shape.sizes()) : strides, device,
          add_temporary(device, byte_size(type))};
}

Placed PlanBuilder::outer_temporary(const TensorType& type, Device device, const Ints& strides) {
  Placed placed = temporary(type, device, strides);
  buffers_[placed.buffer].scope = scopes_[scope_].parent;
  return placed;
}

void PlanBuilder::output(const Placed& value, bool keeps_layout) {
  const Ints sizes = value.type.shape.sizes();
  const Slot& slot = plan_.outputs.emplace_back(
      value.type, keeps_layout && is_dense(sizes, value.strides) ? value.strides : contiguous_strides(sizes),
      device());
  deliver(value, {slot.type, slot.strides, slot.device,
                  add_buffer({Space::output, plan_.outputs.size() - 1}, byte_size(slot.type))});
}

void PlanBuilder::kernel(Kernel kernel, Device device, const PlacedValues& inputs,
                         const PlacedValues& outputs, PlanStep step) {
  if (!kernel.run) return;
  Instruction instruction{.run = std::move(kernel.run), .launch = kernel.launch};
  instruction.first_operand = static_cast<std::uint32_t>(uses_.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Placed& input = inputs[i];
    use(input.buffer, input.byte_offset);
    for (std::size_t o = 0; o < std::min(outputs.size(), max_aliased_outputs); ++o) {
      if (kernel.may_alias(o, i) && input.type == outputs[o].type && input.byte_offset == 0 &&
          outputs[o].byte_offset == 0 &&
          same_layout(input.type.shape.sizes(), input.strides, outputs[o].strides))
        uses_.back().aliases |= std::uint64_t{1} << o;
    }
  }
  instruction.first_output = static_cast<std::uint32_t>(uses_.size());
  for (const Placed& output : outputs) {
    use(output.buffer, output.byte_offset);
    buffers_[output.buffer].is_written_after_errors |=
        !output.device.is_cpu() && kernel.launch < Launch::guarded;
  }
  instruction.scratch = use(add_temporary(device, kernel.scratch_bytes), 0);
  add(std::move(instruction), std::move(step));
}

void PlanBuilder::copy(Placed from, const Placed& to, std::span<const BoundedAxis> bounded) {
  if (byte_size(from.type) == 0) return;
  from = moved(from, to.device);
  KernelRequest request{{{&builtin(op::copy), {attr::strides(to.strides)}, {0}, from.type.dtype}},
                        {from.operand()},
                        {to.operand()},
                        options_.threads};
  request.inputs[0].constant = {};
  request.device = to.device;
  SelectedKernel selected = select_kernel(request, options_.backend).value();
  if (request.device != to.device)
    fail<UnsupportedError>("{} has no kernel that copies {}", to.device, to.type);
  if (!device().is_cpu()) bounded = {};  // the host may not know the sizes
  for (const BoundedAxis& axis : bounded) {
    selected.kernel.run = [run = std::move(selected.kernel.run),
                           i = axis.size_index](const KernelArgs& args) {
      if (args.sizes[i] != 0) run(args);
    };
  }
  kernel(std::move(selected.kernel), to.device, {from}, {to},
         {0, std::string(selected.backend),
          fmt::format("copy({}) from strides {} to {}", from.type, from.strides, to.strides), "copy", 0,
          bytes_touched(builtin(op::copy), {from}, {to})});
}

bool PlanBuilder::is_whole_temporary(const Placed& value, const Placed& like) const {
  const Buffer& buffer = buffers_[value.buffer];
  return buffer.address.is_temporary() && buffer.bytes == byte_size(like.type) && value.byte_offset == 0 &&
         buffer.scope == scope_ && !buffer.merged_into &&
         same_layout(like.type.shape.sizes(), value.strides, like.strides);
}

void PlanBuilder::deliver(Placed result, const Placed& to, std::span<const BoundedAxis> bounded) {
  if (result.is_uninitialized) return;
  result = moved(result, to.device);
  if (is_whole_temporary(result, to)) {
    buffers_[result.buffer].merged_into = to.buffer;
    buffers_[to.buffer].is_written_after_errors |= buffers_[result.buffer].is_written_after_errors;
  } else {
    copy(result, to, bounded);
  }
}

std::uint32_t PlanBuilder::control(Instruction::Kind kind, const Placed* operand, std::string description,
                                   std::string origin) {
  Instruction instruction{kind};
  if (operand != nullptr) {
    instruction.dtype = operand->type.dtype;
    instruction.first_operand = use(operand->buffer, operand->byte_offset);
  }
  add(std::move(instruction), {.description = std::move(description), .origin = std::move(origin)});
  return position() - 1;
}

void PlanBuilder::measure(const Placed& size, std::size_t symbol, std::string origin) {
  const std::uint32_t at =
      control(Instruction::Kind::measure, &size, "a size from the data", std::move(origin));
  plan_.instructions[at].symbol = symbol;
}

void PlanBuilder::roll_back(std::uint32_t to) {
  plan_.instructions.resize(to);
  plan_.steps.resize(to);
  is_dropped_.resize(to);
  while (!uses_.empty() && uses_.back().instruction >= to) uses_.pop_back();
  while (!variable_copies_.empty() && variable_copies_.back().instruction >= to) variable_copies_.pop_back();
}

void PlanBuilder::drop(std::uint32_t first, std::uint32_t end) {
  std::fill(is_dropped_.begin() + first, is_dropped_.begin() + end, true);
}

bool PlanBuilder::can_be_guarded(std::uint32_t first) const {
  for (std::uint32_t i = first; i < position(); ++i) {
    const Instruction& instruction = plan_.instructions[i];
    // A branch on the host's data may run regardless, but a loop might not end.
    const bool is_harmless =
        instruction.kind == Instruction::Kind::kernel
            ? instruction.launch >= Launch::guarded
            : instruction.kind != Instruction::Kind::jump_unless && instruction.dtype == DType::boolean;
    if (!is_harmless && !is_dropped_[i]) return false;
  }
  return true;
}

PlanBuilder::Nested::Nested(PlanBuilder& builder, bool repeats) : builder_(builder) {
  builder.scopes_.push_back(
      {builder.scope_, builder.scopes_[builder.scope_].depth + 1, repeats, builder.position()});
  builder.scope_ = builder.scopes_.size() - 1;
}

PlanBuilder::Nested::~Nested() {
  Scope& scope = builder_.scopes_[builder_.scope_];
  scope.end = builder_.position();
  builder_.scope_ = scope.parent;
}

PlanBuilder::Spans PlanBuilder::spans(std::uint32_t start) const {
  Spans all;
  // Only `form_waves` puts the uses out of order, and nothing asks for a start after it.
  const auto begin =
      start == 0 ? uses_.begin() : std::ranges::lower_bound(uses_, start, {}, &Use::instruction);
  for (auto use = begin; use != uses_.end(); ++use) {
    Span& span = all[resolve(use->buffer)];
    if (use->instruction < span.first) {
      const std::size_t output = use - uses_.begin() - plan_.instructions[use->instruction].first_output;
      span.first = use->instruction;
      span.written_as = output < max_aliased_outputs ? std::uint64_t{1} << output : 0;
    }
    std::size_t last = use->instruction;
    // What a loop reads from before it must survive all its steps.
    for (std::size_t at = use->scope; at != 0 && scopes_[at].first > span.first; at = scopes_[at].parent) {
      if (scopes_[at].repeats) last = scopes_[at].end - 1;
    }
    const std::uint64_t aliases = last == use->instruction ? use->aliases : 0;
    if (last >= span.last) span.aliases = last > span.last ? aliases : span.aliases & aliases;
    span.last = std::max(span.last, last);
  }
  return all;
}

ArenaLayout PlanBuilder::lay_out(Space arena, const Spans& spans) const {
  std::vector<Lifetime> lifetimes(buffers_.size());
  for (const auto& [i, span] : spans) {
    if (buffers_[i].address.space != arena) continue;
    lifetimes[i] = arena == Space::arena
                       ? Lifetime{buffers_[i].bytes, span.first, span.last}
                       : Lifetime{buffers_[i].bytes, plan_.instructions[span.first].wave.first,
                                  plan_.instructions[span.last].wave.end - 1};
  }
  return lay_out_arena(lifetimes, arena == Space::arena ? memory_alignment : DeviceDriver::alignment);
}

Plan PlanBuilder::finish() {
  share_variables();
  remove_dropped();
  thread_jumps(plan_.instructions);
  device().is_cpu() ? finish_outputs_in_place() : form_waves();
  const Spans all = spans();
  const ArenaLayout arena = lay_out(Space::arena, all);
  const ArenaLayout device_arena = device().is_cpu() ? ArenaLayout() : lay_out(Space::device_arena, all);
  plan_.arena_bytes = arena.bytes;
  plan_.device_arena_bytes = device_arena.bytes;
  for (const Use& operand : uses_) {
    const std::size_t buffer = resolve(operand.buffer);
    Address address = buffers_[buffer].address;
    address.offset =
        (address.space == Space::device_arena ? device_arena : arena).offsets[buffer] + operand.byte_offset;
    if (address.is_external())
      plan_.instructions[operand.instruction].external_operands.push_back(
          static_cast<std::uint32_t>(plan_.operands.size()));
    plan_.operands.push_back(address);
  }
  if (!device().is_cpu()) mark_captures();
  for (const Tensor& constant : plan_.constants) {
    if (is_variable(constant)) variable_of(constant).revision->add(plan_.variables);
  }
  return std::move(plan_);
}

std::size_t PlanBuilder::add_buffer(Address address, std::int64_t bytes) {
  buffers_.push_back({address, bytes, scope_});
  return buffers_.size() - 1;
}

std::size_t PlanBuilder::add_temporary(Device device, std::int64_t bytes) {
  return add_buffer({device.is_cpu() ? Space::arena : Space::device_arena}, bytes);
}

std::size_t PlanBuilder::resolve(std::size_t buffer) const {
  while (const std::optional<std::size_t> target = buffers_[buffer].merged_into) buffer = *target;
  return buffer;
}

std::uint32_t PlanBuilder::use(std::size_t buffer, std::int64_t byte_offset) {
  uses_.push_back({buffer, byte_offset, position(), scope_});
  return static_cast<std::uint32_t>(uses_.size() - 1);
}

void PlanBuilder::add(Instruction instruction, PlanStep step) {
  plan_.instructions.push_back(std::move(instruction));
  is_dropped_.push_back(false);
  step.depth = scopes_[scope_].depth;
  plan_.steps.push_back(std::move(step));
}

}  // namespace engine::detail
