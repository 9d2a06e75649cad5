// The operators of ai.onnx.ml, against their specification's formulas.
#include <cmath>
#include <random>

#include "support/onnx_snippet.hpp"

using namespace onnx_writer;

namespace {

Texts ml_op(Snippet& m, const std::string& type, const Texts& inputs, const Texts& attributes,
            std::size_t outputs = 1) {
  return m.op_in("ai.onnx.ml", outputs, type, inputs, attributes);
}

/// Random trees, as the columns that the operators take. Thresholds are whole, so that features meet them.
struct RandomForest {
  RandomForest(int count, std::int64_t target_count) {
    for (std::int64_t tree = 0; tree < count; ++tree) {
      roots.push_back(std::ssize(ids));
      grow(tree, 0, target_count);
    }
  }

  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(random() % end); }

  std::int64_t grow(std::int64_t tree, int depth, std::int64_t target_count) {
    const std::size_t node = ids.size();
    const bool is_leaf = below(7) < depth;
    const Texts comparisons{"LEQ", "LT", "GTE", "GT", "EQ", "NEQ"};
    trees.push_back(tree);
    ids.push_back(std::ssize(ids) - roots.back());
    modes.push_back(is_leaf ? "LEAF" : "BRANCH_" + comparisons[below(6)]);
    features.push_back(below(4));
    thresholds.push_back(static_cast<float>(below(5) - 2));
    is_true_for_nan.push_back(below(2));
    for (Ints& links : children) links.push_back(0);
    if (is_leaf) {
      vote_of[node] = weights.size();
      vote_trees.push_back(tree);
      vote_ids.push_back(ids[node]);
      targets.push_back(below(target_count));
      weights.push_back(static_cast<float>(below(64) - 32) / 8);
    }
    for (std::size_t side = 0; side < 2 && !is_leaf; ++side) {
      const std::int64_t child = grow(tree, depth + 1, target_count);
      children[side][node] = child;
    }
    return ids[node];
  }

  std::size_t vote(std::int64_t root, const float* x) const {
    std::size_t node = root;
    while (modes[node] != "LEAF") {
      const float a = x[features[node]];
      const float b = thresholds[node];
      const std::map<std::string, bool> holds{{"LEQ", a <= b}, {"LT", a < b},  {"GTE", a >= b},
                                              {"GT", a > b},   {"EQ", a == b}, {"NEQ", a != b}};
      const bool is_true = holds.at(modes[node].substr(7)) || (std::isnan(a) && is_true_for_nan[node] == 1);
      node = root + children[is_true ? 0 : 1][node];
    }
    return vote_of.at(node);
  }

  Texts attributes(const std::string& votes) const {
    return {ints_attribute("nodes_treeids", trees),
            ints_attribute("nodes_nodeids", ids),
            texts_attribute("nodes_modes", modes),
            ints_attribute("nodes_featureids", features),
            floats_attribute("nodes_values", thresholds),
            ints_attribute("nodes_missing_value_tracks_true", is_true_for_nan),
            ints_attribute("nodes_truenodeids", children[0]),
            ints_attribute("nodes_falsenodeids", children[1]),
            ints_attribute(votes + "_treeids", vote_trees),
            ints_attribute(votes + "_nodeids", vote_ids),
            ints_attribute(votes + "_ids", targets),
            floats_attribute(votes + "_weights", weights)};
  }

  std::mt19937 random{5};
  Ints roots, trees, ids, features, is_true_for_nan, vote_trees, vote_ids, targets;
  std::array<Ints, 2> children;
  Texts modes;
  std::vector<float> thresholds, weights;
  std::map<std::size_t, std::size_t> vote_of;
};

Graph load_regressor(const RandomForest& forest, std::int64_t targets, const std::string& aggregate = "SUM") {
  Snippet m(DType::float32, {"rows", "4"});
  Texts attributes = forest.attributes("target");
  attributes.push_back(int_attribute("n_targets", targets));
  attributes.push_back(text_attribute("aggregate_function", aggregate));
  return m.load(ml_op(m, "TreeEnsembleRegressor", {"x0"}, attributes));
}

Tensor labels(const std::vector<double>& numbers) { return values(numbers, DType::int64); }

}  // namespace

TEST_CASE("tree ensembles agree with a walk down each tree, for every comparison and for NaN") {
  for (const std::int64_t targets : {1, 3}) {
    RandomForest forest(23, targets);
    for (const std::int64_t rows : {1, 700}) {
      std::vector<float> x(rows * 4);
      for (float& value : x)
        value = forest.below(8) == 0 ? NAN : static_cast<float>(forest.below(11) - 5) / 2;
      std::vector<double> sums(rows * targets);
      std::vector<double> largest(rows * targets, -inf);
      for (std::int64_t row = 0; row < rows; ++row) {
        for (const std::int64_t root : forest.roots) {
          const std::size_t vote = forest.vote(root, &x[row * 4]);
          const std::size_t place = row * targets + forest.targets[vote];
          sums[place] += forest.weights[vote];
          largest[place] = std::max<double>(largest[place], forest.weights[vote]);
        }
      }
      std::ranges::replace(largest, -inf, 0);
      const Tensors inputs{Tensor::from(x, {rows, 4})};
      check_results(load_regressor(forest, targets), inputs, {values(sums, {rows, targets})});
      CHECK_CLOSE(compile(load_regressor(forest, targets, "AVERAGE")).run(inputs)[0],
                  values(sums, {rows, targets}) / 23);
      CHECK_SAME(compile(load_regressor(forest, targets, "MAX")).run(inputs)[0],
                 values(largest, {rows, targets}));
    }
  }
}

TEST_CASE("a broken tree is refused") {
  const auto load_changed = [](const std::function<void(RandomForest&)>& change) {
    RandomForest forest(2, 2);
    change(forest);
    load_regressor(forest, 2);
  };
  CHECK_FAILS(Error, "does not exist", load_changed([](auto& f) { f.children[0][0] = 9999; }));
  CHECK_FAILS(Error, "cycle", load_changed([](auto& f) { f.children[0][0] = 0; }));
  CHECK_FAILS(Error, "feature 4", load_changed([](auto& f) { f.features[0] = 4; }));
  CHECK_FAILS(Error, "target 2 of 2", load_changed([](auto& f) { f.targets[0] = 2; }));
}

TEST_CASE("a classifier's text labels are indices, and its map of scores is a tensor") {
  const Tensors x{values({1, 0, 0, 1, -1, -1}, {3, 2})};
  Snippet m(x);
  const Texts names{"dog", "cat \"a\"", "eel"};
  const Texts found = ml_op(
      m, "LinearClassifier", {"x0"},
      {texts_attribute("classlabels_strings", names), floats_attribute("coefficients", {0, 2, 2, 0, -1, -1}),
       floats_attribute("intercepts", {0, 0, 0.5}), text_attribute("post_transform", "SOFTMAX")},
      2);
  const std::string map = ml_op(m, "ZipMap", {found[1]}, {texts_attribute("classlabels_strings", names)})[0];
  const Graph imported = m.load({found[0], map});
  check_results(imported, x,
                {labels({1, 0, 2}), softmax(values({0, 2, -0.5, 2, 0, -0.5, -2, -2, 2.5}, {3, 3}))});
  for (const Graph& each : {imported, reloaded(imported, "m.safetensors"), reloaded(imported, "m.onnx")}) {
    CHECK(labels_of(each, found[0]) == names);
    CHECK(labels_of(each, map) == names);
    CHECK(labels_of(each, "x0").empty());
  }
  const TemporaryFolder folder;
  save(imported, folder / "m.onnx");
  CHECK(contains(enginectl({"inspect", folder / "m.onnx"}).out, "2: eel"));
}

TEST_CASE("a text input takes indices into the texts that the model knows") {
  Snippet m(Tensors{});
  const std::string text = m.text_input(1);
  const Graph imported =
      m.load({ml_op(m, "OneHotEncoder", {text}, {texts_attribute("cats_strings", {"red", "blue"})})[0],
              ml_op(m, "LabelEncoder", {text},
                    {texts_attribute("keys_strings", {"green", "red"}),
                     ints_attribute("values_int64s", {7, 8}), int_attribute("default_int64", -5)})[0]});
  CHECK(labels_of(imported, text) == Strings{"blue", "green", "red"});
  check_results(imported, {values({0, 1, 2, -1}, {4, 1}, DType::int64)},
                {values({0, 1, 0, 0, 1, 0, 0, 0}, {4, 1, 2}), values({-5, 7, 8, -5}, {4, 1}, DType::int64)});
}

TEST_CASE("an encoder finds sparse keys in any order, NaN and both zeros") {
  const auto check = [](const Tensor& keys, const Tensor& x, const Tensor& expected) {
    Snippet m({x});
    const auto listed = [](const std::string& name, const Tensor& value) {
      return field(1, name) + field(5, tensor({}, value));
    };
    const Texts attributes{listed("keys_tensor", keys), listed("values_tensor", arange(keys.count()) * 10)};
    check_results(m.load(m.op_in("ai.onnx.ml", 1, "LabelEncoder", {"x0"}, attributes)), {x}, {expected});
  };
  const Tensor keys = (500 - arange(1000)) * std::int64_t{1000003};
  check(keys, concat({keys, keys + 1}), concat({arange(1000) * 10, full({1000}, -1, DType::int64)}));
  check(values({2.5, not_a_number, 0, -inf}), values({-0.0, not_a_number, 2.4, -inf, 2.5, inf}),
        values({20, 10, -1, 30, 0, -1}, DType::int64));
}

TEST_CASE("scalers, imputers and normalizers") {
  const Tensors x{values({1, not_a_number, 3, 0, 0, 0}, {3, 2})};
  Snippet m(x);
  const std::string whole = ml_op(
      m, "Imputer", {"x0"},
      {floats_attribute("imputed_value_floats", {9, -3}), float_attribute("replaced_value_float", NAN)})[0];
  check_results(m.load({ml_op(m, "Scaler", {whole},
                              {floats_attribute("offset", {1, 2}), floats_attribute("scale", {2})})[0],
                        ml_op(m, "Normalizer", {whole}, {text_attribute("norm", "L1")})[0],
                        ml_op(m, "Binarizer", {whole}, {float_attribute("threshold", 1)})[0]}),
                x,
                {values({0, -10, 4, -4, -2, -4}, {3, 2}), values({0.25, -0.75, 1, 0, 0, 0}, {3, 2}),
                 values({0, 0, 1, 0, 0, 0}, {3, 2})});
}

TEST_CASE("a support vector machine with a radial kernel, far from the origin") {
  const Tensors x{values({1000, 1000, 1001, 1002}, {2, 2})};
  Snippet m(x);
  const Graph imported = m.load(
      ml_op(m, "SVMRegressor", {"x0"},
            {text_attribute("kernel_type", "RBF"), floats_attribute("kernel_params", {0.5, 0, 3}),
             int_attribute("n_supports", 2), floats_attribute("support_vectors", {1000, 1001, 1002, 1002}),
             floats_attribute("coefficients", {2, -1}), floats_attribute("rho", {0.25})}));
  check_results(
      imported, x,
      {values({2 * std::exp(-0.5) - std::exp(-4) + 0.25, 2 * std::exp(-1) - std::exp(-0.5) + 0.25}, {2, 1})});
}
