// The host's side of the jobs in device/.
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

/// An operand as a job sees it. The strides are for the job's shape.
struct Strided {
  Pointer pointer;
  DType dtype;
  Ints strides;
};

Divisor divisor(std::int64_t value);

/// One shape in several operands, with its axes merged, and in the order of the last operand's memory.
struct Space {
  Space(const Ints& sizes, const std::vector<Ints>& strides) : walk(sizes, strides) {}

  std::int64_t count() const { return detail::product(walk.sizes); }
  std::size_t rank() const { return walk.sizes.size() - (walk.sizes[0] == 1 ? 1 : 0); }

  detail::Walk walk;
};

struct Teams {
  /// For results that each take `length` elements. If those do not lie side by side, the results do.
  static Teams of(std::int64_t results, std::int64_t length, bool are_elements_adjacent);

  std::int64_t blocks_for(std::int64_t results) const;

  std::int64_t lanes;
  std::int64_t spacing;
};

/// The fields of a job's struct, in order. The generated source checks their total size.
struct Fields {
  template <class... Each>
  explicit Fields(const Each&... each) {
    (add(each), ...);
  }

  void add(std::int64_t number) { words.push_back(number); }
  void add(double number) { words.push_back(std::bit_cast<std::int64_t>(number)); }
  void add(const Pointer& pointer);
  void add(const Divisor& divisor);
  void add(const Space& space);
  void add(const Teams& teams) { words.insert(words.end(), {teams.lanes, teams.spacing}); }
  void add(const Fields& more);

  std::int64_t bytes() const { return std::ssize(words) * 8; }

  std::vector<std::int64_t> words;
  std::vector<std::pair<std::size_t, Pointer>> pointers;  // by word
};

struct Job {
  Job(Gpu& gpu, const std::string& type, Fields job_fields, std::int64_t block_count,
      const std::string& prelude = {});

  /// This job, to run after those of earlier stages of its kernel.
  Job at_stage(int later) &&;

  KernelFunction* function;
  Fields fields;
  std::int64_t blocks;
  int stage = 0;
};

using Jobs = std::vector<Job>;

/// For one thread each.
std::int64_t blocks_for(std::int64_t threads);

Kernel kernel_of(Jobs jobs, std::int64_t scratch_bytes = 0, Launch launch = Launch::independent);

}  // namespace engine::cuda
