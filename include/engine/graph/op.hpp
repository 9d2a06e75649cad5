#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/core/tensor.hpp"
#include "engine/graph/attributes.hpp"
#include "engine/graph/kernel.hpp"

namespace engine {

namespace detail::op {
enum Id : std::uint16_t;
}

/// What an operator's rules see of one call.
struct OpCall {
  std::span<const TensorType> inputs;
  const Attributes& attributes;

  DType dtype(std::size_t input = 0) const { return inputs[input].dtype; }
  const Shape& shape(std::size_t input = 0) const { return inputs[input].shape; }
  template <class T>
  const T& attribute(std::string_view name) const {
    return attributes.get<T>(name);
  }
  template <class T>
  const T& attribute(AttributeKey<T> key) const {
    return attributes.get(key);
  }
};

struct AttributeSpec {
  std::string name;
  Attribute value;  // the default; if the attribute is required, any value of the right kind
  bool required = false;
};

template <class T>
AttributeSpec required(std::string name) {
  return {std::move(name), T(), true};
}

template <class T>
AttributeSpec required(AttributeKey<T> key) {
  return required<T>(std::string(key.name));
}

template <class T>
AttributeSpec defaulted(AttributeKey<T> key, std::type_identity_t<T> value) {
  return {std::string(key.name), std::move(value)};
}

struct Arity {
  static constexpr std::size_t any = SIZE_MAX;

  Arity(std::size_t exactly = 1) : least(exactly), most(exactly) {}
  Arity(std::size_t from, std::size_t to) : least(from), most(to) {}

  std::size_t least;
  std::size_t most;
};

enum class OpKind : std::uint8_t {
  general,
  elementwise,  // inputs broadcast; has a row kernel; fuses into chains
  reduction,    // removes the axes that its attributes name
  contraction,  // each result is a sum; elementwise operators after it fuse into it
  view,         // moves no data; has a view rule
};

using DTypes = SmallVector<DType, 2>;
using Shapes = SmallVector<Shape, 1>;

/// Where a view's elements lie in its input, in elements.
struct ViewLayout {
  Ints strides;
  std::int64_t offset = 0;
};

/// Computes `count` elements. Operands are the inputs and then the output; strides are in elements.
using RowKernel = void (*)(void* const* operands, const std::int64_t* strides, std::int64_t count);

/// What a gradient rule sees of one call.
struct GradientCall {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  /// One per output; zeros for an output that nothing used.
  std::span<const Tensor> output_gradients;
  const Attributes& attributes;
  /// Per input: whether its gradient is needed.
  std::vector<bool> wanted;

  const Tensor& x(std::size_t input = 0) const { return inputs[input]; }
  const Tensor& y() const { return outputs[0]; }
  const Tensor& dy() const { return output_gradients[0]; }
  template <class T>
  const T& attribute(std::string_view name) const {
    return attributes.get<T>(name);
  }
  template <class T>
  const T& attribute(AttributeKey<T> key) const {
    return attributes.get(key);
  }
};

/// The gradients of the inputs, computed with ordinary operators. An undefined or missing one is zero. The
/// engine sums each over the axes along which its input was broadcast, and casts it to that input's dtype.
using GradientRule = std::function<Tensors(const GradientCall&)>;

/// Many calls of an operator at once, for `vmap`.
struct BatchCall {
  const Op& op;
  /// One that is `batched` has an axis of `size` in front.
  Tensors inputs;
  std::vector<bool> batched;
  Dim size;
  const Attributes& attributes;
};

/// The results, each with the batch in front; or none, to have the operator applied to each example.
using BatchRule = std::function<Tensors(const BatchCall&)>;

/// What a split rule sees of one call. Every rank is known.
struct SplitCall : OpCall {
  std::span<const TensorType> outputs;
};

/// One rank's part of a call.
struct PieceCall {
  const Op& op;
  Tensors inputs;
  /// One named "shape" is that of the first result's piece.
  const Attributes& attributes;
  /// By label: into how many pieces its axes are cut, and which of them these are.
  Ints count;
  Ints index;
};

/// How a call can be divided between ranks, in the manner of einsum: axes with one label are cut alike.
struct Splitting {
  /// The label of an axis that cannot be cut. The others are small numbers.
  static constexpr std::int64_t whole = -1;
  /// `moments` is for two results, a mean and a variance.
  enum class Combine : std::uint8_t { sum, mean, max, min, prod, moments };

  /// Per axis of each input, and then of each result.
  std::vector<Ints> labels;
  /// What joins the ranks' results if these lack a label that is cut.
  Combine combine = Combine::sum;
  /// Without it, the operator is applied to the pieces.
  std::function<Tensors(const PieceCall&)> compute{};
};

using SplitRule = std::function<Splitting(const SplitCall&)>;

/// How mixed precision treats an operator's floating inputs.
enum class Precision : std::uint8_t {
  ordinary,   // half from O2 on
  low,        // half from O1 on
  high,       // half only in O3
  unchanged,  // it computes nothing, or takes any dtype
};

/// Everything about one operator. It has one of `reference`, `view` and `decompose`.
struct Op {
  std::string name{};
  std::string summary{};
  Arity inputs{};
  std::vector<AttributeSpec> attributes{};
  OpKind kind = OpKind::general;
  /// Calls with an effect run exactly once and in program order; none is folded, merged or removed.
  bool has_effect = false;

  /// Calls are never folded or merged, though unused ones are removed.
  bool is_pinned = false;
  Precision precision = Precision::ordinary;

  /// These two check the call and give one entry per result. `shapes` is called only if every rank is known,
  /// and again with numbers for the symbols before a kernel is prepared.
  std::function<DTypes(const OpCall&)> dtypes{};
  std::function<Shapes(const OpCall&)> shapes{};

  /// Plain code for every dtype, used when no backend takes the call. Its operands are contiguous unless
  /// `reference_takes_strides`. It is not called for empty results, except for an effect.
  std::function<Kernel(KernelRequest&)> reference{};
  bool reference_takes_strides = false;
  /// The result's layout given the input's, or nothing if the input must be made contiguous first.
  std::function<std::optional<ViewLayout>(const Operand& input, const Ints& sizes, const Attributes&)> view{};
  /// The same results from other operators, used when no backend takes the call whole.
  std::function<Tensors(const Tensors&, const Attributes&)> decompose{};

  /// For an elementwise operator: the loop for a last input and a result of these dtypes.
  RowKernel (*row_kernel)(DType input, DType result) = nullptr;
  /// Arithmetic operations per element of the first result, where that is not about one.
  std::function<Dim(const OpCall&)> flops_per_element{};
  /// It reads only as much of its inputs as it writes, which matters to a profile's count of bytes.
  bool is_lookup = false;
  /// What it sends to other ranks, on average per rank.
  std::function<double(const OpCall&)> bytes_sent{};

  /// Without one, the decomposition is differentiated. Without either, differentiating is an error.
  GradientRule gradient{};
  /// Elementwise operators and reductions need none.
  BatchRule batch{};
  /// Elementwise operators need none. Without one, each rank gathers the inputs and computes all of the
  /// result.
  SplitRule split{};

  /// The registry sets it for the library's own operators.
  detail::op::Id id{};
};

/// Runs the operator at once or, inside a traced function, records a node. Every call goes through here.
Tensors apply(const Op& op, std::span<const Tensor> inputs, Attributes attributes = {});

/// `apply` for an operator with one result.
Tensor apply_one(const Op& op, std::initializer_list<Tensor> inputs, Attributes attributes = {},
                 const detail::CallSite& site = detail::CallSite::here());

}  // namespace engine
