// A cell's parameters: adding, listing and moving them.
#include <unordered_set>

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "dist/residence.hpp"
#include "nn/cell_state.hpp"

namespace engine {
namespace detail {
namespace {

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

void set_frozen_within(const nn::Cell& cell, const std::string& part, bool frozen) {
  bool is_found = part.empty();
  for (const auto& [path, parameter] : parameter_paths(cell)) {
    if (!is_within(path, part)) continue;
    parameter.set_frozen(frozen);
    is_found = true;
  }
  if (!is_found) fail<KeyError>("the cell has no parameter at or below '{}'", part);
}

}  // namespace

std::vector<std::pair<std::string, Parameter>> parameter_paths(const nn::Cell& root) {
  const CellState& state = state_of(root);
  std::vector<std::pair<std::string, Parameter>> all = state.parameters;
  for (const auto& [name, child] : root.children()) {
    for (const auto& [path, parameter] : parameter_paths(*child))
      all.emplace_back(state.auto_prefix ? name + '.' + path : path, parameter);
  }
  return all;
}

bool is_within(std::string_view path, std::string_view part) {
  if (part.ends_with('.')) part.remove_suffix(1);
  return part.empty() || (path.starts_with(part) && (path.size() == part.size() || path[part.size()] == '.'));
}

Parameters without(Parameters parameters, const Parameters& left_out) {
  std::unordered_set<TensorIdentity> known;
  for (const Parameter& each : left_out) known.insert(identity_of(each));
  std::erase_if(parameters, [&](const Parameter& each) { return known.contains(identity_of(each)); });
  return parameters;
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

Parameters Cell::get_parameters(bool recurse) const {
  Parameters all;
  std::unordered_set<TensorIdentity> seen;
  const auto collect = [&](const CellState& state) {
    for (const auto& [member, parameter] : state.parameters) {
      if (seen.insert(identity_of(parameter)).second) all.push_back(parameter);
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

std::map<std::string, Parameter> Cell::parameters_dict(bool recurse) const {
  const Parameters all = get_parameters(recurse);
  uniquely_named(all);
  std::map<std::string, Parameter> named;
  for (const Parameter& each : all) named.emplace(each.name(), each);
  return named;
}

Cell& Cell::freeze(const std::string& path) {
  set_frozen_within(*this, path, true);
  return *this;
}

Cell& Cell::unfreeze(const std::string& path) {
  set_frozen_within(*this, path, false);
  return *this;
}

Parameter Cell::parameter(const std::string& name, Parameter value) {
  CellState& state = state_of(*this);
  if (name.empty() || state.has_parameter(name) ||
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

}  // namespace nn
}  // namespace engine
