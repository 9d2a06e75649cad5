// A cell's tree of children and parameters, and its modes.
#include <cxxabi.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <unordered_set>

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "dist/residence.hpp"
#include "nn/cell_state.hpp"
#include "nn/running_cell.hpp"

namespace engine {
namespace detail {
namespace {

std::atomic<std::uint64_t> last_number{0};

CellState& state_of(const nn::Cell& cell) { return CellAccess::state(cell); }

/// Calls `visit(state, path)` on each cell once, a cell before its children. A path ends in '.', or is empty.
void walk(const nn::Cell& root, const std::string& root_path,
          const std::function<void(CellState&, const std::string&)>& visit) {
  std::unordered_set<const nn::Cell*> seen;
  std::vector<std::pair<const nn::Cell*, std::string>> pending{{&root, root_path}};
  while (!pending.empty()) {
    const auto [cell, path] = pending.back();
    pending.pop_back();
    if (!seen.insert(cell).second) continue;
    CellState& state = state_of(*cell);
    require_children(state);
    visit(state, path);
    for (auto child = state.children.rbegin(); child != state.children.rend(); ++child)
      pending.emplace_back(&*child->cell, path + child->name + '.');
  }
}

void rename_parameters(const nn::Cell& cell, const std::string& prefix) {
  std::unordered_set<const TensorImpl*> seen;
  walk(cell, prefix, [&](CellState& state, const std::string& path) {
    state.prefix = path;
    for (const auto& [member, parameter] : state.parameters) {
      if (seen.insert(&TensorAccess::impl(parameter)).second) parameter.set_name(path + member);
    }
  });
}

bool has_parameter(const CellState& state, const std::string& name) {
  return std::ranges::count(state.parameters, name, &std::pair<std::string, Parameter>::first) > 0;
}

/// The child of this name, if there is one.
CellState::Child* check_new_child(const nn::Cell& parent, const std::string& name, const nn::Cell& child) {
  CellState& state = state_of(parent);
  if (name.empty() || name.find('.') != std::string::npos)
    fail<KeyError>("a child's name cannot be empty or contain '.', got '{}'", name);
  if (has_parameter(state, name))
    fail<KeyError>("'{}' is a parameter of this cell, so a child cannot have that name", name);
  if (contains(child, parent)) fail("the child '{}' contains the cell that it is added to", name);
  const auto found = std::ranges::find(state.children, name, &CellState::Child::name);
  return found == state.children.end() ? nullptr : &*found;
}

void adopt(CellState& parent, const std::string& name, const nn::Cell& child) {
  if (parent.auto_prefix) rename_parameters(child, parent.prefix + name + '.');
  state_of(child).is_child = true;
  parent.edit();
}

/// An undefined value removes the parameter.
void replace_parameter(CellState& state, const std::string& name, const Parameter& value) {
  const auto found = std::ranges::find(state.parameters, name, &std::pair<std::string, Parameter>::first);
  if (value.defined()) {
    if (value.name().empty()) value.set_name(state.prefix + name);
    (found != state.parameters.end() ? *found : state.parameters.emplace_back(name, value)).second = value;
  } else if (found != state.parameters.end()) {
    state.parameters.erase(found);
  }
  state.edit();
}

Parameters with_requires_grad(Parameters parameters, bool required) {
  std::erase_if(parameters,
                [&](const Parameter& parameter) { return parameter.requires_grad() != required; });
  return parameters;
}

Tensor gather_into_block(const Parameters& parameters) {
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.count();
  Tensor block = Tensor::empty({count}, parameters[0].dtype(), parameters[0].device());
  std::int64_t offset = 0;
  for (const Parameter& parameter : parameters) {
    relocate(parameter,
             view_of(block, parameter.shape(), contiguous_strides(parameter.shape().sizes()), offset));
    offset += parameter.count();
  }
  return block;
}

}  // namespace

void for_each_state(const nn::Cell& root, const std::function<void(CellState&)>& visit) {
  walk(root, {}, [&](CellState& state, const std::string&) { visit(state); });
}

bool contains(const nn::Cell& root, const nn::Cell& cell) {
  bool found = false;
  for_each_state(root, [&](const CellState& state) { found = found || &state == &state_of(cell); });
  return found;
}

void require_children(const CellState& state) {
  for (const CellState::Child& child : state.children) {
    if (child.cell.has_ended())
      with_context([&] { child.cell.shared(); }, [&] { return fmt::format("the child '{}'", child.name); });
  }
}

Parameters without(Parameters parameters, const Parameters& left_out) {
  std::unordered_set<const TensorImpl*> known;
  for (const Parameter& each : left_out) known.insert(&TensorAccess::impl(each));
  std::erase_if(parameters, [&](const Parameter& each) { return known.contains(&TensorAccess::impl(each)); });
  return parameters;
}

void CellState::edit() {
  ++revision;
  note_edit();
}

NamedTensors uniquely_named(const Parameters& parameters) {
  NamedTensors named;
  for (const Parameter& parameter : parameters) {
    if (!named.emplace(parameter.name(), parameter).second)
      fail("two parameters are named '{}'; give one another name with set_name", parameter.name());
  }
  return named;
}

}  // namespace detail

namespace nn {

using namespace detail;

Cell::Cell(const CellOptions& options) : state_(std::make_shared<CellState>()) {
  state_->number = ++last_number;
  state_->auto_prefix = options.auto_prefix;
  state_->flags = options.flags;
}

Cell::~Cell() {
  if (state_ && state_->is_child) note_edit();  // a parent that lives on must not run its graphs
}

std::string Cell::id() const {
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(typeid(*this).name(), nullptr, nullptr, nullptr), std::free);
  std::string_view name = demangled ? demangled.get() : typeid(*this).name();
  name = name.substr(0, name.ends_with('>') ? name.find('<') : name.size());
  return fmt::format("{}({})", name.substr(name.rfind(':') + 1), state_of(*this).number);
}

Parameters Cell::get_parameters(bool recurse) const {
  Parameters all;
  std::unordered_set<const TensorImpl*> seen;
  const auto collect = [&](const CellState& state) {
    for (const auto& [member, parameter] : state.parameters) {
      if (seen.insert(&TensorAccess::impl(parameter)).second) all.push_back(parameter);
    }
  };
  recurse ? for_each_state(*this, collect) : collect(state_of(*this));
  return all;
}

Parameters Cell::trainable_params(bool recurse) const {
  return with_requires_grad(get_parameters(recurse), true);
}
Parameters Cell::untrainable_params(bool recurse) const {
  return with_requires_grad(get_parameters(recurse), false);
}

std::vector<std::pair<std::string, Cell*>> Cell::children() const {
  std::vector<std::pair<std::string, Cell*>> all;
  require_children(state_of(*this));
  for (const CellState::Child& each : state_of(*this).children) all.emplace_back(each.name, &*each.cell);
  return all;
}

void Cell::attach(const std::string& name, const Held<Cell>& given, bool is_member) {
  // A member that has been replaced stands for its replacement, here as in a call.
  const std::vector<Held<Cell>>& replacements = state_of(*given).replacements;
  const Held<Cell>& cell = replacements.empty() ? given : replacements.back();
  if (check_new_child(*this, name, *cell) != nullptr)
    fail<KeyError>("the cell has two children named '{}'", name);
  state_->children.push_back({name, cell, is_member ? cell.shared() : nullptr});
  adopt(*state_, name, *cell);
}

void Cell::insert_child_to_cell(const std::string& name, const Held<Cell>& cell) {
  CellState::Child* old = check_new_child(*this, name, *cell);
  if (old == nullptr) return attach(name, cell, false);
  if (old->member.get() == &*cell) {
    state_of(*cell).replacements.clear();
  } else if (old->member) {
    state_of(*old->member).replacements.emplace_back(*cell);
  }
  state_->replaced.push_back(std::exchange(old->cell, cell));
  adopt(*state_, name, *cell);
}

Cell& Cell::apply(const std::function<void(Cell&)>& visit) {
  std::unordered_set<const Cell*> seen;
  const std::function<void(Cell&)> descend = [&](Cell& cell) {
    if (!seen.insert(&cell).second) return;
    for (const auto& [name, each] : cell.children()) descend(*each);
    visit(cell);
  };
  descend(*this);
  return *this;
}

Parameter Cell::parameter(const std::string& name, Parameter value) {
  CellState& state = state_of(*this);
  if (name.empty() || has_parameter(state, name) ||
      std::ranges::count(state.children, name, &CellState::Child::name) > 0)
    fail<KeyError>("a parameter needs a name that the cell does not use yet, got '{}'", name);
  if (value.name().empty()) value.set_name(state.prefix + name);
  state.parameters.emplace_back(name, value);
  state.edit();
  value.replace_in_cell_ = std::make_shared<std::function<void(const Parameter&)>>(
      [cell = std::weak_ptr(state_), name](const Parameter& other) {
        if (const std::shared_ptr<CellState> owner = cell.lock()) replace_parameter(*owner, name, other);
      });
  return value;
}

Parameter Cell::parameter(const std::string& name, const Tensor& value, bool requires_grad) {
  return parameter(name, Parameter(value, {}, requires_grad));
}

Parameter Cell::parameter(const std::string& name, const Initializer& initializer, const Shape& shape,
                          DType dtype) {
  return parameter(name, Parameter(initializer, shape, dtype));
}

Cell& Cell::to(Device device) {
  for (const Parameter& each : get_parameters()) each.move_to(device);
  return *this;
}

void Cell::init_parameters_data() const {
  for (const Parameter& each : get_parameters()) {
    if (!is_in_pieces(each)) each.data();
  }
}

Tensors Cell::flatten_weights(std::int64_t fusion_size) const {
  if (fusion_size < 0) fail("flatten_weights: fusion_size cannot be negative, got {}", fusion_size);
  std::vector<Parameters> groups;
  std::map<DType, std::pair<std::size_t, std::int64_t>> open;  // a group and its bytes
  for (const Parameter& each : trainable_params()) {
    const std::int64_t bytes = byte_size(each.type());
    if (!open.contains(each.dtype()) ||
        (fusion_size > 0 && open[each.dtype()].second + bytes > fusion_size)) {
      open[each.dtype()] = {groups.size(), 0};
      groups.emplace_back();
    }
    groups[open[each.dtype()].first].push_back(each);
    open[each.dtype()].second += bytes;
  }
  Tensors blocks;
  for (const Parameters& group : groups) blocks.push_back(gather_into_block(group));
  return blocks;
}

const Flags& Cell::flags() const { return state_of(*this).flags; }

Cell& Cell::add_flags(const Flags& flags) {
  for (const auto& [name, value] : flags) state_of(*this).flags.insert_or_assign(name, value);
  state_of(*this).edit();
  return *this;
}

Cell& Cell::add_flags_recursive(const Flags& flags) {
  return apply([&](Cell& cell) { cell.add_flags(flags); });
}

bool Cell::training() const {
  RunningCell::require_phase(*this);
  return state_of(*this).training;
}

Cell& Cell::set_train(bool mode) {
  for_each_state(*this, [&](CellState& state) {
    if (state.training == mode) return;
    state.training = mode;
    note_edit();  // no new revision: the graphs of both phases stay valid
  });
  return *this;
}

Cell& Cell::to_float(DType dtype) {
  if (!is_floating(dtype) || dtype == DType::float64)
    fail("to_float takes float16, bfloat16 or float32, got {}", dtype);
  for_each_state(*this, [&](CellState& state) {
    state.compute_dtype = dtype;
    state.edit();
  });
  return *this;
}

Cell& Cell::recompute() {
  for_each_state(*this, [&](const CellState& state) {
    if (state.flags.contains("recompute"))
      fail<RuntimeError>("recompute: this cell, a child or a parent is recomputed already");
  });
  state_->recomputes = true;
  return add_flags_recursive({attr::recompute(true)});
}

Cell& Cell::set_boost(const std::string& type) {
  if (type != "less_bn") fail("set_boost: the only type is 'less_bn', got '{}'", type);
  state_of(*this).seeks_batch_norms_to_skip = true;
  return add_flags_recursive({{type, true}});
}

HookHandle Cell::add_hook(HookKind kind, AnyHook hook) {
  CellState& state = state_of(*this);
  state.edit();
  state.hooks.push_back({state.revision, kind, std::move(hook)});
  return {state_, state.revision};
}

void HookHandle::remove() const {
  const std::shared_ptr<CellState> state = cell_.lock();
  if (state &&
      std::erase_if(state->hooks, [&](const CellState::Hook& hook) { return hook.number == hook_; }) > 0)
    state->edit();
}

}  // namespace nn
}  // namespace engine
