// `switch_layer`. With an index for each row, the rows are dealt out to the functions and their results are
// collected again. A function's number of rows is `min(a size from the data, all rows)`, so a plan can be
// laid out for all rows and serve every count; see runtime/bounded_sizes.hpp.
#include "engine/graph/control.hpp"
#include "engine/ops/clip.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/reduction.hpp"
#include "ir/control_ops.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/shaping.hpp"
#include "trace/tracer.hpp"

namespace engine {
namespace detail {
namespace {

// ---- The operators. Row i of `queues` starts with the numbers of the rows that go to part i.

Tensors dispatch_rows(const Tensor& queues, const Tensor& x, const Shape& counts) {
  return engine::apply(builtin(op::dispatch_rows), Tensors{queues, x}, {attr::sizes(counts)});
}

Tensor collect_rows(const Tensor& queues, Tensors parts, const Dim& rows) {
  parts.insert(parts.begin(), queues);
  return engine::apply(builtin(op::collect_rows), parts, {attr::size(rows)})[0];
}

Shape row_counts(std::span<const Tensor> parts) {
  Shape counts;
  for (const Tensor& part : parts) counts.push_back(part.dim(0));
  return counts;
}

Tensors queued_rows(const Tensor& queues, const Shape& counts) {
  Tensors rows;
  for (const Dim& count : counts)
    rows.push_back(reshape(slice(select(queues, 0, rows.size()), 0, 0, count), {count}));
  return rows;
}

DType routed_dtype(const OpCall& call, Accepts accepted) {
  if (call.dtype(0) != DType::int64) fail<TypeError>("the queues must be int64");
  return common_dtype(call.inputs.subspan(1), accepted);
}

void require_queues(const Shape& queues, const Shape& counts) {
  const auto is_too_long = [&](const Dim& count) { return (count - queues[1] - 1).is_nonnegative(); };
  if (queues.size() != 2 || differ(queues[0], counts.size()) || std::ranges::any_of(counts, is_too_long))
    fail("the queues {} do not fit parts of {} rows", queues, counts);
}

Op dispatch_rows_op() {
  return {.name = "dispatch_rows",
          .summary = "for each queue, the rows of x that its first entries name",
          .inputs = 2,
          .attributes = {required(attr::sizes)},
          .precision = Precision::unchanged,
          .dtypes =
              [](const OpCall& call) {
                return DTypes(call.attribute(attr::sizes).size(), routed_dtype(call, Accepts::any));
              },
          .shapes =
              [](const OpCall& call) {
                require_queues(call.shape(0), call.attribute(attr::sizes));
                Shapes parts;
                for (const Dim& count : call.attribute(attr::sizes))
                  parts.push_back(with_axis(call.shape(1), 0, {count}));
                return parts;
              },
          .decompose =
              [](const Tensors& x, const Attributes& attributes) {
                Tensors parts = queued_rows(x[0], attributes.get(attr::sizes));
                for (Tensor& part : parts) part = gather(x[1], part);
                return parts;
              },
          .gradient =
              [](G g) {
                return Tensors{{},
                               collect_rows(g.x(0), {g.output_gradients.begin(), g.output_gradients.end()},
                                            g.x(1).dim(0))};
              }};
}

Op collect_rows_op() {
  const auto shapes = [](const OpCall& call) {
    const Shape whole = with_axis(call.shape(1), 0, {call.attribute(attr::size)});
    Shape counts;
    for (const TensorType& part : call.inputs.subspan(1)) {
      if (!std::ranges::equal(with_axis(part.shape, 0, {whole[0]}), whole, std::not_fn(differ)))
        fail("the parts must have rows of one shape");
      counts.push_back(part.shape[0]);
    }
    require_queues(call.shape(0), counts);
    return Shapes{whole};
  };
  const auto by_parts = [](const Tensors& x, const Attributes& attributes) {
    const Tensors parts(x.begin() + 1, x.end());
    return Tensors{apply_one(builtin(op::scatter_add),
                             {concat(parts), concat(queued_rows(x[0], row_counts(parts)))},
                             {attr::shape(with_axis(x[1].shape(), 0, {attributes.get(attr::size)}))})};
  };
  return {.name = "collect_rows",
          .summary = "zeros, with each part's rows added where dispatch_rows would read them",
          .inputs = {2, Arity::any},
          .attributes = {required(attr::size)},
          .precision = Precision::unchanged,
          .dtypes = [](const OpCall& call) { return DTypes{routed_dtype(call, Accepts::numbers)}; },
          .shapes = shapes,
          .decompose = by_parts,
          .gradient =
              [](G g) {
                Tensors parts = dispatch_rows(g.x(0), g.dy(), row_counts(g.inputs.subspan(1)));
                parts.insert(parts.begin(), Tensor());
                return parts;
              }};
}

// ---- The calls

/// An index that is too large for `dtype` stays out of range, where a cast would wrap it around.
Tensor as_index(const Tensor& index, DType dtype) {
  if (!is_integer(index.dtype()))
    fail("switch_layer: the index must be an integer tensor, got {}", index.type());
  const ExactScope exact;
  if (index.dtype() == dtype || size_of(index.dtype()) < size_of(dtype)) return cast(index, dtype);
  return cast(clamp(index, is_unsigned(index.dtype()) ? 0 : INT32_MIN, INT32_MAX), dtype);
}

class Routing {
 public:
  /// `indices` is [rows..., k]. Without weights k is 1.
  Routing(const Tensor& indices, const Tensor& weights, std::vector<Function> layers)
      : layers_(std::move(layers)),
        row_shape_(with_axis(indices.shape(), -1, {})),
        rows_(row_shape_.count()) {
    const ExactScope exact;
    const Tensor numbers = arange(layers_.size());
    const Shape choices{rows_, indices.dim(-1)};
    // The gather checks each index, and counts a negative one from the end.
    const Tensor hits =
        unsqueeze(numbers, {1, 2}) == gather(numbers, reshape(as_index(indices, DType::int64), choices));
    const Tensor is_routed = any(hits, {2});
    queues_ = argsort(is_routed, 1, true);
    const Tensor loads = sum(is_routed, {1});
    is_idle_ = loads == 0;
    for (const Tensor& load : unstack(loads)) counts_.push_back(min(tensor_as_sizes(load)[0], rows_));
    if (!weights.defined()) return;
    const Tensor gates = sum(where(hits, reshape(weights, choices), 0), {2});
    gates_ = dispatch_rows(queues_ + unsqueeze(numbers * as_scalar(rows_), {1}), flatten(gates), counts_);
  }

  Value operator()(const Values& arguments) const {
    const std::vector<Flattened> dealt = deal_out(flatten(arguments));
    std::vector<Tensors> results(layers_.size());
    std::optional<Value> form;
    const bool is_eager = Recorder::current() == nullptr;
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const auto run = [&] { return results[i] = run_layer(i, unflatten(dealt[i]), form); };
      if (!is_eager) {
        results[i] = branch(select(is_idle_, 0, i), 2, [&](std::size_t is_idle) {
          return is_idle != 0 ? no_rows(results[i], counts_[i]) : run();
        });
      } else if (counts_[i] != 0 || (i + 1 == layers_.size() && !form)) {
        run();  // with no rows at all, one function still tells the results' types
      }
    }
    return with_tensors(*form, collect(results));
  }

 private:
  std::vector<Flattened> deal_out(const Flattened& arguments) const {
    std::vector<Flattened> dealt(layers_.size(), arguments);
    for (std::size_t leaf = 0; leaf < arguments.leaves.size(); ++leaf) {
      const Value& value = arguments.leaves[leaf];
      if (!value.is_tensor() || !value.tensor().defined() || value.tensor().rank() == 0) continue;
      const Shape& shape = value.tensor().shape();
      if (shape.size() < row_shape_.size() ||
          !std::equal(row_shape_.begin(), row_shape_.end(), shape.begin(), std::not_fn(differ)))
        fail(
            "switch_layer: the index chooses for rows of {}, but an argument is {}; bind what all rows share "
            "with `partial`",
            row_shape_, value.tensor().type());
      const Tensor x =
          reshape(value.tensor(), with_front(rows_, {shape.begin() + row_shape_.size(), shape.end()}));
      const Tensors parts = dispatch_rows(queues_, x, counts_);
      for (std::size_t i = 0; i < parts.size(); ++i) dealt[i].leaves[leaf] = parts[i];
    }
    return dealt;
  }

  /// `form` is set to the first result, whose structure the others must have.
  Tensors run_layer(std::size_t i, const Values& arguments, std::optional<Value>& form) const {
    const Value result = call_with(layers_[i], arguments);
    if (!form) form = result;
    if (const std::string own = flatten_value(result).structure; own != flatten_value(*form).structure)
      fail<TypeError>(
          "the branches of a switch must return the same structure, but one returns {} and another {}",
          describe_structure(flatten_value(*form).structure), describe_structure(own));
    const ExactScope exact;
    Tensors parts = tensors_in(result);
    for (Tensor& part : parts) {
      if (part.rank() == 0 || differ(part.dim(0), counts_[i]))
        fail("switch_layer: function {} must return a row for each of its own, got {}", i, part.type());
      if (part.dim(0) != counts_[i]) part = reshape(part, with_axis(part.shape(), 0, {counts_[i]}));
      if (!gates_.empty()) part = cast(part * aligned_at(gates_[i], part, 0), as_floating(part).dtype());
    }
    return parts;
  }

  static Tensors no_rows(Tensors like, const Dim& count) {
    for (Tensor& part : like) part = broadcast_zeros({part.dtype(), with_axis(part.shape(), 0, {count})});
    return like;
  }

  Tensors collect(std::vector<Tensors> results) const {
    const ExactScope exact;
    Tensors wholes = std::ranges::max(results, {}, &Tensors::size);
    for (Tensors& idle : results) {
      if (idle.empty()) idle = no_rows(wholes, 0);
    }
    for (std::size_t output = 0; output < wholes.size(); ++output) {
      const DType dtype = wholes[output].dtype();
      Tensors parts;
      for (const Tensors& each : results) {
        const Tensor& part = each[output];
        parts.push_back(part.dtype() == DType::boolean ? cast(part, DType::uint8) : part);
      }
      const Tensor whole = with_context([&] { return collect_rows(queues_, parts, rows_); },
                                        [] { return "switch_layer: joining the functions' results"; });
      wholes[output] = reshape(cast(whole, dtype), with_axis(whole.shape(), 0, row_shape_));
    }
    return wholes;
  }

  std::vector<Function> layers_;
  Shape row_shape_;
  Dim rows_;
  Tensor queues_;
  Tensor is_idle_;
  Shape counts_;   // by function, its number of rows
  Tensors gates_;  // by function, the weights of its rows
};

void require_layers(const std::vector<Function>& layers) {
  if (layers.empty() || layers.size() > max_layers)
    fail("switch_layer: expected 1 to {} functions, got {}", max_layers, layers.size());
}

}  // namespace

Ops routing_ops() { return {dispatch_rows_op(), collect_rows_op()}; }

}  // namespace detail

using namespace detail;

Function switch_layer(const Located<Tensor>& index, const std::vector<Function>& layers) {
  require_layers(layers);
  if (!index.shape().empty() && index.shape() != Shape{1})
    return Function::variadic(Routing(unsqueeze(index, {-1}), {}, layers), "switch_layer");
  const Tensor chosen = as_index(index, DType::int32);
  if (Tracer* tracer = Tracer::current()) return tracer->choose(builtin(op::switch_layer), chosen, layers);
  return layers[chosen_block(chosen.item<std::int64_t>(), layers.size())];
}

Function switch_layer(const Located<Tensor>& indices, const Tensor& weights,
                      const std::vector<Function>& layers) {
  require_layers(layers);
  if (indices.rank() < 2 || !std::ranges::equal(indices.shape(), weights.shape(), std::not_fn(differ)) ||
      !is_floating(weights.dtype()))
    fail("switch_layer: expected indices and floating weights of one shape, [rows..., k], got {} and {}",
         indices.type(), weights.type());
  return Function::variadic(Routing(indices, weights, layers), "switch_layer");
}

}  // namespace engine
