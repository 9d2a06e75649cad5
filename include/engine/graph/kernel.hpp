// What a backend, or an operator's reference kernel, is asked and what it answers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/tensor.hpp"
#include "engine/graph/attributes.hpp"

namespace engine {

struct Op;

namespace detail {

class Stream;

/// What the engine may do with a device's kernel. Each allows all that those before it do.
enum class Launch : std::uint8_t {
  direct,       // call it in each run
  replayable,   // `Stream::record` it: it queues the same work each time, and does not wait
  guarded,      // put it under `Stream::guard`
  independent,  // reorder it, for `Stream::together`: it has no effect and finds no errors
};

}  // namespace detail

/// An input or output of a kernel.
struct Operand {
  DType dtype = DType::float32;
  Ints sizes;
  /// In elements. A kernel that wants another layout changes them with the functions below; the engine
  /// then converts the input, or lets later kernels read the output as it is.
  Ints strides;
  /// The value, if it is the same in every run. It keeps its own strides.
  Tensor constant;

  std::int64_t count() const;
  void require_contiguous();
  /// Asks for gap-free memory, with the axes listed from the slowest to the fastest.
  void require_order(const Ints& order);
};

/// One operator call within a kernel.
struct Step {
  const Op* op = nullptr;
  Attributes attributes{};
  /// An index below the number of the kernel's inputs names one of them; the ones after name earlier steps.
  SmallVector<std::size_t, 4> inputs{};
  DType dtype = DType::float32;  // of the first result
};

/// Keeps one transformed copy of each weight for all the plans of a compiled model.
class WeightCache {
 public:
  /// What `make` returned when this constant and `format` were first asked for. The kernel must hold the
  /// handle.
  Tensor get(const Tensor& constant, std::string_view format, const std::function<Tensor()>& make);
  /// Forgets the copies that no kernel holds.
  void release_unused();

 private:
  std::mutex mutex_;
  std::map<std::string, std::pair<Tensor, Tensor>> entries_;  // the source stays, so its address is unique
};

/// One operator call, or a fused group, with concrete shapes. In a group every step after the first is
/// elementwise, every step has the shape of the only output, and the last step produces it.
/// The first step's inputs come first, and no input is read by two steps.
struct KernelRequest {
  std::vector<Step> steps;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;  // overlap the inputs only if the kernel `works_in_place`
  int threads = 1;
  WeightCache* weights = nullptr;  // not null if an input is constant
  /// Whether a preferred backend has declined it. That one may still take its parts.
  bool was_declined = false;
  /// Where the operands and the scratch memory will be. A `constant` is on the CPU all the same.
  Device device{};
  bool allow_tf32 = false;

  const Op& op() const { return *steps[0].op; }
  template <class T>
  const T& attribute(std::string_view name) const {
    return steps[0].attributes.get<T>(name);
  }
  template <class T>
  const T& attribute(AttributeKey<T> key) const {
    return steps[0].attributes.get(key);
  }
};

/// The memory of one run of a kernel.
struct KernelArgs {
  void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  void* scratch = nullptr;           // 64-byte aligned, or as its device aligns
  detail::Stream* stream = nullptr;  // where a device's kernel queues its work

  template <class T>
  const T* input(std::size_t i) const {
    return static_cast<const T*>(inputs[i]);
  }
  template <class T>
  T* output(std::size_t i = 0) const {
    return static_cast<T*>(outputs[i]);
  }
};

/// Prepared code. Several threads may run it at once, so it writes only to its outputs and scratch memory,
/// and it should not allocate.
struct Kernel {
  std::function<void(const KernelArgs&)> run;
  std::int64_t scratch_bytes = 0;
  /// Whether its only output may be the memory of an input that has the same type and layout.
  bool works_in_place = false;
  detail::Launch launch = detail::Launch::direct;
};

}  // namespace engine
