// The operators move blocks that lie along a first axis of their own. The functions below bring any axis
// there.
#include "engine/ops/collectives.hpp"

#include <numeric>
#include <set>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/define.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/parameter.hpp"
#include "engine/ops/reduction.hpp"
#include "kernel/ranks.hpp"
#include "ops/batching.hpp"
#include "ops/exchanges.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/joint_moments.hpp"
#include "trace/gradient_region.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail {
namespace {

using Kind = Exchange::Kind;

void require_in_job(std::int64_t rank) {
  if (rank < 0 || rank >= dist::size()) fail("there is no rank {} in a job of {}", rank, dist::size());
}

void require_other_rank(std::int64_t rank) {
  require_in_job(rank);
  if (rank == dist::rank()) fail("rank {} cannot send to, or receive from, itself", rank);
}

dist::Group group_of(const Attributes& attributes) {
  return dist::Group(attributes.get(attr::ranks)).labelled(attributes.get(attr::label));
}

Tensor exchange(const Op& op, const Tensor& x, const dist::Group& group, Attributes attributes = {}) {
  group.position();
  attributes.set(attr::ranks, group.ranks());
  attributes.set(attr::label, group.label());
  return apply_one(op, {x}, std::move(attributes));
}

/// Sums are taken in 32 bits or more.
Tensor summed(const Op& op, const Tensor& x, const dist::Group& group) {
  if (!is_floating(x.dtype())) return exchange(op, as_accumulated(x), group);
  return cast(exchange(op, widened(x), group), x.dtype());
}

/// The other ranks wait for this one's part of the backward pass, whether or not it needs the gradient.
Tensor always_differentiated(const Tensor& x) {
  return mode().differentiations > 0 && is_floating(x.dtype()) ? GradientRegion({x}, true).inputs[0] : x;
}

Tensor as_blocks(std::string_view name, const Tensor& x, std::int64_t axis, int count) {
  Shape shape = x.shape();
  const std::size_t at = shape.axis(axis);
  const Dim length = shape[at] / count;
  if (differ(length * count, shape[at]))
    fail("{}: {} ranks do not divide axis {} of {}", name, count, axis, x.type());
  shape[at] = length;
  shape.insert(at, count);
  return move_axis(reshape(x, shape), static_cast<std::int64_t>(at), 0);
}

Tensor joined(const Tensor& blocks, std::int64_t axis) {
  Shape shape(blocks.shape().begin() + 1, blocks.shape().end());
  const std::size_t at = shape.axis(axis);
  shape[at] = shape[at] * blocks.dim(0);
  return reshape(move_axis(blocks, 0, static_cast<std::int64_t>(at)), shape);
}

Dim ranks_in(const OpCall& call) { return call.attribute(attr::ranks).size(); }

Shapes with_block_per_rank(const OpCall& call) {
  if (call.shape().empty() || differ(call.shape()[0], ranks_in(call)))
    fail("the first axis must have a block for each of {} ranks", ranks_in(call));
  return same_shape(call);
}

DTypes summed_dtype(const OpCall& call) {
  if (size_of(call.dtype()) < 4) fail<TypeError>("a sum needs 32 or 64 bits");
  return {call.dtype()};
}

Kernel exchange_kernel(Kind kind, const KernelRequest& request) {
  return {[exchange = exchange_for(kind, request)](const KernelArgs& args) {
    if (exchange.kind == Kind::send) *args.output<float>() = 0;
    transport()->run(exchange, args.inputs[0], args.outputs[0]);
  }};
}

/// `sent` is the share of its input that a rank of a group of n sends, at the least.
Op collective_op(Kind kind, std::string name, std::string summary, DTypes (*dtypes)(const OpCall&),
                 Shapes (*shapes)(const OpCall&), Tensor (*gradient)(G), double (*sent)(double n)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = {required(attr::ranks), defaulted(attr::label, std::string())},
          .has_effect = true,
          .precision = Precision::unchanged,
          .dtypes = dtypes,
          .shapes = shapes,
          .reference = [kind](KernelRequest& request) { return exchange_kernel(kind, request); },
          .bytes_sent =
              [sent](const OpCall& call) {
                return sent(static_cast<double>(ranks_in(call).value())) *
                       static_cast<double>(byte_size(call.inputs[0]));
              },
          .gradient = per_input({gradient})};
}

int peer_of(G g) { return static_cast<int>(g.attribute(attr::peer)); }

Tensor broadcast_gradient(G g) {
  const Tensor total = summed(builtin(op::all_reduce), g.dy(), group_of(g.attributes));
  // The same operators on all ranks, so that all take part in the gradient of this gradient.
  return where(Tensor::scalar(dist::rank() == peer_of(g)), total, 0);
}

}  // namespace

Exchange exchange_for(Kind kind, const KernelRequest& request) {
  const Attributes& attributes = request.steps[0].attributes;
  const Operand& block =
      kind == Kind::receive || kind == Kind::reduce_scatter ? request.outputs[0] : request.inputs[0];
  Exchange exchange{.kind = kind,
                    .dtype = block.dtype,
                    .count = block.count(),
                    .description = to_string(TensorType{block.dtype, block.sizes})};
  if (attributes.has(attr::peer)) {
    require_in_job(attributes.get(attr::peer));
    exchange.peer = static_cast<int>(attributes.get(attr::peer));
  }
  if (kind == Kind::send || kind == Kind::receive) {
    require_other_rank(exchange.peer);
  } else {
    const dist::Group group = group_of(attributes);
    group.position();
    if (group.size() == 1) fail("a collective needs more than one rank");
    if (kind == Kind::broadcast && std::ranges::count(group.ranks(), exchange.peer) == 0)
      fail("the root, rank {}, is not in the group {}", exchange.peer, group.ranks());
    if (kind == Kind::all_to_all) exchange.count /= group.size();
    exchange.ranks = group.ranks();
    exchange.description =
        fmt::format("{}({}){}{}", request.op().name, exchange.description,
                    kind == Kind::broadcast ? fmt::format(" from rank {}", exchange.peer) : "",
                    group.label().empty() ? "" : " for " + group.label());
  }
  return exchange;
}

Exchange bucket_exchange(const KernelRequest& request) {
  const Operand& bucket = request.outputs[0];
  return {Kind::all_reduce,
          dist::Group().ranks(),
          0,
          bucket.dtype,
          bucket.count(),
          fmt::format("all_reduce({}) for {}", TensorType{bucket.dtype, bucket.sizes},
                      request.attribute(attr::label))};
}

Ops collective_ops() {
  const auto any = same_dtype<Accepts::any>;
  const auto all_but_own = [](double n) { return (n - 1) / n; };
  Op broadcast = collective_op(Kind::broadcast, "broadcast", "the x of the rank `peer`", any, same_shape,
                               broadcast_gradient, all_but_own);
  broadcast.attributes.push_back(required(attr::peer));
  return {
      collective_op(
          Kind::all_reduce, "all_reduce", "the sum of the ranks' x", summed_dtype, same_shape,
          [](G g) { return summed(builtin(op::all_reduce), g.dy(), group_of(g.attributes)); },
          [](double n) { return 2 * (n - 1) / n; }),
      collective_op(
          Kind::all_gather, "all_gather", "the ranks' x, stacked", any,
          [](const OpCall& call) { return Shapes{with_front(ranks_in(call), call.shape())}; },
          [](G g) { return summed(builtin(op::reduce_scatter), g.dy(), group_of(g.attributes)); },
          [](double n) { return n - 1; }),
      collective_op(
          Kind::reduce_scatter, "reduce_scatter", "this rank's row of the sum of the ranks' x", summed_dtype,
          [](const OpCall& call) {
            Shapes shapes = with_block_per_rank(call);
            shapes[0].erase(0);
            return shapes;
          },
          [](G g) { return exchange(builtin(op::all_gather), g.dy(), group_of(g.attributes)); }, all_but_own),
      collective_op(
          Kind::all_to_all, "all_to_all", "this rank's row of each rank's x", any, with_block_per_rank,
          [](G g) { return exchange(builtin(op::all_to_all), g.dy(), group_of(g.attributes)); }, all_but_own),
      broadcast,
      {.name = "send",
       .summary = "sends x to the rank `peer`, and gives 0",
       .attributes = {required(attr::peer)},
       .has_effect = true,
       .precision = Precision::unchanged,
       .dtypes = [](const OpCall&) { return DTypes{DType::float32}; },
       .shapes = [](const OpCall&) { return Shapes(1); },
       .reference = [](KernelRequest& request) { return exchange_kernel(Kind::send, request); },
       .bytes_sent = [](const OpCall& call) { return static_cast<double>(byte_size(call.inputs[0])); },
       .gradient = per_input({[](G g) { return dist::receive(g.x().shape(), g.x().dtype(), peer_of(g)); }})},
      {.name = "receive",
       .summary = "what the rank `peer` sends; the input only ties it to a gradient",
       .attributes = {required(attr::peer), required(attr::shape), required(attr::dtype)},
       .has_effect = true,
       .precision = Precision::unchanged,
       .dtypes = [](const OpCall& call) { return DTypes{call.attribute(attr::dtype)}; },
       .shapes = [](const OpCall& call) { return Shapes{call.attribute(attr::shape)}; },
       .reference = [](KernelRequest& request) { return exchange_kernel(Kind::receive, request); },
       .gradient = per_input({[](G g) { return dist::send(g.dy(), peer_of(g)); }})},
  };
}

Moments joint_moments(const Moments& own, const Tensor& count, const dist::Group& group) {
  const Tensor counts = broadcast_to(cast(count, own.mean.dtype()), own.mean.shape());
  const Tensor all = dist::all_gather(unsqueeze(stack({own.mean, own.variance, counts}), {0}), 0, group);
  const Tensor fractions = stop_gradient(select(all, 1, 2) / sum(select(all, 1, 2), {0}));
  const Tensor mean = sum(select(all, 1, 0) * fractions, {0});
  return {mean, sum((select(all, 1, 1) + square(select(all, 1, 0) - mean)) * fractions, {0})};
}

}  // namespace detail

namespace dist {

using namespace detail;

int rank() { return transport() != nullptr ? transport()->rank() : 0; }
int size() { return transport() != nullptr ? transport()->size() : 1; }

void set_timeout(std::chrono::duration<double> timeout) {
  if (!(timeout.count() > 0)) fail("the timeout must be positive, got {} seconds", timeout.count());
  if (transport() != nullptr) transport()->set_timeout(timeout);
}

Group::Group() : ranks_(dist::size()) { std::iota(ranks_.begin(), ranks_.end(), 0); }

Group::Group(Ints ranks) : ranks_(std::move(ranks)) {
  std::ranges::for_each(ranks_, require_in_job);
  if (ranks_.empty() || std::set(ranks_.begin(), ranks_.end()).size() != ranks_.size())
    fail("a group needs at least one rank, and none twice; got {}", ranks_);
}

int Group::position() const {
  const auto found = std::ranges::find(ranks_, rank());
  if (found == ranks_.end()) fail("rank {} is not in the group {}", rank(), ranks_);
  return static_cast<int>(found - ranks_.begin());
}

Group Group::labelled(std::string label) const {
  Group group = *this;
  group.label_ = std::move(label);
  return group;
}

Tensor all_reduce(const Located<Tensor>& x, Reduce reduce, const Group& group) {
  const ExactScope exact;
  group.position();
  if (reduce == Reduce::mean)
    return cast(all_reduce(widened(as_floating(x)), Reduce::sum, group) / group.size(),
                as_floating(x).dtype());
  if (reduce == Reduce::sum && group.size() > 1) return summed(builtin(op::all_reduce), x, group);
  const auto along = reduce == Reduce::sum   ? sum
                     : reduce == Reduce::max ? amax
                     : reduce == Reduce::min ? amin
                                             : prod;
  return along(all_gather(unsqueeze(x, {0}), 0, group), {0}, false);
}

Tensor all_gather(const Located<Tensor>& x, std::int64_t axis, const Group& group) {
  group.position();
  if (x.rank() == 0) fail("all_gather: a scalar has no axis to join along; unsqueeze it");
  x.shape().axis(axis);
  return group.size() == 1 ? Tensor(x) : joined(exchange(builtin(op::all_gather), x, group), axis);
}

Tensor reduce_scatter(const Located<Tensor>& x, std::int64_t axis, const Group& group) {
  const ExactScope exact;
  group.position();
  const Tensor blocks = as_blocks("reduce_scatter", x, axis, group.size());
  return group.size() == 1 ? sum(blocks, {0}) : summed(builtin(op::reduce_scatter), blocks, group);
}

Tensor all_to_all(const Located<Tensor>& x, std::int64_t split_axis, std::int64_t concat_axis,
                  const Group& group) {
  group.position();
  const Tensor blocks = as_blocks("all_to_all", x, split_axis, group.size());
  x.shape().axis(concat_axis);
  return group.size() == 1 ? Tensor(x)
                           : joined(exchange(builtin(op::all_to_all), blocks, group), concat_axis);
}

Tensor broadcast(const Located<Tensor>& x, int root, const Group& group) {
  group.position();
  if (std::ranges::count(group.ranks(), root) == 0)
    fail("broadcast: the root, rank {}, is not in the group {}", root, group.ranks());
  return group.size() == 1
             ? Tensor(x)
             : exchange(builtin(op::broadcast), always_differentiated(x), group, {attr::peer(root)});
}

void barrier(const Group& group) {
  all_reduce(Tensor::scalar(0), Reduce::sum, group.label().empty() ? group.labelled("a barrier") : group);
}

Tensor send(const Located<Tensor>& x, int destination) {
  require_other_rank(destination);
  return apply_one(builtin(op::send), {always_differentiated(x)}, {attr::peer(destination)});
}

Tensor receive(const Shape& shape, DType dtype, int source) {
  require_other_rank(source);
  return apply_one(builtin(op::receive), {always_differentiated(Tensor::scalar(0.0F))},
                   {attr::peer(source), attr::shape(shape), attr::dtype(dtype)});
}

}  // namespace dist
}  // namespace engine
