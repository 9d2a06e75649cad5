#include "dist/gradient_sums.hpp"

#include <cstring>
#include <map>

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "dist/passes.hpp"
#include "dist/residence.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "kernel/ranks.hpp"
#include "ops/exchanges.hpp"
#include "ops/families.hpp"

namespace engine::detail {

namespace {

constexpr std::int64_t bucket_bytes = 4 << 20;

Kernel begin_sum_kernel(KernelRequest& request) {
  std::vector<std::pair<StridedCopy, std::int64_t>> parts;  // with the bytes of each
  for (const Operand& part : std::span(request.inputs).first(request.inputs.size() / 2))
    parts.emplace_back(
        StridedCopy(part.sizes, part.strides, contiguous_strides(part.sizes), size_of(part.dtype)),
        part.count() * size_of(part.dtype));
  return {[parts, exchange = bucket_exchange(request), threads = request.threads](const KernelArgs& args) {
    auto* next = args.output<std::byte>();
    for (std::size_t i = 0; i < parts.size(); next += parts[i++].second) {
      if (*args.input<bool>(parts.size() + i) && parts[i].second > 0) {
        parts[i].first(args.inputs[i], next, threads);
      } else {
        std::memset(next, 0, parts[i].second);
      }
    }
    transport()->start(exchange, args.outputs[0], args.outputs[0]);
  }};
}

/// (buckets...) Only after it do they hold the sums. No pass moves their readers in front of it.
const Op& finish_sums_op() {
  static const Op op{
      .name = "finish_sums",
      .inputs = {0, Arity::any},
      .has_effect = true,
      .dtypes = [](const OpCall&) { return DTypes(); },
      .shapes = [](const OpCall&) { return Shapes(); },
      .reference = [](KernelRequest&) { return Kernel{[](const KernelArgs&) { transport()->finish(); }}; },
      .id = op::finish_sums};
  return op;
}

using Bucket = std::vector<std::size_t>;

/// In the order in which they fill up, if the backward pass meets the last weight first.
std::vector<Bucket> form_buckets(const Parameters& weights) {
  std::vector<Bucket> buckets;
  std::map<std::pair<DType, std::optional<std::int64_t>>, std::pair<std::size_t, std::int64_t>>
      open;  // a bucket and its bytes
  for (std::size_t i = weights.size(); i-- > 0;) {
    if (!weights[i].requires_grad() || is_layerwise(weights[i])) continue;
    const std::optional<std::int64_t> fusion = residence_of(weights[i]).comm_fusion;
    const auto [entry, is_new] = open.try_emplace({promote(weights[i].dtype(), DType::float32), fusion});
    auto& [bucket, bytes] = entry->second;
    if (is_new || fusion == 0 ||
        (!fusion && bytes >= bucket_bytes / 4 && bytes + byte_size(weights[i].type()) > bucket_bytes)) {
      entry->second = {buckets.size(), 0};
      buckets.emplace_back();
    }
    buckets[bucket].push_back(i);
    bytes += byte_size(weights[i].type());
  }
  std::ranges::sort(buckets, std::greater(), [](const Bucket& bucket) { return bucket.back(); });
  return buckets;
}

}  // namespace

const Op& begin_sum_op() {
  link_distribution();
  const auto count = [](const OpCall& call) {
    Dim total = 0;
    for (const TensorType& part : call.inputs.first(call.inputs.size() / 2))
      total = total + part.shape.count();
    return total;
  };
  static const Op op{.name = "begin_sum",
                     .inputs = {2, Arity::any},
                     .attributes = {required(attr::label)},
                     .has_effect = true,
                     .dtypes = [](const OpCall& call) { return DTypes{call.dtype()}; },
                     .shapes = [count](const OpCall& call) { return Shapes{Shape{count(call)}}; },
                     .reference = begin_sum_kernel,
                     .reference_takes_strides = true,
                     .bytes_sent =
                         [count](const OpCall& call) {
                           return 2.0 * (dist::size() - 1) / dist::size() *
                                  estimated(count(call) * size_of(call.dtype()));
                         },
                     .id = op::begin_sum};
  return op;
}

WeightGradients summed_over_ranks(const Parameters& weights, WeightGradients own) {
  const std::vector<Bucket> buckets = form_buckets(weights);
  Tensors sums;
  for (const Bucket& bucket : buckets) {
    Tensors inputs;
    for (const std::size_t i : bucket) inputs.push_back(widened(own.values[i]));
    for (const std::size_t i : bucket)
      inputs.push_back(own.used.empty() ? Tensor::scalar(true) : own.used[i]);
    const std::string others = bucket.size() > 1 ? fmt::format(" and {} more", bucket.size() - 1) : "";
    sums.push_back(engine::apply(
        begin_sum_op(), inputs,
        {attr::label(fmt::format("the gradient of '{}'{}", weights[bucket[0]].name(), others))})[0]);
  }
  engine::apply(finish_sums_op(), sums);

  const Tensor users = own.used.empty()
                           ? Tensor()
                           : dist::all_reduce(cast(stack(own.used), DType::int32), dist::Reduce::sum,
                                              dist::Group().labelled("which weights were used")) > 0;
  for (std::size_t b = 0; b < buckets.size(); ++b) {
    std::int64_t start = 0;
    for (const std::size_t i : buckets[b]) {
      own.values[i] = reshape(slice(sums[b], 0, start, start + weights[i].count()), weights[i].shape());
      start += weights[i].count();
      if (users.defined()) own.used[i] = select(users, 0, i);
    }
  }
  return own;
}

void overlap_gradient_sums(Ir& ir) {
  std::vector<Node>& nodes = ir.main.nodes;
  // Each rank begins them in the same order, and after the sums of an earlier step have finished.
  auto earliest = nodes.begin();
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    if (node->is(op::finish_sums)) earliest = node + 1;
    if (!node->is(op::begin_sum)) continue;
    const std::set<ValueId> needed(node->inputs.begin(), node->inputs.end());
    auto place = node;
    while (place != earliest &&
           std::ranges::none_of(place[-1].outputs, [&](ValueId value) { return needed.contains(value); }))
      --place;
    std::rotate(place, node, node + 1);
    earliest = place + 1;
  }
}

}  // namespace engine::detail
