#include "ir/stacks.hpp"

#include <atomic>
#include <cstring>

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "core/run_context.hpp"
#include "core/thread_context.hpp"
#include "ir/control_ops.hpp"

namespace engine::detail {
namespace {

using Stack = Stacks::Stack;

Stack unused_range() {
  static std::atomic<Stack> last{0};
  return ++last << 36 | 1;
}

template <class Use>
Kernel stacks_kernel(Use use) {
  return {[use](const KernelArgs& args) { use(*args.context->stacks, args); }};
}

struct Rows {
  explicit Rows(const Operand& x)
      : dtype(x.dtype), rows(x.count() == 0 ? 0 : x.sizes[0]), count(rows == 0 ? 0 : x.count() / rows) {}
  std::int64_t offset(std::int64_t row) const { return row * count * size_of(dtype); }

  DType dtype;
  std::int64_t rows;
  std::int64_t count;  // of one row
};

/// A graph file may name these operators.
void require_stacks(const OpCall& call, std::size_t count) {
  for (const TensorType& type : call.inputs.first(count)) {
    if (type != TensorType{stack_dtype, {}}) fail<TypeError>("a stack is a uint64 scalar, got {}", type);
  }
}

Attributes describing(const Tensor& value) {
  return {attr::dtype(value.dtype()), attr::shape(value.shape())};
}

Op push_op() {
  return {.name = "push",
          .inputs = 2,
          .is_pinned = true,
          .precision = Precision::unchanged,
          .dtypes =
              [](const OpCall& call) {
                require_stacks(call, 1);
                return DTypes{stack_dtype};
              },
          .shapes = [](const OpCall&) { return Shapes{Shape()}; },
          .reference =
              [](KernelRequest& request) {
                return stacks_kernel([dtype = request.inputs[1].dtype, count = request.inputs[1].count()](
                                         Stacks& stacks, const KernelArgs& args) {
                  *args.output<Stack>() = stacks.push(*args.input<Stack>(0), dtype, count, args.inputs[1]);
                });
              },
          .gradient =
              [](const GradientCall& call) {
                return engine::apply(builtin(op::pop), call.output_gradients, describing(call.x(1)));
              }};
}

Op pop_op() {
  return {
      .name = "pop",
      .attributes = {required(attr::dtype), required(attr::shape)},
      .is_pinned = true,
      .precision = Precision::unchanged,
      .dtypes =
          [](const OpCall& call) {
            require_stacks(call, 1);
            return DTypes{stack_dtype, call.attribute(attr::dtype)};
          },
      .shapes =
          [](const OpCall& call) {
            return Shapes{Shape(), call.attribute(attr::shape)};
          },
      .reference =
          [](KernelRequest& request) {
            return stacks_kernel([dtype = request.outputs[1].dtype, count = request.outputs[1].count()](
                                     Stacks& stacks, const KernelArgs& args) {
              *args.output<Stack>() = stacks.pop(*args.input<Stack>(0), dtype, count, args.outputs[1]);
            });
          },
      .gradient =
          [](const GradientCall& call) { return engine::apply(builtin(op::push), call.output_gradients); }};
}

Op merge_op() {
  return {.name = "merge",
          .inputs = 2,
          .is_pinned = true,
          .precision = Precision::unchanged,
          .dtypes = [](const OpCall&) { return DTypes{stack_dtype}; },
          .shapes = [](const OpCall& call) { return Shapes{call.shape()}; },
          .reference =
              [](KernelRequest& request) {
                return stacks_kernel([count = request.outputs[0].count()](Stacks& stacks,
                                                                          const KernelArgs& args) {
                  for (std::int64_t i = 0; i < count; ++i)
                    args.output<Stack>()[i] = stacks.merge(args.input<Stack>(0)[i], args.input<Stack>(1)[i]);
                });
              },
          .gradient =
              [](const GradientCall& call) {
                return Tensors{call.dy(), call.dy()};
              }};
}

Op push_rows_op() {
  return {.name = "push_rows",
          .is_pinned = true,
          .precision = Precision::unchanged,
          .dtypes = [](const OpCall&) { return DTypes{stack_dtype}; },
          .shapes =
              [](const OpCall& call) {
                call.shape().axis(0);
                return Shapes{Shape()};
              },
          .reference =
              [](KernelRequest& request) {
                return stacks_kernel([x = Rows(request.inputs[0])](Stacks& stacks, const KernelArgs& args) {
                  Stack stack = 0;
                  for (std::int64_t row = x.rows; row-- > 0;)
                    stack = stacks.push(stack, x.dtype, x.count, args.input<std::byte>(0) + x.offset(row));
                  *args.output<Stack>() = stack;
                });
              },
          .gradient =
              [](const GradientCall& call) {
                return engine::apply(builtin(op::pop_rows), call.output_gradients, describing(call.x()));
              }};
}

Op pop_rows_op() {
  return {.name = "pop_rows",
          .attributes = {required(attr::dtype), required(attr::shape)},
          .is_pinned = true,
          .precision = Precision::unchanged,
          .dtypes =
              [](const OpCall& call) {
                require_stacks(call, 1);
                return DTypes{call.attribute(attr::dtype)};
              },
          .shapes =
              [](const OpCall& call) {
                call.attribute(attr::shape).axis(0);
                return Shapes{call.attribute(attr::shape)};
              },
          .reference =
              [](KernelRequest& request) {
                return stacks_kernel([x = Rows(request.outputs[0])](Stacks& stacks, const KernelArgs& args) {
                  Stack stack = *args.input<Stack>(0);
                  for (std::int64_t row = 0; row < x.rows; ++row)
                    stack = stacks.pop(stack, x.dtype, x.count, args.output<std::byte>() + x.offset(row));
                });
              },
          .gradient =
              [](const GradientCall& call) {
                return engine::apply(builtin(op::push_rows), call.output_gradients);
              }};
}

}  // namespace

std::vector<Op> stack_ops() { return {push_op(), pop_op(), merge_op(), push_rows_op(), pop_rows_op()}; }

std::shared_ptr<Stacks> Stacks::eager() {
  std::weak_ptr<Stacks>& shared = thread_context().eager_stacks;
  std::shared_ptr<Stacks> stacks = shared.lock();
  if (!stacks) {
    shared = stacks = std::make_shared<Stacks>();
    stacks->clear();
  }
  return stacks;
}

void Stacks::clear() {
  if (first_ == 0 || !cells_.empty()) first_ = unused_range();
  cells_.clear();
}

Stacks::Cell Stacks::cell(Stack stack) const {
  if (stack - first_ >= cells_.size())
    fail<RuntimeError>("the values that a loop saved for its gradient belong to another run");
  return cells_[stack - first_];
}

Stack Stacks::add_cell(Stack below, DType dtype, std::int64_t count) {
  const auto end_of = [](const Cell& of) {
    return of.offset +
           static_cast<std::size_t>(ceil_div(of.count * size_of(of.dtype), sizeof(std::uint64_t)));
  };
  const Cell added{below, dtype, count, cells_.empty() ? 0 : end_of(cells_.back())};
  try {
    if (end_of(added) >= words_.size()) words_.resize(end_of(added) + 1);
    cells_.push_back(added);
  } catch (const std::bad_alloc&) {
    fail<MemoryError>("out of memory for the values that a loop saves for its gradient");
  }
  return first_ + cells_.size() - 1;
}

Stack Stacks::push(Stack below, DType dtype, std::int64_t count, const void* elements) {
  const Stack stack = add_cell(below, dtype, count);
  if (count > 0) std::memcpy(&words_[cells_.back().offset], elements, count * size_of(dtype));
  return stack;
}

Stack Stacks::pop(Stack stack, DType dtype, std::int64_t count, void* elements) const {
  auto* bytes = static_cast<std::byte*>(elements);
  if (stack == 0) {
    std::fill_n(bytes, count * size_of(dtype), std::byte{0});
    return 0;
  }
  const Cell top = cell(stack);
  if (top.dtype != dtype || top.count != count)
    fail<RuntimeError>("a loop saved a value of another type for its gradient");
  std::copy_n(reinterpret_cast<const std::byte*>(&words_[top.offset]), count * size_of(dtype), bytes);
  return top.below;
}

Stack Stacks::merge(Stack a, Stack b) {
  Stack merged = 0;
  Stack last = 0;
  const auto link = [&](Stack next) { (last == 0 ? merged : cells_[last - first_].below) = next; };
  for (; a != 0 && b != 0; a = cell(a).below, b = cell(b).below) {
    const Stack sum = add_cell(0, cell(a).dtype, cell(a).count);
    add_elements(cell(a), cell(b), cell(sum));
    link(sum);
    last = sum;
  }
  link(a | b);
  return merged;
}

void Stacks::add_elements(const Cell& a, const Cell& b, const Cell& sum) {
  if (sum.dtype == stack_dtype) {  // the stacks of an inner loop
    for (std::int64_t i = 0; i < sum.count; ++i) {
      const Stack inner = merge(words_[a.offset + i], words_[b.offset + i]);
      words_[sum.offset + i] = inner;
    }
    return;
  }
  dispatch(sum.dtype, [&]<class T>() {
    const auto at = [&](const Cell& of, std::int64_t i) {
      return reinterpret_cast<std::byte*>(&words_[of.offset]) + i * sizeof(T);
    };
    for (std::int64_t i = 0; i < sum.count; ++i) {
      std::array<T, 2> terms;
      std::memcpy(&terms[0], at(a, i), sizeof(T));
      std::memcpy(&terms[1], at(b, i), sizeof(T));
      const T total = convert<T>(convert<double>(terms[0]) + convert<double>(terms[1]));
      std::memcpy(at(sum, i), &total, sizeof(T));
    }
  });
}

}  // namespace engine::detail
