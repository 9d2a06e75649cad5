#include "runtime/plan_builder.hpp"

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "graph/selection.hpp"
#include "ops/layout.hpp"
#include "runtime/arena.hpp"

namespace engine::detail {

using Space = Address::Space;

Placed PlanBuilder::input(const Slot& slot) {
  plan_.inputs.push_back(slot);
  return {slot.type, slot.strides, add_buffer({Space::input, plan_.inputs.size() - 1}, 0)};
}

Placed PlanBuilder::constant(const Tensor& tensor) {
  plan_.constants.push_back(tensor);
  return {tensor.type(), tensor.strides(), add_buffer({Space::constant, plan_.constants.size() - 1}, 0), 0,
          is_variable(tensor) ? Tensor() : tensor};
}

Placed PlanBuilder::temporary(const TensorType& type, const Ints& strides) {
  return {type, strides.empty() ? contiguous_strides(type.shape.sizes()) : strides,
          add_buffer({}, byte_size(type))};
}

Placed PlanBuilder::outer_temporary(const TensorType& type, const Ints& strides) {
  Placed placed = temporary(type, strides);
  buffers_[placed.buffer].region = regions_[region_].parent;
  return placed;
}

void PlanBuilder::output(const Placed& value) {
  const Slot& slot = plan_.outputs.emplace_back(value.type, contiguous_strides(value.type.shape.sizes()));
  deliver(value, {slot.type, slot.strides,
                  add_buffer({Space::output, plan_.outputs.size() - 1}, byte_size(slot.type))});
}

void PlanBuilder::kernel(Kernel kernel, const PlacedValues& inputs, const PlacedValues& outputs,
                         PlanStep step) {
  if (!kernel.run) return;
  Instruction instruction{.run = std::move(kernel.run)};
  instruction.first_operand = static_cast<std::uint32_t>(uses_.size());
  for (const Placed& input : inputs) {
    use(input.buffer, input.byte_offset);
    uses_.back().may_be_output = kernel.works_in_place && input.type == outputs[0].type &&
                                 input.byte_offset == 0 &&
                                 same_layout(input.type.shape.sizes(), input.strides, outputs[0].strides);
  }
  instruction.first_output = static_cast<std::uint32_t>(uses_.size());
  for (const Placed& output : outputs) use(output.buffer, output.byte_offset);
  instruction.scratch = use(add_buffer({}, kernel.scratch_bytes), 0);

  for (const PlacedValues* operands : {&inputs, &outputs}) {
    for (const Placed& operand : *operands) {
      const Extent extent(operand.type, operand.strides);
      step.bytes += static_cast<double>(std::min(extent.high - extent.low, byte_size(operand.type)));
    }
  }
  add(std::move(instruction), std::move(step));
}

void PlanBuilder::copy(const Placed& from, const Placed& to) {
  if (byte_size(from.type) == 0) return;
  KernelRequest request{{{&copy_op(), {{"strides", to.strides}}, {0}, from.type.dtype}},
                        {from.operand()},
                        {to.operand()},
                        options_.threads};
  request.inputs[0].constant = {};
  SelectedKernel selected = select_kernel(request, options_.backend).value();
  kernel(std::move(selected.kernel), {from}, {to},
         {0, std::string(selected.backend),
          fmt::format("copy({}) from strides {} to {}", from.type, from.strides, to.strides), "copy"});
}

bool PlanBuilder::is_whole_temporary(const Placed& value, const Placed& like) const {
  const Buffer& buffer = buffers_[value.buffer];
  return buffer.address.space == Space::arena && buffer.bytes == byte_size(like.type) &&
         value.byte_offset == 0 && buffer.region == region_ && !buffer.merged_into &&
         same_layout(like.type.shape.sizes(), value.strides, like.strides);
}

void PlanBuilder::deliver(const Placed& result, const Placed& to) {
  if (result.is_uninitialized) return;
  if (is_whole_temporary(result, to)) {
    buffers_[result.buffer].merged_into = to.buffer;
  } else {
    copy(result, to);
  }
}

std::uint32_t PlanBuilder::control(Instruction::Kind kind, const Placed* operand, std::string description) {
  Instruction instruction{kind};
  if (operand != nullptr) {
    instruction.dtype = operand->type.dtype;
    instruction.first_operand = use(operand->buffer, operand->byte_offset);
  }
  add(std::move(instruction), {.description = std::move(description)});
  return position() - 1;
}

void PlanBuilder::roll_back(std::uint32_t to) {
  plan_.instructions.resize(to);
  plan_.steps.resize(to);
  while (!uses_.empty() && uses_.back().instruction >= to) uses_.pop_back();
  while (!transfers_.empty() && transfers_.back().instruction >= to) transfers_.pop_back();
}

PlanBuilder::Nested::Nested(PlanBuilder& builder, bool repeats) : builder_(builder) {
  builder.regions_.push_back(
      {builder.region_, builder.regions_[builder.region_].depth + 1, repeats, builder.position()});
  builder.region_ = builder.regions_.size() - 1;
}

PlanBuilder::Nested::~Nested() {
  Region& region = builder_.regions_[builder_.region_];
  region.end = builder_.position();
  builder_.region_ = region.parent;
}

std::vector<PlanBuilder::Span> PlanBuilder::spans() const {
  std::vector<Span> all(buffers_.size());
  for (const Use& operand : uses_) {
    Span& span = all[resolve(operand.buffer)];
    span.first = std::min(span.first, operand.instruction);
    std::size_t last = operand.instruction;
    // What a loop reads from before it must survive all its steps.
    for (std::size_t at = operand.region; at != 0 && regions_[at].first > span.first;
         at = regions_[at].parent) {
      if (regions_[at].repeats) last = regions_[at].end - 1;
    }
    span.last = std::max(span.last, last);
    span.reusable_from =
        std::max(span.reusable_from, operand.may_be_output && last == operand.instruction ? last : last + 1);
  }
  return all;
}

Plan PlanBuilder::finish() {
  share_variables();
  std::vector<Lifetime> lifetimes;
  for (const Span& span : spans()) {
    const Buffer& buffer = buffers_[lifetimes.size()];
    const bool needs_room = buffer.address.space == Space::arena && span.first <= span.last;
    lifetimes.push_back(needs_room ? Lifetime{buffer.bytes, span.first, span.last} : Lifetime());
  }
  const ArenaLayout arena = lay_out_arena(lifetimes);
  plan_.arena_bytes = arena.bytes;
  for (const Use& operand : uses_) {
    const std::size_t buffer = resolve(operand.buffer);
    Address address = buffers_[buffer].address;
    address.offset = arena.offsets[buffer] + operand.byte_offset;
    if (address.is_external())
      plan_.instructions[operand.instruction].external_operands.push_back(
          static_cast<std::uint32_t>(plan_.operands.size()));
    plan_.operands.push_back(address);
  }
  return std::move(plan_);
}

std::size_t PlanBuilder::add_buffer(Address address, std::int64_t bytes) {
  buffers_.push_back({address, bytes, region_});
  return buffers_.size() - 1;
}

std::size_t PlanBuilder::resolve(std::size_t buffer) const {
  while (const std::optional<std::size_t> target = buffers_[buffer].merged_into) buffer = *target;
  return buffer;
}

std::uint32_t PlanBuilder::use(std::size_t buffer, std::int64_t byte_offset) {
  uses_.push_back({buffer, byte_offset, position(), region_});
  return static_cast<std::uint32_t>(uses_.size() - 1);
}

void PlanBuilder::add(Instruction instruction, PlanStep step) {
  plan_.instructions.push_back(std::move(instruction));
  plan_.steps.emplace_back(std::move(step)).depth = regions_[region_].depth;
}

}  // namespace engine::detail
