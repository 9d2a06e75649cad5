// From the trees of ai.onnx.ml to the operator `tree_ensemble`, whose only comparison is "at most".
#include <cmath>

#include "io/onnx/classical.hpp"

namespace engine::detail::onnx {
namespace {

constexpr std::int64_t max_leaf_values = std::int64_t{1} << 28;

enum class Comparison : std::uint8_t { at_most, less, at_least, greater, equal, unequal, member };

class ForestBuilder {
 public:
  /// The file's nodes are numbered from 0, and each starts as a leaf without votes.
  ForestBuilder(const Tensor& x, DType dtype, std::size_t nodes, std::int64_t targets)
      : x_(as_rows(x)), dtype_(dtype), targets_(targets), given_(nodes), nodes_(nodes) {
    if (targets < 1 || targets > max_leaf_values) fail<FileError>("it cannot have {} targets", targets);
  }

  struct Branch {
    Comparison comparison;
    std::int64_t feature;
    std::span<const double> values;
    std::int64_t yes;
    std::int64_t no;
    bool is_yes_for_nan;
  };

  void set_branch(std::size_t node, Branch branch) {
    using enum Comparison;
    if (branch.feature < 0 || branch.feature > INT32_MAX / 2 ||
        (Dim(branch.feature) - x_.dim(1)).is_nonnegative())
      fail<FileError>("a tree reads feature {} of {}", branch.feature, x_.type());
    for (const std::int64_t child : {branch.yes, branch.no}) checked(child);
    features_ = std::max(features_, branch.feature + 1);
    if (branch.comparison == unequal) branch.is_yes_for_nan = true;
    if (branch.comparison == at_least || branch.comparison == greater || branch.comparison == unequal) {
      std::swap(branch.yes, branch.no);
      branch.is_yes_for_nan = !branch.is_yes_for_nan;
    }
    const auto split = [&](double limit, std::int64_t low, std::int64_t high, bool is_low_for_nan) {
      // NaN always goes to the second child, so where it should not, the feature is negated.
      const Node made = !is_low_for_nan     ? Node{limit, branch.feature, false, {low, high}}
                        : std::isnan(limit) ? Node{HUGE_VAL, branch.feature, false, {high, low}}
                                            : Node{just_below(-limit), branch.feature, true, {high, low}};
      nodes_.push_back(made);
      return std::ssize(nodes_) - 1;
    };
    std::int64_t first = branch.no;
    if (branch.comparison < equal) {
      const bool is_strict = branch.comparison == less || branch.comparison == at_least;
      first = split(is_strict ? just_below(branch.values[0]) : branch.values[0], branch.yes, branch.no,
                    branch.is_yes_for_nan);
    } else {
      if (branch.values.empty()) first = split(NAN, branch.yes, branch.no, branch.is_yes_for_nan);
      for (const double value : branch.values)
        first =
            split(value, split(just_below(value), first, branch.yes, false), first, branch.is_yes_for_nan);
    }
    nodes_[node] = nodes_[first];
    nodes_.pop_back();
  }

  void add_vote(std::int64_t node, std::int64_t target, double weight) {
    if (target < 0 || target >= targets_)
      fail<FileError>("a leaf votes for target {} of {}", target, targets_);
    if (nodes_[checked(node)].is_leaf()) nodes_[node].votes.emplace_back(target, weight);
    has_negative_leaves_ = has_negative_leaves_ || weight < 0;
  }

  TreeScores run(const std::vector<std::int64_t>& roots, std::string_view combine) {
    if (roots.empty()) fail<FileError>("it has no trees");
    std::int64_t depth = 0;
    bool is_grouped = true;  // as in boosting, where each tree serves one target
    for (const std::int64_t root : roots) {
      const Node& tree = survey(checked(root));
      depth = std::max(depth, tree.depth);
      is_grouped = is_grouped && tree.target != Node::several;
    }
    const std::int64_t width = is_grouped ? 1 : targets_;
    const std::vector<std::int64_t> places = arranged(roots, is_grouped);
    const Tensors inputs = tables(places, is_grouped ? targets_ : 1, width, combine);
    Tensor scores = flatten(engine::apply(builtin(op::tree_ensemble), inputs,
                                          {attr::depth(depth), attr::combine(std::string(combine))})[0],
                            1);
    if (combine != "add") scores = where(abs(scores) == INFINITY, 0, scores);  // no leaf has voted
    return {scores, std::ssize(roots), has_negative_leaves_};
  }

 private:
  struct Node {
    static constexpr std::int64_t none = -1;
    static constexpr std::int64_t several = -2;

    bool is_leaf() const { return children[0] < 0; }

    double threshold = NAN;
    std::int64_t feature = 0;
    bool negates = false;
    std::array<std::int64_t, 2> children{-1, -1};
    std::vector<std::pair<std::int64_t, double>> votes{};
    // Of its subtree:
    enum : std::uint8_t { unseen, open, known } state = unseen;
    std::int64_t depth = 0;
    std::int64_t target = none;
  };

  std::int64_t checked(std::int64_t node) const {
    if (node < 0 || std::cmp_greater_equal(node, given_))
      fail<FileError>("a tree refers to a node that does not exist");
    return node;
  }

  double just_below(double value) const {
    if (value == -HUGE_VAL) return NAN;
    return dtype_ == DType::float64 ? std::nextafter(value, -HUGE_VAL)
                                    : std::nextafter(static_cast<float>(value), -HUGE_VALF);
  }

  /// Finds the depth and the target of each subtree. Subtrees may be shared.
  const Node& survey(std::int64_t root) {
    for (std::vector path{root}; !path.empty();) {
      Node& node = nodes_[path.back()];
      const auto note_target = [&](std::int64_t target) {
        if (target != Node::none)
          node.target = node.target == Node::none || node.target == target ? target : Node::several;
      };
      if (node.state == Node::unseen && !node.is_leaf()) {
        node.state = Node::open;
        for (const std::int64_t child : node.children) {
          if (nodes_[child].state == Node::open) fail<FileError>("a tree has a cycle");
          if (nodes_[child].state == Node::unseen) path.push_back(child);
        }
        continue;
      }
      for (const auto& [target, weight] : node.votes) note_target(target);
      for (const std::int64_t child : std::span(node.children).first(node.is_leaf() ? 0 : 2)) {
        node.depth = std::max(node.depth, nodes_[child].depth + 1);
        note_target(nodes_[child].target);
      }
      node.state = Node::known;
      path.pop_back();
    }
    return nodes_[root];
  }

  /// The roots as [groups, trees]. Smaller groups are filled up with a leaf that has no votes.
  std::vector<std::int64_t> arranged(const std::vector<std::int64_t>& roots, bool is_grouped) {
    if (!is_grouped) return roots;
    std::map<std::int64_t, std::vector<std::int64_t>> groups;
    std::int64_t most = 0;
    for (const std::int64_t root : roots) {
      std::vector<std::int64_t>& group = groups[std::max<std::int64_t>(nodes_[root].target, 0)];
      group.push_back(root);
      most = std::max<std::int64_t>(most, std::ssize(group));
    }
    require_within_limit(targets_, most);
    std::vector<std::int64_t> places(targets_ * most, std::ssize(nodes_));
    nodes_.emplace_back();
    for (const auto& [target, group] : groups) std::ranges::copy(group, places.begin() + target * most);
    return places;
  }

  static void require_within_limit(std::int64_t a, std::int64_t b) {
    if (a > max_leaf_values / b)
      unsupported("an ensemble with over {} values in its leaves", max_leaf_values);
  }

  /// The operator's inputs. The roots come first, and then the pair of children of each branch.
  Tensors tables(std::vector<std::int64_t> places, std::int64_t groups, std::int64_t width,
                 std::string_view combine) const {
    const std::int64_t trees = std::ssize(places);
    std::vector<std::int64_t> numbers;  // by node, the place of its children or its row of the leaves
    std::int64_t rows = 0;
    for (const Node& node : nodes_) {
      numbers.push_back(node.is_leaf() ? rows++ : std::ssize(places));
      if (!node.is_leaf()) places.insert(places.end(), node.children.begin(), node.children.end());
    }
    require_within_limit(rows, width);
    std::vector<double> leaves(rows * width, combine == "add"       ? 0
                                             : combine == "minimum" ? HUGE_VAL
                                                                    : -HUGE_VAL);
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      for (const auto& [target, weight] : nodes_[i].votes) {
        double& value = leaves[numbers[i] * width + target % width];
        value = combine == "add"       ? value + weight
                : combine == "minimum" ? std::min(value, weight)
                                       : std::max(value, weight);
      }
    }
    std::vector<double> thresholds;
    std::vector<std::int64_t> links;
    for (const std::int64_t each : places) {
      const Node& node = nodes_[each];
      links.insert(links.end(), {node.feature + (node.negates ? features_ : 0),
                                 node.is_leaf() ? std::ssize(thresholds) - 1 : numbers[each],
                                 node.is_leaf() ? numbers[each] : 0});
      thresholds.push_back(node.threshold);
    }
    Tensor x = cast(x_, dtype_);
    if (std::ranges::any_of(nodes_, &Node::negates))
      x = flatten(unsqueeze(reshape(slice(x, 1, 0, features_), {x.dim(0), features_}), {1}) *
                      Tensor::from(std::vector{1.0F, -1.0F}, {2, 1}),
                  1);
    const RecorderScope eager(nullptr);
    return {x, cast(as_vector(thresholds), dtype_),
            cast(Tensor::from(links, {places.size(), 3}), DType::int32),
            reshape(arange(trees, DType::int32), {groups, trees / groups}),
            cast(Tensor::from(leaves, {rows, width}), dtype_)};
  }

  Tensor x_;
  DType dtype_;
  std::int64_t targets_;
  std::size_t given_;
  std::vector<Node> nodes_;  // the file's, and then those that its other comparisons need
  std::int64_t features_ = 1;
  bool has_negative_leaves_ = false;
};

/// A list with one entry for each of `count` nodes or votes. One that is not `needed` may be left out.
std::vector<std::int64_t> column(Call& call, std::string_view name, std::size_t count,
                                 bool is_needed = true) {
  std::vector<std::int64_t> list =
      is_needed || call.attribute(name) ? call.required(name).integers : std::vector<std::int64_t>();
  if (!is_needed && list.empty()) list.resize(count);
  if (list.size() != count)
    fail<FileError>("its attribute '{}' must have {} entries, got {}", name, count, list.size());
  return list;
}

std::vector<double> numbers_in(const Tensor& list, std::string_view name) {
  if (!list.defined() || list.is_traced()) fail<FileError>("its attribute '{}' is missing", name);
  return list.to_vector<double>();
}

}  // namespace

Tensor reals_or_tensor(Call& call, std::string_view name) {
  const std::string wide = fmt::format("{}_as_tensor", name);
  const Tensor narrow = call.reals(name);
  return call.attribute(wide) ? call.tensor(wide).tensor : narrow;
}

TreeScores run_listed_trees(Call& call, std::string_view votes, std::int64_t targets,
                            std::string_view combine) {
  call.ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  const Tensor given = reals_or_tensor(call, "nodes_values");
  const std::vector<double> values = numbers_in(given, "nodes_values");
  const std::size_t count = values.size();
  const auto [trees, ids, features, yes, no] =
      std::array{column(call, "nodes_treeids", count), column(call, "nodes_nodeids", count),
                 column(call, "nodes_featureids", count), column(call, "nodes_truenodeids", count),
                 column(call, "nodes_falsenodeids", count)};
  const std::vector<std::int64_t> missing = column(call, "nodes_missing_value_tracks_true", count, false);
  const std::vector<std::string_view>& modes = call.required("nodes_modes").texts;
  if (modes.size() != count) fail<FileError>("it needs a mode for each node");

  std::map<std::int64_t, std::unordered_map<std::int64_t, std::int64_t>> numbers;  // by tree and id
  std::vector<std::int64_t> roots;
  for (std::size_t i = 0; i < count; ++i) {
    if (numbers[trees[i]].empty()) roots.push_back(static_cast<std::int64_t>(i));
    numbers[trees[i]][ids[i]] = static_cast<std::int64_t>(i);
  }
  const auto number_of = [&](std::int64_t tree, std::int64_t id) {
    return numbers[tree].try_emplace(id, -1).first->second;
  };

  const bool is_wide = call[0].dtype() == DType::float64 || given.dtype() == DType::float64;
  ForestBuilder forest(call[0], is_wide ? DType::float64 : DType::float32, count, targets);
  constexpr std::array<std::string_view, 6> names{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                  "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  for (std::size_t i = 0; i < count; ++i) {
    if (modes[i] == "LEAF") continue;
    const auto mode = std::ranges::find(names, modes[i]);
    if (mode == names.end()) unsupported("the node mode '{}'", modes[i]);
    forest.set_branch(i, {static_cast<Comparison>(mode - names.begin()),
                          features[i],
                          {&values[i], 1},
                          number_of(trees[i], yes[i]),
                          number_of(trees[i], no[i]),
                          missing[i] != 0});
  }
  const auto name = [&](std::string_view suffix) { return fmt::format("{}_{}", votes, suffix); };
  const std::vector<double> weights = numbers_in(reals_or_tensor(call, name("weights")), name("weights"));
  const auto [their_trees, leaves, chosen] =
      std::array{column(call, name("treeids"), weights.size()), column(call, name("nodeids"), weights.size()),
                 column(call, name("ids"), weights.size())};
  for (std::size_t i = 0; i < weights.size(); ++i)
    forest.add_vote(number_of(their_trees[i], leaves[i]), targets == 1 ? 0 : chosen[i], weights[i]);
  return forest.run(roots, combine);
}

TreeScores run_linked_trees(Call& call, std::string_view combine) {
  call.ignore({"nodes_hitrates"});
  const auto numbers = [&](std::string_view name) { return numbers_in(call.tensor(name).tensor, name); };
  const std::vector<double> splits = numbers("nodes_splits");
  const std::vector<double> modes = numbers("nodes_modes");
  const std::vector<double> weights = numbers("leaf_weights");
  const std::vector<double> members =
      call.attribute("membership_values") ? numbers("membership_values") : std::vector<double>();
  const std::size_t count = splits.size();
  if (modes.size() != count) fail<FileError>("it needs a mode for each node");
  const auto children = [&](std::string_view side) {
    std::vector<std::int64_t> ids = column(call, fmt::format("nodes_{}nodeids", side), count);
    const std::vector<std::int64_t> are_leaves = column(call, fmt::format("nodes_{}leafs", side), count);
    for (std::size_t i = 0; i < count; ++i) {
      const bool exists = ids[i] >= 0 && std::cmp_less(ids[i], are_leaves[i] != 0 ? weights.size() : count);
      ids[i] = !exists ? -1 : are_leaves[i] != 0 ? ids[i] + std::ssize(splits) : ids[i];
    }
    return ids;
  };
  const auto [yes, no, features, missing, targets] =
      std::array{children("true"), children("false"), column(call, "nodes_featureids", count),
                 column(call, "nodes_missing_value_tracks_true", count, false),
                 column(call, "leaf_targetids", weights.size())};

  ForestBuilder forest(call[0], call[0].dtype() == DType::float64 ? DType::float64 : DType::float32,
                       count + weights.size(), call.required("n_targets").integer);
  std::span<const double> left(members);
  for (std::size_t i = 0; i < count; ++i) {
    if (!(modes[i] >= 0 && modes[i] <= static_cast<int>(Comparison::member)))
      unsupported("the node mode {}", modes[i]);
    const auto comparison = static_cast<Comparison>(modes[i]);
    std::span values(&splits[i], 1);
    if (comparison == Comparison::member) {  // each set ends with a NaN
      values = {left.begin(), std::ranges::find_if(left, [](double value) { return std::isnan(value); })};
      left = left.subspan(std::min(values.size() + 1, left.size()));
    }
    forest.set_branch(i, {comparison, features[i], values, yes[i], no[i], missing[i] != 0});
  }
  for (std::int64_t i = 0; i < std::ssize(weights); ++i)
    forest.add_vote(std::ssize(splits) + i, targets[i], weights[i]);
  return forest.run(call.required("tree_roots").integers, combine);
}

}  // namespace engine::detail::onnx
