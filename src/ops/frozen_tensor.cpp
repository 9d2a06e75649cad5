#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/families.hpp"
#include "ops/quantization.hpp"
#include "trace/mode.hpp"

namespace engine {

using namespace detail;

namespace {

Tensor taken_over(const Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  if (tensor.is_traced()) fail("a FrozenTensor needs elements, which a traced tensor does not have");
  return is_variable(tensor) || !tensor.device().is_cpu() ? snapshot(tensor)
                                                          : as_constant(new_handle(tensor));
}

}  // namespace

FrozenTensor::FrozenTensor(const Tensor& elements, std::optional<Quantization> quantization)
    : elements_(taken_over(elements)), quantization_(std::move(quantization)) {
  if (is_floating(elements.dtype()) == quantization_.has_value())
    fail<TypeError>("a FrozenTensor is floats, or levels with a quantisation; got {}", elements.type());
  if (!quantization_) return;
  quantization_->scale = taken_over(quantization_->scale);
  quantization_->zero_point = taken_over(quantization_->zero_point);
}

Shape FrozenTensor::shape() const {
  Shape shape = elements_.shape();
  if (quantization_ && quantization_->bits == 4) shape[shape.axis(-1)] = shape[shape.axis(-1)] * 2;
  return shape;
}

Tensor FrozenTensor::values() const {
  if (!quantization_) return cast(elements_, DType::float32);
  const Tensor levels = quantization_->bits == 4 ? unpack_4bit(elements_) : elements_;
  const Tensors spread = spread_over(levels, *quantization_, levels.dtype());
  // Widened after they are spread, the scales are too large to be folded, and so stay half floats.
  return apply_one(builtin(op::dequantize), {levels, cast(spread[0], DType::float32), spread[1]},
                   {attr::int8_products(quantization_->int8_products)});
}

FrozenTensor FrozenTensor::operator[](std::int64_t index) const {
  const RecorderScope eager(nullptr);
  std::optional<Quantization> part = quantization_;
  if (part && part->scale.count() > 1) {
    part->axis = static_cast<std::int64_t>(shape().axis(part->axis)) - 1;
    if (part->axis < 0) fail("a FrozenTensor cannot be indexed on the axis of its quantisation");
    for (Tensor* each : {&part->scale, &part->zero_point}) {
      if (part->block_size > 0 && each->defined() && each->count() > 1) *each = select(*each, 0, index);
    }
  }
  return FrozenTensor(select(elements_, 0, index), part);
}

}  // namespace engine
