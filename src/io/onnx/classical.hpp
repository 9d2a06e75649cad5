// What the converters of ai.onnx.ml share.
#pragma once

#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {

Item as_texts(std::span<const std::string_view> texts);
/// The constant list in the attribute whose name is the stem and a type, such as `keys_floats`.
Item listed(Call& call, std::string_view stem);
/// As [examples, features]. A vector is one example.
Tensor as_rows(const Tensor& x);

/// The raw scores of a node that has trees.
struct TreeScores {
  Tensor scores;  // [examples, targets]
  std::int64_t trees;
  bool has_negative_leaves;
};
/// For TreeEnsembleClassifier and TreeEnsembleRegressor, whose leaves' attributes start with `votes`. With
/// one target, the leaves may name any.
TreeScores run_listed_trees(Call& call, std::string_view votes, std::int64_t targets,
                            std::string_view combine);
/// For TreeEnsemble.
TreeScores run_linked_trees(Call& call, std::string_view combine);
/// The numbers in the attribute of this name, or in the one that has `_as_tensor` after it; or undefined.
Tensor reals_or_tensor(Call& call, std::string_view name);

}  // namespace engine::detail::onnx
