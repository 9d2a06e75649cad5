#include "engine/nn/containers.hpp"

#include "core/fail.hpp"
#include "engine/graph/control.hpp"
#include "nn/cell_state.hpp"
#include "ops/families.hpp"
#include "trace/function_access.hpp"

namespace engine {

using namespace detail;

nn::Cell& detail::numbered_child(const nn::Cell& parent, std::int64_t index) {
  const auto& children = state_of(parent).children;
  const std::int64_t count = std::ssize(children);
  if (index < -count || index >= count)
    fail<IndexError>("the index {} is out of range [{}, {})", index, -count, count);
  return *children[index < 0 ? index + count : index].cell;
}

namespace nn {

Value SequentialCell::construct(const Values& inputs) const {
  Values values = inputs;
  for (const auto& [name, cell] : children()) {
    const bool is_tuple = values.size() == 1 && !values[0].is_tensor() && !values[0].is_function();
    values = Values(
        1, cell->invoke(is_tuple && CellAccess::needs_several_inputs(*cell) ? values[0].items() : values));
  }
  return values.size() == 1 ? values[0] : Value(values);
}

Function CellList::operator[](const Tensor& index) const { return switch_layer(index, *this); }

CellList::operator std::vector<Function>() const {
  std::vector<Function> functions;
  for (const auto& [name, cell] : children()) functions.push_back(*cell);
  return functions;
}

MixedPrecision::MixedPrecision(const Held<Cell>& network, Amp level, DType dtype)
    : CellOf({.auto_prefix = false}), network_(child("network", network)), level_(level), dtype_(dtype) {
  if (dtype != DType::float16 && dtype != DType::bfloat16)
    fail("mixed precision needs float16 or bfloat16, got {}", dtype);
  inherit_jit_config(*this, network_);
}

Value MixedPrecision::construct(const Values& inputs) const {
  const PrecisionScope scope(level_, dtype_);
  const Value outputs = network_.invoke(inputs);
  return level_ == Amp::O0 ? outputs : map_tensors(outputs, [](const Tensor& output) {
    return is_floating(output.dtype()) ? widened(output) : output;
  });
}

}  // namespace nn
}  // namespace engine
