// How a cell's work and parameters are divided between the ranks.
#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "dist/agreement.hpp"
#include "dist/annotations.hpp"
#include "dist/residence.hpp"
#include "nn/cell_state.hpp"

namespace engine {
namespace detail {
namespace {

void require_rank(std::string_view caller, int rank) {
  if (rank < 0 || (rank >= dist::size() && dist::size() > 1))
    fail("{}: there is no rank {} in a job of {}", caller, rank, dist::size());
}

/// A plan takes the grid's fastest dimensions, and so leaves the slowest to the batch.
Layout planned_layout(const Parameter& parameter, const Ints& slices) {
  with_context([&] { check_slices(slices, parameter.type()); },
               [&] { return fmt::format("the plan for '{}'", parameter.name()); });
  Layout layout = Layout::whole(parameter.shape());
  Cut available = all_dimensions();
  for (std::size_t axis = slices.size(); axis-- > 0; available &= ~layout.cuts[axis])
    layout.cuts[axis] = find_cut(slices[axis], available, true).value();
  return layout;
}

void broadcast_once(Parameters parameters) {
  std::erase_if(parameters, [](const Parameter& each) { return residence_of(each).is_agreed; });
  if (parameters.empty()) return;
  require_agreement("the model", describe_weights(parameters));
  std::ranges::for_each(parameters, agree_on);
}

Values entered(const nn::Cell& cell, const ParallelContext& context, const Values& inputs) {
  if (context.options.mode == dist::Mode::data_parallel && context.options.parameter_broadcast)
    broadcast_once(cell.get_parameters());
  if (!context.is_sharded()) return inputs;
  return with_batch_split(context.options.full_batch ? Value(inputs) : from_ranks(inputs),
                          !context.splits_batch)
      .items();
}

}  // namespace

std::optional<dist::ParallelOptions> parallel_options_within(const nn::Cell& root) {
  std::optional<dist::ParallelOptions> given;
  bool has_wishes = false;
  for_each_state(root, [&](const CellState& state) {
    if (!given) given = state.parallel;
    has_wishes = has_wishes || state.strategy || state.rank;
  });
  if (!given && has_wishes) given = {.mode = dist::Mode::auto_parallel, .full_batch = true};
  return given;
}

Value run_in_parallel(nn::Cell& cell, const Values& given, bool is_root,
                      const std::function<Value(const Values&)>& body) {
  const CellState& state = state_of(cell);
  Values inputs = given;
  std::optional<ParallelScope> scope;
  if (parallel_context() == nullptr) {
    if (const auto options = is_root || state.is_wrapper ? parallel_options_within(cell) : state.parallel) {
      scope.emplace(ParallelContext{*options, options->mode == dist::Mode::semi_auto_parallel});
      inputs = entered(cell, *parallel_context(), inputs);
    }
  }
  const ParallelContext* context = parallel_context();
  std::optional<ParallelScope> splitting;
  if (state.splits_batch && context != nullptr && context->is_sharded()) {
    splitting.emplace(ParallelContext{context->options, true});
    inputs = with_batch_split(inputs).items();
  }
  if (state.strategy && !state.strategy->empty()) inputs = with_strategy(inputs, *state.strategy, false);
  if (state.rank) return on_rank(body(on_rank(inputs, *state.rank).items()), *state.rank);
  const Value output = body(inputs);
  return splitting || (state.strategy && context != nullptr && context->splits_batch)
             ? with_batch_split(output)
             : output;
}

}  // namespace detail

namespace nn {

using namespace detail;

Cell& Cell::set_parallel(const dist::ParallelOptions& options) {
  const bool is_sharded = ParallelContext{options}.is_sharded();
  if (options.full_batch && !is_sharded)
    fail<RuntimeError>("full_batch needs the mode semi_auto_parallel or auto_parallel");
  if (options.mode != dist::Mode::stand_alone)
    dist::size();  // joining the job may lower the number of threads
  CellState& state = state_of(*this);
  state.parallel = options;
  state.is_compiled = state.is_compiled || is_sharded;
  state.edit();
  return *this;
}

std::vector<std::string> Cell::shard(const dist::Strategy& in_strategy,
                                     const std::map<std::string, Ints>& parameter_plan) {
  CellState& state = state_of(*this);
  const Parameters parameters = get_parameters();
  std::vector<std::string> unknown;
  std::vector<std::pair<Parameter, Layout>> layouts;
  for (const auto& [name, slices] : parameter_plan) {
    auto found = std::ranges::find(parameters, state.prefix + name, &Parameter::name);
    if (found == parameters.end()) found = std::ranges::find(parameters, name, &Parameter::name);
    if (found == parameters.end()) {
      unknown.push_back(name);
    } else {
      layouts.emplace_back(*found, planned_layout(*found, slices));
    }
  }
  for (const auto& [parameter, layout] : layouts) set_layout(parameter, layout);
  state.strategy = in_strategy;
  state.edit();
  set_compiled();
  return unknown;
}

Cell& Cell::set_data_parallel() {
  state_of(*this).splits_batch = true;
  state_of(*this).edit();
  return *this;
}

Cell& Cell::place(int rank) {
  require_rank("place", rank);
  for (const Parameter& each : get_parameters()) {
    if (dist::size() > 1) set_layout(each, {Layout::whole(each.shape()).cuts, rank});
  }
  for_each_state(*this, [](CellState& state) { state.rank.reset(); });
  state_of(*this).rank = rank;
  state_of(*this).edit();
  return set_compiled();
}

Cell& Cell::set_param_ps(const ServerOptions& options) {
  require_rank("set_param_ps", options.server);
  for (const Parameter& each : trainable_params(options.recurse)) {
    if (dist::size() > 1) set_layout(each, {Layout::whole(each.shape()).cuts, options.server}, true);
  }
  state_of(*this).edit();
  return *this;
}

Cell& Cell::set_comm_fusion(std::int64_t fusion, bool recurse) {
  if (fusion < 0) fail("set_comm_fusion: the number cannot be negative, got {}", fusion);
  for (const Parameter& each : trainable_params(recurse)) residence_of(each).comm_fusion = fusion;
  state_of(*this).edit();
  return *this;
}

std::map<std::string, dist::ParameterLayout> Cell::parameter_layout_dict() const {
  std::map<std::string, dist::ParameterLayout> layouts;
  for (const auto& [name, parameter] : parameters_dict()) {
    const std::optional<Layout> layout = layout_of(parameter);
    if (!layout) continue;
    dist::ParameterLayout& shown = layouts[name];
    for (std::size_t axis = 0; axis < layout->cuts.size(); ++axis) {
      shown.slices.push_back(piece_count(layout->cuts[axis]));
      shown.own_slice.push_back(piece_index(layout->cuts[axis]));
      shown.slice_shape.push_back(parameter.shape()[axis].value() / shown.slices.back());
    }
    if (layout->owner >= 0) shown.owner = static_cast<int>(layout->owner);
  }
  return layouts;
}

}  // namespace nn
}  // namespace engine
