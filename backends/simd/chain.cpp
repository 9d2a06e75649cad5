#include "simd/chain.hpp"

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

class Chain::Compiler {
 public:
  Compiler(const KernelRequest& request, Chain& chain)
      : request_(request),
        chain_(chain),
        output_{Place::Kind::operand, request.inputs.size()},
        results_(request.steps.size(), output_) {}

  bool compile(std::size_t first_step) {
    for (std::size_t step = first_step; step < request_.steps.size(); ++step) {
      if (!compile_step(step)) return false;
    }
    chain_.used_operands_.push_back(output_.index);
    return temporaries_ <= max_registers;
  }

 private:
  bool compile_step(std::size_t index) {
    const Step& step = request_.steps[index];
    const std::size_t input_count = request_.inputs.size();
    Instruction instruction;
    bool all_float = step.dtype == DType::float32;
    for (const std::size_t input : step.inputs) {
      const bool is_step = input >= input_count;
      instruction.inputs.push_back(is_step ? results_[input - input_count] : load(input));
      all_float = all_float && (is_step ? request_.steps[input - input_count].dtype
                                        : request_.inputs[input].dtype) == DType::float32;
    }
    instruction.vector = microkernels().elementwise(
        step.op->name == "cast" ? "cast to " + std::string(to_string(step.dtype)) : step.op->name);
    if (instruction.vector == nullptr) {
      if (!all_float || step.inputs.size() > 3 || step.op->row_kernel == nullptr) return false;
      instruction.kind = Instruction::Kind::scalar;
      instruction.scalar = step.op->row_kernel(DType::float32, DType::float32);
    }

    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (is_last_use(step.inputs[i], index)) release(instruction.inputs[i]);
    }
    const bool is_last = index + 1 == request_.steps.size();
    results_[index] = instruction.output = is_last && step.dtype == DType::float32 ? output_ : temporary();
    chain_.instructions_.push_back(instruction);
    if (is_last && step.dtype == DType::boolean)
      chain_.instructions_.push_back({Instruction::Kind::scatter_bools, {results_[index]}, output_});
    return true;
  }

  /// Where an input's values can be read as consecutive floats.
  Place load(std::size_t input) {
    const Operand& operand = request_.inputs[input];
    if (operand.constant.defined() && operand.count() == 1) {
      chain_.numbers_.insert(chain_.numbers_.end(), chain_.number_stride_, operand.constant.item<float>());
      return {Place::Kind::number, chain_.numbers_.size() / chain_.number_stride_ - 1};
    }
    chain_.used_operands_.push_back(input);
    const Place place{Place::Kind::operand, input};
    const bool is_float = operand.dtype == DType::float32;
    if (is_float && (chain_.walk_.column_stride(input) == 1 || chain_.walk_.columns() == 1)) return place;
    chain_.instructions_.push_back(
        {is_float ? Instruction::Kind::gather_floats : Instruction::Kind::gather_bools,
         {place},
         temporary()});
    return chain_.instructions_.back().output;
  }

  bool is_last_use(std::size_t input, std::size_t step) const {
    return std::none_of(request_.steps.begin() + static_cast<std::ptrdiff_t>(step) + 1, request_.steps.end(),
                        [&](const Step& later) { return std::ranges::count(later.inputs, input) > 0; });
  }

  Place temporary() {
    if (free_.empty()) return {Place::Kind::temporary, temporaries_++};
    const Place place{Place::Kind::temporary, free_.back()};
    free_.pop_back();
    return place;
  }

  void release(const Place& place) {
    if (place.kind == Place::Kind::temporary && std::ranges::count(free_, place.index) == 0)
      free_.push_back(place.index);
  }

  const KernelRequest& request_;
  Chain& chain_;
  Place output_;
  SmallVector<Place> results_;  // by step
  SmallVector<std::size_t> free_;
  std::size_t temporaries_ = 0;
};

std::optional<Chain> Chain::compile(const KernelRequest& request, std::size_t first_step, const Walk& walk) {
  if (request.inputs.size() >= max_operands) return std::nullopt;
  Chain chain;
  chain.walk_ = walk;
  chain.number_stride_ = std::min(walk.columns(), max_columns);
  for (const Operand& input : request.inputs) chain.element_sizes_.push_back(size_of(input.dtype));
  chain.element_sizes_.push_back(size_of(request.outputs[0].dtype));
  if (!Compiler(request, chain).compile(first_step)) return std::nullopt;
  return chain;
}

void Chain::run(const KernelArgs& args, const Region& region) const {
  struct Cursor {
    std::byte* plane;
    Index row_stride;
    Index column_stride;
  };
  std::array<Cursor, max_operands> cursors;
  for (const std::size_t i : used_operands_) {
    auto* base = static_cast<std::byte*>(i + 1 < element_sizes_.size() ? args.inputs[i] : args.outputs[0]);
    cursors[i] = {base + walk_.plane_offset(i, region.plane) * element_sizes_[i], walk_.row_stride(i),
                  walk_.column_stride(i)};
  }

  alignas(64) std::array<float, max_registers * block_floats> temporaries;
  const Index width = std::min(region.columns, max_columns);
  const Index height = region.rows == 1 ? 1 : block_floats / width;
  const Index end_row = region.row + region.rows;
  const Index end_column = region.column + region.columns;
  for (Index row = region.row; row < end_row; row += height) {
    for (Index column = region.column; column < end_column; column += width) {
      const auto locate = [&](const Place& place) -> std::pair<void*, Index> {
        if (place.kind == Place::Kind::temporary) return {&temporaries[place.index * block_floats], width};
        if (place.kind == Place::Kind::number)
          return {const_cast<float*>(&numbers_[place.index * number_stride_]), 0};
        const Cursor& at = cursors[place.index];
        return {at.plane + (row * at.row_stride + column * at.column_stride) * element_sizes_[place.index],
                at.row_stride};
      };
      Block block;
      block.rows = std::min(height, end_row - row);
      block.columns = std::min(width, end_column - column);
      for (const Instruction& instruction : instructions_) {
        for (std::size_t i = 0; i < instruction.inputs.size(); ++i)
          std::tie(block.inputs[i], block.input_strides[i]) = locate(instruction.inputs[i]);
        std::tie(block.output, block.output_stride) = locate(instruction.output);
        if (instruction.kind == Instruction::Kind::vector) {
          instruction.vector(block);
        } else {
          execute(instruction, block);
        }
      }
    }
  }
}

namespace {

template <class From, class To>
void convert_block(const Block& block, Index column_stride) {
  for (Index row = 0; row < block.rows; ++row) {
    const From* in = static_cast<const From*>(block.inputs[0]) + row * block.input_strides[0];
    To* out = static_cast<To*>(block.output) + row * block.output_stride;
    if (column_stride == 0) {
      std::fill_n(out, block.columns, static_cast<To>(*in));
    } else if (column_stride == 1) {
      std::copy_n(in, block.columns, out);
    } else {
      for (Index i = 0; i < block.columns; ++i) out[i] = static_cast<To>(in[i * column_stride]);
    }
  }
}

void apply_row_kernel(RowKernel kernel, std::size_t inputs, const Block& block) {
  constexpr std::array<Index, 4> strides{1, 1, 1, 1};
  std::array<void*, 4> operands{};
  for (Index row = 0; row < block.rows; ++row) {
    for (std::size_t i = 0; i < inputs; ++i) {
      operands[i] =
          const_cast<float*>(static_cast<const float*>(block.inputs[i])) + row * block.input_strides[i];
    }
    operands[inputs] = static_cast<float*>(block.output) + row * block.output_stride;
    kernel(operands.data(), strides.data(), block.columns);
  }
}

}  // namespace

void Chain::execute(const Instruction& instruction, const Block& block) const {
  switch (instruction.kind) {
    case Instruction::Kind::scalar:
      return apply_row_kernel(instruction.scalar, instruction.inputs.size(), block);
    case Instruction::Kind::scatter_bools: return convert_block<float, bool>(block, 1);
    case Instruction::Kind::gather_floats:
      return convert_block<float, float>(block, walk_.column_stride(instruction.inputs[0].index));
    default:
      return convert_block<std::uint8_t, float>(block, walk_.column_stride(instruction.inputs[0].index));
  }
}

std::optional<Kernel> prepare_chain(KernelRequest& request) {
  // For one operator on a handful of elements, the plain loop is done before a chain has set itself up.
  const Index count = request.outputs[0].count();
  if (request.steps.size() == 1 && count < 4) return std::nullopt;

  follow_input_layout(request);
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
  if (count == rows * columns && count <= task_floats) {
    return Kernel{[chain = std::move(*chain), whole = Region{0, 0, rows, 0, columns}](
                      const KernelArgs& args) { chain.run(args, whole); },
                  0, true};
  }
  const Index width = std::min(columns, task_floats);
  const Index height = std::min(rows, task_floats / width);
  const Index across = ceil_div(columns, width);
  const Index down = ceil_div(rows, height);
  const Index tasks = walk.planes() * down * across;
  const int threads = threads_for(count * std::ssize(request.steps), request.threads);
  return Kernel{[=, chain = std::move(*chain)](const KernelArgs& args) {
                  parallel_ranges(threads, tasks, [&](Index begin, Index end) {
                    for (Index task = begin; task < end; ++task) {
                      const Index row = task / across % down * height;
                      const Index column = task % across * width;
                      chain.run(args, {task / (across * down), row, std::min(height, rows - row), column,
                                       std::min(width, columns - column)});
                    }
                  });
                },
                0, true};
}

}  // namespace engine::simd
