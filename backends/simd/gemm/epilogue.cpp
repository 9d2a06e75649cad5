#include "simd/gemm/epilogue.hpp"

#include <cmath>
#include <limits>

namespace engine::simd {

using namespace detail;

std::optional<Walk> epilogue_walk(KernelRequest& request, const Ints& order, const Ints& planes, Index rows,
                                  Index columns, bool planes_inside_rows) {
  const Operand& output = request.outputs[0];
  const std::size_t row_axis = planes_inside_rows ? 0 : planes.size();
  Ints grid = planes;
  grid.insert(row_axis, rows);
  grid.push_back(columns);
  const auto rows_next_to_columns = [&](Ints list) {
    list.insert(planes.size() + 1, list[row_axis]);
    list.erase(row_axis);
    return list;
  };
  const auto grid_strides = [&](const Operand& operand) {
    const Ints broadcast = broadcast_strides(operand.sizes, operand.strides, order.size());
    Ints sizes;
    Ints strides;
    for (const Index axis : order) {
      sizes.push_back(output.sizes[axis]);
      strides.push_back(broadcast[axis]);
    }
    return reshaped_strides(sizes, strides, grid);
  };

  Walk walk;
  walk.sizes = rows_next_to_columns(grid);
  walk.strides.assign(request.steps[0].inputs.size(), Ints(grid.size(), 0));
  for (std::size_t i = walk.strides.size(); i <= request.inputs.size(); ++i) {
    Operand& operand = i < request.inputs.size() ? request.inputs[i] : request.outputs[0];
    std::optional<Ints> strides = grid_strides(operand);
    // A large operand in another order is better transposed tile by tile than gathered across its rows.
    const bool is_across = strides && strides->back() > 1 && columns > 1 && operand.count() > 4096;
    if ((!strides || is_across) && operand.sizes == output.sizes) {
      operand.require_order(order);
      strides = grid_strides(operand);
    }
    if (!strides) return std::nullopt;
    walk.strides.push_back(rows_next_to_columns(*strides));
  }
  return walk;
}

float constant_number(const KernelRequest& request, std::size_t input) {
  const bool is_number = input < request.inputs.size() && request.inputs[input].constant.defined() &&
                         request.inputs[input].count() == 1;
  return is_number ? request.inputs[input].constant.item<float>() : std::numeric_limits<float>::quiet_NaN();
}

std::optional<std::pair<float, float>> clamp_bounds(const KernelRequest& request, const Step& step) {
  if (step.op->id == op::relu) return std::pair(0.0F, std::numeric_limits<float>::infinity());
  if (step.op->id == op::relu6) return std::pair(0.0F, 6.0F);
  if (step.op->id != op::clamp) return std::nullopt;
  const std::pair bounds(constant_number(request, step.inputs[1]), constant_number(request, step.inputs[2]));
  return std::isnan(bounds.first) || std::isnan(bounds.second) ? std::nullopt : std::optional(bounds);
}

std::optional<Epilogue> Epilogue::make(KernelRequest& request, const Ints& order, const Ints& planes,
                                       Index rows, Index columns, const EpilogueOptions& options) {
  const std::optional<Walk> walk =
      epilogue_walk(request, order, planes, rows, columns, options.planes_inside_rows);
  return walk ? make(request, *walk, options.uses_registers) : std::nullopt;
}

std::optional<Epilogue> Epilogue::make(const KernelRequest& request, const Walk& walk, bool uses_registers) {
  Epilogue epilogue;
  epilogue.walk_ = walk;
  epilogue.output_ = {request.inputs.size(), walk.row_stride(request.inputs.size())};

  std::size_t step = 1;
  while (uses_registers && step < request.steps.size() && epilogue.absorb(request, step)) ++step;
  if (step < request.steps.size() && !(epilogue.rest_ = Chain::compile(request, step, walk)))
    return std::nullopt;
  return epilogue;
}

bool Epilogue::absorb(const KernelRequest& request, std::size_t index) {
  const Step& step = request.steps[index];
  const std::size_t sums = request.inputs.size() + index - 1;
  Index uses = 0;
  for (const Step& any : request.steps) uses += std::ranges::count(any.inputs, sums);
  if (finish_.clamps || uses != 1 || std::ranges::count(step.inputs, sums) != 1) return false;

  if (step.op->id == op::add) {
    const std::size_t other = step.inputs[step.inputs[0] == sums ? 1 : 0];
    if (other >= request.inputs.size() || (walk_.column_stride(other) != 1 && walk_.columns() > 1))
      return false;
    const Addend addend{other, walk_.rows() == 1 ? 0 : walk_.row_stride(other)};
    std::optional<Addend>& slot = addend.row_stride == 0 && !bias_ ? bias_ : residual_;
    if (slot) return false;
    slot = addend;
    if (residual_) finish_.residual_stride = residual_->row_stride;
    return true;
  }

  const auto bounds = clamp_bounds(request, step);
  if (bounds) std::tie(finish_.low, finish_.high) = *bounds;
  return finish_.clamps = bounds.has_value();
}

}  // namespace engine::simd
