#include "simd/gemm/requantizer.hpp"

#include "ops/quantization.hpp"

namespace engine::simd {

using namespace detail;

/// Follows the sums from step to step, for as long as each is the next that a Requantization can do.
class Requantizer::Matcher {
 public:
  Matcher(const KernelRequest& request, const Walk& walk)
      : request_(request), walk_(walk), inputs_(request.inputs.size()), value_(inputs_) {
    if (request.steps.size() == 1) best.steps.dtype = DType::int32;
    if (const Step* step = next(op::cast); step == nullptr || step->dtype != DType::float32) return;
    advance();
    take_per_column(op::mul, plan_.scale);
    take_per_column(op::add, plan_.bias);
    take_clamp(plan_.steps.first);
    if (take_quantize(plan_.steps.first) && !take_dequantize()) return;
    take_residual();
    if (!plan_.steps.second) return;
    take_clamp(*plan_.steps.second);
    take_quantize(*plan_.steps.second);
  }

  /// It does the first `covered` steps, and its result is float32 unless those are all.
  Plan best;
  std::size_t covered = 1;

 private:
  using Stage = Requantization::Stage;

  struct Levels {
    float scale;
    std::int32_t zero_point;
    DType dtype;
  };

  const Step* only_user(std::size_t value) const {
    const Step* user = nullptr;
    Index uses = 0;
    for (const Step& step : request_.steps) {
      const Index count = std::ranges::count(step.inputs, value);
      if (count > 0) user = &step;
      uses += count;
    }
    return uses == 1 ? user : nullptr;
  }

  const Step* next(op::Id id) const {
    const Step* user = only_user(value_);
    return user != nullptr && user->op->id == id ? user : nullptr;
  }

  void advance() {
    const auto index = static_cast<std::size_t>(only_user(value_) - request_.steps.data());
    value_ = inputs_ + index;
    if (++taken_ != index + 1 || (plan_.steps.dtype != DType::float32 && taken_ < request_.steps.size()))
      return;
    best = plan_;
    covered = taken_;
  }

  std::size_t other_input(const Step& step) const { return step.inputs[step.inputs[0] == value_ ? 1 : 0]; }
  bool has_whole_rows(std::size_t input) const {
    return input < inputs_ && (walk_.column_stride(input) == 1 || walk_.columns() == 1);
  }

  /// Of a quantize or dequantize with one constant scale and 8-bit levels.
  std::optional<Levels> levels_of(const Step* step) const {
    if (step == nullptr) return std::nullopt;
    const float scale = constant_number(request_, step->inputs[1]);
    const float zero_point = constant_number(request_, step->inputs[2]);
    if (!(scale > 0) || !std::isnormal(scale) || std::isnan(zero_point)) return std::nullopt;
    const DType dtype = request_.inputs[step->inputs[2]].dtype;
    if (size_of(dtype) > 1 || request_.inputs[step->inputs[1]].dtype != DType::float32) return std::nullopt;
    return Levels{scale, static_cast<std::int32_t>(zero_point), dtype};
  }

  void take_per_column(op::Id id, std::optional<std::size_t>& slot) {
    const Step* step = next(id);
    const std::size_t other = step != nullptr ? other_input(*step) : inputs_;
    const bool is_scalar = id == op::mul && other < inputs_ && walk_.column_stride(other) == 0;
    if (!(is_scalar || has_whole_rows(other)) || (walk_.row_stride(other) != 0 && walk_.rows() > 1)) return;
    slot = other;
    advance();
  }

  void take_clamp(Stage& stage) {
    const Step* step = only_user(value_);
    const auto bounds =
        step != nullptr && step->inputs[0] == value_ ? clamp_bounds(request_, *step) : std::nullopt;
    if (!bounds) return;
    std::tie(stage.low, stage.high) = *bounds;
    advance();
  }

  bool take_quantize(Stage& stage) {
    const std::optional<Levels> levels = levels_of(next(op::quantize));
    if (!levels) return false;
    const LevelRange range(levels->dtype);
    for (float* bound : {&stage.low, &stage.high}) {
      *bound = std::clamp(*bound / levels->scale, static_cast<float>(range.least - levels->zero_point),
                          static_cast<float>(range.most - levels->zero_point));
    }
    Requantization& steps = plan_.steps;
    for (float* factor : {&stage.factor, &steps.residual_factor, &steps.residual_offset})
      *factor /= levels->scale;
    steps.dtype = levels->dtype;
    steps.zero_point = levels->zero_point;
    advance();
    return true;
  }

  bool take_dequantize() {
    const std::optional<Levels> levels = levels_of(next(op::dequantize));
    Requantization& steps = plan_.steps;
    if (!levels || levels->zero_point != steps.zero_point) return false;
    steps = {.first = steps.first, .rounds_first = true, .second = Stage{levels->scale}};
    advance();
    return true;
  }

  void take_residual() {
    const Step* sum = next(op::add);
    if (sum == nullptr) return;
    const std::size_t other = other_input(*sum);
    const Step* producer = other >= inputs_ ? &request_.steps[other - inputs_] : nullptr;
    const bool is_quantized =
        producer != nullptr && producer->op->id == op::dequantize && only_user(other) == sum;
    const std::optional<Levels> levels = is_quantized ? levels_of(producer) : std::nullopt;
    const std::size_t residual = levels ? producer->inputs[0] : other;
    if (!has_whole_rows(residual)) return;
    Requantization& steps = plan_.steps;
    if (levels) {
      steps.residual_dtype = levels->dtype;
      steps.residual_factor = levels->scale;
      steps.residual_offset = -static_cast<float>(levels->zero_point) * levels->scale;
      ++taken_;
    }
    plan_.residual = residual;
    if (!steps.second) steps.second = Stage();
    advance();
  }

  const KernelRequest& request_;
  const Walk& walk_;
  std::size_t inputs_;
  std::size_t value_;  // the result so far
  std::size_t taken_ = 1;
  Plan plan_;
};

std::optional<Requantizer> Requantizer::make(const KernelRequest& request, const Walk& walk,
                                             Index sums_stride) {
  const Matcher matcher(request, walk);
  Requantizer requantizer;
  requantizer.walk_ = walk;
  requantizer.plan_ = matcher.best;
  requantizer.output_ = request.inputs.size();
  if (matcher.covered < request.steps.size() &&
      !(requantizer.rest_ = Chain::compile(request, matcher.covered, walk, sums_stride)))
    return std::nullopt;
  return requantizer;
}

void Requantizer::run(const KernelArgs& args, const Rectangle& area, const IntegerSums& sums) const {
  const auto offset = [&](std::size_t operand) {
    return (area.plane == 0 ? 0 : walk_.plane_offset(operand, area.plane)) +
           area.row * walk_.row_stride(operand) + area.column * walk_.column_stride(operand);
  };
  const auto ahead = [&](std::size_t operand) {
    return area.column + area.columns < walk_.columns() ? area.columns
                                                        : area.rows * walk_.row_stride(operand) - area.column;
  };
  RequantizedOperands operands{.output_ahead = rest_ ? 0 : ahead(output_)};
  if (const auto scale = plan_.scale) {
    operands.scale = args.input<float>(*scale) + offset(*scale);
    operands.scale_stride = walk_.column_stride(*scale);
  }
  if (const auto bias = plan_.bias) operands.bias = args.input<float>(*bias) + offset(*bias);
  if (const auto residual = plan_.residual) {
    operands.residual =
        args.input<std::byte>(*residual) + offset(*residual) * size_of(plan_.steps.residual_dtype);
    operands.residual_stride = walk_.row_stride(*residual);
    operands.residual_ahead = ahead(*residual);
  }
  operands.output = rest_ ? const_cast<void*>(sums.sums)
                          : args.output<std::byte>() + offset(output_) * size_of(plan_.steps.dtype);
  operands.output_stride = rest_ ? sums.stride : walk_.row_stride(output_);
  requantize_(plan_.steps, sums, operands);
  if (rest_) rest_->run(args, area, operands.output);
}

}  // namespace engine::simd
