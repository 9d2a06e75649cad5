#include "core/device_driver.hpp"
#include "core/thread_context.hpp"
#include "engine/core/error.hpp"
#include "engine/core/host.hpp"
#include "ir/control_ops.hpp"
#include "kernel/ranks.hpp"
#include "runtime/plan.hpp"

namespace engine::detail {

void Frame::Arena::reserve(std::int64_t needed, Device place) {
  if (needed == 0 || (needed <= bytes && place == device)) return;
  *this = {};
  *this = {allocate(needed, place), needed, place};
}

void Frame::bind(std::shared_ptr<const Plan> plan) {
  if (plan == plan_) return;
  plan_.reset();  // stays unbound if an allocation fails
  arena_.reserve(plan->arena_bytes, {});
  device_arena_.reserve(plan->device_arena_bytes, plan->device);
  pointers_.resize(plan->operands.size());
  plan_ = std::move(plan);
  locate_operands();
}

void Frame::locate_operands() {
  located_at_ = plan_->variables.changes();
  recordings_.clear();
  for (std::size_t i = 0; i < pointers_.size(); ++i) {
    const Address& address = plan_->operands[i];
    void* base = address.space == Address::Space::constant
                     ? plan_->constants[address.index].data()
                     : (address.space == Address::Space::device_arena ? device_arena_ : arena_).memory.get();
    if (!address.is_external()) pointers_[i] = static_cast<std::byte*>(base) + address.offset;
  }
}

inline void* const* Frame::operands_of(const Instruction& instruction, const Call& call) {
  for (const std::uint32_t operand : instruction.external_operands) {
    const Address& address = plan_->operands[operand];
    const Tensor& tensor =
        (address.space == Address::Space::input ? call.inputs : call.outputs)[address.index];
    pointers_[operand] = static_cast<std::byte*>(tensor.data()) + address.offset;
  }
  return pointers_.data() + instruction.first_operand;
}

inline void Frame::run_kernel(const Instruction& instruction, const Call& call) {
  instruction.run({operands_of(instruction, call), pointers_.data() + instruction.first_output,
                   pointers_[instruction.scratch], call.stream, sizes_.data(), call.context});
}

void Frame::run_timed(const Instruction& instruction, const Call& call) {
  const auto start = Timeline::Clock::now();
  run_kernel(instruction, call);
  if (call.stream != nullptr) call.stream->wait();
  const auto end = Timeline::Clock::now();
  call.timeline->events.push_back(
      {plan_, static_cast<std::size_t>(&instruction - plan_->instructions.data()), start, end});
}

std::uint32_t Frame::launch_wave(std::uint32_t first, const Call& call) {
  const std::uint32_t end = plan_->instructions[first].wave.end;
  const auto launch_each = [&] {
    for (std::uint32_t i = first; i < end; ++i) run_kernel(plan_->instructions[i], call);
  };
  end - first == 1 ? launch_each() : call.stream->together(std::ref(launch_each));
  return end;
}

std::uint32_t Frame::launch(std::uint32_t first, const Call& call) {
  const std::uint32_t end = plan_->instructions[first].capture_end;
  if (end == 0) return launch_wave(first, call);
  const auto launch_waves = [&] {
    for (std::uint32_t wave = first; wave < end;) wave = launch_wave(wave, call);
  };
  // In its first run a kernel may still set itself up, which cannot be recorded. Later, another thread that
  // waits for the whole device can spoil an attempt.
  constexpr int attempts = 3;
  auto& [plain_runs, replay] = recordings_[first];
  if (!replay && plain_runs > 0 && plain_runs <= attempts) replay = call.stream->record(launch_waves);
  if (replay) {
    replay();
  } else {
    launch_waves();
    plain_runs = std::min(plain_runs, attempts) + 1;
  }
  return end;
}

void Frame::run(const Call& call) {
  if (located_at_ != plan_->variables.changes()) locate_operands();
  if (!plan_->bounded.empty()) plan_->bounded.evaluate(call.bounded, sizes_);
  const Instruction* first = plan_->instructions.data();
  const Instruction* end = first + plan_->instructions.size();
  const Instruction* next = first;
  const bool is_plain = call.stream == nullptr && call.timeline == nullptr;
  const bool is_watched = thread_context().cancel_scope != nullptr;
  try {
    while (next != end) {
      const Instruction& instruction = *next;
      if (is_watched && (call.may_stop_anywhere || instruction.repeats(next - first))) CancelScope::check();
      if (instruction.kind == Instruction::Kind::kernel) {
        if (is_plain || call.timeline != nullptr) {
          is_plain ? run_kernel(instruction, call) : run_timed(instruction, call);
          ++next;
        } else {
          next = first + launch(static_cast<std::uint32_t>(next - first), call);
        }
      } else if (instruction.kind == Instruction::Kind::branch) {
        const void* selector = *operands_of(instruction, call);
        const std::size_t arm =
            instruction.dtype == DType::boolean
                ? std::size_t{*static_cast<const bool*>(selector)}
                : chosen_block(*static_cast<const std::int32_t*>(selector), instruction.targets.size());
        next = first + instruction.targets[arm];
      } else if (instruction.kind == Instruction::Kind::measure) {
        plan_->bounded.set(instruction.symbol,
                           *static_cast<const std::int64_t*>(*operands_of(instruction, call)), sizes_);
        ++next;
      } else {
        const bool jumps = instruction.kind == Instruction::Kind::jump ||
                           !is_true(*operands_of(instruction, call), instruction.dtype);
        next = jumps ? first + instruction.targets[0] : next + 1;
      }
    }
  } catch (Error& error) {
    const PlanStep& step = plan_->steps[next - first];
    if (step.op != op::name(op::check_finite))
      error.add_context(step.description);  // which names the node that it checks
    if (!step.origin.empty()) error.add_context(step.origin);
    give_up_unfinished_exchanges(error);
    throw;
  } catch (const std::exception& error) {
    give_up_unfinished_exchanges(error);
    throw;
  }
}

}  // namespace engine::detail
