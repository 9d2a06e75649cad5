// Operators that search their input.
#include "io/onnx/converter.hpp"
#include "io/onnx/repeat.hpp"

namespace engine::detail::onnx {
namespace {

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

Tensors unique_of(Call& call, const Tensor& x) {
  const std::int64_t axis = call.integer("axis", 0);
  const auto [values, indices, inverse, counts] =
      unique(x, call.attribute("axis") != nullptr ? std::optional(axis) : std::nullopt);
  if (call.flag("sorted", true)) return {values, indices, flatten(inverse), counts};
  const Tensor by_appearance = argsort(indices);
  return {gather(values, by_appearance, axis), gather(indices, by_appearance),
          gather(argsort(by_appearance), flatten(inverse)), gather(counts, by_appearance)};
}

Tensors convert_unique(Call& call) {
  return searched(call, 0, [&](const Tensor& x) { return unique_of(call, x); });
}

Tensor convert_non_max_suppression(Call& call) {
  require_rank(call[0], 3, 3);
  require_rank(call[1], 3, 3);
  const auto setting = [&](std::size_t input, const Tensor& otherwise) {
    call.freeze(input);
    return call.has_input(input) && call[input].shape().count() != 0 ? reshape(call[input], {}) : otherwise;
  };
  const Dim& boxes = call[1].dim(2);
  const Dim limit = setting(2, {}).defined() ? call.elements(2)[0] : 0;
  const Dim most = limit != unknown_element()
                       ? min(max(limit, 0), boxes)
                       : tensor_as_sizes(clamp(setting(2, {}), 0, as_scalar(boxes)))[0];
  Tensors inputs{call[0], call[1], setting(3, zeros({}, call[0].dtype()))};
  if (const Tensor threshold = setting(4, {}); threshold.defined()) inputs.push_back(threshold);
  const Tensors kept = engine::apply(builtin(op::non_max_suppression), inputs,
                                     {attr::k(most), attr::centred(call.flag("center_point_box"))});
  const Dim count = tensor_as_sizes(kept[1])[0];
  return reshape(slice(kept[0], 0, 0, count), {count, 3});
}

/// Finds n-grams one item after another, as in a trie. Each prefix has a number, as has each item.
class GramFinder {
 public:
  GramFinder(const Tensor& x, std::span<const std::int64_t> pool) : items_(pool.begin(), pool.end()) {
    std::ranges::sort(items_);
    items_.erase(std::unique(items_.begin(), items_.end()), items_.end());
    numbers_ = find_in(as_vector(items_), x);
  }

  /// For each place in each row, the column of the gram that starts there, or else the last of the columns.
  Tensor find(std::span<const std::int64_t> grams, std::int64_t n, std::int64_t gap,
              const Tensor& columns) const {
    const Dim places = max(numbers_.dim(1) - Dim(n - 1) * gap, 0);
    const std::int64_t base = std::ssize(items_) + 1;
    std::vector<std::int64_t> keys(grams.size() / n);
    Tensor found;
    for (std::int64_t i = 0; i < n; ++i) {
      std::map<std::int64_t, std::int64_t> last;  // the gram that stands for all with one prefix
      for (std::int64_t gram = 0; gram < std::ssize(keys); ++gram) {
        keys[gram] =
            keys[gram] * base + (std::ranges::lower_bound(items_, grams[gram * n + i]) - items_.begin());
        last[keys[gram]] = gram;
      }
      const Tensor next =
          reshape(slice(numbers_, 1, Dim(i) * gap, Dim(i) * gap + places), {numbers_.dim(0), places});
      if (i == 0 && n > 1) {  // a prefix of one item has that item's number
        found = next;
        continue;
      }
      found = find_in(as_vector(keys), i == 0 ? next : found * base + next, i + 1 == n ? columns : Tensor());
      for (std::int64_t& key : keys) key = last[key];
    }
    return found;
  }

 private:
  std::vector<std::int64_t> items_;
  Tensor numbers_;
};

Tensor convert_tf_idf(Call& call) {
  if (call.attribute("pool_strings") != nullptr) unsupported("a pool of strings");
  const Tensor x = call[0].rank() == 1 ? unsqueeze(call[0], {0}) : call[0];
  const std::span pool(call.required("pool_int64s").integers);
  const std::vector<std::int64_t>& starts = call.required("ngram_counts").integers;
  const std::vector<std::int64_t>& columns = call.required("ngram_indexes").integers;
  const std::int64_t shortest = call.required("min_gram_length").integer;
  const std::int64_t longest = call.required("max_gram_length").integer;
  const std::int64_t skips = call.required("max_skip_count").integer;
  if (columns.empty()) fail<FileError>("it has no n-grams");

  const GramFinder finder(x, pool);
  const Dim width = Dim(std::ranges::max(columns)) + 1;
  Tensors found{zeros({x.dim(0), 0}, DType::int64)};
  std::span targets(columns);
  for (std::int64_t n = 1; n <= std::ssize(starts); ++n) {
    const std::int64_t end = n < std::ssize(starts) ? starts[n] : std::ssize(pool);
    if (starts[n - 1] < 0 || end < starts[n - 1] || end > std::ssize(pool) ||
        (end - starts[n - 1]) / n > std::ssize(targets))
      fail<FileError>("its ngram_counts do not fit its pool");
    const std::span grams = pool.subspan(starts[n - 1], end - starts[n - 1]);
    std::vector<std::int64_t> own(targets.begin(), targets.begin() + std::ssize(grams) / n);
    targets = targets.subspan(own.size());
    own.push_back(width.value());
    for (std::int64_t skip = 0;
         !grams.empty() && n >= shortest && n <= longest && skip <= (n == 1 ? 0 : skips); ++skip)
      found.push_back(finder.find(grams, n, skip + 1, as_vector(own)));
  }
  // A further column counts what is no gram.
  const Tensor places = concat(found, 1);
  Tensor result = slice(apply_one(builtin(op::scatter_add_elements),
                                  {broadcast_to(Tensor::scalar(1.0F), places.shape()), places},
                                  {attr::axis(1), attr::shape(Shape{x.dim(0), width + 1})}),
                        1, 0, width);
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
