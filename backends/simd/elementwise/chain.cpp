#include "simd/elementwise/chain.hpp"

#include "core/integers.hpp"
#include "core/tensor_detail.hpp"
#include "core/tiling.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "ops/quantization.hpp"
#include "simd/bounded_rows.hpp"
#include "simd/gemm/epilogue.hpp"
#include "simd/isa/wide_kernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

std::optional<Opcode> opcode_for(const Step& step) {
  switch (step.op->id) {
#define ENGINE_CASE(formula) \
  case op::formula: return Opcode::formula;
    ENGINE_FORMULAS(ENGINE_CASE)
#undef ENGINE_CASE
    case op::cast:
      return step.dtype == DType::boolean ? Opcode::to_bool
             : is_integer(step.dtype)     ? Opcode::to_integer
                                          : Opcode::load;
    case op::quantize: return Opcode::to_levels;
    case op::dequantize: return Opcode::load;
    default: return std::nullopt;
  }
}

/// The formula that gives the same result with its two inputs exchanged.
std::optional<Opcode> exchanged(std::optional<Opcode> opcode) {
  using enum Opcode;
  switch (opcode.value_or(call)) {
    case add:
    case mul:
    case equal:
    case not_equal:
    case logical_and:
    case logical_or: return opcode;
    case sub: return subtract_from;
    case div: return divide_into;
    case less: return greater;
    case greater: return less;
    case less_equal: return greater_equal;
    case greater_equal: return less_equal;
    default: return std::nullopt;
  }
}

}  // namespace

/// Values are numbered as in a step's inputs.
class Chain::Compiler {
 public:
  Compiler(const KernelRequest& request, Chain& chain)
      : request_(request),
        chain_(chain),
        inputs_(request.inputs.size()),
        places_(inputs_ + request.steps.size(), Stream()) {}

  bool compile(std::size_t first_step, Index sums_stride) {
    if (!std::ranges::all_of(std::span(request_.steps).subspan(first_step),
                             std::bind_front(&Compiler::fits_floats, this)))
      return false;
    Stream output = stream_of(inputs_, request_.outputs[0]);
    output.is_large &= first_step == 0;
    const Stream sums{Stream::Kind::consecutive, static_cast<std::uint32_t>(chain_.element_sizes_.size()),
                      sums_stride, 1};
    for (std::size_t step = 0; step < first_step; ++step)
      places_[inputs_ + step] = sums_stride != 0 ? sums : output;
    for (const Step& step : std::span(request_.steps).subspan(first_step)) {
      for (const std::size_t input : step.inputs) {
        if (input < inputs_) place_input(input);
      }
    }
    for (std::size_t step = first_step; step < request_.steps.size(); ++step) {
      if (!compile_step(request_.steps[step])) return false;
      round_result(step);
      held_ = inputs_ + step;
      if (!is_consumed_at_once(step)) places_[held_] = keep();
    }
    store_results(output);
    return temporaries_ <= max_chain_temporaries && chain_.program_.size() <= max_chain_instructions;
  }

 private:
  DType dtype_of(std::size_t value) const {
    return value < inputs_ ? request_.inputs[value].dtype : request_.steps[value - inputs_].dtype;
  }

  /// Whether floats give the step's very result. Of integers that holds only for levels.
  bool fits_floats(const Step& step) const {
    const auto all_dtypes = [&](const auto& holds) {
      return holds(step.dtype) &&
             std::ranges::all_of(step.inputs, [&](std::size_t input) { return holds(dtype_of(input)); });
    };
    if (!all_dtypes(has_vector_form)) return false;
    switch (step.op->id) {
      case op::quantize:
      case op::dequantize: return true;
      case op::cast:  // an int32 is whole only once it is stored
        return !is_integer(step.dtype) ||
               (is_floating(dtype_of(step.inputs[0])) && request_.steps.size() == 1);
      case op::clamp: return step.dtype != DType::int32;
      default: return all_dtypes(std::not_fn(is_integer));
    }
  }

  /// Storing a half float rounds it anyway.
  void round_result(std::size_t step) {
    const DType dtype = request_.steps[step].dtype;
    const bool is_stored_rounded = step + 1 == request_.steps.size() && request_.outputs.size() == 1 &&
                                   request_.outputs[0].dtype == dtype;
    if (is_half(dtype) && !is_stored_rounded)
      emit({dtype == DType::float16 ? Opcode::to_float16 : Opcode::to_bfloat16});
  }

  /// Nothing is stored until all is loaded, so any output may be the memory of any input.
  void store_results(const Stream& first) {
    const auto store = [&](const Stream& to) {
      emit({to.dtype == DType::float32 ? Opcode::store
            : holds_bytes(to)          ? Opcode::store_bytes
            : holds_halves(to)         ? Opcode::store_halves
                                       : Opcode::narrow,
            to});
    };
    if (request_.outputs.size() == 1) return store(first);
    for (std::size_t i = 0; i < request_.outputs.size(); ++i) {
      emit({Opcode::load, places_[inputs_ + request_.results[i].step]});
      store(stream_of(inputs_ + i, request_.outputs[i]));
    }
  }

  Stream stream_of(std::size_t operand, const Operand& given) const {
    using enum Stream::Kind;
    const Walk& walk = chain_.walk_;
    const Index step = walk.columns() == 1 ? 1 : walk.column_stride(operand);
    const bool is_number = step == 0 && walk.row_stride(operand) == 0;
    return {given.dtype != DType::float32 && !is_number ? converted
            : step == 1                                 ? consecutive
            : step == 0                                 ? repeated
                                                        : strided,
            static_cast<std::uint32_t>(operand),
            walk.row_stride(operand),
            step,
            given.count() > second_level_cache_floats() / 16,
            given.dtype,
            static_cast<std::uint8_t>(size_of(given.dtype))};
  }

  void place_input(std::size_t input) {
    chain_.first_operand_ = std::min(chain_.first_operand_, input);
    Stream& place = places_[input] = stream_of(input, request_.inputs[input]);
    if (place.kind != Stream::Kind::converted && place.kind != Stream::Kind::strided) return;
    // One that only starts a step need not be kept.
    const auto starts = [&](const Step& step) {
      return step.inputs[0] == input && opcode_for(step) && !exchanged(opcode_for(step));
    };
    if (std::ranges::any_of(request_.steps, starts)) return;
    hold(input);
    place = keep();
  }

  static bool holds_bytes(const Stream& stream) {
    return (stream.dtype == DType::uint8 || stream.dtype == DType::boolean) && stream.column_stride == 1;
  }

  static bool holds_halves(const Stream& stream) {
    return stream.dtype == DType::float16 && stream.column_stride == 1;
  }

  /// Whether nothing but the next instruction needs this result, and takes it from the accumulator.
  bool is_consumed_at_once(std::size_t step) const {
    if (request_.outputs.size() > 1 && std::ranges::count(request_.results, step, &StepResult::step) > 0)
      return false;
    if (step + 1 == request_.steps.size()) return true;
    Index uses = 0;
    for (const Step& any : request_.steps) uses += std::ranges::count(any.inputs, held_);
    const Step& next = request_.steps[step + 1];
    const std::optional<Opcode> opcode = opcode_for(next);
    return uses == 1 && opcode && (next.inputs[0] == held_ || (exchanged(opcode) && next.inputs[1] == held_));
  }

  bool compile_step(const Step& step) {
    const std::optional<Opcode> opcode = opcode_for(step);
    if (!opcode) return compile_call(step);
    if (step.op->id == op::quantize || step.op->id == op::dequantize) return compile_conversion(step);
    if (const std::optional<Opcode> other = exchanged(opcode);
        other && step.inputs[0] != held_ && step.inputs[1] == held_) {
      emit({*other, places_[step.inputs[0]]});
      return true;
    }
    hold(step.inputs[0]);
    if (const auto bounds = opcode == Opcode::clamp ? clamp_bounds(request_, step) : std::nullopt) {
      emit({.opcode = Opcode::clip, .low = bounds->first, .high = bounds->second});
      return true;
    }
    if (step.inputs.size() > 2) emit({Opcode::set_third, places_[step.inputs[2]]});
    if (opcode == Opcode::to_integer) {
      dispatch(step.dtype, [&]<class T>() {
        emit({.opcode = *opcode,
              .low = convert<float>(convert<T>(-HUGE_VALF)),
              .high = convert<float>(convert<T>(HUGE_VALF))});
      });
      return true;
    }
    if (opcode != Opcode::load) emit({*opcode, step.inputs.size() > 1 ? places_[step.inputs[1]] : Stream()});
    return true;
  }

  bool compile_conversion(const Step& step) {
    const Stream& scale = places_[step.inputs[1]];
    const Stream& zero_point = places_[step.inputs[2]];
    hold(step.inputs[0]);
    if (step.op->id == op::dequantize) {
      if (constant_number(request_, step.inputs[2]) != 0) emit({Opcode::sub, zero_point});
      emit({Opcode::mul, scale});
      return true;
    }
    const LevelRange range(step.dtype);
    emit({Opcode::div, scale});
    emit({.opcode = Opcode::to_levels,
          .operand = zero_point,
          .low = static_cast<float>(range.least),
          .high = static_cast<float>(range.most)});
    return true;
  }

  bool compile_call(const Step& step) {
    const auto is_float = [&](std::size_t value) { return is_floating(dtype_of(value)); };
    if (!is_floating(step.dtype) || !std::ranges::all_of(step.inputs, is_float) || step.inputs.size() > 3 ||
        step.op->row_kernel == nullptr)
      return false;
    const RowKernel faster = wide_kernels().function_loop(step.op->id, DType::float32, DType::float32);
    const Stream first{.index = temporaries_};
    for (const std::size_t input : step.inputs) {
      hold(input);
      keep();
    }
    ++temporaries_;  // for the result
    emit({.opcode = Opcode::call,
          .operand = first,
          .inputs = static_cast<std::uint8_t>(step.inputs.size()),
          .loop = faster != nullptr ? faster : step.op->row_kernel(DType::float32, DType::float32)});
    return true;
  }

  void hold(std::size_t value) {
    const Stream& place = places_[value];
    const bool is_plain = place.kind != Stream::Kind::converted && place.kind != Stream::Kind::strided;
    if (std::exchange(held_, value) != value)
      emit({is_plain              ? Opcode::load
            : holds_bytes(place)  ? Opcode::load_bytes
            : holds_halves(place) ? Opcode::load_halves
                                  : Opcode::gather,
            place});
  }

  /// Copies the accumulator to a new temporary.
  Stream keep() {
    const Stream temporary{.index = temporaries_++};
    emit({Opcode::store, temporary});
    return temporary;
  }

  void emit(const ChainInstruction& instruction) { chain_.program_.push_back(instruction); }

  const KernelRequest& request_;
  Chain& chain_;
  std::size_t inputs_;
  SmallVector<Stream, 8> places_;  // by value
  std::size_t held_ = SIZE_MAX;    // the value in the accumulator
  std::uint32_t temporaries_ = 0;
};

std::optional<Chain> Chain::compile(const KernelRequest& request, std::size_t first_step, const Walk& walk,
                                    Index sums_stride) {
  if (request.inputs.size() + request.outputs.size() >= max_operands) return std::nullopt;
  Chain chain;
  chain.walk_ = walk;
  chain.first_operand_ = request.inputs.size();
  chain.program_.reserve(2 * request.steps.size() + 1);
  for (const Operand& input : request.inputs) chain.element_sizes_.push_back(size_of(input.dtype));
  for (const Operand& output : request.outputs) chain.element_sizes_.push_back(size_of(output.dtype));
  chain.inputs_ = request.inputs.size();
  if (!Compiler(request, chain).compile(first_step, sums_stride)) return std::nullopt;
  return chain;
}

void Chain::run(const KernelArgs& args, const Rectangle& area, void* sums) const {
  std::array<void*, max_operands> operands;
  operands[element_sizes_.size()] = sums;
  for (std::size_t i = first_operand_; i < element_sizes_.size(); ++i) {
    const Index offset = walk_.plane_offset(i, area.plane) + area.row * walk_.row_stride(i) +
                         area.column * walk_.column_stride(i);
    operands[i] = static_cast<std::byte*>(i < inputs_ ? args.inputs[i] : args.outputs[i - inputs_]) +
                  offset * element_sizes_[i];
  }
  interpreter_(program_, operands.data(), area.rows, area.columns);
}

std::optional<Kernel> prepare_chain(KernelRequest& request) {
  const Index count = request.outputs[0].count();

  // Several outputs are mostly variables, which are row-major.
  const auto is_row_major = [&](const Operand& input) {
    return input.sizes == request.outputs[0].sizes &&
           same_layout(input.sizes, input.strides, request.outputs[0].strides);
  };
  if (request.outputs.size() == 1 || std::ranges::none_of(request.inputs, is_row_major))
    follow_input_layout(request);
  for (Operand& output : std::span(request.outputs).subspan(1)) output.strides = request.outputs[0].strides;
  if (request.outputs[0].dtype != DType::boolean) allow_row_gaps(request.outputs[0]);
  // A large operand in another order is better transposed tile by tile than gathered across its rows.
  const Ints order = memory_order(request.outputs[0].strides);
  for (Operand& input : request.inputs) {
    const bool is_whole = input.sizes == request.outputs[0].sizes && is_dense(input.sizes, input.strides);
    if (is_whole && count > 4096) input.require_order(order);
  }
  const Walk walk = elementwise_walk(request);
  std::optional<Chain> chain = Chain::compile(request, 0, walk);
  if (!chain) return std::nullopt;

  constexpr Index task_floats = 8192;
  const Index rows = walk.rows();
  const Index columns = walk.columns();
  const std::optional<BoundedRows> bounded =
      request.has_bounded_sizes() ? BoundedRows::of_all(request) : BoundedRows();
  const Operand& output = request.outputs[0];
  if (!bounded || (*bounded && output.sizes[0] > 1 && output.strides[0] != std::ranges::max(output.strides)))
    return std::nullopt;
  if (!*bounded && count == rows * columns && count <= task_floats) {
    return Kernel{[chain = std::move(*chain), whole = Rectangle{0, 0, rows, 0, columns}](
                      const KernelArgs& args) { chain.run(args, whole); },
                  0, true};
  }
  const Index width = std::min(columns, task_floats);
  const Index height = std::min(rows, width == columns ? round_up(task_floats / width, 8) : 1);
  // The bounded axis is the slowest, and so is part of the walk's first.
  const auto slowest = walk.planes() > 1 ? &Tiling::planes : rows > 1 ? &Tiling::rows : &Tiling::columns;
  const auto run = [=, chain = std::move(*chain), whole = Tiling(walk, height, width),
                    work = count * std::ssize(request.steps),
                    threads = request.threads](const KernelArgs& args) {
    Tiling tiling = whole;
    tiling.*slowest = (*bounded)(args, whole.*slowest);
    if (tiling.*slowest == 0) return;
    parallel_ranges(threads_for((*bounded)(args, work), threads), tiling.count(),
                    [&](Index begin, Index end) {
                      tiling.for_each(begin, end, [&](const Tiling::Tile& tile) {
                        chain.run(args, {tile.plane, tile.row, tile.rows, tile.column, tile.columns});
                      });
                    });
  };
  return Kernel{run, 0, true};
}

std::optional<Kernel> prepare_elementwise(KernelRequest& request) {
  if (std::optional<Kernel> kernel = prepare_combined_levels(request)) return kernel;
  const auto has_loop = [](const Step& step) { return step.op->row_kernel != nullptr; };
  const bool have_loops = request.outputs.size() == 1 &&
                          request.inputs.size() + request.steps.size() <= max_row_values &&
                          std::ranges::all_of(request.steps, has_loop);
  if (request.steps.size() == 1 && request.op().id == op::cast) {
    const DType from = request.inputs[0].dtype;
    const DType to = request.outputs[0].dtype;
    if ((is_half(from) && size_of(to) == 8) || (is_half(to) && size_of(from) == 8))
      return prepare_in_float32(request, prepare_elementwise);
    if (from == DType::float32 && (to == DType::int32 || to == DType::uint8))
      return row_loops_kernel(request, wide_kernels().function_loop, microkernels().copy_tile);
  }
  // A chain would take a lone operator on integers or bools through floats and back.
  const auto is_float = [](const Operand& operand) { return is_floating(operand.dtype); };
  const bool has_floats = std::ranges::any_of(request.inputs, is_float) || is_float(request.outputs[0]);
  const bool only_selects = request.op().id == op::where && is_half(request.outputs[0].dtype);
  if ((has_floats && !only_selects) || request.steps.size() > 1 || !have_loops) {
    if (std::optional<Kernel> kernel = prepare_chain(request)) return kernel;
    request.outputs[0].require_contiguous();  // the loops leave no gaps
  }
  // The parts of a group with floats may yet be chains.
  const auto fits_chain = [](const Step& step) {
    return is_floating(step.dtype) && has_vector_form(step.dtype);
  };
  if (!have_loops || (request.steps.size() > 1 && std::ranges::any_of(request.steps, fits_chain)))
    return std::nullopt;
  return row_loops_kernel(request, wide_kernels().function_loop, microkernels().copy_tile);
}

}  // namespace engine::simd
