#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "engine/dist/parallel.hpp"
#include "engine/graph/attributes.hpp"
#include "engine/nn/arguments.hpp"
#include "engine/nn/held.hpp"
#include "engine/ops/parameter.hpp"
#include "engine/runtime/compiled_graph.hpp"

namespace engine::detail {
struct CellState;
struct CellAccess;
}  // namespace engine::detail

namespace engine::nn {

/// Named values that a cell carries, and that its `construct` can read from `Cell::flags`.
using Flags = std::map<std::string, Attribute, std::less<>>;

/// What a cell class can pass to the constructor of CellOf.
struct CellOptions {
  /// Whether `child` renames the child's parameters to `<child>.<path>`. Wrappers turn it off.
  bool auto_prefix = true;
  Flags flags{};  ///< The flags that the cell starts with.
};

/// How much a cell's graphs are optimised.
enum class JitLevel : std::uint8_t {
  O0,  ///< No optimisation.
  O1,  ///< Simplification.
  O2,  ///< Simplification and fusion.
  O3,  ///< A synonym of O2.
};

/// How a cell is compiled and run; see `Cell::set_jit_config`.
struct JitConfig {
  JitLevel level = JitLevel::O3;
  ENGINE_RESOURCE_OPTIONS
  ENGINE_NUMERIC_OPTIONS
};

/// The options of `Cell::set_param_ps`.
struct ServerOptions {
  int server = 0;       ///< The rank that keeps the parameters.
  bool recurse = true;  ///< Whether the descendants' parameters are included.
};

/// Refers to a hook that was registered on a cell. The hook stays when the handle ends.
class HookHandle {
 public:
  /// Removes the hook. Does nothing if the hook, or its cell, is gone.
  void remove() const;

 private:
  friend class Cell;
  HookHandle(std::weak_ptr<detail::CellState> cell, std::uint64_t hook)
      : cell_(std::move(cell)), hook_(hook) {}

  std::weak_ptr<detail::CellState> cell_;
  std::uint64_t hook_;
};

/// A function with parameters and child cells. Define one by deriving from `CellOf`. Threads may call a cell
/// at once if it assigns to no parameter, but nothing may change it meanwhile.
class Cell : public Holdable {
 public:
  Cell(Cell&&) noexcept = default;
  Cell& operator=(Cell&&) = delete;
  virtual ~Cell();

  /// Calls the cell with a list of inputs, which works when its class is not known.
  Value invoke(const Values& inputs);
  /// Calls a cell whose class is not known, as in `list[0](x)`.
  template <class... Inputs>
  Value operator()(const Inputs&... inputs) {
    return invoke(Value::list(inputs...));
  }
  /// The cell as a function, for `grad` or `switch_layer`. It refers to the cell, and does not keep it alive.
  operator Function() &;

  /// The cell's class and a number of its own, such as `Dense(3)`. Hooks are given this.
  std::string id() const;

  // ---- The tree

  /// The cell's parameters and, with `recurse`, its descendants', depth first. A shared one is listed once.
  Parameters get_parameters(bool recurse = true) const;
  /// The parameters that have `requires_grad`, which is the list to give an optimizer.
  Parameters trainable_params(bool recurse = true) const;
  /// The parameters without `requires_grad`, such as frozen weights and moving statistics.
  Parameters untrainable_params(bool recurse = true) const;

  /// The same parameters by name. Throws ValueError if two have one name.
  std::map<std::string, Parameter> parameters_dict(bool recurse = true) const;
  /// Stops training the parameters, and the moving statistics, at or below a path such as "layer1.0"; by
  /// default all. A frozen BatchNorm uses its moving statistics in training mode too. Throws KeyError if the
  /// path has no parameter.
  Cell& freeze(const std::string& path = {});
  /// Undoes `freeze` at or below the path.
  Cell& unfreeze(const std::string& path = {});

  /// The direct children with their names, in the order in which they were added.
  std::vector<std::pair<std::string, Cell*>> children() const;
  /// Adds a child or replaces the one of this name, and names its parameters by their path. If the old one is
  /// a member made by `child`, calls of that member go to the new one, which may itself wrap the old.
  void insert_child_to_cell(const std::string& name, const Held<Cell>& cell);
  /// Replaces the descendant at a path such as "fc" or "classifier.1", as `insert_child_to_cell` does. The
  /// new cell takes over the old one's phase and device. Throws KeyError if there is no such descendant.
  void replace_child(const std::string& path, const Held<Cell>& cell);
  /// Calls `visit` on each cell once: the children first, then this one.
  Cell& apply(const std::function<void(Cell&)>& visit);

  /// Moves all parameters to a device, so that the cell runs there. An optimizer's state follows its weights.
  Cell& to(Device device);
  /// Fills the parameters that were made under NoInitParameters.
  void init_parameters_data() const;
  /// Moves the trainable parameters into blocks of one dtype and at most `fusion_size` bytes, 0 for any size,
  /// and returns the blocks. A larger parameter gets a block of its own.
  Tensors flatten_weights(std::int64_t fusion_size = 0) const;

  // ---- Modes. Compiled graphs follow each change.

  /// The flags of this cell, from CellOptions and `add_flags`.
  const Flags& flags() const;
  /// Sets these flags on this cell alone, and keeps its others. Compiled graphs follow the change.
  Cell& add_flags(const Flags& flags);
  /// Sets these flags on this cell and all its descendants.
  Cell& add_flags_recursive(const Flags& flags);

  /// Whether the cell is in training mode; see `set_train`.
  bool training() const;
  /// "train" in training mode, otherwise "predict".
  std::string_view phase() const { return training() ? "train" : "predict"; }
  /// Puts the cell and its descendants in training mode or, with false, in the prediction mode that they
  /// start in. Layers such as Dropout and BatchNorm follow it, also when compiled.
  Cell& set_train(bool mode = true);

  /// Computes in float16, bfloat16 or float32, as do all descendants. Parameters keep their dtype.
  Cell& to_float(DType dtype);
  /// Keeps only the cell's inputs and outputs for the backward pass, which computes the rest again. Random
  /// numbers and other effects happen once.
  Cell& recompute();
  /// The only type, "less_bn", saves time: it skips each BatchNorm of a residual branch but the last.
  Cell& set_boost(const std::string& type);

  // ---- Hooks

  /// Calls `hook(id, const Values& inputs)` before each call of the cell. It may return nothing, new inputs,
  /// or an optional with them. Each hook sees what earlier ones left.
  template <class Hook>
  HookHandle register_forward_pre_hook(Hook hook) {
    return add_hook(HookKind::before,
                    [hook](const std::string& cell, const Value& inputs, const Value&) mutable {
                      return detail::replacement_from(hook, cell, inputs.items());
                    });
  }
  /// Calls `hook(id, const Values& inputs, const Value& output)` after each call of the cell. It may return
  /// nothing, a new output, or an optional with one. Each hook sees what earlier ones left.
  template <class Hook>
  HookHandle register_forward_hook(Hook hook) {
    return add_hook(HookKind::after,
                    [hook](const std::string& cell, const Value& inputs, const Value& output) mutable {
                      return detail::replacement_from(hook, cell, inputs.items(), output);
                    });
  }
  /// Calls `hook(id, const Value& output_gradient, const Values& input_gradients)` in the cell's backward
  /// pass. It may return nothing, new input gradients, or an optional with them.
  template <class Hook>
  HookHandle register_backward_hook(Hook hook) {
    return add_hook(HookKind::backward,
                    [hook](const std::string& cell, const Value& incoming, const Value& outgoing) mutable {
                      return detail::replacement_from(hook, cell, incoming, outgoing.items());
                    });
  }

  // ---- Across the ranks of a job. Every rank must make the same calls.

  /// Sets how the ranks of a job divide this cell's work; every rank must make the same call. The mode also
  /// holds for the cells that are compiled around this one, such as a training step.
  Cell& set_parallel(const dist::ParallelOptions& options);
  /// Shards the cell by a strategy for its inputs, unless that is empty, and by the slices of parameters by
  /// name. The rest follows from these; without a mode, as in auto_parallel with full_batch. Returns the
  /// names that match no parameter.
  std::vector<std::string> shard(const dist::Strategy& in_strategy,
                                 const std::map<std::string, Ints>& parameter_plan = {});
  /// In auto_parallel, this cell's operators split the batch unless they have a strategy.
  Cell& set_data_parallel();
  /// Makes one rank compute the cell, and keep its parameters and optimizer state. All ranks must call it.
  Cell& place(int rank);
  /// In data_parallel, only the server keeps and updates the trainable parameters, and their optimizer state.
  /// Each run fetches them.
  Cell& set_param_ps(const ServerOptions& options = {});
  /// In data_parallel, the gradients of parameters with one number are summed together, and with 0 one by
  /// one. Without a number, about 4 MB go together.
  Cell& set_comm_fusion(std::int64_t fusion, bool recurse = true);
  /// By name, how the ranks hold the parameters that are sharded, placed or on a server. A strategy's
  /// parameters have a layout from the first compiled call on.
  std::map<std::string, dist::ParameterLayout> parameter_layout_dict() const;

  // ---- Compiling

  /// Declares the cell's arguments, whose sizes may be left open. Each call is checked against them, and one
  /// graph serves all that pass.
  void set_inputs(std::vector<InputSpec> inputs);
  /// What `set_inputs` declared, or an empty list.
  const std::vector<InputSpec>& get_inputs() const;

  /// Sets how the cell is compiled. Returns false, and changes nothing, if it has a configuration already.
  bool set_jit_config(const JitConfig& config);
  /// Makes a plain call mean `compile_and_run`.
  Cell& set_compiled(bool compiled = true);
  /// How often the cell has been traced to be compiled.
  std::size_t compilations() const;

 protected:
  /// A cell without children or parameters. Derive from CellOf, which calls this.
  explicit Cell(const CellOptions& options = {});

  /// Adds a child, and returns it to initialise a reference member. Throws KeyError if the name is taken.
  template <std::derived_from<Cell> T>
  T& child(const std::string& name, T cell) {
    auto owned = std::make_shared<T>(std::move(cell));
    attach(name, owned, true);
    return *owned;
  }
  /// Adds a child of class T made from these arguments, as in `child<nn::Dense>("fc", 784, 10)`.
  template <std::derived_from<Cell> T, class... Arguments>
  T& child(const std::string& name, Arguments&&... arguments) {
    return child(name, T(std::forward<Arguments>(arguments)...));
  }
  /// Adds a child of class T made from one argument and options in braces, whose type is `T::Options`.
  template <std::derived_from<Cell> T, class A, class Options = typename T::Options>
  T& child(const std::string& name, A&& a, Options&& options) {
    return child(name, T(std::forward<A>(a), std::forward<Options>(options)));
  }
  /// Adds a child made from two arguments and options: `child<nn::Dense>("fc", 8, 2, {.has_bias = false})`.
  template <std::derived_from<Cell> T, class A, class B, class Options = typename T::Options>
  T& child(const std::string& name, A&& a, B&& b, Options&& options) {
    return child(name, T(std::forward<A>(a), std::forward<B>(b), std::forward<Options>(options)));
  }
  /// Adds a child made from three arguments and options: `child<nn::Conv2d>("c", 3, 8, 3, {.stride = {2}})`.
  template <std::derived_from<Cell> T, class A, class B, class C, class Options = typename T::Options>
  T& child(const std::string& name, A&& a, B&& b, C&& c, Options&& options) {
    return child(
        name, T(std::forward<A>(a), std::forward<B>(b), std::forward<C>(c), std::forward<Options>(options)));
  }
  /// Adds a child that others may hold too.
  template <class T>
  T& child(const std::string& name, const Held<T>& cell) {
    attach(name, cell, false);
    return *cell;
  }

  /// Adds a parameter, which gets this name if it has none, and returns it to initialise a member.
  Parameter parameter(const std::string& name, Parameter value);
  /// Adds a parameter that starts as a copy of `value`, and returns it to initialise a member.
  Parameter parameter(const std::string& name, const Tensor& value, bool requires_grad = true);
  /// Adds a trainable parameter that `initializer` fills, and returns it to initialise a member.
  Parameter parameter(const std::string& name, const Initializer& initializer, const Shape& shape,
                      DType dtype = DType::float32);

 private:
  friend struct detail::CellAccess;
  friend struct detail::CellState;
  template <class Derived>
  friend class CellOf;

  enum class HookKind : std::uint8_t { before, after, backward };
  using AnyHook = std::function<std::optional<Value>(const std::string&, const Value&, const Value&)>;

  virtual Value construct_from(const Values& inputs) = 0;
  virtual std::optional<Function> custom_gradient() = 0;
  virtual bool takes_one_input() const = 0;

  Value run_call(const detail::Invocation& invocation, bool compiled);
  Value run_own_call(const detail::Invocation& invocation, bool compiled);
  CompiledGraph compiled_graph(const detail::Invocation& invocation);
  void attach(const std::string& name, const Held<Cell>& cell, bool is_member);
  HookHandle add_hook(HookKind kind, AnyHook hook);

  std::shared_ptr<detail::CellState> state_;
};

/// The tree of cells as text: a line for each, with the shapes of its own parameters and the number of all
/// below it. The last line has the totals.
std::string to_string(const Cell& cell);
/// Writes `to_string(cell)`.
std::ostream& operator<<(std::ostream& stream, const Cell& cell);

/// The base of a cell class `Derived`, whose public `construct` is its forward pass. It may also have a
/// `bprop(inputs..., output, d_output)` that gives its inputs' gradients.
///
/// `construct` takes and returns tensors, or tuples and vectors of them; or it takes `const Values&` for any
/// number. It may also take numbers, enums and strings, which are part of what a graph is compiled for.
template <class Derived>
class CellOf : public Cell {
 public:
  CellOf() = default;
  /// For a cell with flags, or a wrapper that keeps its children's parameter names: `{.auto_prefix = false}`.
  explicit CellOf(const CellOptions& options) : Cell(options) {}

  /// Calls `construct` with the cell's hooks and modes. It runs eagerly unless `set_compiled` was called.
  template <class... Arguments>
    requires(!detail::starts_with_tensor<Arguments...>)
  auto operator()(const Arguments&... arguments) {
    return dispatch_call(false, arguments...);
  }
  /// Calls `construct` with the cell's hooks and modes, and notes the caller's line for error messages.
  template <class... Arguments>
  auto operator()(const Located<Tensor>& first, const Arguments&... rest) {
    return dispatch_call(false, static_cast<const Tensor&>(first), rest...);
  }

  /// Runs the cell's graph for these types and the current phase, which is compiled on first use and kept.
  template <class... Arguments>
  auto compile_and_run(const Arguments&... arguments) {
    return dispatch_call(true, arguments...);
  }

  /// The graph that `compile_and_run` would run for these arguments. A Session runs it without allocating.
  template <class... Arguments>
  CompiledGraph compile(const Arguments&... arguments) {
    if constexpr (detail::check_call<Derived, Arguments...>())
      return compiled_graph(detail::invocation(self(), arguments...));
  }

 private:
  Derived& self() { return static_cast<Derived&>(*this); }

  template <class... Arguments>
  auto dispatch_call(bool compiled, const Arguments&... arguments) {
    if constexpr (detail::check_call<Derived, Arguments...>()) {
      using Result = std::conditional_t<requires { Derived::is_called_for_a_tensor; }, Tensor,
                                        decltype(detail::construct(self(), arguments...))>;
      return run_call(detail::invocation(self(), arguments...), compiled).template as<Result>();
    } else {
      return Value();
    }
  }

  Value construct_from(const Values& inputs) final {
    static_assert(!detail::has_forward_for_construct<Derived>(),
                  "a cell's forward pass is named `construct`: rename `forward`");
    return detail::construct_from(self(), inputs);
  }

  bool takes_one_input() const final { return detail::Takes<Derived, detail::AnyArgument>; }

  std::optional<Function> custom_gradient() final {
    if constexpr (requires { &Derived::bprop; }) {
      return detail::bound_member(self(), &Derived::bprop);
    } else {
      return std::nullopt;
    }
  }
};

/// A function object that calls the cell's `compile_and_run`.
template <class Derived>
auto compile(CellOf<Derived>& cell) {
  return [held = Held<CellOf<Derived>>(cell)](const auto&... arguments) {
    return held->compile_and_run(arguments...);
  };
}

}  // namespace engine::nn
