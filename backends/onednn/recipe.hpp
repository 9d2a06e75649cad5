#pragma once

#include <vector>

#include "ir/operators.hpp"
#include "onednn/versions.hpp"

namespace engine::onednn {

using Sizes = dnnl::memory::dims;

/// Thrown while preparing, to leave the request to other backends.
struct Declined {};

Layout layout_of(DType dtype, const Ints& sizes, const Ints& strides);
inline Layout layout_of(const Operand& operand) {
  return layout_of(operand.dtype, operand.sizes, operand.strides);
}
/// For oneDNN to choose.
Layout any_layout(DType dtype, const Ints& sizes);
void require_channels_last(Operand& operand);

/// A tensor that a primitive reads or writes.
struct Buffer {
  enum class Kind : std::uint8_t { input, output, scratch, constant };

  Layout layout;
  Kind kind;
  std::size_t position = 0;  // of the input or output, or in the scratch memory
  Tensor constant{};
};

/// The primitives that make up one kernel, created once and then run in order.
class Recipe {
 public:
  using Arguments = std::vector<std::pair<int, Buffer>>;

  Recipe(KernelRequest& request, DType factor_dtype) : request_(request), factor_dtype_(factor_dtype) {}

  KernelRequest& request() const { return request_; }
  /// What the operands of a product are converted to.
  DType factor_dtype() const { return factor_dtype_; }
  DType weight_dtype(const Operand& weight) const {
    return is_floating(weight.dtype) ? factor_dtype_ : weight.dtype;
  }
  /// Lets callers run one primitive at the same time.
  static dnnl::primitive_attr attributes();

  Buffer input(std::size_t i) const { return {layout_of(request_.inputs[i]), Buffer::Kind::input, i}; }
  Buffer output(std::size_t i = 0) const { return {layout_of(request_.outputs[i]), Buffer::Kind::output, i}; }
  Buffer temporary(const Layout& layout);
  /// An input in another layout or dtype. A constant is reordered once for all plans.
  Buffer reordered(const Buffer& input, const Layout& wanted);
  void reorder(const Buffer& from, const Buffer& to);

  /// Declines what oneDNN lacks, or has only as reference code.
  void add(const dnnl::primitive_desc_base& description, Arguments arguments);
  /// Our own last step.
  void finish_with(std::function<void(const KernelArgs&)> step) { last_step_ = std::move(step); }
  Kernel kernel() const;
  bool uses_amx() const { return uses_amx_; }

 private:
  struct Call {
    dnnl::primitive primitive;
    Arguments arguments;
  };

  static void execute(const Call& call, const KernelArgs& args);
  Call prepared(const dnnl::primitive_desc_base& description, Arguments arguments);

  KernelRequest& request_;
  DType factor_dtype_;
  std::vector<Call> calls_;
  std::function<void(const KernelArgs&)> last_step_;
  std::int64_t scratch_bytes_ = 0;
  bool uses_amx_ = false;
};

}  // namespace engine::onednn
