// State that a session keeps, such as a KV cache. Each tensor of it is a further input of the graph, which is
// read and assigned as a variable is, and so is updated in place. One that grows is a prefix of a buffer of
// its full length.
#pragma once

#include "engine/runtime/compiled_graph.hpp"
#include "runtime/bounded_sizes.hpp"

namespace engine::detail {

struct StateSlot {
  Port buffer;
  std::optional<std::size_t> axis{};  // along which it grows
  std::size_t symbol = 0;             // of its length, in `StateLayout::symbols`
  Dim next_length{};

  std::int64_t capacity() const { return buffer.type.shape[*axis].value(); }
};

struct StateLayout {
  std::vector<StateSlot> slots;
  Strings symbols;
};

/// Replaces these inputs and outputs of a lowered graph by buffers, which become its last inputs.
StateLayout move_into_state(Ir& ir, const std::vector<State>& states);

/// One session's tensors for a layout.
class SessionState {
 public:
  explicit SessionState(const StateLayout& layout);

  Tensor get(std::string_view name) const;
  void set(std::string_view name, const Tensor& value);
  void reset();

  /// The present value of each symbol in the state's shapes.
  Bindings lengths() const;
  std::span<const std::int64_t> values() const { return values_; }
  /// The largest ones with which a run on the present inputs still fits.
  Bindings bounds() const;

  /// Whether `bind` has seen inputs of these types.
  bool is_bound_to(std::span<const Tensor> inputs) const;
  /// Makes the buffers that are missing. `sizes` are those of the inputs.
  void bind(std::span<const Tensor> inputs, Bindings sizes, Device device);
  /// The inputs and then the buffers. Throws if the run would outgrow one.
  std::span<const Tensor> begin_run(std::span<const Tensor> inputs);
  /// Lets go of the inputs and, if the run succeeded, takes on its lengths.
  void end_run(bool succeeded);

 private:
  struct Held {
    Tensor buffer{};
    std::int64_t length = 0;
    SizeFormula next_length{};
  };

  std::size_t find(std::string_view name) const;

  const StateLayout& layout_;
  std::vector<Held> held_;
  std::vector<std::int64_t> values_;  // by symbol
  std::optional<TensorTypes> bound_types_;
  Tensors arguments_;
};

}  // namespace engine::detail
