#include "cuda/kernel_call.hpp"

#include "core/integers.hpp"
#include "cuda/stream.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

std::int64_t power_of_two_for(std::int64_t count, std::int64_t most) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(std::min(count, most))));
}

}  // namespace

void* Pointer::in(const KernelArgs& args) const {
  void* start = base == Base::input    ? args.inputs[index]
                : base == Base::output ? args.outputs[index]
                                       : args.scratch;
  return static_cast<std::byte*>(start) + offset;
}

Divisor divisor(std::int64_t value) {
  const auto size = static_cast<std::uint64_t>(std::max<std::int64_t>(value, 1));
  const auto shift = static_cast<std::int64_t>(std::bit_width(size - 1));
  const __uint128_t excess = (std::uint64_t{1} << shift) - size;
  return {static_cast<std::int64_t>(size), static_cast<std::uint64_t>((excess << 64U) / size + 1), shift};
}

std::optional<BoundedSize> BoundedSize::of(const Operand& operand) {
  if (operand.bounded.empty()) return std::nullopt;
  const auto [axis, input] = operand.bounded[0];
  return BoundedSize{Pointer::input(input), operand.sizes[axis]};
}

std::string Space::type() const {
  constexpr std::int64_t limit = INT32_MAX - block_size;  // the last block has spare threads
  const auto fits = [&](const Ints& strides) {
    std::int64_t reach = 0;
    for (std::size_t axis = 0; axis < strides.size(); ++axis)
      reach += (walk.sizes[axis] - 1) * std::abs(strides[axis]);
    return reach <= limit;
  };
  return fmt::format("Space<{}, {}, int{}>", rank(), walk.strides.size(),
                     count() <= limit && std::ranges::all_of(walk.strides, fits) ? 32 : 64);
}

LaneGroups LaneGroups::of(std::int64_t results, std::int64_t length, bool are_elements_adjacent) {
  constexpr std::int64_t per_lane = 4;
  const std::int64_t useful = power_of_two_for(ceil_div(length, per_lane), block_size);
  if (are_elements_adjacent) return {useful, 1};
  const std::int64_t lanes = std::min(useful, block_size / power_of_two_for(results, warp_size));
  return {lanes, block_size / lanes};
}

std::int64_t LaneGroups::blocks_for(std::int64_t results) const {
  return ceil_div(results, block_size / lanes);
}

void Fields::add(const Pointer& pointer) {
  pointers.emplace_back(words.size(), pointer);
  words.push_back(0);
}

void Fields::add(const Divisor& divisor) {
  words.insert(words.end(), {divisor.value, static_cast<std::int64_t>(divisor.multiplier), divisor.shift});
}

void Fields::add(const Count& count) {
  add(count.most);
  count.size ? add(count.size->actual) : add(std::int64_t{0});
  add(count.size && count.most > 0 ? count.most / count.size->bound : 0);
}

void Fields::add(const Space& space) {
  add(Count{space.count(), space.size});
  for (std::size_t i = 1; i <= space.rank(); ++i) {
    const std::size_t axis = space.walk.sizes.size() - i;
    add(divisor(space.walk.sizes[axis]));
    for (const Ints& strides : space.walk.strides) add(strides[axis]);
  }
}

void Fields::add(const Fields& more) {
  for (const auto& [word, pointer] : more.pointers) pointers.emplace_back(words.size() + word, pointer);
  words.insert(words.end(), more.words.begin(), more.words.end());
}

KernelCall::KernelCall(Gpu& gpu, const std::string& type, Fields call_fields, std::int64_t block_count,
                       const std::string& prelude)
    : function(&gpu.kernels.find(type, prelude, call_fields.bytes())),
      fields(std::move(call_fields)),
      blocks(block_count) {
  if (blocks > INT32_MAX) fail<UnsupportedError>("a kernel would need {} blocks, and a GPU has 2^31", blocks);
  if (calls_per_batch(fields.bytes()) == 0)
    fail<UnsupportedError>("a kernel has too many operands and axes: its arguments take {} bytes",
                           fields.bytes());
}

void add_stage(KernelCalls& calls, KernelCall call) {
  call.stage = calls.empty() ? 0 : calls.back().stage + 1;
  calls.push_back(std::move(call));
}

KernelCalls in_turn(const KernelCalls& calls) {
  KernelCalls stages;
  for (const KernelCall& call : calls) add_stage(stages, call);
  return stages;
}

std::int64_t blocks_for(std::int64_t threads) { return ceil_div(threads, block_size); }

Kernel kernel_of(KernelCalls calls, std::int64_t scratch_bytes, Launch launch) {
  return {
      .run = [calls = std::move(calls)](const KernelArgs& args) { GpuStream::of(args).launch(calls, args); },
      .scratch_bytes = scratch_bytes,
      .launch = launch};
}

}  // namespace engine::cuda
