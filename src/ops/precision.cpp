#include "engine/ops/precision.hpp"

#include <cmath>

#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "engine/ops/elementwise.hpp"
#include "ops/families.hpp"
#include "trace/recorder.hpp"

namespace engine {

using namespace detail;

class PrecisionScope::Policy final : public PrecisionPolicy {
 public:
  Policy(Amp level, DType dtype)
      : level_(level),
        dtype_(dtype),
        scope_({mode().recorder, mode().tapes, level == Amp::O0 ? nullptr : this, mode().differentiations}) {}

  Tensors apply(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes) const override {
    if (Recorder* recorder = Recorder::current(); recorder != nullptr && size_of(dtype_) == 2)
      recorder->ir().has_mixed_precision = true;
    const bool is_lowered = lowers(op.precision) && !op.has_effect;
    // A weight is cast at its first use, so that what is cut or gathered from it has the scope's dtype.
    const bool moves_weight =
        op.precision == Precision::unchanged && level_ != Amp::O1 && !op.has_effect && op.id != op::cast;
    // A number that the dtype cannot hold stays as it is, and only the result is rounded.
    const auto is_out_of_range = [&](const Tensor& input) {
      return is_number(input) && !is_in_range(input.item<double>(), dtype_);
    };
    const auto number = is_lowered && op.kind == OpKind::elementwise
                            ? std::ranges::find_if(inputs, is_out_of_range)
                            : inputs.end();
    const DType working = number != inputs.end() ? promote(number->dtype(), DType::float32) : dtype_;
    Tensors cast_inputs;
    for (const Tensor& input : inputs)
      cast_inputs.push_back(is_lowered || (moves_weight && is_variable(input)) ? floats_as(input, working)
                                                                               : input);
    Tensors outputs = engine::apply(op, cast_inputs, attributes);
    if (is_lowered && (level_ == Amp::O1 || working != dtype_)) {
      for (Tensor& output : outputs) output = floats_as(output, level_ == Amp::O1 ? DType::float32 : dtype_);
    }
    return outputs;
  }

  Tensor result(const Tensor& tensor) const override {
    return level_ == Amp::O1 ? tensor : floats_as(tensor, dtype_);
  }

  Tensor state(const Tensor& tensor, DType dtype) const override {
    return is_floating(dtype) ? floats_as(tensor, dtype) : tensor;
  }

  /// Exporters mask with float32's lowest value, and zero times the infinity that it would become is NaN.
  Tensor constant(const Tensor& tensor) const override {
    if (level_ == Amp::O1 || size_of(dtype_) > 2 || tensor.dtype() != DType::float32 || tensor.count() != 1 ||
        is_variable(tensor))
      return tensor;
    const float largest = dtype_ == DType::float16 ? 65504.0F : 0x1.fep127F;
    const auto value = tensor.item<float>();
    return std::isfinite(value) && std::abs(value) > largest
               ? Tensor::from({std::copysign(largest, value)}, tensor.shape())
               : tensor;
  }

 private:
  bool lowers(Precision precision) const {
    return precision == Precision::low || (precision == Precision::ordinary && level_ >= Amp::O2) ||
           (precision == Precision::high && level_ == Amp::O3);
  }

  static bool is_number(const Tensor& tensor) {
    return !tensor.is_traced() && !is_variable(tensor) && is_floating(tensor.dtype()) && tensor.rank() == 0 &&
           tensor.device().is_cpu();
  }

  static Tensor floats_as(const Tensor& tensor, DType dtype) {
    return is_floating(tensor.dtype()) ? cast(tensor, dtype) : tensor;
  }

  Amp level_;
  DType dtype_;
  ModeScope scope_;
};

PrecisionScope::PrecisionScope(Amp level, DType dtype) {
  if (dtype != DType::float16 && dtype != DType::bfloat16 && dtype != DType::float32)
    fail("mixed precision computes in float16, bfloat16 or float32, not {}", dtype);
  policy_ = std::make_unique<Policy>(level, dtype);
}

PrecisionScope::~PrecisionScope() = default;

}  // namespace engine
