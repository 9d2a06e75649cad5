#pragma once

#include <mutex>

#include "core/lru_cache.hpp"
#include "engine/nn/cell.hpp"
#include "ir/inference.hpp"
#include "trace/dependencies.hpp"

namespace engine::detail {

/// The graphs that a cell was compiled to.
struct CellGraphs {
  struct Key {
    std::vector<std::pair<std::size_t, std::string>> settings;
    std::string structure;
    TensorTypes types;

    friend bool operator==(const Key&, const Key&) = default;
  };
  struct Entry {
    Key key;
    std::string result_structure;
    CompiledGraph graph;
    Dependencies dependencies;  // also of cells outside the tree, such as a teacher
  };

  std::recursive_mutex mutex;
  LruCache<std::shared_ptr<const Entry>> entries{32};
  std::size_t compilations = 0;
};

struct CellState {
  struct Child {
    std::string name;
    Held<nn::Cell> cell;
    /// The cell to which the parent's class has a reference, which may since have been replaced.
    std::shared_ptr<nn::Cell> member{};
  };
  struct Hook {
    std::uint64_t number;
    nn::Cell::HookKind kind;
    nn::Cell::AnyHook function;
  };

  /// Records a change that a traced graph would show.
  void edit() const { revision->edit(); }
  bool training() const { return revision->state().setting != 0; }
  /// The graphs of both phases stay valid.
  void set_training(bool mode) const { revision->set(mode ? 1 : 0); }
  bool has_parameter(const std::string& name) const {
    return std::ranges::count(parameters, name, &std::pair<std::string, Parameter>::first) > 0;
  }

  std::uint64_t number = 0;
  std::shared_ptr<Revision> revision = std::make_shared<Revision>();
  bool auto_prefix = true;
  std::string prefix;  // of the names of its parameters
  std::vector<std::pair<std::string, Parameter>> parameters;
  std::vector<Child> children;
  std::vector<Held<nn::Cell>> replaced;      // members and wrappers may still refer to these
  std::vector<Held<nn::Cell>> replacements;  // of a member, in order; its parent owns them
  bool is_child = false;

  nn::Flags flags;
  std::optional<DType> compute_dtype;
  bool recomputes = false;
  bool seeks_batch_norms_to_skip = false;
  std::vector<Hook> hooks;

  std::optional<dist::ParallelOptions> parallel;
  std::optional<dist::Strategy> strategy;
  std::optional<int> rank;
  bool splits_batch = false;
  bool is_wrapper = false;

  std::vector<nn::InputSpec> declared_inputs;
  Strings input_names;  // of the declared tensors, if they have any
  /// Whether inputs of these types are traced as they are, and not as they were declared.
  std::function<bool(const TensorTypes&)> traces_as_given;
  std::optional<nn::JitConfig> jit;
  bool is_compiled = false;
  CellGraphs graphs;
};

struct CellAccess {
  static CellState& state(const nn::Cell& cell) {
    if (!cell.state_) throw ValueError("the cell was moved from");
    return *cell.state_;
  }
  static void add_child(nn::Cell& parent, const std::string& name, const Held<nn::Cell>& cell) {
    parent.attach(name, cell, false);
  }
  static void add_parameter(nn::Cell& cell, const Parameter& value) { cell.parameter(value.name(), value); }
  static Invocation invocation(nn::Cell& cell, const Values& inputs) {
    return {inputs, {}, [&cell](const Values& all) { return cell.construct_from(all); }};
  }
  static bool needs_several_inputs(const nn::Cell& cell) {
    return !cell.takes_one_input() || state(cell).declared_inputs.size() > 1;
  }
  /// With hooks and modes, but never compiled.
  static Value run_in_line(nn::Cell& cell, const Invocation& call, bool is_root = false);
  static Value run_with_hooks(nn::Cell& cell, const Invocation& call, Values inputs);
};

inline CellState& state_of(const nn::Cell& cell) { return CellAccess::state(cell); }

/// Visits each cell once, a cell before its children.
void for_each_state(const nn::Cell& root, const std::function<void(CellState&)>& visit);

bool contains(const nn::Cell& root, const nn::Cell& cell);
/// Throws, with its name, if a child that was only referred to has been destroyed.
void require_children(const CellState& state);

/// Those of the first cell that has any, or those that a strategy or a placement implies.
std::optional<dist::ParallelOptions> parallel_options_within(const nn::Cell& root);
/// Calls `body` in the cell's parallel mode, with its strategy or placement noted. A wrapper, or the root of
/// a graph, takes the mode of a descendant.
Value run_in_parallel(nn::Cell& cell, const Values& given, bool is_root,
                      const std::function<Value(const Values&)>& body);

/// Throws unless the call is what `set_inputs` declared. Returns the declared type of each tensor, or its
/// own.
TensorTypes check_declared_inputs(const CellState& state, const Invocation& call);

/// Records the call, with inputs of these types for its tensors.
Graph trace_call(nn::Cell& cell, const Invocation& call, const TensorTypes& types,
                 std::string* result_structure = nullptr);

/// Runs the graph for this call, which is compiled if the cell has none yet.
Value run_compiled(nn::Cell& cell, const Invocation& call);

/// Flags the BatchNorms that "less_bn" leaves out.
void skip_inner_batch_norms(nn::Cell& cell, const Invocation& call);
inline constexpr const char* skipped_flag = "less_bn.skipped";

Parameters without(Parameters parameters, const Parameters& left_out);

/// Each parameter with its path from this cell, and a shared one once for each path. Wrappers add nothing to
/// a path.
std::vector<std::pair<std::string, Parameter>> parameter_paths(const nn::Cell& root);
/// Whether `path` is `part` or lies below it. Everything lies below the empty one.
bool is_within(std::string_view path, std::string_view part);

/// By name. Throws if two have one name.
NamedTensors uniquely_named(const Parameters& parameters);

/// A wrapper compiles, and runs in parallel, as the cell that it wraps does.
void inherit_jit_config(nn::Cell& wrapper, const nn::Cell& wrapped);

}  // namespace engine::detail
