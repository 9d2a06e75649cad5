// The host's side of the kernel calls in device/.
#pragma once

#include <bit>
#include <vector>

#include "core/strides.hpp"
#include "cuda/device/kernel_call.cuh"
#include "cuda/gpu.hpp"

namespace engine::cuda {

/// An address that is known only when the kernel runs.
struct Pointer {
  enum class Base : std::uint8_t { input, output, scratch };

  static Pointer input(std::size_t i) { return {Base::input, i}; }
  static Pointer output(std::size_t i = 0) { return {Base::output, i}; }
  static Pointer scratch() { return {Base::scratch, 0}; }

  Pointer operator+(std::int64_t bytes) const { return {base, index, offset + bytes}; }
  void* in(const KernelArgs& args) const;

  Base base;
  std::size_t index;
  std::int64_t offset = 0;
};

/// An operand as a kernel call sees it. The strides are for the kernel call's shape.
struct Strided {
  Pointer pointer;
  DType dtype;
  Ints strides;
};

Divisor divisor(std::int64_t value);

/// The size of a bounded axis.
struct BoundedSize {
  /// That of the operand's only bounded axis, if it has one.
  static std::optional<BoundedSize> of(const Operand& operand);

  Pointer actual;
  std::int64_t bound;
};

/// A number that is `most` at the bound, and shrinks in proportion to the size.
struct Count {
  std::int64_t most;
  std::optional<BoundedSize> size{};
};

/// One shape in several operands, with its axes merged, and in the order of the last operand's memory. The
/// slowest axis there may have a bounded `size`.
struct Space {
  Space(const Ints& sizes, const std::vector<Ints>& strides, std::optional<BoundedSize> bounded = {})
      : walk(sizes, strides), size(bounded) {}

  std::int64_t count() const { return detail::product(walk.sizes); }
  std::size_t rank() const { return walk.sizes.size() - (walk.sizes[0] == 1 ? 1 : 0); }
  /// Its type in a kernel.
  std::string type() const;

  detail::Walk walk;
  std::optional<BoundedSize> size;
};

struct LaneGroups {
  /// For results that each take `length` elements. If those do not lie side by side, the results do.
  static LaneGroups of(std::int64_t results, std::int64_t length, bool are_elements_adjacent);

  std::int64_t blocks_for(std::int64_t results) const;

  std::int64_t lanes;
  std::int64_t spacing;
};

/// The fields of a kernel call's struct, in order. The generated source checks their total size.
struct Fields {
  template <class... Each>
  explicit Fields(const Each&... each) {
    (add(each), ...);
  }

  void add(std::int64_t number) { words.push_back(number); }
  void add(double number) { words.push_back(std::bit_cast<std::int64_t>(number)); }
  void add(const Pointer& pointer);
  void add(const Divisor& divisor);
  void add(const Count& count);
  void add(const Space& space);
  void add(const LaneGroups& lane_groups) {
    words.insert(words.end(), {lane_groups.lanes, lane_groups.spacing});
  }
  void add(const Fields& more);

  std::int64_t bytes() const { return std::ssize(words) * 8; }

  std::vector<std::int64_t> words;
  std::vector<std::pair<std::size_t, Pointer>> pointers;  // by word
};

struct KernelCall {
  KernelCall(Gpu& gpu, const std::string& type, Fields call_fields, std::int64_t block_count,
             const std::string& prelude = {});

  KernelFunction* function;
  Fields fields;
  std::int64_t blocks;
  int stage = 0;  // it runs after the calls of earlier stages of its kernel
};

using KernelCalls = std::vector<KernelCall>;

/// Adds a call that runs after all the others.
void add_stage(KernelCalls& calls, KernelCall call);
/// Calls that run one after another.
KernelCalls in_turn(const KernelCalls& calls);

/// For one thread each.
std::int64_t blocks_for(std::int64_t threads);

Kernel kernel_of(KernelCalls calls, std::int64_t scratch_bytes = 0, Launch launch = Launch::independent);

}  // namespace engine::cuda
