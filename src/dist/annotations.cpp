#include "dist/annotations.hpp"

#include "core/fail.hpp"
#include "dist/layout.hpp"
#include "dist/passes.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/define.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ir/inference.hpp"
#include "ops/families.hpp"
#include "trace/function_access.hpp"
#include "trace/recorder.hpp"

namespace engine {
namespace detail {
namespace {

bool is_annotating() {
  link_distribution();
  return Recorder::current() != nullptr &&
         (parallel_context() == nullptr || parallel_context()->options.mode != dist::Mode::stand_alone);
}

Ints batch_slices(const Tensor& x) {
  Ints slices(x.rank(), 1);
  if (!slices.empty()) slices[0] = -1;
  return slices;
}

Value annotate_each(const Value& value, const std::function<Attributes(const Tensor&)>& attributes) {
  if (!is_annotating()) return value;
  return map_tensors(value, [&](const Tensor& x) {
    return x.defined() && x.shape().has_rank() ? apply_one(builtin(op::shard), {x}, attributes(x)) : x;
  });
}

Op rows_op(op::Id id, std::string name, Dim (*rows)(const Dim&), Tensor (*by_parts)(const Tensor&),
           const Op& (*adjoint)()) {
  return {.name = std::move(name),
          .has_effect = true,
          .precision = Precision::unchanged,
          .dtypes = same_dtype<Accepts::any>,
          .shapes =
              [rows](const OpCall& call) {
                Shapes shapes = same_shape(call);
                shapes[0][0] = rows(shapes[0][0]);
                return shapes;
              },
          .decompose = [by_parts](const Tensors& inputs,
                                  const Attributes&) { return Tensors{by_parts(inputs[0])}; },
          .gradient = [adjoint](G g) { return engine::apply(adjoint(), g.output_gradients); },
          .id = id};
}

/// Not a slice, which the partitioner could cut: its result differs from rank to rank.
const Op& own_rows_op() {
  static const Op op = rows_op(
      op::own_rows, "own_rows", [](const Dim& rows) { return rows / dist::size(); },
      [](const Tensor& x) { return split(x, 0, Shape(dist::size(), x.dim(0) / dist::size()))[dist::rank()]; },
      from_ranks_op);
  return op;
}

}  // namespace

void check_slices(const Ints& slices, const TensorType& type) {
  if (slices.size() != type.shape.rank())
    fail("the slices {} must have a number for each axis of {}", slices, type);
  if (std::ranges::any_of(slices, [](std::int64_t count) { return count < 1; }))
    fail("a number of slices must be positive, got {}", slices);
  infer_types(builtin(op::shard), {&type, 1},
              complete_attributes(builtin(op::shard), {attr::slices(slices)}));
  if (!find_cut(Shape(slices).count().value(), all_dimensions()))
    fail("{} slices of {} cannot be shared between {} ranks", slices, type, dist::size());
}

Values with_strategy(const Values& inputs, const dist::Strategy& strategy, bool is_one_grid) {
  Tensors tensors = tensors_in(inputs);
  std::erase_if(tensors, std::not_fn(&Tensor::defined));
  if (tensors.size() != strategy.size())
    fail("the strategy has {} entries, but there are {} tensors", strategy.size(), tensors.size());
  Ints slices;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!strategy[i].empty()) check_slices(strategy[i], tensors[i].type());
    for (const std::int64_t count : strategy[i].empty() ? batch_slices(tensors[i]) : strategy[i])
      slices.push_back(count);
  }
  if (!is_annotating() || tensors.empty()) return inputs;
  tensors =
      engine::apply(builtin(op::shard), tensors, {attr::slices(slices), attr::is_one_grid(is_one_grid)});
  auto next = tensors.begin();
  return map_tensors(inputs, [&](const Tensor& x) { return x.defined() ? *next++ : x; }).items();
}

Value with_batch_split(const Value& value, bool is_hint) {
  return annotate_each(value, [&](const Tensor& x) {
    return Attributes{attr::slices(batch_slices(x)), attr::is_hint(is_hint)};
  });
}

Value on_rank(const Value& value, int rank) {
  return annotate_each(value, [&](const Tensor& x) {
    return Attributes{attr::slices(Ints(x.rank(), 1)), attr::owner(rank)};
  });
}

const Op& from_ranks_op() {
  link_distribution();
  static const Op op = rows_op(
      op::from_ranks, "from_ranks", [](const Dim& rows) { return rows * dist::size(); },
      [](const Tensor& x) { return dist::all_gather(x); }, own_rows_op);
  return op;
}

Value from_ranks(const Value& value) {
  if (dist::size() == 1) return value;
  return map_tensors(value, [](const Tensor& x) {
    if (!x.defined()) return x;
    if (x.rank() > 0) return apply_one(from_ranks_op(), {x});
    const ExactScope exact;
    ensure(dist::all_gather(unsqueeze(x, {0}), 0, dist::Group().labelled("a scalar input")) == x,
           "in a sharded mode a scalar input must be the same on all ranks; for ranks to take their own "
           "branches, use data_parallel");
    return x;
  });
}

}  // namespace detail

Function dist::shard(const Function& function, const Strategy& strategy) {
  using namespace detail;
  return Function::variadic([=](const Values& inputs) {
    const Value output = function.invoke(with_strategy(inputs, strategy, true));
    return parallel_context() != nullptr && parallel_context()->splits_batch ? with_batch_split(output)
                                                                             : output;
  });
}

}  // namespace engine
