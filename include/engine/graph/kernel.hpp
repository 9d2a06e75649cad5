/// @file
/// What a backend, or an operator's reference kernel, is asked and what it answers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/tensor.hpp"
#include "engine/graph/attributes.hpp"

namespace engine {

struct Backend;
struct Op;

namespace detail {

class Stream;
struct RunContext;

/// What the engine may do with a device's kernel. Each allows all that those before it do.
enum class Launch : std::uint8_t {
  direct,       // call it in each run
  replayable,   // `Stream::record` it: it queues the same work each time, and does not wait
  guarded,      // put it under `Stream::guard`
  independent,  // reorder it, for `Stream::together`: it has no effect and finds no errors
};

}  // namespace detail

/// An axis whose size differs from run to run, such as the length of a KV cache.
struct BoundedAxis {
  std::size_t axis = 0;
  /// Where `KernelArgs::sizes` has its size. Axes with the same index always have the same size.
  std::size_t size_index = 0;
};

/// An input or output of a kernel.
struct Operand {
  DType dtype = DType::float32;
  /// The size of each axis; for a bounded axis, the bound.
  Ints sizes;
  /// The strides, in elements. A kernel that wants another layout asks with `require_contiguous` or
  /// `require_order`; the engine then converts the input, or lets later kernels read the output as it is.
  Ints strides;
  /// The value, if it is the same in every run. It keeps its own strides.
  Tensor constant;
  /// The axes whose size differs from run to run. Only a backend that `takes_bounded_sizes` sees any.
  std::vector<BoundedAxis> bounded{};
  /// For an output that goes into a concatenation, the concatenation's sizes. See `allow_row_gaps`.
  std::vector<std::int64_t> whole_sizes{};

  /// The number of elements.
  std::int64_t count() const;
  /// Asks for row-major memory.
  void require_contiguous();
  /// Asks for gap-free memory, with the axes listed from the slowest to the fastest.
  void require_order(const Ints& order);
  /// Asks for an output in this order of axes, as `require_order` does, but allows gaps between its rows. The
  /// kernel can then write straight into a concatenation along the fastest axis, and must read the strides.
  void allow_row_gaps(const Ints& order);
};

/// One operator call within a kernel.
struct Step {
  const Op* op = nullptr;
  Attributes attributes{};
  /// Where each input comes from. An index below the number of the kernel's inputs names one of them; the
  /// ones after name earlier steps.
  SmallVector<std::size_t, 4> inputs{};
  DType dtype = DType::float32;  ///< The dtype of the first result.
};

/// One of the results of one of a kernel's steps.
struct StepResult {
  std::size_t step = 0;
  std::size_t result = 0;
};

/// Keeps one prepacked copy of each weight for all the plans of a compiled model.
class WeightCache {
 public:
  /// The prepacked copy of `constant` in this `format`, for which `make` is called only the first time. The
  /// kernel must hold the handle.
  Tensor get(const Tensor& constant, std::string_view format, const std::function<Tensor()>& make);
  /// Forgets the copies that no kernel holds.
  void release_unused();

 private:
  std::mutex mutex_;
  std::map<std::string, std::pair<Tensor, Tensor>> entries_;  // the source stays, so its address is unique
};

/// One operator call, or a fused group, with concrete shapes. In a group every step after the first is
/// elementwise, and the first result of every step has one shape. The first step's inputs come first, and no
/// input is read by two steps. A group has one output, the last step's, unless the backend
/// `takes_several_outputs`.
struct KernelRequest {
  std::vector<Step> steps;
  std::vector<Operand> inputs;
  /// The outputs, which overlap the inputs only as `Kernel::may_alias` allows.
  std::vector<Operand> outputs;
  int threads = 1;                 ///< How many threads the kernel may use.
  WeightCache* weights = nullptr;  ///< For prepacked weights. Not null if an input is constant.
  /// Where the operands and the scratch memory will be. A `constant` is on the CPU all the same.
  Device device{};
  bool allow_tf32 = false;  ///< See `ExecutionOptions::allow_tf32`.
  /// For a group, which result each output is. Empty for a single call, whose outputs are its results.
  std::vector<StepResult> results{};
  /// The backends that may take this request or its parts, by falling priority.
  std::span<const Backend> backends{};
  DType precision = DType::float32;  ///< See `ExecutionOptions::precision`.

  /// The first step's operator.
  const Op& op() const { return *steps[0].op; }
  /// An attribute of the first step.
  template <class T>
  const T& attribute(std::string_view name) const {
    return steps[0].attributes.get<T>(name);
  }
  /// An attribute of the first step, by its typed key.
  template <class T>
  const T& attribute(AttributeKey<T> key) const {
    return steps[0].attributes.get(key);
  }
  /// Whether any operand has a bounded axis.
  bool has_bounded_sizes() const;
};

/// All that one run of a kernel gets.
struct KernelArgs {
  void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  void* scratch = nullptr;                      ///< Working memory, 64-byte aligned or as its device aligns.
  detail::Stream* stream = nullptr;             ///< Where a device's kernel queues its work.
  const std::int64_t* sizes = nullptr;          ///< The sizes of the bounded axes in this run.
  const detail::RunContext* context = nullptr;  ///< What the library's own kernels keep between calls.

  /// The first element of an input.
  template <class T>
  const T* input(std::size_t i) const {
    return static_cast<const T*>(inputs[i]);
  }
  /// The first element of an output.
  template <class T>
  T* output(std::size_t i = 0) const {
    return static_cast<T*>(outputs[i]);
  }
};

/// Says that an output may take an input's memory.
struct Alias {
  std::size_t output = 0;
  std::size_t input = 0;
};

/// Prepared code. Several threads may run it at once, so it writes only to its outputs and scratch memory,
/// and it should not allocate.
struct Kernel {
  std::function<void(const KernelArgs&)> run;  ///< Computes the outputs.
  std::int64_t scratch_bytes = 0;              ///< How much `KernelArgs::scratch` a run needs.
  /// Whether any output may take the memory of any input, as in an elementwise kernel.
  bool works_in_place = false;
  detail::Launch launch = detail::Launch::direct;  ///< For the library's own device backends.
  /// Without `works_in_place`, the pairs of an output and an input that may share memory.
  std::vector<Alias> aliases{};

  /// Whether this output and this input may be the same memory. The engine makes them so only if they have
  /// the same type and layout, and nothing reads the input later.
  bool may_alias(std::size_t output, std::size_t input) const;
};

}  // namespace engine
