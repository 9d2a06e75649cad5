#include "io/onnx/converter.hpp"
#include "io/onnx/repeat.hpp"

namespace engine::detail::onnx {
namespace {

Tensor convert_gemm(Call& call) {
  const auto scaled = [](const Tensor& x, double factor) {
    return factor == 1 ? x : cast(x * factor, x.dtype());
  };
  const Tensor product =
      scaled(matmul(call[0], call[1], {call.flag("transA"), call.flag("transB")}), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  return call.has_input(2) && beta != 0 ? product + scaled(call[2], beta) : product;
}

/// One step per row, so that only that row's matrices are copied at a time.
Tensor convert_grouped_matmul(Call& call) {
  const bool is_transposed = call.flag("transB");
  const auto step = [&](const Tensors& /*state*/, const Tensors& row) {
    return LoopStep{{}, {matmul(row[0], gather(call[1], row[1]), {.transpose_b = is_transposed})}};
  };
  const Tensor products = scan({}, {call[0], call[2]}, 1, step).rows[0].stacked();
  return call.has_input(3) ? products + gather(call[3], call[2]) : products;
}

// ---- Einsum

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

Tensor convert_einsum(Call& call) {
  std::string equation(call.required("equation").text);
  std::erase(equation, ' ');
  const std::size_t arrow = std::min(equation.find("->"), equation.size());
  std::vector<Term> terms;
  std::size_t widest = 0;
  std::string all;
  for (std::size_t start = 0, end = 0; start <= arrow; start = end + 1) {
    end = std::min(equation.find(',', start), arrow);
    const std::string written = equation.substr(start, end - start);
    const Tensor& x = call[terms.size()];
    const std::size_t ellipsis_rank = x.rank() - std::min(expanded(written, 0).size(), x.rank());
    const std::string labels = expanded(written, ellipsis_rank);
    if (labels.size() != x.rank()) fail("the term '{}' does not fit {}", written, x.type());
    terms.push_back(with_diagonals_taken({x, labels}));
    widest = std::max(widest, ellipsis_rank);
    all += labels;
  }
  if (terms.size() != call.input_count())
    fail("the equation has {} terms for {} inputs", terms.size(), call.input_count());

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

Converters product_converters() {
  return {
      {"Det", [](Call& call) { return apply_one(builtin(op::det), {call[0]}); }},
      {"Einsum", convert_einsum},
      {"Gemm", convert_gemm},
      {"GroupedMatMul", convert_grouped_matmul},
      {"MatMul", [](Call& call) { return matmul(call[0], call[1]); }},
  };
}

}  // namespace engine::detail::onnx
