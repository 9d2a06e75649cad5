#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/families.hpp"
#include "ops/shaping.hpp"

namespace engine {
namespace detail::einstein {
namespace {

/// A tensor with a label per axis. The axes of an ellipsis get labels that are no letters.
struct Term {
  Tensor tensor;
  std::string labels;

  std::int64_t axis(char label) const { return static_cast<std::int64_t>(labels.find(label)); }
  bool has(char label) const { return labels.find(label) != std::string::npos; }

  Tensor ordered(const std::string& order) const {
    Ints axes;
    for (const char label : order) axes.push_back(axis(label));
    return transpose(tensor, axes);
  }
};

std::string expanded(std::string labels, std::size_t ellipsis_rank) {
  const std::size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  if (!std::ranges::all_of(labels, [](char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }))
    fail("the term '{}' has more than letters", labels);
  for (std::size_t i = 0; dots != std::string::npos && i < ellipsis_rank; ++i)
    labels.insert(dots, 1, static_cast<char>(max_rank - i));
  return labels;
}

Term with_diagonals_taken(Term term) {
  for (std::size_t i = 0; i < term.labels.size(); ++i) {
    for (std::size_t twin = 0; (twin = term.labels.rfind(term.labels[i])) != i; term.labels.erase(twin, 1)) {
      const auto first = static_cast<std::int64_t>(i);
      const Dim size = term.tensor.dim(first);
      if (differ(size, term.tensor.shape()[twin]))
        fail("the axes labelled '{}' differ in size", term.labels[i]);
      const Tensor adjacent = move_axis(term.tensor, static_cast<std::int64_t>(twin), first + 1);
      const Tensor merged =
          reshape(adjacent, with_axis(with_axis(adjacent.shape(), first, {}), first, {size * size}));
      term.tensor = gather(merged, arange(size) * as_scalar(size + 1), first);
    }
  }
  return term;
}

Term summed_except(Term term, const std::string& needed) {
  Ints axes;
  std::string kept;
  for (const char label : term.labels) {
    needed.find(label) == std::string::npos ? axes.push_back(term.axis(label)) : kept.push_back(label);
  }
  return {axes.empty() ? term.tensor : cast(sum(term.tensor, axes), term.tensor.dtype()), kept};
}

/// One batched product.
Term contracted(const Term& a, const Term& b, const std::string& needed) {
  std::string batch;
  std::string inner;
  std::array<std::string, 2> own;
  for (const char label : a.labels)
    (!b.has(label) ? own[0] : needed.find(label) == std::string::npos ? inner : batch) += label;
  std::ranges::copy_if(b.labels, std::back_inserter(own[1]), [&](char label) { return !a.has(label); });

  Shape depth;
  for (const char label : inner)
    depth.push_back(broadcast(a.tensor.dim(a.axis(label)), b.tensor.dim(b.axis(label))));
  Shape outer;
  const auto as_matrices = [&](const Term& term, const std::string& rows) {
    const Tensor x = term.ordered(batch + rows + inner);
    Shape shape(x.shape().begin(), x.shape().end() - inner.size());
    const Shape row_sizes(shape.begin() + batch.size(), shape.end());
    std::ranges::copy(row_sizes, std::back_inserter(outer));
    Shape matrices(shape.begin(), shape.begin() + batch.size());
    std::ranges::copy(Shape{row_sizes.count(), depth.count()}, std::back_inserter(matrices));
    std::ranges::copy(depth, std::back_inserter(shape));
    return reshape(broadcast_to(x, shape), matrices);
  };
  const Tensor left = as_matrices(a, own[0]);
  const Tensor product = matmul(left, as_matrices(b, own[1]), {.transpose_b = true});
  return {reshape(product, with_axis(with_axis(product.shape(), -1, {}), -1, outer)),
          batch + own[0] + own[1]};
}

Tensor sum_products(std::string equation, const Tensors& operands) {
  std::erase(equation, ' ');
  const std::size_t arrow = std::min(equation.find("->"), equation.size());
  if (const auto count = std::ranges::count(equation, ',') + 1; count != std::ssize(operands))
    fail("the equation has {} terms for {} inputs", count, operands.size());
  std::vector<Term> terms;
  std::size_t widest = 0;
  std::string all;
  for (std::size_t start = 0, end = 0; start <= arrow; start = end + 1) {
    end = std::min(equation.find(',', start), arrow);
    const std::string written = equation.substr(start, end - start);
    const Tensor& x = operands[terms.size()];
    const std::size_t ellipsis_rank = x.rank() - std::min(expanded(written, 0).size(), x.rank());
    const std::string labels = expanded(written, ellipsis_rank);
    if (labels.size() != x.rank()) fail("the term '{}' does not fit {}", written, x.type());
    terms.push_back(with_diagonals_taken({x, labels}));
    widest = std::max(widest, ellipsis_rank);
    all += labels;
  }

  std::string output = expanded(arrow < equation.size() ? equation.substr(arrow + 2) : "...", widest);
  for (char label = 'A'; arrow == equation.size() && label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) output += label;
  }
  const auto needed_from = [&](std::size_t first) {
    std::string needed = output;
    for (const Term& term : std::span(terms).subspan(first)) needed += term.labels;
    return needed;
  };
  Term result = summed_except(terms[0], needed_from(1));
  for (std::size_t i = 1; i < terms.size(); ++i)
    result =
        contracted(result, summed_except(terms[i], result.labels + needed_from(i + 1)), needed_from(i + 1));
  if (!std::ranges::is_permutation(output, result.labels))
    fail("the output of '{}' repeats a label, or has one of its own", equation);
  return result.ordered(output);
}

}  // namespace
}  // namespace detail::einstein

Tensor einsum(std::string_view equation, const Tensors& operands, const detail::CallSite& /*site*/) {
  return detail::with_context([&] { return detail::einstein::sum_products(std::string(equation), operands); },
                              [&] { return fmt::format("einsum '{}'", equation); });
}

}  // namespace engine
