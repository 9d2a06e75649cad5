// A loop's gradient needs values from each step, and the number of steps is known only as it runs. They go on
// stacks: immutable linked lists, each named by a uint64 tensor, where 0 is a stack of endless zeros. So
// `push` and `pop` are pure and each is the other's gradient, which gives gradients of any order. A loop over
// the rows of a tensor, or one that collects rows, uses them too: that keeps its shapes fixed and its cost
// linear.
#pragma once

#include <memory>
#include <vector>

#include "engine/graph/op.hpp"

namespace engine::detail {

inline constexpr DType stack_dtype = DType::uint64;
inline Tensor empty_stack() { return Tensor::scalar(std::uint64_t{0}); }

std::vector<Op> stack_ops();

/// The memory of all the stacks of one run. It only grows, so a run with no more steps than an earlier one
/// allocates nothing.
class Stacks {
 public:
  using Stack = std::uint64_t;

  /// The one for this thread's eager calls, which lives as long as someone holds it.
  static std::shared_ptr<Stacks> eager();

  /// Ends all stacks, and keeps their memory.
  void clear();

  Stack push(Stack below, DType dtype, std::int64_t count, const void* elements);
  /// Returns the rest of the stack.
  Stack pop(Stack stack, DType dtype, std::int64_t count, void* elements) const;
  Stack merge(Stack a, Stack b);

 private:
  struct Cell {
    Stack below;
    DType dtype;
    std::int64_t count;
    std::size_t offset;  // in words
  };

  Cell cell(Stack stack) const;
  Stack add_cell(Stack below, DType dtype, std::int64_t count);
  void add_elements(const Cell& a, const Cell& b, const Cell& sum);

  Stack first_ = 0;  // tells these stacks from any others
  std::vector<Cell> cells_;
  std::vector<std::uint64_t> words_;
};

}  // namespace engine::detail
