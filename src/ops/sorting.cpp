// Sorting and searching.
#include "ops/sorting.hpp"

#include <numeric>

#include "engine/core/parallel.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

Shapes top_shape(const OpCall& call) {
  Shape shape = call.shape();
  Dim& size = shape[shape.axis(call.attribute(attr::axis))];
  const Dim& k = call.attribute(attr::k);
  if ((k - size - 1).is_nonnegative()) fail("k is {}, but the axis has {} elements", k, size);
  size = k;
  return {shape};
}

/// The position breaks ties.
struct Ranked {
  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }

  std::uint64_t key;
  std::int64_t position;
};

/// A radix sort between two buffers, which skips the bytes that all keys share.
const Ranked* sort_all(std::span<const std::uint64_t> keys, Ranked* from, Ranked* to) {
  std::uint64_t varying = 0;
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
    from[i] = {keys[i], i};
    varying |= keys[i] ^ keys[0];
  }
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 255) == 0) continue;
    std::array<std::int64_t, 256> starts{};
    for (const std::uint64_t key : keys) ++starts[key >> shift & 255];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::int64_t{0});
    for (const Ranked& entry : std::span(from, keys.size())) to[starts[entry.key >> shift & 255]++] = entry;
    std::swap(from, to);
  }
  return from;
}

/// The k smallest keys in order. `room` holds twice as many entries as there are keys. Most keys are only
/// compared with the k-th smallest so far.
const Ranked* sort_first(std::span<const std::uint64_t> keys, std::int64_t k, Ranked* room) {
  const std::int64_t count = std::ssize(keys);
  if (count >= 256 && 4 * k >= count) return sort_all(keys, room, room + count);
  std::uint64_t limit = 0;
  std::int64_t kept = 0;
  const auto insert = [&](const Ranked& entry) {
    std::int64_t at = kept < k ? kept++ : k - 1;
    for (; at > 0 && entry.key < room[at - 1].key; --at) room[at] = room[at - 1];
    room[at] = entry;
    limit = room[kept - 1].key;
  };
  const auto append = [&](const Ranked& entry) {
    room[kept++] = entry;
    limit = std::max(limit, entry.key);
    if (kept < 2 * k) return;
    std::nth_element(room, room + k - 1, room + kept);
    std::tie(kept, limit) = std::pair(k, room[k - 1].key);
  };
  const bool inserts = k <= 64;
  for (std::int64_t i = 0; i < count; ++i) {
    if (i >= k)
      i = std::find_if(keys.begin() + i, keys.end(), [limit](std::uint64_t key) { return key < limit; }) -
          keys.begin();
    if (i < count) inserts ? insert({keys[i], i}) : append({keys[i], i});
  }
  if (!inserts) std::sort(room, room + kept);
  return room;
}

template <class T>
void write_keys(const void* values, std::int64_t first, std::span<std::uint64_t> keys, std::uint64_t flip) {
  const auto* row = static_cast<const Loaded<T>*>(values) + first;
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = sort_key<Loaded<Computed<T>>>(row[i]) ^ flip;
}

Kernel top_kernel(KernelRequest& request) {
  const std::int64_t length = require_axis_last(request);
  Operand& output = request.outputs[0];
  output.require_order(
      order_with_last(output.sizes.size(), sorted_axes(output.sizes, {request.attribute(attr::axis)})));
  const std::int64_t rows = request.inputs[0].count() / length;
  const auto threads =
      static_cast<int>(std::min<std::int64_t>(threads_for(4 * rows * length, request.threads), rows));
  const std::int64_t tasks = std::min<std::int64_t>(rows, 4 * threads);
  const std::int64_t worker_words = 5 * length;  // the keys, and two buffers of entries
  const auto run = [=, keys_of = dispatch(request.inputs[0].dtype, []<class T>() { return write_keys<T>; }),
                    k = request.attribute(attr::k).value(),
                    flip = request.attribute(attr::largest) ? UINT64_MAX : 0](const KernelArgs& args) {
    parallel_for(threads, tasks, [&](std::int64_t task, int worker) {
      const std::span keys(static_cast<std::uint64_t*>(args.scratch) + worker * worker_words, length);
      for (std::int64_t row = rows * task / tasks; row < rows * (task + 1) / tasks; ++row) {
        keys_of(args.inputs[0], row * length, keys, flip);
        const Ranked* first = sort_first(keys, k, reinterpret_cast<Ranked*>(keys.data() + length));
        std::ranges::transform(first, first + k, args.output<std::int64_t>() + row * k, &Ranked::position);
      }
    });
  };
  return {run, threads * worker_words * size_of(DType::int64)};
}

Tensor top_indices(const Tensor& x, const Dim& k, std::int64_t axis, bool largest) {
  return apply_one(builtin(op::top_indices), {x}, {attr::k(k), attr::axis(axis), attr::largest(largest)});
}

/// A hash table with open addressing. An empty slot has the number of keys as its position.
struct KeySlot {
  std::uint64_t key;
  std::int64_t position;
};

/// Few keys get many slots each, since a collision is a mispredicted branch.
std::int64_t slots_for(std::int64_t keys) {
  return static_cast<std::int64_t>(
      std::bit_ceil<std::uint64_t>(2 * keys + std::min<std::int64_t>(6 * keys, 4096) + 2));
}

/// The slot that has the key, or where it belongs.
template <class Slot>
Slot& slot_of(std::span<Slot> slots, std::int64_t keys, std::uint64_t key) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  const std::uint64_t mixed = key * odd;
  std::size_t at = ((mixed ^ mixed >> 32) * odd >> 32) & (slots.size() - 1);
  // One test for both ends, of which either may be as likely as the other.
  while (std::min<std::uint64_t>(slots[at].key ^ key, slots[at].position ^ keys) != 0)
    at = (at + 1) & (slots.size() - 1);
  return slots[at];
}

template <class T>
Kernel position_kernel(KernelRequest& request) {
  const std::int64_t keys = request.inputs[0].count();
  const std::int64_t size = slots_for(keys);
  const auto fill = [=](const T* given, void* memory) {
    const std::span slots(static_cast<KeySlot*>(memory), size);
    std::ranges::fill(slots, KeySlot{0, keys});
    for (std::int64_t i = 0; i < keys; ++i) {
      if (!is_nan_value(given[i])) slot_of(slots, keys, sort_key(given[i])) = {sort_key(given[i]), i};
    }
  };
  Tensor table;
  if (const Tensor& constant = request.inputs[0].constant; constant.defined()) {
    table = request.weights->get(constant, "hashed", [&] {
      Tensor slots = Tensor::empty({size, 2}, DType::int64);
      fill(constant.to_vector<T>().data(), slots.data());
      return slots;
    });
  }
  const std::int64_t count = request.outputs[0].count();
  const auto run = [=, threads = threads_for(4 * count, request.threads)](const KernelArgs& args) {
    if (!table.defined()) fill(args.input<T>(0), args.scratch);
    const std::span slots(static_cast<const KeySlot*>(table.defined() ? table.data() : args.scratch), size);
    parallel_ranges(threads, count,
                    [=, values = args.input<T>(1), positions = args.output<std::int64_t>()](
                        std::int64_t begin, std::int64_t end) {
                      const std::span own = slots;  // which the stores cannot be thought to change
                      for (const std::int64_t absent = keys; begin < end; ++begin)
                        positions[begin] = slot_of(own, absent, sort_key(values[begin])).position;
                    });
  };
  return {run, table.defined() ? 0 : size * std::int64_t{sizeof(KeySlot)}};
}

/// A binary search.
Tensors position_by_parts(const Tensors& inputs, const Attributes& /*attributes*/) {
  const std::int64_t keys = inputs[0].dim(0).value();
  Tensor places = zeros(inputs[1].shape(), DType::int64);
  if (keys == 0) return {places};
  for (std::int64_t left = keys - 1; left > 0; left /= 2) {
    const std::int64_t step = left - left / 2;
    places = where(gather(inputs[0], places + (step - 1)) < inputs[1], places + step, places);
  }
  return {where(gather(inputs[0], places) == inputs[1], places, keys)};
}

Kernel true_positions_kernel(KernelRequest& request) {
  return {[length = request.inputs[0].count(), count = request.outputs[0].count()](const KernelArgs& args) {
    const auto* flags = args.input<std::uint8_t>(0);
    std::int64_t* positions = args.output<std::int64_t>();
    std::int64_t found = 0;
    for (std::int64_t i = 0; i < length && found < count; ++i) {
      positions[found] = i;
      found += flags[i];
    }
    std::fill(positions + found, positions + count, 0);
  }};
}

Tensors true_positions_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const Dim& count = attributes.get(attr::count);
  // The others go to one spare place at the end.
  const Tensor spare = sizes_as_tensor({count});
  const Tensor places = where(inputs[0], minimum(cumsum(inputs[0]) - 1, spare), spare);
  return {slice(scatter_elements(zeros({count + 1}, DType::int64), places, arange(inputs[0].dim(0))), 0, 0,
                count)};
}

void require_vector(const OpCall& call) {
  if (call.shape().size() != 1) fail("the first input must be a vector");
}

}  // namespace

Ops sorting_ops() {
  return {
      {.name = "top_indices",
       .summary = "positions of the k largest or smallest elements along an axis, in order",
       .attributes = {required(attr::k), defaulted(attr::axis, -1), defaulted(attr::largest, true)},
       .precision = Precision::unchanged,
       .dtypes = [](const OpCall&) { return DTypes{DType::int64}; },
       .shapes = top_shape,
       .reference = top_kernel,
       .gradient = per_input({}),
       .batch = batch_along_axis,
       .split = split_beside_axis},
      {.name = "position_in",
       .summary = "where each element of b is in the strictly rising vector a, or else a's length",
       .inputs = 2,
       .precision = Precision::unchanged,
       .dtypes =
           [](const OpCall& call) {
             if (size_of(common_dtype(call.inputs, Accepts::numbers)) != 8 || is_unsigned(call.dtype()))
               fail<TypeError>("expected int64 or float64");
             return DTypes{DType::int64};
           },
       .shapes =
           [](const OpCall& call) {
             require_vector(call);
             return Shapes{call.shape(1)};
           },
       .reference =
           [](KernelRequest& request) {
             return (is_floating(request.inputs[0].dtype) ? position_kernel<double>
                                                          : position_kernel<std::int64_t>)(request);
           },
       .decompose = position_by_parts,
       .gradient = per_input({})},
      {.name = "true_positions",
       .summary = "the positions of the first `count` elements of a vector that are true, and then zeros",
       .attributes = {required(attr::count)},
       .dtypes =
           [](const OpCall& call) {
             common_dtype(call.inputs, Accepts::booleans);
             return DTypes{DType::int64};
           },
       .shapes =
           [](const OpCall& call) {
             require_vector(call);
             return Shapes{{call.attribute(attr::count)}};
           },
       .reference = true_positions_kernel,
       .decompose = true_positions_by_parts},
  };
}

}  // namespace detail

using namespace detail;

Tensor argsort(const Located<Tensor>& x, std::int64_t axis, bool descending) {
  return top_indices(x, x.dim(axis), axis, descending);
}

Top top_k(const Located<Tensor>& x, const Dim& k, std::int64_t axis, bool largest) {
  const Tensor indices = top_indices(x, k, axis, largest);
  return {gather_elements(x, indices, axis), indices};
}

Tensor flat_nonzero(const Located<Tensor>& x) {
  const Tensor is_set = cast(flatten(x), DType::boolean);
  return apply_one(builtin(op::true_positions), {is_set}, {attr::count(tensor_as_sizes(sum(is_set))[0])});
}

}  // namespace engine
