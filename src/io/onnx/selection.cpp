// Operators that search their input.
#include "io/onnx/converter.hpp"
#include "io/onnx/repeat.hpp"

namespace engine::detail::onnx {
namespace {

/// One vector of coordinates per axis.
Tensors unravel(Tensor positions, const Shape& shape) {
  Tensors coordinates(shape.rank());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const Tensor size = as_scalar(max(shape[axis], 1));
    coordinates[axis] = positions % size;
    positions = engine::floor_div(positions, size);
  }
  return coordinates;
}

/// `search` of an input, run at once if that is known. Its results then have fixed sizes, and may be shapes.
template <class Search>
auto searched(const Call& call, std::size_t input, const Search& search) {
  const Tensor known = call.known(input);
  if (!known.defined()) return search(call[input]);
  const RecorderScope eager(nullptr);
  return search(known);
}

Tensor nonzero_positions(const Call& call, std::size_t input) {
  return searched(call, input, [](const Tensor& x) { return flat_nonzero(x); });
}

Tensor convert_non_zero(Call& call) {
  const Tensor positions = nonzero_positions(call, 0);
  return call[0].rank() == 0 ? zeros({0, positions.dim(0)}, DType::int64)
                             : stack(unravel(positions, call[0].shape()));
}

Tensor convert_compress(Call& call) {
  return gather(call.attribute("axis") ? call[0] : flatten(call[0]), nonzero_positions(call, 1),
                call.integer("axis", 0));
}

Tensors convert_top_k(Call& call) {
  call.ignore({"sorted"});  // any order will do if it is not set
  const Top top = top_k(call[0], call.has_input(1) ? call.size(1) : call.required("k").integer,
                        call.integer("axis", -1), call.flag("largest", true));
  return {top.values, top.indices};
}

/// Stable sorts by each column, from the last to the first.
Tensor lexical_order(const Tensor& rows) {
  const auto sort_by_next = [&](const Tensors& state) {
    const Tensor column = gather(rows, state[0] - 1, 1);
    return Tensors{state[0] - 1, gather(state[1], argsort(gather(column, state[1])))};
  };
  return loop([](const Tensors& state) { return state[0] > 0; }, sort_by_next,
              {as_scalar(rows.dim(1)), arange(rows.dim(0))})[1];
}

Tensors unique_of(Call& call, const Tensor& input) {
  const Tensor x = call.attribute("axis") ? input : flatten(input);
  const std::int64_t axis = call.integer("axis", 0);
  const Dim& count = x.dim(axis);
  const Tensor rows = reshape(move_axis(x, axis, 0), {count, with_axis(x.shape(), axis, {}).count()});
  const Tensor order = lexical_order(rows);
  const Tensor sorted = gather(rows, order);
  const Tensor is_first =
      logical_or(arange(count) == 0, any(sorted != gather(sorted, arange(count) - 1), {1}));
  const Tensor starts = flat_nonzero(is_first);
  Tensor indices = gather(order, starts);
  Tensor inverse = scatter_elements(order, order, cumsum(is_first) - 1);
  Tensor counts = slice(concat({starts, sizes_as_tensor({count})}), 0, 1) - starts;
  if (!call.flag("sorted", true)) {
    const Tensor by_appearance = argsort(indices);
    indices = gather(indices, by_appearance);
    inverse = gather(argsort(by_appearance), inverse);
    counts = gather(counts, by_appearance);
  }
  return {gather(x, indices, axis), indices, inverse, counts};
}

Tensors convert_unique(Call& call) {
  return searched(call, 0, [&](const Tensor& x) { return unique_of(call, x); });
}

/// Boxes as [..., 2] each.
struct Corners {
  Tensor area() const { return prod(high - low, {-1}); }

  Tensor low;
  Tensor high;
};

Corners corners_of(const Tensor& boxes, bool has_centres) {
  const Tensors halves = split(boxes, -1, {2, 2});
  if (has_centres) return {halves[0] - halves[1] * 0.5, halves[0] + halves[1] * 0.5};
  return {minimum(halves[0], halves[1]), maximum(halves[0], halves[1])};
}

/// Each step takes the best open box of every image and class, and closes those that overlap it.
Tensor keep_greedily(const Corners& boxes, const Tensor& candidates, const Tensor& limit,
                     const Tensor& overlap) {
  const Tensor areas = boxes.area();
  const auto step = [&](const Tensor& /*counter*/, const Tensors& state) {
    const Tensor& open = state[0];
    const Tensor best = argmax(pad(open, {0, 0, 0}, {0, 0, 1}), -1, true);
    const Tensor is_best = logical_and(open, arange(open.dim(2)) == best);
    const auto of_best = [&](const Tensor& values) {
      return sum(where(unsqueeze(is_best, {3}), values, 0), {2}, true);
    };
    const Corners chosen{of_best(boxes.low), of_best(boxes.high)};
    const Tensor shared = prod(relu(minimum(boxes.high, chosen.high) - maximum(boxes.low, chosen.low)), {-1});
    const Tensor closes = logical_or(is_best, shared / (areas + chosen.area() - shared) > overlap);
    const Tensor still_open = logical_and(open, logical_not(closes));
    return LoopStep{{still_open, logical_or(state[1], is_best)}, {}, any(still_open)};
  };
  return repeat({limit}, {candidates, zeros(candidates.shape(), DType::boolean)}, 0, step).state[1];
}

Tensor convert_non_max_suppression(Call& call) {
  require_rank(call[0], 3, 3);
  require_rank(call[1], 3, 3);
  const auto setting = [&](std::size_t input, const Tensor& otherwise) {
    call.freeze(input);
    return call.has_input(input) && call[input].shape().count() != 0 ? reshape(call[input], {}) : otherwise;
  };
  const Tensor threshold = setting(4, {});
  const Tensor& scores = call[1];
  const Top best =
      top_k(scores, threshold.defined() ? tensor_as_sizes(maximum(amax(sum(scores > threshold, {2})), 0))[0]
                                        : scores.dim(2));
  const Tensor boxes = gather_nd(call[0], unsqueeze(best.indices, {3}), 1);
  const Tensor candidates =
      threshold.defined() ? best.values > threshold : ones(best.values.shape(), DType::boolean);
  const Tensor kept = flat_nonzero(keep_greedily(corners_of(boxes, call.flag("center_point_box")), candidates,
                                                 setting(2, as_scalar(0)), setting(3, Tensor::scalar(0.0F))));
  Tensors columns = unravel(kept, candidates.shape());
  columns[2] = gather(flatten(best.indices), kept);
  return stack(columns, 1);
}

/// How often each of the [count, n] grams is in each row of x, with `gap` from one of its items to the next.
Tensor count_grams(const Tensor& x, const Tensor& grams, std::int64_t gap) {
  const Dim& length = grams.dim(1);
  const Tensor positions =
      unsqueeze(arange(max(x.dim(1) - (length - 1) * gap, 0)), {1, 2}) + arange(length) * gap;
  return sum(all(gather(x, positions, 1) == grams, {3}), {1});
}

Tensor convert_tf_idf(Call& call) {
  if (call.attribute("pool_strings") != nullptr) unsupported("a pool of strings");
  const auto list = [&](std::string_view name) {
    return Tensor::from(call.required(name).integers, {call.required(name).integers.size()});
  };
  const Tensor x = call[0].rank() == 1 ? unsqueeze(call[0], {0}) : call[0];
  const Tensor pool = list("pool_int64s");
  const std::vector<std::int64_t>& starts = call.required("ngram_counts").integers;
  const std::vector<std::int64_t>& columns = call.required("ngram_indexes").integers;
  const std::int64_t shortest = call.required("min_gram_length").integer;
  const std::int64_t longest = call.required("max_gram_length").integer;
  const std::int64_t skips = call.required("max_skip_count").integer;
  if (columns.empty()) fail<FileError>("it has no n-grams");

  Tensors counts;
  for (std::int64_t n = 1; n <= std::ssize(starts); ++n) {
    const Tensor items = slice(pool, 0, starts[n - 1], n < std::ssize(starts) ? starts[n] : pool.count());
    const Tensor grams = reshape(items, {items.dim(0) / n, n});
    Tensor& count = counts.emplace_back(zeros({x.dim(0), grams.dim(0)}, DType::int64));
    for (std::int64_t skip = 0; n >= shortest && n <= longest && skip <= (n == 1 ? 0 : skips); ++skip)
      count = count + count_grams(x, grams, skip + 1);
  }
  const Tensor found = cast(concat(counts, 1), DType::float32);
  Tensor result =
      scatter_elements(zeros({x.dim(0), Dim(std::ranges::max(columns)) + 1}),
                       broadcast_to(list("ngram_indexes"), found.shape()), found, 1, Scatter::add);
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") result = minimum(result, 1);
  if (const AttributeProto* weights = call.attribute("weights"); weights != nullptr && mode != "TF")
    result = result * Tensor::from(weights->reals, {weights->reals.size()});
  return call[0].rank() == 1 ? squeeze(result, {0}) : result;
}

}  // namespace

Converters selection_converters() {
  return {
      {"Compress", convert_compress}, {"NonMaxSuppression", convert_non_max_suppression},
      {"NonZero", convert_non_zero},  {"TfIdfVectorizer", convert_tf_idf},
      {"TopK", convert_top_k},        {"Unique", convert_unique},
  };
}

}  // namespace engine::detail::onnx
