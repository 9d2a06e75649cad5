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

  /// The dtype of an input, by default the first.
  DType dtype(std::size_t input = 0) const { return inputs[input].dtype; }
  /// The shape of an input, by default the first. It may be symbolic.
  const Shape& shape(std::size_t input = 0) const { return inputs[input].shape; }
  /// The call's attribute with this name. Throws TypeError if it is absent or is not a T.
  template <class T>
  const T& attribute(std::string_view name) const {
    return attributes.get<T>(name);
  }
  /// The call's attribute for this typed key.
  template <class T>
  const T& attribute(AttributeKey<T> key) const {
    return attributes.get(key);
  }
};

/// Declares one attribute of an operator; `required` and `defaulted` make one.
struct AttributeSpec {
  std::string name;
  Attribute value;  ///< The default or, if the attribute is required, any value of the right kind.
  bool required = false;
};

/// Declares an attribute of type T that every call must give.
template <class T>
AttributeSpec required(std::string name) {
  return {std::move(name), T(), true};
}

/// Declares, by its typed key, an attribute that every call must give.
template <class T>
AttributeSpec required(AttributeKey<T> key) {
  return required<T>(std::string(key.name));
}

/// Declares an attribute that is `value` unless a call gives it.
template <class T>
AttributeSpec defaulted(AttributeKey<T> key, std::type_identity_t<T> value) {
  return {std::string(key.name), std::move(value)};
}

/// How many inputs an operator takes.
struct Arity {
  static constexpr std::size_t any = SIZE_MAX;  ///< For `most`: no upper limit.

  /// A fixed number of inputs.
  Arity(std::size_t exactly = 1) : least(exactly), most(exactly) {}
  /// A range of numbers, both ends included: `{1, Arity::any}` is one input or more.
  Arity(std::size_t from, std::size_t to) : least(from), most(to) {}

  std::size_t least;
  std::size_t most;
};

/// The class of an operator, which decides how it is fused and which rules it needs.
enum class OpKind : std::uint8_t {
  general,      ///< None of the other kinds.
  elementwise,  ///< Its inputs broadcast. It has a row kernel, and fuses into chains.
  reduction,    ///< Removes the axes that its attributes name.
  contraction,  ///< Each result is a sum. Elementwise operators after it fuse into it.
  view,         ///< Moves no data, and has a view rule.
};

/// What a dtype rule returns: one dtype per result.
using DTypes = SmallVector<DType, 2>;
/// What a shape rule returns: one shape per result.
using Shapes = SmallVector<Shape, 1>;

/// Where a view's elements lie in its input, in elements.
struct ViewLayout {
  Ints strides;
  std::int64_t offset = 0;
};

/// The loop of an elementwise operator, which computes `count` consecutive elements. The operands are the
/// inputs and then the output, which may be one of them.
using RowKernel = void (*)(void* const* operands, std::int64_t count);

/// What a gradient rule sees of one call.
struct GradientCall {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  /// One per output; zeros for an output that nothing used.
  std::span<const Tensor> output_gradients;
  const Attributes& attributes;
  /// Per input: whether its gradient is needed.
  std::vector<bool> wanted;

  /// An input of the forward call, by default the first.
  const Tensor& x(std::size_t input = 0) const { return inputs[input]; }
  /// The first output of the forward call.
  const Tensor& y() const { return outputs[0]; }
  /// The gradient of the first output.
  const Tensor& dy() const { return output_gradients[0]; }
  /// The forward call's attribute with this name. Throws TypeError if it is absent or is not a T.
  template <class T>
  const T& attribute(std::string_view name) const {
    return attributes.get<T>(name);
  }
  /// The forward call's attribute for this typed key.
  template <class T>
  const T& attribute(AttributeKey<T> key) const {
    return attributes.get(key);
  }
};

/// Gives the gradients of a call's inputs, computed with ordinary operators. An undefined or missing one is
/// zero. The engine sums each over the axes along which its input was broadcast, and casts it to that input's
/// dtype.
using GradientRule = std::function<Tensors(const GradientCall&)>;

/// Many calls of an operator at once, for `vmap`.
struct BatchCall {
  const Op& op;
  /// The inputs. One that is `batched` has an axis of `size` in front.
  Tensors inputs;
  std::vector<bool> batched;  ///< Per input: whether it differs between the examples.
  Dim size;                   ///< The number of examples.
  const Attributes& attributes;
};

/// Gives an operator's results under `vmap`, each with the batch in front; or none, to have the operator
/// applied to each example.
using BatchRule = std::function<Tensors(const BatchCall&)>;

/// What a split rule sees of one call. Every input and output has a known number of axes.
struct SplitCall : OpCall {
  std::span<const TensorType> outputs;
};

/// One rank's part of a call.
struct PieceCall {
  const Op& op;
  Tensors inputs;  ///< This rank's piece of each input.
  /// The call's attributes. One named "shape" is the shape of the first result's piece.
  const Attributes& attributes;
  Ints count;  ///< By label: into how many pieces its axes are cut.
  Ints index;  ///< By label: which of the pieces this rank has.
};

/// How a call can be divided between ranks, in the manner of einsum: axes with one label are cut alike.
struct Splitting {
  /// The label of an axis that cannot be cut. The others are small numbers.
  static constexpr std::int64_t whole = -1;
  /// How the ranks' partial results are joined. `moments` is for two results, a mean and a variance.
  enum class Combine : std::uint8_t { sum, mean, max, min, prod, moments };

  /// A label for each axis of each input, and then of each result.
  std::vector<Ints> labels;
  /// What joins the ranks' results if these lack a label that is cut.
  Combine combine = Combine::sum;
  /// Computes one rank's piece. Without it, the operator itself is applied to the pieces.
  std::function<Tensors(const PieceCall&)> compute{};
};

/// Says how a call of an operator can be divided between the ranks of a job.
using SplitRule = std::function<Splitting(const SplitCall&)>;

/// How mixed precision treats an operator's floating inputs.
enum class Precision : std::uint8_t {
  ordinary,   ///< Cast to half precision under Amp::O2 and Amp::O3.
  low,        ///< Cast to half precision from Amp::O1 on.
  high,       ///< Cast to half precision only under Amp::O3.
  unchanged,  ///< For an operator that computes nothing, or takes any dtype.
};

/// Everything about one operator; `register_op` adds one. It needs `dtypes`, `shapes`, and one of
/// `reference`, `view` and `decompose`.
struct Op {
  std::string name{};     ///< Letters, digits, '_' and '.', by which graph files name it.
  std::string summary{};  ///< One line for `enginectl ops`.
  Arity inputs{};
  std::vector<AttributeSpec> attributes{};
  OpKind kind = OpKind::general;
  /// Calls with an effect run exactly once and in program order; none is folded, merged or removed.
  bool has_effect = false;

  /// Calls are never folded or merged, though unused ones are removed.
  bool is_pinned = false;
  Precision precision = Precision::ordinary;

  /// Checks the call's dtypes, and gives the dtype of each result.
  std::function<DTypes(const OpCall&)> dtypes{};
  /// Checks the call's shapes, and gives the shape of each result. It is called only if every rank is known,
  /// and again with numbers for the symbols before a kernel is prepared.
  std::function<Shapes(const OpCall&)> shapes{};

  /// Plain code for every dtype, used when no backend takes the call. Its operands are contiguous unless
  /// `reference_takes_strides`. It is not called for empty results, except for an effect.
  std::function<Kernel(KernelRequest&)> reference{};
  bool reference_takes_strides = false;  ///< Whether `reference` reads its operands' strides.
  /// The result's layout given the input's, or nothing if the input must be made contiguous first.
  std::function<std::optional<ViewLayout>(const Operand& input, const Ints& sizes, const Attributes&)> view{};
  /// Computes the results from other operators, when no backend takes the call whole.
  std::function<Tensors(const Tensors&, const Attributes&)> decompose{};

  /// For an elementwise operator: the loop for a last input and a result of these dtypes.
  RowKernel (*row_kernel)(DType input, DType result) = nullptr;
  /// Arithmetic operations per element of the first result, where that is not about one.
  std::function<Dim(const OpCall&)> flops_per_element{};
  /// Whether the operator reads only as much of its inputs as it writes, for a profile's count of bytes.
  bool is_lookup = false;
  /// The bytes that a call sends to other ranks, on average per rank.
  std::function<double(const OpCall&)> bytes_sent{};

  /// The gradient rule. Without one the decomposition is differentiated; without either, that is an error.
  GradientRule gradient{};
  /// The rule for `vmap`. Elementwise operators and reductions need none.
  BatchRule batch{};
  /// The rule for sharded graphs. Elementwise operators need none. Without one, each rank gathers the inputs
  /// and computes all of the result.
  SplitRule split{};

  /// Leave it alone: the registry sets it for the library's own operators.
  detail::op::Id id{};
};

/// Runs the operator at once or, inside a traced function, records a node. Every call goes through here.
Tensors apply(const Op& op, std::span<const Tensor> inputs, Attributes attributes = {});

/// `apply` for an operator with one result.
Tensor apply_one(const Op& op, std::initializer_list<Tensor> inputs, Attributes attributes = {},
                 const detail::CallSite& site = detail::CallSite::here());

}  // namespace engine
