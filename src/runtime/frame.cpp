#include "engine/core/error.hpp"
#include "graph/control_ops.hpp"
#include "graph/job.hpp"
#include "runtime/plan.hpp"

namespace engine::detail {

void Frame::bind(std::shared_ptr<const Plan> plan) {
  if (plan == plan_) return;
  plan_.reset();  // stays unbound if an allocation fails
  if (plan->arena_bytes > arena_bytes_) {
    arena_.reset();
    arena_bytes_ = 0;
    arena_ = allocate(plan->arena_bytes);
    arena_bytes_ = plan->arena_bytes;
  }
  pointers_.resize(plan->operands.size());
  plan_ = std::move(plan);
  locate_operands();
}

void Frame::locate_operands() {
  relocations_ = relocations();

  for (std::size_t i = 0; i < pointers_.size(); ++i) {
    const Address& address = plan_->operands[i];
    void* base =
        address.space == Address::Space::constant ? plan_->constants[address.index].data() : arena_.get();
    if (!address.is_external()) pointers_[i] = static_cast<std::byte*>(base) + address.offset;
  }
}

void Frame::run_timed(const Instruction& instruction, const KernelArgs& args, Timeline& timeline) const {
  const auto start = Timeline::Clock::now();
  instruction.run(args);
  const auto end = Timeline::Clock::now();
  timeline.events.push_back(
      {plan_, static_cast<std::size_t>(&instruction - plan_->instructions.data()), start, end});
}

void Frame::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Timeline* timeline) {
  if (relocations_ != relocations()) locate_operands();
  void** pointers = pointers_.data();

  const Instruction* first = plan_->instructions.data();
  const Instruction* end = first + plan_->instructions.size();
  const Instruction* next = first;
  try {
    while (next != end) {
      const Instruction& instruction = *next;
      for (const std::uint32_t operand : instruction.external_operands) {
        const Address& address = plan_->operands[operand];
        const Tensor& tensor = (address.space == Address::Space::input ? inputs : outputs)[address.index];
        pointers[operand] = static_cast<std::byte*>(tensor.data()) + address.offset;
      }
      void* const* operands = pointers + instruction.first_operand;
      if (instruction.kind == Instruction::Kind::kernel) {
        const KernelArgs args{operands, pointers + instruction.first_output, pointers[instruction.scratch]};
        timeline == nullptr ? instruction.run(args) : run_timed(instruction, args, *timeline);
        ++next;
      } else if (instruction.kind == Instruction::Kind::branch) {
        const std::size_t arm =
            instruction.dtype == DType::boolean
                ? std::size_t{*static_cast<const bool*>(*operands)}
                : chosen_block(*static_cast<const std::int32_t*>(*operands), instruction.targets.size());
        next = first + instruction.targets[arm];
      } else {
        const bool jumps =
            instruction.kind == Instruction::Kind::jump || !is_true(*operands, instruction.dtype);
        next = jumps ? first + instruction.targets[0] : next + 1;
      }
    }
  } catch (Error& error) {
    error.add_context(plan_->steps[next - first].description);
    give_up_unfinished_exchanges(error);
    throw;
  } catch (const std::exception& error) {
    give_up_unfinished_exchanges(error);
    throw;
  }
}

}  // namespace engine::detail
