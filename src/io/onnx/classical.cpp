// The models of ai.onnx.ml: linear ones, support vector machines and ensembles of trees.
#include "io/onnx/classical.hpp"

#include <numbers>

#include "io/onnx/repeat.hpp"

namespace engine::detail::onnx {
namespace {

// ---- Scores and labels

/// By Winitzki's approximation of the inverse error function, as in ONNX's reference.
Tensor probit(const Tensor& p) {
  constexpr double a = 0.147;
  const Tensor x = 2 * p - 1;
  const Tensor logarithm = log((1 - x) * (1 + x));
  const Tensor shifted = logarithm / 2 + 2 / (std::numbers::pi * a);
  return sign(x) * std::numbers::sqrt2 * sqrt(sqrt(square(shifted) - logarithm / a) - shifted);
}

Tensor transformed(const Tensor& scores, std::string_view transform) {
  if (transform == "SOFTMAX") return softmax(scores);
  if (transform == "SOFTMAX_ZERO") return softmax(where(abs(scores) > 1e-7, scores, -INFINITY));
  return transform == "LOGISTIC" ? sigmoid(scores) : transform == "PROBIT" ? probit(scores) : scores;
}

std::string_view post_transform(Call& call) {
  return call.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

Tensor final_scores(Call& call, const Tensor& scores) {
  return cast(transformed(scores, post_transform(call)), DType::float32);
}

/// The best class by `ranks`, and the scores.
Items classified(Call& call, const Tensor& ranks, const Tensor& scores) {
  const Item classes = listed(call, "classlabels");
  if (differ(ranks.dim(1), classes.tensor.count()))
    fail("it has {} labels for {} classes", classes.tensor.count(), ranks.dim(1));
  return {{gather(classes.tensor, argmax(ranks, 1)), classes.labels}, final_scores(call, scores)};
}

/// From the positive class's column to those of both classes.
Tensor both_classes(const Tensor& score, bool is_probability = false) {
  const Tensor opposed = score * Tensor::from({-1.0F, 1.0F});
  return is_probability ? opposed + Tensor::from({1.0F, 0.0F}) : opposed;
}

// ---- Linear models

Tensor features_of(const Call& call) { return cast(as_rows(call[0]), DType::float32); }

Tensor matrix_of(Call& call, std::string_view name, std::int64_t rows) {
  const std::vector<float>& values = call.required(name).reals;
  if (rows < 1 || values.empty() || std::ssize(values) % rows != 0)
    fail<FileError>("its {} {} do not make {} rows", values.size(), name, rows);
  return Tensor::from(values, {rows, std::ssize(values) / rows});
}

Tensor linear_scores(Call& call, std::int64_t rows) {
  const Tensor intercepts = call.reals("intercepts");
  return linear(features_of(call), matrix_of(call, "coefficients", rows),
                intercepts.defined() && intercepts.count() > 0 ? intercepts : Tensor());
}

Items convert_linear_classifier(Call& call) {
  call.ignore({"multi_class"});  // it tells how the model was trained
  const std::int64_t classes = listed(call, "classlabels").tensor.count();
  const Dim features = as_rows(call[0]).dim(1);
  const Tensor intercepts = call.reals("intercepts");
  const bool has_one_row = classes == 2 && (intercepts.defined() && intercepts.count() > 0
                                                ? intercepts.count() == 1
                                                : features == call.required("coefficients").reals.size());
  const Tensor scores = has_one_row ? both_classes(linear_scores(call, 1)) : linear_scores(call, classes);
  return classified(call, scores, scores);
}

// ---- Support vector machines

/// The kernel function of each example with each support vector.
Tensor similarities(Call& call, std::int64_t count) {
  const Tensor vectors = matrix_of(call, "support_vectors", count);
  std::vector<float> parameters =
      call.attribute("kernel_params") ? call.required("kernel_params").reals : std::vector<float>();
  parameters.resize(3);
  const double gamma = parameters[0];
  const std::string_view kind = call.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kind != "RBF") {
    Tensor products = linear(features_of(call), vectors);
    if (kind == "LINEAR") return products;
    return kind == "POLY" ? pow(products * gamma + parameters[1], parameters[2])
                          : tanh(products * gamma + parameters[1]);
  }
  // A squared distance is a difference of products, which cancel. So the points are centred, and a kernel
  // that is narrow against their spread computes in float64.
  Tensor centre, scaled, offsets;  // NOLINT(readability-isolate-declaration)
  {
    const RecorderScope eager(nullptr);
    centre = mean(vectors, {0});
    const Tensor centred = cast(vectors, DType::float64) - centre;
    offsets = sum(square(centred), {1}) * -gamma;
    offsets = cast(offsets, amax(abs(offsets)).item<double>() > 30 ? DType::float64 : DType::float32);
    scaled = cast(centred * (2 * gamma), offsets.dtype());
  }
  const Tensor x = cast(features_of(call), offsets.dtype()) - centre;
  return exp(cast(linear(x, scaled, offsets) - sum(square(x), {1}, true) * gamma, DType::float32));
}

using ClassPairs = std::vector<std::pair<std::int64_t, std::int64_t>>;

/// The decision value for each pair of classes. A class's vectors have a coefficient for each other class.
Tensor decisions_of(Call& call, const Ints& sizes, const ClassPairs& pairs) {
  const std::int64_t others = std::ssize(sizes) - 1;
  const Tensor coefficients = matrix_of(call, "coefficients", others);
  const Tensor all = similarities(call, coefficients.dim(1).value());
  if (others == 1) return linear(all, coefficients, call.reals("rho"));
  const Tensors columns = split(coefficients, 1, sizes);
  Tensors sums = split(all, 1, sizes);
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = linear(sums[i], columns[i]);
  std::array<std::vector<std::int64_t>, 2> terms;
  for (const auto& [i, j] : pairs) {
    terms[0].push_back(i * others + j - 1);
    terms[1].push_back(j * others + i);
  }
  const Tensor joined = concat(sums, 1);
  return gather(joined, as_vector(terms[0]), 1) + gather(joined, as_vector(terms[1]), 1) +
         matrix_of(call, "rho", 1);
}

/// The classes' probabilities from those within each pair, by the iteration of Wu, Lin and Weng. It stops
/// where LIBSVM's does, which is well short of convergence. The examples are along the last axis.
Tensor coupled(const Tensor& pairwise, const ClassPairs& pairs, std::int64_t classes) {
  const std::int64_t count = std::ssize(pairs);
  std::vector<std::int64_t> sources(classes * classes, 2 * count);
  for (std::int64_t pair = 0; const auto& [i, j] : pairs) {
    sources[i * classes + j] = pair;
    sources[j * classes + i] = count + pair++;
  }
  const Tensor r = gather(pad(concat({pairwise, 1 - pairwise}), {0, 0}, {1, 0}),
                          Tensor::from(sources, {classes, classes}));
  const Tensor diagonal = sum(square(r), {0});
  const Tensor identity =
      cast(unsqueeze(arange(classes), {1, 2}) == unsqueeze(arange(classes), {1}), DType::float32);
  const Tensor q = identity * diagonal - r * swap_axes(r, 0, 1);
  const auto sweep = [&](const Tensor& /*counter*/, const Tensors& state) {
    Tensor p = state[0];
    Tensor qp = sum(q * unsqueeze(p, {1}), {0});
    Tensor pqp = sum(p * qp, {0});
    const Tensor is_open = amax(abs(qp - pqp), {0}) >= 0.005 / static_cast<double>(classes);
    for (std::int64_t i = 0; i < classes; ++i) {
      const Tensor change = (pqp - select(qp, 0, i)) / select(diagonal, 0, i);
      pqp = (pqp + change * (change * select(diagonal, 0, i) + 2 * select(qp, 0, i))) / square(1 + change);
      qp = (qp + change * select(q, 0, i)) / (1 + change);
      p = (p + change * select(identity, 0, i)) / (1 + change);
    }
    return LoopStep{{where(is_open, p, state[0])}, {}, any(is_open)};
  };
  const Tensor even = full({classes, pairwise.dim(1)}, 1 / static_cast<double>(classes));
  return transpose(repeat({as_scalar(100)}, {even}, 0, sweep).state[0]);
}

Items convert_svm_classifier(Call& call) {
  const std::int64_t classes = listed(call, "classlabels").tensor.count();
  const Ints sizes = call.integers("vectors_per_class", {});
  if (std::ranges::count(sizes, 0) == std::ssize(sizes)) {
    call.ignore({"kernel_params", "kernel_type", "support_vectors"});
    const Tensor scores =
        linear(features_of(call), matrix_of(call, "coefficients", classes)) + matrix_of(call, "rho", 1);
    return classified(call, scores, scores);
  }
  if (std::ssize(sizes) != classes || std::ssize(call.required("rho").reals) != classes * (classes - 1) / 2)
    fail<FileError>("it needs vectors for each of its {} classes, and a rho for each pair", classes);
  ClassPairs pairs;
  for (std::int64_t i = 0; i < classes; ++i) {
    for (std::int64_t j = i + 1; j < classes; ++j) pairs.emplace_back(i, j);
  }
  const Tensor decisions = decisions_of(call, sizes, pairs);
  // A class starts with a vote against each earlier one, and a positive decision moves that to the earlier.
  std::vector<float> moves(pairs.size() * classes);
  for (std::size_t row = 0; const auto& [i, j] : pairs) {
    moves[row * classes + i] = 1;
    moves[row++ * classes + j] = -1;
  }
  const Tensor votes =
      matmul(cast(decisions > 0, DType::float32), Tensor::from(moves, {pairs.size(), classes})) +
      arange(classes, DType::float32);

  const Tensor slopes = call.reals("prob_a");
  call.ignore({"prob_b"});
  if (!slopes.defined() || slopes.count() == 0)
    return classified(call, votes, classes == 2 ? both_classes(decisions) : decisions);
  const Tensor pairwise =
      clamp(sigmoid(-(decisions * slopes + matrix_of(call, "prob_b", 1))), 1e-7, 1 - 1e-7);
  return classified(call, votes, coupled(transpose(pairwise), pairs, classes));
}

Tensor convert_svm_regressor(Call& call) {
  const std::int64_t vectors = call.integer("n_supports", 0);
  if (vectors == 0) call.ignore({"kernel_params", "kernel_type", "support_vectors"});
  const Tensor y = linear(vectors != 0 ? similarities(call, vectors) : features_of(call),
                          matrix_of(call, "coefficients", 1)) +
                   matrix_of(call, "rho", 1);
  return final_scores(call, call.flag("one_class") ? where(y > 0, 1.0, -1.0) : y);
}

// ---- Trees

std::string_view combination(std::string_view aggregate) {
  return aggregate == "MIN" ? "minimum" : aggregate == "MAX" ? "maximum" : "add";
}

Tensor aggregated(const TreeScores& found, std::string_view aggregate) {
  return aggregate == "AVERAGE" ? found.scores / found.trees : found.scores;
}

Tensor with_base_values(Call& call, const Tensor& scores) {
  const Tensor base = reals_or_tensor(call, "base_values");
  if (!base.defined() || base.shape().count() == 0) return scores;
  return scores + cast(scores.dim(1) == 1 ? slice(flatten(base), 0, -1) : base, scores.dtype());
}

/// With two classes, the leaves may vote for just one. That is then the second's probability or its margin.
Items convert_tree_classifier(Call& call) {
  const std::int64_t classes = listed(call, "classlabels").tensor.count();
  const std::vector<std::int64_t>& ids = call.required("class_ids").integers;
  const bool is_binary = classes == 2 && std::ranges::adjacent_find(ids, std::not_equal_to()) == ids.end();
  const TreeScores found = run_listed_trees(call, "class", is_binary ? 1 : classes, "add");
  Tensor scores = with_base_values(call, found.scores);
  if (is_binary) scores = both_classes(scores, !found.has_negative_leaves && post_transform(call) == "NONE");
  return classified(call, scores, scores);
}

Tensor convert_tree_regressor(Call& call) {
  const std::string_view aggregate = call.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const TreeScores found =
      run_listed_trees(call, "target", call.integer("n_targets", 1), combination(aggregate));
  return final_scores(call, with_base_values(call, aggregated(found, aggregate)));
}

Tensor convert_tree_ensemble(Call& call) {
  const auto named = [&](std::string_view attribute, std::int64_t otherwise,
                         std::initializer_list<std::string_view> names) {
    const std::int64_t number = call.integer(attribute, otherwise);
    if (number < 0 || number >= std::ssize(names)) unsupported("the {} {}", attribute, number);
    return names.begin()[number];
  };
  const std::string_view aggregate = named("aggregate_function", 1, {"AVERAGE", "SUM", "MIN", "MAX"});
  return cast(
      transformed(aggregated(run_linked_trees(call, combination(aggregate)), aggregate),
                  named("post_transform", 0, {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"})),
      call[0].dtype());
}

}  // namespace

Converters classical_converters() {
  return {
      {"ai.onnx.ml.LinearClassifier", convert_linear_classifier},
      {"ai.onnx.ml.LinearRegressor",
       [](Call& call) { return final_scores(call, linear_scores(call, call.integer("targets", 1))); }},
      {"ai.onnx.ml.SVMClassifier", convert_svm_classifier},
      {"ai.onnx.ml.SVMRegressor", convert_svm_regressor},
      {"ai.onnx.ml.TreeEnsemble", convert_tree_ensemble},
      {"ai.onnx.ml.TreeEnsembleClassifier", convert_tree_classifier},
      {"ai.onnx.ml.TreeEnsembleRegressor", convert_tree_regressor},
  };
}

}  // namespace engine::detail::onnx
