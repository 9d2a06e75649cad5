// A cell's tree of children.

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "nn/cell_state.hpp"
#include "platform/process.hpp"

namespace engine {
namespace detail {
namespace {

std::atomic<std::uint64_t> last_number{0};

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
  std::unordered_set<TensorIdentity> seen;
  walk(cell, prefix, [&](CellState& state, const std::string& path) {
    state.prefix = path;
    for (const auto& [member, parameter] : state.parameters) {
      if (seen.insert(identity_of(parameter)).second) parameter.set_name(path + member);
    }
  });
}

/// The child of this name, if there is one.
CellState::Child* check_new_child(const nn::Cell& parent, const std::string& name, const nn::Cell& child) {
  CellState& state = state_of(parent);
  if (name.empty() || name.find('.') != std::string::npos)
    fail<KeyError>("a child's name cannot be empty or contain '.', got '{}'", name);
  if (state.has_parameter(name))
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

}  // namespace detail

namespace nn {

using namespace detail;

Cell::Cell(const CellOptions& options) : state_(std::make_shared<CellState>()) {
  state_->number = ++last_number;
  state_->auto_prefix = options.auto_prefix;
  state_->flags = options.flags;
}

Cell::~Cell() {
  if (state_) state_->revision->end();
}

std::string Cell::id() const {
  const std::string qualified = type_name(typeid(*this));
  std::string_view name = qualified;
  name = name.substr(0, name.ends_with('>') ? name.find('<') : name.size());
  return fmt::format("{}({})", name.substr(name.rfind(':') + 1), state_of(*this).number);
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

void Cell::replace_child(const std::string& path, const Held<Cell>& cell) {
  const std::string name = path.substr(0, path.find('.'));
  const auto all = children();
  const auto found = std::ranges::find(all, name, &std::pair<std::string, Cell*>::first);
  if (found == all.end())
    fail<KeyError>("{} has no child '{}'; it has {}", id(), name,
                   join(all, [](const auto& each) { return each.first; }));
  if (name != path) return found->second->replace_child(path.substr(name.size() + 1), cell);
  if (const Parameters old = found->second->get_parameters(); !old.empty()) cell->to(old[0].device());
  cell->set_train(state_of(*found->second).training());
  insert_child_to_cell(name, cell);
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

}  // namespace nn
}  // namespace engine
